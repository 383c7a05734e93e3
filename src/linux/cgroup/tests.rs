//! Real cgroups, which need no controller.

use std::os::unix::ffi::OsStrExt;
use std::process::{Command, Stdio};

use super::*;
use crate::job::{Limits, Size};
use crate::linux::procs;

/// A cgroup that is removed at the end of the test.
struct Temporary(Cgroup);

impl Temporary {
    fn new(name: &str) -> Self {
        let own = Cgroup::open(&Mount::find().unwrap().own).unwrap();
        Self(own.create(&format!("test-{name}-{}", std::process::id())).unwrap())
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        assert!(self.0.remove().unwrap());
    }
}

#[test]
#[ignore = "needs a writable cgroup"]
fn a_limit_whose_file_is_missing_says_so() {
    let top = Temporary::new("missing");
    let job = top.0.create("job").unwrap();
    let limits = Limits { swap: Some(Size(0)), ..Limits::default() };
    let error = job.apply(&settings(&limits)[0]).unwrap_err();
    let expected = format!("cannot write 0 to {job}/memory.swap.max: No such file or directory");
    assert_eq!((error.to_string(), error.errno()), (expected, Some(Errno::ENOENT)));
}

#[test]
#[ignore = "needs a writable cgroup"]
fn a_later_cgroup_of_the_same_name_is_left_alone() {
    let top = Temporary::new("reused");
    let first = top.0.create("job").unwrap();
    let reference = first.reference().unwrap();
    assert!(first.remove().unwrap());
    let second = top.0.create("job").unwrap();
    assert_eq!(first.set_frozen(true).unwrap_err().errno(), Some(Errno::ENOENT));
    assert_eq!(second.number("cgroup.freeze"), Some(0));
    assert!(reference.open().unwrap().is_none());
}

#[test]
#[ignore = "needs a writable cgroup"]
fn a_cgroup_whose_name_is_not_utf8_is_thawed_listed_and_named() {
    let (top, name) = (Temporary::new("bytes"), OsStr::from_bytes(b"\xff:x"));
    std::fs::create_dir(top.0.path().join(name)).unwrap();
    let inner = top.0.child(name).unwrap();
    inner.set_frozen(true).unwrap();
    assert_eq!(inner.number("cgroup.freeze"), Some(1));
    top.0.thaw_every_level().unwrap();
    assert_eq!(inner.number("cgroup.freeze"), Some(0));

    let mut cat = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
    let pid = Pid::from_raw(cat.id() as i32);
    inner.write("cgroup.procs", &pid.to_string()).unwrap();
    let (listed, path) = (top.0.processes(), procs::cgroup(pid));
    // This closes its input, which ends it.
    cat.wait().unwrap();
    assert_eq!(listed, Ok(BTreeSet::from([pid])));
    assert_eq!(path.unwrap().file_name(), Some(name));
}
