//! Tests `top` in tmux, `metrics` with promtool, and the status line on a terminal. The ignored
//! tests need those two tools in PATH.

#[path = "../support/mod.rs"]
pub mod support;

mod metrics;
mod progress;
mod tmux;
mod top;

use serde_json::json;
use support::{Process, Sandbox, wait_until};

/// A command that ignores SIGTERM, and creates the file `marker` once it does.
fn ignoring_term(marker: &str) -> String {
    format!("sh -c 'trap \"\" TERM; : > {marker}; exec sleep 600'")
}

#[track_caller]
fn await_file(sandbox: &Sandbox, name: &str) {
    wait_until(name, || sandbox.path(name).exists());
}

#[track_caller]
fn start_agent(sandbox: &Sandbox, cpus: u32) -> Process {
    std::fs::write(sandbox.config(), format!("NUM_CPUS = {cpus}\nMEMORY = 1000000\n")).unwrap();
    let agent = sandbox.spawn("exec jobpen agent");
    wait_until("the agent", || sandbox.jobpen("node").status.success());
    agent
}

/// Kills every job too.
#[track_caller]
fn stop_agent(sandbox: &Sandbox, mut agent: Process) {
    sandbox.jobpen("kill --all").exits(0);
    agent.signal(libc::SIGTERM);
    assert!(agent.wait().success());
}

#[track_caller]
fn submit(sandbox: &Sandbox, arguments: &str, phase: &str) {
    let id = sandbox.jobpen(&format!("submit {arguments}")).exits(0).out;
    sandbox.await_record(id.trim(), json!({"phase": phase}));
}

#[track_caller]
fn start_run(sandbox: &Sandbox, id: &str, arguments: &str) -> Process {
    let run = sandbox.spawn(&format!("exec jobpen run {arguments}"));
    sandbox.await_record(id, json!({"phase": "running"}));
    run
}
