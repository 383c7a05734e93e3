//! The tables, and every statement on them.

use std::collections::BTreeSet;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rusqlite::types::Type;
use rusqlite::{Connection, OptionalExtension, Row, params};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Finished, NodeState, Unfinished, Write, repair};
use crate::error::{Context, Result, fail};
use crate::job::{Event, JobId, Record, plain};

/// Kept in `user_version`.
const VERSION: u32 = 1;

const SCHEMA: &str = "
    CREATE TABLE unfinished (id INTEGER PRIMARY KEY, ticket TEXT NOT NULL, events TEXT NOT NULL);
    CREATE TABLE environments (id INTEGER PRIMARY KEY, entries TEXT NOT NULL);
    CREATE TABLE finished (
        id INTEGER PRIMARY KEY, uid INTEGER NOT NULL, name TEXT, finished_at INTEGER NOT NULL,
        record TEXT NOT NULL, events TEXT NOT NULL
    );
    CREATE INDEX finished_by_name ON finished (uid, name) WHERE name IS NOT NULL;
    CREATE INDEX finished_by_time ON finished (finished_at);
    CREATE TABLE node (id INTEGER PRIMARY KEY CHECK (id = 1), state TEXT NOT NULL, last_job INTEGER NOT NULL);
    INSERT INTO node VALUES (1, '{}', 0);
";
pub(super) const TABLES: [&str; 4] = ["unfinished", "environments", "finished", "node"];

/// An erased environment lingers in the write-ahead log until that is emptied, which costs two
/// more flushes. So it is done at most this often.
const SCRUB_EVERY: Duration = Duration::from_millis(100);
const SCRUB_AFTER_FAILURE: Duration = Duration::from_secs(10);

const PAGE_BYTES: usize = 1 << 20;
const NEWEST_BYTES: usize = 8 << 20;

pub struct Database {
    connection: Connection,
    path: PathBuf,
    ids: repair::IdCeiling,
    /// Set while a repair has yet to succeed.
    is_closed: bool,
    has_erased: bool,
    next_scrub: Instant,
}

fn key(id: JobId) -> i64 {
    i64::try_from(id.number()).unwrap_or(i64::MAX)
}

fn json(value: &impl Serialize) -> rusqlite::Result<String> {
    serde_json::to_string(value)
        .map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))
}

fn parsed<T: DeserializeOwned>(row: &Row, column: usize) -> rusqlite::Result<T> {
    let damaged = |error: serde_json::Error| {
        rusqlite::Error::FromSqlConversionFailure(column, Type::Text, error.into())
    };
    serde_json::from_slice(row.get_ref(column)?.as_bytes().unwrap_or_default()).map_err(damaged)
}

/// SQLite cannot see damage inside a value. Such a row is named and skipped, and the rest is read.
fn unless_damaged<T>(row: &Row, value: rusqlite::Result<T>) -> rusqlite::Result<Option<T>> {
    let id: i64 = row.get(0)?;
    Ok(value.map_err(|error| tracing::error!("job {id} is damaged in the history: {error}")).ok())
}

fn finished(row: &Row) -> rusqlite::Result<Option<Finished>> {
    unless_damaged(
        row,
        parsed(row, 1).and_then(|record| Ok(Finished { record, events: parsed(row, 2)? })),
    )
}

/// Gives the format's version too. An empty file gets the tables.
pub(super) fn connect(path: &Path) -> rusqlite::Result<(Connection, u32)> {
    // SQLite gives its other files the mode of this one. A failure here shows in the next line.
    drop(std::fs::File::options().append(true).create(true).mode(0o600).open(path));
    let connection = Connection::open(path)?;
    // With one user there is no need for the shared-memory file, which a full disk would refuse.
    connection.execute_batch("PRAGMA locking_mode = EXCLUSIVE; PRAGMA secure_delete = ON")?;
    let version = connection.query_row("PRAGMA user_version", [], |row| row.get(0))?;
    if version <= VERSION {
        connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")?;
    }
    if version == 0 {
        connection
            .execute_batch(&format!("BEGIN; {SCHEMA} PRAGMA user_version = {VERSION}; COMMIT"))?;
    }
    Ok((connection, version))
}

impl Database {
    /// Opens the history in `dir`. A damaged one is set aside, and all that can be read is kept.
    pub fn open(dir: &Path) -> Result<Self> {
        let path = dir.join("history.db");
        let what = || format!("cannot open the history {}", plain(path.display()));
        let ids = repair::IdCeiling::open(dir)?;
        let checked = connect(&path).and_then(|(connection, version)| {
            let verdict: String =
                connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
            Ok((verdict == "ok").then_some((connection, version)))
        });
        let (connection, is_whole) = match checked {
            Ok(Some((_, version))) if version > VERSION => {
                fail!("{}: it has format {version}, from a newer jobpen; use that release", what())
            }
            Ok(Some((connection, version))) => (connection, version > 0),
            Err(error) if !repair::is_damage(&error) => return Err(error).context(what),
            Ok(None) | Err(_) => (repair::rebuild(&path, ids.ceiling())?, false),
        };
        let next_scrub = Instant::now();
        let database = Self {
            connection,
            path: path.clone(),
            ids,
            is_closed: false,
            has_erased: true,
            next_scrub,
        };
        if !is_whole {
            database.note_job(database.ids.ceiling()).context(what)?;
        }
        Ok(database)
    }

    /// Runs `work`; if that meets damage, repairs the history and runs it again.
    pub(super) fn with_repair<T>(
        &mut self,
        work: impl Fn(&Self) -> rusqlite::Result<T>,
    ) -> Result<T> {
        let result = match (!self.is_closed).then(|| work(self)) {
            Some(result) if !result.as_ref().is_err_and(repair::is_damage) => result,
            _ => {
                let what = || "cannot repair the history";
                // Closed first, as closing removes the files beside it by name.
                self.connection = Connection::open_in_memory().context(what)?;
                self.is_closed = true;
                self.connection = repair::rebuild(&self.path, self.ids.ceiling())?;
                self.is_closed = false;
                self.note_job(self.ids.ceiling()).and_then(|()| work(self))
            }
        };
        result.context(|| format!("cannot use the history {}", plain(self.path.display())))
    }

    pub(super) fn commit(&mut self, writes: &[Write]) -> Result<()> {
        if writes.is_empty() {
            return Ok(());
        }
        let newest = |write: &Write| match write {
            Write::Unfinished(jobs) => jobs.iter().map(|job| key(job.ticket.id)).max(),
            Write::Finished(job) => Some(key(job.record.id)),
            Write::Node(_) | Write::Prune { .. } => None,
        };
        let newest = writes.iter().filter_map(newest).max();
        newest.map_or(Ok(()), |id| self.ids.cover(id))?;
        let finished: BTreeSet<JobId> = (writes.iter())
            .filter_map(
                |write| if let Write::Finished(job) = write { Some(job.record.id) } else { None },
            )
            .collect();
        let is_outdated = |write: &Write| matches!(write, Write::Unfinished(jobs) if jobs.iter().all(|job| finished.contains(&job.ticket.id)));
        self.has_erased |= self.with_repair(|database| {
            let transaction = database.connection.unchecked_transaction()?;
            let mut has_erased = false;
            for write in writes.iter().filter(|write| !is_outdated(write)) {
                has_erased |= database.apply(write)?;
            }
            newest.map_or(Ok(()), |id| database.note_job(id))?;
            transaction.commit().map(|()| has_erased)
        })?;
        Ok(())
    }

    fn run(&self, sql: &str, parameters: impl rusqlite::Params) -> rusqlite::Result<usize> {
        self.connection.prepare_cached(sql)?.execute(parameters)
    }

    fn note_job(&self, id: i64) -> rusqlite::Result<()> {
        self.run("UPDATE node SET last_job = ?1 WHERE last_job < ?1", [id]).map(drop)
    }

    /// Says whether an environment was erased.
    fn apply(&self, write: &Write) -> rusqlite::Result<bool> {
        let erase = |id| self.run("DELETE FROM environments WHERE id = ?", [key(id)]);
        let mut erased = 0;
        match write {
            Write::Unfinished(jobs) => {
                for Unfinished { ticket, events, environment } in jobs {
                    let id = key(ticket.id);
                    self.run(
                        "REPLACE INTO unfinished VALUES (?, ?, ?)",
                        params![id, json(ticket)?, json(events)?],
                    )?;
                    match environment {
                        None => erased += erase(ticket.id)?,
                        Some(entries) => {
                            self.run(
                                "INSERT OR IGNORE INTO environments VALUES (?, ?)",
                                params![id, json(entries)?],
                            )?;
                        }
                    }
                }
            }
            Write::Finished(job) => {
                let Finished { record, events } = &**job;
                let name = record.name.as_ref().map(|name| name.as_str());
                let at = record.finished_at.unwrap_or(record.submitted_at).as_millisecond();
                let row =
                    params![key(record.id), record.uid, name, at, json(record)?, json(events)?];
                self.run("REPLACE INTO finished VALUES (?, ?, ?, ?, ?, ?)", row)?;
                self.run("DELETE FROM unfinished WHERE id = ?", [key(record.id)])?;
                erased += erase(record.id)?;
            }
            Write::Node(state) => drop(self.run("UPDATE node SET state = ?", [json(state)?])?),
            Write::Prune { before, keep } => {
                self.run("DELETE FROM finished WHERE finished_at < ?", [before.as_millisecond()])?;
                // There are no more jobs than ids, and counting the ids is free.
                if self.last_job()? > u64::from(*keep) {
                    let excess = "SELECT id FROM finished ORDER BY finished_at DESC, id DESC LIMIT -1 OFFSET ?";
                    self.run(&format!("DELETE FROM finished WHERE id IN ({excess})"), [keep])?;
                }
            }
        }
        Ok(erased > 0)
    }

    pub(super) fn scrub_due_in(&self) -> Option<Duration> {
        self.has_erased.then(|| self.next_scrub.saturating_duration_since(Instant::now()))
    }

    pub(super) fn scrub_now(&mut self) {
        self.next_scrub = Instant::now();
        self.scrub_if_due();
    }

    pub(super) fn scrub_if_due(&mut self) {
        if self.scrub_due_in() == Some(Duration::ZERO) {
            let scrubbed = self.connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
            self.has_erased = scrubbed.is_err();
            self.next_scrub =
                Instant::now() + if self.has_erased { SCRUB_AFTER_FAILURE } else { SCRUB_EVERY };
            if let Err(error) = scrubbed {
                tracing::warn!("cannot yet erase environments from the history's log: {error}");
            }
        }
    }

    fn rows<T>(
        &self,
        sql: &str,
        parameters: impl rusqlite::Params,
        read: impl FnMut(&Row) -> rusqlite::Result<Option<T>>,
    ) -> rusqlite::Result<Vec<T>> {
        let mut statement = self.connection.prepare_cached(sql)?;
        statement.query_map(parameters, read)?.filter_map(Result::transpose).collect()
    }

    /// Stops after the row that takes the text past `most`, as a command line may be megabytes long.
    fn rows_within<T>(
        &self,
        most: usize,
        sql: &str,
        parameters: impl rusqlite::Params,
        mut read: impl FnMut(&Row) -> rusqlite::Result<Option<T>>,
    ) -> rusqlite::Result<Vec<T>> {
        let mut statement = self.connection.prepare_cached(sql)?;
        let columns = statement.column_count();
        let (mut rows, mut found, mut bytes) = (statement.query(parameters)?, Vec::new(), 0);
        while bytes <= most
            && let Some(row) = rows.next()?
        {
            for column in 0..columns {
                bytes += row.get_ref(column)?.as_bytes().map_or(0, <[u8]>::len);
            }
            found.extend(read(row)?);
        }
        Ok(found)
    }

    /// The highest id that was ever given.
    pub fn last_job(&self) -> rusqlite::Result<u64> {
        let last = self.connection.query_row("SELECT last_job FROM node", [], |row| row.get(0));
        last.map(|last: i64| last.unsigned_abs())
    }

    pub fn node(&self) -> rusqlite::Result<NodeState> {
        let state =
            self.connection.query_row("SELECT state FROM node", [], |row| Ok(parsed(row, 0)))?;
        Ok(state.unwrap_or_else(|error| {
            tracing::error!(
                "`drain` and `node set` are damaged in the history, and undone: {error}"
            );
            NodeState::default()
        }))
    }

    pub fn unfinished(&self) -> rusqlite::Result<Vec<Unfinished>> {
        let sql = "SELECT id, ticket, events, entries FROM unfinished LEFT JOIN environments USING (id) ORDER BY id";
        self.rows(sql, [], |row| {
            let job = parsed(row, 1).and_then(|ticket| {
                Ok(Unfinished { ticket, events: parsed(row, 2)?, environment: parsed(row, 3).ok() })
            });
            unless_damaged(row, job)
        })
    }

    pub fn finished(&self, id: JobId) -> rusqlite::Result<Option<Finished>> {
        let sql = "SELECT id, record, events FROM finished WHERE id = ?";
        Ok(self.rows(sql, [key(id)], finished)?.pop())
    }

    pub fn newest_named(&self, uid: u32, name: &str) -> rusqlite::Result<Option<JobId>> {
        let sql = "SELECT id FROM finished WHERE uid = ? AND name = ? ORDER BY id DESC LIMIT 1";
        let id = self.connection.query_row(sql, params![uid, name], |row| row.get(0)).optional()?;
        Ok(id.map(|id: i64| JobId::Agent(id.unsigned_abs())))
    }

    /// Newest first. Here and below, fewer come if they are large.
    pub fn newest(&self, count: u32) -> rusqlite::Result<Vec<Finished>> {
        self.rows_within(
            NEWEST_BYTES,
            "SELECT id, record, events FROM finished ORDER BY id DESC LIMIT ?",
            [count],
            finished,
        )
    }

    /// The events of each of the newest jobs.
    pub fn newest_events(&self, count: u32) -> rusqlite::Result<Vec<Vec<Event>>> {
        let sql = "SELECT id, events FROM finished ORDER BY id DESC LIMIT ?";
        self.rows_within(NEWEST_BYTES, sql, [count], |row| unless_damaged(row, parsed(row, 1)))
    }

    /// The records after `after`, oldest first. One that is damaged is `None`.
    pub fn page(&self, after: JobId, count: u32) -> rusqlite::Result<Vec<(JobId, Option<Record>)>> {
        let sql = "SELECT id, record FROM finished WHERE id > ? ORDER BY id LIMIT ?";
        self.rows_within(PAGE_BYTES, sql, params![key(after), count], |row| {
            let id = JobId::Agent(row.get::<_, i64>(0)?.unsigned_abs());
            Ok(Some((id, unless_damaged(row, parsed(row, 1))?)))
        })
    }
}
