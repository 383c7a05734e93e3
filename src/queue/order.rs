//! The order in which waiting jobs are considered: highest rank first, then lowest id.
//!
//! No other file knows this rule. They only compare positions, and ask for the next one.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Bound::{Excluded, Unbounded};

use super::rank::{Rank, RankedJob};
use crate::job::JobId;

/// A lower one is considered sooner.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueuePosition(Reverse<Rank>, JobId);

impl QueuePosition {
    fn of(job: &RankedJob) -> Self {
        Self(Reverse(job.rank), job.ad.id)
    }

    pub fn job(self) -> JobId {
        self.1
    }
}

/// Each waiting job is either in line or set aside.
#[derive(Default)]
pub struct QueueOrder {
    in_line: BTreeSet<QueuePosition>,
    /// Jobs that were found unable to start. They are skipped, so they delay no other job.
    set_aside: BTreeSet<QueuePosition>,
}

impl QueueOrder {
    pub fn insert(&mut self, job: &RankedJob) -> QueuePosition {
        let position = QueuePosition::of(job);
        self.in_line.insert(position);
        position
    }

    /// Gives the job's position, unless it was set aside.
    pub fn remove(&mut self, job: &RankedJob) -> Option<QueuePosition> {
        let position = QueuePosition::of(job);
        self.set_aside.remove(&position);
        self.in_line.take(&position)
    }

    /// The first job in line after `last`, or with `None`, the first of all.
    pub fn next(&self, last: Option<QueuePosition>) -> Option<QueuePosition> {
        self.in_line.range((last.map_or(Unbounded, Excluded), Unbounded)).next().copied()
    }

    pub fn set_aside(&mut self, position: QueuePosition) {
        self.set_aside.extend(self.in_line.take(&position));
    }

    /// Puts the first `count` jobs that were set aside back in line.
    pub fn restore_first(&mut self, count: usize) {
        self.in_line.extend(std::iter::from_fn(|| self.set_aside.pop_first()).take(count));
    }

    pub fn restore_all(&mut self) {
        self.in_line.extend(std::mem::take(&mut self.set_aside));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::queue::fixtures::{id, job, ranked};

    fn in_line(order: &QueueOrder) -> Vec<JobId> {
        let positions = std::iter::successors(order.next(None), |last| order.next(Some(*last)));
        positions.map(QueuePosition::job).collect()
    }

    #[test]
    fn jobs_go_by_rank_then_by_id_and_keep_their_positions_while_set_aside() {
        let mut order = QueueOrder::default();
        let jobs = [(1, -0.0), (2, 0.0), (3, 5.0), (4, -1.0)];
        let jobs = jobs.map(|(number, rank)| ranked(job(number, &[]), rank));
        let positions = jobs.each_ref().map(|job| order.insert(job));
        assert_eq!(in_line(&order), [3, 1, 2, 4].map(id));

        positions[..3].iter().for_each(|position| order.set_aside(*position));
        order.restore_first(1);
        assert_eq!(in_line(&order), [3, 4].map(id));
        assert_eq!((order.remove(&jobs[1]), order.remove(&jobs[2])), (None, Some(positions[2])));
        order.restore_all();
        assert_eq!(in_line(&order), [1, 4].map(id));
    }
}
