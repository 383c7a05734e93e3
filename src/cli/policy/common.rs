//! What the subcommands of `jobpen policy` share.

use std::path::PathBuf;

use crate::cli::output::print;
use crate::error::Result;

#[derive(clap::Args)]
pub struct CommonArgs {
    /// The configuration to read, in place of the agent's
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print(|out| {
        serde_json::to_writer(&mut *out, value)?;
        writeln!(out)
    })
}
