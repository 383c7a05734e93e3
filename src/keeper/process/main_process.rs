//! The job's main process, and the ways of learning how it ended.

use std::io::Read;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::Pid;

use super::child::{ABOUT_TO_EXEC, WEANED};
use crate::error::{Context, Result};
use crate::job::{Exit, Moment, Signal, Span, StartFailure};
use crate::linux::procs;
use crate::linux::sys::process::PidFd;
use crate::store::spool::MainId;

/// How long a replacement keeper waits to hear a status from whoever reaped the process.
const WORD_FROM_REAPER: Span = Span::from_secs(2);
const LOOK_AGAIN: Span = Span::from_millis(20);

/// What a child has said by the time that it called `exec` or ended.
pub enum Word {
    Started,
    Failed(StartFailure),
}

pub enum MainProcess {
    /// Our own child. `report` is open until it has called `exec` or failed.
    Child {
        pid: Pid,
        report: Option<UnixStream>,
    },
    /// The child of a keeper that died.
    Adopted {
        pid: Pid,
        pidfd: PidFd,
    },
    /// An adopted process that has ended; someone else may still tell us how.
    Awaited {
        pidfd: Option<PidFd>,
        until: Moment,
    },
    /// The keeper died before it noted the pid, so only the cgroup tells when the job is over.
    Unknown,
    Gone,
}

impl MainProcess {
    pub fn adopt(id: Option<MainId>, has_reaper: bool, now: Moment) -> Self {
        let Some(id) = id else { return Self::Unknown };
        let pid = Pid::from_raw(id.pid);
        let is_the_same = |_: &PidFd| procs::birth(pid).is_some_and(|birth| birth <= id.born_by);
        match PidFd::open(pid).ok().filter(is_the_same) {
            Some(pidfd) => Self::Adopted { pid, pidfd },
            None if has_reaper => Self::Awaited { pidfd: None, until: now + WORD_FROM_REAPER },
            None => Self::Awaited { pidfd: None, until: now },
        }
    }

    pub fn pid(&self) -> Option<Pid> {
        match self {
            Self::Child { pid, .. } | Self::Adopted { pid, .. } => Some(*pid),
            Self::Awaited { .. } | Self::Unknown | Self::Gone => None,
        }
    }

    /// Reaches the process even if it has left the cgroup.
    pub fn signal(&self, signals: &[Signal]) -> Result<()> {
        let send = |pidfd: &PidFd| signals.iter().try_for_each(|signal| pidfd.send(*signal));
        let sent = match self {
            // We have not reaped it, so the pid is still its own.
            Self::Child { pid, .. } => PidFd::open(*pid).and_then(|pidfd| send(&pidfd)),
            Self::Adopted { pidfd, .. } => send(pidfd),
            Self::Awaited { .. } | Self::Unknown | Self::Gone => Ok(()),
        };
        sent.context(|| "cannot signal the main process")
    }

    pub fn poll_fd(&self) -> Option<PollFd<'_>> {
        match self {
            // Only the hang-up matters, and that is always reported.
            Self::Child { report, .. } => {
                Some(PollFd::new(report.as_ref()?.as_fd(), PollFlags::empty()))
            }
            Self::Adopted { pidfd, .. } => Some(PollFd::new(pidfd.as_fd(), PollFlags::POLLIN)),
            Self::Awaited { .. } | Self::Unknown | Self::Gone => None,
        }
    }

    /// Ready once the child has said anything.
    pub fn first_word(&self) -> Option<PollFd<'_>> {
        let Self::Child { report: Some(report), .. } = self else { return None };
        Some(PollFd::new(report.as_fd(), PollFlags::POLLIN))
    }

    /// Whether it may still hold copies of the keeper's descriptors.
    pub fn is_newborn(&self) -> bool {
        self.first_word().is_some_and(|word| poll(&mut [word], PollTimeout::ZERO) == Ok(0))
    }

    /// Call this when [`Self::poll_fd`] is ready, or the child has ended.
    pub fn on_ready(&mut self, now: Moment) -> Option<Word> {
        match std::mem::replace(self, Self::Gone) {
            Self::Child { pid, report } => {
                *self = Self::Child { pid, report: None };
                let mut said = Vec::new();
                report?.read_to_end(&mut said).ok()?;
                let said = said.strip_prefix(&[WEANED]).unwrap_or(&said);
                match said.strip_prefix(&[ABOUT_TO_EXEC]) {
                    Some([]) => Some(Word::Started),
                    rest => serde_json::from_slice(rest.unwrap_or(said)).ok().map(Word::Failed),
                }
            }
            Self::Adopted { pidfd, .. } => {
                *self = Self::Awaited { pidfd: Some(pidfd), until: now + WORD_FROM_REAPER };
                None
            }
            other => {
                *self = other;
                None
            }
        }
    }

    /// How a process that is not our child ended, once there is nothing more to wait for.
    pub fn conclusion(&self, now: Moment, is_populated: bool) -> Option<Option<Exit>> {
        match self {
            Self::Awaited { pidfd, until } => {
                let exit = pidfd.as_ref().and_then(PidFd::exit);
                (exit.is_some() || now >= *until).then_some(exit)
            }
            Self::Unknown => (!is_populated).then_some(None),
            Self::Child { .. } | Self::Adopted { .. } | Self::Gone => None,
        }
    }

    pub fn deadline(&self, now: Moment) -> Option<Moment> {
        matches!(self, Self::Awaited { .. }).then(|| now + LOOK_AGAIN)
    }
}
