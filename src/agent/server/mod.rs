//! The Varlink server. Each user has a share of it, so that no client delays another user's.

mod connection;
mod methods;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::time::Duration;

use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{Mutex, Notify, Semaphore};
use tokio::task::{JoinHandle, spawn_local};

use super::Agent;
use super::access::Caller;
use crate::error::{Context, Result};
use crate::job::{Moment, Span};
use crate::linux::clock;
use crate::linux::sys::descriptors;
use connection::Connection;

/// A connection that has been silent for this long makes way when its user has no more.
const IDLE: Span = Span::from_secs(1);
/// How long an agent that is exiting goes on answering the calls that it has.
const LAST_CALLS: Span = Span::from_secs(1);

/// One user's share.
struct Share {
    seats: RefCell<Vec<Rc<Seat>>>,
    /// Held while a connection lets other tasks run, so that a user's many take turns as one.
    turn: Mutex<()>,
    /// Large messages that may be on their way in, or unanswered, at once.
    large: Semaphore,
    /// Name-service lookups and commits that may be under way at once.
    submitting: Semaphore,
    /// Whole lists that may be in memory at once.
    unpaged: Semaphore,
}

/// One connection's place in a [`Share`].
#[derive(Default)]
struct Seat {
    /// Set while the agent waits for the client.
    silent_since: Cell<Option<Moment>>,
    /// Set during a call that waits for a job, and so may never end.
    is_patient: Cell<bool>,
    evicted: Notify,
}

type Shares = Rc<RefCell<HashMap<u32, Rc<Share>>>>;

pub struct Server {
    accepting: JoinHandle<()>,
    shares: Shares,
}

impl Server {
    pub fn start(agent: &Rc<Agent>, listener: std::os::unix::net::UnixListener) -> Result<Self> {
        let listener = (listener.set_nonblocking(true))
            .and_then(|()| Ok(descriptors::refuse_passed(listener.as_fd())?))
            .and_then(|()| UnixListener::from_std(listener))
            .context(|| "cannot use the agent's socket")?;
        let shares = Shares::default();
        Ok(Self { accepting: spawn_local(accept(agent.clone(), listener, shares.clone())), shares })
    }

    /// Takes no more connections, and lets the calls that are under way finish.
    pub async fn stop(self) {
        const JUST_CONNECTED: Span = Span::from_millis(50);
        self.accepting.abort();
        let by = clock::now() + LAST_CALLS;
        let is_busy = |seat: &Rc<Seat>| match seat.silent_since.get() {
            Some(since) => clock::now() - since < JUST_CONNECTED,
            None => !seat.is_patient.get(),
        };
        loop {
            tokio::time::sleep(Duration::from_millis(2)).await;
            let is_any_busy =
                self.shares.borrow().values().any(|share| share.seats.borrow().iter().any(is_busy));
            if !is_any_busy || clock::now() > by {
                return;
            }
        }
    }
}

async fn accept(agent: Rc<Agent>, listener: UnixListener, shares: Shares) {
    loop {
        match listener.accept().await.and_then(|(stream, _)| Ok((stream.peer_cred()?, stream))) {
            Ok((peer, stream)) => {
                let caller = Caller { uid: peer.uid(), gid: peer.gid(), pid: peer.pid() };
                seat(&agent, &shares, caller, stream);
                tokio::task::yield_now().await;
            }
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        }
    }
}

fn seat(agent: &Rc<Agent>, shares: &Shares, caller: Caller, stream: UnixStream) {
    let new_share = || {
        let (large, submitting) = (Semaphore::new(2), Semaphore::new(32));
        Rc::new(Share {
            seats: RefCell::default(),
            turn: Mutex::new(()),
            large,
            submitting,
            unpaged: Semaphore::new(2),
        })
    };
    let share = shares.borrow_mut().entry(caller.uid).or_insert_with(new_share).clone();
    let most = agent.scheduler.borrow().settings().max_connections_per_user;
    let mut seats = share.seats.borrow_mut();
    if seats.len() >= most {
        let is_idle = |seat: &Rc<Seat>| {
            seat.silent_since.get().is_some_and(|since| clock::now() - since >= IDLE)
        };
        match seats.iter().position(is_idle) {
            Some(idle) => seats.remove(idle).evicted.notify_one(),
            None => return connection::turn_away(stream, most),
        }
    }
    let seat = Rc::new(Seat::default());
    seats.push(seat.clone());
    drop(seats);
    let connection = Connection::new(agent.clone(), caller, stream, share.clone(), seat.clone());
    let shares = shares.clone();
    spawn_local(async move {
        connection.serve().await;
        share.seats.borrow_mut().retain(|other| !Rc::ptr_eq(other, &seat));
        shares.borrow_mut().retain(|_, share| !share.seats.borrow().is_empty());
    });
}
