//! What the life cycle remembers. Spools store this, so fields are only ever added.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::Rules;
use crate::job::{
    Cause, Exit, Moment, OutOfMemory, Phase, Process, Signal, Span, StartFailure, Stop,
    StuckProcess, Suspender,
};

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
        patience: Option<Moment>,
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
pub(super) enum Main {
    #[default]
    Alive,
    Ended(Exit),
    /// It ended, and nobody saw how.
    Lost,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Lifecycle {
    pub(super) stage: Stage,
    pub(super) began: Moment,
    /// Whether the command itself got to run.
    pub(super) started: bool,
    pub(super) main: Main,
    pub(super) reason: String,
    #[serde(rename = "holds", skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) suspended_by: BTreeSet<Suspender>,
    #[serde(rename = "held_since", skip_serializing_if = "Option::is_none")]
    pub(super) suspended_since: Option<Moment>,
    /// The length of the suspensions that have ended.
    #[serde(rename = "held_before")]
    pub(super) suspended_before: Span,
    /// The running time at which to look for leftovers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) linger_until: Option<Span>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) stop: Option<Stop>,
    /// The last of our signals that the main process lived to get.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) main_got: Option<Signal>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) leftovers: Vec<Process>,
    pub(super) leftovers_omitted: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) stuck: Option<Vec<StuckProcess>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) out_of_memory: Option<OutOfMemory>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) start_failure: Option<StartFailure>,
}

impl Lifecycle {
    /// A job whose first process is created at `now`.
    pub fn new(now: Moment) -> Self {
        Self { began: now, reason: "starting".into(), ..Self::default() }
    }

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

    pub fn suspended_by(&self) -> &BTreeSet<Suspender> {
        &self.suspended_by
    }

    pub fn stop(&self) -> Option<&Stop> {
        self.stop.as_ref()
    }

    /// Why the job is retiring or being stopped.
    pub fn cause(&self) -> Option<Cause> {
        match &self.stage {
            Stage::Retiring(retirement) => Some(retirement.cause),
            _ => self.stop.as_ref().map(|stop| stop.cause),
        }
    }

    pub fn has_started(&self) -> bool {
        self.started
    }

    pub fn main_is_alive(&self) -> bool {
        self.main == Main::Alive
    }

    /// Whether the main process had ended before the first signal of a stop.
    pub fn main_missed_the_stop(&self) -> bool {
        !self.main_is_alive() && self.main_got.is_none()
    }

    pub fn is_out_of_memory(&self) -> bool {
        self.out_of_memory.is_some()
    }

    pub fn is_stuck(&self) -> bool {
        self.stuck.is_some() && self.phase() != Phase::Finished
    }

    /// The ladder's step that is due and not yet sent.
    pub fn unsent_signal(&self, rules: &Rules) -> Option<Signal> {
        match self.stage {
            Stage::Vacating { step, until: None, .. } => {
                rules.ladder.steps().get(step).map(|step| step.signal.signal())
            }
            _ => None,
        }
    }

    pub fn wall_time(&self, now: Moment) -> Span {
        match self.stage {
            Stage::Finished { at } => at - self.began,
            _ => now - self.began,
        }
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

    /// When the next [`super::Input::Tick`] is due.
    pub fn deadline(&self, rules: &Rules) -> Option<Moment> {
        let retirement = match &self.stage {
            Stage::Running => None,
            Stage::Retiring(retirement) => Some(retirement.after),
            Stage::Vacating { until, .. } => return *until,
            Stage::Killing { patience } => return *patience,
            Stage::Finished { .. } => return None,
        };
        let limits = [rules.time_limit, retirement, self.linger_until];
        self.after_running(limits.into_iter().flatten().min())
    }
}
