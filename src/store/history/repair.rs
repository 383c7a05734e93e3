//! Getting past a damaged history with all that can still be read, and with no id given twice.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rusqlite::types::Value;
use rusqlite::{Connection, ErrorCode, OpenFlags, params_from_iter};

use super::database::{TABLES, connect};
use crate::error::{Context, Result};
use crate::job::plain;
use crate::linux::clock;

/// How far ahead of the newest id the ceiling is raised, so that few commits need to.
const HEADROOM: i64 = 1000;

/// A number that no id has passed, kept outside the database in case that is lost.
pub struct IdCeiling {
    file: File,
    ceiling: i64,
}

impl IdCeiling {
    pub fn open(dir: &Path) -> Result<Self> {
        let path = dir.join("id-ceiling");
        let open = || -> io::Result<Self> {
            let file = File::options()
                .read(true)
                .write(true)
                .create(true)
                .truncate(false)
                .mode(0o600)
                .open(&path)?;
            let mut digits = [b' '; 20];
            file.read_at(&mut digits, 0)?;
            // Without it, the database alone says which ids were given.
            let ceiling = str::from_utf8(&digits).ok().and_then(|text| text.trim().parse().ok());
            Ok(Self { file, ceiling: ceiling.unwrap_or(0) })
        };
        open().context(|| format!("cannot open {}", plain(path.display())))
    }

    pub fn ceiling(&self) -> i64 {
        self.ceiling
    }

    pub fn cover(&mut self, id: i64) -> Result<()> {
        if id > self.ceiling {
            let raised = id.saturating_add(HEADROOM);
            let written = self.file.write_all_at(format!("{raised:<19}\n").as_bytes(), 0);
            written.and_then(|()| self.file.sync_data()).context(|| "cannot write the history")?;
            self.ceiling = raised;
        }
        Ok(())
    }
}

pub fn is_damage(error: &rusqlite::Error) -> bool {
    matches!(error.sqlite_error_code(), Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Moves a database, with its write-ahead log if it has one.
fn rename(from: &Path, to: &Path) -> io::Result<()> {
    match std::fs::rename(with_suffix(from, "-wal"), with_suffix(to, "-wal")) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => std::fs::rename(from, to),
    }
}

/// Replaces the file at `path` with one that holds every row that can be read from it. Until that
/// is complete, the damaged file stays where it is.
pub fn rebuild(path: &Path, last_id: i64) -> Result<Connection> {
    let what = || format!("{} is damaged, and cannot be rebuilt", plain(path.display()));
    let draft = with_suffix(path, ".new");
    crate::linux::dirs::remove_file(&draft)
        .and(crate::linux::dirs::remove_file(&with_suffix(&draft, "-wal")))?;
    let saved = connect(&draft).and_then(|(new, _)| salvage(path, new, last_id)).context(what)?;
    let aside = with_suffix(path, &format!(".damaged-{}", clock::wall().as_millisecond()));
    rename(path, &aside).and_then(|()| rename(&draft, path)).context(what)?;
    tracing::error!(
        "the history was damaged: {saved} jobs were saved from it, and it is kept as {}, which may \
         hold jobs' environments",
        plain(aside.display())
    );
    connect(path).map(|(connection, _)| connection).context(what)
}

fn salvage(path: &Path, mut new: Connection, last_id: i64) -> rusqlite::Result<i64> {
    let old = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    let transaction = new.transaction()?;
    // This makes SQLite read a file that is shorter than its header says. If even the header is
    // damaged, there are no tables to find.
    let lenient = "PRAGMA writable_schema = ON; PRAGMA locking_mode = EXCLUSIVE";
    if old.execute_batch(lenient).is_ok() {
        for table in TABLES {
            copy_table(&old, &transaction, table, last_id)?;
        }
    }
    let count = "SELECT (SELECT count(*) FROM finished) + (SELECT count(*) FROM unfinished)";
    let saved = transaction.query_row(count, [], |row| row.get(0))?;
    transaction.commit().map(|()| saved)
}

/// Reads on in order of id, and after each damaged spot tries again from the next id.
fn copy_table(
    old: &Connection,
    new: &Connection,
    table: &str,
    last_id: i64,
) -> rusqlite::Result<()> {
    let Ok(mut select) = old.prepare(&format!("SELECT * FROM {table} WHERE id >= ? ORDER BY id"))
    else {
        return Ok(());
    };
    let columns = select.column_count();
    let mut insert = new.prepare(&format!(
        "INSERT OR REPLACE INTO {table} VALUES ({})",
        vec!["?"; columns].join(",")
    ))?;
    let mut next = 0;
    while next <= last_id.max(1) {
        let mut rows = select.query([next])?;
        loop {
            let values = match rows.next() {
                Ok(None) => return Ok(()),
                Ok(Some(row)) => (0..columns).map(|column| row.get(column)).collect(),
                Err(error) => Err(error),
            };
            let Ok::<Vec<Value>, _>(values) = values else { break };
            let Some(&Value::Integer(id)) =
                values.first().filter(|id| matches!(id, Value::Integer(id) if *id >= next))
            else {
                break;
            };
            match insert.execute(params_from_iter(values)) {
                Err(error) if error.sqlite_error_code() != Some(ErrorCode::ConstraintViolation) => {
                    return Err(error);
                }
                _ => next = id.saturating_add(1),
            }
        }
        next = next.saturating_add(1);
    }
    Ok(())
}
