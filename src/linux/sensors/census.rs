//! Counts the threads in state R or D, and says whose they are.
//!
//! Each thread is judged by its own cgroup. Taking the jobs' count from the kernel's total would
//! blame someone else for every thread that starts, ends or freezes between the two readings.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::sys::time::TimeSpec;
use nix::time::{clock_getcpuclockid, clock_gettime};
use nix::unistd::{Pid, getpid};

use crate::error::{Context, Result};

/// `PF_KTHREAD`. The kernel's threads mostly work for the jobs: writeback, RCU, reclaim.
const KERNEL_THREAD: u64 = 0x0020_0000;

/// A process with at least one thread in state R or D.
pub struct Busy {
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
    pub born: u64,
    pub cpu_time: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Last {
    /// No thread counted. While the process's CPU clock still reads this, none has run.
    Quiet(TimeSpec),
    Busy,
}

#[derive(Default)]
pub struct Census {
    last: HashMap<Pid, Last>,
}

impl Census {
    /// The busy processes, other than this one. A quiet one costs two system calls.
    pub fn take(&mut self) -> Result<Vec<Busy>> {
        let mut pids = numbered(Path::new("/proc")).context(|| "cannot list /proc")?;
        // The new ones go first, before the short-lived among them are gone.
        pids.sort_by_cached_key(|pid| self.last.contains_key(pid));
        let (mut busy, mut seen, myself) =
            (Vec::new(), HashMap::with_capacity(pids.len()), getpid());
        for pid in pids.into_iter().filter(|pid| *pid != myself) {
            let Ok(clock) = clock_getcpuclockid(pid).and_then(clock_gettime) else { continue };
            let quiet = Last::Quiet(clock);
            let found = match self.last.get(&pid) == Some(&quiet) {
                true => None,
                false => unless_hidden(examine(pid))
                    .context(|| format!("cannot read /proc/{pid}"))?
                    .flatten(),
            };
            seen.insert(pid, if found.is_some() { Last::Busy } else { quiet });
            busy.extend(found);
        }
        self.last = seen;
        Ok(busy)
    }
}

/// A process may end at any moment, and `hidepid` keeps other users' from us.
pub fn unless_hidden<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    use libc::{EACCES, ENOENT, EPERM, ESRCH};
    match result {
        Err(error) if matches!(error.raw_os_error(), Some(ENOENT | ESRCH | EACCES | EPERM)) => {
            Ok(None)
        }
        other => other.map(Some),
    }
}

fn numbered(directory: &Path) -> io::Result<Vec<Pid>> {
    let mut ids = Vec::new();
    for entry in directory.read_dir()? {
        ids.extend(
            entry?.file_name().to_str().and_then(|name| name.parse().ok()).map(Pid::from_raw),
        );
    }
    Ok(ids)
}

struct Stat {
    parent: Pid,
    is_kernel: bool,
    siblings: u64,
    /// `None` unless it is in state R or D.
    thread: Option<Thread>,
}

/// Reads one thread's line. `/proc/PID/stat` would add up all the threads, and `procfs` would
/// parse all 52 fields.
fn stat(pid: Pid, thread: Pid) -> io::Result<Stat> {
    let mut line = [0; 1024];
    let length = File::open(format!("/proc/{pid}/task/{thread}/stat"))?.read(&mut line)?;
    let after_name = line[..length].rsplit(|byte| *byte == b')').next().unwrap_or_default();
    let fields: Vec<&str> = str::from_utf8(after_name).unwrap_or("").split(' ').take(21).collect();
    // Numbered as in proc_pid_stat(5).
    let field = |number: usize| fields.get(number - 2).copied().unwrap_or("");
    let number = |number| field(number).parse::<u64>().unwrap_or(0);
    let thread = matches!(field(3), "R" | "D").then(|| Thread {
        uninterruptible: field(3) == "D",
        born: number(22),
        cpu_time: number(14) + number(15),
    });
    let (parent, is_kernel) = (Pid::from_raw(number(4) as i32), number(9) & KERNEL_THREAD != 0);
    Ok(Stat { parent, is_kernel, siblings: number(20), thread })
}

fn examine(pid: Pid) -> io::Result<Option<Busy>> {
    let main = stat(pid, pid)?;
    let (mut threads, mut live) = (Vec::from_iter(main.thread), pid);
    if main.siblings > 1 {
        for id in
            numbered(Path::new(&format!("/proc/{pid}/task")))?.into_iter().filter(|id| *id != pid)
        {
            if let Some(thread) = unless_hidden(stat(pid, id))?.and_then(|stat| stat.thread) {
                threads.push(thread);
                live = id;
            }
        }
    }
    if threads.is_empty() || main.is_kernel {
        return Ok(None);
    }
    // A main thread that has exited stays behind when its process is moved.
    let member = if main.thread.is_some() { pid } else { live };
    let cgroup = cgroup_name(&format!("/proc/{pid}/task/{member}"))?;
    Ok(Some(Busy { pid, parent: main.parent, cgroup, threads }))
}

/// The v2 cgroup of the thread with this directory.
pub fn cgroup_name(directory: &str) -> io::Result<PathBuf> {
    let mut text = Vec::with_capacity(1024);
    File::open(format!("{directory}/cgroup"))?.take(u64::MAX).read_to_end(&mut text)?;
    let name = text.split(|byte| *byte == b'\n').find_map(|line| line.strip_prefix(b"0::"));
    let name = name.unwrap_or(b"/");
    Ok(OsStr::from_bytes(name.strip_suffix(b" (deleted)").unwrap_or(name)).into())
}
