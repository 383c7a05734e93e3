//! The files by which commands and other agents know of this agent: its locks, its socket, and the
//! mark that it has jobs. Those that are deleted beneath it are made again, and so is the history.

use std::convert::Infallible;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::handle::AgentHandle;
use super::mailbox::{RETRY, on_thread};
use super::server::Server;
use crate::error::{Context, Result, fail};
use crate::job::plain;
use crate::linux::lock::DirectoryLock;
use crate::linux::stamp::FileId;
use crate::linux::sys::descriptors;
use crate::linux::{dirs, socket_files};
use crate::store::history::{StoredJobs, mark_queue};

/// How long after a deletion the files are made again. At once, they would make `rm -r` fail.
const MEND_AFTER: Duration = Duration::from_millis(500);

pub struct Presence {
    runtime: PathBuf,
    state: PathBuf,
    lock: DirectoryLock,
    /// The socket, if the agent made it and systemd did not.
    own_socket: Option<FileId>,
}

fn has_listener(socket: &Path) -> bool {
    socket_files::with_socket_path(socket, |path| UnixStream::connect(path)).is_ok()
}

impl Presence {
    /// Locks both directories. The second lock is for the history to hold.
    pub fn claim() -> Result<(Self, DirectoryLock)> {
        let (runtime, state) = (dirs::runtime()?, dirs::state()?);
        let lock = DirectoryLock::take(&runtime, "agent.lock", 0o755)?;
        let history_lock = DirectoryLock::take(&state, "history.lock", 0o700)?;
        let presence = Self { runtime, state, lock, own_socket: None };
        // If the start now fails, commands must say that the agent is down. An agent that has never
        // run is missed by nobody.
        if StoredJobs::of(&presence.state) != StoredJobs::NoHistory {
            presence.mark_jobs()?;
        }
        Ok((presence, history_lock))
    }

    pub fn runtime(&self) -> &Path {
        &self.runtime
    }

    pub fn state(&self) -> &Path {
        &self.state
    }

    pub fn socket(&self) -> PathBuf {
        self.runtime.join(dirs::AGENT_SOCKET)
    }

    pub fn mark_jobs(&self) -> Result<()> {
        // This is a directory, as that needs no free block on the file systems that hold /run.
        dirs::make(&self.runtime.join(dirs::AGENT_HAS_JOBS), 0o755)?;
        mark_queue(&self.state, false)
    }

    /// For an agent that exits with no unfinished job.
    pub fn mark_no_jobs(&self) -> Result<()> {
        dirs::remove_if_unused(&self.runtime.join(dirs::AGENT_HAS_JOBS))?;
        mark_queue(&self.state, true)
    }

    pub fn bind(&mut self) -> Result<UnixListener> {
        if has_listener(&self.socket()) {
            fail!(
                "something is already listening on {}; if that is systemd, use `systemctl start jobpen`",
                plain(self.socket().display())
            );
        }
        self.publish_socket()
    }

    fn publish_socket(&mut self) -> Result<UnixListener> {
        let listener =
            socket_files::publish_socket(&self.socket(), |path| UnixListener::bind(path))?;
        self.own_socket = FileId::at(&self.socket());
        Ok(listener)
    }

    fn has_own_socket(&self) -> bool {
        self.own_socket.is_some() && self.own_socket == FileId::at(&self.socket())
    }

    pub fn unbind(&self) -> Result<()> {
        if self.has_own_socket() { dirs::remove_file(&self.socket()) } else { Ok(()) }
    }

    /// Mends both directories whenever something in them is removed or written by another process.
    pub async fn keep_mending(&mut self, agent: &AgentHandle, server: &mut Server) -> Infallible {
        let mut logged = None;
        loop {
            // The watch comes first, so that no deletion falls between the two.
            let watch = self.watch();
            let mended = self.mend_runtime(agent, server).await.and(agent.history().mend().await);
            // A directory that was missing could not be watched, and the next round does that.
            let watch =
                mended.and_then(|()| watch.map(Some).or_else(|_| self.watch().map(|_| None)));
            match watch {
                Ok(watch) => {
                    logged = None;
                    if let Some(watch) = watch {
                        // This fails only when the runtime stops.
                        drop(watch.readable().await);
                    }
                    tokio::time::sleep(MEND_AFTER).await;
                }
                Err(error) => {
                    if logged.replace(error.clone()).as_ref() != Some(&error) {
                        tracing::error!("{error}; trying again");
                    }
                    tokio::time::sleep(RETRY).await;
                }
            }
        }
    }

    /// Readable after the first change.
    fn watch(&self) -> Result<AsyncFd<OwnedFd>> {
        use AddWatchFlags as Flags;
        let changes =
            Flags::IN_DELETE | Flags::IN_MOVE | Flags::IN_MOVE_SELF | Flags::IN_CLOSE_WRITE;
        let watch = || {
            let inotify = Inotify::init(InitFlags::IN_CLOEXEC)?;
            inotify.add_watch(&self.runtime, changes)?;
            inotify.add_watch(&self.state, changes)?;
            descriptors::watch_copy(inotify.as_fd(), Interest::READABLE)
        };
        watch().context(|| "cannot watch the runtime and state directories")
    }

    async fn mend_runtime(&mut self, agent: &AgentHandle, server: &mut Server) -> Result<()> {
        // Beneath `/tmp`, this makes the directory again, and refuses one that another user made.
        dirs::runtime()?;
        self.lock.renew()?;
        let socket = self.socket();
        if !self.has_own_socket() && !on_thread(move || has_listener(&socket)).await? {
            server.replace_listener(agent, self.publish_socket()?)?;
            tracing::warn!("{} was gone, and is made again", plain(self.socket().display()));
        }
        agent.with(|agent| agent.runner().check_keepers()).await;
        self.mark_jobs()
    }
}
