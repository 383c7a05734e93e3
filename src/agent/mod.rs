//! The node agent: it admits jobs, applies policy, serves the API and keeps the history.
//!
//! It never touches a job's cgroup or holds a job's deadline. It asks keepers to act, so it may die
//! at any point. Its tasks share one thread and one [`Agent`], and no borrow lasts across an await.

mod access;
pub mod api;
mod attempt;
mod control;
mod deciding;
mod empty_scopes;
mod event_logs;
mod finishing;
mod keepers;
mod launching;
mod live;
mod logged;
mod logging;
mod queueing;
mod rations;
mod recovery;
mod reserve;
mod server;
mod startup;
mod stopping;
mod watching;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use tokio::sync::{Notify, broadcast};

use crate::agent::api::Fault;
use crate::error::Error;
use crate::job::{Event, Invalid, JobId, Outcome};
use crate::lifecycle::Order;
use crate::linux::cgroup::Controller;
use crate::linux::placement::Placement;
use crate::linux::placement::scope::Manager;
use crate::queue::Scheduler;
use crate::store::history::History;
use crate::store::spool::AgentSpools;
use crate::watcher::Watcher;

use live::Live;
pub use startup::{Options, run};

/// How long to wait before trying again what failed.
const RETRY: std::time::Duration = std::time::Duration::from_secs(1);

struct Agent {
    /// The jobs that have not finished, and those whose end is not yet in the history.
    jobs: RefCell<BTreeMap<JobId, Live>>,
    last_id: Cell<u64>,
    scheduler: RefCell<Scheduler>,
    /// Wakes the task that asks the scheduler for decisions.
    has_work: Notify,
    /// Told whenever an attempt is over.
    attempt_ended: Notify,
    history: History,
    spools: AgentSpools,
    epoch: String,
    placement: Placement,
    manager: Option<Manager>,
    /// Told when a keeper did not get the scope that was asked for.
    scope_failed: Notify,
    /// Those that jobs can have.
    controllers: BTreeSet<Controller>,
    nursery: keepers::Nursery,
    watcher: RefCell<crate::error::Result<Watcher<JobId>>>,
    sensing: deciding::Sensing,
    logged: logged::Logged,
    logs: event_logs::EventLogs,
    backlog: queueing::Backlog,
    rations: rations::Rations,
    pruning: Cell<finishing::Pruning>,
    events: broadcast::Sender<Rc<[Event]>>,
    outcomes: RefCell<BTreeMap<Outcome, u64>>,
    /// What a shutdown has told every job.
    standing_order: RefCell<Option<Order>>,
}

/// Why a call was not carried out.
#[derive(Debug, Clone)]
struct Denial(Fault, String);

type Answer<T> = Result<T, Denial>;

impl From<Error> for Denial {
    fn from(error: Error) -> Self {
        Self(Fault::Failed, error.to_string())
    }
}

impl From<Invalid> for Denial {
    fn from(invalid: Invalid) -> Self {
        Self(Fault::Refused, invalid.0)
    }
}

/// Returns a [`Denial`] with a formatted message.
macro_rules! refuse {
    ($fault:ident, $($format:tt)+) => {
        return Err($crate::agent::Denial($crate::agent::api::Fault::$fault, format!($($format)+)))
    };
}
use refuse;

impl Agent {
    /// `None` if the job is not here.
    fn with_job<T>(&self, id: JobId, act: impl FnOnce(&mut Live) -> T) -> Option<T> {
        self.jobs.borrow_mut().get_mut(&id).map(act)
    }

    fn is_shutting_down(&self) -> bool {
        self.standing_order.borrow().is_some()
    }

    /// Tells the scheduler something, and has it decide again.
    fn tell<T>(&self, tell: impl FnOnce(&mut Scheduler, crate::policy::Now) -> T) -> T {
        self.has_work.notify_one();
        tell(&mut self.scheduler.borrow_mut(), deciding::now())
    }
}

/// Runs `work` on another thread, as it may wait on the network or read much of `/proc`.
async fn aside<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> crate::error::Result<T> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| Error::new(format!("a thread failed: {error}")))
}
