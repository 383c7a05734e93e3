//! Which running jobs are being preempted, and for which waiting jobs.

use std::collections::BTreeMap;

use crate::job::JobId;

#[derive(Default)]
pub struct Reservations {
    /// For each waiting job that has resources reserved, the running jobs that must go first.
    victims: BTreeMap<JobId, Vec<JobId>>,
    /// The reverse: for each of those running jobs, the job that gets its resources.
    preemptors: BTreeMap<JobId, JobId>,
}

impl Reservations {
    pub fn reserve(&mut self, waiting: JobId, victims: Vec<JobId>) {
        self.preemptors.extend(victims.iter().map(|victim| (*victim, waiting)));
        self.victims.insert(waiting, victims);
    }

    pub fn is_empty(&self) -> bool {
        self.victims.is_empty()
    }

    pub fn victims_of(&self, waiting: JobId) -> &[JobId] {
        self.victims.get(&waiting).map_or(&[], Vec::as_slice)
    }

    pub fn preemptor_of(&self, running: JobId) -> Option<JobId> {
        self.preemptors.get(&running).copied()
    }

    /// The job has ended, and its next attempt is nobody's victim.
    pub fn forget_victim(&mut self, id: JobId) {
        self.preemptors.remove(&id);
    }

    /// The jobs that are victims in this and not in `other`.
    pub fn victims_not_in(&self, other: &Self) -> impl Iterator<Item = JobId> {
        self.preemptors.keys().copied().filter(|id| !other.preemptors.contains_key(id))
    }
}
