//! Tells when the client of an interactive job ends. Any process can find that out, at any time, so
//! it does not matter which agent or keeper ran at that moment.

use std::os::fd::{AsFd, BorrowedFd};

use nix::errno::Errno;
use nix::unistd::Pid;
use procfs::process::StatFlags;

use super::sys::process::PidFd;
use super::{clock, procs, readiness};
use crate::error::{Context, Result};
use crate::job::InteractiveClient;

/// Its descriptor is readable once it has ended.
pub struct ClientProcess {
    pid: Pid,
    pidfd: PidFd,
}

impl ClientProcess {
    /// The reason that a job is given when its client has ended.
    pub const ENDED: &str = "`jobpen submit` was interrupted or killed, or its terminal closed";

    /// `None` if it has ended.
    pub fn find(client: &InteractiveClient) -> Result<Option<Self>> {
        let pid = Pid::from_raw(client.pid);
        if client.boot_id != clock::boot_id()? {
            return Ok(None);
        }
        let pidfd = match PidFd::open(pid) {
            // The last two mean that a thread has the number now.
            Err(Errno::ESRCH | Errno::EINVAL | Errno::ENOENT) => return Ok(None),
            pidfd => pidfd.context(|| format!("cannot watch the job's client, process {pid}"))?,
        };
        let is_another = procs::birth(pid).is_some_and(|birth| birth > client.started_by);
        Ok(Some(Self { pid, pidfd }).filter(|process| !is_another && !process.is_ending()))
    }

    /// A process closes its descriptors before its end is announced. So the job can die of its
    /// terminal's hang-up first, and this is true by then.
    pub fn is_ending(&self) -> bool {
        procs::stat(self.pid).is_some_and(|it| it.flags & StatFlags::PF_EXITING.bits() != 0)
            || readiness::is_readable(self)
    }
}

impl AsFd for ClientProcess {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pidfd.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;
    use crate::job::Span;

    #[test]
    fn a_process_of_another_boot_or_a_younger_one_is_not_the_client() {
        let mut child = Command::new("sleep").arg("60").spawn().unwrap();
        let (started_by, boot_id) = (clock::since_boot(), clock::boot_id().unwrap());
        let client = InteractiveClient { uid: 0, pid: child.id() as i32, started_by, boot_id };
        let find = |client| ClientProcess::find(&client).unwrap();
        assert!(find(InteractiveClient { boot_id: "earlier".into(), ..client.clone() }).is_none());
        assert!(find(InteractiveClient { started_by: Span::ZERO, ..client.clone() }).is_none());
        let process = find(client.clone()).unwrap();
        assert!(!process.is_ending());
        child.kill().and_then(|()| child.wait()).unwrap();
        assert!(process.is_ending() && find(client).is_none());
    }
}
