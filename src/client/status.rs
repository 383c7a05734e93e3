//! A job as it stands now, also while its agent restarts.

use super::jobs::{JobClient, may_run_again};
use super::shared_names::SharedNames;
use crate::error::{ErrorKind, Result};
use crate::job::{JobId, Record};

/// The record of the job with this id or name. If only an agent that is away can give it, this
/// waits for that agent.
pub fn current_record(jobs: &mut JobClient, job: &str) -> Result<Record> {
    loop {
        match record_unless_away(jobs, job)? {
            Some(record) => return Ok(record),
            None => jobs.reconnect()?,
        }
    }
}

/// `None` if only an agent that is away can give it.
pub(super) fn record_unless_away(jobs: &mut JobClient, job: &str) -> Result<Option<Record>> {
    let is_of_run = matches!(job.parse(), Ok(JobId::Run(_)));
    // The system's agent may answer while the caller's own is down, and then there is none to await.
    let is_missing = jobs.agent().is_none() && (jobs.is_agent_down() || jobs.has_closed_history());
    let is_away = !is_of_run && is_missing;
    let id = SharedNames::default().resolve(jobs, job, "jobpen list --batch");
    match id.and_then(|id| look(jobs, id)) {
        Err(error) if is_away || error.kind() == ErrorKind::Disconnected => Ok(None),
        result => result.map(Some),
    }
}

fn look(jobs: &mut JobClient, id: JobId) -> Result<Record> {
    match jobs.spooled(id)?.filter(|spooled| !may_run_again(spooled)) {
        Some(spooled) => Ok(spooled.record()),
        None => Ok(jobs.agent_for(id)?.show(id)?),
    }
}
