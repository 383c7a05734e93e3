//! Tasks as the life cycle knows them. A task is slow work that a child of the keeper does.

use serde::de::IntoDeserializer;
use serde::de::value::{Error, StringDeserializer};
use serde::{Deserialize, Deserializer, Serialize};

use crate::job::{CopiedFiles, HookKind, Signal, Span};

/// How often a keeper starts a prolog, a copy or a clean-up again after a SIGKILL, such as the OOM
/// killer's.
pub(super) const MAX_RESTARTS: u8 = 2;

/// A job has at most one task of each kind at a time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum TaskKind {
    ReclaimMemory,
    /// The keeper runs it by itself, and the life cycle hears nothing of it.
    MeasureDisk,
    /// The last measurement, where no removal takes it.
    MeasureKeptScratch,
    RemovePrivateTmp,
    /// The attempt's directory under `EXECUTE`.
    RemoveDirectory,
    RemoveCheckpoint,
    Prolog,
    Epilog,
    /// Ends what a hook has left, when the hook's own task could not.
    ClearHook,
    CopyInputs,
    CopyOutputs,
    /// Only the standard output and error, of a job that was stopped.
    CopyStreams,
    SaveCheckpoint,
    /// What a stopped job with `ON_EXIT_OR_EVICT` hands to its next attempt.
    SaveEvicted,
}

impl TaskKind {
    pub fn hook(self) -> Option<HookKind> {
        match self {
            Self::Prolog => Some(HookKind::Prolog),
            Self::Epilog => Some(HookKind::Epilog),
            _ => None,
        }
    }

    /// `None` unless it copies the job's files.
    pub fn copies(self) -> Option<CopiedFiles> {
        match self {
            Self::CopyInputs => Some(CopiedFiles::Inputs),
            Self::CopyOutputs | Self::CopyStreams => Some(CopiedFiles::Outputs),
            Self::SaveCheckpoint | Self::SaveEvicted => Some(CopiedFiles::Checkpoint),
            _ => None,
        }
    }
}

/// An `activity` says what the task was doing, for events: "removing /tmp/jobpen-7-3f9a".
#[derive(Debug, Clone, PartialEq)]
pub enum TaskEnd {
    Succeeded,
    /// With a sentence that says what could not be done, and why.
    Failed(String),
    /// The keeper killed it, as its work was no longer wanted.
    Cancelled,
    /// Someone else killed it, or it crashed.
    Killed {
        activity: String,
        signal: Signal,
    },
    /// The keeper killed it when its time limit ran out.
    TimedOut {
        activity: String,
        limit: Span,
    },
}

/// Leaves out the kinds of later releases, which would make a whole spool entry unreadable.
pub(super) fn known_kinds<'de, D: Deserializer<'de>>(list: D) -> Result<Vec<TaskKind>, D::Error> {
    let known = |name: String| {
        let name: StringDeserializer<Error> = name.into_deserializer();
        TaskKind::deserialize(name).ok()
    };
    Ok(Vec::deserialize(list)?.into_iter().filter_map(known).collect())
}
