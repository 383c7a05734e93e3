//! What an attempt is told, and what it asks for.

use std::time::Duration;

use nix::unistd::Pid;
use tokio::sync::oneshot;

use crate::error::{Error, Result};
use crate::job::{Cause, Event, Outcome, Stop};
use crate::keeper::Resumption;
use crate::keeper::client::KeeperStatus;
use crate::keeper::protocol::Message;
use crate::lifecycle::AttemptRules;
use crate::store::spool::Replay;

/// Where the answer to a call goes. It is dropped if the attempt ends first.
pub type ReplySender = oneshot::Sender<Result<()>>;

#[derive(Debug)]
pub enum Input {
    /// The new process is connected, and waits to be told what to do.
    Forked(Result<Pid>),
    LookedUp(KeeperStatus, Result<Option<Replay>>),
    LookupFailed(Error),
    /// From the keeper; `None` once it has hung up. With the spool, if the follower needs that.
    Heard(Option<Message>, Option<Replay>),
    /// The job cannot be launched, now or later.
    CannotStart(Error),
    /// The job cannot be launched now, through no fault of its own.
    NodeFault(Error),
    /// The keeper owes an answer. If it `was_killed` for that, it hangs up next.
    Silent {
        fault: String,
        was_killed: bool,
    },
    /// Whether the job that has no keeper is gone.
    Killed(Result<bool>),
    Woken,
}

#[derive(Debug, PartialEq)]
pub enum Effect {
    /// Store the claim. Meanwhile fork a keeper, and move it to a scope if jobs have them. Answered
    /// with [`Input::Forked`] once all that is done.
    ForkToStart(AttemptRules),
    /// Answered with [`Input::Forked`].
    ForkToReplace,
    /// Tell the new keeper to start the job.
    Launch(Pid, AttemptRules),
    /// Tell the new keeper to take the job over.
    Resume(Resumption),
    /// Answered at once with [`Input::LookedUp`] or [`Input::LookupFailed`].
    FindKeeper,
    /// Remove the spool, which has no header, and what its keeper had made.
    DiscardUnstarted,
    /// Answered with [`Input::Woken`].
    Wait(Duration),
    /// The state may have changed, and these events are new.
    Changed(Vec<Event>),
    /// A keeper that did not start the job for this agent now takes calls.
    NewKeeper,
    /// The keeper wants the watcher's last findings.
    Drain,
    /// The keeper wants to know which of the job's processes live.
    ListProcesses,
    /// No keeper is to be had, so kill the job. Answered at once with [`Input::Killed`].
    KillJob,
    /// For the log, and for those who wait for the job.
    Trouble(String),
    End(End),
}

#[derive(Debug, PartialEq)]
pub enum End {
    /// A keeper saw the job to its end.
    Finished,
    /// It was stopped before a keeper was told to start it.
    Cancelled(Stop),
    CannotStart(Error),
    /// It got no process, and neither would another job. It waits again, with the same attempt.
    NodeFault(Error),
    /// The agent killed it, as no keeper was to be had.
    Killed(Stop),
    /// The queue has ended its wait, for this reason.
    Dropped(Outcome, String),
    /// Nobody can tell how it ended, for this reason.
    Lost(String),
    /// A newer release wrote its spool, so this one cannot follow it, and must not touch it.
    FromNewerRelease(Error),
}

/// What [`End::Cancelled`] records: a stop that needed no signal.
pub fn stop_before_start(cause: Cause, reason: String) -> Stop {
    Stop { cause, signals: Vec::new(), escalated: false, reason, grace_cut_by: None }
}
