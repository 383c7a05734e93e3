//! What the scheduler remembers of each job.

use std::collections::VecDeque;

use crate::job::{Cause, JobId, Moment, Phase, Resources, Span};
use crate::policy::view::{Activity, Slot, Tenancy, Timed};
use crate::policy::{Job, JobReadings, Status};

pub struct Entry {
    pub job: Job,
    pub rank: Rank,
    pub flaps: Flaps,
    /// The round in which `START` last let it wait for room.
    pub cleared_in: Option<u64>,
    /// `None` while it is pending.
    pub run: Option<Box<Run>>,
}

/// A value of `RANK`, never NaN.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Rank(pub f64);

impl Eq for Rank {}

impl Ord for Rank {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        // Adding zero turns -0 into 0.
        (self.0 + 0.0).total_cmp(&(other.0 + 0.0))
    }
}

impl PartialOrd for Rank {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

#[derive(Default)]
pub struct Flaps {
    cycles: VecDeque<Moment>,
    pub reported: bool,
}

impl Flaps {
    pub const CYCLES: usize = 4;
    pub const WINDOW: Span = Span::from_secs(120);

    /// Counts a cycle. If it is the one to report, gives the time that the last few took.
    pub fn cycle(&mut self, now: Moment) -> Option<Span> {
        if self.cycles.len() == Self::CYCLES {
            self.cycles.pop_front();
        }
        self.cycles.push_back(now);
        let took = now - *self.cycles.front()?;
        let is_fast = self.cycles.len() == Self::CYCLES && took <= Self::WINDOW;
        (is_fast && !std::mem::replace(&mut self.reported, true)).then_some(took)
    }
}

/// The terms of a retirement.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Terms {
    pub cause: Cause,
    pub after: Span,
    pub with_grace: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Retirement {
    None,
    /// With the time of the last change to the terms, under the present rules.
    Ordered(Terms, Option<Moment>),
    /// The job is retiring on terms that this scheduler did not give, or has since withdrawn.
    Found(Cause),
}

pub struct Run {
    pub slot: u32,
    /// As last reported, with our own orders since then taken as carried out.
    pub status: Status,
    as_of: Moment,
    began: Moment,
    /// Whether the driver has reported on it, and so can deliver an order.
    pub is_reachable: bool,
    state: Timed<&'static str>,
    activity: Timed<Activity>,
    pub cpu_busy: Timed<bool>,
    pub grace: Span,
    readings: JobReadings,
    read_at: Moment,
    cpus_usage: Option<f64>,
    /// `PREEMPT` fired, which cannot be taken back.
    pub evicted: Option<(Cause, String)>,
    /// The waiting job that its room is for.
    pub displaced_by: Option<JobId>,
    pub retirement: Retirement,
    /// Why this scheduler has it suspended.
    pub suspension: Option<String>,
    /// Its own expressions are slow, so it is looked at after the others.
    pub is_costly: bool,
}

impl Run {
    /// `CpusUsage` forgets with this time constant.
    const USAGE_DAMPING_S: f64 = 10.0;

    pub fn new(slot: u32, grace: Span, cpu_busy: Timed<bool>, began: Moment) -> Self {
        Self {
            slot,
            status: Status {
                phase: Phase::Starting,
                suspended_by_policy: false,
                suspended_by_others: false,
                cause: None,
                stuck: false,
                running_time: Span::ZERO,
                suspended_time: Span::ZERO,
            },
            as_of: began,
            began,
            is_reachable: false,
            state: Timed::new("Claimed", began),
            activity: Timed::new(Activity::Busy, began),
            cpu_busy,
            grace,
            readings: JobReadings::default(),
            read_at: began,
            cpus_usage: None,
            evicted: None,
            displaced_by: None,
            retirement: Retirement::None,
            suspension: None,
            is_costly: false,
        }
    }

    pub fn began(&self) -> Moment {
        self.began
    }

    /// For a job that was continued before we knew it.
    pub fn entered_activity(&mut self, at: Moment) {
        self.activity.since = at;
    }

    pub fn running_time(&self, now: Moment) -> Span {
        self.status.running_time
            + if self.status.is_suspended() { Span::ZERO } else { now - self.as_of }
    }

    /// Takes in a report. If the activity is a new one, it was `entered` then.
    pub fn report(&mut self, status: Status, now: Moment, entered: Moment) {
        let age = status.running_time + status.suspended_time;
        (self.status, self.as_of) = (status, now);
        self.began = Moment(now.0.saturating_sub(age.micros()));
        self.is_reachable = true;
        self.retirement = match (status.phase, status.cause, self.retirement) {
            (Phase::Starting | Phase::Running, ..) => Retirement::None,
            (Phase::Retiring, Some(cause), Retirement::None) => Retirement::Found(cause),
            (.., known) => known,
        };
        if let Some(cause @ (Cause::Policy | Cause::Hold)) = status.cause {
            let reason = || "PREEMPT: it was true before the agent restarted".into();
            self.evicted.get_or_insert_with(|| (cause, reason()));
        }
        self.settle(entered);
    }

    /// Takes an order as carried out.
    pub fn assume(&mut self, now: Moment, change: impl FnOnce(&mut Status)) {
        (self.status.running_time, self.as_of) = (self.running_time(now), now);
        change(&mut self.status);
        self.settle(now);
    }

    fn settle(&mut self, now: Moment) {
        let held = self.status.is_suspended();
        self.activity
            .set(if held { Activity::Suspended } else { self.activity_when_thawed() }, now);
        self.state.set(if self.status.is_stopping() { "Preempting" } else { "Claimed" }, now);
    }

    fn activity_when_thawed(&self) -> Activity {
        match self.status.phase {
            Phase::Pending | Phase::Starting | Phase::Running => Activity::Busy,
            Phase::Retiring => Activity::Retiring,
            Phase::Vacating => Activity::Vacating,
            Phase::Killing | Phase::Finished => Activity::Killing,
        }
    }

    pub fn read(&mut self, readings: JobReadings, now: Moment) {
        let cpu = |it: JobReadings| Some(it.cpu_user_s? + it.cpu_system_s.unwrap_or(0.0));
        let (before, since) = cpu(self.readings).map_or((0.0, self.began), |it| (it, self.read_at));
        let elapsed = (now - since).seconds();
        if let Some(used) = cpu(readings).filter(|_| elapsed > 0.0) {
            let (rate, usage) =
                ((used - before).max(0.0) / elapsed, self.cpus_usage.unwrap_or(0.0));
            let kept = (-elapsed / Self::USAGE_DAMPING_S).exp();
            self.cpus_usage = Some(usage * kept + rate * (1.0 - kept));
        }
        (self.readings, self.read_at) = (readings, now);
    }

    pub fn slot(&self, room: Resources, rank: Rank, now: Moment) -> Slot {
        Slot {
            number: self.slot,
            room,
            state: self.state,
            activity: self.activity,
            cpu_busy: self.cpu_busy,
            tenancy: Some(Tenancy {
                began: self.began,
                running_time: self.running_time(now),
                rank: rank.0,
                readings: self.readings,
                cpus_usage: self.cpus_usage,
            }),
        }
    }

    /// The activity that the job would have if it were continued now.
    pub fn resumed(&self, now: Moment) -> Timed<Activity> {
        let mut activity = self.activity;
        activity.set(self.activity_when_thawed(), now);
        activity
    }
}
