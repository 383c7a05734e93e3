//! The process that watches for the fronts of one cgroup, until the last of them has gone.
//!
//! It is a copy of the first front, so it has that front's sockets and all that was known of its
//! job, and no event falls between the two.

use std::os::fd::AsFd;

use nix::sys::prctl;
use nix::sys::signal::SigSet;
use nix::unistd::{chdir, dup2_stderr, dup2_stdin, dup2_stdout, getpid, setsid};

use super::Key;
use super::door::{Door, Line, Word};
use super::host::Host;
use crate::linux::sys::descriptors;
use crate::watcher::Watcher;

/// `founder` leads to the front that this process is a copy of, and `caller` to the one that
/// knocked. After a failure they find their lines gone, and report partial coverage.
pub fn serve(watcher: &mut Watcher<Key>, door: &Door, founder: Line, caller: Line) -> u8 {
    let kept = [door.as_fd(), founder.as_fd(), caller.as_fd()].into_iter().chain(watcher.fds());
    descriptors::close_others_in_child(&kept.collect::<Vec<_>>());
    let Ok(()) = stand_apart() else { return 1 };
    watcher.set_owned(true);
    let served = Host::new(watcher, door, None).and_then(|mut host| {
        host.welcome_founder(founder);
        host.welcome(caller);
        host.run()
    });
    watcher.unsubscribe();
    served.ok().flatten().map_or(1, |last| {
        last.send(&Word::Closing { pid: getpid().as_raw() });
        0
    })
}

/// Keeps nothing of the first front's caller.
fn stand_apart() -> std::io::Result<()> {
    // Whoever signals every process still wants to hear how the jobs ended.
    SigSet::all().thread_block()?;
    setsid().and(chdir("/")).and(prctl::set_name(c"jobpen-watcher"))?;
    let null = std::fs::File::options().read(true).write(true).open("/dev/null")?;
    Ok(dup2_stdin(&null).and(dup2_stdout(&null)).and(dup2_stderr(&null))?)
}
