//! The agent's durable memory, in SQLite: its queue, its finished jobs and its settings.
//!
//! One thread owns the database. Writes that arrive together share one commit, and go before reads.

mod database;
mod repair;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use crate::error::{Context, Error, Result};
use crate::job::{Event, InheritedLimits, JobId, JobSpec, OsText, Owner, Record};
use crate::linux::users::Identity;

pub use database::Database;

const STOPPED: &str = "the history's thread has stopped";
/// How long a write that nobody waits for may wait to share a flush.
const COMPANY: Duration = Duration::from_millis(10);

/// A job that has not finished.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Ticket {
    pub id: JobId,
    pub attempt: u32,
    pub spec: Arc<JobSpec>,
    pub owner: Owner,
    pub submitted_at: Timestamp,
    /// Whom to become, if not the agent's own user.
    pub identity: Option<Identity>,
    #[serde(rename = "allowances")]
    pub inherited_limits: Arc<InheritedLimits>,
    /// The id of the first job of its submit file.
    pub cluster: JobId,
    /// Whether it gets another attempt after policy, preemption or shutdown.
    pub may_requeue: bool,
    /// Set before a keeper is asked to start this attempt.
    pub claim: Option<Claim>,
    /// The last event that went to its job event log.
    pub logged: u64,
    #[serde(skip)]
    pub unknown: super::UnknownFields,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    /// Names the boot and the directory of spools. While it is current, an attempt with no spool
    /// has not started.
    pub epoch: String,
    pub slot: u32,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Unfinished {
    pub ticket: Ticket,
    pub events: Vec<Event>,
    /// `None` once the job can no longer start again.
    pub environment: Option<Arc<[OsText]>>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Finished {
    pub record: Record,
    pub events: Vec<Event>,
}

/// What an administrator has set on the running agent.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeState {
    pub draining: bool,
    pub overrides: Vec<(String, String)>,
}

/// Each is harmless to repeat.
#[derive(Debug, Clone)]
pub enum Write {
    /// All of them, or none.
    Unfinished(Vec<Unfinished>),
    Finished(Box<Finished>),
    Node(NodeState),
    /// Forgets jobs that finished before `before`, and all but the newest `keep`.
    Prune {
        before: Timestamp,
        keep: u32,
    },
}

#[derive(Debug, Clone, Copy)]
pub enum Haste {
    AtOnce,
    /// It may wait a little to share another's flush.
    InCompany,
}

enum Task {
    Write(Write, Haste, Option<oneshot::Sender<Result<()>>>),
    /// Ends the wait for company.
    Hurry,
    Read(Box<dyn FnOnce(&mut Database) + Send>),
}

#[derive(Clone)]
pub struct History(mpsc::Sender<Task>);

impl History {
    pub fn serve(database: Database) -> Result<Self> {
        let (tasks, queue) = mpsc::channel();
        let thread = std::thread::Builder::new().name("history".into());
        thread.spawn(move || serve(database, &queue)).context(|| "cannot start a thread")?;
        Ok(Self(tasks))
    }

    /// Queues the write at once, in order with others. The result comes when it is on the disk.
    pub fn write(&self, write: Write) -> impl Future<Output = Result<()>> + use<> {
        self.write_with(write, Haste::AtOnce)
    }

    pub fn write_with(
        &self,
        write: Write,
        haste: Haste,
    ) -> impl Future<Output = Result<()>> + use<> {
        let (done, result) = oneshot::channel();
        self.submit(Task::Write(write, haste, Some(done)), result)
    }

    /// Someone now waits for a write that is waiting for company.
    pub fn hurry(&self) {
        // If the thread has gone, that write's result shows it.
        drop(self.0.send(Task::Hurry));
    }

    /// Like [`Self::write`], for one that nobody waits for. A failure is logged.
    pub fn write_soon(&self, write: Write) {
        if self.0.send(Task::Write(write, Haste::InCompany, None)).is_err() {
            tracing::warn!("{STOPPED}");
        }
    }

    /// Sees every write that was queued before it.
    pub fn read<T, F>(&self, read: F) -> impl Future<Output = Result<T>> + use<T, F>
    where
        T: Send + 'static,
        F: Fn(&Database) -> rusqlite::Result<T> + Send + 'static,
    {
        let (done, result) = oneshot::channel();
        let task =
            move |database: &mut Database| drop(done.send(database.with_repair(|db| read(db))));
        self.submit(Task::Read(Box::new(task)), result)
    }

    /// Returns when every write is on the disk, and no erased environment is.
    pub async fn settle(&self) -> Result<()> {
        let (done, result) = oneshot::channel();
        let task = move |database: &mut Database| {
            database.scrub_now();
            drop(done.send(Ok(())));
        };
        self.submit(Task::Read(Box::new(task)), result).await
    }

    fn submit<T>(
        &self,
        task: Task,
        result: oneshot::Receiver<Result<T>>,
    ) -> impl Future<Output = Result<T>> + use<T> {
        // If the thread has gone, this drops the task, which the result then shows.
        drop(self.0.send(task));
        async { result.await.unwrap_or_else(|_| Err(Error::new(STOPPED))) }
    }
}

fn serve(mut database: Database, queue: &Receiver<Task>) {
    let mut reads = VecDeque::new();
    loop {
        let first = match (reads.is_empty(), database.scrub_due_in()) {
            (false, _) => None,
            (true, None) => match queue.recv() {
                Ok(task) => Some(task),
                Err(_) => return,
            },
            (true, Some(pause)) => match queue.recv_timeout(pause) {
                Err(RecvTimeoutError::Disconnected) => return,
                task => task.ok(),
            },
        };
        let (mut writes, mut waiting) = (Vec::new(), Vec::new());
        let mut tasks = Vec::from_iter(first);
        let by = Instant::now() + COMPANY;
        while matches!(tasks.last(), Some(Task::Write(_, Haste::InCompany, _)))
            && let Ok(task) = queue.recv_timeout(by.saturating_duration_since(Instant::now()))
        {
            tasks.push(task);
        }
        for task in tasks.into_iter().chain(queue.try_iter()) {
            match task {
                Task::Write(write, _, done) => {
                    writes.push(write);
                    waiting.push(done);
                }
                Task::Hurry => {}
                Task::Read(read) => reads.push_back(read),
            }
        }
        let results = match database.commit(&writes) {
            // One write that is too large for the disk must not take the others with it.
            Err(_) if writes.len() > 1 => {
                writes.chunks(1).map(|one| database.commit(one)).collect()
            }
            result => vec![result; writes.len()],
        };
        database.scrub_if_due();
        for (done, result) in waiting.into_iter().zip(results) {
            let unheard = match done {
                Some(done) => done.send(result).err(),
                None => Some(result),
            };
            if let Some(Err(unheard)) = unheard {
                tracing::warn!("{unheard}");
            }
        }
        if let Some(read) = reads.pop_front() {
            read(&mut database);
        }
    }
}
