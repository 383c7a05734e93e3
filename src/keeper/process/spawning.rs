//! The birth of the job's first process.

use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;

use nix::errno::Errno;
use nix::sys::prctl;

use super::Keeper;
use super::child::Child;
use super::job_cgroup::JobCgroup;
use super::main_process::MainProcess;
use crate::error::{Context, Error, Result, fail};
use crate::job::{OsText, StartFailure, StartStep, set_variable};
use crate::keeper::launch::StartMode;
use crate::lifecycle::{Input, Lifecycle};
use crate::linux::clock;
use crate::linux::sys::process;
use crate::linux::users::Identity;
use crate::store::spool::MainId;

/// What the first process needs, besides the job.
pub struct ExecContext {
    pub environment: Vec<OsText>,
    pub identity: Option<Identity>,
    pub manner: StartMode,
}

impl Keeper<'_> {
    pub(super) fn spawn(&mut self, mut outfit: ExecContext) -> Result<()> {
        let (environment, id) = (&mut outfit.environment, self.header.job.id);
        set_variable(environment, "JOBPEN_JOB_ID", Some(id.to_string().as_bytes()));
        set_variable(environment, "JOBPEN_CGROUP_PARENT", None);
        if let Some(tmp) = &self.header.private_tmp {
            set_variable(environment, "TMPDIR", Some(tmp.path.bytes()));
        }
        prctl::set_child_subreaper(true).context(|| "cannot become a subreaper")?;
        self.journal.state.life = Lifecycle::new(clock::now());
        let Some(JobCgroup { cgroup, .. }) = &self.pen else { fail!("the job has no cgroup") };
        let (ours, report) = UnixStream::pair().context(|| "cannot make a socket pair")?;
        let mut signs_of_life = vec![self.journal.lock().as_raw_fd()];
        signs_of_life.extend(self.peers.poll_fds().map(|socket| socket.as_fd().as_raw_fd()));
        let (job, signs_of_life) = (&self.header.job, &signs_of_life);
        let child = Child { job, outfit: &outfit, cgroup, report: &report, signs_of_life };
        let pid = match process::fork_into(cgroup.as_fd(), |is_in| child.become_job(is_in)) {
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
        Ok(())
    }

    pub(super) fn fail_to_start(&mut self, error: Error) {
        self.feed(Input::StartFailed(StartFailure {
            step: StartStep::Setup,
            message: error.to_string(),
        }));
        self.main_exited(None);
    }
}
