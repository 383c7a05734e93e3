//! Runs the probes. Each has an async task beside the loop, and a keeper that contains it.

mod attributes;
mod fault_log;
mod keeper;
mod run;
mod task;

use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::{Notify, oneshot};
use tokio::task::{JoinHandle, spawn_local};

use super::handle::AgentHandle;
use crate::keeper::probe::ProbeMark;
use crate::policy::probes::Probe;
pub use keeper::ProbeSite;
use task::ProbeTask;

struct LiveProbe {
    probe: Arc<Probe>,
    reloaded: Rc<Notify>,
    /// The task ends when this is dropped.
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

pub struct Probes {
    agent: AgentHandle,
    site: Rc<ProbeSite>,
    news: Rc<Notify>,
    live: Vec<LiveProbe>,
}

impl Probes {
    /// First removes what the probes of the last agent have left.
    pub async fn start(agent: &AgentHandle, site: ProbeSite) -> Self {
        match ProbeMark::all(&site.runtime) {
            Ok(marks) => wait_for(marks.into_iter().map(|it| spawn_local(keeper::clear(it)))).await,
            Err(error) => tracing::warn!("cannot look for what probes left: {error}"),
        }
        let mut probes =
            Self { agent: agent.clone(), site: site.into(), news: Rc::default(), live: Vec::new() };
        probes.follow_policy().await;
        probes
    }

    /// Call it after a reload. A probe whose definition is as before goes on undisturbed.
    pub async fn follow_policy(&mut self) {
        let wanted =
            self.agent.with(|agent| agent.scheduler().machine().policy().probes.clone()).await;
        self.stop_unless(|probe| wanted.contains(probe)).await;
        self.live.iter().for_each(|live| live.reloaded.notify_one());
        self.news.notify_waiters();
        for probe in wanted {
            if self.live.iter().any(|live| live.probe == probe) {
                continue;
            }
            let (reloaded, (stop, stopped)) = (Rc::default(), oneshot::channel());
            if let Some(task) =
                ProbeTask::new(&self.agent, &self.site, &probe, &reloaded, &self.news)
            {
                let task = spawn_local(task.live(stopped));
                self.live.push(LiveProbe { probe, reloaded, stop, task });
            }
        }
    }

    pub async fn stop(mut self) {
        self.stop_unless(|_| false).await;
    }

    async fn stop_unless(&mut self, stays: impl Fn(&Arc<Probe>) -> bool) {
        let leaving = self.live.extract_if(.., |live| !stays(&live.probe));
        wait_for(leaving.map(|LiveProbe { stop, task, .. }| {
            drop(stop);
            task
        }))
        .await;
    }
}

async fn wait_for(tasks: impl Iterator<Item = JoinHandle<()>>) {
    for task in Vec::from_iter(tasks) {
        task.await.unwrap_or_else(|error| tracing::warn!("a probe's task failed: {error}"));
    }
}
