use super::name::ProcessName;
use crate::job::Moment;

/// A thread, and the process that it is part of.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ThreadIds {
    pub tid: i32,
    pub pid: i32,
}

impl ThreadIds {
    pub fn is_main(self) -> bool {
        self.tid == self.pid
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Change {
    /// For a new thread, and under `CLONE_PARENT`, `parent` is the parent of the caller of `clone`.
    Forked {
        parent: ThreadIds,
    },
    Exec,
    Renamed(ProcessName),
    /// With a status as `wait(2)` gives it.
    Exited(i32),
}

#[derive(Debug, Clone, Copy)]
pub struct ProcessEvent {
    /// On the [`EventClock`](super::EventClock).
    pub at: Moment,
    pub thread: ThreadIds,
    pub change: Change,
}
