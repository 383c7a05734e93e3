//! A short row for each finished job, so that filters and totals need not read the records.
//!
//! Triggers keep the table true whichever release writes to the file. They drop the summary of a
//! job that is deleted or replaced, and note each new job in `unsummarised`. This release adds the
//! summary in the same commit. What an earlier one wrote is caught up with in slices, and until then
//! there is no [`Summaries`] to ask.

use std::collections::HashMap;
use std::ops::Range;

use jiff::Timestamp;
use rusqlite::{Connection, Row, params};

use super::columns::{self, if_readable};
use super::marks;
use crate::error::Result;
use crate::job::{GroupBy, JobFilter, JobId, Record, Status, Totals};

/// The most that one commit of [`catch_up`] reads, as other writes wait for it.
const CATCH_UP_JOBS: u32 = 250;
const CATCH_UP_BYTES: usize = 1 << 20;
/// The rows that one call of [`Summaries::sum`] reads, in a few milliseconds.
const SUM_ROWS: u32 = 5000;

const SCHEMA: &str = "
    CREATE TABLE summaries (
        finished_at INTEGER NOT NULL, id INTEGER NOT NULL, uid INTEGER NOT NULL,
        failed INTEGER NOT NULL, owner TEXT NOT NULL, name TEXT NOT NULL, wall_s REAL NOT NULL,
        cpu_s REAL NOT NULL, cpu_reserved_s REAL NOT NULL, gpu_reserved_s REAL NOT NULL,
        PRIMARY KEY (finished_at, id)
    ) WITHOUT ROWID;
    CREATE INDEX summaries_by_user ON summaries (uid, finished_at, id);
    CREATE INDEX failures ON summaries (finished_at, id) WHERE failed;
    CREATE INDEX failures_by_user ON summaries (uid, finished_at, id) WHERE failed;
    CREATE TABLE unsummarised (id INTEGER PRIMARY KEY);
    INSERT INTO unsummarised SELECT id FROM finished INDEXED BY finished_by_time;
    CREATE TRIGGER note_unsummarised BEFORE INSERT ON finished BEGIN
        DELETE FROM summaries
            WHERE finished_at = (SELECT finished_at FROM finished WHERE id = new.id) AND id = new.id;
        INSERT OR IGNORE INTO unsummarised VALUES (new.id);
    END;
    CREATE TRIGGER forget_summary AFTER DELETE ON finished BEGIN
        DELETE FROM summaries WHERE finished_at = old.finished_at AND id = old.id;
        DELETE FROM unsummarised WHERE id = old.id;
        UPDATE marks SET forgotten_until = max(forgotten_until, old.finished_at);
    END;
";

/// A job's place in the order in which jobs finished.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Place {
    millisecond: i64,
    id: i64,
}

impl Place {
    pub const END: Self = Self { millisecond: i64::MAX, id: 0 };

    /// After the jobs that finished before `time`, and before the others.
    pub fn at(time: Timestamp) -> Self {
        Self { millisecond: time.as_millisecond(), id: 0 }
    }

    pub fn job(self) -> JobId {
        JobId::Agent(self.id.unsigned_abs())
    }

    fn read(row: &Row) -> rusqlite::Result<Self> {
        Ok(Self { millisecond: row.get(0)?, id: row.get(1)? })
    }
}

fn has_tables(connection: &Connection) -> Result<bool> {
    Ok(connection.table_exists(None, "summaries")?)
}

/// Adds the summary of a job that has just been stored with `finished_at`. Only [`catch_up`] makes
/// the tables, so that a job's end never waits or fails for that.
pub fn add(connection: &Connection, record: &Record, finished_at: i64) -> Result<()> {
    if has_tables(connection)? {
        let id = columns::key(record.id);
        insert(connection, record, Place { millisecond: finished_at, id })?;
        connection.prepare_cached("DELETE FROM unsummarised WHERE id = ?")?.execute([id])?;
    }
    Ok(())
}

fn insert(connection: &Connection, record: &Record, place: Place) -> Result<()> {
    let [owner, name] = [GroupBy::User, GroupBy::Name].map(|by| by.key_of(record));
    let [wall, cpu, cpu_reserved, gpu_reserved] = Totals::of(record).times();
    let (Place { millisecond, id }, uid) = (place, record.uid);
    let failed = Status::of(record) == Status::Failed;
    let row =
        params![millisecond, id, uid, failed, owner, name, wall, cpu, cpu_reserved, gpu_reserved];
    let sql = "REPLACE INTO summaries VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
    Ok(connection.prepare_cached(sql)?.execute(row).map(drop)?)
}

/// Makes the tables, or else summarises the next few jobs that lack a summary.
pub fn catch_up(connection: &Connection) -> Result<()> {
    if !has_tables(connection)? {
        marks::note_earlier_pruning(connection)?;
        return Ok(connection.execute_batch(SCHEMA)?);
    }
    let sql = "SELECT id, record, finished_at FROM unsummarised LEFT JOIN finished USING (id)
        ORDER BY id LIMIT ?";
    let mut statement = connection.prepare_cached(sql)?;
    let (mut rows, mut bytes, mut last) = (statement.query([CATCH_UP_JOBS])?, 0, None);
    while bytes < CATCH_UP_BYTES
        && let Some(row) = rows.next()?
    {
        let (id, millisecond) = (row.get(0)?, row.get_ref(2)?.as_i64().unwrap_or(0));
        match if_readable(row, columns::record)? {
            Some(record) => insert(connection, &record, Place { millisecond, id })?,
            None => marks::note_forgotten(connection, millisecond)?,
        }
        (bytes, last) = (bytes + columns::text(row, 1)?.len(), Some(id));
    }
    drop(rows);
    let Some(last) = last else { return Ok(()) };
    connection.prepare_cached("DELETE FROM unsummarised WHERE id <= ?")?.execute([last])?;
    marks::note_inherited_size(connection)
}

/// What [`Summaries::sum`] adds up.
#[derive(Debug, Clone, Copy)]
pub struct Grouping {
    pub by: GroupBy,
    pub uid: Option<u32>,
}

/// The summaries of a history in which every finished job has one.
pub struct Summaries<'a>(&'a Connection);

pub(super) fn find_sql(filter: &JobFilter) -> String {
    let user = if filter.uid.is_some() { "uid = ?5" } else { "?5 IS NULL" };
    let failed = if filter.failed { "AND failed" } else { "" };
    format!(
        "SELECT finished_at, id FROM summaries
        WHERE (finished_at, id) < (?1, ?2) AND finished_at >= ?3 AND {user} {failed}
        ORDER BY finished_at DESC, id DESC LIMIT ?4"
    )
}

/// It has no condition on the user, so that the limit bounds the rows that are read.
pub(super) fn sum_sql(by: GroupBy) -> String {
    let key = match by {
        GroupBy::User => "owner",
        GroupBy::Name => "name",
    };
    format!(
        "SELECT finished_at, id, uid, {key}, wall_s, cpu_s, cpu_reserved_s, gpu_reserved_s
        FROM summaries WHERE (finished_at, id) > (?1, ?2) AND finished_at < ?3
        ORDER BY finished_at, id LIMIT ?4"
    )
}

impl<'a> Summaries<'a> {
    /// `None` until [`catch_up`] has nothing left to do.
    pub(super) fn of(connection: &'a Connection) -> Result<Option<Self>> {
        let is_complete = has_tables(connection)?
            && !connection.prepare_cached("SELECT 1 FROM unsummarised")?.exists([])?;
        Ok(is_complete.then_some(Self(connection)))
    }

    /// Up to `count` jobs before `end` that `filter` may match, from the last to the first.
    pub fn find(&self, filter: &JobFilter, end: Place, count: u32) -> Result<Vec<Place>> {
        let since = filter.since.map_or(i64::MIN, Timestamp::as_millisecond);
        let mut statement = self.0.prepare_cached(&find_sql(filter))?;
        let parameters = params![end.millisecond, end.id, since, count, filter.uid];
        Ok(statement.query_map(parameters, Place::read)?.collect::<Result<_, _>>()?)
    }

    /// The totals of the first few thousand jobs of `period`, and where the rest begin if there are
    /// more. The jobs in `skipped`, which is in order, do not count.
    pub fn sum(
        &self,
        period: Range<Place>,
        Grouping { by, uid }: Grouping,
        skipped: &[JobId],
    ) -> Result<(HashMap<String, Totals>, Option<Place>)> {
        let (Range { start, end }, mut totals) = (period, HashMap::<String, Totals>::new());
        let mut statement = self.0.prepare_cached(&sum_sql(by))?;
        let parameters = params![start.millisecond, start.id, end.millisecond, SUM_ROWS];
        let (mut rows, mut count, mut rest) = (statement.query(parameters)?, 0, None);
        while let Some(row) = rows.next()? {
            count += 1;
            if count == SUM_ROWS {
                rest = Some(Place::read(row)?);
            }
            if (uid.is_some() && uid != row.get(2)?)
                || skipped
                    .binary_search(&JobId::Agent(row.get::<_, i64>(1)?.unsigned_abs()))
                    .is_ok()
            {
                continue;
            }
            let (wall_s, cpu_s) = (row.get(4)?, row.get(5)?);
            let (cpu_reserved_s, gpu_reserved_s) = (row.get(6)?, row.get(7)?);
            let job = Totals { jobs: 1, wall_s, cpu_s, cpu_reserved_s, gpu_reserved_s };
            let key = String::from_utf8_lossy(columns::text(row, 3)?);
            match totals.get_mut(&*key) {
                Some(sum) => *sum += job,
                None => drop(totals.insert(key.into_owned(), job)),
            }
        }
        Ok((totals, rest))
    }

    /// Every job that is missing here finished no later than this.
    pub fn forgotten_until(&self) -> Result<Option<Timestamp>> {
        marks::forgotten_until(self.0)
    }
}
