//! `jobpen submit`: sends the agent one job, or the jobs of a submit file.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use super::exit_status::USAGE_ERROR;
use super::file_options::{FileOptions, GivenOptions};
use super::output::{note, say, say_json};
use super::{dry_run, interactive};
use crate::agent::api::{Array, Submitted};
use crate::client::{self, CheckedFile};
use crate::error::Result;
use crate::job::{JobSpec, OsText, plain};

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
    /// Queue a job for each number, which it gets in JOBPEN_TASK: 1-200, 1,5,10-20:2, or 1-200%10
    /// for at most 10 at once. In file names, %a is then the number and %j the id
    #[arg(long, value_name = "NUMBERS", conflicts_with = "file")]
    array: Option<Array>,
    /// Queue the jobs of an HTCondor submit file, or of standard input for -. Job options beat the file's
    #[arg(long, value_name = "JOB.sub", conflicts_with_all = ["output", "error", "input", "command"])]
    file: Option<PathBuf>,
    /// Wait for the job's turn, and give it a terminal; with no command, run your shell
    #[arg(long, short, conflicts_with = "array")]
    interactive: bool,
    /// Print the file's jobs, and queue nothing
    #[arg(long, requires = "file", conflicts_with = "command")]
    dry_run: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    options: GivenOptions,
    /// The command and its arguments
    #[arg(help_heading = None, required_unless_present_any = ["file", "interactive"], trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// `meant_file` gives the message for a command that is a submit file.
pub fn run(mut args: SubmitArgs, meant_file: impl FnOnce() -> String) -> Result<ExitCode> {
    let wants_shell = args.interactive && args.command.is_empty();
    if args.interactive && (args.file.is_some() || args.json) {
        note(match args.json {
            true => "an interactive job has standard output to itself; drop --json",
            false => "an interactive job is one job, from the command line; drop --file",
        });
        return Ok(USAGE_ERROR.into());
    }
    if wants_shell {
        args.command.push(interactive::DEFAULT_SHELL.into());
    }
    if !args.dry_run {
        client::note_shared_dependencies(args.options.queue.dependencies(), note)?;
    }
    if let Some(path) = &args.file {
        let options = FileOptions::new(args.options);
        let file = CheckedFile::read(path, Box::new(move |job| options.apply_to(job)), note)?;
        match args.dry_run {
            true => dry_run::show(&file, args.json)?,
            false => report(client::submit_file(file)?, args.json)?,
        }
        return Ok(ExitCode::SUCCESS);
    }
    let mut spec = match args.options.job.spec(args.command) {
        Ok(spec) => spec,
        Err(invalid) => {
            note(invalid);
            return Ok(USAGE_ERROR.into());
        }
    };
    args.options.queue.apply_to(&mut spec);
    if client::is_submit_file(&spec)? {
        note(meant_file());
        return Ok(USAGE_ERROR.into());
    }
    client::unrequested_cpus(&spec).iter().for_each(|it| note(format!("warning: {it}")));
    let text = |path: Option<PathBuf>| path.as_deref().map(OsText::from);
    (spec.input, spec.output, spec.error) = (text(args.input), text(args.output), text(args.error));
    if args.interactive {
        return Ok(interactive::run(spec, wants_shell));
    }
    if args.array.as_ref().is_some_and(|array| array.tasks().len() > 1) {
        warn_of_shared_files(&spec);
    }
    report(client::submit_command(spec, args.array)?, args.json)?;
    Ok(ExitCode::SUCCESS)
}

fn warn_of_shared_files(spec: &JobSpec) {
    let is_file = |path: &Path| !path.starts_with("/dev") || path.starts_with("/dev/shm");
    let is_shared = |name: &&OsText| !name.bytes().contains(&b'%') && is_file(name.path());
    if let Some(name) = spec.output.iter().chain(&spec.error).find(is_shared) {
        note(format!("warning: every job will overwrite {}; put %a in that name", plain(name)));
    }
}

fn report(Submitted { ids, warnings }: Submitted, json: bool) -> Result<()> {
    warnings.iter().for_each(|warning| note(format!("warning: {}", plain(warning))));
    ids.iter()
        .try_for_each(|id| if json { say_json(&serde_json::json!({"id": id})) } else { say(id) })
}
