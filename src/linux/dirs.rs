//! The directories of sockets, spools and history: where they are, and making and clearing them.

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use nix::unistd::geteuid;

use crate::error::{Context, Error, Result, fail};
use crate::job::plain;

const SYSTEM_RUNTIME: &str = "/run/jobpen";
const SYSTEM_STATE: &str = "/var/lib/jobpen";
pub const AGENT_SOCKET: &str = "agent.sock";

/// A variable's value as an absolute path. An empty one counts as unset.
pub fn from_env(name: &str) -> Option<PathBuf> {
    std::path::absolute(std::env::var_os(name)?).ok()
}

/// A file that exists in the runtime directory while an agent runs, and afterwards if it failed or
/// left jobs.
pub const AGENT_HAS_JOBS: &str = "agent.has-jobs";

/// The runtime directory, for a command that only reads. `None` if it cannot be used, such as when
/// another user made it. A command that writes calls [`runtime`], which reports why.
pub fn runtime_to_read() -> Option<PathBuf> {
    runtime().ok()
}

pub struct AgentDirs {
    pub runtime: PathBuf,
    /// `None` if it is not known which goes with the runtime directory.
    pub state: Option<PathBuf>,
}

/// Where to look for an agent, in order.
pub fn of_agents() -> impl Iterator<Item = AgentDirs> {
    let own = runtime_to_read().map(|runtime| AgentDirs {
        runtime,
        state: if runtime_is_named() { from_env("JOBPEN_STATE_DIR") } else { state().ok() },
    });
    let system = AgentDirs { runtime: SYSTEM_RUNTIME.into(), state: Some(SYSTEM_STATE.into()) };
    own.into_iter().chain((!runtime_is_named()).then_some(system))
}

/// The runtime directory of the system's services, such as the node's watcher.
pub fn of_node() -> PathBuf {
    from_env("JOBPEN_RUNTIME_DIR").unwrap_or_else(|| SYSTEM_RUNTIME.into())
}

fn runtime_is_named() -> bool {
    from_env("JOBPEN_RUNTIME_DIR").is_some()
}

/// `XDG_RUNTIME_DIR`, if it exists and is ours. After `su` it is another user's, and after a logout
/// it is gone.
pub fn user_runtime() -> Option<PathBuf> {
    let is_ours = |dir: &PathBuf| dir.metadata().is_ok_and(|meta| meta.uid() == geteuid().as_raw());
    from_env("XDG_RUNTIME_DIR").filter(is_ours)
}

/// The directory for sockets and spools. It may not exist yet.
pub fn runtime() -> Result<PathBuf> {
    if let Some(named) = from_env("JOBPEN_RUNTIME_DIR") {
        return Ok(named);
    }
    if geteuid().is_root() {
        return Ok(SYSTEM_RUNTIME.into());
    }
    if let Some(dir) = user_runtime() {
        return Ok(dir.join("jobpen"));
    }
    let shared = temporary().join(format!("jobpen-{}", geteuid()));
    make_private(&shared).map(|()| shared)
}

pub fn temporary() -> PathBuf {
    from_env("TMPDIR").filter(|dir| dir.is_dir()).unwrap_or_else(|| "/tmp".into())
}

pub fn state() -> Result<PathBuf> {
    if let Some(named) = from_env("JOBPEN_STATE_DIR") {
        return Ok(named);
    }
    if geteuid().is_root() {
        return Ok(SYSTEM_STATE.into());
    }
    match from_env("XDG_STATE_HOME").or_else(|| Some(from_env("HOME")?.join(".local/state"))) {
        Some(base) => Ok(base.join("jobpen")),
        None => fail!("HOME is not set; name a directory for the history in JOBPEN_STATE_DIR"),
    }
}

pub fn make(dir: &Path, mode: u32) -> Result<()> {
    let made = DirBuilder::new().recursive(true).mode(mode).create(dir);
    made.context(|| format!("cannot create {}", plain(dir.display())))
}

pub fn is_owned_by(dir: &Path, uid: u32) -> bool {
    dir.symlink_metadata().is_ok_and(|meta| meta.is_dir() && meta.uid() == uid)
}

/// Makes a directory for this user alone, or checks that nobody else can write to the one there.
pub fn make_private(dir: &Path) -> Result<()> {
    let meta = match dir.symlink_metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            // Other users must be able to reach an agent's socket beside it.
            dir.parent().map_or(Ok(()), |parent| make(parent, 0o755))?;
            make(dir, 0o700)?;
            dir.symlink_metadata()
        }
        found => found,
    };
    let shown = plain(dir.display());
    let meta = meta.context(|| format!("cannot use {shown}"))?;
    if !meta.is_dir() || meta.uid() != geteuid().as_raw() || meta.mode() & 0o022 != 0 {
        let cause =
            format!("{shown} must be a directory that only user {} can write to", geteuid());
        let cure = "remove it, or set JOBPEN_RUNTIME_DIR to a directory of your own";
        return Err(Error::new(cause).with_cure(cure));
    }
    Ok(())
}

/// Removes a file that may be gone already.
pub fn remove_file(path: &Path) -> Result<()> {
    match std::fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.context(|| format!("cannot remove {}", plain(path.display()))),
    }
}

/// Removes a directory or cgroup if it is empty. The kernel refuses one that holds anything.
pub fn remove_if_unused(path: &Path) -> Result<()> {
    let harmless = [libc::ENOENT, libc::EBUSY, libc::ENOTEMPTY].map(Some);
    match std::fs::remove_dir(path) {
        Err(error) if harmless.contains(&error.raw_os_error()) => Ok(()),
        removed => removed.context(|| format!("cannot remove {}", plain(path.display()))),
    }
}
