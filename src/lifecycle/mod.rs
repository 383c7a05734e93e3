//! A job's life cycle, as a pure state machine: `(state, input, now) -> (state, actions)`.
//!
//! The keeper drives it with the kernel, and tests and `policy simulate` with a virtual clock.
//! A driver carries out each [`Action`], answers those that ask for an [`Input`], and sends
//! [`Input::Tick`] at [`Lifecycle::deadline`].

mod state;
#[cfg(test)]
mod tests;
mod transitions;
mod verdict;

use serde::{Deserialize, Serialize};

use crate::job::{
    Cause, EventKind, Exit, JobSpec, Ladder, OnMainExit, OutOfMemory, Process, Signal, Span,
    StartFailure, StuckProcess, Suspender,
};

pub use state::Lifecycle;

/// How long processes that outlive the main one have to end by themselves.
pub const LINGER: Span = Span::from_millis(200);

/// What is fixed for the whole of a job's life.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Rules {
    /// The main process's name, for reasons.
    pub program: String,
    pub ladder: Ladder,
    /// `MachineMaxVacateTime`.
    pub grace_cap: Option<Span>,
    pub on_main_exit: OnMainExit,
    pub time_limit: Option<Span>,
    pub killing_timeout: Span,
}

impl Rules {
    pub const DEFAULT_KILLING_TIMEOUT: Span = Span::from_secs(30);

    pub fn new(spec: &JobSpec, ladder: Ladder) -> Self {
        Self {
            program: spec.program(),
            ladder,
            grace_cap: None,
            on_main_exit: spec.on_main_exit,
            time_limit: spec.time_limit,
            killing_timeout: Self::DEFAULT_KILLING_TIMEOUT,
        }
    }

    /// The longest that a job takes from its first signal to `cgroup.kill`.
    pub fn grace(&self) -> Span {
        self.ladder.total().min(self.grace_cap.unwrap_or(Span::MAX))
    }
}

/// Something that an operator, policy or the job's caller asks for. Each is harmless to repeat.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "order", rename_all = "kebab-case")]
pub enum Order {
    #[serde(rename = "hold")]
    Suspend {
        #[serde(rename = "holder")]
        suspender: Suspender,
        reason: String,
    },
    /// Lifts the suspension by `suspender`, and no other.
    #[serde(rename = "release")]
    Continue {
        #[serde(rename = "holder")]
        suspender: Suspender,
        reason: String,
    },
    /// Stop the job once it has run for `after` in all. Replaces an earlier retirement.
    /// `no_grace` names what denies the job its grace, if something does.
    Retire {
        cause: Cause,
        reason: String,
        after: Span,
        no_grace: Option<String>,
    },
    /// Calls off a retirement.
    Reprieve {
        reason: String,
    },
    Vacate {
        cause: Cause,
        reason: String,
    },
    Kill {
        cause: Cause,
        reason: String,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub enum Input {
    Order(Order),
    /// The command is running.
    Started,
    StartFailed(StartFailure),
    /// Answers [`Action::Signal`]. Grace counts from here.
    Signaled,
    /// `None` if nobody saw how.
    MainExited(Option<Exit>),
    /// Answers [`Action::ListLeftovers`].
    Leftovers(Vec<Process>),
    /// Answers [`Action::ListStuck`].
    Stuck(Vec<StuckProcess>),
    OutOfMemory(OutOfMemory),
    /// No process is left. Send it after [`Input::MainExited`].
    Emptied,
    Tick,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Action {
    Freeze,
    Thaw,
    /// Send a step of the ladder, and leave the job thawed.
    Signal(Signal),
    /// Kill every process, frozen or not, until none is left.
    Kill,
    ListLeftovers,
    ListStuck,
    Report(EventKind, String),
}

/// Why an order was not carried out. Only [`Order::Suspend`] is ever refused.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("it is being stopped, and suspending it would use up its grace")]
    Stopping,
    #[error("it has finished")]
    Finished,
}
