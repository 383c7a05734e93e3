//! Input on terminals. The kernel dates each read of one in its access time, to within 8 seconds.

use std::collections::{HashMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::Tenant;
use super::census::unless_hidden;
use crate::error::{Context, Result};
use crate::job::Span;

#[derive(Clone, Copy, PartialEq)]
struct Stamps {
    read_at: SystemTime,
    /// Differs between terminals that take the same number in turn.
    changed: (i64, i64),
}

fn stamps(path: &Path) -> Option<Stamps> {
    let found = path.metadata().ok()?;
    Some(Stamps { read_at: found.accessed().ok()?, changed: (found.ctime(), found.ctime_nsec()) })
}

/// The terminals in one directory whose names are a prefix and a number.
pub struct Terminals {
    directory: PathBuf,
    prefix: &'static str,
    /// Each with whether a job made it.
    known: HashMap<u32, (Stamps, bool)>,
}

impl Terminals {
    pub fn pseudo() -> Self {
        Self { directory: "/dev/pts".into(), prefix: "", known: HashMap::new() }
    }

    pub fn consoles() -> Self {
        Self { directory: "/dev".into(), prefix: "tty", known: HashMap::new() }
    }

    fn path(&self, number: u32) -> PathBuf {
        self.directory.join(format!("{}{number}", self.prefix))
    }

    /// How long ago the latest input was, if there has been any since the last call. Only a change
    /// counts, so a stamp in the future, or a step of the clock, cannot keep the node busy.
    pub fn new_input(&mut self, tenants: &[Tenant]) -> Result<Option<Span>> {
        let cannot_list = || format!("cannot list {}", self.directory.display());
        let mut present = HashMap::new();
        for entry in
            unless_hidden(self.directory.read_dir()).context(cannot_list)?.into_iter().flatten()
        {
            let name = entry.context(cannot_list)?.file_name();
            let number =
                name.to_str().and_then(|name| name.strip_prefix(self.prefix)?.parse().ok());
            present.extend(number.and_then(|number| Some((number, stamps(&self.path(number))?))));
        }
        let (mut known, mut latest, mut of_jobs) = (HashMap::new(), None, None);
        for (number, now) in present {
            let before = self.known.get(&number);
            let is_a_jobs = match before.filter(|(before, _)| before.changed == now.changed) {
                Some((_, is_a_jobs)) => *is_a_jobs,
                None => {
                    let of_jobs = match &of_jobs {
                        Some(numbers) => numbers,
                        None => of_jobs.insert(made_by(tenants)?),
                    };
                    // A job may have closed it before we had looked.
                    if stamps(&self.path(number)).is_none_or(|after| after.changed != now.changed) {
                        continue;
                    }
                    of_jobs.contains(&number)
                }
            };
            if !is_a_jobs && before.is_none_or(|(before, _)| before.read_at != now.read_at) {
                latest = latest.max(Some(now.read_at));
            }
            known.insert(number, (now, is_a_jobs));
        }
        self.known = known;
        Ok(latest.map(super::time_since))
    }
}

/// The pseudo-terminals whose master a job holds. `mpiexec`, `script` and `expect` make them, and
/// would otherwise have their own job suspended.
fn made_by(tenants: &[Tenant]) -> Result<HashSet<u32>> {
    let mut numbers = HashSet::new();
    for cgroup in tenants.iter().filter_map(Tenant::open) {
        for pid in cgroup.processes()? {
            let descriptors = unless_hidden(Path::new(&format!("/proc/{pid}/fd")).read_dir());
            let descriptors = descriptors.context(|| format!("cannot list /proc/{pid}/fd"))?;
            let number = |descriptor: std::fs::DirEntry| {
                descriptor.path().read_link().ok().filter(|file| file.ends_with("ptmx"))?;
                let info = format!("/proc/{pid}/fdinfo/{}", descriptor.file_name().display());
                let info = std::fs::read_to_string(info).ok()?;
                info.lines()
                    .find_map(|line| line.strip_prefix("tty-index:")?.trim().parse::<u32>().ok())
            };
            numbers.extend(descriptors.into_iter().flatten().flatten().filter_map(number));
        }
    }
    Ok(numbers)
}

#[cfg(test)]
impl Terminals {
    /// Looks only at the terminals that `directory` links to, so that others cannot disturb a test.
    pub fn linked_in(directory: &Path) -> Self {
        Self { directory: directory.into(), ..Self::pseudo() }
    }
}
