//! What the unit tests of the keeper's parts share.

use std::process::Command;

use tempfile::TempDir;

use super::job_cgroup::JobCgroup;
use crate::job::{Moment, Span};
use crate::linux::cgroup::Cgroup;

pub fn at(millis: u64) -> Moment {
    Moment(0) + Span::from_millis(millis)
}

/// Runs the test `name` of `module` again in a process with one thread, which may fork and reap.
/// `body` runs only there.
pub fn with_one_thread(module: &str, name: &str, body: impl FnOnce()) {
    const MARK: &str = "JOBPEN_TEST_HAS_ONE_THREAD";
    if std::env::var_os(MARK).is_some() {
        return body();
    }
    let test = format!("{}::{name}", module.split_once("::").unwrap().1);
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", &test, "--test-threads=1", "--include-ignored"]).env(MARK, "1");
    // The test harness runs a test on its main thread only if it cannot make another.
    command.env("RUST_MIN_STACK", (usize::MAX / 16).to_string());
    let output = command.output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && printed.contains("1 passed"), "{printed}");
}

/// A populated cgroup with these files, for counters that a test cannot make the kernel show.
pub fn plain_files_as_cgroup(files: &[(&str, &str)]) -> (TempDir, JobCgroup) {
    let dir = TempDir::new().unwrap();
    for (name, text) in files.iter().chain(&[("cgroup.events", "populated 1\nfrozen 0\n")]) {
        std::fs::write(dir.path().join(name), text).unwrap();
    }
    let mut cgroup = JobCgroup::new(Cgroup::open(dir.path()).unwrap()).unwrap();
    cgroup.refresh().unwrap();
    (dir, cgroup)
}
