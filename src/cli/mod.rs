//! Arguments in, text out.

mod generate;
mod policy;
mod submit_file;
mod why;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

#[derive(Parser)]
#[command(name = "jobpen", version, about)]
enum Command {
    /// Evaluate, show, check or simulate a policy
    Policy(policy::Args),
    /// Queue a job with the agent
    Submit(submit_file::Args),
    /// Write the manual pages and shell completions
    #[command(hide = true)]
    Generate(generate::Args),
}

/// Runs the `jobpen` program.
pub fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Policy(args) => policy::run(args),
        Command::Submit(args) => submit_file::run(args),
        Command::Generate(args) => generate::run(args, Command::command()),
    };
    result.unwrap_or_else(|error| {
        eprintln!("jobpen: {error}");
        ExitCode::FAILURE
    })
}
