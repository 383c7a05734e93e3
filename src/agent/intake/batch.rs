//! One call of `Submit`: who made it, and what each of its jobs becomes.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use nix::unistd::geteuid;

use crate::agent::access::{Caller, Submitters};
use crate::agent::api::{ApiError, ApiResult, refuse};
use crate::job::{
    Event, EventKind, InheritedLimits, JobId, JobSpec, OsText, Submission, plain, set_variable,
};
use crate::linux::clock;
use crate::linux::users::Account;
use crate::store::history::{QueuedJob, Unfinished};

/// The caller's account, and that of each `--user` under its name.
pub struct Accounts {
    own: Account,
    others: BTreeMap<String, Account>,
}

impl Accounts {
    /// Refuses a caller who may not submit, or not as `others`. This may block on the network.
    pub fn look_up(
        caller: Caller,
        submitters: &Submitters,
        others: Vec<String>,
    ) -> ApiResult<Self> {
        let own = caller.account()?;
        submitters.check(caller, &own)?;
        let other = |name: String| {
            caller.require_privilege("submit as another user")?;
            Account::named(&name).map(|account| (name, account)).map_err(ApiError::refused)
        };
        Ok(Self { own, others: others.into_iter().map(other).collect::<ApiResult<_>>()? })
    }
}

pub struct Batch {
    pub jobs: Vec<Submission>,
    /// Variables for every job, beside its own.
    pub environment: Vec<OsText>,
    /// The ids from an earlier `Reserve`.
    pub reserved: Option<Range<u64>>,
    pub caller: Caller,
    pub accounts: Accounts,
    pub inherited_limits: Arc<InheritedLimits>,
}

/// A job may not take more than admission sets aside for it.
fn check_share(spec: &JobSpec) -> ApiResult<()> {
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

impl Batch {
    /// Fills in the job's defaults, owner and environment. `cluster` is the batch's first id.
    pub fn complete(&self, job: Submission, id: JobId, cluster: JobId) -> ApiResult<Unfinished> {
        let Submission { mut spec, environment: own } = job;
        if !self.caller.is_privileged() {
            check_share(&spec)?;
        }
        let Accounts { own: callers, others } = &self.accounts;
        let Some(account) = spec.user.as_ref().map_or(Some(callers), |name| others.get(name))
        else {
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
        environment.extend(self.environment.iter().cloned());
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
            account.adapt_environment(&mut environment);
        }
        let queued = QueuedJob {
            id,
            attempt: 1,
            owner: account.owner(),
            submitted_at: clock::wall(),
            identity: geteuid().is_root().then(|| account.identity.clone()),
            inherited_limits: self.inherited_limits.clone(),
            cluster,
            may_requeue: spec.requeue,
            claim: None,
            logged: 0,
            unknown: Default::default(),
            spec: Arc::new(spec),
        };
        let reason = format!("submitted by {}", plain(&self.accounts.own.name));
        let event = Event {
            seq: 1,
            time: queued.submitted_at,
            job: id,
            event: EventKind::Submitted,
            reason,
        };
        Ok(Unfinished { job: queued, events: vec![event], environment: Some(environment.into()) })
    }
}
