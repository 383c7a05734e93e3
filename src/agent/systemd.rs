//! What the agent and the systemd that started it tell each other.

use std::os::fd::AsRawFd;
use std::os::unix::net::UnixListener;

use sd_notify::NotifyState;

use crate::error::{Context, Result};
use crate::linux::sys::descriptors;

/// Does nothing unless systemd started us.
pub fn notify(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::warn!("cannot notify systemd: {error}");
    }
}

pub async fn feed_watchdog() {
    while let Some(limit) = sd_notify::watchdog_enabled() {
        notify(&[NotifyState::Watchdog]);
        tokio::time::sleep(limit / 3).await;
    }
}

/// The socket that systemd passed, if it did. Every other inherited descriptor is closed.
pub fn activated_socket() -> Result<Option<UnixListener>> {
    let is_for_us =
        std::env::var("LISTEN_PID").is_ok_and(|pid| pid == std::process::id().to_string());
    let inherited = descriptors::take_inherited().context(|| "cannot list our descriptors")?;
    let socket = inherited.into_iter().find(|fd| is_for_us && fd.as_raw_fd() == 3);
    // The copy closes at `exec`.
    let copy = socket.map(|socket| socket.try_clone()).transpose();
    Ok(copy.context(|| "cannot take the socket from systemd")?.map(UnixListener::from))
}
