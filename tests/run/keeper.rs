//! The keeper: that it sleeps while idle, what its death does, and its socket.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use libc::{SIGKILL, SIGSTOP, SIGTERM};
use serde_json::json;

use crate::support::{
    Cgroup, Process, Sandbox, assert_has, at_each_step, is_alive, kill, pid, proc_status,
    wait_until,
};
use crate::{OneJob, await_stop, for_each, kinds};

fn keeper(sandbox: &Sandbox) -> i32 {
    pid(&sandbox.show("job")["keeper_pid"])
}

#[test]
fn an_idle_keeper_never_wakes() {
    let cases = [
        ("witness w", "show"),
        ("--time-limit 1h --cpu-time 1d witness w", "show"),
        ("--time-limit 1h witness w", "suspend"),
        ("--grace 1h sh -c 'witness w; :'", "vacate"),
        ("--on-main-exit wait unruly daemon x 300", "show"),
    ];
    for_each(cases, |(arguments, command)| {
        let sandbox = Sandbox::new();
        let _run = sandbox.start(arguments);
        sandbox.jobpen(&format!("{command} job")).exits(0);
        let keeper = keeper(&sandbox);
        let switches = || {
            ["voluntary_ctxt_switches", "nonvoluntary_ctxt_switches"]
                .map(|key| proc_status(keeper, key).unwrap())
        };
        wait_until("the keeper to sleep for 2 s on end", || {
            std::thread::sleep(Duration::from_millis(200));
            let before = switches();
            std::thread::sleep(Duration::from_secs(2));
            switches() == before
        });
        sandbox.jobpen("kill job").exits(0);
    });
}

#[test]
fn a_new_keeper_keeps_the_deadline_and_repeats_no_signal() {
    let sandbox = Sandbox::new();
    let mut run = sandbox.start("--signal 40 --grace 1h witness w 64");
    sandbox.jobpen("vacate job").exits(0);
    let deadline = || sandbox.show("job")["deadline"].as_str().unwrap().parse::<jiff::Timestamp>();
    let before = deadline().unwrap();
    run.expect("got 40");
    for _ in 0..3 {
        let old = keeper(&sandbox);
        kill(old, SIGKILL);
        wait_until("a new keeper", || keeper(&sandbox) != old);
    }
    assert!(deadline().unwrap().duration_since(before).as_secs_f64().abs() < 1.0);
    sandbox.jobpen("signal 64 job").exits(0);
    assert_eq!(run.finish().out.matches("got 40").count(), 1);
    let stop = json!({"cause": "operator", "signals": ["SIGRTMIN+6"]});
    assert_has(&sandbox.report(), json!({"exit_code": 0, "stop": stop}));
}

#[test]
fn a_suspended_job_whose_keeper_dies_still_saves_its_work() {
    let sandbox = Sandbox::new();
    let run = sandbox.start("--grace 1h unruly checkpoint x 300 50");
    sandbox.jobpen("suspend job").exits(0);
    kill(keeper(&sandbox), SIGKILL);
    run.finish().dies_of(SIGTERM).prints("ready\nsignal TERM\nsaved\n");
}

#[test]
fn a_job_that_is_suspended_at_birth_does_not_hide_its_keepers_death() {
    for_each(["sleep 300", "./script"], |command| {
        let sandbox = Sandbox::new();
        sandbox.run("echo 'exec sleep 300' >script; chmod +x script; jobpen run true").exits(0);
        // `run` refuses a frozen parent, so this is frozen while `run` waits for an id.
        let counter = format!("runs-{}/counter", sandbox.user.uid);
        let counter = std::fs::File::open(sandbox.runtime().join(counter)).unwrap();
        counter.lock().unwrap();
        let run = sandbox.spawn(&format!("exec jobpen run --name job {command}"));
        let is_waiting =
            |lock: &str| lock.contains("->") && lock.contains(&format!(" {} ", run.pid()));
        let locks = || std::fs::read_to_string("/proc/locks").unwrap();
        wait_until("it waits for an id", || locks().lines().any(is_waiting));
        sandbox.jobs.write("cgroup.freeze", "1");
        counter.unlock().unwrap();
        wait_until("its birth", || sandbox.jobs.is_populated());
        sandbox.jobpen("suspend job").exits(0);
        sandbox.jobs.write("cgroup.freeze", "0");
        Cgroup::of(&sandbox.show("job")).await_own_freeze();
        kill(keeper(&sandbox), SIGKILL);
        run.finish();
        assert_has(
            &sandbox.show("job"),
            json!({"phase": "finished", "stop": {"cause": "keeper-died"}}),
        );
        sandbox.assert_no_jobs();
    });
}

#[test]
fn a_status_that_the_keeper_never_saw_is_not_lost() {
    let sandbox = Sandbox::new();
    let mut run = sandbox.start("sh -c 'echo ready; read line; exit 7'");
    let record = sandbox.await_phase("running");
    let keeper = pid(&record["keeper_pid"]);
    kill(keeper, SIGSTOP);
    await_stop(keeper);
    run.send("\n");
    wait_until("the job to exit", || !is_alive(pid(&record["main_pid"])));
    kill(keeper, SIGKILL);
    run.finish().exits(7);
    assert_has(&sandbox.report(), json!({"outcome": "exited", "stop": null}));
}

/// Kills `run` and its keeper, so that neither can act on the other's death.
pub fn kill_both(sandbox: &Sandbox, run: &mut Process) {
    let keeper = pid(&sandbox.await_phase("running")["keeper_pid"]);
    run.signal(SIGSTOP);
    await_stop(run.pid());
    kill(keeper, SIGKILL);
    wait_until("the keeper to die", || !is_alive(keeper));
    run.signal(SIGKILL);
    run.wait();
}

#[test]
fn with_both_dead_any_job_command_has_the_job_vacated() {
    for_each(["list", "show job", "events", "vacate job", "wait r1"], |command| {
        let sandbox = Sandbox::new();
        let mut run = sandbox.start("--private-tmp --grace 1h unruly checkpoint x 300 50");
        kill_both(&sandbox, &mut run);
        assert!(sandbox.jobs.is_populated());
        sandbox.jobpen(command);
        run.finish().prints("ready\nsignal TERM\nsaved\n");
        let record = sandbox.await_phase("finished");
        assert_has(&record, json!({"stop": {"cause": "keeper-died"}, "crash_coverage": "partial"}));
        assert!(sandbox.tmp().read_dir().unwrap().next().is_none());
    });
}

#[test]
fn so_do_later_runs_even_past_a_damaged_spool() {
    let sandbox = Sandbox::new();
    sandbox.run("jobpen run true; cd $JOBPEN_RUNTIME_DIR/runs-*; echo x >r1.spool; >r1.sock");
    let mut run = sandbox.start("--grace 1h unruly checkpoint x 300 50");
    kill_both(&sandbox, &mut run);
    sandbox.run("for i in $(seq 32); do jobpen run true; done").says("damaged");
    run.finish().prints("ready\nsignal TERM\nsaved\n");
}

#[test]
fn a_job_that_ended_with_nobody_to_see_it_is_lost() {
    let sandbox = Sandbox::new();
    let mut run = sandbox.start("sh -c 'echo ready; read line; exit 0'");
    let main = pid(&sandbox.await_phase("running")["main_pid"]);
    kill_both(&sandbox, &mut run);
    run.finish();
    // Whoever inherited it may be slow to reap it, and until then its status can be learnt.
    wait_until("the process to be reaped", || proc_status(main, "State").is_none());
    sandbox.jobpen("wait job").exits(125).says("unknown");
    assert_has(&sandbox.show("job"), json!({"outcome": "lost", "exit_code": null}));
}

#[test]
fn nonsense_and_silence_on_its_socket_do_not_hold_a_keeper_up() {
    let sandbox = Sandbox::new();
    let run = sandbox.start("unruly double-fork x 300");
    let keeper = keeper(&sandbox);
    let inputs = [&b""[..], b"{\"id\":", b"\xff\0\n{}\n", &[b'['; 5000], b"{\"id\":1}\n"];
    let _peers = inputs.map(|input| {
        let mut peer = UnixStream::connect(&sandbox.sockets()[0]).unwrap();
        peer.write_all(input).map(|()| peer).unwrap()
    });
    sandbox.jobpen("vacate job").exits(0);
    run.finish().dies_of(SIGTERM);
    assert_has(&sandbox.report(), json!({"keeper_pid": keeper}));
}

#[test]
fn a_stop_or_a_death_at_any_moment_of_the_start_leaves_nothing() {
    let sandbox = Sandbox::new();
    for round in 0..60 {
        let mut run = sandbox.spawn("echo go; exec jobpen run --grace 1h sleep 300");
        run.expect("go");
        std::thread::sleep(Duration::from_micros(round * 150));
        kill(-run.pid(), if round % 2 == 0 { SIGTERM } else { SIGKILL });
        assert!(!run.finish().status.success());
    }
}

#[test]
fn a_death_before_any_system_call_of_the_keeper_leaves_nothing() {
    let cases = [("keeper", false), ("command", false), ("both", false), ("both", true)];
    for_each(cases, |(victims, is_name_taken)| {
        let sandbox = Sandbox::new();
        let mut number = 0;
        at_each_step(1, victims, |trip| {
            number += 1;
            let strangers =
                is_name_taken.then(|| sandbox.jobs.create(&format!("jobpen-r{number}")));
            strangers.iter().for_each(|cgroup| drop(cgroup.create("in-use")));
            let run = sandbox.run(&format!("exec {trip} jobpen run --private-tmp echo ran"));
            let record = sandbox.jobpen(&format!("wait --json r{number}"));
            match record.out.is_empty() {
                true => assert_eq!(run.out, "", "{record:#?}"),
                false if record.json()["outcome"] == "exited" => assert_eq!(run.out, "ran\n"),
                false => assert!(!run.status.success() && run.out.len() <= 4, "{run:#?}"),
            }
            strangers.iter().for_each(|cgroup| cgroup.remove().unwrap());
            sandbox.assert_no_jobs();
            assert_eq!(sandbox.tmp().read_dir().unwrap().count(), 0);
            assert_eq!(sandbox.sockets(), [] as [std::path::PathBuf; 0]);
            sandbox.was_tripped()
        });
    });
}

#[test]
fn a_new_keeper_may_die_before_any_of_its_system_calls_too() {
    let sandbox = Sandbox::new();
    at_each_step(1, "both", |trip| {
        // With no main process, no new keeper waits for init to reap one.
        let mut run = sandbox.start("--grace 1h --on-main-exit wait unruly daemon x 300");
        wait_until("its exit", || kinds(&sandbox.events("job")).contains(&"main-exited"));
        kill_both(&sandbox, &mut run);
        sandbox.run(&format!("exec {trip} jobpen list"));
        sandbox.jobpen("list").exits(0);
        run.finish();
        wait_until("the job to go", || sandbox.sockets().is_empty());
        sandbox.await_phase("finished");
        sandbox.assert_no_jobs();
        sandbox.run("find $JOBPEN_RUNTIME_DIR -type s").prints("");
        sandbox.was_tripped()
    });
}
