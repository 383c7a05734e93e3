//! Replacing a damaged history with all that can still be read from it.

use std::io;
use std::path::{Path, PathBuf};

use rusqlite::types::Value;
use rusqlite::{Connection, ErrorCode, OpenFlags, params_from_iter};

use super::schema::{self, TABLES};
use crate::error::{Context, ErrorKind, Result};
use crate::job::plain;
use crate::linux::{clock, dirs};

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
    let old = match open_damaged(path) {
        Err(error) if error.kind() == ErrorKind::FromNewerRelease => return Err(error),
        old => old.context(what)?,
    };
    let draft = with_suffix(path, ".new");
    dirs::remove_file(&draft).and(dirs::remove_file(&with_suffix(&draft, "-wal")))?;
    let saved =
        schema::connect(&draft).and_then(|(new, _)| salvage(old, new, last_id)).context(what)?;
    let aside = with_suffix(path, &format!(".damaged-{}", clock::wall().as_millisecond()));
    rename(path, &aside).and_then(|()| rename(&draft, path)).context(what)?;
    tracing::error!(
        "the history was damaged: {saved} jobs were saved from it, and it is kept as {}, which may \
         hold jobs' environments",
        plain(aside.display())
    );
    schema::connect(path).map(|(connection, _)| connection).context(what)
}

/// Gives `None` if even the file's header is damaged, so that there are no tables to find. Fails if
/// it is from a newer release, whose tables this one would not copy whole.
fn open_damaged(path: &Path) -> Result<Option<Connection>> {
    let old = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    // This makes SQLite read a file that is shorter than its header says.
    if old.execute_batch("PRAGMA writable_schema = ON; PRAGMA locking_mode = EXCLUSIVE").is_err() {
        return Ok(None);
    }
    match schema::version(&old) {
        Err(error) if error.kind() == ErrorKind::FromNewerRelease => Err(error),
        _ => Ok(Some(old)),
    }
}

/// Gives the number of jobs that were saved. Both files are closed by then.
fn salvage(old: Option<Connection>, mut new: Connection, last_id: i64) -> Result<i64> {
    let transaction = new.transaction()?;
    if let Some(old) = old {
        TABLES.iter().try_for_each(|table| copy_table(&old, &transaction, table, last_id))?;
    }
    let count = "SELECT (SELECT count(*) FROM finished) + (SELECT count(*) FROM unfinished)";
    let saved = transaction.query_row(count, [], |row| row.get(0))?;
    transaction.commit()?;
    Ok(saved)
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
