//! What the history keeps of the scheduler: a drain, `node set`, the users' recent use, and the
//! jobs that keep a first place.
//!
//! Use is not stored as time passes. The next agent works out what running jobs have used since.

use crate::job::{JobId, Moment, Span};
use crate::linux::clock;
use crate::queue::Scheduler;
use crate::store::history::{History, NodeState, StoredUse, Write};

/// An end this soon after the last write is not stored. So a crash loses at most this much use.
const MIN_INTERVAL: Span = Span::from_millis(100);

pub struct NodeStore {
    history: History,
    boot: String,
    last_stored: Option<Moment>,
    /// As the history has them.
    kept_first: Vec<JobId>,
}

impl NodeStore {
    pub fn new(history: History, boot: String) -> Self {
        Self { history, boot, last_stored: None, kept_first: Vec::new() }
    }

    pub fn state(&self, scheduler: &Scheduler) -> Write {
        let (boot, moment, time) = (self.boot.clone(), clock::now(), clock::wall());
        let (users, turns_owed_in) =
            (scheduler.machine().recent_use().by_user(moment), scheduler.turns_owed_in(moment));
        Write::Node(NodeState {
            draining: scheduler.machine().is_draining(),
            halted_by: scheduler.halted_by().map(String::from),
            overrides: scheduler.machine().overrides().texts(),
            recent_use: Some(StoredUse { boot, moment, time, users, turns_owed_in }),
            kept_first: scheduler.kept_first().collect(),
        })
    }

    pub fn store_soon(&self, scheduler: &Scheduler) {
        self.history.write_soon(self.state(scheduler));
    }

    /// Call it when an attempt has ended. The write shares the flush of that end.
    pub fn store_use(&mut self, scheduler: &Scheduler) {
        let now = clock::now();
        if self.last_stored.is_none_or(|last| now - last >= MIN_INTERVAL) {
            self.last_stored = Some(now);
            self.store_soon(scheduler);
        }
    }

    /// Call it after each decision. It writes only if the jobs that keep a first place changed.
    pub fn store_kept_first(&mut self, scheduler: &Scheduler) {
        if !scheduler.kept_first().eq(self.kept_first.iter().copied()) {
            self.kept_first = scheduler.kept_first().collect();
            self.store_soon(scheduler);
        }
    }

    /// Call it before any job is adopted.
    pub fn restore_use(&self, stored: &StoredUse, scheduler: &mut Scheduler) {
        let now = clock::now();
        scheduler.restore_use(&stored.users, self.age(stored, now), now);
    }

    /// Call it when the queued jobs are back.
    pub fn restore_turns(&mut self, node: NodeState, scheduler: &mut Scheduler) {
        self.kept_first = node.kept_first;
        if let Some(stored) = &node.recent_use {
            let now = clock::now();
            scheduler.restore_turns_owed(&stored.turns_owed_in, self.age(stored, now), now);
        }
    }

    fn age(&self, stored: &StoredUse, now: Moment) -> Span {
        // Only the wall clock can tell how long the machine was off.
        match stored.boot == self.boot {
            true => now - stored.moment,
            false => Span::clamped(clock::wall().duration_since(stored.time).as_secs_f64()),
        }
    }
}
