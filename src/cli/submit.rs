//! `jobpen submit`.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use nix::sys::stat::{Mode, umask};

use super::options::JobOptions;
use super::output::{note, say, say_json};
use super::submit_file::CheckedFile;
use crate::agent::api;
use crate::client::{CallError, Client};
use crate::error::{Context, Result, fail};
use crate::job::{JobId, OsText, Submission, current_environment};

#[derive(clap::Args)]
pub struct Args {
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

pub fn run(args: Args) -> Result<ExitCode> {
    let (mut agent, mut jobs, mut first_id);
    if let Some(path) = &args.file {
        let file = CheckedFile::read(path)?;
        if args.dry_run {
            return file.print(args.json).map(|()| ExitCode::SUCCESS);
        }
        (agent, jobs, first_id) = (Client::require()?, Vec::new(), None);
        if file.count() > 0 {
            let first =
                *first_id.insert(agent.call("Reserve", api::Reserve { count: file.count() })?);
            jobs = file.submissions(JobId::number(first))?;
        }
    } else {
        let mut spec = match args.job.spec(args.command) {
            Ok(spec) => spec,
            Err(wrong_call) => {
                note(wrong_call);
                return Ok(2.into());
            }
        };
        let directory = std::env::current_dir().context(|| "cannot find the current directory")?;
        let text = |path: Option<PathBuf>| path.as_deref().map(OsText::from);
        (spec.input, spec.output, spec.error) =
            (text(args.input), text(args.output), text(args.error));
        spec.directory = Some(Path::new(&directory).into());
        let job = Submission { spec, environment: current_environment() };
        (agent, jobs, first_id) = (Client::require()?, vec![job], None);
    }
    let mask = umask(Mode::empty());
    umask(mask);
    jobs.iter_mut().for_each(|job| job.spec.umask = Some(mask.bits()));
    let environment = take_shared_environment(&mut jobs);
    let ids: Vec<JobId> = match agent.call("Submit", api::Submit { jobs, environment, first_id }) {
        Err(CallError::Gone) => {
            fail!("{}; `jobpen list --all` shows whether it took the job", CallError::Gone)
        }
        ids => ids?,
    };
    ids.iter().try_for_each(|id| {
        if args.json { say_json(&serde_json::json!({"id": id})) } else { say(id) }
    })?;
    Ok(ExitCode::SUCCESS)
}

/// With `getenv`, ten thousand copies of the caller's environment would not fit in one message.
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
