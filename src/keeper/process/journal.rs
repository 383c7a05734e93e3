//! A job's state and events, on their way to its spool and to whoever listens.

use std::os::fd::{AsFd, BorrowedFd};

use serde::Serialize;

use crate::job::{Event, EventKind, JobId, plain};
use crate::linux::clock;
use crate::store::spool::{self, State, VERSION, Writer};

/// How many events wait in memory for room on the disk.
const MAX_UNWRITTEN: usize = 256;

pub struct Journal<'a> {
    pub state: State,
    job: JobId,
    writer: &'a mut Writer,
    unwritten: Vec<Event>,
    is_changed: bool,
    is_failing: bool,
    last_warning: String,
}

impl<'a> Journal<'a> {
    pub fn new(job: JobId, state: State, writer: &'a mut Writer) -> Self {
        let (unwritten, last_warning) = (Vec::new(), String::new());
        Self { state, job, writer, unwritten, is_changed: true, is_failing: false, last_warning }
    }

    /// The descriptor that holds the spool's lock.
    pub fn lock(&self) -> BorrowedFd<'_> {
        self.writer.as_fd()
    }

    pub fn touch(&mut self) {
        self.is_changed = true;
    }

    pub fn report(&mut self, event: EventKind, reason: &str) {
        self.state.seq += 1;
        let (seq, job, reason) = (self.state.seq, self.job, plain(reason).to_string());
        if self.unwritten.len() >= MAX_UNWRITTEN {
            self.unwritten.remove(0);
        }
        self.unwritten.push(Event { seq, time: clock::wall(), job, event, reason });
        self.touch();
    }

    /// Reports trouble, but not the same trouble twice running.
    pub fn warn(&mut self, trouble: &str) {
        if self.last_warning != trouble {
            self.last_warning = trouble.to_owned();
            self.report(EventKind::Warning, trouble);
        }
    }

    /// Whether the spool lacks something that only this keeper knows.
    pub fn is_failing(&self) -> bool {
        self.is_failing
    }

    fn entry(&self) -> Vec<u8> {
        /// A borrowed [`spool::Entry`].
        #[derive(Serialize)]
        struct Entry<'a> {
            version: u32,
            events: &'a [Event],
            state: &'a State,
        }
        spool::line(&Entry { version: VERSION, events: &self.unwritten, state: &self.state })
    }

    /// The whole state, and the events that the spool lacks, as a line of the protocol.
    pub fn greeting(&self) -> Vec<u8> {
        as_message("entry", &self.entry())
    }

    /// Writes what has changed, and gives it as a line of the protocol. A full disk stops nothing.
    pub fn commit(&mut self) -> Option<Vec<u8>> {
        if !self.is_changed {
            return None;
        }
        let mut entry = self.entry();
        match self.writer.append(&entry) {
            Ok(()) => {
                self.unwritten.clear();
                self.is_failing = false;
            }
            Err(error) if !self.is_failing => {
                self.is_failing = true;
                self.warn(&format!("cannot write the job's spool: {error}"));
                entry = self.entry();
            }
            Err(_) => {}
        }
        self.is_changed = false;
        Some(as_message("entry", &entry))
    }
}

/// Wraps a line of the spool as the [`crate::keeper::protocol::Message`] of that name.
pub fn as_message(name: &str, line: &[u8]) -> Vec<u8> {
    [b"{\"", name.as_bytes(), b"\":", line.trim_ascii_end(), b"}\n"].concat()
}
