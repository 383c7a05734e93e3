//! Pieces of sentences that verdicts, details and notes share.

use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::job::{
    Cause, Death, JobId, OomScope, Outcome, Record, Signal, Size, Span, Stop, program_name,
};

/// How many processes a sentence names before it counts the rest.
const MAX_NAMED: usize = 3;

pub fn program(record: &Record) -> String {
    program_name(record.command.words().next().as_deref().unwrap_or("the command"))
}

/// A signal's name, with what it means where that is not obvious.
pub fn explained(signal: Signal) -> String {
    let meaning = match signal.number() {
        libc::SIGSEGV => "an invalid memory access",
        libc::SIGBUS => "an access to missing memory, such as a mapped file that shrank",
        libc::SIGILL => "an instruction that this processor lacks",
        libc::SIGFPE => "an arithmetic error",
        libc::SIGABRT => "it aborted, as after a failed assertion",
        libc::SIGSYS => "a forbidden system call",
        libc::SIGTRAP => "a breakpoint or trap",
        libc::SIGPIPE => "nothing was reading its output any more",
        libc::SIGINT => "an interrupt, such as Ctrl-C",
        libc::SIGHUP => "a hang-up, as when a terminal closes",
        libc::SIGXCPU => "it reached the CPU time limit of ulimit -t",
        libc::SIGXFSZ => "it reached the file size limit of ulimit -f",
        _ => return signal.to_string(),
    };
    format!("{signal} ({meaning})")
}

/// How the main process ended, if it has and anybody saw it.
pub fn main_end(record: &Record) -> Option<String> {
    let program = program(record);
    Some(match (record.exit_code, record.signal) {
        (Some(code), _) => format!("{program} exited {code}"),
        (None, Some(signal)) if signal.is_crash() && !was_sent(record, signal) => {
            format!("{program} crashed with {}", explained(signal))
        }
        (None, Some(signal)) if was_sent(record, signal) => format!("{program} died of {signal}"),
        (None, Some(signal)) => format!("{program} died of {}", explained(signal)),
        (None, None) => return None,
    })
}

/// Whether jobpen sent this signal while the main process lived.
pub fn was_sent(record: &Record, signal: Signal) -> bool {
    early_stop(record).is_some_and(|stop| {
        stop.signals.contains(&signal) || (stop.escalated && signal == Signal::KILL)
    })
}

/// The stop that cut the job short. Stopping leftovers after the main process does not count.
pub fn early_stop(record: &Record) -> Option<&Stop> {
    record.stop.as_ref().filter(|stop| stop.cause != Cause::MainExited)
}

/// Whether the job never started because one that it needed did not succeed.
pub fn lacks_dependency(record: &Record) -> bool {
    record.outcome == Some(Outcome::NotStarted)
        && record.stop.is_none()
        && record.start_failure.is_none()
        && record.keeper_pid.is_none()
}

/// The job whose failure kept this one from starting. Only its reason names that.
pub fn needed_job(record: &Record) -> Option<JobId> {
    record.reason.strip_prefix("it needed job ")?.split_once(',')?.0.parse().ok()
}

/// That job, if it failed by itself and not for want of yet another.
pub fn failed_prerequisite(record: &Record) -> Option<JobId> {
    let is_direct =
        |id: &JobId| !record.reason.contains(&format!("{id}, which never started, as job"));
    needed_job(record).filter(|id| lacks_dependency(record) && is_direct(id))
}

pub fn outlasted_grace(stop: &Stop) -> bool {
    stop.escalated && stop.grace_cut_by.is_none()
}

/// `a`, `a and b`, `a, b and c`, or `a, b, c and 4 more`.
pub fn list<T: ToString>(items: &[T], omitted: u64) -> String {
    let mut words: Vec<String> = items.iter().take(MAX_NAMED).map(T::to_string).collect();
    let more = omitted.saturating_add((items.len() - words.len()) as u64);
    if more > 0 {
        words.push(format!("{more} more"));
    }
    match words.split_last() {
        Some((last, [])) => last.clone(),
        Some((last, rest)) => format!("{} and {last}", rest.join(", ")),
        None => String::new(),
    }
}

pub fn count(number: u64, one: &str, many: &str) -> String {
    format!("{number} {}", if number == 1 { one } else { many })
}

pub fn total<T>(kept: &[T], omitted: u64) -> u64 {
    omitted.saturating_add(kept.len() as u64)
}

/// The first crash, which tends to be the cause, and how many followed.
pub fn crashes(record: &Record) -> Option<String> {
    let Death { process, signal, .. } = record.findings.crashes.first()?;
    let first = format!("{process} crashed with {}", explained((*signal)?));
    Some(match total(&record.findings.crashes[1..], record.findings.crashes_omitted) {
        0 => first,
        more => format!("{first}, and {} crashed too", count(more, "more process", "more")),
    })
}

/// The processes that outlived the main one, and what was done about them.
pub fn leftovers(record: &Record) -> Option<String> {
    let is_one = total(&record.leftovers, record.leftovers_omitted) == 1;
    let stop = record.stop.as_ref().filter(|_| !record.leftovers.is_empty())?;
    let (was, them) = if is_one { ("was", "it") } else { ("were", "them") };
    let signals = list(&stop.signals, 0);
    let done = match (stop.escalated, &stop.grace_cut_by) {
        (true, None) if stop.signals.is_empty() && !record.not_signaled.is_empty() => {
            format!("killed {them} when the time to end ran out")
        }
        (true, _) if stop.signals.is_empty() => format!("killed {them} at once"),
        (true, Some(cut_by)) => format!("sent {signals} and then killed {them} ({cut_by})"),
        (true, None) => format!("sent {signals} and killed {them} when the time to end ran out"),
        (false, _) if !record.is_finished() => format!("is stopping {them}"),
        (false, _) if stop.signals.is_empty() => format!("waited for {them} to end"),
        (false, _) => format!("stopped {them} with {signals}"),
    };
    let who = list(&record.leftovers, record.leftovers_omitted);
    Some(format!("{who} {was} still running when {} ended, so jobpen {done}", program(record)))
}

/// The processes that left the job's cgroup, and what became of them.
pub fn strays(record: &Record) -> Option<String> {
    let first = record.strays.first()?;
    let names: Vec<_> = record.strays.iter().map(|stray| &stray.process).collect();
    let returned = record.strays.iter().filter(|stray| stray.returned).count();
    let fate = match (returned, names.len() - returned) {
        (1, 0) => "was brought back".to_owned(),
        (_, 0) => "were brought back".to_owned(),
        (0, 1) => "was not brought back".to_owned(),
        (0, _) => "were not brought back".to_owned(),
        (_, outside) => format!("all but {outside} were brought back"),
    };
    let (who, cgroup) = (list(&names, record.strays_omitted), &first.cgroup);
    let place = if names.len() == 1 { "for" } else { "the first for" };
    Some(format!("{who} left the job's cgroup ({place} {cgroup}), and {fate}"))
}

/// Whether the job waits for a process that jobpen can neither bring back nor signal.
pub fn is_stuck_on_stray(record: &Record) -> bool {
    let is_stuck = |pid| record.stuck_processes.iter().any(|stuck| stuck.process.pid == pid);
    record.strays.iter().any(|stray| !stray.returned && is_stuck(stray.process.pid))
}

pub fn not_signaled(record: &Record) -> Option<String> {
    let who = list(&record.not_signaled, 0);
    (!who.is_empty()).then(|| format!("the job's stop signal could not be sent to {who}"))
}

pub fn killed_from_inside(record: &Record) -> Option<String> {
    let was = match record.killed_from_inside.len() {
        0 => return None,
        1 => "was",
        _ => "were",
    };
    Some(format!(
        "{} {was} killed during the grace time, not by jobpen but most likely from inside the job",
        list(&record.killed_from_inside, 0)
    ))
}

/// Whose memory ran out, and how much the job had used.
pub fn out_of_memory(record: &Record) -> String {
    let oom = record.out_of_memory.as_ref();
    let limit = oom.and_then(|oom| oom.limit_bytes);
    let of = limit.map(|size| format!(" of {size}")).unwrap_or_default();
    let cause = match oom.map(|oom| oom.scope) {
        Some(OomScope::Job) => format!("it needed more than its memory limit{of}"),
        Some(OomScope::Parent) => format!("a memory limit{of} set outside the job was reached"),
        Some(OomScope::Node) => format!("the machine ran out of its memory{of}"),
        Some(OomScope::Newer(_)) | None => "memory ran out".to_owned(),
    };
    match record.usage.memory_peak_bytes {
        Some(peak) => format!("{cause} (the job used {peak} at its peak)"),
        None => cause,
    }
}

pub fn refused_forks(record: &Record) -> Option<String> {
    let refused = record.usage.forks_refused.filter(|refused| *refused > 0)?;
    let limit = match limit(record, "pids") {
        Some(pids) => format!("its limit of {pids} processes and threads"),
        None => "a limit on processes and threads".to_owned(),
    };
    Some(format!("the job reached {limit}, and {} could not start", count(refused, "more", "more")))
}

/// The time lost to a CPU limit, if it is at least a second and a tenth of the wall time.
pub fn throttling(record: &Record) -> Option<String> {
    let wall = record.usage.wall_s.map_or(0.0, Span::seconds);
    let throttled =
        record.usage.cpu_throttled_s.filter(|seconds| *seconds >= (wall / 10.0).max(1.0))?;
    let limit = match limit(record, "cpus") {
        Some(cpus) => format!("its limit of --cpus {cpus}"),
        None => "a CPU limit".to_owned(),
    };
    Some(format!("the job was held back for {} by {limit}", Span::clamped(throttled).rounded()))
}

fn limit(record: &Record, name: &str) -> Option<String> {
    record.limits.get(name).filter(|limit| limit.enforced).map(|limit| value(name, &limit.value))
}

/// A limit's value, with its unit.
pub fn value(name: &str, value: &serde_json::Value) -> String {
    let is_size = name.contains("memory") || matches!(name, "swap" | "disk");
    match (value.as_u64(), value.as_f64(), value.as_str()) {
        (Some(bytes), ..) if is_size => Size(bytes).to_string(),
        (Some(bytes), ..) if name.ends_with("_rate") => format!("{}/s", Size(bytes)),
        (_, Some(number), _) => number.to_string(),
        (.., Some(text)) => text.to_owned(),
        _ => value.to_string(),
    }
}

/// Zero if the wall clock has stepped back in between.
pub fn between(earlier: Timestamp, later: Timestamp) -> Span {
    Span::clamped(later.duration_since(earlier).as_secs_f64()).rounded()
}

/// A time of day, with the date unless it is today's.
pub fn clock(time: Timestamp, now: Timestamp, zone: &TimeZone) -> String {
    let (time, now) = (zone.to_datetime(time), zone.to_datetime(now));
    time.strftime(if time.date() == now.date() { "%T" } else { "%F %T" }).to_string()
}

/// Adds a capital and a full stop. The phrase must not begin with a program's name.
pub fn sentence(phrase: &str) -> String {
    let mut letters = phrase.chars();
    let first = letters.next().map(|first| first.to_ascii_uppercase());
    format!("{}.", first.into_iter().chain(letters).collect::<String>())
}
