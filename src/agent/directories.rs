//! The jobs' directories under `EXECUTE`. A keeper removes its own. This part removes those that
//! outlast it: after a reboot, or when a job that has a checkpoint or a kept scratch directory moves on.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::jobs::{ActiveJob, Jobs};
use super::mailbox::{Mailbox, RETRY, on_thread};
use crate::error::Result;
use crate::keeper::DirectoryPlan;
use crate::policy::Settings;
use crate::store::scratch::{self, DirectoryName, FoundDirectory, Maker};
use crate::store::spool::JobAttempt;

/// The rest after a sweep doubles up to this while a directory cannot be removed.
const LONGEST_REST: Duration = Duration::from_secs(3600);

pub enum SweepStep {
    Listed(Vec<FoundDirectory>),
    /// Whether all that was to go is gone.
    Removed(bool),
    Rested,
    Retry,
}

pub struct JobDirectories {
    maker: Maker,
    /// Every `EXECUTE` that a job may have used.
    places: BTreeSet<PathBuf>,
    steps: Mailbox<SweepStep>,
    /// Until a directory is planned or found, the ends of jobs cause no sweep.
    may_exist: bool,
    is_sweeping: bool,
    is_due: bool,
    is_retry_coming: bool,
    retry_after: Duration,
}

fn logged<T>(result: Result<T>) -> Option<T> {
    result.map_err(|error| tracing::warn!("{error}")).ok()
}

fn is_needed(name: DirectoryName, jobs: &Jobs) -> bool {
    let Some(job) = jobs.get(name.job) else { return jobs.why_set_aside(name.job).is_some() };
    let (current, is_waiting) = (job.queued().attempt, job.attempt().is_none());
    name.attempt.is_none_or(|attempt| {
        let is_kept = is_waiting && job.queued().standing.kept_scratch.is_some();
        attempt >= current.saturating_sub(is_kept.into())
    })
}

impl JobDirectories {
    pub fn new(state: &Path) -> Self {
        Self {
            maker: Maker::agent(state),
            places: BTreeSet::new(),
            steps: Mailbox::default(),
            may_exist: false,
            is_sweeping: false,
            is_due: false,
            is_retry_coming: false,
            retry_after: RETRY,
        }
    }

    /// Call it once the last agent's jobs are known, and after each reload.
    pub fn configure(&mut self, execute: &Path, jobs: &Jobs) {
        let used = jobs.iter().flat_map(|job| job.directories()).filter_map(Path::parent);
        self.places.extend(used.chain([execute]).map(PathBuf::from));
        self.is_due = true;
        self.sweep();
    }

    /// `None` if the attempt needs no directory.
    pub fn plan(
        &mut self,
        job: &ActiveJob,
        attempt: &JobAttempt,
        settings: &Settings,
    ) -> Option<DirectoryPlan> {
        let JobAttempt { spec, rules, .. } = attempt;
        if !(spec.has_scratch() || rules.starts_later() || settings.mounts_under_scratch) {
            return None;
        }
        self.may_exist = true;
        if attempt.attempt > 1 {
            self.sweep();
        }
        let mut plan = DirectoryPlan::new(&settings.execute, self.maker, attempt);
        // `EXECUTE` may have changed since it was saved.
        plan.checkpoint = job.queued().standing.checkpoint.clone().unwrap_or(plan.checkpoint);
        Some(plan)
    }

    /// Sweeps follow one another with a rest between them, however often this is called.
    pub fn sweep(&mut self) {
        self.is_due |= self.may_exist;
        if !self.is_due || self.is_sweeping {
            return;
        }
        (self.is_due, self.is_sweeping) = (false, true);
        let (places, maker) = (self.places.clone(), self.maker);
        let list = move || {
            let of_runs = places.iter().map(|it| scratch::remove_abandoned_by_runs(it));
            of_runs.for_each(|removed| _ = logged(removed));
            places.iter().filter_map(|it| logged(scratch::list(it, maker))).flatten().collect()
        };
        self.steps
            .spawn(async { SweepStep::Listed(logged(on_thread(list).await).unwrap_or_default()) });
    }

    /// What to give to [`Self::advance`]. Loses nothing if it is cancelled.
    pub async fn next(&mut self) -> SweepStep {
        self.steps.next().await
    }

    pub fn advance(&mut self, step: SweepStep, jobs: &Jobs) {
        match step {
            SweepStep::Listed(mut found) => {
                self.may_exist |= !found.is_empty();
                found.retain(|found| !is_needed(found.name, jobs));
                let remove = move || {
                    found
                        .iter()
                        .filter(|it| logged(scratch::remove_unless_in_use(&it.path)) != Some(true))
                        .count()
                        == 0
                };
                self.steps.spawn(async {
                    SweepStep::Removed(logged(on_thread(remove).await) == Some(true))
                });
            }
            SweepStep::Removed(is_done) => {
                if is_done {
                    self.retry_after = RETRY;
                } else if !std::mem::replace(&mut self.is_retry_coming, true) {
                    self.steps.send_after(self.retry_after, SweepStep::Retry);
                    self.retry_after = LONGEST_REST.min(self.retry_after * 2);
                }
                self.steps.send_after(RETRY, SweepStep::Rested);
            }
            SweepStep::Rested => {
                self.is_sweeping = false;
                if self.is_due {
                    self.sweep();
                }
            }
            SweepStep::Retry => {
                self.is_retry_coming = false;
                self.sweep();
            }
        }
    }
}
