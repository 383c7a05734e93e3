//! One job, from its submission until the history has its end.

use std::cell::OnceCell;
use std::path::Path;
use std::sync::Arc;

use tokio::sync::watch;

use super::default_limits::default_limits;
use crate::agent::attempt::{Attempt, End};
use crate::error::{Result, fail};
use crate::job::{
    Coverage, Event, EventKind, InheritedLimits, JobId, OsText, Outcome, OwnRule, Phase, Record,
    StartFailure, StartStep, plain,
};
use crate::keeper::{Ads, Launch};
use crate::lifecycle::AttemptRules;
use crate::linux::clock;
use crate::linux::placement::Placement;
use crate::policy::{Settings, tell_of_resources};
use crate::queue::{Briefing, JobChange};
use crate::store::history::{Claim, QueuedJob, Unfinished};
use crate::store::spool::JobAttempt;

/// Of a job with very many events, this many of the first and of the last are kept.
const FIRST_EVENTS: usize = 16;
const LAST_EVENTS: usize = 1000;
/// Fewer are kept of a job that is held or retried, as a whole queue of those can gather them.
const LAST_EVENTS_IN_QUEUE: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AttemptId {
    pub job: JobId,
    pub number: u32,
}

enum JobStage {
    Pending,
    Started(Box<Attempt>),
    /// `is_settled` once the history has been offered the record, whether or not it had room.
    Finished {
        record: Box<Record>,
        is_settled: bool,
    },
}

pub struct ActiveJob {
    /// What the history stores of the job.
    row: Unfinished,
    stage: JobStage,
    /// For the attempt that this agent last started.
    briefing: Option<Box<Briefing>>,
    /// Sent to at each change. It holds the last record once the job has moved to the history.
    /// It is made for the first who waits, as most jobs of a long queue have nobody.
    changes: OnceCell<watch::Sender<Option<Box<Record>>>>,
}

impl ActiveJob {
    pub fn new(row: Unfinished) -> Self {
        Self { row, stage: JobStage::Pending, briefing: None, changes: OnceCell::new() }
    }

    pub fn queued(&self) -> &QueuedJob {
        &self.row.job
    }

    pub fn attempt_id(&self) -> AttemptId {
        AttemptId { job: self.queued().id, number: self.queued().attempt }
    }

    /// What to store, unless the job has finished.
    pub fn unfinished_row(&self) -> Option<Unfinished> {
        (!matches!(self.stage, JobStage::Finished { .. })).then(|| self.row.clone())
    }

    pub fn attempt(&self) -> Option<&Attempt> {
        match &self.stage {
            JobStage::Started(attempt) => Some(attempt),
            JobStage::Pending | JobStage::Finished { .. } => None,
        }
    }

    pub fn attempt_mut(&mut self) -> Option<&mut Attempt> {
        match &mut self.stage {
            JobStage::Started(attempt) => Some(attempt),
            JobStage::Pending | JobStage::Finished { .. } => None,
        }
    }

    pub fn phase(&self) -> Phase {
        match &self.stage {
            JobStage::Pending if self.queued().standing.hold.is_some() => Phase::Held,
            JobStage::Pending => Phase::Pending,
            JobStage::Started(attempt) if attempt.own_kill().is_some() => Phase::Killing,
            JobStage::Started(attempt) => {
                attempt.follower().reported_state().map_or(Phase::Starting, |it| it.life.phase())
            }
            JobStage::Finished { .. } => Phase::Finished,
        }
    }

    /// The directories under `EXECUTE` that it is known to have.
    pub fn directories(&self) -> impl Iterator<Item = &Path> {
        let standing = &self.queued().standing;
        let running = self.attempt().and_then(|it| it.follower().header()?.directory.as_ref());
        let kept = standing.kept_scratch.as_ref().and_then(|scratch| scratch.path().parent());
        let paths = running.map(|made| &made.path).into_iter().chain(&standing.checkpoint);
        paths.map(OsText::path).chain(kept)
    }

    pub fn events(&self) -> &[Event] {
        &self.row.events
    }

    pub fn last_event(&self) -> u64 {
        self.events().last().map_or(0, |event| event.seq)
    }

    /// The job's next event, for one that no keeper reports.
    pub fn next_event(&self, event: EventKind, reason: &str) -> Event {
        let (job, reason) = (self.queued().id, plain(reason).to_string());
        Event { seq: self.last_event() + 1, time: clock::wall(), job, event, reason }
    }

    pub fn add_event(&mut self, event: &Event) {
        if event.seq > self.last_event() {
            let last = match event.event {
                EventKind::Held => LAST_EVENTS_IN_QUEUE,
                EventKind::Requeued if self.queued().spec.may_retry() => LAST_EVENTS_IN_QUEUE,
                _ => LAST_EVENTS,
            };
            let events = &mut self.row.events;
            events.push(event.clone());
            if events.len() > FIRST_EVENTS + last {
                events.drain(FIRST_EVENTS..events.len() - last);
            }
        }
        self.notify();
    }

    /// The job event log has been given every event up to this one.
    pub fn mark_logged(&mut self, event: &Event) {
        self.row.job.logged = event.seq;
    }

    pub fn subscribe(&self) -> watch::Receiver<Option<Box<Record>>> {
        self.changes.get_or_init(|| watch::Sender::new(None)).subscribe()
    }

    pub fn is_awaited(&self) -> bool {
        self.changes.get().is_some_and(|changes| changes.receiver_count() > 0)
    }

    /// Wakes those who wait for the job.
    pub fn notify(&self) {
        self.changes.get().map(|changes| changes.send_replace(None));
    }

    pub fn record(&self) -> Record {
        let QueuedJob { id, spec, owner, submitted_at, attempt, cluster, standing, .. } =
            self.queued();
        let pending =
            || Record { attempt: *attempt, ..Record::pending(*id, spec, owner, *submitted_at) };
        let record = match &self.stage {
            JobStage::Pending => match &standing.hold {
                Some(hold) => Record {
                    phase: Phase::Held,
                    reason: hold.reason.clone(),
                    exit_status: self.is_held_for_good().then_some(125),
                    ..pending()
                },
                None => pending(),
            },
            JobStage::Finished { record, .. } => return (**record).clone(),
            JobStage::Started(attempt) => {
                // A start that the node made fail is no part of the job's record.
                let state = attempt.follower().reported_state().filter(|it| !it.is_node_fault);
                let mut record = match (attempt.follower().header(), state) {
                    (Some(header), Some(state)) => header.record(state),
                    // The spool's header is unreadable, and the keeper still knows the rest.
                    (None, Some(state)) => state.fill_in(pending()),
                    (_, None) => {
                        Record { phase: Phase::Starting, reason: "starting".into(), ..pending() }
                    }
                };
                let claim = self.queued().claim.as_ref();
                if let Some(claim) = claim.filter(|_| attempt.follower().header().is_none()) {
                    record.resources = claim.resources.uses();
                }
                record.keeper_fault = attempt.keeper_fault().map(|it| plain(it).to_string());
                if let Some((stop, is_stuck)) = attempt.own_kill() {
                    (record.phase, record.reason) = (Phase::Killing, stop.reason.clone());
                    (record.stop, record.stuck) = (Some(stop.clone()), is_stuck);
                }
                record
            }
        };
        let (hold, attempts) = (standing.hold.clone(), standing.attempts.clone());
        let kept = standing.kept_scratch.clone().filter(|_| self.attempt().is_none());
        let scratch = record.scratch.or(kept);
        let saved_before = standing.checkpoint.clone().filter(|_| !self.is_done_with_checkpoint());
        let checkpoint = record.checkpoint.or(saved_before);
        Record { batch: Some(*cluster), hold, attempts, scratch, checkpoint, ..record }
    }

    fn is_done_with_checkpoint(&self) -> bool {
        let known =
            self.attempt().and_then(|it| Some((it.follower().header()?, it.follower().state())));
        known.is_some_and(|(header, state)| header.is_done_with_checkpoint(state))
    }

    /// Whether a fault has held it, and only a person can release it.
    fn is_held_for_good(&self) -> bool {
        let QueuedJob { spec, standing, .. } = self.queued();
        standing.hold.as_ref().is_some_and(|hold| hold.code.is_fault())
            && !OwnRule::PeriodicRelease.is_in(&spec.attrs)
    }

    /// The record, once `wait` is to return: the job is stuck or held for good, or its end was offered to the history.
    pub fn settled_record(&self) -> Option<Record> {
        let is_settled = match &self.stage {
            JobStage::Pending => self.is_held_for_good(),
            JobStage::Started(attempt) => match attempt.own_kill() {
                Some((_, is_stuck)) => is_stuck,
                None => attempt.follower().state().life.is_stuck(),
            },
            JobStage::Finished { is_settled, .. } => *is_settled,
        };
        is_settled.then(|| self.record())
    }

    /// The record of the attempt, or of the wait in the queue, that ends so. An error if it is
    /// not for this release to say.
    pub fn final_record(&self, end: End) -> Result<Record> {
        let known = Record { keeper_fault: None, ..self.record() };
        let without_keeper = |outcome, reason| Record {
            phase: Phase::Finished,
            outcome: Some(outcome),
            reason,
            finished_at: Some(clock::wall()),
            deadline: None,
            scratch: None,
            copying: None,
            hook: None,
            suspended_by: Vec::new(),
            frozen: false,
            stuck: false,
            exit_status: Some(125),
            ..known.clone()
        };
        Ok(match end {
            End::FromNewerRelease(error) => return Err(error),
            End::Finished => known,
            End::Cancelled(stop) => {
                let reason = match known.attempt {
                    ..=1 => format!("{} before it started", stop.reason),
                    attempt => format!("{} before attempt {attempt} started", stop.reason),
                };
                Record { stop: Some(stop), ..without_keeper(Outcome::NotStarted, reason) }
            }
            End::Dropped(outcome, reason) => without_keeper(outcome, reason),
            End::Killed(stop) => {
                let record = without_keeper(Outcome::Killed, stop.reason.clone());
                let (stop, crash_coverage) = (Some(stop), Coverage::Partial);
                Record { stop, crash_coverage, exit_status: Some(137), ..record }
            }
            End::CannotStart(error) | End::NodeFault(error) => Record {
                start_failure: Some(StartFailure {
                    step: StartStep::Setup,
                    message: error.to_string(),
                }),
                ..without_keeper(Outcome::NotStarted, error.to_string())
            },
            End::Lost(reason) => Record {
                crash_coverage: Coverage::Partial,
                ..without_keeper(Outcome::Lost, reason)
            },
        })
    }

    /// `claim` is `None` for an adopted attempt, which keeps the one that it has.
    pub fn begin_attempt(&mut self, attempt: Attempt, claim: Option<Claim>) {
        self.row.job.claim = claim.or(self.row.job.claim.take());
        self.stage = JobStage::Started(Box::new(attempt));
    }

    pub fn brief(&mut self, briefing: Briefing) {
        self.briefing = Some(briefing.into());
    }

    /// What a keeper starts the job with. `None` if the history has lost its environment.
    pub fn launch(
        &self,
        rules: AttemptRules,
        placement: &Placement,
        settings: &Settings,
    ) -> Option<Launch> {
        let QueuedJob { id, attempt, spec, owner, submitted_at, identity, unknown, .. } =
            self.queued().clone();
        let (default_limits, spec) = (default_limits(&spec, settings), Arc::unwrap_or_clone(spec));
        let job = JobAttempt { id, attempt, spec, owner, submitted_at, rules, unknown };
        let mut environment: Vec<OsText> = self.row.environment.as_deref()?.to_vec();
        if let (Some(_), Some(claim)) = (job.spec.process, &self.queued().claim) {
            environment = settings.thread_variables.complete(&environment, &job.spec, claim.slot);
        }
        let Briefing { ads, measures_disk_often, resources } =
            *self.briefing.clone().unwrap_or_default();
        let slot = self.queued().claim.as_ref().map_or(0, |claim| claim.slot);
        tell_of_resources(
            &mut environment,
            &job.spec,
            (slot, attempt),
            &resources,
            &settings.declared,
        );
        let ads = ads.map(|[job, machine]| Ads { job, machine });
        let launch = Launch::new(job, placement, environment, identity);
        let never_ran = self.queued().standing.never_ran_before(attempt);
        Some(Launch {
            default_limits,
            never_ran,
            ads,
            resources,
            measures_disk_often,
            mounts: settings.mounts.clone(),
            seq: self.last_event(),
            ..launch
        })
    }

    /// The submitter's limits, with the nice value that the policy adds.
    pub fn process_limits(&self, rules: &AttemptRules) -> InheritedLimits {
        let mut limits = (*self.queued().inherited_limits).clone();
        limits.nice += i32::from(rules.nice_increment);
        limits
    }

    /// Notes that the attempt has a process. Says whether that is news for the history.
    pub fn note_process(&mut self) -> bool {
        let has_process = self.attempt().is_some_and(|it| it.follower().state().main.is_some());
        let claim = self.row.job.claim.as_mut().filter(|_| has_process);
        claim.is_some_and(|claim| !std::mem::replace(&mut claim.has_started, true))
    }

    /// Fails if the job can have no other attempt, whatever it or anyone asks for.
    pub fn check_may_run_again(&self) -> Result<()> {
        let job = self.queued();
        if job.is_dismissed || (job.spec.requeue && !job.may_requeue) {
            fail!("it was told to stop for good; submit it again");
        }
        if self.row.environment.is_none() {
            fail!(
                "its environment is no longer stored, as when an earlier release started it, so it \
                 could not start again; `jobpen suspend {}` pauses it",
                job.id
            );
        }
        Ok(())
    }

    /// Whether it could get another attempt other than by `--requeue`: it has asked for one, has
    /// been ordered to have one, or would get one if it were evicted before its command starts.
    pub fn may_return(&self) -> bool {
        let is_staging = |attempt: &Attempt| {
            let (header, state) = (attempt.follower().header(), attempt.follower().state());
            header.is_some_and(|it| it.job.rules.starts_later()) && !state.life.has_started()
        };
        self.queued().spec.may_retry()
            || self.queued().standing.planned_stop.is_some()
            || self.attempt().is_some_and(is_staging)
    }

    /// Rules another attempt out. Says whether the history must know that.
    pub fn dismiss(&mut self) -> bool {
        let is_news = !std::mem::replace(&mut self.row.job.is_dismissed, true);
        std::mem::take(&mut self.row.job.may_requeue) || (is_news && self.may_return())
    }

    pub fn change(&mut self, change: JobChange) {
        (self.row.job.spec, self.row.job.standing) = (change.spec, change.standing);
        self.notify();
    }

    /// Whether [`Self::end_attempt`] was its last change.
    pub fn has_ended(&self) -> bool {
        matches!(self.stage, JobStage::Finished { .. })
    }

    /// Ends the attempt. The job is then either finished, or goes back with [`Self::requeue`].
    pub fn end_attempt(&mut self, record: Record) {
        self.stage = JobStage::Finished { record: Box::new(record), is_settled: false };
    }

    /// Goes back to the queue, for the attempt with this number.
    pub fn requeue(&mut self, attempt: u32) {
        (self.stage, self.row.job.claim, self.row.job.attempt) = (JobStage::Pending, None, attempt);
        self.briefing = None;
    }

    pub fn settle(&mut self) {
        if let JobStage::Finished { is_settled, .. } = &mut self.stage {
            *is_settled = true;
        }
        self.notify();
    }

    /// The history has the job's end.
    pub fn close(self) {
        self.changes.get().map(|changes| changes.send_replace(Some(Box::new(self.record()))));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::agent::tests::row;
    use crate::keeper::samples::spool_with;

    #[test]
    fn the_first_and_the_last_events_are_kept_and_none_twice() {
        let mut job = ActiveJob::new(row(1));
        let events = spool_with(1..=2000).events;
        events.iter().chain(&events[1990..]).for_each(|event| job.add_event(event));
        let kept: Vec<u64> = job.events().iter().map(|event| event.seq).collect();
        assert_eq!(kept, Vec::from_iter((1..=16).chain(1001..=2000)));
    }

    #[test]
    fn a_job_that_is_held_again_and_again_keeps_few_events() {
        let mut job = ActiveJob::new(row(1));
        (0..2000).for_each(|_| job.add_event(&job.next_event(EventKind::Held, "why")));
        assert_eq!(job.events().len(), 16 + 64);
    }

    #[test]
    fn a_job_may_run_again_until_it_is_dismissed_or_has_no_environment() {
        let mut job = ActiveJob::new(row(1));
        let claim = Claim { slot: 1, ..Claim::default() };
        job.begin_attempt(Attempt::adopt(Some(spool_with(1..=2)), 0).0, Some(claim));
        assert_eq!([job.note_process(), job.note_process()], [true, false]);
        assert_eq!((job.check_may_run_again(), job.dismiss()), (Ok(()), false));
        assert!(job.check_may_run_again().is_err());
        let erased = ActiveJob::new(Unfinished { environment: None, ..row(1) });
        assert!(erased.check_may_run_again().is_err());
    }
}
