//! jobpen runs each job in a cgroup of its own. Its interfaces are the command line and the
//! Varlink API; this library exists for the `jobpen` program alone.

// These macros panic when the stream is full or closed.
#![deny(clippy::print_stdout, clippy::print_stderr)]

mod agent;
mod api;
mod cgroup;
mod classad;
mod cli;
mod clock;
mod config;
mod dirs;
mod error;
mod event_log;
#[cfg(fuzzing)]
pub mod fuzzing;
mod history;
mod job;
mod keeper;
mod kernel;
mod lifecycle;
mod node;
mod placement;
mod policy;
mod procs;
mod run;
mod spool;
mod submit_file;
#[allow(unsafe_code)]
mod sys;
mod users;
mod watch;
