//! What callers do to jobs and to the node.

use std::rc::Rc;
use std::time::Duration;

use nix::unistd::geteuid;
use tokio::sync::oneshot;

use super::access::Caller;
use super::finishing::End;
use super::live::Stage;
use super::{Agent, Answer, Denial, aside, deciding, refuse};
use crate::agent::api::{self, Fault};
use crate::error::Result;
use crate::job::{Cause, JobAction, JobId, Owner, Phase, Record, Stop, Suspender, plain};
use crate::keeper::protocol::Request;
use crate::lifecycle::Refusal;
use crate::linux::users;
use crate::store::history::{Finished, NodeState, Write};

/// Longer than any wait of a keeper's own, but for reclaiming.
const KEEPER_PATIENCE: Duration = Duration::from_secs(30);

pub fn stop_before_start(cause: Cause, reason: String) -> Stop {
    Stop { cause, signals: Vec::new(), escalated: false, reason, grace_cut_by: None }
}

impl Agent {
    pub(super) async fn resolve(&self, caller: Caller, text: &str) -> Answer<JobId> {
        match text.parse() {
            Ok(id @ JobId::Agent(_)) => return Ok(id),
            Ok(id) => {
                refuse!(NoSuchJob, "{id} is a job of `jobpen run`, which the agent does not know")
            }
            Err(_) => {}
        }
        let is_it = |live: &&super::Live| {
            live.ticket.owner.uid == caller.uid
                && live.ticket.spec.name.as_ref().is_some_and(|n| n.as_str() == text)
        };
        let live = self.jobs.borrow().values().rev().find(is_it).map(|live| live.ticket.id);
        let name: String = text.chars().take(300).collect();
        let shown = plain(name.clone());
        let past = self.history.read(move |history| history.newest_named(caller.uid, &name)).await;
        // A job that is here can be acted on, whatever is wrong with the history.
        match live.max(if live.is_some() { past.unwrap_or_default() } else { past? }) {
            Some(id) => Ok(id),
            None => refuse!(NoSuchJob, "you have no job named '{shown}'"),
        }
    }

    pub(super) async fn archived(&self, id: JobId) -> Answer<Finished> {
        match self.history.read(move |history| history.finished(id)).await? {
            Some(job) => Ok(job),
            None if id.number() <= self.last_id.get() => {
                refuse!(NoSuchJob, "there is no job {id}; the history may have forgotten it")
            }
            None => refuse!(NoSuchJob, "there is no job {id}; see `jobpen list --all`"),
        }
    }

    pub(super) async fn show(&self, id: JobId) -> Answer<Record> {
        match self.record(id) {
            Some(record) => Ok(record),
            None => Ok(self.archived(id).await?.record),
        }
    }

    /// Returns when the job has finished, or is stuck.
    pub(super) async fn wait(&self, id: JobId) -> Answer<Record> {
        let mut changed = self.with_job(id, |live| live.changed.subscribe());
        while let Some(changes) = &mut changed {
            let record = self.with_job(id, |live| match &live.stage {
                Stage::Finished { is_settled: true, .. } => Some(live.record()),
                Stage::Finished { .. } => {
                    self.history.hurry();
                    None
                }
                Stage::Started(attempt)
                    if attempt.state.as_ref().is_some_and(|s| s.life.is_stuck()) =>
                {
                    Some(live.record())
                }
                _ => None,
            });
            if let Some(Some(record)) = record {
                return Ok(record);
            }
            if changes.changed().await.is_err() {
                break;
            }
            if let Some(last) = &*changes.borrow() {
                return Ok((**last).clone());
            }
        }
        self.show(id).await
    }

    /// Asks a job's keeper at once. The answer is `None` if the attempt ended first.
    pub(super) fn call(
        &self,
        id: JobId,
        request: Request,
    ) -> impl Future<Output = Option<Result<()>>> + use<> {
        let (reply, answer) = oneshot::channel();
        self.with_attempt(id, |attempt| attempt.call(request, Some(reply)));
        async { answer.await.ok() }
    }

    pub(super) async fn act(
        self: &Rc<Self>,
        caller: Caller,
        id: JobId,
        action: JobAction,
    ) -> Answer<Record> {
        let owner = match self.with_job(id, |live| live.ticket.owner.clone()) {
            Some(owner) => owner,
            None => self
                .archived(id)
                .await
                .map(|job| Owner { name: job.record.owner, uid: job.record.uid })?,
        };
        if !caller.may_control(&owner) {
            refuse!(
                PermissionDenied,
                "it belongs to {}, and only they and root may act on it",
                plain(&owner.name)
            );
        }
        // Stopping a job must not depend on a name service.
        let who = match caller.uid {
            uid if uid == owner.uid => owner.name.clone(),
            0 => "root".into(),
            uid => aside(move || users::name_of(uid)).await?,
        };
        if matches!(action, JobAction::Vacate | JobAction::Kill)
            && self.dismiss(id, action.reason(&who))
        {
            // `Kill` waits afterwards, so that killing many jobs takes one flush.
            return if action == JobAction::Kill {
                self.show(id).await
            } else {
                self.wait(id).await
            };
        }
        if action.needs_processes()
            && self.with_job(id, |live| live.phase()) == Some(Phase::Pending)
        {
            refuse!(Refused, "it has not started; `jobpen kill` takes it out of the queue");
        }
        self.ration(caller, id, action)?;
        for request in Request::for_action(action, &who, Suspender::of(caller.uid, owner.uid)) {
            let patience = if matches!(request, Request::Reclaim) {
                KEEPER_PATIENCE * 100
            } else {
                KEEPER_PATIENCE
            };
            match tokio::time::timeout(patience, self.call(id, request)).await {
                Ok(Some(Ok(()))) => {}
                Ok(Some(Err(error))) => refuse!(Refused, "{error}"),
                Ok(None) if action.needs_processes() => refuse!(Refused, "{}", Refusal::Finished),
                Ok(None) => {}
                Err(_) => refuse!(
                    Failed,
                    "its keeper does not answer; it has the request, and will act if it wakes"
                ),
            }
        }
        self.show(id).await
    }

    /// Makes sure that a job never starts again. Says whether that is all it takes to end it.
    fn dismiss(self: &Rc<Self>, id: JobId, reason: String) -> bool {
        if self.with_job(id, |live| std::mem::take(&mut live.ticket.may_requeue)) == Some(true) {
            self.store_lazily(id);
        }
        let stop = stop_before_start(Cause::Operator, reason);
        if self.with_job(id, |live| matches!(live.stage, Stage::Pending)) == Some(true) {
            tokio::task::spawn_local(self.conclude(id, End::CalledOff(stop)));
            return true;
        }
        let call_off = |attempt: &mut super::live::Attempt| {
            attempt.called_off = (!attempt.is_launched).then_some(stop);
            attempt.called_off.is_some()
        };
        self.with_attempt(id, call_off).unwrap_or(false)
    }

    pub(super) async fn drain(
        self: &Rc<Self>,
        caller: Caller,
        draining: bool,
    ) -> Answer<api::Node> {
        caller.require_privilege("drain the node")?;
        self.tell(|scheduler, _| scheduler.drain(draining));
        tracing::info!(
            "user {} ran `jobpen drain{}`",
            caller.uid,
            if draining { "" } else { " --cancel" }
        );
        self.node_changed().await
    }

    pub(super) async fn set_attributes(
        self: &Rc<Self>,
        caller: Caller,
        change: api::SetAttributes,
    ) -> Answer<api::Node> {
        caller.require_privilege("set the node's attributes")?;
        let set: Vec<(String, String)> = change.set.into_iter().flatten().collect();
        self.tell(|scheduler, _| scheduler.set(&set))?;
        set.iter()
            .for_each(|(name, text)| tracing::info!("node set {}={}", plain(name), plain(text)));
        for name in change.unset.into_iter().flatten() {
            if self.tell(|scheduler, _| scheduler.unset(&name)) {
                tracing::info!("node unset {}", plain(name));
            }
        }
        self.node_changed().await
    }

    async fn node_changed(self: &Rc<Self>) -> Answer<api::Node> {
        let state = self.tell(|scheduler, _| NodeState {
            draining: scheduler.is_draining(),
            overrides: scheduler.overrides(),
        });
        let stored = self.history.write(Write::Node(state));
        self.decide().await;
        let unstored = |error| {
            Denial(
                Fault::Failed,
                format!("that is in force, but will not outlast a restart: {error}"),
            )
        };
        stored.await.map_err(unstored)?;
        Ok(self.describe_node())
    }

    pub(super) async fn node(&self) -> api::Node {
        self.poll_everything().await;
        self.describe_node()
    }

    fn describe_node(&self) -> api::Node {
        let scheduler = self.scheduler.borrow();
        let (capacity, free) = (scheduler.settings().capacity.to_owned(), scheduler.room());
        let phases = [
            Phase::Pending,
            Phase::Starting,
            Phase::Running,
            Phase::Retiring,
            Phase::Vacating,
            Phase::Killing,
        ];
        let mut jobs = std::collections::BTreeMap::from(phases.map(|phase| (phase, 0)));
        for live in self.jobs.borrow().values() {
            jobs.entry(live.phase()).and_modify(|count| *count += 1);
        }
        let attributes = scheduler.machine_attributes(deciding::now()).into_iter();
        api::Node {
            version: env!("CARGO_PKG_VERSION").into(),
            pid: std::process::id(),
            uid: geteuid().as_raw(),
            placement: self.placement.to_string(),
            controllers: self.controllers.iter().map(ToString::to_string).collect(),
            unwatched: self.watcher.borrow().as_ref().err().map(ToString::to_string),
            draining: scheduler.is_draining(),
            shutting_down: self.is_shutting_down(),
            cpus: capacity.cpus(),
            cpus_free: free.cpus(),
            memory_bytes: capacity.memory(),
            memory_free_bytes: free.memory(),
            jobs,
            finished: self.outcomes.borrow().clone(),
            attributes: attributes
                .map(|(name, value)| (name.to_string(), value.to_json()["value"].take()))
                .collect(),
            overrides: scheduler.overrides().into_iter().collect(),
        }
    }
}
