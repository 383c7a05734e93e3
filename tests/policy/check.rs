use serde_json::Value;

use crate::{FLAPPING, URGENT, assert_has, with_config};

pub fn findings(config: &str) -> Vec<Value> {
    let ran = with_config(config, &["check", "--json"]);
    let findings = ran.json()["findings"].as_array().unwrap().clone();
    assert_eq!(ran.status, i32::from(!findings.is_empty()));
    findings
}

#[test]
fn an_overlap_has_a_witness_that_eval_confirms() {
    let many =
        |op: &str| (1..30).map(|n| format!("X{n} {op} {n}")).collect::<Vec<_>>().join(" && ");
    for config in [
        FLAPPING,
        "SUSPEND = KeyboardIdle < 60\nCONTINUE = KeyboardIdle > 58",
        "SUSPEND = KeyboardIdle / 60 < 5\nCONTINUE = KeyboardIdle > 200",
        "SUSPEND = LoadAvg > 0.7\nCONTINUE = LoadAvg < 0.705",
        "SUSPEND = Temperature >= 80\nCONTINUE = Temperature <= 80",
        "SUSPEND = Hot\nCONTINUE = true",
        "SUSPEND = $(CPUBusy)\nCONTINUE = $(ActivityTimer) > 600",
        "SUSPEND = TARGET.Owner != \"ann\" && Hot\nCONTINUE = stringListMember(Owner, \"ann, bob\")",
        "SUSPEND = MemoryUsage > RequestMemory\nCONTINUE = ClockMin > 1020 || ClockDay == 0",
        "STARTD_ATTRS = Cap\nCap = 40\nSUSPEND = IoPressure > Cap\nCONTINUE = IoPressure < Cap + 5",
        &format!("SUSPEND = {}\nCONTINUE = {}", many(">="), many("<=")),
    ] {
        let found = findings(config);
        assert_eq!(found.len(), 1, "{config}");
        assert_eq!(found[0]["code"], "suspend-continue-overlap");
        let witness = found[0]["witness"].as_object().unwrap().iter();
        let given: Vec<_> = witness
            .map(|(name, it)| format!("--machine={name}={}", it.as_str().unwrap()))
            .collect();
        for knob in ["SUSPEND", "CONTINUE"] {
            let mut arguments = vec!["eval", "--knob", knob];
            arguments.extend(given.iter().map(String::as_str));
            assert_eq!(with_config(config, &arguments).out, "true\n", "{config}\n{given:?}");
        }
    }
}

#[test]
fn a_finding_ends_with_what_is_so() {
    for (config, end) in [
        ("USER_JOB_WRAPPER = wrap.sh", "no job starts unless it is one"),
        ("START = Activity != \"Idel\"", "Suspended, Busy, Retiring, Vacating, Killing, Idle"),
        ("START = HeatLastUpdate < 600", "write time() - HeatLastUpdate"),
        ("PREEMPT = JobStartDate > 3600", "write time() - JobStartDate"),
    ] {
        let found = findings(config);
        let has_end = |finding: &Value| finding["message"].as_str().unwrap().ends_with(end);
        assert!(found.iter().any(has_end), "{found:#?}");
    }
}

#[test]
fn sound_policies_have_no_findings() {
    for config in [
        include_str!("../../examples/desktop.conf"),
        include_str!("../../examples/interactive-first.conf"),
        include_str!("../../examples/run-time-limit.conf"),
        "",
        "use POLICY : Desktop, Hold_If_Memory_Exceeded, Preempt_If_Cpus_Exceeded",
        "use POLICY : Always_Run_Jobs, Limit_Job_Runtimes(60), Hold_If_Runtime_Exceeds",
        "SUSPEND = KeyboardIdle < 60",
        "SUSPEND = KeyboardIdle < 60\nCONTINUE = KeyboardIdle > 59",
        "SUSPEND = Hot\nCONTINUE = !SUSPEND",
        "SUSPEND = ConsoleIdle < 60\nCONTINUE = KeyboardIdle > 300",
        "SUSPEND = $(ActivityTimer) > 600\nCONTINUE = $(ActivityTimer) > 60",
        "WANT_SUSPEND = Hot\nSUSPEND = true\nCONTINUE = !Hot",
        "RANK = (Department == \"physics\") + RequestGpus + Size\nSTART = $(START) && MPI =!= true",
        "STARTD = $(SBIN)/condor_startd\nCOLLECTOR_HOST = $(CONDOR_HOST)\nSCHEDD.SUSPND = 1",
        "Starts = 3\nSTART = NumJobStarts < $(Starts)\nSTARTD_ATTRS = $(STARTD_ATTRS) Rack\nRack = 1",
    ] {
        assert_eq!(findings(config), [] as [Value; 0], "{config}");
    }
}

#[test]
fn each_mistake_is_found_at_its_line_with_a_cure() {
    for (config, code, line, words) in [
        (URGENT, "unknown-attribute", 5, "write time()"),
        ("\nSUSPEND = KeybordIdle < 60", "unknown-attribute", 2, "did you mean KeyboardIdle?"),
        (
            "Idle = Consoleidel\nSTART = $(Idle)\nRANK = $(Idle)",
            "unknown-attribute",
            1,
            "ConsoleIdle?",
        ),
        ("Away = KeyboardIdle > 9\nSTART = Away", "unknown-attribute", 2, "write $(Away)"),
        ("START = MY.Owner == \"ann\"", "unknown-attribute", 1, "write TARGET.Owner"),
        ("START = isUndefind(X)", "unknown-function", 1, "isUndefined()?"),
        ("START = ifThenElse(X, true)", "unknown-function", 1, "is 3, not 2"),
        ("OwnerAway = true\nSTART = $(OwnerAwya)", "undefined-macro", 2, "$(OwnerAway)?"),
        ("SUSPND = true", "unknown-knob", 1, "did you mean SUSPEND?"),
        ("MAX_JOB_RETIREMENT_TIME = 5", "unknown-knob", 1, "MaxJobRetirementTime?"),
        ("JOBPEN_COLOUR = 5", "unknown-knob", 1, "policy show"),
        ("SUSPEND_VANILLA = true", "unknown-knob", 1, "set SUSPEND"),
        ("JOBPEN_KILL_SIG = SIGSTOP", "bad-signal", 1, "cannot stop a job"),
        ("NUM_CPUS = many", "bad-value", 1, "is not a number"),
        ("MEMORY = 100\nRESERVED_MEMORY = 100", "bad-value", 2, "to 99M"),
        ("POLLING_INTERVAL = 0", "bad-value", 1, "from 10ms"),
        ("KILLING_TIMEOUT = 5 # short", "bad-value", 1, "a line of its own"),
        ("SUSPEND = CpuBusyTime > 2 * $(MINUTE)", "bad-value", 1, "write $(CpuBusyTimer)"),
        ("START = yes", "bad-value", 1, "true or false"),
        ("START = \"true\"", "bad-value", 1, "should be a boolean"),
        ("PREEMPT = Activity == \"Suspend\"", "bad-value", 1, "Suspended, Busy"),
        ("PREEMPT = Activity == Busy", "bad-value", 1, "write \"Busy\""),
        (
            "SUSPEND = Hot\nuse POLICY : Hold_If_Memory_Exceeded",
            "never-consulted",
            1,
            "WANT_SUSPEND",
        ),
        ("WANT_SUSPEND = true\nPREEMPT = Hot", "never-consulted", 2, "always true"),
        ("A = (1 + \\\n  * 2)\nRANK = $(A)", "syntax", 2, "expected a value"),
        ("A = $(B)\nB = $(A)\nRANK = $(A)", "syntax", 2, "A"),
        ("SUSPEND = KeyboardIdle < 60 ||\n  $(CPUBusy)", "syntax", 2, "backslash"),
        ("SUSPEND = KeyboardIdle < 60 ||\nActivity == \"Busy\"", "syntax", 2, "backslash"),
        ("SUSPEND = KeyboardIdle < 60 &&\nUrgent =!= true", "syntax", 2, "backslash"),
        ("SUSPEND = KeyboardIdle < 60\n|| SlotID >= 2", "syntax", 2, "backslash"),
    ] {
        let found = findings(config);
        assert_eq!(found.len(), 1, "{config}: {found:#?}");
        let place = (&found[0]["code"], &found[0]["file"], &found[0]["line"]);
        assert_eq!(place, (&code.into(), &"a.conf".into(), &line.into()), "{config}");
        assert_has(found[0]["message"].as_str().unwrap(), words);
    }
}

#[test]
pub fn findings_for_people_point_into_the_file() {
    insta::assert_snapshot!(with_config(&format!("{FLAPPING}{URGENT}"), &["check"]).out);
}
