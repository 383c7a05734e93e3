//! The one way to look after a keeper, shared by `jobpen run`, the agent and the job commands.
//!
//! | to | use |
//! |---|---|
//! | start a keeper, or replace one | [`ForkedKeeper`]; in a process with threads, [`ForkServerClient`] |
//! | move it to the job's scope | [`ScopeMove`] |
//! | find out whether a job has one, and connect | [`KeeperLookup`] |
//! | follow the job and make calls, across any number of keepers | [`Follower`] |
//! | find and signal a keeper that does not answer | [`KeeperProcess`], and [`Silence`] for when |
//! | end a job that cannot have one | [`kill_without_keeper`] |
//!
//! [`BlockingClient`] joins a follower to a connection. The agent does that on its own loop.

mod blocking;
mod calls;
mod connection;
mod deleted_spools;
mod follower;
mod fork;
mod fork_server;
mod keeper_process;
mod last_resort;
mod lookup;
mod scope;
mod silence;
mod spooled_job;

pub use blocking::BlockingClient;
pub use calls::{KeeperCalls, answer_timeout};
pub use connection::AsyncConnection;
pub use deleted_spools::restore_emptied_directory;
pub use follower::{Follower, KeeperUpdate};
pub use fork::ForkedKeeper;
pub use fork_server::ForkServerClient;
pub use keeper_process::KeeperProcess;
pub use last_resort::kill_without_keeper;
pub use lookup::{KeeperLookup, KeeperStatus, discard_unstarted};
pub use scope::ScopeMove;
pub use silence::{KeeperCondition, Remedy, Silence};
pub use spooled_job::{SpooledJob, replace_dead_keepers};
