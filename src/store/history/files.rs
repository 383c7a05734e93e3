//! The history's open files. If one is damaged, or is deleted, replaced or overwritten beneath the
//! agent, it is made again before any write counts as done.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rusqlite::Connection;
use rusqlite::config::DbConfig;

use super::id_ceiling::IdCeiling;
use super::touches::Touches;
use super::{repair, schema};
use crate::error::{Context, Error, ErrorKind, Result, fail};
use crate::job::plain;
use crate::linux::dirs;
use crate::linux::lock::DirectoryLock;
use crate::linux::stamp::FileStamp;

/// How long a restoration that failed is not tried again, as it copies the whole history.
const REST: Duration = Duration::from_secs(1);

/// A file as this process last left it.
struct KnownFile {
    path: PathBuf,
    stamp: Option<FileStamp>,
}

impl KnownFile {
    fn at(path: PathBuf) -> Self {
        Self { stamp: FileStamp::at(&path), path }
    }

    /// False too for a file that was deleted before its first stamp was taken.
    fn is_intact(&self) -> bool {
        self.stamp.is_some() && self.stamp == FileStamp::at(&self.path)
    }

    /// A file that has only been given another time is still intact.
    fn allow_touch(&mut self, touches: &mut Touches) {
        let now = FileStamp::at(&self.path);
        let is_same_file = now.zip(self.stamp).is_some_and(|(now, known)| now.id == known.id);
        if now != self.stamp && is_same_file && touches.is_only_touched(&self.path) {
            self.stamp = now;
        }
    }

    /// If the file was deleted or replaced meanwhile, that still shows afterwards.
    fn note_own_write(&mut self) {
        let is_same = |now: &FileStamp| self.stamp.is_none_or(|known| known.id == now.id);
        self.stamp = FileStamp::at(&self.path).filter(is_same).or(self.stamp);
    }
}

pub struct HistoryFiles {
    dir: PathBuf,
    connection: Connection,
    ids: IdCeiling,
    lock: Option<DirectoryLock>,
    database: KnownFile,
    log: KnownFile,
    ceiling: KnownFile,
    touches: Touches,
    /// Set while a repair has yet to succeed.
    is_closed: bool,
    failed_restoration: Option<(Instant, Error)>,
    was_replaced: bool,
}

pub fn is_damage<T>(result: &Result<T>) -> bool {
    result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Damaged)
}

/// Like [`schema::connect`], and looks for damage.
fn connect_and_check(path: &Path) -> Result<(Connection, bool)> {
    let (connection, is_new) = schema::connect(path)?;
    let verdict: String = connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
    if verdict != "ok" {
        fail!(kind: ErrorKind::Damaged, "{verdict}");
    }
    Ok((connection, is_new))
}

impl HistoryFiles {
    pub fn open(dir: &Path) -> Result<Self> {
        let path = dir.join(schema::FILE);
        let what = || format!("cannot open the history {}", plain(path.display()));
        let ids = IdCeiling::open(dir)?;
        let mut opened = connect_and_check(&path);
        if is_damage(&opened) {
            opened = repair::rebuild(&path, ids.ceiling()).map(|connection| (connection, true));
        }
        let (connection, is_new) = opened.context(what)?;
        if is_new {
            schema::raise_last_job(&connection, ids.ceiling()).context(what)?;
        }
        Ok(Self {
            dir: dir.into(),
            connection,
            ids,
            lock: None,
            touches: Touches::watch(dir),
            log: KnownFile::at(schema::log_of(&path)),
            database: KnownFile::at(path),
            ceiling: KnownFile::at(dir.join(IdCeiling::FILE)),
            is_closed: false,
            failed_restoration: None,
            was_replaced: false,
        })
    }

    pub fn hold(&mut self, lock: DirectoryLock) {
        self.lock = Some(lock);
    }

    pub fn path(&self) -> &Path {
        &self.database.path
    }

    pub fn connection(&self) -> &Connection {
        &self.connection
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    pub fn raise_id_ceiling(&mut self, id: i64) -> Result<()> {
        self.ids.raise_above(id)
    }

    /// Whether the database has been made again since this was last asked, and so may lack rows.
    pub fn take_was_replaced(&mut self) -> bool {
        std::mem::take(&mut self.was_replaced)
    }

    /// Call it after anything that may have written, even if that failed.
    pub fn note_own_write(&mut self) {
        self.touches.forget();
        for file in [&mut self.database, &mut self.log, &mut self.ceiling] {
            file.note_own_write();
        }
    }

    /// Succeeds only if the next agent would find all that has been committed.
    pub fn mend(&mut self) -> Result<()> {
        if let Some((_, error)) =
            self.failed_restoration.as_ref().filter(|it| it.0.elapsed() < REST)
        {
            return Err(error.clone());
        }
        let shown = plain(self.path().display()).to_string();
        let what = || format!("{shown} was deleted or changed, and cannot be restored");
        let restored = self.restore().context(what);
        self.failed_restoration = restored.clone().err().map(|error| (Instant::now(), error));
        restored
    }

    fn restore(&mut self) -> Result<()> {
        self.lock.as_mut().map_or(Ok(()), DirectoryLock::renew)?;
        if !self.ceiling.is_intact() {
            dirs::make(&self.dir, 0o700)?;
            self.ids.restore(&self.dir)?;
            self.flush_directory()?;
            self.ceiling = KnownFile::at(self.ceiling.path.clone());
        }
        let is_intact = |files: &Self| files.database.is_intact() && files.log.is_intact();
        if self.is_closed || is_intact(self) {
            return Ok(());
        }
        self.database.allow_touch(&mut self.touches);
        self.log.allow_touch(&mut self.touches);
        if is_intact(self) {
            return Ok(());
        }
        // Otherwise closing it could remove the new write-ahead log, which has the same name.
        self.connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        let keeps_old = !self.database.is_intact() && self.path().exists();
        let new = repair::restore(&self.connection, self.path(), self.ids.ceiling(), keeps_old)?;
        self.switch_to(new)
    }

    /// Replaces a database in which SQLite has met damage.
    pub fn repair(&mut self) -> Result<()> {
        // The old connection goes first, as SQLite removes the write-ahead log by name when it
        // closes one.
        self.connection = Connection::open_in_memory().context(|| "cannot repair the history")?;
        self.is_closed = true;
        let new = repair::rebuild(self.path(), self.ids.ceiling())?;
        self.switch_to(new)
    }

    fn switch_to(&mut self, new: Connection) -> Result<()> {
        schema::raise_last_job(&new, self.ids.ceiling())?;
        self.flush_directory()?;
        (self.connection, self.is_closed, self.was_replaced) = (new, false, true);
        self.touches = Touches::watch(&self.dir);
        self.database = KnownFile::at(self.database.path.clone());
        self.log = KnownFile::at(self.log.path.clone());
        Ok(())
    }

    /// With its parent, as the directory itself may be new.
    fn flush_directory(&self) -> Result<()> {
        self.dir.ancestors().take(2).try_for_each(|dir| {
            let flushed = File::open(dir).and_then(|dir| dir.sync_all());
            flushed.context(|| format!("cannot flush {}", plain(dir.display())))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_was_gone_from_the_start_is_not_intact() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("history.db");
        assert!(!KnownFile::at(path.clone()).is_intact());
        std::fs::write(&path, "").unwrap();
        assert!(KnownFile::at(path).is_intact());
    }
}
