//! What values some attributes can have.

/// The attributes that have only these values. First come those of a job that runs or is suspended,
/// and last two that only HTCondor gives.
pub const ENUMERATED: [(&str, &[&str]); 3] = [
    ("State", &["Claimed", "Preempting", "Unclaimed", "Owner", "Drained", "Matched", "Backfill"]),
    ("Activity", &["Suspended", "Busy", "Retiring", "Vacating", "Killing", "Idle", "Benchmarking"]),
    ("JobState", &["Suspended", "Running", "Idle", "Exited", "Checkpointed"]),
];

/// The attributes that are Unix times.
pub const TIMESTAMPS: [&str; 6] = [
    "EnteredCurrentState",
    "EnteredCurrentActivity",
    "JobStart",
    "CpuBusyTime",
    "QDate",
    "JobCurrentStartDate",
];
