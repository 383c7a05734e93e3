//! Looks after the agent and the node's watcher, and kills the sandbox's processes.

use std::fs;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use fastrand::Rng;
use nix::sys::signal::{SIGKILL, kill};
use nix::unistd::{Pid, geteuid};

use crate::support::devices::make_boards;
use crate::support::{Process, proc_status};
use crate::world::{World, nap, pick};
use crate::{disks, hooks};

const POLICY: &str = "
POLLING_INTERVAL = 0.1
SUSPEND = Hot =?= true && Tender =?= true
PREEMPT = Evict =?= true && Tender =?= true
RANK = Urgent =?= true
MaxJobRetirementTime = 0.1
";
/// Parts of the errors that the faults of this test cause.
const EXPECTED_ERRORS: [&str; 3] = ["old configuration", "disk is full", "admits no more jobs"];
/// The same for an agent whose files have been deleted.
const ERRORS_OF_DELETION: [&str; 3] =
    ["and is restored with", "cannot be restored", "No such file"];
/// From here on the agent is left alive, so that a leak of descriptors can show.
const LAST_AGENT: f64 = 0.75;

pub struct Killer<'a> {
    world: &'a World,
    /// The lines that declare the devices.
    boards: String,
    /// The lines that name the hooks.
    hooks: String,
    agent: Option<Process>,
    /// Whether the present agent has had files deleted.
    has_deleted: bool,
    watcher: Option<Process>,
}

impl<'a> Killer<'a> {
    pub fn new(world: &'a World) -> Self {
        let (boards, hooks) = (make_boards(&world.sandbox), hooks::make(&world.sandbox));
        let mut killer =
            Self { world, boards, hooks, agent: None, has_deleted: false, watcher: None };
        killer.start();
        killer
    }

    fn configure(&self, more: &str) {
        let sandbox = &self.world.sandbox;
        let execute = format!("EXECUTE = {}", sandbox.execute().display());
        sandbox.write("draft.conf", format!("{execute}{POLICY}{}{more}\n", self.boards));
        fs::rename(sandbox.path("draft.conf"), sandbox.config()).unwrap();
    }

    fn start(&mut self) {
        self.configure("NUM_CPUS = 12");
        self.agent
            .insert(self.world.sandbox.spawn("exec jobpen agent"))
            .expect_err(" is ready on ");
    }

    fn agent(&self) -> &Process {
        self.agent.as_ref().unwrap()
    }

    fn stop(&mut self, signal: i32) {
        self.world.agents_stopped.fetch_add(1, Relaxed);
        self.agent().signal(signal);
        let output = self.world.finish(self.agent.take().unwrap());
        let mut expected = EXPECTED_ERRORS.to_vec();
        if std::mem::take(&mut self.has_deleted) {
            expected.extend(ERRORS_OF_DELETION);
        }
        let is_error =
            |line: &&str| line.contains(" ERROR ") && !expected.iter().any(|it| line.contains(it));
        let errors = output.err.lines().filter(is_error).map(|line| format!("the agent: {line}"));
        self.world.books.lock().unwrap().faults.extend(errors);
        match signal {
            libc::SIGKILL => output.dies_of(signal),
            _ => output.exits(0),
        };
    }

    pub fn shut_down(&mut self) {
        self.stop(libc::SIGTERM);
        if self.watcher.is_some() {
            self.toggle_watcher();
        }
        if geteuid().is_root() {
            // This one replaces the socket that the killed ones left, and removes it.
            let last = self.start_watcher();
            last.signal(libc::SIGTERM);
            self.world.finish(last).exits(0);
        }
    }

    fn start_watcher(&self) -> Process {
        let mut watcher = self.world.sandbox.spawn("exec jobpen watcher");
        watcher.expect_err("watching for the runs");
        watcher
    }

    /// Runs so have the node's watcher for about half of the time. Only root can start it.
    fn toggle_watcher(&mut self) {
        if let Some(watcher) = self.watcher.take() {
            watcher.signal(libc::SIGKILL);
            self.world.finish(watcher).dies_of(libc::SIGKILL);
            self.world.count("watchers killed");
        } else {
            self.watcher = Some(self.start_watcher());
        }
    }

    /// Counted after a job and a look at the node, which open what then stays open.
    pub fn idle_descriptors(&self) -> usize {
        let script = "jobpen node && jobpen wait $(jobpen submit --name probe true)";
        self.world.sandbox.run(script).exits(0);
        let count = |_| {
            std::thread::sleep(Duration::from_millis(20));
            fs::read_dir(format!("/proc/{}/fd", self.agent().pid())).unwrap().count()
        };
        // The agent opens a few more while it waits for crashes, and that is most of the time.
        let mut counts: Vec<usize> = (0..25).map(count).collect();
        counts.sort_unstable();
        counts[counts.len() - 3]
    }

    /// Only processes in the sandbox's own cgroup are considered.
    fn processes(&self) -> Vec<i32> {
        let procs = fs::read_to_string(self.world.sandbox.callers.0.join("cgroup.procs")).unwrap();
        procs.lines().map(|pid| pid.parse().unwrap()).collect()
    }

    fn kill_one(&self, rng: &mut Rng, name: &str, what: &str) {
        let mut pids = self.processes();
        rng.shuffle(&mut pids);
        self.kill_first(pids, name, what);
    }

    fn kill_first(&self, pids: Vec<i32>, name: &str, what: &str) {
        let is_victim = |pid: &i32| {
            *pid != self.agent().pid() && proc_status(*pid, "Name").is_some_and(|it| it == name)
        };
        if let Some(pid) = pids.into_iter().find(is_victim) {
            self.world.books.lock().unwrap().killed.insert(pid);
            if kill(Pid::from_raw(pid), SIGKILL).is_ok() {
                self.world.count(what);
            }
        }
    }

    /// Most of what can go wrong with a keeper does so in its first milliseconds.
    fn kill_a_newborn(&self, rng: &mut Rng) {
        let cgroups = || self.world.sandbox.jobs.children();
        let (before, began) = (cgroups(), Instant::now());
        while cgroups().iter().all(|it| before.contains(it)) && began.elapsed().as_millis() < 100 {
            std::thread::sleep(Duration::from_micros(rng.u64(..200)));
        }
        let mut pids = self.processes();
        pids.sort_unstable_by_key(|pid| -pid);
        self.kill_first(pids, "jobpen-keeper", "keepers killed");
    }

    fn restart(&mut self, rng: &mut Rng) {
        let (signal, what) = match rng.u8(..12) {
            0 => (libc::SIGTERM, "agents given TERM"),
            1 => (libc::SIGQUIT, "agents given QUIT"),
            2 | 3 => (libc::SIGUSR2, "agents given USR2"),
            _ => (libc::SIGKILL, "agents killed"),
        };
        self.world.count(what);
        self.stop(signal);
        nap(rng, 100);
        if rng.u8(..4) == 0 {
            // This one dies while it takes over.
            self.configure("NUM_CPUS = 12");
            let brief = self.world.sandbox.spawn("exec jobpen agent");
            nap(rng, 60);
            brief.signal(libc::SIGKILL);
            self.world.finish(brief).dies_of(libc::SIGKILL);
            self.world.count("agents killed");
        }
        self.world.agents_stopped.fetch_add(1, Relaxed);
        self.start();
    }

    pub fn strike(&mut self, rng: &mut Rng) {
        nap(rng, 300);
        match rng.u8(..21) {
            0 | 1 if self.world.progress() < LAST_AGENT => self.restart(rng),
            2 => self.kill_one(rng, "jobpen-nursery", "nurseries killed"),
            3 | 4 => {
                let (count, offline) = (rng.u8(4..20), pick(rng, &["", "a", "c"]));
                let hooks = pick(rng, &["", &self.hooks]);
                let cpus = format!(
                    "{hooks}NUM_CPUS = {count}\nOFFLINE_MACHINE_RESOURCE_Boards = {offline}"
                );
                self.configure(if rng.u8(..4) == 0 { "START = (" } else { &cpus });
                self.agent().signal(libc::SIGHUP);
                self.world.count("reloads");
            }
            5..9 => self.kill_one(rng, "jobpen", "clients and fronts killed"),
            9..12 => self.kill_a_newborn(rng),
            18 => disks::fill(self.world, rng, |rng| {
                self.kill_one(rng, "jobpen-keeper", "keepers killed")
            }),
            19 => {
                self.has_deleted = true;
                disks::delete(self.world, rng);
            }
            20 => self.world.sandbox.write(hooks::FAIL, ""),
            16 | 17 if geteuid().is_root() => self.toggle_watcher(),
            _ => self.kill_one(rng, "jobpen-keeper", "keepers killed"),
        }
    }
}
