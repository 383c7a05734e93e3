//! Arguments in, text out.

mod policy;
mod submit_file;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(name = "jobpen", version, about)]
enum Command {
    /// Evaluate, show, check or simulate a policy
    Policy(policy::Args),
    /// Queue a job with the agent
    Submit(submit_file::Args),
}

/// Runs the `jobpen` program.
pub fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Policy(args) => policy::run(args),
        Command::Submit(args) => submit_file::run(args),
    };
    result.unwrap_or_else(|error| {
        eprintln!("jobpen: {error}");
        ExitCode::FAILURE
    })
}
