//! Picking up where the last agent left off, from its history and its keepers' spools.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use super::Agent;
use super::finishing::End;
use super::live::Live;
use super::queueing::for_policy;
use crate::error::{Error, Result};
use crate::job::{EventKind, JobId, Phase, Span};
use crate::lifecycle::Lifecycle;
use crate::linux::clock;
use crate::policy::Status;
use crate::queue::Adopted;
use crate::store::history::{Claim, Ticket, Unfinished};
use crate::store::spool::{JobAttempt, Replay, Spool};

/// A job that the history has lost, as its spool has it. It can run on, but not start again.
fn from_spool(job: &JobAttempt) -> Unfinished {
    let ticket = Ticket {
        id: job.id,
        attempt: job.attempt,
        spec: Arc::new(crate::job::JobSpec { log: None, ..job.spec.clone() }),
        owner: job.owner.clone(),
        submitted_at: job.submitted_at,
        identity: None,
        inherited_limits: Arc::default(),
        cluster: job.id,
        may_requeue: false,
        claim: None,
        logged: 0,
        unknown: Default::default(),
    };
    Unfinished { ticket, events: Vec::new(), environment: None }
}

/// What a spool says of its attempt.
enum Trace {
    /// No process was born, and none can be now.
    NotStarted,
    /// Its keeper has yet to complete the header.
    Starting,
    /// `None` if it is damaged.
    Started(Option<Box<Replay>>),
}

fn trace(spool: &Spool) -> Result<Trace> {
    let lock = spool.take_over()?;
    match spool.replay() {
        Ok(None) if lock.is_some() || !spool.exists() => Ok(Trace::NotStarted),
        Ok(None) => Ok(Trace::Starting),
        Ok(Some(replay)) => Ok(Trace::Started(Some(Box::new(replay)))),
        Err(error) => {
            tracing::error!("{error}");
            Ok(Trace::Started(None))
        }
    }
}

impl Agent {
    /// The trace of a spool whose keeper, started by the last agent, may be just about to write it.
    async fn settled_trace(spool: &Spool) -> Result<Trace> {
        for _ in 0..500 {
            match trace(spool)? {
                Trace::Starting => tokio::time::sleep(Span::from_millis(10).duration()).await,
                settled => return Ok(settled),
            }
        }
        trace(spool)
    }

    pub(super) async fn recover(self: &Rc<Self>) -> Result<()> {
        let read = self
            .history
            .read(|history| Ok((history.last_job()?, history.node()?, history.unfinished()?)));
        let (last_id, node, unfinished) = read.await?;
        self.last_id.set(last_id);
        self.tell(|scheduler, _| scheduler.drain(node.draining));
        if let Err(error) = self.tell(|scheduler, _| scheduler.set(&node.overrides)) {
            tracing::error!("`node set` is undone: {error}");
        }
        let mut rows: BTreeMap<JobId, Unfinished> =
            unfinished.into_iter().map(|row| (row.ticket.id, row)).collect();
        let mut started = Vec::new();
        for (id, attempt) in self.spools.attempts()?.into_iter().rev() {
            self.last_id.set(self.last_id.get().max(id.number()));
            let spool = self.spools.spool(id, attempt);
            let replay = match Self::settled_trace(&spool).await? {
                Trace::Started(replay) => replay,
                Trace::Starting => None,
                Trace::NotStarted => {
                    self.clear_false_start(id, &spool);
                    spool.remove()?;
                    continue;
                }
            };
            let is_over = replay.as_ref().is_none_or(|replay| replay.state.is_finished());
            let row = match (rows.remove(&id), &replay) {
                (Some(row), _) if row.ticket.attempt == attempt => Some(row),
                (Some(row), _) => rows.insert(id, row).and(None),
                _ if started.iter().any(|(row, _): &(Unfinished, _)| row.ticket.id == id) => None,
                (None, Some(replay))
                    if self.history.read(move |h| h.finished(id)).await?.is_none() =>
                {
                    Some(from_spool(&replay.header.job))
                }
                (None, _) => None,
            };
            match row {
                Some(row) => started.push((row, replay)),
                // The last agent stored its end, and died before it removed the spool.
                None if is_over => spool.remove()?,
                None => {
                    tracing::warn!(job_id = %id, "{spool} belongs to no job of this history, and is left alone")
                }
            }
        }
        started.into_iter().rev().for_each(|(row, replay)| self.adopt(row, replay));
        rows.into_values().for_each(|row| self.restore(row));
        Ok(())
    }

    fn admit_again(&self, row: Unfinished) -> Result<crate::policy::Job> {
        let job = for_policy(&row.ticket);
        self.backlog.add(&row);
        self.jobs.borrow_mut().insert(row.ticket.id, Live::new(row));
        Ok(job?)
    }

    /// A job with no spool.
    fn restore(self: &Rc<Self>, mut row: Unfinished) {
        let (id, claim) = (row.ticket.id, row.ticket.claim.take());
        let has_run = row.environment.is_none() && claim.is_some();
        let end = match (self.admit_again(row), claim) {
            (_, Some(Claim { epoch, .. })) if epoch != self.epoch => End::Lost(
                "the machine was restarted, or the runtime directory emptied, while the job ran"
                    .into(),
            ),
            _ if has_run => End::Lost("its keeper and its spool are gone".into()),
            (Err(why), _) => {
                End::CannotStart(Error::new(format!("this release refuses the job: {why}")))
            }
            (Ok(job), claim) => {
                // Left in the history, the claim would make the job lost at the next boot.
                claim.inspect(|_| self.store_lazily(id));
                return self.tell(|scheduler, now| scheduler.enqueue(job, now));
            }
        };
        tokio::task::spawn_local(self.conclude(id, end));
    }

    fn adopt(self: &Rc<Self>, row: Unfinished, replay: Option<Box<Replay>>) {
        let (id, slot) = (row.ticket.id, row.ticket.claim.as_ref().map_or(0, |claim| claim.slot));
        let job = self.admit_again(row);
        let Some(tending) = self.begin_attempt(id, None) else { return };
        let now = clock::now();
        let unknown = Lifecycle::new(now);
        let status = Status::of(replay.as_ref().map_or(&unknown, |replay| &replay.state.life), now);
        let events = replay.as_ref().map_or(&[][..], |replay| &replay.events);
        let is_change = |kind| {
            !matches!(
                kind,
                EventKind::Signaled
                    | EventKind::Crashed
                    | EventKind::Warning
                    | EventKind::Flapping
                    | EventKind::Reclaimed
                    | EventKind::MainExited
            )
        };
        let last_change = events.iter().rfind(|event| is_change(event.event));
        let adopted = Adopted {
            slot,
            // Its end is dealt with by its task, as for any job.
            status: Status { phase: status.phase.min(Phase::Killing), ..status },
            grace: replay.as_ref().map_or(Span::ZERO, |replay| replay.header.job.rules.grace()),
            unchanged_for: last_change.map_or(Span::ZERO, |e| {
                Span::clamped(clock::wall().duration_since(e.time).as_secs_f64())
            }),
            flapped: events.iter().any(|event| event.event == EventKind::Flapping),
        };
        match job {
            Ok(job) => self.tell(|scheduler, now| scheduler.adopt(job, adopted, now)),
            Err(error) => tracing::error!(job_id = %id, "job {id} runs on outside policy: {error}"),
        }
        if let Some(replay) = replay {
            self.take_in_spool(id, *replay);
        }
        tokio::task::spawn_local(tending.run());
    }
}
