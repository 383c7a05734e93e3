//! A limit on what users do to their jobs. Each action adds to a spool, on a disk that all share.

use std::cell::RefCell;
use std::collections::HashMap;

use super::access::Caller;
use super::{Agent, Answer, refuse};
use crate::job::{JobAction, JobId, Moment, Phase, Span, Suspender};
use crate::linux::clock;

/// Each attempt takes this many actions before they count against its user.
const FREE_DEEDS: u32 = 20;
const ONE_EVERY: Span = Span::from_secs(1);
/// How far a user may run ahead of that rate.
const BURST: Span = Span::from_secs(200);

/// For each user, when their actions so far will have been paid off.
#[derive(Default)]
pub struct Rations(RefCell<HashMap<u32, Moment>>);

impl Agent {
    /// A action that thaws or stops a job is never refused.
    pub(super) fn ration(&self, caller: Caller, id: JobId, action: JobAction) -> Answer<()> {
        let counts = self.with_attempt(id, |attempt| {
            attempt.actions = attempt.actions.saturating_add(1);
            let life = attempt.state.as_ref().map(|state| &state.life);
            let is_needed = life.is_none_or(|life| match action {
                JobAction::Continue => life.suspended_by().contains(&Suspender::Operator),
                JobAction::Vacate => life.phase() < Phase::Vacating,
                JobAction::Kill => life.phase() < Phase::Killing,
                JobAction::Suspend { .. } | JobAction::Signal(_) => false,
            });
            attempt.actions > FREE_DEEDS && !is_needed
        });
        if counts != Some(true) || caller.is_privileged() {
            return Ok(());
        }
        let (mut debts, now) = (self.rations.0.borrow_mut(), clock::now());
        let paid_by = debts.entry(caller.uid).or_insert(now);
        if *paid_by - now >= BURST {
            refuse!(
                LimitExceeded,
                "you have acted on your jobs too often, and may now do so once every {ONE_EVERY}"
            );
        }
        *paid_by = now.max(*paid_by) + ONE_EVERY;
        Ok(())
    }
}
