//! `suspend` and `continue`.

use std::thread::sleep;
use std::time::Duration;

use libc::{SIGCONT, SIGKILL, SIGTERM, SIGTSTP, SIGUSR1};
use serde_json::json;

use crate::support::{Cgroup, Process, Sandbox, assert_has, wait_until};
use crate::{OneJob, await_stop, for_each, seconds};

fn cpu(cgroup: &Cgroup) -> u64 {
    cgroup.number("cpu.stat", "usage_usec").unwrap()
}

#[test]
fn a_suspended_job_uses_no_cpu_in_any_process() {
    let sandbox = Sandbox::new();
    let spin = "timeout 300 sh -c 'echo ready; while :; do :; done'";
    sandbox.write("job.sh", format!("trap '' TSTP; setsid {spin} & {spin}"));
    let mut run = sandbox.start("sh job.sh");
    run.expect("ready");
    let record = sandbox.jobpen("suspend --json job").exits(0).json();
    assert_has(&record, json!({"frozen": true, "suspended_by": ["operator"]}));
    let cgroup = Cgroup::of(&record);
    // A process counts as frozen just before it leaves the processor.
    let sleeps = |id| crate::support::proc_status(id, "State").unwrap().starts_with('S');
    wait_until("every process to sleep", || cgroup.threads().into_iter().all(sleeps));
    sleep(Duration::from_millis(100));
    let before = cpu(&cgroup);
    sleep(Duration::from_millis(500));
    assert!(cpu(&cgroup) - before < 1000);
    let record = sandbox.jobpen("continue --json job").exits(0).json();
    assert_has(&record, json!({"frozen": false, "suspended_by": []}));
    wait_until("the job to use CPU", || cpu(&cgroup) > before + 20_000);
    sandbox.jobpen("kill job").exits(0);
    run.finish();
}

#[test]
fn a_job_gets_no_signal_from_suspension_and_no_signal_lifts_it() {
    let sandbox = Sandbox::new();
    let mut run = sandbox.start("witness w 64");
    for action in ["suspend", "suspend", "continue", "continue", "suspend", "signal USR1"] {
        sandbox.jobpen(&format!("{action} job")).exits(0).says_nothing();
    }
    run.signal(SIGCONT);
    assert_has(&sandbox.show("job"), json!({"frozen": true, "suspended_by": ["operator"]}));
    assert_eq!(run.out(), "w ready\n");
    sandbox.jobpen("continue job").exits(0);
    sandbox.jobpen("signal 64 job").exits(0);
    run.finish().exits(0).prints(&format!("w ready\nw got {SIGUSR1}\nw got 64\n"));
}

#[test]
fn vacating_thaws_a_job_so_that_it_can_save_its_work() {
    let sandbox = Sandbox::new();
    let run = sandbox.start("--grace 1h unruly checkpoint x 300 100");
    sandbox.jobpen("suspend job").exits(0);
    sandbox.jobpen("vacate job").exits(0);
    run.finish().dies_of(SIGTERM).prints("ready\nsignal TERM\nsaved\n");
    assert_has(&sandbox.report(), json!({"suspended_by": [], "frozen": false}));
}

#[test]
fn killing_needs_no_thaw() {
    let sandbox = Sandbox::new();
    let run = sandbox.start("witness w");
    for action in ["suspend", "signal USR1", "kill"] {
        sandbox.jobpen(&format!("{action} job")).exits(0);
    }
    run.finish().dies_of(SIGKILL).prints("w ready\n");
}

#[test]
fn a_job_that_is_being_stopped_cannot_be_suspended() {
    let sandbox = Sandbox::new();
    let _run = sandbox.start("--grace 1h witness w");
    sandbox.jobpen("vacate job").exits(0);
    sandbox.jobpen("suspend job").exits(1).says("being stopped");
    assert_has(&sandbox.show("job"), json!({"frozen": false}));
    sandbox.jobpen("kill job").exits(0);
    sandbox.jobpen("suspend job").exits(1).says("has finished");
}

/// Starts a job with a time limit, and suspends it in time however busy the machine is.
fn suspended_before_its_limit(sandbox: &Sandbox) -> (Process, u64) {
    for limit in [1, 4, 16] {
        let run = sandbox.spawn(&format!("exec {} --time-limit {limit} sleep 300", crate::RUN));
        sandbox.await_record("job", json!({"ladder": "SIGTERM:30s"}));
        if sandbox.jobpen("suspend job").status.success() {
            return (run, limit);
        }
        run.finish().exits(124);
    }
    panic!("the job could not be suspended in time");
}

#[test]
fn a_time_limit_does_not_pass_while_the_job_is_suspended() {
    for_each(["continue", "vacate", "kill"], |action| {
        let sandbox = Sandbox::new();
        let (run, limit) = suspended_before_its_limit(&sandbox);
        sleep(Duration::from_millis(limit * 1000 + 200));
        assert_has(&sandbox.show("job"), json!({"frozen": true, "deadline": null, "stop": null}));
        sandbox.jobpen(&format!("{action} job")).exits(0);
        let (output, report) = (run.finish(), sandbox.report());
        if action == "continue" {
            output.exits(124);
            let ran = seconds(&report, "wall_s") - seconds(&report, "suspended_s");
            assert!(ran >= limit as f64 - 0.002, "{report}");
        } else {
            assert_has(&report, json!({"stop": {"cause": "operator"}}));
        }
        assert!(seconds(&report, "suspended_s") >= limit as f64);
    });
}

#[test]
fn tstp_to_run_freezes_the_job_and_each_suspender_lifts_only_its_own_suspension() {
    let sandbox = Sandbox::new();
    let run = sandbox.start("witness w 64");
    run.signal(SIGTSTP);
    await_stop(run.pid());
    assert_has(&sandbox.show("job"), json!({"frozen": true, "suspended_by": ["terminal"]}));
    sandbox.jobpen("continue job").exits(0).says("still suspended by terminal");
    sandbox.jobpen("suspend job").exits(0);
    run.signal(SIGCONT);
    sandbox.await_record("job", json!({"frozen": true, "suspended_by": ["operator"]}));
    sandbox.jobpen("continue job").exits(0);
    sandbox.jobpen("signal 64 job").exits(0);
    run.finish().exits(0).prints("w ready\nw got 64\n");
}

#[test]
fn cont_that_overtakes_the_freeze_never_leaves_run_stopped_over_a_running_job() {
    let sandbox = Sandbox::new();
    let mut run = sandbox.start(&format!("witness w {SIGUSR1}"));
    for round in 0..200 {
        run.signal(SIGTSTP);
        sleep(Duration::from_micros(round * 5));
        run.signal(SIGCONT);
        sleep(Duration::from_millis(3));
        // The kernel discards a SIGCONT that comes just as a process stops itself; both then wait.
        wait_until("`run` to go on", || {
            !crate::is_stopped(run.pid()) || sandbox.show("job")["frozen"] == true
        });
    }
    run.signal(SIGUSR1);
    wait_until("`run` to end", || {
        run.signal(SIGCONT);
        !run.is_running()
    });
    run.finish().exits(0);
}

#[test]
fn a_stopped_run_ends_with_its_job() {
    for (action, signal) in [("vacate", SIGTERM), ("kill", SIGKILL)] {
        let sandbox = Sandbox::new();
        let run = sandbox.start("unruly double-fork x 300");
        run.signal(SIGTSTP);
        await_stop(run.pid());
        sandbox.jobpen(&format!("{action} job")).exits(0);
        run.finish().dies_of(signal);
    }
}

#[test]
fn reclaim_without_the_memory_controller_is_refused_with_the_reason() {
    let sandbox = Sandbox::new();
    let _run = sandbox.start("witness w");
    sandbox.jobpen("suspend --reclaim job").exits(1).says("memory controller");
    sandbox.jobpen("kill job").exits(0);
}
