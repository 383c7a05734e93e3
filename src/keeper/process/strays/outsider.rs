//! One process of the job that is outside its cgroup, and what can be done to it.

use std::os::fd::{AsFd, BorrowedFd};

use nix::errno::Errno;
use nix::unistd::getpid;

use crate::error::{Context, Result};
use crate::job::{Moment, Signal, Span, plain};
use crate::linux::cgroup::{Cgroup, cgroup_directory};
use crate::linux::descendants::{Liveness, Sighting};
use crate::linux::stopped::Stopping;
use crate::linux::sys::process::PidFd;
use crate::linux::sys::signals;
use crate::linux::{clock, readiness};

const RECHECK_EVERY: Span = Span::from_micros(200);

pub struct Outsider {
    pub process: Sighting,
    pub pidfd: PidFd,
}

impl Outsider {
    /// Fails with `ESRCH` if the process that was seen has ended.
    pub fn open(seen: &Sighting) -> nix::Result<Self> {
        let pidfd = PidFd::open(seen.pid)?;
        let is_the_same = |now: &Sighting| now.birth == seen.birth;
        let process = Sighting::of(seen.pid).filter(is_the_same);
        let process = process.filter(|process| process.liveness != Liveness::Ended);
        Ok(Self { process: process.ok_or(Errno::ESRCH)?, pidfd })
    }

    pub fn has_ended(&self) -> bool {
        readiness::is_readable(self)
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        self.pidfd.send(signal).context(|| "it cannot be signalled")
    }

    /// Whether it cannot run before it gets SIGCONT.
    pub fn is_stopped(&self) -> bool {
        self.process.liveness == Liveness::Stopped || Stopping::of(self.process.pid).is_complete()
    }

    /// Sends it SIGSTOP. If it has had that already, each thread that has not stopped gets its own.
    pub fn stop(&self) -> Result<()> {
        let pid = self.process.pid;
        let Stopping { runnable, has_begun } = Stopping::of(pid);
        self.signal(Signal::STOP)?;
        if !has_begun || self.has_ended() {
            return Ok(());
        }
        let stop = |thread| signals::send_to_thread(pid, thread, Signal::STOP);
        runnable.into_iter().try_for_each(stop).context(|| "it cannot be signalled")
    }

    /// Stops it if it is running, and waits for that until `deadline`. Says whether it needs
    /// SIGCONT.
    pub fn pause(&self, deadline: Moment) -> bool {
        let is_sent =
            self.process.liveness == Liveness::Running && self.signal(Signal::STOP).is_ok();
        // Only its parent is told when it stops.
        while is_sent && !self.is_stopped() && clock::now() < deadline {
            std::thread::sleep(RECHECK_EVERY.duration());
        }
        is_sent
    }

    /// Moves it to `cgroup`. The kernel takes only a pid, which may change hands during the write.
    pub fn move_to(&self, cgroup: &Cgroup) -> Result<()> {
        let pid = self.process.pid;
        if self.has_ended() {
            return Ok(());
        }
        let written = cgroup.write("cgroup.procs", &pid.to_string());
        match (self.has_ended(), written) {
            (true, Ok(())) => self.release_successor(cgroup),
            (true, Err(_)) => Ok(()),
            (false, written) => written,
        }
    }

    /// If the write took a stranger who had just been given the pid, puts that with its parent.
    fn release_successor(&self, cgroup: &Cgroup) -> Result<()> {
        let is_another = |new: &Sighting| new.birth != self.process.birth && new.parent != getpid();
        let Some(stranger) = Sighting::of(self.process.pid).filter(is_another) else {
            return Ok(());
        };
        let members = cgroup.processes()?;
        if !members.contains(&stranger.pid) || members.contains(&stranger.parent) {
            return Ok(());
        }
        let home = cgroup_directory(stranger.parent)?;
        let what = || format!("cannot move process {} to {}", stranger.pid, plain(home.display()));
        Cgroup::open(&home).context(what)?.write("cgroup.procs", &stranger.pid.to_string())
    }
}

impl AsFd for Outsider {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pidfd.as_fd()
    }
}
