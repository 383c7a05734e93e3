//! A job starts only once the history says that it may have. That takes a flush, which would be
//! most of a short job's time; so while jobs start in quick succession, the next few are claimed
//! ahead. A power cut just then reports those as lost too. No job ever runs twice.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use super::Agent;
use super::live::Stage;
use crate::clock;
use crate::history::{Claim, Unfinished, Write};
use crate::job::{JobId, Moment, Span};

/// Starts that are closer together than this are in quick succession.
const QUICK: Span = Span::from_millis(20);
const LIFETIME: Span = Span::from_millis(100);
const AHEAD: usize = 16;
/// How many starts in quick succession it takes. Filling an idle node's slots is not enough.
const STREAK: u32 = 8;

#[derive(Default)]
pub struct Claims {
    last_start: Cell<Moment>,
    streak: Cell<u32>,
    /// The pending jobs that are claimed, and whether the history has that yet.
    ahead: RefCell<BTreeMap<JobId, bool>>,
    /// Counts withdrawals, so that a late answer from the history revives no claim.
    round: Cell<u64>,
    is_timer_set: Cell<bool>,
}

impl Agent {
    /// Claims a job for a slot. Says whether the history already has a claim for it.
    pub(super) fn claim(self: &Rc<Self>, id: JobId, slot: u32) -> bool {
        self.with_job(id, |live| {
            live.ticket.claim = Some(Claim { epoch: self.epoch.clone(), slot })
        });
        let is_stored = self.claims.ahead.borrow_mut().remove(&id) == Some(true);
        let now = clock::now();
        let is_quick = now - self.claims.last_start.replace(now) < QUICK;
        self.claims.streak.set(if is_quick {
            self.claims.streak.get().saturating_add(1)
        } else {
            0
        });
        if self.claims.streak.get() >= STREAK && self.claims.ahead.borrow().len() <= AHEAD / 2 {
            self.claim_after(id);
        }
        is_stored
    }

    /// Jobs of one rank start in the order of their ids. A wrong guess costs only a write.
    fn claim_after(self: &Rc<Self>, id: JobId) {
        let mut rows = Vec::new();
        for (id, live) in self.jobs.borrow_mut().range_mut(id..).take(AHEAD + 1) {
            if matches!(live.stage, Stage::Pending) && live.ticket.claim.is_none() {
                live.ticket.claim = Some(Claim { epoch: self.epoch.clone(), slot: 0 });
                self.claims.ahead.borrow_mut().insert(*id, false);
                rows.push(live.row());
            }
        }
        if rows.is_empty() {
            return;
        }
        let ids: Vec<JobId> = rows.iter().map(|row| row.ticket.id).collect();
        let round = self.claims.round.get();
        let (agent, stored) = (self.clone(), self.history.write(Write::Unfinished(rows)));
        tokio::task::spawn_local(async move {
            // After a failure, each of these jobs is claimed again when it starts.
            if stored.await.is_ok() && agent.claims.round.get() == round {
                let mut ahead = agent.claims.ahead.borrow_mut();
                for id in ids {
                    ahead.entry(id).and_modify(|is_stored| *is_stored = true);
                }
            }
        });
        self.set_claims_timer();
    }

    /// Claims a new job in the write that queues it, if it is likely to start at once. Call
    /// [`Self::settle_arrival`] after that write.
    pub(super) fn claim_arrival(self: &Rc<Self>, row: &mut Unfinished) {
        let is_quick = self.claims.streak.get() >= STREAK
            && clock::now() - self.claims.last_start.get() < QUICK;
        let is_next = self.jobs.borrow().values().next_back().is_none_or(|newest| {
            !matches!(newest.stage, Stage::Pending) || newest.ticket.claim.is_some()
        });
        let mut ahead = self.claims.ahead.borrow_mut();
        if is_quick && is_next && ahead.len() < AHEAD / 2 {
            row.ticket.claim = Some(Claim { epoch: self.epoch.clone(), slot: 0 });
            ahead.insert(row.ticket.id, false);
            self.set_claims_timer();
        }
    }

    pub(super) fn settle_arrival(&self, id: JobId) {
        let mut ahead = self.claims.ahead.borrow_mut();
        match (self.with_job(id, |live| live.ticket.claim.is_some()), ahead.get_mut(&id)) {
            (Some(true), Some(is_stored)) => *is_stored = true,
            // The claims were withdrawn during the write.
            (Some(true), None) => self.withdraw_claim(id),
            (Some(false) | None, _) => drop(ahead.remove(&id)),
        }
    }

    fn set_claims_timer(self: &Rc<Self>) {
        if !self.claims.is_timer_set.replace(true) {
            tokio::task::spawn_local(self.clone().withdraw_claims_soon());
        }
    }

    async fn withdraw_claims_soon(self: Rc<Self>) {
        // A claim that is not used soon was a wrong guess, however many other jobs start.
        tokio::time::sleep(LIFETIME.duration()).await;
        self.claims.is_timer_set.set(false);
        self.withdraw_claims();
    }

    pub(super) fn withdraw_claims(&self) {
        self.claims.round.set(self.claims.round.get() + 1);
        self.claims.ahead.take().into_keys().for_each(|id| self.withdraw_claim(id));
    }

    fn withdraw_claim(&self, id: JobId) {
        self.with_job(id, |live| live.ticket.claim = None);
        self.store_lazily(id);
    }
}
