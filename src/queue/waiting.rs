//! The jobs that have not started.

use std::collections::{BTreeSet, HashMap};

use super::counts::Counts;
use super::order::{QueueOrder, QueuePosition};
use super::rank::{Rank, RankedJob};
use crate::job::JobId;

#[derive(Default)]
pub struct WaitingJobs {
    jobs: HashMap<JobId, RankedJob>,
    order: QueueOrder,
    by_uid: Counts<u32>,
    /// Jobs that lack only resources. They are not evaluated again until they fit, or until
    /// [`Self::reconsider_all`].
    eligible: BTreeSet<JobId>,
}

impl WaitingJobs {
    pub fn insert(&mut self, job: RankedJob) -> QueuePosition {
        let position = self.order.insert(&job);
        self.by_uid.add(job.ad.owner.uid);
        self.jobs.insert(job.ad.id, job);
        position
    }

    /// Gives the job, and its position unless it was set aside.
    pub fn remove(&mut self, id: JobId) -> Option<(RankedJob, Option<QueuePosition>)> {
        let job = self.jobs.remove(&id)?;
        let position = self.order.remove(&job);
        self.by_uid.remove(&job.ad.owner.uid);
        self.eligible.remove(&id);
        Some((job, position))
    }

    pub fn get(&self, id: JobId) -> Option<&RankedJob> {
        self.jobs.get(&id)
    }

    /// In no particular order.
    pub fn iter(&self) -> impl Iterator<Item = &RankedJob> {
        self.jobs.values()
    }

    pub fn is_empty(&self) -> bool {
        self.jobs.is_empty()
    }

    pub fn count_of_user(&self, uid: u32) -> usize {
        self.by_uid.get(&uid)
    }

    /// The first job in line after `last`, or with `None`, the first of all.
    pub fn next(&self, last: Option<QueuePosition>) -> Option<QueuePosition> {
        self.order.next(last)
    }

    /// A job whose rank changes is back in line, if it was set aside.
    pub fn set_rank(&mut self, id: JobId, rank: Rank) {
        if let Some(job) = self.jobs.get_mut(&id).filter(|job| job.rank != rank) {
            self.order.remove(job);
            job.rank = rank;
            self.order.insert(job);
        }
    }

    /// Skips a job until it is reconsidered.
    pub fn set_aside(&mut self, position: QueuePosition) {
        self.order.set_aside(position);
    }

    pub fn mark_flapping_reported(&mut self, id: JobId) {
        if let Some(job) = self.jobs.get_mut(&id) {
            job.flapping.report_once();
        }
    }

    pub fn mark_eligible(&mut self, id: JobId) {
        self.eligible.insert(id);
    }

    pub fn is_eligible(&self, id: JobId) -> bool {
        self.eligible.contains(&id)
    }

    /// Forgets which jobs may start and which may not, as the rules or the readings have changed.
    pub fn reconsider_all(&mut self) {
        self.eligible.clear();
        self.order.restore_all();
    }

    /// For when a job has ended. Only the first few that were set aside get another look, so that
    /// an end costs little however long the queue is. The others wait for the next poll.
    pub fn reconsider_a_few(&mut self) {
        self.order.restore_first(16);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::queue::fixtures::{UID, id, job, ranked};

    #[test]
    fn a_new_rank_puts_a_job_back_in_line() {
        let mut waiting = WaitingJobs::default();
        let [_, second] = [1, 2].map(|number| waiting.insert(ranked(job(number, &[]), 0.0)));
        waiting.set_aside(second);
        waiting.set_rank(id(2), Rank(0.0));
        assert!(waiting.next(waiting.next(None)).is_none());
        waiting.set_rank(id(2), Rank(1.0));
        assert_eq!(waiting.next(None).unwrap().job(), id(2));
    }

    #[test]
    fn nothing_is_remembered_of_a_job_that_has_left() {
        let mut waiting = WaitingJobs::default();
        waiting.insert(ranked(job(1, &[]), 0.0));
        waiting.mark_eligible(id(1));
        assert!(waiting.is_eligible(id(1)) && waiting.count_of_user(UID) == 1);
        waiting.remove(id(1)).unwrap();
        assert!(!waiting.is_eligible(id(1)) && waiting.count_of_user(UID) == 0);
        assert!(waiting.is_empty() && waiting.next(None).is_none());
    }
}
