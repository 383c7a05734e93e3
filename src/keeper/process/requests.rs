//! What peers ask for, and when they get their answer.

use super::Keeper;
use super::main_process::MainProcess;
use super::peers::{News, PeerId};
use crate::error::{Error, Result, fail};
use crate::job::{Cause, Coverage, EventKind, Findings, Moment, Phase, Span};
use crate::keeper::protocol::{Call, Message, Request};
use crate::lifecycle::{Input, Order, Refusal};
use crate::linux::clock;

/// How long `suspend` and `continue` wait for the kernel.
const FREEZER_PATIENCE: Span = Span::from_secs(5);

#[derive(Clone, Copy)]
enum Until {
    Now,
    Frozen(Moment),
    Thawed(Moment),
    SignalsSent,
    Reclaimed,
}

pub struct Waiter {
    peer: PeerId,
    id: Option<u64>,
    until: Result<Until>,
}

impl Waiter {
    pub fn deadline(&self) -> Option<Moment> {
        match self.until {
            Ok(Until::Frozen(by) | Until::Thawed(by)) => Some(by),
            _ => None,
        }
    }
}

impl Keeper<'_> {
    pub(super) fn hear(&mut self, news: News) {
        match news {
            News::Call(peer, Call { id, request }) => {
                let until = self.begin(peer, request);
                self.waiters.push(Waiter { peer, id, until });
            }
            News::Left(peer) => {
                if self.watcher.take_if(|watcher| *watcher == peer).is_some() {
                    self.journal.state.coverage = Coverage::Partial;
                    self.journal.touch();
                }
                if peer == PeerId::FIRST && self.is_of_run() {
                    self.vacate(Cause::Caller, "`jobpen run` was killed".into());
                }
            }
        }
    }

    fn begin(&mut self, peer: PeerId, request: Request) -> Result<Until> {
        match request {
            Request::Order(order) => return self.obey(order),
            Request::Signal { .. } | Request::Reclaim if self.ending.has_begun() => {
                fail!("{}", Refusal::Finished)
            }
            Request::Signal { signal, main_only, reason } => {
                self.queue_signal(signal, main_only, reason);
                return Ok(Until::SignalsSent);
            }
            Request::Reclaim => return self.start_reclaiming().map(|()| Until::Reclaimed),
            Request::Note { .. } | Request::Watch | Request::Findings { .. }
                if self.journal.state.is_finished() => {}
            Request::Note { event, reason } => self.journal.report(event, &reason),
            Request::Watch if self.ending.has_begun() => {}
            Request::Watch => self.watcher = Some(peer),
            Request::Findings { findings, coverage, last } => {
                self.add_findings(findings, coverage);
                self.watcher.take_if(|_| last);
            }
            Request::MainExited(exit) => {
                if !matches!(self.main, MainProcess::Child { .. } | MainProcess::Gone) {
                    self.main_exited(Some(exit));
                }
            }
            Request::Stored => self.ending.note_stored(),
        }
        Ok(Until::Now)
    }

    fn obey(&mut self, order: Order) -> Result<Until> {
        let by = clock::now() + FREEZER_PATIENCE;
        let until = match order {
            Order::Suspend { .. } if self.ending.has_begun() => fail!("{}", Refusal::Finished),
            // The job is over, and an order must not change how it ended.
            _ if self.ending.has_begun() => return Ok(Until::Now),
            Order::Suspend { .. } => Until::Frozen(by),
            Order::Continue { .. } => Until::Thawed(by),
            Order::Vacate { .. } => Until::SignalsSent,
            Order::Retire { .. } | Order::Reprieve { .. } | Order::Kill { .. } => Until::Now,
        };
        self.step(Input::Order(order), clock::now())
            .map_err(|refusal| Error::new(refusal.to_string()))?;
        Ok(until)
    }

    fn add_findings(&mut self, news: Findings, coverage: Coverage) {
        let known = &mut self.journal.state.findings;
        known.crashes_omitted = known.crashes_omitted.saturating_add(news.crashes_omitted);
        known.failures_omitted = known.failures_omitted.saturating_add(news.failures_omitted);
        for death in news.crashes.into_iter().chain(news.failures) {
            let state = &self.journal.state;
            let is_ours = death.signal.is_some_and(|signal| state.sent.contains(&signal));
            let is_main = state.main.is_some_and(|main| main.pid == death.process.pid);
            if is_ours || is_main || self.is_reclaimer(death.process.pid) {
                continue;
            }
            // Mere failures are common, so they wait for the next entry.
            if death.is_crash() && state.findings.crashes.len() < Findings::MAX_CRASHES {
                self.journal.report(EventKind::Crashed, &death.to_string());
            }
            self.journal.state.findings.add(death);
        }
        if coverage == Coverage::Partial && self.journal.state.coverage == Coverage::Full {
            self.journal.state.coverage = Coverage::Partial;
            self.journal.touch();
        }
    }

    /// `None` while the answer is not yet known.
    fn answer(&self, until: Until) -> Option<Result<()>> {
        let is_suspended = !self.life().suspended_by().is_empty();
        let is_late = |by: Moment| clock::now() >= by;
        let failure = |why: String| Some(Err(Error::new(why)));
        match until {
            Until::Now => Some(Ok(())),
            Until::Frozen(_) if self.ending.has_begun() => failure(Refusal::Finished.to_string()),
            Until::Frozen(_) if self.life().phase() >= Phase::Vacating => {
                failure(Refusal::Stopping.to_string())
            }
            _ if self.ending.has_begun() => Some(Ok(())),
            Until::Frozen(_) if self.facts.frozen || !is_suspended => Some(Ok(())),
            Until::Frozen(by) if is_late(by) => failure(format!(
                "it has not frozen within {FREEZER_PATIENCE}: a process is waiting in the kernel, \
                 most often on storage; the others are suspended, and `continue` and `kill` work"
            )),
            Until::Thawed(_) if !self.facts.frozen || is_suspended => Some(Ok(())),
            Until::Thawed(by) if is_late(by) => {
                failure("it is still frozen, as a cgroup above it is frozen".into())
            }
            Until::Frozen(_) | Until::Thawed(_) => None,
            Until::SignalsSent => (!self.signalling.is_waiting()).then_some(Ok(())),
            Until::Reclaimed => (!self.gauges.is_reclaiming()).then_some(Ok(())),
        }
    }

    /// Call this after publishing, so that a peer has the new state before its reply.
    pub(super) fn answer_waiters(&mut self) {
        for waiter in std::mem::take(&mut self.waiters) {
            let answer = match &waiter.until {
                Ok(until) => self.answer(*until),
                Err(error) => Some(Err(error.clone())),
            };
            let is_overdue = waiter.deadline().is_some_and(|by| clock::now() >= by);
            if let (Some(Err(error)), true) = (&answer, is_overdue) {
                self.journal.warn(&error.to_string());
                self.publish();
            }
            match (answer, waiter.id) {
                (None, _) => self.waiters.push(waiter),
                (Some(answer), Some(id)) => {
                    let error = answer.err().map(|error| error.to_string());
                    self.peers.send(waiter.peer, &Message::Reply { id, error });
                }
                (Some(_), None) => {}
            }
        }
    }
}
