//! Counts the threads in state R or D, and says whose they are.
//!
//! Each thread is attributed by its own cgroup. If the jobs' count were subtracted from the kernel's
//! total, a job's thread that starts, ends or freezes between the two readings would look foreign.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use nix::sys::time::TimeSpec;
use nix::time::{clock_getcpuclockid, clock_gettime};
use nix::unistd::{Pid, getpid};
use procfs::process::Stat;

use crate::error::{Context, Result};
use crate::linux::procs::{self, unless_hidden};

/// `PF_KTHREAD`. Kernel threads are not counted, as they mostly work for the jobs: writeback, RCU, reclaim.
const KERNEL_THREAD: u32 = 0x0020_0000;

/// A process with at least one thread in state R or D.
pub struct BusyProcess {
    pub pid: Pid,
    pub parent: Pid,
    /// As `/proc/PID/cgroup` names it.
    pub cgroup: PathBuf,
    pub threads: Vec<Thread>,
}

/// Times are in clock ticks.
#[derive(Clone, Copy)]
pub struct Thread {
    pub uninterruptible: bool,
    pub started: u64,
    pub cpu_time: u64,
}

/// What the last scan found of a process.
#[derive(Clone, Copy, PartialEq)]
enum LastSeen {
    /// No thread was busy. While the process's CPU clock still reads this, none has run.
    Quiet(TimeSpec),
    Busy,
}

#[derive(Default)]
pub struct ThreadScanner {
    last: HashMap<Pid, LastSeen>,
}

impl ThreadScanner {
    /// The busy processes, other than this one. A quiet one costs two system calls.
    pub fn scan(&mut self) -> Result<Vec<BusyProcess>> {
        let mut pids = procs::ids_in("/proc").context(|| "cannot list /proc")?;
        // The new ones go first, before the short-lived among them are gone.
        pids.sort_by_cached_key(|pid| self.last.contains_key(pid));
        let (mut busy, mut seen, myself) =
            (Vec::new(), HashMap::with_capacity(pids.len()), getpid());
        for pid in pids.into_iter().filter(|pid| *pid != myself) {
            let Ok(clock) = clock_getcpuclockid(pid).and_then(clock_gettime) else { continue };
            let quiet = LastSeen::Quiet(clock);
            let found = match self.last.get(&pid) == Some(&quiet) {
                true => None,
                false => unless_hidden(examine(pid))
                    .context(|| format!("cannot read /proc/{pid}"))?
                    .flatten(),
            };
            seen.insert(pid, if found.is_some() { LastSeen::Busy } else { quiet });
            busy.extend(found);
        }
        self.last = seen;
        Ok(busy)
    }
}

/// Reads one thread's line, as `/proc/PID/stat` would add up all the threads.
fn stat(pid: Pid, thread: Pid) -> io::Result<Stat> {
    procs::parse_file(format!("/proc/{pid}/task/{thread}/stat"))
}

fn if_busy(stat: &Stat) -> Option<Thread> {
    matches!(stat.state, 'R' | 'D').then(|| Thread {
        uninterruptible: stat.state == 'D',
        started: stat.starttime,
        cpu_time: stat.utime + stat.stime,
    })
}

fn examine(pid: Pid) -> io::Result<Option<BusyProcess>> {
    let main = stat(pid, pid)?;
    let mut busy = Vec::from_iter(if_busy(&main).map(|thread| (pid, thread)));
    if main.num_threads > 1 {
        let ids = procs::ids_in(format!("/proc/{pid}/task"))?;
        for id in ids.into_iter().filter(|id| *id != pid) {
            let thread = unless_hidden(stat(pid, id))?.as_ref().and_then(if_busy);
            busy.extend(thread.map(|thread| (id, thread)));
        }
    }
    // Ask a busy thread: a main thread that has exited stays in the old cgroup after a move.
    let Some((member, _)) = busy.first().filter(|_| main.flags & KERNEL_THREAD == 0) else {
        return Ok(None);
    };
    let cgroup = procs::cgroup(format_args!("{pid}/task/{member}"))?;
    // The kernel marks the path of a cgroup that has been removed.
    let cgroup = cgroup.as_os_str().as_bytes();
    let cgroup = OsStr::from_bytes(cgroup.strip_suffix(b" (deleted)").unwrap_or(cgroup)).into();
    let threads = busy.into_iter().map(|(_, thread)| thread).collect();
    Ok(Some(BusyProcess { pid, parent: Pid::from_raw(main.ppid), cgroup, threads }))
}
