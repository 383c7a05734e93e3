//! The watcher that several `run`s share. Only root is sure to have process events.

use libc::{SIGCONT, SIGKILL, SIGSTOP, SIGTERM, SIGTSTP};
use serde_json::{Value, json};

use crate::await_stop;
use crate::support::{Process, Sandbox, assert_has, is_alive, kill, proc_status, wait_for};

/// Starts a job that runs each line that it is sent, and says `done` after it.
pub fn start(sandbox: &Sandbox, name: &str) -> Process {
    start_after(sandbox, ":", name)
}

pub fn start_after(sandbox: &Sandbox, preparation: &str, name: &str) -> Process {
    let script = r#"echo ready; while read line; do eval "$line"; echo done; done"#;
    let run = format!("{preparation}; exec jobpen run -q --name {name} sh -c '{script}'");
    let mut run = sandbox.spawn(&run);
    run.expect("ready\n");
    run
}

pub fn execute(run: &mut Process, line: &str) {
    run.send(&format!("{line}\n"));
    run.expect("done\n");
}

pub fn end(sandbox: &Sandbox, mut run: Process, name: &str) -> Value {
    run.send("exit 0\n");
    run.finish().exits(0);
    sandbox.show(name)
}

fn watchers(sandbox: &Sandbox) -> Vec<i32> {
    let is_watcher = |pid: &i32| proc_status(*pid, "Name").as_deref() == Some("jobpen-watcher");
    sandbox.callers.threads().into_iter().filter(is_watcher).collect()
}

/// How many of the sandbox's sockets receive process events.
pub fn listeners(sandbox: &Sandbox) -> usize {
    let table = std::fs::read_to_string("/proc/net/netlink").unwrap();
    let rows = table.lines().map(|row| row.split_whitespace().collect::<Vec<_>>());
    let connectors = rows.filter(|row| row[1] == libc::NETLINK_CONNECTOR.to_string());
    let descriptors = |pid| std::fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten();
    let open = sandbox.cgroup.threads().into_iter().flat_map(descriptors).flatten();
    let open: Vec<_> = open.filter_map(|fd| std::fs::read_link(fd.path()).ok()).collect();
    connectors.filter(|row| open.contains(&format!("socket:[{}]", row[9]).into())).count()
}

pub fn crashes(count: usize) -> Value {
    let crash = json!({"command": "dying", "signal": "SIGSEGV"});
    json!({"crash_coverage": "full", "crashes": vec![crash; count]})
}

#[test]
#[ignore = "needs root"]
fn many_runs_are_one_listener_and_each_gets_its_own_crashes() {
    let sandbox = Sandbox::new();
    let mut first = start(&sandbox, "first");
    execute(&mut first, "dying crash");
    assert_eq!((listeners(&sandbox), watchers(&sandbox)), (1, vec![]));
    let mut runs: Vec<_> = (1..=12).map(|n| start(&sandbox, &format!("job{n}"))).collect();
    assert_eq!((listeners(&sandbox), watchers(&sandbox).len()), (1, 1));
    execute(&mut first, "dying crash");
    // The run that subscribed ends first.
    assert_has(&end(&sandbox, first, "first"), crashes(2));
    for (count, run) in (1..).zip(&mut runs) {
        execute(run, &"dying crash; ".repeat(count));
        sandbox.run("dying crash; exit 0").exits(0);
    }
    for (count, run) in (1..).zip(runs) {
        assert_has(&end(&sandbox, run, &format!("job{count}")), crashes(count));
    }
    assert_eq!(watchers(&sandbox), [0; 0], "the last run waits for it");
}

#[test]
#[ignore = "needs root"]
fn runs_that_come_and_go_at_once_miss_nothing() {
    let sandbox = Sandbox::new();
    let run = "jobpen run -q --report {}.json sh -c 'dying crash; exit 0'";
    sandbox.run(&format!("seq 120 | xargs -P 3 -I {{}} {run}")).exits(0);
    for number in 1..=120 {
        let report = serde_json::from_str(&sandbox.read(&format!("{number}.json"))).unwrap();
        assert_has(&report, crashes(1));
    }
}

#[test]
#[ignore = "needs root"]
fn what_happens_to_one_run_costs_the_others_nothing() {
    let sandbox = Sandbox::new();
    let [first, mut stopped, mut last] = ["a", "b", "c"].map(|name| start(&sandbox, name));
    kill(-first.pid(), SIGKILL);
    first.finish();
    kill(watchers(&sandbox)[0], SIGTERM);
    stopped.signal(SIGSTOP);
    await_stop(stopped.pid());
    execute(&mut stopped, "dying crash; for i in $(seq 300); do /bin/false; done; dying crash");
    execute(&mut last, "dying crash");
    assert_has(&end(&sandbox, last, "c"), crashes(1));
    stopped.signal(SIGCONT);
    let record = end(&sandbox, stopped, "b");
    assert_has(&record, crashes(2));
    assert_eq!(record["failures_omitted"], 292);
}

#[test]
#[ignore = "needs root"]
fn after_the_watcher_dies_coverage_is_partial_and_watching_goes_on() {
    let sandbox = Sandbox::new();
    let mut runs = ["a", "b"].map(|name| (start(&sandbox, name), name));
    let watcher = watchers(&sandbox)[0];
    kill(watcher, SIGKILL);
    for (_, name) in &runs {
        sandbox.await_record(name, json!({"crash_coverage": "partial", "phase": "running"}));
    }
    wait_for("its end", || (!is_alive(watcher)).then_some(()));
    runs.iter_mut().for_each(|(run, _)| execute(run, "dying crash"));
    for (run, name) in runs {
        let found = json!({"crash_coverage": "partial", "crashes": [{"command": "dying"}]});
        assert_has(&end(&sandbox, run, name), found);
    }
}

#[test]
#[ignore = "needs root"]
fn a_run_that_is_stopped_holds_up_no_other() {
    for signal in [SIGSTOP, SIGTSTP] {
        let sandbox = Sandbox::new();
        let first = start(&sandbox, "a");
        first.signal(signal);
        await_stop(first.pid());
        sandbox.jobpen("run --name b sh -c 'dying crash; exit 0'").exits(0);
        assert_has(&sandbox.show("b"), crashes(1));
        first.signal(SIGCONT);
        assert_has(&end(&sandbox, first, "a"), crashes(0));
    }
}

#[test]
#[ignore = "needs root"]
fn a_run_inside_a_job_shares_nothing_with_one_outside() {
    let sandbox = Sandbox::new();
    let mut outer = start(&sandbox, "outer");
    let inner = |name| format!("jobpen run -q --name {name} sh -c \"dying crash; sleep 0.2\"");
    execute(&mut outer, &format!("{} & {}; wait", inner("a"), inner("b")));
    assert_eq!(watchers(&sandbox), [0; 0]);
    ["a", "b"].iter().for_each(|name| assert_has(&sandbox.show(name), crashes(1)));
    let record = end(&sandbox, outer, "outer");
    assert_has(&record, crashes(2));
    assert_has(&record, json!({"leftovers": [], "failures": []}));
}

#[test]
#[ignore = "needs root"]
fn nor_does_one_that_has_left_for_the_outer_runs_cgroup() {
    let sandbox = Sandbox::new();
    let mut outer = start(&sandbox, "outer");
    let leave = format!("echo 0 > {}/cgroup.procs", sandbox.callers.0.display());
    let inner = "jobpen run -q --name inner sh -c \"dying crash; exit 0\"";
    execute(&mut outer, &format!("({leave}; exec {inner})"));
    assert_has(&sandbox.show("inner"), crashes(1));
    assert_has(&end(&sandbox, outer, "outer"), crashes(1));
}

#[test]
#[ignore = "needs root"]
fn runs_in_cgroup_namespaces_of_their_own_share_nothing() {
    let sandbox = Sandbox::new();
    // With `nsdelegate`, which systemd sets, the parent must be inside the namespace.
    let run = format!("unshare -C jobpen run -q --cgroup-parent {}", sandbox.callers.0.display());
    let runs = ["a", "b"].map(|name| {
        let job = "sh -c 'echo ready; read line; dying crash; exit 0'";
        let mut run = sandbox.spawn(&format!("exec {run} --name {name} {job}"));
        run.expect("ready\n");
        (run, name)
    });
    assert_eq!((listeners(&sandbox), watchers(&sandbox)), (2, vec![]));
    runs.into_iter().for_each(|(run, name)| assert_has(&end(&sandbox, run, name), crashes(1)));
}

#[test]
#[ignore = "needs root"]
fn a_run_that_gets_no_answer_listens_for_itself() {
    let sandbox = Sandbox::new();
    let runs = ["a", "b"].map(|name| (start(&sandbox, name), name));
    let watcher = watchers(&sandbox)[0];
    kill(watcher, SIGSTOP);
    await_stop(watcher);
    let late = start(&sandbox, "late");
    kill(watcher, SIGCONT);
    assert_eq!(listeners(&sandbox), 2);
    for (mut run, name) in runs.into_iter().chain([(late, "late")]) {
        execute(&mut run, "dying crash");
        assert_has(&end(&sandbox, run, name), crashes(1));
    }
}
