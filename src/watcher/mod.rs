//! Sees the crashes and failures that a job's own processes reap, and so hide from its keeper.
//!
//! The process-events connector says whose each process is and how it ended. Its name comes from
//! taskstats for root, and otherwise from `/proc` while it lives. Nothing here blocks.

mod census;
mod connector;
mod deaths;
mod filter;
mod findings;
mod lookout;
mod name;
mod noise;
mod procs;
mod taskstats;
#[cfg(test)]
mod tests;
mod tree;
mod valgrinds;

use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};

use self::census::{Census, Families};
use self::connector::{Change, Connector, Event};
pub use self::deaths::{Deaths, Known};
pub use self::findings::{LAST_EXITS, findings};
pub use self::lookout::WatcherClient;
pub use self::lookout::node::{is_watched as is_node_watched, serve as serve_node};
use self::noise::{MAX_EXCEPTIONS, Mute, Noise};
use self::taskstats::Taskstats;
use self::tree::{Ended, Meaning, PID_REST, Tree};
use self::valgrinds::Valgrinds;
use crate::error::{Context, Error, Result};
use crate::job::{Coverage, Death, Exit, Findings, Moment, Process, Signal, Span};
use crate::linux::sys::netlink::Batch;

/// What a job's processes have done since the last [`Watcher::take`].
#[derive(Debug, Clone, Default, PartialEq)]
pub struct News {
    pub findings: Findings,
    /// Of the job's whole life so far.
    pub coverage: Coverage,
}

struct Job {
    /// The keeper's parent, which inherits the job's orphans if the keeper dies.
    front: i32,
    keeper: i32,
    /// A time since boot at which `keeper` was the keeper's pid.
    keeper_seen: Duration,
    coverage: Coverage,
    deaths: Deaths,
}

impl Job {
    fn new(keeper: i32, coverage: Coverage, deaths: Deaths) -> Self {
        let front = std::process::id().cast_signed();
        Self { front, keeper, keeper_seen: procs::uptime(), coverage, deaths }
    }
}

/// Watches any number of jobs, each under a key of the caller's choice.
pub struct Watcher<K> {
    connector: Connector,
    taskstats: Result<Taskstats>,
    /// Wakes the caller for work that no event will announce.
    alarm: TimerFd,
    alarm_is_set: bool,
    jobs: HashMap<K, Job>,
    tree: Tree<K>,
    with_news: HashSet<K>,
    /// A keeper whose birth may still be in the queue.
    awaited_keeper: Option<(K, i32)>,
    /// When an overflow was noticed. What was queued before it is still in order.
    overflowed_at: Option<Moment>,
    valgrinds: Valgrinds,
    noise: Noise,
    /// What the kernel's filter mutes now.
    muted: Option<Mute>,
}

impl<K: Copy + Eq + Hash> Watcher<K> {
    /// Starts to listen. The error says why the kernel refuses.
    pub fn open() -> Result<Self> {
        let flags = TimerFlags::TFD_CLOEXEC | TimerFlags::TFD_NONBLOCK;
        Ok(Self {
            connector: Connector::open()?,
            taskstats: Taskstats::open(),
            alarm: TimerFd::new(ClockId::CLOCK_MONOTONIC, flags)
                .context(|| "cannot make a timer")?,
            alarm_is_set: false,
            jobs: HashMap::new(),
            tree: Tree::new(),
            with_news: HashSet::new(),
            awaited_keeper: None,
            overflowed_at: None,
            valgrinds: Valgrinds::default(),
            noise: Noise::default(),
            muted: None,
        })
    }

    /// Why a very short-lived process may be reported without its name, if it may.
    pub fn why_names_may_be_missing(&self) -> Option<&Error> {
        self.taskstats.as_ref().err()
    }

    /// Call [`Self::drain`] when any of these is readable. They never change. Take them out of
    /// an epoll set while resting, or each event still wakes it.
    pub fn fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let taskstats = self.taskstats.iter().map(AsFd::as_fd);
        [self.connector.as_fd(), self.alarm.as_fd()].into_iter().chain(taskstats)
    }

    /// How long to leave the descriptors unpolled after a drain, so that wake-ups come in batches.
    pub fn rest(&self) -> Span {
        let rest = self.noise.rest(self.now(), self.taskstats.is_err());
        rest.min(self.connector.patience())
    }

    /// Gives the job every descendant of `keeper`, which has none yet.
    ///
    /// A keeper that the caller forked since `open` may have started the job already, if this is
    /// the first call on the watcher since that fork.
    pub fn track(&mut self, key: K, keeper: i32) {
        self.forget(key);
        self.jobs.insert(key, Job::new(keeper, Coverage::Full, Deaths::default()));
        self.awaited_keeper = Some((key, keeper));
        self.read_queue();
        if self.awaited_keeper.take().is_some() {
            self.tree.add_keeper(key, keeper, self.now());
        }
        self.noise.unmute(keeper);
        self.follow_up(!self.with_news.is_empty());
    }

    /// Watches a job that is already running, as `pids` and their descendants and the keeper's.
    /// Its coverage is partial from now on.
    pub fn adopt(&mut self, key: K, keeper: i32, pids: &[i32]) {
        self.noise.mute = Mute::default();
        self.read_queue();
        let deaths = self.jobs.remove(&key).map(|job| job.deaths).unwrap_or_default();
        self.jobs.insert(key, Job::new(keeper, Coverage::Partial, deaths));
        self.tree.remove_keeper(key);
        self.tree.add_keeper(key, keeper, self.now());
        let (tree, clock) = (&mut self.tree, self.connector.clock);
        Census { tree, job: key, keeper, clock }.add_listed(pids);
        self.follow_up(!self.with_news.is_empty());
    }

    /// For a job that is watched for another process: says whether its keeper lives, as a child of
    /// `front`. If not, forget the job, as no event will say when that pid changes hands.
    pub fn confirm_front(&mut self, key: K, front: i32) -> bool {
        let Some(job) = self.jobs.get_mut(&key) else { return false };
        job.front = front;
        let keeper = procs::sight(job.keeper, self.connector.clock);
        // It may have been a busy script before it became `jobpen run`.
        self.noise.unmute(front);
        self.update_filter();
        keeper.is_some_and(|keeper| keeper.parent == front)
    }

    pub fn is_in_a_job(&mut self, pid: i32) -> bool {
        self.read_queue();
        self.follow_up(!self.with_news.is_empty());
        self.tree.job_of(pid).is_some()
    }

    /// Reads all that is queued, and returns the jobs that have had news since the last drain.
    pub fn drain(&mut self) -> Vec<K> {
        self.read_queue();
        self.noise.woke(self.now());
        self.follow_up(false);
        self.with_news.drain().collect()
    }

    /// Hands over a job's news, without its main process and the deaths that jobpen caused.
    pub fn take(&mut self, key: K, known: Known) -> News {
        let news =
            |job: &mut Job| News { findings: job.deaths.take(known), coverage: job.coverage };
        self.jobs.get_mut(&key).map(news).unwrap_or_default()
    }

    /// Like [`Self::take`], for a caller that passes the deaths on to whoever knows the job.
    pub fn hand_over(&mut self, key: K) -> (Deaths, Coverage) {
        let news = |job: &mut Job| (std::mem::take(&mut job.deaths), job.coverage);
        self.jobs.get_mut(&key).map(news).unwrap_or_default()
    }

    /// After a fork, says whether this is the copy that goes on listening, and ends the
    /// subscriptions. Unless told otherwise, that is the process that opened them.
    pub fn set_owned(&mut self, is_owned: bool) {
        let subscriber = is_owned.then(std::process::id);
        self.connector.subscriber = subscriber;
        self.taskstats.iter_mut().for_each(|taskstats| taskstats.subscriber = subscriber);
    }

    /// Does what dropping does, for a process that ends without that.
    pub fn unsubscribe(&mut self) {
        self.connector.unsubscribe();
        self.taskstats.iter_mut().for_each(Taskstats::unsubscribe);
    }

    /// Whether the end of a process other than `main_pid` is still to be heard of.
    ///
    /// The kernel reports an exit after it has woken the parent and emptied the cgroup. So once a
    /// job is gone, poll and drain while this holds, up to a deadline, before the last `take`.
    pub fn awaits_exits(&self, key: K, main_pid: Option<i32>) -> bool {
        self.tree.members().any(|(pid, job)| job == key && Some(pid) != main_pid)
    }

    pub fn forget(&mut self, key: K) {
        if self.jobs.remove(&key).is_some() {
            self.tree.remove_job(key);
            self.with_news.remove(&key);
        }
    }

    fn now(&self) -> Moment {
        self.connector.clock.now()
    }

    fn read_queue(&mut self) {
        let mut batch = Batch::new();
        // Twice round the queue, so that a storm of forks cannot keep the caller here.
        for _ in 0..self.connector.capacity * 2 / Batch::MESSAGES + 2 {
            match self.connector.receive(&mut batch) {
                Ok(()) => {}
                Err(Errno::EINTR) => continue,
                Err(_) => {
                    self.overflowed_at = self.overflowed_at.or(Some(self.now()));
                    self.lose_coverage();
                    continue;
                }
            }
            let now = self.now();
            let events = || batch.messages().filter_map(Event::parse);
            let needs_name = |event: Event| matches!(event.change, Change::Exited(1..));
            if let Ok(taskstats) = &mut self.taskstats
                && (batch.is_empty() || events().any(needs_name))
            {
                taskstats.read(now);
                if batch.is_empty() {
                    taskstats.expire(now);
                }
            }
            for event in events() {
                if self.overflowed_at.is_some_and(|overflow| event.at >= overflow) {
                    self.start_afresh();
                }
                self.handle(event);
            }
            if batch.is_empty() {
                if self.overflowed_at.is_some() {
                    self.start_afresh();
                }
                return;
            }
        }
    }

    fn handle(&mut self, event: Event) {
        let Event { at, task, change } = event;
        let (mut forked_by, mut thread_name) = (None, None);
        match change {
            Change::Born { parent } => {
                forked_by = Some(parent.pid);
                if let Some((key, _)) = self.awaited_keeper.filter(|(_, pid)| *pid == task.tid)
                    && parent.pid == std::process::id() as i32
                {
                    self.awaited_keeper = None;
                    return self.tree.add_keeper(key, task.pid, at);
                }
            }
            Change::Exited(status) => {
                if let (Ok(taskstats), true) = (&mut self.taskstats, status != 0) {
                    thread_name = taskstats.take(task.tid, status);
                }
                self.noise.unmute(task.tid);
            }
            Change::Exec | Change::Renamed(_) => {}
        }
        match self.tree.apply(event, thread_name) {
            Meaning::Foreign => return self.noise.foreign_event(forked_by),
            Meaning::Ended(ended) => self.record(task.pid, ended, at),
            Meaning::Ours if forked_by.is_some() && self.is_muted(task.pid) => {
                // It has the pid of a muted stranger, so its children may have gone unheard.
                self.overflowed_at = self.overflowed_at.or(Some(at));
                self.lose_coverage();
            }
            Meaning::Ours => {}
        }
        self.noise.own_event(at);
    }

    fn is_muted(&self, pid: i32) -> bool {
        self.muted.as_ref().is_some_and(|muted| muted.parents.contains(&pid))
    }

    fn record(&mut self, pid: i32, ended: Ended<K>, at: Moment) {
        if matches!(ended.exit, Exit::Code(0) | Exit::Signal(Signal::PIPE)) {
            return;
        }
        // It may not have been reaped yet.
        let is_recent = || self.now() - at < PID_REST;
        let last_look = || is_recent().then(|| procs::name(pid))?.filter(|_| is_recent());
        let command = ended.name.or_else(last_look).map(|name| name.to_string());
        if let Some(job) = self.jobs.get_mut(&ended.job) {
            job.deaths.add(Death::new(Process { pid, command }, ended.exit), ended.may_be_main);
            self.with_news.insert(ended.job);
        }
    }

    fn lose_coverage(&mut self) {
        self.noise.mute = Mute::default();
        for (key, job) in self.jobs.iter_mut().filter(|(_, job)| job.coverage == Coverage::Full) {
            job.coverage = Coverage::Partial;
            self.with_news.insert(*key);
        }
    }

    /// After lost events any pid may have changed hands, so only what `/proc` shows is believed.
    fn start_afresh(&mut self) {
        self.overflowed_at = None;
        self.lose_coverage();
        self.update_filter();
        self.tree = Tree::new();
        if let Ok(taskstats) = &mut self.taskstats {
            taskstats.clear();
        }
        let (since, clock) = (self.now(), self.connector.clock);
        let mut families = Families::read(clock);
        for (&job, &Job { keeper, keeper_seen, .. }) in &self.jobs {
            if procs::was_running_at(keeper, keeper_seen) {
                self.tree.add_keeper(job, keeper, since);
                Census { tree: &mut self.tree, job, keeper, clock }.add_descendants(&mut families);
            }
        }
    }

    /// The work that waits until the queue is empty.
    fn follow_up(&mut self, has_untold_news: bool) {
        let (now, tree, jobs) = (self.now(), &self.tree, &self.jobs);
        // Orphans go to a front or to init. With partial coverage, a stranger may be a job's.
        let may_mute = |pid| {
            ![1, std::process::id() as i32].contains(&pid)
                && tree.job_of(pid).is_none()
                && jobs.values().all(|job| job.coverage == Coverage::Full && job.front != pid)
        };
        let ours = || {
            let members = tree.members();
            (members.len() <= MAX_EXCEPTIONS).then(|| members.map(|(pid, _)| pid).collect())
        };
        let newly_muted = self.noise.review(now, may_mute, ours);
        self.update_filter();
        // From here on their exits are heard, but one may have ended as a muted parent's child.
        for pid in newly_muted {
            if procs::sight(pid, self.connector.clock).is_none() {
                self.noise.unmute(pid);
            }
        }
        self.update_filter();
        self.read_names();
        let alarm = match has_untold_news {
            true => Some(Duration::from_nanos(1)),
            false => self.valgrinds.retry_after(),
        };
        if alarm.is_some() || self.alarm_is_set {
            // Zero turns it off. Setting a timer of our own to a valid time cannot fail.
            let after = Expiration::OneShot(alarm.unwrap_or_default().into());
            self.alarm_is_set = self.alarm.set(after, TimerSetTimeFlags::empty()).is_ok();
            self.alarm_is_set &= alarm.is_some();
        }
    }

    fn update_filter(&mut self) {
        let mute = &self.noise.mute;
        if !self.noise.wants_filter || self.muted.as_ref() == Some(mute) {
            return;
        }
        // A refused filter leaves the last one in place, which `muted` still describes. Where
        // there was none, the next try waits for the next review.
        if self.connector.filter(mute).is_err() {
            self.noise.wants_filter = self.muted.is_some();
            return;
        }
        let before = self.muted.replace(mute.clone());
        if mute.execs_except.is_some() {
            self.tree.execs_heard_since = Moment(u64::MAX);
        } else if before.as_ref().is_some_and(|before| before.execs_except.is_some()) {
            self.tree.execs_heard_since = self.now();
        }
        if let Ok(taskstats) = &self.taskstats
            && before.is_none_or(|before| before.parents != mute.parents)
        {
            // The last filter then stays, which costs only time or a name.
            taskstats.filter(mute).ok();
        }
    }

    fn read_names(&mut self) {
        // A name that is read while execs go unheard could go stale unnoticed.
        if self.muted.as_ref().is_some_and(|muted| *muted != self.noise.mute) {
            return;
        }
        let clock = self.connector.clock;
        for pid in self.tree.take_nameless() {
            let Some(name) = procs::name(pid) else { continue };
            self.tree.learn(pid, name, clock.now());
            if name.is_valgrind() {
                self.valgrinds.add(pid, clock.now());
            }
        }
        self.valgrinds.ask(&mut self.tree, clock);
    }
}
