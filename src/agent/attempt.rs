//! One attempt of a job, from its claim to its end, across any number of keepers.
//!
//! A job starts exactly once. Its claim is stored before a keeper is asked, the keeper creates the
//! spool exclusively, and no process is born before the spool has its header.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::mpsc::{self, UnboundedReceiver};
use tokio::time::sleep;

use super::finishing::End;
use super::keepers::Line;
use super::live::{Attempt, Reply, Stage};
use super::{Agent, RETRY};
use crate::error::{Error, Result, fail};
use crate::job::{JobId, Phase};
use crate::keeper::Resumption;
use crate::keeper::fork_server::Assignment;
use crate::keeper::protocol::{Call, Message, Request};
use crate::lifecycle::Rules;
use crate::linux::placement::ScopePlan;
use crate::policy::Status;
use crate::store::history::{Claim, Write};
use crate::store::spool::{Entry, Replay, Spool};

/// How often a start may fail, for reasons that are not the job's, before the job is given up.
const MAX_FAILED_STARTS: u32 = 5;
/// How long to wait for a keeper that holds its spool and does not listen: it is starting or ending.
const KEEPER_IS_NEAR: Duration = Duration::from_millis(10);

pub struct Tending {
    agent: Rc<Agent>,
    id: JobId,
    spool: Spool,
    calls: UnboundedReceiver<(Request, Option<Reply>)>,
    /// Calls that a keeper has and has not answered. A new keeper gets them again, in order.
    unanswered: BTreeMap<u64, (Request, Reply)>,
    last_call: u64,
    /// What to start the job with, while it is known not to have started.
    rules: Option<Rules>,
    /// Whether the main process comes to us when its keeper dies.
    is_ours: bool,
    /// Whether the history has the attempt's claim.
    is_claimed: bool,
    failures: u32,
}

impl Agent {
    /// Marks a job as started. Its calls wait until [`Tending::run`].
    pub(super) fn begin_attempt(
        self: &Rc<Self>,
        id: JobId,
        rules: Option<Rules>,
    ) -> Option<Tending> {
        let (sender, calls) = mpsc::unbounded_channel();
        let attempt = self.with_job(id, |live| {
            live.stage = Stage::Started(Box::new(Attempt {
                calls: sender,
                is_launched: rules.is_none(),
                called_off: None,
                header: None,
                state: None,
                main_exit: None,
                drain_by: None,
                actions: 0,
            }));
            live.ticket.attempt
        })?;
        let (agent, spool, is_ours) =
            (self.clone(), self.spools.spool(id, attempt), rules.is_some());
        Some(Tending {
            agent,
            id,
            spool,
            calls,
            unanswered: BTreeMap::new(),
            last_call: 0,
            rules,
            is_ours,
            is_claimed: !is_ours,
            failures: 0,
        })
    }

    pub(super) fn start(self: &Rc<Self>, id: JobId, slot: u32, rules: Rules) {
        let claim = Claim { epoch: self.epoch.clone(), slot };
        self.with_job(id, |live| live.ticket.claim = Some(claim));
        if let Some(tending) = self.begin_attempt(id, Some(rules)) {
            tokio::task::spawn_local(tending.run());
        }
    }

    /// Takes in what a keeper or its spool says.
    pub(super) fn take_in(self: &Rc<Self>, id: JobId, Entry { mut events, state, .. }: Entry) {
        let status = self.with_job(id, |live| {
            events.retain(|event| event.seq > live.seq());
            // Whether this is the job's end, or only the attempt's, is yet to be decided.
            events.pop_if(|event| event.event == crate::job::EventKind::Finished);
            let attempt = live.attempt()?;
            if attempt.state.as_ref().is_some_and(|known| known.seq > state.seq) {
                return None;
            }
            let status = Status::of(&state.life, crate::linux::clock::now());
            attempt.state = Some(state);
            live.touch();
            Some(status)
        });
        if let Some(status) = status.flatten().filter(|status| status.phase != Phase::Finished) {
            self.tell(|scheduler, now| scheduler.update(id, status, now));
        }
        self.announce(events);
    }

    pub(super) fn take_in_spool(
        self: &Rc<Self>,
        id: JobId,
        Replay { header, events, state }: Replay,
    ) {
        let version = header.version;
        self.with_attempt(id, |attempt| attempt.header = Some(header));
        if state.keeper_pid.is_some() {
            self.take_in(id, Entry { version, events, state });
        }
    }

    pub(super) fn with_attempt<T>(
        &self,
        id: JobId,
        act: impl FnOnce(&mut Attempt) -> T,
    ) -> Option<T> {
        self.with_job(id, |live| live.attempt().map(act))?
    }
}

impl Tending {
    pub async fn run(mut self) {
        let (end, line) = self.reach_end().await;
        let Self { agent, id, spool, calls, unanswered, .. } = self;
        drop((calls, unanswered));
        agent.unwatch(id);
        agent.conclude(id, end).await;
        if let Some(mut line) = line {
            line.send(&Call { id: None, request: Request::Stored }).await;
        }
        if let Err(error) = spool.remove() {
            tracing::warn!(job_id = %id, "{error}");
        }
    }

    fn is_finished(&self) -> bool {
        let is_finished =
            |attempt: &mut Attempt| attempt.state.as_ref().is_some_and(|s| s.is_finished());
        self.agent.with_attempt(self.id, is_finished).unwrap_or(true)
    }

    fn called_off(&self) -> Option<End> {
        self.agent.with_attempt(self.id, |attempt| attempt.called_off.take())?.map(End::CalledOff)
    }

    async fn reach_end(&mut self) -> (End, Option<Line>) {
        loop {
            if let Some(end) = self.called_off() {
                return (end, None);
            }
            let found = match self.is_claimed {
                false => self.store_claim().await.map(|()| Found::Nothing),
                true if self.spool.exists() || self.rules.is_none() => self.find_keeper().await,
                true => self.launch().await,
            };
            let trouble = match found {
                Ok(Found::Keeper(mut line)) => match self.attend(&mut line).await {
                    Ok(()) if self.is_finished() => return (End::Kept, Some(line)),
                    Ok(()) => None,
                    Err(error) => Some(error),
                },
                Ok(Found::End(end)) => return (end, None),
                Ok(Found::Nothing) => None,
                Err(error) => Some(error),
            };
            let Some(error) = trouble else { continue };
            self.failures += 1;
            if self.failures.is_power_of_two() {
                tracing::warn!(job_id = %self.id, "job {}: {error}; trying again", self.id);
            }
            if self.is_claimed
                && self.rules.is_some()
                && !self.spool.exists()
                && self.failures >= MAX_FAILED_STARTS
            {
                return (End::CannotStart(error), None);
            }
            sleep(RETRY).await;
        }
    }

    async fn store_claim(&mut self) -> Result<()> {
        let row = self.agent.with_job(self.id, |live| live.row());
        self.agent.history.write(Write::Unfinished(row.into_iter().collect())).await?;
        (self.is_claimed, self.failures) = (true, 0);
        Ok(())
    }

    async fn launch(&mut self) -> Result<Found> {
        let (agent, id) = (&self.agent, self.id);
        let Some((mut launch, inherited_limits)) =
            self.rules.clone().and_then(|rules| agent.launch_of(id, rules))
        else {
            return Ok(Found::End(End::CannotStart(Error::new(
                "its environment was lost from the history",
            ))));
        };
        let (keeper, mut line) = agent.nursery.hire().await?;
        if let Some(manager) = &agent.manager {
            let plan = ScopePlan::new(launch.job.id, &launch.job.spec, &launch.job.rules);
            if let Err(error) = manager.start_scope(plan.for_keeper(keeper)).await {
                agent.scope_failed.notify_one();
                let second = manager.start_scope(plan.second_try(keeper, error)?).await;
                second.inspect_err(|_| agent.scope_failed.notify_one())?;
            }
        }
        if let Some(end) = self.called_off() {
            return Ok(Found::End(end));
        }
        agent.with_attempt(id, |attempt| attempt.is_launched = true);
        launch.is_watched = agent.watch_new(id, keeper);
        line.send(&Assignment::Start {
            spool: self.spool.clone(),
            launch: Box::new(launch),
            inherited_limits,
        })
        .await;
        Ok(Found::Keeper(line))
    }

    /// The job has a spool, or has had one.
    async fn find_keeper(&mut self) -> Result<Found> {
        let line = Line::connect(&self.spool)?;
        let lock = if line.is_none() { self.spool.take_over()? } else { None };
        let replay = self.spool.replay();
        let has_header = !matches!(replay, Ok(None));
        let damage = replay
            .map(|replay| replay.map(|replay| self.agent.take_in_spool(self.id, replay)))
            .err();
        if let Some(line) = line {
            self.rules = None;
            return Ok(Found::Keeper(line));
        }
        if self.is_finished() {
            return Ok(Found::End(End::Kept));
        }
        if lock.is_none() && self.spool.exists() {
            sleep(KEEPER_IS_NEAR).await;
            return Ok(Found::Nothing);
        }
        if !has_header {
            self.agent.clear_false_start(self.id, &self.spool);
        }
        match (damage, has_header, &self.rules) {
            (Some(error), ..) => {
                Ok(Found::End(End::Lost(format!("its keeper is dead, and {error}"))))
            }
            (None, false, None) => {
                Ok(Found::End(End::Lost("its keeper and its spool are gone".into())))
            }
            (None, false, Some(_)) => {
                self.spool.remove()?;
                self.agent.with_attempt(self.id, |attempt| attempt.is_launched = false);
                fail!("its keeper died before it started the job")
            }
            (None, true, _) => {
                drop(lock);
                self.replace_keeper().await
            }
        }
    }

    async fn replace_keeper(&mut self) -> Result<Found> {
        self.rules = None;
        let (_, mut line) = self.agent.nursery.hire().await?;
        let main_exit = self.agent.with_attempt(self.id, |attempt| attempt.main_exit).flatten();
        let resumption = Resumption { main_exit, must_vacate: false, has_reaper: self.is_ours };
        line.send(&Assignment::Resume { spool: self.spool.clone(), resumption }).await;
        Ok(Found::Keeper(line))
    }

    /// Relays between the job's keeper and the agent, until the job or the keeper ends.
    async fn attend(&mut self, line: &mut Line) -> Result<()> {
        // A keeper takes calls once it has reported.
        let (mut has_reported, mut is_new_job) = (false, false);
        let mut is_draining = false;
        loop {
            let message = tokio::select! {
                biased;
                message = line.receive() => message,
                () = sleep(Duration::from_millis(1)), if is_draining => {
                    is_draining = self.agent.drain_watcher(self.id);
                    continue;
                }
                Some((request, reply)) = self.calls.recv(), if has_reported => {
                    self.forward(line, request, reply).await;
                    continue;
                }
            };
            match message {
                Some(Message::Header(header)) => {
                    is_new_job = true;
                    self.agent.with_attempt(self.id, |attempt| attempt.header = Some(*header));
                }
                Some(Message::Entry(entry)) => {
                    // The keeper accepts us some time after we connect, and only the spool has
                    // what happened in between. Damage to it has been reported.
                    if !has_reported
                        && !is_new_job
                        && let Ok(Some(replay)) = self.spool.replay()
                    {
                        self.agent.take_in_spool(self.id, replay);
                    }
                    let has_process = entry.state.main.is_some();
                    self.agent.take_in(self.id, *entry);
                    if self.is_finished() {
                        return Ok(());
                    }
                    if has_process {
                        self.rules = None;
                        self.agent.forget_environment(self.id);
                    }
                    if !std::mem::replace(&mut has_reported, true) && !is_new_job {
                        self.greet(line).await;
                    }
                }
                Some(Message::Reply { id, error }) => {
                    if let Some((_, reply)) = self.unanswered.remove(&id) {
                        // The caller may have hung up.
                        drop(reply.send(error.map_or(Ok(()), |error| Err(Error::new(error)))));
                    }
                }
                Some(Message::Drain) => is_draining = self.agent.drain_watcher(self.id),
                Some(Message::Declined { error: Some(error) }) => fail!("{error}"),
                Some(Message::Declined { error: None } | Message::Born { .. }) => return Ok(()),
                None if has_reported || self.spool.exists() => {
                    sleep(KEEPER_IS_NEAR).await;
                    return Ok(());
                }
                None => fail!("its keeper died before it started the job"),
            }
        }
    }

    /// Brings a keeper up to date that did not start the job for us.
    async fn greet(&mut self, line: &mut Line) {
        if self.agent.watch_running(self.id) {
            self.forward(line, Request::Watch, None).await;
        }
        for (_, (request, reply)) in std::mem::take(&mut self.unanswered) {
            self.forward(line, request, Some(reply)).await;
        }
        if let Some(order) = self.agent.standing_order() {
            self.forward(line, Request::Order(order), None).await;
        }
    }

    async fn forward(&mut self, line: &mut Line, request: Request, reply: Option<Reply>) {
        let id = reply.map(|reply| {
            self.last_call += 1;
            self.unanswered.insert(self.last_call, (request.clone(), reply));
            self.last_call
        });
        line.send(&Call { id, request }).await;
    }
}

enum Found {
    Keeper(Line),
    End(End),
    /// Look again.
    Nothing,
}
