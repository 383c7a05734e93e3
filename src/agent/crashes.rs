//! Hosts the watcher's server for the agent's jobs.

use std::os::fd::OwnedFd;
use std::task::Poll;

use nix::unistd::Pid;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::mailbox::{RETRY, sleep_until};
use crate::error::{Error, Result};
use crate::job::{JobId, Moment, Span};
use crate::keeper::protocol::Request;
use crate::linux::clock;
use crate::linux::sys::descriptors;
use crate::store::spool::{Header, State};
use crate::watcher::{PollSet, WatcherServer};

pub struct CrashWatch {
    /// An error where the kernel refuses process events.
    server: Result<WatcherServer<JobId>>,
    /// Empty between a read and the next wait. Left registered, the descriptors would wake the
    /// runtime for every fork on the machine, even while the server rests.
    registered: Vec<AsyncFd<OwnedFd>>,
    /// Set after a failure to wait, so that it is not tried again at once.
    paused_until: Moment,
}

impl CrashWatch {
    pub fn open() -> Self {
        let server = WatcherServer::open()
            .inspect_err(|why| tracing::warn!("crashes beneath wrappers go unseen: {why}"));
        Self { server, registered: Vec::new(), paused_until: Moment::default() }
    }

    pub fn why_unwatched(&self) -> Option<&Error> {
        self.server.as_ref().err()
    }

    /// For a keeper that is about to start its job. Says whether the job is watched.
    pub fn track(&mut self, id: JobId, keeper: Pid) -> bool {
        self.server.as_mut().map(|server| server.track(id, keeper)).is_ok()
    }

    /// For a job that is running. Says whether it is watched from now on.
    pub fn adopt(&mut self, id: JobId, header: Option<&Header>, state: &State) -> bool {
        let Ok(server) = &mut self.server else { return false };
        server.cancel_drain(id);
        // A job whose cgroup cannot be read stays unwatched, and its record says so.
        let processes = || header?.cgroup.as_ref()?.open().ok()??.processes().ok();
        let found = state.keeper_pid.map(Pid::from_raw).zip(processes());
        found
            .map(|(keeper, processes)| server.adopt(id, keeper, &Vec::from_iter(processes)))
            .is_some()
    }

    pub fn forget(&mut self, id: JobId) {
        self.server.iter_mut().for_each(|server| server.forget(id));
    }

    /// The job's keeper wants the last findings. Gives the jobs that have findings now.
    pub fn drain(&mut self, id: JobId, state: &State) -> Vec<JobId> {
        let main = state.main.map(|main| Pid::from_raw(main.pid));
        self.server.iter_mut().for_each(|server| server.begin_drain(id, main));
        self.read()
    }

    pub fn take_findings(&mut self, id: JobId, state: &State) -> Option<Request> {
        self.server.as_mut().ok()?.take_findings(id, state)
    }

    fn read(&mut self) -> Vec<JobId> {
        self.registered.clear();
        self.server.as_mut().map(WatcherServer::read_events).unwrap_or_default()
    }

    /// The jobs that have new findings. Loses nothing if it is cancelled.
    pub async fn next(&mut self) -> Vec<JobId> {
        loop {
            if clock::now() < self.paused_until {
                sleep_until(Some(self.paused_until)).await;
                self.paused_until = Moment::default();
                return self.read();
            }
            match self.wait().await {
                Ok(true) => return self.read(),
                Ok(false) => {}
                Err(error) => {
                    tracing::warn!("cannot wait for crashes: {error}");
                    self.paused_until = clock::now() + Span::clamped(RETRY.as_secs_f64());
                }
            }
        }
    }

    /// Says whether to read, which is not so when only a rest has ended.
    async fn wait(&mut self) -> std::io::Result<bool> {
        let Ok(server) = &self.server else { return std::future::pending().await };
        let PollSet { fds, deadline } = server.poll_set(clock::now());
        if self.registered.len() != fds.len() {
            let register = |fd| descriptors::watch_copy(fd, Interest::READABLE);
            self.registered = fds.into_iter().map(register).collect::<Result<_, _>>()?;
        }
        let readable = std::future::poll_fn(|context| {
            let mut polls =
                self.registered.iter().map(|fd| fd.poll_read_ready(context).map_ok(drop));
            polls.find(Poll::is_ready).unwrap_or(Poll::Pending)
        });
        tokio::select! {
            readable = readable => readable.map(|()| true),
            () = sleep_until(deadline) => Ok(server.is_draining()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::process::{Command, Stdio};

    use super::*;
    use crate::agent::tests::on_loop;

    #[test]
    #[ignore = "needs root"]
    fn a_failure_beneath_a_wrapper_wakes_the_loop() {
        on_loop(|_| async {
            let (mut crashes, id) = (CrashWatch::open(), JobId::Agent(1));
            // The shell stands in for a keeper.
            let script = "read go; sh -c '(exit 3); exit 0'; exit 0";
            let mut keeper =
                Command::new("sh").args(["-c", script]).stdin(Stdio::piped()).spawn().unwrap();
            assert!(crashes.track(id, Pid::from_raw(keeper.id().cast_signed())));
            keeper.stdin.take().unwrap().write_all(b"\n").unwrap();
            while crashes.next().await != [id] {}
            let findings = crashes.take_findings(id, &State::default());
            let Some(Request::Findings { findings, .. }) = findings else { panic!("{findings:?}") };
            assert_eq!(findings.failures[0].exit_code, Some(3));
            keeper.wait().unwrap();
        });
    }
}
