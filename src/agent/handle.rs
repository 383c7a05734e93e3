//! How the server and the signal handler reach the loop.

use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_local;

use super::main_loop::{Agent, LoopCall};
use crate::store::history::History;

#[derive(Clone)]
pub struct AgentHandle {
    calls: mpsc::UnboundedSender<LoopCall>,
    history: History,
}

impl AgentHandle {
    /// Starts the loop, which runs for as long as the runtime does.
    pub fn spawn(agent: Agent, history: History) -> Self {
        let (calls, received) = mpsc::unbounded_channel();
        spawn_local(agent.run(received));
        Self { calls, history }
    }

    /// It has a thread of its own, and so is used without the loop.
    pub fn history(&self) -> &History {
        &self.history
    }

    /// Runs `call` on the loop. Nothing else changes the agent meanwhile.
    pub async fn with<T: 'static>(&self, call: impl FnOnce(&mut Agent) -> T + 'static) -> T {
        let (sender, result) = oneshot::channel();
        // Neither send fails unless the other side has stopped, and then nobody needs the result.
        drop(self.calls.send(Box::new(|agent| drop(sender.send(call(agent))))));
        match result.await {
            Ok(result) => result,
            Err(_) => std::future::pending().await,
        }
    }
}
