//! What `/proc` says about a process. Any process may end at any time, so every answer is optional.

use std::collections::BTreeMap;

use nix::unistd::Pid;
use procfs::FromRead;
use procfs::process::Stat;

use crate::job::{OsText, Process, Span, StuckProcess};

fn read(pid: Pid, file: &str) -> Option<Vec<u8>> {
    std::fs::read(format!("/proc/{pid}/{file}")).ok()
}

pub fn stat(pid: Pid) -> Option<Stat> {
    Stat::from_read(read(pid, "stat")?.as_slice()).ok()
}

/// The text after `key:` in the process's status.
pub fn status(pid: Pid, key: &str) -> Option<String> {
    let status = read(pid, "status")?;
    let status = String::from_utf8_lossy(&status);
    status.lines().find_map(|line| Some(line.strip_prefix(key)?.strip_prefix(':')?.trim().into()))
}

/// Soft and hard resource limits, in the kernel's order.
pub fn rlimits(pid: Pid) -> Option<Vec<(u64, u64)>> {
    const NAME_COLUMNS: usize = 26;
    let limit = |word: &str| if word == "unlimited" { Some(u64::MAX) } else { word.parse().ok() };
    let pair = |line: &str| {
        let mut words = line.get(NAME_COLUMNS..)?.split_whitespace().map(limit);
        words.next()?.zip(words.next()?)
    };
    let text = String::from_utf8(read(pid, "limits")?).ok()?;
    text.lines().skip(1).map(pair).collect::<Option<Vec<_>>>().filter(|all| !all.is_empty())
}

pub fn process_of_thread(thread: Pid) -> Option<Pid> {
    status(thread, "Tgid")?.parse().ok().map(Pid::from_raw)
}

pub fn named(pid: Pid) -> Process {
    let command = read(pid, "comm").map(|mut name| {
        name.pop();
        OsText::from(name).to_string()
    });
    Process { pid: pid.as_raw(), command }
}

pub fn is_stopped(pid: Pid) -> bool {
    stat(pid).is_some_and(|stat| stat.state == 'T')
}

/// When the process was born, on the clock of `clock::since_boot`, rounded down.
pub fn birth(pid: Pid) -> Option<Span> {
    Some(Span::from_millis(stat(pid)?.starttime.saturating_mul(1000) / procfs::ticks_per_second()))
}

/// The processes of `threads`, each with what one of those threads is waiting for.
pub fn stuck(threads: impl IntoIterator<Item = Pid>) -> Vec<StuckProcess> {
    let mut processes = BTreeMap::new();
    for thread in threads {
        let pid = process_of_thread(thread).unwrap_or(thread);
        processes.entry(pid).or_insert_with(|| StuckProcess {
            process: named(pid),
            state: stat(thread).map(|stat| stat.state),
            waiting_on: read(thread, "wchan")
                .map(|name| OsText::from(name).to_string())
                .filter(|name| name.len() > 1),
        });
    }
    processes.into_values().collect()
}
