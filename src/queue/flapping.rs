//! Notices a policy that keeps reversing its decision about one job.

use std::collections::VecDeque;

use crate::job::{Moment, Span};

const CYCLES: usize = 4;
const WINDOW: Span = Span::from_secs(120);

/// A job gets at most one `flapping` event, whatever the cause.
pub struct FlapDetector {
    cycles: VecDeque<Moment>,
    is_reported: bool,
}

impl FlapDetector {
    pub fn new(is_reported: bool) -> Self {
        Self { cycles: VecDeque::new(), is_reported }
    }

    pub fn is_reported(&self) -> bool {
        self.is_reported
    }

    /// True the first time only. The caller then gives the job its event.
    pub fn report_once(&mut self) -> bool {
        !std::mem::replace(&mut self.is_reported, true)
    }

    /// Counts one reversal. If it is the one to report, gives words such as `4 times in 24s`.
    pub fn count_cycle(&mut self, now: Moment) -> Option<String> {
        if self.cycles.len() == CYCLES {
            self.cycles.pop_front();
        }
        self.cycles.push_back(now);
        let took = now - *self.cycles.front()?;
        let is_fast = self.cycles.len() == CYCLES && took <= WINDOW;
        (is_fast && self.report_once()).then(|| format!("{CYCLES} times in {}", took.rounded()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::queue::fixtures::at;

    #[test]
    fn only_the_first_four_cycles_within_two_minutes_are_reported() {
        let mut detector = FlapDetector::new(false);
        let reports =
            [0, 100, 110, 121, 130, 131].map(|time| detector.count_cycle(at(time).moment));
        assert_eq!(reports, [None, None, None, None, Some("4 times in 30s".into()), None]);
        assert!(!detector.report_once());
    }
}
