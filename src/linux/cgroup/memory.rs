//! The counts of memory events, and what they tell of whose limit caused an OOM kill.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::directory::{Directory, keyed};
use crate::job::{OomScope, OutOfMemory, Size};

#[derive(Debug, Clone, Copy)]
pub struct MemoryCounts {
    /// Times that a `memory.high` was crossed.
    pub high: u64,
    limit_hit: u64,
    killed: u64,
}

impl MemoryCounts {
    pub(super) fn from_text(text: &str) -> Self {
        let count = |key| keyed(text, key).unwrap_or(0);
        Self { high: count("high"), limit_hit: count("oom"), killed: count("oom_kill") }
    }

    /// The counts of one cgroup, without those beneath it.
    pub(super) fn local(directory: &Directory) -> Option<Self> {
        directory.read("memory.events.local").ok().map(|text| Self::from_text(&text))
    }
}

/// How often each cgroup above a job had hit its limit, by how many levels up it is.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct OomCounts(BTreeMap<usize, u64>);

impl OomCounts {
    pub(super) fn above(job: &Directory) -> Self {
        let counts = ancestors(job).map(|(level, _, counts)| (level, counts.limit_hit));
        Self(counts.filter(|(_, count)| *count > 0).collect())
    }

    /// The nearest cgroup above `job` that has hit its limit since these counts were taken.
    fn first_risen(&self, job: &Directory) -> Option<Directory> {
        ancestors(job)
            .find(|(level, _, now)| now.limit_hit > self.0.get(level).copied().unwrap_or(0))
            .map(|(_, directory, _)| directory)
    }
}

/// Each cgroup above `job` that has the memory controller, with how many levels up it is.
fn ancestors(job: &Directory) -> impl Iterator<Item = (usize, Directory, MemoryCounts)> {
    job.path().ancestors().enumerate().skip(1).map_while(|(level, path)| {
        let directory = Directory::open(path).ok()?;
        let counts = MemoryCounts::local(&directory)?;
        Some((level, directory, counts))
    })
}

pub fn out_of_memory(
    job: &Directory,
    tree: MemoryCounts,
    before: &OomCounts,
) -> Option<OutOfMemory> {
    if tree.killed == 0 {
        return None;
    }
    let local = MemoryCounts::local(job)?;
    let limit = |directory: &Directory| directory.number("memory.max").map(Size);
    if local.limit_hit > 0 {
        return Some(OutOfMemory { scope: OomScope::Job, limit_bytes: limit(job), cgroup: None });
    }
    if local.killed == 0 && tree.limit_hit > 0 {
        // The job set this limit on a cgroup of its own, and the rest of it may go on.
        return None;
    }
    Some(match before.first_risen(job) {
        Some(parent) => OutOfMemory {
            scope: OomScope::Parent,
            limit_bytes: limit(&parent),
            cgroup: Some(parent.to_string()),
        },
        None => OutOfMemory {
            scope: OomScope::Node,
            limit_bytes: nix::sys::sysinfo::sysinfo().ok().map(|info| Size(info.ram_total())),
            cgroup: None,
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_that_was_hit_since_the_start_is_blamed() {
        let parent = tempfile::tempdir().unwrap();
        let job = Directory::open(parent.path()).unwrap().create("job").unwrap();
        let text = |limit_hit, killed| format!("oom {limit_hit}\noom_kill {killed}\n");
        let set = |path: &std::path::Path, limit_hit, killed| {
            std::fs::write(path.join("memory.events.local"), text(limit_hit, killed)).unwrap();
        };
        set(parent.path(), 3, 0);
        set(job.path(), 0, 0);
        let before = OomCounts::above(&job);
        let blamed = |limit_hit, killed| {
            let tree = MemoryCounts::from_text(&text(limit_hit, killed));
            out_of_memory(&job, tree, &before).map(|oom| oom.scope)
        };
        assert_eq!((blamed(0, 0), blamed(1, 1)), (None, None));
        set(job.path(), 0, 1);
        assert_eq!(blamed(0, 1), Some(OomScope::Node));
        set(parent.path(), 4, 0);
        assert_eq!(blamed(0, 1), Some(OomScope::Parent));
        set(job.path(), 1, 1);
        assert_eq!(blamed(1, 1), Some(OomScope::Job));
    }
}
