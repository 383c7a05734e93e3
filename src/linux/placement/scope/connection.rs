//! One connection to a systemd manager.
//!
//! zbus's own `Connection` is not used. It starts a thread, which `jobpen run` cannot have as it
//! forks afterwards, and it rejects the sender that systemd names on its private socket.

use std::io;
use std::path::Path;

use nix::errno::Errno;
use nix::unistd::geteuid;
use serde::Serialize;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use zbus::Message;
use zbus::zvariant::{DynamicType, OwnedObjectPath};

use super::message::IncomingMessage;
use crate::error::{Context, Error, ErrorKind};
use crate::job::plain;

const SYSTEMD: &str = "org.freedesktop.systemd1";
const MANAGER: &str = "org.freedesktop.systemd1.Manager";
const BUS: &str = "org.freedesktop.DBus";
/// What the bus answers for a peer that disconnected before it replied.
const NO_REPLY: &str = "org.freedesktop.DBus.Error.NoReply";
const MAX_AUTH_LINE: u64 = 256;

#[derive(Debug)]
pub enum BusError {
    /// Worth another try, as this is what a `daemon-reexec` looks like.
    Disconnected,
    /// An error reply, with its D-Bus error name.
    Refused {
        name: String,
        message: String,
    },
    Failed(Error),
}

impl From<BusError> for Error {
    fn from(error: BusError) -> Self {
        match error {
            BusError::Disconnected => Self::new("systemd closed the connection"),
            BusError::Refused { message, .. } => {
                Self::new(format_args!("systemd refused: {}", plain(message)))
            }
            BusError::Failed(error) => error,
        }
    }
}

impl From<zbus::Error> for BusError {
    fn from(error: zbus::Error) -> Self {
        Self::Failed(Error::new(format_args!("a message to or from systemd is malformed: {error}")))
    }
}

impl From<io::Error> for BusError {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::*;
        match (error.kind(), error.raw_os_error().map(Errno::from_raw)) {
            (ConnectionRefused | ConnectionReset | BrokenPipe | UnexpectedEof | WouldBlock, _) => {
                Self::Disconnected
            }
            (_, Some(errno)) => Self::Failed(Error::of(ErrorKind::Os(errno), errno.desc())),
            (_, None) => Self::Failed(Error::new(error)),
        }
    }
}

pub struct BusConnection(BufReader<UnixStream>);

impl BusConnection {
    /// Connects to the manager's private socket, where it sends every signal with no subscription.
    pub async fn direct(socket: &Path) -> Result<Self, BusError> {
        match Self::authenticate(socket).await.map_err(BusError::from) {
            Err(BusError::Failed(cause)) => Err(cause)
                .context(|| format!("cannot reach systemd at {}", plain(socket.display())))
                .map_err(BusError::Failed),
            other => other,
        }
    }

    /// Connects to a message bus, and subscribes to the ends of systemd's jobs.
    pub async fn through_bus(socket: &Path) -> Result<Self, BusError> {
        let mut connection = Self::authenticate(socket).await?;
        let to_bus = |method| {
            Message::method_call("/org/freedesktop/DBus", method)?.destination(BUS)?.interface(BUS)
        };
        connection.exchange(to_bus("Hello")?.build(&())?).await?;
        let rule = format!("type=signal,sender={SYSTEMD},interface={MANAGER},member=JobRemoved");
        connection.exchange(to_bus("AddMatch")?.build(&rule)?).await?;
        Ok(connection)
    }

    async fn authenticate(socket: &Path) -> io::Result<Self> {
        let mut stream = BufReader::new(UnixStream::connect(socket).await?);
        let uid: String = geteuid().to_string().bytes().map(|b| format!("{b:02x}")).collect();
        stream.write_all(format!("\0AUTH EXTERNAL {uid}\r\nBEGIN\r\n").as_bytes()).await?;
        let mut answer = Vec::new();
        (&mut stream).take(MAX_AUTH_LINE).read_until(b'\n', &mut answer).await?;
        match &answer[..] {
            [] => Err(io::ErrorKind::UnexpectedEof.into()),
            [b'O', b'K', b' ', ..] => Ok(Self(stream)),
            _ => Err(io::ErrorKind::PermissionDenied.into()),
        }
    }

    /// Calls a method of the manager.
    pub async fn call(
        &mut self,
        method: &str,
        arguments: &(impl Serialize + DynamicType),
    ) -> Result<IncomingMessage, BusError> {
        let call = Message::method_call("/org/freedesktop/systemd1", method)?;
        let call = call.destination(SYSTEMD)?.interface(MANAGER)?.build(arguments)?;
        self.exchange(call).await
    }

    /// Waits for the end of a systemd job that the last call queued. Gives its result, such as
    /// `done`.
    pub async fn job_result(&mut self, job: &OwnedObjectPath) -> Result<String, BusError> {
        loop {
            let message = IncomingMessage::read(&mut self.0).await??;
            if message.member.as_deref() == Some("JobRemoved") {
                let (_id, path, _unit, result): (u32, OwnedObjectPath, String, String) =
                    message.body()?;
                if path == *job {
                    return Ok(result);
                }
            }
        }
    }

    async fn exchange(&mut self, call: Message) -> Result<IncomingMessage, BusError> {
        self.0.write_all(call.data()).await?;
        let serial = call.primary_header().serial_num().get();
        let reply = loop {
            let message = IncomingMessage::read(&mut self.0).await??;
            if message.reply_serial == Some(serial) {
                break message;
            }
        };
        match reply.error_name.as_deref() {
            None => Ok(reply),
            Some(NO_REPLY) => Err(BusError::Disconnected),
            Some(name) => {
                // An error need not have a message.
                let message = reply.body().unwrap_or_else(|_| name.to_owned());
                Err(BusError::Refused { name: name.to_owned(), message })
            }
        }
    }
}
