//! One spool, and the files beside it.

use std::fs::{File, Metadata, TryLockError};
use std::io::{self, BufReader};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::replay::{Replay, replay};
use super::{Writer, planned};
use crate::error::{Context, Result};
use crate::job::{OsText, plain};
use crate::linux::dirs;

/// The path of a spool, which may not exist.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Spool(OsText);

impl Spool {
    pub fn at(dir: &Path, stem: &str) -> Self {
        Self(dir.join(format!("{stem}.spool")).as_path().into())
    }

    pub fn socket(&self) -> PathBuf {
        self.0.path().with_extension("sock")
    }

    fn open(&self, create: bool) -> io::Result<File> {
        File::options().append(true).create_new(create).mode(0o600).open(self.0.path())
    }

    /// Creates the spool, and locks it. Gives `None` if it exists already.
    pub fn create(&self) -> Result<Option<Writer>> {
        match self.open(true) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(None),
            file => {
                let file = file.context(|| format!("cannot create {self}"))?;
                file.lock().context(|| format!("cannot lock {self}"))?;
                Ok(Some(Writer::new(file)))
            }
        }
    }

    /// Locks the spool of a job that has no keeper. Gives `None` if it has one, or the spool is gone.
    pub fn take_over(&self) -> Result<Option<Writer>> {
        let file = match self.open(false) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file.context(|| format!("cannot open {self}"))?,
        };
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => Ok(None),
            locked => locked
                .map(|()| Some(Writer::resuming(file)))
                .context(|| format!("cannot lock {self}")),
        }
    }

    pub fn exists(&self) -> bool {
        self.0.path().exists()
    }

    pub(super) fn metadata(&self) -> io::Result<Metadata> {
        self.0.path().metadata()
    }

    /// Gives `None` if there is no header, and so no process was ever started. After an error of
    /// the kind `FromNewerRelease`, the spool and its job must be left as they are.
    pub fn replay(&self) -> Result<Option<Replay>> {
        match File::open(self.0.path()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            file => {
                let file = file.context(|| format!("cannot open {self}"))?;
                replay(BufReader::new(file)).context(|| format!("cannot read {self}"))
            }
        }
    }

    fn no_requeue_marker(&self) -> PathBuf {
        self.0.path().with_extension("dismissed")
    }

    /// Tells the next agent not to queue the job again. The keeper may be gone, so this is a file.
    pub fn forbid_requeue(&self) -> Result<()> {
        let marker = File::create(self.no_requeue_marker());
        marker.map(drop).context(|| format!("cannot write beside {self}"))
    }

    pub fn is_requeue_forbidden(&self) -> bool {
        self.no_requeue_marker().exists()
    }

    /// Removes the directories that a keeper made before it died with its header incomplete. It had
    /// started no process, so they are empty.
    pub fn remove_planned_directories(&self) -> Result<()> {
        let text = match std::fs::read(self.0.path()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            text => text.context(|| format!("cannot read {self}"))?,
        };
        let directories = planned::listed(&text);
        directories.iter().map(|it| dirs::remove_if_unused(it.path())).fold(Ok(()), Result::and)
    }

    pub fn remove(&self) -> Result<()> {
        let beside =
            [dirs::draft_of_socket(&self.socket()), self.socket(), self.no_requeue_marker()];
        let beside = beside.iter().map(|file| dirs::remove_file(file)).fold(Ok(()), Result::and);
        beside.and(dirs::remove_file(self.0.path()))
    }
}

impl std::fmt::Display for Spool {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        plain(&self.0).fmt(f)
    }
}

/// `None` if the file is not a spool.
pub(super) fn stem_of(name: &std::ffi::OsStr) -> Option<&str> {
    name.to_str()?.strip_suffix(".spool")
}

/// What `parse` makes of the names of the spools in `dir`, sorted.
pub(super) fn list<T: Ord>(dir: &Path, parse: impl Fn(&str) -> Option<T>) -> Result<Vec<T>> {
    let list = || -> io::Result<Vec<T>> {
        let mut found = Vec::new();
        for entry in std::fs::read_dir(dir)? {
            found.extend(stem_of(&entry?.file_name()).and_then(&parse));
        }
        found.sort_unstable();
        Ok(found)
    };
    list().context(|| format!("cannot list {}", plain(dir.display())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spool_is_created_once_and_has_one_writer_at_a_time() {
        let dir = tempfile::tempdir().unwrap();
        let spool = Spool::at(dir.path(), "1-1");
        assert!(spool.take_over().unwrap().is_none());
        let _writer = spool.create().unwrap().unwrap();
        assert!(spool.create().unwrap().is_none());
        assert!(spool.take_over().unwrap().is_none());
    }

    #[test]
    fn an_incomplete_header_says_what_to_remove() {
        let dir = tempfile::tempdir().unwrap();
        let spool = Spool::at(dir.path(), "1-1");
        let planned = ["never-made", "made"].map(|name| dir.path().join(name));
        spool.create().unwrap().unwrap().begin_header(&planned).unwrap();
        std::fs::create_dir(&planned[1]).unwrap();
        spool.forbid_requeue().unwrap();
        assert!(spool.is_requeue_forbidden() && spool.replay().unwrap().is_none());
        spool.remove_planned_directories().and(spool.remove()).unwrap();
        assert_eq!(std::fs::read_dir(dir.path()).unwrap().count(), 0);
    }
}
