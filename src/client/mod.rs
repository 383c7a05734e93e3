//! How the commands find jobs and call them: through the agent, or through a job's keeper.

mod agent;
mod jobs;

pub use agent::{CallError, Client};
pub use jobs::Jobs;
