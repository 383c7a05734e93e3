//! What the agent must remember across restarts, in SQLite: its queue, its finished jobs and its
//! settings.

mod columns;
mod database;
mod id_ceiling;
mod repair;
mod rows;
mod schema;
mod scrub;
#[cfg(test)]
mod tests;
mod thread;

pub use database::Database;
pub use rows::{Claim, Finished, NodeState, QueuedJob, Unfinished, Write};
pub use thread::History;
