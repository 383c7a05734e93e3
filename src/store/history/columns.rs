//! Reading the JSON in a row. The first column of each row here is the job's id.
//!
//! SQLite cannot see inside a value, so a row may be damaged in a sound file, or be from a newer
//! release. Such a row stays as it is, and the others are read.

use rusqlite::Row;

use super::{Finished, QueuedJob, Unfinished};
use crate::error::{Context, ErrorKind, Result};
use crate::job::{Event, JobId, Phase, Record, accepting_newer_words};
use crate::store::json;

/// A value that is not text reads as empty, and so as damaged.
pub fn text<'a>(row: &'a Row, column: usize) -> Result<&'a [u8]> {
    Ok(row.get_ref(column)?.as_bytes().unwrap_or_default())
}

pub fn key(id: JobId) -> i64 {
    i64::try_from(id.number()).unwrap_or(i64::MAX)
}

pub fn id(row: &Row) -> Result<JobId> {
    Ok(JobId::Agent(row.get::<_, i64>(0)?.unsigned_abs()))
}

/// From the columns `id, record`.
pub fn record(row: &Row) -> Result<Record> {
    let text = text(row, 1)?;
    let parse = || json::parse_versioned(text, Record::VERSION, |record: &Record| record.version);
    match accepting_newer_words(parse) {
        // A client would wait for ever for a job in an unknown phase, so it gets the strict error.
        Ok(Record { phase: Phase::Newer(_), .. }) => parse(),
        read => read,
    }
}

/// From the columns `id, events`.
pub fn events(row: &Row) -> Result<Vec<Event>> {
    events_at(row, 1)
}

fn events_at(row: &Row, column: usize) -> Result<Vec<Event>> {
    accepting_newer_words(|| json::parse(text(row, column)?))
}

/// From the columns `id, record, events`.
pub fn finished(row: &Row) -> Result<Finished> {
    Ok(Finished { record: record(row)?, events: events_at(row, 2)? })
}

/// From the columns `id, ticket, events, entries`.
pub fn unfinished(row: &Row) -> Result<Unfinished> {
    let (job, unknown) = json::parse_with_unknown(text(row, 1)?)?;
    let environment = match row.get_ref(3)?.as_bytes_or_null() {
        Ok(None) => None,
        // Without its environment a job cannot start, but it can still be shown and stopped.
        _ => unless_damaged(row, |row| json::parse(text(row, 3)?))?,
    };
    let events = events_at(row, 2)?;
    Ok(Unfinished { job: QueuedJob { unknown, ..job }, events, environment })
}

/// Logs damage, and gives `None` for it.
pub fn unless_damaged<T>(row: &Row, read: impl Fn(&Row) -> Result<T>) -> Result<Option<T>> {
    match read(row) {
        Err(error) if error.kind() == ErrorKind::Damaged => {
            tracing::error!("job {} is damaged in the history: {error}", id(row)?);
            Ok(None)
        }
        read => read.map(Some),
    }
}

/// Like [`unless_damaged`], with the job named in an error.
pub fn asked_for<T>(row: &Row, read: impl Fn(&Row) -> Result<T>) -> Result<Option<T>> {
    let id = id(row)?;
    unless_damaged(row, read).context(|| format!("cannot read job {id}"))
}

/// The row's job, and whether `read` finds no damage. Fails for a row of a newer release.
pub fn soundness<T>(row: &Row, read: impl Fn(&Row) -> Result<T>) -> Result<Option<(JobId, bool)>> {
    Ok(Some((id(row)?, asked_for(row, read)?.is_some())))
}

/// For one row of many. Logs one that is damaged or from a newer release, and gives `None` for it.
pub fn if_readable<T>(row: &Row, read: impl Fn(&Row) -> Result<T>) -> Result<Option<T>> {
    match asked_for(row, read) {
        Err(error) if error.kind() == ErrorKind::FromNewerRelease => {
            tracing::warn!("{error}");
            Ok(None)
        }
        read => read,
    }
}
