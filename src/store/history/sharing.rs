//! What the jobs of a batch have in common. Their variables are stored once, and when the jobs are
//! read they share their memory again.

use std::sync::Arc;

use rusqlite::{Connection, OptionalExtension, params};

use super::columns::key;
use super::environment::{Environment, SharedEnvironment};
use super::rows::Unfinished;
use crate::error::{ErrorKind, Result};
use crate::job::JobId;
use crate::store::{UnknownFields, json};

pub const TABLE: &str = "shared_environments";
/// `id` and `last` are the batch's first and last jobs. A history of the first release gets the
/// table when it is needed, as adding it on opening would fail on a full disk.
pub const CREATE_TABLE: &str = "CREATE TABLE IF NOT EXISTS shared_environments
    (id INTEGER PRIMARY KEY, last INTEGER NOT NULL, entries TEXT NOT NULL)";
/// A field of a stored job that has such variables. A release that would start the job without
/// them does not know the field, and so leaves the job waiting.
const MARK: &str = "shared_environment";

fn has_table(connection: &Connection) -> Result<bool> {
    Ok(connection.table_exists(None, TABLE)?)
}

/// Stores the variables that the job shares, unless they are there. Gives the fields to store
/// beside the job's known ones.
pub fn store(connection: &Connection, row: &Unfinished) -> Result<UnknownFields> {
    let (mut fields, batch) = (row.job.unknown.clone(), key(row.job.cluster));
    let Some(shared) = row.environment.as_ref().and_then(|it| it.shared.as_ref()) else {
        return Ok(fields);
    };
    connection.prepare_cached(CREATE_TABLE)?.execute([])?;
    if !connection
        .prepare_cached("SELECT 1 FROM shared_environments WHERE id = ?")?
        .exists([batch])?
    {
        let entries = json::write_with_unknown(&shared.entries, &UnknownFields::default())?;
        let sql = "INSERT INTO shared_environments VALUES (?, ?, ?)";
        connection.execute(sql, params![batch, key(shared.last), entries])?;
    }
    fields.insert(vec![MARK.into()], true.into());
    Ok(fields)
}

/// Erases the variables of each batch whose jobs have all had their own erased.
pub fn erase_unused(connection: &Connection) -> Result<()> {
    if has_table(connection)? {
        let sql = "DELETE FROM shared_environments AS batch WHERE NOT EXISTS
            (SELECT 1 FROM environments WHERE environments.id BETWEEN batch.id AND batch.last)";
        connection.prepare_cached(sql)?.execute([])?;
    }
    Ok(())
}

/// `None` if they are lost or damaged.
fn load(connection: &Connection, batch: JobId) -> Result<Option<SharedEnvironment>> {
    if !has_table(connection)? {
        return Ok(None);
    }
    let sql = "SELECT last, entries FROM shared_environments WHERE id = ?";
    let stored = connection.query_row(sql, [key(batch)], |row| {
        let entries = json::parse(row.get_ref(1)?.as_bytes().unwrap_or_default());
        Ok((row.get_ref(0)?.as_i64().unwrap_or(i64::MAX), entries))
    });
    match stored.optional()? {
        Some((last, Ok(entries))) => {
            Ok(Some(SharedEnvironment { entries, last: JobId::Agent(last.unsigned_abs()) }))
        }
        Some((_, Err(error))) if error.kind() != ErrorKind::Damaged => Err(error),
        _ => Ok(None),
    }
}

/// Completes jobs as they are read, in the order of their ids.
#[derive(Default)]
pub struct BatchReader {
    previous: Option<Unfinished>,
    /// The batch whose variables were looked for last.
    loaded: Option<(JobId, Option<SharedEnvironment>)>,
}

impl BatchReader {
    pub fn complete(&mut self, connection: &Connection, mut row: Unfinished) -> Result<Unfinished> {
        if let Some(previous) = &self.previous {
            let spec = Arc::make_mut(&mut row.job.spec);
            spec.command.share_with(&previous.job.spec.command);
            spec.attrs.share_with(&previous.job.spec.attrs);
            if row.job.inherited_limits == previous.job.inherited_limits {
                row.job.inherited_limits = previous.job.inherited_limits.clone();
            }
            if let (Some(own), Some(other)) = (&mut row.environment, &previous.environment) {
                Arc::make_mut(own).own.share_with(&other.own);
            }
        }
        let others = row.job.unknown.clone().without(MARK);
        let is_marked = std::mem::replace(&mut row.job.unknown, others) != row.job.unknown;
        if let Some(environment) = row.environment.take_if(|_| is_marked) {
            let shared = self.shared_by(connection, row.job.cluster)?;
            let own = environment.own.clone();
            // Without all of its environment a job cannot start, but can still be shown and stopped.
            row.environment = shared.is_some().then(|| Environment { own, shared }.into());
        }
        Ok(self.previous.insert(row).clone())
    }

    fn shared_by(
        &mut self,
        connection: &Connection,
        batch: JobId,
    ) -> Result<Option<SharedEnvironment>> {
        if let Some((_, shared)) = self.loaded.as_ref().filter(|(loaded, _)| *loaded == batch) {
            return Ok(shared.clone());
        }
        let shared = load(connection, batch)?;
        if shared.is_none() {
            tracing::error!(
                "the environment of job {batch} and its batch is damaged in the history"
            );
        }
        Ok(self.loaded.insert((batch, shared)).1.clone())
    }
}
