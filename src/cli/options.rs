//! The options that `run`, `submit` and `agent` share.

use std::path::PathBuf;

use crate::job::{
    CpuList, Cpus, Invalid, JobName, JobSpec, Ladder, Limits, OnMainExit, OnMemoryHigh, OsText,
    SignalTo, Size, Span, StopSignal, plain,
};
use crate::linux::dirs;
use crate::linux::placement::Choice;
use crate::policy;

const STOPPING: &str = "Stopping";
const LIMITS: &str = "Limits";
const AGENT: &str = "Admission and policy";

#[derive(clap::Args)]
pub struct JobOptions {
    /// A name that job commands take in place of the id
    #[arg(long)]
    name: Option<JobName>,
    /// Run as this user (for root)
    #[arg(long)]
    user: Option<String>,
    /// Give the job a TMPDIR of its own, removed with it
    #[arg(long)]
    private_tmp: bool,
    /// Fail the job if any of its processes crashes
    #[arg(long)]
    fail_on_crash: bool,

    /// The signal that asks the job to stop [default: TERM]
    #[arg(long, value_name = "SIG", help_heading = STOPPING, allow_negative_numbers = true)]
    signal: Option<StopSignal>,
    /// How long the job has after that signal [default: 30s]
    #[arg(long, value_name = "TIME", help_heading = STOPPING, allow_hyphen_values = true)]
    grace: Option<Span>,
    /// Several signals, each with its time: USR1:60s,TERM:30s
    #[arg(long, value_name = "STEPS", help_heading = STOPPING)]
    ladder: Option<Ladder>,
    /// Which processes get those signals
    #[arg(long, value_name = "WHO", value_enum, default_value_t, help_heading = STOPPING)]
    signal_to: SignalTo,
    /// What becomes of processes that outlive the main one
    #[arg(long, value_name = "WHAT", value_enum, default_value_t, help_heading = STOPPING)]
    on_main_exit: OnMainExit,

    /// Vacate the job after this much running time
    #[arg(long, value_name = "TIME", help_heading = LIMITS, allow_hyphen_values = true)]
    time_limit: Option<Span>,
    /// Vacate the job after this much CPU time, of all its processes together
    #[arg(long, value_name = "TIME", help_heading = LIMITS, allow_hyphen_values = true)]
    cpu_time: Option<Span>,
    /// The most memory, such as 512M or 2G; past it the job is killed
    #[arg(long, value_name = "SIZE", help_heading = LIMITS)]
    memory: Option<Size>,
    /// The memory past which the job is slowed down
    #[arg(long, value_name = "SIZE", help_heading = LIMITS)]
    memory_high: Option<Size>,
    /// What crossing --memory-high does
    #[arg(long, value_name = "WHAT", value_enum, default_value_t, help_heading = LIMITS)]
    on_memory_high: OnMemoryHigh,
    /// The most swap
    #[arg(long, value_name = "SIZE", help_heading = LIMITS)]
    swap: Option<Size>,
    /// The most CPU, in processors, such as 2 or 0.5
    #[arg(long, value_name = "N", help_heading = LIMITS)]
    cpus: Option<Cpus>,
    /// The share of a busy machine, from 1 to 10000; others have 100
    #[arg(long, value_name = "N", help_heading = LIMITS)]
    cpu_weight: Option<u32>,
    /// The processors to run on, such as 0-3,8
    #[arg(long, value_name = "LIST", help_heading = LIMITS)]
    cpuset: Option<CpuList>,
    /// The most processes and threads
    #[arg(long, value_name = "N", help_heading = LIMITS)]
    pids: Option<u32>,

    /// CPUs for the agent to set aside; also the job's weight [default: 1]
    #[arg(long, value_name = "N", help_heading = AGENT)]
    request_cpus: Option<Cpus>,
    /// Memory for the agent to set aside; also the job's limit [default: --memory]
    #[arg(long, value_name = "SIZE", help_heading = AGENT)]
    request_memory: Option<Size>,
    /// Have the agent queue the job again after policy, preemption or shutdown stops it
    #[arg(long, help_heading = AGENT)]
    requeue: bool,
    /// A job attribute for policy
    #[arg(long, value_name = "NAME=EXPR", help_heading = AGENT, value_parser = assignment)]
    attr: Vec<(String, String)>,
}

/// Splits `NAME=EXPR`, and checks the expression.
pub fn assignment(text: &str) -> Result<(String, String), String> {
    let Some((name, expression)) = text.split_once('=') else {
        return Err(format!("'{}' is not NAME=EXPR, such as Urgent=true", plain(text)));
    };
    policy::parse_attribute(name, expression).map_err(|invalid| invalid.0)?;
    Ok((name.trim().to_owned(), expression.to_owned()))
}

impl JobOptions {
    pub fn spec(self, command: Vec<std::ffi::OsString>) -> Result<JobSpec, Invalid> {
        let Self { memory, memory_high, swap, cpus, cpu_weight, cpuset, pids, .. } = self;
        let spec = JobSpec {
            command: command.into_iter().map(OsText::from).collect(),
            name: self.name,
            signal: self.signal,
            grace: self.grace,
            ladder: self.ladder,
            signal_to: self.signal_to,
            on_main_exit: self.on_main_exit,
            time_limit: self.time_limit,
            cpu_time: self.cpu_time,
            limits: Limits { memory, memory_high, swap, cpus, cpu_weight, cpuset, pids },
            on_memory_high: self.on_memory_high,
            request_cpus: self.request_cpus,
            request_memory: self.request_memory,
            requeue: self.requeue,
            attrs: self.attr.into_iter().collect(),
            user: self.user,
            private_tmp: self.private_tmp,
            fail_on_crash: self.fail_on_crash,
            ..JobSpec::default()
        };
        spec.check().map(|()| spec)
    }
}

#[derive(clap::Args)]
pub struct PlacementOptions {
    /// Where a job's cgroup goes: in a systemd scope, or beneath our own
    #[arg(long, value_name = "WHERE", value_enum, default_value_t, help_heading = "Placement")]
    pub placement: Choice,
    /// Put jobs beneath this cgroup v2 directory [env: JOBPEN_CGROUP_PARENT]
    #[arg(long, value_name = "DIR", help_heading = "Placement")]
    cgroup_parent: Option<PathBuf>,
}

impl PlacementOptions {
    /// An option outranks the environment.
    pub fn parent(&self) -> Option<PathBuf> {
        let from_env =
            || dirs::from_env("JOBPEN_CGROUP_PARENT").filter(|_| self.placement != Choice::Scope);
        self.cgroup_parent.clone().or_else(from_env)
    }
}
