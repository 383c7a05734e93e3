/// The events that the kernel drops before they reach our queue.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct EventFilter {
    /// The forks and exits of these processes' children are dropped.
    pub muted_parents: Vec<i32>,
    /// If set, the execs of all other processes are dropped. An exec event names no parent, so
    /// `muted_parents` cannot cover it.
    pub execs_only_of: Option<Vec<i32>>,
}

impl EventFilter {
    /// The lengths up to which each list fits in one branch of a BPF program.
    pub const MAX_MUTED_PARENTS: usize = 32;
    pub const MAX_EXEC_PIDS: usize = 100;
}
