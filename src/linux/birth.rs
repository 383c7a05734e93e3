//! Starting a process in a cgroup: with `clone3` where that works, as it is much the quicker, and
//! otherwise with `fork`, after which the child moves itself.

use std::os::fd::AsFd;

use nix::errno::Errno;
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::unistd::Pid;

use super::cgroup::Cgroup;
use super::sys::process::{self, PidFd};
use super::{kernel, procs};
use crate::job::Signal;

/// Before this version, a child of `clone3` keeps its parent's processors and memory nodes,
/// whatever its own cgroup's cpuset says.
const CLONE3_OBEYS_CPUSET: (u32, u32) = (6, 3);

/// Runs `body` in one child of this process, which must have one thread. `body` is told whether
/// the child is in `cgroup`. If it is not, it must move itself there.
pub fn fork_into(cgroup: &Cgroup, body: impl Fn(bool) -> u8) -> nix::Result<Pid> {
    let ignores_cpuset =
        kernel::version(&kernel::release()) < CLONE3_OBEYS_CPUSET && cgroup.has("cpuset.cpus");
    let cloned = if ignores_cpuset { None } else { try_clone3(cgroup, || body(true))? };
    cloned.map_or_else(|| process::fork(|| body(false)), Ok)
}

/// Gives `None` if `clone3` is of no use here. `body` has then not begun.
fn try_clone3(cgroup: &Cgroup, body: impl FnOnce() -> u8) -> nix::Result<Option<Pid>> {
    let has_begun = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
    let cloned = process::clone_into(cgroup.as_fd(), || match has_begun.write(1) {
        Ok(_) => body(),
        Err(_) => process::FAILED,
    });
    match cloned {
        // Seccomp filters refuse it in these ways.
        Err(Errno::ENOSYS | Errno::EPERM) => Ok(None),
        // In this order: a child that has been killed cannot begin later.
        Ok(pid) if is_killed(pid) && has_begun.read().is_err() && !can_clone_beneath(cgroup) => {
            process::reap(pid);
            Ok(None)
        }
        cloned => cloned.map(Some),
    }
}

/// Whether SIGKILL has been sent to a child. It stays pending until the child is reaped.
fn is_killed(child: Pid) -> bool {
    // `procfs` would parse all sixty lines, which costs as much as making the cgroup.
    let status = procs::read_file(format!("/proc/{child}/status")).unwrap_or_default();
    let pending =
        status.split(|byte| *byte == b'\n').find_map(|line| line.strip_prefix(b"ShdPnd:"));
    let pending =
        pending.and_then(|it| u128::from_str_radix(str::from_utf8(it).ok()?.trim(), 16).ok());
    pending.is_some_and(|pending| pending & 1 << (Signal::KILL.number() - 1) != 0)
}

/// Some kernels kill a child before `clone3` returns, if `cgroup.kill` has been written a different
/// number of times to its cgroup and to its parent's. A second child, in a cgroup that nobody can
/// have killed yet, tells that from a kill that was meant.
fn can_clone_beneath(cgroup: &Cgroup) -> bool {
    let Ok(fresh) = cgroup.create("jobpen-clone-test") else { return false };
    let survived = process::clone_into(fresh.as_fd(), || 0).is_ok_and(|child| {
        let survived = !is_killed(child);
        // It would not end by itself in a frozen cgroup.
        if PidFd::open(child).and_then(|child| child.send(Signal::KILL)).is_ok() {
            process::reap(child);
        }
        survived
    });
    // If this fails, it is removed with the cgroup above it, and a failure is reported then.
    fresh.remove().ok();
    survived
}
