//! What the life cycle remembers. Spools store this, so fields are only ever added, with
//! defaults, and its enums never get a new variant.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::rules::AttemptRules;
use super::staging::Staging;
use super::task::{TaskKind, known_kinds};
use crate::job::{
    Cause, Exit, Moment, OutOfMemory, Phase, Process, Signal, Span, StartFailure, Stop,
    StuckProcess, Suspender, is_default,
};

/// How many tasks' pids are remembered. A crash watcher reports a death some time after it.
const MAX_TASK_PIDS: usize = 4;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Stage {
    #[default]
    Running,
    Retiring(Retirement),
    Vacating {
        step: usize,
        /// `None` while the step's signal is on its way.
        until: Option<Moment>,
        /// When the first signal arrived.
        since: Option<Moment>,
    },
    Killing {
        /// When to call the job stuck; `None` once that is done.
        #[serde(rename = "patience")]
        stuck_at: Option<Moment>,
    },
    Finished {
        at: Moment,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Retirement {
    pub cause: Cause,
    pub reason: String,
    pub after: Span,
    pub no_grace: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum MainStatus {
    #[default]
    Alive,
    Ended(Exit),
    /// It ended, and its status is unknown.
    Lost,
}

impl MainStatus {
    pub fn exit(self) -> Option<Exit> {
        match self {
            Self::Ended(exit) => Some(exit),
            Self::Alive | Self::Lost => None,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct LifecycleState {
    pub stage: Stage,
    pub began: Moment,
    /// Whether the command itself got to run.
    pub started: bool,
    pub main: MainStatus,
    pub reason: String,
    #[serde(rename = "holds", skip_serializing_if = "BTreeSet::is_empty")]
    pub suspended_by: BTreeSet<Suspender>,
    #[serde(rename = "held_since", skip_serializing_if = "Option::is_none")]
    pub suspended_since: Option<Moment>,
    /// The length of the suspensions that have ended.
    #[serde(rename = "held_before")]
    pub suspended_before: Span,
    /// The running time at which to look for leftovers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub linger_until: Option<Span>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop: Option<Stop>,
    /// The last signal of a stop that was sent while the main process lived.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub main_got: Option<Signal>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub leftovers: Vec<Process>,
    pub leftovers_omitted: u64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub not_signaled: Vec<Process>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub killed_from_inside: Vec<Process>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stuck: Option<Vec<StuckProcess>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub out_of_memory: Option<OutOfMemory>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_failure: Option<StartFailure>,
    /// When the job's last process ended. Set only during the clean-up, which keeps the stage
    /// that came before it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub emptied_at: Option<Moment>,
    /// The clean-up tasks that have yet to end, in order.
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "known_kinds")]
    pub cleanup: Vec<TaskKind>,
    /// How often this keeper has started the present task again, as somebody killed it.
    #[serde(skip)]
    pub task_restarts: u8,
    /// The processes of the latest tasks.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub task_pids: Vec<i32>,
    #[serde(skip_serializing_if = "is_default")]
    pub staging: Staging,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hook_failure: Option<String>,
}

impl LifecycleState {
    pub fn phase(&self) -> Phase {
        match self.stage {
            Stage::Running if !self.started => Phase::Starting,
            Stage::Running => Phase::Running,
            Stage::Retiring(_) => Phase::Retiring,
            Stage::Vacating { .. } => Phase::Vacating,
            Stage::Killing { .. } => Phase::Killing,
            Stage::Finished { .. } => Phase::Finished,
        }
    }

    /// When the job's last process ended.
    pub fn ended_at(&self) -> Option<Moment> {
        match self.stage {
            Stage::Finished { at } => Some(at),
            _ => self.emptied_at,
        }
    }

    pub fn has_stop_begun(&self) -> bool {
        !matches!(self.stage, Stage::Running | Stage::Retiring(_)) || self.emptied_at.is_some()
    }

    pub fn is_stopping(&self) -> bool {
        self.has_stop_begun() || self.staging.are_last
    }

    pub fn main_is_alive(&self) -> bool {
        self.main == MainStatus::Alive
    }

    pub fn remember_task(&mut self, pid: i32) {
        self.task_pids.insert(0, pid);
        self.task_pids.truncate(MAX_TASK_PIDS);
    }

    pub fn lift_all_suspensions(&mut self, now: Moment) {
        self.suspended_before = self.suspended_time(now);
        self.suspended_since = None;
        self.suspended_by.clear();
    }

    pub fn is_stuck(&self) -> bool {
        self.stuck.is_some() && self.ended_at().is_none()
    }

    pub fn unsent_signal(&self, rules: &AttemptRules) -> Option<Signal> {
        match self.stage {
            Stage::Vacating { step, until: None, .. } if self.emptied_at.is_none() => {
                rules.ladder.steps().get(step).map(|step| step.signal.signal())
            }
            _ => None,
        }
    }

    pub fn wall_time(&self, now: Moment) -> Span {
        self.ended_at().unwrap_or(now) - self.began
    }

    pub fn suspended_time(&self, now: Moment) -> Span {
        self.suspended_before + self.suspended_since.map_or(Span::ZERO, |since| now - since)
    }

    pub fn running_time(&self, now: Moment) -> Span {
        self.wall_time(now) - self.suspended_time(now)
    }

    /// When the job will have run for `span`. Never, while it is suspended.
    fn after_running(&self, span: Option<Span>) -> Option<Moment> {
        span.filter(|_| self.suspended_by.is_empty())
            .map(|span| self.began + self.suspended_before + span)
    }

    /// The running time at which the time limit runs out.
    pub fn time_limit(&self, rules: &AttemptRules) -> Option<Span> {
        let limits_each_run = rules.copies.as_ref().is_some_and(|it| it.limits_each_run);
        let is_paused = self.staging.are_last || (limits_each_run && !self.staging.due.is_empty());
        rules.time_limit.filter(|_| !is_paused).map(|limit| self.staging.limit_from + limit)
    }

    /// Why jobpen stopped the job, unless its main process ended first.
    pub fn early_stop(&self) -> Option<&Stop> {
        self.stop
            .as_ref()
            .filter(|it| it.cause != Cause::MainExited || self.out_of_memory.is_some())
    }

    pub fn deadline(&self, rules: &AttemptRules) -> Option<Moment> {
        let retirement = match &self.stage {
            _ if self.emptied_at.is_some() || self.staging.outlast_deadlines() => return None,
            _ if self.staging.is_in_prolog() => return None,
            Stage::Running => None,
            Stage::Retiring(retirement) => Some(retirement.after),
            Stage::Vacating { until, .. } => return *until,
            Stage::Killing { stuck_at } => return *stuck_at,
            Stage::Finished { .. } => return None,
        };
        let limits = [self.time_limit(rules), retirement, self.linger_until];
        self.after_running(limits.into_iter().flatten().min())
    }
}
