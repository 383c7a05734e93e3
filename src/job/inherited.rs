use serde::{Deserialize, Serialize};

/// What an agent's job inherits from the process that submitted it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct InheritedLimits {
    /// Soft and hard, in the order of `/proc/PID/limits`.
    pub rlimits: Vec<(u64, u64)>,
    pub nice: i32,
}
