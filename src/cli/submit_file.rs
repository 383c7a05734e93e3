use std::process::ExitCode;

use crate::error::{Result, fail};

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> Result<ExitCode> {
    fail!("this command is not built yet")
}
