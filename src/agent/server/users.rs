//! Each user's share of the server, so that no client delays another user's.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use tokio::sync::{Mutex, Notify, Semaphore};

use crate::job::{Moment, Span};

/// A connection that has been silent for this long is closed when its user needs another.
const IDLE: Span = Span::from_secs(1);
/// A client that connected this recently is about to call.
const JUST_CONNECTED: Span = Span::from_millis(50);

pub struct UserShare {
    connections: RefCell<Vec<Rc<ConnectionState>>>,
    /// Held while a connection lets other tasks run, so that a user's many take turns as one.
    pub turn: Mutex<()>,
    /// Large messages that may be on their way in, or unanswered, at once.
    pub large: Semaphore,
    /// Name-service lookups and commits that may be under way at once.
    pub submitting: Semaphore,
    /// Whole lists that may be in memory at once.
    pub unpaged: Semaphore,
}

#[derive(Default)]
pub struct ConnectionState {
    /// Set while the agent waits for the client.
    pub silent_since: Cell<Option<Moment>>,
    /// Set during a call that waits for a job, and so may never end.
    pub awaits_job: Cell<bool>,
    pub evicted: Notify,
}

/// The users who are connected.
#[derive(Default)]
pub struct Users(RefCell<HashMap<u32, Rc<UserShare>>>);

impl Users {
    /// Counts a new connection. Gives `None` if the user has `most`, and none is idle.
    pub fn admit(
        &self,
        uid: u32,
        most: usize,
        now: Moment,
    ) -> Option<(Rc<UserShare>, Rc<ConnectionState>)> {
        let new_share = || {
            Rc::new(UserShare {
                connections: RefCell::default(),
                turn: Mutex::new(()),
                large: Semaphore::new(2),
                submitting: Semaphore::new(32),
                unpaged: Semaphore::new(2),
            })
        };
        let share = self.0.borrow_mut().entry(uid).or_insert_with(new_share).clone();
        let mut connections = share.connections.borrow_mut();
        if connections.len() >= most {
            let is_idle = |it: &Rc<ConnectionState>| {
                it.silent_since.get().is_some_and(|since| now - since >= IDLE)
            };
            let idle = connections.iter().position(is_idle)?;
            connections.remove(idle).evicted.notify_one();
        }
        let state = Rc::new(ConnectionState::default());
        connections.push(state.clone());
        drop(connections);
        Some((share, state))
    }

    pub fn remove(&self, share: &UserShare, state: &Rc<ConnectionState>) {
        share.connections.borrow_mut().retain(|other| !Rc::ptr_eq(other, state));
        self.0.borrow_mut().retain(|_, share| !share.connections.borrow().is_empty());
    }

    /// Whether a call is under way that will end by itself, or is about to be made.
    pub fn is_any_busy(&self, now: Moment) -> bool {
        let is_busy = |state: &Rc<ConnectionState>| match state.silent_since.get() {
            Some(since) => now - since < JUST_CONNECTED,
            None => !state.awaits_job.get(),
        };
        self.0.borrow().values().any(|share| share.connections.borrow().iter().any(is_busy))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_at_the_limit_gets_in_only_by_losing_an_idle_connection() {
        let (users, start) = (Users::default(), Moment(0));
        let (_, first) = users.admit(1000, 1, start).unwrap();
        assert!(users.admit(1000, 1, start + IDLE).is_none());
        assert!(users.admit(1001, 1, start).is_some());
        first.silent_since.set(Some(start));
        assert!(users.admit(1000, 1, start).is_none());
        let (share, second) = users.admit(1000, 1, start + IDLE).unwrap();
        users.remove(&share, &second);
        assert!(users.admit(1000, 1, start).is_some());
    }
}
