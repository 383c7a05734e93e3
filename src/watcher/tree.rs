//! Which job each process belongs to, and what it is called, worked out from events alone.
//!
//! A process joins when a member or a keeper forks it, and leaves with its last thread. So a pid
//! that is used again never carries a job over.

use std::collections::{HashMap, HashSet};

use super::connector::{Change, Event, Task};
use super::name::Name;
use super::procs::Sighting;
use crate::job::{Exit, Moment, Span};

/// No pid comes round again this soon, so `/proc` can be believed this long after an exit.
pub const PID_REST: Span = Span::from_millis(10);
/// How late a thread's clean exit may be reported, after that of the thread which ended them all.
const STRAGGLING: Span = Span::from_millis(250);

/// A name, and from when it is known to hold.
#[derive(Debug, Clone, Copy)]
struct Named {
    name: Name,
    since: Moment,
}

struct Member<K> {
    job: K,
    parent: i32,
    may_be_main: bool,
    threads: u32,
    /// Exits before the first moment, and all else before the second, were not this process's or
    /// are counted already.
    since: (Moment, Moment),
    name: Option<Named>,
    /// How often its name has changed.
    renames: u64,
    /// Its parent's `renames` at its birth, while it still has the name that it got then.
    heir_since: Option<u64>,
    /// A new child may be another child's, by `CLONE_PARENT`. So it inherits a name only while all
    /// the `children` are `heirs` of that name. They are not counted for a process found running.
    children: Option<u32>,
    heirs: u32,
    has_named_threads: bool,
    /// The last bad status among its threads.
    bad_end: Option<(i32, Moment)>,
    name_at_exit: Option<Name>,
}

impl<K> Member<K> {
    fn new(job: K, parent: i32, since: Moment) -> Self {
        Self {
            job,
            parent,
            may_be_main: false,
            threads: 1,
            since: (since, since),
            name: None,
            renames: 0,
            heir_since: None,
            children: Some(0),
            heirs: 0,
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
            Some((bad, then)) if last == 0 && (ends_all(bad) || at - then < STRAGGLING) => bad,
            _ => last,
        }
    }

    fn last_name(&self, at: Moment) -> Option<Name> {
        let followed = self.name.filter(|named| named.since < at + PID_REST).map(|n| n.name);
        match self.name_at_exit {
            Some(tool) if tool.is_valgrind() => followed.or(Some(tool)),
            name => name.or(followed),
        }
    }
}

/// What an event meant.
#[derive(Debug, PartialEq)]
pub enum Meaning<K> {
    Foreign,
    Ours,
    Ended(Ended<K>),
}

#[derive(Debug, PartialEq)]
pub struct Ended<K> {
    pub job: K,
    pub exit: Exit,
    pub name: Option<Name>,
    pub may_be_main: bool,
}

pub struct Tree<K> {
    /// Each with the moment from which its pid is the keeper's.
    keepers: HashMap<i32, (K, Moment)>,
    members: HashMap<i32, Member<K>>,
    /// Members whose names are to be read from `/proc`.
    nameless: HashSet<i32>,
    /// A process that was born before this may have called exec unheard.
    pub execs_heard_since: Moment,
}

impl<K: Copy + Eq> Tree<K> {
    pub fn new() -> Self {
        Self {
            keepers: HashMap::new(),
            members: HashMap::new(),
            nameless: HashSet::new(),
            execs_heard_since: Moment(0),
        }
    }

    pub fn add_keeper(&mut self, job: K, pid: i32, since: Moment) {
        self.leave(pid);
        self.keepers.insert(pid, (job, since));
    }

    /// Adds a process whose birth was not seen.
    pub fn add_found(&mut self, job: K, found: Sighting, may_be_main: bool) {
        if self.keepers.contains_key(&found.pid) {
            return;
        }
        let member = self.members.entry(found.pid).or_insert_with(|| Member {
            threads: found.threads,
            since: (found.from, found.until),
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

    pub fn name(&self, pid: i32) -> Option<Name> {
        Some(self.members.get(&pid)?.name?.name)
    }

    /// Records what `/proc` said just before `since`.
    pub fn learn(&mut self, pid: i32, name: Name, since: Moment) {
        if let Some(member) = self.members.get_mut(&pid) {
            member.name = Some(Named { name, since });
        }
    }

    /// `thread_name` is what taskstats called the thread, if the event is its exit.
    pub fn apply(&mut self, event: Event, thread_name: Option<Name>) -> Meaning<K> {
        let Event { at, task, change } = event;
        if let (Change::Born { parent }, true) = (change, task.is_main_thread()) {
            return self.fork(parent, task.pid, at);
        }
        if let Some(&(_, since)) = self.keepers.get(&task.pid) {
            if matches!(change, Change::Exited(_)) && task.is_main_thread() && at >= since {
                self.keepers.remove(&task.pid);
            }
            return Meaning::Ours;
        }
        let Some(member) = self.members.get_mut(&task.pid) else { return Meaning::Foreign };
        match change {
            Change::Exited(status) if at >= member.since.0 => {
                return self.exit(task, status, thread_name, at);
            }
            Change::Exited(_) => {}
            _ if at < member.since.1 => {}
            Change::Born { .. } => member.threads += 1,
            Change::Exec => {
                (member.bad_end, member.name_at_exit) = (None, None);
                member.has_named_threads = false;
                self.rename(task.pid, None);
            }
            Change::Renamed(name) if task.is_main_thread() => {
                member.has_named_threads |= member.threads > 1;
                self.rename(task.pid, Some(Named { name, since: at }));
            }
            Change::Renamed(_) => member.has_named_threads = true,
        }
        Meaning::Ours
    }

    fn fork(&mut self, parent: Task, pid: i32, at: Moment) -> Meaning<K> {
        let found_since = self.members.get(&pid).map(|member| member.since.1);
        if found_since
            .or(self.keepers.get(&pid).map(|kept| kept.1))
            .is_some_and(|since| at <= since)
        {
            return Meaning::Ours;
        }
        // Whoever had this pid is gone, even if its exit is still to be reported.
        self.keepers.remove(&pid);
        self.leave(pid);
        let child = match (self.members.get_mut(&parent.pid), self.keepers.get(&parent.pid)) {
            (Some(forker), _) if at >= forker.since.1 => {
                let is_sure = forker.children == Some(forker.heirs)
                    && (parent.is_main_thread() || !forker.has_named_threads)
                    && at > self.execs_heard_since;
                let name = forker.name.filter(|named| is_sure && named.since <= at);
                forker.children = forker.children.map(|count| count + 1);
                forker.heirs += u32::from(name.is_some());
                let heir_since = name.map(|_| forker.renames);
                Member { name, heir_since, ..Member::new(forker.job, parent.pid, at) }
            }
            (_, Some(&(job, since))) if at >= since => {
                Member { may_be_main: true, ..Member::new(job, parent.pid, at) }
            }
            _ => return Meaning::Foreign,
        };
        if child.name.is_none() {
            self.nameless.insert(pid);
        }
        self.members.insert(pid, child);
        Meaning::Ours
    }

    fn rename(&mut self, pid: i32, name: Option<Named>) {
        self.disinherit(pid);
        let Some(member) = self.members.get_mut(&pid) else { return };
        (member.name, member.renames, member.heirs) = (name, member.renames + 1, 0);
        match name {
            Some(_) => self.nameless.remove(&pid),
            None => self.nameless.insert(pid),
        };
    }

    fn exit(&mut self, task: Task, status: i32, name: Option<Name>, at: Moment) -> Meaning<K> {
        let Some(member) = self.members.get_mut(&task.pid) else { return Meaning::Foreign };
        if task.is_main_thread() {
            member.name_at_exit = name.or(member.name_at_exit);
        } else if !member.has_named_threads {
            member.name_at_exit = member.name_at_exit.or(name);
        }
        member.threads -= 1;
        if member.threads > 0 {
            if status != 0 {
                member.bad_end = Some((status, at));
            }
            return Meaning::Ours;
        }
        let ended = Exit::from_wait_status(member.status(status, at)).map(|exit| Ended {
            job: member.job,
            exit,
            name: member.last_name(at),
            may_be_main: member.may_be_main,
        });
        self.leave(task.pid);
        ended.map_or(Meaning::Ours, Meaning::Ended)
    }

    fn leave(&mut self, pid: i32) {
        if let Some(parent) = self.disinherit(pid) {
            parent.children = parent.children.map(|count| count.saturating_sub(1));
        }
        self.members.remove(&pid);
        self.nameless.remove(&pid);
    }

    /// Takes a member off its parent's heirs, and returns that parent if it still lives.
    fn disinherit(&mut self, pid: i32) -> Option<&mut Member<K>> {
        let member = self.members.get_mut(&pid)?;
        let (parent, born, heir_since) = (member.parent, member.since.1, member.heir_since.take());
        let parent = self.members.get_mut(&parent).filter(|parent| parent.since.1 <= born)?;
        if heir_since == Some(parent.renames) {
            parent.heirs = parent.heirs.saturating_sub(1);
        }
        Some(parent)
    }
}
