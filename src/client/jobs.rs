//! One way to reach every job, whether `run` or the agent started it.

use std::cell::Cell;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::geteuid;

use super::agent::{AgentClient, AgentSearch, CallError};
use crate::agent::api::{self, Fault, OnJob};
use crate::error::{Context, Error, Result, fail};
use crate::job::{
    Event, JobFilter, JobId, Moment, OwnRule, Record, Requests, Span, is_settled, plain,
};
use crate::keeper::client::{SpooledJob, replace_dead_keepers};
use crate::linux::clock;
use crate::store::spool::{AgentSpools, RunSpools, Spool, SpoolPins};

/// How long a command that lost its connection waits for the agent to come back.
const AGENT_RESTART: Span = Span::from_secs(60);
const RECONNECT_EVERY: Span = Span::from_millis(50);
/// Descriptors that a command needs for other things than keepers.
const SPARE_DESCRIPTORS: u64 = 32;

pub struct JobClient {
    runs: Vec<RunSpools>,
    search: AgentSearch,
    has_said_down: Cell<bool>,
    /// Tells the user of a problem that does not fail the command.
    warn: fn(String),
}

/// A time in which the agent is away, and may come back.
pub(super) struct Outage {
    began: Moment,
}

impl Outage {
    pub fn begin() -> Self {
        Self { began: clock::now() }
    }

    /// Fails once it has lasted too long for a restart.
    pub fn check(&self) -> Result<()> {
        if clock::now() - self.began >= AGENT_RESTART {
            fail!(
                "the agent is down: it went away, and did not come back within {AGENT_RESTART}; its jobs run on"
            );
        }
        Ok(())
    }
}

/// How many keepers a command can be connected to at once.
pub(super) fn most_connections() -> Result<usize> {
    let raise = |(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most).map(|()| most);
    let most = getrlimit(Resource::RLIMIT_NOFILE).and_then(raise);
    let most = most.context(|| "cannot raise the limit on open files")?;
    Ok(usize::try_from(most.saturating_sub(SPARE_DESCRIPTORS)).unwrap_or(usize::MAX).max(1))
}

pub(super) fn may_be_requeued(spooled: &SpooledJob) -> bool {
    let job = spooled.attempt();
    // An eviction before the command starts costs the job nothing.
    let is_staging = || job.rules.starts_later() && spooled.record().started_at.is_none();
    matches!(job.id, JobId::Agent(_))
        && (job.spec.requeue
            || job.spec.may_retry()
            || spooled.spool().is_to_return()
            || is_staging())
}

/// Whether this attempt has ended, and only the agent can tell whether the job has.
pub(super) fn may_run_again(spooled: &SpooledJob) -> bool {
    let (record, spec) = (spooled.record(), &spooled.attempt().spec);
    let has_exit_rule =
        [OwnRule::OnExitHold, OwnRule::OnExitRemove].iter().any(|rule| rule.is_in(&spec.attrs));
    let is_done = record.has_succeeded() && !has_exit_rule;
    may_be_requeued(spooled)
        && record.is_finished()
        && !is_done
        && (record.allows_requeue() || spec.may_retry() || spooled.spool().is_to_return())
        && !spooled.spool().is_requeue_forbidden()
}

impl JobClient {
    pub fn open(warn: fn(String)) -> Result<Self> {
        if let Err(error) = replace_dead_keepers() {
            warn(error.to_string());
        }
        let (runs, search) = (RunSpools::readable(), AgentSearch::run()?);
        Ok(Self { runs, search, has_said_down: Cell::new(false), warn })
    }

    pub(super) fn warn(&self, problem: String) {
        (self.warn)(problem);
    }

    /// Fails if [`Self::list`] may lack jobs, as their agent is down.
    pub fn check_complete(&self) -> Result<()> {
        self.has_said_down.set(true);
        self.search.down.clone().map_or(Ok(()), Err)
    }

    /// Fails if a job that [`Self::list`] omits may still run, and may be one of `owner`'s. With
    /// `None`, everyone's count.
    pub(super) fn check_none_set_aside(&mut self, owner: Option<u32>) -> Result<()> {
        let jobs: Vec<api::SetAsideJob> = match self.agent().map(|it| it.call("ListSetAside", ())) {
            None | Some(Err(CallError::NoSuchMethod(_))) => return Ok(()),
            Some(jobs) => jobs?,
        };
        match jobs.iter().find(|job| job.uid.zip(owner).is_none_or(|(its, ours)| its == ours)) {
            Some(api::SetAsideJob { id, .. }) => fail!(
                "job {id} runs on out of reach, as it is from a newer jobpen; start that release's \
                 agent again"
            ),
            None => Ok(()),
        }
    }

    /// The most that the agent lets one job ask for. Without an agent, nothing is known of that.
    pub fn largest_request(&mut self) -> Result<Requests> {
        let node: Option<api::Node> = self.agent().map(|it| it.call("Node", ())).transpose()?;
        Ok(node.map(|node| node.largest_request).unwrap_or_default())
    }

    pub fn is_agent_down(&self) -> bool {
        self.search.down.is_some()
    }

    /// Says so if the agent is down, unless that has been said.
    pub fn warn_if_incomplete(&self) {
        if !self.has_said_down.get() {
            self.check_complete().unwrap_or_else(|error| self.warn(error.to_string()));
        }
    }

    /// Whether finished jobs are out of reach, as their agent was stopped.
    pub fn has_closed_history(&self) -> bool {
        self.search.agent.is_none() && self.search.has_closed_history
    }

    pub(super) fn agent(&mut self) -> Option<&mut AgentClient> {
        self.search.agent.as_mut()
    }

    /// Keeps the spools of the runs that finish meanwhile, until the result is dropped or narrowed.
    pub(super) fn pin_runs(&self) -> Result<Vec<SpoolPins>> {
        let pin = |runs: &RunSpools| {
            let pins = SpoolPins::open(runs.dir())?;
            pins.begin_look().map(|()| pins)
        };
        self.runs.iter().map(pin).collect()
    }

    pub(super) fn is_reached_by_agent(&self, id: JobId) -> bool {
        matches!(id, JobId::Agent(_)) && self.search.agent.is_some()
    }

    /// The job, without waiting for its keeper.
    pub(super) fn reach_keeper(&self, id: JobId) -> Result<SpooledJob> {
        self.find_spool(id, SpooledJob::reach)?.ok_or_else(|| self.why_no_agent(id))
    }

    /// The job, if it is to be reached through its keeper. While the agent is down, its own user
    /// reaches its running jobs that way too.
    pub(super) fn spooled(&self, id: JobId) -> Result<Option<SpooledJob>> {
        if self.is_reached_by_agent(id) { Ok(None) } else { self.find_spool(id, SpooledJob::open) }
    }

    fn find_spool(
        &self,
        id: JobId,
        open: fn(Spool, bool) -> Result<Option<SpooledJob>>,
    ) -> Result<Option<SpooledJob>> {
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
        let found = spools.into_iter().find_map(|(spool, is_own)| open(spool, is_own).transpose());
        match (&found, id) {
            (None, JobId::Run(_)) => fail!("there is no job {id}; see `jobpen list --all`"),
            (Some(_), JobId::Agent(_)) => self.warn_if_incomplete(),
            _ => {}
        }
        found.transpose()
    }

    /// Every job with a spool that the caller may read. A damaged one gives a warning.
    pub(super) fn all_spooled(&self, finished_too: bool) -> Result<Vec<SpooledJob>> {
        let mut spools = Vec::new();
        for runs in &self.runs {
            let is_own = runs.uid == geteuid().as_raw();
            let found = runs.ids()?.into_iter().map(|id| (runs.spool(id), is_own));
            spools.extend(found.filter(|(spool, _)| finished_too || spool.socket().exists()));
        }
        if self.search.agent.is_none() {
            spools.extend(AgentSpools::readable()?.into_iter().map(|(_, spool)| (spool, true)));
        }
        let warn = |error: Error| self.warn(error.to_string());
        let reach = |(spool, is_own): &(Spool, bool)| {
            SpooledJob::reach(spool.clone(), *is_own).map_err(warn).ok()?
        };
        let mut jobs = Vec::new();
        for spools in spools.chunks(most_connections()?) {
            let mut reached = Vec::from_iter(spools.iter().filter_map(reach));
            SpooledJob::hear_all(&mut reached, warn)?;
            jobs.extend(reached.into_iter().map(SpooledJob::disconnected));
        }
        Ok(jobs)
    }

    fn why_no_agent(&self, id: JobId) -> Error {
        self.check_complete().err().unwrap_or_else(|| {
            let why = "ids of `jobpen run` begin with r";
            Error::new(format!("no agent is running, so job {id} is unknown; {why}"))
        })
    }

    pub(super) fn agent_for(&mut self, id: JobId) -> Result<&mut AgentClient> {
        match self.search.agent {
            Some(ref mut agent) => Ok(agent),
            None => Err(self.why_no_agent(id)),
        }
    }

    /// An id, or the caller's newest job of that name.
    pub(super) fn resolve(&mut self, text: &str) -> Result<JobId> {
        text.parse().or_else(|_| Ok(self.newest_named(text)?.0))
    }

    /// With its record, if the agent gave that.
    pub(super) fn newest_named(&mut self, text: &str) -> Result<(JobId, Option<Record>)> {
        let mut named: Vec<_> = (self.all_spooled(true)?.iter().map(|spooled| spooled.attempt()))
            .filter(|job| job.spec.name.as_ref().is_some_and(|name| name.as_str() == text))
            .filter(|job| matches!(job.id, JobId::Run(_)) || job.owner.uid == geteuid().as_raw())
            .map(|job| (job.submitted_at, job.id, None))
            .collect();
        match self.agent().map(|agent| agent.call::<Record>("Show", OnJob::of(text))) {
            Some(Ok(record)) => named.push((record.submitted_at, record.id, Some(record))),
            None | Some(Err(CallError::Fault(Fault::NoSuchJob, _))) => {}
            Some(Err(error)) if named.is_empty() => return Err(error.into()),
            Some(Err(error)) => self.warn(format!("looking only at jobs of `jobpen run`: {error}")),
        }
        match (named.into_iter().max_by_key(|(at, id, _)| (*at, *id)), self.check_complete()) {
            (Some((_, id, record)), Ok(())) => Ok((id, record)),
            (Some((_, id, record)), Err(_)) => {
                self.warn(format!(
                    "the agent is down, so taking job {id}, though a newer one may wait"
                ));
                Ok((id, record))
            }
            (None, Err(agent_is_down)) => Err(agent_is_down),
            (None, Ok(())) => {
                fail!("you have no job named '{}'; see `jobpen list --all`", plain(text))
            }
        }
    }

    /// Oldest first.
    pub fn list(&mut self, finished_too: bool) -> Result<Vec<Record>> {
        self.list_matching(&JobFilter::default(), finished_too)
    }

    pub fn list_matching(&mut self, filter: &JobFilter, finished_too: bool) -> Result<Vec<Record>> {
        let mut records: Vec<Record> = (self.all_spooled(finished_too)?.iter())
            .filter(|spooled| !(filter.failed && may_run_again(spooled)))
            .map(SpooledJob::record)
            .collect();
        records.retain(|record| (finished_too || !record.is_finished()) && filter.matches(record));
        if let Some(agent) = self.agent() {
            agent.send("List", api::List::matching(filter, finished_too), true)?;
            loop {
                let (page, continues) = match agent.next::<Vec<Record>>() {
                    Err(CallError::InvalidParameter(_)) => {
                        fail!("the agent is of an earlier release, and has no filters; restart it")
                    }
                    page => page?,
                };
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
            None => Ok(self.agent_for(id)?.show(id)?),
        }
    }

    /// Calls the agent again after a restart. Only for calls that are harmless to repeat.
    pub(super) fn across_restarts<T>(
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
        self.search = AgentSearch::run()?;
        Ok(())
    }

    /// Waits for an agent that has gone to come back.
    pub(super) fn reconnect(&mut self) -> Result<()> {
        let outage = Outage::begin();
        loop {
            std::thread::sleep(RECONNECT_EVERY.duration());
            self.look_for_agent()?;
            if self.search.agent.is_some() {
                return Ok(());
            }
            outage.check()?;
        }
    }

    /// Returns when the job [`is_settled`].
    pub(super) fn wait(&mut self, id: JobId) -> Result<Record> {
        if let Some(mut spooled) = self.spooled(id)? {
            while !is_settled(&spooled.record()) {
                spooled.await_change()?;
            }
            if !may_run_again(&spooled) {
                return Ok(spooled.record());
            }
            self.look_for_agent()?;
        }
        let warn = self.warn;
        self.across_restarts(id, |agent| {
            agent.send("Wait", OnJob::of(id), true)?;
            loop {
                match agent.next::<Record>()? {
                    (record, false) => return Ok(record),
                    (unstored, true) => warn(format!("job {id}: {}", plain(unstored.reason))),
                }
            }
        })
    }

    /// Gives each of a job's events to `each`; with `follow`, until the job has finished.
    pub fn events(
        &mut self,
        id: JobId,
        follow: bool,
        mut each: impl FnMut(&Event) -> Result<()>,
    ) -> Result<()> {
        let mut seen = None;
        let mut emit_new = |events: &[Event]| {
            // The first events are the job's past, of which the agent may keep only some.
            let is_following = seen.is_some();
            let seen = seen.get_or_insert(0);
            for event in events {
                if is_following && event.seq > *seen + 1 {
                    fail!("events {} to {} of job {id} were missed", *seen + 1, event.seq - 1);
                }
                if event.seq > *seen {
                    *seen = event.seq;
                    each(event)?;
                }
            }
            Ok(())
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
}
