//! The directory of the agent's spools: one for each attempt that is not yet in the history.

use std::path::{Path, PathBuf};

use super::Spool;
use crate::dirs;
use crate::error::Result;
use crate::job::JobId;

#[derive(Debug, Clone)]
pub struct AgentSpools(PathBuf);

impl AgentSpools {
    pub fn make(runtime: &Path) -> Result<Self> {
        let dir = runtime.join("jobs");
        dirs::make_private(&dir).map(|()| Self(dir))
    }

    /// The spools that the caller's own agent has left, for use while it is down.
    pub fn readable() -> Result<Vec<(JobId, Spool)>> {
        let spools = Self(dirs::runtime()?.join("jobs"));
        if !dirs::is_owned_by(&spools.0, nix::unistd::geteuid().as_raw()) {
            return Ok(Vec::new());
        }
        let newest_first = spools.attempts()?.into_iter().rev();
        Ok(newest_first.map(|(id, attempt)| (id, spools.spool(id, attempt))).collect())
    }

    pub fn spool(&self, id: JobId, attempt: u32) -> Spool {
        Spool::at(&self.0, &format!("{id}-{attempt}"))
    }

    pub fn attempts(&self) -> Result<Vec<(JobId, u32)>> {
        super::list(&self.0, |stem| {
            let (id, attempt) = stem.split_once('-')?;
            Some((id.parse().ok()?, attempt.parse().ok()?))
        })
    }
}
