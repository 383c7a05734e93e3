//! A raw connection, to the agent or to a keeper.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

use serde_json::{Value, json};

use crate::node::Node;
use crate::support::PATIENCE;

pub struct Wire {
    stream: BufReader<UnixStream>,
    /// What ends a message.
    end: u8,
}

impl Wire {
    pub fn new(stream: UnixStream, end: u8) -> Self {
        stream.set_read_timeout(Some(*PATIENCE)).unwrap();
        stream.set_write_timeout(Some(*PATIENCE)).unwrap();
        Self { stream: BufReader::new(stream), end }
    }

    pub fn to_agent(node: &Node) -> Self {
        Self::new(UnixStream::connect(node.runtime().join("agent.sock")).unwrap(), 0)
    }

    pub fn to_keeper(spool: &Path) -> Self {
        Self::new(UnixStream::connect(spool.with_extension("sock")).unwrap(), b'\n')
    }

    pub fn stream(&mut self) -> &mut UnixStream {
        self.stream.get_mut()
    }

    /// A peer that hangs up on us may have said why, so a failure is left for the next read.
    pub fn write(&mut self, bytes: &[u8]) -> bool {
        self.stream().write_all(bytes).is_ok()
    }

    pub fn send(&mut self, message: impl ToString) -> bool {
        self.write(&[message.to_string().as_bytes(), &[self.end]].concat())
    }

    /// `None` once the peer has hung up.
    #[track_caller]
    pub fn try_receive(&mut self) -> Option<Value> {
        let mut message = Vec::new();
        match self.stream.read_until(self.end, &mut message) {
            Err(error) if error.kind() == std::io::ErrorKind::ConnectionReset => return None,
            read => read.unwrap(),
        };
        message.pop_if(|last| *last == self.end)?;
        Some(serde_json::from_slice(&message).unwrap())
    }

    #[track_caller]
    pub fn receive(&mut self) -> Value {
        self.try_receive().expect("the peer hung up")
    }

    pub fn ask(&mut self, method: &str, parameters: Value, more: bool) {
        let method =
            if method.contains('.') { method } else { &format!("io.jobpen.Agent.{method}") };
        self.send(json!({"method": method, "parameters": parameters, "more": more}));
    }

    /// The parameters of a reply that is no error.
    #[track_caller]
    pub fn call(&mut self, method: &str, parameters: Value) -> Value {
        self.ask(method, parameters, false);
        let mut reply = self.receive();
        assert_eq!(reply["error"], Value::Null, "{reply}");
        reply["parameters"].take()
    }

    /// The last part of the next reply's error, and its parameters.
    #[track_caller]
    pub fn error(&mut self) -> String {
        let reply = self.receive();
        let name = reply["error"].as_str().unwrap_or_else(|| panic!("no error: {reply}"));
        format!("{} {}", name.rsplit('.').next().unwrap(), reply["parameters"])
    }

    #[track_caller]
    pub fn refusal(&mut self, method: &str, parameters: Value) -> String {
        self.ask(method, parameters, false);
        self.error()
    }
}

/// A job for `Submit`, which writes no files.
pub fn job(command: &[&str]) -> Value {
    let environment = ["PATH=/usr/bin:/bin"];
    json!({"command": command, "environment": environment, "directory": "/", "output": "/dev/null", "error": "/dev/null"})
}
