//! `jobpen run`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use nix::sys::prctl;

use super::options::{JobOptions, PlacementOptions};
use super::output::note;
use super::{OUR_FAILURE, why};
use crate::error::{Context, Result};
use crate::job::{Record, Signal, Span};
use crate::lifecycle::Rules;
use crate::linux::sys::signals;
use crate::run::{Files, Options};

#[derive(clap::Args)]
pub struct Args {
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
    #[arg(help_heading = "Stopping")]
    vacate_on: Vec<Signal>,
    /// How long after SIGKILL a job counts as stuck [default: 30s]
    #[arg(long, value_name = "TIME", help_heading = "Stopping")]
    killing_timeout: Option<Span>,
    #[command(flatten)]
    placement: PlacementOptions,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

fn catchable(text: &str) -> Result<Signal, String> {
    match text.parse::<Signal>().map_err(|invalid| invalid.0)? {
        signal @ (Signal::KILL | Signal::STOP) => Err(format!("no program can catch {signal}")),
        signal @ (Signal::CHLD | Signal::CONT) => {
            Err(format!("`jobpen run` needs {signal} for itself"))
        }
        signal => Ok(signal),
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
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
    // What went wrong with jobpen or with the command itself is an error, not a note.
    if !args.quiet || record.start_failure.is_some() || record.exit_status.is_none() {
        why::notes(&record).into_iter().for_each(note);
    }
    end_like(&record)
}

fn end_like(record: &Record) -> Result<ExitCode> {
    let status = record.exit_status.unwrap_or(OUR_FAILURE);
    let is_passed_on = |signal: &Signal| i32::from(status) == 128 + signal.number();
    if let Some(signal) =
        record.signal.filter(is_passed_on).filter(|_| record.out_of_memory.is_none())
    {
        // A limit of 0 would not stop a core file that goes to a pipe.
        let suffered = prctl::set_dumpable(false).and_then(|()| signals::suffer(signal));
        suffered.context(|| format!("cannot end by {signal}"))?;
    }
    Ok(status.into())
}
