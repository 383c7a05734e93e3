//! The agent's loop. It takes one event at a time from a part, or one call from the server, and
//! hands it on to the other parts. Nothing here waits: slow work goes to a part, and comes back as
//! an event.

use std::rc::Rc;

use tokio::sync::{mpsc, oneshot};

use super::api::{ApiResult, refuse};
use super::attempt::End;
use super::intake::{Arrival, Batch, Intake};
use super::jobs::Jobs;
use super::mailbox::sleep_until;
use super::node_store::NodeStore;
use super::prerequisites::PastFailures;
use super::recovery::Recovered;
use super::runner::{Report, Runner};
use super::sensing::{Sensing, now};
use super::status::adopted;
use crate::error::Error;
use crate::job::{EventKind, GPUS, Invalid, Inventory, JobId, Phase, Record, Size, plain};
use crate::keeper::protocol::Request;
use crate::linux::clock;
use crate::policy::{Needs, Policy, Readings, Settings};
use crate::queue::{Briefing, Decision, JobOrder, JobQueue, Scheduler, Sequel};
use crate::store::history::{History, Write};

/// Runs on the loop, between two events.
pub type LoopCall = Box<dyn FnOnce(&mut Agent)>;

pub struct Agent {
    intake: Intake,
    queue: JobQueue,
    history: History,
    past_failures: PastFailures,
    /// Each clone stands for a submission that has found its prerequisites, and is not yet queued.
    pruning_pauses: Rc<()>,
    sensing: Sensing,
    runner: Runner,
    node_store: NodeStore,
    /// Whether the scheduler has been told something since it last decided.
    must_decide: bool,
    /// Dropped after the scheduler's next turn.
    decided: Vec<oneshot::Sender<()>>,
}

impl Agent {
    pub fn new(
        intake: Intake,
        scheduler: Scheduler,
        runner: Runner,
        history: History,
        boot: String,
    ) -> Self {
        let (sensing, decided) = Default::default();
        Self {
            intake,
            queue: JobQueue::new(scheduler),
            history: history.clone(),
            past_failures: PastFailures::new(history.clone()),
            pruning_pauses: Rc::default(),
            sensing,
            runner,
            node_store: NodeStore::new(history, boot),
            must_decide: true,
            decided,
        }
    }

    pub async fn run(mut self, mut calls: mpsc::UnboundedReceiver<LoopCall>) {
        loop {
            // Otherwise the runtime would make the parts seem empty after a hundred or so events.
            tokio::task::coop::unconstrained(self.turn(&mut calls)).await;
            self.prune_if_due();
        }
    }

    /// The history forgets no job until the result is dropped.
    pub fn pause_pruning(&self) -> Rc<()> {
        self.pruning_pauses.clone()
    }

    fn prune_if_due(&mut self) {
        if !self.queue.needs_past() && Rc::strong_count(&self.pruning_pauses) == 1 {
            self.runner.jobs_mut().prune_if_due(self.queue.scheduler().settings());
        }
    }

    /// Events go before calls, and the scheduler decides only when it has heard them all.
    async fn turn(&mut self, calls: &mut mpsc::UnboundedReceiver<LoopCall>) {
        let next_poll = self.queue.next_poll().filter(|_| !self.sensing.is_reading());
        // While a poll is overdue nothing is decided, and its end has the queue look again.
        let next_wake = self.queue.next_wake().filter(|_| !self.sensing.is_reading());
        tokio::select! {
            biased;
            report = self.runner.next() => self.take_report(report),
            (needs, readings) = self.sensing.next() => self.take_readings(needs, readings),
            (prerequisite, failure) = self.past_failures.next() => self.queue_mut().looked_up(prerequisite, failure),
            () = self.history.pruning_due() => self.runner.jobs_mut().request_pruning(),
            Some(call) = calls.recv() => self.take_calls(call, calls),
            () = async {}, if self.must_decide => {
                self.decide();
                // A long decision is made in parts, and sockets are served between them.
                if self.must_decide {
                    tokio::task::yield_now().await;
                }
            }
            () = sleep_until(self.queue.scheduler().paused_until()) => self.scheduler_mut().end_pause(),
            () = sleep_until(next_poll.into_iter().chain(next_wake).min()) => self.must_decide = true,
        }
    }

    /// Takes `first` and the calls behind it. No task runs meanwhile, so the parts hear nothing new,
    /// and only the reports that a call has caused need go before the next.
    fn take_calls(&mut self, first: LoopCall, calls: &mut mpsc::UnboundedReceiver<LoopCall>) {
        for call in [first].into_iter().chain(std::iter::from_fn(|| calls.try_recv().ok())) {
            call(self);
            while let Some(report) = self.runner.pop_report() {
                self.take_report(report);
            }
        }
    }

    fn take_report(&mut self, report: Report) {
        if matches!(report, Report::Ended(_) | Report::Gone(_)) {
            self.node_store.store_use(self.queue.scheduler());
        }
        match report {
            Report::Changed(id, status) => self.scheduler_mut().update(id, status, now()),
            Report::Ended(record) => self.conclude(*record),
            Report::Stored(id) => self.queue_mut().stored(id),
            Report::PutBack(id, fault) => self.queue_mut().put_back(id, fault.to_string(), now()),
            Report::HookFailed(why) => {
                tracing::error!("the node admits no more jobs: {}", plain(&why));
                self.scheduler_mut().halt(why);
                self.node_store.store_soon(self.queue.scheduler());
            }
            Report::Gpus(inventory) => {
                let trouble = self.runner.gpus().first_trouble();
                self.scheduler_mut().set_gpu_trouble(trouble);
                inventory.into_iter().for_each(|it| self.set_inventory(GPUS, it));
            }
            Report::Gone(id) => {
                self.queue_mut().leave_to_newer_release(id, now());
                self.intake.release(id);
            }
        }
    }

    fn conclude(&mut self, record: Record) {
        // A queued job can be ended for two reasons at once.
        let Some(job) = self.jobs().get(record.id).filter(|job| !job.has_ended()) else { return };
        let (id, is_known) = (record.id, job.queued().unknown.notice().is_none());
        let may_run_again = self.runner.may_run_again(job);
        let sequel = self.queue_mut().conclude(&record, may_run_again, now());
        match sequel {
            Sequel::Stay(_) if is_known => {}
            Sequel::Stay(_) => self.queue.leave_to_newer_release(id, now()),
            Sequel::Finish | Sequel::Remove(_) => self.intake.release(id),
        }
        self.runner.jobs_mut().follow(record, sequel);
    }

    /// Holds, releases or requeues a job.
    pub fn order(&mut self, id: JobId, order: JobOrder) -> Result<(), Invalid> {
        self.queue_mut().order(id, order, now())?;
        self.queue.take_decisions().into_iter().for_each(|decision| self.carry_out(decision));
        Ok(())
    }

    pub fn runner(&mut self) -> &mut Runner {
        &mut self.runner
    }

    pub fn scheduler(&self) -> &Scheduler {
        self.queue.scheduler()
    }

    /// For telling the queue something, after which it decides again.
    fn queue_mut(&mut self) -> &mut JobQueue {
        self.must_decide = true;
        &mut self.queue
    }

    pub fn scheduler_mut(&mut self) -> &mut Scheduler {
        self.queue_mut().scheduler_mut()
    }

    /// What the history keeps of the scheduler.
    pub fn node_state(&self) -> Write {
        self.node_store.state(self.scheduler())
    }

    pub fn settings(&self) -> &Settings {
        self.scheduler().settings()
    }

    pub fn reload(&mut self, policy: Policy) {
        self.scheduler_mut().reload(policy);
        self.scheduler_mut().expect_probes();
        self.runner.configure(self.settings().clone());
    }

    /// Closed once the scheduler has decided on all that it has been told.
    pub fn when_decided(&mut self) -> oneshot::Receiver<()> {
        self.must_decide = true;
        let (sender, receiver) = oneshot::channel();
        self.decided.push(sender);
        receiver
    }

    /// Closed once the scheduler has a reading of every sensor. `None` if it has a recent one.
    pub fn when_sensed(&mut self) -> Option<oneshot::Receiver<()>> {
        self.sensing.want_everything(clock::now()).inspect(|_| self.must_decide = true)
    }

    /// Replaces what was detected of a resource. One that is not declared, or whose inventory the
    /// configuration lists itself, is passed over.
    pub fn set_inventory(&mut self, resource: &str, inventory: Inventory) {
        if let Err(why) = self.scheduler_mut().set_inventory(resource, inventory) {
            tracing::error!("the inventory of {} is ignored: {why}", plain(resource));
        }
    }

    /// After a failure, the last reading stays in force.
    pub fn take_disk_space(&mut self, space: Result<Size, Error>) {
        if let Some(space) = self.sensing.unless_failed(space) {
            self.queue.scheduler_mut().set_disk_space(space);
        }
    }

    fn take_readings(&mut self, needs: Needs, readings: Readings) {
        self.must_decide = true;
        // If the policy has come to need more meanwhile, the poll stays due.
        if (needs | Needs::CLOCK).has(self.scheduler().needs()) {
            self.queue.poll(readings, now());
            self.carry_out_decisions();
        }
    }

    fn decide(&mut self) {
        self.must_decide = false;
        let is_due = self.queue.next_poll().is_some_and(|at| at <= clock::now());
        let scheduler = self.queue.scheduler();
        let (needs, execute) = (is_due.then(|| scheduler.needs()), &scheduler.settings().execute);
        match self.sensing.start(needs, execute, || self.runner.jobs().for_sensors()) {
            Some(readings) => self.queue.poll(readings, now()),
            // No decision may rest on old readings.
            None if is_due => return,
            None => {}
        }
        self.carry_out_decisions();
    }

    fn carry_out_decisions(&mut self) {
        self.queue.scheduler_mut().set_gpus_stale(self.runner.gpus().is_stale());
        self.queue.decide(now()).into_iter().for_each(|decision| self.carry_out(decision));
        if self.scheduler().awaits_survey() {
            self.runner.gpus().survey_for_start();
        }
        self.node_store.store_kept_first(self.queue.scheduler());
        self.must_decide |= self.queue.has_work(now());
        self.decided.clear();
    }

    fn carry_out(&mut self, decision: Decision) {
        match decision {
            Decision::Start { job, slot, rules, resources, .. } => {
                let briefing = Briefing { resources, ..self.scheduler().briefing(job, now()) };
                self.runner.start(job, slot, rules, briefing)
            }
            Decision::Order { job, order } => self.runner.tell_keeper(job, Request::Order(order)),
            Decision::Reclaim { job } => self.runner.reclaim(job),
            Decision::Flapping { job, reason } => {
                self.runner.note(job, EventKind::Flapping, reason)
            }
            Decision::Change(change) => self.runner.jobs_mut().change(change),
            Decision::Stop { job, stop } => self.runner.stop(job, stop),
            Decision::End { job, outcome, reason } => {
                if self.jobs().get(job).is_some_and(|job| job.phase().is_queued()) {
                    self.runner.conclude(job, End::Dropped(outcome, reason));
                }
            }
            Decision::LookUp(prerequisite) => self.past_failures.look_up(prerequisite),
            Decision::Notice(line) => tracing::warn!("{}", plain(line)),
        }
    }

    pub fn intake(&mut self) -> &mut Intake {
        &mut self.intake
    }

    /// Checks the jobs of one call, and gives them ids. Store them, then call [`Self::enqueue`].
    pub fn accept(&mut self, batch: Batch) -> ApiResult<Arrival> {
        if self.runner.is_shutting_down() {
            refuse!(Refused, "the agent is shutting down; submit again when it is back");
        }
        self.intake.accept(batch, &self.queue)
    }

    pub fn enqueue(&mut self, arrival: Arrival) {
        self.intake.arrived(&arrival);
        let events = arrival.rows.iter().flat_map(|row| row.events.clone()).collect();
        arrival.rows.into_iter().for_each(|row| self.runner.jobs_mut().insert(row));
        let now = now();
        arrival.ads.into_iter().for_each(|ad| self.queue_mut().enqueue(ad, now));
        self.runner.jobs_mut().announce(events);
    }

    /// Takes over what the last agent left. Call it before the loop runs.
    pub fn recover(&mut self, recovered: Recovered) {
        let Recovered { last_id, highest_pruned, node, started, mut waiting } = recovered;
        self.past_failures.recover(highest_pruned);
        self.intake.skip_ids_to(last_id);
        if let Some(stored) = &node.recent_use {
            self.node_store.restore_use(stored, self.queue.scheduler_mut());
        }
        self.scheduler_mut().drain(node.draining);
        node.halted_by.clone().into_iter().for_each(|why| self.scheduler_mut().halt(why));
        self.scheduler_mut().expect_probes();
        if let Err(error) = self.scheduler_mut().set(&node.overrides) {
            tracing::error!("`node set` is undone: {error}");
        }
        for (row, trace) in started {
            let spool = trace.into_replay(&row, self.settings());
            let (id, adopted) = (row.job.id, adopted(&row, spool.as_ref()));
            self.queue.register(id, row.job.cluster);
            match self.intake.readmit(&row) {
                Ok(ad) => self.queue.adopt(ad, adopted, now()),
                Err(error) => {
                    tracing::error!(job_id = %id, "job {id} runs on outside policy: {error}")
                }
            }
            self.runner.jobs_mut().insert(row);
            self.runner.adopt(id, spool);
        }
        // They come first, or others of their batches could use up a `max_running`.
        for id in node.kept_first.iter().rev() {
            let index = waiting.iter().position(|job| job.row.job.id == *id);
            index.into_iter().for_each(|index| waiting[..=index].rotate_right(1));
        }
        for job in waiting {
            let (id, ad) = (job.row.job.id, self.intake.readmit(&job.row));
            let is_known = job.row.job.unknown.notice().is_none();
            self.queue.register(id, job.row.job.cluster);
            self.runner.jobs_mut().insert(job.row);
            match (job.lost, ad) {
                (Some(reason), ad) => {
                    // The queue decides whether it runs again, before it starts anything.
                    ad.into_iter().for_each(|ad| self.queue.enqueue_lost(ad, now()));
                    self.runner.conclude(id, End::Lost(reason.into()));
                    continue;
                }
                (None, _) if !is_known => {}
                (None, Ok(ad)) if node.kept_first.contains(&id) => {
                    self.queue.enqueue_first(ad, now())
                }
                (None, Ok(ad)) => self.queue.enqueue(ad, now()),
                (None, Err(why)) => {
                    let error = Error::new(format!("this release refuses the job: {why}"));
                    self.runner.conclude(id, End::CannotStart(error));
                }
            }
            if job.was_claimed {
                // Left in the history, the claim would make the job lost at the next boot.
                self.runner.jobs().store_soon(id);
            }
        }
        self.node_store.restore_turns(node, self.queue.scheduler_mut());
        self.runner.configure(self.settings().clone());
        self.prune_if_due();
    }

    pub fn jobs(&self) -> &Jobs {
        self.runner.jobs()
    }

    fn why_waiting(&self, id: JobId) -> Option<String> {
        let is_poll_due = self.queue.next_poll().is_some_and(|at| at <= clock::now());
        match is_poll_due && self.sensing.is_slow(clock::now()) {
            true => Some("policy needs the node's sensors, and reading them has not ended".into()),
            false => self.queue.why_waiting(id, now()),
        }
    }

    /// The record of an active job, with the reason why it waits if it does.
    pub fn record(&self, id: JobId) -> Option<Record> {
        let job = self.runner.jobs().get(id)?;
        let mut record = job.record();
        if record.phase == Phase::Pending
            && let Some(why) = job.queued().unknown.notice().or_else(|| self.why_waiting(id))
        {
            record.reason = plain(why).to_string();
        }
        self.runner.sampler().fill_in(&mut record);
        record.blocked_by = self.queue.obstacle(id, now());
        if let Some(place) = self.scheduler().place(id, now()) {
            (record.queue_position, record.queue_ahead) = (Some(place.position), place.ahead);
        }
        Some(record)
    }
}
