//! Hands each event to the parts that it concerns, and gathers their decisions.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use super::admission::Admission;
use super::briefing::Briefing;
use super::decision::Decision;
use super::evaluator::{KnobEvaluator, StepCounter};
use super::flapping::FlapDetector;
use super::machine::Machine;
use super::node_fault::NodeFault;
use super::places::QueuePlace;
use super::polling::Polling;
use super::pool::Pool;
use super::probe_results::ProbeResult;
use super::rank::{Rank, RankedJob, Turn};
use super::recent_use::UseByUser;
use super::review::ReviewContext;
use super::running::RunningJobs;
use super::running_job::{Adopted, RunningJob};
use super::submission;
use super::waiting::WaitingJobs;
use crate::job::{Invalid, Inventory, JobId, Moment, Size, Span, Standing};
use crate::policy::probes::Probe;
use crate::policy::{JobAd, Needs, Now, OrderKind, Policy, Readings, Settings, Status};

/// The steps of evaluation that one [`Scheduler::decide`] may spend on waiting jobs. It may spend
/// as many again on running jobs, so that a long queue does not delay a suspension.
pub const STEPS_PER_CALL: u64 = 200_000;

pub struct Scheduler {
    machine: Machine,
    polling: Polling,
    waiting: WaitingJobs,
    running: RunningJobs,
    admission: Admission,
    /// Jobs whose rank may be out of date. Admission waits until there are none.
    to_rank: Vec<JobId>,
    /// A probe has changed an attribute since the waiting jobs were last looked at.
    has_probe_news: bool,
    decisions: Vec<Decision>,
}

impl Scheduler {
    pub fn new(policy: Policy, now: Now) -> Self {
        let mut scheduler = Self {
            machine: Machine::new(policy, now.moment),
            polling: Polling::default(),
            waiting: WaitingJobs::default(),
            running: RunningJobs::default(),
            admission: Admission::default(),
            to_rank: Vec::new(),
            has_probe_news: false,
            decisions: Vec::new(),
        };
        scheduler.rules_changed(false);
        scheduler
    }

    /// To read. A change goes through the scheduler, which must know what it affects.
    pub fn machine(&self) -> &Machine {
        &self.machine
    }

    pub fn settings(&self) -> &Settings {
        self.machine.settings()
    }

    fn is_fair(&self) -> bool {
        self.settings().queue_order == OrderKind::Fair
    }

    /// Running jobs keep their ladders, and their resources even if the node now has less.
    pub fn reload(&mut self, policy: Policy) {
        let had_rank = self.machine.has_rank();
        self.machine.reload(policy);
        self.admission.forget_fault();
        self.warn_of_unknown_ids(&[]);
        self.polling.disk_changed();
        if !self.is_fair() {
            *self.waiting.first_places_mut() = <_>::default();
        }
        self.rules_changed(had_rank);
    }

    /// A device that the last inventory had, and this one lacks, goes offline.
    pub fn set_inventory(&mut self, resource: &str, inventory: Inventory) -> Result<(), Invalid> {
        inventory.check()?;
        let known = Vec::from_iter(self.machine.pools().iter().flat_map(Pool::unknown_ids));
        if self.machine.set_inventory(resource, inventory) {
            self.warn_of_unknown_ids(&known);
            self.rules_changed(false);
        }
        Ok(())
    }

    fn warn_of_unknown_ids(&mut self, known: &[String]) {
        let all = self.machine.pools().iter().flat_map(Pool::unknown_ids);
        self.decisions.extend(all.filter(|it| !known.contains(it)).map(Decision::Notice));
    }

    /// Why the agent offers fewer GPUs than the node may have, for refusals and `why`.
    pub fn set_gpu_trouble(&mut self, trouble: Option<String>) {
        self.machine.gpu_state_mut().trouble = trouble;
    }

    /// While the inventory is stale, a job that would get a GPU keeps its room, and waits.
    pub fn set_gpus_stale(&mut self, is_stale: bool) {
        self.machine.gpu_state_mut().is_stale = is_stale;
        if !is_stale && self.awaits_survey() {
            self.admission.request_pass();
        }
    }

    /// Whether a job waits only because the inventory of the GPUs is stale.
    pub fn awaits_survey(&self) -> bool {
        self.admission.awaits_survey()
    }

    /// Sets machine attributes from their names and expressions: all of them, or none.
    pub fn set(&mut self, attributes: &[(String, String)]) -> Result<(), Invalid> {
        let had_rank = self.machine.has_rank();
        self.machine.set(attributes)?;
        self.rules_changed(had_rank);
        Ok(())
    }

    /// Whether the attribute was set.
    pub fn unset(&mut self, name: &str) -> bool {
        let had_rank = self.machine.has_rank();
        let was_set = self.machine.unset(name);
        if was_set {
            self.rules_changed(had_rank);
        }
        was_set
    }

    /// From now on, what depends on a probe of the policy waits for its first result.
    pub fn expect_probes(&mut self) {
        self.machine.expect_probes();
        self.rules_changed(false);
    }

    pub fn take_probe_result(&mut self, probe: &Probe, result: ProbeResult) {
        if self.machine.take_probe_result(probe, result) {
            self.polling.set_rules(self.machine.book());
            self.running.rules_changed();
            self.has_probe_news = true;
        }
    }

    fn rules_changed(&mut self, had_rank: bool) {
        self.polling.set_rules(self.machine.book());
        if had_rank || self.machine.has_rank() {
            self.to_rank = self.ads().map(|ad| ad.id).collect();
        }
        self.reconsider_waiting_jobs();
        self.running.rules_changed();
    }

    fn ads(&self) -> impl Iterator<Item = &JobAd> {
        self.waiting.iter().chain(self.running.iter().map(RunningJob::job)).map(|job| &job.ad)
    }

    fn reconsider_waiting_jobs(&mut self) {
        self.waiting.reconsider_all();
        self.admission.request_pass();
    }

    /// Starts a drain, or cancels it. Jobs that are still retiring then run on.
    pub fn drain(&mut self, draining: bool) {
        self.machine.set_draining(draining);
        if !draining {
            self.admission.end_halt();
        }
        self.reconsider_waiting_jobs();
        self.running.request_review_of_all();
    }

    /// Starts no more jobs, as the agent is shutting down.
    pub fn close(&mut self) {
        self.admission.close();
    }

    /// Refuses jobs of one user that could never start, or that are too many.
    /// The user has `deferred` more in the queue, which the scheduler does not know.
    pub fn check(&self, jobs: &[JobAd], deferred: usize) -> Result<(), Invalid> {
        submission::check(jobs, &self.machine, &self.waiting, deferred)
    }

    #[cfg(test)]
    pub fn enqueue_ad(&mut self, job: JobAd, now: Now) {
        self.enqueue(RankedJob::unranked(job), now);
    }

    /// For a new job, or one that [`Self::remove`] gave.
    pub fn enqueue(&mut self, job: RankedJob, now: Now) {
        let job = self.register(job, now);
        self.admission.queue_changed_at(self.waiting.insert(job));
    }

    pub fn adopt(&mut self, job: JobAd, adopted: Adopted, now: Now) {
        let (id, flapping) = (job.id, FlapDetector::new(adopted.flapped));
        let job = self.register(RankedJob { flapping, ..RankedJob::unranked(job) }, now);
        let age = adopted.status.running_time + adopted.status.suspended_time;
        self.machine.recent_use_mut().adopt(job.ad.owner.uid, &job.ad.request, age, now.moment);
        self.machine.hold_devices(id, &adopted.resources);
        let slot = self.machine.take_slot(adopted.slot, &job.ad.request);
        self.running.insert(RunningJob::adopt(job, slot, adopted, now));
        self.running.request_review(id);
        self.admission.request_pass();
    }

    /// The job replaces any that has its id.
    fn register(&mut self, job: RankedJob, now: Now) -> RankedJob {
        self.remove(job.ad.id, now);
        self.polling.add_job(&job.ad);
        // A rank can be costly, and thousands of jobs can come at once, so `decide` works it out.
        if self.machine.has_rank() {
            self.to_rank.push(job.ad.id);
            self.admission.request_pass();
        }
        RankedJob { rank: Rank(0.0), ..job }
    }

    pub fn update(&mut self, id: JobId, status: Status, now: Now) {
        let Some(before) = self.running.report(id, status, now.moment) else { return };
        if self.admission.start_worked(id) {
            self.decisions.push(Decision::Notice("the node starts jobs again".into()));
        }
        // These two change which jobs preemption chooses.
        let leaving = |status: Status| (status.is_stopping(), status.stuck);
        if self.machine.has_rank() && leaving(status) != leaving(before) {
            self.admission.request_pass();
        }
    }

    /// Forgets a job, pending or not.
    pub fn remove(&mut self, id: JobId, now: Now) -> Option<RankedJob> {
        let job = self.take(id, now)?;
        self.polling.remove_job(&job.ad);
        self.admission.job_removed(id, self.waiting.is_empty());
        Some(job)
    }

    pub fn job(&self, id: JobId) -> Option<&JobAd> {
        self.waiting
            .get(id)
            .or_else(|| self.running.get(id).map(RunningJob::job))
            .map(|job| &job.ad)
    }

    pub fn is_running(&self, id: JobId) -> bool {
        self.running.get(id).is_some()
    }

    pub fn is_stopping(&self, id: JobId) -> bool {
        self.running.get(id).is_some_and(|job| job.progress().status().is_stopping())
    }

    /// For a job that is running.
    pub fn set_standing(&mut self, id: JobId, standing: Arc<Standing>) {
        self.running.set_standing(id, standing);
    }

    /// Evaluates in the job's slot if it is running, and otherwise in a free one.
    pub(super) fn knobs_for<'a>(&'a self, job: &'a JobAd, now: Now) -> KnobEvaluator<'a> {
        let own = self
            .running
            .get(job.id)
            .map(|it| it.progress().slot(&job.request, it.job().rank, now.moment));
        self.machine.knobs(own.unwrap_or_else(|| self.machine.free_slot()), Some(job), now)
    }

    /// Puts a job back at its old place, with the same attempt, as a fault of the node kept it from
    /// starting. Admission then pauses.
    pub fn put_back(&mut self, id: JobId, cause: String, now: Now) {
        let Some(job) = self.take(id, now) else { return };
        self.admission.queue_changed_at(self.waiting.insert(job));
        let notice = self.admission.start_failed(id, cause, now.moment);
        self.decisions.extend(notice.map(Decision::Notice));
    }

    /// Why the node starts no jobs, if that is by a fault.
    pub fn fault(&self) -> Option<String> {
        self.admission.describe_halt().or_else(|| self.admission.fault().map(NodeFault::describe))
    }

    /// Admits no job, because of a hook, until a drain is cancelled.
    pub fn halt(&mut self, cause: String) {
        self.admission.halt(cause);
    }

    pub fn halted_by(&self) -> Option<&str> {
        self.admission.halted_by()
    }

    /// When to call [`Self::end_pause`].
    pub fn paused_until(&self) -> Option<Moment> {
        self.admission.fault()?.paused_until()
    }

    /// Lets one job try whether the node's fault is over.
    pub fn end_pause(&mut self) {
        self.admission.end_pause();
    }

    /// Puts a job that has finished back at its old place in the queue, for another attempt.
    pub fn requeue(&mut self, id: JobId, now: Now) {
        let retirement = self.running.get(id).map(RunningJob::retirement);
        let why_evicted = retirement.and_then(|it| it.eviction_reason()).map(str::to_owned);
        let Some(mut job) = self.take(id, now) else { return };
        job.ad.attempt = job.ad.attempt.saturating_add(1);
        // A borrowed turn is spent, or the retries of ever new jobs could pass it on for ever.
        job.turn = job.turn.max(Turn::of(id));
        if let Some(why) = why_evicted
            && let Some(how_often) = job.flapping.count_cycle(now.moment)
        {
            let reason = format!("stopped {how_often} ({why}), and START lets it in again");
            self.decisions.push(Decision::Flapping { job: id, reason });
        }
        self.admission.queue_changed_at(self.waiting.insert(job));
    }

    /// Takes a job out of the queue, or out of its slot.
    fn take(&mut self, id: JobId, now: Now) -> Option<RankedJob> {
        if let Some((job, position)) = self.waiting.remove(id) {
            if let Some(position) = position {
                self.admission.queue_changed_at(position);
            }
            return Some(job);
        }
        let running = self.running.remove(id)?;
        let slot = running.progress().slot_number();
        self.machine.release_devices(id);
        self.machine.release_slot(slot, &running.job().ad.request, now.moment);
        let JobAd { owner, request, .. } = &running.job().ad;
        self.machine.recent_use_mut().release(owner.uid, request, now.moment);
        if running.job().ad.spec.has_scratch() {
            self.polling.disk_changed();
        }
        self.waiting.reconsider_a_few();
        self.admission.job_ended(id);
        Some(running.into_job())
    }

    /// What [`Self::poll`] should be given.
    pub fn needs(&self) -> Needs {
        self.polling.needs()
    }

    pub fn next_poll(&self) -> Option<Moment> {
        let may_start_a_job = self.admission.is_open(&self.machine) && !self.waiting.is_empty();
        let may_affect_a_job = self.polling.affects_running_jobs() && !self.running.is_empty();
        let next = self.polling.next(self.settings().polling_interval);
        next.filter(|_| may_start_a_job || may_affect_a_job)
    }

    /// Takes in fresh readings. It may be called early, as for `jobpen node`.
    pub fn poll(&mut self, mut readings: Readings, now: Now) {
        for (id, readings) in readings.jobs.drain(..) {
            self.running.set_readings(id, readings, now.moment);
        }
        self.machine.set_readings(readings);
        self.polling.record_poll(now.moment);
        // If each poll began anew, the end of a long queue might never be reached.
        if !self.admission.was_interrupted() {
            if self.machine.has_rank() {
                let varying = self.ads().filter(|ad| self.polling.can_change_rank(ad));
                let varying: Vec<JobId> = varying.map(|ad| ad.id).collect();
                self.to_rank.extend(varying);
            }
            self.reconsider_waiting_jobs();
        }
        if self.polling.affects_running_jobs() {
            self.running.request_review_of_all();
        }
    }

    /// Takes in a reading between polls, for [`Self::check`].
    pub fn set_disk_space(&mut self, space: Size) {
        self.machine.set_disk_space(space);
    }

    /// For a job that has just been started.
    pub fn briefing(&self, id: JobId, now: Now) -> Briefing {
        let Some(job) = self.job(id) else { return Briefing::default() };
        Briefing::new(job, self.knobs_for(job, now).ads(), &self.polling)
    }

    /// Whether [`Self::decide`] has more to do.
    pub fn has_work(&self) -> bool {
        self.admission.is_due()
            || self.has_probe_news
            || self.running.is_review_due()
            || !self.to_rank.is_empty()
            || !self.decisions.is_empty()
    }

    /// Looks at what has changed, for a few milliseconds at most. Carry out the result in order.
    pub fn decide(&mut self, now: Now) -> Vec<Decision> {
        let mut decisions = std::mem::take(&mut self.decisions);
        let step_limit = self.machine.steps().total() + STEPS_PER_CALL;
        // If each result began anew, the end of a long queue might never be reached.
        if !self.admission.was_interrupted() && std::mem::take(&mut self.has_probe_news) {
            self.rules_changed(false);
        }
        self.update_ranks(step_limit, now);
        if !self.to_rank.is_empty() {
            self.admission.postpone();
        } else if self.admission.is_due() {
            self.machine.refresh_free_slot(self.needs(), now);
            let Self { admission, machine, waiting, running, .. } = self;
            decisions.extend(admission.pass(machine, waiting, running, step_limit, now));
        }
        let context = ReviewContext {
            machine: &self.machine,
            polling: &self.polling,
            waiting: &self.waiting,
            reservations: self.admission.reservations(),
            is_admitting: self.admission.is_due(),
            now,
        };
        let step_limit = self.machine.steps().total() + STEPS_PER_CALL;
        decisions.extend(self.running.review(context, step_limit));
        decisions.extend(self.machine.take_notices().into_iter().map(Decision::Notice));
        decisions
    }

    fn update_ranks(&mut self, step_limit: u64, now: Now) {
        while self.machine.steps().total() < step_limit
            && let Some(id) = self.to_rank.pop()
        {
            self.machine.steps().add(StepCounter::PER_JOB);
            if let Some(job) = self.waiting.get(id) {
                self.waiting.set_rank(id, self.machine.rank(&job.ad, now));
            } else if let Some(running) = self.running.get(id) {
                self.running.set_rank(id, self.machine.rank(&running.job().ad, now));
            }
        }
    }

    /// Warnings about new jobs whose `Requirements` this node cannot meet.
    pub fn unmet_requirements(&self, jobs: &[JobAd], now: Now) -> Vec<String> {
        super::requirements::never_met(jobs, &self.machine, now)
    }

    /// Why a job is still pending, or `None` if it is not.
    pub fn why_waiting(&self, id: JobId, now: Now) -> Option<String> {
        self.admission.why_waiting(id, &self.machine, &self.waiting, now)
    }

    /// `None` unless the job waits for nothing but its turn, or for the node as a whole.
    pub fn place(&self, id: JobId, now: Now) -> Option<QueuePlace> {
        self.admission.place(id, &self.machine, &self.waiting, now)
    }

    /// Takes the use that was stored `age` ago. Call it before [`Self::adopt`], which adds what
    /// the running jobs have used since.
    pub fn restore_use(&mut self, stored: &UseByUser, age: Span, now: Moment) {
        self.machine.recent_use_mut().restore(stored, age, now);
    }

    /// The jobs that keep a first place, in the order in which they got it.
    pub fn kept_first(&self) -> impl Iterator<Item = JobId> {
        self.waiting.first_places().jobs()
    }

    /// For a waiting job that [`Self::kept_first`] gave before a restart.
    pub(super) fn keep_first(&mut self, id: JobId) {
        if self.is_fair() {
            self.waiting.keep_first_place(id);
        }
    }

    /// For each user who is being passed over: how long until they are owed a turn.
    pub fn turns_owed_in(&self, now: Moment) -> BTreeMap<u32, Span> {
        self.waiting.first_places().owed_in(now)
    }

    /// Takes what [`Self::turns_owed_in`] gave `age` ago. Call it after the jobs are back.
    pub fn restore_turns_owed(&mut self, stored: &BTreeMap<u32, Span>, age: Span, now: Moment) {
        for (uid, left) in stored {
            if self.is_fair() && self.waiting.count_of_user(*uid) > 0 {
                self.waiting.first_places_mut().owe_at(*uid, now + (*left - age));
            }
        }
    }
}
