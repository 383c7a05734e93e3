//! What one expression may cost. Past a limit of evaluation, the value is `error`.

pub const MAX_TEXT_BYTES: usize = 1 << 20;
/// Levels of one expression's tree. A run of operators such as `a || b || c` is one level.
pub const MAX_NESTING: usize = 200;
/// Levels of an evaluation, through all the attributes that it follows.
pub const MAX_DEPTH: usize = 400;
/// A step is one node of a tree, or [`BYTES_PER_STEP`] of text.
pub const MAX_STEPS: u64 = 1_000_000;
/// The steps for the expressions of `TARGET`. They are counted separately, so that a costly
/// attribute of a job makes only that job's attributes `error`, and not the policy's.
pub const MAX_TARGET_STEPS: u64 = 5_000;
pub const BYTES_PER_STEP: usize = 16;
pub const MAX_STRING_BYTES: usize = 64 << 10;
pub const MAX_PATTERN_BYTES: usize = 16 << 10;
pub const MAX_BACKTRACKS: usize = 10_000;

/// A limit that an evaluation ran into.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Exceeded {
    #[error("the evaluation takes more than {MAX_STEPS} steps")]
    Steps,
    #[error("the job's own expressions take more than {MAX_TARGET_STEPS} steps")]
    TargetSteps,
    #[error("the evaluation goes more than {MAX_DEPTH} levels deep")]
    Depth,
    #[error("a string would have more than {MAX_STRING_BYTES} bytes")]
    String,
    #[error("a regular expression has more than {MAX_PATTERN_BYTES} bytes")]
    Pattern,
    #[error("a regular expression backtracks more than {MAX_BACKTRACKS} times")]
    Backtracks,
    #[error("a job's regular expression may not use look-around or back-references")]
    TargetPattern,
}
