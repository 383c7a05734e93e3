//! Load averages: one for each job and one for everyone else, from the same samples.

use std::collections::HashMap;
use std::path::PathBuf;

use nix::unistd::Pid;

use super::job_location::JobLocation;
use super::threads::{BusyProcess, Thread, ThreadScanner};
use crate::error::Result;
use crate::job::{JobId, Span};
use crate::linux::cgroup::Mount;

/// As for the kernel's first load average.
const TIME_CONSTANT: Span = Span::from_secs(60);
/// The longest time that one sample may stand for.
const LONGEST_STEP: Span = Span::from_secs(5);

/// Moving averages of the number of threads in state R or D. The node's load is the sum of them all.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Load {
    pub foreign: f64,
    pub jobs: HashMap<JobId, f64>,
}

pub struct LoadSensor {
    scanner: ThreadScanner,
    mount: Mount,
    load: Load,
    sampled_at: Option<Span>,
}

impl LoadSensor {
    pub fn new() -> Result<Self> {
        Ok(Self {
            scanner: ThreadScanner::default(),
            mount: Mount::find()?,
            load: Load::default(),
            sampled_at: None,
        })
    }

    pub fn has_sampled(&self) -> bool {
        self.sampled_at.is_some()
    }

    /// `now` counts from boot. The load of a job that is not in `jobs` is forgotten at once.
    pub fn sample(&mut self, now: Span, jobs: &[JobLocation]) -> Result<Load> {
        let busy = self.scanner.scan()?;
        Ok(self.add(now, busy, jobs))
    }

    pub(super) fn add(&mut self, now: Span, busy: Vec<BusyProcess>, jobs: &[JobLocation]) -> Load {
        let (foreign, mut of_jobs) = self.by_owner(busy, jobs);
        let step =
            DampingStep { now, elapsed: self.sampled_at.replace(now).map(|last| now - last) };
        let of_job = |job: &JobLocation| {
            let mut threads = of_jobs.remove(&job.id).unwrap_or_default();
            // A parent in vfork() stays in state D when it is frozen.
            if threads.iter().any(|thread| thread.uninterruptible) && is_frozen(job) {
                threads.clear();
            }
            let earlier = self.load.jobs.get(&job.id).copied().unwrap_or_default();
            (job.id, step.damp(earlier, &threads))
        };
        let by_job = jobs.iter().map(of_job).collect();
        self.load = Load { foreign: step.damp(self.load.foreign, &foreign), jobs: by_job };
        self.load.clone()
    }

    /// The foreign threads, and those of each job. A keeper's threads count as neither.
    fn by_owner(
        &self,
        busy: Vec<BusyProcess>,
        jobs: &[JobLocation],
    ) -> (Vec<Thread>, HashMap<JobId, Vec<Thread>>) {
        let Mount { point, root, .. } = &self.mount;
        let named = |job: &JobLocation| {
            Some((root.join(job.cgroup.as_ref()?.strip_prefix(point).ok()?), job.id))
        };
        let by_cgroup: HashMap<PathBuf, JobId> = jobs.iter().filter_map(named).collect();
        let by_keeper: HashMap<Pid, JobId> =
            jobs.iter().filter_map(|job| Some((job.keeper?, job.id))).collect();
        let (mut foreign, mut of_jobs) = (Vec::new(), HashMap::<_, Vec<_>>::new());
        for process in busy.into_iter().filter(|process| !by_keeper.contains_key(&process.pid)) {
            let inside = process.cgroup.ancestors().find_map(|cgroup| by_cgroup.get(cgroup));
            // A job runs for a moment before its keeper has reported the job's cgroup.
            match inside.or_else(|| by_keeper.get(&process.parent)) {
                Some(job) => of_jobs.entry(*job).or_default().extend(process.threads),
                None => foreign.extend(process.threads),
            }
        }
        (foreign, of_jobs)
    }
}

fn is_frozen(job: &JobLocation) -> bool {
    job.open()
        .and_then(|cgroup| cgroup.events().ok()?.facts().ok())
        .is_some_and(|facts| facts.frozen)
}

/// The time from one sample to the next.
struct DampingStep {
    now: Span,
    /// `None` for the first sample.
    elapsed: Option<Span>,
}

/// How much of an average is left after `time`.
fn remaining(time: Span) -> f64 {
    (-time.seconds() / TIME_CONSTANT.seconds()).exp()
}

impl DampingStep {
    /// Gives the new average. For time that no sample covers, each thread counts by the share of
    /// its life that it spent on a CPU. So a long-busy process counts in full right after a
    /// restart, and a command that has only just started, such as our own client, does not.
    fn damp(&self, earlier: f64, threads: &[Thread]) -> f64 {
        let covered = self.elapsed.map_or(Span::ZERO, |elapsed| elapsed.min(LONGEST_STEP));
        let uncovered = self.elapsed.map_or(Span::MAX, |elapsed| elapsed - covered);
        let ticks = procfs::ticks_per_second() as f64;
        let past = |thread: &Thread| {
            let age = self.now - Span::clamped(thread.started as f64 / ticks);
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

    fn thread(started_s: u64, cpu_s: u64) -> Thread {
        let ticks = procfs::ticks_per_second();
        Thread { uninterruptible: false, started: started_s * ticks, cpu_time: cpu_s * ticks }
    }

    fn step(elapsed_s: Option<u64>) -> DampingStep {
        DampingStep { now: Span::from_secs(1000), elapsed: elapsed_s.map(Span::from_secs) }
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
