//! The agent's own signals. None of them is passed on to a job.

use std::path::PathBuf;
use std::rc::Rc;
use std::task::Poll;

use nix::sys::signal::SigSet;
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};

use super::configuration::load_policy;
use super::handle::AgentHandle;
use super::mailbox::{on_thread, sleep_until};
use super::main_loop::Agent;
use super::probes::Probes;
use super::scopes::{Scopes, reserve_memory};
use super::shutdown::{Mode, ShutdownStep, Timeouts};
use super::systemd::notify;
use crate::error::{Context, Result};
use crate::job::{Cause, Signal, Span, plain};
use crate::lifecycle::Order;
use crate::linux::clock;
use crate::linux::placement::scope::Bus;
use crate::linux::sys::signals;

const CAUGHT: [Signal; 7] = [
    Signal::CHLD,
    Signal::HUP,
    Signal::QUIT,
    Signal::TERM,
    Signal::INT,
    Signal::USR2,
    Signal::USR1,
];
/// During a shutdown, systemd is asked again and again to wait this much longer.
const EXTENSION: Span = Span::from_secs(30);
const EXTEND_EVERY: Span = Span::from_secs(1);

pub struct AgentSignals(Vec<(Signal, tokio::signal::unix::Signal)>);

impl AgentSignals {
    pub fn set() -> SigSet {
        signals::set_of(CAUGHT)
    }

    pub fn catch() -> Result<Self> {
        // With SIGXFSZ ignored, a limit on file size fails a write as a full disk does.
        Signal::from_number(libc::SIGXFSZ)
            .into_iter()
            .for_each(|xfsz| signals::set_ignored(xfsz, true));
        let catch = |caught: Signal| Ok((caught, signal(SignalKind::from_raw(caught.number()))?));
        CAUGHT
            .into_iter()
            .map(catch)
            .collect::<std::io::Result<_>>()
            .map(Self)
            .context(|| "cannot catch signals")
    }

    async fn next(&mut self) -> Signal {
        std::future::poll_fn(|context| {
            let ready = self.0.iter_mut().find_map(|(signal, stream)| {
                stream.poll_recv(context).is_ready().then_some(*signal)
            });
            ready.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

/// Returns when the agent is to exit.
pub async fn obey(
    mut signals: AgentSignals,
    agent: &AgentHandle,
    config: Option<PathBuf>,
    scopes: Option<Rc<Scopes>>,
    probes: &mut Probes,
) {
    let mut mode = Mode::Serving;
    let mut idle = None;
    loop {
        let extend_at = mode.deadline().map(|deadline| {
            notify(&[NotifyState::ExtendTimeoutUsec(EXTENSION.micros() as u32)]);
            deadline.min(clock::now() + EXTEND_EVERY)
        });
        let signal = tokio::select! {
            biased;
            Some(_) = async { Some(idle.as_mut()?.await) } => {
                return match agent.with(|agent| agent.jobs().count_set_aside()).await {
                    0 => tracing::info!("every job has stopped"),
                    count => tracing::warn!("jobs of a newer release may run on ({count}); all others have stopped"),
                };
            }
            signal = signals.next() => Some(signal),
            () = sleep_until(extend_at) => None,
        };
        let timeouts = agent.with(move |agent| {
            if signal == Some(Signal::CHLD) {
                agent.runner().reap_orphans();
            }
            let settings = agent.settings();
            Timeouts {
                graceful: settings.shutdown_graceful_timeout,
                fast: settings.shutdown_fast_timeout,
            }
        });
        let timeouts = timeouts.await;
        let order = match mode.step(signal, timeouts, clock::now()) {
            None => continue,
            Some(ShutdownStep::Reload) => {
                reload(agent, config.clone(), scopes.as_deref(), probes).await;
                continue;
            }
            Some(ShutdownStep::VacateAll(signal)) => {
                tracing::info!("got {signal}: vacating every job, for up to {}", timeouts.graceful);
                let bus = scopes.as_ref().map(|scopes| scopes.bus());
                agent.with(move |agent| warn_of_cut_graces(agent, bus, timeouts.graceful)).await;
                Order::Vacate {
                    cause: Cause::Shutdown,
                    reason: "the agent is shutting down".into(),
                }
            }
            Some(ShutdownStep::KillAll(reason)) => {
                tracing::warn!("killing every job: {reason}");
                Order::Kill { cause: Cause::Shutdown, reason }
            }
            Some(ShutdownStep::Leave) => {
                agent.with(|agent| agent.scheduler_mut().close()).await;
                return tracing::info!(
                    "got SIGUSR2: exiting, and leaving the jobs to their keepers"
                );
            }
            Some(ShutdownStep::GiveUp) => {
                return tracing::error!(
                    "SHUTDOWN_FAST_TIMEOUT ran out; the jobs that will not die stay with their keepers"
                );
            }
        };
        notify(&[NotifyState::Stopping]);
        let shut_down = agent.with(|agent| {
            agent.scheduler_mut().close();
            agent.runner().shut_down(order);
            agent.runner().when_idle()
        });
        idle = Some(shut_down.await);
    }
}

/// Names the jobs whose grace is longer than a shutdown may take.
fn warn_of_cut_graces(agent: &Agent, bus: Option<Bus>, timeout: Span) {
    let outer = bus.map(|bus| match bus {
        Bus::User => (120, "by default, a logout or power-off (TimeoutStopSec of user@.service)"),
        Bus::System => (1800, "by default, a power-off (JobTimeoutSec of poweroff.target)"),
    });
    let (limit, by) = (outer.map(|(seconds, by)| (Span::from_secs(seconds), by)))
        .filter(|(outer, _)| *outer < timeout)
        .unwrap_or((timeout, "SHUTDOWN_GRACEFUL_TIMEOUT"));
    for (id, attempt) in agent.jobs().attempts() {
        let (id, grace) = (id.job, attempt.follower().header().map(|it| it.job.rules.grace()));
        if let Some(grace) = grace.filter(|grace| *grace > limit) {
            tracing::warn!(job_id = %id, "job {id} has a grace of {grace}, but {by} allows only {limit}");
        }
    }
}

async fn reload(
    agent: &AgentHandle,
    config: Option<PathBuf>,
    scopes: Option<&Scopes>,
    probes: &mut Probes,
) {
    let reloading = [NotifyState::Reloading].into_iter().chain(NotifyState::monotonic_usec_now());
    notify(&Vec::from_iter(reloading));
    match on_thread(move || load_policy(config.as_deref())).await.flatten() {
        Ok((policy, findings)) => {
            findings.iter().for_each(|finding| tracing::warn!("{finding}"));
            let settings = agent.with(|agent| {
                agent.reload(policy);
                agent.settings().clone()
            });
            reserve_memory(scopes, &settings.await).await;
            probes.follow_policy().await;
            tracing::info!("reloaded the configuration");
        }
        Err(error) => {
            // The first two lines of a diagnostic say what is wrong, and where.
            let text = error.to_string();
            let words: Vec<&str> = text.lines().take(2).map(str::trim).collect();
            tracing::error!(
                "the old configuration stays, as the new one is bad: {}",
                plain(words.join(" "))
            );
        }
    }
    notify(&[NotifyState::Ready]);
}
