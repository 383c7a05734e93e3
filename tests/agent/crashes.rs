//! One watcher server, inside the agent, serves all the agent's jobs.

use serde_json::json;

use crate::node::Node;
use crate::support::{assert_has, wait_until};

#[test]
#[ignore = "needs root"]
fn among_fifty_jobs_and_strangers_each_crash_goes_to_its_own_job() {
    let node = Node::new("");
    let mut gate = node.spawn("flock gate sh -c 'echo shut; read line'");
    gate.expect("shut");
    // The jobs with even ids crash, each under a name of its own.
    node.write("job", "flock -s gate true; [ $(($1 % 2)) = 1 ] || sh -c \"./crash-$1; :\"; exit 0");
    node.run(
        "for n in $(seq 50); do ln -s $(command -v dying) crash-$n; jobpen submit sh job $n; done",
    );
    wait_until("all to run", || node.describe()["jobs"]["running"] == 50);
    let mut strangers =
        node.spawn("for n in $(seq 20000); do dying; echo crashed; [ -e over ] && break; done");
    strangers.expect("crashed");
    gate.finish();
    node.ok("wait --all");
    node.write("over", "");
    strangers.finish();
    for (record, number) in node.list("--all").iter().zip(1..) {
        let crash = json!({"command": format!("crash-{number}"), "signal": "SIGSEGV"});
        let crashes = if number % 2 == 0 { vec![crash] } else { vec![] };
        assert_has(record, json!({"exit_code": 0, "crashes": crashes, "crash_coverage": "full"}));
    }
}

#[test]
#[ignore = "needs root"]
fn after_a_restart_crashes_are_seen_again_and_coverage_is_partial() {
    let mut node = Node::new("");
    let script = "trap 'dying; kill $!; exit 0' USR1; sleep 300 & echo ready; wait";
    node.write("job", script);
    let id = node.launch("--fail-on-crash sh job");
    node.restart(libc::SIGKILL);
    // The keeper answers this after it has been told who watches.
    let record = node.jobpen("continue --json 1").json();
    crate::support::kill(crate::support::pid(&record["main_pid"]), libc::SIGUSR1);
    let crashes = json!([{"command": "dying", "signal": "SIGSEGV"}]);
    let expected = json!({"exit_status": 139, "crashes": crashes, "crash_coverage": "partial"});
    assert_has(&node.wait(&id), expected);
}
