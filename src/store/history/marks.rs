//! Two numbers about the history as a whole: up to when it lacks jobs, and how large it was when
//! this release took it over, or last repaired it.

use jiff::Timestamp;
use rusqlite::Connection;

use super::schema;
use crate::error::Result;
use crate::job::Size;
use crate::linux::clock;

/// `forgotten_until` is in Unix milliseconds, and 0 if no job is missing.
const CREATE_TABLE: &str = "
    CREATE TABLE IF NOT EXISTS marks (
        id INTEGER PRIMARY KEY CHECK (id = 1), forgotten_until INTEGER NOT NULL,
        inherited_bytes INTEGER NOT NULL
    );
    INSERT OR IGNORE INTO marks VALUES (1, 0, 0)";

pub fn note_forgotten(connection: &Connection, millisecond: i64) -> Result<()> {
    let sql = "UPDATE marks SET forgotten_until = max(forgotten_until, ?)";
    Ok(connection.prepare_cached(sql)?.execute([millisecond]).map(drop)?)
}

/// For a history that was made again, and so may lack a job of any age.
pub fn note_loss(connection: &Connection) -> Result<()> {
    connection.execute_batch(CREATE_TABLE)?;
    note_forgotten(connection, clock::wall().as_millisecond())
}

/// Makes the table. If ids are missing, their jobs are taken to have been pruned, oldest first.
pub fn note_earlier_pruning(connection: &Connection) -> Result<()> {
    connection.execute_batch(CREATE_TABLE)?;
    let sql = "SELECT CASE
        WHEN last_job > (SELECT count(*) FROM finished) + (SELECT count(*) FROM unfinished)
        THEN ifnull((SELECT min(finished_at) FROM finished), ?) ELSE 0 END FROM node";
    let until = connection.query_row(sql, [clock::wall().as_millisecond()], |row| row.get(0))?;
    note_forgotten(connection, until)
}

pub fn forgotten_until(connection: &Connection) -> Result<Option<Timestamp>> {
    let until = connection.query_row("SELECT forgotten_until FROM marks", [], |row| row.get(0))?;
    Ok((until > 0).then(|| Timestamp::from_millisecond(until).unwrap_or(Timestamp::MAX)))
}

pub fn note_inherited_size(connection: &Connection) -> Result<()> {
    let sql = "UPDATE marks SET inherited_bytes = max(inherited_bytes, ?)";
    let bytes = schema::used_size(connection)?.0.cast_signed();
    Ok(connection.prepare_cached(sql)?.execute([bytes]).map(drop)?)
}

pub fn inherited_size(connection: &Connection) -> Result<Size> {
    let mut statement = connection.prepare_cached("SELECT inherited_bytes FROM marks")?;
    Ok(Size(statement.query_row([], |row| row.get::<_, i64>(0))?.unsigned_abs()))
}
