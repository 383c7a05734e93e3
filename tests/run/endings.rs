//! Every unruly job, ended in every way, leaves nothing behind.

use libc::{SIGINT, SIGKILL, SIGSEGV, SIGTERM};
use serde_json::json;

use crate::support::{Output, Process, Sandbox, assert_has, kill, pid};
use crate::{CTRL_C, OneJob, RUN, for_each};

const MODES: &str = "double-fork daemon hopper storm ignore-term self-stop threads checkpoint \
                     ticker crash-child";

#[derive(Debug, Clone, Copy)]
struct Case {
    mode: &'static str,
    /// Whether the main process is a shell that starts the mode and then obeys its input.
    is_wrapped: bool,
}

fn wrapped() -> impl Iterator<Item = Case> {
    MODES.split(' ').map(|mode| Case { mode, is_wrapped: true })
}

/// Also each mode whose first process stays, as the main process.
fn all() -> impl Iterator<Item = Case> {
    let stays = |case: &Case| !matches!(case.mode, "daemon" | "crash-child");
    wrapped().chain(wrapped().filter(stays).map(|case| Case { is_wrapped: false, ..case }))
}

impl Case {
    fn is_deaf(self) -> bool {
        self.mode == "ignore-term"
    }

    fn script(self, options: &str) -> String {
        let grace = if self.is_deaf() { "100ms" } else { "1h" };
        let mut job = format!("unruly {} marker 300 50", self.mode);
        if self.is_wrapped {
            job = format!("sh -c '{job} & read order; $order $$'");
        }
        format!("exec {RUN} --grace {grace} {options} {job}")
    }

    fn start(self, sandbox: &Sandbox) -> Process {
        let mut run = sandbox.spawn(&self.script(""));
        run.expect("ready");
        run
    }

    /// What ends the main process when the job is vacated.
    fn fatal_signal(self) -> i32 {
        if self.is_deaf() && !self.is_wrapped { SIGKILL } else { SIGTERM }
    }

    fn assert_had_grace(self, sandbox: &Sandbox, output: &Output, cause: &str) {
        if self.mode == "crash-child" && cause == "main-exited" {
            // Nothing of it outlives the wrapper for long.
            return;
        }
        let stop = json!({"cause": cause, "signals": ["SIGTERM"], "escalated": self.is_deaf()});
        assert_has(&sandbox.report(), json!({"stop": stop}));
        let last_word = match self.mode {
            "checkpoint" => "saved",
            "self-stop" => "handled",
            _ => return,
        };
        assert!(output.out.contains(last_word), "{output:#?}");
    }
}

/// By the time that `run` has returned, all must be gone.
fn finish(sandbox: &Sandbox, mut run: Process) -> Output {
    run.wait();
    sandbox.assert_no_jobs();
    assert!(sandbox.sockets().is_empty());
    run.finish()
}

#[test]
fn the_main_process_exits() {
    for_each(wrapped(), |case| {
        let sandbox = Sandbox::new();
        let mut run = case.start(&sandbox);
        run.send("true\n");
        case.assert_had_grace(&sandbox, &finish(&sandbox, run).exits(0), "main-exited");
        assert_has(&sandbox.report(), json!({"outcome": "exited", "exit_code": 0}));
    });
}

#[test]
fn the_main_process_segfaults() {
    for_each(wrapped(), |case| {
        let sandbox = Sandbox::new();
        let mut run = case.start(&sandbox);
        run.send("exec dying crash\n");
        case.assert_had_grace(&sandbox, &finish(&sandbox, run).dies_of(SIGSEGV), "main-exited");
        assert_has(&sandbox.report(), json!({"outcome": "signaled", "signal": "SIGSEGV"}));
    });
}

#[test]
fn ctrl_c_at_a_terminal() {
    // A main process that ignores Ctrl-C goes on, as it would without jobpen.
    for_each(all().filter(|case| case.is_wrapped || !case.is_deaf()), |case| {
        let sandbox = Sandbox::new();
        let mut run = sandbox.terminal(&case.script(""));
        run.expect("ready");
        sandbox.await_phase("running");
        run.send(CTRL_C);
        let output = finish(&sandbox, run).dies_of(SIGINT);
        assert_has(&sandbox.report(), json!({"outcome": "signaled", "signal": "SIGINT"}));
        // In these two, Ctrl-C itself reaches every process.
        if case.is_wrapped || !matches!(case.mode, "double-fork" | "threads") {
            case.assert_had_grace(&sandbox, &output, "main-exited");
        }
    });
}

#[test]
fn term_to_run() {
    for_each(all(), |case| {
        let sandbox = Sandbox::new();
        let run = case.start(&sandbox);
        run.signal(SIGTERM);
        let output = finish(&sandbox, run).dies_of(case.fatal_signal());
        case.assert_had_grace(&sandbox, &output, "caller");
        assert_has(&sandbox.report(), json!({"outcome": "vacated"}));
    });
}

fn kill_the_caller(target: fn(i32) -> i32) {
    for_each(all(), |case| {
        let sandbox = Sandbox::new();
        let mut run = case.start(&sandbox);
        kill(target(run.pid()), SIGKILL);
        assert!(run.output_ends_within(*crate::support::PATIENCE));
        case.assert_had_grace(&sandbox, &run.finish().dies_of(SIGKILL), "caller");
        sandbox.assert_no_jobs();
    });
}

#[test]
fn kill_to_run() {
    kill_the_caller(|run| run);
}

#[test]
fn kill_to_the_process_group_of_run() {
    kill_the_caller(|run| -run);
}

#[test]
fn kill_to_the_process_group_at_a_terminal() {
    for_each(all(), |case| {
        let sandbox = Sandbox::new();
        let mut run = sandbox.terminal(&case.script(""));
        run.expect("ready");
        kill(-run.pid(), SIGKILL);
        run.finish().dies_of(SIGKILL);
        // The main process is in that group too.
        assert_has(&sandbox.await_phase("finished"), json!({"exit_code": null}));
        sandbox.assert_no_jobs();
    });
}

#[test]
fn kill_to_the_keeper() {
    for_each(all(), |case| {
        let sandbox = Sandbox::new();
        let run = case.start(&sandbox);
        kill(pid(&sandbox.await_phase("running")["keeper_pid"]), SIGKILL);
        let output = finish(&sandbox, run).dies_of(case.fatal_signal());
        case.assert_had_grace(&sandbox, &output, "keeper-died");
    });
}

#[test]
fn the_vacate_command() {
    for_each(all(), |case| {
        let sandbox = Sandbox::new();
        let run = case.start(&sandbox);
        sandbox.jobpen("vacate job").exits(0).says_nothing();
        let output = finish(&sandbox, run).dies_of(case.fatal_signal());
        case.assert_had_grace(&sandbox, &output, "operator");
    });
}

#[test]
fn the_kill_command() {
    for_each(all(), |case| {
        let sandbox = Sandbox::new();
        let run = case.start(&sandbox);
        sandbox.jobpen("kill job").exits(0).says_nothing();
        sandbox.assert_no_jobs();
        finish(&sandbox, run).dies_of(SIGKILL).says("the job was killed");
        let stop = json!({"cause": "operator", "signals": [], "escalated": true});
        assert_has(&sandbox.report(), json!({"outcome": "killed", "stop": stop}));
    });
}

#[test]
fn a_time_limit() {
    for_each(all(), |case| {
        // On a busy machine the limit may pass before the job is set up.
        for limit in [1, 4, 16, 40] {
            let sandbox = Sandbox::new();
            let run = sandbox.spawn(&case.script(&format!("--time-limit {limit}")));
            let output = finish(&sandbox, run).exits(124).says("time limit");
            if output.out.contains("ready") {
                case.assert_had_grace(&sandbox, &output, "time-limit");
                return assert_has(&sandbox.report(), json!({"outcome": "timed-out"}));
            }
        }
        panic!("the job never got ready");
    });
}

#[test]
fn without_jobpen_these_jobs_survive_their_main_process() {
    for_each(wrapped().filter(|case| case.mode != "crash-child"), |Case { mode, .. }| {
        let sandbox = Sandbox::new();
        let mut shell = sandbox.spawn(&format!("unruly {mode} marker 300 50 & read order"));
        shell.expect("ready");
        shell.signal(SIGTERM);
        shell.wait();
        assert!(!shell.output_ends_within(std::time::Duration::from_millis(300)));
        sandbox.abandon();
    });
}
