//! The processes of a cgroup tree: listing them, and signalling them.

use std::collections::BTreeSet;

use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit};
use nix::unistd::Pid;

use super::{Cgroup, is_gone};
use crate::error::{Context, Result};
use crate::job::Signal;
use crate::linux::procs;
use crate::linux::sys::process::PidFd;

/// How many pidfds may be open at once. A keeper has its caller's limit on descriptors.
fn batch_size() -> usize {
    getrlimit(Resource::RLIMIT_NOFILE).map_or(1, |(soft, _)| (soft / 4).clamp(1, 256) as usize)
}

impl Cgroup {
    fn listed(&self, file: &str) -> Result<BTreeSet<Pid>> {
        let mut ids = BTreeSet::new();
        let mut add = |cgroup: &Self| {
            let text = match cgroup.read(file) {
                // The processes of a threaded cgroup are listed above it.
                Err(error) if error.raw_os_error() == Some(libc::EOPNOTSUPP) => String::new(),
                text => text?,
            };
            // A process outside our pid namespace is listed as 0.
            let numbers = text.lines().filter_map(|line| line.parse().ok()).filter(|id| *id > 0);
            ids.extend(numbers.map(Pid::from_raw));
            Ok(())
        };
        match add(self).and_then(|()| self.visit(&mut |_, cgroup| add(cgroup))) {
            Err(error) if !is_gone(&error) => Err(error).context(|| format!("cannot list {self}")),
            _ => Ok(ids),
        }
    }

    pub fn processes(&self) -> Result<BTreeSet<Pid>> {
        self.listed("cgroup.procs")
    }

    pub fn threads(&self) -> Result<BTreeSet<Pid>> {
        self.listed("cgroup.threads")
    }

    /// The processes in this directory itself.
    pub fn own_processes(&self) -> Result<Vec<Pid>> {
        let text = self.read("cgroup.procs").context(|| format!("cannot list {self}"))?;
        Ok(text.lines().filter_map(|line| line.parse().ok()).map(Pid::from_raw).collect())
    }

    /// Signals the process of each id in `file`. An id is looked up again once its pidfd is open,
    /// so that a reused pid never takes the signal. One failure does not spare the others.
    fn signal_listed(
        &self,
        file: &str,
        process_of: impl Fn(Pid) -> Option<Pid>,
        signals: &[Signal],
    ) -> Result<BTreeSet<Pid>> {
        let ids: Vec<Pid> = self.listed(file)?.into_iter().collect();
        let (mut reached, mut failure) = (BTreeSet::new(), Ok(()));
        for batch in ids.chunks(batch_size()) {
            let open = |id: &Pid| process_of(*id).map(|pid| (*id, pid, PidFd::open(pid)));
            let opened: Vec<_> = batch.iter().filter_map(open).collect();
            let still = self.listed(file)?;
            for (id, pid, pidfd) in opened {
                if !still.contains(&id) || !reached.insert(pid) {
                    continue;
                }
                match pidfd.and_then(|fd| signals.iter().try_for_each(|signal| fd.send(*signal))) {
                    Ok(()) | Err(Errno::ESRCH) => {}
                    error => failure = error.context(|| format!("cannot signal process {pid}")),
                }
            }
        }
        failure.map(|()| reached)
    }

    /// Sends `signals` to every process, and says to which. Only a frozen tree holds still for this.
    pub fn signal(&self, signals: &[Signal]) -> Result<BTreeSet<Pid>> {
        self.signal_listed("cgroup.procs", Some, signals)
    }

    pub fn kill(&self) -> Result<()> {
        self.write("cgroup.kill", "1")
    }

    /// Kills what `cgroup.kill` missed: on some kernels, a process whose main thread has exited.
    pub fn kill_stragglers(&self) -> Result<()> {
        self.signal_listed("cgroup.threads", procs::process_of_thread, &[Signal::KILL]).map(drop)
    }
}
