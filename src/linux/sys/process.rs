//! Creating, signalling and reaping processes.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::panic::{AssertUnwindSafe, catch_unwind};

use nix::errno::Errno;
use nix::unistd::Pid;

use crate::job::{Exit, Signal};

const CLONE_INTO_CGROUP: u64 = 1 << 33;
/// The exit status of a child that could not do its work.
pub const FAILED: u8 = 125;

/// A handle on one process, which a reused pid cannot confuse.
#[derive(Debug)]
pub struct PidFd(OwnedFd);

impl PidFd {
    pub fn open(pid: Pid) -> nix::Result<Self> {
        // SAFETY: the call takes no pointers.
        let fd = Errno::result(unsafe { libc::syscall(libc::SYS_pidfd_open, pid.as_raw(), 0) })?;
        // SAFETY: the descriptor is new, and nothing else owns it.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(fd as RawFd) }))
    }

    /// A process that has ended needs no signal, so that is no error.
    pub fn send(&self, signal: Signal) -> nix::Result<()> {
        let (fd, no_info) = (self.0.as_raw_fd(), std::ptr::null::<libc::siginfo_t>());
        // SAFETY: a null `siginfo` is allowed, and there is no other pointer.
        let sent =
            unsafe { libc::syscall(libc::SYS_pidfd_send_signal, fd, signal.number(), no_info, 0) };
        match Errno::result(sent) {
            Ok(_) | Err(Errno::ESRCH) => Ok(()),
            Err(errno) => Err(errno),
        }
    }

    /// How the process ended, once someone has reaped it. Linux keeps this from 6.15 on.
    pub fn exit(&self) -> Option<Exit> {
        const EXIT: u64 = 1 << 3;
        #[repr(C)]
        struct Info {
            mask: u64,
            other: [u32; 13],
            status: i32,
        }
        let mut info = Info { mask: EXIT, other: [0; 13], status: 0 };
        let request = libc::_IOWR::<Info>(0xff, 11);
        // SAFETY: PIDFD_GET_INFO writes at most the size in the request, which is that of `info`.
        let result = unsafe { libc::ioctl(self.0.as_raw_fd(), request, &raw mut info) };
        Exit::from_wait_status(info.status).filter(|_| result == 0 && info.mask & EXIT != 0)
    }
}

impl AsFd for PidFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A copy of this process would inherit the locks of other threads, and none to release them.
fn require_one_thread() -> nix::Result<()> {
    // The directory has a link for each thread, and two more.
    match nix::sys::stat::stat("/proc/self/task")?.st_nlink {
        ..=3 => Ok(()),
        _ => Err(Errno::EDEADLK),
    }
}

/// Ends the process with `body`'s status, so that a child never returns into its parent's code.
fn run_and_exit(body: impl FnOnce() -> u8) -> ! {
    let status = catch_unwind(AssertUnwindSafe(body)).unwrap_or(FAILED);
    // SAFETY: `_exit` may be called at any time.
    unsafe { libc::_exit(status.into()) }
}

/// Runs `body` in a copy of this process. Neither may have a second thread.
pub fn fork(body: impl FnOnce() -> u8) -> nix::Result<Pid> {
    require_one_thread()?;
    // SAFETY: there is one thread, so the child may run any code.
    match Errno::result(unsafe { libc::fork() })? {
        0 => run_and_exit(body),
        pid => Ok(Pid::from_raw(pid)),
    }
}

/// Like [`fork`], but the child starts in `cgroup`.
pub fn clone_into(cgroup: BorrowedFd, body: impl FnOnce() -> u8) -> nix::Result<Pid> {
    require_one_thread()?;
    // A `struct clone_args`: flags first, the exit signal fifth, the cgroup last.
    let mut args = [0u64; 11];
    args[0] = CLONE_INTO_CGROUP;
    args[4] = libc::SIGCHLD as u64;
    args[10] = cgroup.as_raw_fd() as u64;
    // SAFETY: `args` has the size given. No memory is shared, and there is one thread.
    let pid = unsafe { libc::syscall(libc::SYS_clone3, args.as_ptr(), size_of_val(&args)) };
    match Errno::result(pid)? {
        0 => run_and_exit(body),
        pid => Ok(Pid::from_raw(pid as i32)),
    }
}

/// A child that has ended, if there is one. It stays a zombie until [`reap`].
pub fn ended_child() -> Option<(Pid, Exit)> {
    let flags = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT | libc::__WALL;
    // SAFETY: all zeroes is a valid `siginfo_t`, `waitid` fills it in, and for a child's end the
    // pid and the status are the fields in use.
    let (pid, code, status) = unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        libc::waitid(libc::P_ALL, 0, &raw mut info, flags);
        (info.si_pid(), info.si_code, info.si_status())
    };
    let exit = match code {
        libc::CLD_EXITED => Exit::Code(status as u8),
        _ => Exit::Signal(Signal::from_number(status).unwrap_or(Signal::KILL)),
    };
    (pid > 0).then_some((Pid::from_raw(pid), exit))
}

/// Waits for a child to end, and frees its pid. Gives `None` if it is no child of ours.
pub fn reap(pid: Pid) -> Option<Exit> {
    let mut status = 0;
    loop {
        // SAFETY: `status` outlives the call.
        match Errno::result(unsafe { libc::waitpid(pid.as_raw(), &raw mut status, libc::__WALL) }) {
            Ok(_) => return Exit::from_wait_status(status),
            Err(Errno::EINTR) => {}
            Err(_) => return None,
        }
    }
}
