//! `jobpen policy`: tries a configuration out, with no agent and no jobs.

mod check;
mod eval;
mod show;
mod simulate;

use std::path::PathBuf;
use std::process::ExitCode;

use super::output::print;
use crate::error::Result;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
struct Common {
    /// The configuration to read, in place of the agent's
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Evaluate an expression or a knob, with only the attributes that are given
    Eval(eval::Args),
    /// Print knobs with their macros expanded
    Show(show::Args),
    /// Find mistakes and contradictions; exits 1 if there are any
    Check,
    /// Play a scenario on a virtual clock, and print each decision with its reason
    Simulate(simulate::Args),
}

pub fn run(args: Args) -> Result<ExitCode> {
    match args.command {
        Command::Eval(eval) => eval::run(&args.common, eval)?,
        Command::Show(show) => show::run(&args.common, &show)?,
        Command::Check => return check::run(&args.common),
        Command::Simulate(simulate) => simulate::run(&args.common, &simulate)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print(|out| {
        serde_json::to_writer(&mut *out, value)?;
        writeln!(out)
    })
}
