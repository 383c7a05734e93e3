//! Unix sockets that carry whole JSON messages, and never block.

use std::cell::Cell;
use std::io::ErrorKind;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixListener;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::socket::{
    self, AddressFamily, Backlog, MsgFlags, SockFlag, SockType, UnixAddr, getsockopt, sockopt,
};
use nix::unistd::{Pid, Uid, geteuid};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::server::PollSet;
use crate::job::{Moment, Span};
use crate::linux::sys::descriptors;
use crate::linux::{clock, readiness};
use crate::store::spool;

/// When `accept` fails, as for lack of descriptors, the listener stays readable and its loop would spin.
const PAUSE_AFTER_FAILED_ACCEPT: Span = Span::from_millis(100);

fn new_socket() -> nix::Result<OwnedFd> {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    socket::socket(AddressFamily::Unix, SockType::SeqPacket, flags, None)
}

/// Whose connections a listener accepts. It closes the others.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    OwnUser,
    AllUsers,
}

pub struct Listener {
    socket: UnixListener,
    access: Access,
    paused_until: Cell<Moment>,
}

impl Listener {
    pub fn bind(address: &UnixAddr, access: Access) -> nix::Result<Self> {
        let socket = new_socket()?;
        descriptors::refuse_passed(socket.as_fd())?;
        socket::bind(socket.as_raw_fd(), address)?;
        socket::listen(&socket, Backlog::MAXCONN)?;
        Ok(Self { socket: socket.into(), access, paused_until: Cell::default() })
    }

    pub fn is_public(&self) -> bool {
        self.access == Access::AllUsers
    }

    /// It has no descriptor for a while after a failure.
    pub fn poll_set(&self, now: Moment) -> PollSet<'_> {
        match Some(self.paused_until.get()).filter(|until| now < *until) {
            None => PollSet { fds: vec![self.as_fd()], deadline: None },
            deadline => PollSet { fds: Vec::new(), deadline },
        }
    }

    pub fn accept(&self) -> Option<WatcherConnection> {
        let accepted = self.socket.accept();
        if accepted.as_ref().is_err_and(|error| error.kind() != ErrorKind::WouldBlock) {
            self.paused_until.set(clock::now() + PAUSE_AFTER_FAILED_ACCEPT);
        }
        let connection = WatcherConnection(accepted.ok()?.0.into());
        (self.is_public() || connection.is_to_own_user()).then_some(connection)
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

pub enum Incoming<T> {
    Nothing,
    Message(T),
    /// Or broken, or the peer sent something that is no message.
    Closed,
}

pub struct WatcherConnection(OwnedFd);

impl WatcherConnection {
    pub fn open(address: &UnixAddr) -> nix::Result<Self> {
        let socket = new_socket()?;
        socket::connect(socket.as_raw_fd(), address).map(|()| Self(socket))
    }

    pub fn pair() -> nix::Result<(Self, Self)> {
        let (unix, kind) = (AddressFamily::Unix, SockType::SeqPacket);
        let (one, other) = socket::socketpair(unix, kind, None, SockFlag::SOCK_CLOEXEC)?;
        Ok((Self(one), Self(other)))
    }

    pub fn is_to_own_user(&self) -> bool {
        self.peer_uid() == Some(geteuid())
    }

    pub fn peer_uid(&self) -> Option<Uid> {
        getsockopt(&self.0, sockopt::PeerCredentials).ok().map(|peer| peer.uid().into())
    }

    /// The process that called `connect` or `listen`, as our pid namespace numbers it.
    pub fn peer_pid(&self) -> Option<Pid> {
        getsockopt(&self.0, sockopt::PeerCredentials).ok().map(|peer| Pid::from_raw(peer.pid()))
    }

    /// Messages that the peer sent before it closed may still be waiting.
    pub fn is_closed_by_peer(&self) -> bool {
        readiness::is_hung_up(self)
    }

    /// After a failure both ends find the connection closed, so that no message is lost unnoticed.
    pub fn send(&self, message: &impl Serialize) {
        let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
        if socket::send(self.0.as_raw_fd(), &spool::line(message), flags).is_err() {
            self.shut_down(socket::Shutdown::Both);
        }
    }

    /// The peer finds the connection closed, but can still send.
    pub fn stop_sending(&self) {
        self.shut_down(socket::Shutdown::Write);
    }

    fn shut_down(&self, how: socket::Shutdown) {
        // This fails only if the connection is closed already.
        socket::shutdown(self.0.as_raw_fd(), how).ok();
    }

    pub fn receive<T: DeserializeOwned>(&self) -> Incoming<T> {
        let (fd, flags) = (self.0.as_raw_fd(), MsgFlags::MSG_DONTWAIT);
        let size = socket::recv(fd, &mut [], flags | MsgFlags::MSG_PEEK | MsgFlags::MSG_TRUNC);
        let mut bytes = match size {
            Err(Errno::EAGAIN | Errno::EINTR) => return Incoming::Nothing,
            Ok(0) | Err(_) => return Incoming::Closed,
            Ok(size) => vec![0; size],
        };
        let read = socket::recv(fd, &mut bytes, flags).ok();
        let message = read.and_then(|_| serde_json::from_slice(&bytes).ok());
        message.map_or(Incoming::Closed, Incoming::Message)
    }

    pub fn receive_within<T: DeserializeOwned>(&self, timeout: Span) -> Incoming<T> {
        wait_until_readable(self.as_fd(), timeout);
        self.receive()
    }
}

impl AsFd for WatcherConnection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub fn wait_until_readable(fd: BorrowedFd, timeout: Span) {
    // A failure only shortens the wait, which callers treat as the timeout.
    ppoll(&mut [PollFd::new(fd, PollFlags::POLLIN)], Some(timeout.duration().into()), None).ok();
}
