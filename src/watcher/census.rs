//! Finds in `/proc` the processes of a job whose births were not heard.

use std::collections::HashMap;

use super::connector::Clock;
use super::procs::{self, Sighting};
use super::tree::Tree;

/// So that a job which forks without end cannot keep the watcher here.
const MAX_LATECOMERS: usize = 10_000;

/// Every process on the machine, by its parent.
pub struct Families(HashMap<i32, Vec<Sighting>>);

impl Families {
    pub fn read(clock: Clock) -> Self {
        let mut children: HashMap<i32, Vec<_>> = HashMap::new();
        for found in procs::everyone(clock) {
            children.entry(found.parent).or_default().push(found);
        }
        Self(children)
    }
}

/// The search for one job, whose keeper is in the tree already.
pub struct Census<'a, K> {
    pub tree: &'a mut Tree<K>,
    pub job: K,
    pub keeper: i32,
    pub clock: Clock,
}

impl<K: Copy + Eq> Census<'_, K> {
    /// Adds `pids`, which need not descend from the keeper.
    pub fn add_listed(self, pids: &[i32]) {
        for found in pids.iter().filter_map(|pid| procs::sight(*pid, self.clock)) {
            self.tree.add_found(self.job, found, true);
        }
        self.add_latecomers(pids);
    }

    pub fn add_descendants(self, families: &mut Families) {
        let (mut parents, mut listed) = (vec![self.keeper], Vec::new());
        while let Some(parent) = parents.pop() {
            for found in families.0.remove(&parent).unwrap_or_default() {
                self.tree.add_found(self.job, found, parent == self.keeper);
                parents.push(found.pid);
                listed.push(found.pid);
            }
        }
        self.add_latecomers(&listed);
    }

    /// A process that was born after the list was made, but before its parent was added, is in no
    /// list and no event. The keeper is asked last, as it inherits the orphans.
    fn add_latecomers(self, listed: &[i32]) {
        let Self { tree, job, keeper, clock } = self;
        let (mut parents, mut room) = ([&[keeper], listed].concat(), MAX_LATECOMERS);
        while let Some(parent) = parents.pop() {
            if tree.job_of(parent) != Some(job) {
                continue;
            }
            let mut children = procs::children(parent);
            children.retain(|child| tree.job_of(*child).is_none());
            children.truncate(room);
            room -= children.len();
            let sighted = children.into_iter().filter_map(|child| procs::sight(child, clock));
            for found in sighted.filter(|found| [parent, keeper].contains(&found.parent)) {
                tree.add_found(job, found, found.parent == keeper);
                parents.push(found.pid);
            }
        }
    }
}
