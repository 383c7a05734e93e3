//! One line on a terminal that says what `wait`, `kill` and `drain` are waiting for.
//!
//! These poll, and draw between polls: a command that may have to fork a keeper has one thread.

use std::collections::BTreeSet;
use std::io::{IsTerminal, Write, stderr, stdout};

use nix::unistd::{getpgrp, tcgetpgrp};
use ratatui::crossterm::terminal::window_size;
use unicode_width::UnicodeWidthStr;

use super::output::{fit, note};
use super::show::state;
use crate::agent::api::Node;
use crate::client::{CallError, Jobs};
use crate::error::{Error, Result, fail};
use crate::job::{JobId, Moment, Phase, Record, Span, plain};
use crate::linux::clock;

/// What ends sooner than this shows nothing.
const QUIET: Span = Span::from_millis(500);
const LONGEST_PAUSE: Span = Span::from_millis(250);

/// Whole seconds until jobpen next acts on the job, rounded up.
pub fn time_left(record: &Record) -> Option<Span> {
    let deadline = record.deadline.filter(|_| record.phase < Phase::Killing)?;
    Some(Span::clamped(deadline.duration_since(clock::wall()).as_secs_f64().ceil()))
}

/// The time left, and what it is time for.
pub fn countdown(record: &Record) -> Option<String> {
    let left = time_left(record)?;
    let signal = record.stop.as_ref().and_then(|stop| stop.signals.last());
    Some(match (record.phase, signal) {
        (Phase::Vacating, Some(signal)) => format!("{left} of grace left after {signal}"),
        (Phase::Vacating, None) => format!("{left} of grace left"),
        _ => format!("{left} until it is vacated"),
    })
}

fn describe(record: &Record) -> String {
    let detail = match record.phase {
        Phase::Pending => Some(record.reason.clone()),
        _ => countdown(record),
    };
    let detail = detail.map(|detail| format!(", {detail}")).unwrap_or_default();
    format!("job {}: {}{detail}", record.id, state(record).0)
}

fn jobs_left(count: usize) -> String {
    format!("{count} job{} left", if count == 1 { "" } else { "s" })
}

/// After `&`, a line would be drawn over the shell's prompt.
fn is_watched() -> bool {
    stderr().is_terminal() && tcgetpgrp(stderr()).ok().is_none_or(|group| group == getpgrp())
}

/// Whether a person is waiting for this command, as opposed to a script that reads from it.
pub fn is_attended() -> bool {
    is_watched() && stdout().is_terminal()
}

fn is_agent_gone(error: &Error) -> bool {
    *error == CallError::Gone.into()
}

/// Drawn with carriage returns and blanks, which every terminal knows and Ctrl-C cannot leave set.
struct Line {
    began: Moment,
    shown: String,
}

impl Line {
    fn new() -> Self {
        Self { began: clock::now(), shown: String::new() }
    }

    fn is_due(&self) -> bool {
        clock::now() - self.began >= QUIET && is_watched()
    }

    fn show(&mut self, text: &str) {
        if self.is_due() {
            let columns = window_size().map(|size| size.columns).ok().filter(|count| *count > 0);
            // A line that fills the last column may wrap.
            self.replace(fit(&plain(text).to_string(), usize::from(columns.unwrap_or(80)) - 1));
        }
    }

    fn clear(&mut self) {
        self.replace(String::new());
    }

    fn replace(&mut self, text: String) {
        if text != self.shown && is_watched() {
            let blanks = " ".repeat(self.shown.width());
            // Progress that cannot be shown is no reason to stop waiting.
            stderr().write_all(format!("\r{blanks}\r{text}").as_bytes()).ok();
        }
        self.shown = text;
    }

    /// Short at first, so that a quick end is seen quickly, and longer than the poll took.
    fn pause(&self, polled_at: Moment) {
        let now = clock::now();
        let pause = ((now - self.began).duration() / 4).min(LONGEST_PAUSE.duration());
        let rest = ((now - polled_at).duration() * 4).min(LONGEST_PAUSE.duration() * 8);
        std::thread::sleep(pause.max(rest));
    }

    fn reconnect(&mut self, jobs: &mut Jobs) -> Result<()> {
        self.show("waiting for the agent to come back");
        jobs.reconnect()
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        self.clear();
    }
}

/// Waits for several jobs in turn.
pub struct Progress {
    line: Line,
    unfinished: BTreeSet<JobId>,
    counted_at: Moment,
}

impl Progress {
    const COUNT_EVERY: Span = Span::from_secs(1);

    pub fn new(ids: impl IntoIterator<Item = JobId>) -> Self {
        Self { line: Line::new(), unfinished: ids.into_iter().collect(), counted_at: Moment(0) }
    }

    /// As [`Jobs::wait`]. The line is gone when this returns.
    pub fn wait(&mut self, jobs: &mut Jobs, id: JobId) -> Result<Record> {
        let record = if stderr().is_terminal() { self.follow(jobs, id) } else { jobs.wait(id) };
        self.line.clear();
        self.unfinished.remove(&id);
        record
    }

    fn follow(&mut self, jobs: &mut Jobs, id: JobId) -> Result<Record> {
        loop {
            let polled_at = clock::now();
            match self.poll(jobs, id) {
                Ok(true) => return jobs.wait(id),
                Ok(false) => self.line.pause(polled_at),
                Err(error) if is_agent_gone(&error) => self.line.reconnect(jobs)?,
                Err(error) => return Err(error),
            }
        }
    }

    /// Whether the job has finished, or is stuck.
    fn poll(&mut self, jobs: &mut Jobs, id: JobId) -> Result<bool> {
        let record = jobs.show(id)?;
        if record.is_finished() || record.stuck {
            return Ok(true);
        }
        let is_stale = clock::now() - self.counted_at >= Self::COUNT_EVERY;
        if self.unfinished.len() > 1 && is_stale && self.line.is_due() {
            let listed: BTreeSet<JobId> = jobs.list(false)?.iter().map(|job| job.id).collect();
            self.unfinished.retain(|id| listed.contains(id));
            self.counted_at = clock::now();
        }
        self.line.show(&match self.unfinished.len() {
            0 | 1 => describe(&record),
            count => format!("{}; {}", jobs_left(count), describe(&record)),
        });
        Ok(false)
    }
}

/// The agent's jobs that have started. One that is queued again has left, though not finished.
fn occupants(jobs: &mut Jobs) -> Result<(Node, Vec<Record>)> {
    let mut records = jobs.list(false)?;
    records.retain(|job| matches!(job.id, JobId::Agent(_)) && job.phase != Phase::Pending);
    Ok((jobs.agent().ok_or(CallError::Gone)?.call("Node", ())?, records))
}

/// Returns when a draining node is empty.
pub fn follow_drain(jobs: &mut Jobs) -> Result<Node> {
    let (mut line, mut is_announced) = (Line::new(), false);
    loop {
        let polled_at = clock::now();
        let (node, left) = match occupants(jobs) {
            Err(error) if is_agent_gone(&error) => {
                line.reconnect(jobs)?;
                continue;
            }
            polled => polled?,
        };
        if !node.draining {
            fail!("the drain was cancelled, with {}", jobs_left(left.len()));
        }
        let next = |job: &&Record| (job.stuck, job.deadline.is_none(), job.deadline);
        match left.iter().min_by_key(next) {
            None => {
                line.clear();
                if is_announced {
                    note("the node is empty; `jobpen drain --cancel` admits jobs again");
                }
                return Ok(node);
            }
            Some(Record { stuck: true, id, .. }) => {
                fail!("the node is not empty, as job {id} is stuck; see `jobpen why {id}`")
            }
            Some(record) => {
                if line.is_due() && !std::mem::replace(&mut is_announced, true) {
                    line.clear();
                    note("draining; Ctrl-C stops the waiting, and leaves the drain in force");
                }
                line.show(&format!("{}; {}", jobs_left(left.len()), describe(record)));
            }
        }
        line.pause(polled_at);
    }
}
