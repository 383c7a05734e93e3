//! Lock files. An agent takes its lock on a directory again if the file is deleted beneath it.

use std::fs::{File, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::dirs;
use super::stamp::FileId;
use crate::error::{Context, Result, fail};
use crate::job::plain;

/// An agent that is killed as it starts its fork server leaves the lock with that child, until the
/// child's `exec`.
const TRIES: u32 = 50;
const PAUSE: Duration = Duration::from_millis(20);

/// Locks a file for as long as the result lives, or gives `None` if another process has it. A
/// missing directory is made with `dir_mode`.
pub fn try_lock(path: &Path, dir_mode: u32) -> Result<Option<File>> {
    let dir = path.parent().unwrap_or(path);
    dirs::make(dir, dir_mode)?;
    let shown = plain(dir.display());
    let mut options = File::options();
    options.append(true).create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
    let file = options.open(path).context(|| format!("cannot write in {shown}"))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => Ok(None),
        locked => locked.map(|()| Some(file)).context(|| format!("cannot lock {shown}")),
    }
}

pub struct DirectoryLock {
    file: File,
    dir: PathBuf,
    name: &'static str,
    dir_mode: u32,
}

impl DirectoryLock {
    /// Locks the file `name` in `dir`. A missing directory is made with `dir_mode`.
    pub fn take(dir: &Path, name: &'static str, dir_mode: u32) -> Result<Self> {
        for _ in 0..TRIES {
            if let Some(file) = try_lock(&dir.join(name), dir_mode)? {
                return Ok(Self { file, dir: dir.into(), name, dir_mode });
            }
            std::thread::sleep(PAUSE);
        }
        Self::take_at_once(dir, name, dir_mode)
    }

    fn take_at_once(dir: &Path, name: &'static str, dir_mode: u32) -> Result<Self> {
        match try_lock(&dir.join(name), dir_mode)? {
            Some(file) => Ok(Self { file, dir: dir.into(), name, dir_mode }),
            None => fail!(
                "another agent is already using {}; stop it, or give this one its own \
                 JOBPEN_RUNTIME_DIR and JOBPEN_STATE_DIR",
                plain(dir.display())
            ),
        }
    }

    /// Takes the lock again if its file is no longer in the directory. Fails if another agent has
    /// come first, and the directory must then be left alone.
    pub fn renew(&mut self) -> Result<()> {
        let held = self.file.metadata().ok().map(|meta| FileId::of(&meta));
        if held != FileId::at(&self.dir.join(self.name)) {
            *self = Self::take_at_once(&self.dir, self.name, self.dir_mode)?;
        }
        Ok(())
    }
}
