//! What happened to a job, on one screen: a verdict, a timeline and what to do next.
//!
//! Everything here is pure, and is written for someone who has never heard of a cgroup.

mod advice;
mod details;
mod notes;
mod phrases;
mod screen;
#[cfg(test)]
mod tests;
mod verdict;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Serialize;

pub use self::notes::notes;
use crate::job::{Event, JobId, JobName, Record};

/// A long timeline keeps this many of its first events, and of its last.
const FIRST_EVENTS: usize = 3;
const LAST_EVENTS: usize = 6;

/// It serialises with users' text as it is, and displays with that text made harmless.
#[derive(Debug, Clone, Serialize)]
pub struct Why {
    pub job: JobId,
    pub name: Option<JobName>,
    pub command: Vec<String>,
    /// One sentence.
    pub verdict: String,
    /// What else there is to know, a sentence or two each.
    pub details: Vec<String>,
    pub timeline: Vec<Event>,
    /// How many events are left out, after the first few.
    pub timeline_omitted: usize,
    pub next_steps: Vec<String>,
    #[serde(skip)]
    now: Timestamp,
    #[serde(skip)]
    zone: TimeZone,
}

impl Why {
    pub fn new(record: &Record, events: &[Event], now: Timestamp, zone: &TimeZone) -> Self {
        let mut timeline = events.to_vec();
        let mut timeline_omitted = 0;
        // The line that says how many are left out might as well show one.
        if events.len() > FIRST_EVENTS + LAST_EVENTS + 1 {
            timeline_omitted = timeline.drain(FIRST_EVENTS..events.len() - LAST_EVENTS).count();
        }
        Self {
            job: record.id,
            name: record.name.clone(),
            command: record.command.clone(),
            verdict: verdict::verdict(record, events, now),
            details: details::details(record, now, zone),
            timeline,
            timeline_omitted,
            next_steps: advice::next_steps(record, events),
            now,
            zone: zone.clone(),
        }
    }
}
