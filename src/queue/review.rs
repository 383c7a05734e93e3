//! What becomes of a job that has started.

use super::judge::Judge;
use super::run::{Entry, Flaps, Retirement, Run, Terms};
use super::{Decision, Scheduler};
use crate::htcondor::classad::Side;
use crate::job::{Cause, JobId, Phase, Span, Suspender, plain};
use crate::lifecycle::Order;
use crate::policy::Now;
use crate::policy::explain::brief;
use crate::policy::rules::Knob;
use crate::policy::view::{Activity, Slot};

/// A review that takes more steps than this puts the job behind the others.
const COSTLY_STEPS: u64 = 4_000;
/// A retirement time that keeps changing is passed on this often, until its end is near.
const RESTATE_EVERY: Span = Span::from_secs(60);

impl Judge<'_> {
    pub fn preempts(&self) -> bool {
        let is_suspended = self.view.machine.slot.activity.value == Activity::Suspended;
        self.fires(Knob::Preempt) && (is_suspended || !self.fires(Knob::WantSuspend))
    }

    fn suspends(&self) -> bool {
        self.fires(Knob::Suspend)
            && (!self.is_set(Knob::WantSuspend) || self.fires(Knob::WantSuspend))
    }

    fn eviction(&self) -> (Cause, String) {
        if !self.fires(Knob::WantHold) {
            return (Cause::Policy, self.reason(Knob::Preempt));
        }
        let text = self
            .value(Knob::WantHoldReason)
            .as_str()
            .map(|text| plain(text.chars().take(500).collect::<String>()).to_string());
        let subcode = self.value(Knob::WantHoldSubcode).integer().map(|it| format!("subcode {it}"));
        let text = text.unwrap_or_else(|| self.because(Knob::WantHold));
        let parts = [text].into_iter().chain(subcode).chain([self.reason(Knob::Preempt)]);
        (Cause::Hold, format!("WANT_HOLD: {}", parts.collect::<Vec<_>>().join("; ")))
    }

    /// The node's, unless the job asks for less.
    fn retirement_time(&self) -> Span {
        let knob = Knob::MaxJobRetirementTime;
        let own = self.job_attribute(knob.name()).map(|expr| self.eval(Side::Target, expr));
        let own = own.and_then(|value| value.number()).unwrap_or(f64::INFINITY);
        Span::clamped(self.number(knob).unwrap_or(0.0).min(own))
    }
}

impl Scheduler {
    fn running(&self, id: JobId, now: Now) -> Option<(&Entry, &Run, Slot)> {
        let entry = self.jobs.get(&id)?;
        let run = entry.run.as_deref().filter(|run| run.is_reachable)?;
        Some((entry, run, run.slot(self.share(&entry.job), entry.rank, now.moment)))
    }

    fn run_mut(&mut self, id: JobId) -> Option<&mut Run> {
        self.jobs.get_mut(&id)?.run.as_deref_mut()
    }

    /// Here and below, `None` only ends the review.
    pub(super) fn review(&mut self, id: JobId, now: Now) -> Option<()> {
        let before = self.ledger.spent();
        let (_, run, slot) = self.running(id, now)?;
        let (phase, is_busy) = (run.status.phase, self.is_cpu_busy(slot, now));
        self.run_mut(id)?.cpu_busy.set(is_busy, now.moment);
        let decided = self.decisions.len();
        match phase {
            Phase::Vacating => self.review_kill(id, now),
            Phase::Starting | Phase::Running | Phase::Retiring => {
                self.review_retirement(id, now).and_then(|()| self.review_suspension(id, now))
            }
            Phase::Pending | Phase::Killing | Phase::Finished => None,
        };
        // Explaining a decision is costly too, but no fault of the job's.
        if self.decisions.len() == decided {
            self.run_mut(id)?.is_costly = self.ledger.spent() - before > COSTLY_STEPS;
        }
        Some(())
    }

    fn review_kill(&mut self, job: JobId, now: Now) -> Option<()> {
        let (entry, run, slot) = self.running(job, now)?;
        let judge = self.judge(slot, Some(&entry.job), now);
        if judge.fires(Knob::Kill) {
            let cause = run.status.cause.unwrap_or(Cause::Policy);
            let order = Order::Kill { cause, reason: judge.reason(Knob::Kill) };
            self.decisions.push(Decision::Order { job, order });
            self.run_mut(job)?.assume(now.moment, |status| status.phase = Phase::Killing);
        }
        Some(())
    }

    fn review_retirement(&mut self, job: JobId, now: Now) -> Option<()> {
        let (entry, run, slot) = self.running(job, now)?;
        let judge = self.judge(slot, Some(&entry.job), now);
        if run.evicted.is_none() && judge.preempts() {
            let eviction = judge.eviction();
            self.run_mut(job)?.evicted = Some(eviction);
            return self.review_retirement(job, now);
        }
        let cause = match (&run.evicted, self.node.draining, run.displaced_by) {
            (Some((cause, _)), ..) => *cause,
            (None, true, _) => Cause::Drain,
            (None, false, Some(_)) => Cause::Preempted,
            (None, false, None) => return self.reprieve(job, now),
        };
        let with_grace = run.evicted.is_none() || judge.number(Knob::WantVacate) != Some(0.0);
        let overlaps = with_grace && self.settings().vacate_within_retirement;
        let after = judge.retirement_time() - if overlaps { run.grace } else { Span::ZERO };
        let (terms, ran) = (Terms { cause, after, with_grace }, run.running_time(now.moment));
        let soon = ran + self.settings().polling_interval + self.settings().polling_interval;
        match run.retirement {
            Retirement::Ordered(old, at)
                if old == terms
                    || Terms { after, ..old } == terms
                        && self.watches_running_jobs()
                        && at.is_some_and(|at| now.moment - at < RESTATE_EVERY)
                        && after.min(old.after) > soon =>
            {
                return (after > ran).then_some(());
            }
            // The job has its reason in full, which the scheduler before us knew and we do not.
            Retirement::Found(found) if found == cause && run.evicted.is_some() && after > ran => {
                self.run_mut(job)?.retirement = Retirement::Ordered(terms, None);
                return Some(());
            }
            _ => {}
        }
        let reason = match (&run.evicted, cause) {
            (Some((_, reason)), _) => reason.clone(),
            (None, Cause::Drain) => "the node is draining".into(),
            (None, _) => self.why_displaced(entry, run.displaced_by?, now)?,
        };
        let no_grace = (!with_grace).then(|| {
            let value = brief(&judge.value(Knob::WantVacate));
            format!("WANT_VACATE is {value}: {}", judge.because(Knob::WantVacate))
        });
        let order = Order::Retire { cause, reason, after, no_grace };
        self.decisions.push(Decision::Order { job, order });
        let run = self.run_mut(job)?;
        let is_restated = matches!(run.retirement, Retirement::Ordered(..));
        run.retirement = Retirement::Ordered(terms, is_restated.then_some(now.moment));
        run.assume(now.moment, |status| {
            (status.phase, status.cause) = (Phase::Retiring, Some(cause))
        });
        (after > ran).then_some(())
    }

    fn reprieve(&mut self, job: JobId, now: Now) -> Option<()> {
        let is_planning = self.must_admit;
        let run = self.run_mut(job)?;
        let reason = match run.retirement {
            Retirement::None => return Some(()),
            Retirement::Found(Cause::Drain)
            | Retirement::Ordered(Terms { cause: Cause::Drain, .. }, _) => {
                "the drain was cancelled"
            }
            _ if is_planning => {
                // The plan may yet want its room, so look again once that is finished.
                self.to_review_after_plan.insert(job);
                return Some(());
            }
            _ => "no job of higher rank needs its room any more",
        };
        run.retirement = Retirement::None;
        run.assume(now.moment, |status| (status.phase, status.cause) = (Phase::Running, None));
        self.decisions
            .push(Decision::Order { job, order: Order::Reprieve { reason: reason.into() } });
        Some(())
    }

    fn review_suspension(&mut self, job: JobId, now: Now) -> Option<()> {
        let (entry, run, slot) = self.running(job, now)?;
        let resumed =
            self.judge(Slot { activity: run.resumed(now.moment), ..slot }, Some(&entry.job), now);
        let suspender = Suspender::Policy;
        if !run.status.suspended_by_policy {
            resumed.suspends().then_some(())?;
            let (reason, reclaims) =
                (resumed.reason(Knob::Suspend), resumed.fires(Knob::SuspendReclaim));
            let run = self.run_mut(job)?;
            run.suspension = Some(reason.clone());
            run.assume(now.moment, |status| status.suspended_by_policy = true);
            self.decisions
                .push(Decision::Order { job, order: Order::Suspend { suspender, reason } });
            self.decisions.extend(reclaims.then_some(Decision::Reclaim { job }));
            return Some(());
        }
        let judge = self.judge(slot, Some(&entry.job), now);
        judge.fires(Knob::Continue).then_some(())?;
        if resumed.suspends() {
            (judge.is_set(Knob::Continue) && !entry.flaps.reported).then_some(())?;
            let (go, stay) = (judge.reason(Knob::Continue), resumed.reason(Knob::Suspend));
            let reason = format!("both are true, so the job stays suspended. {go}. {stay}");
            self.decisions.push(Decision::Flapping { job, reason });
            self.jobs.get_mut(&job)?.flaps.reported = true;
            return Some(());
        }
        let reason = match judge.is_set(Knob::Continue) {
            true => judge.reason(Knob::Continue),
            false => {
                let knob =
                    if resumed.fires(Knob::Suspend) { Knob::WantSuspend } else { Knob::Suspend };
                format!("CONTINUE: {} is no longer true: {}", knob.name(), resumed.because(knob))
            }
        };
        let entry = self.jobs.get_mut(&job)?;
        let run = entry.run.as_mut()?;
        run.assume(now.moment, |status| status.suspended_by_policy = false);
        let flapping = run.suspension.take().and_then(|stay| {
            let (times, took) = (Flaps::CYCLES, entry.flaps.cycle(now.moment)?.rounded());
            let reason =
                format!("suspended and continued {times} times in {took}. {stay}. {reason}");
            Some(Decision::Flapping { job, reason })
        });
        self.decisions.push(Decision::Order { job, order: Order::Continue { suspender, reason } });
        self.decisions.extend(flapping);
        Some(())
    }
}
