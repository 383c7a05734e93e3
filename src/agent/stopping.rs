//! The agent's own signals. None of them is passed on to a job.

use std::path::PathBuf;
use std::rc::Rc;
use std::task::Poll;

use nix::sys::signal::SigSet;
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};

use super::control::stop_before_start;
use super::live::Stage;
use super::startup::load_policy;
use super::{Agent, aside};
use crate::error::{Context, Result};
use crate::job::{Cause, Moment, Signal, Span, plain};
use crate::keeper::protocol::Request;
use crate::lifecycle::Order;
use crate::linux::clock;
use crate::linux::placement::Placement;
use crate::linux::placement::scope::Bus;

const CAUGHT: [Signal; 7] = [
    Signal::CHLD,
    Signal::HUP,
    Signal::QUIT,
    Signal::TERM,
    Signal::INT,
    Signal::USR2,
    Signal::USR1,
];
/// How long systemd is asked to wait, each time that it is.
const EXTENSION: Span = Span::from_secs(30);
const EXTEND_EVERY: Span = Span::from_secs(1);

pub struct Signals(Vec<(Signal, tokio::signal::unix::Signal)>);

impl Signals {
    pub fn set() -> SigSet {
        crate::linux::sys::signals::set_of(CAUGHT)
    }

    pub fn catch() -> Result<Self> {
        // A file-size limit then fails a write, as a full disk does.
        Signal::from_number(libc::SIGXFSZ)
            .into_iter()
            .for_each(|xfsz| crate::linux::sys::signals::set_ignored(xfsz, true));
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

/// Does nothing unless systemd started us.
pub fn notify(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::warn!("cannot notify systemd: {error}");
    }
}

#[derive(Clone, Copy)]
enum Mode {
    Serving,
    Vacating { until: Moment },
    Killing { until: Moment },
}

impl Agent {
    /// Returns when the agent is to exit.
    pub(super) async fn obey_signals(
        self: &Rc<Self>,
        mut signals: Signals,
        config: Option<PathBuf>,
    ) {
        let mut mode = Mode::Serving;
        loop {
            let ended = self.attempt_ended.notified();
            let now = clock::now();
            let pause = match mode {
                Mode::Serving => None,
                _ if !self.has_attempts() => return tracing::info!("every job has stopped"),
                Mode::Vacating { until } if now >= until => {
                    let timeout = self.scheduler.borrow().settings().shutdown_graceful_timeout;
                    mode = self.kill_all(format!(
                        "SHUTDOWN_GRACEFUL_TIMEOUT ({timeout}) ran out while the agent shut down"
                    ));
                    continue;
                }
                Mode::Killing { until } if now >= until => {
                    return tracing::error!(
                        "SHUTDOWN_FAST_TIMEOUT ran out; the jobs that will not die stay with their keepers"
                    );
                }
                Mode::Vacating { until } | Mode::Killing { until } => {
                    notify(&[NotifyState::ExtendTimeoutUsec(EXTENSION.micros() as u32)]);
                    Some((until - now).min(EXTEND_EVERY).duration())
                }
            };
            let signal = tokio::select! {
                signal = signals.next() => signal,
                () = ended, if pause.is_some() => continue,
                () = tokio::time::sleep(pause.unwrap_or_default()), if pause.is_some() => continue,
            };
            match (signal, mode) {
                (Signal::CHLD, _) => self.reap(),
                (Signal::HUP, Mode::Serving) => self.reload(config.clone()).await,
                (Signal::TERM | Signal::INT, Mode::Serving) => mode = self.vacate_all(signal),
                (Signal::QUIT, Mode::Serving | Mode::Vacating { .. })
                | (Signal::INT, Mode::Vacating { .. }) => {
                    mode = self
                        .kill_all(format!("the agent got {signal}, and is shutting down at once"));
                }
                (Signal::USR2, _) => {
                    self.scheduler.borrow_mut().close();
                    return tracing::info!(
                        "got SIGUSR2: exiting, and leaving the jobs to their keepers"
                    );
                }
                _ => {}
            }
        }
    }

    /// Whether any job has processes, or an end that the history has not been offered.
    pub(super) fn has_attempts(&self) -> bool {
        let is_busy = |stage: &Stage| {
            matches!(stage, Stage::Started(_) | Stage::Finished { is_settled: false, .. })
        };
        self.jobs.borrow().values().any(|live| is_busy(&live.stage))
    }

    /// What every job has been told, for a keeper that was not there to hear it.
    pub(super) fn standing_order(&self) -> Option<Order> {
        self.standing_order.borrow().clone()
    }

    fn order_all(&self, order: Order) {
        self.scheduler.borrow_mut().close();
        notify(&[NotifyState::Stopping]);
        for attempt in self.jobs.borrow_mut().values_mut().filter_map(|live| live.attempt()) {
            if !attempt.is_launched {
                attempt
                    .called_off
                    .get_or_insert_with(|| stop_before_start(Cause::Shutdown, String::new()));
            }
            attempt.call(Request::Order(order.clone()), None);
        }
        self.standing_order.replace(Some(order));
    }

    fn vacate_all(&self, signal: Signal) -> Mode {
        let timeout = self.scheduler.borrow().settings().shutdown_graceful_timeout;
        tracing::info!("got {signal}: vacating every job, for up to {timeout}");
        let outer = match self.placement {
            Placement::Scope(Bus::User) => Some((
                Span::from_secs(120),
                "by default, a logout or power-off (TimeoutStopSec of user@.service)",
            )),
            Placement::Scope(Bus::System) => Some((
                Span::from_secs(1800),
                "by default, a power-off (JobTimeoutSec of poweroff.target)",
            )),
            Placement::Nested(_) => None,
        };
        let (limit, by) = outer
            .filter(|(outer, _)| *outer < timeout)
            .unwrap_or((timeout, "SHUTDOWN_GRACEFUL_TIMEOUT"));
        for (id, live) in self.jobs.borrow_mut().iter_mut() {
            let grace =
                live.attempt().and_then(|attempt| Some(attempt.header.as_ref()?.job.rules.grace()));
            if let Some(grace) = grace.filter(|grace| *grace > limit) {
                tracing::warn!(job_id = %id, "job {id} has a grace of {grace}, but {by} allows only {limit}");
            }
        }
        self.order_all(Order::Vacate {
            cause: Cause::Shutdown,
            reason: "the agent is shutting down".into(),
        });
        Mode::Vacating { until: clock::now() + timeout }
    }

    fn kill_all(&self, reason: String) -> Mode {
        tracing::warn!("killing every job: {reason}");
        self.order_all(Order::Kill { cause: Cause::Shutdown, reason });
        Mode::Killing {
            until: clock::now() + self.scheduler.borrow().settings().shutdown_fast_timeout,
        }
    }

    async fn reload(&self, config: Option<PathBuf>) {
        notify(
            &[NotifyState::Reloading]
                .into_iter()
                .chain(NotifyState::monotonic_usec_now())
                .collect::<Vec<_>>(),
        );
        match aside(move || load_policy(config.as_deref())).await.flatten() {
            Ok((policy, findings)) => {
                findings.iter().for_each(|finding| tracing::warn!("{finding}"));
                self.tell(|scheduler, _| scheduler.reload(policy));
                self.prune();
                self.keep_memory_back().await;
                tracing::info!("reloaded the configuration");
            }
            Err(error) => {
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
}
