//! Holds, retries, dependencies and batches, from records as the agent gives them.

use serde_json::json;

use super::*;
use crate::client::Batch;
use crate::job::{
    AttemptSummary, Cause, Death, Exit, Hold, HoldCode, JobSpec, OomScope, OutOfMemory, Outcome,
    Owner, Phase, Process, Size, Span, StartFailure, StartStep, Stop, Usage,
};

const NOW: Timestamp = Timestamp::UNIX_EPOCH;
const NO_MEMORY: &str = "the job reached its memory limit of 2G";

/// The jobs are an array, whose job 101 has the task 1.
fn pending(task: u32) -> Record {
    let spec = JobSpec {
        command: ["./align.sh".into()].into(),
        name: Some("align".parse().unwrap()),
        request_memory: Some(Size::from_mib(2048)),
        task: Some(task),
        directory: Some("/work".into()),
        ..JobSpec::default()
    };
    let (id, owner) =
        (JobId::Agent(100 + u64::from(task)), Owner { name: "ann".into(), uid: 1000 });
    Record { batch: Some(JobId::Agent(101)), ..Record::pending(id, &spec, &owner, NOW) }
}

fn ended(task: u32, outcome: Outcome, status: u8, reason: &str) -> Record {
    let (phase, outcome, exit_status) = (Phase::Finished, Some(outcome), Some(status));
    Record { phase, outcome, exit_status, reason: reason.into(), ..pending(task) }
}

fn exited(task: u32, code: u8) -> Record {
    Record { exit_code: Some(code), ..ended(task, Outcome::Exited, code, "align.sh exited") }
}

fn out_of_memory(task: u32) -> Record {
    let limit_bytes = Some(Size::from_mib(2048));
    let out_of_memory = Some(OutOfMemory { scope: OomScope::Job, limit_bytes, cgroup: None });
    Record { out_of_memory, ..ended(task, Outcome::OutOfMemory, 137, NO_MEMORY) }
}

fn held(task: u32, code: HoldCode, reason: &str, exit_status: Option<u8>) -> Record {
    let hold = Some(Hold { code, subcode: 0, reason: reason.into() });
    Record { phase: Phase::Held, hold, reason: reason.into(), exit_status, ..pending(task) }
}

fn stop(reason: &str) -> Option<Stop> {
    let (cause, reason) = (Cause::Operator, reason.into());
    Some(Stop { cause, signals: Vec::new(), escalated: false, reason, grace_cut_by: None })
}

/// `job`, after attempts that ended as `earlier` did.
fn after(earlier: &[Record], job: Record) -> Record {
    let summary = |(end, attempt): (&Record, u32)| AttemptSummary {
        attempt,
        started_at: Some(NOW),
        finished_at: Some(NOW),
        outcome: end.outcome.unwrap(),
        exit_code: end.exit_code,
        signal: end.signal,
        reason: end.reason.clone(),
        usage: Usage { wall_s: Some(Span::from_secs(90)), ..Usage::default() },
        outgrown_memory_bytes: None,
        omitted_before: None,
    };
    let ends = earlier.iter().chain(job.is_finished().then_some(&job));
    let attempts = ends.zip(1..).map(summary).collect();
    Record { attempt: earlier.len() as u32 + 1, attempts, ..job }
}

fn snapshot(name: &str, text: String) {
    insta::with_settings!({ prepend_module_to_snapshot => false, omit_expression => true }, {
        insta::assert_snapshot!(name, text);
    });
}

/// The screen of each job, and its notes once `wait` would have returned.
fn check(name: &str, jobs: &[Record]) {
    let screen = |job: &Record| {
        let notes = job.exit_status.map(|_| notes(job)).unwrap_or_default();
        let notes = String::from_iter(notes.iter().map(|note| format!("\nwait: {note}\n")));
        Why::new(job, &[], &Requests::default(), NOW, &TimeZone::UTC).to_string() + &notes
    };
    snapshot(name, Vec::from_iter(jobs.iter().map(screen)).join("\n--------\n"));
}

#[test]
fn held_jobs() {
    let (by_user, no_logs) = ("ann ran `jobpen hold`", "cannot open logs/out: logs does not exist");
    let stopping = held(2, HoldCode::USER_REQUEST, by_user, None);
    check(
        "held",
        &[
            held(1, HoldCode::USER_REQUEST, by_user, None),
            Record { phase: Phase::Vacating, stop: stop(by_user), ..stopping },
            held(3, HoldCode::CANNOT_OPEN_OUTPUT, no_logs, Some(125)),
            after(&[out_of_memory(4)], held(4, HoldCode::OUT_OF_MEMORY, NO_MEMORY, Some(125))),
            held(5, HoldCode::JOB_POLICY, "periodic_hold is true", None),
        ],
    );
}

#[test]
fn jobs_with_several_attempts() {
    let waiting =
        Record { queue_position: Some(3), reason: "waiting for 1 CPU".into(), ..pending(1) };
    check(
        "attempts",
        &[
            after(&[exited(1, 2)], waiting),
            after(&[out_of_memory(2), exited(2, 1)], exited(2, 0)),
            after(&vec![exited(3, 2); 5], exited(3, 2)),
            after(&[exited(4, 1)], exited(4, 2)),
            after(&[out_of_memory(5)], out_of_memory(5)),
        ],
    );
}

#[test]
fn ends_that_the_queue_decides() {
    check(
        "ends_in_the_queue",
        &[
            ended(1, Outcome::NotStarted, 125, "it needed job 17, which exited 2"),
            ended(2, Outcome::Removed, 125, "periodic_remove is true"),
            Record { success_exit_code: 3, ..exited(3, 3) },
            Record { success_exit_code: 3, ..exited(4, 0) },
        ],
    );
}

fn batch(jobs: impl IntoIterator<Item = Record>, forgotten: usize) -> BatchWhy {
    let batch = Batch { first: JobId::Agent(101), jobs: Vec::from_iter(jobs), forgotten };
    BatchWhy::new(&batch, &Requests::default())
}

#[test]
fn a_batch_names_the_few_jobs_that_failed() {
    let job =
        |task| if [12, 57, 140].contains(&task) { out_of_memory(task) } else { exited(task, 0) };
    let why = batch((1..=200).map(job), 0);
    assert_eq!(why.verdict, "197 succeeded; 3 ran out of memory (112, 157, 240).");
    let group = json!({
        "state": "out-of-memory", "exit_code": null, "signal": null,
        "jobs": ["112", "157", "240"], "tasks": [12, 57, 140]
    });
    assert_eq!(serde_json::to_value(&why).unwrap()["groups"][1], group);
    snapshot("batch", why.to_string());
}

#[test]
fn a_batch_has_a_group_for_each_fate() {
    let segv = "SEGV".parse().unwrap();
    let with_crash = |mut job: Record| {
        job.findings.add(Death::new(Process { pid: 7, command: None }, Exit::Signal(segv)));
        job
    };
    let no_input = StartFailure { step: StartStep::Input, message: "no in.7".into() };
    let jobs = [
        with_crash(exited(1, 0)),
        after(&[exited(2, 1)], exited(2, 0)),
        exited(3, 1),
        exited(4, 2),
        Record { signal: Some(segv), ..ended(5, Outcome::Signaled, 139, "it crashed") },
        with_crash(Record { exit_status: Some(139), ..exited(6, 0) }),
        Record { start_failure: Some(no_input), ..ended(7, Outcome::NotStarted, 125, "no in.7") },
        Record { stop: stop("a kill"), ..ended(8, Outcome::NotStarted, 125, "a kill") },
        ended(9, Outcome::NotStarted, 125, "it needed job 17, which exited 2"),
        held(10, HoldCode::JOB_POLICY, "on_exit_hold\x1b is true", Some(125)),
        held(11, HoldCode::SUBMITTED_HELD, "it was submitted with --hold", None),
        Record { phase: Phase::Running, ..pending(12) },
        pending(13),
    ];
    snapshot("batch_of_every_fate", batch(jobs, 2).to_string());
}

#[test]
fn a_batch_blames_no_crash_for_outputs_that_did_not_come_back() {
    let job = Record { transfer_failure: Some("the disk is full".into()), ..exited(1, 0) };
    assert_eq!(batch([job], 0).verdict, "1 failed as outputs did not come back (101).");
}

#[test]
fn many_failures_take_little_room() {
    let job = |task| exited(task, u8::from(task <= 50 || task % 2 == 0));
    let why = batch((1..=10_000).map(job), 0);
    let named = "101-150, 152, 154, 156, 158, 160, 162, 164, and 4968 more";
    assert_eq!(why.verdict, format!("4975 succeeded; 5025 failed with exit code 1 ({named})."));
    assert!(why.to_string().lines().count() < 15, "{why}");
}

#[test]
fn show_has_the_hold_the_requests_and_each_attempt() {
    let job = after(
        &[exited(2, 1), out_of_memory(2)],
        held(2, HoldCode::OUT_OF_MEMORY, NO_MEMORY, Some(125)),
    );
    let text = crate::cli::show::describe(&Record { priority: 5, ..job });
    snapshot("show", text.replace(&crate::cli::output::local_time(NOW), "YYYY-MM-DD hh:mm:ss"));
}
