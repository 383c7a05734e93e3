//! Processes that outlive the main one.

use serde_json::json;

use crate::OneJob;
use crate::support::{Sandbox, assert_has};

#[test]
fn work_left_in_the_background_is_no_silent_success() {
    let sandbox = Sandbox::new();
    let output = sandbox.run_job("unruly daemon x 300").exits(0);
    let output = output.says("unruly (pid").says("with SIGTERM").says("--on-main-exit wait");
    assert_eq!(output.err.lines().count(), 1);
    let expected = json!({
        "outcome": "exited",
        "leftovers": [{"command": "unruly"}],
        "stop": {"cause": "main-exited", "signals": ["SIGTERM"], "escalated": false},
    });
    assert_has(&sandbox.report(), expected);
    sandbox.run_job("--quiet unruly daemon x 300").exits(0).says_nothing();
}

#[test]
fn a_daemon_ends_with_the_job() {
    let sandbox = Sandbox::new();
    sandbox.run_job("sh -c 'setsid -f sleep 300'").exits(0).says("still running");
    // A busy machine may not have let it get as far as `sleep`.
    let name = &sandbox.report()["leftovers"][0]["command"];
    assert!(name == "sleep" || name == "setsid", "{name}");
}

#[test]
fn on_main_exit_wait_lets_the_work_finish() {
    let sandbox = Sandbox::new();
    let job = "sh -c '(sleep 0.6; echo done) & exit 3'";
    sandbox.run_job(&format!("--on-main-exit wait {job}")).exits(3).prints("done\n").says_nothing();
    assert_has(&sandbox.report(), json!({"outcome": "exited", "leftovers": [], "stop": null}));
}

#[test]
fn a_time_limit_still_holds_while_waiting() {
    let sandbox = Sandbox::new();
    sandbox.run_job("--on-main-exit wait --time-limit 500ms sh -c 'sleep 300 &'").exits(124);
}

#[test]
fn on_main_exit_kill_gives_no_grace_and_keeps_the_status() {
    let sandbox = Sandbox::new();
    let mut run = sandbox.start("--on-main-exit kill sh -c 'witness w & read line'");
    run.send("\n");
    run.finish().exits(0).prints("w ready\n").says("killed it at once");
    let stop = json!({"signals": [], "escalated": true});
    assert_has(&sandbox.report(), json!({"outcome": "exited", "stop": stop}));
}

#[test]
fn leftovers_get_the_signal_even_with_signal_to_main() {
    Sandbox::new().run_job("--signal-to main --grace 1h unruly daemon x 300").exits(0);
}

#[test]
fn a_crowd_of_leftovers_is_counted_and_told_in_one_line() {
    let sandbox = Sandbox::new();
    let mut run = sandbox.start("--grace 1h sh -c 'unruly storm x 300 599 & read line'");
    run.send("\n");
    assert_eq!(run.finish().exits(0).says("597 more").err.lines().count(), 1);
    assert_has(&sandbox.report(), json!({"leftovers_omitted": 472}));
}
