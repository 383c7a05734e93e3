//! The `run` process that started this keeper.

use nix::sys::signal::{SIGCONT, kill};
use nix::unistd::{Pid, getppid};

use super::peers::{PeerId, Peers};
use crate::error::{Context, Result};
use crate::job::JobId;
use crate::store::spool::Header;

pub fn is_of_run(header: &Header) -> bool {
    matches!(header.job.id, JobId::Run(_))
}

/// Holds no pid if the agent or a job command started this keeper.
pub struct ParentRun(Option<Pid>);

impl ParentRun {
    pub fn find(header: &Header, peers: &Peers) -> Self {
        Self((is_of_run(header) && peers.has(PeerId::FIRST)).then(getppid))
    }

    /// Sends it SIGCONT, unless it has died: its pid may then be another process's.
    pub fn wake(&self) -> Result<()> {
        let Some(run) = self.0.filter(|run| *run == getppid()) else { return Ok(()) };
        kill(run, SIGCONT).context(|| "cannot continue `jobpen run`")
    }
}
