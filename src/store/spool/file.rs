//! One spool, and the files beside it.

use std::ffi::OsStr;
use std::fs::{File, Metadata, TryLockError};
use std::io::{self, BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::replay::{Replay, replay};
use super::{Writer, line, planned, room};
use crate::error::{Context, ErrorKind, Result, fail};
use crate::job::{OsText, plain};
use crate::linux::{dirs, socket_files};

/// The path of a spool, which may not exist.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Spool(OsText);

fn open(path: &Path, create: bool) -> io::Result<File> {
    File::options().read(true).append(true).create_new(create).mode(0o600).open(path)
}

fn first_line(writer: &Writer) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    BufReader::new(writer.contents()?).read_until(b'\n', &mut line).map(|_| line)
}

impl Spool {
    pub fn at(dir: &Path, stem: &str) -> Self {
        Self(dir.join(format!("{stem}.spool")).as_path().into())
    }

    /// The path of the spool that `/proc` shows as `target`. One that was made again is shown for
    /// ever by the name of its draft, and as deleted.
    pub fn path_behind(target: &Path) -> Option<PathBuf> {
        let unlinked = target.as_os_str().as_bytes().strip_suffix(b" (deleted)");
        let path = unlinked.map_or(target, |path| Path::new(OsStr::from_bytes(path)));
        let extension = path.extension()?;
        let is_spool = extension == "spool" || (extension == "draft" && unlinked.is_some());
        is_spool.then(|| path.with_extension("spool"))
    }

    pub fn has_name_of(&self, path: &Path) -> bool {
        self.0.path().file_name() == path.file_name()
    }

    pub fn socket(&self) -> PathBuf {
        self.0.path().with_extension("sock")
    }

    /// Makes the keeper's socket.
    pub fn listen(&self) -> Result<UnixListener> {
        let (socket, bind) = (self.socket(), |path: &Path| UnixListener::bind(path));
        match socket_files::with_socket_path(&socket, bind) {
            // The old socket is replaced in one step: a job with none would pass for one that is
            // over, if this keeper died too.
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
                socket_files::replace_socket(&socket, bind)
            }
            bound => bound.context(|| format!("cannot make a socket beside {self}")),
        }
    }

    /// The directory may have been deleted.
    fn make_directory(&self) -> Result<()> {
        self.0.path().parent().filter(|dir| !dir.exists()).map_or(Ok(()), dirs::make_private)
    }

    /// Creates the spool, and locks it. Gives `None` if it exists already.
    pub fn create(&self) -> Result<Option<Writer>> {
        self.make_directory()?;
        match open(self.0.path(), true) {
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
        let file = match open(self.0.path(), false) {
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

    /// A keeper begins the header before it makes its socket, so this is no spool that it has just
    /// created.
    pub fn was_emptied(&self) -> bool {
        self.socket().exists() && self.metadata().is_ok_and(|meta| meta.len() == 0)
    }

    /// Whether a header of `length` bytes, which has just failed with `error`, is at fault itself:
    /// the disk would lack room for it even with no other job, and is not simply full.
    pub fn is_header_too_large(&self, length: usize, error: ErrorKind) -> bool {
        room::is_too_large(self.0.path().parent().unwrap_or(Path::new("/")), length, error)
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

    /// Whether `file` is what is at this path now.
    pub fn is(&self, file: &File) -> bool {
        let id = |meta: io::Result<Metadata>| meta.ok().map(|meta| (meta.dev(), meta.ino()));
        id(self.metadata()).is_some_and(|at_path| id(file.metadata()) == Some(at_path))
    }

    fn draft(&self) -> PathBuf {
        self.0.path().with_extension("draft")
    }

    /// If the file that `writer` holds has been deleted, this puts a copy in its place, and has
    /// `writer` hold that.
    pub fn restore(&self, writer: &mut Writer) -> Result<()> {
        let what = || format!("{self} was deleted, and cannot be made again");
        if self.is(writer.contents().context(what)?) {
            return Ok(());
        }
        if self.exists() {
            // `run` still holds the old file after its keeper has made the copy.
            let header = first_line(writer).context(what)?;
            match self.take_over()?.filter(|copy| first_line(copy).is_ok_and(|it| it == header)) {
                Some(copy) => *writer = copy,
                None => fail!("{}: another keeper has its name", what()),
            }
            return Ok(());
        }
        let draft = self.draft();
        self.make_directory().and_then(|()| dirs::remove_file(&draft)).context(what)?;
        // The copy appears whole and locked, so nobody takes its keeper for dead.
        let copied = open(&draft, true).and_then(|mut copy| {
            copy.lock()?;
            io::copy(&mut writer.contents()?, &mut copy)?;
            std::fs::hard_link(&draft, self.0.path()).map(|()| *writer = Writer::resuming(copy))
        });
        copied.context(what).and(dirs::remove_file(&draft))
    }

    /// What a new keeper carries on from: the file that `writer` holds, or what is `known` from the
    /// last keeper's messages if that is more. A file with no usable header is given the known one.
    /// The inner error says that this could not be written.
    pub fn recall(
        &self,
        writer: &mut Writer,
        known: Option<&Replay>,
    ) -> Result<(Replay, Result<()>)> {
        let what = || format!("cannot read {self}");
        let stored = replay(BufReader::new(writer.contents().context(what)?)).context(what);
        match (stored, known) {
            (Err(error), _) if error.kind() == ErrorKind::FromNewerRelease => Err(error),
            // The spool is behind if the disk was full.
            (Ok(Some(stored)), Some(known)) if known.state.seq > stored.state.seq => {
                Ok((Replay { state: known.state.clone(), ..stored }, Ok(())))
            }
            (Ok(Some(stored)), _) => Ok((stored, Ok(()))),
            (Ok(None) | Err(_), Some(known)) => {
                let written = writer.start_again(&line(&known.header));
                Ok((known.clone(), written.context(|| format!("cannot write {self}"))))
            }
            (Ok(None), None) => fail!("the job never started"),
            (Err(error), None) => Err(error),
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

    fn return_marker(&self) -> PathBuf {
        self.0.path().with_extension("returns")
    }

    /// Tells commands that the job is stopped only to go back to the queue, in case the agent dies.
    pub fn note_return(&self) -> Result<()> {
        File::create(self.return_marker())
            .map(drop)
            .context(|| format!("cannot write beside {self}"))
    }

    pub fn is_to_return(&self) -> bool {
        self.return_marker().exists()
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
        let socket = self.socket();
        let beside = [
            socket_files::draft_of_socket(&socket),
            socket,
            self.no_requeue_marker(),
            self.return_marker(),
            self.draft(),
        ];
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
pub(super) fn stem_of(name: &OsStr) -> Option<&str> {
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
    fn a_deleted_spool_is_made_again_but_not_over_another_jobs() {
        let dir = tempfile::tempdir().unwrap();
        let spool = Spool::at(&dir.path().join("jobs"), "1-1");
        let mut writer = spool.create().unwrap().unwrap();
        writer.append(b"ours\n").unwrap();
        std::fs::remove_dir_all(dir.path().join("jobs")).unwrap();
        spool.restore(&mut writer).unwrap();
        assert_eq!(std::fs::read(spool.0.path()).unwrap(), b"ours\n");
        assert!(spool.take_over().unwrap().is_none());

        spool.remove().unwrap();
        std::fs::write(spool.0.path(), "theirs\n").unwrap();
        assert!(spool.restore(&mut writer).is_err());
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
