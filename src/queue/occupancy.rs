//! Which slots and how much room the running jobs take.

use std::collections::BTreeSet;

use super::run::Rank;
use crate::job::{JobId, Resources};

#[derive(Default)]
pub struct Occupancy {
    pub used: Resources,
    /// Lowest rank first.
    pub jobs: BTreeSet<(Rank, JobId)>,
    /// The free numbers below `last_slot`.
    gaps: BTreeSet<u32>,
    last_slot: u32,
}

impl Occupancy {
    /// A stored slot number above this is taken to be damaged.
    const MAX_SLOT: u32 = 1 << 20;

    pub fn lowest_free_slot(&self) -> u32 {
        self.gaps.first().copied().unwrap_or(self.last_slot + 1)
    }

    pub fn last_slot(&self) -> u32 {
        self.last_slot
    }

    /// Takes the slot `wanted`, or the lowest free one if it cannot be had.
    pub fn enter(&mut self, job: JobId, rank: Rank, room: Resources, wanted: u32) -> u32 {
        let is_free =
            self.gaps.contains(&wanted) || (self.last_slot + 1..=Self::MAX_SLOT).contains(&wanted);
        let slot = if is_free { wanted } else { self.lowest_free_slot() };
        self.gaps.remove(&slot);
        self.gaps.extend(self.last_slot + 1..slot);
        self.last_slot = self.last_slot.max(slot);
        self.used = self.used + room;
        self.jobs.insert((rank, job));
        slot
    }

    pub fn leave(&mut self, job: JobId, rank: Rank, room: Resources, slot: u32) {
        self.gaps.insert(slot);
        while self.gaps.remove(&self.last_slot) {
            self.last_slot -= 1;
        }
        self.used = self.used - room;
        self.jobs.remove(&(rank, job));
    }
}
