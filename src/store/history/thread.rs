//! The thread that owns the database, so that the agent never waits for the disk.
//!
//! Writes that arrive together share one commit, and go before reads.

use std::collections::VecDeque;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::{Database, Write};
use crate::error::{Context, Error, Result};

const STOPPED: &str = "the history's thread has stopped";
/// How long a write that is not urgent may wait, so that several share one flush.
const BATCH_WINDOW: Duration = Duration::from_millis(10);

type ResultSender = oneshot::Sender<Result<()>>;
type Query = Box<dyn FnOnce(&mut Database) + Send>;

enum Operation {
    Write {
        write: Write,
        /// Whether it may wait for [`BATCH_WINDOW`].
        may_wait: bool,
        done: Option<ResultSender>,
    },
    /// Commits the writes that are waiting.
    Flush,
    Query(Query),
}

/// A handle on the history's thread, which ends when the last one is dropped.
#[derive(Clone)]
pub struct History(mpsc::Sender<Operation>);

impl History {
    pub fn serve(database: Database) -> Result<Self> {
        let (operations, queue) = mpsc::channel();
        let thread = std::thread::Builder::new().name("history".into());
        thread.spawn(move || serve(database, &queue)).context(|| "cannot start a thread")?;
        Ok(Self(operations))
    }

    /// Queues the write at once, in order with others. The result comes when it is on the disk.
    pub fn write(&self, write: Write) -> impl Future<Output = Result<()>> + use<> {
        self.write_batched(write, false)
    }

    /// Like [`Self::write`]. If it `may_wait`, it is committed up to 10 ms later, so that several
    /// writes share one flush.
    pub fn write_batched(
        &self,
        write: Write,
        may_wait: bool,
    ) -> impl Future<Output = Result<()>> + use<> {
        let (done, result) = oneshot::channel();
        self.submit(Operation::Write { write, may_wait, done: Some(done) }, result)
    }

    /// Queues a write that may wait, and whose result nobody needs. A failure is logged.
    pub fn write_soon(&self, write: Write) {
        if self.0.send(Operation::Write { write, may_wait: true, done: None }).is_err() {
            tracing::warn!("{STOPPED}");
        }
    }

    /// Commits the writes that are waiting for others, without further delay.
    pub fn flush(&self) {
        // If the thread has gone, the results of those writes show it.
        drop(self.0.send(Operation::Flush));
    }

    /// Sees every write that was queued before it.
    pub fn read<T, F>(&self, read: F) -> impl Future<Output = Result<T>> + use<T, F>
    where
        T: Send + 'static,
        F: Fn(&Database) -> Result<T> + Send + 'static,
    {
        let (done, result) = oneshot::channel();
        let query = move |database: &mut Database| drop(done.send(database.with_repair(read)));
        self.submit(Operation::Query(Box::new(query)), result)
    }

    /// Returns when every write is on the disk, and no deleted environment is left there.
    pub async fn sync(&self) -> Result<()> {
        let (done, result) = oneshot::channel();
        let query = move |database: &mut Database| {
            database.scrub();
            drop(done.send(Ok(())));
        };
        self.submit(Operation::Query(Box::new(query)), result).await
    }

    fn submit<T>(
        &self,
        operation: Operation,
        result: oneshot::Receiver<Result<T>>,
    ) -> impl Future<Output = Result<T>> + use<T> {
        // If the thread has gone, this drops the result's sender, which the receiver then shows.
        drop(self.0.send(operation));
        async { result.await.unwrap_or_else(|_| Err(Error::new(STOPPED))) }
    }
}

fn serve(mut database: Database, queue: &Receiver<Operation>) {
    let mut queries = VecDeque::new();
    loop {
        let first = match (queries.is_empty(), database.scrub_due_in()) {
            (false, _) => None,
            (true, None) => match queue.recv() {
                Ok(operation) => Some(operation),
                Err(_) => return,
            },
            (true, Some(pause)) => match queue.recv_timeout(pause) {
                Err(RecvTimeoutError::Disconnected) => return,
                operation => operation.ok(),
            },
        };
        let (mut writes, mut senders) = (Vec::new(), Vec::new());
        for operation in batch(first, queue) {
            match operation {
                Operation::Write { write, done, .. } => {
                    writes.push(write);
                    senders.push(done);
                }
                Operation::Flush => {}
                Operation::Query(query) => queries.push_back(query),
            }
        }
        let results = commit_each(&mut database, &writes);
        if database.scrub_due_in() == Some(Duration::ZERO) {
            database.scrub();
        }
        senders.into_iter().zip(results).for_each(|(done, result)| report(done, result));
        // Only one, so that many reads cannot hold up a write.
        if let Some(query) = queries.pop_front() {
            query(&mut database);
        }
    }
}

/// `first` and all that is queued, after a wait for more if none of it is urgent.
fn batch(first: Option<Operation>, queue: &Receiver<Operation>) -> Vec<Operation> {
    let (mut batch, deadline) = (Vec::from_iter(first), Instant::now() + BATCH_WINDOW);
    while matches!(batch.last(), Some(Operation::Write { may_wait: true, .. }))
        && let Ok(next) = queue.recv_timeout(deadline.saturating_duration_since(Instant::now()))
    {
        batch.push(next);
    }
    batch.extend(queue.try_iter());
    batch
}

fn commit_each(database: &mut Database, writes: &[Write]) -> Vec<Result<()>> {
    match database.commit(writes) {
        // One write that is too large for the disk must not take the others with it.
        Err(_) if writes.len() > 1 => writes.chunks(1).map(|one| database.commit(one)).collect(),
        result => vec![result; writes.len()],
    }
}

/// A failure that nobody is waiting for goes to the log.
fn report(done: Option<ResultSender>, result: Result<()>) {
    let undelivered = match done {
        Some(done) => done.send(result).err(),
        None => Some(result),
    };
    if let Some(Err(error)) = undelivered {
        tracing::warn!("{error}");
    }
}
