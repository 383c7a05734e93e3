//! The directory of the spools of one user's `run` jobs.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::unistd::geteuid;

use super::file::{Spool, list};
use super::{SpoolPins, Writer};
use crate::error::{Context, ErrorKind, Result};
use crate::job::{JobId, plain};
use crate::linux::{clock, dirs};

/// Pruning lists the directory, so only one job in this many pays for it.
const PRUNE_EVERY: u64 = 32;
/// A command that is looking for its jobs may have seen one run that finished this recently.
const LONGEST_LOOK_SECONDS: i64 = 60;

#[derive(Debug, Clone)]
pub struct RunSpools {
    dir: PathBuf,
    pub uid: u32,
}

impl RunSpools {
    /// How many finished jobs stay readable, at least.
    pub const MIN_FINISHED: usize = 100;

    fn of(runtime: &Path, uid: u32) -> Self {
        Self { dir: runtime.join(format!("runs-{uid}")), uid }
    }

    /// The caller's directory, made if need be.
    pub fn own() -> Result<Self> {
        let runs = Self::of(&dirs::runtime()?, geteuid().as_raw());
        dirs::make_private(&runs.dir).map(|()| runs)
    }

    /// The caller's directory, if no id has been given there: it is new, or has been emptied.
    /// `None` too if making it would put something in another user's directory.
    pub fn own_if_unused() -> Option<Self> {
        let (runtime, uid) = (dirs::runtime_to_read()?, geteuid().as_raw());
        let is_own = || {
            let nearest = runtime.ancestors().find_map(|dir| dir.metadata().ok());
            nearest.is_some_and(|meta| meta.uid() == uid)
        };
        Some(Self::of(&runtime, uid)).filter(|runs| !runs.counter().exists() && is_own())
    }

    /// The directories that the caller may read: their own, and for root also that of the user
    /// who owns the runtime directory.
    pub fn readable() -> Vec<Self> {
        let (Some(runtime), caller) = (dirs::runtime_to_read(), geteuid()) else {
            return Vec::new();
        };
        let mut uids = vec![caller.as_raw()];
        if caller.is_root() {
            uids.extend(runtime.metadata().ok().map(|meta| meta.uid()).filter(|uid| *uid != 0));
        }
        let is_genuine = |runs: &Self| dirs::is_owned_by(&runs.dir, runs.uid);
        uids.into_iter().map(|uid| Self::of(&runtime, uid)).filter(is_genuine).collect()
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn spool(&self, id: JobId) -> Spool {
        Spool::at(&self.dir, &id.to_string())
    }

    /// The job whose spool has this file name.
    pub fn id_of_file(name: &std::ffi::OsStr) -> Option<JobId> {
        super::file::stem_of(name)?.parse().ok()
    }

    /// The ids of the spools here, oldest first.
    pub fn ids(&self) -> Result<Vec<JobId>> {
        list(&self.dir, |stem| stem.parse().ok())
    }

    pub fn sockets_without_spool(&self) -> Result<Vec<PathBuf>> {
        let entries = std::fs::read_dir(&self.dir);
        let entries = entries.context(|| format!("cannot list {}", plain(self.dir.display())))?;
        let is_alone = |path: &PathBuf| {
            let id = path.file_stem().and_then(|stem| stem.to_str()?.parse().ok());
            id.map(|id| self.spool(id)).is_some_and(|it| it.socket() == *path && !it.exists())
        };
        Ok(entries.flatten().map(|entry| entry.path()).filter(is_alone).collect())
    }

    fn counter(&self) -> PathBuf {
        self.dir.join("counter")
    }

    /// Makes the directory if need be. No later job gets `id`, or a lower one.
    pub fn skip_ids_to(&self, id: JobId) -> Result<()> {
        dirs::make_private(&self.dir)?;
        let skipped = self.change_counter(|last| last.max(id.number()));
        skipped.map(drop).context(|| format!("cannot write in {}", plain(self.dir.display())))
    }

    fn change_counter(&self, change: impl FnOnce(u64) -> u64) -> io::Result<u64> {
        let mut options = File::options();
        options.read(true).write(true).create(true).mode(0o600);
        let counter = options.open(self.counter())?;
        counter.lock()?;
        let mut bytes = [0; 8];
        counter.read_at(&mut bytes, 0)?;
        let number = change(u64::from_le_bytes(bytes));
        if number.to_le_bytes() != bytes {
            counter.write_all_at(&number.to_le_bytes(), 0)?;
        }
        Ok(number)
    }

    /// Gives a new job its id and its spool.
    pub fn create_next(&self) -> Result<(JobId, Spool, Writer)> {
        loop {
            let number = self.change_counter(|last| last.wrapping_add(1));
            let id = JobId::Run(
                number.context(|| format!("cannot write in {}", plain(self.dir.display())))?,
            );
            let spool = self.spool(id);
            if let Some(writer) = spool.create()? {
                return Ok((id, spool, writer));
            }
        }
    }

    pub fn is_time_to_prune(id: JobId) -> bool {
        matches!(id, JobId::Run(number) if number % PRUNE_EVERY == 0)
    }

    /// Removes all but the most recently finished jobs, and those that a command has pinned. A job
    /// that still has a socket is not finished.
    pub fn prune(&self) -> Result<()> {
        let mut over = Vec::new();
        for id in self.ids()? {
            let spool = self.spool(id);
            if let (false, Ok(meta)) = (spool.socket().exists(), spool.metadata()) {
                over.push(((meta.mtime(), meta.mtime_nsec()), id));
            }
        }
        over.sort_unstable();
        let pins = SpoolPins::open(&self.dir)?;
        let recently = clock::wall().as_second() - LONGEST_LOOK_SECONDS;
        for ((finished_at, _), id) in over.iter().rev().skip(Self::MIN_FINISHED) {
            let may_be_wanted = *finished_at >= recently && pins.is_another_looking()?;
            if may_be_wanted || pins.is_pinned_by_another(*id)? {
                continue;
            }
            let spool = self.spool(*id);
            // Only the release that wrote a spool knows whether anything is left to clean up.
            let is_newer = spool.replay().is_err_and(|it| it.kind() == ErrorKind::FromNewerRelease);
            if !is_newer && spool.take_over()?.is_some() {
                spool.remove()?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, SystemTime};

    use super::*;

    #[test]
    fn a_command_that_looks_for_its_jobs_keeps_only_those_that_have_just_finished() {
        let dir = tempfile::tempdir().unwrap();
        let runs = RunSpools { dir: dir.path().into(), uid: 0 };
        let finish = |number: u64, ago: u64| {
            let file = File::create(dir.path().join(format!("r{number}.spool"))).unwrap();
            file.set_modified(SystemTime::now() - Duration::from_secs(ago)).unwrap();
        };
        finish(1, 3600);
        (2..4 + RunSpools::MIN_FINISHED as u64).for_each(|number| finish(number, 0));
        let oldest_left = || runs.prune().and_then(|()| runs.ids()).unwrap()[0].number();
        let command = SpoolPins::open(dir.path()).unwrap();
        command.begin_look().unwrap();
        assert_eq!(oldest_left(), 2);
        command.narrow_to([JobId::Run(3)].into_iter()).unwrap();
        assert_eq!(oldest_left(), 3);
    }

    #[test]
    fn pruning_spares_the_newest_jobs_and_those_of_a_newer_release() {
        let dir = tempfile::tempdir().unwrap();
        let runs = RunSpools { dir: dir.path().into(), uid: 0 };
        for number in 1..=RunSpools::MIN_FINISHED + 3 {
            let text = if number == 2 { "{\"version\":2}\n" } else { "junk\n" };
            std::fs::write(dir.path().join(format!("r{number}.spool")), text).unwrap();
        }
        runs.prune().unwrap();
        let ids = runs.ids().unwrap();
        assert_eq!(
            (ids.len(), ids[0], ids[1]),
            (RunSpools::MIN_FINISHED + 1, JobId::Run(2), JobId::Run(4))
        );
    }
}
