//! Arrays, and `--batch` on the commands.

use std::fs;

use serde_json::{Value, json};

use crate::node::{ANN, BOB, Node, OBEDIENT, assert_in, text};
use crate::support::{assert_has, json_lines};
use crate::wire::{Wire, job};

/// One field of each record, with spaces between.
fn column(records: &[Value], field: &str) -> String {
    let value = |record: &Value| record[field].to_string().replace('"', "");
    Vec::from_iter(records.iter().map(value)).join(" ")
}

fn ids(node: &Node, job: &str) -> String {
    column(&node.list(&format!("--batch {job}")), "id")
}

#[test]
fn an_array_has_a_job_for_each_number_with_files_of_its_own() {
    let node = Node::new("");
    node.write("in%a", "as it is\n");
    node.ok(&format!("wait {}", node.submit("--input in%a --output out%j%% cat")));
    assert_eq!(node.read("out%j%%"), "as it is\n");

    for task in [1, 5, 10, 12] {
        node.write(&format!("in{task}"), format!("sample {task}\n"));
    }
    let files = "--input in%a --output out-%A-%3a-%j --error 100%%-%a";
    assert_eq!(node.submit(&format!("--array 5,1,10-13:2%2 {files} cat")), "2\n3\n4\n5");
    node.jobpen("wait --batch 4").exits(0).says_nothing();
    let records = node.list("--batch 5");
    assert_eq!([column(&records, "task"), column(&records, "batch")], ["1 5 10 12", "2 2 2 2"]);
    assert_eq!([node.read("out-2-001-2"), node.read("out-2-012-5")], ["sample 1\n", "sample 12\n"]);
    assert_eq!(node.read("100%-10"), "");
    assert_in(&node.ok("list --batch 2"), "ID  TASK  NAME");
    assert_in(&node.ok("list --batch 1"), "ID  NAME");
    node.jobpen("submit --array 1-2 --output same true").exits(0).says("overwrite same; put %a");
    node.jobpen("submit --hold --array 1-2 --output /dev/shm/same true").says("overwrite /dev/shm");
    node.ok("wait --batch 6");
}

#[test]
fn a_bad_array_is_refused_and_queues_nothing() {
    let node = Node::new("JOBPEN_MAX_PENDING_PER_USER = 5");
    node.jobpen("submit --array 9-1 true").exits(2).says("'9-1' counts down");
    node.jobpen("submit --array 1-4000000000 true").exits(2).says("at most 10000");
    node.jobpen("submit --array 1-2 --file job.sub").exits(2).says("cannot be used with");
    node.jobpen("submit --array 1-6 true").exits(1).says("JOBPEN_MAX_PENDING_PER_USER");
    let mut wire = Wire::to_agent(&node);
    let array = |field: &str, value| {
        let mut array = job(&["true"]);
        array["array"] = json!("1-2");
        array[field] = value;
        array
    };
    for (jobs, why) in [
        (json!([array("array", json!("1-2%0"))]), r#""parameter":"array""#),
        (json!([job(&["true"]), array("name", json!("a"))]), "the only job of its call"),
        (json!([array("task", json!(1))]), "gives each job its `task`"),
        (json!([array("interactive", json!(true))]), "cannot be an array"),
        (json!([array("output", json!("%9a".repeat(1000)))]), "a path has at most"),
    ] {
        assert_in(&wire.refusal("Submit", json!({"jobs": jobs})), why);
    }
    assert!(node.list("--all").is_empty());
}

#[test]
fn a_percent_sign_in_the_directory_of_an_array_is_no_pattern() {
    let node = Node::new("");
    fs::create_dir(node.path("%a")).unwrap();
    let mut array = job(&["true"]);
    (array["array"], array["log"]) = (json!("7"), json!("%a.log"));
    array["directory"] = json!(node.path("%a"));
    Wire::to_agent(&node).call("Submit", json!({"jobs": [array]}));
    node.ok("wait 1");
    assert_in(&node.read("%a/7.log"), "Job submitted");
}

#[test]
fn an_array_of_ten_thousand_stores_its_environment_once_and_its_limit_for_each_job() {
    let mut node = Node::new("START = false");
    let submit = "SECRET=hush-hush jobpen submit --array 1-10000%3 --output out -- env | wc -l";
    node.run(submit).exits(0).prints("10000\n");
    node.stop(libc::SIGUSR2);
    let history = rusqlite::Connection::open(node.state().join("history.db")).unwrap();
    let count = |sql: &str| history.query_row(sql, [], |row| row.get::<_, i64>(0)).unwrap();
    let copies =
        |table| count(&format!("SELECT count(*) FROM {table} WHERE entries LIKE '%hush%'"));
    assert_eq!([copies("environments"), copies("shared_environments")], [0, 1]);
    assert_eq!(
        count("SELECT count(*) FROM unfinished WHERE ticket ->> '$.spec.max_running' = 3"),
        10_000
    );
    history.execute("DELETE FROM unfinished WHERE id < 10000", []).unwrap();
    drop(history);
    node.configure("");
    node.start();
    node.ok("wait 10000");
    assert_in(&node.read("out"), "SECRET=hush-hush\n");
}

#[test]
fn the_queue_options_apply_to_every_job_of_a_submit_file() {
    let node = Node::new("");
    node.write("job.sub", "executable = /bin/true\nqueue 3");
    let trial = node.jobpen("submit --priority -4 --retries 2 --file job.sub --dry-run --json");
    assert_has(&trial.exits(0).json()[2], json!({"JobPrio": -4, "JobMaxRetries": 2}));
    node.submit("--priority -4 --file job.sub");
    let ends = json_lines(&node.ok("wait --json --batch 2"));
    assert_eq!([column(&ends, "id"), column(&ends, "priority")], ["1 2 3", "-4 -4 -4"]);
}

#[test]
fn a_batch_is_found_by_any_id_or_name_and_has_its_finished_jobs_after_a_restart() {
    let mut node = Node::new("NUM_CPUS = 1");
    node.ok(&format!("wait {}", node.submit("true")));
    node.write("step.sh", "case $JOBPEN_JOB_ID in 3) exit 2;; 4) exec sleep 300;; esac");
    node.submit("--name step --array 1-4 sh step.sh");
    node.submit("--name last true");
    node.reaches("4", "running");
    node.restart(libc::SIGKILL);
    assert_eq!(["2", "3", "4", "5", "step"].map(|job| ids(&node, job)), ["2 3 4 5"; 5]);
    assert_eq!([ids(&node, "1"), ids(&node, "last")], ["1", "6"]);
    let so_far = "1 succeeded; 1 failed with exit code 2 (3); 1 is running; 1 is pending.";
    assert_in(&node.why("--batch step"), so_far);

    let mut wire = Wire::to_agent(&node);
    let ends = json!([{"id": "2"}, {"id": "3"}, {"id": "4"}, {"id": "5"}]);
    assert_has(&wire.call("List", json!({"batch": "step"})), json!({"jobs": ends, "forgotten": 0}));
    let unfinished = wire.call("List", json!({"batch": "2", "all": false}));
    assert_has(&unfinished, json!({"jobs": [{"id": "4"}, {"id": "5"}]}));
    assert_in(&wire.refusal("List", json!({"batch": "7"})), "NoSuchJob");

    let waiter = node.spawn("exec jobpen wait --batch 5");
    node.ok("kill 4");
    let verdict = "2 succeeded; 1 failed with exit code 2 (3); 1 was killed (4).";
    waiter.finish().exits(2).says(&format!("batch 2: {verdict}"));
    let why = node.jobpen("why --json --batch 2").exits(0).json();
    let groups = json!([
        {"state": "succeeded", "jobs": ["2", "5"]},
        {"state": "exited", "exit_code": 2, "jobs": ["3"], "tasks": [2]},
        {"state": "killed", "jobs": ["4"]},
    ]);
    assert_has(&why, json!({"batch": "2", "size": 4, "verdict": verdict, "groups": groups}));
    assert_in(&node.why("--batch 2"), "`jobpen rerun --failed --batch 2`");
    node.ok("wait last");
}

#[test]
fn a_batch_of_many_pages_is_listed_whole_and_no_further() {
    let node = Node::new("START = false");
    for _ in 0..3 {
        node.submit("--array 1-250 true");
    }
    node.ok("kill $(seq 240 480) $(seq 490 510)");
    let expected = Vec::from_iter((251..=500).map(|id| id.to_string())).join(" ");
    assert_eq!([ids(&node, "251"), ids(&node, "495")], [expected.as_str(); 2]);
    assert_in(
        &node.why("--batch 300"),
        "241 were withdrawn from the queue (251-480, 490-500); 9 are",
    );
}

#[test]
fn an_order_to_a_batch_starts_none_of_its_queued_jobs_and_spares_all_others() {
    let node = Node::new("NUM_CPUS = 3");
    let other = node.launch(OBEDIENT);
    node.submit(&format!("--name many --array 1-60 {OBEDIENT}"));
    for id in ["2", "3"] {
        node.await_output(id, "ready\n");
        node.reaches(id, "running");
    }
    for (action, frozen) in [("suspend", "true true"), ("continue", "false false")] {
        let records = json_lines(&node.ok(&format!("{action} --json --batch many")));
        assert_eq!([column(&records, "id"), column(&records, "frozen")], ["2 3", frozen]);
    }
    assert_eq!(json_lines(&node.ok("kill --json --batch 2")).len(), 60);
    let records = node.list("--batch 2");
    assert_eq!(column(&records[..2], "outcome"), "killed killed");
    assert!(records[2..].iter().all(|job| job["outcome"] == "not-started"), "{records:?}");
    let waited =
        node.jobpen("wait --batch 2").exits(137).says("the first 10 of 60 jobs with notes");
    assert_eq!(waited.err.lines().count(), 12);
    assert_eq!(node.show(&other)["phase"], "running");
    node.jobpen("vacate --batch many").exits(0).says("that batch has no job to vacate");
}

#[test]
#[ignore = "needs root"]
fn another_user_may_look_at_a_batch_and_not_act_on_it() {
    let node = Node::new("START = false");
    node.submit_as(ANN, "--array 1-2 true");
    node.jobpen_as(BOB, "kill --batch 1").exits(1).says("cannot kill job 2: it belongs to");
    assert_in(&node.jobpen_as(BOB, "why --batch 1").exits(0).out, "2 are pending");
}

#[test]
fn a_batch_that_is_partly_forgotten_is_not_called_a_success() {
    let mut node = Node::new("NUM_CPUS = 1");
    node.submit("--array 1-4 true");
    node.ok("wait --batch 1");
    node.reload("JOBPEN_HISTORY_JOBS = 3");
    assert_eq!(ids(&node, "1"), "2 3 4");
    // A last job leaves no gap in the ids.
    node.stop(libc::SIGTERM);
    let history = rusqlite::Connection::open(node.state().join("history.db")).unwrap();
    history.execute("DELETE FROM finished WHERE id = 4", []).unwrap();
    drop(history);
    node.start();
    let verdict = "2 succeeded; the history has forgotten 2, which may have failed.";
    node.jobpen("wait --batch 2").exits(125).says(verdict);
    node.jobpen("wait --json --batch 4").exits(125).says(verdict);
    node.jobpen("list --batch 1").exits(0).says("forgotten 2 of the batch's 4 jobs");
    assert_has(&node.jobpen("why --json --batch 1").json(), json!({"size": 4, "forgotten": 2}));
    node.reload("JOBPEN_HISTORY_JOBS = 0");
    node.jobpen("wait --batch 2").exits(125).says("the history may have forgotten it");
}

#[test]
fn a_job_of_run_or_of_an_earlier_release_is_a_batch_by_itself() {
    let config = "START = false\nJOBPEN_HISTORY_DAYS = 4000000000";
    let mut node = Node::stopped(crate::support::Sandbox::new(), config);
    fs::write(node.state().join("history.db"), include_bytes!("../data/formats/history-1.db"))
        .unwrap();
    node.jobpen("kill --batch 4").exits(1).says("the agent is down");
    node.start();
    assert_eq!(["first", "2", "4", "5"].map(|job| ids(&node, job)), ["1", "2", "4", "5"]);
    node.jobpen("wait --batch first").exits(3);
    node.jobpen("run -- false").exits(1);
    node.jobpen("wait --batch r1").exits(1).says("1 failed with exit code 1 (r1)");
    assert_eq!(text(&node.list("--batch r1")[0]["id"]), "r1");
}
