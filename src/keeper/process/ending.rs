//! The wait between an empty cgroup and the clean-up, in which the crash watcher sends its last
//! findings. Clean-up tasks come after it, as the watcher would wait for their exits too.

use super::peers::PeerId;
use crate::job::{Moment, Span};

/// How long the watcher has to send its last findings.
const DRAIN_TIMEOUT: Span = Span::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
enum DrainState {
    NotBegun,
    Draining { emptied_at: Moment, until: Moment },
    Drained,
}

pub struct Ending {
    state: DrainState,
    /// The peer that reports crashes, until it has sent its last findings.
    watcher: Option<PeerId>,
    /// Whether a peer has said that the job's last entry is safe with it.
    is_stored: bool,
}

impl Ending {
    pub fn new(watcher: Option<PeerId>) -> Self {
        Self { state: DrainState::NotBegun, watcher, is_stored: false }
    }

    pub fn watcher(&self) -> Option<PeerId> {
        self.watcher
    }

    /// A watcher that comes after the end was never asked for its last findings, and is ignored.
    pub fn set_watcher(&mut self, peer: PeerId) {
        if !self.has_begun() {
            self.watcher = Some(peer);
        }
    }

    /// Stops waiting for the watcher, and says whether there was one.
    pub fn dismiss_watcher(&mut self) -> bool {
        self.watcher.take().is_some()
    }

    /// Whether the job's processes and its cgroup are gone.
    pub fn has_begun(&self) -> bool {
        self.state != DrainState::NotBegun
    }

    pub fn begin(&mut self, emptied_at: Moment, now: Moment) {
        self.state = DrainState::Draining { emptied_at, until: now + DRAIN_TIMEOUT };
    }

    /// When the wait is over, this gives the time at which the cgroup was found empty, once.
    pub fn take_drained(&mut self, now: Moment) -> Option<Moment> {
        let DrainState::Draining { emptied_at, until } = self.state else { return None };
        if self.watcher.is_some() && now < until {
            return None;
        }
        self.state = DrainState::Drained;
        Some(emptied_at)
    }

    pub fn deadline(&self) -> Option<Moment> {
        match self.state {
            DrainState::Draining { until, .. } => Some(until),
            DrainState::NotBegun | DrainState::Drained => None,
        }
    }

    pub fn note_stored(&mut self) {
        self.is_stored = true;
    }

    pub fn is_stored(&self) -> bool {
        self.is_stored
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::keeper::process::tests::at;

    #[test]
    fn the_wait_ends_with_the_watchers_answer_and_only_once() {
        let mut ending = Ending::new(Some(PeerId::FIRST));
        assert_eq!(ending.take_drained(at(0)), None);
        ending.begin(at(1), at(2));
        assert_eq!(ending.take_drained(at(3)), None);
        assert!(ending.dismiss_watcher());
        assert_eq!(ending.take_drained(at(4)), Some(at(1)));
        assert_eq!((ending.take_drained(at(5)), ending.deadline()), (None, None));
    }

    #[test]
    fn a_silent_watcher_is_waited_for_until_the_deadline() {
        let mut ending = Ending::new(Some(PeerId::FIRST));
        ending.begin(at(0), at(0));
        assert_eq!(ending.take_drained(ending.deadline().unwrap()), Some(at(0)));
        assert!(ending.dismiss_watcher());
    }

    #[test]
    fn a_watcher_that_comes_late_is_not_waited_for() {
        let mut ending = Ending::new(None);
        ending.begin(at(0), at(0));
        ending.set_watcher(PeerId::FIRST);
        assert_eq!(ending.take_drained(at(0)), Some(at(0)));
    }
}
