//! `jobpen run`: runs one job with no agent, and ends as the job's main process did.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use super::options::{JobOptions, PlacementOptions, STOPPING};
use super::output::note;
use super::why;
use crate::error::Result;
use crate::job::{Invalid, Signal, Span};
use crate::run::{OutputFiles, RunOptions, check_vacate_signal, end_like};

#[derive(clap::Args)]
pub struct RunArgs {
    /// Write the job's record there, as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Write the job's events there, one JSON object a line
    #[arg(long, value_name = "FILE")]
    events: Option<PathBuf>,
    /// Say nothing about leftovers, crashes and limits
    #[arg(long, short)]
    quiet: bool,
    #[command(flatten)]
    job: JobOptions,
    /// More signals to `jobpen run` that vacate the job
    #[arg(long, value_name = "SIG,...", value_delimiter = ',', value_parser = vacate_signal)]
    #[arg(help_heading = STOPPING)]
    vacate_on: Vec<Signal>,
    /// How long after SIGKILL a job counts as stuck [default: 30s]
    #[arg(long, value_name = "TIME", help_heading = STOPPING)]
    killing_timeout: Option<Span>,
    #[command(flatten)]
    placement: PlacementOptions,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

fn vacate_signal(text: &str) -> Result<Signal, Invalid> {
    check_vacate_signal(text.parse()?)
}

pub fn run(args: RunArgs) -> Result<ExitCode> {
    let spec = args.job.spec(args.command)?;
    if spec.requeue && !args.quiet {
        note("--requeue does nothing here, as only the agent has a queue");
    }
    let record = crate::run::run(RunOptions {
        spec,
        cgroup_parent: args.placement.parent(),
        placement: args.placement.placement,
        vacate_on: args.vacate_on,
        killing_timeout: args.killing_timeout,
        files: OutputFiles::create(args.report.as_deref(), args.events.as_deref())?,
    })?;
    // `--quiet` does not hide that the command never started, or that its status is unknown.
    if !args.quiet || record.start_failure.is_some() || record.exit_status.is_none() {
        why::notes(&record).into_iter().for_each(note);
    }
    end_like(&record).map(ExitCode::from)
}
