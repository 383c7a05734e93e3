//! The files of `--report` and `--events`.

use std::fs::File;
use std::io::{Seek, Write};
use std::path::Path;

use crate::error::{Context, Result};
use crate::job::{Event, Record, plain};
use crate::spool::{self, Spool};

pub struct Files {
    report: Option<File>,
    events: Option<File>,
}

/// A stream that the caller set up, such as `/dev/stderr`, keeps what is already in it.
fn create(path: &Path, option: &str) -> Result<File> {
    let is_stream =
        path.starts_with("/dev") && !path.starts_with("/dev/shm") || path.starts_with("/proc");
    let mut options = File::options();
    options.write(true).create(true).append(is_stream).truncate(!is_stream);
    options.open(path).context(|| format!("cannot write {option} {}", plain(path.display())))
}

impl Files {
    /// Opens them before the job starts, so that a bad path costs no work.
    pub fn create(report: Option<&Path>, events: Option<&Path>) -> Result<Self> {
        Ok(Self {
            report: report.map(|path| create(path, "--report")).transpose()?,
            events: events.map(|path| create(path, "--events")).transpose()?,
        })
    }

    pub(super) fn wants_report(&self) -> bool {
        self.report.is_some()
    }

    pub(super) fn add_events(&mut self, events: &[Event]) -> Result<()> {
        let Some(file) = &mut self.events else { return Ok(()) };
        let written = file.write_all(&events.iter().flat_map(spool::line).collect::<Vec<u8>>());
        // One complaint is enough.
        self.events.take_if(|_| written.is_err());
        written.context(|| "cannot write the --events file")
    }

    pub(super) fn write_report(&mut self, record: &Record) -> Result<()> {
        let Some(file) = &mut self.report else { return Ok(()) };
        file.write_all(&spool::line(record)).context(|| "cannot write the --report file")
    }

    /// Completes both files after the front has died at an unknown point.
    pub(super) fn rewrite(&mut self, spool: &Spool, record: &Record) -> Result<()> {
        // The front shared our position in each file. A pipe has none, and gets only the last event.
        let position = |file: &mut Option<File>| file.as_mut()?.stream_position().ok();
        let events = spool.replay()?.map(|replay| replay.events).unwrap_or_default();
        let unwritten = match position(&mut self.events) {
            Some(written) => {
                let mut length = 0;
                let is_written = |event: &&Event| {
                    length += spool::line(event).len() as u64;
                    length <= written
                };
                events.iter().take_while(is_written).count()
            }
            None => events.len().saturating_sub(1),
        };
        let added = self.add_events(&events[unwritten..]);
        // The front of a job that was stuck has reported that, and this report replaces it.
        if let (Some(1..), Some(file)) = (position(&mut self.report), &mut self.report) {
            file.set_len(0)
                .and_then(|()| file.rewind())
                .context(|| "cannot rewrite the --report file")?;
        }
        added.and(self.write_report(record))
    }
}
