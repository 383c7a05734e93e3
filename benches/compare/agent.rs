//! An agent in a sandbox, driven through its socket.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::process::{Child, Stdio};

use serde_json::{Value, json};

use crate::support::{self, Sandbox, wait_for, wait_until};

pub struct Agent<'a> {
    pub sandbox: &'a Sandbox,
    process: Child,
    socket: BufReader<UnixStream>,
}

impl<'a> Agent<'a> {
    pub fn start(sandbox: &'a Sandbox, configuration: &str) -> Self {
        std::fs::write(sandbox.config(), configuration).unwrap();
        let log = std::fs::File::create(sandbox.path("agent.log")).unwrap();
        let mut command = sandbox.command(sandbox.user);
        let process =
            command.args(["jobpen", "agent"]).stdin(Stdio::null()).stderr(log).spawn().unwrap();
        let socket = wait_for("the agent", || {
            UnixStream::connect(sandbox.runtime().join("agent.sock")).ok()
        });
        Self { sandbox, process, socket: BufReader::new(socket) }
    }

    pub fn pid(&self) -> i32 {
        self.process.id().cast_signed()
    }

    pub fn call(&mut self, method: &str, parameters: Value) -> Value {
        let call = json!({"method": format!("io.jobpen.Agent.{method}"), "parameters": parameters});
        self.socket.get_mut().write_all(format!("{call}\0").as_bytes()).unwrap();
        let mut reply = Vec::new();
        self.socket.read_until(0, &mut reply).unwrap();
        let mut reply: Value = serde_json::from_slice(reply.strip_suffix(b"\0").unwrap()).unwrap();
        assert!(reply["error"].is_null(), "{method}: {reply}");
        reply["parameters"].take()
    }

    pub fn on(&mut self, method: &str, job: &Value) -> Value {
        self.call(method, json!({"job": job}))["job"].take()
    }

    /// Submits `count` jobs in one call, and gives their ids.
    pub fn submit_to(&mut self, output: &str, command: &[&str], count: usize) -> Vec<Value> {
        let directory = self.sandbox.path("");
        let job = json!({"command": command, "directory": directory, "output": output, "error": "/dev/null"});
        let mut reply = self.call("Submit", json!({"jobs": vec![job; count]}));
        std::mem::take(reply["ids"].as_array_mut().unwrap())
    }

    pub fn submit(&mut self, command: &[&str], count: usize) -> Vec<Value> {
        self.submit_to("/dev/null", command, count)
    }

    pub fn await_running(&mut self, jobs: &[Value]) {
        for job in jobs.iter().rev() {
            wait_until("a job runs", || self.on("Show", job)["phase"] == "running");
        }
    }

    /// Waits for jobs, which must all succeed.
    pub fn await_success(&mut self, jobs: &[Value]) {
        // The last ends about last, so the others are then quick to look up.
        for job in jobs.iter().rev() {
            assert_eq!(self.on("Wait", job)["exit_code"], 0);
        }
    }
}

impl Drop for Agent<'_> {
    fn drop(&mut self) {
        support::kill(self.pid(), libc::SIGQUIT);
        self.process.wait().unwrap();
    }
}
