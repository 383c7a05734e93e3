//! The agent's own signals, and the timeouts that govern its stopping.

use serde_json::json;

use crate::node::{Node, OBEDIENT, STUBBORN, assert_in, await_death, pause, text};
use crate::support::{assert_has, kill, pid};

#[test]
fn term_and_int_give_each_job_its_own_signal_and_grace() {
    for signal in [libc::SIGTERM, libc::SIGINT] {
        let mut node = Node::new("NUM_CPUS = 3");
        let saver = node.launch("--signal USR1 unruly checkpoint job 300 400");
        let frozen = node.launch("--signal HUP unruly checkpoint job 300 0");
        let stubborn = node.launch(&format!("--grace 300ms {STUBBORN}"));
        let pending = node.submit("echo ran");
        node.ok(&format!("suspend {frozen}"));
        node.stop(signal);
        node.assert_no_jobs();
        assert_eq!(node.output(&saver), "ready\nsignal USR1\nsaved\n");
        assert_eq!(node.output(&frozen), "ready\nsignal HUP\nsaved\n");
        assert_eq!(node.output(&pending), "");
        node.start();
        for id in [&saver, &frozen, &stubborn] {
            assert_has(
                &node.show(id),
                json!({"outcome": "vacated", "stop": {"cause": "shutdown"}}),
            );
        }
        assert!(node.between(&stubborn, "vacating", "killing") >= 0.3);
        node.ok(&format!("wait {pending}"));
    }
}

#[test]
fn the_graceful_timeout_cuts_a_longer_grace_and_says_so() {
    let mut node = Node::new("SHUTDOWN_GRACEFUL_TIMEOUT = 0.5");
    let id = node.launch(&format!("--grace 5m {STUBBORN}"));
    let sent = std::time::Instant::now();
    let log = node.stop(libc::SIGTERM);
    assert!(sent.elapsed().as_millis() >= 500);
    assert_in(&log, "job 1 has a grace of 5m, but SHUTDOWN_GRACEFUL_TIMEOUT allows only 500ms");
    node.start();
    let record = node.show(&id);
    assert_has(&record, json!({"outcome": "killed", "stop": {"cause": "shutdown"}}));
    assert_in(text(&record["stop"]["grace_cut_by"]), "SHUTDOWN_GRACEFUL_TIMEOUT");
}

#[test]
fn quit_kills_at_once() {
    let mut node = Node::new("");
    let id = node.launch("unruly checkpoint job 300 0");
    node.stop(libc::SIGQUIT);
    node.assert_no_jobs();
    assert_eq!(node.output(&id), "ready\n");
    node.start();
    let stop = json!({"cause": "shutdown", "signals": [], "escalated": true});
    assert_has(&node.show(&id), json!({"outcome": "killed", "stop": stop}));
}

#[test]
fn a_shutdown_answers_calls_takes_no_jobs_and_can_be_hurried() {
    for hurry in [libc::SIGQUIT, libc::SIGINT] {
        let mut node = Node::new("");
        let id = node.launch(&format!("--grace 5m {STUBBORN}"));
        node.agent().signal(libc::SIGTERM);
        node.reaches(&id, "vacating");
        node.agent().signal(libc::SIGTERM);
        node.agent().signal(libc::SIGHUP);
        node.jobpen("submit true").exits(1).says("the agent is shutting down");
        assert_has(&node.describe(), json!({"shutting_down": true, "jobs": {"vacating": 1}}));
        node.stop(hurry);
        node.assert_no_jobs();
    }
}

#[test]
fn the_fast_timeout_leaves_a_job_that_does_not_go_with_its_keeper() {
    let mut node = Node::new("SHUTDOWN_FAST_TIMEOUT = 0.3");
    let record = node.show(&node.launch(STUBBORN));
    pause(pid(&record["keeper_pid"]));
    assert_in(&node.stop(libc::SIGQUIT), "SHUTDOWN_FAST_TIMEOUT ran out");
    kill(pid(&record["keeper_pid"]), libc::SIGCONT);
    await_death(&record["keeper_pid"]);
    node.start();
    assert_has(&node.wait("1"), json!({"outcome": "killed", "stop": {"cause": "shutdown"}}));
}

#[test]
fn a_shutdown_puts_a_job_with_requeue_back() {
    for signal in [libc::SIGTERM, libc::SIGQUIT] {
        let mut node = Node::new("");
        let id = node.launch(&format!("--requeue {OBEDIENT}"));
        node.stop(signal);
        node.assert_no_jobs();
        node.start();
        node.await_record(&id, json!({"phase": "running", "attempt": 2}));
    }
}

#[test]
fn a_shutdown_amid_many_starts_loses_no_job() {
    let mut node = Node::new("");
    node.write("job.sub", "executable = /bin/sleep\narguments = 300\nqueue 40");
    node.run(&format!("jobpen submit --file job.sub && kill {}", node.describe()["pid"])).exits(0);
    node.exited();
    node.assert_no_jobs();
    node.configure("START = false");
    node.start();
    let records = node.list("--all");
    assert_eq!(records.len(), 40);
    for record in records {
        assert!(record["phase"] == "pending" || record["stop"]["cause"] == "shutdown", "{record}");
    }
}

#[test]
fn hup_reloads_and_keeps_the_old_configuration_if_the_new_is_bad() {
    let mut node = Node::new("NUM_CPUS = 1");
    let (first, second) = (node.launch(OBEDIENT), node.submit(OBEDIENT));
    node.configure("NUM_CPUS = 2\nSUSPEND = (");
    node.agent().signal(libc::SIGHUP);
    node.agent().expect_err("the old configuration stays");
    assert_has(&node.describe(), json!({"cpus": 1.0, "jobs": {"pending": 1}}));
    node.reload("NUM_CPUS = 2");
    node.reaches(&second, "running");
    node.reload("NUM_CPUS = 1");
    assert_has(&node.describe(), json!({"cpus_free": 0.0, "jobs": {"running": 2}}));
    assert_eq!(node.story(&first), "submitted started");
}

#[test]
fn usr2_leaves_jobs_running_and_no_signal_is_passed_on() {
    let mut node = Node::new("");
    let id = node.launch("unruly checkpoint job 300 0");
    let before = node.show(&id);
    for signal in [libc::SIGUSR1, libc::SIGHUP, libc::SIGUSR2] {
        kill(-node.agent().pid(), signal);
    }
    node.exited();
    node.start();
    let same = json!({"phase": "running", "main_pid": before["main_pid"], "keeper_pid": before["keeper_pid"]});
    assert_has(&node.show(&id), same);
    assert_eq!((node.story(&id), node.output(&id)), ("submitted started".into(), "ready\n".into()));
}

#[test]
fn a_log_that_nobody_reads_stops_nothing() {
    let mut node = Node::stopped(crate::support::Sandbox::new(), "");
    node.start_by("mkfifo log; exec 3<>log; echo ' is ready on ' >&2; exec jobpen agent 2>&3");
    node.run("dd if=/dev/zero of=log bs=1k count=4096 oflag=nonblock").exits(1);
    crate::support::wait_until("the socket", || node.runtime().join("agent.sock").exists());
    node.ok(&format!("wait {}", node.submit("true")));
}

#[test]
fn those_who_wait_hear_of_a_job_that_a_shutdown_ends() {
    let mut node = Node::new("");
    let id = node.launch(OBEDIENT);
    let mut waiting = [(); 200].map(|()| crate::wire::Wire::to_agent(&node));
    for wire in &mut waiting {
        wire.call("Show", json!({"job": id}));
        wire.ask("Wait", json!({"job": id}), false);
    }
    node.stop(libc::SIGTERM);
    for wire in &mut waiting {
        assert_eq!(wire.receive()["parameters"]["job"]["outcome"], "vacated");
    }
}
