//! jobpen runs each job in a cgroup of its own. Its interfaces are the command line and the
//! Varlink API; this library exists for the `jobpen` program alone.

mod classad;
mod cli;
mod config;
mod error;
mod event_log;
mod job;
mod lifecycle;
mod node;
mod placement;
mod policy;
mod submit_file;
#[allow(unsafe_code)]
mod sys;
mod watch;

pub use cli::main;
