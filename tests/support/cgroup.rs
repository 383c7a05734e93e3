//! The tests' own view of cgroups, which shares no code with the product.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use nix::unistd::{AccessFlags, eaccess};

#[derive(Debug, Clone, PartialEq)]
pub struct Cgroup(pub PathBuf);

/// The cgroup of the test process. One that cannot write its own, as after an ssh login, starts
/// again in a scope from the user's systemd.
pub static OWN: LazyLock<Cgroup> = LazyLock::new(|| {
    const TRIED: &str = "JOBPEN_TEST_IN_SCOPE";
    let own = own();
    let is_writable = |path: &Path| eaccess(path, AccessFlags::W_OK).is_ok();
    if is_writable(&own) && is_writable(&own.join("cgroup.procs")) {
        return Cgroup(own);
    }
    let failure = std::env::var_os(TRIED).is_none().then(|| {
        Command::new("systemd-run")
            .args(["--user", "--scope", "--quiet", "--collect", "--property=Delegate=yes", "--"])
            .arg(std::env::current_exe().unwrap())
            .args(std::env::args_os().skip(1))
            .env(TRIED, "1")
            .exec()
    });
    panic!(
        "cannot make cgroups in {} (systemd-run: {failure:?}); run the tests as root, or from a \
         login session with systemd",
        own.display()
    )
});

fn own() -> PathBuf {
    let mounts = fs::read_to_string("/proc/self/mounts").unwrap();
    let mount = mounts.lines().find_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
        [_, point, "cgroup2", ..] => Some(point),
        _ => None,
    });
    let cgroups = fs::read_to_string("/proc/self/cgroup").unwrap();
    let own = cgroups.lines().find_map(|line| line.strip_prefix("0::/"));
    Path::new(mount.expect("these tests need cgroup v2")).join(own.unwrap())
}

impl Cgroup {
    /// The cgroup that a job's record names.
    #[track_caller]
    pub fn of(record: &serde_json::Value) -> Self {
        Self(record["cgroup"].as_str().expect("a cgroup in the record").into())
    }

    pub fn create(&self, name: &str) -> Self {
        let path = self.0.join(name);
        fs::create_dir(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        Self(path)
    }

    pub fn write(&self, file: &str, value: &str) {
        fs::write(self.0.join(file), value).unwrap();
    }

    /// The number after `key` in one of its files, or `None` once it has been removed.
    pub fn number(&self, file: &str, key: &str) -> Option<u64> {
        let text = fs::read_to_string(self.0.join(file)).ok()?;
        text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse().ok())
    }

    pub fn is_populated(&self) -> bool {
        self.number("cgroup.events", "populated") == Some(1)
    }

    pub fn is_frozen(&self) -> bool {
        self.number("cgroup.events", "frozen") == Some(1)
    }

    /// Waits until it is frozen, and not just by a cgroup above it.
    pub fn await_own_freeze(&self) {
        let is_asked = || std::fs::read(self.0.join("cgroup.freeze")).unwrap() == b"1\n";
        super::wait_until("its own freeze", || is_asked() && self.is_frozen());
    }

    pub fn children(&self) -> Vec<Self> {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        entries.map(|entry| entry.path()).filter(|path| path.is_dir()).map(Self).collect()
    }

    /// The threads here and beneath.
    pub fn threads(&self) -> Vec<i32> {
        let own = fs::read_to_string(self.0.join("cgroup.threads")).unwrap_or_default();
        let own = own.lines().map(|line| line.parse().unwrap());
        own.chain(self.children().iter().flat_map(Self::threads)).collect()
    }

    /// Kills every process here and beneath. Gives `false` if one will not die.
    pub fn kill(&self) -> bool {
        let emptied = super::poll(|| {
            if !self.is_populated() {
                return Some(());
            }
            self.write("cgroup.kill", "1");
            // Some kernels miss a process whose main thread has exited.
            for thread in self.threads().into_iter().filter(|id| *id > 0) {
                let thread = nix::unistd::Pid::from_raw(thread);
                nix::sys::signal::kill(thread, nix::sys::signal::SIGKILL).ok();
            }
            None
        });
        emptied.is_some()
    }

    pub fn remove(&self) -> std::io::Result<()> {
        self.children().iter().try_for_each(Self::remove)?;
        fs::remove_dir(&self.0)
    }
}

impl std::fmt::Display for Cgroup {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.display().fmt(f)
    }
}
