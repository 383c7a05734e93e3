//! The life of one probe: when it runs, and what the loop and the log are told.

use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::{Notify, oneshot};

use super::attributes::Printed;
use super::fault_log::FaultLog;
use super::keeper::ProbeSite;
use super::run::{ProbeRunner, Progress};
use crate::agent::handle::AgentHandle;
use crate::agent::mailbox::sleep_until;
use crate::agent::main_loop::Agent;
use crate::agent::sensing::now;
use crate::error::Result;
use crate::htcondor::cron_output::CronOutput;
use crate::job::{Moment, Span, plain};
use crate::linux::clock;
use crate::policy::probes::{Probe, ProbeMode, ProbeProgram};
use crate::queue::ProbeResult;

/// A driver may not be ready when the node has just started.
const INVENTORY_RETRY: Span = Span::from_secs(60);

pub struct ProbeTask {
    agent: AgentHandle,
    probe: Arc<Probe>,
    program: ProbeProgram,
    runner: ProbeRunner,
    reloaded: Rc<Notify>,
    /// Of any probe's result, or of a reload.
    news: Rc<Notify>,
    failures: FaultLog,
    complaints: FaultLog,
}

impl ProbeTask {
    /// `None` for a probe that never runs.
    pub fn new(
        agent: &AgentHandle,
        site: &Rc<ProbeSite>,
        probe: &Arc<Probe>,
        reloaded: &Rc<Notify>,
        news: &Rc<Notify>,
    ) -> Option<Self> {
        let program = probe.program.as_ref().ok().filter(|it| it.mode != ProbeMode::OnDemand)?;
        Some(Self {
            agent: agent.clone(),
            probe: probe.clone(),
            program: program.clone(),
            runner: ProbeRunner::new(site.clone(), &probe.name, program),
            reloaded: reloaded.clone(),
            news: news.clone(),
            failures: FaultLog::default(),
            complaints: FaultLog::default(),
        })
    }

    /// Returns once the sender of `stop` is dropped, and the probe has gone.
    pub async fn live(mut self, stop: oneshot::Receiver<()>) {
        tokio::select! {
            biased;
            _ = stop => {}
            () = self.keep_running() => {}
        }
        self.runner.close().await;
    }

    async fn keep_running(&mut self) {
        loop {
            let began = clock::now();
            let is_due = self.meets_condition().await;
            let mut was_reloaded = false;
            if !is_due {
                self.record(ProbeResult::Skipped).await;
            } else if let Err(error) = self.run(&mut was_reloaded).await {
                self.fail(&error.to_string()).await;
            }
            if self.program.mode == ProbeMode::OneShot {
                self.runner.close().await;
            }
            // A reload is how an administrator says that a fault is mended.
            let reruns = self.program.reruns_at_reload || self.failures.is_failing() || !is_due;
            let must_retry = self.probe.resource.is_some() && self.failures.is_failing();
            let retry = must_retry.then(|| clock::now() + INVENTORY_RETRY);
            let next = next_start(self.program.mode, began, clock::now()).or(retry);
            while !(was_reloaded && reruns) {
                tokio::select! {
                    () = sleep_until(next) => break,
                    () = self.reloaded.notified() => was_reloaded = true,
                }
            }
        }
    }

    async fn meets_condition(&self) -> bool {
        if self.probe.condition().is_none() {
            return true;
        }
        loop {
            let (news, probe) = (self.news.notified(), self.probe.clone());
            if let Some(sensed) = self.agent.with(Agent::when_sensed).await {
                drop(sensed.await);
            }
            match self
                .agent
                .with(move |it| it.scheduler().machine().meets_condition(&probe, now()))
                .await
            {
                Some(is_met) => return is_met,
                None => news.await,
            }
        }
    }

    async fn run(&mut self, was_reloaded: &mut bool) -> Result<()> {
        self.runner.start().await?;
        let (mut output, mut has_spoken) = (CronOutput::new(&self.probe.prefix), false);
        loop {
            tokio::select! {
                progress = self.runner.next(&mut output) => {
                    let progress = progress?;
                    self.publish(&output).await?;
                    has_spoken = true;
                    if let Progress::Exited = progress {
                        return Ok(());
                    }
                }
                () = self.reloaded.notified() => {
                    *was_reloaded = true;
                    // One that has printed nothing may not have set its handler yet.
                    if self.program.hangs_up_at_reload && has_spoken {
                        self.runner.hang_up().await?;
                    }
                }
            }
        }
    }

    async fn record(&self, result: ProbeResult) {
        let probe = self.probe.clone();
        self.agent.with(move |agent| agent.scheduler_mut().take_probe_result(&probe, result)).await;
        self.news.notify_waiters();
    }

    async fn publish(&mut self, output: &CronOutput) -> Result<()> {
        let mut printed = Printed::new(output, &self.probe.prefix, now().unix);
        if let Some(resource) = self.probe.resource.clone() {
            let (inventory, probe) = (printed.take_inventory(&resource)?, self.probe.clone());
            let report = self.agent.with(move |agent| {
                // A reload may have given the resource another source.
                if agent.scheduler().machine().policy().probes.contains(&probe) {
                    agent.set_inventory(&resource, inventory);
                }
            });
            report.await;
        }
        let permitted =
            self.agent.with(|agent| printed.permitted(agent.scheduler().machine().book()));
        let (attributes, complaint) = permitted.await;
        self.record(ProbeResult::Printed(attributes)).await;
        let name = &self.probe.name;
        if self.failures.success() {
            tracing::info!("probe {name} works again");
        }
        match complaint {
            None => drop(self.complaints.success()),
            Some(what) => {
                if let Some(count) = self.complaints.fault(&what, clock::now()) {
                    tracing::warn!("probe {name}: {what}{count}");
                }
            }
        }
        Ok(())
    }

    async fn fail(&mut self, why: &str) {
        let why = plain(why).to_string();
        self.record(ProbeResult::Failed(why.clone())).await;
        let last_words = self.runner.kill().await;
        if let Some(count) = self.failures.fault(&why, clock::now()) {
            let said = match last_words.is_empty() {
                true => String::new(),
                false => format!("; it last said: {}", plain(last_words)),
            };
            let name = &self.probe.name;
            tracing::warn!("probe {name} failed, so it gives no attributes{count}: {why}{said}");
        }
    }
}

/// A run that outlasts its period costs the starts that it has missed.
fn next_start(mode: ProbeMode, began: Moment, now: Moment) -> Option<Moment> {
    match mode {
        ProbeMode::Periodic(period) => {
            let periods = (now - began).micros() / period.micros().max(1) + 1;
            Some(began + Span::from_micros(periods.saturating_mul(period.micros())))
        }
        ProbeMode::WaitForExit(rest) => Some(now + rest),
        ProbeMode::OneShot | ProbeMode::OnDemand => None,
    }
}
