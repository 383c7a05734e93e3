//! The commands that act on jobs or wait for them: `suspend`, `continue`, `vacate`, `kill`,
//! `signal` and `wait`.

use std::process::ExitCode;

use super::output::{note, say_json};
use super::progress::ProgressLine;
use super::why;
use crate::client::{self, JobClient, Selection};
use crate::error::Result;
use crate::job::{JobAction, Record, Signal, Suspender, plain};

#[derive(clap::Args)]
pub struct Targets {
    /// Ids or names
    #[arg(value_name = "JOB", required_unless_present = "all", conflicts_with = "all")]
    jobs: Vec<String>,
    /// All your jobs that have not finished; for root, everyone's
    #[arg(long)]
    all: bool,
    /// Print each job's record, one a line
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct SuspendArgs {
    /// Push the job's memory out to swap and disk
    #[arg(long)]
    pub reclaim: bool,
    #[command(flatten)]
    pub targets: Targets,
}

#[derive(clap::Args)]
pub struct SignalArgs {
    /// Such as USR1, SIGHUP, 10 or RTMIN+1
    pub signal: Signal,
    #[command(flatten)]
    pub targets: Targets,
}

impl Targets {
    fn selection(&self) -> Selection<'_> {
        if self.all { Selection::All } else { Selection::Named(&self.jobs) }
    }
}

pub fn act(targets: Targets, action: JobAction) -> Result<ExitCode> {
    let mut status = ExitCode::SUCCESS;
    let print = |result: Result<Record>| {
        match result.inspect(|record| note_effect(record, action)) {
            Ok(record) if targets.json => say_json(&record)?,
            Ok(_) => {}
            Err(error) => {
                note(plain(error));
                status = ExitCode::FAILURE;
            }
        }
        Ok(())
    };
    let (mut jobs, mut line) = (JobClient::open(note)?, ProgressLine::default());
    client::act(&mut jobs, targets.selection(), action, &mut line, print)?;
    Ok(status)
}

/// Says what the user should know of an action that succeeded.
fn note_effect(record: &Record, action: JobAction) {
    let id = record.id;
    match action {
        JobAction::Continue if !record.suspended_by.is_empty() => {
            let suspenders: Vec<&str> =
                record.suspended_by.iter().copied().map(Suspender::word).collect();
            note(format!(
                "job {id} is still suspended by {}; see `jobpen why {id}`",
                suspenders.join(" and ")
            ));
        }
        JobAction::Suspend { reclaim: true } => {
            note(format!(
                "job {id}: {} reclaimed in all",
                record.usage.reclaimed_bytes.unwrap_or_default()
            ));
        }
        _ => {}
    }
}

pub fn wait(targets: Targets) -> Result<ExitCode> {
    let print = |result: Result<Record>| {
        match result {
            Ok(record) if targets.json => say_json(&record)?,
            Ok(record) => why::notes(&record)
                .iter()
                .for_each(|line| note(format!("job {}: {line}", record.id))),
            Err(error) => note(plain(error)),
        }
        Ok(())
    };
    let (mut jobs, mut line) = (JobClient::open(note)?, ProgressLine::default());
    client::wait(&mut jobs, targets.selection(), &mut line, print).map(ExitCode::from)
}
