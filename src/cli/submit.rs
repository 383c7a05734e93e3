//! `jobpen submit`: sends the agent one job, or the jobs of a submit file.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use nix::sys::stat::{Mode, umask};

use super::exit_status::USAGE_ERROR;
use super::options::JobOptions;
use super::output::{note, say, say_json};
use super::submit_file::CheckedFile;
use crate::agent::api;
use crate::client::{CallError, Client};
use crate::error::{Context, Result, fail};
use crate::job::{JobId, OsText, Submission, current_environment};

#[derive(clap::Args)]
pub struct SubmitArgs {
    /// Where standard output goes [default: jobpen-ID.out]
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Where standard error goes [default: jobpen-ID.err]
    #[arg(long, value_name = "FILE")]
    error: Option<PathBuf>,
    /// Where standard input comes from [default: /dev/null]
    #[arg(long, value_name = "FILE")]
    input: Option<PathBuf>,
    /// Queue the jobs of an HTCondor submit file, or of standard input for -
    #[arg(long, value_name = "JOB.sub", conflicts_with_all = ["output", "error", "input", "command", "JobOptions"])]
    file: Option<PathBuf>,
    /// Print the file's jobs, and queue nothing
    #[arg(long, requires = "file", conflicts_with = "command")]
    dry_run: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    job: JobOptions,
    /// The command and its arguments
    #[arg(required_unless_present = "file", trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(args: SubmitArgs) -> Result<ExitCode> {
    if let Some(path) = &args.file {
        submit_file(path, args.dry_run, args.json)?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut spec = match args.job.spec(args.command) {
        Ok(spec) => spec,
        Err(invalid) => {
            note(invalid);
            return Ok(USAGE_ERROR.into());
        }
    };
    let directory = std::env::current_dir().context(|| "cannot find the current directory")?;
    let text = |path: Option<PathBuf>| path.as_deref().map(OsText::from);
    (spec.input, spec.output, spec.error) = (text(args.input), text(args.output), text(args.error));
    spec.directory = Some(directory.as_path().into());
    let job = Submission { spec, environment: current_environment() };
    print_ids(&send(&mut Client::require()?, vec![job], None)?, args.json)?;
    Ok(ExitCode::SUCCESS)
}

fn submit_file(path: &Path, dry_run: bool, json: bool) -> Result<()> {
    let file = CheckedFile::read(path)?;
    if dry_run {
        return file.print(json);
    }
    let mut agent = Client::require()?;
    // `$(Cluster)` is the first job's id, so the ids are reserved before the jobs are made.
    let (jobs, first_id) = match file.count() {
        0 => (Vec::new(), None),
        count => {
            let first_id: JobId = agent.call("Reserve", api::Reserve { count })?;
            (file.submissions(first_id.number())?, Some(first_id))
        }
    };
    print_ids(&send(&mut agent, jobs, first_id)?, json)
}

fn print_ids(ids: &[JobId], json: bool) -> Result<()> {
    ids.iter()
        .try_for_each(|id| if json { say_json(&serde_json::json!({"id": id})) } else { say(id) })
}

fn send(
    agent: &mut Client,
    mut jobs: Vec<Submission>,
    first_id: Option<JobId>,
) -> Result<Vec<JobId>> {
    // The umask can be read only by setting it.
    let mask = umask(Mode::empty());
    umask(mask);
    jobs.iter_mut().for_each(|job| job.spec.umask = Some(mask.bits()));
    let environment = take_shared_environment(&mut jobs);
    match agent.call("Submit", api::Submit { jobs, environment, first_id }) {
        Err(CallError::Gone) => {
            fail!("{}; `jobpen list --all` shows whether it took the job", CallError::Gone)
        }
        ids => Ok(ids?),
    }
}

/// Takes out the variables that all the jobs have, to be sent once. With `getenv`, ten thousand
/// copies of the caller's environment would not fit in one message.
fn take_shared_environment(jobs: &mut [Submission]) -> Option<Vec<OsText>> {
    let [first, _, ..] = jobs else { return None };
    let mut shared: BTreeSet<OsText> = first.environment.iter().cloned().collect();
    for job in jobs.iter() {
        let own: BTreeSet<&OsText> = job.environment.iter().collect();
        shared.retain(|entry| own.contains(entry));
    }
    jobs.iter_mut().for_each(|job| job.environment.retain(|entry| !shared.contains(entry)));
    Some(shared.into_iter().collect())
}
