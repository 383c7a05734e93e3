//! Runs the jobs that the scheduler starts: it steps each attempt, carries out its effects, and
//! passes calls on to its keeper.

use std::collections::VecDeque;
use std::rc::Rc;

use nix::unistd::Pid;
use tokio::sync::oneshot;

use super::api::{ApiResult, SetAsideJob};
use super::attempt::{Attempt, Effect, End, Input, hook_failure, stop_before_start};
use super::crashes::{CrashWatch, sessions_of_orphans};
use super::directories::JobDirectories;
use super::gpus::{GpuNews, Gpus};
use super::jobs::{ActiveJob, AttemptId, Jobs, Next};
use super::keeper_checks::KeeperChecks;
use super::keepers::{Keepers, warn_if_failed};
use super::mailbox::Mailbox;
use super::planned_stops::PlannedStops;
use super::rate_limit::RateLimiter;
use super::sampling::Sampler;
use super::status::{set_aside_status, status_of};
use crate::error::{Error, Result};
use crate::job::{
    Cause, EventKind, Inventory, JobAction, JobId, Phase, PlannedStop, Record, Stop, StopPurpose,
    plain,
};
use crate::keeper::client::{ScopeMove, kill_without_keeper};
use crate::keeper::protocol::Request;
use crate::lifecycle::{AttemptRules, Order};
use crate::linux::clock;
use crate::linux::placement::Placement;
use crate::linux::sys::process;
use crate::policy::{Settings, Status};
use crate::queue::Briefing;
use crate::store::history::Claim;
use crate::store::spool::Replay;

/// What the scheduler must be told.
pub enum Report {
    Changed(JobId, Status),
    /// Its attempt, or its wait, has ended. Answer with `Jobs::follow`.
    Ended(Box<Record>),
    /// The history has the end of a job that has finished.
    Stored(JobId),
    /// This fault of the node kept it from starting.
    PutBack(JobId, Error),
    /// Its prolog or epilog failed, for this reason. Its room is given back only after this.
    HookFailed(String),
    /// It was set aside for a newer release, and no longer runs.
    Gone(JobId),
    /// A survey has ended. These GPUs are fit for jobs, if that is known yet.
    Gpus(Option<Inventory>),
}

pub struct Runner {
    jobs: Jobs,
    keepers: Keepers,
    checks: KeeperChecks,
    crashes: CrashWatch,
    gpus: Gpus,
    sampler: Sampler,
    directories: JobDirectories,
    rate_limiter: RateLimiter,
    placement: Rc<Placement>,
    settings: Settings,
    reports: VecDeque<Report>,
    /// The answers to the reclaims that policy asked for.
    reclaimed: Mailbox<(JobId, Result<()>)>,
    stops: PlannedStops,
    /// What a shutdown has told every job, kept for keepers that were not there to hear it.
    shutdown_order: Option<Order>,
    /// Dropped once no job is busy.
    idle: Vec<oneshot::Sender<()>>,
}

impl Runner {
    pub fn new(
        jobs: Jobs,
        keepers: Keepers,
        directories: JobDirectories,
        placement: Rc<Placement>,
        settings: Settings,
    ) -> Self {
        Self {
            jobs,
            sampler: Sampler::new(keepers.spools().samples()),
            keepers,
            checks: KeeperChecks::default(),
            crashes: CrashWatch::open(),
            gpus: Gpus::default(),
            directories,
            rate_limiter: RateLimiter::default(),
            placement,
            settings,
            reports: VecDeque::new(),
            reclaimed: Mailbox::default(),
            stops: PlannedStops::default(),
            shutdown_order: None,
            idle: Vec::new(),
        }
    }

    pub fn jobs(&self) -> &Jobs {
        &self.jobs
    }

    pub fn jobs_mut(&mut self) -> &mut Jobs {
        &mut self.jobs
    }

    pub fn gpus(&mut self) -> &mut Gpus {
        &mut self.gpus
    }

    pub fn sampler(&self) -> &Sampler {
        &self.sampler
    }

    /// Call it whenever the configuration has been read.
    pub fn configure(&mut self, settings: Settings) {
        self.jobs.request_pruning();
        self.directories.configure(&settings.execute, &self.jobs);
        self.gpus.configure(&settings);
        self.settings = settings;
    }

    /// Deals with what its parts hear, until there is something to report. Loses nothing if it is
    /// cancelled.
    pub async fn next(&mut self) -> Report {
        loop {
            if !self.idle.is_empty() && !self.jobs.is_busy() {
                self.idle.clear();
            }
            if let Some(report) = self.pop_report() {
                return report;
            }
            // Keepers go first, so that a crash is judged by the job's latest state.
            tokio::select! {
                biased;
                (id, input) = self.keepers.next() => self.step(id, input),
                event = self.jobs.next() => {
                    if let Some((id, was_claimed)) = self.jobs.advance(event, &self.settings) {
                        self.keepers.release(id, was_claimed);
                        self.directories.sweep();
                        self.reports.extend(self.jobs.get(id.job).is_none().then_some(Report::Stored(id.job)));
                    }
                }
                ids = self.crashes.next() => {
                    self.pass_on_findings(ids);
                    for (id, request) in self.crashes.look_for_strays(&self.jobs) {
                        self.tell_keeper(id, request);
                    }
                }
                () = self.checks.due() => {
                    let results = self.checks.check(&self.jobs, &mut self.keepers);
                    results.inputs.into_iter().for_each(|(id, input)| self.step(id, input));
                    self.reports.extend(results.ended.iter().map(|id| Report::Gone(id.job)));
                }
                event = self.gpus.next() => {
                    if let Some(GpuNews { inventory, requests }) = self.gpus.advance(event, &self.jobs) {
                        requests.into_iter().for_each(|(id, request)| self.tell_keeper(id, request));
                        self.reports.push_back(Report::Gpus(inventory));
                    }
                }
                event = self.sampler.next() => self.sampler.advance(event, &self.jobs),
                step = self.directories.next() => self.directories.advance(step, &self.jobs),
                write = self.stops.next() => {
                    if let Some((id, stop)) = self.stops.advance(write, &self.jobs) {
                        self.vacate(id, stop);
                    }
                }
                (id, reclaimed) = self.reclaimed.next() => {
                    if let Err(error) = reclaimed {
                        self.note(id, EventKind::Warning, format!("JOBPEN_SUSPEND_RECLAIM: {error}"));
                    }
                }
            }
        }
    }

    /// A report that needs no wait, such as of a queued job that a call has just ended.
    pub fn pop_report(&mut self) -> Option<Report> {
        self.reports.pop_front()
    }

    /// Has the keepers make their files again. Call it when the runtime directory has been emptied.
    pub fn check_keepers(&mut self) {
        self.checks.check_all_now();
    }

    pub fn start(&mut self, id: JobId, slot: u32, rules: AttemptRules, briefing: Briefing) {
        let Some(job) = self.jobs.get_mut(id) else { return };
        let (epoch, resources) = (self.keepers.epoch().into(), briefing.resources.held());
        job.brief(briefing);
        let claim = Claim { epoch, slot, has_started: false, resources };
        self.begin_attempt(id, Some(claim), |last_event| Attempt::start(rules, last_event));
    }

    /// Takes over a job that has a spool.
    pub fn adopt(&mut self, id: JobId, spool: Option<Replay>) {
        self.begin_attempt(id, None, |last_event| Attempt::adopt(spool, last_event));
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
        if matches!(input, Input::Heard(Some(_), _)) {
            self.checks.heard(id);
        }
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
                Effect::ForkToStart(rules) => {
                    let scope = self
                        .jobs
                        .get(id.job)
                        .map(|job| ScopeMove::new(id.job, &job.queued().spec, &rules));
                    self.keepers.fork_to_start(id, scope, self.jobs.store(id.job));
                }
                Effect::ForkToReplace => self.keepers.fork_to_replace(id),
                Effect::Launch(keeper, rules) => self.launch(id, keeper, rules),
                Effect::Resume(mut resumption) => {
                    resumption.suspects = self.crashes.suspects(id.job);
                    resumption.sessions = sessions_of_orphans(&resumption.suspects);
                    self.keepers.resume(id, resumption);
                }
                Effect::FindKeeper => {
                    let Some(attempt) = self.jobs.attempt(id) else { continue };
                    let (input, _lock) = self.keepers.look_up(id, attempt);
                    self.step(id, input);
                }
                Effect::KillJob => {
                    let Some(job) = self.jobs.attempt(id).map(Attempt::follower) else { continue };
                    let suspects = self.crashes.suspects(id.job);
                    let killed =
                        job.header().map(|it| kill_without_keeper(it, job.state(), &suspects));
                    self.step(id, Input::Killed(killed.unwrap_or(Ok(true))));
                }
                Effect::DiscardUnstarted => self.keepers.discard_unstarted(id),
                Effect::Wait(delay) => self.keepers.wake_after(id, delay),
                Effect::Changed(events) => {
                    let state =
                        self.jobs.attempt_mut(id).and_then(|it| it.follower().reported_state());
                    let status = state.map(|state| status_of(&state.life));
                    if let Some(status) = status.filter(|status| status.phase != Phase::Finished) {
                        self.reports.push_back(Report::Changed(id.job, status));
                    }
                    self.jobs.attempt(id).inspect(|attempt| self.sampler.follow(id, attempt));
                    self.jobs.attempt_changed(id.job, events);
                }
                Effect::NewKeeper => self.brief_new_keeper(id),
                Effect::Drain => {
                    let state = self.jobs.attempt_mut(id).map(|it| it.follower().state());
                    let ids = state.map(|state| self.crashes.drain(id.job, state));
                    self.pass_on_findings(ids.unwrap_or_default());
                }
                Effect::ListProcesses => {
                    let living = self.crashes.suspects(id.job);
                    let sessions = sessions_of_orphans(&living);
                    self.tell_keeper(id.job, Request::Processes { living, sessions });
                }
                Effect::Trouble(trouble) => {
                    tracing::warn!(job_id = %id.job, "job {}: {}", id.job, plain(trouble));
                    self.jobs.attempt_changed(id.job, Vec::new());
                }
                Effect::End(end) => self.conclude(id.job, end),
            }
        }
        self.send_calls(id);
    }

    fn launch(&mut self, id: AttemptId, keeper: Pid, rules: AttemptRules) {
        let Some(job) = self.jobs.get(id.job) else { return };
        let Some(mut launch) = job.launch(rules, &self.placement, &self.settings) else {
            let error = Error::new("its environment was lost from the history");
            return self.step(id, Input::CannotStart(error));
        };
        if let Err(error) = self.gpus.prepare(&mut launch, &self.jobs) {
            return self.step(id, Input::NodeFault(error));
        }
        launch.directory = self.directories.plan(job, &launch.job, &self.settings);
        launch.is_watched = self.crashes.track(id.job, keeper);
        let limits = job.process_limits(&launch.job.rules);
        self.keepers.launch(id, launch, limits);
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

    /// Ends the job's attempt, or its wait in the queue.
    pub fn conclude(&mut self, id: JobId, end: End) {
        let Some(attempt) = self.jobs.get(id).map(ActiveJob::attempt_id) else { return };
        if end != End::Finished {
            self.keepers.disconnect(attempt);
        }
        let hook_failure = self
            .jobs
            .attempt(attempt)
            .and_then(|it| hook_failure(id, it.follower(), &end, self.settings.hooks.as_ref()));
        self.reports.extend(hook_failure.map(Report::HookFailed));
        self.crashes.forget(id);
        self.rate_limiter.forget(attempt);
        let fault = if let End::NodeFault(error) = &end { Some(error.clone()) } else { None };
        let mut next = self.jobs.conclude(id, end);
        let record =
            if let Some(Next::Ended(record)) = &mut next { Some(&mut **record) } else { None };
        self.sampler.end(attempt, record);
        match next {
            Some(Next::Ended(record)) => {
                self.gpus.note_end(&record);
                self.reports.push_back(Report::Ended(record));
            }
            Some(Next::PutBack) => self.reports.extend(fault.map(|it| Report::PutBack(id, it))),
            Some(Next::SetAside) => {
                self.reports.push_back(Report::Changed(id, set_aside_status()));
                self.checks.set_aside(attempt);
            }
            Some(Next::Postponed) | None => {}
        }
    }

    /// False too if the job was stopped for good while no agent ran.
    pub fn may_run_again(&self, job: &ActiveJob) -> bool {
        let could = job.queued().spec.requeue || job.may_return();
        job.check_may_run_again().is_ok()
            && !(could && self.keepers.spool(job.attempt_id()).is_requeue_forbidden())
    }

    /// Vacates a job once the history says what is to follow.
    pub fn stop(&mut self, id: JobId, stop: PlannedStop) {
        self.stops.store(id, stop, &self.jobs);
    }

    fn vacate(&mut self, id: AttemptId, stop: PlannedStop) {
        let PlannedStop { cause, reason, purpose } = stop;
        if !self.cancel_attempt(id.job, stop_before_start(cause, reason.clone())) {
            if purpose == StopPurpose::Return {
                warn_if_failed(id, self.keepers.spool(id).note_return());
            }
            self.tell_keeper(id.job, Request::Order(Order::Vacate { cause, reason }));
        }
    }

    fn send_calls(&mut self, id: AttemptId) {
        let calls = self.jobs.attempt_mut(id).map(|attempt| attempt.follower_mut().take_calls());
        calls.iter().flatten().for_each(|call| self.keepers.call(id, call));
        self.jobs.attempt(id).inspect(|attempt| self.checks.follow(id, attempt));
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

    pub fn tell_keeper(&mut self, id: JobId, request: Request) {
        self.call_keeper(id, request, None);
    }

    /// The channel is closed with no answer if the job has no attempt, or that ends first.
    pub fn ask_keeper(&mut self, id: JobId, request: Request) -> oneshot::Receiver<Result<()>> {
        let (reply, answer) = oneshot::channel();
        self.call_keeper(id, request, Some(reply));
        answer
    }

    pub fn reclaim(&mut self, id: JobId) {
        let answer = self.ask_keeper(id, Request::Reclaim);
        self.reclaimed.spawn(async move { (id, answer.await.unwrap_or(Ok(()))) });
    }

    /// Adds an event to a job. While it has a keeper, the keeper numbers its events.
    pub fn note(&mut self, id: JobId, event: EventKind, reason: String) {
        self.jobs.note_pending(id, event, &reason);
        self.tell_keeper(id, Request::Note { event, reason });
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

    /// Makes sure that a job never starts again. Says whether that is all it takes to end it.
    pub fn dismiss(&mut self, id: JobId, reason: String) -> bool {
        self.jobs.dismiss(id);
        let stop = stop_before_start(Cause::Operator, reason);
        if self.jobs.get(id).is_some_and(|job| job.phase().is_queued()) {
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

    /// Cancels the attempts that have no keeper yet, and gives `order` to the others.
    pub fn shut_down(&mut self, order: Order) {
        for AttemptId { job, .. } in self.jobs.attempt_ids() {
            self.cancel_attempt(job, stop_before_start(Cause::Shutdown, String::new()));
            self.tell_keeper(job, Request::Order(order.clone()));
        }
        self.shutdown_order = Some(order);
    }

    /// Closed once no job has processes, and the history has been offered every end.
    pub fn when_idle(&mut self) -> oneshot::Receiver<()> {
        let (sender, receiver) = oneshot::channel();
        self.idle.push(sender);
        receiver
    }

    pub fn running_set_aside(&self) -> Result<Vec<SetAsideJob>> {
        self.checks.running_set_aside(&self.jobs, &self.keepers)
    }

    pub fn why_unwatched(&self) -> Option<&Error> {
        self.crashes.why_unwatched()
    }
}
