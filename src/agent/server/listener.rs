//! Accepts connections, and starts a task for each.

use std::os::fd::AsFd;
use std::rc::Rc;
use std::time::Duration;

use tokio::net::{UnixListener, UnixStream};
use tokio::task::{JoinHandle, spawn_local};

use super::connection::{VarlinkConnection, turn_away};
use super::methods::Session;
use super::users::Users;
use crate::agent::access::Caller;
use crate::agent::handle::AgentHandle;
use crate::error::{Context, Result};
use crate::job::Span;
use crate::linux::clock;
use crate::linux::sys::descriptors;

/// How long an agent that is exiting goes on answering the calls that it has.
const LAST_CALLS: Span = Span::from_secs(1);

pub struct Server {
    accepting: JoinHandle<()>,
    users: Rc<Users>,
}

impl Server {
    pub fn start(agent: &AgentHandle, listener: std::os::unix::net::UnixListener) -> Result<Self> {
        let listener = (listener.set_nonblocking(true))
            .and_then(|()| Ok(descriptors::refuse_passed(listener.as_fd())?))
            .and_then(|()| UnixListener::from_std(listener))
            .context(|| "cannot use the agent's socket")?;
        let users = Rc::<Users>::default();
        Ok(Self { accepting: spawn_local(accept(agent.clone(), listener, users.clone())), users })
    }

    /// Takes no more connections, and lets the calls that are under way finish.
    pub async fn stop(self) {
        self.accepting.abort();
        let deadline = clock::now() + LAST_CALLS;
        loop {
            tokio::time::sleep(Duration::from_millis(2)).await;
            if !self.users.is_any_busy(clock::now()) || clock::now() > deadline {
                return;
            }
        }
    }
}

async fn accept(agent: AgentHandle, listener: UnixListener, users: Rc<Users>) {
    loop {
        match listener.accept().await.and_then(|(stream, _)| Ok((stream.peer_cred()?, stream))) {
            Ok((peer, stream)) => {
                let caller = Caller { uid: peer.uid(), gid: peer.gid(), pid: peer.pid() };
                spawn_local(serve(agent.clone(), users.clone(), caller, stream));
                tokio::task::yield_now().await;
            }
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        }
    }
}

async fn serve(agent: AgentHandle, users: Rc<Users>, caller: Caller, stream: UnixStream) {
    let most = agent.with(|agent| agent.settings().max_connections_per_user).await;
    let Some((share, state)) = users.admit(caller.uid, most, clock::now()) else {
        return turn_away(stream, most);
    };
    let connection = VarlinkConnection::new(stream, share.clone(), state.clone());
    Session::new(agent, caller, connection).serve().await;
    users.remove(&share, &state);
}
