//! The values that describe a job. No I/O happens here.

mod accounting;
mod action;
mod allocation;
mod attributes;
mod command_line;
mod dependency;
mod devices;
mod ending;
mod environment;
mod event;
mod file_patterns;
mod filter;
mod gpu_use;
mod hold;
mod hooks;
mod id;
mod inherited;
pub mod interactive;
mod interactive_client;
mod invalid;
mod ladder;
mod limits;
mod macros;
mod mounts;
mod newer_words;
mod obstacle;
mod own_limits;
mod own_rules;
pub mod privacy;
mod process;
mod record;
mod requests;
mod resources;
mod series;
mod signal;
mod size;
mod spec;
mod standing;
mod status;
mod streams;
mod text;
mod text_list;
mod time;
mod transfer;
mod usage;
pub mod variables;

pub use accounting::{GroupBy, Totals};
pub use action::JobAction;
pub use allocation::{Allocation, Grant, ResourceUse};
pub use attributes::Attributes;
pub use command_line::CommandLine;
pub use dependency::{Dependency, JobRef};
pub use devices::{Device, DeviceId, Inventory};
pub use ending::{
    AttemptSummary, Cause, OomScope, OutOfMemory, Outcome, StartFailure, StartStep, Stop,
};
pub use environment::{current_environment, set_variable, variable};
pub use event::{Event, EventKind};
pub use file_patterns::{FilePatterns, JobFile};
pub use filter::JobFilter;
pub use gpu_use::GpuUse;
pub use hold::{Hold, HoldCode};
pub use hooks::{HookKind, Hooks};
pub use id::{JobId, JobName};
pub use inherited::InheritedLimits;
pub use interactive_client::InteractiveClient;
pub use invalid::Invalid;
pub use ladder::Ladder;
pub use limits::{CpuList, Cpus, Limit, Limits};
pub use mounts::PrivateMounts;
pub use newer_words::accepting_newer_words;
pub use obstacle::{Obstacle, ObstacleKind};
pub use own_limits::OwnLimits;
pub use own_rules::OwnRule;
pub use process::{Death, Exit, Findings, Process, Stray, StuckProcess};
pub use record::{Coverage, Phase, Record, Requests, Suspender};
pub use requests::{GPUS, ResourceRequests, check_resource_name};
pub use resources::*;
pub use series::{Points, Series};
pub use signal::{Signal, StopSignal};
pub use size::Size;
pub use spec::{JobSpec, OnMainExit, OnMemoryHigh, OnStray, Owner, SignalTo, program_name};
pub use standing::{PlannedStop, Standing, StopPurpose};
pub use status::{Status, is_settled};
pub use streams::{Stream, StreamRules, is_device};
pub use text::{OsText, is_separator, plain, shell_words, without_prefix};
pub use text_list::TextList;
pub use time::{Moment, Span};
pub use transfer::{CopiedFiles, CopyProgress, Copying, Remap, Transfer, WhenToTransfer};
pub use usage::Usage;

use macros::{open_words, serde_as_text, words};

/// For `skip_serializing_if`.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
