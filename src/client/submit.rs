//! Submits a command or a submit file to the agent, with the caller's directory, environment and
//! umask.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use nix::sys::stat::{Mode, umask};

use super::agent::{AgentClient, CallError};
use super::submit_input::{self, LocalItems};
use crate::agent::api;
use crate::error::{Context, Result, fail};
use crate::htcondor::config::Diagnostic;
use crate::htcondor::submit::{SubmitFile, SubmitJob, Submitter, check_paths};
use crate::job::{JobId, JobSpec, OsText, Submission, current_environment};

/// `$(Cluster)` until the agent has given ids.
pub const TRIAL_CLUSTER: u64 = 1;

/// Queues one job.
pub fn submit_command(mut spec: JobSpec) -> Result<Vec<JobId>> {
    spec.directory = Some(current_directory()?.as_path().into());
    let job = Submission { spec, environment: current_environment() };
    send(&mut AgentClient::require()?, vec![job], None)
}

/// Queues the jobs of a submit file. `$(Cluster)` is the first job's id, so this reserves as many
/// ids as the trial made jobs, and then makes the jobs again.
pub fn submit_file(CheckedFile { file, trial }: CheckedFile) -> Result<Vec<JobId>> {
    let mut agent = AgentClient::require()?;
    if trial.is_empty() {
        return send(&mut agent, Vec::new(), None);
    }
    let first_id: JobId = agent.call("Reserve", api::Reserve { count: trial.len() })?;
    drop(trial);
    let (jobs, _already_warned_of) = file.jobs(first_id.number())?;
    check_all_paths(&jobs)?;
    send(&mut agent, jobs.into_iter().map(|job| job.submission).collect(), Some(first_id))
}

/// A submit file whose jobs were all made once, as a trial, and whose paths are all usable.
pub struct CheckedFile {
    file: SubmitFile,
    trial: Vec<SubmitJob>,
}

impl CheckedFile {
    /// Reads `path`, or standard input for `-`. It needs no agent.
    pub fn read(path: &Path, warn: fn(String)) -> Result<Self> {
        let warn = |warning: &Diagnostic| warn(format!("warning: {warning}"));
        let submitter = Submitter {
            directory: current_directory()?,
            environment: current_environment(),
            now: jiff::ZonedDateTime::now(),
        };
        // A diagnostic escapes any line break in the path.
        let source = submit_input::source(path).map_err(Diagnostic::from)?;
        let file = SubmitFile::read(source, submitter, &LocalItems)?;
        let (trial, warnings) = file.jobs(TRIAL_CLUSTER)?;
        // Before the paths: a misspelt `initialdir` is the likely cause of a missing input.
        warnings.iter().for_each(warn);
        check_all_paths(&trial)?.iter().for_each(warn);
        Ok(Self { file, trial })
    }

    pub fn trial_jobs(&self) -> &[SubmitJob] {
        &self.trial
    }
}

fn current_directory() -> Result<PathBuf> {
    std::env::current_dir().context(|| "cannot find the current directory")
}

fn check_all_paths(jobs: &[SubmitJob]) -> Result<Vec<Diagnostic>, Diagnostic> {
    check_paths(jobs.iter().flat_map(|job| &job.paths))
}

fn send(
    agent: &mut AgentClient,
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

#[cfg(test)]
mod tests {
    use super::*;

    fn texts(entries: &[&str]) -> Vec<OsText> {
        entries.iter().map(|entry| std::ffi::OsString::from(entry).into()).collect()
    }

    fn job(environment: &[&str]) -> Submission {
        Submission { spec: JobSpec::default(), environment: texts(environment) }
    }

    #[test]
    fn only_variables_with_one_value_in_all_of_several_jobs_are_shared() {
        let mut jobs = [job(&["A=1", "B=1", "C=1"]), job(&["B=2", "A=1"])];
        assert_eq!(take_shared_environment(&mut jobs[..1]), None);
        assert_eq!(take_shared_environment(&mut jobs), Some(texts(&["A=1"])));
        assert_eq!(jobs.map(|job| job.environment), [texts(&["B=1", "C=1"]), texts(&["B=2"])]);
    }
}
