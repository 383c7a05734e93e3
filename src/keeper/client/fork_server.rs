//! Gets keepers from the fork server, which it starts when there is none.

use std::io::IoSlice;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use nix::unistd::Pid;
use tokio::io::Interest;
use tokio::sync::Mutex;

use super::connection::{AsyncConnection, into_async};
use crate::error::{Context, Result, fail};
use crate::job::plain;
use crate::keeper::append::Append;
use crate::keeper::fork_server::{ARGV0, Work};
use crate::keeper::protocol::Message;
use crate::store::spool;

#[derive(Default)]
pub struct ForkServerClient(Mutex<Option<tokio::net::UnixStream>>);

fn pair() -> Result<(UnixStream, OwnedFd)> {
    let (ours, theirs) = UnixStream::pair().context(|| "cannot make a socket pair")?;
    Ok((ours, theirs.into()))
}

fn start_server() -> Result<tokio::net::UnixStream> {
    let (ours, theirs) = pair()?;
    // It becomes each job's standard input too, and `Stdio::null` could only be written.
    let null = std::fs::File::options().read(true).write(true).open("/dev/null");
    let null = null.context(|| "cannot open /dev/null")?;
    let mut command = Command::new("/proc/self/exe");
    command.arg0(ARGV0).env_clear().stdin(theirs).stdout(null).stderr(Stdio::null());
    // The agent reaps all its children in one place.
    command.spawn().map(drop).context(|| "cannot start the fork server")?;
    into_async(ours)
}

async fn send_socket(server: &tokio::net::UnixStream, socket: &OwnedFd) -> std::io::Result<usize> {
    let fds = [socket.as_raw_fd()];
    let send = || {
        let (byte, rights) = ([IoSlice::new(b"!")], [ControlMessage::ScmRights(&fds)]);
        Ok(sendmsg::<()>(server.as_raw_fd(), &byte, &rights, MsgFlags::MSG_NOSIGNAL, None)?)
    };
    server.async_io(Interest::WRITABLE, send).await
}

impl ForkServerClient {
    /// A new process that waits for its [`Work`], and ends if the connection is dropped first.
    pub async fn fork(&self) -> Result<(Pid, AsyncConnection)> {
        match self.fork_once().await {
            // The server may have died after it took the request.
            Err(_) => self.fork_once().await,
            forked => forked,
        }
    }

    async fn fork_once(&self) -> Result<(Pid, AsyncConnection)> {
        let (ours, theirs) = pair()?;
        let mut server = self.0.lock().await;
        let is_sent = match &*server {
            Some(running) => send_socket(running, &theirs).await.is_ok(),
            None => false,
        };
        if !is_sent {
            let started = server.insert(start_server()?);
            send_socket(started, &theirs).await.context(|| "cannot reach the fork server")?;
        }
        drop((server, theirs));
        let mut connection = AsyncConnection::new(ours)?;
        match connection.receive().await? {
            Some(Message::Forked { pid }) => Ok((Pid::from_raw(pid), connection)),
            Some(Message::Declined { error: Some(error) }) => fail!("{error}"),
            _ => fail!("the fork server died before it started a keeper"),
        }
    }

    /// Has a new process write to a user's file, as that user.
    pub async fn append(&self, append: Append) -> Result<()> {
        let (_, mut writer) = self.fork().await?;
        let path = plain(append.path.clone());
        writer.send(&spool::line(&Work::Append(append))).await?;
        match writer.receive().await? {
            Some(Message::Reply { error: None, .. }) => Ok(()),
            Some(
                Message::Reply { error: Some(error), .. }
                | Message::Declined { error: Some(error) },
            ) => fail!("{error}"),
            _ => fail!("gave up writing the job event log {path}"),
        }
    }
}
