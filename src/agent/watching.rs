//! What the kernel tells the agent about processes: crashes, and the ends of orphans.

use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::task::Poll;

use nix::unistd::Pid;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::Agent;
use super::live::Attempt;
use crate::job::JobId;
use crate::keeper::protocol::Request;
use crate::linux::clock;
use crate::linux::sys::{descriptors, process};
use crate::watcher::{self, LAST_EXITS, Watcher};

impl Agent {
    /// `None` where the kernel refuses a watcher.
    fn with_watcher<T>(&self, act: impl FnOnce(&mut Watcher<JobId>) -> T) -> Option<T> {
        self.watcher.borrow_mut().as_mut().ok().map(act)
    }

    /// Says whether the job is watched.
    pub(super) fn watch_new(&self, id: JobId, keeper: Pid) -> bool {
        self.with_watcher(|watcher| watcher.track(id, keeper.as_raw())).is_some()
    }

    /// Says whether the job is watched from now on.
    pub(super) fn watch_running(&self, id: JobId) -> bool {
        let find = |attempt: &mut Attempt| {
            attempt.drain_by = None;
            let cgroup = attempt.header.as_ref()?.cgroup.as_ref()?.open().ok()??;
            let pids: Vec<i32> = cgroup.processes().ok()?.into_iter().map(Pid::as_raw).collect();
            Some((attempt.state.as_ref()?.keeper_pid?, pids))
        };
        let found = self.with_attempt(id, find).flatten();
        found
            .and_then(|(keeper, pids)| {
                self.with_watcher(|watcher| watcher.adopt(id, keeper, &pids))
            })
            .is_some()
    }

    pub(super) fn unwatch(&self, id: JobId) {
        self.with_watcher(|watcher| watcher.forget(id));
    }

    fn pass_on(&self, watcher: &mut Watcher<JobId>, id: JobId, has_news: bool) {
        self.with_attempt(id, |attempt| {
            let state = attempt.state.as_ref()?;
            let findings = watcher::findings(watcher, id, state, has_news, &mut attempt.drain_by)?;
            attempt.call(findings, None);
            Some(())
        });
    }

    fn pass_on_news(&self, watcher: &mut Watcher<JobId>) {
        watcher.drain().into_iter().for_each(|id| self.pass_on(watcher, id, true));
    }

    /// Answers a keeper that asks for its last findings. Says whether to try again shortly.
    pub(super) fn drain_watcher(&self, id: JobId) -> bool {
        self.with_attempt(id, |attempt| *attempt.drain_by.get_or_insert(clock::now() + LAST_EXITS));
        let is_waiting = self.with_watcher(|watcher| {
            self.pass_on_news(watcher);
            self.pass_on(watcher, id, false);
            self.with_attempt(id, |attempt| attempt.drain_by.is_some())
        });
        is_waiting.flatten().unwrap_or(false)
    }

    pub(super) async fn watch_for_crashes(self: Rc<Self>) {
        // The descriptors are registered only for each wait. Left so, they would wake the runtime
        // for every fork on the machine, however long we rest.
        let register = |watcher: &mut Watcher<JobId>| -> std::io::Result<Vec<_>> {
            watcher.fds().map(|fd| descriptors::watch_copy(fd, Interest::READABLE)).collect()
        };
        while let Some(registered) = self.with_watcher(register) {
            if let Err(error) = async { any_readable(registered?).await }.await {
                tracing::warn!("cannot wait for crashes: {error}");
                tokio::time::sleep(super::RETRY).await;
            }
            let rest = self.with_watcher(|watcher| {
                self.pass_on_news(watcher);
                watcher.rest()
            });
            tokio::time::sleep(rest.unwrap_or_default().duration()).await;
        }
    }

    /// Keepers reap their own jobs. These are the orphans of keepers that died, and the nursery.
    pub(super) fn reap(&self) {
        while let Some((pid, exit)) = process::ended_child() {
            process::reap(pid);
            for attempt in self.jobs.borrow_mut().values_mut().filter_map(|live| live.attempt()) {
                let state = attempt.state.as_ref().filter(|state| state.life.main_is_alive());
                if state.and_then(|state| state.main).is_some_and(|main| main.pid == pid.as_raw()) {
                    attempt.main_exit = Some(exit);
                    attempt.call(Request::MainExited(exit), None);
                }
            }
        }
    }
}

async fn any_readable(fds: Vec<AsyncFd<OwnedFd>>) -> std::io::Result<()> {
    std::future::poll_fn(|context| {
        let mut polls = fds.iter().map(|fd| fd.poll_read_ready(context).map_ok(drop));
        polls.find(Poll::is_ready).unwrap_or(Poll::Pending)
    })
    .await
}
