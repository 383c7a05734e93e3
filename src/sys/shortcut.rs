//! Starts a program without copying our memory, and without waiting for it as `vfork` would.
//!
//! The child shares our memory until `exec`, so it runs no compiled code. It has no stack, and only
//! works through a list of system calls that was made beforehand.

use std::ffi::CString;
use std::os::fd::{AsRawFd, BorrowedFd};

use nix::errno::Errno;
use nix::sys::signal::SigSet;
use nix::unistd::Pid;

use crate::job::{OsText, Signal};
use crate::kernel;

/// A system call's number, and its arguments.
type Call = [usize; 5];

/// What a child is to do. All that a call points to is leaked, as the child may read it at any time.
#[derive(Default)]
pub struct Script(Vec<Call>);

fn leak<T>(value: T) -> usize {
    std::ptr::from_ref(Box::leak(Box::new(value))).expose_provenance()
}

/// Texts as `execve` takes them. `None` if one holds a NUL.
fn leak_list(texts: &[OsText]) -> Option<usize> {
    let mut bytes = Vec::with_capacity(texts.iter().map(|text| text.bytes().len() + 1).sum());
    let mut starts = Vec::with_capacity(texts.len() + 1);
    for text in texts.iter().map(OsText::bytes) {
        (!text.contains(&0)).then(|| starts.push(bytes.len()))?;
        bytes.extend(text);
        bytes.push(0);
    }
    let base = bytes.leak().as_ptr().expose_provenance();
    starts.iter_mut().for_each(|start| *start += base);
    starts.push(0);
    Some(starts.leak().as_ptr().expose_provenance())
}

impl Script {
    fn call(&mut self, number: libc::c_long, [a, b, c, d]: [usize; 4]) {
        self.0.push([number as usize, a, b, c, d]);
    }

    pub fn join_group(&mut self, group: Pid) {
        self.call(libc::SYS_setpgid, [0, group.as_raw() as usize, 0, 0]);
    }

    pub fn set_ignored(&mut self, signal: Signal, ignored: bool) {
        // The kernel's `struct sigaction` begins with the handler.
        let action = leak([if ignored { libc::SIG_IGN } else { libc::SIG_DFL }, 0, 0, 0]);
        self.call(libc::SYS_rt_sigaction, [signal.number() as usize, action, 0, size_of::<u64>()]);
    }

    pub fn set_mask(&mut self, mask: SigSet) {
        let (how, mask) = (libc::SIG_SETMASK as usize, leak(*mask.as_ref()));
        self.call(libc::SYS_rt_sigprocmask, [how, mask, 0, size_of::<u64>()]);
    }

    pub fn close(&mut self, fd: i32) {
        self.call(libc::SYS_close, [fd as usize, 0, 0, 0]);
    }

    pub fn send(&mut self, socket: BorrowedFd, byte: u8) {
        let (fd, flags) = (socket.as_raw_fd() as usize, libc::MSG_NOSIGNAL as usize);
        self.call(libc::SYS_sendto, [fd, leak(byte), 1, flags]);
    }

    /// Runs the first of `files` that exists. `None` if a text holds a NUL.
    pub fn exec(
        &mut self,
        files: impl Iterator<Item = CString>,
        arguments: &[OsText],
        environment: &[OsText],
    ) -> Option<()> {
        let (arguments, environment) = (leak_list(arguments)?, leak_list(environment)?);
        for file in files {
            let file = file.into_raw().expose_provenance();
            self.call(libc::SYS_execve, [file, arguments, environment, 0]);
        }
        Some(())
    }

    /// Starts the child in `cgroup`. If a call fails, or no file exists, it sends `byte` to `socket`
    /// and dies of SIGPIPE: the one end that no watcher counts as a failure, and nobody as success.
    pub fn start(mut self, cgroup: BorrowedFd, socket: BorrowedFd, byte: u8) -> nix::Result<Pid> {
        // Until then, a process that dumped core took all that shared its memory with it.
        if kernel::version(&kernel::release()) < (5, 16) {
            return Err(Errno::ENOSYS);
        }
        let (giving_up, fd) = (self.0.len(), socket.as_raw_fd() as usize);
        self.send(socket, byte);
        // It cannot name itself to `kill`, as it keeps no results.
        self.set_ignored(Signal::PIPE, false);
        self.set_mask(SigSet::empty());
        self.call(libc::SYS_shutdown, [fd, libc::SHUT_WR as usize, 0, 0]);
        self.call(libc::SYS_write, [fd, leak(byte), 1, 0]);
        self.call(libc::SYS_exit_group, [1, 0, 0, 0]);
        clone_and_play(cgroup, self.0.leak(), giving_up)
    }
}

#[cfg(all(target_arch = "x86_64", target_pointer_width = "64"))]
fn clone_and_play(
    cgroup: BorrowedFd,
    calls: &'static [Call],
    giving_up: usize,
) -> nix::Result<Pid> {
    // A handler that a preloaded library set would run on our stack.
    const CLONE_CLEAR_SIGHAND: u64 = 1 << 32;
    let flags = libc::CLONE_VM as u64 | CLONE_CLEAR_SIGHAND;
    let args = super::process::clone_args(flags, Some(cgroup));
    let result: isize;
    // SAFETY: the parent makes one system call, on `args` of the size given. The child never leaves
    // this block, as the last call exits. It writes no memory, and reads only what has been leaked.
    unsafe {
        std::arch::asm!(
            "syscall",
            "test rax, rax",
            "jnz 3f",
            "2:",
            "mov rax, [r12]",
            "mov rdi, [r12 + 8]",
            "mov rsi, [r12 + 16]",
            "mov rdx, [r12 + 24]",
            "mov r10, [r12 + 32]",
            "syscall",
            "add r12, {size}",
            "test rax, rax",
            "jns 2b",
            "cmp rax, -{missing}",
            "je 2b",
            // Give up, unless that has begun.
            "cmp r12, r13",
            "cmovb r12, r13",
            "jmp 2b",
            "3:",
            size = const size_of::<Call>(),
            missing = const libc::ENOENT,
            inlateout("rax") libc::SYS_clone3 as isize => result,
            in("rdi") args.as_ptr(),
            in("rsi") size_of_val(&args),
            in("r8") 0usize,
            in("r9") 0usize,
            in("r12") calls.as_ptr(),
            in("r13") calls[giving_up..].as_ptr(),
            out("rcx") _,
            out("r11") _,
            options(nostack),
        );
    }
    match result {
        ..0 => Err(Errno::from_raw(-result as i32)),
        pid => Ok(Pid::from_raw(pid as i32)),
    }
}

#[cfg(not(all(target_arch = "x86_64", target_pointer_width = "64")))]
fn clone_and_play(_: BorrowedFd, _: &'static [Call], _: usize) -> nix::Result<Pid> {
    Err(Errno::ENOSYS)
}
