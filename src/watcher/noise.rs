//! Keeps the cost of listening low, though every listener hears the whole machine.
//!
//! Wake-ups are batched, and the kernel is told to drop the events of busy strangers.

use std::collections::HashMap;

use crate::job::{Moment, Span};

/// Events between two reviews of the filter. A filter is dear to attach, so a short job gets none.
const REVIEW_EVERY: u32 = 256;
/// Forks between two reviews that make a stranger worth muting.
const BUSY_FORKS: u32 = 16;
const MAX_PARENTS: usize = 32;
pub const MAX_EXCEPTIONS: usize = 100;
/// How long after its last event a job counts as idle.
const IDLE_AFTER: Span = Span::from_millis(250);

/// The usual time between two reads of a busy queue.
const LONG_REST: Span = Span::from_millis(50);
/// The same, while names are being read from `/proc`.
const SHORT_REST: Span = Span::from_millis(4);

/// Up to `BURST` wake-ups in a row that need no rest. One is earned back in each `LONG_REST`.
#[derive(Default)]
struct Allowance<const BURST: u64> {
    earned_back_at: Moment,
}

impl<const BURST: u64> Allowance<BURST> {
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

/// What the kernel drops before it reaches the queue.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Mute {
    /// Processes of no job, whose children's births and deaths are dropped. Oldest first.
    pub parents: Vec<i32>,
    /// An exec event names no parent. While our jobs are idle, only those of these pids are kept.
    pub execs_except: Option<Vec<i32>>,
}

#[derive(Default)]
pub struct Noise {
    /// What is to be muted.
    pub mute: Mute,
    /// Whether there has been enough traffic to pay for a filter.
    pub wants_filter: bool,
    events: u32,
    forks_by_stranger: HashMap<i32, u32>,
    last_own_event: Option<Moment>,
    idle_wakes: Allowance<16>,
    busy_wakes: Allowance<200>,
}

impl Noise {
    pub fn own_event(&mut self, at: Moment) {
        self.events = self.events.saturating_add(1);
        self.last_own_event = Some(at);
        self.mute.execs_except = None;
    }

    pub fn foreign_event(&mut self, forked_by: Option<i32>) {
        self.events = self.events.saturating_add(1);
        if let Some(parent) = forked_by.filter(|_| self.events < 16 * REVIEW_EVERY) {
            *self.forks_by_stranger.entry(parent).or_default() += 1;
        }
    }

    /// The process has ended, so its pid may next be one of ours.
    pub fn unmute(&mut self, pid: i32) {
        self.mute.parents.retain(|parent| *parent != pid);
        self.forks_by_stranger.remove(&pid);
    }

    /// Chooses what to mute, if it is time, and returns the parents that it added. `ours` gives
    /// the jobs' pids, unless they are too many.
    pub fn review(
        &mut self,
        now: Moment,
        may_mute: impl Fn(i32) -> bool,
        ours: impl FnOnce() -> Option<Vec<i32>>,
    ) -> Vec<i32> {
        if self.events < REVIEW_EVERY {
            return Vec::new();
        }
        (self.events, self.wants_filter) = (0, true);
        let parents = &mut self.mute.parents;
        let busy = self.forks_by_stranger.drain().filter(|(_, forks)| *forks >= BUSY_FORKS);
        let busy = busy.map(|(pid, _)| pid).filter(|pid| !parents.contains(pid) && may_mute(*pid));
        let newly_muted: Vec<i32> = busy.take(MAX_PARENTS).collect();
        parents.extend(&newly_muted);
        parents.drain(..parents.len().saturating_sub(MAX_PARENTS));
        if self.mute.execs_except.is_none() && self.is_idle(now) {
            self.mute.execs_except = ours();
        }
        newly_muted
    }

    /// Counts a wake-up, once its events have been read.
    pub fn woke(&mut self, now: Moment) {
        match self.is_idle(now) {
            true => self.idle_wakes.spend(now),
            false => self.busy_wakes.spend(now),
        }
    }

    /// `in_a_hurry` says that a process's name is lost unless it is read while the process lives.
    pub fn rest(&self, now: Moment, in_a_hurry: bool) -> Span {
        match (in_a_hurry, self.is_idle(now)) {
            (true, true) if self.idle_wakes.allows(now) => Span::ZERO,
            (true, false) if self.busy_wakes.allows(now) => Span::ZERO,
            (true, false) => SHORT_REST,
            (true, true) | (false, _) => LONG_REST,
        }
    }

    fn is_idle(&self, now: Moment) -> bool {
        self.last_own_event.is_none_or(|last| now - last > IDLE_AFTER)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strangers_do_not_use_up_the_wake_ups_that_a_job_needs() {
        let (mut noise, now) = (Noise::default(), Moment(1_000_000));
        assert_eq!((noise.rest(now, true), noise.rest(now, false)), (Span::ZERO, LONG_REST));
        (0..1000).for_each(|_| noise.woke(now));
        assert_eq!(noise.rest(now, true), LONG_REST);
        noise.own_event(now);
        assert_eq!(noise.rest(now, true), Span::ZERO);
        (0..1000).for_each(|_| noise.woke(now));
        assert_eq!(noise.rest(now, true), SHORT_REST);
        assert_eq!(noise.rest(now + Span::from_secs(1), true), Span::ZERO);
    }
}
