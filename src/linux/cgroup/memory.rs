//! Whose memory ran out.

use std::collections::BTreeMap;

use nix::fcntl::OFlag;
use serde::{Deserialize, Serialize};

use super::{Cgroup, Events, keyed};
use crate::error::Result;
use crate::job::{OomScope, OutOfMemory, Size};

/// How often each cgroup above a job had hit its limit, by how many levels up it is.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct OomCounts(BTreeMap<usize, u64>);

#[derive(Debug, Clone, Copy)]
pub struct MemoryCounts {
    /// Times that the tree crossed a `memory.high`.
    pub high: u64,
    limit_hit: u64,
    killed: u64,
}

impl MemoryCounts {
    fn from_text(text: &str) -> Self {
        let count = |key| keyed(text, key).unwrap_or(0);
        Self { high: count("high"), limit_hit: count("oom"), killed: count("oom_kill") }
    }
}

impl Events {
    pub fn memory_counts(&self) -> Result<MemoryCounts> {
        Ok(MemoryCounts::from_text(&self.text()?))
    }
}

impl Cgroup {
    /// `None` without the memory controller.
    pub fn memory_events(&self) -> Option<Events> {
        self.open_file("memory.events", OFlag::O_RDONLY).ok().map(Events)
    }

    /// The counts of this directory alone, without those beneath it.
    pub fn local_memory_counts(&self) -> Option<MemoryCounts> {
        self.read("memory.events.local").ok().map(|text| MemoryCounts::from_text(&text))
    }

    /// Blocks while the kernel pushes up to `bytes` out. Falling short is usual, and no error.
    pub fn reclaim(&self, bytes: u64) -> std::io::Result<()> {
        match self.try_write("memory.reclaim", &bytes.to_string()) {
            Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => Ok(()),
            other => other,
        }
    }

    fn ancestors(&self) -> impl Iterator<Item = (usize, Self, MemoryCounts)> {
        self.path.ancestors().enumerate().skip(1).map_while(|(level, path)| {
            let cgroup = Self::open(path).ok()?;
            let counts = cgroup.local_memory_counts()?;
            Some((level, cgroup, counts))
        })
    }

    pub fn oom_counts_above(&self) -> OomCounts {
        let counts = self.ancestors().map(|(level, _, counts)| (level, counts.limit_hit));
        OomCounts(counts.filter(|(_, count)| *count > 0).collect())
    }

    /// Says whose limit made the kernel kill in this tree, if it has.
    pub fn out_of_memory(&self, tree: MemoryCounts, before: &OomCounts) -> Option<OutOfMemory> {
        if tree.killed == 0 {
            return None;
        }
        let local = self.local_memory_counts()?;
        let limit = |cgroup: &Self| cgroup.number("memory.max").map(Size);
        if local.limit_hit > 0 {
            return Some(OutOfMemory {
                scope: OomScope::Job,
                limit_bytes: limit(self),
                cgroup: None,
            });
        }
        if local.killed == 0 && tree.limit_hit > 0 {
            // A limit that the job set on a part of itself is the job's own business.
            return None;
        }
        let parent = self.ancestors().find(|(level, _, counts)| {
            counts.limit_hit > before.0.get(level).copied().unwrap_or(0)
        });
        Some(match parent {
            Some((_, parent, _)) => OutOfMemory {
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
}
