//! Load averages: one for each job and one for everyone else, from the same samples.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use nix::unistd::Pid;

use super::Tenant;
use super::census::{Busy, Census, Thread, cgroup_name};
use crate::error::{Context, Result};
use crate::job::{JobId, Span};
use crate::linux::cgroup::Mount;

/// As for the kernel's first load average.
const TIME_CONSTANT: Span = Span::from_secs(60);
/// The longest time that one sample may stand for.
const LONGEST_STEP: Span = Span::from_secs(5);

/// Damped counts of threads in state R or D. The node's load is the sum of them all.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Load {
    pub foreign: f64,
    pub jobs: HashMap<JobId, f64>,
}

pub struct LoadSensor {
    census: Census,
    /// The cgroup2 mount, and the name that `/proc` gives its top.
    mount: (PathBuf, PathBuf),
    load: Load,
    sampled_at: Option<Span>,
}

impl LoadSensor {
    pub fn new() -> Result<Self> {
        let Mount { point, own, .. } = Mount::find()?;
        let name = cgroup_name("/proc/self").context(|| "cannot read /proc/self/cgroup")?;
        let depth = own.components().count() - point.components().count();
        let top = name.ancestors().nth(depth).unwrap_or(Path::new("/")).to_owned();
        Ok(Self {
            census: Census::default(),
            mount: (point, top),
            load: Load::default(),
            sampled_at: None,
        })
    }

    pub fn has_sampled(&self) -> bool {
        self.sampled_at.is_some()
    }

    /// `now` counts from boot. A job that is left out takes its load with it.
    pub fn sample(&mut self, now: Span, tenants: &[Tenant]) -> Result<Load> {
        let busy = self.census.take()?;
        Ok(self.add(now, busy, tenants))
    }

    pub(super) fn add(&mut self, now: Span, busy: Vec<Busy>, tenants: &[Tenant]) -> Load {
        let (foreign, mut of_jobs) = self.share_out(busy, tenants);
        let step = Step { now, elapsed: self.sampled_at.replace(now).map(|last| now - last) };
        let of_job = |tenant: &Tenant| {
            let mut threads = of_jobs.remove(&tenant.id).unwrap_or_default();
            // A parent in vfork() stays in state D when it is frozen.
            if threads.iter().any(|thread| thread.uninterruptible) && is_frozen(tenant) {
                threads.clear();
            }
            let earlier = self.load.jobs.get(&tenant.id).copied().unwrap_or_default();
            (tenant.id, step.damp(earlier, &threads))
        };
        let jobs = tenants.iter().map(of_job).collect();
        self.load = Load { foreign: step.damp(self.load.foreign, &foreign), jobs };
        self.load.clone()
    }

    /// The threads of others, and those of each job. A keeper's are nobody's.
    fn share_out(
        &self,
        busy: Vec<Busy>,
        tenants: &[Tenant],
    ) -> (Vec<Thread>, HashMap<JobId, Vec<Thread>>) {
        let (point, top) = &self.mount;
        let named = |tenant: &Tenant| {
            Some((top.join(tenant.cgroup.as_ref()?.strip_prefix(point).ok()?), tenant.id))
        };
        let by_cgroup: HashMap<PathBuf, JobId> = tenants.iter().filter_map(named).collect();
        let by_keeper: HashMap<Pid, JobId> =
            tenants.iter().filter_map(|tenant| Some((tenant.keeper?, tenant.id))).collect();
        let (mut foreign, mut of_jobs) = (Vec::new(), HashMap::<_, Vec<_>>::new());
        for process in busy.into_iter().filter(|process| !by_keeper.contains_key(&process.pid)) {
            let inside = process.cgroup.ancestors().find_map(|cgroup| by_cgroup.get(cgroup));
            // A job runs for a moment before its keeper has said where.
            match inside.or_else(|| by_keeper.get(&process.parent)) {
                Some(job) => of_jobs.entry(*job).or_default().extend(process.threads),
                None => foreign.extend(process.threads),
            }
        }
        (foreign, of_jobs)
    }
}

fn is_frozen(tenant: &Tenant) -> bool {
    tenant
        .open()
        .and_then(|cgroup| cgroup.events().ok()?.facts().ok())
        .is_some_and(|facts| facts.frozen)
}

struct Step {
    now: Span,
    /// `None` for the first sample.
    elapsed: Option<Span>,
}

/// How much of an average is left after `time`.
fn remaining(time: Span) -> f64 {
    (-time.seconds() / TIME_CONSTANT.seconds()).exp()
}

impl Step {
    /// Time that no sample covers is filled in from the threads' own past. So an old busy process
    /// is felt at once after a restart, and the client that woke us is not taken for one.
    fn damp(&self, earlier: f64, threads: &[Thread]) -> f64 {
        let covered = self.elapsed.map_or(Span::ZERO, |elapsed| elapsed.min(LONGEST_STEP));
        let uncovered = self.elapsed.map_or(Span::MAX, |elapsed| elapsed - covered);
        let ticks = procfs::ticks_per_second() as f64;
        let past = |thread: &Thread| {
            let age = self.now - Span::clamped(thread.born as f64 / ticks);
            let share = (thread.cpu_time as f64 / ticks / age.seconds().max(1.0)).min(1.0);
            share * (1.0 - remaining(age.min(uncovered)))
        };
        let before = earlier * remaining(uncovered) + threads.iter().map(past).sum::<f64>();
        before * remaining(covered) + threads.len() as f64 * (1.0 - remaining(covered))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn thread(born_s: u64, cpu_s: u64) -> Thread {
        let ticks = procfs::ticks_per_second();
        Thread { uninterruptible: false, born: born_s * ticks, cpu_time: cpu_s * ticks }
    }

    fn step(elapsed_s: Option<u64>) -> Step {
        Step { now: Span::from_secs(1000), elapsed: elapsed_s.map(Span::from_secs) }
    }

    #[test]
    fn a_minute_of_samples_gives_the_kernels_curve_at_any_interval() {
        for interval in [1, 5] {
            let damp = |load, _| step(Some(interval)).damp(load, &[thread(0, 0); 2]);
            let load = (0..60 / interval).fold(0.0, damp);
            assert!((load - 1.264).abs() < 0.001, "{load}");
        }
    }

    #[test]
    fn after_a_gap_only_a_threads_own_past_counts() {
        let (old_and_busy, newborn) = (thread(0, 1000), thread(1000, 0));
        assert!(step(None).damp(0.0, &[old_and_busy]) > 0.99);
        assert_eq!(step(None).damp(0.0, &[newborn, thread(0, 0)]), 0.0);
        assert!(step(Some(900)).damp(8.0, &[newborn]) < 0.1);
    }
}
