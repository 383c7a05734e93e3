//! A job's bad deaths, kept until it is known which of them jobpen caused.
//!
//! The names of the fields are part of the watcher's messages.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::job::{Death, Findings, Signal};

/// How many of the keeper's own children are listed apart, as any of them may be the main process.
const MAX_CANDIDATES: usize = 64;

/// The deaths that are not findings. Only the keeper knows them: the kernel's events do not say.
#[derive(Debug, Clone, Copy, Default)]
pub struct Exclusions<'a> {
    /// While this is `None`, the deaths of the keeper's own children are kept for later.
    pub main_pid: Option<i32>,
    /// Every signal that jobpen has sent the job so far, SIGKILL for `cgroup.kill` included.
    pub signals_sent: &'a [Signal],
}

/// The deaths by one signal, or by none, each with its position among all of the job's.
#[derive(Debug, Default, Serialize, Deserialize)]
struct DeathsBySignal {
    signal: Option<Signal>,
    kept: VecDeque<(u64, Death)>,
    omitted: u64,
}

/// Each signal has a list of its own, so that the many processes that jobpen may kill cannot push
/// out any other death.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Deaths {
    kinds: Vec<DeathsBySignal>,
    may_be_main: Vec<(u64, Death)>,
    count: u64,
}

impl Deaths {
    pub fn add(&mut self, death: Death, may_be_main: bool) {
        self.count += 1;
        if may_be_main && self.may_be_main.len() < MAX_CANDIDATES {
            return self.may_be_main.push((self.count, death));
        }
        let position = self.count;
        let kind = self.kind(death.signal);
        if death.is_crash() && kind.kept.len() >= Findings::MAX_CRASHES {
            kind.omitted += 1;
            return;
        }
        if !death.is_crash() && kind.kept.len() >= Findings::MAX_FAILURES {
            kind.kept.pop_front();
            kind.omitted += 1;
        }
        kind.kept.push_back((position, death));
    }

    fn kind(&mut self, signal: Option<Signal>) -> &mut DeathsBySignal {
        let index = self.kinds.iter().position(|kind| kind.signal == signal).unwrap_or_else(|| {
            self.kinds.push(DeathsBySignal { signal, ..DeathsBySignal::default() });
            self.kinds.len() - 1
        });
        &mut self.kinds[index]
    }

    /// Adds deaths that came after ours.
    pub fn merge(&mut self, later: Self) {
        let mut deaths: Vec<_> = later.may_be_main.into_iter().map(|death| (death, true)).collect();
        for kind in later.kinds {
            self.kind(kind.signal).omitted += kind.omitted;
            deaths.extend(kind.kept.into_iter().map(|death| (death, false)));
        }
        deaths.sort_by_key(|((position, _), _)| *position);
        deaths.into_iter().for_each(|((_, death), may_be_main)| self.add(death, may_be_main));
    }

    /// Removes the deaths, and returns those that are not excluded.
    pub fn take(&mut self, excluded: Exclusions) -> Findings {
        let is_ours =
            |signal: Option<Signal>| signal.is_some_and(|s| excluded.signals_sent.contains(&s));
        let mut findings = Findings::default();
        let mut deaths = Vec::new();
        if let Some(main) = excluded.main_pid {
            deaths
                .extend(self.may_be_main.drain(..).filter(|(_, death)| death.process.pid != main));
        }
        for kind in self.kinds.drain(..).filter(|kind| !is_ours(kind.signal)) {
            match kind.signal.is_some_and(Signal::is_crash) {
                true => findings.crashes_omitted += kind.omitted,
                false => findings.failures_omitted += kind.omitted,
            }
            deaths.extend(kind.kept);
        }
        deaths.retain(|(_, death)| !is_ours(death.signal));
        deaths.sort_by_key(|(position, _)| *position);
        deaths.into_iter().for_each(|(_, death)| findings.add(death));
        findings
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::{Exit, Process};

    fn death(pid: i32, exit: Exit) -> Death {
        Death::new(Process { pid, command: None }, exit)
    }

    fn pids(deaths: &[Death]) -> Vec<i32> {
        deaths.iter().map(|death| death.process.pid).collect()
    }

    #[test]
    fn our_own_signals_push_out_no_failure() {
        let mut deaths = Deaths::default();
        deaths.add(death(2, Exit::Code(1)), false);
        deaths.add(death(3, Exit::Signal(Signal::HUP)), false);
        (10..1000).for_each(|pid| deaths.add(death(pid, Exit::Signal(Signal::TERM)), pid < 20));
        let found = deaths.take(Exclusions { main_pid: Some(1), signals_sent: &[Signal::TERM] });
        assert_eq!((pids(&found.failures), found.failures_omitted), (vec![2, 3], 0));
    }

    #[test]
    fn the_first_crashes_and_the_last_failures_are_kept_and_the_rest_counted() {
        let mut deaths = Deaths::default();
        deaths.add(death(1, Exit::Code(3)), true);
        for pid in 100..200 {
            let crash = ["SEGV", "ABRT"][pid as usize % 2].parse().unwrap();
            deaths.add(death(pid, Exit::Signal(crash)), false);
            deaths.add(death(pid + 100, Exit::Code(1)), false);
        }
        let found = deaths.take(Exclusions { main_pid: Some(1), signals_sent: &[] });
        assert_eq!((pids(&found.crashes), found.crashes_omitted), ((100..132).collect(), 68));
        assert_eq!((pids(&found.failures), found.failures_omitted), ((292..300).collect(), 92));
    }

    #[test]
    fn deaths_that_come_in_parts_give_the_same_findings() {
        let exits =
            [Exit::Code(1), Exit::Signal("SEGV".parse().unwrap()), Exit::Signal(Signal::TERM)];
        let [mut whole, mut merged, mut part] = [(); 3].map(|()| Deaths::default());
        for pid in 1..=500 {
            let (death, may_be_main) = (death(pid, exits[pid as usize % 3]), pid < 5);
            whole.add(death.clone(), may_be_main);
            part.add(death, may_be_main);
            if [3, 7, 300, 500].contains(&pid) {
                let sent = serde_json::to_vec(&std::mem::take(&mut part)).unwrap();
                merged.merge(serde_json::from_slice(&sent).unwrap());
            }
        }
        let excluded = Exclusions { main_pid: Some(1), signals_sent: &[Signal::TERM] };
        assert_eq!(merged.take(excluded), whole.take(excluded));
    }

    #[test]
    fn only_the_main_process_is_left_out_though_its_pid_is_used_again() {
        let mut deaths = Deaths::default();
        deaths.add(death(7, Exit::Code(1)), true);
        deaths.add(death(8, Exit::Code(2)), true);
        assert!(deaths.take(Exclusions::default()).is_empty());
        deaths.add(death(7, Exit::Code(3)), false);
        let found = deaths.take(Exclusions { main_pid: Some(7), signals_sent: &[] });
        assert_eq!(found.failures, [death(8, Exit::Code(2)), death(7, Exit::Code(3))]);
    }
}
