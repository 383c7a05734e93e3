//! CPU time and memory: noticing when they run out, and pushing a suspended job's memory out.

use std::os::fd::AsFd;

use nix::errno::Errno;
use nix::sys::signal::{Signal as Named, kill};
use nix::unistd::{Pid, SysconfVar, sysconf};

use super::Keeper;
use crate::error::{Context, Result, fail};
use crate::job::{Cause, EventKind, Exit, Moment, OnMemoryHigh, Size, Span};
use crate::lifecycle::Input;
use crate::linux::clock;
use crate::linux::sys::{descriptors, process};

const SHORTEST_CPU_CHECK: Span = Span::from_millis(10);

#[derive(Default)]
pub struct Gauges {
    cpu_check: Option<Moment>,
    is_high_lifted: bool,
    /// The process that is reclaiming, and the memory in use when it began.
    reclaimer: Option<(Pid, u64)>,
    last_reclaimer: Option<Pid>,
}

impl Gauges {
    pub fn deadline(&self) -> Option<Moment> {
        self.cpu_check
    }

    pub fn is_reclaiming(&self) -> bool {
        self.reclaimer.is_some()
    }
}

impl Keeper<'_> {
    /// The kernel has no timer for a cgroup's CPU time, so this looks again at the earliest moment
    /// at which all processors together could have used the rest.
    pub(super) fn check_cpu_time(&mut self) {
        let Some(limit) = self.header.job.spec.cpu_time else { return };
        if self.life().stop().is_some() || !self.life().suspended_by().is_empty() {
            self.gauges.cpu_check = None;
            return;
        }
        let Some(used) = self.pen.as_ref().and_then(|pen| pen.cgroup.cpu_time()) else {
            self.gauges.cpu_check = None;
            return self.journal.warn("cannot read cpu.stat, so --cpu-time is not enforced");
        };
        if used >= limit {
            self.gauges.cpu_check = None;
            return self.vacate(Cause::CpuTime, format!("the CPU time limit of {limit} ran out"));
        }
        let processors = sysconf(SysconfVar::_NPROCESSORS_ONLN).ok().flatten().unwrap_or(1024);
        let soonest = Span::from_micros((limit - used).micros() / processors.max(1) as u64);
        self.gauges.cpu_check = Some(clock::now() + soonest.max(SHORTEST_CPU_CHECK));
    }

    pub(super) fn check_memory(&mut self) {
        let counts =
            self.with_pen(|pen| pen.memory.as_ref().map(|file| file.memory_counts()).transpose());
        let (Some(Some(counts)), Some(pen)) = (counts, &self.pen) else { return };
        let spec = &self.header.job.spec;
        let high = spec.limits.memory_high.filter(|_| {
            spec.on_memory_high == OnMemoryHigh::Vacate
                && counts.high > 0
                && !self.gauges.is_high_lifted
                && self.facts.populated
                && pen.cgroup.local_memory_counts().is_some_and(|local| local.high > 0)
        });
        if self.life().is_out_of_memory() {
            return;
        }
        if let Some(oom) = pen.cgroup.out_of_memory(counts, &self.header.oom_counts) {
            self.feed(Input::OutOfMemory(oom));
        } else if let Some(high) = high {
            // A throttled job could not save its work within its grace.
            self.gauges.is_high_lifted = true;
            self.vacate(Cause::Memory, format!("the job's memory crossed --memory-high {high}"));
            self.with_pen(|pen| pen.cgroup.write("memory.high", "max"));
        }
    }

    /// The write blocks, so another process makes it.
    pub(super) fn start_reclaiming(&mut self) -> Result<()> {
        if self.life().suspended_by().is_empty() {
            fail!("only a suspended job's memory is reclaimed");
        }
        let cgroup = self.pen.as_ref().map(|pen| &pen.cgroup).filter(|c| c.has("memory.reclaim"));
        let Some((cgroup, before)) = cgroup.and_then(|c| Some((c, c.number("memory.current")?)))
        else {
            fail!(
                "its memory cannot be reclaimed: that needs the memory controller and Linux 5.19 \
                 (see `jobpen doctor`)"
            );
        };
        if self.gauges.reclaimer.is_none() {
            let reclaimer = process::fork(|| {
                descriptors::close_others_in_child(&[cgroup.as_fd()]);
                u8::from(cgroup.reclaim(before).is_err())
            });
            self.gauges.reclaimer =
                Some((reclaimer.context(|| "cannot start to reclaim")?, before));
        }
        Ok(())
    }

    pub(super) fn stop_reclaiming(&mut self) {
        if let Some((pid, _)) = self.gauges.reclaimer {
            let killed = kill(pid, Named::SIGKILL)
                .or_else(|e| if e == Errno::ESRCH { Ok(()) } else { Err(e) });
            self.tolerate(killed.context(|| "cannot stop reclaiming"));
        }
    }

    pub(super) fn reclaimer_ended(&mut self, pid: Pid, exit: Exit) {
        let Some((_, before)) = self.gauges.reclaimer.take_if(|(ours, _)| *ours == pid) else {
            return;
        };
        self.gauges.last_reclaimer = Some(pid);
        if exit == Exit::Code(1) {
            self.journal.warn("the kernel refused to reclaim the job's memory");
        }
        let Some(after) = self.pen.as_ref().and_then(|pen| pen.cgroup.number("memory.current"))
        else {
            return;
        };
        let freed = Size(before.saturating_sub(after));
        let total = self.journal.state.usage.reclaimed_bytes.get_or_insert_default();
        total.0 = total.0.saturating_add(freed.0);
        let reason = format!("reclaimed {freed} of the job's {} of memory", Size(before));
        self.journal.report(EventKind::Reclaimed, &reason);
    }

    /// The reclaimer descends from the keeper, but is no part of the job.
    pub(super) fn is_reclaimer(&self, pid: i32) -> bool {
        let current = self.gauges.reclaimer.map(|(pid, _)| pid);
        [current, self.gauges.last_reclaimer].contains(&Some(Pid::from_raw(pid)))
    }
}
