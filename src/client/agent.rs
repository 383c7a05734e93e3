//! Varlink calls to the agent. They block, so that a command needs no runtime.

use std::io::{self, BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::geteuid;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::agent::api::{self, Fault, INTERFACE, MAX_MESSAGE};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::job::{JobId, Record, Size, Span, accepting_newer_words, plain, privacy};
use crate::linux::dirs::{self, AgentDirs};
use crate::linux::socket_files;
use crate::store::history::StoredJobs;

/// How long the calls that wait for nothing may take.
const QUERY_TIMEOUT: Span = Span::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error("the agent is down: it went away before it answered")]
    Gone,
    #[error("the agent is of an earlier release, and has no method {0}; restart it")]
    NoSuchMethod(String),
    #[error("{0}")]
    InvalidParameter(String),
    #[error("{1}")]
    Fault(Fault, String),
}

impl From<CallError> for Error {
    fn from(error: CallError) -> Self {
        match error {
            CallError::Gone => Self::of(ErrorKind::Disconnected, error),
            CallError::Fault(Fault::NoSuchJob, _) => Self::of(ErrorKind::NoSuchJob, error),
            CallError::Fault(Fault::Refused, _) => Self::of(ErrorKind::Refused, error),
            CallError::Fault(..) | CallError::NoSuchMethod(_) | CallError::InvalidParameter(_) => {
                Self::new(error)
            }
        }
    }
}

fn unreadable(error: serde_json::Error) -> CallError {
    CallError::Fault(Fault::Failed, format!("cannot read the agent's answer: {error}"))
}

#[derive(Serialize)]
struct VarlinkCall<T> {
    method: String,
    parameters: T,
    more: bool,
}

#[derive(Deserialize)]
struct VarlinkReply<'a> {
    error: Option<String>,
    #[serde(borrow)]
    parameters: Option<&'a RawValue>,
    #[serde(default)]
    continues: bool,
}

/// What a look for the caller's agent has found.
#[derive(Default)]
pub struct AgentSearch {
    /// The caller's own agent, or else the system's.
    pub agent: Option<AgentClient>,
    /// Set if an agent does not listen, and has failed or may have left unfinished jobs.
    pub down: Option<Error>,
    /// Whether an agent that does not listen has a history.
    pub has_closed_history: bool,
}

fn down(AgentDirs { runtime, .. }: &AgentDirs) -> Error {
    let cause = format!(
        "the agent is down, so some of its jobs may be out of reach: no agent is listening in {}",
        plain(runtime.display())
    );
    Error::new(cause).with_cure("start it with `systemctl start jobpen` or `jobpen agent`")
}

impl AgentSearch {
    pub fn run() -> Result<Self> {
        let mut search = Self::default();
        for place in dirs::of_agents() {
            search.agent = AgentClient::at(&place.runtime)?;
            if search.agent.is_some() {
                break;
            }
            // The next agent must not stand in for this one, as it has other jobs with the same ids.
            if place.runtime.join(dirs::AGENT_HAS_JOBS).exists() {
                search.down = Some(down(&place));
                break;
            }
            // A boot empties the runtime directory.
            match place.state.as_deref().map(StoredJobs::of) {
                Some(StoredJobs::MaybeUnfinished) => {
                    search.down = search.down.or(Some(down(&place)))
                }
                Some(StoredJobs::AllFinished) => search.has_closed_history = true,
                Some(StoredJobs::NoHistory) | None => {}
            }
        }
        Ok(search)
    }
}

pub struct AgentClient(BufReader<UnixStream>);

impl AsFd for AgentClient {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.get_ref().as_fd()
    }
}

impl AgentClient {
    pub fn require() -> Result<Self> {
        let none = || {
            let runtime = dirs::of_agents().next().map(|place| place.runtime).unwrap_or_default();
            Error::new(format!("no agent is listening in {}", plain(runtime.display()))).with_cure(
                "start one with `systemctl start jobpen` or `jobpen agent`, or use `jobpen run`, \
                 which needs none",
            )
        };
        let AgentSearch { agent, down, .. } = AgentSearch::run()?;
        agent.ok_or_else(|| down.unwrap_or_else(none))
    }

    pub(super) fn at(runtime: &Path) -> Result<Option<Self>> {
        let socket = runtime.join(dirs::AGENT_SOCKET);
        match socket_files::with_socket_path(&socket, |path| UnixStream::connect(path)) {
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

    /// Root may be calling a user's own agent, which could say anything. Paths are opened with the
    /// rights of the record's owner, so they count only if that agent could have those rights.
    pub(super) fn show(&mut self, id: JobId) -> Result<Record, CallError> {
        let record: Record = self.call("Show", api::OnJob::of(id))?;
        let has_rights = || {
            let agent = getsockopt(self, sockopt::PeerCredentials);
            agent.is_ok_and(|agent| [0, record.uid].contains(&agent.uid()))
        };
        Ok(if !geteuid().is_root() || has_rights() { record } else { privacy::for_others(record) })
    }

    /// With `more`, read replies with [`Self::next`] until it says that none follow.
    pub fn send(
        &mut self,
        method: &str,
        parameters: impl Serialize,
        more: bool,
    ) -> Result<(), CallError> {
        let call = VarlinkCall { method: format!("{INTERFACE}.{method}"), parameters, more };
        let mut message = serde_json::to_vec(&call).map_err(|error| {
            CallError::Fault(Fault::Failed, format!("cannot write the request: {error}"))
        })?;
        if message.len() as u64 > MAX_MESSAGE.0 {
            let size = Size(message.len() as u64);
            let why = format!(
                "the request takes {size}, and the most is {MAX_MESSAGE}; submit less at once"
            );
            return Err(CallError::Fault(Fault::LimitExceeded, why));
        }
        message.push(0);
        let timeout = ["Show", "List", "ListSetAside", "Node", "ShowSpec", "Usage"]
            .contains(&method)
            .then_some(QUERY_TIMEOUT.duration());
        self.0.get_ref().set_read_timeout(timeout).map_err(|_| CallError::Gone)?;
        // An agent that refuses the connection sends its reason and closes it. The write then
        // fails, but the reason can still be read.
        self.0.get_mut().write_all(&message).or(Ok(()))
    }

    /// Whether a reply has begun to arrive, or the agent has gone.
    pub fn has_reply(&self) -> bool {
        let mut socket = [PollFd::new(self.as_fd(), PollFlags::POLLIN)];
        !self.0.buffer().is_empty() || poll(&mut socket, PollTimeout::ZERO) != Ok(0)
    }

    /// The first field of the next reply, and whether more replies follow.
    pub fn next<T: DeserializeOwned>(&mut self) -> Result<(T, bool), CallError> {
        // A newer agent may add fields after the first.
        self.receive(|json| Ok(serde_json::from_str::<ReplyFields<T>>(json)?.value))
    }

    /// As [`Self::next`], with all of the reply's fields.
    pub fn next_whole<T: DeserializeOwned>(&mut self) -> Result<(T, bool), CallError> {
        self.receive(|json| serde_json::from_str(json))
    }

    fn receive<T>(
        &mut self,
        read: impl FnOnce(&str) -> serde_json::Result<T>,
    ) -> Result<(T, bool), CallError> {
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
            if error == "org.varlink.service.MethodNotFound" {
                return Err(CallError::NoSuchMethod(parameters["method"].to_string()));
            }
            let name = error.rsplit_once('.').map_or(&*error, |(_, name)| name);
            let fault = Fault::deserialize(json!(name)).map_err(unreadable)?;
            let message = parameters["message"].as_str().map(str::to_owned);
            let message =
                message.unwrap_or_else(|| format!("the agent answered {error} {parameters}"));
            return Err(match error.as_str() {
                "org.varlink.service.InvalidParameter" => CallError::InvalidParameter(message),
                _ => CallError::Fault(fault, message),
            });
        }
        Ok((accepting_newer_words(|| read(parameters)).map_err(unreadable)?, reply.continues))
    }
}

#[derive(Deserialize)]
struct ReplyFields<T> {
    #[serde(rename = "job", alias = "jobs", alias = "ids", alias = "first_id")]
    #[serde(alias = "events", alias = "node", alias = "result")]
    value: T,
}
