//! Transient scopes from systemd.
//!
//! Each request has a connection of its own. systemd sends every signal to every private
//! connection, so one that stayed open would wake the agent for each unit on the machine, and
//! would be broken by each `daemon-reexec`.

mod link;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use nix::unistd::geteuid;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use zbus::{OwnedObjectPath, Variant};

use crate::error::{Context, Error, Result};
use crate::job::{Size, Span, plain};
use crate::linux::cgroup::Mount;
use link::{Fault, Link};

pub const SLICE: &str = "jobpen.slice";

/// How long systemd may take over one request, a reload or re-execution included.
const PATIENCE: Span = Span::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_millis(50);
/// systemd has one thread, and its work for each request grows with the open connections.
const MAX_CONNECTIONS: usize = 4;
const MAX_DESCRIPTION_CHARS: usize = 200;

/// Whose manager makes the scope.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Bus {
    System,
    User,
}

impl Bus {
    /// The cgroup that its manager looks after.
    pub fn top(self) -> Result<PathBuf> {
        let mut top = Mount::find()?.point;
        if self == Self::User {
            top.push(format!("user.slice/user-{0}.slice/user@{0}.service", geteuid()));
        }
        Ok(top)
    }
}

#[derive(Debug, Clone)]
pub struct ScopeRequest {
    /// The unit's name without `.scope`, such as `jobpen-17`.
    pub name: String,
    /// Any text; it is made safe here.
    pub description: String,
    /// The keeper: a child of the caller that is not reaped yet, so that its pid cannot be reused.
    pub pid: i32,
    /// How long systemd waits between SIGURG and SIGKILL when it stops the scope.
    pub stop_timeout: Span,
    /// Whether a shutdown stops `jobpen.service` first, which then vacates the job itself.
    pub before_agent: bool,
    /// A weight counts only among siblings, so this limit alone belongs on the scope itself.
    pub cpu_weight: Option<u32>,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ScopeError {
    #[error("systemd already has a unit named {0}; see `systemctl status {0}`")]
    NameTaken(String),
    /// After a timeout the process may still arrive in the scope, which ends when the process does.
    #[error(transparent)]
    Failed(#[from] Error),
}

impl From<ScopeError> for Error {
    fn from(error: ScopeError) -> Self {
        Self::new(error.to_string())
    }
}

/// A systemd manager. Clones share one queue of requests.
#[derive(Debug, Clone)]
pub struct Manager {
    private_socket: PathBuf,
    bus_socket: PathBuf,
    turns: Arc<Semaphore>,
}

impl Manager {
    fn new(bus: Bus) -> Self {
        let (directory, bus_socket) = match bus {
            Bus::System => (PathBuf::from("/run"), "dbus/system_bus_socket"),
            Bus::User => {
                let named = std::env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from);
                let usual = || format!("/run/user/{}", geteuid()).into();
                (named.filter(|path| path.is_absolute()).unwrap_or_else(usual), "bus")
            }
        };
        Self {
            private_socket: directory.join("systemd/private"),
            bus_socket: directory.join(bus_socket),
            turns: Arc::new(Semaphore::new(MAX_CONNECTIONS)),
        }
    }

    /// Finds the manager, and checks that it answers.
    pub async fn connect(bus: Bus) -> Result<Self> {
        let manager = Self::new(bus);
        patiently(async { manager.open().await.map(drop) }).await?;
        Ok(manager)
    }

    /// Returns once the process is in `jobpen.slice/NAME.scope`, whose cgroup is delegated.
    pub async fn start_scope(&self, request: ScopeRequest) -> Result<(), ScopeError> {
        let unit = request.unit()?;
        let _turn = self.turns.acquire().await.context(|| "cannot queue for systemd")?;
        let started = patiently(async {
            tokio::select! {
                started = self.ask(&request, &unit) => started,
                () = arrival(request.pid, &unit) => Ok(Start::Done),
            }
        });
        match started.await.context(|| format!("cannot start {unit}"))? {
            Start::Done => Ok(()),
            Start::NameTaken => Err(ScopeError::NameTaken(unit)),
        }
    }

    /// Does not wait for the unit to stop. One that has gone is no error.
    pub async fn stop_unit(&self, unit: &str) -> Result<()> {
        let asked = patiently(async {
            match self.open().await?.call("StopUnit", &(unit, "fail")).await {
                Err(Fault::Refused { name, .. }) if name.ends_with(".NoSuchUnit") => Ok(()),
                answer => answer.map(drop),
            }
        });
        asked.await.context(|| format!("cannot stop {}", plain(unit)))
    }

    /// Limits the memory of all jobs together until the next boot, or lifts that limit.
    pub async fn limit_slice(&self, memory: Option<Size>) -> Result<()> {
        let properties = [("MemoryMax", Variant::from(memory.map_or(u64::MAX, |size| size.0)))];
        let limited = patiently(async {
            let mut link = self.open().await?;
            link.call("SetUnitProperties", &(SLICE, true, &properties[..])).await.map(drop)
        });
        limited.await.context(|| format!("cannot limit {SLICE}"))
    }

    /// Prefers the private socket, which spares a trip through the bus and works without one.
    async fn open(&self) -> Result<Link, Fault> {
        loop {
            let direct = match Link::direct(&self.private_socket).await {
                Ok(link) => return Ok(link),
                Err(fault) => fault,
            };
            match (direct, Link::through_bus(&self.bus_socket).await) {
                (_, Ok(link)) => return Ok(link),
                (Fault::Away, _) => sleep(RETRY_PAUSE).await,
                (fault, Err(_)) => return Err(fault),
            }
        }
    }

    async fn ask(&self, request: &ScopeRequest, unit: &str) -> Result<Start, Fault> {
        let mut asked_before = false;
        loop {
            match start_unit(&mut self.open().await?, request, unit).await {
                Err(Fault::Away) => asked_before = true,
                // The unit may be ours, from a request whose answer was lost.
                Ok(Start::NameTaken) if asked_before => {
                    let arrived = timeout(PATIENCE.duration() / 6, arrival(request.pid, unit));
                    return Ok(arrived.await.map_or(Start::NameTaken, |()| Start::Done));
                }
                answer => return answer,
            }
            sleep(RETRY_PAUSE).await;
        }
    }
}

/// [`Manager::start_scope`] for a caller with no runtime. It starts no thread.
pub fn start_scope_blocking(bus: Bus, request: ScopeRequest) -> Result<(), ScopeError> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.context(|| "cannot prepare to talk to systemd")?;
    runtime.block_on(Manager::new(bus).start_scope(request))
}

enum Start {
    Done,
    NameTaken,
}

async fn patiently<T>(work: impl Future<Output = Result<T, Fault>>) -> Result<T> {
    match timeout(PATIENCE.duration(), work).await {
        Ok(result) => result.map_err(|fault| Error::new(fault.to_string())),
        Err(_) => Err(Error::new(format!("systemd gave no answer within {PATIENCE}"))),
    }
}

async fn start_unit(link: &mut Link, request: &ScopeRequest, unit: &str) -> Result<Start, Fault> {
    let mut properties = request.properties();
    let job: OwnedObjectPath = loop {
        let helpers: &[(&str, Vec<(&str, Variant)>)] = &[];
        match link.call("StartTransientUnit", &(unit, "fail", &properties, helpers)).await {
            Ok(reply) => break reply.body().deserialize()?,
            Err(Fault::Refused { name, .. }) if name.ends_with(".UnitExists") => {
                return Ok(Start::NameTaken);
            }
            // Before systemd 253 a scope has no such setting, and outlives an OOM kill anyway.
            Err(Fault::Refused { message, .. })
                if message.contains("OOMPolicy")
                    && properties.pop_if(|(name, _)| *name == "OOMPolicy").is_some() => {}
            Err(fault) => return Err(fault),
        }
    };
    let result = link.job_result(&job).await?;
    if result == "done" && is_in_scope(request.pid, unit) {
        return Ok(Start::Done);
    }
    Err(Fault::Other(format!(
        "systemd did not move process {} there (result: {}); see `journalctl --unit {unit}`",
        request.pid,
        plain(result)
    )))
}

/// Watches the fact itself, as the bus drops a signal that is due while systemd re-executes.
async fn arrival(pid: i32, unit: &str) {
    loop {
        sleep(RETRY_PAUSE * 5).await;
        if is_in_scope(pid, unit) {
            return;
        }
    }
}

fn is_in_scope(pid: i32, unit: &str) -> bool {
    let scope = format!("/{SLICE}/{unit}");
    std::fs::read_to_string(format!("/proc/{pid}/cgroup")).is_ok_and(|text| {
        text.lines().any(|line| line.starts_with("0::") && line.ends_with(&scope))
    })
}

impl ScopeRequest {
    fn unit(&self) -> Result<String> {
        let fits = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        match !self.name.is_empty() && self.name.bytes().all(fits) {
            true => Ok(format!("{}.scope", self.name)),
            false => Err(Error::new(format!("'{}' cannot name a scope", plain(&self.name)))),
        }
    }

    /// `OOMPolicy` comes last, to be dropped for a systemd that lacks it.
    fn properties(&self) -> Vec<(&'static str, Variant<'static>)> {
        let mut properties = vec![
            ("Description", description(&self.description).into()),
            ("Slice", SLICE.into()),
            ("PIDs", vec![self.pid.cast_unsigned()].into()),
            ("Delegate", true.into()),
            // Jobs ignore this signal, and the keeper answers it with the job's own ladder.
            ("KillSignal", libc::SIGURG.into()),
            ("TimeoutStopUSec", self.stop_timeout.micros().max(1).into()),
            ("After", vec!["remote-fs.target", "network.target"].into()),
            ("TasksMax", u64::MAX.into()),
            ("CollectMode", "inactive-or-failed".into()),
        ];
        if self.before_agent {
            properties.push(("Before", vec!["jobpen.service"].into()));
        }
        properties.extend(self.cpu_weight.map(|weight| ("CPUWeight", u64::from(weight).into())));
        properties.push(("OOMPolicy", "continue".into()));
        properties
    }
}

/// systemd refuses Unicode's non-characters. It also writes the text to a unit file as it is,
/// where a last backslash would swallow the next setting at a `daemon-reload`.
fn description(text: &str) -> String {
    let is_character = |c| !matches!(c, '\u{fdd0}'..='\u{fdef}') && c as u32 & 0xfffe != 0xfffe;
    let text = plain(text).to_string();
    let mut chars = text.trim().chars().map(|c| if is_character(c) { c } else { '\u{fffd}' });
    let mut shown: String = chars.by_ref().take(MAX_DESCRIPTION_CHARS).collect();
    if chars.next().is_some() || shown.ends_with('\\') {
        shown.push_str("...");
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(name: &str) -> ScopeRequest {
        let (name, description) = (name.to_owned(), String::new());
        ScopeRequest {
            name,
            description,
            pid: 0,
            stop_timeout: Span::ZERO,
            before_agent: false,
            cpu_weight: None,
        }
    }

    #[test]
    fn a_description_is_one_harmless_line() {
        assert_eq!(description("a\nKillMode=none %h"), "a\\nKillMode=none %h");
        assert_eq!(description("dir\\ "), "dir\\...");
        assert_eq!(description("\u{ffff}\u{fdd0}é"), "\u{fffd}\u{fffd}é");
        assert_eq!(description(&"é".repeat(999)).chars().count(), MAX_DESCRIPTION_CHARS + 3);
    }

    #[test]
    fn only_plain_words_name_a_scope() {
        assert_eq!(request("jobpen-r4").unit().unwrap(), "jobpen-r4.scope");
        for name in ["", "a/b", "a b", "a.service"] {
            assert!(request(name).unit().is_err(), "{name}");
        }
    }

    #[tokio::test]
    async fn a_missing_manager_is_named_at_once() {
        let empty = tempfile::tempdir().unwrap();
        let manager = Manager {
            private_socket: empty.path().join("private"),
            bus_socket: empty.path().join("bus"),
            ..Manager::new(Bus::User)
        };
        let error = manager.start_scope(request("jobpen-1")).await.unwrap_err().to_string();
        assert!(
            error.starts_with("cannot start jobpen-1.scope: cannot reach systemd at"),
            "{error}"
        );
    }
}
