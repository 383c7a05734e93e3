//! The machine ad and the job ad of one slot. Attributes are worked out as they are read.

use std::cell::Cell;

use super::attributes::{JobAttribute, MachineAttribute};
use super::facts::whole_seconds;
use super::rules::{Binding, Rulebook};
use super::{Job, JobReadings, Now, Policy, Readings};
use crate::htcondor::classad::{Context, Found, Name, Scope, Value};
use crate::job::{JobId, Moment, Resources, Size, Span};

/// What all slots share.
pub struct Node {
    pub policy: Policy,
    pub book: Rulebook,
    pub readings: Readings,
    pub draining: bool,
    /// The highest slot in use, which takes all the foreign load that is left.
    pub last_slot: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Activity {
    Idle,
    Busy,
    Suspended,
    Retiring,
    Vacating,
    Killing,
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

/// A slot at one instant, real or supposed.
#[derive(Debug, Clone, Copy)]
pub struct Slot {
    pub number: u32,
    pub room: Resources,
    pub state: Timed<&'static str>,
    pub activity: Timed<Activity>,
    pub cpu_busy: Timed<bool>,
    pub tenancy: Option<Tenancy>,
}

/// What a slot knows of the job in it.
#[derive(Debug, Clone, Copy, Default)]
pub struct Tenancy {
    pub began: Moment,
    pub running_time: Span,
    pub rank: f64,
    pub readings: JobReadings,
    pub cpus_usage: Option<f64>,
}

pub struct MachineAd<'a> {
    pub node: &'a Node,
    pub slot: Slot,
    job: Option<&'a Job>,
    now: Now,
}

pub struct JobAd<'a> {
    job: Option<&'a Job>,
    slot: Slot,
    now: Now,
    was_read: Cell<bool>,
}

pub struct View<'a> {
    pub machine: MachineAd<'a>,
    job: JobAd<'a>,
}

impl<'a> View<'a> {
    pub fn new(node: &'a Node, slot: Slot, job: Option<&'a Job>, now: Now) -> Self {
        Self {
            machine: MachineAd { node, slot, job, now },
            job: JobAd { job, slot, now, was_read: Cell::new(false) },
        }
    }

    pub fn context(&self) -> Context<'_> {
        let now = self.machine.now;
        let seed = self.job().map_or(0, |job| number(job.id).cast_unsigned());
        Context {
            my: &self.machine,
            target: &self.job,
            now: now.unix,
            utc_offset: now.utc_offset,
            seed,
        }
    }

    pub fn job(&self) -> Option<&'a Job> {
        self.job.job
    }

    /// If not, what was evaluated so far comes to the same for any job.
    pub fn job_was_read(&self) -> bool {
        self.job.was_read.get()
    }
}

fn number(id: JobId) -> i64 {
    let (JobId::Agent(number) | JobId::Run(number)) = id;
    number.cast_signed()
}

/// To two places, so that a reason shows the very value that was compared.
fn measured(value: Option<f64>) -> Value {
    value.map(|value| (value * 100.0).round() / 100.0).into()
}

fn cpus(room: Resources) -> Value {
    match room.millicpus % 1000 {
        0 => (room.millicpus / 1000).cast_signed().into(),
        _ => room.cpus().into(),
    }
}

fn mib(size: Size) -> Value {
    size.mib().cast_signed().into()
}

impl MachineAd<'_> {
    /// A reading, unless `node set` gave a number for it.
    fn total(&self, name: &Name, sensed: Option<f64>) -> Option<f64> {
        let set = self.node.book.rule(name).and_then(|rule| rule.expr.literal()?.number());
        set.or(sensed)
    }

    fn own_load(&self) -> Option<f64> {
        let own = self.slot.tenancy.and_then(|tenancy| tenancy.readings.load);
        self.node.readings.total_load.map(|_| (own.unwrap_or(0.0) * 100.0).round() / 100.0)
    }

    /// Each slot in turn takes up to 1 of the load that is not the jobs', and the last the rest.
    fn foreign_load(&self) -> Option<f64> {
        thread_local! {
            static TOTALS: [Name; 2] = ["TotalLoadAvg".into(), "TotalCondorLoadAvg".into()];
        }
        let readings = &self.node.readings;
        let foreign = TOTALS.with(|[all, jobs]| {
            let jobs = self.total(jobs, readings.jobs_load).unwrap_or(0.0);
            Some(self.total(all, readings.total_load)? - jobs)
        })?;
        let left = (foreign - f64::from(self.slot.number - 1)).max(0.0);
        Some(if self.slot.number < self.node.last_slot { left.min(1.0) } else { left })
    }

    fn supply(&self, attribute: MachineAttribute) -> Value {
        use MachineAttribute::*;
        let (slot, now, readings) = (&self.slot, self.now, &self.node.readings);
        let (host, capacity) = (&self.node.policy.host, self.node.policy.settings.capacity);
        let above_zero = |span: Option<Span>| span.map(whole_seconds).filter(|it| *it > 0).into();
        match attribute {
            Machine => host.name.as_str().into(),
            OpSys => "LINUX".into(),
            Arch => crate::htcondor::config::architecture().into(),
            TotalCpus => cpus(capacity),
            TotalMemory => mib(capacity.memory),
            DetectedCpus => i64::from(host.cpus).into(),
            DetectedMemory => (host.memory.0 >> 20).cast_signed().into(),
            Draining => self.node.draining.into(),
            State => slot.state.value.into(),
            Activity => slot.activity.value.word().into(),
            EnteredCurrentState => now.unix_of(slot.state.since).into(),
            EnteredCurrentActivity => now.unix_of(slot.activity.since).into(),
            JobStart => slot.tenancy.map(|it| now.unix_of(it.began)).into(),
            RemoteOwner => slot.tenancy.and(self.job).map(|job| job.owner.name.as_str()).into(),
            CurrentRank => slot.tenancy.map_or(0.0, |it| it.rank).into(),
            SlotID => i64::from(slot.number).into(),
            Cpus => cpus(slot.room),
            Memory => mib(slot.room.memory),
            TotalJobRunTime => above_zero(slot.tenancy.map(|it| it.running_time)),
            TotalJobSuspendTime => {
                above_zero(slot.tenancy.map(|it| now.moment - it.began - it.running_time))
            }
            CurrentTime => now.unix.into(),
            ClockMin => (now.local().rem_euclid(86_400) / 60).into(),
            // 1 January 1970 was a Thursday.
            ClockDay => (now.local().div_euclid(86_400) + 4).rem_euclid(7).into(),
            KeyboardIdle => readings.keyboard_idle.map(whole_seconds).into(),
            ConsoleIdle => readings.console_idle.map(whole_seconds).into(),
            LoadAvg => measured(self.foreign_load().map(|it| it + self.own_load().unwrap_or(0.0))),
            CondorLoadAvg => self.own_load().unwrap_or(0.0).into(),
            TotalLoadAvg => measured(readings.total_load),
            TotalCondorLoadAvg => measured(readings.jobs_load.or(Some(0.0))),
            CpuBusyValue => i64::from(slot.cpu_busy.value).into(),
            CpuIsBusy => slot.cpu_busy.value.into(),
            CpuBusyTime => now.unix_of(slot.cpu_busy.since).into(),
            CpuPressure => measured(readings.cpu_pressure),
            MemoryPressure => measured(readings.memory_pressure),
            IoPressure => measured(readings.io_pressure),
            CpusUsage => measured(slot.tenancy.and_then(|it| it.cpus_usage)),
        }
    }
}

impl Activity {
    fn word(self) -> &'static str {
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

impl Scope for MachineAd<'_> {
    fn find(&self, name: &Name) -> Option<Found<'_>> {
        Some(match self.node.book.binding(name)? {
            Binding::Rule(rule) => Found::Expr(&rule.expr),
            Binding::Default(knob) => Found::Value(knob.default()),
            Binding::Supplied(attribute) => Found::Value(self.supply(*attribute)),
        })
    }

    fn names(&self) -> Vec<Name> {
        self.node.book.all_names().cloned().collect()
    }
}

impl JobAd<'_> {
    fn supply(&self, job: &Job, attribute: JobAttribute) -> Value {
        use JobAttribute::*;
        let tenancy = self.slot.tenancy;
        let readings = tenancy.map(|it| it.readings).unwrap_or_default();
        let (status, state) = match self.slot.activity.value {
            Activity::Idle => (1, "Idle"),
            Activity::Suspended => (7, "Suspended"),
            _ => (2, "Running"),
        };
        match attribute {
            Owner | User => job.owner.name.as_str().into(),
            ClusterId => number(job.id).into(),
            ProcId => i64::from(job.spec.process.unwrap_or(0)).into(),
            Cmd => job.spec.command.first().map(ToString::to_string).as_deref().into(),
            JobUniverse => 5.into(),
            QDate => job.submitted.into(),
            RequestCpus => cpus(job.request()),
            RequestMemory => job.spec.memory_requested().map(mib).into(),
            NumJobStarts => (i64::from(job.attempt) - i64::from(tenancy.is_none())).into(),
            JobStatus => status.into(),
            JobState => state.into(),
            JobCurrentStartDate => tenancy.map(|it| self.now.unix_of(it.began)).into(),
            MemoryUsage => readings.memory.map(mib).into(),
            ResidentSetSize | ImageSize => {
                readings.memory.map(|size| size.0.div_ceil(1024).cast_signed()).into()
            }
            CpusUsage => measured(tenancy.and_then(|it| it.cpus_usage)),
            RemoteUserCpu => measured(readings.cpu_user_s),
            RemoteSysCpu => measured(readings.cpu_system_s),
        }
    }
}

impl Scope for JobAd<'_> {
    fn find(&self, name: &Name) -> Option<Found<'_>> {
        self.was_read.set(true);
        let job = self.job?;
        match JobAttribute::named(name) {
            Some(attribute) => Some(Found::Value(self.supply(job, attribute))),
            None => job.attributes.find(name),
        }
    }

    fn names(&self) -> Vec<Name> {
        self.was_read.set(true);
        let supplied = JobAttribute::ALL.iter().map(|attribute| attribute.name().into());
        self.job.map(|job| supplied.chain(job.attributes.names()).collect()).unwrap_or_default()
    }
}
