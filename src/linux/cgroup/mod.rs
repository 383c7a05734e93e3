//! One directory of the cgroup v2 file system.

mod limits;
mod members;
mod memory;
mod mount;
mod pressure;
mod usage;

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use nix::dir::{Dir, Type};
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, openat};
use nix::sys::stat::{Mode, fstat, mkdirat};
use nix::unistd::{UnlinkatFlags, unlinkat};
use serde::{Deserialize, Serialize};

use crate::error::{Context, Result};
use crate::job::{OsText, plain};

pub use limits::{Controller, settings};
pub use memory::OomCounts;
pub use mount::Mount;
pub use pressure::Pressure;

const DIRECTORY: OFlag = OFlag::O_DIRECTORY.union(OFlag::O_CLOEXEC);

#[derive(Debug)]
pub struct Cgroup {
    dir: OwnedFd,
    path: PathBuf,
}

/// Names one cgroup for good: a later one at the same path has another inode.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CgroupRef {
    pub path: OsText,
    pub inode: u64,
}

impl CgroupRef {
    /// `None` if it has been removed.
    pub fn open(&self) -> Result<Option<Cgroup>> {
        match Cgroup::open(self.path.path()) {
            Err(Errno::ENOENT) => Ok(None),
            opened => {
                let cgroup = opened.context(|| format!("cannot open {}", plain(&self.path)))?;
                Ok((cgroup.reference()?.inode == self.inode).then_some(cgroup))
            }
        }
    }
}

/// Whether an error says only that the cgroup has been removed.
fn is_gone(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ENODEV))
}

/// The number after `key` in a file of `key number` lines.
fn keyed(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse().ok())
}

impl Cgroup {
    pub fn open(path: &Path) -> nix::Result<Self> {
        Ok(Self { dir: openat(AT_FDCWD, path, DIRECTORY, Mode::empty())?, path: path.to_owned() })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn reference(&self) -> Result<CgroupRef> {
        let stat = fstat(&self.dir).context(|| format!("cannot examine {self}"))?;
        Ok(CgroupRef { path: self.path().into(), inode: stat.st_ino })
    }

    pub fn child(&self, name: impl AsRef<OsStr>) -> nix::Result<Self> {
        let name = name.as_ref();
        Ok(Self {
            dir: openat(&self.dir, name, DIRECTORY, Mode::empty())?,
            path: self.path.join(name),
        })
    }

    pub fn create(&self, name: &str) -> nix::Result<Self> {
        mkdirat(&self.dir, name, Mode::from_bits_truncate(0o755))?;
        self.child(name)
    }

    pub fn open_file(&self, name: &str, access: OFlag) -> io::Result<File> {
        Ok(openat(&self.dir, name, access | OFlag::O_CLOEXEC, Mode::empty())?.into())
    }

    fn read(&self, name: &str) -> io::Result<String> {
        let mut text = String::with_capacity(512);
        // `take` spares the calls with which `File` asks for a size that these files lack.
        self.open_file(name, OFlag::O_RDONLY)?.take(u64::MAX).read_to_string(&mut text)?;
        Ok(text)
    }

    /// `None` if the file is missing or says `max`.
    pub fn number(&self, name: &str) -> Option<u64> {
        self.read(name).ok()?.trim().parse().ok()
    }

    fn try_write(&self, name: &str, value: &str) -> io::Result<()> {
        self.open_file(name, OFlag::O_WRONLY)?.write_all(value.as_bytes())
    }

    pub fn write(&self, name: &str, value: &str) -> Result<()> {
        self.try_write(name, value).context(|| format!("cannot write {value} to {self}/{name}"))
    }

    pub fn has(&self, name: &str) -> bool {
        nix::sys::stat::fstatat(&self.dir, name, nix::fcntl::AtFlags::empty()).is_ok()
    }

    /// Moves the calling process here.
    pub fn join(&self) -> Result<()> {
        self.write("cgroup.procs", "0")
    }

    pub fn events(&self) -> Result<Events> {
        let file = self.open_file("cgroup.events", OFlag::O_RDONLY);
        file.map(Events).context(|| format!("cannot open {self}/cgroup.events"))
    }

    pub fn set_frozen(&self, frozen: bool) -> Result<()> {
        self.write("cgroup.freeze", if frozen { "1" } else { "0" })
    }

    /// Thaws this cgroup and every one that the job made and froze beneath it.
    pub fn thaw_every_level(&self) -> Result<()> {
        let beneath = self.visit(&mut |_, cgroup| cgroup.try_write("cgroup.freeze", "0"));
        self.set_frozen(false).and(beneath.context(|| format!("cannot thaw all of {self}")))
    }

    fn child_names(&self) -> io::Result<Vec<OsString>> {
        if fstat(&self.dir)?.st_nlink <= 2 {
            return Ok(Vec::new());
        }
        let mut names = Vec::new();
        for entry in Dir::openat(&self.dir, ".", DIRECTORY, Mode::empty())?.iter() {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if entry.file_type() == Some(Type::Directory) && name != "." && name != ".." {
                names.push(name.to_owned());
            }
        }
        Ok(names)
    }

    /// Calls `each` with every cgroup beneath this one and its parent, deepest first. One that is
    /// removed meanwhile is skipped.
    fn visit(&self, each: &mut dyn FnMut(&Self, &Self) -> io::Result<()>) -> io::Result<()> {
        for name in self.child_names()? {
            let child = self.child(name).map_err(io::Error::from);
            match child.and_then(|child| child.visit(each).and_then(|()| each(self, &child))) {
                Err(error) if !is_gone(&error) => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    /// Removes the whole tree. Gives `false` if a process is still in it.
    pub fn remove(&self) -> Result<bool> {
        let removed = self.visit(&mut |parent, child| {
            let name = child.path.file_name().unwrap_or_default();
            Ok(unlinkat(&parent.dir, name, UnlinkatFlags::RemoveDir)?)
        });
        match removed.and_then(|()| std::fs::remove_dir(&self.path)) {
            Err(error) if error.raw_os_error() == Some(libc::EBUSY) => Ok(false),
            Err(error) if is_gone(&error) => Ok(true),
            other => other.map(|()| true).context(|| format!("cannot remove {self}")),
        }
    }
}

impl AsFd for Cgroup {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.dir.as_fd()
    }
}

impl std::fmt::Display for Cgroup {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        plain(self.path.display()).fmt(f)
    }
}

/// What the kernel reports, as opposed to what was asked of it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Facts {
    pub populated: bool,
    pub frozen: bool,
}

/// An open `cgroup.events` or `memory.events`. It polls as urgent from a change until it is read.
#[derive(Debug)]
pub struct Events(File);

impl Events {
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
}

impl AsFd for Events {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
