//! The stages of an attempt, and what each input does in each.

use std::time::Duration;

use super::messages::{Effect, End, Input, ReplySender};
use crate::agent::mailbox::RETRY;
use crate::error::{Error, ErrorKind, Result};
use crate::job::{Cause, Event, EventKind, Stop};
use crate::keeper::client::{Follower, KeeperStatus, KeeperUpdate};
use crate::lifecycle::AttemptRules;
use crate::store::spool::Replay;

/// How often a start may fail, for reasons that are not the job's, before the job is given up.
const MAX_FAILED_STARTS: u32 = 5;
/// How long a keeper that is starting or ending has before the next look at its spool.
const PROBE_INTERVAL: Duration = Duration::from_millis(10);

/// How far the start of the job has got.
#[derive(Debug)]
enum Start {
    /// The history does not have the claim yet.
    Unclaimed(AttemptRules),
    /// No keeper has the job, so it can still be cancelled.
    Claimed(AttemptRules),
    /// A keeper was told to start the job, and may have.
    Launched(AttemptRules),
    /// The job is never started again.
    Done,
}

/// What the attempt waits for.
#[derive(Debug)]
enum AttemptStage {
    StoringClaim,
    /// A cancellation takes effect when the fork is over, so that no scope is left half made.
    ForkingToStart {
        cancelled: Option<Stop>,
    },
    ForkingToReplace,
    Connected,
    /// `declined` is why the last keeper did not take the job on.
    Probing {
        declined: Option<Error>,
    },
    Waiting {
        declined: Option<Error>,
    },
    Ended,
}

pub struct Attempt {
    stage: AttemptStage,
    start: Start,
    follower: Follower<ReplySender>,
    /// Whether the job's processes become this agent's children when their keeper dies.
    is_descendant: bool,
    failures: u32,
}

impl Attempt {
    /// A new attempt of a job whose last event has the number `last_event`.
    pub fn start(rules: AttemptRules, last_event: u64) -> (Self, Vec<Effect>) {
        let mut attempt = Self::new(Start::Unclaimed(rules), last_event);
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
            failures: 0,
        }
    }

    pub fn follower(&self) -> &Follower<ReplySender> {
        &self.follower
    }

    /// For making calls, and taking those that are due.
    pub fn follower_mut(&mut self) -> &mut Follower<ReplySender> {
        &mut self.follower
    }

    /// Ends the attempt if no keeper has the job yet. `None` if one may have.
    pub fn cancel(&mut self, stop: Stop) -> Option<Vec<Effect>> {
        match (&self.start, &mut self.stage) {
            (Start::Launched(_) | Start::Done, _) => None,
            (_, AttemptStage::ForkingToStart { cancelled }) => {
                // A shutdown only postpones the job, and must not undo a `kill`.
                if cancelled.is_none() || stop.cause != Cause::Shutdown {
                    *cancelled = Some(stop);
                }
                Some(Vec::new())
            }
            _ => Some(self.end(End::Cancelled(stop))),
        }
    }

    pub fn step(&mut self, input: Input) -> Vec<Effect> {
        match (&mut self.stage, input) {
            (AttemptStage::Ended, _) => Vec::new(),
            (_, Input::CannotStart(error)) => self.end(End::CannotStart(error)),

            (AttemptStage::StoringClaim, Input::ClaimStored(Ok(()))) => {
                self.advance_start(Start::Claimed);
                self.failures = 0;
                self.go_on(None)
            }
            (AttemptStage::ForkingToStart { cancelled }, Input::Forked(forked)) => {
                match (cancelled.take(), forked, &self.start) {
                    (Some(stop), ..) => self.end(End::Cancelled(stop)),
                    (None, Ok(keeper), Start::Claimed(rules)) => {
                        let launch = Effect::Launch(keeper, rules.clone());
                        self.advance_start(Start::Launched);
                        self.enter(AttemptStage::Connected, launch)
                    }
                    (None, Ok(_), _) => self.go_on(None),
                    (None, Err(error), _) => self.fail(error),
                }
            }
            (AttemptStage::ForkingToReplace, Input::Forked(Ok(_))) => {
                let resumption = self.follower.resumption(false, self.is_descendant);
                self.enter(AttemptStage::Connected, Effect::Resume(resumption))
            }
            (AttemptStage::StoringClaim, Input::ClaimStored(Err(error)))
            | (AttemptStage::ForkingToReplace, Input::Forked(Err(error)))
            | (AttemptStage::Probing { .. }, Input::ProbeFailed(error)) => self.fail(error),

            (AttemptStage::Connected, Input::Heard(message, spool)) => {
                let update = self.follower.hear(message, spool);
                self.take_in(update)
            }
            (AttemptStage::Probing { declined }, Input::Probed(keeper, spool)) => {
                let declined = declined.take();
                self.weigh_probe(keeper, spool, declined)
            }
            (AttemptStage::Waiting { declined }, Input::Woken) => {
                let declined = declined.take();
                self.go_on(declined)
            }

            // Each of these answers an effect, and is awaited in no other stage.
            (
                _,
                Input::ClaimStored(_)
                | Input::Forked(_)
                | Input::Probed(..)
                | Input::ProbeFailed(_)
                | Input::Heard(..)
                | Input::Woken,
            ) => Vec::new(),
        }
    }

    fn advance_start(&mut self, next: fn(AttemptRules) -> Start) {
        self.start = match std::mem::replace(&mut self.start, Start::Done) {
            Start::Unclaimed(rules) | Start::Claimed(rules) | Start::Launched(rules) => next(rules),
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

    /// Takes the next step towards a connection with a keeper.
    fn go_on(&mut self, declined: Option<Error>) -> Vec<Effect> {
        match &self.start {
            Start::Unclaimed(_) => self.enter(AttemptStage::StoringClaim, Effect::StoreClaim),
            Start::Claimed(rules) => {
                let fork = Effect::ForkToStart(rules.clone());
                self.enter(AttemptStage::ForkingToStart { cancelled: None }, fork)
            }
            Start::Launched(_) | Start::Done => {
                self.enter(AttemptStage::Probing { declined }, Effect::Probe)
            }
        }
    }

    fn fail(&mut self, error: Error) -> Vec<Effect> {
        self.failures = self.failures.saturating_add(1);
        if matches!(self.start, Start::Claimed(_)) && self.failures >= MAX_FAILED_STARTS {
            return self.end(End::CannotStart(error));
        }
        let mut effects = self.enter(AttemptStage::Waiting { declined: None }, Effect::Wait(RETRY));
        effects.extend(self.failures.is_power_of_two().then_some(Effect::Retrying(error)));
        effects
    }

    fn take_in(&mut self, update: KeeperUpdate<ReplySender>) -> Vec<Effect> {
        match update {
            KeeperUpdate::Changed { events, is_new_keeper } => {
                let mut effects = vec![changed(events)];
                if self.follower.state().main.is_some() {
                    self.start = Start::Done;
                }
                match self.follower.state().is_finished() {
                    true => effects.extend(self.end(End::Finished)),
                    false => effects.extend(is_new_keeper.then_some(Effect::NewKeeper)),
                }
                effects
            }
            KeeperUpdate::Answered(reply, answer) => {
                // The caller may have hung up.
                drop(reply.send(answer));
                Vec::new()
            }
            KeeperUpdate::Drain => vec![Effect::Drain],
            KeeperUpdate::Gone(declined) => {
                self.enter(AttemptStage::Waiting { declined }, Effect::Wait(PROBE_INTERVAL))
            }
            KeeperUpdate::Nothing => Vec::new(),
        }
    }

    fn weigh_probe(
        &mut self,
        keeper: KeeperStatus,
        spool: Result<Option<Replay>>,
        declined: Option<Error>,
    ) -> Vec<Effect> {
        let mut effects = Vec::new();
        let has_header = spool.map(|spool| {
            effects.extend(spool.map(|spool| changed(self.follower.learn(spool))));
            !effects.is_empty()
        });
        let next = match (keeper, has_header, declined) {
            (_, Err(error), _) if error.kind() == ErrorKind::FromNewerRelease => {
                self.end(End::FromNewerRelease(error))
            }
            (KeeperStatus::Listening, ..) => {
                (self.stage, self.start) = (AttemptStage::Connected, Start::Done);
                Vec::new()
            }
            _ if self.follower.state().is_finished() => self.end(End::Finished),
            (KeeperStatus::Unknown, _, declined) => {
                self.enter(AttemptStage::Waiting { declined }, Effect::Wait(PROBE_INTERVAL))
            }
            (_, Err(error), _) => self.end(End::Lost(format!("its keeper is dead, and {error}"))),
            (_, Ok(false), _) if matches!(self.start, Start::Done) => {
                effects.push(Effect::DiscardUnstarted);
                self.end(End::Lost("its keeper and its spool are gone".into()))
            }
            (_, Ok(false), declined) => {
                effects.extend((keeper == KeeperStatus::Dead).then_some(Effect::DiscardUnstarted));
                self.advance_start(Start::Claimed);
                self.fail(
                    declined.unwrap_or(Error::new("its keeper died before it started the job")),
                )
            }
            (_, Ok(true), Some(error)) => self.fail(error),
            (_, Ok(true), None) => {
                self.start = Start::Done;
                self.enter(AttemptStage::ForkingToReplace, Effect::ForkToReplace)
            }
        };
        effects.extend(next);
        effects
    }
}

/// Leaves out a keeper's `finished`, as the job may be queued again.
fn changed(mut events: Vec<Event>) -> Effect {
    events.pop_if(|event| event.event == EventKind::Finished);
    Effect::Changed(events)
}
