//! `jobpen watcher`: one listener for the fronts of every user and cgroup on the node.
//!
//! It lives outside any scheduler's job, so what is done to one of those blinds no other.

use std::io::Read;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::stat::{Mode, umask};
use nix::unistd::geteuid;
use sd_notify::NotifyState;

use super::door::{Door, NodeAddress};
use super::host::Host;
use super::{Key, Post};
use crate::error::{Context, Result, fail};
use crate::job::plain;
use crate::linux::dirs;
use crate::linux::sys::{descriptors, process};
use crate::watcher::Watcher;

/// Whether the node's watcher would take a run from here. It is asked to watch an idle child.
pub fn is_watched() -> bool {
    let Ok((ours, theirs)) = UnixStream::pair() else { return false };
    let idle = || {
        descriptors::close_in_child(&[ours.as_raw_fd()]);
        u8::from((&theirs).read(&mut [0]).is_err())
    };
    let Ok(child) = process::fork(idle) else { return false };
    let is_taken = Post::at_node(child.as_raw()).is_some();
    drop(ours);
    process::reap(child);
    is_taken
}

/// Serves until TERM, INT or HUP. `tell` gets each line for the log.
pub fn serve(tell: impl Fn(String)) -> Result<()> {
    if !geteuid().is_root() {
        fail!("only root can watch the runs of all users; use `systemctl start jobpen-watcher`");
    }
    let signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP]);
    let stop = signals
        .thread_block()
        .and_then(|()| SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC))
        .context(|| "cannot catch signals")?;
    if let Some(why) = Watcher::<Key>::open()?.why_names_may_be_missing() {
        tell(format!("a very short process may be reported without its name: {why}"));
    }
    // Other users must be able to enter a runtime directory that we make.
    umask(Mode::from_bits_truncate(0o022));
    let address = NodeAddress::find();
    let shown = plain(address.path().display());
    let Some(_lock) = dirs::lock(&address.path().with_extension("lock"), 0o755)? else {
        fail!("another watcher is already listening on {shown}; one serves the whole node");
    };
    let door = address.occupy()?;
    tell(format!("watching for the runs that find {shown}"));
    let served = sd_notify::notify(&[NotifyState::Ready])
        .context(|| "cannot notify systemd")
        .and_then(|()| serve_at(&door, &stop, &tell));
    served.and(dirs::remove_file(address.path()))
}

/// Listens to the kernel only while there is a guest, so that an idle node pays nothing.
fn serve_at(door: &Door, stop: &SignalFd, tell: impl Fn(String)) -> Result<()> {
    loop {
        let mut fds = [stop.as_fd(), door.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        match poll(&mut fds, PollTimeout::NONE) {
            Err(Errno::EINTR) => continue,
            polled => polled.context(|| "cannot wait for runs")?,
        };
        if fds[0].any().unwrap_or(true) {
            return Ok(());
        }
        let Some(first) = door.admit() else { continue };
        let mut watcher = match Watcher::open() {
            Ok(watcher) => watcher,
            Err(why) => {
                tell(format!("a run was turned away, and listens for itself: {why}"));
                continue;
            }
        };
        let served = Host::new(&mut watcher, door, Some(stop.as_fd())).and_then(|mut host| {
            host.welcome(first);
            host.run()
        });
        served.context(|| "cannot wait for runs")?;
    }
}
