//! What the agent asks of systemd when jobs have scopes.

use std::collections::BTreeSet;
use std::os::unix::fs::DirEntryExt;
use std::rc::Rc;
use std::time::Duration;

use nix::unistd::Pid;
use tokio::sync::Notify;

use super::mailbox::on_thread;
use crate::error::{Context, Result, fail};
use crate::job::{Size, plain};
use crate::keeper::client::ScopeMove;
use crate::linux::cgroup::Cgroup;
use crate::linux::dirs;
use crate::linux::placement::scope::{Bus, Manager, SLICE};
use crate::policy::Settings;

/// Every scope is empty for a moment at either end of its life.
const SECOND_LOOK: Duration = Duration::from_secs(2);

/// Each name comes with its inode, as a name may be used again.
fn empty_scopes(bus: Bus) -> Result<BTreeSet<(String, u64)>> {
    let slice = bus.top()?.join(SLICE);
    let what = || format!("cannot list {}", plain(slice.display()));
    let entries = match std::fs::read_dir(&slice) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(BTreeSet::new()),
        entries => entries.context(what)?,
    };
    let mut found = BTreeSet::new();
    for entry in entries {
        let entry = entry.context(what)?;
        let name = entry.file_name().to_string_lossy().into_owned();
        // One that cannot be read has just gone.
        let facts = || Cgroup::open(&entry.path()).ok()?.events().ok()?.facts().ok();
        let is_ours = name.starts_with("jobpen-") && name.ends_with(".scope");
        if is_ours && facts().is_some_and(|facts| !facts.populated) {
            found.insert((name, entry.ino()));
        }
    }
    Ok(found)
}

pub struct Scopes {
    bus: Bus,
    manager: Manager,
    /// Notified when a keeper did not get the scope that was asked for.
    move_failed: Notify,
}

impl Scopes {
    pub async fn connect(bus: Bus) -> Result<Self> {
        Ok(Self { bus, manager: Manager::connect(bus).await?, move_failed: Notify::new() })
    }

    pub fn bus(&self) -> Bus {
        self.bus
    }

    pub async fn move_keeper(&self, scope: &ScopeMove, keeper: Pid) -> Result<()> {
        scope.perform(&self.manager, keeper, || self.move_failed.notify_one()).await
    }

    /// systemd takes the move of a dying process for a success, and then never collects the scope:
    /// a cgroup that was never populated never says that it has become empty. This looks for such
    /// scopes once for what the last agent left, and again after each move that failed.
    pub async fn keep_stopping_empty(self: Rc<Self>) {
        loop {
            self.stop_empty().await.unwrap_or_else(|error| tracing::warn!("{error}"));
            self.move_failed.notified().await;
        }
    }

    async fn stop_empty(&self) -> Result<()> {
        let bus = self.bus;
        let before = on_thread(move || empty_scopes(bus)).await??;
        if before.is_empty() {
            return Ok(());
        }
        tokio::time::sleep(SECOND_LOOK).await;
        for (unit, _) in on_thread(move || empty_scopes(bus)).await??.intersection(&before) {
            self.manager.stop_unit(unit).await?;
            tracing::info!("stopped {}, whose keeper died before it got there", plain(unit));
        }
        Ok(())
    }

    async fn limit_slice(&self, limit: Option<Size>) -> Result<()> {
        // The limit outlives the agent. Only one that an agent set is lifted, never an administrator's.
        let mark = dirs::runtime()?.join("slice-is-limited");
        match limit {
            None if !mark.exists() => Ok(()),
            None => self.manager.limit_slice(None).await.and_then(|()| dirs::remove_file(&mark)),
            Some(_) => {
                std::fs::write(&mark, "").context(|| "cannot write in the runtime directory")?;
                self.manager.limit_slice(limit).await
            }
        }
    }
}

/// Makes `RESERVED_MEMORY` a limit on all jobs together. Call it when the configuration is read.
pub async fn reserve_memory(scopes: Option<&Scopes>, settings: &Settings) {
    let limit = (settings.reserved_memory > Size(0)).then(|| settings.capacity.memory());
    let limit_all = async {
        match (scopes, limit) {
            (Some(scopes), limit) => scopes.limit_slice(limit).await,
            (None, Some(_)) => fail!("set memory.max on the cgroup that holds them"),
            (None, None) => Ok(()),
        }
    };
    if let Err(error) = limit_all.await {
        tracing::warn!("RESERVED_MEMORY bounds each job, but not all of them together: {error}");
    }
}
