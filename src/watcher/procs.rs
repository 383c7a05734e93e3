//! What `/proc` says of a process. Any read may find it gone, which is no error.
//!
//! Nothing here reads a job's memory, as `cmdline` does: that waits for a lock which a stuck
//! process may hold for ever.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use nix::time::ClockId;
use procfs::process::Process;

use super::connector::Clock;
use super::name::Name;
use crate::job::Moment;

/// The most descriptors that are searched for valgrind's.
const MAX_DESCRIPTORS: usize = 256;

pub fn name(pid: i32) -> Option<Name> {
    let mut text = [0; 16];
    let length = File::open(format!("/proc/{pid}/comm")).ok()?.read(&mut text).ok()?;
    text[..length].strip_suffix(b"\n").map(Name::new)
}

/// The program that valgrind runs. Soon after it starts, valgrind opens that program, and then a
/// file for its command line at the next descriptor.
pub fn program_under_valgrind(pid: i32) -> Option<Name> {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).ok()?.take(MAX_DESCRIPTORS);
    let files: BTreeMap<u32, Vec<u8>> = descriptors
        .filter_map(|entry| {
            let entry = entry.ok()?;
            let file = fs::read_link(entry.path()).ok()?.file_name()?.as_bytes().to_vec();
            Some((entry.file_name().to_str()?.parse().ok()?, file))
        })
        .collect();
    let is_command_line = |file: &[u8]| {
        file.starts_with(b"valgrind_proc_") && file.windows(9).any(|part| part == b"_cmdline_")
    };
    let (descriptor, _) = files.iter().find(|(_, file)| is_command_line(file))?;
    files.get(&descriptor.checked_sub(1)?).map(|program| Name::new(program))
}

/// A process that was found running, at some moment from `from` to `until`.
#[derive(Debug, Clone, Copy)]
pub struct Sighting {
    pub pid: i32,
    pub parent: i32,
    pub threads: u32,
    pub from: Moment,
    pub until: Moment,
}

pub fn sight(pid: i32, clock: Clock) -> Option<Sighting> {
    let from = clock.now();
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    // The name in it need not be UTF-8.
    let status = String::from_utf8_lossy(&status);
    let value = |key| status.lines().find_map(|line| line.strip_prefix(key)).map(str::trim);
    let main_thread_ended = value("State:")?.starts_with(['Z', 'X']);
    let threads = value("Threads:")?.parse::<u32>().ok()?.checked_sub(main_thread_ended.into())?;
    let parent = value("PPid:")?.parse().ok()?;
    let is_process = value("Tgid:")?.parse() == Ok(pid);
    (is_process && threads > 0).then(|| Sighting { pid, parent, threads, from, until: clock.now() })
}

/// The children of all of its threads. One can be missed while another ends, and a kernel without
/// `CONFIG_PROC_CHILDREN` names none.
pub fn children(pid: i32) -> Vec<i32> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok());
    lists.collect::<String>().split_whitespace().filter_map(|child| child.parse().ok()).collect()
}

pub fn everyone(clock: Clock) -> Vec<Sighting> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| sight(entry.file_name().to_str()?.parse().ok()?, clock)).collect()
}

/// The time since boot, by which `/proc` dates processes.
pub fn uptime() -> Duration {
    ClockId::CLOCK_BOOTTIME.now().map(Duration::from).unwrap_or_default()
}

/// Whether `pid` is still the process that had it at `uptime`.
pub fn was_running_at(pid: i32, uptime: Duration) -> bool {
    let ticks = uptime.as_millis() as u64 * procfs::ticks_per_second() / 1000;
    Process::new(pid).and_then(|process| process.stat()).is_ok_and(|stat| stat.starttime <= ticks)
}
