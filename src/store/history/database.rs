//! Commits writes to the history and reads its jobs, with a repair if the file is damaged.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::{Duration, Instant};

use rusqlite::{Params, Row, params};
use serde::Serialize;

use super::columns::{self, asked_for, if_readable, key};
use super::files::{HistoryFiles, is_damage};
use super::pruning::Pruner;
use super::scrub::ScrubSchedule;
use super::sharing::{self, BatchReader};
use super::steady_time::SteadyTime;
use super::summaries::{self, Place, Summaries};
use super::{Finished, NodeState, Unfinished, Write, batches, pruned, schema, specs};
use crate::error::{Context, ErrorKind, Result, fail};
use crate::job::{Event, JobId, JobSpec, Outcome, Record, plain};
use crate::linux::lock::DirectoryLock;
use crate::store::{UnknownFields, json};

/// How much text one read may give, as a command line may be megabytes long.
const PAGE_BYTES: usize = 1 << 20;
const NEWEST_BYTES: usize = 8 << 20;

const SELECT_UNFINISHED: &str =
    "SELECT id, ticket, events, entries FROM unfinished LEFT JOIN environments USING (id)";

pub struct Database {
    files: HistoryFiles,
    scrubs: ScrubSchedule,
    pruner: Pruner,
    pub(super) time: SteadyTime,
}

fn text(value: &impl Serialize) -> Result<String> {
    json::write_with_unknown(value, &UnknownFields::default())
}

impl Database {
    /// Opens the history in `dir`. A damaged one is set aside, and all that can be read is kept.
    /// One from a newer release is refused.
    pub fn open(dir: &Path) -> Result<Self> {
        let (files, scrubs) = (HistoryFiles::open(dir)?, ScrubSchedule::new(Instant::now()));
        Ok(Self { files, scrubs, pruner: Pruner::default(), time: SteadyTime::new() })
    }

    /// Keeps the agent's lock on the history's directory, to renew it before each write.
    pub fn holding(mut self, lock: DirectoryLock) -> Self {
        self.files.hold(lock);
        self
    }

    /// Runs `work`; if that meets damage to the file, repairs it and runs `work` again.
    pub(super) fn with_repair<T>(&mut self, work: impl Fn(&Self) -> Result<T>) -> Result<T> {
        let result = match (!self.files.is_closed()).then(|| work(self)) {
            Some(result) if !is_damage(&result) => result,
            _ => {
                // The file may seem damaged because it was overwritten, and a repair goes by name.
                self.files.mend()?;
                match (!self.files.is_closed()).then(|| work(self)) {
                    Some(result) if !is_damage(&result) => result,
                    _ => self.files.repair().and_then(|()| work(self)),
                }
            }
        };
        match result {
            // That is about one job, and nothing is wrong with the history.
            Err(error) if error.kind() == ErrorKind::FromNewerRelease => Err(error),
            _ => result.context(|| {
                format!("cannot use the history {}", plain(self.files.path().display()))
            }),
        }
    }

    /// Runs `work`, which writes. It has succeeded only if the files are still in their place.
    fn change<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.files.mend()?;
        let result = work(self);
        self.files.note_own_write();
        self.files.mend().and(result)
    }

    /// Restores the files that were deleted or changed beneath the agent.
    pub(super) fn mend(&mut self) -> Result<()> {
        self.files.mend()
    }

    pub(super) fn take_was_replaced(&mut self) -> bool {
        self.files.take_was_replaced()
    }

    /// Finds out whether writes work.
    pub(super) fn try_writing(&mut self) -> Result<()> {
        self.change(|it| it.with_repair(|it| schema::try_writing(it.files.connection())))
    }

    /// Makes all of the writes, or none.
    pub(super) fn commit(&mut self, writes: &[Write]) -> Result<()> {
        self.change(|database| database.transact(writes))
    }

    fn transact(&mut self, writes: &[Write]) -> Result<()> {
        let newest = writes.iter().filter_map(Write::newest_job).max().map(key);
        newest.map_or(Ok(()), |id| self.files.raise_id_ceiling(id))?;
        let finished: BTreeSet<JobId> = writes.iter().filter_map(Write::finished_job).collect();
        let is_outdated = |write: &Write| match write {
            Write::Unfinished(jobs) => jobs.iter().all(|job| finished.contains(&job.job.id)),
            _ => false,
        };
        let has_erased = self.with_repair(|database| {
            let transaction = database.files.connection().unchecked_transaction()?;
            let mut has_erased = false;
            for write in writes.iter().filter(|write| !is_outdated(write)) {
                has_erased |= database.apply(write)?;
            }
            newest.map_or(Ok(()), |id| schema::raise_last_job(&transaction, id))?;
            if has_erased {
                sharing::erase_unused(&transaction)?;
            }
            transaction.commit()?;
            Ok(has_erased)
        })?;
        if has_erased {
            self.scrubs.note_erasure();
        }
        Ok(())
    }

    fn run(&self, sql: &str, parameters: impl Params) -> Result<usize> {
        Ok(self.files.connection().prepare_cached(sql)?.execute(parameters)?)
    }

    fn has_environment(&self, id: JobId) -> Result<bool> {
        let sql = "SELECT 1 FROM environments WHERE id = ?";
        Ok(self.files.connection().prepare_cached(sql)?.exists([key(id)])?)
    }

    /// Says whether an environment was erased.
    fn apply(&self, write: &Write) -> Result<bool> {
        let erase = |id| self.run("DELETE FROM environments WHERE id = ?", [key(id)]);
        let mut erased = 0;
        match write {
            Write::Unfinished(jobs) => {
                let by_batch = jobs.chunk_by(|one, next| one.job.cluster == next.job.cluster);
                for Unfinished { job, .. } in by_batch.filter_map(<[_]>::last) {
                    batches::note(self.files.connection(), key(job.cluster), key(job.id))?;
                }
                for row @ Unfinished { job, events, environment } in jobs {
                    let fields = sharing::store(self.files.connection(), row)?;
                    let (id, stored) = (key(job.id), json::write_with_unknown(job, &fields)?);
                    let row = params![id, stored, text(events)?];
                    self.run("REPLACE INTO unfinished VALUES (?, ?, ?)", row)?;
                    match environment {
                        None => erased += erase(job.id)?,
                        Some(_) if self.has_environment(job.id)? => {}
                        Some(entries) => {
                            let row = params![id, text(entries)?];
                            self.run("INSERT INTO environments VALUES (?, ?)", row)?;
                        }
                    }
                }
            }
            Write::Finished(job) => {
                let Finished { record, events } = &**job;
                let name = record.name.as_ref().map(|name| name.as_str());
                let at = self.time.of_end(record.finished_at.unwrap_or(record.submitted_at));
                let row =
                    params![key(record.id), record.uid, name, at, text(record)?, text(events)?];
                self.run("REPLACE INTO finished VALUES (?, ?, ?, ?, ?, ?)", row)?;
                summaries::add(self.files.connection(), record, at)?;
                specs::keep(self.files.connection(), key(record.id))?;
                self.run("DELETE FROM unfinished WHERE id = ?", [key(record.id)])?;
                erased += erase(record.id)?;
                let first = record.batch.unwrap_or(record.id);
                batches::note(self.files.connection(), key(first), key(record.id))?;
            }
            Write::Node(state) => {
                let unknown = self.stored_node()?.map(|(_, unknown)| unknown).unwrap_or_default();
                self.run(
                    "UPDATE node SET state = ?",
                    [json::write_with_unknown(state, &unknown)?],
                )?;
            }
            Write::Prune { before, keep, size } => {
                let before = self.time.of_cutoff(*before);
                self.pruner.prune(self.files.connection(), before, *keep, *size)?;
            }
            Write::Summarise => summaries::catch_up(self.files.connection())?,
        }
        Ok(erased > 0)
    }

    /// Whether another [`Write::Prune`] has work to do, whatever the time.
    pub(super) fn is_pruning_due(&mut self) -> bool {
        let is_due = self.with_repair(|it| it.pruner.is_due(it.files.connection()));
        is_due.inspect_err(|error| tracing::warn!("{error}")).unwrap_or(false)
    }

    /// No job with a higher number has been pruned.
    pub fn highest_pruned(&self) -> Result<u64> {
        Ok(pruned::highest(self.files.connection())?.unsigned_abs())
    }

    /// The first job from `first` to `last` whose row is damaged, or that has none though its
    /// number is above `highest_pruned`.
    pub fn first_lost(
        &self,
        first: JobId,
        last: JobId,
        highest_pruned: u64,
    ) -> Result<Option<JobId>> {
        let ends = [key(first), key(last)];
        let sql = format!("{SELECT_UNFINISHED} WHERE id BETWEEN ? AND ?");
        let mut is_sound =
            BTreeMap::from_iter(self.rows(usize::MAX, &sql, ends, |row| {
                columns::soundness(row, columns::unfinished)
            })?);
        let sql = "SELECT id, record FROM finished WHERE id BETWEEN ? AND ?";
        is_sound.extend(
            self.rows(usize::MAX, sql, ends, |row| columns::soundness(row, columns::record))?,
        );
        let mut ids = (first.number()..=last.number()).map(JobId::Agent);
        Ok(ids.find(|id| is_sound.get(id).map_or(id.number() > highest_pruned, |is| !is)))
    }

    /// How long until [`Self::scrub`] should be called. `None` if it has nothing to do.
    pub(super) fn scrub_due_in(&self) -> Option<Duration> {
        self.scrubs.due_in(Instant::now())
    }

    /// Empties the write-ahead log, if that may hold a deleted environment.
    pub(super) fn scrub(&mut self) {
        if self.scrub_due_in().is_some() {
            let scrubbed = self.change(|database| {
                Ok(database.files.connection().execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?)
            });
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
        let mut statement = self.files.connection().prepare_cached(sql)?;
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
        let mut statement = self.files.connection().prepare_cached(sql)?;
        statement.query(parameters)?.next()?.map_or(Ok(None), read)
    }

    /// The highest id that was ever given.
    pub fn last_job(&self) -> Result<u64> {
        let sql = "SELECT max(last_job, (SELECT ifnull(max(id), 0) FROM unfinished)) FROM node";
        Ok(self.files.connection().query_row(sql, [], |row| row.get::<_, i64>(0))?.unsigned_abs())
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
        let batches = RefCell::new(BatchReader::default());
        let read = |row: &Row| {
            batches.borrow_mut().complete(self.files.connection(), columns::unfinished(row)?)
        };
        self.rows(usize::MAX, &sql, [], |row| if_readable(row, read))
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

    /// The options of a finished job. `None` if an earlier release stored its end.
    pub fn spec(&self, id: JobId) -> Result<Option<JobSpec>> {
        specs::load(self.files.connection(), key(id))
    }

    /// `None` while some finished jobs lack theirs, which [`Write::Summarise`] cures.
    pub fn summaries(&self) -> Result<Option<Summaries<'_>>> {
        Summaries::of(self.files.connection())
    }

    /// The records of the first of `places`, up to a page. One that cannot be read is `None`.
    pub fn records_at(&self, places: &[Place]) -> Result<Vec<(Place, Option<Record>)>> {
        let (sql, mut page, mut bytes) =
            ("SELECT id, record FROM finished WHERE id = ?", vec![], 0);
        for place in places {
            let read = |row: &Row| {
                Ok(Some((columns::text(row, 1)?.len(), if_readable(row, columns::record)?)))
            };
            let (size, record) = self.row(sql, [key(place.job())], read)?.unwrap_or_default();
            page.push((*place, record));
            bytes += size;
            if bytes > PAGE_BYTES {
                break;
            }
        }
        Ok(page)
    }

    pub fn newest_named(&self, uid: u32, name: &str) -> Result<Option<JobId>> {
        let sql = "SELECT id FROM finished WHERE uid = ? AND name = ? ORDER BY id DESC LIMIT 1";
        self.row(sql, params![uid, name], |row| columns::id(row).map(Some))
    }

    /// The first job of the batch that has `id`, even if one or both have been forgotten. `None` if
    /// `id` has not finished, or has been forgotten, and no other job is known to be of its batch.
    pub fn first_of_batch(&self, id: JobId) -> Result<Option<JobId>> {
        match batches::around(self.files.connection(), key(id))? {
            Some((first, _)) => Ok(Some(JobId::Agent(first.unsigned_abs()))),
            None => Ok(self.finished(id)?.map(|job| job.record.batch.unwrap_or(id))),
        }
    }

    /// The last job of the batch that begins with `first`, whether or not it has finished.
    pub fn last_of_batch(&self, first: JobId) -> Result<JobId> {
        let noted = batches::around(self.files.connection(), key(first))?;
        let mut last = noted.map_or(first, |(_, last)| JobId::Agent(last.unsigned_abs()));
        // A repair may have saved the jobs, and not the note of their batch.
        while let Some((id, Some(record))) = self.page(last, 1)?.pop()
            && record.batch == Some(first)
        {
            last = id;
        }
        Ok(last)
    }

    /// Of the batch that begins with `first`, in order.
    pub fn finished_ids_of_batch(&self, first: JobId) -> Result<Vec<JobId>> {
        let sql = "SELECT id FROM finished WHERE id BETWEEN ? AND ? ORDER BY id";
        self.rows(usize::MAX, sql, [key(first), key(self.last_of_batch(first)?)], |row| {
            columns::id(row).map(Some)
        })
    }

    /// The first finished job from `first` to `last` that did not succeed.
    pub fn first_failure(&self, first: JobId, last: JobId) -> Result<Option<Record>> {
        let sql = "SELECT id, record FROM finished WHERE id BETWEEN ? AND ? ORDER BY id";
        let ids = [key(first), key(last)];
        let mut statement = self.files.connection().prepare_cached(sql)?;
        let mut rows = statement.query(ids)?;
        while let Some(row) = rows.next()? {
            if let Some(failed) = asked_for(row, columns::record)?.filter(|it| !it.has_succeeded())
            {
                if let Some(outcome @ Outcome::Newer(_)) = failed.outcome {
                    fail!(
                        kind: ErrorKind::FromNewerRelease,
                        "job {} ended as {outcome}, which only a newer jobpen can judge",
                        failed.id
                    );
                }
                return Ok(Some(failed));
            }
        }
        Ok(None)
    }

    /// Newest first. Here and below, fewer come if they are large.
    pub fn newest(&self, count: u32) -> Result<Vec<Record>> {
        let sql = "SELECT id, record FROM finished ORDER BY id DESC LIMIT ?";
        self.rows(NEWEST_BYTES, sql, [count], |row| if_readable(row, columns::record))
    }

    /// The events of each of the jobs that finished last.
    pub fn newest_events(&self, count: u32) -> Result<Vec<Vec<Event>>> {
        let sql = "SELECT id, events FROM finished ORDER BY finished_at DESC, id DESC LIMIT ?";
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
