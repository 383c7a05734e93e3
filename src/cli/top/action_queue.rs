//! Orders the actions that keys ask for, so that those on one job happen one after another.

use crate::job::{JobAction, JobId};

/// In the order in which they were asked for. The first for each job is under way.
#[derive(Default)]
pub struct ActionQueue(Vec<(JobId, JobAction)>);

impl ActionQueue {
    /// Returns whether the action is to start now. A kill waits for nothing, and cancels the job's
    /// actions that are waiting. A repeat of the job's last action is dropped.
    pub fn push(&mut self, id: JobId, action: JobAction) -> bool {
        let last = self.0.iter().rfind(|(job, _)| *job == id).map(|(_, action)| *action);
        if last == Some(action) {
            return false;
        }
        if action == JobAction::Kill {
            self.0.retain(|(job, _)| *job != id);
        }
        self.0.push((id, action));
        last.is_none() || action == JobAction::Kill
    }

    /// Records that `action` has ended, and gives the job's action that is to start next.
    pub fn finish(&mut self, id: JobId, action: JobAction) -> Option<JobAction> {
        let done = self.first(id).filter(|at| self.0[*at].1 == action)?;
        self.0.remove(done);
        self.first(id).map(|next| self.0[next].1)
    }

    fn first(&self, id: JobId) -> Option<usize> {
        self.0.iter().position(|(job, _)| *job == id)
    }
}

#[cfg(test)]
mod tests {
    use JobAction::{Continue, Kill, Vacate};

    use super::*;

    const ONE: JobId = JobId::Agent(1);

    #[test]
    fn actions_on_one_job_wait_their_turn_and_other_jobs_do_not() {
        let mut queue = ActionQueue::default();
        let started = [Continue, Vacate, Vacate].map(|action| queue.push(ONE, action));
        assert_eq!(started, [true, false, false]);
        assert!(queue.push(JobId::Agent(2), Vacate));
        assert_eq!(queue.finish(ONE, Continue), Some(Vacate));
        assert_eq!(queue.finish(ONE, Vacate), None);
    }

    #[test]
    fn a_kill_starts_at_once_and_cancels_what_waits() {
        let mut queue = ActionQueue::default();
        let started = [Continue, Vacate, Kill].map(|action| queue.push(ONE, action));
        assert_eq!(started, [true, false, true]);
        assert_eq!(queue.finish(ONE, Continue), None);
        assert_eq!(queue.finish(ONE, Kill), None);
        assert!(queue.push(ONE, Continue));
    }
}
