//! What values some attributes can have.

/// An attribute that has only some words as its values.
pub struct Enumerated {
    pub name: &'static str,
    /// Those of a job that has started, and is not being stopped.
    pub of_running_job: &'static [&'static str],
    pub others: &'static [&'static str],
    /// A policy that was written for HTCondor may test for these. jobpen never gives them.
    pub only_in_htcondor: &'static [&'static str],
}

pub const ENUMERATED: [Enumerated; 3] = [
    Enumerated {
        name: "State",
        of_running_job: &["Claimed"],
        others: &["Preempting", "Unclaimed", "Owner", "Drained"],
        only_in_htcondor: &["Matched", "Backfill"],
    },
    Enumerated {
        name: "Activity",
        of_running_job: &["Suspended", "Busy"],
        others: &["Retiring", "Vacating", "Killing", "Idle"],
        only_in_htcondor: &["Benchmarking"],
    },
    Enumerated {
        name: "JobState",
        of_running_job: &["Suspended", "Running"],
        others: &["Idle"],
        only_in_htcondor: &["Exited", "Checkpointed"],
    },
];

/// The attributes that are Unix times.
pub const TIMESTAMPS: [&str; 8] = [
    "EnteredCurrentState",
    "EnteredCurrentActivity",
    "JobStart",
    "CpuBusyTime",
    "QDate",
    "JobStartDate",
    "EnteredCurrentStatus",
    "JobCurrentStartDate",
];
