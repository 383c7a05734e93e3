//! Waits for jobs or for a drain, and keeps a status line that says what is being waited for.
//!
//! It polls, and draws between polls. No thread can draw meanwhile, as the command may have to fork
//! a new keeper, and only a process with one thread may do that.

use std::collections::BTreeSet;
use std::io::{IsTerminal, stderr};

use super::job_state::{countdown, state};
use super::output::note;
use super::snapshot::is_agent_gone;
use super::status_line::StatusLine;
use crate::agent::api::Node;
use crate::client::{CallError, Jobs};
use crate::error::{Result, fail};
use crate::job::{JobId, Moment, Phase, Record, Span};
use crate::linux::clock;

const LONGEST_PAUSE: Span = Span::from_millis(250);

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

/// Sleeps between two polls. The pause is short at first, so that a quick end is seen quickly, and
/// longer than the poll took, so that polling does not load a busy agent.
fn pause(line: &StatusLine, polled_at: Moment) {
    let pause = (line.age().duration() / 4).min(LONGEST_PAUSE.duration());
    let rest = ((clock::now() - polled_at).duration() * 4).min(LONGEST_PAUSE.duration() * 8);
    std::thread::sleep(pause.max(rest));
}

fn reconnect(line: &mut StatusLine, jobs: &mut Jobs) -> Result<()> {
    line.show("waiting for the agent to come back");
    jobs.reconnect()
}

/// Waits for several jobs in turn.
pub struct Progress {
    line: StatusLine,
    unfinished: BTreeSet<JobId>,
    counted_at: Moment,
}

impl Progress {
    const COUNT_EVERY: Span = Span::from_secs(1);

    pub fn new(ids: impl IntoIterator<Item = JobId>) -> Self {
        Self {
            line: StatusLine::new(),
            unfinished: ids.into_iter().collect(),
            counted_at: Moment(0),
        }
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
                Ok(false) => pause(&self.line, polled_at),
                Err(error) if is_agent_gone(&error) => reconnect(&mut self.line, jobs)?,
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

/// The node, and the agent's jobs that are past `pending`. A drain does not wait for a job that was
/// queued again.
fn started_jobs(jobs: &mut Jobs) -> Result<(Node, Vec<Record>)> {
    let mut records = jobs.list(false)?;
    records.retain(|job| matches!(job.id, JobId::Agent(_)) && job.phase != Phase::Pending);
    Ok((jobs.agent().ok_or(CallError::Gone)?.call("Node", ())?, records))
}

/// Returns when a draining node is empty.
pub fn follow_drain(jobs: &mut Jobs) -> Result<Node> {
    let (mut line, mut is_announced) = (StatusLine::new(), false);
    loop {
        let polled_at = clock::now();
        let (node, left) = match started_jobs(jobs) {
            Err(error) if is_agent_gone(&error) => {
                reconnect(&mut line, jobs)?;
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
        pause(&line, polled_at);
    }
}
