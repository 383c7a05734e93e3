//! Timing, and the lines of the report.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use crate::support::{Sandbox, kill, wait_until};

pub fn jobpen() -> PathBuf {
    std::env::var_os("JOBPEN_TEST_BINARY")
        .map_or(env!("CARGO_BIN_EXE_jobpen").into(), PathBuf::from)
}

/// Runs `program` itself, with nothing of the sandbox's in between to be timed with it.
pub fn direct(sandbox: &Sandbox, program: impl AsRef<Path>, arguments: &[&str]) -> Command {
    let mut command = Command::new(program.as_ref());
    let model = sandbox.command(sandbox.user);
    let variables = model.get_envs().filter_map(|(name, value)| Some((name, value?)));
    command.args(arguments).env_clear().envs(variables).current_dir(sandbox.path(""));
    command
}

/// `jobpen watcher`, for as long as this lives.
pub struct NodeWatcher(Child);

impl NodeWatcher {
    pub fn start(sandbox: &Sandbox) -> Self {
        let watcher = direct(sandbox, jobpen(), &["watcher"]).stderr(Stdio::null()).spawn();
        wait_until("it listens", || sandbox.runtime().join("watcher-1.sock").exists());
        Self(watcher.unwrap())
    }
}

impl Drop for NodeWatcher {
    fn drop(&mut self) {
        kill(self.0.id().cast_signed(), libc::SIGTERM);
        self.0.wait().unwrap();
    }
}

/// Builds one of the C programs beside the benchmarks.
pub fn build(name: &str) -> PathBuf {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("benches/{name}.c"));
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    succeed(Command::new("cc").args(["-O2", "-pthread", "-o"]).args([&program, &source]));
    program
}

#[track_caller]
pub fn succeed(command: &mut Command) {
    assert!(command.stdout(Stdio::null()).status().unwrap().success(), "{command:?} failed");
}

#[track_caller]
pub fn output(command: &mut Command) -> String {
    let output = command.stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "{command:?} failed");
    String::from_utf8(output.stdout).unwrap()
}

pub fn millis<T>(work: impl FnOnce() -> T) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64() * 1e3
}

pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// The median of each of the figures that a round gives.
pub fn medians<const N: usize>(rounds: usize, mut round: impl FnMut() -> [f64; N]) -> [f64; N] {
    let rounds: Vec<[f64; N]> = (0..rounds).map(|_| round()).collect();
    std::array::from_fn(|figure| median(rounds.iter().map(|round| round[figure]).collect()))
}

#[derive(Clone, Copy)]
pub enum Target {
    AtMost(f64),
    AtLeast(f64),
    None,
}

fn verdict(value: f64, target: Target, unit: &str) -> String {
    let (words, bound, is_met) = match target {
        Target::AtMost(bound) => ("at most", bound, value <= bound),
        Target::AtLeast(bound) => ("at least", bound, value >= bound),
        Target::None => return String::new(),
    };
    format!("{words} {bound}{unit}: {}", if is_met { "met" } else { "MISSED" })
}

fn amount(value: f64, unit: &str) -> String {
    let decimals = if value >= 100.0 { 0 } else { 2 };
    format!("{value:.decimals$} {unit}")
}

pub fn report(what: &str, value: f64, unit: &str, target: Target) {
    let verdict = verdict(value, target, &format!(" {unit}"));
    println!("{}", format!("  {what:<52}{:>13}  {verdict}", amount(value, unit)).trim_end());
}

/// Reports `value`, and holds its ratio to a peer's figure against the target.
pub fn compare(what: &str, value: f64, unit: &str, (peer, theirs): (&str, f64), target: Target) {
    let (ours, ratio) = (amount(value, unit), value / theirs);
    let beside = format!("{ratio:.2}x {peer} ({})", amount(theirs, unit));
    println!(
        "{}",
        format!("  {what:<52}{ours:>13}  {beside:<42}{}", verdict(ratio, target, "x")).trim_end()
    );
}
