//! The programs that tests run: `jobpen`, and those of `tests/programs`, built once.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

macro_rules! sources {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("../programs/", $name, ".c")))),*] };
}

/// The sources travel in the test binary, so that it runs on a machine without the repository.
const SOURCES: &[(&str, &str)] =
    sources!["dying", "enter", "greeting", "no-clone3", "trip", "unruly", "witness"];

/// Each program's name and path.
pub static ALL: LazyLock<Vec<(&str, PathBuf)>> = LazyLock::new(|| {
    let named = |variable| std::path::absolute(std::env::var_os(variable)?).ok();
    let jobpen = named("JOBPEN_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_jobpen").into());
    let prebuilt = named("JOBPEN_TEST_PROGRAMS");
    let programs = SOURCES.iter().map(|(name, source)| {
        let path = prebuilt.clone().unwrap_or_else(|| cache(source)).join(name);
        if !path.exists() {
            build(source, &path);
        }
        (*name, path)
    });
    programs.chain([("jobpen", jobpen)]).collect()
});

fn cache(source: &str) -> PathBuf {
    let mut hasher = DefaultHasher::new();
    source.hash(&mut hasher);
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("program-{:x}", hasher.finish()))
}

fn build(source: &str, path: &Path) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    // Another test binary may be building it too.
    let draft = path.with_extension(std::process::id().to_string());
    let mut cc = Command::new("cc")
        .args(["-O1", "-pthread", "-x", "c", "-", "-o"])
        .arg(&draft)
        .stdin(Stdio::piped())
        .spawn()
        .expect("these tests need a C compiler named cc");
    cc.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    assert!(cc.wait().unwrap().success(), "cannot build {}", path.display());
    std::fs::rename(draft, path).unwrap();
}

/// Makes a copy that anyone may run. Another process writes it: had this one, a child that another
/// thread forked meanwhile would hold it open, and running it would fail as "text file busy".
pub fn install(from: &Path, to: &Path) {
    assert!(Command::new("install").args([from, to]).status().unwrap().success());
}
