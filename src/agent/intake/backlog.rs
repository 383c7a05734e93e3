//! What each user's unfinished jobs take of the agent's memory.

use std::collections::HashMap;

use crate::job::{JobId, OsText, Size};
use crate::store::history::Unfinished;
use crate::store::spool;

#[derive(Default)]
pub struct Backlog {
    by_user: HashMap<u32, u64>,
    by_job: HashMap<JobId, (u32, u64)>,
}

/// The size of a job's arguments, variables, paths and attributes.
pub fn size_of_job(row: &Unfinished) -> Size {
    /// What an allocation and its pointer cost.
    const OVERHEAD: usize = 48;
    let (spec, environment) = (&row.job.spec, row.environment.as_deref().unwrap_or_default());
    let paths = [&spec.directory, &spec.input, &spec.output, &spec.error, &spec.log];
    let texts = spec.command.iter().chain(environment).chain(paths.into_iter().flatten());
    // In JSON, a byte that is not plain text takes up to eight.
    let stored = |text: &OsText| spool::line(text).len();
    let attrs = spec.attrs.iter().map(|(name, text)| name.len() + text.len());
    Size(texts.map(stored).chain(attrs).map(|bytes| (bytes + OVERHEAD) as u64).sum())
}

impl Backlog {
    pub fn add(&mut self, row: &Unfinished) {
        let (uid, Size(bytes)) = (row.job.owner.uid, size_of_job(row));
        *self.by_user.entry(uid).or_default() += bytes;
        self.by_job.insert(row.job.id, (uid, bytes));
    }

    pub fn remove(&mut self, id: JobId) {
        if let Some((uid, bytes)) = self.by_job.remove(&id) {
            self.by_user.entry(uid).and_modify(|total| *total -= bytes);
        }
    }

    pub fn of(&self, uid: u32) -> Size {
        Size(self.by_user.get(&uid).copied().unwrap_or(0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::agent::tests::row;

    #[test]
    fn a_job_counts_against_its_owner_until_it_is_removed() {
        let (mut backlog, uid) = (Backlog::default(), row(1).job.owner.uid);
        [row(1), row(2)].iter().for_each(|row| backlog.add(row));
        assert_eq!((backlog.of(uid).0, backlog.of(uid + 1).0), (2 * size_of_job(&row(1)).0, 0));
        [1, 1].into_iter().for_each(|number| backlog.remove(JobId::Agent(number)));
        assert_eq!(backlog.of(uid), size_of_job(&row(2)));
    }
}
