//! What an evaluation shares with the functions that it calls: the time, and the count of its work.

use super::limits::{BYTES_PER_STEP, Exceeded, MAX_STEPS, MAX_STRING_BYTES, MAX_TARGET_STEPS};

#[derive(Default)]
pub struct Runtime {
    /// What `time()` gives.
    pub now: i64,
    /// Seconds that local time is ahead of UTC.
    pub utc_offset: i32,
    pub seed: u64,
    /// Whether an expression of `TARGET` asked for the present work, and so pays for it.
    pub for_target: bool,
    steps: u64,
    target_steps: u64,
    unlimited_steps: u64,
    exceeded: Option<Exceeded>,
}

impl Runtime {
    pub fn new(now: i64, utc_offset: i32, seed: u64, for_target: bool) -> Self {
        Self { now, utc_offset, seed, for_target, ..Self::default() }
    }

    /// Records that `limit` was reached, and gives the `None` that stands for `error`.
    pub fn exceed<T>(&mut self, limit: Exceeded) -> Option<T> {
        self.exceeded.get_or_insert(limit);
        None
    }

    /// Pays for work before it is done. `None` means that it must not be done.
    pub fn spend(&mut self, steps: usize) -> Option<()> {
        let (spent, most, limit) = match self.for_target {
            true => (&mut self.target_steps, MAX_TARGET_STEPS, Exceeded::TargetSteps),
            false => (&mut self.steps, MAX_STEPS, Exceeded::Steps),
        };
        *spent = spent.saturating_add(steps as u64).min(most + 1);
        if *spent > most { self.exceed(limit) } else { Some(()) }
    }

    /// Counts work that a cache may save. No limit applies, as a result must not depend on a cache.
    pub fn count_cache_miss(&mut self, steps: u64) {
        self.unlimited_steps += steps;
    }

    /// Adds to a string that is being built.
    pub fn append(&mut self, text: &mut String, more: &str) -> Option<()> {
        if text.len() + more.len() > MAX_STRING_BYTES {
            return self.exceed(Exceeded::String);
        }
        self.spend(1 + more.len() / BYTES_PER_STEP)?;
        text.push_str(more);
        Some(())
    }

    /// The steps that count against a limit. They are the same each time an expression is run.
    pub fn steps(&self) -> u64 {
        self.steps + self.target_steps
    }

    /// All the steps so far.
    pub fn cost(&self) -> u64 {
        self.steps() + self.unlimited_steps
    }

    /// Whether the expressions of `MY` have used more than [`MAX_STEPS`].
    pub fn is_exhausted(&self) -> bool {
        self.steps > MAX_STEPS
    }

    /// The first limit that was reached.
    pub fn exceeded(&self) -> Option<Exceeded> {
        self.exceeded
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_target_and_cache_misses_use_none_of_our_steps() {
        let mut runtime = Runtime::new(0, 0, 0, true);
        assert_eq!(runtime.spend(usize::MAX), None);
        runtime.count_cache_miss(2 * MAX_STEPS);
        runtime.for_target = false;
        assert_eq!(runtime.spend(MAX_STEPS as usize), Some(()));
        assert!(!runtime.is_exhausted() && runtime.cost() > 3 * MAX_STEPS);

        assert_eq!(runtime.spend(1), None);
        assert!(runtime.is_exhausted());
        assert_eq!(runtime.exceeded(), Some(Exceeded::TargetSteps));
    }
}
