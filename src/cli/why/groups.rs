//! Sorts the jobs of a batch into groups by what has become of them.

use std::collections::BTreeMap;

use super::attempts::ending;
use super::phrases::lacks_dependency;
use crate::job::{Outcome, Phase, Record};

/// In the order in which groups are told.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    Succeeded,
    /// With the exit code or the signal's number, if the main process ended by itself.
    Failed(Outcome, Option<i32>),
    /// By `--fail-on-crash`.
    Crashed,
    /// Its command succeeded, and its outputs did not all come back.
    TransferFailed,
    Withdrawn,
    DependencyFailed,
    Stuck,
    /// A fault holds it.
    Faulted,
    Held,
    Suspended,
    Running,
    Pending,
}

impl Fate {
    fn of(job: &Record) -> Self {
        let outcome = match job.phase {
            _ if job.stuck => return Self::Stuck,
            Phase::Finished => job.outcome.unwrap_or(Outcome::Lost),
            Phase::Pending => return Self::Pending,
            Phase::Held if job.hold.as_ref().is_some_and(|it| it.code.is_fault()) => {
                return Self::Faulted;
            }
            Phase::Held => return Self::Held,
            _ if !job.suspended_by.is_empty() => return Self::Suspended,
            _ => return Self::Running,
        };
        match outcome {
            _ if job.has_succeeded() => Self::Succeeded,
            Outcome::Exited if job.exit_code == Some(job.success_exit_code) => {
                if job.transfer_failure.is_some() { Self::TransferFailed } else { Self::Crashed }
            }
            Outcome::Exited => Self::Failed(outcome, job.exit_code.map(i32::from)),
            Outcome::Signaled => Self::Failed(outcome, job.signal.map(|signal| signal.number())),
            Outcome::NotStarted if lacks_dependency(job) => Self::DependencyFailed,
            Outcome::NotStarted if job.start_failure.is_none() => Self::Withdrawn,
            _ => Self::Failed(outcome, None),
        }
    }

    /// The word in JSON.
    pub fn word(self) -> &'static str {
        match self {
            Self::Succeeded => "succeeded",
            Self::Failed(outcome, _) => outcome.word(),
            Self::Crashed => "crashed",
            Self::TransferFailed => "transfer-failed",
            Self::Withdrawn => "withdrawn",
            Self::DependencyFailed => "dependency-failed",
            Self::Stuck => "stuck",
            Self::Faulted => "held-by-fault",
            Self::Held => "held",
            Self::Suspended => "suspended",
            Self::Running => "running",
            Self::Pending => "pending",
        }
    }

    /// Whether the job has finished without success.
    pub fn is_failure(self) -> bool {
        matches!(
            self,
            Self::Failed(..)
                | Self::Crashed
                | Self::TransferFailed
                | Self::Withdrawn
                | Self::DependencyFailed
        )
    }

    /// Whether the job needs nobody's attention.
    pub fn is_ordinary(self) -> bool {
        matches!(self, Self::Succeeded | Self::Running | Self::Pending)
    }
}

pub struct Group<'a> {
    pub fate: Fate,
    pub first: &'a Record,
    pub jobs: Vec<&'a Record>,
}

impl Group<'_> {
    /// As in "3 ran out of memory".
    pub fn phrase(&self) -> String {
        let number = self.jobs.len();
        let (is, was) = if number == 1 { ("is", "was") } else { ("are", "were") };
        let did = match self.fate {
            Fate::Succeeded => "succeeded".into(),
            Fate::Failed(Outcome::Exited, Some(code)) => format!("failed with exit code {code}"),
            Fate::Failed(outcome, _) => ending(outcome, None, self.first.signal, number),
            Fate::Crashed => "failed as a process crashed".into(),
            Fate::TransferFailed => "failed as outputs did not come back".into(),
            Fate::Withdrawn => format!("{was} withdrawn from the queue"),
            Fate::DependencyFailed => "never started, as a dependency failed".into(),
            Fate::Faulted => format!("{is} held by a fault"),
            Fate::Stuck | Fate::Held | Fate::Suspended | Fate::Running | Fate::Pending => {
                format!("{is} {}", self.fate.word())
            }
        };
        format!("{number} {did}")
    }
}

pub fn groups(jobs: &[Record]) -> Vec<Group<'_>> {
    let mut groups = BTreeMap::new();
    for job in jobs {
        let fate = Fate::of(job);
        groups.entry(fate).or_insert(Group { fate, first: job, jobs: Vec::new() }).jobs.push(job);
    }
    groups.into_values().collect()
}
