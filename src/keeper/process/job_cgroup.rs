//! The job's cgroup, as its keeper makes and holds it.

use std::collections::BTreeMap;

use nix::errno::Errno;

use crate::error::{Context, Result, fail};
use crate::job::{JobId, Limit, Limits, OsText, plain};
use crate::keeper::launch::{CgroupPlace, cgroup_names};
use crate::linux::cgroup::{Cgroup, Controller, Events, Mount, settings};
use crate::store::spool::Header;

/// How many cgroups a job may make beneath its own.
const MAX_DESCENDANTS: &str = "64";

pub struct JobCgroup {
    pub cgroup: Cgroup,
    pub events: Events,
    pub memory: Option<Events>,
}

impl JobCgroup {
    pub fn new(cgroup: Cgroup) -> Result<Self> {
        Ok(Self { events: cgroup.events()?, memory: cgroup.memory_events(), cgroup })
    }

    /// Makes the cgroup, and notes it in `header` as soon as there is something to remove.
    pub fn build(place: &CgroupPlace, header: &mut Header) -> Result<Self> {
        let cgroup = match place {
            CgroupPlace::Nested(parent) => nest(parent, header.job.id)?,
            CgroupPlace::Scope => furnish_scope(header)?,
        };
        header.cgroup = Some(cgroup.reference()?);
        Self::new(cgroup)
    }

    /// Sets what the user asked for, and as many of `defaults` as this node can enforce.
    pub fn limit(&self, header: &mut Header, defaults: &Limits) -> Result<()> {
        if !self.cgroup.has("cgroup.kill") {
            fail!("this kernel has no cgroup.kill, so a job could escape; use Linux 5.14 or later");
        }
        self.cgroup.write("cgroup.max.descendants", MAX_DESCENDANTS)?;
        if self.memory.is_some() {
            self.cgroup.write("memory.oom.group", "1")?;
            header.oom_counts = self.cgroup.oom_counts_above();
        }
        let (asked, defaults) = (settings(&header.job.spec.limits), settings(defaults));
        let mut limits = BTreeMap::new();
        for setting in asked {
            self.cgroup.apply(&setting).context(|| format!("cannot set {}", setting.option()))?;
            limits.insert(setting.name.into(), Limit { value: setting.value, enforced: true });
        }
        let present =
            if defaults.is_empty() { Default::default() } else { self.cgroup.controllers()? };
        for setting in defaults {
            let enforced = present.contains(&setting.controller);
            if enforced {
                self.cgroup.apply(&setting)?;
            }
            limits.insert(setting.name.into(), Limit { value: setting.value, enforced });
        }
        header.limits = limits;
        Ok(())
    }
}

fn nest(parent: &OsText, id: JobId) -> Result<Cgroup> {
    let what = || format!("cannot make a cgroup in {}", plain(parent));
    let parent = Cgroup::open(parent.path()).context(what)?;
    let [first, second] = cgroup_names(id);
    let made = parent.create(&first).or_else(|errno| match errno {
        Errno::EEXIST => parent.create(&second),
        other => Err(other),
    });
    match made {
        Err(Errno::EAGAIN) => fail!(
            "{}: cgroup.max.descendants or cgroup.max.depth allows no more there or above; a \
             jobpen job may hold {MAX_DESCENDANTS}",
            what()
        ),
        made => made.context(what),
    }
}

/// Limits and freezing go on `job/`, as systemd rewrites the scope's own files.
fn furnish_scope(header: &mut Header) -> Result<Cgroup> {
    let path = Mount::find()?.own;
    let what = || format!("cannot set up the scope {}", plain(path.display()));
    let scope = Cgroup::open(&path).context(what)?;
    let seat = scope.create("keeper").context(what)?;
    seat.join()?;
    header.keeper_cgroup = Some(seat.reference()?);
    let mut controllers = scope.controllers()?;
    // An idle cpuset costs a rebuild of the scheduler's domains, and measures nothing.
    if header.job.spec.limits.cpuset.is_none() {
        controllers.remove(&Controller::Cpuset);
    }
    if !controllers.is_empty() {
        scope.hand_down(&controllers, true)?;
    }
    scope.create("job").context(what)
}
