//! `jobpen watcher`: one server for the `run`s of every user and cgroup on the node.
//!
//! It lives outside any scheduler's job, so freezing or killing one of those leaves the others watched.

use std::io::Read;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;

use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::stat::{Mode, umask};
use nix::unistd::geteuid;
use sd_notify::NotifyState;

use super::address::NodeAddress;
use super::client::remote::RemoteServer;
use super::server::{PollSet, WatcherServer};
use super::socket::Listener;
use super::transport::{ClientId, Transport};
use crate::error::{Context, Result, fail};
use crate::job::plain;
use crate::linux::lock::try_lock;
use crate::linux::sys::{descriptors, process};
use crate::linux::{clock, dirs};

/// Whether the node's watcher would accept a `run` from here. It is asked to watch an idle child.
pub fn is_node_watched() -> bool {
    let Ok((ours, theirs)) = UnixStream::pair() else { return false };
    let idle = || {
        descriptors::close_in_child(&[ours.as_raw_fd()]);
        u8::from((&theirs).read(&mut [0]).is_err())
    };
    let Ok(child) = process::fork(idle) else { return false };
    let is_accepted = RemoteServer::of_node(child).is_some();
    drop(ours);
    process::reap(child);
    is_accepted
}

/// Serves until TERM, INT or HUP. `log` gets each line for the log.
pub fn serve_node(log: impl Fn(String)) -> Result<()> {
    if !geteuid().is_root() {
        fail!("only root can watch the runs of all users; use `systemctl start jobpen-watcher`");
    }
    let signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP]);
    let stop = signals
        .thread_block()
        .and_then(|()| SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC))
        .context(|| "cannot catch signals")?;
    if let Some(why) = WatcherServer::<ClientId>::open()?.why_names_may_be_missing() {
        log(format!("a very short process may be reported without its name: {why}"));
    }
    // Other users must be able to enter a runtime directory that we make.
    umask(Mode::from_bits_truncate(0o022));
    let address = NodeAddress::find();
    let shown = plain(address.path().display());
    let Some(_lock) = try_lock(&address.path().with_extension("lock"), 0o755)? else {
        fail!("another watcher is already listening on {shown}; one serves the whole node");
    };
    let listener = address.listen()?;
    log(format!("watching for the runs that find {shown}"));
    let served = sd_notify::notify(&[NotifyState::Ready])
        .context(|| "cannot notify systemd")
        .and_then(|()| serve_at(&listener, &stop, &log));
    served.and(dirs::remove_file(address.path()))
}

/// Subscribes to process events only while there is a client, so that an idle node pays nothing.
fn serve_at(listener: &Listener, stop: &SignalFd, log: impl Fn(String)) -> Result<()> {
    loop {
        let now = clock::now();
        let set = PollSet { fds: vec![stop.as_fd()], deadline: None }.or(listener.poll_set(now));
        if set.wait(now).context(|| "cannot wait for runs")?[0] {
            return Ok(());
        }
        let Some(first) = listener.accept() else { continue };
        let mut server = match WatcherServer::open() {
            Ok(server) => server,
            Err(why) => {
                log(format!("a run was turned away, and listens for itself: {why}"));
                continue;
            }
        };
        let transport = Transport::new(&mut server, listener, Some(stop.as_fd()));
        let served = transport.and_then(|mut transport| {
            transport.add_client(first);
            transport.serve()
        });
        served.context(|| "cannot wait for runs")?;
    }
}
