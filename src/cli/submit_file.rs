//! `submit --file`: reads a submit file as the user, checks it, and shows what it would queue.

mod input;

use std::io::{self, Write};
use std::path::Path;

use serde_json::{Map, Value, json};

use super::output::{note, print};
use crate::error::{Context, Result};
use crate::htcondor::classad::Expr;
use crate::htcondor::config::Diagnostic;
use crate::htcondor::submit::{SubmitFile, SubmitJob, Submitter, check_paths};
use crate::job::{OsText, Submission, current_environment, plain, shell_words};

/// `$(Cluster)` until the agent has given ids.
const TRIAL_CLUSTER: u64 = 1;

/// A submit file whose jobs were all made once, as a trial, and whose paths are all usable.
pub struct CheckedFile {
    file: SubmitFile,
    trial: Vec<SubmitJob>,
}

impl CheckedFile {
    /// Reads `path`, or standard input for `-`. Warnings go to standard error.
    pub fn read(path: &Path) -> Result<Self> {
        let submitter = Submitter {
            directory: std::env::current_dir().context(|| "cannot find the current directory")?,
            environment: current_environment(),
            now: jiff::ZonedDateTime::now(),
        };
        // A diagnostic escapes any line break in the path.
        let source = input::source(path).map_err(Diagnostic::from)?;
        let file = SubmitFile::read(source, submitter, &input::LocalItems)?;
        let (trial, warnings) = file.jobs(TRIAL_CLUSTER)?;
        // Before the paths: a misspelt `initialdir` is the likely cause of a missing input.
        warnings.iter().for_each(warn);
        check_all_paths(&trial)?.iter().for_each(warn);
        Ok(Self { file, trial })
    }

    pub fn count(&self) -> usize {
        self.trial.len()
    }

    /// The [`Self::count`] jobs, with `first_id` as their `$(Cluster)`.
    pub fn submissions(self, first_id: u64) -> Result<Vec<Submission>> {
        drop(self.trial);
        let (jobs, _already_warned_of) = self.file.jobs(first_id)?;
        check_all_paths(&jobs)?;
        Ok(jobs.into_iter().map(|job| job.submission).collect())
    }

    /// Prints a dry run.
    pub fn print(&self, as_json: bool) -> Result<()> {
        print(|out| match as_json {
            true => writeln!(out, "{:#}", self.trial.iter().map(to_json).collect::<Value>()),
            false => describe(out, &self.trial),
        })
    }
}

fn warn(warning: &Diagnostic) {
    note(format!("warning: {warning}"));
}

fn check_all_paths(jobs: &[SubmitJob]) -> Result<Vec<Diagnostic>, Diagnostic> {
    check_paths(jobs.iter().flat_map(|job| &job.paths))
}

fn texts(words: &[OsText]) -> Vec<String> {
    words.iter().map(ToString::to_string).collect()
}

fn attribute_json(expression: &Expr) -> Value {
    match expression.literal() {
        Some(value) if value.number().is_some() || value.as_str().is_some() => {
            value.to_json()["value"].take()
        }
        _ => json!({"expr": expression.to_string()}),
    }
}

fn to_json(job: &SubmitJob) -> Value {
    let Submission { spec, environment } = &job.submission;
    let mut object: Map<String, Value> =
        job.ad.iter().map(|(name, value)| (name.clone(), attribute_json(value))).collect();
    let environment = texts(environment);
    object.insert("argv".into(), texts(&spec.command).into_iter().skip(1).collect());
    object.insert(
        "env".into(),
        environment.iter().filter_map(|entry| entry.split_once('=')).collect(),
    );
    object.into()
}

fn describe(out: &mut dyn Write, jobs: &[SubmitJob]) -> io::Result<()> {
    for (process, job) in jobs.iter().enumerate() {
        let Submission { spec, environment } = &job.submission;
        writeln!(out, "{TRIAL_CLUSTER}.{process}  {}", shell_words(&texts(&spec.command)))?;
        let is_shown =
            |(name, value): &&(String, Expr)| name != "Cmd" && *value != "/dev/null".into();
        for (name, value) in job.ad.iter().filter(is_shown) {
            writeln!(out, "    {name} = {}", plain(value))?;
        }
        if !environment.is_empty() {
            writeln!(out, "    Environment = {}", shell_words(&texts(environment)))?;
        }
    }
    let plural = if jobs.len() == 1 { "" } else { "s" };
    writeln!(out, "{} job{plural} would be queued", jobs.len())
}
