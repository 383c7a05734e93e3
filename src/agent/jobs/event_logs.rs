//! The job event logs of `log = FILE`. They may be on storage that hangs, so entries wait here
//! while a short-lived process of the job's user writes the earlier ones.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::pin::Pin;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::{Semaphore, watch};

use crate::error::Result;
use crate::job::{JobId, OsText, plain};
use crate::keeper::Append;

/// How long a submission or a job's end waits for its entry.
const WRITE_TIMEOUT: Duration = Duration::from_secs(2);
/// Entries beyond this many bytes are dropped while a log does not take them.
const MAX_UNWRITTEN: usize = 16 << 20;
/// Of one user's logs, this many are written at once.
const MAX_WRITERS: usize = 4;

/// A user, and the path that they named.
pub type LogName = (u32, OsText);
type Appender = Box<dyn Fn(Append) -> Pin<Box<dyn Future<Output = Result<()>>>>>;

struct Unwritten {
    append: Append,
    /// Closed when all of it has been written.
    written: watch::Sender<()>,
}

pub struct EventLogs {
    write: Appender,
    /// A log is here while something is being written to it.
    unwritten: RefCell<BTreeMap<LogName, Unwritten>>,
    writers: RefCell<BTreeMap<u32, Rc<Semaphore>>>,
}

impl EventLogs {
    pub fn new<F>(write: impl Fn(Append) -> F + 'static) -> Rc<Self>
    where
        F: Future<Output = Result<()>> + 'static,
    {
        let write: Appender = Box::new(move |append| Box::pin(write(append)));
        Rc::new(Self { write, unwritten: RefCell::default(), writers: RefCell::default() })
    }

    pub fn append(self: &Rc<Self>, job: JobId, uid: u32, append: Append) {
        let name = (uid, append.path.clone());
        let mut logs = self.unwritten.borrow_mut();
        match logs.get_mut(&name) {
            Some(log) if log.append.text.len() < MAX_UNWRITTEN => {
                log.append.text.push_str(&append.text)
            }
            Some(_) => {
                tracing::warn!(job_id = %job, "{} is too far behind, and misses an entry", plain(&name.1));
            }
            None => {
                logs.insert(name.clone(), Unwritten { append, written: watch::Sender::new(()) });
                tokio::task::spawn_local(self.clone().keep_writing(name));
            }
        }
    }

    async fn keep_writing(self: Rc<Self>, name: LogName) {
        let new = || Rc::new(Semaphore::new(MAX_WRITERS));
        let writers = self.writers.borrow_mut().entry(name.0).or_insert_with(new).clone();
        loop {
            if self.unwritten.borrow().get(&name).is_none_or(|log| log.append.text.is_empty()) {
                self.unwritten.borrow_mut().remove(&name);
                return;
            }
            let _permit = writers.acquire().await;
            let next = self.unwritten.borrow_mut().get_mut(&name).map(|log| {
                let text = std::mem::take(&mut log.append.text);
                let written = std::mem::replace(&mut log.written, watch::Sender::new(()));
                (Append { text, ..log.append.clone() }, written)
            });
            let Some((append, _written)) = next else { return };
            if let Err(error) = (self.write)(append).await {
                tracing::warn!("user {}: {error}", name.0);
            }
        }
    }

    /// Waits, though not for long, until the named logs have all that has been appended so far.
    /// `None` names every log.
    pub fn written(&self, names: Option<BTreeSet<LogName>>) -> impl Future<Output = ()> + use<> {
        let unwritten = self.unwritten.borrow();
        let subscribe = |log: &Unwritten| log.written.subscribe();
        let logs: Vec<_> = match names {
            Some(names) => {
                names.iter().filter_map(|name| unwritten.get(name)).map(subscribe).collect()
            }
            None => unwritten.values().map(subscribe).collect(),
        };
        let all = async {
            for mut log in logs {
                while log.changed().await.is_ok() {}
            }
        };
        async {
            if tokio::time::timeout(WRITE_TIMEOUT, all).await.is_err() {
                tracing::warn!("a job event log is slow to write, so it lags behind its jobs");
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::{mpsc, oneshot};

    use super::*;
    use crate::agent::tests::on_loop;

    #[test]
    fn a_log_that_hangs_keeps_its_order_and_delays_no_other() {
        on_loop(|_| async {
            let (sender, mut writes) = mpsc::unbounded_channel();
            let logs = EventLogs::new(move |append: Append| {
                let (done, is_done) = oneshot::channel();
                sender.send((append.text, done)).unwrap();
                async { is_done.await.unwrap() }
            });
            let append = |path: &str, text: &str| {
                let append =
                    Append { path: path.into(), identity: None, umask: 0, text: text.into() };
                logs.append(JobId::Agent(1), 1000, append);
            };
            append("slow", "a");
            let (first, slow) = writes.recv().await.unwrap();
            [("slow", "b"), ("quick", "x"), ("slow", "c")]
                .into_iter()
                .for_each(|(path, text)| append(path, text));
            let (second, _quick) = writes.recv().await.unwrap();
            slow.send(Ok(())).unwrap();
            let (third, _slow) = writes.recv().await.unwrap();
            assert_eq!([first, second, third], ["a", "x", "bc"]);
        });
    }
}
