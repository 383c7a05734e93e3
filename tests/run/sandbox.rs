//! Every other test relies on the sandbox to notice what is left behind.

use std::os::unix::net::UnixListener;

use serde_json::json;

use crate::support::{Sandbox, User, assert_has};

#[test]
#[should_panic(expected = "cgroup /")]
fn a_cgroup_that_is_left_fails_the_test() {
    Sandbox::new().jobs.create("left");
}

#[test]
#[should_panic(expected = "left.sock")]
fn a_socket_that_is_left_fails_the_test() {
    UnixListener::bind(Sandbox::new().runtime().join("left.sock")).unwrap();
}

#[test]
fn commands_have_a_terminal_only_when_asked() {
    let sandbox = Sandbox::new();
    sandbox.run("exec 3</dev/tty").says("/dev/tty");
    sandbox.terminal("echo hello >/dev/tty").finish().exits(0).prints("hello\r\n");
}

#[test]
#[ignore = "needs root"]
fn an_ordinary_user_runs_a_job_in_a_delegated_cgroup() {
    let sandbox = Sandbox::of(User::named("nobody"));
    sandbox.jobpen("run id -un").exits(0).prints("nobody\n").says_nothing();
    assert_has(&sandbox.show("r1"), json!({"owner": "nobody", "outcome": "exited"}));
}
