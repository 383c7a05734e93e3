//! How an interactive job gets its standard streams.
//!
//! Its client listens on an abstract socket. The job's first process connects as the job's user, and
//! is sent one byte with three descriptors. Each side checks the other's user. No descriptor of a
//! caller's passes through the agent or a keeper, which one that is slow to close would hold up.

use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind, IoSlice};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

use nix::errno::Errno;
use nix::sys::socket::{
    AddressFamily, ControlMessage, MsgFlags, SockFlag, SockType, UnixAddr, connect, getsockopt,
    sendmsg, socket, sockopt,
};
use nix::unistd::Pid;

use crate::error::{Context, Result, fail};
use crate::job::Span;
use crate::linux::readiness;
use crate::linux::sys::descriptors;

/// A job holds its resources while it waits for its client.
const TIMEOUT: Span = Span::from_secs(30);

/// The client's side.
pub struct StreamsListener {
    listener: UnixListener,
    name: String,
}

impl StreamsListener {
    /// The name is random, so that no other user can take it first.
    pub fn bind() -> Result<Self> {
        let name = format!("jobpen-interactive-{:016x}", RandomState::new().hash_one(()));
        let listen = || -> io::Result<UnixListener> {
            let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
            descriptors::refuse_passed(listener.as_fd())?;
            listener.set_nonblocking(true).map(|()| listener)
        };
        Ok(Self { listener: listen().context(|| "cannot listen for the job")?, name })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Takes one connection, if there is one, and closes it unless it is from the user `uid`.
    pub fn accept(&self, uid: u32) -> Result<Option<StreamsRequest>> {
        let what = || "cannot hear the job";
        let stream = match self.listener.accept() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
            accepted => accepted.context(what)?.0,
        };
        let peer = getsockopt(&stream, sockopt::PeerCredentials).context(what)?;
        Ok((peer.uid() == uid).then(|| StreamsRequest { stream, pid: Pid::from_raw(peer.pid()) }))
    }
}

impl AsFd for StreamsListener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }
}

pub struct StreamsRequest {
    stream: UnixStream,
    /// The job's main process, or 0 if it is outside our pid namespace.
    pub pid: Pid,
}

impl StreamsRequest {
    /// Whether the job has stopped waiting for an answer.
    pub fn is_abandoned(&self) -> bool {
        readiness::is_hung_up(&self.stream)
    }

    /// Sends standard input, output and error. Gives `false` if the job no longer waits for them.
    pub fn answer(&self, streams: [BorrowedFd; 3]) -> Result<bool> {
        let numbers = streams.map(|stream| stream.as_raw_fd());
        let (byte, rights) = ([IoSlice::new(b".")], [ControlMessage::ScmRights(&numbers)]);
        match sendmsg::<()>(self.stream.as_raw_fd(), &byte, &rights, MsgFlags::MSG_NOSIGNAL, None) {
            Err(Errno::EPIPE | Errno::ECONNRESET) => Ok(false),
            sent => sent.map(|_| true).context(|| "cannot give the job its streams"),
        }
    }
}

/// A suspension interrupts a call that has a timeout.
fn retrying<T>(mut call: impl FnMut() -> nix::Result<T>) -> nix::Result<T> {
    loop {
        match call() {
            Err(Errno::EINTR) => {}
            result => return result,
        }
    }
}

/// The job's side. `uid` is the client's user.
pub fn fetch_streams(name: &str, uid: u32) -> Result<[OwnedFd; 3]> {
    let what = || "cannot get the job's streams from `jobpen submit`";
    let made = socket(AddressFamily::Unix, SockType::Stream, SockFlag::SOCK_CLOEXEC, None);
    let (stream, timeout) = (UnixStream::from(made.context(what)?), Some(TIMEOUT.duration()));
    stream.set_read_timeout(timeout).and(stream.set_write_timeout(timeout)).context(what)?;
    let fetch = || {
        let address = UnixAddr::new_abstract(name.as_bytes())?;
        retrying(|| connect(stream.as_raw_fd(), &address))?;
        // Anyone can take the name once the client has ended.
        if getsockopt(&stream, sockopt::PeerCredentials)?.uid() != uid {
            return Err(Errno::ECONNREFUSED);
        }
        retrying(|| descriptors::receive_all(stream.as_fd()))
    };
    match fetch() {
        Err(Errno::EAGAIN) => {
            fail!("{}: it did not answer within {TIMEOUT}; was it suspended?", what())
        }
        Err(Errno::ECONNREFUSED) => fail!(
            "{}: it is not listening; it must still run, and in the agent's network namespace",
            what()
        ),
        fetched => match fetched.context(what)?.try_into() {
            Ok(streams) => Ok(streams),
            Err(_) => fail!("{}: it did not send three descriptors", what()),
        },
    }
}
