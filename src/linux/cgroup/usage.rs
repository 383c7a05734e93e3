//! What a job has used, by its cgroup's own counters.

use super::directory::{Directory, keyed};
use crate::job::{Size, Span, Usage};

pub fn cpu_time(directory: &Directory) -> Option<Span> {
    keyed(&directory.read("cpu.stat").ok()?, "usage_usec").map(Span::from_micros)
}

/// Memory in use, without the cache that the kernel can drop.
fn working_memory(directory: &Directory) -> Option<Size> {
    let (current, stat) =
        (directory.number("memory.current")?, directory.read("memory.stat").ok()?);
    let droppable = ["active_file", "inactive_file", "slab_reclaimable"];
    let cache: u64 = droppable.iter().filter_map(|key| keyed(&stat, key)).sum();
    Some(Size(current.saturating_sub(cache)))
}

pub fn measure(directory: &Directory, usage: &mut Usage) {
    let Ok(cpu) = directory.read("cpu.stat") else { return };
    let seconds = |key| keyed(&cpu, key).map(|micros| micros as f64 / 1e6);
    usage.cpu_user_s = seconds("user_usec");
    usage.cpu_system_s = seconds("system_usec");
    usage.cpu_throttled_s = seconds("throttled_usec");
    usage.memory_bytes = working_memory(directory);
    if usage.memory_bytes.is_some() {
        usage.memory_peak_bytes = directory.number("memory.peak").map(Size);
    }
    if let Ok(events) = directory.read("pids.events") {
        usage.forks_refused = keyed(&events, "max");
        usage.pids_peak = directory.number("pids.peak");
    }
}
