//! The birth of the job's first process.
//!
//! A plain job of `run` takes a shortcut that spares a copy of the keeper. Whatever goes wrong on
//! it is tried again by a real copy, which can run a script without `#!`, and can say what failed.

use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;

use nix::errno::Errno;
use nix::sys::prctl;

use super::Keeper;
use super::child::{Child, Manner};
use super::main_process::MainProcess;
use super::pen::Pen;
use crate::clock;
use crate::error::{Context, Error, Result, fail};
use crate::job::{OsText, Phase, StartFailure, StartStep, set_variable};
use crate::lifecycle::{Input, Lifecycle};
use crate::spool::MainId;
use crate::sys::process;
use crate::users::Identity;

/// What the first process needs, besides the job.
pub struct Outfit {
    pub environment: Vec<OsText>,
    pub identity: Option<Identity>,
    pub manner: Manner,
}

impl Keeper<'_> {
    pub(super) fn spawn(&mut self, mut outfit: Outfit) -> Result<()> {
        let (environment, id) = (&mut outfit.environment, self.header.job.id);
        set_variable(environment, "JOBPEN_JOB_ID", Some(id.to_string().as_bytes()));
        set_variable(environment, "JOBPEN_CGROUP_PARENT", None);
        if let Some(tmp) = &self.header.private_tmp {
            set_variable(environment, "TMPDIR", Some(tmp.path.bytes()));
        }
        prctl::set_child_subreaper(true).context(|| "cannot become a subreaper")?;
        self.journal.state.life = Lifecycle::new(clock::now());
        // The OOM killer takes all that share its victim's memory, and a second child counts
        // against a limit on processes.
        let has_limits = self.header.limits.values().any(|limit| limit.enforced);
        if self.give_birth(&outfit, !has_limits)? {
            self.on_shortcut = Some(Box::new(outfit));
        }
        Ok(())
    }

    /// Says whether the child took the shortcut.
    fn give_birth(&mut self, outfit: &Outfit, may_cut_short: bool) -> Result<bool> {
        let Some(Pen { cgroup, .. }) = &self.pen else { fail!("the job has no cgroup") };
        let (ours, report) = UnixStream::pair().context(|| "cannot make a socket pair")?;
        let mut signs_of_life = vec![self.journal.lock().as_raw_fd()];
        signs_of_life.extend(self.peers.poll_fds().map(|socket| socket.as_fd().as_raw_fd()));
        let (job, signs_of_life) = (&self.header.job, &signs_of_life);
        let child = Child { job, outfit, cgroup, report: &report, signs_of_life };
        let quick = may_cut_short.then(|| child.take_shortcut()).flatten();
        let fork = || process::fork_into(cgroup.as_fd(), |is_in| child.become_job(is_in));
        let pid = match quick.map_or_else(fork, Ok) {
            Err(Errno::EACCES | Errno::ENOENT) => fail!(
                "cannot start a process in {cgroup}: that takes the right to write cgroup.procs \
                 in a cgroup above both it and jobpen; start jobpen inside the delegated tree"
            ),
            Err(Errno::EOPNOTSUPP | Errno::EBUSY) => fail!(
                "cannot start a process in {cgroup}: its parent is threaded, or has controllers \
                 and processes at once; name another with --cgroup-parent"
            ),
            pid => pid.context(|| format!("cannot start a process in {cgroup}"))?,
        };
        self.journal.state.main = Some(MainId { pid: pid.as_raw(), born_by: clock::since_boot() });
        self.journal.touch();
        self.main = MainProcess::Child { pid, report: Some(ours) };
        Ok(quick.is_some())
    }

    pub(super) fn try_the_long_way(&mut self) {
        let born = match self.on_shortcut.take() {
            Some(outfit) if self.life().phase() < Phase::Vacating => {
                // It must not be born frozen.
                self.with_pen(|pen| pen.cgroup.set_frozen(false));
                let born = self.give_birth(&outfit, false);
                self.apply_holds();
                born
            }
            _ => Err(Error("the job was stopped before its command could start".into())),
        };
        if let Err(error) = born {
            self.fail_to_start(error);
        }
    }

    pub(super) fn fail_to_start(&mut self, error: Error) {
        self.feed(Input::StartFailed(StartFailure { step: StartStep::Setup, message: error.0 }));
        self.main_exited(None);
    }
}
