//! How much watching for crashes slows a job that does nothing but fork.

use std::process::Child;
use std::time::Duration;

use crate::agent::Agent;
use crate::rig::{self, NodeWatcher, Target, compare, direct, jobpen, median};
use crate::support::{Sandbox, kill, wait_until};

/// Unless `JOBPEN_WATCHING_ROUNDS` says otherwise.
const ROUNDS: usize = 21;
/// Each time that a setting has been set up, the loop is timed this often.
const TRIALS: usize = 3;
const OTHERS: usize = 100;
/// Runs that each subscribe to process events, as they share no cgroup and the node has no watcher.
const OTHER_LISTENERS: usize = 20;

/// The kernel clears up after processes and cgroups for a while, which would be timed too.
fn settle() {
    std::thread::sleep(Duration::from_millis(100));
}

fn trials(mut trial: impl FnMut() -> String) -> f64 {
    settle();
    median((0..TRIALS).map(|_| trial().trim().parse::<f64>().unwrap() / 1e3).collect())
}

/// Where the other runs start.
#[derive(Clone, Copy, PartialEq)]
enum StartedIn {
    OneCgroup,
    /// As under a scheduler.
    ACgroupEach,
}

fn in_run(sandbox: &Sandbox, job: &[&str], others: usize, started_in: StartedIn) -> f64 {
    let mut slots = Vec::new();
    let start = |number: usize| {
        let mut sleeper = direct(sandbox, jobpen(), &[]);
        if started_in == StartedIn::ACgroupEach {
            let slot = sandbox.cgroup.create(&format!("slot-{number}"));
            sleeper = direct(sandbox, "sh", &["-c", r#"echo 0 >"$0"/cgroup.procs; exec "$@""#]);
            sleeper.args([&slot.0, &jobpen()]);
            slots.push(slot);
        }
        let sleeper = sleeper.args(["run", "-q", "sleep", "60"]).spawn().unwrap();
        wait_until("it runs", || sandbox.jobs.threads().len() > number);
        sleeper
    };
    let sleepers: Vec<Child> = (0..others).map(start).collect();
    let took = trials(|| rig::output(direct(sandbox, jobpen(), &["run"]).args(job)));
    for mut sleeper in sleepers {
        kill(sleeper.id().cast_signed(), libc::SIGTERM);
        sleeper.wait().unwrap();
    }
    for slot in slots {
        wait_until("its keeper has gone", || !slot.is_populated());
        slot.remove().unwrap();
    }
    took
}

fn with_node_watcher(sandbox: &Sandbox, job: &[&str]) -> f64 {
    let _watcher = NodeWatcher::start(sandbox);
    in_run(sandbox, job, OTHERS, StartedIn::ACgroupEach)
}

fn in_agent(sandbox: &Sandbox, job: &[&str]) -> f64 {
    let mut agent = Agent::start(sandbox, "NUM_CPUS = 1000");
    let sleepers = agent.submit(&["sleep", "60"], OTHERS);
    agent.await_running(&sleepers);
    trials(|| {
        let ids = agent.submit_to("took", job, 1);
        agent.await_success(&ids);
        sandbox.read("took")
    })
}

pub fn watching() {
    let (sandbox, forker) = (Sandbox::like_a_node(), rig::build("forker"));
    let forker = forker.to_str().unwrap();
    let rounds = std::env::var("JOBPEN_WATCHING_ROUNDS").map_or(ROUNDS, |n| n.parse().unwrap());
    for (kind, arguments) in [("fork and exec", &["120", "/bin/true"][..]), ("bare fork", &["400"])]
    {
        let job = [&[forker], arguments].concat();
        // In a network namespace the kernel refuses process events, and all else is the same.
        let mut refused = direct(&sandbox, "unshare", &["--net"]);
        refused.arg(jobpen()).args(["run", "-q"]).args(&job);
        let mut unwatched = || trials(|| rig::output(&mut refused));
        let settings: [(String, &dyn Fn() -> f64, Target); 5] = [
            (
                "run".into(),
                &|| in_run(&sandbox, &job, 0, StartedIn::OneCgroup),
                Target::AtMost(1.03),
            ),
            (
                format!("run, {OTHERS} other runs"),
                &|| in_run(&sandbox, &job, OTHERS, StartedIn::OneCgroup),
                Target::AtMost(1.03),
            ),
            (
                format!("node's watcher, {OTHERS} runs"),
                &|| with_node_watcher(&sandbox, &job),
                Target::AtMost(1.03),
            ),
            (
                format!("agent, {OTHERS} other jobs"),
                &|| in_agent(&sandbox, &job),
                Target::AtMost(1.03),
            ),
            (
                format!("run, {OTHER_LISTENERS} other listeners"),
                &|| in_run(&sandbox, &job, OTHER_LISTENERS, StartedIn::ACgroupEach),
                Target::None,
            ),
        ];
        for (setting, watched, target) in settings {
            // The machine's speed drifts by more than the target, so each is compared with the unwatched
            // loops just before and after it.
            let mut before = unwatched();
            let round = |_| {
                let (ours, after) = (watched(), unwatched());
                let beside = (std::mem::replace(&mut before, after) + after) / 2.0;
                (ours / beside, beside)
            };
            let (ratios, besides) = (0..rounds).map(round).unzip();
            let (ratio, beside) = (median(ratios), median(besides));
            compare(
                &format!("{kind} loop, {setting}"),
                ratio * beside,
                "ms",
                ("unwatched", beside),
                target,
            );
        }
    }
}
