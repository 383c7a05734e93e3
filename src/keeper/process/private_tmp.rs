//! A job's own `TMPDIR`. Root removes what a user filled, so no link is followed and no mount is
//! crossed.

use std::ffi::{CStr, CString};
use std::hash::{BuildHasher, RandomState};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat, openat2, renameat};
use nix::sys::stat::{FchmodatFlags, Mode, fchmodat, fstat};
use nix::unistd::{Gid, Uid, UnlinkatFlags, fchown, geteuid, mkdir, unlinkat};

use crate::error::{Context, Result, fail};
use crate::job::{JobId, plain};
use crate::linux::dirs;
use crate::linux::users::Identity;
use crate::store::spool::PrivateTmp;

const DIRECTORY: OFlag = OFlag::O_DIRECTORY.union(OFlag::O_NOFOLLOW).union(OFlag::O_CLOEXEC);
/// Anything deeper is moved to the top first, so that depth costs no stack and no descriptors.
const MAX_DEPTH: usize = 32;

/// A name that no other user can guess. Unlike that of `mkdtemp`, it is known before it is made.
pub fn choose(base: &Path, id: JobId) -> PathBuf {
    base.join(format!("jobpen-{id}-{:010x}", RandomState::new().hash_one(()) >> 24))
}

pub fn create(path: &Path, owner: Option<&Identity>) -> Result<PrivateTmp> {
    let base = path.parent().unwrap_or(path);
    let what = || format!("cannot make a private TMPDIR in {}", plain(base.display()));
    mkdir(path, Mode::S_IRWXU).context(what)?;
    let hand_over = || -> nix::Result<PrivateTmp> {
        let dir = openat(AT_FDCWD, path, DIRECTORY, Mode::empty())?;
        if let Some(owner) = owner {
            fchown(&dir, Some(Uid::from_raw(owner.uid)), Some(Gid::from_raw(owner.gid)))?;
        }
        Ok(PrivateTmp { path: path.into(), inode: fstat(&dir)?.st_ino })
    };
    hand_over().context(what).or_else(|error| dirs::remove_if_unused(path).and(Err(error)))
}

/// Takes as long as the tree is large, so a task calls this.
pub fn remove(tmp: &PrivateTmp) -> Result<()> {
    let path = tmp.path.path();
    let what = || format!("cannot remove all of {}", plain(&tmp.path));
    let (Some(base), Some(name)) = (path.parent(), path.file_name()) else { return Ok(()) };
    let name = CString::new(name.as_encoded_bytes()).context(what)?;
    let base = std::fs::File::open(base).context(what)?;
    let top = match enter(base.as_fd(), &name) {
        Err(Errno::ENOENT) => return Ok(()),
        top => top.context(what)?,
    };
    if fstat(&top).context(what)?.st_ino != tmp.inode {
        fail!("{}: the job put another directory in its place", what());
    }
    let mut removal = Removal { top: top.as_fd(), moved_up: 0, failure: Ok(()) };
    loop {
        let before = removal.moved_up;
        removal.empty(top.as_fd(), 0);
        if removal.moved_up == before {
            break;
        }
    }
    let removed = unlinkat(&base, name.as_c_str(), UnlinkatFlags::RemoveDir);
    removal.failure.and(unless_gone(removed)).context(what)
}

/// The task of a keeper that has just died may remove an entry before we do.
fn unless_gone(result: nix::Result<()>) -> nix::Result<()> {
    if result == Err(Errno::ENOENT) { Ok(()) } else { result }
}

fn enter(parent: BorrowedFd, name: &CStr) -> nix::Result<OwnedFd> {
    // The job may have made a directory unreadable. That does not hinder root, so root never
    // changes a mode here.
    if !geteuid().is_root() {
        match fchmodat(parent, name, Mode::S_IRWXU, FchmodatFlags::NoFollowSymlink) {
            Ok(()) | Err(Errno::EPERM | Errno::EOPNOTSUPP) => {}
            Err(errno) => return Err(errno),
        }
    }
    let stay = ResolveFlag::RESOLVE_NO_XDEV | ResolveFlag::RESOLVE_NO_SYMLINKS;
    openat2(parent, name, OpenHow::new().flags(DIRECTORY).resolve(stay))
}

struct Removal<'a> {
    top: BorrowedFd<'a>,
    /// How many directories were too deep, and were moved to the top.
    moved_up: u64,
    /// The first failure; the removal goes on past it.
    failure: nix::Result<()>,
}

impl Removal<'_> {
    fn empty(&mut self, dir: BorrowedFd, depth: usize) {
        let emptied = Dir::openat(dir, ".", DIRECTORY, Mode::empty()).and_then(|mut listing| {
            for entry in listing.iter() {
                let removed = self.remove_entry(dir, entry?.file_name(), depth);
                self.failure = self.failure.and(unless_gone(removed));
            }
            Ok(())
        });
        self.failure = self.failure.and(unless_gone(emptied));
    }

    fn remove_entry(&mut self, dir: BorrowedFd, name: &CStr, depth: usize) -> nix::Result<()> {
        if name == c"." || name == c".." {
            return Ok(());
        }
        match unlinkat(dir, name, UnlinkatFlags::NoRemoveDir) {
            Err(Errno::EISDIR) => {}
            other => return other,
        }
        let inner = enter(dir, name)?;
        if depth >= MAX_DEPTH {
            let new_name = format!("deep-{}", fstat(&inner)?.st_ino);
            return renameat(dir, name, self.top, new_name.as_str()).map(|()| self.moved_up += 1);
        }
        self.empty(inner.as_fd(), depth + 1);
        unlinkat(dir, name, UnlinkatFlags::RemoveDir)
    }
}
