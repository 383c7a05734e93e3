//! What the job's first process does between its birth and `exec`.
//!
//! Every path that a user named is opened here, after the process has become that user. It may
//! block for ever, and is then stopped like any other process of the job.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::os::unix::net::UnixStream;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::SigSet;
use nix::sys::socket::{MsgFlags, send};
use nix::sys::stat::{Mode, umask};
use nix::unistd::{Pid, chdir, dup2_stderr, dup2_stdin, dup2_stdout, setpgid, setsid};

use super::exec::exec;
use super::spawning::ExecContext;
use crate::error::{Context, Result};
use crate::job::{InheritedLimits, OsText, Signal, StartFailure, StartStep, plain};
use crate::keeper::launch::{CallerState, StartMode};
use crate::linux::cgroup::Cgroup;
use crate::linux::sys::{descriptors, process, signals};
use crate::linux::users::Identity;
use crate::store::spool::{self, JobAttempt};

/// Sent once the child holds none of its keeper's descriptors. Any other word says so too.
pub const WEANED: u8 = b'.';
/// Sent just before `exec`. Without it, the end of the pipe means that the child was killed.
pub const ABOUT_TO_EXEC: u8 = b'!';
const NOT_STARTED: u8 = 125;

/// In the order of `/proc/PID/limits`.
const RESOURCES: [Resource; 16] = [
    Resource::RLIMIT_CPU,
    Resource::RLIMIT_FSIZE,
    Resource::RLIMIT_DATA,
    Resource::RLIMIT_STACK,
    Resource::RLIMIT_CORE,
    Resource::RLIMIT_RSS,
    Resource::RLIMIT_NPROC,
    Resource::RLIMIT_NOFILE,
    Resource::RLIMIT_MEMLOCK,
    Resource::RLIMIT_AS,
    Resource::RLIMIT_LOCKS,
    Resource::RLIMIT_SIGPENDING,
    Resource::RLIMIT_MSGQUEUE,
    Resource::RLIMIT_NICE,
    Resource::RLIMIT_RTPRIO,
    Resource::RLIMIT_RTTIME,
];

pub struct Child<'a> {
    pub job: &'a JobAttempt,
    pub outfit: &'a ExecContext,
    pub cgroup: &'a Cgroup,
    pub report: &'a UnixStream,
    /// The keeper's lock and sockets, by whose closing others learn that it has died.
    pub signs_of_life: &'a [RawFd],
}

fn at<T>(step: StartStep, result: Result<T>) -> Result<T, StartFailure> {
    result.map_err(|error| StartFailure { step, message: error.to_string() })
}

impl Child<'_> {
    /// Returns only if the command could not be started.
    pub fn become_job(&self, is_in_cgroup: bool) -> u8 {
        let failure = match self.prepare(is_in_cgroup) {
            Ok(()) => {
                self.tell(&[ABOUT_TO_EXEC]);
                exec(&self.job.spec.command, &self.outfit.environment)
            }
            Err(failure) => failure,
        };
        let message = failure.message.chars().take(2000).collect();
        self.tell(&spool::line(&StartFailure { message, ..failure }));
        NOT_STARTED
    }

    /// If the keeper has died there is nobody to tell, and the job goes ahead.
    fn tell(&self, bytes: &[u8]) -> bool {
        send(self.report.as_raw_fd(), bytes, MsgFlags::MSG_NOSIGNAL).is_ok()
    }

    fn prepare(&self, is_in_cgroup: bool) -> Result<(), StartFailure> {
        descriptors::close_in_child(self.signs_of_life);
        if !is_in_cgroup {
            at(StartStep::Setup, self.cgroup.join())?;
        }
        let own = match &self.outfit.manner {
            StartMode::Transparent(inheritance) => inherit(inheritance),
            StartMode::Clean(inherited_limits) => self.start_clean(inherited_limits),
        };
        at(StartStep::Setup, own)?;
        self.tell(&[WEANED]);
        at(StartStep::User, self.outfit.identity.as_ref().map_or(Ok(()), Identity::assume))?;
        let spec = &self.job.spec;
        if let Some(mask) = spec.umask {
            umask(Mode::from_bits_truncate(mask & 0o777));
        }
        if let Some(directory) = &spec.directory {
            let entered = chdir(directory.path());
            at(
                StartStep::Directory,
                entered.context(|| format!("cannot enter the directory {directory}")),
            )?;
        }
        self.open_streams()
    }

    fn start_clean(&self, inherited_limits: &InheritedLimits) -> Result<()> {
        descriptors::close_others_in_child(&[self.report.as_fd()]);
        setsid().context(|| "cannot start a session")?;
        // The agent is shielded from the OOM killer, and its jobs must not be. Without privilege,
        // a value above 0 cannot be lowered.
        match std::fs::write("/proc/self/oom_score_adj", "0") {
            Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => {}
            written => written.context(|| "cannot reset oom_score_adj")?,
        }
        for (resource, &(soft, hard)) in RESOURCES.into_iter().zip(&inherited_limits.rlimits) {
            // An agent without privilege cannot give more than it has.
            let lowered = |_| {
                let most = getrlimit(resource)?.1.min(hard);
                setrlimit(resource, soft.min(most), most)
            };
            let set = setrlimit(resource, soft, hard).or_else(lowered);
            set.context(|| format!("cannot set {resource:?}"))?;
        }
        match process::set_nice(inherited_limits.nice) {
            Ok(()) | Err(nix::Error::EACCES) => {}
            error => error.context(|| "cannot set the nice value")?,
        }
        SigSet::empty().thread_set_mask().context(|| "cannot unblock signals")
    }

    fn open_streams(&self) -> Result<(), StartFailure> {
        let spec = &self.job.spec;
        if let Some(path) = &spec.input {
            let file = File::options().read(true).custom_flags(libc::O_NOCTTY).open(path.path());
            let opened = file.and_then(|file| Ok(dup2_stdin(file)?));
            at(
                StartStep::Input,
                opened.context(|| format!("cannot read the input {}", plain(path))),
            )?;
        }
        let mut output = None;
        if let Some(path) = &spec.output {
            let opened = self.create(path).and_then(|file| Ok(dup2_stdout(output.insert(file))?));
            at(
                StartStep::Output,
                opened.context(|| format!("cannot write the output {}", plain(path))),
            )?;
        }
        if let Some(path) = &spec.error {
            // Two descriptions of one file would write over each other.
            let identity = |file: &File| file.metadata().ok().map(|meta| (meta.dev(), meta.ino()));
            let opened = self.create(path).and_then(|file| {
                let shared = output.filter(|output| identity(output) == identity(&file));
                Ok(dup2_stderr(shared.unwrap_or(file))?)
            });
            at(
                StartStep::Error,
                opened.context(|| format!("cannot write the error file {}", plain(path))),
            )?;
        }
        Ok(())
    }

    /// A later attempt keeps what the earlier ones wrote.
    fn create(&self, path: &OsText) -> std::io::Result<File> {
        let is_first = self.job.attempt <= 1;
        let mut options = File::options();
        options.write(true).create(true).truncate(is_first).append(!is_first);
        options.custom_flags(libc::O_NOCTTY).open(path.path())
    }
}

fn inherit(inheritance: &CallerState) -> Result<()> {
    let own = Pid::from_raw(0);
    setpgid(own, inheritance.group.unwrap_or(own)).context(|| "cannot set the process group")?;
    signals::set_ignored(Signal::PIPE, signals::caller_ignored_sigpipe());
    if inheritance.ignores_sigchld {
        signals::set_ignored(Signal::CHLD, true);
    }
    descriptors::pass_on_closed();
    inheritance.mask.thread_set_mask().context(|| "cannot restore the signal mask")
}
