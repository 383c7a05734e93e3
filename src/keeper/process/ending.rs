//! From an empty cgroup to the job's last entry.

use super::{Keeper, private_tmp};
use crate::job::{Coverage, Moment, Span};
use crate::keeper::protocol::Message;
use crate::lifecycle::Input;
use crate::linux::{clock, dirs};

/// How long the last entry waits for the watcher's last findings.
const WATCHER_PATIENCE: Span = Span::from_secs(2);
/// How often a last entry that did not fit on the disk is tried again.
const RETRY_WRITE: Span = Span::from_secs(5);

#[derive(Default)]
pub enum Ending {
    #[default]
    NotBegun,
    /// The cgroup is gone, and the watcher is yet to answer.
    Draining {
        emptied: Moment,
        until: Moment,
    },
    Finished {
        is_stored: bool,
    },
}

impl Ending {
    pub fn has_begun(&self) -> bool {
        !matches!(self, Self::NotBegun)
    }

    pub fn deadline(&self) -> Option<Moment> {
        match self {
            Self::NotBegun => None,
            Self::Draining { until, .. } => Some(*until),
            Self::Finished { .. } => Some(clock::now() + RETRY_WRITE),
        }
    }

    pub fn note_stored(&mut self) {
        if let Self::Finished { is_stored } = self {
            *is_stored = true;
        }
    }
}

impl Keeper<'_> {
    /// Gives `true` once the job has no processes left.
    pub(super) fn end_if_empty(&mut self) -> bool {
        let is_over = !self.facts.populated && !self.life().main_is_alive();
        if is_over && !self.ending.has_begun() {
            self.clear_up();
        }
        match self.ending {
            Ending::NotBegun => return false,
            Ending::Draining { until, .. } if self.watcher.is_some() && clock::now() < until => {}
            Ending::Draining { emptied, .. } => self.finish(emptied),
            Ending::Finished { .. } => self.journal.touch(),
        }
        true
    }

    fn clear_up(&mut self) {
        let emptied = clock::now();
        // First, so that the watcher works on its answer while the cgroup is removed.
        if let Some(watcher) = self.watcher {
            self.store();
            self.peers.send(watcher, &Message::Drain);
        }
        if let Some(pen) = &self.pen {
            pen.cgroup.measure(&mut self.journal.state.usage);
            self.journal.state.usage.memory_bytes = None;
        }
        if self.with_pen(|pen| pen.cgroup.remove()) == Some(false) {
            // Someone has just moved a process in, and now it is part of the job.
            self.facts.populated = true;
            self.journal.state.coverage = Coverage::Partial;
            return self.expect_change();
        }
        self.pen = None;
        self.stop_reclaiming();
        let removed = self.header.private_tmp.as_ref().map_or(Ok(()), private_tmp::remove);
        self.tolerate(removed);
        self.ending = Ending::Draining { emptied, until: clock::now() + WATCHER_PATIENCE };
    }

    fn finish(&mut self, emptied: Moment) {
        if self.watcher.take().is_some() {
            self.journal.state.coverage = Coverage::Partial;
        }
        self.reap();
        self.ending = Ending::Finished { is_stored: false };
        if self.is_of_run() {
            // Whoever hears that the job has finished must find nothing left of it.
            let removed = dirs::remove_file(&self.spool.socket());
            self.tolerate(removed);
        }
        if let Err(refusal) = self.step(Input::Emptied, emptied) {
            self.journal.warn(&refusal.to_string());
        }
    }

    /// With a full disk, an agent's keeper holds the only copy of the job's end until an agent has
    /// stored it. The agent removes the socket with the spool.
    pub(super) fn may_leave(&self) -> bool {
        matches!(self.ending, Ending::Finished { is_stored }
            if is_stored || self.is_of_run() || !self.journal.is_failing())
    }
}
