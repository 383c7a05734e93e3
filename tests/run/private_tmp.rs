//! `--private-tmp`.

use libc::SIGKILL;

use crate::support::{Sandbox, User, wait_until};
use crate::{OneJob, RUN};

/// Links to the outside, closed directories, odd names, and a tree deeper than `PATH_MAX`.
const MESS: &str = r#"set -e
    outside=$PWD/outside
    cd "$TMPDIR"
    stat -c '%a %U' .
    ln -s "$outside" link; ln -s "$outside/kept" file-link; ln -s loop loop; mkfifo fifo
    touch "$(printf 'odd\377\nname')"
    mkdir -p closed/inner; touch closed/inner/file; chmod 0 closed/inner closed
    chain=$(printf 'directory/%.0s' $(seq 200))
    mkdir -p "a/$chain" "b/$chain" "c/$chain"; mv c "b/$chain"; mv b "a/$chain"
    chmod 500 ."#;

fn is_empty(sandbox: &Sandbox) -> bool {
    sandbox.tmp().read_dir().unwrap().next().is_none()
}

fn assert_mess_is_removed(sandbox: &Sandbox, options: &str, owner: &str) {
    sandbox.run("mkdir -m 777 outside; echo kept >outside/kept").exits(0);
    sandbox.write("mess.sh", MESS);
    let script = format!("ulimit -n 100; {RUN} --private-tmp {options} sh mess.sh");
    sandbox.run(&script).exits(0).prints(&format!("700 {owner}")).says_nothing();
    assert!(is_empty(sandbox));
    sandbox.run("stat -c %a outside; cat outside/kept").prints("777\nkept\n");
}

#[test]
fn whatever_the_job_put_there_is_removed_and_no_link_is_followed() {
    let sandbox = Sandbox::new();
    assert_mess_is_removed(&sandbox, "", &sandbox.run("id -un").out);
}

#[test]
#[ignore = "needs root"]
fn so_it_is_for_an_ordinary_user_and_for_root_after_one() {
    assert_mess_is_removed(&Sandbox::of(User::named("nobody")), "", "nobody\n");
    assert_mess_is_removed(&Sandbox::new(), "--user nobody", "nobody\n");
}

#[test]
fn it_is_removed_after_a_failed_start_and_after_run_is_killed() {
    let sandbox = Sandbox::new();
    sandbox.run_job("--private-tmp ./missing").exits(127);
    assert!(is_empty(&sandbox));
    let run = sandbox.start("--private-tmp sh -c 'touch $TMPDIR/file; echo ready; sleep 300'");
    assert!(!is_empty(&sandbox));
    run.signal(SIGKILL);
    wait_until("the directory to go", || is_empty(&sandbox));
}

#[test]
#[ignore = "needs root"]
fn it_is_removed_if_it_cannot_be_given_to_the_jobs_user() {
    let sandbox = Sandbox::new();
    let script = format!("setpriv --bounding-set=-chown {RUN} --user nobody --private-tmp true");
    sandbox.run(&script).exits(125).says("cannot make a private TMPDIR");
    assert!(is_empty(&sandbox));
}

#[test]
fn what_the_job_put_in_its_place_is_not_emptied() {
    for swap in ["ln -s $PWD/outside", "mv outside"] {
        let sandbox = Sandbox::new();
        sandbox.run("mkdir outside; echo kept >outside/kept").exits(0);
        let job = format!("sh -c 'rmdir $TMPDIR; {swap} $TMPDIR'");
        sandbox.run_job(&format!("--private-tmp {job}")).exits(0).says("cannot remove all of");
        sandbox.run("cat $TMPDIR/*/kept").prints("kept\n");
    }
}

#[test]
#[ignore = "needs root"]
fn a_mount_inside_it_is_not_entered() {
    let sandbox = Sandbox::new();
    sandbox.run("mkdir outside; echo kept >outside/kept").exits(0);
    let job = "sh -c 'mkdir $TMPDIR/m $TMPDIR/other; mount --bind outside $TMPDIR/m'";
    let script = format!("unshare --mount --propagation private {RUN} --private-tmp {job}");
    sandbox.run(&script).exits(0).says("cannot remove all of");
    sandbox.run("cat outside/kept; ls $TMPDIR/*").prints("kept\nm\n");
}
