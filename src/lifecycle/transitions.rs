//! Every input meets every stage here.

use super::state::{Main, Retirement, Stage};
use super::{Action, Input, LINGER, Lifecycle, Order, Refusal, Rules};
use crate::job::{
    Cause, EventKind, Exit, Moment, OnMainExit, OomScope, OutOfMemory, Process, Signal, Stop,
    StuckProcess, Suspender,
};

/// The most processes that a record names as leftovers, or as stuck.
const MAX_NAMED: usize = 128;

impl Lifecycle {
    pub fn step(
        &mut self,
        rules: &Rules,
        input: Input,
        now: Moment,
    ) -> Result<Vec<Action>, Refusal> {
        let mut turn = Turn { job: self, rules, now, actions: Vec::new() };
        turn.take(input)?;
        Ok(turn.actions)
    }
}

struct Turn<'a> {
    job: &'a mut Lifecycle,
    rules: &'a Rules,
    now: Moment,
    actions: Vec<Action>,
}

impl Turn<'_> {
    fn take(&mut self, input: Input) -> Result<(), Refusal> {
        match (&self.job.stage, input) {
            (Stage::Finished { .. }, Input::Order(Order::Suspend { .. })) => {
                return Err(Refusal::Finished);
            }
            (Stage::Finished { .. }, _) => {}
            (_, Input::Order(order)) => self.obey(order)?,
            (_, Input::Started) => self.started(),
            (_, Input::StartFailed(failure)) => self.job.start_failure = Some(failure),
            (_, Input::Signaled) => self.start_grace(),
            (_, Input::MainExited(exit)) => self.main_exited(exit),
            (_, Input::Leftovers(processes)) => self.stop_leftovers(processes),
            (_, Input::Stuck(processes)) => self.stuck(processes),
            (_, Input::OutOfMemory(oom)) => self.out_of_memory(oom),
            (_, Input::Emptied) => self.enter_finished(),
            (_, Input::Tick) => self.tick(),
        }
        Ok(())
    }

    fn obey(&mut self, order: Order) -> Result<(), Refusal> {
        match (self.is_stopping(), order) {
            (false, Order::Suspend { suspender, reason }) => self.hold(suspender, reason),
            (true, Order::Suspend { .. }) => return Err(Refusal::Stopping),
            (_, Order::Continue { suspender, reason }) => self.release(suspender, reason),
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

    fn is_stopping(&self) -> bool {
        !matches!(self.job.stage, Stage::Running | Stage::Retiring(_))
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

    fn hold(&mut self, suspender: Suspender, reason: String) {
        if !self.job.suspended_by.insert(suspender) {
            return;
        }
        if self.job.suspended_since.is_none() {
            self.job.suspended_since = Some(self.now);
            self.actions.push(Action::Freeze);
        }
        self.change(EventKind::Suspended, reason);
    }

    fn release(&mut self, suspender: Suspender, reason: String) {
        if !self.job.suspended_by.remove(&suspender) {
            return;
        }
        if self.job.suspended_by.is_empty() {
            self.lift_suspensions();
            self.actions.push(Action::Thaw);
            self.change(EventKind::Continued, reason);
        } else {
            let rest: Vec<&str> =
                self.job.suspended_by.iter().map(|suspender| suspender.word()).collect();
            let reason = format!("{reason}, but still suspended by {}", rest.join(" and "));
            self.change(EventKind::Suspended, reason);
        }
    }

    fn lift_suspensions(&mut self) {
        self.job.suspended_before = self.job.suspended_time(self.now);
        self.job.suspended_since = None;
        self.job.suspended_by.clear();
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
        self.lift_suspensions();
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
        self.send_step(0, None);
    }

    fn send_step(&mut self, step: usize, since: Option<Moment>) {
        self.job.stage = Stage::Vacating { step, until: None, since };
        self.actions.extend(self.job.unsent_signal(self.rules).map(Action::Signal));
    }

    fn start_grace(&mut self) {
        let Stage::Vacating { step, until: None, since } = self.job.stage else { return };
        let Some(sent) = self.rules.ladder.steps().get(step) else { return };
        let (signal, since) = (sent.signal.signal(), since.unwrap_or(self.now));
        let mut until = self.now + sent.grace;
        if let Some(cap) = self.cap_that_cuts() {
            until = until.min(since + cap);
        }
        self.job.stage = Stage::Vacating { step, until: Some(until), since: Some(since) };
        if let Some(stop) = &mut self.job.stop {
            stop.signals.push(signal);
        }
        if self.job.main_is_alive() {
            self.job.main_got = Some(signal);
        }
        let reason = format!("sent {signal}; the job has {} to end", until - self.now);
        self.actions.push(Action::Report(EventKind::Signaled, reason));
    }

    fn cap_that_cuts(&self) -> Option<crate::job::Span> {
        self.rules.grace_cap.filter(|cap| *cap < self.rules.ladder.total())
    }

    /// Kills the job without waiting for its grace, because of `cut_by`.
    fn kill(&mut self, cause: Cause, reason: String, cut_by: String) {
        if matches!(self.job.stage, Stage::Killing { .. }) {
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
        self.job.stage = Stage::Killing { patience: Some(self.now + self.rules.killing_timeout) };
        self.actions.push(Action::Kill);
        self.change(EventKind::Killing, reason);
    }

    fn main_exited(&mut self, exit: Option<Exit>) {
        if !self.job.main_is_alive() {
            return;
        }
        self.job.main = exit.map_or(Main::Lost, Main::Ended);
        if !self.is_stopping() && self.rules.on_main_exit != OnMainExit::Wait {
            self.job.linger_until = Some(self.job.running_time(self.now) + LINGER);
        }
        if self.job.started {
            let reason = self.job.main_end(self.rules);
            if !self.is_stopping() && self.job.suspended_by.is_empty() {
                self.job.reason = format!("{reason}; waiting for its other processes");
            }
            self.actions.push(Action::Report(EventKind::MainExited, reason));
        }
    }

    fn stop_leftovers(&mut self, mut processes: Vec<Process>) {
        if self.is_stopping() || self.job.main_is_alive() {
            return;
        }
        if processes.is_empty() {
            // Either the last one just ended, or one that keeps forking slipped past the list.
            self.job.linger_until = Some(self.job.running_time(self.now) + LINGER);
            return;
        }
        let (first, others) = (&processes[0], processes.len() - 1);
        let first = first.command.clone().unwrap_or_else(|| first.to_string());
        let who = match others {
            0 => format!("{first} was"),
            1 => format!("{first} and 1 other process were"),
            _ => format!("{first} and {others} other processes were"),
        };
        let reason = format!("{} while {who} still running", self.job.main_end(self.rules));
        self.job.leftovers_omitted = processes.len().saturating_sub(MAX_NAMED) as u64;
        processes.truncate(MAX_NAMED);
        self.job.leftovers = processes;
        match self.rules.on_main_exit {
            OnMainExit::Kill => self.kill(Cause::MainExited, reason, KILL_ON_MAIN_EXIT.into()),
            OnMainExit::Vacate | OnMainExit::Wait => self.enter_vacating(Cause::MainExited, reason),
        }
    }

    fn stuck(&mut self, mut processes: Vec<StuckProcess>) {
        let Stage::Killing { .. } = self.job.stage else { return };
        let named: Vec<String> = processes.iter().take(3).map(ToString::to_string).collect();
        let more = match processes.len() - named.len() {
            0 => String::new(),
            count => format!(", and {count} more"),
        };
        let reason = format!(
            "still there {} after SIGKILL: {}{more}",
            self.rules.killing_timeout,
            named.join(", ")
        );
        processes.truncate(MAX_NAMED);
        if self.job.stuck.replace(processes).is_none() {
            self.change(EventKind::Stuck, reason);
        }
    }

    fn out_of_memory(&mut self, oom: OutOfMemory) {
        if self.job.out_of_memory.is_some() {
            return;
        }
        let limit = oom.limit_bytes.map(|size| format!(" of {size}")).unwrap_or_default();
        let reason = match oom.scope {
            OomScope::Job => format!("the job reached its memory limit{limit}"),
            OomScope::Parent => format!("a memory limit{limit} above the job was reached"),
            OomScope::Node => "the node ran out of memory".to_owned(),
        };
        self.job.out_of_memory = Some(oom);
        self.kill(Cause::Memory, reason, "the kernel's out-of-memory killer struck".into());
    }

    fn tick(&mut self) {
        if self.job.deadline(self.rules).is_none_or(|deadline| self.now < deadline) {
            return;
        }
        let ran = self.job.running_time(self.now);
        let limit_passed = self.rules.time_limit.filter(|limit| ran >= *limit);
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
                self.job.stage = Stage::Killing { patience: None };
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
            let is_verdict =
                |cause| !matches!(cause, Cause::MainExited | Cause::TimeLimit | Cause::CpuTime);
            if let Some(stop) =
                self.job.stop.as_mut().filter(|stop| grace.micros() == 0 && is_verdict(stop.cause))
            {
                stop.grace_cut_by = Some("its grace is 0".into());
            }
            self.enter_killing(format!("it was still running after its grace of {grace}"));
        }
    }

    fn enter_finished(&mut self) {
        if self.job.main_is_alive() {
            self.job.main = Main::Lost;
        }
        self.lift_suspensions();
        self.job.linger_until = None;
        self.job.stage = Stage::Finished { at: self.now };
        self.change(EventKind::Finished, self.job.summary(self.rules));
    }
}

pub(super) const KILL_ON_MAIN_EXIT: &str = "--on-main-exit kill gives no grace";
