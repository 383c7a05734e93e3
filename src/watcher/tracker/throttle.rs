//! Keeps the cost of watching low, though the kernel sends the events of the whole machine.
//!
//! The queue is read in batches with rests between them, and the kernel is told to drop the events
//! of *foreign* processes, those of no job, that fork a lot.

use std::collections::HashMap;

use crate::job::{Moment, Span};
use crate::linux::process_events::EventFilter;

/// Events between two reviews of the filter. Attaching one is slow, so a short job gets none.
const REVIEW_EVERY: u32 = 256;
/// Forks between two reviews that make a foreign process worth muting.
const BUSY_FORKS: u32 = 16;
/// How long after its last event a job counts as idle.
const IDLE_AFTER: Span = Span::from_millis(250);

/// The usual time between two reads of a busy queue.
const LONG_REST: Span = Span::from_millis(50);
/// The same, while names are being read from `/proc`.
const SHORT_REST: Span = Span::from_millis(4);

/// Up to `BURST` wake-ups in a row that need no rest. One is earned back in each `LONG_REST`.
#[derive(Default)]
struct WakeBudget<const BURST: u64> {
    earned_back_at: Moment,
}

impl<const BURST: u64> WakeBudget<BURST> {
    fn credit() -> Span {
        Span::from_micros(LONG_REST.micros() * BURST)
    }

    fn spend(&mut self, now: Moment) {
        self.earned_back_at = self.earned_back_at.clamp(now, now + Self::credit()) + LONG_REST;
    }

    fn allows(&self, now: Moment) -> bool {
        self.earned_back_at - now < Self::credit()
    }
}

#[derive(Default)]
pub struct Throttle {
    /// The muted parents are in the order in which they were added.
    filter: EventFilter,
    /// Whether there have been enough events to pay for attaching a filter.
    is_filter_worthwhile: bool,
    events_since_review: u32,
    foreign_forks: HashMap<i32, u32>,
    last_job_event: Option<Moment>,
    idle_wakes: WakeBudget<16>,
    busy_wakes: WakeBudget<200>,
}

impl Throttle {
    /// The filter that the kernel should have. `None` while any will do.
    pub fn wanted_filter(&self) -> Option<&EventFilter> {
        self.is_filter_worthwhile.then_some(&self.filter)
    }

    /// Wants no filter until the next review.
    pub fn postpone_filter(&mut self) {
        self.is_filter_worthwhile = false;
    }

    pub fn count_job_event(&mut self, at: Moment) {
        self.events_since_review = self.events_since_review.saturating_add(1);
        self.last_job_event = Some(at);
        self.filter.execs_only_of = None;
    }

    pub fn count_foreign_event(&mut self, forked_by: Option<i32>) {
        self.events_since_review = self.events_since_review.saturating_add(1);
        if let Some(parent) = forked_by.filter(|_| self.events_since_review < 16 * REVIEW_EVERY) {
            *self.foreign_forks.entry(parent).or_default() += 1;
        }
    }

    /// For a pid that belongs to a job, or may come to as its process has ended.
    pub fn unmute(&mut self, pid: i32) {
        self.filter.muted_parents.retain(|parent| *parent != pid);
        self.foreign_forks.remove(&pid);
    }

    pub fn unmute_all(&mut self) {
        self.filter = EventFilter::default();
    }

    /// Chooses what to mute, if it is time, and returns the parents that it added.
    pub fn review(
        &mut self,
        now: Moment,
        may_mute: impl Fn(i32) -> bool,
        job_pids: impl ExactSizeIterator<Item = i32>,
    ) -> Vec<i32> {
        if self.events_since_review < REVIEW_EVERY {
            return Vec::new();
        }
        (self.events_since_review, self.is_filter_worthwhile) = (0, true);
        let parents = &mut self.filter.muted_parents;
        let busy = self.foreign_forks.drain().filter(|(_, forks)| *forks >= BUSY_FORKS);
        let busy = busy.map(|(pid, _)| pid).filter(|pid| !parents.contains(pid) && may_mute(*pid));
        let newly_muted: Vec<i32> = busy.take(EventFilter::MAX_MUTED_PARENTS).collect();
        parents.extend(&newly_muted);
        parents.drain(..parents.len().saturating_sub(EventFilter::MAX_MUTED_PARENTS));
        // Only while the jobs are idle, as the exec of a process that they fork would be dropped.
        if self.filter.execs_only_of.is_none()
            && self.is_idle(now)
            && job_pids.len() <= EventFilter::MAX_EXEC_PIDS
        {
            self.filter.execs_only_of = Some(job_pids.collect());
        }
        newly_muted
    }

    /// Counts a wake-up, once its events have been read.
    pub fn count_wake_up(&mut self, now: Moment) {
        match self.is_idle(now) {
            true => self.idle_wakes.spend(now),
            false => self.busy_wakes.spend(now),
        }
    }

    /// How long to leave the queue unread. With `names_from_proc`, a process's name is lost unless
    /// it is read while the process lives, so rests are rare and short.
    pub fn rest(&self, now: Moment, names_from_proc: bool) -> Span {
        match (names_from_proc, self.is_idle(now)) {
            (true, true) if self.idle_wakes.allows(now) => Span::ZERO,
            (true, false) if self.busy_wakes.allows(now) => Span::ZERO,
            (true, false) => SHORT_REST,
            (true, true) | (false, _) => LONG_REST,
        }
    }

    fn is_idle(&self, now: Moment) -> bool {
        self.last_job_event.is_none_or(|last| now - last > IDLE_AFTER)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn foreign_events_do_not_use_up_the_wake_ups_that_a_job_needs() {
        let (mut throttle, now) = (Throttle::default(), Moment(1_000_000));
        assert_eq!((throttle.rest(now, true), throttle.rest(now, false)), (Span::ZERO, LONG_REST));
        (0..1000).for_each(|_| throttle.count_wake_up(now));
        assert_eq!(throttle.rest(now, true), LONG_REST);
        throttle.count_job_event(now);
        assert_eq!(throttle.rest(now, true), Span::ZERO);
        (0..1000).for_each(|_| throttle.count_wake_up(now));
        assert_eq!(throttle.rest(now, true), SHORT_REST);
        assert_eq!(throttle.rest(now + Span::from_secs(1), true), Span::ZERO);
    }

    #[test]
    fn only_a_busy_foreign_parent_is_muted_and_execs_only_while_the_jobs_are_idle() {
        let (mut throttle, now) = (Throttle::default(), Moment(1_000_000));
        throttle.count_foreign_event(Some(5));
        assert_eq!(throttle.review(now, |_| true, [9].into_iter()), [0; 0]);
        assert_eq!(throttle.wanted_filter(), None);
        (0..REVIEW_EVERY as i32).for_each(|n| throttle.count_foreign_event(Some(6 + n % 2)));
        assert_eq!(throttle.review(now, |pid| pid != 7, [9].into_iter()), [6]);
        let mut filter = EventFilter { muted_parents: vec![6], execs_only_of: Some(vec![9]) };
        assert_eq!(throttle.wanted_filter(), Some(&filter));
        throttle.count_job_event(now);
        filter.execs_only_of = None;
        assert_eq!(throttle.wanted_filter(), Some(&filter));
    }
}
