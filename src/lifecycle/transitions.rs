//! What each input does in each stage.

use super::inputs::{Action, Input, Order, Refusal};
use super::reasons::{self, KILL_ON_MAIN_EXIT};
use super::rules::{AttemptRules, LINGER};
use super::staging_step::StagingStep;
use super::state::{LifecycleState, MainStatus, Retirement, Stage};
use super::task::{MAX_RESTARTS, TaskEnd, TaskKind};
use super::verdict::Verdict;
use crate::job::{
    Cause, EventKind, Exit, Moment, OnMainExit, OutOfMemory, Phase, Process, Signal, Span, Stop,
    StuckProcess, Suspender,
};

/// The most processes that a record names in any one list.
const MAX_NAMED: usize = 128;

fn name(list: &mut Vec<Process>, process: Process) {
    if list.len() < MAX_NAMED && !list.contains(&process) {
        list.push(process);
    }
}

/// One step of the life cycle, and the actions that it has called for so far.
pub(super) struct Transition<'a> {
    job: &'a mut LifecycleState,
    rules: &'a AttemptRules,
    now: Moment,
    actions: Vec<Action>,
}

impl<'a> Transition<'a> {
    pub fn new(job: &'a mut LifecycleState, rules: &'a AttemptRules, now: Moment) -> Self {
        Self { job, rules, now, actions: Vec::new() }
    }

    pub fn apply(mut self, input: Input) -> Result<Vec<Action>, Refusal> {
        let is_emptied = self.job.ended_at().is_some();
        match input {
            Input::Order(Order::Suspend { .. }) if is_emptied => return Err(Refusal::Finished),
            _ if matches!(self.job.stage, Stage::Finished { .. }) => {}
            Input::Emptied => self.emptied(),
            Input::TaskStarted { kind, pid, activity } => self.task_started(kind, pid, &activity),
            Input::TaskEnded { kind, end } => self.task_ended(kind, end),
            // Nothing that comes during the clean-up changes how the job ended.
            _ if is_emptied => {}
            Input::Idle { main } => self.staging().idle(main),
            Input::Order(order) => self.obey(order)?,
            Input::Started => self.started(),
            Input::StartFailed(failure) => {
                self.job.start_failure = Some(failure);
                self.job.staging.due.clear();
            }
            Input::Signaled => self.start_grace(true, true),
            Input::PartlySignaled { is_sent, missed_main, refused } => {
                refused.into_iter().for_each(|process| name(&mut self.job.not_signaled, process));
                self.start_grace(is_sent, is_sent && !missed_main);
            }
            Input::KilledByOther(process) if self.job.phase() == Phase::Vacating => {
                name(&mut self.job.killed_from_inside, process);
            }
            Input::KilledByOther(_) => {}
            Input::MainExited(exit) => self.main_exited(exit),
            Input::Leftovers(processes) => self.stop_leftovers(processes),
            Input::Stuck(processes) => self.stuck(processes),
            Input::Blocked { reason, by } => self.blocked(reason, by),
            Input::OutOfMemory(oom) => self.out_of_memory(oom),
            Input::CleanupNeeded(kind) => self.add_cleanup(kind),
            Input::Tick => self.tick(),
        }
        Ok(self.actions)
    }

    fn obey(&mut self, order: Order) -> Result<(), Refusal> {
        match (self.job.is_stopping(), order) {
            (false, Order::Suspend { suspender, reason }) => self.suspend(suspender, reason),
            (true, Order::Suspend { .. }) if self.job.staging.are_last => {
                return Err(Refusal::Copying);
            }
            (true, Order::Suspend { .. }) => return Err(Refusal::Stopping),
            (_, Order::Continue { suspender, reason }) => self.lift_suspension(suspender, reason),
            (false, Order::Retire { cause, reason, after, no_grace }) => {
                self.enter_retiring(Retirement { cause, reason, after, no_grace });
            }
            (false, Order::Reprieve { reason }) => self.reprieve(reason),
            (false, Order::Vacate { cause, reason }) => self.enter_vacating(cause, reason),
            (true, Order::Retire { .. } | Order::Reprieve { .. } | Order::Vacate { .. }) => {}
            (_, Order::Kill { cause, reason }) => self.kill(cause, reason.clone(), reason),
        }
        Ok(())
    }

    /// Reports an event that also becomes the job's current reason.
    fn change(&mut self, kind: EventKind, reason: String) {
        self.job.reason.clone_from(&reason);
        self.actions.push(Action::Report(kind, reason));
    }

    fn started(&mut self) {
        if std::mem::replace(&mut self.job.started, true) {
            return;
        }
        let reason = format!("{} started", self.rules.program);
        if self.job.stage == Stage::Running && self.job.suspended_by.is_empty() {
            self.job.reason.clone_from(&reason);
        }
        self.actions.push(Action::Report(EventKind::Started, reason));
    }

    fn suspend(&mut self, suspender: Suspender, reason: String) {
        if !self.job.suspended_by.insert(suspender) {
            return;
        }
        if self.job.suspended_since.is_none() {
            self.job.suspended_since = Some(self.now);
            self.actions.push(Action::Freeze);
        }
        self.change(EventKind::Suspended, reason);
    }

    fn lift_suspension(&mut self, suspender: Suspender, reason: String) {
        if !self.job.suspended_by.remove(&suspender) {
            return;
        }
        if self.job.suspended_by.is_empty() {
            self.job.lift_all_suspensions(self.now);
            self.actions.push(Action::Thaw);
            self.change(EventKind::Continued, reason);
        } else {
            let rest: Vec<&str> =
                self.job.suspended_by.iter().map(|suspender| suspender.word()).collect();
            let reason = format!("{reason}, but still suspended by {}", rest.join(" and "));
            self.change(EventKind::Suspended, reason);
        }
    }

    fn enter_retiring(&mut self, retirement: Retirement) {
        let left = retirement.after - self.job.running_time(self.now);
        if left.micros() == 0 {
            return self.end_retirement(retirement);
        }
        let is_news = !matches!(&self.job.stage, Stage::Retiring(old)
            if (old.cause, old.after) == (retirement.cause, retirement.after));
        if is_news {
            let reason = format!("{}; it may run for {} more", retirement.reason, left.rounded());
            self.change(EventKind::Retiring, reason);
        }
        self.job.stage = Stage::Retiring(retirement);
    }

    fn reprieve(&mut self, reason: String) {
        if matches!(self.job.stage, Stage::Retiring(_)) {
            self.job.stage = Stage::Running;
            self.change(EventKind::Reprieved, reason);
        }
    }

    fn end_retirement(&mut self, Retirement { cause, reason, no_grace, .. }: Retirement) {
        match no_grace {
            None => self.enter_vacating(cause, reason),
            Some(denial) => self.kill(cause, reason, denial),
        }
    }

    fn begin_stop(&mut self, cause: Cause, reason: &str) -> &mut Stop {
        self.job.lift_all_suspensions(self.now);
        self.job.linger_until = None;
        self.job.stop.get_or_insert_with(|| Stop {
            cause,
            signals: Vec::new(),
            escalated: false,
            reason: reason.to_owned(),
            grace_cut_by: None,
        })
    }

    fn enter_vacating(&mut self, cause: Cause, reason: String) {
        self.begin_stop(cause, &reason);
        self.change(EventKind::Vacating, reason);
        if self.job.started || self.job.staging.due.is_empty() {
            return self.send_step(0, None);
        }
        // It has no process of its own yet, and so nothing to save.
        let (step, until) =
            (self.rules.ladder.steps().len(), Some(self.now + self.rules.killing_timeout));
        self.job.stage = Stage::Vacating { step, until, since: Some(self.now) };
        self.staging().cancel();
    }

    fn send_step(&mut self, step: usize, since: Option<Moment>) {
        self.job.stage = Stage::Vacating { step, until: None, since };
        self.actions.extend(self.job.unsent_signal(self.rules).map(Action::Signal));
    }

    /// A job that got no signal has its grace all the same, as its terminal may have sent one.
    fn start_grace(&mut self, is_sent: bool, has_reached_main: bool) {
        let Stage::Vacating { step, until: None, since } = self.job.stage else { return };
        let Some(sent) = self.rules.ladder.steps().get(step) else { return };
        let (signal, since) = (sent.signal.signal(), since.unwrap_or(self.now));
        let mut until = self.now + sent.grace;
        if let Some(cap) = self.cap_that_cuts() {
            until = until.min(since + cap);
        }
        self.job.stage = Stage::Vacating { step, until: Some(until), since: Some(since) };
        if let Some(stop) = self.job.stop.as_mut().filter(|_| is_sent) {
            stop.signals.push(signal);
        }
        if self.job.main_is_alive() && has_reached_main {
            self.job.main_got = Some(signal);
        }
        let (kind, what) = match is_sent {
            true => (EventKind::Signaled, format!("sent {signal}")),
            false => (EventKind::Warning, format!("{signal} reached no process")),
        };
        let reason = format!("{what}; the job has {} to end", until - self.now);
        self.actions.push(Action::Report(kind, reason));
    }

    /// `MachineMaxVacateTime`, if it is shorter than the job's ladder.
    fn cap_that_cuts(&self) -> Option<Span> {
        self.rules.grace_cap.filter(|cap| *cap < self.rules.ladder.total())
    }

    /// Kills the job without waiting for its grace, because of `cut_by`.
    fn kill(&mut self, cause: Cause, reason: String, cut_by: String) {
        if matches!(self.job.stage, Stage::Killing { .. }) && !self.job.staging.outlast_deadlines()
        {
            return;
        }
        self.begin_stop(cause, &reason).grace_cut_by = Some(cut_by.clone());
        self.enter_killing(if reason == cut_by { reason } else { format!("{reason}; {cut_by}") });
    }

    fn enter_killing(&mut self, reason: String) {
        if let Some(stop) = &mut self.job.stop {
            stop.escalated = true;
        }
        if self.job.main_is_alive() {
            self.job.main_got = Some(Signal::KILL);
        }
        self.job.stage = Stage::Killing { stuck_at: Some(self.now + self.rules.killing_timeout) };
        self.actions.push(Action::Kill);
        self.staging().cancel();
        self.change(EventKind::Killing, reason);
    }

    fn main_exited(&mut self, exit: Option<Exit>) {
        if !self.job.main_is_alive() {
            return;
        }
        self.job.main = exit.map_or(MainStatus::Lost, MainStatus::Ended);
        if !self.job.is_stopping() && self.rules.on_main_exit != OnMainExit::Wait {
            self.job.linger_until = Some(self.job.running_time(self.now) + LINGER);
        }
        if self.job.started {
            let reason = reasons::main_ended(&self.rules.program, exit);
            if !self.job.is_stopping() && self.job.suspended_by.is_empty() {
                self.job.reason = format!("{reason}; waiting for its other processes");
            }
            self.actions.push(Action::Report(EventKind::MainExited, reason));
        }
    }

    fn main_ended(&self) -> String {
        reasons::main_ended(&self.rules.program, self.job.main.exit())
    }

    fn stop_leftovers(&mut self, mut processes: Vec<Process>) {
        if self.job.has_stop_begun() || self.job.main_is_alive() {
            return;
        }
        let Some((first, others)) = processes.split_first() else {
            // Either the last one just ended, or one that keeps forking was missed by the list.
            self.job.linger_until = Some(self.job.running_time(self.now) + LINGER);
            return;
        };
        let reason = reasons::leftovers(&self.main_ended(), first, others.len());
        self.job.leftovers_omitted = processes.len().saturating_sub(MAX_NAMED) as u64;
        processes.truncate(MAX_NAMED);
        self.job.leftovers = processes;
        match self.rules.on_main_exit {
            OnMainExit::Kill => self.kill(Cause::MainExited, reason, KILL_ON_MAIN_EXIT.into()),
            OnMainExit::Vacate | OnMainExit::Wait => self.enter_vacating(Cause::MainExited, reason),
        }
    }

    fn stuck(&mut self, processes: Vec<StuckProcess>) {
        if let Stage::Killing { .. } = self.job.stage {
            self.enter_stuck(reasons::stuck(&processes, self.rules.killing_timeout), processes);
        }
    }

    /// The job's own end stands, so this is no stop. Any process that turns up is killed.
    fn blocked(&mut self, reason: String, by: Vec<StuckProcess>) {
        let before = std::mem::replace(&mut self.job.stage, Stage::Killing { stuck_at: None });
        if !matches!(before, Stage::Killing { .. }) {
            self.job.lift_all_suspensions(self.now);
            self.job.linger_until = None;
            self.actions.push(Action::Kill);
        }
        self.enter_stuck(reason, by);
    }

    fn enter_stuck(&mut self, reason: String, mut processes: Vec<StuckProcess>) {
        processes.truncate(MAX_NAMED);
        if self.job.stuck.replace(processes).is_none() {
            self.change(EventKind::Stuck, reason);
        }
    }

    fn out_of_memory(&mut self, oom: OutOfMemory) {
        if self.job.out_of_memory.is_some() {
            return;
        }
        let reason = reasons::out_of_memory(&oom);
        self.job.out_of_memory = Some(oom);
        self.kill(Cause::Memory, reason, "the kernel's out-of-memory killer struck".into());
    }

    fn tick(&mut self) {
        if self.job.deadline(self.rules).is_none_or(|deadline| self.now < deadline) {
            return;
        }
        let ran = self.job.running_time(self.now);
        let limit_passed = self
            .rules
            .time_limit
            .filter(|_| self.job.time_limit(self.rules).is_some_and(|end| ran >= end));
        match (self.job.stage.clone(), limit_passed) {
            (Stage::Running | Stage::Retiring(_), Some(limit)) => {
                self.enter_vacating(Cause::TimeLimit, format!("the time limit of {limit} ran out"));
            }
            (Stage::Retiring(retirement), None) if ran >= retirement.after => {
                self.end_retirement(retirement);
            }
            (Stage::Running | Stage::Retiring(_), None) => {
                self.job.linger_until = None;
                self.actions.push(Action::ListLeftovers);
            }
            (Stage::Vacating { step, since, .. }, _) => self.end_step(step, since),
            (Stage::Killing { .. }, _) => {
                self.job.stage = Stage::Killing { stuck_at: None };
                self.actions.push(Action::ListStuck);
            }
            (Stage::Finished { .. }, _) => {}
        }
    }

    fn end_step(&mut self, step: usize, since: Option<Moment>) {
        let grace = self.rules.ladder.total();
        let spent = self.now - since.unwrap_or(self.now);
        if let Some(cap) = self.cap_that_cuts().filter(|cap| spent >= *cap) {
            let reason = format!("MachineMaxVacateTime cut its grace of {grace} to {cap}");
            if let Some(stop) = &mut self.job.stop {
                stop.grace_cut_by = Some(reason.clone());
            }
            self.enter_killing(reason);
        } else if step + 1 < self.rules.ladder.steps().len() {
            self.send_step(step + 1, since);
        } else {
            // A cut grace makes the outcome `killed`, and these causes have outcomes of their own.
            let counts_as_kill =
                |cause| !matches!(cause, Cause::MainExited | Cause::TimeLimit | Cause::CpuTime);
            if let Some(stop) = self
                .job
                .stop
                .as_mut()
                .filter(|stop| grace.micros() == 0 && counts_as_kill(stop.cause))
            {
                stop.grace_cut_by = Some("its grace is 0".into());
            }
            self.enter_killing(format!("it was still running after its grace of {grace}"));
        }
    }

    fn add_cleanup(&mut self, kind: TaskKind) {
        if !self.job.cleanup.contains(&kind) {
            self.job.cleanup.push(kind);
        }
    }

    fn emptied(&mut self) {
        if self.job.main_is_alive() {
            self.job.main = MainStatus::Lost;
        }
        self.job.lift_all_suspensions(self.now);
        self.job.linger_until = None;
        self.job.emptied_at.get_or_insert(self.now);
        self.continue_cleanup();
    }

    fn is_current_cleanup(&self, kind: TaskKind) -> bool {
        self.job.emptied_at.is_some() && self.job.cleanup.first() == Some(&kind)
    }

    fn task_started(&mut self, kind: TaskKind, pid: i32, activity: &str) {
        self.job.remember_task(pid);
        if self.is_current_cleanup(kind) {
            self.job.reason = format!("{}; {activity}", self.main_ended());
        }
    }

    fn staging(&mut self) -> StagingStep<'_> {
        StagingStep { job: self.job, rules: self.rules, now: self.now, actions: &mut self.actions }
    }

    fn task_ended(&mut self, kind: TaskKind, end: TaskEnd) {
        if self.job.staging.current() == Some(kind) {
            return self.staging().ended(kind, end);
        }
        let was_killed = matches!(end, TaskEnd::Killed { signal: Signal::KILL, .. });
        if was_killed && self.is_current_cleanup(kind) && self.job.task_restarts < MAX_RESTARTS {
            self.job.task_restarts += 1;
            return self.continue_cleanup();
        }
        let failure = reasons::task_failure(end);
        if kind == TaskKind::Epilog && failure.is_some() {
            self.job.hook_failure.clone_from(&failure);
            self.add_cleanup(TaskKind::ClearHook);
        }
        self.actions.extend(failure.map(|reason| Action::Report(EventKind::Warning, reason)));
        if self.is_current_cleanup(kind) {
            self.job.cleanup.remove(0);
            self.job.task_restarts = 0;
            self.continue_cleanup();
        }
    }

    fn continue_cleanup(&mut self) {
        if let Some(next) = self.job.cleanup.first() {
            return self.actions.push(Action::StartTask(*next));
        }
        self.job.stage = Stage::Finished { at: self.job.emptied_at.take().unwrap_or(self.now) };
        if let Some(verdict) = Verdict::of(self.job) {
            self.change(EventKind::Finished, verdict.summary(self.rules));
        }
    }
}
