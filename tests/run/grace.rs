//! Ladders, grace and limits.

use std::time::{Duration, Instant};

use libc::{SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use serde_json::{Value, json};

use crate::support::{Sandbox, assert_has, kill, pid, wait_until};
use crate::{OneJob, for_each, kinds, seconds};

fn time(value: &Value) -> jiff::Timestamp {
    value.as_str().unwrap().parse().unwrap()
}

/// Checks that the job's deadline is `grace` seconds after its last signal.
fn assert_deadline(sandbox: &Sandbox, grace: f64) {
    let (record, events) = (sandbox.show("job"), sandbox.events("job"));
    let sent = events.iter().rfind(|event| event["event"] == "signaled").unwrap();
    let left = time(&record["deadline"]).duration_since(time(&sent["time"])).as_secs_f64();
    assert!((left - grace).abs() < 2.0, "{left}");
}

#[test]
fn a_worker_beneath_a_wrapper_gets_the_signal_once_and_its_whole_grace() {
    // Real-time signals queue, so a second one could not hide behind the first.
    for_each([("HUP", SIGHUP), ("RTMIN+1", libc::SIGRTMIN() + 1)], |(name, number)| {
        let sandbox = Sandbox::new();
        let last = libc::SIGRTMAX();
        let mut run =
            sandbox.start(&format!("--signal {name} --grace 180s sh -c 'witness w {last}; :'"));
        sandbox.jobpen("vacate job").exits(0);
        run.expect(&format!("w got {number}\n"));
        sandbox.await_record("job", json!({"phase": "vacating", "signal": format!("SIG{name}")}));
        sandbox.jobpen("vacate job").exits(0);
        run.signal(SIGTERM);
        assert_deadline(&sandbox, 180.0);
        sandbox.jobpen("signal RTMAX job").exits(0);
        let output = run.finish().dies_of(number);
        assert_eq!(output.out.matches(&format!("got {number}\n")).count(), 1, "{output:?}");
        assert!(output.out.ends_with(&format!("got {last}\n")), "{output:?}");
        assert_has(&sandbox.report(), json!({"stop": {"escalated": false}}));
    });
}

#[test]
fn a_handler_may_take_long_and_the_job_ends_when_it_does() {
    for_each([("30s", 15), ("1h", 2)], |(grace, needs)| {
        let sandbox = Sandbox::new();
        let run = sandbox.start(&format!("--grace {grace} unruly checkpoint x 300 {needs}000"));
        sandbox.jobpen("vacate job").exits(0);
        if needs == 15 {
            assert_deadline(&sandbox, 30.0);
        }
        run.finish().dies_of(SIGTERM).prints("ready\nsignal TERM\nsaved\n");
        assert_has(&sandbox.report(), json!({"outcome": "vacated", "stop": {"escalated": false}}));
        assert!(seconds(&sandbox.report(), "wall_s") >= f64::from(needs));
    });
}

#[test]
fn a_wrapper_dies_and_its_child_saves_a_file() {
    let sandbox = Sandbox::new();
    let worker = "trap 'sleep 2; echo state >saved; exit' TERM; sleep 300 & echo ready; wait";
    sandbox.write("worker.sh", worker);
    let run = sandbox.start("--grace 1h sh -c 'sh worker.sh; :'");
    wait_until("sleep to run", || sandbox.jobpen("show job").out.contains("─ sleep"));
    sandbox.jobpen("vacate job").exits(0);
    run.finish().dies_of(SIGTERM);
    assert_eq!(sandbox.read("saved"), "state\n");
}

#[test]
fn nothing_survives_at_any_depth() {
    let sandbox = Sandbox::new();
    let run = sandbox.start(r#"sh -c 'sh -c "echo ready; sleep 300; :"; :'"#);
    sandbox.jobpen("vacate job").exits(0);
    run.finish().dies_of(SIGTERM);
    assert_has(&sandbox.report(), json!({"stop": {"escalated": false}}));
}

#[test]
fn a_deaf_job_that_keeps_forking_is_killed_when_grace_ends() {
    let sandbox = Sandbox::new();
    let spawner = "for i in $(seq 30000); do sleep 5 & sleep 0.01; done";
    let mut run =
        sandbox.start(&format!("--grace 1s sh -c 'trap \"\" TERM; echo ready; {spawner}'"));
    let start = Instant::now();
    sandbox.jobpen("vacate job").exits(0);
    run.wait();
    assert!(start.elapsed() >= Duration::from_secs(1));
    sandbox.assert_no_jobs();
    run.finish().dies_of(SIGKILL).says("outlasted its grace");
    assert_has(&sandbox.report(), json!({"outcome": "vacated", "stop": {"escalated": true}}));
}

#[test]
fn each_step_of_a_ladder_comes_in_turn_and_has_its_time() {
    let sandbox = Sandbox::new();
    let mut run = sandbox.start("--ladder USR1:300ms,USR2:400ms,TERM:1h witness w");
    let start = Instant::now();
    sandbox.jobpen("vacate job").exits(0);
    for (signal, earliest) in [(SIGUSR1, 0), (SIGUSR2, 300), (SIGTERM, 700)] {
        run.expect(&format!("got {signal}\n"));
        assert!(start.elapsed() >= Duration::from_millis(earliest));
    }
    sandbox.jobpen("kill job").exits(0);
    run.finish().dies_of(SIGKILL);
    let stop = json!({"signals": ["SIGUSR1", "SIGUSR2", "SIGTERM"], "escalated": true});
    assert_has(&sandbox.report(), json!({"outcome": "killed", "stop": stop}));
    let expected = "vacating signaled signaled signaled killing main-exited finished";
    assert_eq!(kinds(&sandbox.events("job"))[2..].join(" "), expected);
}

#[test]
fn with_signal_to_main_the_others_get_no_signal_and_the_whole_grace() {
    let sandbox = Sandbox::new();
    let run = sandbox.start("--signal-to main --grace 500ms sh -c 'witness w; :'");
    let start = Instant::now();
    sandbox.jobpen("vacate job").exits(0);
    run.finish().dies_of(SIGTERM).prints("w ready\n");
    assert!(start.elapsed() >= Duration::from_millis(500));
}

#[test]
fn stop_signals_to_run_or_its_keeper_start_the_ladder_and_do_nothing_else() {
    let usual = [SIGTERM, SIGINT, SIGHUP, SIGQUIT];
    let to_run = usual.into_iter().chain([SIGUSR1, libc::SIGXCPU]).map(|signal| (signal, false));
    for_each(to_run.chain(usual.map(|signal| (signal, true))), |(signal, to_keeper)| {
        let sandbox = Sandbox::new();
        let run =
            sandbox.start(&format!("--vacate-on USR1,XCPU --signal USR2 witness w {SIGUSR2}"));
        // To the whole process group, as a launcher would.
        kill(if to_keeper { pid(&sandbox.show("job")["keeper_pid"]) } else { -run.pid() }, signal);
        // A job that its caller stopped keeps its own status.
        run.finish().exits(0).prints(&format!("w ready\nw got {SIGUSR2}\n")).says_nothing();
        assert_has(&sandbox.report(), json!({"outcome": "vacated", "stop": {"cause": "caller"}}));
    });
}

#[test]
fn a_real_time_signal_can_vacate_the_job() {
    let sandbox = Sandbox::new();
    let run = sandbox.start("--vacate-on RTMIN+2 unruly double-fork x 300");
    sandbox.run(&format!("kill -{} {}", libc::SIGRTMIN() + 2, run.pid())).exits(0);
    run.finish().dies_of(SIGTERM);
}

#[test]
fn a_job_that_exits_0_when_another_cuts_it_short_is_no_success() {
    let sandbox = Sandbox::new();
    let run = sandbox.start(&format!("--signal USR1 witness w {SIGUSR1}"));
    sandbox.jobpen("vacate job").exits(0);
    run.finish().exits(128 + SIGUSR1).says("the job was stopped");
    assert_has(&sandbox.report(), json!({"outcome": "vacated", "exit_code": 0}));
    sandbox.jobpen("wait job").exits(128 + SIGUSR1);
}

#[test]
fn cpu_time_counts_all_processes_and_not_sleep() {
    let sandbox = Sandbox::new();
    let spin = "timeout 300 sh -c 'while :; do :; done'";
    sandbox.write("job.sh", format!("sleep 0.5; {spin} & {spin}"));
    sandbox.run_job("--cpu-time 400ms --grace 1h sh job.sh").exits(124).says("CPU time limit");
    let report = sandbox.report();
    assert_has(&report, json!({"outcome": "timed-out", "stop": {"cause": "cpu-time"}}));
    assert!(seconds(&report, "cpu_user_s") + seconds(&report, "cpu_system_s") >= 0.39);
}

#[test]
fn a_grace_of_zero_still_sends_the_signal_first() {
    let sandbox = Sandbox::new();
    let run = sandbox.start("--grace 0 witness w");
    run.signal(SIGTERM);
    run.finish().dies_of(SIGKILL);
    assert_has(&sandbox.report(), json!({"stop": {"signals": ["SIGTERM"], "escalated": true}}));
}
