//! What a job has used, by its cgroup's own counters.

use super::{Cgroup, keyed};
use crate::job::{Size, Span, Usage};

impl Cgroup {
    pub fn cpu_time(&self) -> Option<Span> {
        keyed(&self.read("cpu.stat").ok()?, "usage_usec").map(Span::from_micros)
    }

    /// Memory in use, without the cache that the kernel can drop.
    fn working_memory(&self) -> Option<Size> {
        let (current, stat) = (self.number("memory.current")?, self.read("memory.stat").ok()?);
        let droppable = ["active_file", "inactive_file", "slab_reclaimable"];
        let cache: u64 = droppable.iter().filter_map(|key| keyed(&stat, key)).sum();
        Some(Size(current.saturating_sub(cache)))
    }

    /// Fills in what the counters say. A counter that this node lacks stays `None`.
    pub fn measure(&self, usage: &mut Usage) {
        let Ok(cpu) = self.read("cpu.stat") else { return };
        let seconds = |key| keyed(&cpu, key).map(|micros| micros as f64 / 1e6);
        usage.cpu_user_s = seconds("user_usec");
        usage.cpu_system_s = seconds("system_usec");
        usage.cpu_throttled_s = seconds("throttled_usec");
        usage.memory_bytes = self.working_memory();
        if usage.memory_bytes.is_some() {
            usage.memory_peak_bytes = self.number("memory.peak").map(Size);
        }
        if let Ok(events) = self.read("pids.events") {
            usage.forks_refused = keyed(&events, "max");
            usage.pids_peak = self.number("pids.peak");
        }
    }
}
