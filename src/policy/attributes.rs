//! The attributes that jobpen supplies, and what it takes to keep each one current.

use std::ops::BitOr;
use std::sync::LazyLock;

use crate::htcondor::classad::{Expr, Kind, Name, NameMap};

/// A set of things that change without an event, and so must be polled.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Needs(u8);

impl Needs {
    pub const NOTHING: Self = Self(0);
    /// Only a fresh evaluation, as for the time of day.
    pub const CLOCK: Self = Self(1);
    /// `keyboard_idle` and `console_idle`.
    pub const KEYBOARD: Self = Self(2);
    /// `total_load`, `jobs_load` and each job's `load`.
    pub const LOAD: Self = Self(4);
    pub const PRESSURE: Self = Self(8);
    pub const JOB_MEMORY: Self = Self(16);
    pub const JOB_CPU: Self = Self(32);
    pub const ALL: Self = Self(127);
    /// The load, and since when each slot's has been high.
    pub const CPU_BUSY: Self = Self(64 | Self::LOAD.0);

    pub fn has(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    /// What `expr` itself reads, leaving out the names that `is_defined` elsewhere.
    pub fn of(expr: &Expr, is_defined: impl Fn(&Name) -> bool) -> Self {
        let mut needs = Self::NOTHING;
        expr.walk(&mut |node| {
            let more = match node.kind() {
                Kind::Attribute(_, name) if !is_defined(name) => {
                    let machine = MachineAttribute::named(name).map(MachineAttribute::needs);
                    let job = JobAttribute::named(name).map(JobAttribute::needs);
                    machine.or(job).unwrap_or_default()
                }
                Kind::Call(_, Some(function), _) => match function.name {
                    "time" | "formatTime" | "random" => Self::CLOCK,
                    "eval" => Self::ALL,
                    _ => Self::NOTHING,
                },
                Kind::Ad(_) => Self::ALL,
                _ => Self::NOTHING,
            };
            needs = needs | more;
        });
        needs
    }
}

impl BitOr for Needs {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

macro_rules! attributes {
    ($set:ident { $($needs:ident: $($name:ident)+;)+ }) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum $set {
            $($($name,)+)+
        }

        impl $set {
            pub const ALL: &[Self] = &[$($(Self::$name,)+)+];

            pub fn name(self) -> &'static str {
                match self {
                    $($(Self::$name => stringify!($name),)+)+
                }
            }

            pub fn named(name: &Name) -> Option<Self> {
                static BY_NAME: LazyLock<NameMap<$set>> =
                    LazyLock::new(|| $set::ALL.iter().map(|it| (it.name().into(), *it)).collect());
                BY_NAME.get(name).copied()
            }

            fn needs(self) -> Needs {
                match self {
                    $($(Self::$name)|+ => Needs::$needs,)+
                }
            }
        }
    };
}

// `SlotID`, `Cpus` and `Memory` change for a waiting job as others come and go.
attributes!(MachineAttribute {
    NOTHING: Machine OpSys Arch TotalCpus TotalMemory DetectedCpus DetectedMemory Draining
        State Activity EnteredCurrentState EnteredCurrentActivity JobStart RemoteOwner CurrentRank;
    CLOCK: SlotID Cpus Memory TotalJobRunTime TotalJobSuspendTime CurrentTime ClockMin ClockDay;
    KEYBOARD: KeyboardIdle ConsoleIdle;
    LOAD: LoadAvg CondorLoadAvg TotalLoadAvg TotalCondorLoadAvg;
    CPU_BUSY: CpuBusyValue CpuBusyTime CpuIsBusy;
    PRESSURE: CpuPressure MemoryPressure IoPressure;
    JOB_CPU: CpusUsage;
});

attributes!(JobAttribute {
    NOTHING: Owner User ClusterId ProcId Cmd JobUniverse QDate RequestCpus RequestMemory
        NumJobStarts JobStatus JobState JobCurrentStartDate;
    JOB_MEMORY: MemoryUsage ResidentSetSize ImageSize;
    JOB_CPU: CpusUsage RemoteUserCpu RemoteSysCpu;
});

/// The name of every attribute that jobpen supplies.
pub fn known_names<'a>() -> impl Iterator<Item = &'a str> {
    let machine = MachineAttribute::ALL.iter().map(|attribute| attribute.name());
    machine.chain(JobAttribute::ALL.iter().map(|attribute| attribute.name()))
}
