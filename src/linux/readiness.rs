//! Asks whether a descriptor is ready, without waiting.

use std::os::fd::AsFd;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

/// A pidfd is readable once its process has ended.
pub fn is_readable(fd: impl AsFd) -> bool {
    is_ready(fd, PollFlags::POLLIN)
}

/// Of a socket whose peer has closed it, or a terminal that has gone.
pub fn is_hung_up(fd: impl AsFd) -> bool {
    is_ready(fd, PollFlags::empty())
}

fn is_ready(fd: impl AsFd, events: PollFlags) -> bool {
    poll(&mut [PollFd::new(fd.as_fd(), events)], PollTimeout::ZERO) == Ok(1)
}
