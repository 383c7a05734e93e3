//! Where the fronts that may share a watcher find it, and what they say to it.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{ErrorKind, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll, ppoll};
use nix::sys::socket::{
    self, AddressFamily, Backlog, MsgFlags, SockFlag, SockType, UnixAddr, getsockopt, sockopt,
};
use nix::unistd::geteuid;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::job::{Coverage, Span};
use crate::linux::dirs;
use crate::linux::sys::descriptors;
use crate::store::spool::{self, Runs};
use crate::watcher::Deaths;

/// Part of the address, so that releases whose messages differ never meet.
const VERSION: u32 = 1;
/// A caller that cannot be let in, as for lack of memory, keeps the door readable.
const AFTER_FAILURE: Span = Span::from_millis(10);

#[derive(Debug, Serialize, Deserialize)]
pub enum Wish {
    /// `running` is for a job that has started already. The node's watcher takes no such job, as it
    /// cannot tell that the processes are the front's.
    Track { front: i32, keeper: i32, running: Option<Vec<i32>> },
    /// The last report has been read, and another may follow.
    More,
    /// The job has no processes left.
    Last { main_pid: Option<i32> },
}

#[derive(Serialize, Deserialize)]
pub enum Word {
    Tracked,
    /// `is_last` answers [`Wish::Last`].
    Report {
        deaths: Deaths,
        coverage: Coverage,
        is_last: bool,
    },
    /// The last front has hung up, and this process ends.
    Closing {
        pid: i32,
    },
}

/// A name in the abstract namespace, which vanishes with its last holder.
pub struct Address(UnixAddr);

impl Address {
    /// Fronts share a watcher only within one cgroup. Whatever freezes or kills it there, such as
    /// a scheduler, does the same to all of them.
    pub fn of(runs: &Runs) -> Option<Self> {
        let (mut cgroups, mut hasher) = ([0; 2048], DefaultHasher::new());
        let length = std::fs::File::open("/proc/self/cgroup").ok()?.read(&mut cgroups).ok()?;
        let dir = runs.dir().metadata().ok()?;
        // Each cgroup namespace calls its own root `/`.
        let namespace = std::fs::read_link("/proc/self/ns/cgroup").ok();
        (cgroups.get(..length)?, namespace, dir.dev(), dir.ino()).hash(&mut hasher);
        let name = format!("jobpen-watcher-{VERSION}-{}-{}", runs.uid, hasher.finish());
        UnixAddr::new_abstract(name.as_bytes()).ok().map(Self)
    }

    /// `EADDRINUSE` says that another front has it.
    pub fn occupy(&self) -> nix::Result<Door> {
        listen(&self.0).map(|listener| Door { listener, is_public: false })
    }

    pub fn knock(&self) -> Option<Line> {
        connect(&self.0).ok().filter(Line::is_to_own_user)
    }
}

/// The socket of `jobpen watcher`.
pub struct NodeAddress(PathBuf);

impl NodeAddress {
    pub fn find() -> Self {
        Self(dirs::of_node().join(format!("watcher-{VERSION}.sock")))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn occupy(&self) -> Result<Door> {
        let listener = dirs::publish_socket(&self.0, |path| Ok(listen(&UnixAddr::new(path)?)?))?;
        Ok(Door { listener, is_public: true })
    }

    /// Only root's word is taken for how a job's processes ended.
    pub fn knock(&self) -> Option<Line> {
        let line = dirs::with_socket_path(&self.0, |path| Ok(connect(&UnixAddr::new(path)?)?));
        line.ok().filter(|line| line.peer_uid() == Some(0))
    }
}

fn listen(address: &UnixAddr) -> nix::Result<UnixListener> {
    let socket = new_socket()?;
    descriptors::refuse_passed(socket.as_fd())?;
    socket::bind(socket.as_raw_fd(), address)?;
    socket::listen(&socket, Backlog::MAXCONN)?;
    Ok(socket.into())
}

fn connect(address: &UnixAddr) -> nix::Result<Line> {
    let socket = new_socket()?;
    socket::connect(socket.as_raw_fd(), address).map(|()| Line(socket))
}

fn new_socket() -> nix::Result<OwnedFd> {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    socket::socket(AddressFamily::Unix, SockType::SeqPacket, flags, None)
}

pub struct Door {
    listener: UnixListener,
    is_public: bool,
}

impl Door {
    /// Whether it admits other users. They can knock at any door, and are hung up on.
    pub fn is_public(&self) -> bool {
        self.is_public
    }

    pub fn admit(&self) -> Option<Line> {
        let accepted = self.listener.accept();
        if accepted.as_ref().is_err_and(|error| error.kind() != ErrorKind::WouldBlock) {
            std::thread::sleep(AFTER_FAILURE.duration());
        }
        let line = Line(accepted.ok()?.0.into());
        (self.is_public || line.is_to_own_user()).then_some(line)
    }
}

impl AsFd for Door {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }
}

pub enum Heard<T> {
    Nothing,
    Message(T),
    Gone,
}

/// A connection that carries whole messages, and never blocks.
pub struct Line(OwnedFd);

impl Line {
    pub fn pair() -> nix::Result<(Self, Self)> {
        let (unix, kind) = (AddressFamily::Unix, SockType::SeqPacket);
        let (one, other) = socket::socketpair(unix, kind, None, SockFlag::SOCK_CLOEXEC)?;
        Ok((Self(one), Self(other)))
    }

    fn is_to_own_user(&self) -> bool {
        self.peer_uid() == Some(geteuid().as_raw())
    }

    pub fn peer_uid(&self) -> Option<u32> {
        getsockopt(&self.0, sockopt::PeerCredentials).ok().map(|peer| peer.uid())
    }

    /// Of whoever connected or opened the door, as our pid namespace knows them.
    pub fn peer_pid(&self) -> Option<i32> {
        getsockopt(&self.0, sockopt::PeerCredentials).ok().map(|peer| peer.pid())
    }

    /// What was said before may still be read.
    pub fn is_hung_up(&self) -> bool {
        let mut fds = [PollFd::new(self.as_fd(), PollFlags::empty())];
        poll(&mut fds, PollTimeout::ZERO) == Ok(1)
    }

    /// After a failure both ends find the line gone, so that no message is lost unnoticed.
    pub fn send(&self, message: &impl Serialize) {
        let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
        if socket::send(self.0.as_raw_fd(), &spool::line(message), flags).is_err() {
            self.shut(socket::Shutdown::Both);
        }
    }

    /// Says no more, but still listens.
    pub fn fall_silent(&self) {
        self.shut(socket::Shutdown::Write);
    }

    fn shut(&self, how: socket::Shutdown) {
        // This fails only on a line that is closed already.
        socket::shutdown(self.0.as_raw_fd(), how).ok();
    }

    pub fn receive<T: DeserializeOwned>(&self) -> Heard<T> {
        let (fd, now) = (self.0.as_raw_fd(), MsgFlags::MSG_DONTWAIT);
        let size = socket::recv(fd, &mut [], now | MsgFlags::MSG_PEEK | MsgFlags::MSG_TRUNC);
        let mut message = match size {
            Err(Errno::EAGAIN | Errno::EINTR) => return Heard::Nothing,
            Ok(0) | Err(_) => return Heard::Gone,
            Ok(size) => vec![0; size],
        };
        let read = socket::recv(fd, &mut message, now).ok();
        read.and_then(|_| serde_json::from_slice(&message).ok()).map_or(Heard::Gone, Heard::Message)
    }

    pub fn receive_within<T: DeserializeOwned>(&self, patience: Span) -> Heard<T> {
        is_readable_within(self.as_fd(), patience);
        self.receive()
    }
}

impl AsFd for Line {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub fn is_readable_within(fd: BorrowedFd, patience: Span) -> bool {
    ppoll(&mut [PollFd::new(fd, PollFlags::POLLIN)], Some(patience.duration().into()), None)
        == Ok(1)
}
