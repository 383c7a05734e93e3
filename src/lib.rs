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

use std::ffi::OsString;
use std::process::ExitCode;

/// Runs the `jobpen` program, and gives its exit status.
#[doc(hidden)]
pub fn main(arguments: &[OsString]) -> u8 {
    sys::signals::ignore_sigpipe();
    if sys::descriptors::fill_closed().is_err() {
        return cli::OUR_FAILURE;
    }
    let status = cli::main(arguments);
    // An `ExitCode` can only be compared.
    (0..=u8::MAX).find(|number| ExitCode::from(*number) == status).unwrap_or(1)
}
