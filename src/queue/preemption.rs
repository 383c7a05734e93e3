//! Which running jobs make room for a waiting job of higher rank.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::Scheduler;
use super::run::{Rank, Retirement};
use crate::job::{Cause, JobId, Resources};

/// Candidates are taken in this order, which is that of the least harm.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    /// `None` for a job that is being stopped anyway.
    rank: Option<Rank>,
    /// One that is retiring already goes first, so that the choice does not wander.
    is_undisturbed: bool,
    room: Resources,
    /// The youngest has the least work to lose.
    running_since: Reverse<u64>,
    id: Reverse<JobId>,
    slot: u32,
}

/// The running jobs that no waiting job has claimed yet.
pub struct Candidates {
    jobs: VecDeque<Candidate>,
    /// What is free, or will be, beyond the claims so far; and what the node is over its capacity.
    spare: Resources,
    excess: Resources,
}

pub struct Offer {
    jobs: Vec<Candidate>,
    /// What is free once they have gone.
    pub room: Resources,
}

impl Offer {
    pub fn lowest_slot(&self) -> Option<u32> {
        self.jobs.iter().map(|job| job.slot).min()
    }
}

impl Candidates {
    /// The jobs that would have to go, or `None` if all of lower rank are not enough.
    pub fn offer(&mut self, request: Resources, rank: Rank) -> Option<Offer> {
        let (mut offer, needed) =
            (Offer { jobs: Vec::new(), room: self.spare }, request + self.excess);
        while !offer.room.holds(needed) {
            let Some(next) = self.take(needed - offer.room, rank) else {
                self.decline(offer);
                return None;
            };
            offer.room = offer.room + next.room;
            offer.jobs.push(next);
        }
        // A large job that was taken late may make smaller ones needless.
        for at in (0..offer.jobs.len()).rev() {
            if (offer.room - offer.jobs[at].room).holds(needed) {
                let spared = offer.jobs.remove(at);
                offer.room = offer.room - spared.room;
                self.put_back(spared);
            }
        }
        offer.room = offer.room - self.excess;
        Some(offer)
    }

    /// Of the first class of jobs: the smallest that covers `short`, or else the most useful.
    fn take(&mut self, short: Resources, below: Rank) -> Option<Candidate> {
        let first = *self.jobs.front().filter(|first| first.rank < Some(below))?;
        let class = |job: &Candidate| (job.rank, job.is_undisturbed);
        let peers = self.jobs.partition_point(|job| class(job) == class(&first));
        let part = |has: u64, wanted: u64| has.min(wanted) as f64 / wanted.max(1) as f64;
        let worth = |job: &Candidate| {
            Rank(
                part(job.room.millicpus, short.millicpus) + part(job.room.memory.0, short.memory.0),
            )
        };
        let mut all = self.jobs.range(..peers).enumerate();
        let best = match self.jobs[peers - 1].room == first.room {
            true => all.next(),
            false => all.min_by_key(|(_, job)| Reverse(worth(job))),
        };
        self.jobs.remove(best?.0)
    }

    fn put_back(&mut self, job: Candidate) {
        self.jobs.insert(self.jobs.partition_point(|other| *other < job), job);
    }

    pub fn decline(&mut self, offer: Offer) {
        offer.jobs.into_iter().rev().for_each(|job| self.put_back(job));
    }

    pub fn accept(&mut self, offer: Offer, request: Resources) -> Vec<JobId> {
        (self.spare, self.excess) = (offer.room - request, Resources::default());
        offer.jobs.iter().map(|job| job.id.0).collect()
    }
}

impl Scheduler {
    pub(super) fn candidates(&self) -> Candidates {
        let candidate = |&(rank, id): &(Rank, JobId)| {
            let (entry, run) = (self.jobs.get(&id)?, self.run(id)?);
            let is_retiring = run.displaced_by.is_some()
                || run.evicted.is_some()
                || run.retirement == Retirement::Found(Cause::Preempted);
            // Nobody can say when a stuck job's room will be free.
            (!run.status.stuck).then(|| Candidate {
                rank: (!run.status.is_stopping()).then_some(rank),
                is_undisturbed: !is_retiring,
                room: entry.job.request(),
                running_since: Reverse(run.began().0),
                id: Reverse(id),
                slot: run.slot,
            })
        };
        let mut jobs: Vec<_> = self.occupancy.jobs.iter().filter_map(candidate).collect();
        jobs.sort_unstable();
        let excess = self.occupancy.used - self.settings().capacity;
        Candidates { jobs: jobs.into(), spare: self.room(), excess }
    }

    /// Puts a finished plan in force.
    pub(super) fn displace(&mut self, claims: BTreeMap<JobId, Vec<JobId>>) {
        let mut by = BTreeMap::new();
        for (waiting, leaving) in &claims {
            by.extend(leaving.iter().map(|job| (*job, *waiting)));
        }
        let displaced: BTreeSet<JobId> = by.keys().copied().collect();
        for id in displaced.union(&self.displaced) {
            let Some(run) = self.jobs.get_mut(id).and_then(|entry| entry.run.as_mut()) else {
                continue;
            };
            let before = std::mem::replace(&mut run.displaced_by, by.get(id).copied());
            if before.is_some() != run.displaced_by.is_some() {
                self.to_review.insert((run.is_costly, *id));
            }
        }
        (self.claims, self.displaced) = (claims, displaced);
        let postponed = std::mem::take(&mut self.to_review_after_plan);
        self.to_review.extend(postponed.into_iter().map(|id| (false, id)));
    }
}
