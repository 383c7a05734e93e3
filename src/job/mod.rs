//! The values that describe a job. No I/O happens here.

mod action;
mod environment;
mod event;
mod id;
mod inherited;
mod ladder;
mod limits;
mod record;
mod resources;
mod signal;
mod size;
mod spec;
mod text;
mod time;

pub use action::JobAction;
pub use environment::{current_environment, set_variable, variable};
pub use event::{Event, EventKind};
pub use id::{JobId, JobName};
pub use inherited::InheritedLimits;
pub use ladder::Ladder;
pub use limits::{CpuList, Cpus, Limit, Limits};
pub use record::{
    Cause, Coverage, Death, Exit, Findings, OomScope, OutOfMemory, Outcome, Phase, Process, Record,
    StartFailure, StartStep, Stop, StuckProcess, Suspender, Usage,
};
pub use resources::*;
pub use signal::{Signal, StopSignal};
pub use size::Size;
pub use spec::{JobSpec, OnMainExit, OnMemoryHigh, Owner, SignalTo, Submission, program_name};
pub use text::{OsText, plain, shell_words};
pub use time::{Moment, Span};

use crate::error::{Error, ErrorKind};

/// A value that was refused. The text names the cause and the cure.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

impl From<Invalid> for Error {
    fn from(invalid: Invalid) -> Self {
        Self::of(ErrorKind::Invalid, invalid)
    }
}

/// Stores a type as the text that its `Display` writes and its `FromStr` checks.
macro_rules! serde_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                to.collect_str(self)
            }
        }
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                let text = <String as serde::Deserialize>::deserialize(from)?;
                text.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}
use serde_as_text;

/// Declares an enum whose variants are single words in JSON and in text.
macro_rules! words {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $word:literal,)+ }) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize)]
        pub enum $name {
            $($(#[$doc])* #[serde(rename = $word)] $variant,)+
        }
        impl $name {
            pub fn word(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)+
                }
            }
        }
        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.word())
            }
        }
    };
}
use words;
