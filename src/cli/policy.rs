//! `jobpen policy`: tries a configuration out, with no agent and no jobs.

mod check;
mod common;
mod eval;
mod show;
mod simulate;

use std::process::ExitCode;

use crate::error::Result;
use common::CommonArgs;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: PolicyCommand,
    #[command(flatten)]
    common: CommonArgs,
}

#[derive(clap::Subcommand)]
enum PolicyCommand {
    /// Evaluate an expression or a knob, with only the attributes that are given
    Eval(eval::EvalArgs),
    /// Print knobs with their macros expanded
    Show(show::ShowArgs),
    /// Find mistakes and contradictions; exits 1 if there are any
    Check,
    /// Play a scenario on a virtual clock, and print each decision with its reason
    Simulate(simulate::SimulateArgs),
}

pub fn run(args: Args) -> Result<ExitCode> {
    match args.command {
        PolicyCommand::Eval(eval) => eval::run(&args.common, eval)?,
        PolicyCommand::Show(show) => show::run(&args.common, &show)?,
        PolicyCommand::Check => return check::run(&args.common),
        PolicyCommand::Simulate(simulate) => simulate::run(&args.common, &simulate)?,
    }
    Ok(ExitCode::SUCCESS)
}
