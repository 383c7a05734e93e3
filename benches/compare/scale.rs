//! Time and memory with ten times the jobs.

use std::time::Duration;

use serde_json::json;

use crate::agent::Agent;
use crate::rig::{Target, compare, direct, jobpen, medians, millis, report, succeed};
use crate::support::{self, Sandbox};

fn pss_kb(pid: i32) -> f64 {
    let text = std::fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).unwrap();
    let pss = text.lines().find_map(|line| line.strip_prefix("Pss:")?.strip_suffix("kB"));
    pss.unwrap().trim().parse().unwrap()
}

/// The nanoseconds that the threads of `pids` have run, and how often they have woken.
fn activity(pids: &[i32]) -> [f64; 2] {
    let threads =
        pids.iter().flat_map(|pid| std::fs::read_dir(format!("/proc/{pid}/task")).unwrap());
    threads.fold([0.0; 2], |[ran, woke], thread| {
        let stat = std::fs::read_to_string(thread.unwrap().path().join("schedstat")).unwrap();
        let figures: Vec<f64> = stat.split_whitespace().map(|n| n.parse().unwrap()).collect();
        [ran + figures[0], woke + figures[2]]
    })
}

fn list_millis(sandbox: &Sandbox) -> f64 {
    medians(5, || [millis(|| succeed(&mut direct(sandbox, jobpen(), &["list"])))])[0]
}

fn report_growth<const N: usize>(
    jobs: &str,
    what: [(&str, &str); N],
    few: [f64; N],
    many: [f64; N],
) {
    for (index, (what, unit)) in what.into_iter().enumerate() {
        let tenth = ("a tenth of them", few[index]);
        compare(&format!("{what}, {jobs}"), many[index], unit, tenth, Target::None);
    }
}

pub fn running() {
    let [few, many] = [100, 1000].map(|count| {
        let sandbox = Sandbox::like_a_node();
        let mut agent = Agent::start(&sandbox, "NUM_CPUS = 1000");
        let mut jobs = Vec::new();
        let start = millis(|| {
            jobs = agent.submit(&["sleep", "300"], count);
            agent.await_running(&jobs);
        });
        let records = agent.call("List", json!({}));
        let keepers: Vec<i32> = records["jobs"]
            .as_array()
            .unwrap()
            .iter()
            .map(|job| support::pid(&job["keeper_pid"]))
            .collect();
        let each = keepers.iter().copied().map(pss_kb).sum::<f64>() / count as f64;
        report(
            &format!("a keeper's memory (Pss), {count} jobs"),
            each,
            "kB",
            Target::AtMost(512.0),
        );
        if count == 1000 {
            idle(agent.pid(), &keepers);
        }
        let (memory, list) = (pss_kb(agent.pid()), list_millis(&sandbox));
        let kill = millis(|| succeed(&mut direct(&sandbox, jobpen(), &["kill", "--all"])));
        [start, list, kill, memory]
    });
    let what =
        [("start", "ms"), ("list", "ms"), ("kill --all", "ms"), ("the agent's memory", "kB")];
    report_growth("1,000 running jobs", what, few, many);
}

fn idle(agent: i32, keepers: &[i32]) {
    const WINDOW: Duration = Duration::from_secs(10);
    // The agent's helper threads end after ten idle seconds.
    std::thread::sleep(WINDOW + Duration::from_secs(2));
    let before = [activity(&[agent]), activity(keepers)];
    std::thread::sleep(WINDOW);
    let after = [activity(&[agent]), activity(keepers)];
    let share = (after[0][0] - before[0][0]) / WINDOW.as_nanos() as f64 * 100.0;
    report("an idle agent with 1,000 jobs, of a core", share, "%", Target::AtMost(0.1));
    report("its wake-ups in 10 s", after[0][1] - before[0][1], "times", Target::None);
    report(
        "its keepers' wake-ups in 10 s",
        after[1][1] - before[1][1],
        "times",
        Target::AtMost(0.0),
    );
}

pub fn pending() {
    let [few, many] = [1000, 10_000].map(|count| {
        let sandbox = Sandbox::like_a_node();
        let mut agent = Agent::start(&sandbox, "");
        agent.call("Drain", json!({}));
        let mut jobs = Vec::new();
        let submit = millis(|| jobs = agent.submit(&["/bin/true"], count));
        let (memory, list) = (pss_kb(agent.pid()), list_millis(&sandbox));
        let run = millis(|| {
            agent.call("Drain", json!({"cancel": true}));
            agent.await_success(&jobs[count - 16..]);
        });
        [submit, list, run, memory]
    });
    let what =
        [("submit", "ms"), ("list", "ms"), ("run them all", "ms"), ("the agent's memory", "kB")];
    report_growth("10,000 pending jobs", what, few, many);
}
