//! What the job's first process does between `fork` and `exec`.
//!
//! Every path that a user named is opened here, after the process has become that user. It may
//! block for ever, and is then stopped like any other process of the job.

use std::cell::Cell;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::os::unix::fs::OpenOptionsExt;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::SigSet;
use nix::sys::stat::{Mode, fstat, umask};
use nix::unistd::{Pid, chdir, dup2_stderr, dup2_stdin, dup2_stdout, setpgid, setsid, tcsetpgrp};

use super::exec::exec;
use super::interactive;
use super::mounts::{self, PendingMounts};
use super::paths::JobPaths;
use super::report::Reporter;
use crate::error::{Context, Result};
use crate::job::{InheritedLimits, OsText, Signal, StartFailure, StartStep, plain};
use crate::keeper::launch::{CallerState, JobTerminal, StartMode};
use crate::linux::cgroup::Cgroup;
use crate::linux::procs;
use crate::linux::sys::{descriptors, signals};
use crate::linux::users::Identity;
use crate::store::scratch::MadeDirectory;
use crate::store::spool::Header;

type SetupStep = fn(&FirstProcess) -> Result<()>;

/// All that comes before `exec`, in order, each with the name that its failure has in the record.
/// A step that needs privilege goes before `become_user`, and one that opens a path after it.
const STEPS: &[(StartStep, SetupStep)] = &[
    (StartStep::Setup, |it| it.close_keeper_fds()),
    (StartStep::Setup, |it| it.join_cgroup()),
    (StartStep::Setup, |it| it.set_session_and_limits()),
    (StartStep::Setup, |it| it.allow_freezing()),
    (StartStep::Setup, |it| it.prepare_mounts()),
    (StartStep::User, |it| it.become_user()),
    (StartStep::Setup, |it| it.set_umask()),
    (StartStep::Directory, |it| it.enter_directory()),
    (StartStep::Input, |it| interactive::attach(&it.header.job.spec)),
    (StartStep::Input, |it| it.open_input()),
    (StartStep::Output, |it| it.open_output()),
    (StartStep::Error, |it| it.open_error()),
    (StartStep::Setup, |it| it.attach_mounts()),
    (StartStep::Directory, |it| it.enter_scratch()),
];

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

/// What the first process needs, besides the job.
#[derive(Clone)]
pub struct ExecContext {
    pub environment: Vec<OsText>,
    pub identity: Option<Identity>,
    pub mode: StartMode,
    /// Whether the output files hold what this job wrote before, and that is to stay.
    pub appends: bool,
    pub is_suspended: bool,
}

pub struct FirstProcess<'a> {
    pub header: &'a Header,
    pub context: &'a ExecContext,
    pub paths: &'a JobPaths,
    pub cgroup: &'a Cgroup,
    /// Whether it was created in the cgroup.
    pub is_in_cgroup: bool,
    pub reporter: &'a Reporter,
    /// The keeper's lock and sockets. Others learn that a keeper has died when these close.
    pub keeper_fds: &'a [RawFd],
    pub mounts: Cell<Option<PendingMounts>>,
}

impl FirstProcess<'_> {
    /// Returns, with an exit status, only if the command could not be started.
    pub fn become_job(&self) -> u8 {
        let prepared = STEPS.iter().try_for_each(|&(step, take)| {
            take(self).map_err(|error| StartFailure { step, message: error.to_string() })
        });
        let failure = prepared.err().unwrap_or_else(|| {
            self.reporter.about_to_exec();
            let (command, environment) = (&self.paths.command, &self.context.environment);
            mounts::explain(exec(command, environment), self.header, command.first(), environment)
        });
        self.reporter.failed(failure);
        NOT_STARTED
    }

    fn close_keeper_fds(&self) -> Result<()> {
        descriptors::close_in_child(self.keeper_fds);
        Ok(())
    }

    fn join_cgroup(&self) -> Result<()> {
        if self.is_in_cgroup { Ok(()) } else { self.cgroup.join() }
    }

    fn set_session_and_limits(&self) -> Result<()> {
        match &self.context.mode {
            StartMode::Transparent(caller) => restore_caller_state(caller),
            StartMode::Clean(limits) => self.drop_agent_state(limits),
        }
    }

    fn drop_agent_state(&self, limits: &InheritedLimits) -> Result<()> {
        descriptors::close_others_in_child(&[self.reporter.as_fd()]);
        setsid().context(|| "cannot start a session")?;
        procs::reset_own_oom_score().context(|| "cannot reset oom_score_adj")?;
        for (resource, &(soft, hard)) in RESOURCES.into_iter().zip(&limits.rlimits) {
            // An agent without privilege cannot give more than it has.
            let lowered = |_| {
                let most = getrlimit(resource)?.1.min(hard);
                setrlimit(resource, soft.min(most), most)
            };
            let set = setrlimit(resource, soft, hard).or_else(lowered);
            set.context(|| format!("cannot set {resource:?}"))?;
        }
        match rustix::process::setpriority_process(None, limits.nice) {
            Ok(()) | Err(rustix::io::Errno::ACCESS) => {}
            error => error.map_err(std::io::Error::from).context(|| "cannot set the nice value")?,
        }
        SigSet::empty().thread_set_mask().context(|| "cannot unblock signals")
    }

    /// Tells the keeper that its descriptors are closed here. The keeper postpones a freeze until
    /// then, so no step before this one may block.
    fn allow_freezing(&self) -> Result<()> {
        self.reporter.detached();
        // Or the command of a job that is suspended could run before the freeze.
        if self.context.is_suspended { self.reporter.await_release() } else { Ok(()) }
    }

    fn prepare_mounts(&self) -> Result<()> {
        mounts::prepare(self.header, self.context.identity.as_ref()).map(|it| self.mounts.set(it))
    }

    fn attach_mounts(&self) -> Result<()> {
        self.mounts.take().map_or(Ok(()), |it| it.attach(self.header, &self.context.environment))
    }

    fn become_user(&self) -> Result<()> {
        self.context.identity.as_ref().map_or(Ok(()), Identity::assume)
    }

    fn set_umask(&self) -> Result<()> {
        if let Some(mask) = self.header.job.spec.umask {
            umask(Mode::from_bits_truncate(mask & 0o777));
        }
        Ok(())
    }

    fn enter_directory(&self) -> Result<()> {
        let Some(directory) = &self.paths.directory else { return Ok(()) };
        chdir(directory.path()).context(|| format!("cannot enter the directory {directory}"))
    }

    fn enter_scratch(&self) -> Result<()> {
        let scratch = self.header.scratch().filter(|_| self.header.job.spec.runs_in_scratch());
        let Some(scratch) = scratch else { return Ok(()) };
        chdir(&scratch).context(|| format!("cannot enter {}", plain(scratch.display()))).map_err(
            |error| {
                error.with_cure("the job's user must be able to search every directory of EXECUTE")
            },
        )
    }

    fn open_input(&self) -> Result<()> {
        let Some(path) = &self.paths.input else { return Ok(()) };
        let file = File::options().read(true).custom_flags(libc::O_NOCTTY).open(path.path());
        let opened = file.and_then(|file| Ok(dup2_stdin(file)?));
        opened.context(|| format!("cannot read the input {}", plain(path)))
    }

    fn open_output(&self) -> Result<()> {
        let Some(path) = &self.paths.output else { return Ok(()) };
        let opened = self.create(path).and_then(|file| Ok(dup2_stdout(file)?));
        opened.context(|| format!("cannot write the output {}", plain(path)))
    }

    fn open_error(&self) -> Result<()> {
        let Some(path) = &self.paths.error else { return Ok(()) };
        let inode = |fd: BorrowedFd| fstat(fd).map(|stat| (stat.st_dev, stat.st_ino));
        let opened = self.create(path).and_then(|file| {
            // A file that was opened twice has two positions, and the streams would overwrite
            // each other.
            let output = io::stdout();
            let is_output =
                self.paths.output.is_some() && inode(output.as_fd())? == inode(file.as_fd())?;
            Ok(dup2_stderr(if is_output { output.as_fd() } else { file.as_fd() })?)
        });
        opened.context(|| format!("cannot write the error file {}", plain(path)))
    }

    fn create(&self, path: &OsText) -> io::Result<File> {
        // A stream in the attempt's directory is new, or has been restored from a checkpoint.
        let is_own = |own: &MadeDirectory| path.path().starts_with(own.path.path());
        let appends = self.context.appends || self.header.directory.as_ref().is_some_and(is_own);
        let mut options = File::options();
        options.write(true).create(true).truncate(!appends).append(appends);
        options.custom_flags(libc::O_NOCTTY).open(path.path())
    }
}

fn restore_caller_state(caller: &CallerState) -> Result<()> {
    let own = Pid::from_raw(0);
    setpgid(own, caller.group.unwrap_or(own)).context(|| "cannot set the process group")?;
    if let Some(terminal) = &caller.terminal {
        use_terminal(terminal).context(|| "cannot give the job its terminal")?;
    }
    signals::restore_callers_dispositions();
    if caller.ignores_hangup {
        signals::set_ignored(Signal::HUP, true);
    }
    caller.not_ignored.iter().for_each(|signal| signals::set_ignored(*signal, false));
    descriptors::pass_on_closed();
    caller.mask.thread_set_mask().context(|| "cannot restore the signal mask")
}

/// SIGTTOU is still blocked, so this may take the foreground.
fn use_terminal(terminal: &JobTerminal) -> nix::Result<()> {
    let slave = terminal.slave.as_fd();
    if terminal.starts_in_foreground {
        tcsetpgrp(slave, Pid::this())?;
    }
    terminal.replaces.iter().try_for_each(|fd| descriptors::replace_inherited(*fd, slave))
}
