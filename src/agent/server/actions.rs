//! The methods that take one job: finding it, showing it, waiting for it and acting on it.

use std::time::Duration;

use crate::agent::access::Caller;
use crate::agent::api::{ApiResult, refuse};
use crate::agent::handle::AgentHandle;
use crate::agent::jobs::ActiveJob;
use crate::agent::mailbox::on_thread;
use crate::agent::main_loop::Agent;
use crate::job::{JobAction, JobId, Owner, Phase, Record, Suspender, plain};
use crate::keeper::protocol::Request;
use crate::lifecycle::Refusal;
use crate::linux::users;
use crate::store::history::Finished;

/// Longer than any wait of a keeper's own, except for reclaiming memory.
const KEEPER_TIMEOUT: Duration = Duration::from_secs(30);
const RECLAIM_TIMEOUT: Duration = Duration::from_secs(3000);
/// Longer than any job's name, so that a cut name matches none.
const MAX_NAME_CHARS: usize = 300;

/// An id, or the caller's newest job of that name.
pub async fn resolve(agent: &AgentHandle, caller: Caller, text: &str) -> ApiResult<JobId> {
    match text.parse() {
        Ok(id @ JobId::Agent(_)) => return Ok(id),
        Ok(id) => {
            refuse!(NoSuchJob, "{id} is a job of `jobpen run`, which the agent does not know")
        }
        Err(_) => {}
    }
    let name: String = text.chars().take(MAX_NAME_CHARS).collect();
    let (shown, wanted) = (plain(name.clone()), name.clone());
    let active = agent.with(move |agent| {
        let mut jobs = agent.jobs().iter().map(ActiveJob::queued);
        let newest = jobs.rfind(|job| {
            job.owner.uid == caller.uid
                && job.spec.name.as_ref().is_some_and(|it| it.as_str() == wanted)
        });
        newest.map(|job| job.id)
    });
    let active = active.await;
    let past = agent.history().read(move |history| history.newest_named(caller.uid, &name)).await;
    // An active job can be acted on, whatever is wrong with the history.
    match active.max(if active.is_some() { past.unwrap_or_default() } else { past? }) {
        Some(id) => Ok(id),
        None => refuse!(NoSuchJob, "you have no job named '{shown}'"),
    }
}

pub async fn archived(agent: &AgentHandle, id: JobId) -> ApiResult<Finished> {
    if let Some(job) = agent.history().read(move |history| history.finished(id)).await? {
        return Ok(job);
    }
    agent
        .with(move |agent| match agent.jobs().why_set_aside(id).cloned() {
            Some(error) => Err(error.into()),
            None if id.number() <= agent.intake().last_id() => {
                refuse!(NoSuchJob, "there is no job {id}; the history may have forgotten it")
            }
            None => refuse!(NoSuchJob, "there is no job {id}; see `jobpen list --all`"),
        })
        .await
}

pub async fn show(agent: &AgentHandle, id: JobId) -> ApiResult<Record> {
    match agent.with(move |agent| agent.record(id)).await {
        Some(record) => Ok(record),
        None => Ok(archived(agent, id).await?.record),
    }
}

/// Returns when the job has finished, or is stuck.
pub async fn wait(agent: &AgentHandle, id: JobId) -> ApiResult<Record> {
    let look = move |agent: &mut Agent| {
        agent.jobs().get(id).map(|job| (job.settled_record(), job.phase(), job.subscribe()))
    };
    let mut last_changes = None;
    while let Some((record, phase, changes)) = agent.with(look).await {
        if let Some(record) = record {
            return Ok(record);
        }
        if phase == Phase::Finished {
            agent.history().flush();
        }
        // The channel is closed when the job moves to the history, and then holds its record.
        let changes = last_changes.insert(changes);
        if changes.changed().await.is_err() || changes.borrow().is_some() {
            break;
        }
    }
    match last_changes.and_then(|changes| changes.borrow().clone()) {
        Some(record) => Ok(*record),
        None => show(agent, id).await,
    }
}

async fn owner_of(agent: &AgentHandle, id: JobId) -> ApiResult<Owner> {
    match agent.with(move |agent| Some(agent.jobs().get(id)?.queued().owner.clone())).await {
        Some(owner) => Ok(owner),
        None => archived(agent, id)
            .await
            .map(|job| Owner { name: job.record.owner, uid: job.record.uid }),
    }
}

pub async fn act(
    agent: &AgentHandle,
    caller: Caller,
    id: JobId,
    action: JobAction,
) -> ApiResult<Record> {
    let owner = owner_of(agent, id).await?;
    if !caller.may_control(&owner) {
        refuse!(
            PermissionDenied,
            "it belongs to {}, and only they and root may act on it",
            plain(&owner.name)
        );
    }
    // Stopping a job must not depend on a name service.
    let who = match caller.uid {
        uid if uid == owner.uid => owner.name,
        0 => "root".into(),
        uid => on_thread(move || users::name_of(uid)).await?,
    };
    let mut requests =
        Request::for_action(action, &who, Suspender::of(caller.uid, owner.uid)).into_iter();
    // One call on the loop, so that the job cannot start or end between the checks and the request.
    let first = requests.next();
    let begin = agent.with(move |agent| {
        if matches!(action, JobAction::Vacate | JobAction::Kill)
            && agent.runner().dismiss(id, action.reason(&who))
        {
            return Ok(None);
        }
        if action.needs_processes()
            && agent.jobs().get(id).is_some_and(|job| job.phase() == Phase::Pending)
        {
            refuse!(Refused, "it has not started; `jobpen kill` takes it out of the queue");
        }
        agent.runner().limit_rate(id, action, (!caller.is_privileged()).then_some(caller.uid))?;
        Ok(first.map(|request| (KEEPER_TIMEOUT, agent.runner().ask_keeper(id, request))))
    });
    let mut asked = begin.await?;
    if asked.is_none() && action == JobAction::Vacate {
        // `Kill` does not wait here but afterwards, so that killing many jobs takes one flush.
        return wait(agent, id).await;
    }
    while let Some((timeout, answer)) = asked.take() {
        match tokio::time::timeout(timeout, answer).await {
            Ok(Ok(Ok(()))) => {}
            Ok(Ok(Err(error))) => refuse!(Refused, "{error}"),
            Ok(Err(_)) if action.needs_processes() => refuse!(Refused, "{}", Refusal::Finished),
            Ok(Err(_)) => {}
            Err(_) => {
                refuse!(
                    Failed,
                    "its keeper does not answer; it has the request, and will act if it wakes"
                )
            }
        }
        if let Some(request) = requests.next() {
            let timeout =
                if matches!(request, Request::Reclaim) { RECLAIM_TIMEOUT } else { KEEPER_TIMEOUT };
            asked = Some((
                timeout,
                agent.with(move |agent| agent.runner().ask_keeper(id, request)).await,
            ));
        }
    }
    show(agent, id).await
}
