//! The front's loop: signals from the caller, news from the keeper, and crashes from the kernel.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signal::{Signal as Named, kill};
use nix::unistd::Pid;

use super::terminal::{Meaning, Signals};
use super::{Shared, complain};
use crate::error::{Context, Error, Result, fail};
use crate::job::{Cause, EventKind, Exit, Moment, Phase, Record, Signal, Span, Suspender};
use crate::keeper::client::link::Link;
use crate::keeper::protocol::{Message, Request};
use crate::keeper::{self, Handles, Resumption};
use crate::lifecycle::Order;
use crate::linux::sys::process;
use crate::linux::{clock, procs};
use crate::store::spool::{Entry, Header, State};
use crate::watcher::WatcherClient;

/// How long the main process has to stop by itself, so that an editor can restore the screen.
const TIME_TO_STOP: Span = Span::from_millis(200);
const MAX_REPLACEMENTS: u32 = 16;
/// The id of the one call whose reply matters.
const HOLD: u64 = 1;

pub struct Front<'a> {
    keeper: Pid,
    link: Link,
    signals: Signals,
    lookout: WatcherClient,
    shared: &'a mut Shared,
    header: Option<Header>,
    state: State,
    /// How the main process ended, if it became our child when its keeper died.
    main_exit: Option<Exit>,
    replacements: u32,
    let_go_at: Option<Moment>,
    /// Whether Ctrl-Z may have stopped the main process.
    main_may_be_stopped: bool,
    /// Set from SIGTSTP until the keeper has answered, or SIGCONT has come.
    is_pausing: bool,
}

impl<'a> Front<'a> {
    pub fn new(
        keeper: Pid,
        lifeline: UnixStream,
        signals: Signals,
        lookout: WatcherClient,
        shared: &'a mut Shared,
    ) -> Self {
        Self {
            keeper,
            link: Link::new(lifeline),
            signals,
            lookout,
            shared,
            header: None,
            state: State::default(),
            main_exit: None,
            replacements: 0,
            let_go_at: Some(clock::now() + keeper::LET_GO_AFTER),
            main_may_be_stopped: false,
            is_pausing: false,
        }
    }

    pub fn attend(mut self) -> Result<Record> {
        while !self.state.is_finished() && !self.state.life.is_stuck() {
            self.turn()?;
        }
        let Some(header) = &self.header else { fail!("the keeper never described the job") };
        let record = match self.shared.files.wants_report() {
            true => header.record_with_owner(&self.state),
            false => header.record(&self.state),
        };
        self.lookout.leave();
        let reported = self.shared.files.write_report(&record);
        if self.state.is_finished() {
            process::reap(self.keeper);
            self.reap()?;
        }
        reported.map(|()| record)
    }

    /// The keeper is always heard first, so that signals and crashes meet the job's latest state.
    fn turn(&mut self) -> Result<()> {
        if self.link.has_buffered() {
            return self.hear_keeper();
        }
        let now = clock::now();
        if self.let_go_at.take_if(|at| now >= *at).is_some() {
            complain(keeper::release_streams());
        }
        let (watched, deadline) = self.lookout.interest(now);
        let deadline = deadline.into_iter().chain(self.let_go_at).min();
        let fds = [self.link.as_fd(), self.signals.as_fd()].into_iter().chain(watched);
        let mut fds: Vec<PollFd> = fds.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        match ppoll(&mut fds, deadline.map(|at| (at - now).duration().into()), None) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(errno) => return Err(errno).context(|| "cannot wait for the job"),
        }
        match fds.iter().position(|fd| fd.any().unwrap_or(true)) {
            Some(0) => self.hear_keeper(),
            Some(1) => self.signals.next()?.map_or(Ok(()), |meaning| self.obey(meaning)),
            None if !self.lookout.is_ending() => Ok(()),
            _ => self.watch(),
        }
    }

    fn hear_keeper(&mut self) -> Result<()> {
        match self.link.receive()? {
            Some(Message::Header(header)) => self.header = Some(*header),
            Some(Message::Entry(entry)) => {
                self.obey_before(&entry.state)?;
                self.take_in(*entry);
            }
            Some(Message::Drain) => {
                self.lookout.begin_ending(&self.state);
                self.watch()?;
            }
            Some(Message::Reply { .. }) => self.finish_pausing()?,
            Some(Message::Declined { .. } | Message::Born { .. }) => {}
            None => self.replace_keeper()?,
        }
        Ok(())
    }

    /// A key that waits while we hear of the main process's end is what ended it. Read any later,
    /// it would pass for a second Ctrl-C.
    fn obey_before(&mut self, next: &State) -> Result<()> {
        let life = &self.state.life;
        if life.has_started() && life.main_is_alive() && !next.life.main_is_alive() {
            while let Some(meaning) = self.signals.next()? {
                self.obey(meaning)?;
            }
        }
        Ok(())
    }

    fn finish_pausing(&mut self) -> Result<()> {
        if !std::mem::take(&mut self.is_pausing) {
            return Ok(());
        }
        if self.state.life.suspended_by().contains(&Suspender::Terminal) {
            self.lookout.close_door();
            return self.signals.stop_self();
        }
        // A job that is being stopped goes on to its end, and so do we.
        if !std::mem::take(&mut self.main_may_be_stopped) {
            return Ok(());
        }
        let reason = "Ctrl-Z would have used up the job's grace, so it was sent SIGCONT".into();
        self.link.send(None, Request::Signal { signal: Signal::CONT, main_only: false, reason })
    }

    fn take_in(&mut self, Entry { mut events, state, .. }: Entry) {
        // The keeper skips a peer that is far behind.
        let next = events.first().map_or(state.seq + 1, |event| event.seq);
        if next > self.state.seq + 1
            && let Ok(Some(replay)) = self.shared.spool.replay()
        {
            events.splice(..0, replay.events.into_iter().filter(|event| event.seq < next));
        }
        events.retain(|event| event.seq > self.state.seq);
        complain(self.shared.files.add_events(&events));
        for warning in events.iter().filter(|event| event.event == EventKind::Warning) {
            complain(Err(Error::new(warning.reason.clone())));
        }
        if state.seq >= self.state.seq {
            self.state = state;
        }
    }

    fn watch(&mut self) -> Result<()> {
        let has_news = self.lookout.look(self.keeper, &self.shared.spool, &self.state);
        // The keeper tells of a signal before it sends it, and we must know that first.
        if has_news && !self.lookout.is_ending() {
            while self.link.is_readable_within(Span::ZERO)? && !self.state.is_finished() {
                self.hear_keeper()?;
            }
        }
        match self.lookout.findings(&self.state, has_news) {
            Some(request) => self.link.send(None, request),
            None => Ok(()),
        }
    }

    fn order(&mut self, order: Order) -> Result<()> {
        self.link.send(None, Request::Order(order))
    }

    fn obey(&mut self, meaning: Meaning) -> Result<()> {
        let (cause, life) = (Cause::Caller, &self.state.life);
        let main =
            self.state.main.map(|main| Pid::from_raw(main.pid)).filter(|_| life.main_is_alive());
        match meaning {
            Meaning::Key(Signal::INT) if life.phase() == Phase::Vacating => self
                .order(Order::Kill { cause, reason: "Ctrl-C was pressed during its grace".into() }),
            // The main process got the key too, and what follows is up to it.
            Meaning::Key(_) if life.has_started() && !self.is_waiting_for_others() => Ok(()),
            Meaning::Key(signal) | Meaning::Vacate(signal) => {
                self.order(Order::Vacate { cause, reason: format!("`jobpen run` got {signal}") })
            }
            Meaning::Pause { is_from_terminal } => {
                let by = clock::now() + TIME_TO_STOP;
                self.main_may_be_stopped = is_from_terminal;
                self.is_pausing = true;
                // Only its parent, the keeper, is told when it stops.
                while Signals::has_terminal()
                    && clock::now() < by
                    && main.is_some_and(|main| !procs::is_stopped(main))
                {
                    std::thread::sleep(Span::from_millis(2).duration());
                }
                let reason = "`jobpen run` was stopped with Ctrl-Z or SIGTSTP".into();
                self.link.send(
                    Some(HOLD),
                    Request::Order(Order::Suspend { suspender: Suspender::Terminal, reason }),
                )
            }
            Meaning::Resume => {
                self.is_pausing = false;
                // A shell continues the whole group; `kill -CONT` reaches only us.
                let was_stopped = std::mem::take(&mut self.main_may_be_stopped);
                if let Some(main) = main.filter(|main| was_stopped && procs::is_stopped(*main)) {
                    complain(kill(main, Named::SIGCONT).context(|| "cannot continue the job"));
                }
                let reason = "`jobpen run` was continued".into();
                self.order(Order::Continue { suspender: Suspender::Terminal, reason })
            }
            Meaning::PassOn(signal) => {
                let reason = format!("`jobpen run` passed {signal} on to the main process");
                self.link.send(None, Request::Signal { signal, main_only: true, reason })
            }
            Meaning::ChildEnded => self.reap(),
        }
    }

    /// With `--on-main-exit wait`, the processes that remain may be deaf to the terminal.
    fn is_waiting_for_others(&self) -> bool {
        let waits = |header: &Header| header.job.rules.on_main_exit == crate::job::OnMainExit::Wait;
        !self.state.life.main_is_alive() && self.header.as_ref().is_some_and(waits)
    }

    fn reap(&mut self) -> Result<()> {
        while let Some((pid, exit)) = process::ended_child() {
            process::reap(pid);
            if self.state.main.is_some_and(|main| main.pid == pid.as_raw()) {
                self.main_exit = Some(exit);
                self.link.send(None, Request::MainExited(exit))?;
            }
        }
        Ok(())
    }

    /// The job's processes are our children now. A new keeper vacates them, with their grace.
    fn replace_keeper(&mut self) -> Result<()> {
        let end = process::reap(self.keeper).map_or("died".into(), |exit| exit.to_string());
        let Some(replay) = self.shared.spool.replay()? else {
            fail!("the job's keeper {end} before the job started")
        };
        self.take_in(Entry {
            version: replay.header.version,
            events: replay.events,
            state: replay.state,
        });
        let header = self.header.insert(replay.header);
        if self.state.is_finished() {
            return Ok(());
        }
        self.replacements += 1;
        if self.replacements > MAX_REPLACEMENTS {
            if let Some(cgroup) = header.cgroup.as_ref().map_or(Ok(None), |cgroup| cgroup.open())? {
                cgroup.kill()?;
            }
            fail!("the job's keeper {end} again and again, so the job was killed");
        }
        self.reap()?;
        self.lookout.cancel_ending();
        let resumption =
            Resumption { main_exit: self.main_exit, must_vacate: true, has_reaper: true };
        let (ours, theirs) = UnixStream::pair().context(|| "cannot make a socket pair")?;
        let mut ours = Some(ours);
        let keeper = process::fork(|| {
            drop(ours.take());
            self.lookout.abandon();
            self.shared.be_keeper(false, |spool, writer| {
                keeper::resume(&resumption, Handles { spool, writer, first_peer: Some(theirs) })
                    .map(Some)
            })
        });
        self.keeper =
            keeper.context(|| "cannot replace the job's keeper; `jobpen list` tries again")?;
        let Some(lifeline) = ours else { fail!("the lifeline is missing") };
        self.link = Link::new(lifeline);
        if self.lookout.is_watching() {
            self.link.send(None, Request::Watch)?;
        }
        Ok(())
    }
}
