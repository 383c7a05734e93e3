//! The keeper: one process for each job, which owns its life cycle, its deadlines and every write
//! to its cgroup.

pub mod client;
pub mod fork_server;
mod launch;
mod process;
pub mod protocol;

pub use launch::{CallerState, CgroupPlace, Launch, Resumption, StartMode};
pub use process::{Handles, JobEnd, LET_GO_AFTER, PROCESS_NAME, release_streams, resume, start};
