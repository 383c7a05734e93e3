//! Crashes and failures that a job's own processes reap.

use libc::{SIGSEGV, SIGTERM};
use serde_json::{Value, json};

use crate::support::{Sandbox, User, assert_has, pid, proc_status};
use crate::{OneJob, kinds};

/// Only some kernels let an ordinary user listen to process events.
fn is_watched(sandbox: &Sandbox) -> bool {
    sandbox.user.uid == 0 || !sandbox.jobpen("doctor").out.contains("kernel refused process events")
}

/// Checks that the job's one crash or failure is `expected`, as far as its user can know: only root
/// is sure to learn the name of a brief process, and a job that is not watched must say so.
#[track_caller]
pub fn assert_found(sandbox: &Sandbox, list: &str, mut expected: Value) {
    let report = sandbox.report();
    if !is_watched(sandbox) {
        return assert_has(&report, json!({"crash_coverage": "partial", list: []}));
    }
    if sandbox.user.uid != 0 && report[list][0]["command"].is_null() {
        expected["command"] = Value::Null;
    }
    assert_has(&report, json!({list: [expected]}));
}

fn assert_crashes_are_reported(sandbox: &Sandbox) {
    for job in [
        "sh -c 'dying crash; exit 0'",
        r#"sh -c 'sh -c "dying crash; exit 0"; exit 0'"#,
        "sh -c 'dying thread; exit 0'",
        "sh -c 'dying after-main; exit 0'",
    ] {
        let output = sandbox.run_job(job).exits(0);
        assert_found(sandbox, "crashes", json!({"command": "dying", "signal": "SIGSEGV"}));
        if is_watched(sandbox) {
            output.says("crashed with SIGSEGV").says("--fail-on-crash");
            assert!(kinds(&sandbox.events("job")).contains(&"crashed"));
        }
    }
    let output = sandbox.run_job("--fail-on-crash sh -c 'dying crash; exit 0'");
    match is_watched(sandbox) {
        true => output.exits(128 + SIGSEGV),
        false => output.exits(0).says("may have missed a crash"),
    };
    assert_has(&sandbox.report(), json!({"outcome": "exited", "exit_code": 0}));
    sandbox.run_job("--fail-on-crash sh -c 'dying crash; exit 3'").exits(3);
}

#[test]
fn a_crash_beneath_a_wrapper_is_reported() {
    assert_crashes_are_reported(&Sandbox::new());
}

#[test]
#[ignore = "needs root"]
fn so_it_is_for_an_ordinary_user() {
    assert_crashes_are_reported(&Sandbox::of(User::named("nobody")));
}

#[test]
fn a_broken_pipe_our_own_signals_and_the_main_process_are_no_crashes() {
    let sandbox = Sandbox::new();
    let nothing = json!({"crashes": [], "failures": []});
    sandbox.run_job("--fail-on-crash sh -c 'yes | head -1'").exits(0);
    assert_has(&sandbox.report(), nothing.clone());
    sandbox.run_job("dying crash").dies_of(SIGSEGV);
    assert_has(&sandbox.report(), nothing.clone());
    for signal in ["TERM", "ABRT", "KILL"] {
        let run = sandbox.start(&format!("--signal {signal} unruly storm x 300 20"));
        run.signal(SIGTERM);
        run.finish();
        assert_has(&sandbox.report(), nothing.clone());
    }
}

#[test]
fn a_crash_outside_the_job_is_not_its_own() {
    let sandbox = Sandbox::new();
    let mut run = sandbox.start("sh -c 'echo ready; read line'");
    sandbox.run("dying crash; jobpen run sh -c 'dying crash; :'").exits(0);
    run.send("\n");
    run.finish().exits(0).says_nothing();
    assert_has(&sandbox.report(), json!({"crashes": [], "failures": []}));
}

#[test]
fn why_names_a_program_that_caught_its_crash_and_failed() {
    let sandbox = Sandbox::new();
    sandbox.write_executable("launch.sh", "#!/bin/sh\ndying caught\nexit 0\n");
    sandbox.run_job("./launch.sh").exits(0);
    assert_found(&sandbox, "failures", json!({"command": "dying", "exit_code": 1, "signal": null}));
    let why = sandbox.jobpen("why --json job").exits(0).json();
    let verdict = why["verdict"].as_str().unwrap();
    assert!(verdict.contains("launch.sh exited 0"), "{verdict}");
    for failure in sandbox.report()["failures"].as_array().unwrap() {
        let name = failure["command"].as_str().unwrap_or("process");
        assert!(verdict.contains(name) && verdict.contains("failed"), "{verdict}");
    }
}

#[test]
#[ignore = "needs root"]
fn a_second_try_at_starting_the_command_is_nobodys_failure() {
    let sandbox = Sandbox::new();
    sandbox.write_executable("plain", "for i in $(seq 12); do /bin/false; done; exit 0");
    sandbox.run_job("jobpen run -q --name inner ./plain").exits(0);
    let twelve = json!({"failures": vec![json!({"command": "false"}); 8], "failures_omitted": 4});
    assert_has(&sandbox.show("inner"), twelve.clone());
    assert_has(&sandbox.report(), twelve);
}

#[test]
#[ignore = "needs root"]
fn many_crashes_are_counted_and_only_some_are_kept() {
    let sandbox = Sandbox::new();
    sandbox.run_job("sh -c 'for i in $(seq 50); do dying crash; /bin/false; done; :'").exits(0);
    assert_has(&sandbox.report(), json!({"crashes_omitted": 18, "failures_omitted": 42}));
}

#[test]
#[ignore = "needs root"]
fn where_nothing_can_be_watched_the_record_says_so() {
    let sandbox = Sandbox::new();
    let run = format!("unshare --net --pid --fork --mount-proc {} --fail-on-crash", crate::RUN);
    let output = sandbox.run(&format!("{run} sh -c 'dying crash; unruly daemon x 300'"));
    output.exits(0).says("may have missed a crash");
    assert_has(&sandbox.report(), json!({"crash_coverage": "partial", "leftovers": [{}]}));
}

#[test]
fn control_characters_in_names_reach_nobody() {
    let sandbox = Sandbox::new();
    let name = "a\x1b[2J\x07b";
    std::os::unix::fs::symlink("/bin/sh", sandbox.path(name)).unwrap();
    let leave = "exec 3<&0; \"$0\" -c \"echo ready; sleep 300; :\" & read line";
    let mut run = sandbox.start(&format!("'./{name}' -c 'dying rename; {leave}' './{name}'"));
    let mut texts = vec![sandbox.jobpen("show job").exits(0).out];
    run.send("\n");
    texts.push(run.finish().exits(0).err);
    let commands = ["show job", "why job", "events job", "list --all"];
    texts.extend(commands.map(|command| sandbox.jobpen(command).exits(0).out));
    for text in texts {
        assert!(text.contains("[2J") && !text.contains(['\x1b', '\x07']), "{text:?}");
    }
}

#[test]
fn a_hundred_thousand_forks_leave_jobpens_memory_flat() {
    let sandbox = Sandbox::new();
    let job = "echo ready; for i in $(seq 101); do dying vforks 1000; done";
    let mut run = sandbox.start(&format!("sh -c '{job}'"));
    let ours = [run.pid(), pid(&sandbox.show("job")["keeper_pid"])];
    let kibibytes = |pid| -> u64 {
        proc_status(pid, "RssAnon").unwrap().trim_end_matches(" kB").parse().unwrap()
    };
    run.expect("\n");
    let before = ours.map(kibibytes);
    for _ in 0..100 {
        run.send("\n");
        run.expect("\n");
    }
    let after = ours.map(kibibytes);
    // Even 8 bytes for each process would show.
    assert!(after[0] < before[0] + 700 && after[1] < before[1] + 100, "{before:?} {after:?}");
    run.finish().exits(0).says_nothing();
}
