//! The loop of `jobpen run`: signals from the caller, messages from the keeper, and crashes from the
//! kernel.

use std::os::fd::AsFd;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signal::{SIGCONT, kill};
use nix::unistd::Pid;

use super::shared::{Shared, warn_if_failed};
use super::signals::{CallerSignals, SignalMeaning};
use crate::error::{Context, Error, Result, fail};
use crate::job::{
    Cause, Event, EventKind, Moment, OnMainExit, Phase, Record, Signal, Span, Suspender,
};
use crate::keeper::client::{BlockingClient, ForkedKeeper, KeeperUpdate};
use crate::keeper::protocol::{Message, Request};
use crate::keeper::{self, Assignment};
use crate::lifecycle::Order;
use crate::linux::sys::process;
use crate::linux::{clock, procs};
use crate::store::spool::{Header, State};
use crate::watcher::{PollSet, WatcherClient};

/// How long the main process has to stop by itself, so that an editor can restore the screen.
const TIME_TO_STOP: Span = Span::from_millis(200);
const MAX_REPLACEMENTS: u32 = 16;

pub struct Foreground<'a> {
    keeper_pid: Pid,
    keeper: BlockingClient,
    signals: CallerSignals,
    watcher: WatcherClient,
    shared: &'a mut Shared,
    replacements: u32,
    /// When to close our copies of the job's standard input and output.
    release_streams_at: Option<Moment>,
    /// Whether Ctrl-Z may have stopped the main process.
    main_may_be_stopped: bool,
    /// Set from SIGTSTP until the keeper has answered, or SIGCONT has come.
    is_pausing: bool,
}

impl<'a> Foreground<'a> {
    pub fn new(
        forked: ForkedKeeper,
        signals: CallerSignals,
        watcher: WatcherClient,
        shared: &'a mut Shared,
    ) -> Self {
        let mut keeper = BlockingClient::new(shared.spool.clone());
        keeper.connect(forked.stream);
        Self {
            keeper_pid: forked.pid,
            keeper,
            signals,
            watcher,
            shared,
            replacements: 0,
            release_streams_at: Some(clock::now() + keeper::RELEASE_STREAMS_AFTER),
            main_may_be_stopped: false,
            is_pausing: false,
        }
    }

    fn state(&self) -> &State {
        self.keeper.follower().state()
    }

    fn header(&self) -> Option<&Header> {
        self.keeper.follower().header()
    }

    /// Returns when the job has finished, or is stuck.
    pub fn follow_to_end(mut self) -> Result<Record> {
        while !self.state().is_finished() && !self.state().life.is_stuck() {
            self.handle_next_input()?;
        }
        let Some(header) = self.header() else { fail!("the keeper never described the job") };
        let record = match self.shared.files.wants_report() {
            true => header.record_with_owner(self.state()),
            false => header.record(self.state()),
        };
        self.watcher.close();
        let reported = self.shared.files.write_report(&record);
        if self.state().is_finished() {
            process::reap(self.keeper_pid);
            self.reap_orphans();
        }
        reported.map(|()| record)
    }

    /// The keeper is always read first, so that signals and crashes are judged by the job's latest state.
    fn handle_next_input(&mut self) -> Result<()> {
        self.keeper.flush()?;
        let Some(keeper) = self.keeper.fd().filter(|_| !self.keeper.has_buffered()) else {
            return self.read_keeper();
        };
        let now = clock::now();
        if self.release_streams_at.take_if(|at| now >= *at).is_some() {
            warn_if_failed(keeper::release_streams());
        }
        let PollSet { fds: watched, deadline } = self.watcher.poll_set(now);
        let deadline = deadline.into_iter().chain(self.release_streams_at).min();
        let fds = [keeper, self.signals.as_fd()].into_iter().chain(watched);
        let mut fds: Vec<PollFd> = fds.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        match ppoll(&mut fds, deadline.map(|at| (at - now).duration().into()), None) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(errno) => return Err(errno).context(|| "cannot wait for the job"),
        }
        match fds.iter().position(|fd| fd.any().unwrap_or(true)) {
            Some(0) => self.read_keeper(),
            Some(1) => self.signals.next()?.map_or(Ok(()), |meaning| self.handle_signal(meaning)),
            None if !self.watcher.is_draining() => Ok(()),
            _ => self.report_crashes(),
        }
    }

    fn read_keeper(&mut self) -> Result<()> {
        let message = self.keeper.read()?;
        if let Some(Message::Entry(entry)) = &message {
            self.handle_signals_before(&entry.state)?;
        }
        match self.keeper.hear(message) {
            KeeperUpdate::Changed { events, is_new_keeper } => {
                self.report_events(&events);
                if is_new_keeper && self.watcher.is_watching() {
                    self.keeper.offer_to_watch();
                }
                Ok(())
            }
            KeeperUpdate::Drain => {
                self.watcher.begin_drain(self.keeper.follower().state());
                self.report_crashes()
            }
            // The only request with an answer is the suspension for Ctrl-Z. The state shows its result.
            KeeperUpdate::Answered((), _) => self.finish_pausing(),
            KeeperUpdate::Gone(_) => self.replace_keeper(),
            KeeperUpdate::Nothing => Ok(()),
        }
    }

    /// If `next` says that the main process has ended, a Ctrl-C that is still unread is what ended
    /// it. Read after that state, it would count as a second Ctrl-C, and kill the job.
    fn handle_signals_before(&mut self, next: &State) -> Result<()> {
        let life = &self.state().life;
        if life.has_started() && life.main_is_alive() && !next.life.main_is_alive() {
            while let Some(meaning) = self.signals.next()? {
                self.handle_signal(meaning)?;
            }
        }
        Ok(())
    }

    fn finish_pausing(&mut self) -> Result<()> {
        if !std::mem::take(&mut self.is_pausing) {
            return Ok(());
        }
        if self.state().life.suspended_by().contains(&Suspender::Terminal) {
            self.watcher.stop_listening();
            return self.signals.stop_self();
        }
        // The suspension was refused, as the job is being stopped. Neither it nor `run` may pause.
        if !std::mem::take(&mut self.main_may_be_stopped) {
            return Ok(());
        }
        let reason = "Ctrl-Z would have used up the job's grace, so it was sent SIGCONT".into();
        self.keeper.tell(Request::Signal { signal: Signal::CONT, main_only: false, reason })
    }

    fn report_events(&mut self, events: &[Event]) {
        warn_if_failed(self.shared.files.add_events(events));
        for warning in events.iter().filter(|event| event.event == EventKind::Warning) {
            warn_if_failed(Err(Error::new(&warning.reason)));
        }
    }

    fn report_crashes(&mut self) -> Result<()> {
        let has_findings = self.watcher.read_events(
            self.keeper_pid,
            &self.shared.spool,
            self.keeper.follower().state(),
        );
        // The keeper reports a signal before it sends it. Read that first, so that a death by
        // that signal is not taken for a crash.
        if has_findings && !self.watcher.is_draining() {
            while self.keeper.is_readable_within(Span::ZERO)? && !self.state().is_finished() {
                self.read_keeper()?;
            }
        }
        match self.watcher.take_findings(self.keeper.follower().state()) {
            Some(request) => self.keeper.tell(request),
            None => Ok(()),
        }
    }

    fn order(&mut self, order: Order) -> Result<()> {
        self.keeper.tell(Request::Order(order))
    }

    fn handle_signal(&mut self, meaning: SignalMeaning) -> Result<()> {
        let (cause, life) = (Cause::Caller, &self.state().life);
        let main =
            self.state().main.map(|main| Pid::from_raw(main.pid)).filter(|_| life.main_is_alive());
        match meaning {
            SignalMeaning::Key(Signal::INT) if life.phase() == Phase::Vacating => self
                .order(Order::Kill { cause, reason: "Ctrl-C was pressed during its grace".into() }),
            // The main process got the key too, and what follows is up to it.
            SignalMeaning::Key(_) if life.has_started() && !self.is_waiting_for_others() => Ok(()),
            SignalMeaning::Key(signal) | SignalMeaning::Vacate(signal) => {
                self.order(Order::Vacate { cause, reason: format!("`jobpen run` got {signal}") })
            }
            SignalMeaning::Pause { is_from_terminal } => {
                let by = clock::now() + TIME_TO_STOP;
                self.main_may_be_stopped = is_from_terminal;
                self.is_pausing = true;
                // This polls, as only its parent, the keeper, is told when the main process stops.
                while CallerSignals::has_terminal()
                    && clock::now() < by
                    && main.is_some_and(|main| !procs::is_stopped(main))
                {
                    std::thread::sleep(Span::from_millis(2).duration());
                }
                let reason = "`jobpen run` was stopped with Ctrl-Z or SIGTSTP".into();
                self.keeper
                    .ask(Request::Order(Order::Suspend { suspender: Suspender::Terminal, reason }))
            }
            SignalMeaning::Resume => {
                self.is_pausing = false;
                // A shell continues the whole group; `kill -CONT` reaches only us.
                let was_stopped = std::mem::take(&mut self.main_may_be_stopped);
                if let Some(main) = main.filter(|main| was_stopped && procs::is_stopped(*main)) {
                    warn_if_failed(kill(main, SIGCONT).context(|| "cannot continue the job"));
                }
                let reason = "`jobpen run` was continued".into();
                self.order(Order::Continue { suspender: Suspender::Terminal, reason })
            }
            SignalMeaning::PassOn(signal) => {
                let reason = format!("`jobpen run` passed {signal} on to the main process");
                self.keeper.tell(Request::Signal { signal, main_only: true, reason })
            }
            SignalMeaning::ChildEnded => {
                self.reap_orphans();
                Ok(())
            }
        }
    }

    /// With `--on-main-exit wait`, the processes that remain may not get keys from the terminal.
    fn is_waiting_for_others(&self) -> bool {
        let waits = |header: &Header| header.job.rules.on_main_exit == OnMainExit::Wait;
        !self.state().life.main_is_alive() && self.header().is_some_and(waits)
    }

    /// The job's processes become our children if its keeper dies.
    fn reap_orphans(&mut self) {
        while let Some((pid, exit)) = process::ended_child() {
            process::reap(pid);
            self.keeper.child_reaped(pid.as_raw(), exit);
        }
    }

    /// The new keeper vacates the job, with its grace.
    fn replace_keeper(&mut self) -> Result<()> {
        let end = process::reap(self.keeper_pid).map_or("died".into(), |exit| exit.to_string());
        let Some(replay) = self.shared.spool.replay()? else {
            fail!("the job's keeper {end} before the job started")
        };
        let cgroup = replay.header.cgroup.clone();
        let events = self.keeper.learn(replay);
        self.report_events(&events);
        if self.state().is_finished() {
            return Ok(());
        }
        self.replacements += 1;
        if self.replacements > MAX_REPLACEMENTS {
            if let Some(cgroup) = cgroup.map_or(Ok(None), |cgroup| cgroup.open())? {
                cgroup.kill()?;
            }
            fail!("the job's keeper {end} again and again, so the job was killed");
        }
        self.reap_orphans();
        self.watcher.cancel_drain();
        let resumption = self.keeper.follower().resumption(true, true);
        let forked = self
            .shared
            .fork_keeper(Assignment::Resume(resumption), || self.watcher.close_in_child());
        let forked =
            forked.context(|| "cannot replace the job's keeper; `jobpen list` tries again")?;
        self.keeper_pid = forked.pid;
        self.keeper.connect(forked.stream);
        Ok(())
    }
}
