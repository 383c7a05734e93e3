//! The process that watches for the `run`s of one cgroup, until the last of them has left.
//!
//! It is forked from the first `run`, so it has that one's sockets and all that was known of its
//! job, and no event is lost in between.

use std::os::fd::AsFd;

use nix::sys::prctl;
use nix::sys::signal::SigSet;
use nix::unistd::{chdir, dup2_stderr, dup2_stdin, dup2_stdout, getpid, setsid};

use super::protocol::Reply;
use super::server::WatcherServer;
use super::socket::{Listener, WatcherConnection};
use super::transport::{ClientId, Transport};
use crate::linux::sys::descriptors;

/// The whole life of the process, and its exit status. `opener` leads to the `run` that forked it,
/// and `second` to the one that connected. After a failure they find their connections closed, and
/// report partial coverage.
pub fn serve(
    server: &mut WatcherServer<ClientId>,
    listener: &Listener,
    opener: WatcherConnection,
    second: WatcherConnection,
) -> u8 {
    let kept = [listener.as_fd(), opener.as_fd(), second.as_fd()].into_iter().chain(server.fds());
    descriptors::close_others_in_child(&kept.collect::<Vec<_>>());
    let Ok(()) = detach() else { return 1 };
    server.subscription().set_owned(true);
    let served = Transport::new(server, listener, None).and_then(|mut transport| {
        transport.add_opener(opener);
        transport.add_client(second);
        transport.serve()
    });
    server.subscription().unsubscribe();
    let Ok(Some(last)) = served else { return 1 };
    last.send(&Reply::Closing { pid: getpid().as_raw() });
    0
}

/// Leaves the session, directory and streams of the first `run`'s caller.
fn detach() -> std::io::Result<()> {
    // A scheduler may signal every process in the cgroup, and the jobs must be watched as they end.
    SigSet::all().thread_block()?;
    setsid().and(chdir("/")).and(prctl::set_name(c"jobpen-watcher"))?;
    let null = std::fs::File::options().read(true).write(true).open("/dev/null")?;
    Ok(dup2_stdin(&null).and(dup2_stdout(&null)).and(dup2_stderr(&null))?)
}
