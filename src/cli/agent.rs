//! `jobpen agent`: runs the node agent in the foreground.

use std::path::PathBuf;
use std::process::ExitCode;

use super::options::PlacementOptions;
use crate::agent::{self, AgentOptions};
use crate::error::Result;

#[derive(clap::Args)]
pub struct AgentArgs {
    /// The configuration, in HTCondor's syntax [env: JOBPEN_CONFIG]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    placement: PlacementOptions,
}

pub fn run(AgentArgs { config, placement }: AgentArgs) -> Result<ExitCode> {
    agent::run(AgentOptions {
        config,
        cgroup_parent: placement.parent(),
        placement: placement.placement,
    })?;
    Ok(ExitCode::SUCCESS)
}
