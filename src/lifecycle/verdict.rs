//! How a job ended: its outcome, one sentence, and an exit status.

use super::state::Main;
use super::transitions::KILL_ON_MAIN_EXIT;
use super::{Lifecycle, Rules};
use crate::job::{Cause, Exit, Moment, Outcome, Phase, Record, Signal, StartStep};

impl Lifecycle {
    pub fn outcome(&self) -> Option<Outcome> {
        if self.phase() != Phase::Finished {
            return None;
        }
        let stop = self.stop.as_ref();
        let cut_by = stop.and_then(|stop| stop.grace_cut_by.as_deref());
        Some(match (self.main, stop.map(|stop| stop.cause)) {
            _ if self.out_of_memory.is_some() => Outcome::OutOfMemory,
            _ if self.start_failure.is_some() => Outcome::NotStarted,
            (Main::Alive | Main::Lost, _) => Outcome::Lost,
            _ if !self.started => Outcome::NotStarted,
            // Killing the leftovers does not change how the job itself ended.
            _ if cut_by.is_some_and(|cut_by| cut_by != KILL_ON_MAIN_EXIT) => Outcome::Killed,
            (Main::Ended(Exit::Code(_)), None | Some(Cause::MainExited)) => Outcome::Exited,
            (Main::Ended(Exit::Signal(_)), None | Some(Cause::MainExited)) => Outcome::Signaled,
            (_, Some(Cause::TimeLimit | Cause::CpuTime)) => Outcome::TimedOut,
            (_, Some(_)) => Outcome::Vacated,
        })
    }

    pub(super) fn main_end(&self, rules: &Rules) -> String {
        match self.main {
            Main::Ended(exit) => format!("{} {exit}", rules.program),
            Main::Alive | Main::Lost => format!("nobody saw how {} ended", rules.program),
        }
    }

    pub(super) fn summary(&self, rules: &Rules) -> String {
        if let Some(failure) = &self.start_failure {
            return failure.message.clone();
        }
        let ending = match self.outcome() {
            Some(Outcome::NotStarted) => format!("{} never started", rules.program),
            _ => self.main_end(rules),
        };
        let Some(stop) = &self.stop else { return ending };
        let mut parts = vec![stop.reason.as_str()];
        match &stop.grace_cut_by {
            Some(cut_by) if *cut_by != stop.reason => parts.push(cut_by),
            None if stop.escalated => parts.push("killed when its grace was over"),
            _ => {}
        }
        if stop.cause != Cause::MainExited {
            parts.push(&ending);
        }
        parts.join("; ")
    }

    /// Writes what the life cycle knows into `record`, whose findings must be in place.
    pub fn describe(&self, record: &mut Record, now: Moment) {
        let exit = match self.main {
            Main::Ended(exit) if self.started => Some(exit),
            _ => None,
        };
        record.phase = self.phase();
        record.reason.clone_from(&self.reason);
        record.suspended_by = self.suspended_by.iter().copied().collect();
        record.stuck = self.is_stuck();
        record.stuck_processes = self.stuck.clone().unwrap_or_default();
        record.outcome = self.outcome();
        record.exit_code = exit.and_then(Exit::code);
        record.signal = exit.and_then(Exit::signal);
        record.stop.clone_from(&self.stop);
        record.leftovers.clone_from(&self.leftovers);
        record.leftovers_omitted = self.leftovers_omitted;
        record.out_of_memory.clone_from(&self.out_of_memory);
        record.start_failure.clone_from(&self.start_failure);
        record.usage.wall_s = Some(self.wall_time(now));
        record.usage.suspended_s = Some(self.suspended_time(now));
        let crash = record.findings.crashes.first().filter(|_| record.fail_on_crash);
        record.exit_status = self.exit_status(crash.and_then(|crash| crash.signal));
    }

    fn exit_status(&self, fatal_crash: Option<Signal>) -> Option<u8> {
        let by_signal = |signal: Signal| 128 + signal.number() as u8;
        let cause = self.stop.as_ref().map(|stop| stop.cause);
        Some(match (self.outcome()?, self.main) {
            (Outcome::OutOfMemory, _) => 137,
            (Outcome::NotStarted, _) => match self.start_failure.as_ref().map(|f| f.step) {
                Some(StartStep::NotFound) => 127,
                Some(StartStep::CannotRun) => 126,
                _ => 125,
            },
            (_, Main::Alive | Main::Lost) => 125,
            _ if matches!(cause, Some(Cause::TimeLimit | Cause::CpuTime)) => 124,
            (_, Main::Ended(Exit::Signal(signal))) => by_signal(signal),
            (_, Main::Ended(Exit::Code(0))) => {
                fatal_crash.or(self.cut_short_by()).map_or(0, by_signal)
            }
            (_, Main::Ended(Exit::Code(code))) => code,
        })
    }

    /// The signal that stopped the job's work, unless the job's caller or its own end sent it.
    fn cut_short_by(&self) -> Option<Signal> {
        let stop = self.stop.as_ref()?;
        if matches!(stop.cause, Cause::Caller | Cause::MainExited) {
            return None;
        }
        let first = stop.signals.first().copied();
        self.main_got.or(first).or(stop.escalated.then_some(Signal::KILL))
    }
}
