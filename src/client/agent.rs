//! Varlink calls to the agent. They block, so that a command needs no runtime.

use std::io::{self, BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::agent::api::{Fault, INTERFACE, MAX_MESSAGE};
use crate::error::{Context, Error, ErrorKind, Result, fail};
use crate::job::{Size, Span, plain};
use crate::linux::dirs;

/// How long the calls that wait for nothing may take.
const QUERY_TIMEOUT: Span = Span::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error("the agent went away before it answered")]
    Gone,
    #[error("{1}")]
    Fault(Fault, String),
}

impl From<CallError> for Error {
    fn from(error: CallError) -> Self {
        match error {
            CallError::Gone => Self::of(ErrorKind::Disconnected, error),
            CallError::Fault(..) => Self::new(error),
        }
    }
}

fn unreadable(error: serde_json::Error) -> CallError {
    CallError::Fault(Fault::Failed, format!("cannot read the agent's answer: {error}"))
}

#[derive(Deserialize)]
struct VarlinkReply<'a> {
    error: Option<String>,
    #[serde(borrow)]
    parameters: Option<&'a RawValue>,
    #[serde(default)]
    continues: bool,
}

pub struct AgentClient(BufReader<UnixStream>);

impl AgentClient {
    /// The caller's own agent, or else the system's. `None` if neither is running.
    pub fn find() -> Result<Option<Self>> {
        dirs::of_agents().find_map(|runtime| Self::at(&runtime).transpose()).transpose()
    }

    pub fn require() -> Result<Self> {
        match Self::find()? {
            Some(client) => Ok(client),
            None => fail!(
                "no agent is listening in {}; start one with `systemctl start jobpen` or `jobpen \
                 agent`, or use `jobpen run`, which needs none",
                plain(dirs::of_agents().next().unwrap_or_default().display())
            ),
        }
    }

    fn at(runtime: &Path) -> Result<Option<Self>> {
        let socket = runtime.join(dirs::AGENT_SOCKET);
        match dirs::with_socket_path(&socket, |path| UnixStream::connect(path)) {
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused
                ) =>
            {
                Ok(None)
            }
            stream => {
                let stream =
                    stream.context(|| format!("cannot reach {}", plain(socket.display())))?;
                Ok(Some(Self(BufReader::new(stream))))
            }
        }
    }

    /// Calls `method`, and gives the reply's one field.
    pub fn call<T: DeserializeOwned>(
        &mut self,
        method: &str,
        parameters: impl Serialize,
    ) -> Result<T, CallError> {
        self.send(method, parameters, false)?;
        self.next().map(|(value, _)| value)
    }

    /// With `more`, read replies with [`Self::next`] until it says that none follow.
    pub fn send(
        &mut self,
        method: &str,
        parameters: impl Serialize,
        more: bool,
    ) -> Result<(), CallError> {
        let call = json!({"method": format!("{INTERFACE}.{method}"), "parameters": parameters, "more": more});
        let mut message = call.to_string().into_bytes();
        if message.len() as u64 > MAX_MESSAGE.0 {
            let size = Size(message.len() as u64);
            let why = format!(
                "the request takes {size}, and the most is {MAX_MESSAGE}; submit less at once"
            );
            return Err(CallError::Fault(Fault::LimitExceeded, why));
        }
        message.push(0);
        let timeout =
            ["Show", "List", "Node"].contains(&method).then_some(QUERY_TIMEOUT.duration());
        self.0.get_ref().set_read_timeout(timeout).map_err(|_| CallError::Gone)?;
        // An agent that refuses the connection sends its reason and closes it. The write then
        // fails, but the reason can still be read.
        self.0.get_mut().write_all(&message).or(Ok(()))
    }

    pub fn next<T: DeserializeOwned>(&mut self) -> Result<(T, bool), CallError> {
        let mut message = Vec::new();
        match self.0.read_until(0, &mut message) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                // A late answer must not be taken for the next call's.
                self.0.get_ref().shutdown(Shutdown::Both).map_err(|_| CallError::Gone)?;
                let why =
                    format!("the agent did not answer within {QUERY_TIMEOUT}; is it stopped?");
                return Err(CallError::Fault(Fault::Failed, why));
            }
            Ok(_) if message.pop() == Some(0) => {}
            _ => return Err(CallError::Gone),
        }
        let reply: VarlinkReply = serde_json::from_slice(&message).map_err(unreadable)?;
        let parameters = reply.parameters.map_or("{}", RawValue::get);
        if let Some(error) = reply.error {
            let parameters: Value = serde_json::from_str(parameters).map_err(unreadable)?;
            let fault =
                error.rsplit('.').next().and_then(|name| Fault::deserialize(json!(name)).ok());
            let message = parameters["message"].as_str().map(str::to_owned);
            return Err(CallError::Fault(
                fault.unwrap_or(Fault::Failed),
                message.unwrap_or_else(|| format!("the agent answered {error} {parameters}")),
            ));
        }
        // A newer agent may add fields after the first.
        let fields: ReplyFields = serde_json::from_str(parameters).map_err(unreadable)?;
        let value = serde_json::from_str(fields.value.get()).map_err(unreadable)?;
        Ok((value, reply.continues))
    }
}

#[derive(Deserialize)]
struct ReplyFields<'a> {
    #[serde(borrow, rename = "job", alias = "jobs", alias = "ids", alias = "first_id")]
    #[serde(alias = "events", alias = "node")]
    value: &'a RawValue,
}
