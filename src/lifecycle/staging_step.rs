//! The transitions that begin and end the job's prolog, or a copy of its files.

use super::copies::CopyRules;
use super::inputs::Action;
use super::reasons;
use super::rules::{AttemptRules, LINGER};
use super::state::{LifecycleState, MainStatus, Stage};
use super::task::{MAX_RESTARTS, TaskEnd, TaskKind};
use crate::job::{EventKind, Moment, Signal, StartFailure, StartStep};

pub(super) struct StagingStep<'a> {
    pub job: &'a mut LifecycleState,
    pub rules: &'a AttemptRules,
    pub now: Moment,
    pub actions: &'a mut Vec<Action>,
}

impl StagingStep<'_> {
    /// The job has no process. A task that is still due has died, or has not begun.
    pub fn idle(&mut self, main: Option<i32>) {
        if self.job.staging.due.is_empty() && !self.job.staging.are_last {
            // The crash watcher may report its exit when another process is the main one.
            main.into_iter().for_each(|pid| self.job.remember_task(pid));
            self.plan();
        }
        match self.job.staging.current() {
            Some(kind) if self.job.staging.are_cancelled && kind != TaskKind::Prolog => {
                self.ended(kind, TaskEnd::Cancelled)
            }
            Some(kind) => self.actions.push(Action::StartTask(kind)),
            None => {}
        }
    }

    fn plan(&mut self) {
        let (exit, job) = (self.job.main.exit(), &mut *self.job);
        let has_run = job.started && job.start_failure.is_none();
        let rules = self.rules.copies.as_ref().filter(|_| has_run);
        let is_checkpoint = rules.is_some_and(|rules| rules.is_checkpoint(exit));
        job.staging.due = rules.map(|it| it.after(exit, job.early_stop())).unwrap_or_default();
        job.staging.has_dropped_outputs =
            rules.is_some_and(CopyRules::has_inputs) && job.early_stop().is_some();
        (job.linger_until, job.stuck) = (None, None);
        // Orders that came while its leftovers were being stopped did nothing, so the queue decides.
        if !is_checkpoint || job.is_stopping() || !job.staging.may_rerun() {
            self.end_attempt();
        }
        if is_checkpoint && self.job.staging.due.is_empty() {
            self.note_checkpoint();
            self.go_on();
        }
    }

    fn end_attempt(&mut self) {
        self.job.staging.are_last = true;
        if !self.job.suspended_by.is_empty() {
            self.job.lift_all_suspensions(self.now);
            self.actions.push(Action::Thaw);
        }
        self.restart_deadlines();
    }

    /// Those of the job passed while its files were copied. These are for a process that turns up now.
    fn restart_deadlines(&mut self) {
        let later = self.now + self.rules.killing_timeout;
        match &mut self.job.stage {
            Stage::Running | Stage::Retiring(_) => {
                self.job.stage = Stage::Running;
                self.job.linger_until = Some(self.job.running_time(self.now) + LINGER);
            }
            Stage::Vacating { until: deadline, .. } | Stage::Killing { stuck_at: deadline } => {
                *deadline = Some(later);
            }
            Stage::Finished { .. } => {}
        }
    }

    pub fn cancel(&mut self) {
        if let Some(kind) = self.job.staging.current() {
            self.job.staging.are_cancelled = true;
            self.actions.extend((kind != TaskKind::Prolog).then_some(Action::CancelTask(kind)));
        }
    }

    pub fn ended(&mut self, kind: TaskKind, end: TaskEnd) {
        let is_cancelled = self.job.staging.are_cancelled;
        let was_killed = matches!(end, TaskEnd::Killed { signal: Signal::KILL, .. });
        if was_killed && !is_cancelled && self.job.task_restarts < MAX_RESTARTS {
            self.job.task_restarts += 1;
            return;
        }
        self.job.staging.due.remove(0);
        self.job.task_restarts = 0;
        match end {
            TaskEnd::Succeeded if kind == TaskKind::SaveCheckpoint => {
                self.job.staging.has_saved = true;
                self.note_checkpoint();
            }
            TaskEnd::Succeeded if kind == TaskKind::Prolog => {
                self.job.staging.limit_from = self.job.running_time(self.now);
            }
            end if kind == TaskKind::Prolog => self.fail(kind, reasons::task_failure(end)),
            TaskEnd::Succeeded => self.job.staging.has_saved |= kind == TaskKind::SaveEvicted,
            end => self.fail(kind, reasons::task_failure(end).filter(|_| !is_cancelled)),
        }
        if is_cancelled {
            self.job.staging.due.clear();
        }
        self.go_on();
    }

    /// `why` is `None` if the copy was cancelled.
    fn fail(&mut self, kind: TaskKind, why: Option<String>) {
        let is_stopped = self.job.early_stop().is_some();
        match (kind, why) {
            (TaskKind::Prolog, Some(message)) => {
                self.job.hook_failure = Some(message.clone());
                self.job.start_failure = Some(StartFailure { step: StartStep::Setup, message });
            }
            (TaskKind::CopyInputs, Some(message)) => {
                self.job.start_failure = Some(StartFailure { step: StartStep::Transfer, message });
            }
            (TaskKind::CopyOutputs, why) => {
                let why = why.unwrap_or_else(|| "the copy was cut short".into());
                self.job.staging.failure = Some(format!("not all of its outputs came back: {why}"));
            }
            (TaskKind::SaveCheckpoint, Some(why)) if !is_stopped => {
                self.job.staging.failure = Some(format!("its checkpoint was not saved: {why}"));
            }
            // A job that was stopped goes back to its last checkpoint, or to its start.
            (_, Some(why)) => self.actions.push(Action::Report(EventKind::Warning, why)),
            (_, None) => {}
        }
    }

    fn note_checkpoint(&mut self) {
        self.job.staging.checkpoints += 1;
        let ended = reasons::main_ended(&self.rules.program, self.job.main.exit());
        let reason = format!(
            "{ended}, which is checkpoint {} of this attempt",
            self.job.staging.checkpoints
        );
        self.actions.push(Action::Report(EventKind::Checkpointed, reason));
    }

    /// Starts the command, if the tasks that have ended were to be followed by that.
    fn go_on(&mut self) {
        let job = &mut *self.job;
        if job.staging.are_last {
            return self.restart_deadlines();
        }
        if job.is_stopping() || job.start_failure.is_some() || job.staging.failure.is_some() {
            let rules =
                self.rules.copies.as_ref().filter(|_| job.started && !job.staging.are_cancelled);
            // A stop has begun since the checkpoint, so what follows a stop is still to be done.
            let stop = job.early_stop().filter(|_| job.staging.failure.is_none());
            let after =
                rules.zip(stop).map(|(rules, stop)| rules.after(job.main.exit(), Some(stop)));
            job.staging.due = after.unwrap_or_default();
            job.staging.due.retain(|kind| *kind != TaskKind::SaveCheckpoint);
            return self.end_attempt();
        }
        if !job.staging.due.is_empty() {
            return;
        }
        if self.rules.copies.as_ref().is_some_and(|rules| rules.limits_each_run) {
            job.staging.limit_from = job.running_time(self.now);
        }
        if job.started && job.stage == Stage::Running && job.suspended_by.is_empty() {
            job.reason = format!("{} went on from a checkpoint", self.rules.program);
        }
        job.main = MainStatus::Alive;
        self.actions.push(Action::Spawn);
    }
}
