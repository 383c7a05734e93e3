//! Looks for strays, and makes them share the state of the job's cgroup.

use std::collections::BTreeSet;
use std::os::fd::AsFd;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::{Pid, getpid};

use super::lineage::{BIRTH_RESOLUTION, Kin, Lineage};
use super::log::{self, Fate, StrayRecorder};
use super::look::{Found, Goal, Look, note_stopped};
use super::outsider::Outsider;
use super::postponement::{LEAVE_ALONE_FOR, Postponement};
use super::schedule::{LookResult, Schedule};
use crate::error::{Context, Error, Result};
use crate::job::{Moment, OnStray, Signal, Span};
use crate::keeper::process::fencing::kill_if_holding_denied_device;
use crate::keeper::process::job_cgroup::JobCgroup;
use crate::keeper::process::journal::Journal;
use crate::lifecycle::TaskKind;
use crate::linux::cgroup::{Cgroup, Recipients, cgroup_directory};
use crate::linux::clock;
use crate::linux::descendants::{self, Descendant, Inherited, Sighting};
use crate::linux::fence::Fence;
use crate::linux::procs::{self, ProcessId};

/// A cgroup is empty a moment before its last process can be reaped, which is no sign of a stray.
const TIME_TO_EXIT: Span = Span::from_millis(10);
/// How long a look waits for the cgroup to freeze or to empty, so that one look is usually enough.
const TIME_FOR_CGROUP: Span = Span::from_millis(100);

/// How often the keeper reads where a child has ended, as a job can make thousands a second.
const SAMPLE_EVERY: Span = Span::from_millis(100);
/// How long one look waits, in all, for processes to stop before it moves them.
const TIME_TO_STOP: Span = Span::from_millis(100);

pub struct Strays {
    on_stray: OnStray,
    fence: Option<Fence>,
    lineage: Lineage,
    recorder: StrayRecorder,
    schedule: Schedule,
    postponement: Postponement,
    /// When the cgroup of a child that ends is next read.
    next_sample: Moment,
    goal: Goal,
    /// The last look, unless the goal has changed since.
    last: Option<Look>,
    /// A stray that stays outside and is no child of ours, so that only this tells of its end.
    awaited: Option<Outsider>,
    /// The keeper's own children.
    tasks: BTreeSet<Pid>,
    pub main: Option<Pid>,
    /// The job's first process, while it may have yet to move itself into the cgroup.
    pub joining: Option<Pid>,
}

fn has_children() -> bool {
    use WaitPidFlag as Flag;
    let flags = Flag::WEXITED | Flag::WNOHANG | Flag::WNOWAIT | Flag::__WALL;
    waitid(Id::All, flags) != Err(Errno::ECHILD)
}

impl Strays {
    pub fn new(on_stray: OnStray, fence: Option<Fence>) -> Self {
        Self {
            on_stray,
            fence,
            lineage: Lineage::default(),
            recorder: StrayRecorder::default(),
            schedule: Schedule::default(),
            postponement: Postponement::default(),
            next_sample: Moment::default(),
            goal: Goal::Run,
            last: None,
            awaited: None,
            tasks: BTreeSet::new(),
            main: None,
            joining: None,
        }
    }

    /// For a keeper that takes over.
    pub fn adopt(&mut self, inherited: Option<Inherited>, journal: &Journal) {
        // The clock since boot is never behind the monotonic one, so this is never too late.
        let began = clock::now() - Moment(0) - journal.life().wall_time(clock::now());
        // A keeper that died before its first entry has left no time, and the next one's is late.
        let began = if journal.life().has_started() { began } else { Span::ZERO };
        let births = journal.strays().known.iter().map(|known| known.started_by);
        self.lineage = Lineage::adopted(births.fold(began, Span::min), inherited);
        for known in &journal.strays().known {
            let id = ProcessId { pid: known.stray.process.pid, started_by: known.started_by };
            self.lineage.add(id, if known.is_of_inner_job { Kin::InnerJob } else { Kin::Job });
        }
    }

    /// Forgets the processes that [`Self::adopt`] was told of, and leaves any others alone.
    pub fn let_go(&mut self) {
        self.lineage = Lineage::adopted(clock::since_boot(), None);
        self.on_stray = OnStray::Leave;
    }

    /// Takes in processes and sessions that are the job's, and has the next [`Self::enforce`] look.
    pub fn suspect(&mut self, suspects: impl Iterator<Item = ProcessId>, sessions: &[i32]) {
        self.lineage.add_sessions(sessions, clock::since_boot());
        suspects.for_each(|id| self.lineage.add(id, Kin::Job));
        self.schedule.look_by(clock::now());
    }

    pub fn task_started(&mut self, pid: Pid) {
        self.tasks.insert(pid);
    }

    /// Call this for each child that has ended, before it is reaped.
    pub fn child_ended(&mut self, pid: Pid, cgroup: &JobCgroup) {
        let was_outside = |look: &Look| look.outside().any(|process| process.pid == pid);
        let now = clock::now();
        if self.tasks.remove(&pid) {
            // Only then can a task have hidden a child from the last look.
            if !cgroup.is_populated() || self.last.as_ref().is_some_and(|look| look.was_empty) {
                self.schedule.look_by(now + TIME_TO_EXIT);
            }
        } else if self.last.as_ref().is_some_and(was_outside) || self.ended_outside(pid, cgroup) {
            self.schedule.look_soon(now + TIME_TO_EXIT);
        }
    }

    /// This tells of strays that live too briefly for any look by the watcher to see them.
    fn ended_outside(&mut self, pid: Pid, cgroup: &JobCgroup) -> bool {
        let now = clock::now();
        if now < self.next_sample || self.on_stray == OnStray::Leave {
            return false;
        }
        self.next_sample = now + SAMPLE_EVERY;
        let is_outside =
            |job: &Cgroup| cgroup_directory(pid).is_ok_and(|it| !it.starts_with(job.path()));
        // Once the cgroup is empty, any child that is left is a reason to look anyway.
        cgroup
            .get()
            .filter(|_| cgroup.is_populated() && !cgroup.has_just_emptied())
            .is_some_and(is_outside)
    }

    /// Call this whenever the cgroup has been frozen, thawed or killed.
    pub fn aim(&mut self, goal: Goal, journal: &Journal) {
        let now = clock::now();
        (self.goal, self.last) = (goal, None);
        self.schedule.hurry();
        if !journal.strays().known.is_empty() {
            self.schedule.follow(now);
            self.schedule.look_by(now);
        } else if goal != Goal::Run {
            self.schedule.look_by(now + TIME_FOR_CGROUP);
        }
    }

    pub fn deadline(&self) -> Option<Moment> {
        self.schedule.deadline().into_iter().chain(self.recorder.deadline()).min()
    }

    pub fn poll_fd(&self) -> Option<PollFd<'_>> {
        self.awaited.as_ref().map(|stray| PollFd::new(stray.as_fd(), PollFlags::POLLIN))
    }

    /// Looks, if it is time to.
    pub fn enforce(&mut self, cgroup: &mut JobCgroup, journal: &mut Journal) {
        let now = clock::now();
        let has_looked = |when: fn(&Look) -> bool| self.last.as_ref().is_some_and(when);
        let has_just_frozen = matches!(self.goal, Goal::Gather | Goal::Suspend)
            && cgroup.is_still()
            && !has_looked(|look| look.was_still);
        if !cgroup.is_populated() && !has_looked(|look| look.was_empty) {
            self.schedule.look_by(now + TIME_TO_EXIT);
        }
        if has_just_frozen
            || self.awaited.as_ref().is_some_and(Outsider::has_ended)
            || self.schedule.deadline().is_some_and(|deadline| now >= deadline)
        {
            self.look(self.goal, cgroup, journal);
        }
        if self.recorder.deadline().is_some_and(|deadline| now >= deadline) {
            self.recorder.end_deferral(journal, now);
        }
    }

    /// Whether every stray has met the goal, and the cgroup with it.
    pub fn are_settled(&self) -> bool {
        self.last.as_ref().is_some_and(Look::is_final)
    }

    /// Why the goal cannot be met, once nothing else remains to be done.
    pub fn unreachable(&self) -> Option<&Error> {
        self.last.as_ref().filter(|look| look.is_final())?.unreachable.as_ref()
    }

    /// Whether no descendant lives. Only for a job whose cgroup is empty.
    pub fn are_gone(&self) -> bool {
        let is_clear = |look: &Look| {
            let is_let_go = self.on_stray == OnStray::Leave;
            look.was_empty && (is_let_go || (look.is_final() && look.found.is_empty()))
        };
        let can_tell_for_free = !self.lineage.is_adopted() && !has_children();
        can_tell_for_free || self.last.as_ref().is_some_and(is_clear)
    }

    /// Looks now, and says whether a further look may find more to do.
    pub fn gather(&mut self, cgroup: &mut JobCgroup, journal: &mut Journal) -> bool {
        self.look(if self.goal == Goal::Run { Goal::Gather } else { self.goal }, cgroup, journal);
        self.last.as_ref().is_some_and(|look| look.result != LookResult::default())
    }

    /// Looks now, and gives the strays that stay outside and still count as the job's.
    pub fn list(&mut self, cgroup: &mut JobCgroup, journal: &mut Journal) -> Vec<Pid> {
        self.gather(cgroup, journal);
        let counted = self.last.iter().filter(|_| self.on_stray == OnStray::Return);
        counted.flat_map(Look::outside).map(|process| process.pid).collect()
    }

    /// Signals the strays that a signal to the cgroup has just missed.
    pub fn signal(
        &mut self,
        signals: &[Signal],
        recipients: &mut Recipients,
        cgroup: &mut JobCgroup,
        journal: &mut Journal,
    ) {
        if self.on_stray == OnStray::Leave || journal.strays().known.is_empty() {
            return;
        }
        // One that was brought back may have been moved out again before the signal.
        self.look(self.goal, cgroup, journal);
        for Found { process, .. } in self.last.iter().flat_map(|look| &look.found) {
            let stray = Outsider::open(process);
            recipients.send(
                process.pid,
                stray.as_ref().map(|it| &it.pidfd).map_err(|e| *e),
                signals,
            );
        }
    }

    fn look(&mut self, goal: Goal, cgroup: &mut JobCgroup, journal: &mut Journal) {
        let (was_still, was_empty) = (cgroup.is_still(), !cgroup.is_populated());
        let mut look = Look { was_still, was_empty, ..Look::default() };
        let searched = self.search(goal, &mut look, cgroup, journal);
        look.result.is_incomplete |= journal.tolerate(searched).is_none();
        // `hidepid` hides a child that has become another user.
        look.result.is_incomplete |= was_empty
            && look.found.is_empty()
            && self.tasks.is_empty()
            && self.on_stray == OnStray::Return
            && has_children();
        if look.result.has_acted {
            cgroup.expect_change();
            journal.tolerate(cgroup.refresh());
        }
        if goal != Goal::Suspend && !look.result.is_incomplete && journal.strays().are_stopped {
            journal.change_strays().are_stopped = false;
        }
        let defies_suspension = goal == Goal::Suspend && look.unreachable.is_some();
        if journal.strays().defies_suspension != defies_suspension {
            journal.change_strays().defies_suspension = defies_suspension;
        }
        // Whoever gave an order must find its strays in the record.
        if goal != Goal::Run {
            self.recorder.end_deferral(journal, clock::now());
        }
        self.recorder.retain(look.outside().map(|process| (process.pid, process.birth)));
        let is_awaited = self.lineage.is_adopted() && self.on_stray == OnStray::Return;
        let awaited = look.outside().next().filter(|_| is_awaited).map(Outsider::open).transpose();
        look.result.is_incomplete |= awaited.is_err();
        self.awaited = awaited.unwrap_or_default();
        self.schedule.note_look(look.result, clock::now());
        self.last = Some(look);
    }

    fn search(
        &mut self,
        goal: Goal,
        look: &mut Look,
        cgroup: &JobCgroup,
        journal: &mut Journal,
    ) -> Result<()> {
        // The job has no process yet, or none any more, and a hook's are not its own.
        if journal.life().staging_task() == Some(TaskKind::Prolog) || journal.life().is_emptied() {
            return Ok(());
        }
        // A move does not hold a process that is just exiting after a fork, or moving itself.
        // Until the cgroup is still, a new process may be inside it, and must get no SIGSTOP.
        let stops_first = goal != Goal::Run
            && (look.was_still || goal == Goal::Kill)
            && self.on_stray == OnStray::Return
            && self.last.as_ref().is_some_and(|last| last.result != LookResult::default());
        let stop_by = clock::now() + TIME_TO_STOP;
        let (mut listed_at, members) = (clock::since_boot(), cgroup.threads()?);
        let mut inside = members.clone();
        self.postponement.forget_old(listed_at);
        let kin_of = |process: &Sighting| match self.tasks.contains(&process.pid) {
            true => Some(None),
            false => self.lineage.kin_of(process, &members).map(Some),
        };
        let is_stuck_outside = |process: &Sighting| {
            self.last.iter().flat_map(Look::outside).any(|earlier| earlier.pid == process.pid)
        };
        for descendant in descendants::outside(&members, kin_of)? {
            let Descendant { process, family: Some(kin), has_inner_keeper } = descendant else {
                continue;
            };
            let is_young = process.birth + LEAVE_ALONE_FOR > clock::since_boot();
            let stray = match Outsider::open(&process) {
                _ if process.pid == getpid() || Some(process.pid) == self.joining => continue,
                // It may have left a child that this look is too late or too early for.
                Err(Errno::ESRCH) => {
                    look.result.is_incomplete |=
                        is_young && goal != Goal::Run && process.parent == getpid();
                    continue;
                }
                stray => stray.context(|| format!("cannot reach process {}", process.pid))?,
            };
            if procs::has_thread_among(process.pid, &inside) {
                // A move leaves an exited main thread behind, and the cgroup then lacks the pid.
                if !inside.contains(&process.pid) {
                    look.found.push(Found { process, kin, is_returned: true });
                }
                continue;
            }
            // A keeper that took over remembers an inner job, which may have ended since.
            let stays_outside = has_inner_keeper
                || (kin == Kin::InnerJob && descendants::has_other_keeper(&process));
            let mut is_paused = stops_first
                && !stays_outside
                && !is_stuck_outside(&process)
                && stray.pause(stop_by);
            let may_be_inside = process.birth + BIRTH_RESOLUTION >= listed_at;
            if may_be_inside {
                listed_at = clock::since_boot();
                inside = journal.tolerate(cgroup.threads()).unwrap_or(inside);
            }
            if !(may_be_inside && procs::has_thread_among(process.pid, &inside)) {
                let kin = if stays_outside { Kin::InnerJob } else { Kin::Job };
                let described = log::describe(&process, kin);
                let (place, now) = (&described.stray.cgroup, clock::since_boot());
                let is_new = self.postponement.applies(place, process.birth, now);
                let fate = match (cgroup.get(), self.on_stray, kin) {
                    (_, OnStray::Leave, _) if Some(process.pid) == self.main => Fate::MainLetOut,
                    (_, OnStray::Leave, _) => Fate::LetGo,
                    (.., Kin::InnerJob) => Fate::OfInnerJob,
                    (None, ..) => Fate::Unmovable(Error::new("the job's cgroup has been removed")),
                    _ if is_new && goal == Goal::Run => Fate::Postponed,
                    (Some(cgroup), ..) => {
                        stray.move_to(cgroup).map_or_else(Fate::Unmovable, |()| Fate::Returned)
                    }
                };
                self.recorder.record(described, &fate, journal);
                if let (Some(fence), Fate::Returned | Fate::Unmovable(_)) = (&self.fence, &fate) {
                    kill_if_holding_denied_device(fence, process.pid, &stray.pidfd, journal);
                }
                look.found.push(Found { process, kin, is_returned: fate == Fate::Returned });
                // Given SIGCONT, it could hand on to a new process before the next look.
                if is_paused && goal == Goal::Suspend && fate != Fate::Returned {
                    note_stopped(journal);
                    (is_paused, look.result.has_acted) = (false, true);
                }
                look.pursue(goal, &stray, &fate, journal);
            }
            if is_paused {
                journal.tolerate(stray.signal(Signal::CONT));
                look.result.is_incomplete = true;
            }
        }
        let found = look.found.iter().map(|found| (found.process, found.kin));
        self.lineage.replace(members.union(&inside).copied(), found, clock::since_boot());
        Ok(())
    }
}
