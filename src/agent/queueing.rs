//! Taking jobs in: every check, then the history, then the queue.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use nix::unistd::geteuid;

use super::access::{Caller, Submitters};
use super::live::Live;
use super::{Agent, Answer, Denial, aside, refuse};
use crate::agent::api::{Fault, MAX_BATCH};
use crate::job::{
    Event, EventKind, InheritedLimits, Invalid, JobId, JobSpec, OsText, Size, Submission, plain,
    set_variable,
};
use crate::linux::clock;
use crate::linux::users::Account;
use crate::policy;
use crate::store::history::{Ticket, Unfinished, Write};

/// Of one job's arguments, variables and paths. `exec` takes no more on a usual system.
const MAX_JOB: Size = Size::from_mib(2);
/// Of all of one user's unfinished jobs.
const MAX_BACKLOG: Size = Size::from_mib(256);

/// What each user's unfinished jobs take of the agent's memory.
#[derive(Default)]
pub struct Backlog {
    by_user: RefCell<HashMap<u32, u64>>,
    by_job: RefCell<HashMap<JobId, (u32, u64)>>,
    /// Jobs that are on their way to the history, and so unknown to the scheduler.
    arriving: RefCell<HashMap<u32, Vec<policy::Job>>>,
}

fn weight(spec: &JobSpec, environment: &[OsText]) -> u64 {
    /// What an allocation and its pointer cost.
    const OVERHEAD: usize = 48;
    let paths = [&spec.directory, &spec.input, &spec.output, &spec.error, &spec.log];
    let texts = spec.command.iter().chain(environment).chain(paths.into_iter().flatten());
    // In JSON, a byte that is not plain text takes up to eight.
    let stored = |text: &OsText| crate::store::spool::line(text).len();
    let attrs = spec.attrs.iter().map(|(name, text)| name.len() + text.len());
    texts.map(stored).chain(attrs).map(|bytes| (bytes + OVERHEAD) as u64).sum()
}

impl Backlog {
    pub fn add(&self, job: &Unfinished) {
        let bytes = weight(&job.ticket.spec, job.environment.as_deref().unwrap_or_default());
        *self.by_user.borrow_mut().entry(job.ticket.owner.uid).or_default() += bytes;
        self.by_job.borrow_mut().insert(job.ticket.id, (job.ticket.owner.uid, bytes));
    }

    pub fn remove(&self, id: JobId) {
        if let Some((uid, bytes)) = self.by_job.borrow_mut().remove(&id) {
            self.by_user.borrow_mut().entry(uid).and_modify(|total| *total -= bytes);
        }
    }

    fn of(&self, uid: u32) -> u64 {
        self.by_user.borrow().get(&uid).copied().unwrap_or(0)
    }
}

pub fn check_batch(count: usize) -> Answer<()> {
    if count > MAX_BATCH {
        refuse!(LimitExceeded, "at most {MAX_BATCH} jobs can be submitted at once, not {count}");
    }
    Ok(())
}

/// A job may not take more than admission sets aside for it.
fn check_share(spec: &JobSpec) -> Answer<()> {
    let cpus = spec.cpus_requested();
    if let Some(weight) =
        spec.limits.cpu_weight.filter(|weight| u64::from(*weight) * 10 > cpus.thousandths())
    {
        refuse!(
            Refused,
            "--cpu-weight {weight} is more than 100 for each CPU requested ({cpus}); raise --request-cpus"
        );
    }
    if let (Some(limit), Some(request)) = (spec.limits.memory, spec.request_memory)
        && limit > request
    {
        refuse!(Refused, "--memory {limit} is above --request-memory {request}; give one of them");
    }
    Ok(())
}

pub fn for_policy(ticket: &Ticket) -> Result<policy::Job, Invalid> {
    let (spec, owner) = (ticket.spec.clone(), ticket.owner.clone());
    let mut job = policy::Job::new(ticket.id, spec, owner, ticket.submitted_at.as_second())?;
    job.attempt = ticket.attempt;
    Ok(job)
}

/// The caller's account under `None`, and that of each `--user` under its name. This may block.
fn accounts(
    caller: Caller,
    submitters: &Submitters,
    others: Vec<String>,
) -> Answer<BTreeMap<Option<String>, Account>> {
    let own = caller.account()?;
    submitters.check(caller, &own)?;
    let mut accounts = BTreeMap::from([(None, own)]);
    for name in others {
        caller.require_privilege("submit as another user")?;
        let account =
            Account::named(&name).map_err(|error| Denial(Fault::Refused, error.to_string()))?;
        accounts.insert(Some(name), account);
    }
    Ok(accounts)
}

/// What all the jobs of one call have in common.
struct Batch {
    accounts: BTreeMap<Option<String>, Account>,
    inherited_limits: Arc<InheritedLimits>,
    environment: Vec<OsText>,
    cluster: JobId,
    submitter: String,
    is_privileged: bool,
}

impl Agent {
    async fn accounts(
        &self,
        caller: Caller,
        others: Vec<String>,
    ) -> Answer<BTreeMap<Option<String>, Account>> {
        let settings = self.scheduler.borrow().settings().clone();
        let submitters =
            Submitters { users: settings.submit_users, groups: settings.submit_groups };
        aside(move || accounts(caller, &submitters, others)).await?
    }

    pub(super) async fn reserve(&self, caller: Caller, count: usize) -> Answer<Range<u64>> {
        self.accounts(caller, Vec::new()).await?;
        self.take_ids(count)
    }

    fn take_ids(&self, count: usize) -> Answer<Range<u64>> {
        check_batch(count)?;
        let first = self.last_id.get() + 1;
        self.last_id.set(self.last_id.get() + count as u64);
        Ok(first..first + count as u64)
    }

    pub(super) async fn submit(
        self: &Rc<Self>,
        caller: Caller,
        jobs: Vec<Submission>,
        environment: Vec<OsText>,
        reserved: Option<Range<u64>>,
    ) -> Answer<Vec<JobId>> {
        let inherited_limits = Arc::new(caller.inherited_limits()?);
        let mut others: Vec<String> = jobs.iter().filter_map(|job| job.spec.user.clone()).collect();
        others.sort_unstable();
        others.dedup();
        let accounts = self.accounts(caller, others).await?;
        if self.is_shutting_down() {
            refuse!(Refused, "the agent is shutting down; submit again when it is back");
        }
        let (last_before, is_reserved) = (self.last_id.get(), reserved.is_some());
        let numbers = match reserved {
            Some(numbers) if numbers.end - numbers.start >= jobs.len() as u64 => numbers,
            Some(_) => refuse!(Refused, "there are more jobs than ids were reserved for"),
            None => self.take_ids(jobs.len())?,
        };
        let submitter = accounts.get(&None).map(|own| own.name.clone()).unwrap_or_default();
        let batch = Batch {
            is_privileged: caller.is_privileged(),
            accounts,
            inherited_limits,
            environment,
            cluster: JobId::Agent(numbers.start),
            submitter,
        };
        let (rows, queued) = self.prepare_all(&batch, jobs, numbers).inspect_err(|_| {
            if !is_reserved {
                self.last_id.set(last_before);
            }
        })?;
        self.store_and_enqueue(rows, queued).await
    }

    fn prepare_all(
        &self,
        batch: &Batch,
        jobs: Vec<Submission>,
        numbers: Range<u64>,
    ) -> Answer<(Vec<Unfinished>, Vec<policy::Job>)> {
        let (mut rows, mut queued, mut bytes) = (Vec::new(), Vec::new(), 0);
        let mut by_user: BTreeMap<u32, Vec<policy::Job>> = BTreeMap::new();
        for (job, number) in jobs.into_iter().zip(numbers) {
            let row = self.prepare(batch, job, JobId::Agent(number))?;
            let (own, uid) = (
                weight(&row.ticket.spec, row.environment.as_deref().unwrap_or_default()),
                row.ticket.owner.uid,
            );
            bytes += own;
            if own > MAX_JOB.0 {
                refuse!(
                    LimitExceeded,
                    "the job's arguments and environment take {}, and the most is {MAX_JOB}",
                    Size(own)
                );
            }
            if bytes + self.backlog.of(uid) > MAX_BACKLOG.0 {
                refuse!(
                    LimitExceeded,
                    "one user's jobs may hold {MAX_BACKLOG} of arguments and environments; let some finish first"
                );
            }
            let job = for_policy(&row.ticket)?;
            let arriving = || self.backlog.arriving.borrow().get(&uid).cloned().unwrap_or_default();
            by_user.entry(uid).or_insert_with(arriving).push(job.clone());
            queued.push(job);
            rows.push(row);
        }
        by_user.values().try_for_each(|jobs| self.scheduler.borrow().check(jobs))?;
        Ok((rows, queued))
    }

    fn prepare(&self, batch: &Batch, job: Submission, id: JobId) -> Answer<Unfinished> {
        let Submission { mut spec, environment: own } = job;
        spec.check()?;
        let refused = |error: crate::error::Error| Denial(Fault::Refused, error.to_string());
        self.placement.check_limits(&spec.limits, &self.controllers).map_err(refused)?;
        let capacity = self.scheduler.borrow().settings().capacity.to_owned();
        if let Some(memory) = spec.limits.memory.filter(|memory| *memory > capacity.memory()) {
            refuse!(
                Refused,
                "--memory {memory} is above this node's {} (MEMORY less RESERVED_MEMORY)",
                capacity.memory()
            );
        }
        if !batch.is_privileged {
            check_share(&spec)?;
        }
        let Some(account) = batch.accounts.get(&spec.user) else {
            refuse!(Failed, "the job's user was not looked up")
        };
        if !geteuid().is_root() && account.identity.uid != geteuid().as_raw() {
            refuse!(
                PermissionDenied,
                "this agent does not run as root, so it cannot run jobs as {}",
                plain(&account.name)
            );
        }
        let directory =
            spec.directory.get_or_insert_with(|| account.home.clone()).path().to_owned();
        if !directory.is_absolute() {
            refuse!(
                Refused,
                "the directory {} is not an absolute path",
                plain(directory.display())
            );
        }
        spec.log = spec.log.map(|log| directory.join(log.path()).as_path().into());
        spec.output.get_or_insert_with(|| format!("jobpen-{id}.out").as_str().into());
        spec.error.get_or_insert_with(|| format!("jobpen-{id}.err").as_str().into());
        spec.umask.get_or_insert(0o022);

        // The first of two entries with one name is the one that programs see.
        let mut environment = own;
        environment.extend(batch.environment.iter().cloned());
        // With these, the job could have its user's own systemd move a process out of its cgroup.
        for name in [
            "DBUS_SESSION_BUS_ADDRESS",
            "XDG_RUNTIME_DIR",
            "NOTIFY_SOCKET",
            "LISTEN_FDS",
            "LISTEN_PID",
            "LISTEN_FDNAMES",
        ] {
            set_variable(&mut environment, name, None);
        }
        if spec.user.is_some() {
            account.take_over(&mut environment);
        }
        let ticket = Ticket {
            id,
            attempt: 1,
            owner: account.owner(),
            submitted_at: clock::wall(),
            identity: geteuid().is_root().then(|| account.identity.clone()),
            inherited_limits: batch.inherited_limits.clone(),
            cluster: batch.cluster,
            may_requeue: spec.requeue,
            claim: None,
            logged: 0,
            unknown: Default::default(),
            spec: Arc::new(spec),
        };
        let reason = format!("submitted by {}", plain(&batch.submitter));
        let event = Event {
            seq: 1,
            time: ticket.submitted_at,
            job: id,
            event: EventKind::Submitted,
            reason,
        };
        Ok(Unfinished { ticket, events: vec![event], environment: Some(environment.into()) })
    }

    async fn store_and_enqueue(
        self: &Rc<Self>,
        rows: Vec<Unfinished>,
        queued: Vec<policy::Job>,
    ) -> Answer<Vec<JobId>> {
        let ids: Vec<JobId> = rows.iter().map(|row| row.ticket.id).collect();
        for (row, job) in rows.iter().zip(&queued) {
            self.backlog.add(row);
            self.backlog
                .arriving
                .borrow_mut()
                .entry(row.ticket.owner.uid)
                .or_default()
                .push(job.clone());
        }
        let stored = self.history.write(Write::Unfinished(rows.clone())).await;
        for arriving in self.backlog.arriving.borrow_mut().values_mut() {
            arriving.retain(|job| ids.binary_search(&job.id).is_err());
        }
        if let Err(error) = stored {
            ids.iter().for_each(|id| self.backlog.remove(*id));
            refuse!(Failed, "the job was not queued, as it could not be stored: {error}");
        }
        let events = rows.iter().flat_map(|row| row.events.clone()).collect();
        let has_log = rows.iter().any(|row| row.ticket.spec.log.is_some());
        self.jobs.borrow_mut().extend(rows.into_iter().map(|row| (row.ticket.id, Live::new(row))));
        self.tell(|scheduler, now| queued.into_iter().for_each(|job| scheduler.enqueue(job, now)));
        self.announce(events);
        if has_log {
            // `condor_wait` fails on a log that is not there yet.
            self.await_event_logs(&ids).await;
        }
        Ok(ids)
    }
}
