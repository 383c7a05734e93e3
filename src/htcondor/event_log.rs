//! Entries of HTCondor's job event log, which `condor_wait` and Python's `JobEventLog` read.

use jiff::tz::TimeZone;

use crate::job::{Cause, Event, EventKind, Outcome, Record, plain};

/// The format requires an address. Nothing listens on this one.
const HOST: &str = "<127.0.0.1:0>";
const MAX_REASON_CHARS: usize = 1000;

/// HTCondor's hold codes.
const HELD_BY_POLICY: u8 = 21;
const HELD_FOR_MEMORY: u8 = 34;

/// What to append to the log for `event`, in one write.
///
/// A reader stops waiting at the entry for `Finished`, so if the job is queued again, pass only
/// `Requeued`. Both take their usage from `record`.
pub fn entry(
    event: &Event,
    record: &Record,
    cluster: u64,
    process: u32,
    zone: &TimeZone,
) -> Option<String> {
    let parts = match event.event {
        EventKind::Submitted => vec![(0, format!("Job submitted from host: {HOST}\n"))],
        EventKind::Started => vec![(1, format!("Job executing on host: {HOST}\n"))],
        // The format requires a count of processes, and the cgroup is frozen as a whole.
        EventKind::Suspended => {
            vec![(10, "Job was suspended.\n\tNumber of processes actually suspended: 1\n".into())]
        }
        EventKind::Continued => vec![(11, "Job was unsuspended.\n".into())],
        EventKind::Requeued => {
            let usage = usage(record, &["Run"]);
            vec![(4, format!("Job was evicted.\n\t(0) CPU times\n{usage}"))]
        }
        EventKind::Finished => ending(event, record),
        _ => return None,
    };
    let time = zone.to_datetime(event.time).strftime("%Y-%m-%d %H:%M:%S").to_string();
    let whole = |(code, text): (u8, String)| {
        format!("{code:03} ({cluster:03}.{process:03}.000) {time} {text}...\n")
    };
    Some(parts.into_iter().map(whole).collect())
}

/// A job that ended by itself has terminated. Any other was aborted, so that it never reads as a
/// success, whatever its main process returned.
fn ending(event: &Event, record: &Record) -> Vec<(u8, String)> {
    let terminated = |how: String| {
        vec![(5, format!("Job terminated.\n{how}{}", usage(record, &["Run", "Total"])))]
    };
    // `exit_status` differs from the main process's own after a crash with `--fail-on-crash`.
    match (record.outcome, record.exit_status.or(record.exit_code), record.signal) {
        (Some(Outcome::Exited), Some(status), _) => {
            return terminated(format!("\t(1) Normal termination (return value {status})\n"));
        }
        (Some(Outcome::Signaled), _, Some(signal)) => {
            let number = signal.number();
            return terminated(format!(
                "\t(0) Abnormal termination (signal {number})\n\t(0) No core file\n"
            ));
        }
        _ => {}
    }
    let hold = match &record.stop {
        _ if record.outcome == Some(Outcome::OutOfMemory) => Some((HELD_FOR_MEMORY, &event.reason)),
        Some(stop) if stop.cause == Cause::Hold => Some((HELD_BY_POLICY, &stop.reason)),
        _ => None,
    };
    let held = hold.map(|(code, reason)| {
        (12, format!("Job was held.\n{}\tCode {code} Subcode 0\n", detail(reason)))
    });
    // jobpen cannot release a held job, so an abort follows, or a reader would wait for ever.
    held.into_iter().chain([(9, format!("Job was aborted.\n{}", detail(&event.reason)))]).collect()
}

/// One indented line, which can neither end an entry nor begin one.
fn detail(reason: &str) -> String {
    let line: String = plain(reason).to_string().chars().take(MAX_REASON_CHARS).collect();
    format!("\t{line}\n")
}

fn usage(record: &Record, spans: &[&str]) -> String {
    let clock = |seconds: Option<f64>| {
        let seconds = seconds.unwrap_or_default() as u64;
        let (days, hours, minutes) = (seconds / 86_400, seconds / 3600 % 24, seconds / 60 % 60);
        format!("{days} {hours:02}:{minutes:02}:{:02}", seconds % 60)
    };
    let (user, system) = (clock(record.usage.cpu_user_s), clock(record.usage.cpu_system_s));
    let times = spans.iter().map(|span| {
        format!(
            "\t\tUsr {user}, Sys {system}  -  {span} Remote Usage\n\
             \t\tUsr 0 00:00:00, Sys 0 00:00:00  -  {span} Local Usage\n"
        )
    });
    let bytes = spans.iter().map(|span| {
        format!("\t0  -  {span} Bytes Sent By Job\n\t0  -  {span} Bytes Received By Job\n")
    });
    times.chain(bytes).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::{JobId, JobSpec, Owner, Signal, Stop};

    fn log(process: u32, kinds: &[EventKind], reason: &str, end: impl Fn(&mut Record)) -> String {
        let (job, time) = (JobId::Agent(7), "2026-03-01T09:00:00.9Z".parse().unwrap());
        let owner = Owner { name: "user".into(), uid: 1000 };
        let mut record = Record::pending(job, &JobSpec::default(), &owner, time);
        (record.usage.cpu_user_s, record.usage.cpu_system_s) = (Some(93_784.5), Some(1.0));
        end(&mut record);
        let zone = TimeZone::fixed(jiff::tz::offset(1));
        let written = |&event: &EventKind| {
            let event = Event { seq: 1, time, job, event, reason: reason.into() };
            entry(&event, &record, 7, process, &zone)
        };
        kinds.iter().filter_map(written).collect()
    }

    #[test]
    fn every_kind_of_entry() {
        use EventKind::*;
        let eventful =
            [Submitted, Started, Suspended, Continued, Vacating, Requeued, Started, Finished];
        let mut text = log(0, &eventful, "", |record| {
            (record.outcome, record.exit_code) = (Some(Outcome::Exited), Some(3));
        });
        for (process, outcome, cause) in [
            (1, Outcome::Signaled, None),
            (2, Outcome::Vacated, Some(Cause::Hold)),
            (3, Outcome::OutOfMemory, None),
            (4, Outcome::Vacated, Some(Cause::Policy)),
            (5, Outcome::Killed, Some(Cause::Operator)),
            (6, Outcome::TimedOut, Some(Cause::TimeLimit)),
            (7, Outcome::NotStarted, None),
            (1000, Outcome::Lost, None),
        ] {
            text += &log(process, &[Submitted, Finished], outcome.word(), |record| {
                (record.outcome, record.signal) = (Some(outcome), Some(Signal::KILL));
                record.stop = cause.map(|cause| Stop {
                    cause,
                    signals: Vec::new(),
                    escalated: false,
                    reason: "too hot".into(),
                    grace_cut_by: None,
                });
            });
        }
        insta::with_settings!({snapshot_path => "../../tests/data", prepend_module_to_snapshot => false}, {
            insta::assert_snapshot!("event_log", text);
        });
    }

    #[test]
    fn a_crash_that_fails_the_job_is_no_success() {
        let text = log(0, &[EventKind::Finished], "", |record| {
            record.outcome = Some(Outcome::Exited);
            (record.exit_code, record.exit_status) = (Some(0), Some(139));
        });
        assert!(text.contains("(return value 139)"), "{text}");
    }

    #[test]
    fn a_reason_cannot_forge_an_entry() {
        let forged =
            "...\n...\r\n005 (007.001.000) 2026-03-01 10:00:00 Job terminated.\n".repeat(99);
        let text = log(0, &[EventKind::Finished], &forged, |_| {});
        let lines: Vec<&str> = text.split_terminator(['\n', '\r']).collect();
        assert!(matches!(lines[..], [_, reason, "..."] if reason.len() == 1001), "{text}");
    }
}
