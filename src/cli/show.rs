//! The commands that print a job's record: `show` and `why`.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;
use std::process::ExitCode;

use jiff::tz::TimeZone;
use nix::unistd::Pid;
use serde::Serialize;

use super::cells::{headings, or_dash, time};
use super::job_state::state;
use super::output::{self, local_time, note, say, say_json, shorten};
use super::sparklines::Sparkline;
use super::why::{BatchWhy, Why, earlier_attempts, has_advice_on_requests, limit_value};
use crate::client::output::ErrorExcerpt;
use crate::client::{Batch, JobClient, SharedNames};
use crate::error::Result;
use crate::job::{AttemptSummary, Hold, Limit, Record, Requests, Series, Span, plain, shell_words};
use crate::linux::cgroup::Cgroup;
use crate::linux::{clock, procs};

/// `show` lists this many processes, and only counts the rest.
const MAX_TREE_LINES: usize = 200;

#[derive(clap::Args)]
pub struct JobArgs {
    /// An id or a name
    job: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct WhyArgs {
    /// An id or a name
    #[arg(required_unless_present = "batch")]
    job: Option<String>,
    /// Sum up the jobs that were submitted together with this one
    #[arg(long, value_name = "JOB", conflicts_with = "job")]
    batch: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn why(args: WhyArgs) -> Result<ExitCode> {
    let mut jobs = JobClient::open(note)?;
    if let Some(job) = &args.batch {
        let batch = Batch::find(&mut jobs, job)?;
        let largest = largest_request(&mut jobs, &batch.jobs)?;
        return explain(&BatchWhy::new(&batch, &largest), args.json);
    }
    let id = SharedNames::default().resolve(&mut jobs, &args.job.unwrap_or_default(), "--batch")?;
    let (record, mut events) = (jobs.show(id)?, Vec::new());
    jobs.events(id, false, |event| {
        events.push(event.clone());
        Ok(())
    })?;
    let largest = largest_request(&mut jobs, std::slice::from_ref(&record))?;
    let mut why = Why::new(&record, &events, &largest, clock::wall(), &TimeZone::system());
    why.error_output = ErrorExcerpt::of(&record);
    explain(&why, args.json)
}

/// The agent reads its sensors to answer, so it is asked only if there is advice to give.
fn largest_request(jobs: &mut JobClient, records: &[Record]) -> Result<Requests> {
    if has_advice_on_requests(records) { jobs.largest_request() } else { Ok(Requests::default()) }
}

fn explain(why: &(impl Serialize + Display), as_json: bool) -> Result<ExitCode> {
    if as_json { say_json(why) } else { say(why.to_string().trim_end()) }
        .map(|()| ExitCode::SUCCESS)
}

pub fn show(args: JobArgs) -> Result<ExitCode> {
    let mut jobs = JobClient::open(note)?;
    let id = SharedNames::default().resolve(&mut jobs, &args.job, "jobpen list --batch")?;
    let record = jobs.show(id)?;
    if args.json {
        return say_json(&record).map(|()| ExitCode::SUCCESS);
    }
    say(describe(&record))?;
    let cgroup = record.cgroup.as_deref().filter(|_| !record.is_finished());
    if let Some(Ok(cgroup)) = cgroup.map(|path| Cgroup::open(Path::new(path))) {
        say(format!("\nprocesses\n{}", tree(cgroup.processes()?.into_iter().collect())))?;
    }
    Ok(ExitCode::SUCCESS)
}

pub(super) fn describe(record: &Record) -> String {
    let known = fields(record)
        .into_iter()
        .filter_map(|(name, value)| Some((name, plain(value?).to_string())));
    let text = output::fields(known.filter(|(_, value)| !value.is_empty()));
    let attempts = (!earlier_attempts(record).is_empty()).then(|| attempts(&record.attempts));
    let parts = [Some(text), record.series.as_deref().and_then(sparklines), attempts];
    Vec::from_iter(parts.into_iter().flatten()).join("\n\n")
}

fn sparklines(series: &Series) -> Option<String> {
    let (all, step) = (Sparkline::all(series), series.step_s);
    let row = |it: &Sparkline| (it.name, format!("{}  0 to {}", it.bars(usize::MAX), it.top()));
    let span = all.first()?.span(step);
    Some(format!(
        "use over {span}, with a bar for each {step}\n{}",
        output::fields(all.iter().map(row))
    ))
}

fn attempts(attempts: &[AttemptSummary]) -> String {
    let row =
        |AttemptSummary { attempt, started_at, outcome, reason, usage, .. }: &AttemptSummary| {
            vec![
                (attempt.to_string(), None),
                or_dash(started_at.map(local_time)),
                (outcome.to_string(), None),
                time(usage.wall_s),
                time(usage.cpu_time()),
                or_dash(usage.memory_peak_working_bytes.or(usage.memory_peak_bytes)),
                (shorten(&plain(reason).to_string(), 100), None),
            ]
        };
    let headings = headings(["ATTEMPT", "STARTED", "OUTCOME", "TIME", "CPU", "PEAK", "REASON"]);
    output::table(&Vec::from_iter([headings].into_iter().chain(attempts.iter().map(row))))
}

fn hold(Hold { code, subcode, reason }: &Hold) -> String {
    let subcode = if *subcode == 0 { String::new() } else { format!(", subcode {subcode}") };
    format!("{reason} (code {}{subcode})", code.0)
}

fn joined<T: ToString>(items: impl IntoIterator<Item = T>, omitted: u64) -> Option<String> {
    let more = (omitted > 0).then(|| format!("and {omitted} more"));
    Some(items.into_iter().map(|item| item.to_string()).chain(more).collect::<Vec<_>>().join(", "))
}

fn limit((name, limit): (&String, &Limit)) -> String {
    let value = limit_value(name, &limit.value);
    format!("{name} {value}{}", if limit.enforced { "" } else { " (not enforced)" })
}

fn fields(record: &Record) -> Vec<(&'static str, Option<String>)> {
    let (usage, findings) = (&record.usage, &record.findings);
    let span = |span: Option<Span>| span.map(|span| span.rounded().to_string());
    let deadline = record.deadline.map(|at| {
        let left = Span::clamped(at.duration_since(clock::wall()).as_secs_f64());
        format!("{} (in {})", local_time(at), left.rounded())
    });
    let stop = record.stop.as_ref().map(|stop| {
        let sent = stop
            .signals
            .iter()
            .map(ToString::to_string)
            .chain(stop.escalated.then(|| "then killed".into()));
        format!("{}: {}", stop.cause, joined(sent, 0).unwrap_or_default())
    });
    let (cpus, memory, disk) = (record.requests.cpus, record.requests.memory, record.requests.disk);
    let requests = [
        cpus.map(|it| format!("cpus {it}")),
        memory.map(|it| format!("memory {it}")),
        disk.map(|it| format!("disk {it}")),
    ];
    let success = record.success_exit_code;
    vec![
        ("job", Some(record.id.to_string())),
        ("name", record.name.as_ref().map(ToString::to_string)),
        ("batch", record.batch.filter(|first| *first != record.id).map(|it| it.to_string())),
        ("task", record.task.map(|task| task.to_string())),
        ("owner", Some(record.owner.clone())),
        ("command", Some(shell_words(&record.command))),
        ("directory", record.directory.as_ref().map(ToString::to_string)),
        ("output", record.output.as_ref().map(ToString::to_string)),
        ("error", record.error.as_ref().map(ToString::to_string)),
        ("state", Some(state(record).0)),
        ("reason", Some(record.reason.clone())),
        ("hold", record.hold.as_ref().filter(|_| !record.is_finished()).map(hold)),
        ("place in queue", record.queue_position.map(|place| place.to_string())),
        ("priority", (record.priority != 0).then(|| record.priority.to_string())),
        ("interactive", record.interactive.then(|| "yes".into())),
        ("success", (success != 0).then(|| format!("exit code {success}"))),
        ("suspended by", joined(&record.suspended_by, 0)),
        ("attempt", (record.attempt > 1).then(|| record.attempt.to_string())),
        ("submitted", Some(local_time(record.submitted_at))),
        ("started", record.started_at.map(local_time)),
        ("finished", record.finished_at.map(local_time)),
        ("deadline", deadline),
        ("ladder", record.ladder.as_ref().map(ToString::to_string)),
        ("stop", stop),
        ("resources", super::resources::of_job(record)),
        ("requests", record.batch.and_then(|_| joined(requests.into_iter().flatten(), 0))),
        ("limits", joined(record.limits.iter().map(limit), 0)),
        ("wall time", span(usage.wall_s)),
        ("suspended", span(usage.suspended_s.filter(|span| *span > Span::ZERO))),
        ("CPU time", span(usage.cpu_time())),
        ("throttled", span(usage.cpu_throttled_s.filter(|s| *s > 0.0).map(Span::clamped))),
        ("memory", usage.memory_bytes.map(|size| size.to_string())),
        ("memory peak", usage.memory_peak_working_bytes.map(|size| size.to_string())),
        ("peak with cache", usage.memory_peak_bytes.map(|size| size.to_string())),
        ("GPU time", span(usage.gpu_s)),
        ("GPU memory peak", usage.gpu_memory_peak_bytes.map(|size| size.to_string())),
        ("disk", usage.disk_bytes.filter(|_| !record.is_finished()).map(|size| size.to_string())),
        ("disk peak", usage.disk_peak_bytes.map(|size| size.to_string())),
        ("read", usage.io_read_bytes.map(|size| size.to_string())),
        ("written", usage.io_write_bytes.map(|size| size.to_string())),
        ("forks refused", usage.forks_refused.filter(|count| *count > 0).map(|n| n.to_string())),
        ("leftovers", joined(&record.leftovers, record.leftovers_omitted)),
        ("crashes", joined(&findings.crashes, findings.crashes_omitted)),
        ("failures", joined(&findings.failures, findings.failures_omitted)),
        ("stuck", joined(record.stuck_processes.iter().filter(|_| record.stuck), 0)),
        ("cgroup", record.cgroup.clone().filter(|_| !record.is_finished())),
    ]
}

fn tree(pids: Vec<Pid>) -> String {
    let stats: BTreeMap<i32, _> =
        pids.into_iter().filter_map(|pid| Some((pid.as_raw(), procs::stat(pid)?))).collect();
    let mut children: BTreeMap<Option<i32>, Vec<i32>> = BTreeMap::new();
    for (pid, stat) in stats.iter().rev() {
        children
            .entry(Some(stat.ppid).filter(|parent| stats.contains_key(parent)))
            .or_default()
            .push(*pid);
    }
    let mut stack: Vec<(i32, usize)> =
        children.remove(&None).into_iter().flatten().map(|pid| (pid, 0)).collect();
    let mut lines = Vec::new();
    while let (true, Some((pid, depth))) = (lines.len() < MAX_TREE_LINES, stack.pop()) {
        let name = procs::named(Pid::from_raw(pid)).command.unwrap_or_default();
        let branch = if depth == 0 {
            String::new()
        } else {
            format!("{}└─ ", "   ".repeat(depth.min(20) - 1))
        };
        lines.push(format!("{pid:>9} {}  {branch}{}", stats[&pid].state, plain(name)));
        stack.extend(
            children.remove(&Some(pid)).into_iter().flatten().map(|child| (child, depth + 1)),
        );
    }
    if stats.len() > lines.len() {
        lines.push(format!("  and {} more", stats.len() - lines.len()));
    }
    lines.join("\n")
}
