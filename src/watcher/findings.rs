//! The watcher's side of the protocol, which the front and the agent share.

use std::hash::Hash;

use crate::job::{Coverage, Moment, Span};
use crate::keeper::protocol::Request;
use crate::linux::clock;
use crate::store::spool::State;
use crate::watcher::{Known, Watcher};

/// How long after [`crate::keeper::protocol::Message::Drain`] to wait for exits that the kernel has yet to
/// report.
pub const LAST_EXITS: Span = Span::from_millis(500);

/// What to tell a job's keeper after a drain of `watcher`, if anything. `drain_by` is set while the
/// keeper waits for the last findings, and is cleared here when they are given.
pub fn findings<K: Copy + Eq + Hash>(
    watcher: &mut Watcher<K>,
    key: K,
    state: &State,
    has_news: bool,
    drain_by: &mut Option<Moment>,
) -> Option<Request> {
    let main_pid = state.main.map(|main| main.pid);
    let is_incomplete = drain_by.is_some() && watcher.awaits_exits(key, main_pid);
    let last = drain_by.take_if(|by| !is_incomplete || clock::now() >= *by).is_some();
    if !has_news && !last {
        return None;
    }
    let news = watcher.take(key, Known { main_pid, signals_sent: &state.sent });
    let coverage = if last && is_incomplete { Coverage::Partial } else { news.coverage };
    Some(Request::Findings { findings: news.findings, coverage, last })
}
