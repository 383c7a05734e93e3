//! What `use POLICY : NAME` defines.

use super::syntax::{closing_parenthesis, is_name};
use super::{closest, quoted};
use crate::job::{Invalid, is_separator};

/// Names and values, in order. A value may refer to its own name for the earlier value.
pub type Assignments = Vec<(String, String)>;

const NAMES: [&str; 18] = [
    "Always_Run_Jobs",
    "Desktop",
    "Desktop_Idle",
    "Desktop_Hours",
    "UWCS_Desktop",
    "Limit_Job_Runtimes",
    "Preempt_If",
    "Want_Hold_If",
    "Preempt_If_Runtime_Exceeds",
    "Preempt_If_Memory_Exceeded",
    "Preempt_If_Cpus_Exceeded",
    "Preempt_If_Disk_Exceeded",
    "Hold_If_Runtime_Exceeds",
    "Hold_If_Memory_Exceeded",
    "Hold_If_Cpus_Exceeded",
    "Hold_If_Disk_Exceeded",
    "Startd_Publish_CpusUsage",
    "OnlyRegisteredCheckpointDestinations",
];

const ALWAYS_RUN_JOBS: &[(&str, &str)] = &[
    ("START", "true"),
    ("IS_OWNER", "false"),
    ("WANT_SUSPEND", "false"),
    ("SUSPEND", "false"),
    ("CONTINUE", "true"),
    ("PREEMPT", "false"),
    ("WANT_VACATE", "true"),
    ("KILL", "false"),
    ("MaxJobRetirementTime", "2147483647"),
];

const DESKTOP: &[(&str, &str)] = &[
    ("NodeClaimed", "(State != \"Owner\" && State != \"Unclaimed\")"),
    ("START", "KeyboardIdle > $(StartIdleTime) && ($(CPUIdle) || $(NodeClaimed))"),
    ("IS_OWNER", "START =?= false"),
    ("CpuBusyForLong", "($(CpuBusyTimer) > 2 * $(MINUTE) && $(ActivationTimer) > 90)"),
    ("SUSPEND", "$(KeyboardBusy) || $(CpuBusyForLong)"),
    ("WANT_SUSPEND", "($(IsVanilla) || $(SmallJob) || $(KeyboardNotBusy)) && ($(SUSPEND))"),
    ("CONTINUE", "KeyboardIdle > $(ContinueIdleTime) && $(CPUIdle) && $(ActivityTimer) > 10"),
    ("SuspendedTooLong", "(Activity == \"Suspended\" && $(ActivityTimer) > $(MaxSuspendTime))"),
    ("PREEMPT", "$(SuspendedTooLong) || (SUSPEND && !WANT_SUSPEND)"),
    ("WANT_VACATE", "$(IsVanilla) || $(ActivationTimer) > 10 * $(MINUTE)"),
    ("KILL", "false"),
    ("MaxJobRetirementTime", "0"),
];

/// What the desktops that evict, and never suspend, have in common.
const EVICTING_DESKTOP: &[(&str, &str)] = &[
    ("IS_OWNER", "START =?= false"),
    ("WANT_SUSPEND", "false"),
    ("SUSPEND", "false"),
    ("CONTINUE", "true"),
    ("WANT_VACATE", "true"),
    ("KILL", "false"),
    ("MaxJobRetirementTime", "0"),
];

const DESKTOP_IDLE: &[(&str, &str)] = &[
    ("PreemptKeyboardIdleTime", "60"),
    ("PreemptCpuBusyTime", "120"),
    ("DesktopIdle", "(KeyboardIdle > $(StartIdleTime) && $(CPUIdle))"),
    (
        "DesktopInUse",
        "(KeyboardIdle < $(PreemptKeyboardIdleTime) || $(CpuBusyTimer) > $(PreemptCpuBusyTime))",
    ),
    ("START", "($(DesktopIdle) || $(RunJobsHours:false))"),
    ("PREEMPT", "($(DesktopInUse) && $(NoJobsHours:true))"),
];

const DESKTOP_HOURS: &[(&str, &str)] =
    &[("START", "$(RunJobsHours)"), ("PREEMPT", "$(NoJobsHours)")];

pub fn exists(name: &str) -> bool {
    NAMES.iter().any(|known| known.eq_ignore_ascii_case(name))
}

/// The names and arguments in a list such as `Desktop, Limit_Job_Runtimes(3600)`.
pub fn split(list: &str) -> Result<Vec<(&str, &str)>, Invalid> {
    let (mut all, mut rest) = (Vec::new(), list);
    for _ in 0..MAX_PER_LINE {
        let (name, after) =
            rest.split_at(rest.find(|c| is_separator(c) || c == '(').unwrap_or(rest.len()));
        let (arguments, after) = match after.trim_start().strip_prefix('(') {
            Some(inside) => {
                let end = closing_parenthesis(inside)
                    .ok_or_else(|| Invalid("a ')' is missing after the template".into()))?;
                (inside[..end].trim(), &inside[end + 1..])
            }
            None => ("", after),
        };
        all.push((name, arguments));
        rest = after.trim_start_matches(is_separator);
        if rest.is_empty() {
            return Ok(all);
        }
    }
    Err(Invalid(format!("one line takes at most {MAX_PER_LINE} templates")))
}

fn fixed(assignments: &[(&str, &str)]) -> Assignments {
    assignments.iter().map(|&(name, value)| (name.into(), value.into())).collect()
}

/// From the hours at which a working day begins and ends, and the week's first and last such day.
/// Jobs stop starting half an hour before it, and are evicted ten minutes before it.
pub fn work_hours(arguments: &str) -> Assignments {
    let given = |index| arguments.split(',').nth(index).map(str::trim).filter(|it| !it.is_empty());
    let on_workdays = "ClockDay >= $(WorkweekFirstDay) && ClockDay <= $(WorkweekLastDay)";
    fixed(&[
        ("WorkdayBeginHour", given(0).unwrap_or("8")),
        ("WorkdayEndHour", given(1).unwrap_or("17")),
        ("WorkweekFirstDay", given(2).unwrap_or("1")),
        ("WorkweekLastDay", given(3).unwrap_or("5")),
        ("IsWorkday", &format!("({})", given(2).map_or("true", |_| on_workdays))),
        ("WorkdayBegins", "($(WorkdayBeginHour)) * 60"),
        ("WorkdayEnds", "($(WorkdayEndHour)) * 60"),
        (
            "RunJobsHours",
            "(!$(IsWorkday) || ClockMin < $(WorkdayBegins) - 30 || ClockMin > $(WorkdayEnds))",
        ),
        (
            "NoJobsHours",
            "($(IsWorkday) && ClockMin > $(WorkdayBegins) - 10 && ClockMin < $(WorkdayEnds))",
        ),
    ])
}

const MAX_PER_LINE: usize = 32;

pub fn assignments(name: &str, arguments: &str) -> Result<Assignments, Invalid> {
    let seconds = if arguments.is_empty() { "24 * $(HOUR)" } else { arguments };
    let lower = name.to_ascii_lowercase();
    let unknown = || match closest(name, NAMES) {
        Some(meant) => format!("{} is not a policy template; did you mean {meant}?", quoted(name)),
        None => format!("{} is not a policy template; they are {}", quoted(name), NAMES.join(", ")),
    };
    Ok(match lower.as_str() {
        "always_run_jobs" => fixed(ALWAYS_RUN_JOBS),
        "desktop" | "uwcs_desktop" => fixed(DESKTOP),
        "desktop_idle" => {
            let hours = if arguments.is_empty() { Vec::new() } else { work_hours(arguments) };
            [hours, fixed(EVICTING_DESKTOP), fixed(DESKTOP_IDLE)].concat()
        }
        "desktop_hours" => {
            [work_hours(arguments), fixed(EVICTING_DESKTOP), fixed(DESKTOP_HOURS)].concat()
        }
        // `CpusUsage` is always there, and the other is the schedd's.
        "startd_publish_cpususage" | "onlyregisteredcheckpointdestinations" => Vec::new(),
        "limit_job_runtimes" => fixed(&[
            ("MAX_JOB_RUNTIME", seconds),
            ("PREEMPT", "Activity == \"Busy\" && $(ActivityTimer) > ($(MAX_JOB_RUNTIME))"),
            ("MaxJobRetirementTime", "($(MAX_JOB_RUNTIME)) + 2 * $(MINUTE)"),
        ]),
        "preempt_if" if is_name(arguments) => preempt_if(arguments),
        "preempt_if" => {
            return Err(Invalid("write Preempt_If(KNOB), where KNOB holds the test".into()));
        }
        "want_hold_if" => match arguments.splitn(3, ',').map(str::trim).collect::<Vec<_>>()[..] {
            [knob, subcode, reason] if is_name(knob) => hold_if(knob, subcode, reason),
            _ => return Err(Invalid("write Want_Hold_If(KNOB, subcode, reason)".into())),
        },
        _ => {
            let (action, what) = lower
                .split_once("_if_")
                .filter(|_| exists(name))
                .ok_or_else(|| Invalid(unknown()))?;
            let (mut assignments, knob, subcode, reason): (Assignments, _, _, _) = match what {
                "runtime_exceeds" => (
                    fixed(&[("MAX_JOB_RUNTIME", seconds), ("RUNTIME_EXCEEDED", RUNTIME_EXCEEDED)]),
                    "RUNTIME_EXCEEDED",
                    "103",
                    "runtime exceeded maximum ($(MAX_JOB_RUNTIME) seconds)",
                ),
                "memory_exceeded" => (
                    fixed(&[("MEMORY_EXCEEDED", "((MemoryUsage ?: 0) > Memory)")]),
                    "MEMORY_EXCEEDED",
                    "102",
                    "memory usage exceeded request_memory",
                ),
                "cpus_exceeded" => (
                    fixed(&[("CPU_EXCEEDED", "(CpusUsage > Cpus + 0.8)")]),
                    "CPU_EXCEEDED",
                    "101",
                    "CPU usage exceeded request_cpus",
                ),
                "disk_exceeded" => (
                    fixed(&[("DISK_EXCEEDED", "((DiskUsage ?: 0) > MY.Disk)")]),
                    "DISK_EXCEEDED",
                    "$(HOLD_SUBCODE_DISK_EXCEEDED:104)",
                    "disk usage exceeded allocated disk",
                ),
                _ => return Err(Invalid(unknown())),
            };
            assignments.extend(match action {
                "hold" => hold_if(knob, subcode, reason),
                _ => preempt_if(knob),
            });
            assignments
        }
    })
}

const RUNTIME_EXCEEDED: &str =
    "(JobState == \"Running\" && time() - JobCurrentStartDate > ($(MAX_JOB_RUNTIME)))";

fn preempt_if(knob: &str) -> Assignments {
    vec![
        ("PREEMPT".into(), format!("($({knob})) || ($(PREEMPT:false))")),
        ("WANT_SUSPEND".into(), format!("($({knob})) =!= true && ($(WANT_SUSPEND:false))")),
        (
            "MaxJobRetirementTime".into(),
            format!("ifThenElse($({knob}), -1, $(MaxJobRetirementTime:0))"),
        ),
    ]
}

fn hold_if(knob: &str, subcode: &str, reason: &str) -> Assignments {
    let reason = reason.trim_matches('"').replace('"', "\\\"");
    let when_true = |name: &'static str, value: &str| {
        (name.into(), format!("ifThenElse(($({knob})) =?= true, {value}, $({name}:undefined))"))
    };
    let mut assignments = preempt_if(knob);
    assignments.extend([
        ("WANT_HOLD".into(), format!("($({knob})) || ($(WANT_HOLD:false))")),
        when_true("WANT_HOLD_SUBCODE", subcode),
        when_true("WANT_HOLD_REASON", &format!("\"{reason}\"")),
    ]);
    assignments
}
