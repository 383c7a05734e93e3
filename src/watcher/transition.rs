// TRANSITION: this whole file. Callers should use `WatcherServer`.

use std::hash::Hash;
use std::os::fd::BorrowedFd;

use nix::unistd::Pid;

use super::server::WatcherServer;
use crate::error::Result;
use crate::job::{Moment, Span};
use crate::keeper::protocol::Request;
use crate::linux::clock;
use crate::store::spool::State;

pub const LAST_EXITS: Span = Span::ZERO;

pub struct Watcher<K>(WatcherServer<K>);

impl<K: Copy + Eq + Hash> Watcher<K> {
    pub fn open() -> Result<Self> {
        WatcherServer::open().map(Self)
    }
    pub fn track(&mut self, key: K, keeper: i32) {
        self.0.track(key, Pid::from_raw(keeper));
    }
    pub fn adopt(&mut self, key: K, keeper: i32, pids: &[i32]) {
        let pids: Vec<Pid> = pids.iter().copied().map(Pid::from_raw).collect();
        self.0.adopt(key, Pid::from_raw(keeper), &pids);
    }
    pub fn forget(&mut self, key: K) {
        self.0.forget(key);
    }
    pub fn drain(&mut self) -> Vec<K> {
        self.0.read_events()
    }
    pub fn fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.0.fds()
    }
    pub fn rest(&self) -> Span {
        let now = clock::now();
        let set = self.0.poll_set(now);
        set.deadline.filter(|_| set.fds.is_empty()).map_or(Span::ZERO, |until| until - now)
    }
}

pub fn findings<K: Copy + Eq + Hash>(
    watcher: &mut Watcher<K>,
    key: K,
    state: &State,
    _has_news: bool,
    drain_by: &mut Option<Moment>,
) -> Option<Request> {
    let request = watcher.0.take_findings(key, state);
    drain_by.take_if(|_| matches!(request, Some(Request::Findings { last: true, .. })));
    if drain_by.is_some() {
        watcher.0.begin_drain(key, state.main.map(|main| Pid::from_raw(main.pid)));
    }
    request
}
