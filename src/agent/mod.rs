//! The node agent: it admits jobs, applies policy, serves the API and keeps the history.
//!
//! It holds no job's deadline, and touches a job's cgroup only if no keeper is to be had. So it may
//! die at any point. Start with `main_loop`, which owns the parts and hands events from one to another.

mod access;
pub mod api;
mod attempt;
mod configuration;
mod crashes;
mod directories;
mod gpus;
mod handle;
mod intake;
mod interactive;
mod jobs;
mod keeper_checks;
mod keepers;
mod logging;
mod mailbox;
mod main_loop;
mod node_store;
mod open_files;
mod planned_stops;
mod prerequisites;
mod presence;
mod probes;
mod rate_limit;
mod recovery;
mod restore;
mod runner;
mod sampling;
mod scopes;
mod sensing;
mod server;
mod shutdown;
mod signals;
mod startup;
mod status;
mod systemd;
#[cfg(test)]
mod tests;
mod unspooled;

#[cfg(fuzzing)]
pub use intake::expand_all;
pub use server::NEWEST_EVENTS;
#[cfg(fuzzing)]
pub use server::read_job;
pub use startup::{AgentOptions, run};
