//! What the server says of a job, and how that becomes findings for the job's keeper.

use serde::{Deserialize, Serialize};

use super::deaths::{Deaths, Exclusions};
use crate::job::Coverage;
use crate::keeper::protocol::Request;
use crate::store::spool::State;

/// The names of the fields are part of the watcher's messages.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Update {
    /// Since the previous update.
    pub deaths: Deaths,
    /// Of the job's whole life so far.
    pub coverage: Coverage,
    /// Whether this ends the job's drain.
    pub is_last: bool,
}

impl Update {
    /// Says only that deaths may have been missed.
    pub fn gap() -> Self {
        Self { coverage: Coverage::Partial, ..Self::default() }
    }
}

/// The updates of one job that have not been passed on yet, merged into one of bounded size.
#[derive(Default)]
pub struct PendingUpdate {
    merged: Update,
    /// False when `merged` has nothing but deaths that wait for the main process's pid.
    is_due: bool,
}

impl PendingUpdate {
    pub fn add(&mut self, later: Update) {
        self.merged.deaths.merge(later.deaths);
        self.merged.coverage = later.coverage;
        self.merged.is_last |= later.is_last;
        self.is_due = true;
    }

    pub fn is_due(&self) -> bool {
        self.is_due
    }

    pub fn is_last(&self) -> bool {
        self.merged.is_last
    }

    /// The keeper that asked for the last update has died, and the next one has yet to ask.
    pub fn cancel_last(&mut self) {
        self.merged.is_last = false;
    }

    /// For a caller that does not know the job's state, and passes the update on.
    pub fn take(&mut self) -> Option<Update> {
        std::mem::take(&mut self.is_due).then(|| std::mem::take(&mut self.merged))
    }

    /// The request for the job's keeper, without the main process and the deaths that jobpen caused.
    pub fn take_findings(&mut self, state: &State) -> Option<Request> {
        let Update { mut deaths, coverage, is_last } = self.take()?;
        let main_pid = state.main.map(|main| main.pid);
        let findings = deaths.take(Exclusions { main_pid, signals_sent: &state.sent });
        self.merged.deaths = deaths;
        Some(Request::Findings { findings, coverage, last: is_last })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::{Death, Exit, Process};

    fn failure(pid: i32, may_be_main: bool) -> Update {
        let mut update = Update { coverage: Coverage::Full, ..Update::default() };
        update.deaths.add(Death::new(Process { pid, command: None }, Exit::Code(1)), may_be_main);
        update
    }

    #[test]
    fn a_death_that_may_be_the_main_process_is_kept_until_that_is_known() {
        let (mut pending, state) = (PendingUpdate::default(), State::default());
        pending.add(failure(7, true));
        pending.add(failure(8, false));
        let Some(Request::Findings { findings, .. }) = pending.take_findings(&state) else {
            panic!("no findings")
        };
        assert_eq!(findings.failures.len(), 1);
        assert!(pending.take_findings(&state).is_none());

        pending.add(Update::gap());
        let mut update = pending.take().unwrap();
        let findings = update.deaths.take(Exclusions { main_pid: Some(6), signals_sent: &[] });
        assert_eq!((findings.failures[0].process.pid, update.coverage), (7, Coverage::Partial));
    }

    #[test]
    fn merged_updates_are_the_last_until_that_is_cancelled() {
        let mut pending = PendingUpdate::default();
        pending.add(Update { is_last: true, ..failure(7, false) });
        pending.add(failure(8, false));
        assert!(pending.is_last());
        pending.cancel_last();
        assert!(!pending.take().unwrap().is_last);
    }
}
