//! An administrator's policy: its rules and settings, why a rule has its value, and the mistakes
//! in it. Pure: no clock, no I/O. The `queue` module applies a [`Policy`] to jobs.

pub mod attributes;
mod check;
pub mod explain;
mod facts;
mod job;
pub mod rules;
mod settings;
pub mod view;

pub use attributes::Needs;
pub use check::{Finding, Severity, check};
pub use explain::{Explainer, ValueTree, brief};
pub use facts::{JobReadings, Now, Readings, Status};
pub use job::{Job, parse_attribute};
pub use rules::{Knob, Policy, Rule, Rulebook, knob_names};
pub use settings::Settings;
