//! What jobpen adds to starting a job.

use std::process::Command;

use crate::agent::Agent;
use crate::rig::{NodeWatcher, Target, compare, direct, jobpen, medians, millis};
use crate::support::Sandbox;

pub fn start() {
    let sandbox = Sandbox::like_a_node();
    let mut ours = direct(&sandbox, jobpen(), &["run", "--", "/bin/true"]);
    let mut theirs = direct(&sandbox, "/usr/bin/timeout", &["10", "/bin/true"]);
    let mut with_options = direct(&sandbox, jobpen(), &["run", "--time-limit", "10", "/bin/true"]);
    let time = |command: &mut Command| millis(|| assert!(command.status().unwrap().success()));
    let watched = Sandbox::like_a_node();
    let _watcher = NodeWatcher::start(&watched);
    let mut as_guest = direct(&watched, jobpen(), &["run", "--", "/bin/true"]);
    let [ours, as_guest, with_options, theirs] =
        medians(2001, || [&mut ours, &mut as_guest, &mut with_options, &mut theirs].map(time));
    compare("run -- /bin/true, nested", ours, "ms", ("timeout", theirs), Target::AtMost(1.5));
    compare("the same with --time-limit 10", with_options, "ms", ("timeout", theirs), Target::None);
    compare("with the node's watcher", as_guest, "ms", ("timeout", theirs), Target::AtMost(1.5));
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
