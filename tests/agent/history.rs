//! What the agent remembers, and for how long.

use crate::node::{Node, OBEDIENT, text};

fn ids(node: &Node) -> Vec<String> {
    node.list("--all").iter().map(|record| text(&record["id"]).into()).collect()
}

#[test]
fn records_and_events_outlast_the_agent() {
    let mut node = Node::new("");
    let id = node.submit("--name done sh -c 'dying; exit 3'");
    let (record, events) = (node.wait(&id), node.events(&id));
    node.restart(libc::SIGKILL);
    assert_eq!((node.show("done"), node.events(&id)), (record, events));
    assert_eq!(node.submit("true"), "2");
}

#[test]
fn retention_forgets_finished_jobs_but_never_their_ids() {
    let mut node = Node::new("JOBPEN_HISTORY_JOBS = 2");
    node.launch(OBEDIENT);
    for _ in 0..4 {
        node.ok(&format!("wait {}", node.submit("true")));
    }
    assert_eq!(ids(&node), ["1", "4", "5"]);
    node.jobpen("show 2").exits(1).says("the history may have forgotten it");
    node.reload("JOBPEN_HISTORY_DAYS = 0");
    assert_eq!(ids(&node), ["1"]);
    node.restart(libc::SIGKILL);
    assert_eq!(node.submit("true"), "6");
}

#[test]
fn with_no_history_kept_a_waiter_still_gets_the_status() {
    let node = Node::new("JOBPEN_HISTORY_JOBS = 0");
    let id = node.launch(OBEDIENT);
    let mut wire = crate::wire::Wire::to_agent(&node);
    wire.ask("Wait", serde_json::json!({"job": id}), false);
    node.show(&id);
    node.jobpen("signal USR1 1");
    assert_eq!(wire.receive()["parameters"]["job"]["exit_code"], 7);
}
