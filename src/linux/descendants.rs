//! Finds the descendants of a process that are outside a cgroup, by reading `/proc`.
//!
//! Not every kernel lists a process's children, so this goes up from each process to its parents.

use std::collections::{BTreeSet, HashMap};

use nix::unistd::{Pid, getpid};
use procfs::LoadAverage;
use procfs::process::StatFlags;

use super::procs;
use super::stopped::Stopping;
use crate::error::{Context, Result};
use crate::job::Span;

/// What `ps` shows for a keeper.
pub const KEEPER_NAME: &std::ffi::CStr = c"jobpen-keeper";
/// Ends a search on a machine that makes processes faster than they can be read.
const MAX_LATER_PIDS: usize = 4096;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Liveness {
    Running,
    /// By a signal or a debugger.
    Stopped,
    /// It is exiting, or waits to be reaped. No cgroup lists such a process.
    Ended,
}

/// What `/proc` said of one process.
#[derive(Debug, Clone, Copy)]
pub struct Sighting {
    pub pid: Pid,
    pub parent: Pid,
    pub session: Pid,
    /// As [`procs::birth`] gives it.
    pub birth: Span,
    pub liveness: Liveness,
    is_keeper: bool,
}

impl Sighting {
    pub fn of(pid: Pid) -> Option<Self> {
        let stat = procs::stat(pid)?;
        // A process lives on after its main thread, which is all that these fields describe.
        let has_ended = stat.flags & StatFlags::PF_EXITING.bits() != 0 && stat.num_threads <= 1;
        Some(Self {
            pid,
            parent: Pid::from_raw(stat.ppid),
            session: Pid::from_raw(stat.session),
            birth: procs::birth_in(&stat),
            liveness: match stat.state {
                _ if has_ended => Liveness::Ended,
                'T' | 't' => Liveness::Stopped,
                'Z' if Stopping::of(pid).is_complete() => Liveness::Stopped,
                _ => Liveness::Running,
            },
            is_keeper: stat.comm.as_bytes() == KEEPER_NAME.to_bytes(),
        })
    }
}

/// Which children of a `run` are orphans of its job. It also has those of the program that it
/// replaced by its `exec`, which are older than the first keeper.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Inherited {
    /// Its birth, and its pid, which orders the processes of one clock tick.
    pub first_keeper: (Span, Pid),
    pub shared_watcher: Option<Pid>,
}

impl Inherited {
    pub fn covers(self, child: Pid, birth: Span) -> bool {
        Some(child) != self.shared_watcher && (birth, child) > self.first_keeper
    }
}

pub struct Descendant<K> {
    pub process: Sighting,
    /// What the caller said of the nearest ancestor that it knew.
    pub family: K,
    /// Whether it, or an ancestor up to that one, is a keeper other than this process.
    pub has_inner_keeper: bool,
}

/// Each process that is not in `inside`, and is or descends from one that `family_of` knows.
///
/// A process that was forked after `inside` was listed is among them, wherever it is. Each is given
/// as soon as it is seen, so that the caller can catch one that lives only a moment.
pub fn outside<K>(
    inside: &BTreeSet<Pid>,
    mut family_of: impl FnMut(&Sighting) -> Option<K>,
) -> Result<impl Iterator<Item = Descendant<K>>> {
    let (mut table, what) = (Table::default(), || "cannot list the processes in /proc");
    let (newest, listed) = (latest_pid().context(what)?, procs::ids_in("/proc").context(what)?);
    let mut seen = BTreeSet::new();
    let pids = listed.into_iter().chain(born_after(newest));
    let pids = pids.filter(move |pid| !inside.contains(pid) && seen.insert(*pid));
    Ok(pids.filter_map(move |pid| table.trace(pid, &mut family_of)))
}

/// Whether it, or any of its ancestors, is a keeper other than this process.
pub fn has_other_keeper(process: &Sighting) -> bool {
    let mut is_keeper = |it: &Sighting| (it.is_keeper && it.pid != getpid()).then_some(());
    Table::default().trace(process.pid, &mut is_keeper).is_some()
}

fn latest_pid() -> std::io::Result<i32> {
    procs::parse_file("/proc/loadavg").map(|load: LoadAverage| load.latest_pid.cast_signed())
}

/// The processes that have come since `pid` was the latest, and those that come meanwhile. No
/// listing of `/proc` is quick enough for a process that keeps forking and exiting.
fn born_after(pid: i32) -> impl Iterator<Item = Pid> {
    let is_given = |pid: &i32| latest_pid().is_ok_and(|latest| *pid <= latest);
    let pids = (pid + 1..).take(MAX_LATER_PIDS).take_while(is_given).map(Pid::from_raw);
    pids.filter(|pid| procs::process_of_thread(*pid) == Some(*pid))
}

/// The processes that have been read so far.
#[derive(Default)]
struct Table(HashMap<Pid, Option<Sighting>>);

impl Table {
    fn get(&mut self, pid: Pid) -> Option<Sighting> {
        *self.0.entry(pid).or_insert_with(|| Sighting::of(pid))
    }

    fn parent_of(&mut self, child: Sighting) -> Option<Sighting> {
        let is_older = |parent: &Sighting| parent.birth <= child.birth;
        if child.parent.as_raw() == 0 {
            return None;
        }
        self.get(child.parent).filter(is_older).or_else(|| {
            // The parent has ended since the child was read, so the child has another.
            let child = Sighting::of(child.pid).filter(|again| again.birth == child.birth)?;
            self.get(child.parent).filter(is_older)
        })
    }

    fn trace<K>(
        &mut self,
        pid: Pid,
        family_of: &mut impl FnMut(&Sighting) -> Option<K>,
    ) -> Option<Descendant<K>> {
        let process = self.get(pid)?;
        let (mut ancestor, mut has_inner_keeper, mut steps) = (process, false, 0);
        // The count ends a circle, which pids that changed hands during the scan could make.
        while steps <= self.0.len() {
            has_inner_keeper |= ancestor.is_keeper && ancestor.pid != getpid();
            if let Some(family) = family_of(&ancestor) {
                return Some(Descendant { process, family, has_inner_keeper });
            }
            (ancestor, steps) = (self.parent_of(ancestor)?, steps + 1);
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn a_grandchild_is_found_through_a_parent_that_is_inside() {
        let mut shell = Command::new("sh");
        shell.args(["-c", "sh -c 'echo $$; read end'; exit 0"]);
        let mut child = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let line = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let [root, grandchild] = [child.id() as i32, line.parse().unwrap()].map(Pid::from_raw);
        let find = |inside: &[Pid]| -> Vec<Pid> {
            let inside = inside.iter().copied().collect();
            let found = outside(&inside, |process| (process.pid == root).then_some(())).unwrap();
            found.map(|found| found.process.pid).collect()
        };
        assert_eq!((find(&[root]), find(&[root, grandchild])), (vec![grandchild], vec![]));
        child.wait().unwrap();
    }
}
