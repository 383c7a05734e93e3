//! Learns which program each valgrind runs, which shows only some time after it starts.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::Duration;

use super::procs;
use super::tree::ProcessTree;
use crate::job::{Moment, Span};
use crate::linux::process_events::{EventClock, ProcessName};

/// How often, and for how long, the descriptors of a new valgrind are searched.
const RETRY: Duration = Duration::from_millis(20);
const GIVE_UP_AFTER: Span = Span::from_secs(5);
/// Any process can call itself valgrind, so one round of searching is limited to this time, and is
/// followed by a rest of `REST_FACTOR` times its length.
const LONGEST_ROUND: Span = Span::from_millis(20);
const REST_FACTOR: u64 = 4;

#[derive(Default)]
pub struct Valgrinds {
    /// Those whose programs are not yet known.
    first_seen: HashMap<i32, Moment>,
    rest_until: Moment,
}

impl Valgrinds {
    pub fn add(&mut self, pid: i32, now: Moment) {
        self.first_seen.insert(pid, now);
    }

    pub fn retry_after(&self) -> Option<Duration> {
        (!self.first_seen.is_empty()).then_some(RETRY)
    }

    /// Renames each valgrind in `tree` whose program can be found by now.
    pub fn name_programs<K: Copy + Eq + Hash>(
        &mut self,
        tree: &mut ProcessTree<K>,
        clock: EventClock,
    ) {
        let began = clock.now();
        if self.first_seen.is_empty() || began < self.rest_until {
            return;
        }
        self.first_seen.retain(|&pid, first_seen| {
            if !tree.name(pid).as_ref().is_some_and(ProcessName::is_valgrind) {
                return false;
            }
            let has_time = clock.now() - began < LONGEST_ROUND;
            let program = has_time.then(|| procs::program_under_valgrind(pid)).flatten();
            program.inspect(|program| tree.set_name(pid, *program, clock.now()));
            program.is_none() && clock.now() - *first_seen < GIVE_UP_AFTER
        });
        let round = (clock.now() - began).min(LONGEST_ROUND);
        self.rest_until = clock.now() + Span::from_micros(round.micros() * REST_FACTOR);
    }
}
