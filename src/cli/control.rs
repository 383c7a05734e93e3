//! The commands that act on jobs or wait for them: `suspend`, `continue`, `vacate`, `kill`,
//! `signal` and `wait`.

use std::process::ExitCode;

use nix::unistd::geteuid;

use super::exit_status::JOBPEN_FAILED;
use super::output::{note, say_json};
use super::progress::Progress;
use super::why;
use crate::client::Jobs;
use crate::error::{Context, Result, fail};
use crate::job::{JobAction, JobId, Phase, Record, Signal, Suspender, plain};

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
    fn resolve(
        &self,
        jobs: &mut Jobs,
        is_wanted: impl Fn(&Record) -> bool,
    ) -> Result<Vec<Result<JobId>>> {
        if !self.all {
            return Ok(self.jobs.iter().map(|text| jobs.resolve(text)).collect());
        }
        let caller = geteuid();
        let mut records = jobs.list(false)?;
        records.retain(|record| {
            (caller.is_root() || record.uid == caller.as_raw()) && is_wanted(record)
        });
        // Pending jobs go first, or stopping a running job would let one of them start.
        records.sort_by_key(|record| record.phase != Phase::Pending);
        Ok(records
            .iter()
            .map(|record| Ok(record.id))
            .chain(jobs.check_complete().err().map(Err))
            .collect())
    }
}

pub fn act(targets: Targets, action: JobAction) -> Result<ExitCode> {
    let mut jobs = Jobs::open(note)?;
    let applies = |record: &Record| match action {
        JobAction::Suspend { .. } => (Phase::Starting..Phase::Vacating).contains(&record.phase),
        JobAction::Signal(_) | JobAction::Continue => record.phase != Phase::Pending,
        JobAction::Vacate | JobAction::Kill => true,
    };
    let what = |id: JobId| move || format!("cannot {} job {id}", action.verb());
    let ids = targets.resolve(&mut jobs, applies)?;
    // Act on every job before waiting for any, so that a stuck one delays no other.
    let replies: Vec<Result<Record>> = ids
        .into_iter()
        .map(|id| id.and_then(|id| jobs.act(id, action).context(what(id))))
        .collect();
    let mut status = ExitCode::SUCCESS;
    let mut progress = Progress::new(replies.iter().flatten().map(|record| record.id));
    for record in replies {
        match record.and_then(|record| conclude(&mut jobs, &mut progress, record, action)) {
            Ok(record) if targets.json => say_json(&record)?,
            Ok(_) => {}
            Err(error) => {
                note(plain(error));
                status = ExitCode::FAILURE;
            }
        }
    }
    Ok(status)
}

/// Waits for a killed job to finish, and says what else the user should know of the action.
fn conclude(
    jobs: &mut Jobs,
    progress: &mut Progress,
    record: Record,
    action: JobAction,
) -> Result<Record> {
    let id = record.id;
    match action {
        JobAction::Kill => {
            let record = progress.wait(jobs, id)?;
            if record.stuck {
                fail!("job {id} is stuck: {}; see `jobpen why {id}`", record.reason);
            }
            return Ok(record);
        }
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
    Ok(record)
}

pub fn wait(targets: Targets) -> Result<ExitCode> {
    let mut jobs = Jobs::open(note)?;
    let mut first_failure = None;
    let ids = targets.resolve(&mut jobs, |_| true)?;
    let mut progress = Progress::new(ids.iter().flatten().copied());
    for id in ids {
        let status = match id.and_then(|id| progress.wait(&mut jobs, id)) {
            Ok(record) => {
                if targets.json {
                    say_json(&record)?;
                } else {
                    why::notes(&record)
                        .iter()
                        .for_each(|line| note(format!("job {}: {line}", record.id)));
                }
                record.exit_status.unwrap_or(JOBPEN_FAILED)
            }
            Err(error) => {
                note(plain(error));
                JOBPEN_FAILED
            }
        };
        first_failure = first_failure.or((status != 0).then_some(status));
    }
    Ok(first_failure.unwrap_or(0).into())
}
