//! The files through which the kernel announces changes in a cgroup.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;

use nix::fcntl::OFlag;

use super::directory::{Directory, is_gone, keyed};
use super::memory::MemoryCounts;
use crate::error::{Context, Result};

/// The state that `cgroup.events` reports, which can lag behind what was asked for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Facts {
    pub populated: bool,
    pub frozen: bool,
}

/// An open `cgroup.events` or `memory.events`. After a change it polls as `POLLPRI` until it is read.
#[derive(Debug)]
pub struct EventsFile(File);

impl EventsFile {
    pub(super) fn open(directory: &Directory, file: &str) -> io::Result<Self> {
        directory.open_file(file, OFlag::O_RDONLY).map(Self)
    }

    /// Empty once the cgroup has been removed.
    fn text(&self) -> Result<String> {
        let mut buffer = [0; 512];
        let length = match self.0.read_at(&mut buffer, 0) {
            Err(error) if is_gone(&error) => 0,
            read => read.context(|| "cannot read the events of the job's cgroup")?,
        };
        Ok(String::from_utf8_lossy(&buffer[..length]).into_owned())
    }

    pub fn facts(&self) -> Result<Facts> {
        let text = self.text()?;
        let is_set = |key| keyed(&text, key) == Some(1);
        Ok(Facts { populated: is_set("populated"), frozen: is_set("frozen") })
    }

    pub fn memory_counts(&self) -> Result<MemoryCounts> {
        Ok(MemoryCounts::from_text(&self.text()?))
    }
}

impl AsFd for EventsFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
