//! Noticing when the job's CPU time or memory runs out.

use nix::unistd::{SysconfVar, sysconf};

use super::job_cgroup::JobCgroup;
use crate::error::{Result, fail};
use crate::job::{JobSpec, Moment, OnMemoryHigh, OutOfMemory, Size, Span};
use crate::linux::cgroup::OomCounts;

const SHORTEST_CPU_CHECK: Span = Span::from_millis(10);

/// The kernel has no timer for a cgroup's CPU time, so this checks again at the earliest moment at
/// which all processors together could have used the rest.
pub struct CpuTimeLimit {
    limit: Option<Span>,
    next_check: Option<Moment>,
}

impl CpuTimeLimit {
    pub fn new(limit: Option<Span>) -> Self {
        Self { limit, next_check: None }
    }

    pub fn deadline(&self) -> Option<Moment> {
        self.next_check
    }

    /// Gives the limit if it has been reached. `used` is called only if a limit applies now.
    pub fn check(
        &mut self,
        applies: bool,
        used: impl FnOnce() -> Option<Span>,
        now: Moment,
    ) -> Result<Option<Span>> {
        self.next_check = None;
        let Some(limit) = self.limit.filter(|_| applies) else { return Ok(None) };
        let Some(used) = used() else {
            fail!("cannot read cpu.stat, so --cpu-time is not enforced")
        };
        if used >= limit {
            return Ok(Some(limit));
        }
        let processors = sysconf(SysconfVar::_NPROCESSORS_ONLN).ok().flatten().unwrap_or(1024);
        let soonest = Span::from_micros((limit - used).micros() / processors.max(1) as u64);
        self.next_check = Some(now + soonest.max(SHORTEST_CPU_CHECK));
        Ok(None)
    }
}

#[derive(Debug, PartialEq)]
pub enum MemoryEvent {
    OutOfMemory(OutOfMemory),
    /// The job crossed this `--memory-high`, and is to be vacated for it. Given once.
    CrossedHigh(Size),
}

pub struct MemoryLimit {
    /// The `--memory-high` at which to vacate the job, until it has been crossed.
    high: Option<Size>,
}

impl MemoryLimit {
    pub fn new(spec: &JobSpec) -> Self {
        let vacates = spec.on_memory_high == OnMemoryHigh::Vacate;
        Self { high: spec.limits.memory_high.filter(|_| vacates) }
    }

    /// `at_start` tells the OOM kills above the job from those before it started.
    pub fn check(&mut self, job: &JobCgroup, at_start: &OomCounts) -> Result<Option<MemoryEvent>> {
        let (Some(cgroup), Some(events)) = (job.get(), job.memory_events()) else {
            return Ok(None);
        };
        let counts = events.memory_counts()?;
        if let Some(oom) = cgroup.out_of_memory(counts, at_start) {
            return Ok(Some(MemoryEvent::OutOfMemory(oom)));
        }
        // The local count leaves out limits that the job set on parts of itself.
        let is_crossed = |_: &mut Size| {
            counts.high > 0
                && job.is_populated()
                && cgroup.local_memory_counts().is_some_and(|local| local.high > 0)
        };
        Ok(self.high.take_if(is_crossed).map(MemoryEvent::CrossedHigh))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::keeper::process::tests::{at, plain_files_as_cgroup};

    #[test]
    fn cpu_time_is_checked_again_before_one_processor_could_use_it_up() {
        let (limit, used) = (Span::from_secs(100), || Some(Span::from_secs(40)));
        let mut cpu = CpuTimeLimit::new(Some(limit));
        assert_eq!(cpu.check(true, used, at(0)), Ok(None));
        assert!((at(10)..=at(60_000)).contains(&cpu.deadline().unwrap()));
        assert_eq!(cpu.check(true, || Some(limit), at(1)), Ok(Some(limit)));
        assert!(cpu.check(true, || None, at(2)).is_err());
        assert_eq!(cpu.check(false, || unreachable!(), at(3)), Ok(None));
        assert_eq!(cpu.deadline(), None);
    }

    #[test]
    fn only_the_jobs_own_memory_high_counts_and_only_once() {
        let (dir, cgroup) = plain_files_as_cgroup(&[
            ("memory.events", "high 3\n"),
            ("memory.events.local", "high 0\n"),
        ]);
        let mut memory = MemoryLimit { high: Some(Size(7)) };
        let mut check = || memory.check(&cgroup, &OomCounts::default()).unwrap();
        assert_eq!(check(), None);
        std::fs::write(dir.path().join("memory.events.local"), "high 1\n").unwrap();
        assert_eq!([check(), check()], [Some(MemoryEvent::CrossedHigh(Size(7))), None]);
    }
}
