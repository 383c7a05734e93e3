//! The exit statuses that are jobpen's own, and not a job's.

/// The command line was wrong.
pub const USAGE_ERROR: u8 = 2;

/// The status of `run` and `wait` when jobpen itself fails. Any lower one may be a job's own.
pub const JOBPEN_FAILED: u8 = 125;
