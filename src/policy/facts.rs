//! What a driver tells the scheduler.

use std::fmt;
use std::ops::{Add, Sub};

use crate::job::{Cause, Holder, JobId, Moment, Phase, Size, Span};
use crate::lifecycle::Lifecycle;

/// One instant on both clocks. Durations come from the monotonic one alone.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Now {
    pub moment: Moment,
    pub unix: i64,
    /// Seconds that local time is ahead of UTC.
    pub utc_offset: i32,
}

impl Now {
    /// The Unix time of an earlier moment, such that `time()` minus it is the true duration even
    /// if the wall clock was set in between.
    pub(super) fn unix_of(self, earlier: Moment) -> i64 {
        self.unix - whole_seconds(self.moment - earlier)
    }

    pub(super) fn local(self) -> i64 {
        self.unix + i64::from(self.utc_offset)
    }

    pub(super) fn ago(self, span: Span) -> Moment {
        Moment(self.moment.0.saturating_sub(span.micros()))
    }
}

pub(super) fn whole_seconds(span: Span) -> i64 {
    (span.micros() / 1_000_000).cast_signed()
}

/// What the sensors say. `None`, for what was not sensed, is `undefined` to a policy.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Readings {
    pub keyboard_idle: Option<Span>,
    pub console_idle: Option<Span>,
    pub total_load: Option<f64>,
    /// The part of `total_load` that is the jobs', with what lingers of finished ones.
    pub jobs_load: Option<f64>,
    /// PSI's `some avg10`, in percent.
    pub cpu_pressure: Option<f64>,
    pub memory_pressure: Option<f64>,
    pub io_pressure: Option<f64>,
    /// A job that is left out keeps its last readings.
    pub jobs: Vec<(JobId, JobReadings)>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct JobReadings {
    pub load: Option<f64>,
    /// Without the cache that the kernel can drop.
    pub memory: Option<Size>,
    /// Since the job started.
    pub cpu_user_s: Option<f64>,
    pub cpu_system_s: Option<f64>,
}

/// Where a started job is in its life cycle.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Status {
    pub phase: Phase,
    pub held_by_policy: bool,
    pub held_by_others: bool,
    /// Why it is retiring or being stopped.
    pub cause: Option<Cause>,
    pub stuck: bool,
    pub running_time: Span,
    pub suspended_time: Span,
}

impl Status {
    pub fn of(job: &Lifecycle, now: Moment) -> Self {
        Self {
            phase: job.phase(),
            held_by_policy: job.holds().contains(&Holder::Policy),
            held_by_others: job.holds().iter().any(|holder| *holder != Holder::Policy),
            cause: job.cause(),
            stuck: job.is_stuck(),
            running_time: job.running_time(now),
            suspended_time: job.suspended_time(now),
        }
    }

    pub(super) fn is_held(&self) -> bool {
        self.held_by_policy || self.held_by_others
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.phase > Phase::Retiring
    }
}

/// Processors and memory, as admission counts them. Subtraction stops at zero.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Room {
    pub millicpus: u64,
    pub memory: Size,
}

impl Room {
    pub fn cpus(self) -> f64 {
        self.millicpus as f64 / 1e3
    }

    pub(super) fn holds(self, other: Self) -> bool {
        self.millicpus >= other.millicpus && self.memory >= other.memory
    }
}

impl Add for Room {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            millicpus: self.millicpus.saturating_add(other.millicpus),
            memory: Size(self.memory.0.saturating_add(other.memory.0)),
        }
    }
}

impl Sub for Room {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self {
            millicpus: self.millicpus.saturating_sub(other.millicpus),
            memory: Size(self.memory.0.saturating_sub(other.memory.0)),
        }
    }
}

impl fmt::Display for Room {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} CPU{}", self.cpus(), if self.millicpus == 1000 { "" } else { "s" })?;
        match self.memory {
            Size(0) => Ok(()),
            memory => write!(f, " and {memory} of memory"),
        }
    }
}
