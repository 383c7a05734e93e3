//! What is said on a keeper's socket: one JSON object a line. A new agent talks to the keepers of
//! older releases, so messages and fields are only ever added.
//!
//! The keeper opens with an entry, which carries its version and the job's whole state, and sends
//! every later entry to everyone who is connected.

use serde::{Deserialize, Serialize};

use crate::job::{
    Cause, Coverage, EventKind, Exit, Findings, GpuUse, JobAction, Signal, Suspender,
};
use crate::lifecycle::Order;
use crate::linux::procs::ProcessId;
use crate::store::spool::{Entry, Header};

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Request {
    /// Answered when the job is frozen, thawed, or has had its first signal; others at once.
    Order(Order),
    /// Answered when the signal has been sent.
    Signal { signal: Signal, main_only: bool, reason: String },
    /// Push a suspended job's memory out. Answered when that is over.
    Reclaim,
    /// Adds an event that only the sender knows of.
    Note { event: EventKind, reason: String },
    /// The sender watches this job's processes from now on.
    Watch,
    /// `last` answers [`Message::Drain`].
    Findings { findings: Findings, coverage: Coverage, last: bool },
    /// The sender saw a process of the job outside its cgroup, or is meeting a new keeper.
    /// `suspects` are processes of the job, though they may be no descendants of this keeper.
    FindStrays { suspects: Vec<ProcessId> },
    /// Answers [`Message::ListProcesses`]. The job has made these `sessions`.
    Processes { living: Vec<ProcessId>, sessions: Vec<i32> },
    /// The sender reaped the main process, whose own keeper had died.
    MainExited(Exit),
    /// The attempt's totals so far. Only a job with GPUs gets it, which no earlier release has.
    GpuUse(GpuUse),
    /// The job's last entry is safe with the sender.
    Stored,
}

impl Request {
    /// What to ask of a keeper, in order, when the user `who` does `action`.
    pub fn for_action(action: JobAction, who: &str, suspender: Suspender) -> Vec<Self> {
        let (cause, reason) = (Cause::Operator, action.reason(who));
        match action {
            JobAction::Suspend { reclaim } => {
                let suspend = Self::Order(Order::Suspend { suspender, reason });
                [suspend].into_iter().chain(reclaim.then_some(Self::Reclaim)).collect()
            }
            JobAction::Continue => vec![Self::Order(Order::Continue { suspender, reason })],
            JobAction::Vacate | JobAction::Hold | JobAction::Requeue => {
                vec![Self::Order(Order::Vacate { cause, reason })]
            }
            JobAction::Release => Vec::new(),
            JobAction::Kill => vec![Self::Order(Order::Kill { cause, reason })],
            JobAction::Signal(signal) => vec![Self::Signal { signal, main_only: false, reason }],
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Call {
    /// A call with no id gets no reply.
    pub id: Option<u64>,
    pub request: Request,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Message {
    /// Goes to whoever starts a job, before any entry, in case the spool cannot be written.
    Header(Box<Header>),
    Entry(Box<Entry>),
    /// From a child of the fork server, which then waits for its work.
    Forked {
        pid: i32,
    },
    Reply {
        id: u64,
        error: Option<String>,
    },
    /// The job has no processes left: the watcher is to send what it still has.
    Drain,
    /// From a keeper that took over, to whoever started it: it finds no process of the job.
    ListProcesses,
    /// The keeper did not take the job on: another has it, or `error` happened.
    Declined {
        error: Option<String>,
    },
}
