//! Follows each job from its submission to its end, across attempts. It gives the scheduler those
//! that may start, and keeps the others.

#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::sync::Arc;

use super::batch_limits::BatchLimits;
use super::decision::{Decision, JobChange, Sequel};
use super::deferred::DeferredJobs;
use super::dependencies::{Dependencies, DependencyEvent, Failure, Prerequisite};
use super::evaluator::StepCounter;
use super::holds::{self, JobOrder};
use super::obstacle::obstacle;
use super::own_rules::OwnRules;
use super::periodic::PeriodicRounds;
use super::rank::RankedJob;
use super::retries::{self, Fate};
use super::running_job::Adopted;
use super::scheduler::{STEPS_PER_CALL, Scheduler};
use crate::job::{
    EventKind, Invalid, JobId, Moment, Obstacle, Outcome, Record, Resources, Span, StopPurpose,
};
use crate::policy::{JobAd, Now, Readings};

/// The most jobs that one [`JobQueue::decide`] moves on, as thousands can wait for one.
const MOVES_PER_CALL: usize = 1_000;

pub struct JobQueue {
    scheduler: Scheduler,
    deferred: DeferredJobs,
    dependencies: Dependencies,
    batch_limits: BatchLimits,
    periodic: PeriodicRounds,
    /// Batches that may have room for another job.
    to_refill: VecDeque<JobId>,
    decisions: Vec<Decision>,
}

impl JobQueue {
    pub fn new(scheduler: Scheduler) -> Self {
        let (deferred, dependencies, batch_limits, periodic, to_refill, decisions) =
            Default::default();
        Self { scheduler, deferred, dependencies, batch_limits, periodic, to_refill, decisions }
    }

    pub fn scheduler(&self) -> &Scheduler {
        &self.scheduler
    }

    /// For what concerns the node, and the reports of running jobs.
    pub fn scheduler_mut(&mut self) -> &mut Scheduler {
        &mut self.scheduler
    }

    /// Refuses jobs of one user that could never start, or that are too many.
    pub fn check(&self, jobs: &[JobAd]) -> Result<(), Invalid> {
        let deferred = jobs.first().map_or(0, |job| self.deferred.count_of_user(job.owner.uid));
        self.scheduler.check(jobs, deferred)
    }

    /// Lets others wait for a job that this queue is not given, as a newer release must start it.
    pub fn register(&mut self, id: JobId, batch: JobId) {
        self.dependencies.register(id, batch);
    }

    pub fn enqueue(&mut self, mut job: JobAd, now: Now) {
        self.receive(&mut job, now);
        // A job that has had an attempt has met its dependencies.
        if job.attempt <= 1 {
            self.dependencies.add_waiter(&job);
        }
        self.place(RankedJob::unranked(job), now);
    }

    /// For a job that kept a first place before a restart, and so has met its dependencies. While
    /// they were looked up again, other jobs would take its room.
    pub fn enqueue_first(&mut self, mut job: JobAd, now: Now) {
        let id = job.id;
        self.receive(&mut job, now);
        self.place(RankedJob::unranked(job), now);
        self.scheduler.keep_first(id);
    }

    /// For a job whose attempt ended unseen. Call [`Self::conclude`] next.
    pub fn enqueue_lost(&mut self, mut job: JobAd, now: Now) {
        self.receive(&mut job, now);
        self.deferred.insert(RankedJob::unranked(job), None);
    }

    pub fn adopt(&mut self, mut job: JobAd, adopted: Adopted, now: Now) {
        self.receive(&mut job, now);
        self.batch_limits.count(&job);
        // The last agent may have died between storing that and telling the keeper.
        let stop = job.standing.planned_stop.clone();
        self.decisions.extend(stop.map(|stop| Decision::Stop { job: job.id, stop }));
        self.scheduler.adopt(job, adopted, now);
    }

    fn receive(&mut self, job: &mut JobAd, now: Now) {
        job.anchor_times(now);
        self.dependencies.register(job.id, job.batch);
        self.periodic.add(job);
    }

    fn job(&self, id: JobId) -> Option<&JobAd> {
        self.deferred.get(id).or_else(|| self.scheduler.job(id))
    }

    /// Gives the job to the scheduler if nothing but the node keeps it from starting.
    fn place(&mut self, mut job: RankedJob, now: Now) {
        let ad = &mut job.ad;
        // The attempt that was to be stopped never began.
        match ad.standing.planned_stop.clone() {
            Some(stop) if stop.purpose == StopPurpose::Remove => {
                self.decisions.push(Decision::End {
                    job: ad.id,
                    outcome: Outcome::Removed,
                    reason: stop.reason,
                });
                return self.deferred.insert(job, None);
            }
            Some(_) => {
                Arc::make_mut(&mut ad.standing).planned_stop = None;
                let event =
                    ad.standing.hold.as_ref().map(|hold| (EventKind::Held, hold.reason.clone()));
                self.decisions.push(Decision::Change(JobChange::of(ad, event)));
            }
            None => {}
        }
        let is_blocked = ad.standing.hold.is_some() || self.dependencies.is_waiting(ad.id);
        let delay = Some(ad.delay_left(now)).filter(|left| *left > Span::ZERO && !is_blocked);
        if is_blocked || delay.is_some() || !self.batch_limits.admit(ad) {
            return self.deferred.insert(job, delay.map(|left| now.moment + left));
        }
        self.note_room(ad);
        self.scheduler.enqueue(job, now);
    }

    /// Takes the job from wherever it is.
    fn take(&mut self, id: JobId, now: Now) -> Option<RankedJob> {
        let job = self.deferred.remove(id).or_else(|| self.scheduler.remove(id, now))?;
        self.batch_limits.remove(&job.ad);
        self.note_room(&job.ad);
        Some(job)
    }

    fn note_room(&mut self, job: &JobAd) {
        self.to_refill.extend(self.batch_limits.next(job.batch).map(|_| job.batch));
    }

    fn reconsider(&mut self, id: JobId, now: Now) {
        self.deferred.remove(id).into_iter().for_each(|job| self.place(job, now));
    }

    /// As [`Scheduler::put_back`].
    pub fn put_back(&mut self, id: JobId, cause: String, now: Now) {
        self.scheduler.put_back(id, cause, now);
        if self.job(id).is_some_and(|job| job.standing.planned_stop.is_some()) {
            self.take(id, now).into_iter().for_each(|job| self.place(job, now));
        }
    }

    /// Holds, releases, requeues or removes a job. Carry out [`Self::take_decisions`] next.
    pub fn order(&mut self, id: JobId, order: JobOrder, now: Now) -> Result<(), Invalid> {
        let Some(job) = self.job(id) else {
            return Err(Invalid(format!(
                "this release cannot start it; `jobpen kill {id}` withdraws it"
            )));
        };
        let is_running = self.scheduler.is_running(id);
        let Some((standing, event)) = holds::obey(job, order, is_running)? else { return Ok(()) };
        let must_stop =
            standing.planned_stop.clone().filter(|_| job.standing.planned_stop.is_none());
        let change = JobChange { standing: standing.into(), ..JobChange::of(job, event) };
        if is_running {
            self.scheduler.set_standing(id, change.standing.clone());
            self.decisions.push(Decision::Change(change));
            self.decisions.extend(must_stop.map(|stop| Decision::Stop { job: id, stop }));
        } else if let Some(mut job) = self.take(id, now) {
            job.ad.standing = change.standing;
            job.ad.note_change(now);
            self.decisions.push(Decision::Change(JobChange::of(&job.ad, change.event)));
            self.place(job, now);
        }
        Ok(())
    }

    /// The job's attempt, or its wait, has ended as `record` says. `may_run_again` is false if it
    /// was told to stop for good, or cannot be started again.
    pub fn conclude(&mut self, record: &Record, may_run_again: bool, now: Now) -> Sequel {
        let id = record.id;
        let judged = self.job(id).cloned().map(|mut job| {
            retries::count_attempt(Arc::make_mut(&mut job.standing), record);
            let rules = OwnRules(self.scheduler.knobs_for(&job, now));
            (retries::fate(&job.spec, &job.standing, record, may_run_again, &rules), job)
        });
        let (fate, mut ad) = match judged {
            None | Some((Fate::Finish, _)) => return self.finish(record, None, now),
            Some((Fate::Remove(reason), _)) => return self.finish(record, Some(reason), now),
            Some(judged) => judged,
        };
        let reason = fate.apply(&mut ad.spec, Arc::make_mut(&mut ad.standing), record);
        ad.attempt = ad.attempt.saturating_add(record.attempt_summary().is_some().into());
        if record.outcome == Some(Outcome::OutOfMemory) {
            ad.request = Resources::requested_by(&ad.spec);
        }
        ad.note_change(now);
        let event = match &ad.standing.hold {
            Some(hold) => (EventKind::Held, hold.reason.clone()),
            None => (EventKind::Requeued, reason),
        };
        let change = JobChange::of(&ad, Some(event));
        if self.scheduler.is_running(id) {
            self.scheduler.requeue(id, now);
        }
        self.take(id, now)
            .into_iter()
            .for_each(|job| self.place(RankedJob { ad: ad.clone(), ..job }, now));
        Sequel::Stay(change)
    }

    fn finish(&mut self, record: &Record, removal: Option<String>, now: Now) -> Sequel {
        self.take(record.id, now);
        self.periodic.remove(record.id);
        self.dependencies.finished(record.id, Failure::of(record));
        removal.map_or(Sequel::Finish, Sequel::Remove)
    }

    /// Takes a job out that only a newer release can start or follow. Others still wait for it.
    pub fn leave_to_newer_release(&mut self, id: JobId, now: Now) {
        self.take(id, now);
        self.periodic.remove(id);
    }

    /// The history has the end of a job that has finished.
    pub fn stored(&mut self, id: JobId) {
        self.dependencies.stored(id);
    }

    /// While this is true, the history must forget no job.
    pub fn needs_past(&self) -> bool {
        self.dependencies.needs_past()
    }

    /// Answers [`Decision::LookUp`].
    pub fn looked_up(&mut self, prerequisite: Prerequisite, failure: Option<Failure>) {
        self.dependencies.looked_up(prerequisite, failure);
    }

    /// As [`Scheduler::next_poll`], and for periodic expressions.
    pub fn next_poll(&self) -> Option<Moment> {
        let periodic = self.periodic.next_round(self.scheduler.settings().polling_interval);
        periodic.into_iter().chain(self.scheduler.next_poll()).min()
    }

    pub fn poll(&mut self, readings: Readings, now: Now) {
        self.scheduler.poll(readings, now);
        self.periodic.begin_if_due(self.scheduler.settings().polling_interval, now.moment);
    }

    /// When a job's back-off ends, so that [`Self::decide`] has work.
    pub fn next_wake(&self) -> Option<Moment> {
        self.deferred.first_delay().map(|(until, _)| until)
    }

    pub fn has_work(&self, now: Now) -> bool {
        self.has_moves(now)
            || self.periodic.is_under_way()
            || !self.decisions.is_empty()
            || self.scheduler.has_work()
    }

    fn has_moves(&self, now: Now) -> bool {
        self.dependencies.has_events()
            || !self.to_refill.is_empty()
            || self.next_wake().is_some_and(|at| at <= now.moment)
    }

    /// Looks at what has changed, for a few milliseconds at most. Carry out the result in order.
    pub fn decide(&mut self, now: Now) -> Vec<Decision> {
        self.move_deferred_jobs(now);
        self.apply_periodic_rules(now);
        let mut decisions = self.take_decisions();
        decisions.extend(self.scheduler.decide(now));
        decisions
    }

    /// Those that need no look at the node.
    pub fn take_decisions(&mut self) -> Vec<Decision> {
        std::mem::take(&mut self.decisions)
    }

    fn move_deferred_jobs(&mut self, now: Now) {
        for event in self.dependencies.take_events(MOVES_PER_CALL) {
            match event {
                DependencyEvent::LookUp(prerequisite) => {
                    self.decisions.push(Decision::LookUp(prerequisite))
                }
                DependencyEvent::Ready(id) => self.reconsider(id, now),
                DependencyEvent::Failed(job, failure) => {
                    let owner = self.job(job).map(|job| job.owner.uid);
                    let (outcome, reason) = (Outcome::NotStarted, failure.consequence(owner));
                    self.decisions.push(Decision::End { job, outcome, reason });
                }
            }
        }
        for _ in 0..MOVES_PER_CALL {
            if let Some((_, id)) = self.deferred.first_delay().filter(|(at, _)| *at <= now.moment) {
                self.reconsider(id, now);
            } else if let Some(batch) = self.to_refill.pop_front() {
                self.batch_limits.next(batch).into_iter().for_each(|id| self.reconsider(id, now));
            } else {
                break;
            }
        }
    }

    fn apply_periodic_rules(&mut self, now: Now) {
        let step_limit = self.scheduler.machine().steps().total() + STEPS_PER_CALL;
        while self.scheduler.machine().steps().total() < step_limit
            && let Some(id) = self.periodic.next_job()
        {
            self.scheduler.machine().steps().add(StepCounter::PER_JOB);
            let Some(job) = self.job(id).filter(|job| job.standing.planned_stop.is_none()) else {
                continue;
            };
            // It may be stopping for good. If not, it is judged when it is back in the queue.
            if self.scheduler.is_stopping(id)
                || self.scheduler.machine().probe_awaited_by(job).is_some()
            {
                continue;
            }
            let rules = OwnRules(self.scheduler.knobs_for(job, now));
            if let Some(order) = rules.periodic_order(job, self.scheduler.is_running(id), now)
                && let Err(why) = self.order(id, order, now)
            {
                self.periodic.remove(id);
                self.decisions.push(Decision::Notice(format!(
                    "job {id}'s periodic expressions are ignored: {why}"
                )));
            }
        }
    }

    pub fn obstacle(&self, id: JobId, now: Now) -> Option<Obstacle> {
        obstacle(self.deferred.get(id)?, &self.dependencies, &self.batch_limits, now)
    }

    /// Why a job is still queued, or `None` if it is not.
    pub fn why_waiting(&self, id: JobId, now: Now) -> Option<String> {
        let Some(job) = self.deferred.get(id) else { return self.scheduler.why_waiting(id, now) };
        let backs_off = || {
            let (left, failures) = (job.delay_left(now), job.standing.quick_failures);
            let left = Span::clamped(left.seconds().ceil());
            (left > Span::ZERO).then(|| {
                format!("backing off for {left} more, after {failures} short attempts in a row")
            })
        };
        (job.standing.hold.as_ref().map(|hold| hold.reason.clone()))
            .or_else(|| self.dependencies.why_waiting(id))
            .or_else(backs_off)
            .or_else(|| self.batch_limits.why_waiting(job))
    }
}
