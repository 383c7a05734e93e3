//! A slot: the number, resources and state that one job has, or would have, on the node.

use super::facts::JobReadings;
use crate::job::{Moment, Resources, Span};

/// A slot at one instant. The scheduler also makes up slots, to ask what a policy would say.
#[derive(Debug, Clone, Copy)]
pub struct Slot<'a> {
    pub number: u32,
    /// Its job's request, or in an empty slot, what is free.
    pub resources: &'a Resources,
    pub state: Timed<SlotState>,
    pub activity: Timed<Activity>,
    pub cpu_busy: Timed<bool>,
    pub job: Option<JobInSlot>,
}

#[derive(Debug, Clone, Copy)]
pub struct JobInSlot {
    pub began: Moment,
    pub running_time: Span,
    pub rank: f64,
    pub readings: JobReadings,
    pub cpus_usage: Option<f64>,
}

/// HTCondor's `State`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SlotState {
    Owner,
    Unclaimed,
    Claimed,
    Preempting,
    Drained,
}

impl SlotState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Owner => "Owner",
            Self::Unclaimed => "Unclaimed",
            Self::Claimed => "Claimed",
            Self::Preempting => "Preempting",
            Self::Drained => "Drained",
        }
    }
}

/// HTCondor's `Activity`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Activity {
    Idle,
    Busy,
    Suspended,
    Retiring,
    Vacating,
    Killing,
}

impl Activity {
    pub fn name(self) -> &'static str {
        match self {
            Self::Idle => "Idle",
            Self::Busy => "Busy",
            Self::Suspended => "Suspended",
            Self::Retiring => "Retiring",
            Self::Vacating => "Vacating",
            Self::Killing => "Killing",
        }
    }
}

/// A value, and when it last changed.
#[derive(Debug, Clone, Copy)]
pub struct Timed<T> {
    pub value: T,
    pub since: Moment,
}

impl<T: PartialEq> Timed<T> {
    pub fn new(value: T, since: Moment) -> Self {
        Self { value, since }
    }

    pub fn set(&mut self, value: T, now: Moment) {
        if self.value != value {
            *self = Self::new(value, now);
        }
    }
}
