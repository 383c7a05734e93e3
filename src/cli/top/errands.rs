//! Every call that may block, each made by a `jobpen` command of its own.
//!
//! A thread would not do: a job whose keeper has died gets a new one by a fork, which needs a
//! process with one thread. And a process that hangs can be ended.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::mpsc::Sender;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::News;
use crate::cli::snapshot::Snapshot;
use crate::error::{Context, Error, Result};
use crate::job::{JobAction, JobId, Moment, Span};
use crate::linux::clock;

pub struct Report<T> {
    pub result: Result<T>,
    /// What a command that succeeded said on standard error.
    pub note: Option<String>,
}

impl<T> Report<T> {
    fn failure(error: Error) -> Self {
        Self { result: Err(error), note: None }
    }
}

struct Look {
    began: Moment,
    pid: Option<Pid>,
}

pub struct Errands {
    news: Sender<News>,
    look: Option<Look>,
    /// In the order in which they were asked for. The first for each job is under way.
    actions: Vec<(JobId, JobAction)>,
}

impl Errands {
    pub fn new(news: Sender<News>) -> Self {
        Self { news, look: None, actions: Vec::new() }
    }

    pub fn looking_for(&self) -> Option<Span> {
        self.look.as_ref().map(|look| clock::now() - look.began)
    }

    pub fn look(&mut self, keep: Option<JobId>) {
        let mut words = vec!["top".to_owned(), "--json".to_owned()];
        words.extend(keep.map(|id| format!("--keep={id}")));
        let read = |json: Vec<u8>| {
            serde_json::from_slice::<Snapshot>(&json).context(|| "cannot read the list of jobs")
        };
        let pid = self.start(&words, move |Report { result, note }| {
            News::Looked(Box::new(Report { result: result.and_then(read), note }))
        });
        self.look = Some(Look { began: clock::now(), pid });
    }

    pub fn looked(&mut self) {
        self.look = None;
    }

    /// Deeds on one job keep their order, but a kill waits for nothing and replaces what waits.
    pub fn act(&mut self, id: JobId, action: JobAction) {
        let last = self.actions.iter().rfind(|(job, _)| *job == id).map(|(_, action)| *action);
        if last == Some(action) {
            return;
        }
        if action == JobAction::Kill {
            self.actions.retain(|(job, _)| *job != id);
        }
        self.actions.push((id, action));
        if last.is_none() || action == JobAction::Kill {
            self.start_deed(id, action);
        }
    }

    pub fn acted(&mut self, id: JobId, action: JobAction) {
        let first = |actions: &[(JobId, JobAction)]| actions.iter().position(|(job, _)| *job == id);
        if let Some(done) = first(&self.actions).filter(|at| self.actions[*at].1 == action) {
            self.actions.remove(done);
            if let Some(next) = first(&self.actions) {
                self.start_deed(id, self.actions[next].1);
            }
        }
    }

    fn start_deed(&self, id: JobId, action: JobAction) {
        self.start(&[action.verb().to_owned(), id.to_string()], move |Report { result, note }| {
            News::Acted(id, action, Report { result: result.map(drop), note })
        });
    }

    /// Sends news exactly once, whatever fails. Nobody listens once the screen has closed.
    fn start(
        &self,
        words: &[String],
        as_news: impl Fn(Report<Vec<u8>>) -> News + Copy + Send + 'static,
    ) -> Option<Pid> {
        let news = self.news.clone();
        // This name outlasts an upgrade. With its own group, a action outlasts the terminal too.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("jobpen").args(words).process_group(0);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let started = command.spawn().and_then(|child| {
            let pid = Pid::from_raw(child.id() as i32);
            let collect = move || news.send(as_news(report(child))).ok();
            std::thread::Builder::new().spawn(collect).map(|_| pid)
        });
        let tell = |error| self.news.send(as_news(Report::failure(error))).ok();
        started.context(|| "cannot start a jobpen command").map_err(tell).ok()
    }
}

fn report(child: std::process::Child) -> Report<Vec<u8>> {
    let output = match child.wait_with_output().context(|| "cannot follow a jobpen command") {
        Ok(output) => output,
        Err(error) => return Report::failure(error),
    };
    let said = String::from_utf8_lossy(&output.stderr);
    let lines = said.lines().map(|line| line.strip_prefix("jobpen: ").unwrap_or(line));
    let note = Some(lines.collect::<Vec<_>>().join("; ")).filter(|note| !note.is_empty());
    if output.status.success() {
        return Report { result: Ok(output.stdout), note };
    }
    let silent = || format!("a jobpen command ended with {}", output.status);
    Report::failure(Error::new(note.unwrap_or_else(silent)))
}

impl Drop for Errands {
    /// Deeds under way are left to finish; a look has nobody to report to.
    fn drop(&mut self) {
        let is_our_child = |pid: &Pid| {
            crate::linux::procs::stat(*pid)
                .is_some_and(|stat| stat.ppid as u32 == std::process::id())
        };
        if let Some(pid) = self.look.take().and_then(|look| look.pid).filter(is_our_child) {
            // It may have ended just now.
            kill(pid, Signal::SIGKILL).ok();
        }
    }
}
