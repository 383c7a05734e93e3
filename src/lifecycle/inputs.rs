//! What the life cycle is told, and what it asks for in return.

use serde::{Deserialize, Serialize};

use super::task::{TaskEnd, TaskKind};
use crate::job::{
    Cause, EventKind, Exit, OutOfMemory, Process, Signal, Span, StartFailure, StuckProcess,
    Suspender,
};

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
    /// Answers it too, if the signal did not reach every process. `is_sent` if it reached any.
    PartlySignaled {
        is_sent: bool,
        missed_main: bool,
        refused: Vec<Process>,
    },
    /// A process died of a SIGKILL that jobpen did not send.
    KilledByOther(Process),
    /// `None` if its status is unknown.
    MainExited(Option<Exit>),
    /// Answers [`Action::ListLeftovers`].
    Leftovers(Vec<Process>),
    /// Answers [`Action::ListStuck`].
    Stuck(Vec<StuckProcess>),
    /// The job is over but for something that jobpen cannot end or remove.
    Blocked {
        reason: String,
        by: Vec<StuckProcess>,
    },
    OutOfMemory(OutOfMemory),
    /// The job has no process, and [`super::Lifecycle::needs_staging`]. Its main process had this pid.
    Idle {
        main: Option<i32>,
    },
    /// This task is to run after the job's last process, and before the job is finished. Such
    /// tasks run one at a time, in the order of these inputs.
    CleanupNeeded(TaskKind),
    /// No process is left. Send it after [`Input::MainExited`]. A new keeper sends it again, which
    /// starts the unfinished clean-up again.
    Emptied,
    TaskStarted {
        kind: TaskKind,
        pid: i32,
        activity: String,
    },
    /// A task that could not be started ends too.
    TaskEnded {
        kind: TaskKind,
        end: TaskEnd,
    },
    /// The deadline has come.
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
    /// Answer with [`Input::TaskEnded`], sooner or later.
    StartTask(TaskKind),
    /// Kill it. It still ends with [`Input::TaskEnded`].
    CancelTask(TaskKind),
    /// Start the command, after its prolog, its inputs or a checkpoint.
    Spawn,
    Report(EventKind, String),
}

/// Why an order was not carried out. Only [`Order::Suspend`] is ever refused.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("it is being stopped, and suspending it would use up its grace")]
    Stopping,
    #[error("its command has ended already, and its files are being copied")]
    Copying,
    #[error("it has finished")]
    Finished,
}
