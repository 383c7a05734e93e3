//! A keeper as `/proc` shows it, for when it does not answer or its files have been deleted.

use std::fs::File;
use std::io::{BufReader, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::{Pid, geteuid};

use super::silence::KeeperCondition;
use crate::error::{Context, Result};
use crate::job::Signal;
use crate::linux::cgroup::{Cgroup, cgroup_directory};
use crate::linux::descendants::KEEPER_NAME;
use crate::linux::sys::process::PidFd;
use crate::linux::{procs, readiness};
use crate::store::spool::{self, Header, Replay, Spool};

/// A live keeper of the caller's own user. It is held by pidfd, so no other process gets its signals.
pub struct KeeperProcess {
    pid: Pid,
    pidfd: PidFd,
    /// `None` until it has made its spool.
    spool: Option<HeldSpool>,
}

/// The spool that a keeper has open. It can be read even after it has been deleted.
pub struct HeldSpool {
    pub path: PathBuf,
    pub is_deleted: bool,
    file: File,
}

impl HeldSpool {
    fn behind(descriptor: &Path) -> Option<Self> {
        let path = Spool::path_behind(&descriptor.read_link().ok()?)?;
        // The keeper of a `run` also has its caller's descriptors, which may be anything.
        let links = descriptor.metadata().ok().filter(|meta| meta.is_file())?.nlink();
        Some(Self { path, is_deleted: links == 0, file: File::open(descriptor).ok()? })
    }

    pub fn is(&self, spool: &Spool) -> bool {
        spool.is(&self.file)
    }

    pub fn replay(&self) -> Result<Option<Replay>> {
        let what = || "cannot read the spool that a keeper holds";
        (&self.file).rewind().context(what)?;
        spool::replay(BufReader::new(&self.file)).context(what)
    }
}

impl KeeperProcess {
    fn open(pid: Pid) -> Option<Self> {
        let is_keeper = || {
            procs::named(pid).command.is_some_and(|it| it.as_bytes() == KEEPER_NAME.to_bytes())
                && procs::uids(pid).is_some_and(|uids| uids.are_all(geteuid().as_raw()))
        };
        // Opened first: if the pid changes hands meanwhile, this is of a process that has ended.
        let pidfd = PidFd::open(pid).ok().filter(|_| is_keeper())?;
        let mut descriptors = std::fs::read_dir(format!("/proc/{pid}/fd")).ok()?.flatten();
        let spool = descriptors.find_map(|descriptor| HeldSpool::behind(&descriptor.path()));
        Some(Self { pid, pidfd, spool }).filter(|keeper| !keeper.has_ended())
    }

    /// This reads all of `/proc`.
    pub fn all() -> Result<impl Iterator<Item = Self>> {
        let entries = std::fs::read_dir("/proc").context(|| "cannot look for keepers in /proc")?;
        let own_uid = geteuid().as_raw();
        Ok(entries.flatten().filter_map(move |entry| {
            let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?);
            entry.metadata().ok().filter(|meta| meta.uid() == own_uid).and_then(|_| Self::open(pid))
        }))
    }

    /// The keeper that was last known to have `pid`, unless that process now keeps another job.
    pub fn of(spool: &Spool, pid: i32, header: Option<&Header>) -> Option<Self> {
        let is_of_job = |held: &HeldSpool| match (held.replay(), header) {
            (Ok(Some(its)), Some(ours)) => its.header.job.submitted_at == ours.job.submitted_at,
            _ => true,
        };
        let is_ours =
            |held: &HeldSpool| held.is(spool) || (spool.has_name_of(&held.path) && is_of_job(held));
        Self::open(Pid::from_raw(pid)).filter(|keeper| keeper.spool.as_ref().is_none_or(is_ours))
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    pub fn spool(&self) -> Option<&HeldSpool> {
        self.spool.as_ref()
    }

    pub fn has_ended(&self) -> bool {
        readiness::is_readable(&self.pidfd)
    }

    fn is_frozen(&self) -> Option<bool> {
        let cgroup = Cgroup::open(&cgroup_directory(self.pid).ok()?).ok()?;
        Some(cgroup.events().ok()?.facts().ok()?.frozen)
    }

    /// `None` if nothing keeps it from running.
    pub fn hindrance(&self) -> Option<KeeperCondition> {
        match self.is_frozen() {
            Some(true) => Some(KeeperCondition::Frozen),
            _ => procs::is_stopped(self.pid).then_some(KeeperCondition::Stopped),
        }
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        self.pidfd.send(signal).context(|| format!("cannot send {signal} to keeper {}", self.pid))
    }

    /// Has it make its spool and its socket again. The keeper of an earlier release may ignore this.
    pub fn ask_to_restore_files(&self) -> Result<()> {
        self.signal(Signal::USR1)
    }
}
