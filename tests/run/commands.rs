//! The job commands, with no agent.

use libc::{SIGKILL, SIGTERM, SIGUSR1};
use serde_json::{Value, json};

use crate::support::{Sandbox, assert_has, json_lines};
use crate::{OneJob, kinds};

fn ids(sandbox: &Sandbox, options: &str) -> Vec<String> {
    let list = sandbox.jobpen(&format!("list --json {options}")).exits(0).says_nothing().json();
    let id = |record: &Value| record["id"].as_str().unwrap().to_owned();
    list.as_array().unwrap().iter().map(id).collect()
}

#[test]
fn list_shows_running_jobs_and_a_name_means_the_newest() {
    let sandbox = Sandbox::new();
    assert!(ids(&sandbox, "--all").is_empty());
    sandbox.run_job("false").exits(1);
    let _run = sandbox.start("witness w");
    assert_has(&sandbox.await_phase("running"), json!({"id": "r2", "outcome": null}));
    assert_eq!(ids(&sandbox, ""), ["r2"]);
    assert_eq!(ids(&sandbox, "--all"), ["r1", "r2"]);
    let table = sandbox.jobpen("list --all").exits(0).out;
    assert!(table.contains("exited 1") && table.contains("running"), "{table}");
    sandbox.jobpen("kill job").exits(0);
}

#[test]
fn unknown_jobs_and_wrong_calls_have_their_statuses() {
    let sandbox = Sandbox::new();
    for job in ["r9", "9", "unknown"] {
        for command in ["show", "why", "events", "suspend", "continue", "vacate", "kill"] {
            sandbox.jobpen(&format!("{command} {job}")).exits(1).prints("").says(job);
        }
        sandbox.jobpen(&format!("wait {job}")).exits(125).says(job);
    }
    for call in ["kill", "kill --all r1", "signal TREM r1", "show"] {
        sandbox.jobpen(call).exits(2);
    }
}

#[test]
fn acting_on_a_finished_job_is_harmless() {
    let sandbox = Sandbox::new();
    sandbox.run_job("true").exits(0);
    for command in ["continue", "vacate", "kill"] {
        sandbox.jobpen(&format!("{command} job")).exits(0).says_nothing();
    }
    sandbox.jobpen("signal TERM job").exits(1).says("finished");
    assert_eq!(sandbox.show("job"), sandbox.report());
}

#[test]
fn wait_exits_as_the_first_job_that_failed() {
    let sandbox = Sandbox::new();
    sandbox.jobpen("run true").exits(0);
    sandbox.jobpen("run sh -c 'exit 3'").exits(3);
    let run = sandbox.start("unruly threads x 300");
    let mut waiter = sandbox.spawn("exec jobpen wait --json r1 r3 r2");
    waiter.expect("\n");
    assert!(waiter.is_running());
    run.signal(SIGTERM);
    let records = json_lines(&waiter.finish().exits(128 + SIGTERM).out);
    assert_has(&records.into(), json!([{"id": "r1"}, {"signal": "SIGTERM"}, {"exit_code": 3}]));
    sandbox.jobpen("wait r1").exits(0).says_nothing();
    sandbox.jobpen("wait r2 r3").exits(3);
}

#[test]
fn all_acts_on_every_job_and_one_unknown_job_spares_no_other() {
    let sandbox = Sandbox::new();
    let mut runs = [(); 3].map(|()| sandbox.start("witness w"));
    sandbox.jobpen("signal USR1 --all").exits(0);
    runs.iter_mut().for_each(|run| drop(run.expect(&format!("got {SIGUSR1}\n"))));
    sandbox.jobpen("kill r9 r2").exits(1).says("r9");
    assert_eq!(ids(&sandbox, ""), ["r1", "r3"]);
    sandbox.jobpen("suspend --all").exits(0);
    assert_has(&sandbox.jobpen("list --json").json(), json!([{"frozen": true}, {"frozen": true}]));
    sandbox.jobpen("kill --all").exits(0);
    sandbox.assert_no_jobs();
    runs.into_iter().for_each(|run| drop(run.finish().dies_of(SIGKILL)));
}

#[test]
fn events_follow_one_job_to_its_end_or_all_jobs_for_ever() {
    let sandbox = Sandbox::new();
    let run = sandbox.start("unruly threads x 300");
    let [mut one, mut all] =
        ["job", ""].map(|job| sandbox.spawn(&format!("exec jobpen events --follow --json {job}")));
    one.expect("started");
    all.expect("started");
    run.signal(SIGTERM);
    let events = json_lines(&one.finish().exits(0).out);
    assert_eq!(events, sandbox.events("job"));
    assert_eq!(kinds(&events).last(), Some(&"finished"));
    sandbox.jobpen("run true").exits(0);
    all.expect(r#""job":"r2","event":"finished""#);
}

#[test]
fn show_draws_the_processes_as_a_tree() {
    let sandbox = Sandbox::new();
    let _run = sandbox.start("sh -c 'timeout 300 witness w; :'");
    let shown = sandbox.jobpen("show job").exits(0).out;
    let tree = shown.split_once("processes\n").unwrap().1.lines();
    let tree: Vec<&str> = tree.map(|line| &line[13..]).collect();
    assert_eq!(tree, ["sh", "└─ timeout", "   └─ witness"]);
    sandbox.jobpen("kill job").exits(0);
}

#[test]
fn the_last_100_finished_jobs_stay_readable_and_older_ones_go() {
    let sandbox = Sandbox::new();
    let run = sandbox.start("unruly threads x 300");
    for _ in 0..10 {
        sandbox.run("for i in $(seq 16); do jobpen run true & done; wait").exits(0).says_nothing();
    }
    sandbox.jobpen("show r2").exits(1);
    assert!((101..150).contains(&ids(&sandbox, "--all").len()));
    assert_has(&sandbox.show("r66"), json!({"exit_code": 0}));
    run.signal(SIGTERM);
    assert_has(&sandbox.await_phase("finished"), json!({"id": "r1"}));
}

#[test]
fn a_runtime_directory_may_be_too_long_for_a_socket_address() {
    let sandbox = Sandbox::new();
    let set = format!("export JOBPEN_RUNTIME_DIR=$JOBPEN_RUNTIME_DIR/{}", "x".repeat(200));
    let mut run = sandbox.spawn(&format!("{set}; exec jobpen run unruly threads x 300"));
    run.expect("ready");
    sandbox.run(&format!("{set}; jobpen vacate r1")).exits(0);
    run.finish().dies_of(SIGTERM);
}
