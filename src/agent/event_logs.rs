//! The job event logs of `log = FILE`. Each is written by a short process of the job's user.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use jiff::tz::TimeZone;
use tokio::sync::{Semaphore, watch};

use super::Agent;
use crate::error::{Result, fail};
use crate::htcondor::event_log;
use crate::job::{Event, JobId, OsText, plain};
use crate::keeper::fork_server::{Append, Assignment};
use crate::keeper::protocol::Message;

/// How long a submission or a job's end waits for its entry, which may be on storage that hangs.
const PATIENCE: Duration = Duration::from_secs(2);
/// Entries beyond this are dropped while a log does not take them.
const MAX_UNWRITTEN: usize = 16 << 20;
/// Of one user's logs, this many are written at once.
const MAX_WRITERS: usize = 4;

type LogName = (u32, OsText);

struct Queue {
    append: Append,
    /// Closed when all of it has been written.
    written: watch::Sender<()>,
}

#[derive(Default)]
pub struct EventLogs {
    /// A log is here while something is being written to it.
    queues: RefCell<BTreeMap<LogName, Queue>>,
    writers: RefCell<BTreeMap<u32, Rc<Semaphore>>>,
}

impl Agent {
    pub(super) fn log_event(self: &Rc<Self>, event: &Event) {
        let entry = self.with_job(event.job, |live| {
            let ticket = &live.ticket;
            let path = ticket.spec.log.clone().filter(|_| event.seq > ticket.logged)?;
            let (cluster, process) = (ticket.cluster.number(), ticket.spec.process.unwrap_or(0));
            let text =
                event_log::entry(event, &live.record(), cluster, process, &TimeZone::system())?;
            let (identity, umask) = (ticket.identity.clone(), ticket.spec.umask.unwrap_or(0o022));
            live.ticket.logged = event.seq;
            Some((live.ticket.owner.uid, Append { path, identity, umask, text }))
        });
        let Some(Some((uid, append))) = entry else { return };
        // A job that is requeued or finished is stored right after this.
        if self.with_job(event.job, |live| live.attempt().is_some()) == Some(true) {
            self.store_lazily(event.job);
        }
        let name = (uid, append.path.clone());
        let mut logs = self.logs.queues.borrow_mut();
        match logs.get_mut(&name) {
            Some(queue) if queue.append.text.len() < MAX_UNWRITTEN => {
                queue.append.text.push_str(&append.text)
            }
            Some(_) => {
                tracing::warn!(job_id = %event.job, "{} is too far behind, and misses an entry", plain(&name.1))
            }
            None => {
                logs.insert(name.clone(), Queue { append, written: watch::Sender::new(()) });
                tokio::task::spawn_local(self.clone().write_log(name));
            }
        }
    }

    async fn write_log(self: Rc<Self>, name: LogName) {
        let new = || Rc::new(Semaphore::new(MAX_WRITERS));
        let writers = self.logs.writers.borrow_mut().entry(name.0).or_insert_with(new).clone();
        loop {
            let is_drained = |queue: &Queue| queue.append.text.is_empty();
            if self.logs.queues.borrow().get(&name).is_none_or(is_drained) {
                self.logs.queues.borrow_mut().remove(&name);
                return;
            }
            let _permit = writers.acquire().await;
            let next = self.logs.queues.borrow_mut().get_mut(&name).map(|queue| {
                let text = std::mem::take(&mut queue.append.text);
                let written = std::mem::replace(&mut queue.written, watch::Sender::new(()));
                (Append { text, ..queue.append.clone() }, written)
            });
            let Some((append, _written)) = next else { return };
            if let Err(error) = self.append(append).await {
                tracing::warn!("user {}: {error}", name.0);
            }
        }
    }

    async fn append(&self, append: Append) -> Result<()> {
        let (_, mut line) = self.nursery.hire().await?;
        let path = plain(append.path.clone());
        line.send(&Assignment::Append(append)).await;
        match line.receive().await {
            Some(Message::Reply { error: None, .. }) => Ok(()),
            Some(
                Message::Reply { error: Some(error), .. }
                | Message::Declined { error: Some(error) },
            ) => fail!("{error}"),
            _ => fail!("gave up writing the job event log {path}"),
        }
    }

    /// Waits, though not for long, until these jobs' logs have all that was queued for them.
    pub(super) async fn await_event_logs(&self, ids: &[JobId]) {
        let written = |id: &JobId| {
            let name = self.with_job(*id, |live| {
                Some((live.ticket.owner.uid, live.ticket.spec.log.clone()?))
            })??;
            Some(self.logs.queues.borrow().get(&name)?.written.subscribe())
        };
        await_written(ids.iter().filter_map(written).collect()).await;
    }

    /// The history counts a queued entry as written, so the next agent would not write it.
    pub(super) async fn await_all_event_logs(&self) {
        let queues = self.logs.queues.borrow().values().map(|it| it.written.subscribe()).collect();
        await_written(queues).await;
    }
}

async fn await_written(mut queues: Vec<watch::Receiver<()>>) {
    let all = async {
        for queue in &mut queues {
            while queue.changed().await.is_ok() {}
        }
    };
    if tokio::time::timeout(PATIENCE, all).await.is_err() {
        tracing::warn!("a job event log is slow to write, so it lags behind its jobs");
    }
}
