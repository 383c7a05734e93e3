//! The knobs that are fixed values, read once.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use super::declared::DeclaredResources;
use super::disk::DiskSettings;
use super::gpu_survey::SurveySettings;
use super::knob_reader::KnobReader;
use super::user_cap::UserCap;
use super::variables::ThreadVariables;
use super::{execute, hooks, mounts};
use crate::htcondor::config::{Host, quoted};
use crate::job::{
    Amount, CPUS, DISK, Hooks, Limits, MEMORY, PrivateMounts, Resources, Size, Span, StopSignal,
};
use crate::lifecycle::AttemptRules;

/// Which user's job goes next, within a rank.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OrderKind {
    Submission,
    /// The user with the least recent use goes next, and later jobs fill gaps.
    Fair,
}

impl OrderKind {
    const KNOB: &str = "JOBPEN_QUEUE_ORDER";

    fn word(self) -> &'static str {
        match self {
            Self::Submission => "submission",
            Self::Fair => "fair",
        }
    }

    fn read(reader: &mut KnobReader) -> Self {
        let Some(text) = reader.words(Self::KNOB).map(|words| words.join(" ")) else {
            return Self::Submission;
        };
        let is_meant = |kind: &Self| kind.word().eq_ignore_ascii_case(text.trim_matches('"'));
        [Self::Submission, Self::Fair].into_iter().find(is_meant).unwrap_or_else(|| {
            let why = format!("{} is not submission or fair", quoted(&text));
            reader.refuse("bad-value", Self::KNOB, why);
            Self::Submission
        })
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Settings {
    /// What the node has for jobs, of every resource that it knows.
    pub capacity: Resources,
    /// Their amounts in `capacity` are 0 until a scheduler has the settings.
    pub declared: DeclaredResources,
    pub gpu_survey: SurveySettings,
    pub reserved_memory: Size,
    /// Where scratch directories go.
    pub execute: PathBuf,
    pub disk: DiskSettings,
    pub thread_variables: ThreadVariables,
    pub file_system_domain: String,
    pub uid_domain: String,
    pub mounts: PrivateMounts,
    /// Whether jobs get the directories of `mounts`, which takes root.
    pub mounts_under_scratch: bool,
    pub killing_timeout: Span,
    /// How long a hook or a probe may run.
    pub hook_timeout: Span,
    pub hooks: Option<Hooks>,
    pub polling_interval: Span,
    pub shutdown_graceful_timeout: Span,
    pub shutdown_fast_timeout: Span,
    pub vacate_within_retirement: bool,
    /// Whether a job with a memory limit and no `--swap` is kept out of swap.
    pub disable_swap_for_job: bool,
    pub kill_signal: StopSignal,
    /// Names, as written. `None` if the knob is not set.
    pub submit_users: Option<Vec<String>>,
    pub submit_groups: Option<Vec<String>>,
    /// The uids that count as users, though the name service does not know them.
    pub users_without_account: Vec<RangeInclusive<u32>>,
    pub queue_order: OrderKind,
    /// The time in which a user's recent use halves.
    pub priority_half_life: Span,
    pub user_cap: UserCap,
    pub max_pending_per_user: usize,
    /// Unfinished jobs, of all users.
    pub max_jobs: usize,
    /// What unfinished jobs may hold in the agent's memory and history.
    pub max_queue_size_per_user: Size,
    pub max_queue_size: Size,
    pub max_connections_per_user: usize,
    pub max_connections: usize,
    pub history_days: u32,
    pub history_jobs: u32,
    /// `None` unless it is configured, as the default gives way to what an earlier release kept.
    pub history_size: Option<Size>,
    /// A job's process limit by default, and the most that it may ask for.
    pub job_pids: u32,
    /// The load from outside the jobs at which `CpuBusyValue` is 1.
    pub high_load: f64,
}

impl Settings {
    /// Room for the default number of jobs, with their events and samples.
    pub const DEFAULT_HISTORY_SIZE: Size = Size::from_mib(8 << 10);

    pub const KNOBS: [&str; 46] = [
        "NUM_CPUS",
        "MEMORY",
        "RESERVED_MEMORY",
        DeclaredResources::NAMES_KNOB,
        DeclaredResources::MANAGE_GPUS_KNOB,
        DeclaredResources::JOBS_PER_GPU_KNOB,
        SurveySettings::LIBRARY_KNOB,
        SurveySettings::INTERVAL_KNOB,
        SurveySettings::TIMEOUT_KNOB,
        execute::KNOB,
        DiskSettings::FIXED_KNOB,
        DiskSettings::RESERVED_KNOB,
        ThreadVariables::KNOB,
        "FILESYSTEM_DOMAIN",
        "UID_DOMAIN",
        mounts::UNDER_SCRATCH,
        mounts::DEV_SHM,
        "KILLING_TIMEOUT",
        "POLLING_INTERVAL",
        "SHUTDOWN_GRACEFUL_TIMEOUT",
        "SHUTDOWN_FAST_TIMEOUT",
        "STARTD_ATTRS",
        "STARTD_EXPRS",
        "DISABLE_SWAP_FOR_JOB",
        "JOBPEN_VACATE_WITHIN_RETIREMENT",
        "JOBPEN_KILL_SIG",
        "JOBPEN_SUBMIT_USERS",
        "JOBPEN_SUBMIT_GROUPS",
        "JOBPEN_USERS_WITHOUT_ACCOUNT",
        OrderKind::KNOB,
        "PRIORITY_HALFLIFE",
        UserCap::KNOB,
        "JOBPEN_MAX_PENDING_PER_USER",
        "JOBPEN_MAX_JOBS",
        "JOBPEN_MAX_QUEUE_SIZE_PER_USER",
        "JOBPEN_MAX_QUEUE_SIZE",
        "JOBPEN_MAX_CONNECTIONS_PER_USER",
        "JOBPEN_MAX_CONNECTIONS",
        "JOBPEN_HISTORY_DAYS",
        "JOBPEN_HISTORY_JOBS",
        "JOBPEN_HISTORY_SIZE",
        "JOBPEN_JOB_PIDS",
        "JOBPEN_HOOK_TIMEOUT",
        hooks::PROLOG,
        hooks::EPILOG,
        hooks::WRAPPER,
    ];

    /// Those of [`Self::KNOBS`] whose values are text, not expressions.
    pub const TEXT_KNOBS: [&str; 16] = [
        DeclaredResources::NAMES_KNOB,
        SurveySettings::LIBRARY_KNOB,
        execute::KNOB,
        ThreadVariables::KNOB,
        "FILESYSTEM_DOMAIN",
        "UID_DOMAIN",
        "STARTD_ATTRS",
        "STARTD_EXPRS",
        "JOBPEN_KILL_SIG",
        "JOBPEN_SUBMIT_USERS",
        "JOBPEN_SUBMIT_GROUPS",
        "JOBPEN_USERS_WITHOUT_ACCOUNT",
        OrderKind::KNOB,
        hooks::PROLOG,
        hooks::EPILOG,
        hooks::WRAPPER,
    ];

    pub fn read(reader: &mut KnobReader, host: &Host) -> Self {
        let memory = reader.size("MEMORY", Size::from_mib(1)..=Size::MAX);
        let memory = memory.unwrap_or(Size::from_mib(host.memory.0 >> 20));
        let spare = Size(memory.0.saturating_sub(1 << 20));
        let reserved_memory = reader.size("RESERVED_MEMORY", Size(0)..=spare).unwrap_or_default();
        let cpus = reader.number("NUM_CPUS", 0.0..=1e6).unwrap_or(host.cpus.into());
        let disk = DiskSettings::read(reader);
        let [file_system_domain, uid_domain] = ["FILESYSTEM_DOMAIN", "UID_DOMAIN"].map(|knob| {
            let text = reader.leniently(|reader| reader.text(knob));
            text.map_or(host.name.clone(), |text| text.as_str().trim().trim_matches('"').into())
        });
        let capacity = Resources::from_iter([
            (&*DISK, disk.fixed().unwrap_or_default().into()),
            (&*CPUS, Amount::from_count(cpus)),
            (&*MEMORY, Size(memory.0 - reserved_memory.0).into()),
        ]);
        let declared = DeclaredResources::read(reader);
        let unknown_yet = declared.iter().map(|resource| (&resource.name, Amount::ZERO));
        let capacity = Resources::from_iter(capacity.iter().chain(unknown_yet));
        let pending = reader.count("JOBPEN_MAX_PENDING_PER_USER", 1, 10_000);
        let connections = reader.count("JOBPEN_MAX_CONNECTIONS_PER_USER", 1, 256);
        let any_size = Size::from_mib(1)..=Size::MAX;
        let queue_size = reader.size("JOBPEN_MAX_QUEUE_SIZE_PER_USER", any_size.clone());
        let queue_size = queue_size.unwrap_or(Size::from_mib(256));
        // By default, no one user can reach a limit of the node.
        let for_node = |per_user: u32, least: u32| per_user.saturating_mul(4).max(least);
        let long = Span::ZERO..=Span::MAX;
        let brief = Span::from_millis(10)..=Span::from_secs(86_400);
        let not_zero = Span::from_millis(10)..=Span::MAX;
        let user_cap = UserCap::read(reader, &capacity);
        let mounts = mounts::read(reader, host);
        let hook_timeout =
            reader.time("JOBPEN_HOOK_TIMEOUT", &brief).unwrap_or(Span::from_secs(60));
        let hooks = hooks::read(reader, hook_timeout);
        let half_life = reader.leniently(|reader| reader.time("PRIORITY_HALFLIFE", &not_zero));
        let mut time = |knob, range, default| reader.time(knob, range).unwrap_or(default);
        Self {
            capacity,
            declared,
            reserved_memory,
            killing_timeout: time("KILLING_TIMEOUT", &brief, AttemptRules::DEFAULT_KILLING_TIMEOUT),
            hook_timeout,
            hooks,
            polling_interval: time("POLLING_INTERVAL", &brief, Span::from_secs(1)),
            shutdown_graceful_timeout: time(
                "SHUTDOWN_GRACEFUL_TIMEOUT",
                &long,
                Span::from_secs(1800),
            ),
            shutdown_fast_timeout: time("SHUTDOWN_FAST_TIMEOUT", &long, Span::from_secs(300)),
            gpu_survey: SurveySettings::read(reader),
            priority_half_life: half_life.unwrap_or(Span::from_secs(86_400)),
            execute: execute::read(reader, host),
            disk,
            thread_variables: ThreadVariables::read(reader),
            file_system_domain,
            uid_domain,
            mounts_under_scratch: host.is_root && !mounts.directories.is_empty(),
            mounts,
            queue_order: OrderKind::read(reader),
            user_cap,
            vacate_within_retirement: reader.switch("JOBPEN_VACATE_WITHIN_RETIREMENT", false),
            disable_swap_for_job: reader.leniently(|it| it.switch("DISABLE_SWAP_FOR_JOB", true)),
            kill_signal: reader.signal("JOBPEN_KILL_SIG").unwrap_or(StopSignal::TERM),
            submit_users: reader.words("JOBPEN_SUBMIT_USERS"),
            submit_groups: reader.words("JOBPEN_SUBMIT_GROUPS"),
            users_without_account: reader.uids("JOBPEN_USERS_WITHOUT_ACCOUNT"),
            max_pending_per_user: pending as usize,
            max_jobs: reader.count("JOBPEN_MAX_JOBS", 1, for_node(pending, 100_000)) as usize,
            max_queue_size_per_user: queue_size,
            max_queue_size: (reader.size("JOBPEN_MAX_QUEUE_SIZE", any_size.clone()))
                .unwrap_or(Size(queue_size.0.saturating_mul(4))),
            max_connections_per_user: connections as usize,
            max_connections: reader.count("JOBPEN_MAX_CONNECTIONS", 1, for_node(connections, 4096))
                as usize,
            history_days: reader.count("JOBPEN_HISTORY_DAYS", 0, 30),
            history_jobs: reader.count("JOBPEN_HISTORY_JOBS", 0, 1_000_000),
            history_size: reader.size("JOBPEN_HISTORY_SIZE", any_size),
            job_pids: reader.count("JOBPEN_JOB_PIDS", 1, 32_768).min(Limits::MAX_PIDS),
            // A policy may use this name for an expression of its own, so no value is refused.
            high_load: reader.any_number("HighLoad").unwrap_or(0.5),
        }
    }

    /// `space` is what would be free under `EXECUTE` without the running jobs' files. Until it is
    /// given, the node has no disk unless `DISK` is set.
    pub fn set_disk_space(&mut self, space: Size, is_idle: bool) {
        let disk = (&*DISK, self.disk.measure(space, is_idle).into());
        self.capacity = [disk].into_iter().chain(self.capacity.iter()).collect();
    }

    /// The value in force of one of [`Self::KNOBS`], as a file would write it.
    pub fn show(&self, knob: &str) -> Option<String> {
        let seconds = |span: Span| span.seconds().to_string();
        Some(match knob {
            "NUM_CPUS" => self.capacity.cpus().to_string(),
            "MEMORY" => Size(self.capacity.memory().0 + self.reserved_memory.0).mib().to_string(),
            "RESERVED_MEMORY" => self.reserved_memory.mib().to_string(),
            DeclaredResources::MANAGE_GPUS_KNOB => self.declared.manages_gpus.to_string(),
            DeclaredResources::JOBS_PER_GPU_KNOB => self.declared.jobs_per_gpu.to_string(),
            SurveySettings::INTERVAL_KNOB => seconds(self.gpu_survey.interval),
            SurveySettings::TIMEOUT_KNOB => seconds(self.gpu_survey.timeout),
            execute::KNOB => self.execute.display().to_string(),
            DiskSettings::FIXED_KNOB => self.disk.fixed()?.kib().to_string(),
            DiskSettings::RESERVED_KNOB => self.disk.reserved.mib().to_string(),
            mounts::DEV_SHM => self.mounts.dev_shm.to_string(),
            "KILLING_TIMEOUT" => seconds(self.killing_timeout),
            "JOBPEN_HOOK_TIMEOUT" => seconds(self.hook_timeout),
            "POLLING_INTERVAL" => seconds(self.polling_interval),
            "SHUTDOWN_GRACEFUL_TIMEOUT" => seconds(self.shutdown_graceful_timeout),
            "SHUTDOWN_FAST_TIMEOUT" => seconds(self.shutdown_fast_timeout),
            "JOBPEN_VACATE_WITHIN_RETIREMENT" => self.vacate_within_retirement.to_string(),
            "DISABLE_SWAP_FOR_JOB" => self.disable_swap_for_job.to_string(),
            "JOBPEN_KILL_SIG" => self.kill_signal.to_string(),
            OrderKind::KNOB => self.queue_order.word().into(),
            "PRIORITY_HALFLIFE" => seconds(self.priority_half_life),
            "JOBPEN_MAX_PENDING_PER_USER" => self.max_pending_per_user.to_string(),
            "JOBPEN_MAX_JOBS" => self.max_jobs.to_string(),
            "JOBPEN_MAX_QUEUE_SIZE_PER_USER" => self.max_queue_size_per_user.mib().to_string(),
            "JOBPEN_MAX_QUEUE_SIZE" => self.max_queue_size.mib().to_string(),
            "JOBPEN_MAX_CONNECTIONS" => self.max_connections.to_string(),
            "JOBPEN_MAX_CONNECTIONS_PER_USER" => self.max_connections_per_user.to_string(),
            "JOBPEN_HISTORY_DAYS" => self.history_days.to_string(),
            "JOBPEN_HISTORY_JOBS" => self.history_jobs.to_string(),
            "JOBPEN_HISTORY_SIZE" => {
                self.history_size.unwrap_or(Self::DEFAULT_HISTORY_SIZE).mib().to_string()
            }
            "JOBPEN_JOB_PIDS" => self.job_pids.to_string(),
            _ => return None,
        })
    }
}
