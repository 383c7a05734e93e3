//! What happened to a job, on one screen: a verdict, a timeline and what to do next.
//!
//! Everything here is pure, and is written for someone who has never heard of a cgroup.

mod advice;
mod attempts;
mod batch;
mod details;
mod error_output;
mod gpus;
mod groups;
mod layout;
mod notes;
mod phrases;
#[cfg(test)]
mod queue_tests;
mod requests;
#[cfg(test)]
mod tests;
mod verdict;

use std::fmt::{self, Formatter};

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Serialize;

pub use self::attempts::{earlier as earlier_attempts, last_usage, ran_before};
pub use self::batch::BatchWhy;
use self::layout::{COMMAND_LENGTH, TEXT_LENGTH, bullets, clipped, paragraph};
pub use self::notes::notes;
use self::phrases::clock;
pub use self::phrases::value as limit_value;
use self::requests::Comparison;
use crate::client::output::ErrorExcerpt;
use crate::job::{Event, JobId, JobName, Record, Requests, shell_words};

/// A long timeline keeps this many of its first events, and of its last.
const FIRST_EVENTS: usize = 3;
const LAST_EVENTS: usize = 6;
/// The most characters that are shown of an event's reason.
const REASON_LENGTH: usize = 200;

/// Whether `why` may advise other requests for these jobs of the agent, on a node of any size.
pub fn has_advice_on_requests(records: &[Record]) -> bool {
    let mut of_agent = records.iter().filter(|job| matches!(job.id, JobId::Agent(_)));
    of_agent.any(|job| !requests::compare(&[job], true, &Requests::default()).is_empty())
}

/// The answer of `jobpen why`. Its JSON has users' text as it is; `Display` escapes that text.
#[derive(Debug, Clone, Serialize)]
pub struct Why {
    pub job: JobId,
    pub name: Option<JobName>,
    pub command: Vec<String>,
    /// One sentence.
    pub verdict: String,
    /// What else there is to know, a sentence or two each.
    pub details: Vec<String>,
    /// The caller reads it, as nothing here opens a file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_output: Option<ErrorExcerpt>,
    pub timeline: Vec<Event>,
    /// How many events are left out, after the first few.
    pub timeline_omitted: usize,
    pub next_steps: Vec<String>,
    /// Those that should change.
    requests: Vec<Comparison>,
    #[serde(skip)]
    now: Timestamp,
    #[serde(skip)]
    zone: TimeZone,
}

impl Why {
    /// `largest` is the most that the node lets one job ask for, as far as that is known.
    pub fn new(
        record: &Record,
        events: &[Event],
        largest: &Requests,
        now: Timestamp,
        zone: &TimeZone,
    ) -> Self {
        let requests = requests::compare(&[record], true, largest);
        let mut timeline = events.to_vec();
        let mut timeline_omitted = 0;
        // Never leave out a single event, as saying so would take as much room.
        if events.len() > FIRST_EVENTS + LAST_EVENTS + 1 {
            timeline_omitted = timeline.drain(FIRST_EVENTS..events.len() - LAST_EVENTS).count();
        }
        Self {
            job: record.id,
            name: record.name.clone(),
            command: record.command.words().collect(),
            verdict: verdict::verdict(record, events, now, zone),
            details: details::details(record, now, zone),
            error_output: None,
            timeline,
            timeline_omitted,
            next_steps: advice::next_steps(record, events, &requests),
            requests,
            now,
            zone: zone.clone(),
        }
    }

    fn write_timeline(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let kinds = self.timeline.iter().map(|event| event.event.word().len());
        let kind_width = kinds.max().unwrap_or_default();
        let mut day = self.zone.to_datetime(self.now).date();
        for (index, event) in self.timeline.iter().enumerate() {
            if index == FIRST_EVENTS && self.timeline_omitted > 0 {
                let (count, id) = (self.timeline_omitted, self.job);
                writeln!(f, "  ... {count} more, which `jobpen events {id}` shows")?;
            }
            let date = self.zone.to_datetime(event.time).date();
            if std::mem::replace(&mut day, date) != date {
                writeln!(f, "  {date}")?;
            }
            let time = clock(event.time, event.time, &self.zone);
            let lead = format!("  {time}  {:kind_width$}  ", event.event);
            paragraph(f, &lead, &clipped(&event.reason, REASON_LENGTH))?;
        }
        Ok(())
    }
}

impl fmt::Display for Why {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "Job {}", self.job)?;
        if let Some(name) = &self.name {
            write!(f, " ({})", clipped(name.as_str(), COMMAND_LENGTH))?;
        }
        writeln!(f, ": {}\n", clipped(&shell_words(&self.command), COMMAND_LENGTH))?;
        paragraph(f, "", &clipped(&self.verdict, TEXT_LENGTH))?;
        bullets(f, &self.details)?;
        self.error_output.iter().try_for_each(|it| error_output::write(f, self.job, it))?;
        if !self.timeline.is_empty() {
            writeln!(f, "\nTimeline")?;
            self.write_timeline(f)?;
        }
        if !self.next_steps.is_empty() {
            writeln!(f, "\nWhat next")?;
            bullets(f, &self.next_steps)?;
        }
        Ok(())
    }
}
