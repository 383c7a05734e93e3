//! `--report` and `--events`.

use libc::SIGKILL;
use serde_json::json;

use crate::support::{Sandbox, assert_has, json_lines, wait_until};
use crate::{OneJob, kinds};

#[test]
fn the_report_is_the_record_with_every_documented_field() {
    let sandbox = Sandbox::new();
    sandbox.write("report.json", "x".repeat(10_000));
    sandbox.run_job("sh -c 'exit 3'").exits(3);
    let report = sandbox.report();
    assert_eq!(report, sandbox.show("r1"));
    let expected = json!({
        "version": 1, "id": "r1", "name": "job", "owner": sandbox.run("id -un").out.trim(),
        "uid": sandbox.user.uid, "command": ["sh", "-c", "exit 3"], "attempt": 1, "deadline": null,
        "reason": "sh exited 3", "limits": {}, "cgroup": format!("{}/jobpen-r1", sandbox.jobs),
        "phase": "finished", "suspended_by": [], "frozen": false, "stuck": false,
        "outcome": "exited", "exit_code": 3, "signal": null, "stop": null,
        "leftovers": [], "crashes": [], "failures": [],
        "usage": {"memory_peak_bytes": null, "pids_peak": null},
    });
    assert_has(&report, expected);
    let time = |name: &str| report[name].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    assert!(["submitted_at", "started_at", "finished_at"].map(time).is_sorted());
    assert!(report["main_pid"].is_u64() && report["keeper_pid"].is_u64());
    for figure in ["wall_s", "suspended_s", "cpu_user_s", "cpu_system_s"] {
        assert!(report["usage"][figure].is_number(), "{figure}");
    }
}

#[test]
fn events_are_written_as_they_happen() {
    let sandbox = Sandbox::new();
    let run = sandbox.start("--events events unruly threads x 300");
    wait_until("the first events", || sandbox.read("events").contains("started"));
    for deed in ["suspend", "continue", "vacate"] {
        sandbox.jobpen(&format!("{deed} job")).exits(0);
    }
    run.finish();
    let events = json_lines(&sandbox.read("events"));
    assert_eq!(events, sandbox.events("job"));
    let expected = "submitted started suspended continued vacating signaled main-exited finished";
    assert_eq!(kinds(&events).join(" "), expected);
    for (seq, event) in (1..).zip(&events) {
        assert_has(event, json!({"seq": seq, "job": "r1"}));
        event["time"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
        assert_ne!(event["reason"].as_str().unwrap(), "");
    }
}

#[test]
fn the_keeper_completes_both_files_after_run_is_killed() {
    let sandbox = Sandbox::new();
    let run = sandbox.start("--events events unruly checkpoint x 300 50");
    run.signal(SIGKILL);
    run.finish();
    assert_eq!(sandbox.report(), sandbox.show("job"));
    assert_has(&sandbox.report(), json!({"outcome": "vacated", "stop": {"cause": "caller"}}));
    assert_eq!(json_lines(&sandbox.read("events")), sandbox.events("job"));
}

#[test]
fn a_file_that_cannot_be_written_is_reported_and_the_job_runs_on() {
    let sandbox = Sandbox::new();
    let output = sandbox.jobpen("run --events /dev/full echo done").exits(0).prints("done\n");
    assert_eq!(output.says("--events").err.lines().count(), 1);
    sandbox.jobpen("run --report /dev/full echo done").exits(125).prints("done\n").says("--report");
}

#[test]
fn they_can_share_the_jobs_own_output() {
    let sandbox = Sandbox::new();
    let run = "jobpen run --events /dev/stderr --report /dev/fd/1";
    sandbox.run(&format!("{{ echo 1; {run} sh -c 'sleep 0.1; echo 2'; echo 3; }} >log 2>&1"));
    let (numbers, ours): (Vec<_>, Vec<_>) =
        json_lines(&sandbox.read("log")).into_iter().partition(|line| line.is_number());
    assert_eq!(numbers, [1, 2, 3]);
    assert_eq!(ours, [sandbox.events("r1"), vec![sandbox.show("r1")]].concat());
    sandbox.jobpen("run --events same --report ./same true").exits(125).says("two files");
    sandbox.jobpen("run --report /dev/fd/9 echo started").exits(125).prints("");
}

/// As standard error is in a systemd service.
#[test]
fn a_stream_may_be_a_socket() {
    let sandbox = Sandbox::new();
    let (mut ours, theirs) = std::os::unix::net::UnixStream::pair().unwrap();
    let status = (sandbox.command(sandbox.user))
        .args(["jobpen", "run", "--report", "/dev/stdout", "true"])
        .stdin(std::process::Stdio::null())
        .stdout(std::os::fd::OwnedFd::from(theirs))
        .status();
    assert!(status.unwrap().success());
    assert_eq!(json_lines(&std::io::read_to_string(&mut ours).unwrap()), [sandbox.show("r1")]);
}

#[test]
fn a_pipe_gets_every_event_after_run_is_killed() {
    let sandbox = Sandbox::new();
    let mut run = sandbox.spawn("exec jobpen run --events /dev/stdout sleep 300");
    run.expect("started");
    run.signal(SIGKILL);
    // Whatever `run` was writing as it died may come twice.
    let mut events = json_lines(&run.finish().out);
    events.sort_by_key(|event| event["seq"].as_u64());
    events.dedup();
    assert_eq!(events, sandbox.events("r1"));
}

#[test]
fn no_event_is_lost_behind_a_huge_command_line() {
    let sandbox = Sandbox::new();
    let arguments = "$(head -c 1500000 /dev/zero | tr '\\0' x | fold -w 100000)";
    sandbox.run_job(&format!("--events events sh -c 'sleep 0.2' {arguments}")).exits(0);
    assert_eq!(json_lines(&sandbox.read("events")), sandbox.events("job"));
}
