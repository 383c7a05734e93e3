//! How a part of the agent waits for something without holding up the loop.

use std::time::Duration;

use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::{spawn_blocking, spawn_local};

use crate::error::{Context, Result};
use crate::job::Moment;
use crate::linux::clock;

/// How long to wait before trying again what failed.
pub const RETRY: Duration = Duration::from_secs(1);

/// The results of a part's slow work, in the order in which they became ready.
pub struct Mailbox<T> {
    sender: UnboundedSender<T>,
    receiver: UnboundedReceiver<T>,
}

impl<T> Default for Mailbox<T> {
    fn default() -> Self {
        let (sender, receiver) = mpsc::unbounded_channel();
        Self { sender, receiver }
    }
}

impl<T: 'static> Mailbox<T> {
    /// Runs `work` beside the loop. Its result is lost only if the agent has exited.
    pub fn spawn(&self, work: impl Future<Output = T> + 'static) {
        let sender = self.sender();
        spawn_local(async move { drop(sender.send(work.await)) });
    }

    pub fn send_after(&self, delay: Duration, message: T) {
        self.spawn(async move {
            tokio::time::sleep(delay).await;
            message
        });
    }

    /// For work that has more than one result.
    pub fn sender(&self) -> UnboundedSender<T> {
        self.sender.clone()
    }

    /// Loses nothing if it is cancelled.
    pub async fn next(&mut self) -> T {
        match self.receiver.recv().await {
            Some(message) => message,
            // The channel stays open, as the mailbox holds a sender.
            None => std::future::pending().await,
        }
    }
}

/// Runs `work` on another thread, as it may wait on the network or read much of `/proc`.
pub async fn on_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    spawn_blocking(work).await.context(|| "a thread failed")
}

/// Never returns if there is no deadline.
pub async fn sleep_until(deadline: Option<Moment>) {
    match deadline {
        Some(deadline) => tokio::time::sleep((deadline - clock::now()).duration()).await,
        None => std::future::pending().await,
    }
}
