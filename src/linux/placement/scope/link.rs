//! One conversation with a systemd manager.
//!
//! zbus writes and reads the messages. Its `Connection` is not used, as it hangs up on the sender
//! that systemd names on its private socket.

use std::io::{self, ErrorKind};
use std::path::Path;

use nix::unistd::geteuid;
use serde::Serialize;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use zbus::message::{PrimaryHeader, Type};
use zbus::{DynamicType, Message, OwnedObjectPath};

use crate::error::Context;
use crate::job::plain;

const SYSTEMD: &str = "org.freedesktop.systemd1";
const MANAGER: &str = "org.freedesktop.systemd1.Manager";
const BUS: &str = "org.freedesktop.DBus";
/// The bytes of a message that tell its length.
const LEAD: usize = 16;
const MAX_AUTH_LINE: u64 = 256;

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    /// Worth another try: this is what a `daemon-reexec` looks like.
    #[error("systemd closed the connection")]
    Away,
    #[error("systemd refused: {}", plain(message))]
    Refused { name: String, message: String },
    #[error("{0}")]
    Other(String),
}

impl From<zbus::Error> for Fault {
    fn from(error: zbus::Error) -> Self {
        Self::Other(format!("a message to or from systemd is malformed: {error}"))
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        use ErrorKind::*;
        match error.kind() {
            ConnectionRefused | ConnectionReset | BrokenPipe | UnexpectedEof | WouldBlock => {
                Self::Away
            }
            _ => Self::Other(error.to_string()),
        }
    }
}

pub struct Link(BufReader<UnixStream>);

impl Link {
    /// Connects to the manager's private socket, where every signal comes unasked.
    pub async fn direct(socket: &Path) -> Result<Self, Fault> {
        match Self::authenticate(socket).await.map_err(Fault::from) {
            Err(Fault::Other(cause)) => Err(crate::error::Error::new(cause))
                .context(|| format!("cannot reach systemd at {}", plain(socket.display())))
                .map_err(|error| Fault::Other(error.to_string())),
            link => link,
        }
    }

    /// Connects to a message bus, and subscribes to the ends of systemd's jobs.
    pub async fn through_bus(socket: &Path) -> Result<Self, Fault> {
        let mut link = Self::authenticate(socket).await?;
        let to_bus = |method| {
            Message::method_call("/org/freedesktop/DBus", method).destination(BUS).interface(BUS)
        };
        link.exchange(to_bus("Hello").build(&())?).await?;
        let rule = format!("type=signal,sender={SYSTEMD},interface={MANAGER},member=JobRemoved");
        link.exchange(to_bus("AddMatch").build(&rule)?).await?;
        Ok(link)
    }

    async fn authenticate(socket: &Path) -> io::Result<Self> {
        let mut stream = BufReader::new(UnixStream::connect(socket).await?);
        let uid: String = geteuid().to_string().bytes().map(|b| format!("{b:02x}")).collect();
        stream.write_all(format!("\0AUTH EXTERNAL {uid}\r\nBEGIN\r\n").as_bytes()).await?;
        let mut answer = Vec::new();
        (&mut stream).take(MAX_AUTH_LINE).read_until(b'\n', &mut answer).await?;
        match &answer[..] {
            [] => Err(ErrorKind::UnexpectedEof.into()),
            [b'O', b'K', b' ', ..] => Ok(Self(stream)),
            _ => Err(ErrorKind::PermissionDenied.into()),
        }
    }

    /// Calls a method of the manager.
    pub async fn call(
        &mut self,
        method: &str,
        arguments: &(impl Serialize + DynamicType),
    ) -> Result<Message, Fault> {
        let call = Message::method_call("/org/freedesktop/systemd1", method);
        let call = call.destination(SYSTEMD).interface(MANAGER).build(arguments)?;
        self.exchange(call).await
    }

    /// Waits for the end of a job that the last call queued, and gives systemd's word for it.
    pub async fn job_result(&mut self, job: &OwnedObjectPath) -> Result<String, Fault> {
        loop {
            let message = self.receive().await?;
            if message.header().member().is_some_and(|member| member == "JobRemoved") {
                let (_id, path, _unit, result): (u32, OwnedObjectPath, String, String) =
                    message.body().deserialize()?;
                if path == *job {
                    return Ok(result);
                }
            }
        }
    }

    async fn exchange(&mut self, call: Message) -> Result<Message, Fault> {
        self.0.write_all(call.data()).await?;
        let serial = Some(call.primary_header().serial_num());
        let reply = loop {
            let message = self.receive().await?;
            if message.header().reply_serial() == serial {
                break message;
            }
        };
        if reply.message_type() != Type::Error {
            return Ok(reply);
        }
        let name = reply.header().error_name().map(ToString::to_string).unwrap_or_default();
        if name == "org.freedesktop.DBus.Error.NoReply" {
            return Err(Fault::Away);
        }
        let message = reply.body().deserialize().unwrap_or_else(|_| name.clone());
        Err(Fault::Refused { name, message })
    }

    async fn receive(&mut self) -> Result<Message, Fault> {
        let mut bytes = vec![0; LEAD];
        self.0.read_exact(&mut bytes).await?;
        let (header, length) = PrimaryHeader::parse_with_len(&bytes)?;
        bytes.resize(length.max(LEAD), 0);
        self.0.read_exact(&mut bytes[LEAD..]).await?;
        let body = bytes.len().saturating_sub(header.body_len() as usize);
        disguise_sender(&mut bytes[..body]);
        Ok(Message::from_parts(bytes, &mut Vec::new())?)
    }
}

/// zbus takes only a unique name, which begins with a colon, for a sender. On its private socket
/// systemd gives its well-known name.
fn disguise_sender(header: &mut [u8]) {
    // A field is aligned to 8 bytes: its code, its type, the text's length, and the text.
    for at in (LEAD..header.len()).step_by(8) {
        if let [7, 1, b's', 0, _, _, _, _, name @ ..] = &mut header[at..]
            && name.starts_with(SYSTEMD.as_bytes())
        {
            name[0] = b':';
        }
    }
}
