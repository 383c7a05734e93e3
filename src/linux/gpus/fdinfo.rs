//! The use of AMD's and Intel's cards, which the kernel shows for each open DRM node.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use nix::unistd::Pid;

use super::card::{Card, DRM_MAJOR};
use super::processes::{Activity, CardUse, EngineCounter};
use crate::error::{Context, Result};
use crate::job::Size;
use crate::linux::{device_nodes, procs};

/// The `drm-` lines of one file in `/proc/PID/fdinfo`, without that prefix.
struct Fields<'a>(BTreeMap<&'a str, &'a str>);

impl<'a> Fields<'a> {
    fn parse(text: &'a str) -> Self {
        Self(text.lines().filter_map(|line| line.strip_prefix("drm-")?.split_once(':')).collect())
    }

    fn number(&self, key: &str) -> Option<u64> {
        let mut words = self.0.get(key)?.split_whitespace();
        let number: u64 = words.next()?.parse().ok()?;
        match words.next() {
            None | Some("ns") => Some(number),
            Some("KiB") => number.checked_mul(1 << 10),
            Some("MiB") => number.checked_mul(1 << 20),
            Some(_) => None,
        }
    }

    /// The numbers whose keys have this prefix, each with the rest of its key.
    fn numbers(&self, prefix: &str) -> impl Iterator<Item = (&'a str, u64)> {
        self.0.keys().filter_map(move |key| Some((key.strip_prefix(prefix)?, self.number(key)?)))
    }

    /// What it has in the card's own memory, or in any if the card has none.
    fn memory(&self) -> Option<Size> {
        // The second is what amdgpu had before the first was agreed on.
        let regions = ["resident-", "memory-"].map(|prefix| Vec::from_iter(self.numbers(prefix)));
        let regions = regions.into_iter().find(|regions| !regions.is_empty())?;
        let is_own = |name: &str| name.starts_with("vram") || name.starts_with("local");
        let has_own = regions.iter().any(|(name, _)| is_own(name));
        let counted = regions.iter().filter(|(name, _)| !has_own || is_own(name));
        Some(Size(counted.fold(0, |sum, (_, bytes)| sum.saturating_add(*bytes))))
    }

    fn engines(&self) -> BTreeMap<String, EngineCounter> {
        let in_cycles = self.numbers("cycles-").filter_map(|(name, busy)| {
            let total = self.number(&format!("total-cycles-{name}"))?;
            Some((name, EngineCounter::Cycles { busy, total }))
        });
        let in_time = self.numbers("engine-").filter(|(name, _)| !name.starts_with("capacity-"));
        let in_time = in_time.map(|(name, time)| (name, EngineCounter::Nanoseconds(time)));
        in_cycles.chain(in_time).map(|(name, counter)| (name.to_owned(), counter)).collect()
    }
}

/// ROCm's programs give their work straight to the card, and the kernel counts none of its time.
fn uses_rocm(pid: Pid) -> bool {
    Path::new(&format!("/sys/class/kfd/kfd/proc/{pid}")).exists()
}

/// The processes that have each of `cards` open, in the same order.
pub fn uses(cards: &[Card]) -> Result<Vec<Vec<CardUse>>> {
    let mut uses = vec![Vec::new(); cards.len()];
    if cards.is_empty() {
        return Ok(uses);
    }
    // Descriptors that were copied or inherited are one client.
    let mut seen = BTreeSet::new();
    for pid in procs::ids_in("/proc").context(|| "cannot list /proc")? {
        for (fd, node) in device_nodes::open_in(pid).filter(|(_, node)| node.major == DRM_MAJOR) {
            let index = cards.iter().position(|card| card.nodes.contains(&node));
            let read = |index| {
                Some((index, std::fs::read_to_string(format!("/proc/{pid}/fdinfo/{fd}")).ok()?))
            };
            let Some((index, text)) = index.and_then(read) else { continue };
            let fields = Fields::parse(&text);
            let (client, engines) = (fields.number("client-id"), fields.engines());
            // amdgpu leaves out the engines that a client has not used.
            let is_amd = fields.0.get("driver").is_some_and(|driver| driver.trim() == "amdgpu");
            let is_counted = if is_amd { !uses_rocm(pid) } else { !engines.is_empty() };
            let activity = match client {
                Some(client) if !seen.insert((index, client)) => continue,
                Some(client) if is_counted => Activity::Counters { client, engines },
                _ => Activity::Unknown,
            };
            uses[index].push(CardUse::of(pid.as_raw(), fields.memory(), activity));
        }
    }
    Ok(uses)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(lines: &str) -> (Option<Size>, Vec<(String, EngineCounter)>) {
        let text = lines.replace("; ", "\n");
        let fields = Fields::parse(&text);
        (fields.memory(), fields.engines().into_iter().collect())
    }

    #[test]
    fn each_drivers_dialect_is_read() {
        let time = |name: &str, time| vec![(name.into(), EngineCounter::Nanoseconds(time))];
        let amd = "pos:\t0; drm-memory-vram:\t8 KiB; drm-memory-gtt: 2 KiB; drm-engine-gfx:\t5 ns";
        assert_eq!(read(amd), (Some(Size(8 << 10)), time("gfx", 5)));
        let integrated = "drm-resident-system0: 3 MiB; drm-resident-stolen-system0: 0; \
                          drm-engine-video: 7 ns; drm-engine-capacity-video: 2";
        assert_eq!(read(integrated), (Some(Size(3 << 20)), time("video", 7)));
        let xe = "drm-resident-gtt: 1 KiB; drm-resident-vram0: 9; drm-total-vram0: 99; \
                  drm-cycles-ccs: 4; drm-total-cycles-ccs: 40";
        let cycles = vec![("ccs".into(), EngineCounter::Cycles { busy: 4, total: 40 })];
        assert_eq!(read(xe), (Some(Size(9)), cycles));
        assert_eq!(read("drm-driver: i915; drm-resident-vram: many"), (None, Vec::new()));
    }
}
