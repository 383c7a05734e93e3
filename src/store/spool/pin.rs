//! Keeps the spools of finished jobs from being pruned before a command has read them.
//!
//! A pin is a read lock on the directory, with one byte for each job's number. It ends with its
//! process. Byte 0 says that a command has yet to find out which jobs it is for.

use std::fs::File;
use std::path::Path;

use nix::fcntl::{FcntlArg, fcntl};

use crate::error::{Context, Result};
use crate::job::{JobId, plain};

const LOOKING: u64 = 0;

pub struct SpoolPins(File);

fn range(kind: libc::c_int, start: u64, length: libc::off_t) -> libc::flock {
    libc::flock {
        l_type: kind as libc::c_short,
        l_whence: libc::SEEK_SET as libc::c_short,
        l_start: start.try_into().unwrap_or(libc::off_t::MAX),
        l_len: length,
        l_pid: 0,
    }
}

impl SpoolPins {
    pub fn open(dir: &Path) -> Result<Self> {
        File::open(dir).map(Self).context(|| format!("cannot open {}", plain(dir.display())))
    }

    /// Keeps the jobs that have just finished, until [`Self::narrow_to`]. To pin every job would
    /// stop all pruning while one command or another is always looking.
    pub fn begin_look(&self) -> Result<()> {
        self.set(range(libc::F_RDLCK, LOOKING, 1))
    }

    /// Ends the look, and pins the jobs of `run` from the first of `ids` to the last.
    pub fn narrow_to(&self, ids: impl Iterator<Item = JobId> + Clone) -> Result<()> {
        let numbers = ids.filter(|id| matches!(id, JobId::Run(_))).map(JobId::number);
        // A user may name any number, and a lock cannot reach past the largest offset.
        let numbers = numbers.filter_map(|number| libc::off_t::try_from(number).ok());
        let numbers = numbers.filter(|number| *number > 0);
        if let Some((first, last)) = numbers.clone().min().zip(numbers.max()) {
            self.set(range(libc::F_RDLCK, first.unsigned_abs(), last - first + 1))?;
        }
        self.set(range(libc::F_UNLCK, LOOKING, 1))
    }

    fn set(&self, lock: libc::flock) -> Result<()> {
        let set = fcntl(&self.0, FcntlArg::F_OFD_SETLK(&lock));
        set.map(drop).context(|| "cannot keep the spools of `jobpen run` from being pruned")
    }

    /// Ask this before [`Self::is_pinned_by_another`], as a command pins before it ends its look.
    pub fn is_another_looking(&self) -> Result<bool> {
        self.is_locked_by_another(LOOKING)
            .context(|| "cannot tell whether a command looks for jobs")
    }

    pub fn is_pinned_by_another(&self, id: JobId) -> Result<bool> {
        let is_locked = self.is_locked_by_another(id.number());
        is_locked.context(|| format!("cannot tell whether job {id} is awaited"))
    }

    fn is_locked_by_another(&self, byte: u64) -> nix::Result<bool> {
        let mut lock = range(libc::F_WRLCK, byte, 1);
        fcntl(&self.0, FcntlArg::F_OFD_GETLK(&mut lock))?;
        Ok(libc::c_int::from(lock.l_type) != libc::F_UNLCK)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_keeps_no_spool_from_before_or_after_its_own_jobs() {
        let pinned_for = |ids: &[JobId]| {
            let dir = tempfile::tempdir().unwrap();
            let [command, pruner] = [(); 2].map(|()| SpoolPins::open(dir.path()).unwrap());
            command.begin_look().and(command.narrow_to(ids.iter().copied())).unwrap();
            let is_pinned =
                |number: &u64| pruner.is_pinned_by_another(JobId::Run(*number)).unwrap();
            Vec::from_iter((1..9).filter(is_pinned))
        };
        assert_eq!(pinned_for(&[JobId::Run(6), JobId::Agent(1), JobId::Run(4)]), [4, 5, 6]);
        assert_eq!(pinned_for(&[JobId::Agent(5)]), [0; 0]);
        assert_eq!(pinned_for(&[7, 0, u64::MAX >> 1, u64::MAX].map(JobId::Run)), [7, 8]);
    }
}
