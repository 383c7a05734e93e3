//! Forgetting the oldest finished jobs, by their age, their number and the size of the file.

use std::cell::Cell;

use rusqlite::Connection;

use super::rows::SizeLimit;
use super::summaries::Summaries;
use super::{batches, marks, pruned, schema};
use crate::error::Result;
use crate::job::Size;

/// The most that one commit deletes, as other writes wait while SQLite overwrites it.
const SLICE_JOBS: u32 = 500;
const SLICE_SIZE: Size = Size::from_mib(4);
/// What a history may grow by, if it is past the default limit after an upgrade or a repair.
const ROOM_ABOVE_INHERITED: Size = Size::from_mib(64);

/// `None` until it is known how much the history has inherited.
fn in_force(limit: SizeLimit, connection: &Connection) -> Result<Option<Size>> {
    Ok(match limit {
        SizeLimit::Configured(size) => Some(size),
        SizeLimit::Default(_) if Summaries::of(connection)?.is_none() => None,
        SizeLimit::Default(size) => match marks::inherited_size(connection)? {
            Size(0) => Some(size),
            Size(inherited) => Some(size.max(Size(inherited + ROOM_ABOVE_INHERITED.0))),
        },
    })
}

#[derive(Default)]
pub struct Pruner {
    /// As the last pruning had it.
    limit: Cell<Option<SizeLimit>>,
    is_unfinished: Cell<bool>,
}

impl Pruner {
    /// Deletes a slice of the jobs that finished before the millisecond `before`, that are not among
    /// the newest `keep`, or that take the history past `limit`.
    pub fn prune(
        &self,
        connection: &Connection,
        before: i64,
        keep: u32,
        limit: SizeLimit,
    ) -> Result<()> {
        self.limit.set(Some(limit));
        // The first condition saves counting until more than `keep` ids have been given.
        let sql = "SELECT CASE WHEN last_job > ?1 THEN (SELECT count(*) FROM finished) - ?1
            ELSE 0 END FROM node";
        let excess: i64 = connection.query_row(sql, [keep], |row| row.get(0))?;
        // Going a little below the limit spares the next jobs a pruning each.
        let most = in_force(limit, connection)?
            .map_or(u64::MAX, |Size(most)| most - (most / 16).min(SLICE_SIZE.0));
        let sql = "SELECT id, finished_at FROM finished ORDER BY finished_at, id LIMIT ?";
        let oldest: Vec<(i64, i64)> = (connection.prepare_cached(sql)?)
            .query_map([SLICE_JOBS + 1], |row| Ok((row.get(0)?, row.get(1)?)))?
            .collect::<Result<_, _>>()?;

        let (at_first, mut newest) = (schema::used_size(connection)?.0, None);
        self.is_unfinished.set(false);
        for ((id, finished_at), deleted) in oldest.into_iter().zip(0..) {
            let used = schema::used_size(connection)?.0;
            if finished_at >= before && i64::from(deleted) >= excess && used <= most {
                break;
            }
            if deleted == SLICE_JOBS || used + SLICE_SIZE.0 < at_first {
                self.is_unfinished.set(true);
                break;
            }
            connection.prepare_cached("DELETE FROM finished WHERE id = ?")?.execute([id])?;
            newest = newest.max(Some(id));
        }
        let Some(newest) = newest else { return Ok(()) };
        pruned::note(connection, newest)?;
        batches::forget_empty(connection, newest)
    }

    /// Whether the last pruning left work, or the history has outgrown its limit since.
    pub fn is_due(&self, connection: &Connection) -> Result<bool> {
        let Some(limit @ (SizeLimit::Configured(least) | SizeLimit::Default(least))) =
            self.limit.get()
        else {
            return Ok(false);
        };
        let used = schema::used_size(connection)?;
        Ok(self.is_unfinished.get()
            || (used > least
                && in_force(limit, connection)?.is_some_and(|most| used > most)
                && connection.prepare_cached("SELECT 1 FROM finished")?.exists([])?))
    }
}
