//! The exit statuses that are jobpen's own, and not a job's.

pub use crate::run::JOBPEN_FAILED;

/// The command line was wrong.
pub const USAGE_ERROR: u8 = 2;
