//! `jobpen status`, which agrees with `wait` and never guesses.

use libc::{SIGKILL, SIGUSR2};
use serde_json::json;

use crate::node::{Node, OBEDIENT};
use crate::support::{Sandbox, User};

#[track_caller]
fn assert_status(node: &Node, job: &str, status: &str) {
    node.jobpen(&format!("status {job}")).exits(0).prints(&format!("{status}\n"));
}

#[test]
fn a_job_is_running_for_as_long_as_wait_would_wait() {
    let node = Node::new("");
    let id = node.submit("--hold --name align true");
    let waiting = node.submit(&format!("--after {id} false"));
    let running = node.launch(OBEDIENT);
    [&id, &waiting, &running].iter().for_each(|job| assert_status(&node, job, "running"));
    node.ok(&format!("suspend {running}"));
    assert_status(&node, &running, "running");

    node.ok(&format!("release {id}"));
    node.ok(&format!("kill {running}"));
    node.jobpen(&format!("wait {waiting}")).exits(1);
    assert_status(&node, "align", "success");
    [&waiting, &running].iter().for_each(|job| assert_status(&node, job, "failed"));
    let output = node.jobpen("status --json align").exits(0).says_nothing();
    assert_eq!(output.json(), json!({"id": id, "status": "success"}));
    node.jobpen("status 99").exits(1).prints("").says("there is no job 99");
}

#[test]
fn a_job_that_a_fault_has_held_has_failed_unless_a_rule_may_release_it() {
    let node = Node::new("");
    node.write(
        "job.sub",
        "executable = /bin/true\non_exit_hold = true\nperiodic_release = false\nqueue",
    );
    let by_rule = node.submit("--file job.sub");
    node.reaches(&by_rule, "held");
    assert_status(&node, &by_rule, "running");

    let by_fault = crate::transfer_job::submit(&node, "true", "transfer_output_files = none");
    node.jobpen(&format!("wait {by_fault}")).exits(125);
    assert_status(&node, &by_fault, "failed");
    node.ok("kill --all");
    node.await_no_scratch();
}

#[test]
fn no_failed_attempt_is_taken_for_the_jobs_end() {
    let node = Node::new("");
    node.submit("--retries 3 sh -c '[ $JOBPEN_ATTEMPT = 4 ]'");
    let poll = "while s=$(jobpen status 1) && [ $s = running ]; do :; done; echo $s";
    node.run(poll).prints("success\n");
}

#[test]
fn it_waits_for_an_agent_that_restarts() {
    let mut node = Node::new("");
    node.ok(&format!("wait {}", node.submit("--name first true")));
    node.stop(SIGUSR2);
    let askers = ["1", "first"].map(|job| node.spawn(&format!("exec jobpen status {job}")));
    node.start();
    askers.into_iter().for_each(|asker| drop(asker.finish().exits(0).prints("success\n")));

    let id = node.launch(&format!("--retries 1 {OBEDIENT}"));
    let record = node.show(&id);
    node.stop(SIGKILL);
    assert_status(&node, &id, "running");
    node.end_unattended(&record);
    let mut asker = node.spawn(&format!("exec jobpen status {id}"));
    asker.expect_err("the agent is down");
    node.start();
    asker.finish().exits(0).prints("running\n");
}

#[test]
#[ignore = "needs root"]
fn it_does_not_wait_for_the_callers_own_agent_while_the_systems_answers() {
    let mut node = Node::stopped(Sandbox::of(User::named("nobody")), "");
    node.start();
    node.run("mkdir -p .local/state/jobpen; echo unfinished >.local/state/jobpen/history.db");
    let User { uid, gid, .. } = User::named("nobody");
    let script = format!(
        "mount -t tmpfs none /run && ln -s $JOBPEN_RUNTIME_DIR /run/jobpen || exit 9
         unset JOBPEN_RUNTIME_DIR JOBPEN_STATE_DIR
         ask='setpriv --reuid {uid} --regid {gid} --clear-groups jobpen'
         $ask list; $ask status 7"
    );
    node.write("ask.sh", script);
    let asker = node.spawn_as(User::current(), "unshare --mount --propagation private sh ask.sh");
    asker.finish().exits(1).says("the agent is down").says("no job 7");
}

#[test]
fn jobs_of_run_need_no_agent() {
    let sandbox = Sandbox::new();
    sandbox.jobpen("run --name build jobpen status build").exits(0).prints("running\n");
    sandbox.jobpen("run false").exits(1);
    sandbox.jobpen("status r1").exits(0).prints("success\n");
    sandbox.jobpen("status r2").exits(0).prints("failed\n");
    sandbox.jobpen("status 1").exits(1).says("no agent is running");
}
