//! The stages of an attempt, and what each input does in each.

use std::time::Duration;

use super::keeper_faults::KeeperFaults;
use super::messages::{Effect, End, Input, ReplySender, stop_before_start};
use crate::agent::mailbox::RETRY;
use crate::error::{Error, ErrorKind, Result};
use crate::job::{Cause, Event, EventKind, Stop};
use crate::keeper::client::{Follower, KeeperStatus, KeeperUpdate};
use crate::keeper::protocol::Request;
use crate::lifecycle::AttemptRules;
use crate::store::spool::Replay;

/// How many keepers may die with no word before they start the job. The job may be the cause.
const MAX_FAILED_STARTS: u32 = 5;

/// How far the start of the job has got.
#[derive(Debug)]
enum Start {
    /// No keeper has the job, so it can still be cancelled.
    Due(AttemptRules),
    /// A keeper was told to start the job, and may have.
    Launched(AttemptRules),
    /// The job is never started again.
    Done,
}

/// What the attempt waits for.
#[derive(Debug)]
enum AttemptStage {
    /// A cancellation takes effect when the fork is over, so that no scope is left half made.
    ForkingToStart,
    ForkingToReplace,
    Connected,
    /// `declined` is why the last keeper did not take the job on.
    FindingKeeper {
        declined: Option<Error>,
    },
    Waiting {
        declined: Option<Error>,
    },
    /// No keeper is to be had, so the agent kills the job itself.
    Killing {
        stop: Stop,
        waited: Duration,
    },
    Ended,
}

pub struct Attempt {
    stage: AttemptStage,
    start: Start,
    follower: Follower<ReplySender>,
    /// Whether the job's processes become this agent's children when their keeper dies.
    is_descendant: bool,
    /// Takes effect once it is certain that no keeper has started the job.
    cancelled: Option<Stop>,
    failed_starts: u32,
    /// Whether the last lookup found a keeper that lives and does not listen.
    is_keeper_unreachable: bool,
    faults: KeeperFaults,
}

impl Attempt {
    /// A new attempt of a job whose last event has the number `last_event`.
    pub fn start(rules: AttemptRules, last_event: u64) -> (Self, Vec<Effect>) {
        let mut attempt = Self::new(Start::Due(rules), last_event);
        let effects = attempt.go_on(None);
        (attempt, effects)
    }

    /// An attempt that an earlier agent started.
    pub fn adopt(spool: Option<Replay>, last_event: u64) -> (Self, Vec<Effect>) {
        let mut attempt = Self::new(Start::Done, last_event);
        let mut effects = Vec::from_iter(spool.map(|spool| changed(attempt.follower.learn(spool))));
        effects.extend(attempt.go_on(None));
        (attempt, effects)
    }

    fn new(start: Start, last_event: u64) -> Self {
        let (follower, is_descendant) = (Follower::new(last_event), !matches!(start, Start::Done));
        Self {
            stage: AttemptStage::Waiting { declined: None },
            start,
            follower,
            is_descendant,
            cancelled: None,
            failed_starts: 0,
            is_keeper_unreachable: false,
            faults: KeeperFaults::default(),
        }
    }

    pub fn follower(&self) -> &Follower<ReplySender> {
        &self.follower
    }

    /// For making calls, and taking those that are due.
    pub fn follower_mut(&mut self) -> &mut Follower<ReplySender> {
        &mut self.follower
    }

    /// Why the job has no keeper that answers, if it has none.
    pub fn keeper_fault(&self) -> Option<&str> {
        self.faults.fault()
    }

    pub fn is_connected(&self) -> bool {
        matches!(self.stage, AttemptStage::Connected)
    }

    /// Whether it waits for a keeper to answer, or to listen.
    pub fn awaits_keeper(&self) -> bool {
        match self.stage {
            AttemptStage::Connected => self.follower.is_owed_an_answer(),
            AttemptStage::Waiting { .. } => self.is_keeper_unreachable,
            _ => false,
        }
    }

    /// Set while the agent kills the job itself. The flag says that the job is stuck.
    pub fn own_kill(&self) -> Option<(&Stop, bool)> {
        let AttemptStage::Killing { stop, waited } = &self.stage else { return None };
        Some((stop, *waited >= self.follower.header()?.job.rules.killing_timeout.duration()))
    }

    /// Ends the attempt if no keeper has the job yet. `None` if one may have.
    pub fn cancel(&mut self, stop: Stop) -> Option<Vec<Effect>> {
        // A shutdown only postpones the job, and must not undo a `kill`.
        if self.cancelled.is_none() || stop.cause != Cause::Shutdown {
            self.cancelled = Some(stop.clone());
        }
        match (&self.start, &self.stage) {
            (Start::Launched(_) | Start::Done, _) => None,
            (_, AttemptStage::ForkingToStart) => Some(Vec::new()),
            _ => Some(self.end_unstarted(End::Cancelled(stop))),
        }
    }

    pub fn step(&mut self, input: Input) -> Vec<Effect> {
        match (&mut self.stage, input) {
            (AttemptStage::Ended, _) => Vec::new(),
            (_, Input::CannotStart(error)) => self.end_unstarted(End::CannotStart(error)),
            (_, Input::NodeFault(error)) => self.end_unstarted(End::NodeFault(error)),

            (AttemptStage::ForkingToStart, Input::Forked(Err(error))) => {
                self.end_unstarted(End::NodeFault(error))
            }
            (AttemptStage::ForkingToStart, Input::Forked(Ok(keeper))) => {
                match (self.cancelled.take(), &self.start) {
                    (Some(stop), _) => self.end(End::Cancelled(stop)),
                    (None, Start::Due(rules)) => {
                        let launch = Effect::Launch(keeper, rules.clone());
                        self.advance_start(Start::Launched);
                        self.enter(AttemptStage::Connected, launch)
                    }
                    (None, _) => self.go_on(None),
                }
            }
            (AttemptStage::ForkingToReplace, Input::Forked(Ok(_))) => {
                let mut resumption = self.follower.resumption(false, self.is_descendant);
                resumption.fault = self.faults.note_replacement();
                self.enter(AttemptStage::Connected, Effect::Resume(resumption))
            }
            (AttemptStage::ForkingToReplace, Input::Forked(Err(error)))
            | (AttemptStage::FindingKeeper { .. }, Input::LookupFailed(error)) => {
                let fault = format!("the job has no keeper that can be reached: {error}");
                match self.follower.open_kill().filter(|_| self.follower.header().is_some()) {
                    Some((cause, reason)) => self.kill(cause, reason.into(), &fault),
                    None => [self.report(&fault), self.wait(None, RETRY)]
                        .into_iter()
                        .flatten()
                        .collect(),
                }
            }

            (AttemptStage::Killing { stop, .. }, Input::Killed(Ok(true))) => {
                let stop = stop.clone();
                self.end(End::Killed(stop))
            }
            (AttemptStage::Killing { waited, .. }, Input::Killed(killed)) => {
                let rest = self.faults.rest();
                *waited += rest;
                let fault = killed.err().map(|error| format!("the job has no keeper, and {error}"));
                let mut effects = fault.map(|fault| self.report(&fault)).unwrap_or_default();
                effects.extend([Effect::Changed(Vec::new()), Effect::Wait(rest)]);
                effects
            }
            (AttemptStage::Killing { .. }, Input::Woken) => vec![Effect::KillJob],

            (_, Input::Silent { fault, was_killed }) => {
                if was_killed {
                    self.faults.note_killed(&fault);
                }
                self.report(&fault)
            }
            (AttemptStage::Connected, Input::Heard(message, spool)) => {
                let update = self.follower.hear(message, spool);
                self.take_in(update)
            }
            (AttemptStage::FindingKeeper { declined }, Input::LookedUp(keeper, spool)) => {
                let declined = declined.take();
                self.weigh_lookup(keeper, spool, declined)
            }
            (AttemptStage::Waiting { declined }, Input::Woken) => {
                let declined = declined.take();
                self.go_on(declined)
            }

            // Each of these answers an effect, and is awaited in no other stage.
            (
                _,
                Input::Forked(_)
                | Input::LookedUp(..)
                | Input::LookupFailed(_)
                | Input::Heard(..)
                | Input::Killed(_)
                | Input::Woken,
            ) => Vec::new(),
        }
    }

    fn advance_start(&mut self, next: fn(AttemptRules) -> Start) {
        self.start = match std::mem::replace(&mut self.start, Start::Done) {
            Start::Due(rules) | Start::Launched(rules) => next(rules),
            Start::Done => Start::Done,
        };
    }

    fn enter(&mut self, stage: AttemptStage, effect: Effect) -> Vec<Effect> {
        self.stage = stage;
        vec![effect]
    }

    fn end(&mut self, end: End) -> Vec<Effect> {
        self.enter(AttemptStage::Ended, Effect::End(end))
    }

    /// For a job that has had no process. If it was cancelled meanwhile, that is how it ends.
    fn end_unstarted(&mut self, end: End) -> Vec<Effect> {
        let end = self.cancelled.take().map_or(end, End::Cancelled);
        self.end(end)
    }

    /// A keeper has written the job's last entry.
    fn finish(&mut self) -> Vec<Effect> {
        let (header, state) = (self.follower.header(), self.follower.state());
        if !state.is_node_fault {
            return self.end(End::Finished);
        }
        let cause = header.map_or("a start failed".into(), |header| header.record(state).reason);
        let end = End::NodeFault(Error::new(cause));
        [Effect::DiscardUnstarted].into_iter().chain(self.end_unstarted(end)).collect()
    }

    fn wait(&mut self, declined: Option<Error>, rest: Duration) -> Vec<Effect> {
        self.enter(AttemptStage::Waiting { declined }, Effect::Wait(rest))
    }

    fn report(&mut self, fault: &str) -> Vec<Effect> {
        Vec::from_iter(self.faults.set_fault(fault).then(|| Effect::Trouble(fault.into())))
    }

    fn kill(&mut self, cause: Cause, reason: String, fault: &str) -> Vec<Effect> {
        let grace_cut_by = Some(reason.clone());
        let stop = Stop { escalated: true, grace_cut_by, ..stop_before_start(cause, reason) };
        let mut effects = self.report(&format!("{fault}; the agent kills the job itself"));
        effects.extend(
            self.enter(AttemptStage::Killing { stop, waited: Duration::ZERO }, Effect::KillJob),
        );
        effects
    }

    /// Takes the next step towards a connection with a keeper.
    fn go_on(&mut self, declined: Option<Error>) -> Vec<Effect> {
        match &self.start {
            Start::Due(rules) => {
                let fork = Effect::ForkToStart(rules.clone());
                self.enter(AttemptStage::ForkingToStart, fork)
            }
            Start::Launched(_) | Start::Done => {
                self.enter(AttemptStage::FindingKeeper { declined }, Effect::FindKeeper)
            }
        }
    }

    fn take_in(&mut self, update: KeeperUpdate<ReplySender>) -> Vec<Effect> {
        self.is_keeper_unreachable = false;
        if let KeeperUpdate::Gone(declined) = update {
            declined.iter().for_each(|error| self.faults.note_error(error));
            let rest = if declined.is_some() && self.follower.header().is_some() {
                RETRY
            } else {
                self.faults.rest()
            };
            return self.wait(declined, rest);
        }
        if let Some(fault) = self.faults.note_heard() {
            let reason = format!("for a while, {fault}");
            self.follower.call(Request::Note { event: EventKind::Warning, reason }, None);
        }
        match update {
            KeeperUpdate::Changed { events, is_new_keeper } => {
                let state = self.follower.state();
                // A start that the node made fail is no part of the job's story.
                let mut effects = Vec::from_iter((!state.is_node_fault).then(|| changed(events)));
                if state.main.is_some() {
                    self.start = Start::Done;
                }
                match state.is_finished() {
                    true => effects.extend(self.finish()),
                    false => effects.extend(is_new_keeper.then_some(Effect::NewKeeper)),
                }
                effects
            }
            KeeperUpdate::Answered(reply, answer) => {
                // That keeper's job has not started, so an order has had no effect that lasts.
                if !self.follower.state().is_node_fault {
                    // The caller may have hung up.
                    drop(reply.send(answer));
                }
                Vec::new()
            }
            KeeperUpdate::Drain => vec![Effect::Drain],
            KeeperUpdate::ListProcesses => vec![Effect::ListProcesses],
            KeeperUpdate::Gone(_) | KeeperUpdate::Nothing => Vec::new(),
        }
    }

    fn weigh_lookup(
        &mut self,
        keeper: KeeperStatus,
        spool: Result<Option<Replay>>,
        declined: Option<Error>,
    ) -> Vec<Effect> {
        let mut effects = Vec::new();
        let read =
            spool.map(|spool| effects.extend(spool.map(|it| changed(self.follower.learn(it)))));
        self.is_keeper_unreachable = keeper == KeeperStatus::Unknown;
        let next = match (keeper, read) {
            (_, Err(error)) if error.kind() == ErrorKind::FromNewerRelease => {
                self.end(End::FromNewerRelease(error))
            }
            (KeeperStatus::Listening, _) => {
                (self.stage, self.start) = (AttemptStage::Connected, Start::Done);
                Vec::new()
            }
            _ if self.follower.state().is_finished() => self.finish(),
            (KeeperStatus::Unknown, _) => {
                let rest = self.faults.rest();
                self.wait(declined, rest)
            }
            // The new keeper is told what is known, so it does not need the spool.
            _ if self.follower.header().is_some() => self.replace_keeper(),
            (_, Err(error)) => self.end(End::Lost(format!("its keeper is dead, and {error}"))),
            (_, Ok(())) => {
                let is_lost = matches!(self.start, Start::Done);
                effects.extend(
                    (is_lost || keeper == KeeperStatus::Dead).then_some(Effect::DiscardUnstarted),
                );
                match is_lost {
                    true => self.end(End::Lost("its keeper and its spool are gone".into())),
                    false => self.start_again(declined),
                }
            }
        };
        effects.extend(next);
        effects
    }

    fn replace_keeper(&mut self) -> Vec<Effect> {
        self.start = Start::Done;
        if let Some(reason) = self.faults.why_given_up() {
            return self.kill(Cause::KeeperDied, reason.clone(), &reason);
        }
        // While no keeper can be forked, the log has said so already.
        let is_news = self.faults.is_death_news();
        let death = format!("{}; starting another", self.faults.describe_death());
        let fork = self.enter(AttemptStage::ForkingToReplace, Effect::ForkToReplace);
        is_news.then_some(Effect::Trouble(death)).into_iter().chain(fork).collect()
    }

    /// The keeper went before it wrote a header. It may have said what the node lacks.
    fn start_again(&mut self, declined: Option<Error>) -> Vec<Effect> {
        self.advance_start(Start::Due);
        self.failed_starts += 1;
        let death = Error::new("its keeper died before it started the job");
        match declined {
            Some(error) => self.end_unstarted(End::NodeFault(error)),
            None if self.cancelled.is_some() || self.failed_starts >= MAX_FAILED_STARTS => {
                self.end_unstarted(End::CannotStart(death))
            }
            None => {
                let trouble = Effect::Trouble(format!("{death}; trying again"));
                [trouble].into_iter().chain(self.wait(None, RETRY)).collect()
            }
        }
    }
}

/// Leaves out a keeper's `finished`, as the job may be queued again.
fn changed(mut events: Vec<Event>) -> Effect {
    events.pop_if(|event| event.event == EventKind::Finished);
    Effect::Changed(events)
}
