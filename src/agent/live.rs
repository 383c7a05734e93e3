//! What the agent holds for a job that is not yet in the history as finished.

use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::{mpsc, oneshot, watch};

use super::{Agent, deciding};
use crate::error::Result;
use crate::job::{Event, EventKind, Exit, JobId, Moment, OsText, Phase, Record, Stop, plain};
use crate::keeper::protocol::Request;
use crate::linux::clock;
use crate::store::history::{Ticket, Unfinished};
use crate::store::spool::{Header, State};

/// Of a job with very many events, this many of the first and of the last are kept.
const FIRST_EVENTS: usize = 16;
const LAST_EVENTS: usize = 1000;

pub type Reply = oneshot::Sender<Result<()>>;

pub struct Live {
    pub ticket: Ticket,
    pub environment: Option<Arc<[OsText]>>,
    pub events: Vec<Event>,
    pub stage: Stage,
    /// Closed when the job has moved to the history, and then holds its last record.
    pub changed: watch::Sender<Option<Box<Record>>>,
}

pub enum Stage {
    Pending,
    Started(Box<Attempt>),
    /// `is_settled` once the history has been offered the record, whether or not it had room.
    Finished {
        record: Box<Record>,
        is_settled: bool,
    },
}

pub struct Attempt {
    /// Calls for the keeper. They wait here while there is none.
    pub calls: mpsc::UnboundedSender<(Request, Option<Reply>)>,
    /// Whether a keeper has been asked to start the job. Until then it can be called off.
    pub is_launched: bool,
    pub called_off: Option<Stop>,
    pub header: Option<Header>,
    /// `None` until a keeper has reported.
    pub state: Option<State>,
    /// How the main process ended, if it became our child when its keeper died.
    pub main_exit: Option<Exit>,
    /// Set while the keeper waits for the watcher's last findings.
    pub drain_by: Option<Moment>,
    /// How often callers have acted on it.
    pub actions: u32,
}

impl Attempt {
    /// An attempt that has ended takes no more calls, which a dropped `reply` shows.
    pub fn call(&self, request: Request, reply: Option<Reply>) {
        drop(self.calls.send((request, reply)));
    }
}

impl Live {
    pub fn new(Unfinished { ticket, events, environment }: Unfinished) -> Self {
        Self {
            ticket,
            environment,
            events,
            stage: Stage::Pending,
            changed: watch::Sender::new(None),
        }
    }

    pub fn attempt(&mut self) -> Option<&mut Attempt> {
        match &mut self.stage {
            Stage::Started(attempt) => Some(attempt),
            Stage::Pending | Stage::Finished { .. } => None,
        }
    }

    /// Wakes those who wait for the job.
    pub fn touch(&self) {
        self.changed.send_replace(None);
    }

    pub fn row(&self) -> Unfinished {
        Unfinished {
            ticket: self.ticket.clone(),
            events: self.events.clone(),
            environment: self.environment.clone(),
        }
    }

    pub fn seq(&self) -> u64 {
        self.events.last().map_or(0, |event| event.seq)
    }

    /// The job's next event, for one that the agent itself has to tell.
    pub fn next_event(&self, event: EventKind, reason: &str) -> Event {
        let reason = plain(reason).to_string();
        Event { seq: self.seq() + 1, time: clock::wall(), job: self.ticket.id, event, reason }
    }

    pub fn phase(&self) -> Phase {
        match &self.stage {
            Stage::Pending => Phase::Pending,
            Stage::Started(attempt) => {
                attempt.state.as_ref().map_or(Phase::Starting, |state| state.life.phase())
            }
            Stage::Finished { .. } => Phase::Finished,
        }
    }

    pub fn record(&self) -> Record {
        match &self.stage {
            Stage::Pending => self.bare_record(),
            Stage::Finished { record, .. } => (**record).clone(),
            Stage::Started(attempt) => {
                self.record_of(attempt.header.as_ref(), attempt.state.as_ref())
            }
        }
    }

    fn bare_record(&self) -> Record {
        let Ticket { id, spec, owner, submitted_at, attempt, .. } = &self.ticket;
        Record { attempt: *attempt, ..Record::pending(*id, spec, owner, *submitted_at) }
    }

    pub fn record_of(&self, header: Option<&Header>, state: Option<&State>) -> Record {
        match (header, state) {
            (Some(header), Some(state)) => header.record(state),
            // The spool's header is damaged, and the keeper still knows the rest.
            (None, Some(state)) => state.fill_in(self.bare_record()),
            (_, None) => {
                Record { phase: Phase::Starting, reason: "starting".into(), ..self.bare_record() }
            }
        }
    }
}

impl Agent {
    /// The record of a job that is here, with the reason why it waits if it does.
    pub(super) fn record(&self, id: JobId) -> Option<Record> {
        let mut record = self.jobs.borrow().get(&id)?.record();
        if record.phase == Phase::Pending
            && let Some(why) = self.scheduler.borrow().why_waiting(id, deciding::now())
        {
            record.reason = plain(why).to_string();
        }
        Some(record)
    }

    /// Adds events to their jobs, and tells the log, followers and job event logs.
    pub(super) fn announce(self: &Rc<Self>, events: Vec<Event>) {
        for event in &events {
            let (job, kind, reason) = (event.job, event.event, &event.reason);
            let slot = self.with_job(job, |live| Some(live.ticket.claim.as_ref()?.slot)).flatten();
            match kind {
                EventKind::MainExited => {}
                _ if slot.is_some_and(|slot| !self.logged.is_new(slot, event)) => {}
                EventKind::Warning | EventKind::Stuck | EventKind::Flapping => {
                    tracing::warn!(job_id = %job, "job {job} {kind}: {reason}");
                }
                _ => tracing::info!(job_id = %job, "job {job} {kind}: {reason}"),
            }
            self.with_job(job, |live| {
                if event.seq > live.seq() {
                    if live.events.len() >= FIRST_EVENTS + LAST_EVENTS {
                        live.events.remove(FIRST_EVENTS);
                    }
                    live.events.push(event.clone());
                }
                live.touch();
            });
            self.log_event(event);
        }
        if !events.is_empty() {
            // It is no failure that nobody follows.
            drop(self.events.send(events.into()));
        }
    }
}
