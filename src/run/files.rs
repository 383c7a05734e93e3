//! The files of `--report` and `--events`.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::RawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::error::{Context, Result, fail};
use crate::job::{Event, Record, plain};
use crate::linux::sys::descriptors;
use crate::store::spool::{self, Spool};

/// An open file. `run` and its keepers share its position, so each knows how much the others wrote.
struct OutputFile {
    file: File,
    /// A pipe has no position, and that of an inherited stream counts others' output too. For
    /// those, the position of this empty file counts the bytes that jobpen wrote.
    counter: Option<File>,
}

fn descriptor_named(path: &Path) -> Option<RawFd> {
    match path.to_str()? {
        "/dev/stdout" => Some(1),
        "/dev/stderr" => Some(2),
        path => path.strip_prefix("/dev/fd/").or(path.strip_prefix("/proc/self/fd/"))?.parse().ok(),
    }
}

impl OutputFile {
    fn create(path: &Path, option: &str) -> Result<Self> {
        let create = || -> io::Result<Self> {
            // Opened anew, a file would have a second position, and a socket would not open at all.
            let inherited = descriptor_named(path).map(descriptors::copy_inherited).transpose()?;
            let is_shared = inherited.is_some();
            let file = inherited.map_or_else(|| File::create(path), |fd| Ok(fd.into()))?;
            let needs_counter = is_shared || !file.metadata()?.is_file();
            let counter = needs_counter.then(|| memfd_create(c"counter", MFdFlags::MFD_CLOEXEC));
            Ok(Self { file, counter: counter.transpose()?.map(File::from) })
        };
        create().context(|| format!("cannot write {option} {}", plain(path.display())))
    }

    fn inode(&self) -> Option<(u64, u64)> {
        self.file.metadata().ok().map(|meta| (meta.dev(), meta.ino()))
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all(bytes)?;
        self.counter.as_mut().map_or(Ok(()), |counter| counter.seek_relative(bytes.len() as i64))
    }

    fn written(&self) -> u64 {
        self.counter.as_ref().unwrap_or(&self.file).stream_position().unwrap_or(0)
    }
}

pub struct OutputFiles {
    report: Option<OutputFile>,
    events: Option<OutputFile>,
}

impl OutputFiles {
    /// Opens them before the job starts, so that a bad path costs no work.
    pub fn create(report: Option<&Path>, events: Option<&Path>) -> Result<Self> {
        let report = report.map(|path| OutputFile::create(path, "--report")).transpose()?;
        let events = events.map(|path| OutputFile::create(path, "--events")).transpose()?;
        if let (Some(report @ OutputFile { counter: None, .. }), Some(events)) = (&report, &events)
            && report.inode() == events.inode()
        {
            fail!("--report and --events would write over each other; name two files");
        }
        Ok(Self { report, events })
    }

    pub(super) fn wants_report(&self) -> bool {
        self.report.is_some()
    }

    pub(super) fn add_events(&mut self, events: &[Event]) -> Result<()> {
        let Some(target) = &mut self.events else { return Ok(()) };
        let written = target.write(&events.iter().flat_map(spool::line).collect::<Vec<u8>>());
        // After a failure nothing more is written, so that it is reported once.
        self.events.take_if(|_| written.is_err());
        written.context(|| "cannot write the --events file")
    }

    pub(super) fn write_report(&mut self, record: &Record) -> Result<()> {
        let Some(target) = &mut self.report else { return Ok(()) };
        target.write(&spool::line(record)).context(|| "cannot write the --report file")
    }

    /// Completes both files after `run` has died at an unknown point.
    pub(super) fn complete(&mut self, spool: &Spool, record: &Record) -> Result<()> {
        let events = spool.replay()?.map(|replay| replay.events).unwrap_or_default();
        let (written, mut length) = (self.events.as_ref().map_or(0, OutputFile::written), 0);
        let is_written = |event: &&Event| {
            length += spool::line(event).len() as u64;
            length <= written
        };
        let added = self.add_events(&events[events.iter().take_while(is_written).count()..]);
        // If the job was stuck, `run` has reported that, and this report replaces it.
        if let Some(OutputFile { file, counter: None }) = &mut self.report {
            file.set_len(0)
                .and_then(|()| file.rewind())
                .context(|| "cannot rewrite the --report file")?;
        }
        added.and(self.write_report(record))
    }
}
