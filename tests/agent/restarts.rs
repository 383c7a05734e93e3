//! The agent may die.

use std::time::Duration;

use serde_json::json;

use crate::node::{Node, OBEDIENT, STUBBORN, assert_in, await_death, pause, text};
use crate::support::{Cgroup, assert_has, is_alive, kill, pid, wait_until};
use crate::wire::{self, Wire};

#[test]
fn killed_at_any_point_it_runs_each_acknowledged_job_exactly_once() {
    let mut node = Node::new("NUM_CPUS = 6");
    let script = format!("echo $JOBPEN_JOB_ID >>{}; exit 7", node.path("ran").display());
    let batch = json!({"jobs": vec![wire::job(&["sh", "-c", &script]); 4]});
    let mut acknowledged = Vec::new();
    for round in 0..25 {
        let mut wire = Wire::to_agent(&node);
        let reply = wire.call("Submit", batch.clone());
        acknowledged.extend(reply["ids"].as_array().unwrap().clone());
        // This one may or may not be taken.
        wire.ask("Submit", batch.clone(), false);
        std::thread::sleep(Duration::from_micros(round * round * 80));
        node.restart(libc::SIGKILL);
    }
    node.jobpen("wait --all");
    let records = node.list("--all");
    records.iter().for_each(|it| assert_has(it, json!({"exit_code": 7, "attempt": 1})));
    assert!(acknowledged.iter().all(|id| records.iter().any(|record| record["id"] == *id)));
    assert_eq!(records.len() % 4, 0, "a batch was taken in part");
    let ran = node.read("ran");
    let mut ran: Vec<_> = ran.lines().collect();
    let mut ids: Vec<_> = records.iter().map(|record| text(&record["id"])).collect();
    ran.sort_unstable();
    ids.sort_unstable();
    assert_eq!(ran, ids);
}

#[test]
fn a_job_that_ends_while_the_agent_is_down_keeps_its_status() {
    let mut node = Node::new("");
    let id = node.launch(OBEDIENT);
    let record = node.show(&id);
    let mut follower = node.spawn("jobpen events --follow 1; exec jobpen wait 1");
    follower.expect("started");
    node.stop(libc::SIGKILL);
    node.end_unattended(&record);
    node.start();
    assert_has(&node.wait(&id), json!({"outcome": "exited", "exit_code": 7}));
    assert_eq!(follower.finish().exits(7).out.lines().count(), node.events(&id).len());
}

#[test]
fn deadlines_fire_while_the_agent_is_down() {
    let mut node = Node::new("MaxJobRetirementTime = 3\nPREEMPT = Evict =?= true");
    let timed = node.launch(&format!("--time-limit 3s --grace 300ms {STUBBORN}"));
    let retired = node.submit(&format!("--attr Evict=true --grace 300ms {STUBBORN}"));
    node.event(&retired, "retiring");
    node.stop(libc::SIGKILL);
    wait_until("both jobs to be gone", || node.jobs.children().is_empty());
    node.start();
    assert_has(&node.wait(&timed), json!({"outcome": "timed-out", "stop": {"escalated": true}}));
    assert_has(&node.wait(&retired), json!({"outcome": "vacated", "stop": {"cause": "policy"}}));
    assert!(node.between(&timed, "vacating", "killing") >= 0.3);
    assert!(node.between(&retired, "submitted", "vacating") >= 3.0);
}

#[test]
fn after_a_restart_a_killed_job_is_reported_gone_only_when_it_is() {
    let mut node = Node::new("NUM_CPUS = 1");
    let id = node.launch("unruly storm job 300 50");
    let (cgroup, next) = (Cgroup::of(&node.show(&id)), node.submit("true"));
    node.restart(libc::SIGKILL);
    assert_eq!(node.show(&next)["phase"], "pending");
    let processes = cgroup.threads();
    assert_eq!(processes.len(), 51);
    node.ok(&format!("kill {id}"));
    assert!(!cgroup.0.exists() && !processes.into_iter().any(is_alive));
    node.ok(&format!("wait {next}"));
}

#[test]
fn its_own_user_controls_jobs_while_the_agent_is_down() {
    let mut node = Node::new("");
    let id = node.launch(&format!("--requeue {STUBBORN}"));
    node.stop(libc::SIGKILL);
    assert_eq!(node.jobpen("suspend --json 1").json()["frozen"], true);
    node.jobpen("kill --all").exits(1).says("the agent is down");
    node.assert_no_jobs();
    node.start();
    assert_has(&node.wait(&id), json!({"outcome": "killed", "attempt": 1}));
}

/// A job with `--requeue` that policy has begun to stop, and an agent that is down.
fn preempted_without_agent() -> (Node, String) {
    let mut node = Node::new("PREEMPT = Hot =?= true");
    let id = node.launch(&format!("--requeue {STUBBORN}"));
    node.ok("node set Hot=true");
    node.await_record(&id, json!({"phase": "vacating"}));
    node.ok("node unset Hot");
    node.stop(libc::SIGUSR2);
    (node, id)
}

#[test]
fn a_job_that_is_killed_while_the_agent_is_down_is_not_queued_again() {
    for is_gone_already in [false, true] {
        let (mut node, id) = preempted_without_agent();
        if is_gone_already {
            node.ok(&format!("signal KILL {id}"));
            node.await_record(&id, json!({"phase": "finished"}));
        }
        node.ok(&format!("kill {id}"));
        node.start();
        assert_has(&node.wait(&id), json!({"attempt": 1}));
    }
}

#[test]
fn the_end_of_an_attempt_is_not_the_jobs_while_the_agent_is_down() {
    let (mut node, id) = preempted_without_agent();
    node.ok(&format!("signal KILL {id}"));
    node.jobpen(&format!("wait {id}")).exits(125).says("the agent is down");
    node.start();
    node.await_record(&id, json!({"phase": "running", "attempt": 2}));
}

#[test]
#[ignore = "needs root"]
fn a_name_never_means_another_users_job_while_the_agent_is_down() {
    let mut node = Node::new("");
    let options = "--name nap --output /dev/null --error /dev/null";
    let id = node.submit(&format!("--user nobody {options} sleep 300"));
    node.await_record(&id, json!({"phase": "running"}));
    node.stop(libc::SIGUSR2);
    node.jobpen("kill nap").exits(1).says("the agent is down");
    node.start();
    assert_has(&node.show(&id), json!({"phase": "running"}));
}

#[test]
fn following_events_takes_in_an_agent_that_starts_later() {
    let mut node = Node::new("");
    node.stop(libc::SIGTERM);
    node.ok("run true");
    let mut follower = node.spawn("exec jobpen events --follow");
    follower.expect("finished");
    node.start();
    node.submit("false");
    follower.expect("exited 1");
    follower.signal(libc::SIGTERM);
    follower.finish();
}

#[test]
fn after_a_reboot_running_jobs_are_lost_and_pending_ones_run() {
    let mut node = Node::new("NUM_CPUS = 1");
    let (running, pending) = (node.launch(OBEDIENT), node.submit("true"));
    let record = node.show(&running);
    node.stop(libc::SIGKILL);
    kill(pid(&record["keeper_pid"]), libc::SIGKILL);
    assert!(Cgroup::of(&record).kill());
    Cgroup::of(&record).remove().unwrap();
    std::fs::remove_dir_all(node.runtime()).unwrap();
    node.start();
    assert_has(&node.wait(&running), json!({"outcome": "lost", "exit_status": 125}));
    assert_eq!(node.output(&running), "ready\n");
    node.ok(&format!("wait {pending}"));
}

#[test]
fn a_second_agent_on_either_directory_refuses_to_start() {
    let node = Node::new("");
    let id = node.launch(OBEDIENT);
    for other in ["", "JOBPEN_STATE_DIR=$PWD/state", "JOBPEN_RUNTIME_DIR=$PWD/run"] {
        let second = node.run(&format!("{other} jobpen agent")).exits(1);
        assert_in(&second.err, "another agent is already using");
    }
    assert_eq!(node.story(&id), "submitted started");
}

#[test]
fn no_event_is_missed_while_the_agent_reaches_a_keeper() {
    let mut node = Node::new("");
    let id = node.launch("--on-main-exit wait unruly double-fork job 300");
    let record = node.show(&id);
    node.stop(libc::SIGKILL);
    pause(pid(&record["keeper_pid"]));
    kill(pid(&record["main_pid"]), libc::SIGKILL);
    await_death(&record["main_pid"]);
    node.start();
    node.show(&id);
    kill(pid(&record["keeper_pid"]), libc::SIGCONT);
    node.ok("kill 1");
    assert_eq!(node.story(&id), "submitted started main-exited killing finished");
}

#[test]
fn the_log_tells_each_event_once_across_restarts() {
    let mut node = Node::new("");
    let id = node.launch(OBEDIENT);
    node.ok("suspend 1");
    node.agent().expect_err("job 1 suspended");
    let mut log = node.stop(libc::SIGKILL);
    node.ok("continue 1");
    node.start();
    node.reaches(&id, "running");
    log += &node.stop(libc::SIGUSR2);
    node.start();
    log += &node.stop(libc::SIGQUIT);
    for kind in ["submitted", "started", "suspended", "continued", "finished"] {
        assert_eq!(log.matches(&format!("job 1 {kind}:")).count(), 1, "{kind} in {log}");
    }
}

#[test]
fn jobs_that_wait_behind_a_burst_of_starts_outlast_a_reboot() {
    let mut node = Node::new("NUM_CPUS = 1");
    let quick = |count| format!("executable = /bin/true\narguments =\nqueue {count}\n");
    let slow = "executable = /bin/sleep\narguments = 300\nqueue\n";
    node.write("burst.sub", [quick(40), slow.into(), quick(20)].concat());
    node.ok("submit --file burst.sub");
    node.reaches("41", "running");
    node.stop(libc::SIGTERM);
    std::fs::remove_dir_all(node.runtime()).unwrap();
    node.start();
    node.ok("wait $(seq 42 61)");
}

#[test]
fn a_power_cut_in_a_burst_of_starts_loses_no_job_that_was_still_waiting() {
    let mut node = Node::new("NUM_CPUS = 1\nSTART = Open =?= true");
    let agent = node.describe()["pid"].clone();
    node.write("cut", format!("echo $PPID >keeper; kill -9 {agent}"));
    let quick = |count| format!("executable = /bin/true\narguments =\nqueue {count}\n");
    let cut = "executable = /bin/sh\narguments = cut\nqueue\n";
    node.write("burst.sub", [quick(40), cut.into(), quick(20)].concat());
    node.ok("submit --file burst.sub");
    // The agent may be killed before it answers.
    node.jobpen("node set Open=true");
    await_death(&agent);
    node.stop(libc::SIGKILL);
    await_death(&std::fs::read_to_string(node.path("keeper")).unwrap().parse().unwrap());
    std::fs::remove_dir_all(node.runtime()).unwrap();
    node.start();
    assert_eq!(node.wait("41")["outcome"], "lost");
    node.ok("wait $(seq 42 61)");
}

#[test]
fn a_job_that_was_claimed_as_it_arrived_and_not_started_outlasts_a_reboot() {
    let mut node = Node::new("START = TARGET.Held =!= true");
    let mut wire = Wire::to_agent(&node);
    let (quick, mut held) = (wire::job(&["true"]), wire::job(&["true"]));
    held["attrs"] = json!({"Held": "true"});
    for job in std::iter::repeat_n(&quick, 40).chain([&held]) {
        wire.call("Submit", json!({"jobs": [job]}));
    }
    node.ok("wait $(seq 40)");
    node.stop(libc::SIGTERM);
    std::fs::remove_dir_all(node.runtime()).unwrap();
    node.configure("");
    node.start();
    node.ok("wait 41");
}

#[test]
fn acting_on_all_jobs_is_no_success_while_the_agent_is_down() {
    let mut node = Node::new("START = false");
    let id = node.submit("true");
    node.stop(libc::SIGUSR2);
    node.jobpen("kill --all").exits(1).says("the agent is down");
    node.jobpen("wait --all").exits(125).says("the agent is down");
    node.jobpen("list").exits(0).says("the agent is down");
    node.start();
    node.ok(&format!("kill {id}"));
    node.stop(libc::SIGTERM);
    node.jobpen("kill --all").exits(0).says_nothing();
}
