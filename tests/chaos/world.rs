//! What the actors share.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::books::Books;
use crate::support::mounts::Mount;
use crate::support::{Cgroup, Output, Process, Sandbox, poll, wait_until};
use crate::{disks, files};

pub struct World {
    /// First, so that they are unmounted before the sandbox is removed.
    pub disks: Vec<Mount>,
    pub sandbox: Sandbox,
    /// Holds the cgroups that strays go to.
    pub elsewhere: Cgroup,
    pub agents_stopped: AtomicU64,
    pub books: Mutex<Books>,
    tally: Mutex<BTreeMap<String, u64>>,
    names: AtomicU64,
    jobs: AtomicU64,
    most_jobs: Option<u64>,
    began: Instant,
    duration: Option<Duration>,
    has_failed: AtomicBool,
}

impl World {
    pub fn new(most_jobs: Option<u64>, duration: Option<Duration>) -> Self {
        let sandbox = Sandbox::new();
        sandbox.write("ran", "");
        sandbox.write("clashes", "");
        sandbox.write("input", &*files::INPUT);
        Self {
            disks: disks::mount(&sandbox),
            elsewhere: sandbox.cgroup.create("elsewhere"),
            agents_stopped: AtomicU64::new(0),
            sandbox,
            books: Mutex::default(),
            tally: Mutex::default(),
            names: AtomicU64::new(0),
            jobs: AtomicU64::new(0),
            most_jobs,
            began: Instant::now(),
            duration,
            has_failed: AtomicBool::new(false),
        }
    }

    /// From 0 to 1, by jobs or by time.
    pub fn progress(&self) -> f64 {
        let by_jobs = self.most_jobs.map(|most| self.jobs.load(Relaxed) as f64 / most as f64);
        let by_time = self.duration.map(|all| self.began.elapsed().div_duration_f64(all));
        by_jobs.into_iter().chain(by_time).fold(0.0, f64::max)
    }

    /// Until the run is over, or any actor has failed.
    pub fn repeat(&self, mut step: impl FnMut()) {
        struct Alarm<'a>(&'a AtomicBool);
        impl Drop for Alarm<'_> {
            fn drop(&mut self) {
                self.0.fetch_or(std::thread::panicking(), Relaxed);
            }
        }
        let _alarm = Alarm(&self.has_failed);
        while self.progress() < 1.0 && !self.has_failed.load(Relaxed) {
            step();
        }
    }

    pub fn new_name(&self) -> String {
        format!("job-{}", self.names.fetch_add(1, Relaxed))
    }

    /// A job that was refused, as the agent was down, does not count.
    pub fn note_job(&self) {
        self.jobs.fetch_add(1, Relaxed);
    }

    pub fn count(&self, what: &str) {
        *self.tally.lock().unwrap().entry(what.into()).or_default() += 1;
    }

    pub fn figures(&self) -> String {
        let tally = self.tally.lock().unwrap();
        let lines = tally.iter().map(|(what, count)| format!("\n{count:>7} {what}"));
        let (jobs, seconds) = (self.jobs.load(Relaxed), self.began.elapsed().as_secs());
        format!("{jobs} jobs in {seconds} s{}", lines.collect::<String>())
    }

    /// A command may fail or be killed, but it may neither hang nor crash.
    #[track_caller]
    pub fn finish(&self, mut process: Process) -> Output {
        if !process.output_ends_within(*crate::support::PATIENCE) {
            println!("a command hangs, with these jobs:\n{}", self.sandbox.jobpen("list").out);
        }
        let output = process.finish();
        assert!(!output.err.contains("panicked"), "{output:#?}");
        self.count("commands");
        output
    }

    #[track_caller]
    pub fn jobpen(&self, arguments: &str) -> Output {
        self.finish(self.sandbox.spawn(&format!("exec jobpen {arguments}")))
    }

    /// Gives the ids that were printed.
    #[track_caller]
    pub fn submit_file(&self, file: &str) -> Vec<String> {
        let output = self.jobpen(&format!("submit --file - <<'END'\n{file}END"));
        output.out.lines().map(String::from).collect()
    }

    /// Repeats a command until it works, or finds that its job is not there.
    #[track_caller]
    pub fn insist(&self, arguments: &str) -> Output {
        let mut last = None;
        let is_done = |it: &Output| it.status.success() || it.err.contains("you have no job named");
        let done = poll(|| is_done(last.insert(self.jobpen(arguments))).then_some(()));
        assert!(done.is_some(), "{last:#?}");
        last.unwrap()
    }

    pub fn records(&self, options: &str) -> Vec<Value> {
        serde_json::from_str(&self.insist(&format!("list --json {options}")).out).unwrap()
    }

    #[track_caller]
    pub fn assert_nothing_is_left(&self) {
        let sandbox = &self.sandbox;
        for cgroup in sandbox.jobs.children() {
            let spools =
                sandbox.run(&format!("grep -rlw {cgroup} $JOBPEN_RUNTIME_DIR | xargs -r cat"));
            println!("{cgroup} is left, with this spool:\n{}", spools.out);
        }
        sandbox.assert_no_jobs();
        let node = self.insist("node --json").json();
        let boards = node["resources"]["Boards"]["devices"].as_array().unwrap();
        assert!(boards.iter().all(|board| board["jobs"] == json!([])), "{node}");
        assert_eq!(node["cpus_free"], node["cpus"], "{node}");
        let execute = sandbox.execute().display().to_string();
        let find = &format!(
            "find $TMPDIR {execute} -mindepth 1; find $JOBPEN_RUNTIME_DIR/jobs -name '*.s*'"
        );
        poll(|| sandbox.run(find).out.is_empty().then_some(()));
        sandbox.run(find).exits(0).prints("");
        let is_keeper = |id| {
            crate::support::proc_status(id, "Name").is_some_and(|name| name == "jobpen-keeper")
        };
        wait_until("keepers to exit", || !sandbox.callers.threads().into_iter().any(is_keeper));
    }
}

pub fn nap(rng: &mut fastrand::Rng, most_millis: u64) {
    std::thread::sleep(Duration::from_micros(rng.u64(..most_millis * 1000)));
}

pub fn pick<'a>(rng: &mut fastrand::Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}
