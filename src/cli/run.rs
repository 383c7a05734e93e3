//! `jobpen run`: runs one job with no agent, and ends as the job's main process did.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use nix::sys::prctl;

use super::exit_status::JOBPEN_FAILED;
use super::options::{JobOptions, PlacementOptions, STOPPING};
use super::output::note;
use super::why;
use crate::error::{Context, Result};
use crate::job::{Invalid, Record, Signal, Span};
use crate::lifecycle::Rules;
use crate::linux::sys::signals;
use crate::run::{Files, Options};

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
    #[arg(long, value_name = "SIG,...", value_delimiter = ',', value_parser = catchable)]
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

fn catchable(text: &str) -> Result<Signal, Invalid> {
    match text.parse::<Signal>()? {
        signal @ (Signal::KILL | Signal::STOP) => {
            Err(Invalid(format!("no program can catch {signal}")))
        }
        signal @ (Signal::CHLD | Signal::CONT) => {
            Err(Invalid(format!("`jobpen run` needs {signal} for itself")))
        }
        signal => Ok(signal),
    }
}

pub fn run(args: RunArgs) -> Result<ExitCode> {
    let spec = args.job.spec(args.command)?;
    if spec.requeue && !args.quiet {
        note("--requeue does nothing here, as only the agent has a queue");
    }
    let record = crate::run::run(Options {
        spec,
        cgroup_parent: args.placement.parent(),
        placement: args.placement.placement,
        vacate_on: args.vacate_on,
        killing_timeout: args.killing_timeout.unwrap_or(Rules::DEFAULT_KILLING_TIMEOUT),
        files: Files::create(args.report.as_deref(), args.events.as_deref())?,
    })?;
    // `--quiet` does not hide that the command never started, or that its status is unknown.
    if !args.quiet || record.start_failure.is_some() || record.exit_status.is_none() {
        why::notes(&record).into_iter().for_each(note);
    }
    end_like(&record)
}

/// Exits with the job's status, or dies of the signal that killed its main process.
fn end_like(record: &Record) -> Result<ExitCode> {
    let status = record.exit_status.unwrap_or(JOBPEN_FAILED);
    let is_passed_on = |signal: &Signal| i32::from(status) == 128 + signal.number();
    if let Some(signal) =
        record.signal.filter(is_passed_on).filter(|_| record.out_of_memory.is_none())
    {
        // Leave no core file of jobpen. `RLIMIT_CORE` would not stop one that goes to a pipe.
        let raised =
            prctl::set_dumpable(false).and_then(|()| signals::raise_with_default_action(signal));
        raised.context(|| format!("cannot end by {signal}"))?;
    }
    Ok(status.into())
}
