//! The keeper's own process.
//!
//! It is one thread in a poll loop. It sleeps until an event or a deadline, and never blocks on the
//! job: slow work is a task, in a child process. When a call fails it says so in an event and
//! carries on, so that the job stays contained.
//!
//! `begin` sets up the parts. `event_loop` waits for events and serves peers, and `supervisor`
//! carries out what the life cycle decides. Each other file is one part, which owns its state.

mod begin;
mod cgroup_setup;
mod client_watch;
mod disk_watch;
mod ending;
mod event_loop;
mod fencing;
mod final_check;
mod job_cgroup;
mod job_directory;
mod journal;
mod later_start;
mod limits;
mod main_process;
mod own_signals;
mod parent_run;
mod peers;
mod preparation;
mod private_mounts;
mod private_tmp;
mod processes;
mod removal;
mod reserve;
mod session;
mod signaller;
mod spawn;
mod strays;
mod streams;
mod supervisor;
mod tasks;
#[cfg(test)]
mod tests;
mod transfer;
mod waiters;
mod wrapper;

pub use begin::{Handles, resume, start};
pub use event_loop::JobEnd;
pub use streams::{RELEASE_STREAMS_AFTER, release_streams};
