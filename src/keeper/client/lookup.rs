//! Finds out whether a job has a keeper, from its socket, the lock on its spool, and the spool.

use std::io::ErrorKind::{ConnectionRefused, NotFound, WouldBlock};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::Path;

use nix::sys::socket::{self, AddressFamily, SockFlag, SockType, UnixAddr, socket};

use super::keeper_process::KeeperProcess;
use crate::error::{Context, Result};
use crate::linux::socket_files;
use crate::store::spool::{Replay, Spool, Writer};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KeeperStatus {
    Listening,
    /// No keeper listens, but one may hold the spool, as it does while it starts or ends.
    Unknown,
    /// Nobody held the spool, and now the lookup does.
    Dead,
    NoSpool,
}

pub struct KeeperLookup {
    pub status: KeeperStatus,
    /// `None` if the spool has no header, and so the job has had no process.
    pub replay: Result<Option<Replay>>,
    /// Set if the keeper is [`KeeperStatus::Listening`].
    pub stream: Option<UnixStream>,
    /// Set if the keeper is [`KeeperStatus::Dead`]. No other can take over until it is dropped.
    pub lock: Option<Writer>,
}

/// It never waits: a keeper that is stopped accepts nobody, and its queue of callers can be full.
fn connect(spool: &Spool) -> Result<Option<UnixStream>> {
    let connect = |path: &Path| {
        let flags = SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC;
        let stream = UnixStream::from(socket(AddressFamily::Unix, SockType::Stream, flags, None)?);
        socket::connect(stream.as_raw_fd(), &UnixAddr::new(path)?)?;
        stream.set_nonblocking(false).map(|()| stream)
    };
    match socket_files::with_socket_path(&spool.socket(), connect) {
        Err(error) if matches!(error.kind(), NotFound | ConnectionRefused | WouldBlock) => Ok(None),
        stream => stream.map(Some).context(|| format!("cannot reach the keeper of {spool}")),
    }
}

impl KeeperLookup {
    /// Connects to the keeper. Failing that, it tries the lock, unless the job has finished or
    /// the caller is not one who `may_replace` its keeper.
    pub fn new(spool: &Spool, may_replace: bool) -> Result<Self> {
        let (stream, replay) = (connect(spool)?, spool.replay());
        let is_finished = matches!(&replay, Ok(Some(replay)) if replay.state.is_finished());
        let status = match stream {
            Some(_) => KeeperStatus::Listening,
            None if is_finished || !may_replace => KeeperStatus::Unknown,
            None => {
                let lookup = Self::by_lock(spool)?;
                return lookup.ask_for_socket(spool).map(|()| lookup);
            }
        };
        Ok(Self { status, replay, stream, lock: None })
    }

    /// A keeper that holds the spool and has no socket is asked to make that again.
    fn ask_for_socket(&self, spool: &Spool) -> Result<()> {
        let (KeeperStatus::Unknown, Ok(Some(Replay { header, state, .. }))) =
            (self.status, &self.replay)
        else {
            return Ok(());
        };
        let pid = state.keeper_pid.filter(|_| !spool.socket().exists());
        let keeper = pid.and_then(|pid| KeeperProcess::of(spool, pid, Some(header)));
        keeper.map_or(Ok(()), |keeper| keeper.ask_to_restore_files())
    }

    /// Does not connect, and so wakes no keeper.
    pub fn by_lock(spool: &Spool) -> Result<Self> {
        let lock = spool.take_over()?;
        // Read after the lock is taken, so that a missing header is not one about to be written.
        let replay = spool.replay();
        let status = match lock {
            Some(_) => KeeperStatus::Dead,
            None if spool.exists() => KeeperStatus::Unknown,
            None => KeeperStatus::NoSpool,
        };
        Ok(Self { status, replay, stream: None, lock })
    }
}

/// Removes a spool that has no header, and all that its keeper had made. Hold the spool's lock.
pub fn discard_unstarted(spool: &Spool) -> Result<()> {
    spool.remove_planned_directories().and(spool.remove())
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixListener;

    use super::*;

    #[test]
    fn a_keeper_is_dead_only_when_its_spool_is_unlocked() {
        let dir = tempfile::tempdir().unwrap();
        let spool = Spool::at(dir.path(), "1-1");
        let status = |may_replace| KeeperLookup::new(&spool, may_replace).unwrap().status;
        assert_eq!(status(true), KeeperStatus::NoSpool);
        let lock = spool.create().unwrap().unwrap();
        assert_eq!(status(true), KeeperStatus::Unknown);
        let _listener = UnixListener::bind(spool.socket()).unwrap();
        assert_eq!(status(true), KeeperStatus::Listening);
        // By name, as a child that another test forks meanwhile has a copy of each descriptor.
        std::fs::remove_file(spool.socket()).unwrap();
        std::fs::File::from(std::os::fd::AsFd::as_fd(&lock).try_clone_to_owned().unwrap())
            .unlock()
            .unwrap();
        assert_eq!(status(false), KeeperStatus::Unknown);
        assert_eq!(status(true), KeeperStatus::Dead);
        discard_unstarted(&spool).unwrap();
        assert_eq!(status(true), KeeperStatus::NoSpool);
    }
}
