//! Scrubbing: getting deleted environments, which may hold secrets, out of the write-ahead log.
//!
//! A deleted row stays in the log until that is emptied, which costs two more flushes. So it is not
//! done at every commit.

use std::time::{Duration, Instant};

const AT_MOST_EVERY: Duration = Duration::from_millis(100);
const AFTER_FAILURE: Duration = Duration::from_secs(10);

pub struct ScrubSchedule {
    is_needed: bool,
    not_before: Instant,
}

impl ScrubSchedule {
    /// A scrub is due at once, as the last agent may have died before its own.
    pub fn new(now: Instant) -> Self {
        Self { is_needed: true, not_before: now }
    }

    pub fn note_erasure(&mut self) {
        self.is_needed = true;
    }

    pub fn note_scrub(&mut self, has_worked: bool, now: Instant) {
        self.is_needed = !has_worked;
        self.not_before = now + if has_worked { AT_MOST_EVERY } else { AFTER_FAILURE };
    }

    /// `None` if there is nothing to scrub.
    pub fn due_in(&self, now: Instant) -> Option<Duration> {
        self.is_needed.then(|| self.not_before.saturating_duration_since(now))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scrubs_follow_erasures_at_a_limited_rate() {
        let now = Instant::now();
        let mut schedule = ScrubSchedule::new(now);
        assert_eq!(schedule.due_in(now), Some(Duration::ZERO));
        schedule.note_scrub(true, now);
        assert_eq!(schedule.due_in(now), None);
        schedule.note_erasure();
        assert_eq!(schedule.due_in(now), Some(AT_MOST_EVERY));
        assert_eq!(schedule.due_in(now + AT_MOST_EVERY * 2), Some(Duration::ZERO));
        schedule.note_scrub(false, now);
        assert_eq!(schedule.due_in(now), Some(AFTER_FAILURE));
    }
}
