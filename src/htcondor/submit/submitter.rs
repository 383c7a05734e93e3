//! What a submit file gets from the process that submits it.

use std::path::PathBuf;
use std::sync::Arc;

use jiff::ZonedDateTime;

use super::PathKind;
use crate::error::Result;
use crate::htcondor::config::Source;
use crate::job::OsText;

/// Where and when a file is submitted.
pub struct Submitter {
    /// Absolute.
    pub directory: PathBuf,
    /// `NAME=value` entries.
    pub environment: Vec<OsText>,
    pub now: ZonedDateTime,
}

/// Where `queue from` and `queue matching` get their items. Tests and fuzzers supply one that
/// touches no file and runs no command.
pub trait ItemSource {
    fn read(&self, file: &str) -> Result<Arc<Source>>;
    fn output_of(&self, command: &[String]) -> Result<Arc<Source>>;
    /// The paths that fit a pattern of the shell's kind, in order.
    fn matching(&self, pattern: &str, wanted: PathKind) -> Result<Vec<String>>;
}
