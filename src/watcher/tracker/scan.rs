//! Finds in `/proc` the processes of a job whose forks were not seen.

use std::collections::HashMap;

use super::procs::{self, ProcSnapshot};
use super::tree::ProcessTree;
use crate::linux::process_events::EventClock;

/// So that a job which forks without end cannot make a scan endless.
const MAX_UNLISTED: usize = 10_000;

/// Every process on the machine, by its parent.
pub struct ProcessTable(HashMap<i32, Vec<ProcSnapshot>>);

impl ProcessTable {
    pub fn read(clock: EventClock) -> Self {
        let mut children: HashMap<i32, Vec<_>> = HashMap::new();
        for found in procs::snapshot_all(clock) {
            children.entry(found.parent).or_default().push(found);
        }
        Self(children)
    }
}

/// The search for one job, whose keeper is in the tree already.
pub struct JobScan<'a, K> {
    tree: &'a mut ProcessTree<K>,
    job: K,
    keeper: i32,
    clock: EventClock,
}

impl<'a, K: Copy + Eq> JobScan<'a, K> {
    pub fn new(tree: &'a mut ProcessTree<K>, job: K, keeper: i32, clock: EventClock) -> Self {
        Self { tree, job, keeper, clock }
    }

    /// Adds `pids`, which need not descend from the keeper.
    pub fn add_listed(self, pids: &[i32]) {
        for found in pids.iter().filter_map(|pid| procs::snapshot(*pid, self.clock)) {
            self.tree.add_found(self.job, found, true);
        }
        self.add_unlisted(pids);
    }

    pub fn add_descendants(self, table: &mut ProcessTable) {
        let (mut parents, mut listed) = (vec![self.keeper], Vec::new());
        while let Some(parent) = parents.pop() {
            for found in table.0.remove(&parent).unwrap_or_default() {
                self.tree.add_found(self.job, found, parent == self.keeper);
                parents.push(found.pid);
                listed.push(found.pid);
            }
        }
        self.add_unlisted(&listed);
    }

    /// A process that was forked after the list was made, but before its parent was added, is in no
    /// list and no event. The keeper's children are read last, as it inherits the orphans.
    fn add_unlisted(self, listed: &[i32]) {
        let Self { tree, job, keeper, clock } = self;
        let (mut parents, mut allowed) = ([&[keeper], listed].concat(), MAX_UNLISTED);
        while let Some(parent) = parents.pop() {
            if tree.job_of(parent) != Some(job) {
                continue;
            }
            let mut children = procs::children(parent);
            children.retain(|child| tree.job_of(*child).is_none());
            children.truncate(allowed);
            allowed -= children.len();
            let snapshots = children.into_iter().filter_map(|child| procs::snapshot(child, clock));
            for found in snapshots.filter(|found| [parent, keeper].contains(&found.parent)) {
                tree.add_found(job, found, found.parent == keeper);
                parents.push(found.pid);
            }
        }
    }
}
