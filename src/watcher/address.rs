//! Where a `run` finds a server in another process.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::sys::socket::UnixAddr;

use super::protocol::VERSION;
use super::socket::{Access, Listener, WatcherConnection};
use crate::error::Result;
use crate::linux::{dirs, socket_files};
use crate::store::spool::RunSpools;

/// The socket of the `run`s that may share a watcher. It is in the abstract namespace, so it
/// vanishes with the last process that has it open.
pub struct SharedAddress(UnixAddr);

impl SharedAddress {
    /// `run`s share a watcher only within one cgroup. Whatever freezes or kills the watcher there,
    /// such as a scheduler, does the same to all of them.
    pub fn of(runs: &RunSpools) -> Option<Self> {
        let (mut cgroups, mut hasher) = ([0; 2048], DefaultHasher::new());
        let length = std::fs::File::open("/proc/self/cgroup").ok()?.read(&mut cgroups).ok()?;
        let dir = runs.dir().metadata().ok()?;
        // Each cgroup namespace calls its own root `/`.
        let namespace = std::fs::read_link("/proc/self/ns/cgroup").ok();
        (cgroups.get(..length)?, namespace, dir.dev(), dir.ino()).hash(&mut hasher);
        let name = format!("jobpen-watcher-{VERSION}-{}-{}", runs.uid, hasher.finish());
        UnixAddr::new_abstract(name.as_bytes()).ok().map(Self)
    }

    /// `EADDRINUSE` says that another process listens there.
    pub fn listen(&self) -> nix::Result<Listener> {
        Listener::bind(&self.0, Access::OwnUser)
    }

    /// Any user can bind an abstract name, so only our own user is trusted.
    pub fn connect(&self) -> Option<WatcherConnection> {
        WatcherConnection::open(&self.0).ok().filter(WatcherConnection::is_to_own_user)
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

    pub fn listen(&self) -> Result<Listener> {
        let bind = |path: &Path| Ok(Listener::bind(&UnixAddr::new(path)?, Access::AllUsers)?);
        socket_files::publish_socket(&self.0, bind)
    }

    /// Only root is trusted to say how a job's processes ended.
    pub fn connect(&self) -> Option<WatcherConnection> {
        let open = |path: &Path| Ok(WatcherConnection::open(&UnixAddr::new(path)?)?);
        let connection = socket_files::with_socket_path(&self.0, open).ok()?;
        connection.peer_uid()?.is_root().then_some(connection)
    }
}
