//! Scopes that systemd would never collect.
//!
//! It takes the move of a dying process for a success. The scope then stays for good, as a cgroup
//! that was never populated never says that it has become empty.

use std::collections::BTreeSet;
use std::os::unix::fs::DirEntryExt;
use std::rc::Rc;
use std::time::Duration;

use super::{Agent, aside};
use crate::error::{Context, Result};
use crate::job::plain;
use crate::linux::cgroup::Cgroup;
use crate::linux::placement::Placement;
use crate::linux::placement::scope::{Bus, Manager, SLICE};

/// Every scope is empty for a moment at either end of its life.
const SECOND_LOOK: Duration = Duration::from_secs(2);

/// Each comes with its inode, as a name may be used again.
fn find(bus: Bus) -> Result<BTreeSet<(String, u64)>> {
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

async fn stop_all(manager: &Manager, bus: Bus) -> Result<()> {
    let before = aside(move || find(bus)).await??;
    if before.is_empty() {
        return Ok(());
    }
    tokio::time::sleep(SECOND_LOOK).await;
    for (unit, _) in aside(move || find(bus)).await??.intersection(&before) {
        manager.stop_unit(unit).await?;
        tracing::info!("stopped {}, whose keeper died before it got there", plain(unit));
    }
    Ok(())
}

impl Agent {
    /// Looks at the start, for what the last agent left, and after each scope that was not made.
    pub(super) async fn stop_empty_scopes(self: Rc<Self>) {
        let (Placement::Scope(bus), Some(manager)) = (&self.placement, &self.manager) else {
            return;
        };
        loop {
            stop_all(manager, *bus).await.unwrap_or_else(|error| tracing::warn!("{error}"));
            self.scope_failed.notified().await;
        }
    }
}
