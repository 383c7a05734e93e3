//! What a keeper is given to start a job with.

use super::Agent;
use crate::job::{JobId, Limits, Size};
use crate::keeper::{CgroupPlace, Launch};
use crate::lifecycle::Rules;
use crate::linux::dirs;
use crate::linux::placement::Placement;
use crate::store::spool::{JobAttempt, Spool};

impl Agent {
    fn place(&self) -> CgroupPlace {
        match &self.placement {
            Placement::Nested(parent) => CgroupPlace::Nested(parent.cgroup().path().into()),
            Placement::Scope(_) => CgroupPlace::Scope,
        }
    }

    /// For a job whose keeper died before it wrote the spool's header.
    pub(super) fn clear_false_start(&self, id: JobId, spool: &Spool) {
        // The spool may be gone, or from a release that listed nothing ahead.
        if let Err(error) = spool.clear_false_start().and(self.place().clear(id)) {
            tracing::warn!(job_id = %id, "job {id}: {error}");
        }
    }

    pub(super) fn launch_of(
        &self,
        id: JobId,
        rules: Rules,
    ) -> Option<(Launch, crate::job::InheritedLimits)> {
        let jobs = self.jobs.borrow();
        let live = jobs.get(&id)?;
        let (ticket, environment) = (&live.ticket, live.environment.as_deref()?.to_vec());
        let spec = (*ticket.spec).clone();
        let scheduler = self.scheduler.borrow();
        let settings = scheduler.settings();
        let mut requests = spec.clone();
        requests.request_cpus = Some(spec.cpus_requested());
        let mut default_limits = requests.requested_limits();
        // What is reserved for the node is out of the reach of a job that asked for nothing, too.
        let is_unbounded = spec.limits.memory.is_none() && settings.reserved_memory > Size(0);
        default_limits = Limits {
            memory: default_limits.memory.or(is_unbounded.then_some(settings.capacity.memory())),
            pids: spec.limits.pids.is_none().then_some(settings.job_pids),
            ..default_limits
        };
        let launch = Launch {
            place: self.place(),
            identity: ticket.identity.clone(),
            default_limits,
            temporary: if spec.private_tmp {
                dirs::temporary().as_path().into()
            } else {
                Default::default()
            },
            seq: live.seq(),
            is_watched: false,
            environment,
            job: JobAttempt {
                id,
                attempt: ticket.attempt,
                spec,
                owner: ticket.owner.clone(),
                submitted_at: ticket.submitted_at,
                rules,
                unknown: Default::default(),
            },
        };
        Some((launch, (*ticket.inherited_limits).clone()))
    }

    /// Erases the environment of a job that has started and cannot start again.
    pub(super) fn forget_environment(&self, id: JobId) {
        let erased =
            self.with_job(id, |live| live.environment.take_if(|_| !live.ticket.may_requeue));
        if erased.flatten().is_some() {
            self.store_lazily(id);
        }
    }
}
