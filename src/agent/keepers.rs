//! Getting keepers from the nursery, and talking to them.

use std::io::IoSlice;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use nix::unistd::Pid;
use serde::Serialize;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Interest};
use tokio::net::UnixStream;
use tokio::sync::Mutex;

use crate::error::{Context, Result, fail};
use crate::keeper::fork_server::ARGV0;
use crate::keeper::protocol::Message;
use crate::store::spool;

pub struct Line {
    stream: BufReader<UnixStream>,
    /// Kept here, so that a read can be given up halfway and resumed.
    partial: Vec<u8>,
}

fn asynchronous(stream: std::os::unix::net::UnixStream) -> Result<UnixStream> {
    stream
        .set_nonblocking(true)
        .and_then(|()| UnixStream::from_std(stream))
        .context(|| "cannot use a socket")
}

fn pair() -> Result<(UnixStream, OwnedFd)> {
    let (ours, theirs) =
        std::os::unix::net::UnixStream::pair().context(|| "cannot make a socket pair")?;
    Ok((asynchronous(ours)?, theirs.into()))
}

impl Line {
    fn new(stream: UnixStream) -> Self {
        Self { stream: BufReader::with_capacity(2048, stream), partial: Vec::new() }
    }

    /// `None` if no keeper is listening.
    pub fn connect(spool: &spool::Spool) -> Result<Option<Self>> {
        crate::keeper::client::link::connect(spool)?
            .map(|stream| asynchronous(stream).map(Self::new))
            .transpose()
    }

    /// A keeper that has gone is no error here: [`Self::receive`] shows it.
    pub async fn send(&mut self, value: &impl Serialize) {
        drop(self.stream.get_mut().write_all(&spool::line(value)).await);
    }

    /// The next message, or `None` once the keeper has gone.
    pub async fn receive(&mut self) -> Option<Message> {
        loop {
            self.stream.read_until(b'\n', &mut self.partial).await.ok()?;
            let line = std::mem::take(&mut self.partial);
            if !line.ends_with(b"\n") {
                return None;
            }
            match serde_json::from_slice(&line) {
                Ok(message) => return Some(message),
                Err(error) => {
                    tracing::warn!("a keeper sent what this release cannot read: {error}")
                }
            }
        }
    }
}

#[derive(Default)]
pub struct Nursery(Mutex<Option<UnixStream>>);

impl Nursery {
    fn start() -> Result<UnixStream> {
        let (ours, theirs) = pair()?;
        // It becomes each job's standard input too, and `Stdio::null` could only be written.
        let null = std::fs::File::options().read(true).write(true).open("/dev/null");
        let null = null.context(|| "cannot open /dev/null")?;
        let mut command = Command::new("/proc/self/exe");
        command.arg0(ARGV0).env_clear().stdin(theirs).stdout(null).stderr(Stdio::null());
        // The agent reaps all its children in one place.
        command.spawn().map(drop).context(|| "cannot start the nursery")?;
        Ok(ours)
    }

    async fn hand_over(nursery: &UnixStream, socket: &OwnedFd) -> std::io::Result<usize> {
        let fds = [socket.as_raw_fd()];
        let send = || {
            let (byte, rights) = ([IoSlice::new(b"!")], [ControlMessage::ScmRights(&fds)]);
            Ok(sendmsg::<()>(nursery.as_raw_fd(), &byte, &rights, MsgFlags::MSG_NOSIGNAL, None)?)
        };
        nursery.async_io(Interest::WRITABLE, send).await
    }

    /// A new process that waits for its assignment, and ends if the line is dropped first.
    pub async fn hire(&self) -> Result<(Pid, Line)> {
        match self.hire_once().await {
            // The nursery may have died with our request in hand.
            Err(_) => self.hire_once().await,
            hired => hired,
        }
    }

    async fn hire_once(&self) -> Result<(Pid, Line)> {
        let (ours, theirs) = pair()?;
        {
            let mut nursery = self.0.lock().await;
            let is_handed_over = match &*nursery {
                Some(running) => Self::hand_over(running, &theirs).await.is_ok(),
                None => false,
            };
            if !is_handed_over {
                let fresh = nursery.insert(Self::start()?);
                Self::hand_over(fresh, &theirs).await.context(|| "cannot reach the nursery")?;
            }
        }
        drop(theirs);
        let mut line = Line::new(ours);
        match line.receive().await {
            Some(Message::Born { pid }) => Ok((Pid::from_raw(pid), line)),
            Some(Message::Declined { error: Some(error) }) => fail!("{error}"),
            _ => fail!("the nursery died before it gave a keeper"),
        }
    }
}
