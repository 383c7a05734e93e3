//! `--user`, and who may act on a job.

use std::io::Read;
use std::os::unix::net::UnixStream;

use libc::SIGTERM;
use serde_json::json;

use crate::OneJob;
use crate::support::{Sandbox, User, assert_has};

#[test]
#[ignore = "needs root"]
fn root_runs_a_job_as_another_user() {
    let (sandbox, nobody) = (Sandbox::new(), User::named("nobody"));
    let expected = sandbox.run("id nobody; echo nobody nobody ~nobody").out;
    for user in ["nobody".into(), nobody.uid.to_string()] {
        let job = "sh -c 'id; echo $USER $LOGNAME $HOME $XDG_RUNTIME_DIR'";
        let script = format!("XDG_RUNTIME_DIR=/run/user/0 {} --user {user} {job}", crate::RUN);
        sandbox.run(&script).exits(0).prints(&expected);
        assert_has(&sandbox.report(), json!({"owner": "nobody", "uid": nobody.uid}));
    }
}

#[test]
#[ignore = "needs root"]
fn such_a_job_can_neither_leave_nor_thaw_nor_signal_its_keeper() {
    let sandbox = Sandbox::new();
    let attempts = "echo 0 >$0/cgroup.procs || echo 0 >$0/jobpen-r1/cgroup.freeze || \
                    kill -0 $PPID || echo refused";
    let arguments = format!("--user nobody sh -c '{attempts}' $JOBPEN_CGROUP_PARENT");
    sandbox.run_job(&arguments).exits(0).prints("refused\n");
}

#[test]
#[ignore = "needs root"]
fn the_command_is_looked_up_with_that_users_rights() {
    let sandbox = Sandbox::new();
    sandbox.write_executable("secret", "#!/bin/sh\n");
    sandbox.run("chmod 700 secret").exits(0);
    sandbox.run_job("--user nobody ./secret").exits(126).says("permission denied");
}

#[test]
#[ignore = "needs root"]
fn an_ordinary_user_may_name_only_themselves() {
    let sandbox = Sandbox::of(User::named("nobody"));
    sandbox.jobpen("run --user root echo started").exits(125).prints("").says("only root");
    sandbox.jobpen("run --user nobody id -un").exits(0).prints("nobody\n");
}

#[test]
#[ignore = "needs root"]
fn only_the_owner_and_root_may_act_on_a_job() {
    let (root, stranger) = (User::named("root"), User::named("daemon"));
    let sandbox = Sandbox::of(User::named("nobody"));
    let run = sandbox.start("unruly double-fork x 300");
    for command in ["show", "events", "suspend", "continue", "signal TERM", "vacate", "kill"] {
        sandbox.jobpen_as(stranger, &format!("{command} r1")).exits(1).says("no job r1");
    }
    sandbox.jobpen_as(stranger, "kill --all").exits(0);
    assert_has(&sandbox.show("job"), json!({"frozen": false, "stop": null}));

    sandbox.jobpen_as(root, "suspend r1").exits(0);
    sandbox.jobpen("continue job").exits(0).says("still suspended by admin");
    sandbox.jobpen_as(root, "continue r1").exits(0).says_nothing();
    sandbox.jobpen_as(root, "vacate r1").exits(0);
    run.finish().dies_of(SIGTERM).says("root");
}

#[test]
#[ignore = "needs root"]
fn a_keeper_hangs_up_on_a_stranger_even_if_its_socket_is_open_to_all() {
    let sandbox = Sandbox::new();
    let _run = sandbox.start("witness w");
    sandbox.run("chmod -R a+rwX $JOBPEN_RUNTIME_DIR").exits(0);
    let socket = sandbox.sockets().remove(0);
    assert_eq!(UnixStream::connect(&socket).unwrap().read(&mut [0]).unwrap(), 1);
    let script = format!("greeting {}", socket.display());
    sandbox.spawn_as(User::named("nobody"), &script).finish().exits(0).prints("0\n");
    sandbox.jobpen("kill job").exits(0);
}
