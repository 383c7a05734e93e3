//! `RESERVED_MEMORY`, as a limit on all jobs together.

use super::Agent;
use crate::error::{Context, Result};
use crate::job::Size;
use crate::linux::dirs;

impl Agent {
    /// Call this whenever the configuration has been read.
    pub(super) async fn keep_memory_back(&self) {
        if let Err(error) = self.limit_slice().await {
            tracing::warn!(
                "RESERVED_MEMORY bounds each job, but not all of them together: {error}"
            );
        }
    }

    async fn limit_slice(&self) -> Result<()> {
        let settings = self.scheduler.borrow().settings().clone();
        let limit = (settings.reserved_memory > Size(0)).then_some(settings.capacity.memory());
        // The limit outlives the agent. Only one that an agent set is lifted, never an administrator's.
        let mark = dirs::runtime()?.join("slice-is-limited");
        match (&self.manager, limit) {
            (None, None) => Ok(()),
            (None, Some(_)) => crate::error::fail!("set memory.max on the cgroup that holds them"),
            (Some(_), None) if !mark.exists() => Ok(()),
            (Some(manager), None) => {
                manager.limit_slice(None).await.and_then(|()| dirs::remove_file(&mark))
            }
            (Some(manager), Some(_)) => {
                std::fs::write(&mark, "").context(|| "cannot write in the runtime directory")?;
                manager.limit_slice(limit).await
            }
        }
    }
}
