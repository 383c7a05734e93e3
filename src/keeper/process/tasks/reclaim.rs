//! Pushing a suspended job's memory out, and measuring how much went.

use crate::error::{Context, Result, fail};
use crate::job::Size;
use crate::keeper::process::job_cgroup::JobCgroup;
use crate::lifecycle::TaskKind;
use crate::linux::cgroup::Cgroup;

fn memory_in_use(cgroup: &Cgroup) -> Option<Size> {
    cgroup.number("memory.current").map(Size)
}

/// The task's work. It blocks for as long as the kernel writes pages out.
pub fn push_out(cgroup: &Cgroup) -> Result<()> {
    let Some(Size(bytes)) = memory_in_use(cgroup) else { fail!("cannot read memory.current") };
    cgroup.reclaim(bytes).context(|| "the kernel refused to reclaim the job's memory")
}

/// The keeper measures, and not the task, as a task that was cancelled has freed memory too.
#[derive(Default)]
pub struct Reclaim {
    before: Option<Size>,
}

impl Reclaim {
    /// Fails if this node cannot reclaim.
    pub fn begin(&mut self, job: &JobCgroup) -> Result<()> {
        self.before = job.get().filter(|it| it.has("memory.reclaim")).and_then(memory_in_use);
        if self.before.is_none() {
            fail!(
                "its memory cannot be reclaimed: that needs the memory controller and Linux 5.19 \
                 (see `jobpen doctor`)"
            );
        }
        Ok(())
    }

    /// If the task that `ended` was reclaiming, gives how much it freed, and of how much.
    pub fn end(&mut self, ended: TaskKind, job: &JobCgroup) -> Option<(Size, Size)> {
        let before = self.before.take_if(|_| ended == TaskKind::ReclaimMemory)?;
        let after = memory_in_use(job.get()?)?;
        Some((Size(before.0.saturating_sub(after.0)), before))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::keeper::process::tests::plain_files_as_cgroup;

    #[test]
    fn all_memory_is_asked_for_and_what_went_is_measured() {
        let (dir, job) = plain_files_as_cgroup(&[("memory.current", "90"), ("memory.reclaim", "")]);
        let mut reclaim = Reclaim::default();
        reclaim.begin(&job).unwrap();
        push_out(job.get().unwrap()).unwrap();
        assert_eq!(std::fs::read_to_string(dir.path().join("memory.reclaim")).unwrap(), "90");
        std::fs::write(dir.path().join("memory.current"), "20").unwrap();
        assert_eq!(reclaim.end(TaskKind::RemovePrivateTmp, &job), None);
        assert_eq!(reclaim.end(TaskKind::ReclaimMemory, &job), Some((Size(70), Size(90))));
    }
}
