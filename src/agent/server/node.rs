//! The methods that describe the node, or change it.

use std::collections::BTreeMap;

use nix::unistd::geteuid;

use crate::agent::access::Caller;
use crate::agent::api::{self, ApiResult, refuse};
use crate::agent::handle::AgentHandle;
use crate::agent::main_loop::Agent;
use crate::agent::sensing::now;
use crate::job::{Phase, plain};
use crate::queue::{ProbeState, ProbeStatus, ResourceReport, Scheduler, largest_request};

pub async fn node(agent: &AgentHandle) -> api::Node {
    if let Some(surveyed) = agent.with(|agent| agent.runner().gpus().when_fresh()).await {
        surveyed.await;
    }
    if let Some(sensed) = agent.with(Agent::when_sensed).await {
        drop(sensed.await);
    }
    agent.with(describe).await
}

pub async fn drain(agent: &AgentHandle, caller: Caller, draining: bool) -> ApiResult<api::Node> {
    caller.require_privilege("drain the node")?;
    change(agent, move |scheduler| {
        scheduler.drain(draining);
        let option = if draining { "" } else { " --cancel" };
        tracing::info!("user {} ran `jobpen drain{option}`", caller.uid);
        Ok(())
    })
    .await
}

pub async fn set_attributes(
    agent: &AgentHandle,
    caller: Caller,
    api::SetAttributes { set, unset }: api::SetAttributes,
) -> ApiResult<api::Node> {
    caller.require_privilege("set the node's attributes")?;
    change(agent, |scheduler| {
        let set: Vec<(String, String)> = set.into_iter().flatten().collect();
        scheduler.set(&set)?;
        set.iter()
            .for_each(|(name, text)| tracing::info!("node set {}={}", plain(name), plain(text)));
        for name in unset.into_iter().flatten().filter(|name| scheduler.unset(name)) {
            tracing::info!("node unset {}", plain(name));
        }
        Ok(())
    })
    .await
}

/// Returns when the scheduler has acted on the change, and the history has it.
async fn change(
    agent: &AgentHandle,
    change: impl FnOnce(&mut Scheduler) -> ApiResult<()> + 'static,
) -> ApiResult<api::Node> {
    let history = agent.history().clone();
    let changed = agent.with(move |agent| {
        change(agent.scheduler_mut())?;
        ApiResult::Ok((history.write(agent.node_state()), agent.when_decided()))
    });
    let (stored, decided) = changed.await?;
    drop(decided.await);
    if let Err(error) = stored.await {
        refuse!(Failed, "that is in force, but will not outlast a restart: {error}");
    }
    Ok(agent.with(describe).await)
}

fn describe_probe(status: &ProbeStatus) -> (String, api::Probe) {
    let (state, failure) = match status.state() {
        ProbeState::Awaited => ("awaited", None),
        ProbeState::Reported => ("reported", None),
        ProbeState::Failed(why) => ("failed", Some(plain(why).to_string())),
        ProbeState::NotRun => ("not-run", None),
    };
    let attributes = status.attributes().map(ToString::to_string).collect();
    (status.name().into(), api::Probe { state: state.into(), failure, attributes })
}

fn describe(agent: &mut Agent) -> api::Node {
    use Phase::{Held, Killing, Pending, Retiring, Running, Starting, Vacating};
    let placement = agent.intake().placement().to_string();
    let controllers = agent.intake().controllers().iter().map(ToString::to_string).collect();
    let unwatched = agent.runner().why_unwatched().map(ToString::to_string);
    let shutting_down = agent.runner().is_shutting_down();
    let gpus = agent.runner().gpus().status();
    let scheduler = agent.scheduler();
    let machine = scheduler.machine();
    let (capacity, free) = (&machine.settings().capacity, machine.occupancy().free());
    let mut jobs = BTreeMap::from(
        [Pending, Held, Starting, Running, Retiring, Vacating, Killing].map(|phase| (phase, 0)),
    );
    for job in agent.jobs().iter() {
        jobs.entry(job.phase()).and_modify(|count| *count += 1);
    }
    // The first release's commands cannot read an answer that names this phase.
    jobs.retain(|phase, count| *phase != Held || *count > 0);
    api::Node {
        version: env!("CARGO_PKG_VERSION").into(),
        pid: std::process::id(),
        uid: geteuid().as_raw(),
        placement,
        controllers,
        unwatched,
        fault: scheduler.fault(),
        draining: machine.is_draining(),
        shutting_down,
        cpus: capacity.cpus(),
        cpus_free: free.cpus(),
        memory_bytes: capacity.memory(),
        memory_free_bytes: free.memory(),
        disk_bytes: Some(capacity.disk()),
        disk_free_bytes: Some(free.disk()),
        largest_request: largest_request(scheduler.settings()),
        gpus,
        resources: ResourceReport::all(machine),
        jobs,
        finished: agent.jobs().outcomes().clone(),
        attributes: (machine.attributes(now()).into_iter())
            .map(|(name, value)| (name.to_string(), value.to_json()["value"].take()))
            .collect(),
        overrides: machine.overrides().texts().into_iter().collect(),
        probes: machine.probes().all().iter().map(describe_probe).collect(),
    }
}
