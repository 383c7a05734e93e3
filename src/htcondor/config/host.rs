//! The facts about this machine that a configuration can refer to.

use std::collections::BTreeMap;

use crate::job::Size;

/// Environment variables, by name.
pub type Environment = BTreeMap<String, String>;

/// What a configuration can know about the machine that reads it.
#[derive(Debug, Clone, Default)]
pub struct Host {
    pub cpus: u32,
    pub memory: Size,
    pub name: String,
    pub environment: Environment,
    /// Decides where the default files are.
    pub is_root: bool,
    /// Unix time, for `time()` inside a macro function.
    pub now: i64,
}
