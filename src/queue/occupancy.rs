//! Which slots and how much of each resource the running jobs take.

use std::collections::BTreeSet;

use crate::job::Resources;

/// A stored slot number above this is taken to be damaged.
const MAX_SLOT: u32 = 1 << 20;

pub struct Occupancy {
    capacity: Resources,
    used: Resources,
    /// `capacity` less `used`. It is kept, as admission reads it for every waiting job.
    free: Resources,
    /// The free numbers below `last_slot`.
    gaps: BTreeSet<u32>,
    last_slot: u32,
}

impl Occupancy {
    pub fn new(capacity: &Resources) -> Self {
        Self {
            capacity: capacity.clone(),
            used: Resources::default(),
            free: capacity.clone(),
            gaps: BTreeSet::new(),
            last_slot: 0,
        }
    }

    pub fn set_capacity(&mut self, capacity: &Resources) {
        self.capacity = capacity.clone();
        self.free = capacity.minus(&self.used);
    }

    pub fn free(&self) -> &Resources {
        &self.free
    }

    /// What the jobs have beyond the capacity, as after a reload that lowered it.
    pub fn excess(&self) -> Resources {
        self.used.minus(&self.capacity)
    }

    pub fn lowest_free_slot(&self) -> u32 {
        self.gaps.first().copied().unwrap_or(self.last_slot + 1)
    }

    pub fn last_slot(&self) -> u32 {
        self.last_slot
    }

    /// Takes the slot `wanted`, or the lowest free one if that is in use, and gives its number.
    pub fn take(&mut self, wanted: u32, request: &Resources) -> u32 {
        let is_free =
            self.gaps.contains(&wanted) || (self.last_slot + 1..=MAX_SLOT).contains(&wanted);
        let slot = if is_free { wanted } else { self.lowest_free_slot() };
        self.gaps.remove(&slot);
        self.gaps.extend(self.last_slot + 1..slot);
        self.last_slot = self.last_slot.max(slot);
        self.used += request;
        self.free -= request;
        slot
    }

    pub fn release(&mut self, slot: u32, request: &Resources) {
        self.gaps.insert(slot);
        while self.gaps.remove(&self.last_slot) {
            self.last_slot -= 1;
        }
        self.used -= request;
        self.free = self.capacity.minus(&self.used);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::queue::fixtures::cpus;

    #[test]
    fn a_slot_that_is_taken_or_absurd_gives_way_to_the_lowest_free_one() {
        let (mut occupancy, one) = (Occupancy::new(&cpus(4.0)), cpus(1.0));
        assert_eq!([3, 3, 0, u32::MAX].map(|wanted| occupancy.take(wanted, &one)), [3, 1, 2, 4]);
        [3, 4].into_iter().for_each(|slot| occupancy.release(slot, &one));
        assert_eq!((occupancy.last_slot(), occupancy.lowest_free_slot()), (2, 3));
    }

    #[test]
    fn nothing_is_free_until_the_excess_has_gone() {
        let mut occupancy = Occupancy::new(&cpus(4.0));
        occupancy.take(1, &cpus(1.0));
        occupancy.take(2, &cpus(3.0));
        occupancy.set_capacity(&cpus(2.0));
        occupancy.release(1, &cpus(1.0));
        assert_eq!((occupancy.free(), occupancy.excess()), (&cpus(0.0), cpus(1.0)));
        occupancy.release(2, &cpus(3.0));
        assert_eq!((occupancy.free(), occupancy.excess()), (&cpus(2.0), cpus(0.0)));
    }
}
