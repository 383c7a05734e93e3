//! The agent's log: the journal under systemd, and otherwise standard error.

use std::io::Write;
use std::sync::mpsc::{self, SyncSender};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::layer::SubscriberExt;

use crate::error::{Context, Result};

/// Lines that may wait for a reader of standard error that has stalled.
const BACKLOG: usize = 16_384;

enum Item {
    Line(Vec<u8>),
    /// Dropped when everything before it has been written.
    Flush(#[expect(dead_code, reason = "only its drop matters")] mpsc::Sender<()>),
}

/// Hands lines to a thread, so that a full pipe never stops the agent.
#[derive(Clone)]
pub struct Log(Option<SyncSender<Item>>);

impl Write for Log {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        // With the backlog full, there is nowhere to say that this line is lost.
        self.0.iter().for_each(|lines| drop(lines.try_send(Item::Line(line.to_vec()))));
        Ok(line.len())
    }

    /// Waits up to a second for the lines so far to be written.
    fn flush(&mut self) -> std::io::Result<()> {
        let (mark, written) = mpsc::channel();
        self.0.iter().for_each(|lines| drop(lines.try_send(Item::Flush(mark.clone()))));
        drop(mark);
        written.recv_timeout(std::time::Duration::from_secs(1)).or(Ok(()))
    }
}

fn stderr_is_journal() -> bool {
    let ours = nix::sys::stat::fstat(std::io::stderr())
        .map(|stat| format!("{}:{}", stat.st_dev, stat.st_ino));
    std::env::var("JOURNAL_STREAM").is_ok_and(|journal| Ok(journal) == ours)
}

pub fn start() -> Result<Log> {
    let what = || "cannot start the log";
    let registry = tracing_subscriber::registry().with(LevelFilter::INFO);
    if let Some(Ok(journal)) = stderr_is_journal().then(tracing_journald::layer) {
        let journal = journal.with_field_prefix(Some("JOBPEN".into()));
        return tracing::subscriber::set_global_default(registry.with(journal))
            .map(|()| Log(None))
            .context(what);
    }
    let (lines, queue) = mpsc::sync_channel(BACKLOG);
    let write = move || {
        for item in queue {
            if let Item::Line(line) = item {
                drop(std::io::stderr().write_all(&line));
            }
        }
    };
    std::thread::Builder::new().name("log".into()).spawn(write).context(what)?;
    let log = Log(Some(lines));
    let writer = log.clone();
    // Each message names its job, so the field would only repeat that.
    let message_only =
        tracing_subscriber::fmt::format::debug_fn(|to, field, value| match field.name() {
            "message" => write!(to, "{value:?}"),
            _ => Ok(()),
        });
    let layer = tracing_subscriber::fmt::layer()
        .with_target(false)
        .fmt_fields(message_only)
        .with_writer(move || writer.clone());
    tracing::subscriber::set_global_default(registry.with(layer)).map(|()| log).context(what)
}
