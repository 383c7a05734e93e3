//! Which job each process belongs to, and what it is called, worked out from events alone.
//!
//! A process joins when a member or a keeper forks it, and leaves with its last thread. So a pid
//! that is used again is never taken for part of its last holder's job.

use std::collections::{HashMap, HashSet};

use super::procs::ProcSnapshot;
use crate::job::{Exit, Moment, Span};
use crate::linux::process_events::{Change, ProcessEvent, ProcessName, ThreadIds};

/// No pid is used again this soon, so `/proc` can be trusted for this long after an exit.
pub const PID_REUSE_DELAY: Span = Span::from_millis(10);
/// How late a thread's clean exit may be reported, after that of the thread which ended them all.
const LATE_THREAD_EXIT: Span = Span::from_millis(250);

/// A name, and from when it is known to hold.
#[derive(Debug, Clone, Copy)]
struct DatedName {
    name: ProcessName,
    since: Moment,
}

struct Member<K> {
    job: K,
    parent: i32,
    may_be_main: bool,
    threads: u32,
    /// Earlier exits were not this process's, or are counted in `threads` already.
    exits_since: Moment,
    /// The same for all other events. The two differ for a process that was found in `/proc`.
    since: Moment,
    name: Option<DatedName>,
    /// How often its name has changed.
    renames: u64,
    /// Its parent's `renames` when it was forked, for as long as it has the name that it inherited.
    inherited_at: Option<u64>,
    /// With `CLONE_PARENT`, a new child may be a copy of another child. So it is given this
    /// process's name only if all the children have that name. `None` for a process that was found
    /// in `/proc`, whose children are not counted.
    children: Option<u32>,
    /// How many of the children still have this process's present name, by inheritance.
    children_with_name: u32,
    has_named_threads: bool,
    /// The last bad status among its threads.
    bad_end: Option<(i32, Moment)>,
    name_at_exit: Option<ProcessName>,
}

impl<K> Member<K> {
    fn new(job: K, parent: i32, since: Moment) -> Self {
        Self {
            job,
            parent,
            may_be_main: false,
            threads: 1,
            exits_since: since,
            since,
            name: None,
            renames: 0,
            inherited_at: None,
            children: Some(0),
            children_with_name: 0,
            has_named_threads: false,
            bad_end: None,
            name_at_exit: None,
        }
    }

    /// The process's status, given that of its last thread to be reported.
    fn status(&self, last: i32, at: Moment) -> i32 {
        // Seccomp can end one thread alone by SIGSYS, as a bare exit(2) can with a code.
        let ends_all = |status| libc::WIFSIGNALED(status) && libc::WTERMSIG(status) != libc::SIGSYS;
        match self.bad_end {
            Some((bad, then)) if last == 0 && (ends_all(bad) || at - then < LATE_THREAD_EXIT) => {
                bad
            }
            _ => last,
        }
    }

    fn last_name(&self, at: Moment) -> Option<ProcessName> {
        let tracked = self.name.filter(|named| named.since < at + PID_REUSE_DELAY).map(|n| n.name);
        match self.name_at_exit {
            Some(tool) if tool.is_valgrind() => tracked.or(Some(tool)),
            name => name.or(tracked),
        }
    }
}

/// Whose an event is.
#[derive(Debug, PartialEq)]
pub enum Attribution<K> {
    /// It belongs to no job.
    Foreign,
    Ours,
    /// It is the end of a job's process.
    Ended(EndedProcess<K>),
}

#[derive(Debug, PartialEq)]
pub struct EndedProcess<K> {
    pub job: K,
    pub exit: Exit,
    pub name: Option<ProcessName>,
    pub may_be_main: bool,
}

pub struct ProcessTree<K> {
    /// Each with the moment from which its pid is the keeper's.
    keepers: HashMap<i32, (K, Moment)>,
    members: HashMap<i32, Member<K>>,
    /// Members whose names are to be read from `/proc`.
    nameless: HashSet<i32>,
    /// Before this the kernel's filter dropped execs, so an inherited name may be out of date.
    execs_seen_since: Moment,
}

impl<K: Copy + Eq> ProcessTree<K> {
    pub fn new() -> Self {
        Self {
            keepers: HashMap::new(),
            members: HashMap::new(),
            nameless: HashSet::new(),
            execs_seen_since: Moment(0),
        }
    }

    /// `None` says that the kernel's filter now drops execs.
    pub fn set_execs_seen_since(&mut self, since: Option<Moment>) {
        self.execs_seen_since = since.unwrap_or(Moment(u64::MAX));
    }

    pub fn add_keeper(&mut self, job: K, pid: i32, since: Moment) {
        self.leave(pid);
        self.keepers.insert(pid, (job, since));
    }

    /// Adds a process whose fork was not seen.
    pub fn add_found(&mut self, job: K, found: ProcSnapshot, may_be_main: bool) {
        if self.keepers.contains_key(&found.pid) {
            return;
        }
        let member = self.members.entry(found.pid).or_insert_with(|| Member {
            threads: found.threads,
            exits_since: found.from,
            has_named_threads: true,
            children: None,
            ..Member::new(job, found.parent, found.until)
        });
        member.may_be_main |= may_be_main;
        self.nameless.insert(found.pid);
    }

    pub fn remove_keeper(&mut self, job: K) {
        self.keepers.retain(|_, (kept, _)| *kept != job);
    }

    pub fn remove_job(&mut self, job: K) {
        self.remove_keeper(job);
        self.members.retain(|_, member| member.job != job);
        self.nameless.retain(|pid| self.members.contains_key(pid));
    }

    pub fn job_of(&self, pid: i32) -> Option<K> {
        let kept = || self.keepers.get(&pid).map(|(job, _)| *job);
        self.members.get(&pid).map(|member| member.job).or_else(kept)
    }

    pub fn members(&self) -> impl ExactSizeIterator<Item = (i32, K)> {
        self.members.iter().map(|(pid, member)| (*pid, member.job))
    }

    pub fn take_nameless(&mut self) -> HashSet<i32> {
        std::mem::take(&mut self.nameless)
    }

    pub fn name(&self, pid: i32) -> Option<ProcessName> {
        Some(self.members.get(&pid)?.name?.name)
    }

    /// Records what `/proc` said just before `since`.
    pub fn set_name(&mut self, pid: i32, name: ProcessName, since: Moment) {
        if let Some(member) = self.members.get_mut(&pid) {
            member.name = Some(DatedName { name, since });
        }
    }

    /// `thread_name` is what taskstats called the thread, if the event is its exit.
    pub fn apply(
        &mut self,
        event: ProcessEvent,
        thread_name: Option<ProcessName>,
    ) -> Attribution<K> {
        let ProcessEvent { at, thread, change } = event;
        if let (Change::Forked { parent }, true) = (change, thread.is_main()) {
            return self.fork(parent, thread.pid, at);
        }
        if let Some(&(_, since)) = self.keepers.get(&thread.pid) {
            if matches!(change, Change::Exited(_)) && thread.is_main() && at >= since {
                self.keepers.remove(&thread.pid);
            }
            return Attribution::Ours;
        }
        let Some(member) = self.members.get_mut(&thread.pid) else { return Attribution::Foreign };
        match change {
            Change::Exited(status) if at >= member.exits_since => {
                return self.exit(thread, status, thread_name, at);
            }
            Change::Exited(_) => {}
            _ if at < member.since => {}
            Change::Forked { .. } => member.threads += 1,
            Change::Exec => {
                (member.bad_end, member.name_at_exit) = (None, None);
                member.has_named_threads = false;
                self.rename(thread.pid, None);
            }
            Change::Renamed(name) if thread.is_main() => {
                member.has_named_threads |= member.threads > 1;
                self.rename(thread.pid, Some(DatedName { name, since: at }));
            }
            Change::Renamed(_) => member.has_named_threads = true,
        }
        Attribution::Ours
    }

    fn fork(&mut self, parent: ThreadIds, pid: i32, at: Moment) -> Attribution<K> {
        let found_since = self.members.get(&pid).map(|member| member.since);
        if found_since
            .or(self.keepers.get(&pid).map(|kept| kept.1))
            .is_some_and(|since| at <= since)
        {
            return Attribution::Ours;
        }
        // Whoever had this pid is gone, even if its exit is still to be reported.
        self.keepers.remove(&pid);
        self.leave(pid);
        let child = match (self.members.get_mut(&parent.pid), self.keepers.get(&parent.pid)) {
            (Some(forker), _) if at >= forker.since => {
                let is_sure = forker.children == Some(forker.children_with_name)
                    && (parent.is_main() || !forker.has_named_threads)
                    && at > self.execs_seen_since;
                let name = forker.name.filter(|named| is_sure && named.since <= at);
                forker.children = forker.children.map(|count| count + 1);
                forker.children_with_name += u32::from(name.is_some());
                let inherited_at = name.map(|_| forker.renames);
                Member { name, inherited_at, ..Member::new(forker.job, parent.pid, at) }
            }
            (_, Some(&(job, since))) if at >= since => {
                Member { may_be_main: true, ..Member::new(job, parent.pid, at) }
            }
            _ => return Attribution::Foreign,
        };
        if child.name.is_none() {
            self.nameless.insert(pid);
        }
        self.members.insert(pid, child);
        Attribution::Ours
    }

    fn rename(&mut self, pid: i32, name: Option<DatedName>) {
        self.drop_inherited_name(pid);
        let Some(member) = self.members.get_mut(&pid) else { return };
        (member.name, member.renames, member.children_with_name) = (name, member.renames + 1, 0);
        match name {
            Some(_) => self.nameless.remove(&pid),
            None => self.nameless.insert(pid),
        };
    }

    fn exit(
        &mut self,
        thread: ThreadIds,
        status: i32,
        name: Option<ProcessName>,
        at: Moment,
    ) -> Attribution<K> {
        let Some(member) = self.members.get_mut(&thread.pid) else { return Attribution::Foreign };
        if thread.is_main() {
            member.name_at_exit = name.or(member.name_at_exit);
        } else if !member.has_named_threads {
            member.name_at_exit = member.name_at_exit.or(name);
        }
        member.threads -= 1;
        if member.threads > 0 {
            if status != 0 {
                member.bad_end = Some((status, at));
            }
            return Attribution::Ours;
        }
        let ended = Exit::from_wait_status(member.status(status, at)).map(|exit| EndedProcess {
            job: member.job,
            exit,
            name: member.last_name(at),
            may_be_main: member.may_be_main,
        });
        self.leave(thread.pid);
        ended.map_or(Attribution::Ours, Attribution::Ended)
    }

    fn leave(&mut self, pid: i32) {
        if let Some(parent) = self.drop_inherited_name(pid) {
            parent.children = parent.children.map(|count| count.saturating_sub(1));
        }
        self.members.remove(&pid);
        self.nameless.remove(&pid);
    }

    /// Stops counting a member as having its parent's name. Returns that parent if it still lives.
    fn drop_inherited_name(&mut self, pid: i32) -> Option<&mut Member<K>> {
        let member = self.members.get_mut(&pid)?;
        let (parent, forked_at, inherited_at) =
            (member.parent, member.since, member.inherited_at.take());
        let parent = self.members.get_mut(&parent).filter(|parent| parent.since <= forked_at)?;
        if inherited_at == Some(parent.renames) {
            parent.children_with_name = parent.children_with_name.saturating_sub(1);
        }
        Some(parent)
    }
}
