//! `--on-interrupt`, and what `run` says at a terminal while the job lasts.

use std::fs::File;

use libc::{SIGINT, SIGKILL, SIGTERM, SIGUSR1};
use nix::sys::termios::{FlowArg, tcflow};
use serde_json::json;

use crate::support::{Process, Sandbox, assert_has, wait_until};
use crate::terminal::{await_told, login, logout, start};
use crate::{CTRL_C, OneJob, RUN};

const HINT: &str = "`jobpen vacate r1`";

/// Presses Ctrl-C until three presses have been quick enough for the hint. `answer` follows each.
pub fn press_until_hint(run: &mut Process, answer: &str) {
    // While `run` waits for a processor, any number of presses reach it as one.
    wait_until("the hint", || {
        run.send(CTRL_C);
        run.expect(answer);
        run.out().contains(HINT)
    });
    assert!(run.out().matches(answer).count() >= 3);
}

#[test]
fn pythons_prompt_survives_any_number_of_ctrl_cs_and_the_hint_comes_once() {
    let sandbox = Sandbox::new();
    let mut run = sandbox.terminal(&format!("exec {RUN} --events events python3 -q"));
    run.expect(">>> ");
    await_told(&sandbox, "started");
    // While `run` waits for a processor, any number of presses reach it as one.
    wait_until("the hint", || {
        run.send(CTRL_C);
        run.out().contains(HINT)
    });
    // Python misses a signal that comes just before it waits for a key.
    for _ in 0..20 {
        let seen = run.out().matches("KeyboardInterrupt").count();
        wait_until("Python to answer", || {
            let has_answered = run.out().matches("KeyboardInterrupt").count() > seen;
            (!has_answered).then(|| run.send(CTRL_C)).is_none()
        });
    }
    wait_until("Python to exit", || {
        run.is_running().then(|| run.send("import os; os._exit(42)\n")).is_none()
    });
    assert_eq!(run.finish().exits(42).out.matches(HINT).count(), 1);
    assert_has(&sandbox.report(), json!({"outcome": "exited", "stop": null}));
}

#[test]
fn the_hint_waits_for_a_terminal_that_takes_nothing() {
    let sandbox = Sandbox::new();
    let mut run = start(&sandbox, &format!("sh -c 'echo ready; exec witness w {SIGTERM} >out'"));
    wait_until("the job to start", || sandbox.path("out").exists());
    wait_until("its handlers", || sandbox.read("out").contains("ready"));
    // `run` soon lets go of its other two streams.
    let terminal = File::open(format!("/proc/{}/fd/2", run.pid())).unwrap();
    tcflow(&terminal, FlowArg::TCOOFF).unwrap();
    for presses in 1..=20 {
        run.send(CTRL_C);
        let has_got = |signal| sandbox.read("out").matches(&format!("got {signal}\n")).count();
        wait_until("the key", || has_got(SIGINT) == presses);
        // `run` passes this on only after it has dealt with the Ctrl-C.
        run.signal(SIGUSR1);
        wait_until("`run` to catch up", || has_got(SIGUSR1) == presses);
    }
    tcflow(&terminal, FlowArg::TCOON).unwrap();
    run.expect(HINT);
}

#[test]
fn the_hint_names_a_way_that_works() {
    let sandbox = Sandbox::new();
    let mut run = start(&sandbox, &format!("witness w {SIGTERM}"));
    press_until_hint(&mut run, &format!("got {SIGINT}\r"));
    sandbox.jobpen("vacate r1").exits(0);
    assert!(run.finish().out.contains("--on-interrupt vacate"));
}

#[test]
fn with_vacate_one_ctrl_c_gives_the_job_its_signal_and_a_second_kills() {
    for (caller, more) in [("", ""), ("env --ignore-signal=INT", ""), ("", "--vacate-on INT")] {
        let sandbox = Sandbox::new();
        let options = "--events events --on-interrupt vacate --signal USR1 --grace 1h";
        let mut run = sandbox.terminal(&format!("exec {caller} {RUN} {options} {more} witness w"));
        run.expect("ready");
        await_told(&sandbox, "started");
        run.send(CTRL_C);
        run.expect(&format!("got {SIGINT}\r"));
        run.expect(&format!("got {SIGUSR1}\r"));
        assert_has(&sandbox.show("job"), json!({"phase": "vacating", "stop": {"cause": "caller"}}));
        run.send(CTRL_C);
        run.finish().dies_of(SIGKILL);
        let stop = json!({"grace_cut_by": "Ctrl-C was pressed during its grace"});
        assert_has(&sandbox.report(), json!({"outcome": "killed", "stop": stop}));
    }
}

#[test]
fn with_vacate_on_int_alone_no_ctrl_c_cuts_the_grace() {
    let sandbox = Sandbox::new();
    let options = "--vacate-on INT --signal USR1 --grace 1h";
    let mut run = start(&sandbox, &format!("{options} witness w {SIGTERM}"));
    run.send(CTRL_C);
    run.expect("`jobpen kill r1` kills the job");
    run.send(CTRL_C);
    run.expect(&format!("got {SIGINT}\r"));
    // `run` passes this on only after it has dealt with the Ctrl-C.
    run.signal(libc::SIGUSR2);
    run.expect(&format!("got {}\r", libc::SIGUSR2));
    sandbox.jobpen("signal TERM job").exits(0);
    run.finish();
    assert_has(&sandbox.report(), json!({"stop": {"escalated": false, "grace_cut_by": null}}));
}

#[test]
fn on_interrupt_is_an_option_of_run_with_two_values() {
    let sandbox = Sandbox::new();
    sandbox.jobpen("run --on-interrupt pass true").exits(0).says_nothing();
    sandbox.jobpen("run --on-interrupt kill true").exits(125).says("pass, vacate");
    sandbox.jobpen("submit --on-interrupt vacate true").exits(2);
}

/// Its main process ends once a leftover that ignores TERM is ready.
const LEAVES_ONE: &str = "sh -c 'trap \"\" TERM; setsid -f sleep 300; echo ready'";

#[test]
fn at_a_terminal_run_says_which_leftover_it_waits_for_and_that_ctrl_c_kills() {
    let sandbox = Sandbox::new();
    let mut run = start(&sandbox, &format!("--ladder TERM:1h,TERM:2h {LEAVES_ONE}"));
    run.expect("waiting up to ");
    let left = run.expect(" for sleep (pid ");
    assert!(left == "3h" || left.starts_with("2h59m") || left.starts_with("2h 59m"), "{left}");
    run.expect("after SIGTERM; Ctrl-C kills the job\r\n");
    run.send(CTRL_C);
    assert_eq!(run.finish().out.matches("waiting up to").count(), 1);
    assert_has(&sandbox.report(), json!({"stop": {"escalated": true}}));
}

#[test]
fn from_the_background_it_names_the_command_that_kills_and_is_not_stopped() {
    let sandbox = Sandbox::new();
    let mut shell = login(&sandbox);
    shell.send(&format!("stty tostop; {RUN} --grace 1h {LEAVES_ONE} >/dev/null &\n"));
    shell.expect("`jobpen kill r1` kills the job");
    shell.send("stty -tostop; jobpen kill r1; wait\n");
    logout(shell, 0);
}

#[test]
fn a_terminal_that_ctrl_s_has_stopped_does_not_keep_run_from_ending() {
    let sandbox = Sandbox::new();
    let job = "sh -c 'echo ready; read line; exec unruly checkpoint x 300 1000 >out'";
    sandbox.write("out", "");
    let mut run = start(&sandbox, &format!("--grace 1h {job}"));
    run.send("\x13\n");
    wait_until("the job to read", || sandbox.read("out") == "ready\n");
    run.signal(SIGTERM);
    run.finish().dies_of(SIGTERM);
}

#[test]
fn nothing_is_said_of_a_grace_with_quiet_or_to_a_file() {
    crate::for_each(["--quiet", "2>errors"], |way| {
        let sandbox = Sandbox::new();
        sandbox.write("errors", "");
        let run = start(&sandbox, &format!("--grace 2s {way} {LEAVES_ONE}"));
        let said = run.finish().exits(0).out + &sandbox.read("errors");
        assert!(!said.contains("waiting"), "{said}");
    });
}
