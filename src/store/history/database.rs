//! Every statement on the history's tables.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rusqlite::{Connection, Params, Row, params};
use serde::Serialize;

use super::columns::{self, asked_for, if_readable};
use super::id_ceiling::IdCeiling;
use super::scrub::ScrubSchedule;
use super::{Finished, NodeState, Unfinished, Write, repair, schema};
use crate::error::{Context, ErrorKind, Result, fail};
use crate::job::{Event, JobId, Record, plain};
use crate::store::{UnknownFields, json};

/// How much text one read may give, as a command line may be megabytes long.
const PAGE_BYTES: usize = 1 << 20;
const NEWEST_BYTES: usize = 8 << 20;

const SELECT_UNFINISHED: &str =
    "SELECT id, ticket, events, entries FROM unfinished LEFT JOIN environments USING (id)";

pub struct Database {
    connection: Connection,
    path: PathBuf,
    ids: IdCeiling,
    /// Set while a repair has yet to succeed.
    is_closed: bool,
    scrubs: ScrubSchedule,
}

fn key(id: JobId) -> i64 {
    i64::try_from(id.number()).unwrap_or(i64::MAX)
}

fn text(value: &impl Serialize) -> Result<String> {
    json::write_with_unknown(value, &UnknownFields::default())
}

fn is_damage<T>(result: &Result<T>) -> bool {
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

impl Database {
    /// Opens the history in `dir`. A damaged one is set aside, and all that can be read is kept.
    /// One from a newer release is refused.
    pub fn open(dir: &Path) -> Result<Self> {
        let path = dir.join("history.db");
        let what = || format!("cannot open the history {}", plain(path.display()));
        let ids = IdCeiling::open(dir)?;
        let mut opened = connect_and_check(&path);
        if is_damage(&opened) {
            opened = repair::rebuild(&path, ids.ceiling()).map(|connection| (connection, true));
        }
        let (connection, is_new) = opened.context(what)?;
        let scrubs = ScrubSchedule::new(Instant::now());
        let database = Self { connection, path: path.clone(), ids, is_closed: false, scrubs };
        if is_new {
            database.raise_last_job(database.ids.ceiling()).context(what)?;
        }
        Ok(database)
    }

    /// Runs `work`; if that meets damage to the file, repairs it and runs `work` again.
    pub(super) fn with_repair<T>(&mut self, work: impl Fn(&Self) -> Result<T>) -> Result<T> {
        let result = match (!self.is_closed).then(|| work(self)) {
            Some(result) if !is_damage(&result) => result,
            _ => {
                // The old connection goes first, as SQLite removes the write-ahead log by name
                // when it closes one.
                self.connection =
                    Connection::open_in_memory().context(|| "cannot repair the history")?;
                self.is_closed = true;
                self.connection = repair::rebuild(&self.path, self.ids.ceiling())?;
                self.is_closed = false;
                self.raise_last_job(self.ids.ceiling()).and_then(|()| work(self))
            }
        };
        match result {
            // That is about one job, and nothing is wrong with the history.
            Err(error) if error.kind() == ErrorKind::FromNewerRelease => Err(error),
            _ => {
                result.context(|| format!("cannot use the history {}", plain(self.path.display())))
            }
        }
    }

    /// Makes all of the writes, or none.
    pub(super) fn commit(&mut self, writes: &[Write]) -> Result<()> {
        if writes.is_empty() {
            return Ok(());
        }
        let newest = writes.iter().filter_map(Write::newest_job).max().map(key);
        newest.map_or(Ok(()), |id| self.ids.raise_above(id))?;
        let finished: BTreeSet<JobId> = writes.iter().filter_map(Write::finished_job).collect();
        let is_outdated = |write: &Write| match write {
            Write::Unfinished(jobs) => jobs.iter().all(|job| finished.contains(&job.job.id)),
            _ => false,
        };
        let has_erased = self.with_repair(|database| {
            let transaction = database.connection.unchecked_transaction()?;
            let mut has_erased = false;
            for write in writes.iter().filter(|write| !is_outdated(write)) {
                has_erased |= database.apply(write)?;
            }
            newest.map_or(Ok(()), |id| database.raise_last_job(id))?;
            transaction.commit()?;
            Ok(has_erased)
        })?;
        if has_erased {
            self.scrubs.note_erasure();
        }
        Ok(())
    }

    fn run(&self, sql: &str, parameters: impl Params) -> Result<usize> {
        Ok(self.connection.prepare_cached(sql)?.execute(parameters)?)
    }

    fn raise_last_job(&self, id: i64) -> Result<()> {
        self.run("UPDATE node SET last_job = ?1 WHERE last_job < ?1", [id]).map(drop)
    }

    /// Says whether an environment was erased.
    fn apply(&self, write: &Write) -> Result<bool> {
        let erase = |id| self.run("DELETE FROM environments WHERE id = ?", [key(id)]);
        let mut erased = 0;
        match write {
            Write::Unfinished(jobs) => {
                for Unfinished { job, events, environment } in jobs {
                    let (id, stored) = (key(job.id), json::write_with_unknown(job, &job.unknown)?);
                    let row = params![id, stored, text(events)?];
                    self.run("REPLACE INTO unfinished VALUES (?, ?, ?)", row)?;
                    match environment {
                        None => erased += erase(job.id)?,
                        Some(entries) => {
                            let row = params![id, text(entries)?];
                            self.run("INSERT OR IGNORE INTO environments VALUES (?, ?)", row)?;
                        }
                    }
                }
            }
            Write::Finished(job) => {
                let Finished { record, events } = &**job;
                let name = record.name.as_ref().map(|name| name.as_str());
                let at = record.finished_at.unwrap_or(record.submitted_at).as_millisecond();
                let row =
                    params![key(record.id), record.uid, name, at, text(record)?, text(events)?];
                self.run("REPLACE INTO finished VALUES (?, ?, ?, ?, ?, ?)", row)?;
                self.run("DELETE FROM unfinished WHERE id = ?", [key(record.id)])?;
                erased += erase(record.id)?;
            }
            Write::Node(state) => {
                let unknown = self.stored_node()?.map(|(_, unknown)| unknown).unwrap_or_default();
                self.run(
                    "UPDATE node SET state = ?",
                    [json::write_with_unknown(state, &unknown)?],
                )?;
            }
            Write::Prune { before, keep } => {
                self.run("DELETE FROM finished WHERE finished_at < ?", [before.as_millisecond()])?;
                // This saves a scan of the table until more than `keep` ids have been given.
                if self.last_job()? > u64::from(*keep) {
                    let excess = "SELECT id FROM finished ORDER BY finished_at DESC, id DESC LIMIT -1 OFFSET ?";
                    self.run(&format!("DELETE FROM finished WHERE id IN ({excess})"), [keep])?;
                }
            }
        }
        Ok(erased > 0)
    }

    /// How long until [`Self::scrub`] should be called. `None` if it has nothing to do.
    pub(super) fn scrub_due_in(&self) -> Option<Duration> {
        self.scrubs.due_in(Instant::now())
    }

    /// Empties the write-ahead log, if that may hold a deleted environment.
    pub(super) fn scrub(&mut self) {
        if self.scrub_due_in().is_some() {
            let scrubbed = self.connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
            self.scrubs.note_scrub(scrubbed.is_ok(), Instant::now());
            if let Err(error) = scrubbed {
                tracing::warn!("cannot yet erase environments from the history's log: {error}");
            }
        }
    }

    /// What `read` makes of the rows, up to the one that takes their text past `max_bytes`.
    fn rows<T>(
        &self,
        max_bytes: usize,
        sql: &str,
        parameters: impl Params,
        read: impl Fn(&Row) -> Result<Option<T>>,
    ) -> Result<Vec<T>> {
        let mut statement = self.connection.prepare_cached(sql)?;
        let width = statement.column_count();
        let (mut rows, mut found, mut bytes) = (statement.query(parameters)?, Vec::new(), 0);
        while bytes <= max_bytes
            && let Some(row) = rows.next()?
        {
            for column in 0..width {
                bytes += columns::text(row, column)?.len();
            }
            found.extend(read(row)?);
        }
        Ok(found)
    }

    /// What `read` makes of the first row, if there is one.
    fn row<T>(
        &self,
        sql: &str,
        parameters: impl Params,
        read: impl Fn(&Row) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let mut statement = self.connection.prepare_cached(sql)?;
        statement.query(parameters)?.next()?.map_or(Ok(None), read)
    }

    /// The highest id that was ever given.
    pub fn last_job(&self) -> Result<u64> {
        let sql = "SELECT max(last_job, (SELECT ifnull(max(id), 0) FROM unfinished)) FROM node";
        Ok(self.connection.query_row(sql, [], |row| row.get::<_, i64>(0))?.unsigned_abs())
    }

    /// `None` if it is damaged.
    fn stored_node(&self) -> Result<Option<(NodeState, UnknownFields)>> {
        self.row("SELECT state FROM node", [], |row| {
            match json::parse_with_unknown(columns::text(row, 0)?) {
                Err(error) if error.kind() == ErrorKind::Damaged => {
                    let what = "`drain` and `node set` are damaged in the history, and undone";
                    tracing::error!("{what}: {error}");
                    Ok(None)
                }
                state => state.map(Some),
            }
        })
    }

    pub fn node(&self) -> Result<NodeState> {
        Ok(self.stored_node()?.map(|(state, _)| state).unwrap_or_default())
    }

    /// Here and in each list below, a job that this release cannot read is logged and left out.
    pub fn unfinished(&self) -> Result<Vec<Unfinished>> {
        let sql = format!("{SELECT_UNFINISHED} ORDER BY id");
        self.rows(usize::MAX, &sql, [], |row| if_readable(row, columns::unfinished))
    }

    /// Fails with the kind `FromNewerRelease` if the job is here, finished or not, and only a newer
    /// release can read it. Nothing may then be written for that job.
    pub fn finished(&self, id: JobId) -> Result<Option<Finished>> {
        let sql = "SELECT id, record, events FROM finished WHERE id = ?";
        let job = self.row(sql, [key(id)], |row| asked_for(row, columns::finished))?;
        if job.is_none() {
            let sql = format!("{SELECT_UNFINISHED} WHERE id = ?");
            self.row(&sql, [key(id)], |row| asked_for(row, columns::unfinished))?;
        }
        Ok(job)
    }

    pub fn newest_named(&self, uid: u32, name: &str) -> Result<Option<JobId>> {
        let sql = "SELECT id FROM finished WHERE uid = ? AND name = ? ORDER BY id DESC LIMIT 1";
        self.row(sql, params![uid, name], |row| columns::id(row).map(Some))
    }

    /// Newest first. Here and below, fewer come if they are large.
    pub fn newest(&self, count: u32) -> Result<Vec<Finished>> {
        let sql = "SELECT id, record, events FROM finished ORDER BY id DESC LIMIT ?";
        self.rows(NEWEST_BYTES, sql, [count], |row| if_readable(row, columns::finished))
    }

    /// The events of each of the newest jobs.
    pub fn newest_events(&self, count: u32) -> Result<Vec<Vec<Event>>> {
        let sql = "SELECT id, events FROM finished ORDER BY id DESC LIMIT ?";
        self.rows(NEWEST_BYTES, sql, [count], |row| if_readable(row, columns::events))
    }

    /// The records after `after`, oldest first. One that cannot be read is `None`.
    pub fn page(&self, after: JobId, count: u32) -> Result<Vec<(JobId, Option<Record>)>> {
        let sql = "SELECT id, record FROM finished WHERE id > ? ORDER BY id LIMIT ?";
        self.rows(PAGE_BYTES, sql, params![key(after), count], |row| {
            Ok(Some((columns::id(row)?, if_readable(row, columns::record)?)))
        })
    }
}
