//! What jobpen adds to starting a job.

use std::process::Command;

use crate::agent::Agent;
use crate::rig::{NodeWatcher, Target, compare, direct, jobpen, medians, millis};
use crate::support::Sandbox;

pub fn start() {
    let sandbox = Sandbox::like_a_node();
    let words = ["run", "--time-limit", "10s", "--", "/bin/true"];
    let mut ours = direct(&sandbox, jobpen(), &words);
    let mut theirs = direct(&sandbox, "/usr/bin/timeout", &["10", "/bin/true"]);
    let time = |command: &mut Command| millis(|| assert!(command.status().unwrap().success()));
    let watched = Sandbox::like_a_node();
    let _watcher = NodeWatcher::start(&watched);
    let mut with_watcher = direct(&watched, jobpen(), &words);
    let [ours, with_watcher, theirs] =
        medians(2001, || [&mut ours, &mut with_watcher, &mut theirs].map(time));
    let (timeout, target) = (("timeout", theirs), Target::AtMost(3.0));
    compare("run --time-limit 10s -- /bin/true, nested", ours, "ms", timeout, target);
    compare("with the node's watcher", with_watcher, "ms", timeout, target);
}

pub fn rate() {
    const JOBS: usize = 2000;
    let sandbox = Sandbox::like_a_node();
    let mut bare = direct(&sandbox, "/bin/true", &[]);
    let rate = |millis: f64| JOBS as f64 / millis * 1e3;
    for (slots, configuration) in [("a slot a core", ""), ("16 slots", "NUM_CPUS = 16")] {
        let mut agent = Agent::start(&sandbox, configuration);
        let mut through = |batch: usize| {
            let mut jobs = Vec::new();
            let took = millis(|| {
                jobs.extend((0..JOBS / batch).flat_map(|_| agent.submit(&["/bin/true"], batch)));
                agent.await_success(&jobs[JOBS - 16..]);
            });
            agent.await_success(&jobs);
            rate(took)
        };
        let [theirs, together, singly] = medians(3, || {
            let spawned =
                millis(|| (0..JOBS).for_each(|_| assert!(bare.status().unwrap().success())));
            [rate(spawned), through(JOBS), through(1)]
        });
        for (how, ours) in [("one call", together), ("a call each", singly)] {
            let what = format!("trivial jobs, {slots}, {how}");
            compare(&what, ours, "jobs/s", ("a spawn loop", theirs), Target::AtLeast(0.35));
        }
    }
}
