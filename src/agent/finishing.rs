//! The end of an attempt: back to the queue, or into the history.

use std::rc::Rc;

use super::live::{Live, Stage};
use super::{Agent, RETRY};
use crate::error::Error;
use crate::job::{
    Cause, Coverage, EventKind, JobId, Moment, Outcome, Phase, Record, Span, StartFailure,
    StartStep, Stop,
};
use crate::linux::clock;
use crate::store::history::{Finished, Haste, Write};

pub enum End {
    /// A keeper saw the job to its end.
    Kept,
    /// It was stopped before it had a keeper.
    CalledOff(Stop),
    CannotStart(Error),
    Lost(String),
}

/// When the history was last pruned, and how many jobs have finished since.
#[derive(Debug, Clone, Copy, Default)]
pub struct Pruning(Moment, u32);

fn final_record(live: &Live, end: End) -> Record {
    let known = live.record();
    let without_keeper = |outcome, reason| Record {
        phase: Phase::Finished,
        outcome: Some(outcome),
        reason,
        finished_at: Some(clock::wall()),
        deadline: None,
        suspended_by: Vec::new(),
        frozen: false,
        stuck: false,
        exit_status: Some(125),
        ..known.clone()
    };
    match end {
        End::Kept => known,
        End::CalledOff(stop) => {
            let reason = match known.attempt {
                ..=1 => format!("{} before it started", stop.reason),
                attempt => format!("{} before attempt {attempt} started", stop.reason),
            };
            Record { stop: Some(stop), ..without_keeper(Outcome::NotStarted, reason) }
        }
        End::CannotStart(error) => Record {
            start_failure: Some(StartFailure {
                step: StartStep::Setup,
                message: error.to_string(),
            }),
            ..without_keeper(Outcome::NotStarted, error.to_string())
        },
        End::Lost(reason) => {
            Record { crash_coverage: Coverage::Partial, ..without_keeper(Outcome::Lost, reason) }
        }
    }
}

impl Agent {
    /// Returns when the history has the result, so that the attempt's spool may go.
    pub(super) fn conclude(
        self: &Rc<Self>,
        id: JobId,
        end: End,
    ) -> impl Future<Output = ()> + use<> {
        let agent = self.clone();
        // A job that a shutdown kept from starting has lost nothing, and waits on.
        let is_postponed = matches!(&end, End::CalledOff(stop) if stop.cause == Cause::Shutdown);
        let concluded = self.with_job(id, |live| {
            let record = final_record(live, end);
            let is_requeued = live.ticket.may_requeue
                && live.environment.is_some()
                && record.allows_requeue()
                && !self.spools.spool(id, live.ticket.attempt).is_dismissed();
            (record, is_requeued)
        });
        let last = match concluded {
            Some(_) if is_postponed => {
                self.with_job(id, |live| (live.stage, live.ticket.claim) = (Stage::Pending, None));
                None
            }
            Some((record, true)) => {
                self.requeue(record);
                None
            }
            Some((record, false)) => self.finish(record),
            None => None,
        };
        async move {
            match last {
                Some(job) => agent.archive(job).await,
                None => agent.store_pending(id).await,
            }
        }
    }

    fn requeue(self: &Rc<Self>, record: Record) {
        let id = record.id;
        let event = self.with_job(id, |live| {
            let reason = format!("queued again: {}", record.reason);
            // The job event log takes this attempt's usage from the record.
            live.stage = Stage::Finished { record: Box::new(record), is_settled: false };
            live.next_event(EventKind::Requeued, &reason)
        });
        self.announce(event.into_iter().collect());
        self.with_job(id, |live| {
            (live.stage, live.ticket.claim) = (Stage::Pending, None);
            live.ticket.attempt = live.ticket.attempt.saturating_add(1);
        });
        self.tell(|scheduler, now| scheduler.requeue(id, now));
    }

    fn finish(self: &Rc<Self>, record: Record) -> Option<Finished> {
        let id = record.id;
        self.tell(|scheduler, now| scheduler.remove(id, now));
        self.backlog.remove(id);
        record
            .outcome
            .inspect(|outcome| *self.outcomes.borrow_mut().entry(*outcome).or_default() += 1);
        let event = self.with_job(id, |live| {
            let mut event = live.next_event(EventKind::Finished, &record.reason);
            event.time = record.finished_at.unwrap_or(event.time);
            live.environment = None;
            live.stage = Stage::Finished { record: Box::new(record.clone()), is_settled: false };
            event
        })?;
        self.announce(vec![event]);
        Some(Finished { record, events: self.with_job(id, |live| live.events.clone())? })
    }

    /// Writes until the history takes it; the job is served from memory meanwhile.
    async fn insist(&self, id: JobId, write: impl Fn() -> Option<Write>) {
        for tries in 1u32.. {
            let Some(write) = write() else { break };
            // Until the flush, the spool has the job's end.
            let is_awaited = self.with_job(id, |live| live.changed.receiver_count() > 0);
            let haste = if is_awaited == Some(true) { Haste::AtOnce } else { Haste::InCompany };
            let stored = self.history.write_with(write, haste).await;
            self.with_job(id, |live| {
                if let Stage::Finished { is_settled, .. } = &mut live.stage {
                    *is_settled = true;
                }
                live.touch();
            });
            self.attempt_ended.notify_waiters();
            match stored {
                Ok(()) => break,
                Err(error) if tries.is_power_of_two() => {
                    tracing::error!(job_id = %id, "job {id}: {error}; trying again");
                }
                Err(_) => {}
            }
            tokio::time::sleep(RETRY).await;
        }
    }

    async fn archive(&self, job: Finished) {
        let id = job.record.id;
        // Once the job is in the history, no later agent would write its last entry.
        self.await_event_logs(&[id]).await;
        self.insist(id, || Some(Write::Finished(Box::new(job.clone())))).await;
        if let Some(live) = self.jobs.borrow_mut().remove(&id) {
            live.changed.send_replace(Some(Box::new(job.record)));
        }
        self.prune_if_due();
    }

    fn unfinished_row(&self, id: JobId) -> Option<Write> {
        let row = self.with_job(id, |live| {
            (!matches!(live.stage, Stage::Finished { .. })).then(|| live.row())
        });
        Some(Write::Unfinished(vec![row??]))
    }

    async fn store_pending(&self, id: JobId) {
        self.insist(id, || self.unfinished_row(id)).await;
    }

    /// For a change that the job's next write would carry anyway. The history logs a failure.
    pub(super) fn store_lazily(&self, id: JobId) {
        if let Some(write) = self.unfinished_row(id) {
            self.history.write_soon(write);
        }
    }

    /// Pruning rides on finishing jobs, so that an idle agent need not wake for it.
    fn prune_if_due(&self) {
        const AT_LEAST_EVERY: Span = Span::from_secs(3600);
        let Pruning(last, count) = self.pruning.get();
        let every = (self.scheduler.borrow().settings().history_jobs / 20).max(1);
        self.pruning.set(Pruning(last, count + 1));
        if count + 1 >= every || clock::now() - last > AT_LEAST_EVERY {
            self.prune();
        }
    }

    pub(super) fn prune(&self) {
        let settings = self.scheduler.borrow().settings().clone();
        let age = std::time::Duration::from_secs(u64::from(settings.history_days) * 86_400);
        let before = clock::wall().checked_sub(age).unwrap_or(jiff::Timestamp::MIN);
        self.pruning.set(Pruning(clock::now(), 0));
        drop(self.history.write(Write::Prune { before, keep: settings.history_jobs }));
    }
}
