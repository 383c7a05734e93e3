//! `Reserve` and `Submit`: every check, then the history, then the queue.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use crate::agent::access::{Caller, Submitters};
use crate::agent::api::{ApiResult, refuse};
use crate::agent::handle::AgentHandle;
use crate::agent::intake::{Accounts, Batch};
use crate::agent::mailbox::on_thread;
use crate::job::{JobId, OsText, Submission};
use crate::store::history::Write;

async fn accounts(agent: &AgentHandle, caller: Caller, others: Vec<String>) -> ApiResult<Accounts> {
    let submitters = agent.with(|agent| Submitters {
        users: agent.settings().submit_users.clone(),
        groups: agent.settings().submit_groups.clone(),
    });
    let submitters = submitters.await;
    on_thread(move || Accounts::look_up(caller, &submitters, others)).await?
}

pub async fn reserve(agent: &AgentHandle, caller: Caller, count: usize) -> ApiResult<Range<u64>> {
    accounts(agent, caller, Vec::new()).await?;
    agent.with(move |agent| agent.intake().reserve_ids(count)).await
}

pub async fn submit(
    agent: &AgentHandle,
    caller: Caller,
    jobs: Vec<Submission>,
    environment: Vec<OsText>,
    reserved: Option<Range<u64>>,
) -> ApiResult<Vec<JobId>> {
    let inherited_limits = Arc::new(caller.inherited_limits()?);
    let others: BTreeSet<String> = jobs.iter().filter_map(|job| job.spec.user.clone()).collect();
    let accounts = accounts(agent, caller, others.into_iter().collect()).await?;
    let batch = Batch { jobs, environment, reserved, caller, accounts, inherited_limits };
    let arrival = agent.with(|agent| agent.accept(batch)).await?;
    if let Err(error) = agent.history().write(Write::Unfinished(arrival.rows.clone())).await {
        agent.with(move |agent| agent.intake().abandon(&arrival)).await;
        refuse!(Failed, "the job was not queued, as it could not be stored: {error}");
    }
    let enqueued = agent.with(|agent| {
        let ids = arrival.ids();
        agent.enqueue(arrival);
        (agent.jobs().event_logs_written(&ids), ids)
    });
    let (logged, ids) = enqueued.await;
    // `condor_wait` fails on a job event log that is not there yet.
    logged.await;
    Ok(ids)
}
