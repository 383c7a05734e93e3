//! `jobpen agent`.

use std::path::PathBuf;
use std::process::ExitCode;

use super::options::PlacementOptions;
use crate::agent::{self, Options};
use crate::error::Result;

#[derive(clap::Args)]
pub struct Args {
    /// The configuration, in HTCondor's syntax [env: JOBPEN_CONFIG]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    placement: PlacementOptions,
}

pub fn run(Args { config, placement }: Args) -> Result<ExitCode> {
    agent::run(Options {
        config,
        cgroup_parent: placement.parent(),
        placement: placement.placement,
    })?;
    Ok(ExitCode::SUCCESS)
}
