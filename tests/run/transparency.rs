//! A command behaves beneath `run` as it does without it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;

use libc::{SIGHUP, SIGKILL, SIGTERM, SIGUSR1, SIGUSR2};
use serde_json::json;

use crate::support::{Process, Sandbox, assert_has, kill};
use crate::{OneJob, RUN};

/// Runs `script` with `RUN` replaced by nothing and by `jobpen run`, and gives the common output.
#[track_caller]
fn assert_same(script: &str) -> String {
    let sandbox = Sandbox::new();
    let [bare, kept] = ["", "jobpen run"].map(|run| sandbox.run(&script.replace("RUN", run)));
    assert_eq!((bare.status, &bare.out, &bare.err), (kept.status, &kept.out, &kept.err));
    kept.out
}

#[test]
fn exit_codes_and_fatal_signals_are_the_jobs_own() {
    for code in [0, 1, 7, 124, 125, 126, 127, 137, 143, 255] {
        assert_same(&format!("exec RUN sh -c 'echo out; echo err >&2; exit {code}'"));
    }
    for signal in [1, 2, 3, 6, 9, 10, 11, 13, 14, 15, libc::SIGRTMIN(), libc::SIGRTMAX()] {
        let job = format!("sh -c 'kill -{signal} $$'");
        Sandbox::new().run_job(&job).dies_of(signal).says_nothing();
    }
}

#[test]
fn run_leaves_no_core_file_of_its_own() {
    let sandbox = Sandbox::new();
    let output = sandbox.run("ulimit -c $(ulimit -Hc); exec jobpen run dying crash");
    assert!(!output.dies_of(libc::SIGSEGV).status.core_dumped());
}

#[test]
fn arguments_and_environment_need_not_be_utf_8() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.command(sandbox.user);
    command.args(RUN.split(' ')).args(["sh", "-c", "cat /proc/$$/cmdline /proc/$$/environ >seen"]);
    command.args([&b"\xff\xfe"[..], b"", b"--help", b"a b\n"].map(OsStr::from_bytes));
    command.env(OsStr::from_bytes(b"N\xe9"), OsStr::from_bytes(b"v=\xff"));
    Process::on_pipes(command).finish().exits(0).says_nothing();
    let seen = std::fs::read(sandbox.path("seen")).unwrap();
    for expected in [&b"\0\xff\xfe\0\0--help\0a b\n\0"[..], b"\0N\xe9=v=\xff\0"] {
        assert!(seen.windows(expected.len()).any(|part| part == expected));
    }
    assert_eq!(sandbox.report()["command"][3], r"\xff\xfe");
}

#[test]
fn options_after_the_command_are_the_commands() {
    assert_eq!(assert_same("RUN echo --quiet --name x -- -h"), "--quiet --name x -- -h\n");
}

#[test]
fn the_environment_differs_only_in_jobpens_two_variables() {
    let sandbox = Sandbox::new();
    let output = sandbox.run("env >bare; jobpen run env >kept; sort bare kept | uniq -u");
    output.prints(&format!("JOBPEN_CGROUP_PARENT={}\nJOBPEN_JOB_ID=r1\n", sandbox.jobs));
}

#[test]
fn directory_umask_limits_and_nice_value_are_inherited() {
    let job = "sh -c 'pwd; umask; nice; cat /proc/self/limits /proc/self/oom_score_adj'";
    assert_same(&format!("cd /usr; umask 027; ulimit -Sn 200; ulimit -s 4096; nice -3 RUN {job}"));
}

#[test]
fn input_and_pipes_pass_through() {
    assert_eq!(assert_same("seq 100000 | RUN cat | wc -l"), "100000\n");
    assert_eq!(assert_same("printf 'a\\nb\\n' | { RUN sh -c 'read x'; cat; }"), "b\n");
    assert_eq!(assert_same("{ RUN yes; echo $? >status; } | head -1; cat status"), "y\n141\n");
}

#[test]
fn the_job_has_exactly_its_callers_descriptors() {
    assert_same("RUN sh -c 'echo three >&3; cat <&9; ls /proc/$$/fd' 3>&1 9</etc/passwd");
    for closed in ["<&-", "2>&-", "<&- >&- 2>&-"] {
        let test = "for fd in 0 1 2; do [ -e /proc/$$/fd/$fd ] && open=$open$fd; done";
        assert_same(&format!("RUN sh -c '{test}; echo $open >open' {closed}; cat open"));
    }
}

#[test]
fn a_pipe_that_the_job_closes_is_closed() {
    let sandbox = Sandbox::new();
    let mut run = sandbox.start("sh -c 'echo ready; exec sleep 300 >&- 3>&-' 3>&1");
    assert!(run.output_ends_within(*crate::support::PATIENCE));
    run.signal(SIGTERM);
    run.finish().dies_of(SIGTERM);
}

#[test]
fn ignored_and_blocked_signals_are_inherited() {
    let show = "grep -E '^Sig(Ign|Blk)' /proc/self/status";
    let none = assert_same(&format!("RUN {show}"));
    for setting in ["ignore-signal=HUP,INT,PIPE,CHLD,USR1,RTMIN+3", "block-signal=TERM,CHLD,RTMAX"]
    {
        assert_ne!(assert_same(&format!("env --{setting} RUN {show}")), none);
    }
}

#[test]
fn under_nohup_a_hang_up_does_nothing() {
    let sandbox = Sandbox::new();
    let mut run = sandbox.spawn(&format!("exec nohup {RUN} witness w {SIGUSR1}"));
    run.expect("ready");
    kill(-run.pid(), SIGHUP);
    run.signal(SIGUSR1);
    run.finish().exits(0).prints(&format!("w ready\nw got {SIGUSR1}\n"));
    assert_has(&sandbox.report(), json!({"outcome": "exited", "stop": null}));
}

#[test]
fn usr1_and_usr2_go_to_the_main_process_alone() {
    let sandbox = Sandbox::new();
    let mut run = sandbox.start("sh -c 'witness other 64 & exec witness main 64'");
    run.expect("ready\n");
    for signal in [SIGUSR1, SIGUSR2] {
        run.signal(signal);
        run.expect(&format!("main got {signal}\n"));
    }
    sandbox.jobpen("signal 64 job").exits(0);
    assert_eq!(run.finish().exits(0).out.matches("other got").count(), 1);
}

#[test]
fn a_script_with_no_interpreter_line_runs_in_a_shell() {
    let sandbox = Sandbox::new();
    sandbox.write_executable("plain", "echo $1");
    sandbox.run_job("./plain hello").exits(0).prints("hello\n");
}

#[test]
fn a_command_that_is_found_at_the_second_try_has_all_that_it_inherits() {
    let sandbox = Sandbox::new();
    std::fs::create_dir_all(sandbox.path("first/tool")).unwrap();
    sandbox.write_executable("tool", "read line <&3; echo $line $(pwd -P) $$; exit 4");
    let script = format!("echo word | PATH=first:.:$PATH {} tool 3<&0", crate::RUN);
    let output = sandbox.run(&script).exits(4).says_nothing();
    let report = sandbox.report();
    output.prints(&format!(
        "word {} {}\n",
        sandbox.path("").display().to_string().trim_end_matches('/'),
        report["main_pid"]
    ));
    assert_has(&report, json!({"failures": [], "leftovers": []}));
    assert_eq!(
        crate::kinds(&sandbox.events("job")),
        ["submitted", "started", "main-exited", "finished"]
    );
}

#[test]
fn run_inside_run_stays_inside() {
    let sandbox = Sandbox::new();
    let output = sandbox.run_job("jobpen run sh -c 'cat /proc/self/cgroup; exit 7'");
    let output = output.exits(7).says_nothing();
    assert!(output.out.contains("/jobpen-r1/jobpen-r2\n"), "{output:?}");
}

#[test]
fn vacating_the_outer_job_gives_the_inner_one_its_grace() {
    let sandbox = Sandbox::new();
    let run = sandbox.start("--grace 1h jobpen run --grace 1h unruly checkpoint x 300 200");
    sandbox.jobpen("vacate job").exits(0);
    run.finish().dies_of(SIGTERM).prints("ready\nsignal TERM\nsaved\n");
}

#[test]
fn a_job_inside_a_suspended_one_can_still_be_listed_and_shown() {
    let sandbox = Sandbox::new();
    let run = sandbox.start("jobpen run --name inner unruly double-fork x 300");
    sandbox.await_record("inner", json!({"phase": "running"}));
    sandbox.jobpen("suspend job").exits(0);
    let list = sandbox.jobpen("list --json").exits(0).says_nothing().json();
    assert_has(&list, json!([{"name": "job"}, {"name": "inner", "frozen": true}]));
    sandbox.jobpen("continue job").exits(0).says_nothing();
    sandbox.jobpen("vacate inner").exits(0);
    run.finish().dies_of(SIGTERM);
}

#[test]
fn killing_the_outer_job_ends_the_inner_one_too() {
    let sandbox = Sandbox::new();
    let run = sandbox.start("jobpen run --name inner unruly storm x 300 10");
    sandbox.jobpen("kill job").exits(0);
    run.finish().dies_of(SIGKILL);
    sandbox.assert_no_jobs();
    sandbox.jobpen("wait inner").exits(125);
    assert_has(&sandbox.show("inner"), json!({"outcome": "lost"}));
}
