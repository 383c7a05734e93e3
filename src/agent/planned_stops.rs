//! The stops that the queue has planned. A job is vacated only once the history says what is to
//! follow, so that the next agent would do the same.

use super::jobs::{ActiveJob, AttemptId, Jobs};
use super::mailbox::{Mailbox, RETRY};
use crate::job::{JobId, PlannedStop};

/// The history's answer to the write of a plan.
pub struct StopWrite {
    id: AttemptId,
    stop: PlannedStop,
    is_stored: bool,
}

#[derive(Default)]
pub struct PlannedStops(Mailbox<StopWrite>);

impl PlannedStops {
    /// The job's standing must have `stop` already.
    pub fn store(&self, id: JobId, stop: PlannedStop, jobs: &Jobs) {
        let Some(id) = jobs.get(id).map(ActiveJob::attempt_id) else { return };
        let written = jobs.store(id.job);
        self.0.spawn(async move {
            // The history logs a failure.
            let is_stored = written.await.is_ok();
            if !is_stored {
                tokio::time::sleep(RETRY).await;
            }
            StopWrite { id, stop, is_stored }
        });
    }

    /// What to give to [`Self::advance`]. Loses nothing if it is cancelled.
    pub async fn next(&mut self) -> StopWrite {
        self.0.next().await
    }

    /// Gives the stop if it is to be carried out now. A write that failed is tried again.
    pub fn advance(&self, write: StopWrite, jobs: &Jobs) -> Option<(AttemptId, PlannedStop)> {
        let StopWrite { id, stop, is_stored } = write;
        // The attempt that was meant may have ended meanwhile.
        let planned =
            jobs.attempt(id).and(jobs.get(id.job))?.queued().standing.planned_stop.as_ref();
        if planned != Some(&stop) {
            return None;
        }
        if !is_stored {
            self.store(id.job, stop, jobs);
            return None;
        }
        Some((id, stop))
    }
}
