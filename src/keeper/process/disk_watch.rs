//! When a job's files are measured, and what follows from the result.
//!
//! The life cycle hears nothing of the measuring task: it would store each one's start in the spool.

use std::collections::VecDeque;

use nix::unistd::Pid;

use super::journal::Journal;
use super::processes::JobProcesses;
use super::tasks::{self, Tasks};
use crate::job::{Death, Findings, Limit, Moment, Signal, Size, Span};
use crate::lifecycle::{TaskEnd, TaskKind, task_failure};
use crate::linux::clock;
use crate::store::spool::Header;

const FIRST_PAUSE: Span = Span::from_secs(3);
const LONGEST_PAUSE: Span = Span::from_secs(600);
/// A crash watcher reports a death some time after it.
const REMEMBERED_TASKS: usize = 4;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Pace {
    /// For `--disk`.
    Limit,
    /// For an expression that reads `DiskUsage`.
    Often,
    EverMoreRarely,
}

/// Pure: time is an argument.
struct Schedule {
    pace: Pace,
    pause: Span,
    due: Moment,
}

impl Schedule {
    fn new(pace: Pace, now: Moment) -> Self {
        Self { pace, pause: FIRST_PAUSE, due: now + FIRST_PAUSE }
    }

    fn advance(&mut self, now: Moment) {
        if self.pace == Pace::EverMoreRarely {
            self.pause = LONGEST_PAUSE.min(self.pause + self.pause);
        }
        self.due = now + self.pause;
    }

    /// The pause grows with the time that a walk `took`, so a large tree keeps no processor busy.
    fn allow_for(&mut self, took: Span, now: Moment) {
        let factor = if self.pace == Pace::EverMoreRarely { 100 } else { 4 };
        self.due = now + self.pause.max(Span::from_micros(took.micros().saturating_mul(factor)));
    }
}

pub struct DiskWatch {
    /// `None` for a job with nothing to measure.
    schedule: Option<Schedule>,
    limit: Option<Size>,
    /// Set while the task runs.
    started_at: Option<Moment>,
    /// The job's CPU time when the last task started.
    cpu_time: Option<Span>,
    /// Whether the last two results were the same. Some file systems count blocks late.
    is_steady: bool,
    /// A result above the limit, which has yet to be acted on.
    excess: Option<Size>,
    stored_peak: Size,
    has_warned: bool,
    tasks: VecDeque<Pid>,
}

/// Puts `--disk` in the record. The knobs may have changed since the job was accepted.
pub fn note_limit(header: &mut Header) {
    if let Some(Size(bytes)) = header.job.spec.disk {
        let limit = Limit { value: bytes.into(), enforced: header.has_files_to_measure() };
        header.limits.insert("disk".into(), limit);
    }
}

impl DiskWatch {
    pub fn new(header: &Header) -> Self {
        let pace = match (header.job.spec.disk, header.measures_disk_often) {
            (Some(_), _) => Pace::Limit,
            (None, true) => Pace::Often,
            (None, false) => Pace::EverMoreRarely,
        };
        Self {
            schedule: header.has_files_to_measure().then(|| Schedule::new(pace, clock::now())),
            limit: header.job.spec.disk,
            started_at: None,
            cpu_time: None,
            is_steady: false,
            excess: None,
            stored_peak: Size(0),
            has_warned: false,
            tasks: VecDeque::new(),
        }
    }

    /// When [`Self::enforce`] is next due, unless the job is suspended.
    pub fn deadline(&self) -> Option<Moment> {
        self.schedule.as_ref().filter(|_| self.started_at.is_none()).map(|it| it.due)
    }

    /// Starts the task if that is due. Gives the reason to vacate a job that has crossed its limit.
    pub fn enforce(
        &mut self,
        header: &Header,
        job: &mut JobProcesses,
        tasks: &mut Tasks,
        journal: &mut Journal,
    ) -> Option<String> {
        if journal.life().is_suspended() {
            journal.tolerate(tasks.cancel(TaskKind::MeasureDisk));
            return None;
        }
        let now = clock::now();
        let is_due = self.deadline().is_some_and(|due| now >= due);
        if let Some(schedule) = self.schedule.as_mut().filter(|_| is_due) {
            schedule.advance(now);
            let cpu_time = job.cgroup.get().and_then(|cgroup| cgroup.cpu_time());
            // A job that has not run has written nothing, but a limit takes nothing on trust.
            let has_slept = cpu_time.is_some() && cpu_time == self.cpu_time;
            if !(has_slept && self.is_steady) || schedule.pace == Pace::Limit {
                (self.cpu_time, self.is_steady) = (cpu_time, false);
                let task = tasks::measurement(header, job.cgroup.get());
                match tasks.start(TaskKind::MeasureDisk, task, now) {
                    Ok(pid) => self.task_started(pid, job, now),
                    Err(error) => self.warn(error, journal),
                }
            }
        }
        // A job that has just ended by itself keeps that end, and gets its outputs back.
        let is_running =
            journal.life().staging_task().is_none_or(|kind| kind == TaskKind::CopyInputs)
                && (journal.life().main_is_alive() || job.cgroup.is_populated());
        let (used, limit) = self.excess.take().filter(|_| is_running).zip(self.limit)?;
        Some(format!("the job's files took {used}, which is more than --disk {limit}"))
    }

    fn task_started(&mut self, pid: Pid, job: &mut JobProcesses, now: Moment) {
        job.strays.task_started(pid);
        self.started_at = Some(now);
        self.tasks.push_front(pid);
        self.tasks.truncate(REMEMBERED_TASKS);
    }

    pub fn take_result(&mut self, used: Size, journal: &mut Journal) {
        let usage = journal.usage_mut();
        self.is_steady = usage.disk_bytes.replace(used) == Some(used);
        usage.disk_peak_bytes = usage.disk_peak_bytes.max(Some(used));
        if !self.is_steady {
            journal.announce();
        }
        // A new keeper then knows the peak to within an eighth, and the spool grows very slowly.
        if used.0 > self.stored_peak.0.saturating_add(self.stored_peak.0 / 8) {
            self.stored_peak = used;
            journal.end_deferral();
        }
        self.excess = self.limit.is_some_and(|limit| used > limit).then_some(used);
    }

    pub fn task_ended(&mut self, end: TaskEnd, journal: &mut Journal) {
        let now = clock::now();
        if let (Some(schedule), Some(started_at)) = (&mut self.schedule, self.started_at.take()) {
            schedule.allow_for(now - started_at, now);
        }
        // After a kill, the next one makes up for it.
        let was_killed = matches!(end, TaskEnd::Killed { signal: Signal::KILL, .. });
        if let Some(why) = task_failure(end).filter(|_| !was_killed) {
            self.warn(why, journal);
        }
    }

    /// Only once, as the same would come at every try.
    fn warn(&mut self, trouble: impl std::fmt::Display, journal: &mut Journal) {
        if !std::mem::replace(&mut self.has_warned, true) {
            journal.warn(trouble);
        }
    }

    /// Takes the measuring tasks out of what a watcher saw. That of an earlier keeper died with it,
    /// and is known only by its name.
    pub fn leave_out_tasks(&self, findings: &mut Findings) {
        let is_task = |Death { process, signal, .. }: &Death| {
            let is_named_so = process.command.as_deref() == tasks::PROCESS_NAME.to_str().ok();
            self.tasks.contains(&Pid::from_raw(process.pid))
                || (self.schedule.is_some() && is_named_so && *signal == Some(Signal::KILL))
        };
        findings.crashes.retain(|death| !is_task(death));
        findings.failures.retain(|death| !is_task(death));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::keeper::process::tests::at;

    /// How many measurements of this length a day has.
    fn in_a_day(pace: Pace, took: Span) -> usize {
        let mut schedule = Schedule::new(pace, at(0));
        let measure = || {
            let now = schedule.due;
            schedule.advance(now);
            schedule.allow_for(took, now + took);
            (now < at(86_400_000)).then_some(())
        };
        std::iter::from_fn(measure).count()
    }

    #[test]
    fn only_a_job_that_needs_it_is_measured_often_and_a_large_tree_less_so() {
        assert_eq!(in_a_day(Pace::Limit, Span::ZERO), 86_400 / 3 - 1);
        assert_eq!(in_a_day(Pace::Often, Span::from_secs(10)), 86_400 / 50);
        assert!((144..160).contains(&in_a_day(Pace::EverMoreRarely, Span::ZERO)));
        assert!(in_a_day(Pace::EverMoreRarely, Span::from_secs(60)) <= 15);
    }
}
