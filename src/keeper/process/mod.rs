//! The keeper: one process for each job, which owns its life cycle, its deadlines and every write
//! to its cgroup.
//!
//! It is one thread in a poll loop. It never wakes while nothing happens and never blocks on the
//! job. When a call fails it says so in an event and carries on, so that the job stays contained.

mod begin;
mod child;
mod ending;
mod exec;
mod gauges;
mod job_cgroup;
mod journal;
mod main_process;
mod peers;
mod private_tmp;
mod requests;
mod signalling;
mod spawning;

use std::os::fd::AsFd;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signalfd::SignalFd;

use crate::error::{Context, Result};
use crate::job::{Cause, EventKind, Exit, JobId, Moment, Phase, Signal, Span, Suspender};
use crate::lifecycle::{Action, Input, Order, Refusal};
use crate::linux::cgroup::Facts;
use crate::linux::sys::process;
use crate::linux::{clock, procs};
use crate::store::spool::{Header, Spool};

pub use begin::{Handles, LET_GO_AFTER, release_streams, resume, start};
use ending::Ending;
use gauges::Gauges;
use job_cgroup::JobCgroup;
use journal::Journal;
use main_process::{MainProcess, Word};
use peers::{News, PeerId, Peers};
use requests::Waiter;
use signalling::Signalling;

/// The kernel holds back notifications that follow one another within about 15 ms, so after a
/// write of our own we look for ourselves: this often, for this long.
const RECHECK_EVERY: Span = Span::from_micros(150);
const RECHECK_FOR: Span = Span::from_millis(25);

pub const PROCESS_NAME: &std::ffi::CStr = c"jobpen-keeper";

/// How a keeper's job ended.
pub struct JobEnd {
    pub header: Header,
    pub state: crate::store::spool::State,
    /// Whether whoever started the keeper was still there to hear of it.
    pub is_attended: bool,
}

struct Keeper<'a> {
    header: Header,
    spool: &'a Spool,
    journal: Journal<'a>,
    peers: Peers,
    signals: SignalFd,
    /// `None` once the cgroup has gone, or if it never was.
    pen: Option<JobCgroup>,
    facts: Facts,
    recheck_until: Moment,
    main: MainProcess,
    signalling: Signalling,
    gauges: Gauges,
    waiters: Vec<Waiter>,
    /// The peer that reports crashes.
    watcher: Option<PeerId>,
    ending: Ending,
    let_go_at: Option<Moment>,
}

impl Keeper<'_> {
    fn run(mut self) -> Result<JobEnd> {
        let mut news = Vec::new();
        loop {
            self.advance();
            if !news.is_empty() {
                news.drain(..).for_each(|news| self.hear(news));
                self.advance();
            }
            self.publish();
            self.answer_waiters();
            if self.may_leave() {
                let is_attended = self.peers.has(PeerId::FIRST);
                return Ok(JobEnd { header: self.header, state: self.journal.state, is_attended });
            }
            if self.let_go_at.take_if(|at| clock::now() >= *at).is_some() {
                self.let_go();
            }
            news = self.wait()?;
        }
    }

    fn life(&self) -> &crate::lifecycle::Lifecycle {
        &self.journal.state.life
    }

    fn is_of_run(&self) -> bool {
        matches!(self.header.job.id, JobId::Run(_))
    }

    /// Turns a failure into a warning.
    fn tolerate<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.journal.warn(&error.to_string())).ok()
    }

    /// Acts on the cgroup, if there is one.
    fn with_pen<T>(&mut self, act: impl FnOnce(&JobCgroup) -> Result<T>) -> Option<T> {
        let result = act(self.pen.as_ref()?);
        self.tolerate(result)
    }

    /// Writes what has changed. The peers get it with the next message, which spares them a wake-up.
    fn store(&mut self) {
        if let Some(line) = self.journal.commit() {
            self.peers.queue_entry(&line);
        }
    }

    fn publish(&mut self) {
        self.store();
        self.peers.flush();
    }

    fn look(&mut self) {
        let facts = self.with_pen(|pen| pen.events.facts());
        // A cgroup that cannot be read is not known to be empty.
        self.facts = facts.unwrap_or(Facts { populated: self.pen.is_some(), frozen: false });
    }

    fn expect_change(&mut self) {
        self.recheck_until = clock::now() + RECHECK_FOR;
    }

    /// Does whatever the clock and the kernel's facts now call for.
    fn advance(&mut self) {
        self.look();
        self.check_memory();
        if let Some(exit) = self.main.conclusion(clock::now(), self.facts.populated) {
            self.main_exited(exit);
        }
        if self.end_if_empty() {
            return;
        }
        if self.signalling.is_freeze_put_off && !self.main.is_newborn() {
            self.apply_suspensions();
        }
        self.check_cpu_time();
        loop {
            self.deliver_signals();
            if self.life().deadline(&self.header.job.rules).is_none_or(|at| at > clock::now()) {
                break;
            }
            self.feed(Input::Tick);
        }
        self.keep_killing();
    }

    /// For inputs other than a hold, which are never refused.
    fn feed(&mut self, input: Input) {
        if let Err(refusal) = self.step(input, clock::now()) {
            self.journal.warn(&refusal.to_string());
        }
    }

    fn step(&mut self, input: Input, now: Moment) -> Result<(), Refusal> {
        let is_front_stopped = self.life().suspended_by().contains(&Suspender::Terminal);
        let actions = self.journal.state.life.step(&self.header.job.rules, input, now)?;
        self.journal.touch();
        let mut answers = Vec::new();
        for action in actions {
            match action {
                Action::Freeze | Action::Thaw => self.apply_suspensions(),
                Action::Signal(signal) => self.queue_step(signal),
                Action::Kill => self.start_killing(),
                Action::ListLeftovers => {
                    let pids = self.with_pen(|pen| pen.cgroup.processes()).unwrap_or_default();
                    answers.push(Input::Leftovers(pids.into_iter().map(procs::named).collect()));
                }
                Action::ListStuck => {
                    let threads = self.with_pen(|pen| pen.cgroup.threads()).unwrap_or_default();
                    answers.push(Input::Stuck(procs::stuck(
                        threads.into_iter().chain(self.main.pid()),
                    )));
                }
                Action::Report(kind, reason) => self.report(kind, &reason),
            }
        }
        if is_front_stopped && self.life().phase() >= Phase::Vacating {
            self.wake_front();
        }
        answers.into_iter().try_for_each(|answer| self.step(answer, now))
    }

    /// `run` stopped itself with its job, and must not stay so once the job is on its way out.
    fn wake_front(&mut self) {
        if self.is_of_run() && self.peers.has(PeerId::FIRST) {
            let woken = nix::sys::signal::kill(nix::unistd::getppid(), nix::sys::signal::SIGCONT);
            self.tolerate(woken.context(|| "cannot continue `jobpen run`"));
        }
    }

    fn report(&mut self, kind: EventKind, reason: &str) {
        match kind {
            EventKind::Started => self.journal.state.started_at = Some(clock::wall()),
            EventKind::Finished => self.journal.state.finished_at = Some(clock::wall()),
            _ => {}
        }
        self.journal.report(kind, reason);
    }

    fn vacate(&mut self, cause: Cause, reason: String) {
        if !self.ending.has_begun() {
            self.feed(Input::Order(Order::Vacate { cause, reason }));
        }
    }

    fn main_exited(&mut self, exit: Option<Exit>) {
        self.main = MainProcess::Gone;
        self.feed(Input::MainExited(exit));
        self.expect_change();
    }

    fn hear_from_main(&mut self) {
        match self.main.on_ready(clock::now()) {
            Some(Word::Started) => self.feed(Input::Started),
            Some(Word::Failed(failure)) => self.feed(Input::StartFailed(failure)),
            None => {}
        }
    }

    fn reap(&mut self) {
        while let Some((pid, exit)) = process::ended_child() {
            if self.main.pid() == Some(pid) {
                self.hear_from_main();
                self.main_exited(Some(exit));
                // Until it is reaped, its status outlives this keeper.
                self.store();
            }
            process::reap(pid);
            self.reclaimer_ended(pid, exit);
        }
    }

    fn take_signals(&mut self) -> Result<()> {
        let mut stop = None;
        while let Some(info) = self.signals.read_signal().context(|| "cannot read signals")? {
            stop =
                stop.or(Signal::from_number(info.ssi_signo as i32).and_then(|s| self.stop_for(s)));
        }
        self.reap();
        if let Some((cause, reason)) = stop {
            self.advance();
            self.vacate(cause, reason);
        }
        Ok(())
    }

    fn stop_for(&self, signal: Signal) -> Option<(Cause, String)> {
        if signal == Signal::URG && self.header.keeper_cgroup.is_some() {
            return Some((Cause::Shutdown, "systemd is stopping the job's scope".into()));
        }
        // An outer system signals `run` and its keeper alike, and either may be first.
        let cause = if self.is_of_run() { Cause::Caller } else { Cause::Operator };
        [Signal::TERM, Signal::INT, Signal::HUP, Signal::QUIT]
            .contains(&signal)
            .then(|| (cause, format!("the job's keeper got {signal}")))
    }

    fn next_deadline(&self, now: Moment) -> Option<Moment> {
        let is_unsettled = self.signalling.is_waiting()
            || !self.waiters.is_empty()
            || self.life().phase() == Phase::Killing
            || !self.life().main_is_alive();
        let deadlines = [
            (is_unsettled && self.pen.is_some() && now < self.recheck_until)
                .then(|| now + RECHECK_EVERY),
            self.life().deadline(&self.header.job.rules),
            self.signalling.deadline(),
            self.gauges.deadline(),
            self.let_go_at,
            self.main.deadline(now),
            self.waiters.iter().filter_map(Waiter::deadline).min(),
        ];
        match self.ending.has_begun() {
            true => self.ending.deadline(),
            false => deadlines.into_iter().flatten().min(),
        }
    }

    /// Sleeps until something happens. What peers said is returned, to be weighed after the facts.
    fn wait(&mut self) -> Result<Vec<News>> {
        let now = clock::now();
        let timeout = self.next_deadline(now).map(|deadline| (deadline - now).duration().into());
        let mut fds = vec![PollFd::new(self.signals.as_fd(), PollFlags::POLLIN)];
        fds.extend(self.main.poll_fd());
        let has_main = fds.len() == 2;
        fds.extend(self.main.first_word().filter(|_| self.signalling.is_freeze_put_off));
        // A removed cgroup's files poll as ready for ever.
        if let Some(pen) = self.pen.as_ref().filter(|_| self.facts.populated) {
            let files = [&pen.events].into_iter().chain(&pen.memory);
            fds.extend(files.map(|file| PollFd::new(file.as_fd(), PollFlags::POLLPRI)));
        }
        let first_peer = fds.len();
        fds.extend(self.peers.poll_fds());
        match ppoll(&mut fds, timeout, None) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(errno) => return Err(errno).context(|| "the keeper cannot wait"),
        }
        let ready: Vec<bool> = fds.iter().map(|fd| fd.any().unwrap_or(true)).collect();
        if has_main && ready[1] {
            self.hear_from_main();
        }
        if ready[0] {
            self.take_signals()?;
        }
        Ok(self.peers.serve(&ready[first_peer..], || self.journal.greeting()))
    }
}
