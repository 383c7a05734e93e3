//! What jobpen adds to starting a job, and to running one.

use std::process::{Child, Command};

use crate::agent::Agent;
use crate::rig::{self, Target, compare, direct, jobpen, medians, millis, succeed};
use crate::support::{Sandbox, wait_until};

pub fn start() {
    let sandbox = Sandbox::new();
    let mut ours = direct(&sandbox, jobpen(), &["run", "--", "/bin/true"]);
    let mut theirs = direct(&sandbox, "/usr/bin/timeout", &["10", "/bin/true"]);
    let mut with_options = direct(&sandbox, jobpen(), &["run", "--time-limit", "10", "/bin/true"]);
    let time = |command: &mut Command| millis(|| assert!(command.status().unwrap().success()));
    let [ours, with_options, theirs] =
        medians(2001, || [time(&mut ours), time(&mut with_options), time(&mut theirs)]);
    compare("run -- /bin/true, nested", ours, "ms", ("timeout", theirs), Target::AtMost(1.5));
    compare("the same with --time-limit 10", with_options, "ms", ("timeout", theirs), Target::None);
}

pub fn rate() {
    const JOBS: usize = 2000;
    let sandbox = Sandbox::new();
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

/// The time of a loop of forks inside a job, beside its time with no jobpen on the machine.
pub fn watching() {
    const ROUNDS: usize = 15;
    let (sandbox, forker) = (Sandbox::new(), rig::build("forker"));
    let forker = forker.to_str().unwrap();
    for (kind, arguments) in
        [("fork and exec", &["500", "/bin/true"][..]), ("bare fork", &["2000"])]
    {
        let job = [&[forker], arguments].concat();
        let millis = |text: String| text.trim().parse::<f64>().unwrap() / 1e3;
        let alone = || millis(rig::output(&mut direct(&sandbox, forker, arguments)));
        let in_run = |others: usize| {
            let sleeper =
                |_| direct(&sandbox, jobpen(), &["run", "-q", "sleep", "60"]).spawn().unwrap();
            let sleepers: Vec<Child> = (0..others).map(sleeper).collect();
            wait_until("the others run", || sandbox.jobs.threads().len() == others);
            let took = millis(rig::output(direct(&sandbox, jobpen(), &["run"]).args(&job)));
            succeed(&mut direct(&sandbox, jobpen(), &["kill", "--all"]));
            sleepers.into_iter().for_each(|mut sleeper| drop(sleeper.wait()));
            took
        };
        let in_agent = |others: usize| {
            let mut agent = Agent::start(&sandbox, "NUM_CPUS = 1000");
            let sleepers = agent.submit(&["sleep", "60"], others);
            agent.await_running(&sleepers);
            let ids = agent.submit_to("took", &job, 1);
            agent.await_success(&ids);
            millis(sandbox.read("took"))
        };
        let [alone, figures @ ..] =
            medians(ROUNDS, || [alone(), in_run(0), in_run(20), in_agent(100)]);
        for (setting, ours) in
            ["run", "run, 20 other runs", "agent, 100 other jobs"].into_iter().zip(figures)
        {
            compare(
                &format!("{kind} loop, {setting}"),
                ours,
                "ms",
                ("unwatched", alone),
                Target::AtMost(1.03),
            );
        }
    }
}
