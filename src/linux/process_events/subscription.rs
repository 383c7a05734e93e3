//! The connector and taskstats, read and filtered together.

use std::os::fd::{AsFd, BorrowedFd};

use super::clock::EventClock;
use super::connector::{self, Connector};
use super::event::{Change, ProcessEvent};
use super::filter::EventFilter;
use super::name::ProcessName;
use super::taskstats::Taskstats;
use crate::error::{Error, Result};
use crate::job::Span;
use crate::linux::sys::netlink::MessageBatch;

/// At 200,000 events a second, which is about the most that a machine makes.
const MICROS_PER_EVENT: u64 = 5;

/// Space for the events of one read.
pub struct EventBatch(MessageBatch);

impl EventBatch {
    pub fn new() -> Self {
        Self(MessageBatch::new())
    }

    /// Whether the read found the queue empty.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn events(&self) -> impl Iterator<Item = ProcessEvent> {
        self.0.messages().filter_map(connector::parse_event)
    }
}

pub struct Subscription {
    connector: Connector,
    taskstats: Result<Taskstats>,
    filter: Option<EventFilter>,
    /// The process that is to unsubscribe. A forked child shares the sockets, and must not end its
    /// parent's subscription when it drops its copy.
    owner: Option<u32>,
}

impl Subscription {
    /// The error says why the kernel refuses.
    pub fn open() -> Result<Self> {
        Ok(Self {
            connector: Connector::open()?,
            taskstats: Taskstats::open(),
            filter: None,
            owner: Some(std::process::id()),
        })
    }

    /// Why [`Self::take_exit_name`] knows no names, if it knows none.
    pub fn taskstats_error(&self) -> Option<&Error> {
        self.taskstats.as_ref().err()
    }

    /// The connector's socket comes first.
    pub fn fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        std::iter::once(self.connector.as_fd()).chain(self.taskstats.iter().map(AsFd::as_fd))
    }

    pub fn clock(&self) -> EventClock {
        self.connector.clock()
    }

    /// How many reads empty a full queue.
    pub fn capacity_in_batches(&self) -> usize {
        self.connector.capacity() / MessageBatch::MESSAGES + 1
    }

    /// How long the queue may go unread before the busiest machine could fill it.
    pub fn time_to_fill(&self) -> Span {
        Span::from_micros(self.connector.capacity() as u64 * MICROS_PER_EVENT)
    }

    /// Fills `batch`. `ENOBUFS` says that events were lost after those that are still queued.
    pub fn receive(&mut self, batch: &mut EventBatch) -> nix::Result<()> {
        self.connector.receive(&mut batch.0)?;
        let needs_name = |event: ProcessEvent| matches!(event.change, Change::Exited(1..));
        if let Ok(taskstats) = &mut self.taskstats
            && (batch.is_empty() || batch.events().any(needs_name))
        {
            let now = self.connector.clock().now();
            taskstats.read(now);
            if batch.is_empty() {
                taskstats.expire(now);
            }
        }
        Ok(())
    }

    /// The name of the thread that `event` is the bad exit of, if it is one. Call this for every
    /// event in order, so that a thread id that was used twice gets each name in turn.
    pub fn take_exit_name(&mut self, event: ProcessEvent) -> Option<ProcessName> {
        match event.change {
            Change::Exited(status) if status != 0 => {
                self.taskstats.as_mut().ok()?.take(event.thread.tid, status)
            }
            _ => None,
        }
    }

    /// After lost events, the names that wait could be matched with the wrong exits.
    pub fn discard_exit_names(&mut self) {
        self.taskstats.iter_mut().for_each(Taskstats::clear);
    }

    /// The filter that the kernel applies now.
    pub fn filter(&self) -> Option<&EventFilter> {
        self.filter.as_ref()
    }

    /// After an error the previous filter stays in place.
    pub fn set_filter(&mut self, filter: &EventFilter) -> nix::Result<()> {
        self.connector.set_filter(filter)?;
        let previous = self.filter.replace(filter.clone());
        if let Ok(taskstats) = &self.taskstats
            && previous.is_none_or(|previous| previous.muted_parents != filter.muted_parents)
        {
            // If this fails its previous filter stays, which costs only time or a name.
            taskstats.set_filter(&filter.muted_parents).ok();
        }
        Ok(())
    }

    /// After a fork, says whether this process is the one that goes on reading, and unsubscribes in
    /// the end. At first that is the process that subscribed.
    pub fn set_owned(&mut self, is_owned: bool) {
        self.owner = is_owned.then(std::process::id);
    }

    /// Does what dropping does, for a process that exits without dropping it.
    pub fn unsubscribe(&mut self) {
        if self.owner.take() == Some(std::process::id()) {
            self.connector.unsubscribe();
            self.taskstats.iter().for_each(Taskstats::unsubscribe);
        }
    }

    /// Makes it as it is for a user without privilege.
    #[cfg(test)]
    pub fn turn_off_taskstats(&mut self) {
        self.taskstats = Err(Error::new("turned off"));
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.unsubscribe();
    }
}
