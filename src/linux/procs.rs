//! What `/proc` says about a process. Any process may end at any time, so an answer may be missing.
//!
//! The files are read here as bytes, and `procfs` parses them. Its own readers lose the errno, and
//! some fail on a name that is not UTF-8, which any user can give to a process or a cgroup.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::unistd::Pid;
use procfs::FromRead;
use procfs::process::{Limit, LimitValue, Limits, Stat, Status};
use serde::{Deserialize, Serialize};

use crate::job::{OsText, Process, Span, StuckProcess};

/// Identifies a process, even after its pid is given to another.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct ProcessId {
    pub pid: i32,
    /// A time since boot. A process with this pid that started later is another one.
    #[serde(rename = "born_by")]
    pub started_by: Span,
}

/// A path that leads to the very file that is open, whatever has become of its name.
pub fn path_of_open(file: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd()).into()
}

/// The processes in `/proc`, or the threads in `/proc/PID/task`. `procfs` would open each one.
pub fn ids_in(directory: impl AsRef<Path>) -> io::Result<Vec<Pid>> {
    let mut ids = Vec::new();
    for entry in std::fs::read_dir(directory)? {
        let name = entry?.file_name();
        ids.extend(name.to_str().and_then(|name| name.parse().ok()).map(Pid::from_raw));
    }
    Ok(ids)
}

/// Reads a whole file of `/proc`.
pub(super) fn read_file(path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(4096);
    // `take` spares the calls with which `File` asks for a size that these files lack.
    File::open(path)?.take(u64::MAX).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Reads a file of `/proc`, and has `procfs` parse it. Bytes that are not UTF-8 are replaced.
pub(super) fn parse_file<T: FromRead>(path: impl AsRef<Path>) -> io::Result<T> {
    T::from_read(String::from_utf8_lossy(&read_file(path)?).as_bytes()).map_err(io::Error::other)
}

fn read(pid: Pid, file: &str) -> Option<Vec<u8>> {
    read_file(format!("/proc/{pid}/{file}")).ok()
}

fn parse<T: FromRead>(pid: Pid, file: &str) -> Option<T> {
    parse_file(format!("/proc/{pid}/{file}")).ok()
}

/// A process may end at any moment, and `hidepid` hides those of other users.
pub(super) fn unless_hidden<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    use libc::{EACCES, ENOENT, EPERM, ESRCH};
    match result {
        Err(error) if matches!(error.raw_os_error(), Some(ENOENT | ESRCH | EACCES | EPERM)) => {
            Ok(None)
        }
        other => other.map(Some),
    }
}

/// The agent is shielded from the OOM killer, and what it starts must not be.
pub fn reset_own_oom_score() -> io::Result<()> {
    match std::fs::write("/proc/self/oom_score_adj", "0") {
        // Without privilege, a value above 0 cannot be lowered.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(()),
        written => written,
    }
}

pub fn stat(pid: Pid) -> Option<Stat> {
    parse(pid, "stat")
}

pub fn parent(pid: Pid) -> Option<Pid> {
    parse(pid, "status").map(|status: Status| Pid::from_raw(status.ppid))
}

pub fn process_of_thread(thread: Pid) -> Option<Pid> {
    parse(thread, "status").map(|status: Status| Pid::from_raw(status.tgid))
}

pub fn threads(pid: Pid) -> impl Iterator<Item = Pid> {
    let entries = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(Pid::from_raw))
}

/// Whether the process is in the cgroup that has these threads. Its main thread may have exited.
pub fn has_thread_among(pid: Pid, among: &BTreeSet<Pid>) -> bool {
    among.contains(&pid) || threads(pid).any(|thread| among.contains(&thread))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Uids {
    pub real: u32,
    pub effective: u32,
    pub saved: u32,
    pub filesystem: u32,
}

impl Uids {
    pub fn are_all(self, uid: u32) -> bool {
        [self.real, self.effective, self.saved, self.filesystem] == [uid; 4]
    }
}

pub fn uids(pid: Pid) -> Option<Uids> {
    let Status { ruid, euid, suid, fuid, .. } = parse(pid, "status")?;
    Some(Uids { real: ruid, effective: euid, saved: suid, filesystem: fuid })
}

/// Soft and hard resource limits, from `RLIMIT_CPU` to `RLIMIT_RTTIME` in the kernel's order.
pub fn rlimits(pid: Pid) -> Option<Vec<(u64, u64)>> {
    let limits: Limits = parse(pid, "limits")?;
    let number = |value| match value {
        LimitValue::Unlimited => u64::MAX,
        LimitValue::Value(number) => number,
    };
    let in_order = [
        limits.max_cpu_time,
        limits.max_file_size,
        limits.max_data_size,
        limits.max_stack_size,
        limits.max_core_file_size,
        limits.max_resident_set,
        limits.max_processes,
        limits.max_open_files,
        limits.max_locked_memory,
        limits.max_address_space,
        limits.max_file_locks,
        limits.max_pending_signals,
        limits.max_msgqueue_size,
        limits.max_nice_priority,
        limits.max_realtime_priority,
        limits.max_realtime_timeout,
    ];
    Some(in_order.map(|limit: Limit| (number(limit.soft_limit), number(limit.hard_limit))).into())
}

/// The v2 cgroup of `/proc/{entry}`, such as a pid or `self`, from the root of our cgroup namespace.
///
/// `procfs` gives the path as a `String`, which cannot hold every name.
pub fn cgroup(entry: impl Display) -> io::Result<PathBuf> {
    let text = read_file(format!("/proc/{entry}/cgroup"))?;
    let path = text.split(|byte| *byte == b'\n').find_map(|line| line.strip_prefix(b"0::"));
    Ok(OsStr::from_bytes(path.unwrap_or(b"/")).into())
}

pub fn named(pid: Pid) -> Process {
    let command = read(pid, "comm").map(|mut name| {
        name.pop();
        OsText::from(name).to_string()
    });
    Process { pid: pid.as_raw(), command }
}

pub fn is_stopped(pid: Pid) -> bool {
    stat(pid).is_some_and(|stat| stat.state == 'T')
}

/// When the process started, on the clock of `clock::since_boot`, rounded down.
pub fn birth(pid: Pid) -> Option<Span> {
    stat(pid).as_ref().map(birth_in)
}

pub(super) fn birth_in(stat: &Stat) -> Span {
    Span::from_millis(stat.starttime.saturating_mul(1000) / procfs::ticks_per_second())
}

/// The processes of `threads`, each with what one of those threads is waiting for.
pub fn stuck(threads: impl IntoIterator<Item = Pid>) -> Vec<StuckProcess> {
    let mut processes = BTreeMap::new();
    for thread in threads {
        let pid = process_of_thread(thread).unwrap_or(thread);
        processes.entry(pid).or_insert_with(|| StuckProcess {
            process: named(pid),
            state: stat(thread).map(|stat| stat.state),
            // The file holds `0` when the kernel does not say.
            waiting_on: read(thread, "wchan")
                .map(|name| OsText::from(name).to_string())
                .filter(|name| name.len() > 1),
        });
    }
    processes.into_values().collect()
}

#[cfg(test)]
mod tests {
    use nix::sys::prctl;
    use nix::sys::resource::{Resource, getrlimit};
    use nix::unistd::{geteuid, getpid, getppid, gettid};

    use super::*;

    #[test]
    fn no_name_hides_a_thread() {
        for name in [c"\xff\xfe", c"a) R 1 (b", c"a\nTgid:\t1", c":", c""] {
            let check = move || {
                prctl::set_name(name).unwrap();
                let thread = gettid();
                assert_eq!(process_of_thread(thread), Some(getpid()));
                assert_eq!(parent(thread), Some(getppid()));
                assert!(uids(thread).unwrap().are_all(geteuid().as_raw()));
                assert_eq!(stat(thread).unwrap().ppid, getppid().as_raw());
            };
            std::thread::spawn(check).join().unwrap();
        }
    }

    #[test]
    fn each_resource_limit_is_at_the_kernels_number_for_it() {
        use Resource::*;
        let limits = rlimits(getpid()).unwrap();
        assert_eq!(limits.len(), RLIMIT_RTTIME as usize + 1);
        for resource in [RLIMIT_CPU, RLIMIT_STACK, RLIMIT_MEMLOCK, RLIMIT_MSGQUEUE, RLIMIT_NICE] {
            assert_eq!(limits[resource as usize], getrlimit(resource).unwrap(), "{resource:?}");
        }
    }

    #[test]
    fn a_process_that_is_gone_is_no_error() {
        let gone = Pid::from_raw(i32::MAX);
        assert_eq!((uids(gone), rlimits(gone)), (None, None));
        assert_eq!(unless_hidden(cgroup(gone)).unwrap(), None);
    }
}
