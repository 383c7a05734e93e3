use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};

use crate::error::{Context, Result};

/// A descriptor that becomes readable after a time, for work that no process event will announce.
pub struct Alarm {
    timer: TimerFd,
    is_set: bool,
}

impl Alarm {
    /// The shortest time, as zero would turn the timer off.
    pub const AT_ONCE: Duration = Duration::from_nanos(1);

    pub fn new() -> Result<Self> {
        let flags = TimerFlags::TFD_CLOEXEC | TimerFlags::TFD_NONBLOCK;
        let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, flags);
        Ok(Self { timer: timer.context(|| "cannot make a timer")?, is_set: false })
    }

    /// Replaces the previous time. `None` turns the alarm off.
    pub fn set(&mut self, after: Option<Duration>) {
        if after.is_some() || self.is_set {
            let expiration = Expiration::OneShot(after.unwrap_or_default().into());
            // Setting a timer of our own to a valid time cannot fail.
            self.timer.set(expiration, TimerSetTimeFlags::empty()).ok();
            self.is_set = after.is_some();
        }
    }
}

impl AsFd for Alarm {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.timer.as_fd()
    }
}
