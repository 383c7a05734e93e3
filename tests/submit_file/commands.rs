//! Each command is obeyed, harmless or named, and what can never work is said at once.

use serde_json::json;

use crate::SubmitDir;

#[test]
fn every_spelling_is_obeyed() {
    let dir = SubmitDir::new();
    for (line, attribute, value) in [
        ("get_env = LAB_A", "env", json!({"LAB_A": "1"})),
        ("job_iwd = sub", "Iwd", json!("$DIR/sub")),
        ("executable =\ncmd = bin/tool", "Cmd", json!("$DIR/bin/tool")),
        ("executable =\ncmd = true\nshell = $(cmd)", "Cmd", json!("/bin/sh")),
        ("arguments2 = \"'a b'\"", "argv", json!(["a b"])),
        ("+ShouldTransferFiles = \"YES\"\n+TransferOutput = \"\"", "TransferOutput", json!("")),
        ("+JobBatchName = \"align\"", "JobBatchName", json!("align")),
        (
            "AllowedJobDuration = 5\nallowed_execute_duration = 9",
            "AllowedExecuteDuration",
            json!(5),
        ),
        (
            "allowed_job_duration = 9\nAllowedExecuteDuration = 5",
            "AllowedExecuteDuration",
            json!(5),
        ),
        ("request_cpus = 0", "RequestCpus", json!(0)),
        ("max_materialize = 2", "JobMaterializeLimit", json!(2)),
        ("skip_filechecks = true\ninput = later", "In", json!("later")),
    ] {
        let text = format!("executable = run.sh\n{line}");
        assert_eq!(dir.jobs(format!("{text}\nqueue"))[0][attribute], value, "{line}");
        assert_eq!(dir.warnings(&text), "", "{line}");
    }
}

#[test]
fn a_command_that_is_ignored_is_named_if_its_value_matters() {
    let dir = SubmitDir::new();
    for (name, matters, is_neutral) in [
        ("cron_minute", "0", ""),
        ("+CronHour", "0", "undefined"),
        ("+PreCmd", "\"setup.sh\"", "\"\""),
        ("MY.PostCmd", "\"tidy.sh\"", ""),
        ("primary_unix_group", "lab", ""),
        ("core_size", "0", ""),
        ("machine_count", "2", "0"),
        ("Notification", "Error", "NEVER"),
        ("want_job_networking", "false", "true"),
    ] {
        let warnings = |value| dir.warnings(&format!("executable = run.sh\n{name} = {value}"));
        let expected = format!("job.sub:2:1: jobpen ignores {name}, which HTCondor would act on");
        assert_eq!(warnings(matters), format!("jobpen: warning: {expected}\n"));
        assert_eq!(warnings(is_neutral), "");
    }
    let of_queue = dir.warnings("executable = run.sh\nqueue cron_hour in 1");
    assert!(of_queue.contains("ignores cron_hour"), "{of_queue}");
    let harmless = "rank = Memory\naccounting_group = a\nec2_ami_id = b\n+Manifest = 1\nPreCmd = x";
    assert_eq!(dir.warnings(&format!("executable = run.sh\n{harmless}")), "");
}

#[test]
fn memory_grows_by_a_step_up_to_a_limit() {
    let dir = SubmitDir::new();
    let sizes = |lines: &str| {
        let lines = lines.replace("step", "retry_request_memory_increase");
        let lines = lines.replace("most", "retry_request_memory_max");
        let text = format!("executable = run.sh\nrequest_memory = 1G\n{lines}");
        let job = dir.jobs(format!("{text}\nqueue"))[0].take();
        (job["RetryRequestMemory"].as_str().unwrap_or("").to_owned(), dir.warnings(&text))
    };
    for (lines, expected) in [
        ("step = 1G\nmost = 3.5G", "2048,3072,3584"),
        ("step = RequestMemory * 4\nmost = 16384", "4096,16384"),
        ("step = 100", "1124"),
        ("most = 2 * RequestMemory", "2048"),
        ("request_memory = 1G, 2G,3G", "2G,3G"),
    ] {
        assert_eq!(sizes(lines), (expected.into(), String::new()), "{lines}");
    }
    let (many, _) = sizes("step = 1\nmost = 2G");
    assert!(many.split(',').count() == 32 && many.ends_with(",1055,2048"), "{many}");
    for lines in ["most = 1G", "step = MemoryUsage", "request_memory =\nstep = 1G"] {
        let (sizes, warnings) = sizes(lines);
        assert!(sizes.is_empty() && warnings.contains("is ignored"), "{lines}: {warnings}");
    }
}

#[test]
fn a_variable_that_the_job_will_not_get_is_named_and_still_shown() {
    let dir = SubmitDir::new();
    let text = "executable = run.sh\nenvironment = \"JOBPEN_CPUS=4 TMPDIR=/a HOME=/b _CONDOR_SLOT=$(Process)\"";
    let warnings = dir.warnings(&format!("{text}\nqueue 2"));
    assert_eq!(warnings.lines().count(), 1, "{warnings}");
    assert!(
        warnings.contains("job.sub:2:")
            && warnings.contains(" JOBPEN_CPUS, TMPDIR, _CONDOR_SLOT when")
    );
    assert_eq!(dir.jobs(format!("{text}\nqueue"))[0]["env"]["TMPDIR"], "/a");
}

#[test]
fn a_script_that_cannot_run_gets_a_warning() {
    let dir = SubmitDir::new();
    for (script, lines, warning) in [
        ("#!/bin/sh\r\n", "", "run.sh has Windows (CRLF) line endings"),
        ("#!/bin/sh\r\n", "should_transfer_files = YES", "CRLF"),
        ("true\r\n", "", "CRLF"),
        ("\u{feff}#!/bin/sh\n", "", "byte order mark"),
        ("#! /no/\x1bsuch -e\n", "", "interpreter /no/\\x1bsuch, which does not exist"),
        ("#!/usr/bin/env tool\n", "", "tool, which is not in /bin:/usr/bin, and the job has no"),
        ("#!/usr/bin/env tool\n", "getenv = true", "tool, which is not in the job's PATH"),
        ("#!/usr/bin/env tool\n", "environment = PATH=$(SUBMIT_DIR)/bin", ""),
        ("#!/usr/bin/env -S sh -e\n", "", ""),
        ("\x7fELF\0\r\n", "", ""),
        ("", "", ""),
        ("", "should_transfer_files = YES\ntransfer_executable = false", "nothing is copied there"),
        ("", "checkpoint_exit_code = 0", "can never succeed"),
        ("", "shell = true", "shell: is ignored"),
    ] {
        dir.write("run.sh", script);
        let said = dir.warnings(&format!("executable = run.sh\n{lines}"));
        assert!(said.contains(warning) && said.is_empty() == warning.is_empty(), "{script}{said}");
    }
}
