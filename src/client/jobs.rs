//! One way to reach every job, whether `run` or the agent started it.

use nix::unistd::geteuid;

use super::agent::{AgentClient, CallError};
use crate::agent::api::{self, Fault};
use crate::error::{Error, Result, fail};
use crate::job::{Event, JobAction, JobId, Record, Span, Suspender, plain};
use crate::keeper::client::{SpooledJob, replace_dead_keepers};
use crate::keeper::protocol::Request;
use crate::lifecycle::Refusal;
use crate::linux::{clock, dirs, users};
use crate::store::spool::{AgentSpools, RunSpools};

/// How long a command that lost its connection waits for the agent to come back.
const AGENT_RESTART: Span = Span::from_secs(60);
const RECONNECT_EVERY: Span = Span::from_millis(50);

pub struct JobClient {
    runs: Vec<RunSpools>,
    agent: Option<AgentClient>,
    /// Tells the user of a problem that does not fail the command.
    warn: fn(String),
}

fn on_job(job: impl ToString) -> api::OnJob {
    api::OnJob { job: job.to_string(), ..api::OnJob::default() }
}

/// Whether there is nothing more to wait for.
pub(super) fn is_finished_or_stuck(record: &Record) -> bool {
    record.is_finished() || record.stuck
}

fn may_be_requeued(spooled: &SpooledJob) -> bool {
    let job = spooled.attempt();
    matches!(job.id, JobId::Agent(_)) && job.spec.requeue
}

/// Whether this attempt has ended, and the agent will queue the job again.
fn will_run_again(spooled: &SpooledJob) -> bool {
    let record = spooled.record();
    may_be_requeued(spooled)
        && record.is_finished()
        && record.allows_requeue()
        && !spooled.spool().is_requeue_forbidden()
}

impl JobClient {
    pub fn open(warn: fn(String)) -> Result<Self> {
        if let Err(error) = replace_dead_keepers() {
            warn(error.to_string());
        }
        Ok(Self { runs: RunSpools::readable(), agent: AgentClient::find()?, warn })
    }

    pub(super) fn warn(&self, problem: String) {
        (self.warn)(problem);
    }

    /// Fails if [`Self::list`] may lack jobs, as their agent is down.
    pub fn check_complete(&self) -> Result<()> {
        if self.agent.is_none()
            && dirs::of_agents().any(|dir| dir.join(dirs::AGENT_HAS_JOBS).exists())
        {
            fail!(
                "the agent is down, so some of its jobs may be out of reach; start it, and try again"
            );
        }
        Ok(())
    }

    pub(super) fn agent(&mut self) -> Option<&mut AgentClient> {
        self.agent.as_mut()
    }

    /// The job, if it is to be reached through its keeper. While the agent is down, its own user
    /// reaches its running jobs that way too.
    fn spooled(&self, id: JobId) -> Result<Option<SpooledJob>> {
        if matches!(id, JobId::Agent(_)) && self.agent.is_some() {
            return Ok(None);
        }
        let own = geteuid().as_raw();
        let spools: Vec<_> = match id {
            JobId::Run(_) => {
                self.runs.iter().map(|runs| (runs.spool(id), runs.uid == own)).collect()
            }
            JobId::Agent(_) => {
                let spools = AgentSpools::readable()?.into_iter().filter(|(job, _)| *job == id);
                spools.map(|(_, spool)| (spool, true)).collect()
            }
        };
        match spools
            .into_iter()
            .find_map(|(spool, is_own)| SpooledJob::open(spool, is_own).transpose())
        {
            Some(spooled) => spooled.map(Some),
            None if matches!(id, JobId::Run(_)) => {
                fail!("there is no job {id}; see `jobpen list --all`")
            }
            None => Ok(None),
        }
    }

    /// Every job with a spool that the caller may read. A damaged one gives a warning.
    pub(super) fn all_spooled(&self, finished_too: bool) -> Result<Vec<SpooledJob>> {
        let mut spools = Vec::new();
        for runs in &self.runs {
            let is_own = runs.uid == geteuid().as_raw();
            let found = runs.ids()?.into_iter().map(|id| (runs.spool(id), is_own));
            spools.extend(found.filter(|(spool, _)| finished_too || spool.socket().exists()));
        }
        if self.agent.is_none() {
            spools.extend(AgentSpools::readable()?.into_iter().map(|(_, spool)| (spool, true)));
        }
        let open = |(spool, is_own)| {
            SpooledJob::open(spool, is_own)
                .map_err(|error| self.warn(error.to_string()))
                .ok()?
                .map(SpooledJob::disconnected)
        };
        Ok(spools.into_iter().filter_map(open).collect())
    }

    fn agent_for(&mut self, id: JobId) -> Result<&mut AgentClient> {
        self.check_complete()?;
        match &mut self.agent {
            Some(agent) => Ok(agent),
            None => fail!(
                "no agent is running, so job {id} is unknown; ids of `jobpen run` begin with r"
            ),
        }
    }

    /// An id, or the caller's newest job of that name.
    pub fn resolve(&mut self, text: &str) -> Result<JobId> {
        if let Ok(id) = text.parse() {
            return Ok(id);
        }
        let mut named: Vec<_> = (self.all_spooled(true)?.iter().map(|spooled| spooled.attempt()))
            .filter(|job| job.spec.name.as_ref().is_some_and(|name| name.as_str() == text))
            .filter(|job| matches!(job.id, JobId::Run(_)) || job.owner.uid == geteuid().as_raw())
            .map(|job| (job.submitted_at, job.id))
            .collect();
        match self.agent.as_mut().map(|agent| agent.call::<Record>("Show", on_job(text))) {
            Some(Ok(record)) => named.push((record.submitted_at, record.id)),
            None | Some(Err(CallError::Fault(Fault::NoSuchJob, _))) => {}
            Some(Err(error)) if named.is_empty() => return Err(error.into()),
            Some(Err(error)) => self.warn(format!("looking only at jobs of `jobpen run`: {error}")),
        }
        match (named.into_iter().max(), self.check_complete()) {
            (Some((_, id)), Ok(())) => Ok(id),
            (Some((_, id)), Err(_)) => {
                self.warn(format!(
                    "the agent is down, so taking job {id}, though a newer one may wait"
                ));
                Ok(id)
            }
            (None, Err(agent_is_down)) => Err(agent_is_down),
            (None, Ok(())) => {
                fail!("you have no job named '{}'; see `jobpen list --all`", plain(text))
            }
        }
    }

    /// Oldest first.
    pub fn list(&mut self, finished_too: bool) -> Result<Vec<Record>> {
        let mut records: Vec<Record> =
            self.all_spooled(finished_too)?.iter().map(SpooledJob::record).collect();
        records.retain(|record| finished_too || !record.is_finished());
        if let Some(agent) = &mut self.agent {
            agent.send("List", api::List { all: Some(finished_too) }, true)?;
            loop {
                let (page, continues) = agent.next::<Vec<Record>>()?;
                records.extend(page);
                if !continues {
                    break;
                }
            }
        }
        records.sort_by_key(|record| (record.submitted_at, record.id));
        Ok(records)
    }

    pub fn show(&mut self, id: JobId) -> Result<Record> {
        match self.spooled(id)? {
            Some(spooled) => Ok(spooled.record()),
            None => Ok(self.agent_for(id)?.call("Show", on_job(id))?),
        }
    }

    /// Calls the agent again after a restart. Only for calls that are harmless to repeat.
    fn across_restarts<T>(
        &mut self,
        id: JobId,
        mut call: impl FnMut(&mut AgentClient) -> Result<T, CallError>,
    ) -> Result<T> {
        loop {
            match call(self.agent_for(id)?) {
                Err(CallError::Gone) => self.reconnect()?,
                other => return other.map_err(Error::from),
            }
        }
    }

    pub(super) fn look_for_agent(&mut self) -> Result<()> {
        self.agent = AgentClient::find()?;
        Ok(())
    }

    /// Waits for an agent that has gone to come back.
    pub(super) fn reconnect(&mut self) -> Result<()> {
        let give_up = clock::now() + AGENT_RESTART;
        while clock::now() < give_up {
            std::thread::sleep(RECONNECT_EVERY.duration());
            self.look_for_agent()?;
            if self.agent.is_some() {
                return Ok(());
            }
        }
        fail!("the agent went away, and did not come back within {AGENT_RESTART}; its jobs run on")
    }

    /// Returns when the job has finished, or is stuck.
    pub(super) fn wait(&mut self, id: JobId) -> Result<Record> {
        if let Some(mut spooled) = self.spooled(id)? {
            while !is_finished_or_stuck(&spooled.record()) {
                spooled.await_change()?;
            }
            if !will_run_again(&spooled) {
                return Ok(spooled.record());
            }
            self.look_for_agent()?;
        }
        self.across_restarts(id, |agent| agent.call("Wait", on_job(id)))
    }

    /// Gives each of a job's events to `each`; with `follow`, until the job has finished.
    pub fn events(
        &mut self,
        id: JobId,
        follow: bool,
        mut each: impl FnMut(&Event) -> Result<()>,
    ) -> Result<()> {
        let mut seen = 0;
        let mut emit_new = |events: &[Event]| {
            let before = seen;
            seen = events.last().map_or(before, |event| event.seq.max(before));
            events.iter().filter(|event| event.seq > before).try_for_each(&mut each)
        };
        if let Some(mut spooled) = self.spooled(id)? {
            emit_new(spooled.events())?;
            while follow && !spooled.is_finished() {
                spooled.await_change()?;
                emit_new(spooled.events())?;
            }
            return Ok(());
        }
        self.across_restarts(id, |agent| {
            agent.send(
                "Events",
                api::Events { job: Some(id.to_string()), follow: Some(follow) },
                true,
            )?;
            loop {
                let (events, continues) = agent.next::<Vec<Event>>()?;
                let emitted = emit_new(&events);
                if !continues || emitted.is_err() {
                    return Ok(emitted);
                }
            }
        })?
    }

    /// Does not wait for a killed job to be gone; [`Self::wait`] does.
    pub(super) fn act(&mut self, id: JobId, action: JobAction) -> Result<Record> {
        let Some(mut spooled) = self.spooled(id)? else {
            let (method, parameters) = match action {
                JobAction::Suspend { reclaim } => {
                    ("Suspend", api::OnJob { reclaim: Some(reclaim), ..on_job(id) })
                }
                JobAction::Continue => ("Continue", on_job(id)),
                JobAction::Vacate => ("Vacate", on_job(id)),
                JobAction::Kill => ("Kill", api::OnJob { wait: Some(false), ..on_job(id) }),
                JobAction::Signal(signal) => {
                    ("Signal", api::OnJob { signal: Some(signal), ..on_job(id) })
                }
            };
            return Ok(self.agent_for(id)?.call(method, parameters)?);
        };
        if matches!(action, JobAction::Vacate | JobAction::Kill) && may_be_requeued(&spooled) {
            spooled.spool().forbid_requeue()?;
        }
        let actor = geteuid().as_raw();
        let suspender = Suspender::of(actor, spooled.attempt().owner.uid);
        for request in Request::for_action(action, &users::name_of(actor), suspender) {
            if !spooled.call(request)? && action.needs_processes() {
                fail!("{}", Refusal::Finished);
            }
        }
        Ok(spooled.record())
    }
}
