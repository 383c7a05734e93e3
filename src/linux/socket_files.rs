//! Unix sockets that have a name in a directory.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::dirs::remove_file;
use super::procs;
use crate::error::{Context, Result};
use crate::job::plain;

/// Calls `bind` or `connect` with a name for `path` that fits in a socket address.
pub fn with_socket_path<T>(
    path: &Path,
    call: impl FnOnce(&Path) -> io::Result<T>,
) -> io::Result<T> {
    match (path.parent(), path.file_name()) {
        (Some(dir), Some(name)) if path.as_os_str().len() >= 108 => {
            let flags = nix::fcntl::OFlag::O_PATH | nix::fcntl::OFlag::O_CLOEXEC;
            let dir = nix::fcntl::open(dir, flags, nix::sys::stat::Mode::empty())?;
            call(&procs::path_of_open(&dir).join(name))
        }
        _ => call(path),
    }
}

/// Where [`replace_socket`] makes a socket before it renames it to `path`.
pub fn draft_of_socket(path: &Path) -> PathBuf {
    path.with_extension("new")
}

/// Makes a socket at `path`. It replaces an earlier one atomically, so the path is never missing.
pub fn replace_socket<T>(path: &Path, listen: impl FnOnce(&Path) -> io::Result<T>) -> Result<T> {
    let draft = draft_of_socket(path);
    remove_file(&draft)?;
    let listener = with_socket_path(&draft, listen)
        .and_then(|listener| std::fs::rename(&draft, path).map(|()| listener));
    listener.context(|| format!("cannot listen on {}", plain(path.display())))
}

/// Makes a socket that every user may connect to. It appears at `path` with its mode already set.
pub fn publish_socket<T>(path: &Path, listen: impl FnOnce(&Path) -> io::Result<T>) -> Result<T> {
    replace_socket(path, |draft| {
        let listener = listen(draft)?;
        // Who may do what is decided from each connection's credentials.
        std::fs::set_permissions(draft, Permissions::from_mode(0o666)).map(|()| listener)
    })
}
