//! The agent's loop. It takes one event at a time from a part, or one call from the server, and
//! hands it on to the other parts. Nothing here waits: slow work goes to a part, and comes back as
//! an event.

use nix::unistd::Pid;
use tokio::sync::{mpsc, oneshot};

use super::api::{ApiResult, refuse};
use super::attempt::{Attempt, Effect, End, Input, stop_before_start};
use super::crashes::CrashWatch;
use super::intake::{Arrival, Batch, Intake};
use super::jobs::{AttemptId, Jobs, Next};
use super::keepers::Keepers;
use super::mailbox::{Mailbox, sleep_until};
use super::rate_limit::RateLimiter;
use super::recovery::{Recovered, adopted};
use super::sensing::{Sensing, now};
use crate::error::{Error, Result};
use crate::job::{Cause, EventKind, JobAction, JobId, Phase, Record, Stop, plain};
use crate::keeper::client::ScopeMove;
use crate::keeper::protocol::Request;
use crate::lifecycle::{Order, Rules};
use crate::linux::clock;
use crate::linux::sys::process;
use crate::policy::{Needs, Policy, Readings, Settings, Status};
use crate::queue::{Decision, Scheduler};
use crate::store::history::Claim;

/// RunSpools on the loop, between two events.
pub type LoopCall = Box<dyn FnOnce(&mut Agent)>;

pub struct Agent {
    scheduler: Scheduler,
    intake: Intake,
    jobs: Jobs,
    keepers: Keepers,
    crashes: CrashWatch,
    sensing: Sensing,
    rate_limiter: RateLimiter,
    /// The answers to the reclaims that policy asked for.
    reclaimed: Mailbox<(JobId, Result<()>)>,
    /// Whether the scheduler has been told something since it last decided.
    must_decide: bool,
    /// Dropped after the scheduler's next turn, and once no job is busy.
    decided: Vec<oneshot::Sender<()>>,
    idle: Vec<oneshot::Sender<()>>,
    /// What a shutdown has told every job, kept for keepers that were not there to hear it.
    shutdown_order: Option<Order>,
}

fn waiter(waiters: &mut Vec<oneshot::Sender<()>>) -> oneshot::Receiver<()> {
    let (sender, receiver) = oneshot::channel();
    waiters.push(sender);
    receiver
}

impl Agent {
    pub fn new(policy: Policy, intake: Intake, jobs: Jobs, keepers: Keepers) -> Self {
        Self {
            scheduler: Scheduler::new(policy, now()),
            intake,
            jobs,
            keepers,
            crashes: CrashWatch::open(),
            sensing: Sensing::default(),
            rate_limiter: RateLimiter::default(),
            reclaimed: Mailbox::default(),
            must_decide: true,
            decided: Vec::new(),
            idle: Vec::new(),
            shutdown_order: None,
        }
    }

    /// Events go before calls, and the scheduler decides only when it has heard them all.
    pub async fn run(mut self, mut calls: mpsc::UnboundedReceiver<LoopCall>) {
        loop {
            // Otherwise the runtime would make the parts seem empty after a hundred or so events.
            tokio::task::coop::unconstrained(self.turn(&mut calls)).await;
            if !self.idle.is_empty() && !self.jobs.is_busy() {
                self.idle.clear();
            }
        }
    }

    async fn turn(&mut self, calls: &mut mpsc::UnboundedReceiver<LoopCall>) {
        let next_poll = self.scheduler.next_poll().filter(|_| !self.sensing.is_reading());
        tokio::select! {
            biased;
            (id, input) = self.keepers.next() => self.step(id, input),
            progress = self.jobs.next() => {
                if let Some(id) = self.jobs.advance(progress, self.scheduler.settings()) {
                    self.keepers.release(id);
                }
            }
            (needs, readings) = self.sensing.next() => self.take_readings(needs, readings),
            ids = self.crashes.next() => self.pass_on_findings(ids),
            (id, reclaimed) = self.reclaimed.next() => {
                if let Err(error) = reclaimed {
                    self.note(id, EventKind::Warning, format!("JOBPEN_SUSPEND_RECLAIM: {error}"));
                }
            }
            Some(call) = calls.recv() => call(self),
            () = async {}, if self.must_decide => {
                self.decide();
                if self.must_decide {
                    tokio::task::yield_now().await;
                }
            }
            () = sleep_until(next_poll) => self.must_decide = true,
        }
    }

    // The scheduler.

    pub fn scheduler(&self) -> &Scheduler {
        &self.scheduler
    }

    /// For telling the scheduler something, after which it decides again.
    pub fn scheduler_mut(&mut self) -> &mut Scheduler {
        self.must_decide = true;
        &mut self.scheduler
    }

    pub fn settings(&self) -> &Settings {
        self.scheduler.settings()
    }

    pub fn reload(&mut self, policy: Policy) {
        self.scheduler_mut().reload(policy);
        self.jobs.prune(self.scheduler.settings());
    }

    /// Closed once the scheduler has decided on all that it has been told.
    pub fn when_decided(&mut self) -> oneshot::Receiver<()> {
        self.must_decide = true;
        waiter(&mut self.decided)
    }

    /// Closed once the scheduler has a reading of every sensor. `None` if it has a recent one.
    pub fn when_sensed(&mut self) -> Option<oneshot::Receiver<()>> {
        self.sensing.want_everything(clock::now()).inspect(|_| self.must_decide = true)
    }

    fn take_readings(&mut self, needs: Needs, readings: Readings) {
        self.must_decide = true;
        // If the policy has come to need more meanwhile, the poll stays due.
        if (needs | Needs::CLOCK).has(self.scheduler.needs()) {
            self.scheduler.poll(readings, now());
            self.carry_out_decisions();
        }
    }

    fn decide(&mut self) {
        self.must_decide = false;
        let is_due = self.scheduler.next_poll().is_some_and(|at| at <= clock::now());
        match self.sensing.start(is_due.then(|| self.scheduler.needs()), || self.jobs.for_sensors())
        {
            Some(readings) => self.scheduler.poll(readings, now()),
            // No decision may rest on old readings.
            None if is_due => return,
            None => {}
        }
        self.carry_out_decisions();
    }

    fn carry_out_decisions(&mut self) {
        for decision in self.scheduler.decide(now()) {
            match decision {
                Decision::Start { job, slot, rules, .. } => self.start(job, slot, rules),
                Decision::Order { job, order } => self.tell_keeper(job, Request::Order(order)),
                Decision::Reclaim { job } => self.reclaim(job),
                Decision::Flapping { job, reason } => self.note(job, EventKind::Flapping, reason),
                Decision::Notice(line) => tracing::warn!("{}", plain(line)),
            }
        }
        self.must_decide |= self.scheduler.has_work();
        self.decided.clear();
    }

    fn reclaim(&mut self, id: JobId) {
        let answer = self.ask_keeper(id, Request::Reclaim);
        self.reclaimed.spawn(async move { (id, answer.await.unwrap_or(Ok(()))) });
    }

    /// Adds an event to a job. While it has a keeper, the keeper numbers its events.
    fn note(&mut self, id: JobId, event: EventKind, reason: String) {
        self.jobs.note_pending(id, event, &reason);
        self.tell_keeper(id, Request::Note { event, reason });
    }

    // Jobs coming in.

    pub fn intake(&mut self) -> &mut Intake {
        &mut self.intake
    }

    /// Checks the jobs of one call, and gives them ids. Store them, then call [`Self::enqueue`].
    pub fn accept(&mut self, batch: Batch) -> ApiResult<Arrival> {
        if self.is_shutting_down() {
            refuse!(Refused, "the agent is shutting down; submit again when it is back");
        }
        self.intake.accept(batch, &self.scheduler)
    }

    pub fn enqueue(&mut self, arrival: Arrival) {
        self.intake.arrived(&arrival);
        let events = arrival.rows.iter().flat_map(|row| row.events.clone()).collect();
        arrival.rows.into_iter().for_each(|row| self.jobs.insert(row));
        let now = now();
        arrival.ads.into_iter().for_each(|ad| self.scheduler_mut().enqueue(ad, now));
        self.jobs.announce(events);
    }

    /// Takes over what the last agent left. Call it before the loop runs.
    pub fn recover(&mut self, Recovered { last_id, node, started, waiting }: Recovered) {
        self.intake.skip_ids_to(last_id);
        self.scheduler.drain(node.draining);
        if let Err(error) = self.scheduler.set(&node.overrides) {
            tracing::error!("`node set` is undone: {error}");
        }
        for (row, spool) in started {
            let (id, adopted) = (row.ticket.id, adopted(&row, spool.as_ref()));
            match self.intake.readmit(&row) {
                Ok(ad) => self.scheduler.adopt(ad, adopted, now()),
                Err(error) => {
                    tracing::error!(job_id = %id, "job {id} runs on outside policy: {error}")
                }
            }
            self.jobs.insert(row);
            self.begin_attempt(id, None, |last_event| Attempt::adopt(spool, last_event));
        }
        for job in waiting {
            let (id, ad) = (job.row.ticket.id, self.intake.readmit(&job.row));
            let is_known = job.row.ticket.unknown.notice().is_none();
            self.jobs.insert(job.row);
            match (job.lost, ad) {
                (Some(reason), _) => self.conclude(id, End::Lost(reason.into())),
                (None, _) if !is_known => {}
                (None, Ok(ad)) => self.scheduler.enqueue(ad, now()),
                (None, Err(why)) => {
                    let error = Error::new(format!("this release refuses the job: {why}"));
                    self.conclude(id, End::CannotStart(error));
                }
            }
            if job.was_claimed {
                // Left in the history, the claim would make the job lost at the next boot.
                self.jobs.store_soon(id);
            }
        }
        self.jobs.prune(self.scheduler.settings());
    }

    // Attempts.

    fn start(&mut self, id: JobId, slot: u32, rules: Rules) {
        let claim = Claim { epoch: self.keepers.epoch().into(), slot };
        self.begin_attempt(id, Some(claim), |last_event| Attempt::start(rules, last_event));
    }

    fn begin_attempt(
        &mut self,
        id: JobId,
        claim: Option<Claim>,
        begin: impl FnOnce(u64) -> (Attempt, Vec<Effect>),
    ) {
        let Some(job) = self.jobs.get_mut(id) else { return };
        let (attempt, effects) = begin(job.last_event());
        job.begin_attempt(attempt, claim);
        let id = job.attempt_id();
        self.carry_out(id, effects);
    }

    fn step(&mut self, id: AttemptId, input: Input) {
        let Some(attempt) = self.jobs.attempt_mut(id) else { return };
        let input = match input {
            // If the spool cannot be read, the message still has the whole state.
            Input::Heard(message, _) if attempt.follower().needs_spool(message.as_ref()) => {
                Input::Heard(message, self.keepers.spool(id).replay().ok().flatten())
            }
            input => input,
        };
        let effects = attempt.step(input);
        self.carry_out(id, effects);
    }

    fn carry_out(&mut self, id: AttemptId, effects: Vec<Effect>) {
        for effect in effects {
            match effect {
                Effect::StoreClaim => {
                    let stored = self.jobs.store(id.job);
                    self.keepers.await_input(id, async { Input::ClaimStored(stored.await) });
                }
                Effect::ForkToStart(rules) => {
                    let scope = self
                        .jobs
                        .get(id.job)
                        .map(|job| ScopeMove::new(id.job, &job.ticket().spec, &rules));
                    self.keepers.fork(id, scope);
                }
                Effect::ForkToReplace => self.keepers.fork(id, None),
                Effect::Launch(keeper, rules) => self.launch(id, keeper, rules),
                Effect::Resume(resumption) => self.keepers.resume(id, resumption),
                Effect::Probe => {
                    let (input, _lock) = self.keepers.probe(id);
                    self.step(id, input);
                }
                Effect::DiscardUnstarted => self.keepers.discard_unstarted(id),
                Effect::Wait(delay) => self.keepers.wake_after(id, delay),
                Effect::Changed(events) => {
                    let state =
                        self.jobs.attempt_mut(id).and_then(|it| it.follower().reported_state());
                    let status = state.map(|state| Status::of(&state.life, clock::now()));
                    if let Some(status) = status.filter(|status| status.phase != Phase::Finished) {
                        self.scheduler_mut().update(id.job, status, now());
                    }
                    self.jobs.attempt_changed(id.job, events);
                }
                Effect::NewKeeper => self.brief_new_keeper(id),
                Effect::Drain => {
                    let state = self.jobs.attempt_mut(id).map(|it| it.follower().state());
                    let ids = state.map(|state| self.crashes.drain(id.job, state));
                    self.pass_on_findings(ids.unwrap_or_default());
                }
                Effect::Retrying(error) => {
                    tracing::warn!(job_id = %id.job, "job {}: {error}; trying again", id.job);
                }
                Effect::End(end) => self.conclude(id.job, end),
            }
        }
        self.send_calls(id);
    }

    fn launch(&mut self, id: AttemptId, keeper: Pid, rules: Rules) {
        let Some(job) = self.jobs.get(id.job) else { return };
        let Some(mut launch) =
            job.launch(rules, self.intake.placement(), self.scheduler.settings())
        else {
            let error = Error::new("its environment was lost from the history");
            return self.step(id, Input::CannotStart(error));
        };
        launch.is_watched = self.crashes.track(id.job, keeper);
        self.keepers.launch(id, launch, (*job.ticket().inherited_limits).clone());
    }

    fn brief_new_keeper(&mut self, id: AttemptId) {
        let Some(follower) = self.jobs.attempt_mut(id).map(Attempt::follower_mut) else { return };
        if self.crashes.adopt(id.job, follower.header(), follower.state()) {
            follower.offer_to_watch();
        }
        if let Some(order) = &self.shutdown_order {
            follower.call(Request::Order(order.clone()), None);
        }
    }

    fn conclude(&mut self, id: JobId, end: End) {
        let Some(job) = self.jobs.get(id) else { return };
        let (attempt, is_known) = (job.attempt_id(), job.ticket().unknown.notice().is_none());
        if end != End::Finished {
            self.keepers.disconnect(attempt);
        }
        self.crashes.forget(id);
        self.rate_limiter.forget(attempt);
        match self.jobs.conclude(id, end, || self.keepers.spool(attempt).is_requeue_forbidden()) {
            Some(Next::Requeued) if is_known => self.scheduler_mut().requeue(id, now()),
            Some(Next::Requeued) => self.scheduler_mut().remove(id, now()),
            Some(Next::Finished | Next::SetAside) => {
                self.scheduler_mut().remove(id, now());
                self.intake.release(id);
            }
            Some(Next::Postponed) | None => {}
        }
    }

    // Calls to keepers.

    fn send_calls(&mut self, id: AttemptId) {
        let calls = self.jobs.attempt_mut(id).map(|attempt| attempt.follower_mut().take_calls());
        calls.iter().flatten().for_each(|call| self.keepers.call(id, call));
    }

    fn call_keeper(
        &mut self,
        id: JobId,
        request: Request,
        reply: Option<oneshot::Sender<Result<()>>>,
    ) {
        let Some(job) = self.jobs.get_mut(id) else { return };
        let id = job.attempt_id();
        let Some(attempt) = job.attempt_mut() else { return };
        attempt.follower_mut().call(request, reply);
        self.send_calls(id);
    }

    fn tell_keeper(&mut self, id: JobId, request: Request) {
        self.call_keeper(id, request, None);
    }

    /// The channel is closed with no answer if the job has no attempt, or that ends first.
    pub fn ask_keeper(&mut self, id: JobId, request: Request) -> oneshot::Receiver<Result<()>> {
        let (reply, answer) = oneshot::channel();
        self.call_keeper(id, request, Some(reply));
        answer
    }

    fn pass_on_findings(&mut self, ids: Vec<JobId>) {
        for id in ids {
            let state =
                self.jobs.get(id).and_then(|job| job.attempt()?.follower().reported_state());
            if let Some(findings) = state.and_then(|state| self.crashes.take_findings(id, state)) {
                self.tell_keeper(id, findings);
            }
        }
    }

    /// Keepers reap their own jobs. These are the orphans of keepers that died, and the fork server.
    pub fn reap_orphans(&mut self) {
        while let Some((pid, exit)) = process::ended_child() {
            process::reap(pid);
            for id in self.jobs.attempt_ids() {
                let attempt = self.jobs.attempt_mut(id);
                attempt
                    .into_iter()
                    .for_each(|it| it.follower_mut().child_reaped(pid.as_raw(), exit));
                self.send_calls(id);
            }
        }
    }

    // What operators do.

    pub fn jobs(&self) -> &Jobs {
        &self.jobs
    }

    pub fn why_unwatched(&self) -> Option<&Error> {
        self.crashes.why_unwatched()
    }

    /// The record of an active job, with the reason why it waits if it does.
    pub fn record(&self, id: JobId) -> Option<Record> {
        let job = self.jobs.get(id)?;
        let mut record = job.record();
        if record.phase == Phase::Pending
            && let Some(why) =
                job.ticket().unknown.notice().or_else(|| self.scheduler.why_waiting(id, now()))
        {
            record.reason = plain(why).to_string();
        }
        Some(record)
    }

    /// Makes sure that a job never starts again. Says whether that is all it takes to end it.
    pub fn dismiss(&mut self, id: JobId, reason: String) -> bool {
        self.jobs.forbid_requeue(id);
        let stop = stop_before_start(Cause::Operator, reason);
        if self.jobs.get(id).is_some_and(|job| job.phase() == Phase::Pending) {
            self.conclude(id, End::Cancelled(stop));
            return true;
        }
        self.cancel_attempt(id, stop)
    }

    /// Says whether the attempt was in time to be cancelled.
    fn cancel_attempt(&mut self, id: JobId, stop: Stop) -> bool {
        let Some(job) = self.jobs.get_mut(id) else { return false };
        let (id, effects) = (job.attempt_id(), job.attempt_mut().and_then(|it| it.cancel(stop)));
        effects.map(|effects| self.carry_out(id, effects)).is_some()
    }

    /// Refuses an action if the user has made too many. `uid` is `None` for a privileged caller.
    pub fn limit_rate(&mut self, id: JobId, action: JobAction, uid: Option<u32>) -> ApiResult<()> {
        let Some(job) = self.jobs.get(id) else { return Ok(()) };
        let Some(attempt) = job.attempt() else { return Ok(()) };
        let life = attempt.follower().reported_state().map(|state| &state.life);
        match (self.rate_limiter.count(job.attempt_id(), action, life), uid) {
            (true, Some(uid)) => self.rate_limiter.charge(uid, clock::now()),
            _ => Ok(()),
        }
    }

    pub fn is_shutting_down(&self) -> bool {
        self.shutdown_order.is_some()
    }

    /// Starts no more jobs, and gives `order` to all that have started.
    pub fn shut_down(&mut self, order: Order) {
        self.scheduler.close();
        for AttemptId { job, .. } in self.jobs.attempt_ids() {
            self.cancel_attempt(job, stop_before_start(Cause::Shutdown, String::new()));
            self.tell_keeper(job, Request::Order(order.clone()));
        }
        self.shutdown_order = Some(order);
    }

    /// Closed once no job has processes, and the history has been offered every end.
    pub fn when_idle(&mut self) -> oneshot::Receiver<()> {
        waiter(&mut self.idle)
    }
}
