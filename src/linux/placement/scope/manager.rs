//! Requests to a systemd manager.
//!
//! Each request has a connection of its own. systemd sends every signal to every private
//! connection, so one that stayed open would wake the agent for each unit on the machine, and
//! would be broken by each `daemon-reexec`.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use nix::unistd::{Pid, geteuid};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use zbus::zvariant::{OwnedObjectPath, Value};

use super::connection::{BusConnection, BusError};
use super::request::{SLICE, ScopeRequest};
use crate::error::{Context, Error, ErrorKind, Result, fail};
use crate::job::{Size, Span, plain};
use crate::linux::cgroup::Mount;
use crate::linux::procs;

/// How long systemd may take over one request, a reload or re-execution included.
const REQUEST_TIMEOUT: Span = Span::from_secs(30);
/// How long a request whose reply was lost may still take to move the process.
const LOST_REPLY_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(50);
const CGROUP_POLL_INTERVAL: Duration = Duration::from_millis(250);
/// systemd has one thread, and its work for each request grows with the open connections.
const MAX_CONNECTIONS: usize = 4;

const NO_SUCH_UNIT: &str = "org.freedesktop.systemd1.NoSuchUnit";
const UNIT_EXISTS: &str = "org.freedesktop.systemd1.UnitExists";
/// systemd gives this error for a property that it does not know, too.
const PROPERTY_READ_ONLY: &str = "org.freedesktop.DBus.Error.PropertyReadOnly";

/// Whose manager makes the scope.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Bus {
    System,
    User,
}

impl Bus {
    /// The top of the cgroup tree that this manager controls.
    pub fn top(self) -> Result<PathBuf> {
        let mut top = Mount::find()?.point;
        if self == Self::User {
            top.push(format!("user.slice/user-{0}.slice/user@{0}.service", geteuid()));
        }
        Ok(top)
    }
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
        match error {
            ScopeError::Failed(error) => error,
            ScopeError::NameTaken(_) => Self::new(error),
        }
    }
}

/// A systemd manager. Clones share one queue of requests.
#[derive(Debug, Clone)]
pub struct Manager {
    private_socket: PathBuf,
    bus_socket: PathBuf,
    connections: Arc<Semaphore>,
}

impl Manager {
    /// Unlike [`Self::connect`], this does not check that systemd answers.
    pub fn new(bus: Bus) -> Self {
        let (directory, bus_socket) = match bus {
            Bus::System => (PathBuf::from("/run"), "dbus/system_bus_socket"),
            Bus::User => {
                let named = std::env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from);
                let usual = || format!("/run/user/{}", geteuid()).into();
                (named.filter(|path| path.is_absolute()).unwrap_or_else(usual), "bus")
            }
        };
        Self::at(directory.join("systemd/private"), directory.join(bus_socket))
    }

    pub(super) fn at(private_socket: PathBuf, bus_socket: PathBuf) -> Self {
        Self { private_socket, bus_socket, connections: Arc::new(Semaphore::new(MAX_CONNECTIONS)) }
    }

    /// Finds the manager, and checks that it answers.
    pub async fn connect(bus: Bus) -> Result<Self> {
        let manager = Self::new(bus);
        with_timeout(async { manager.open().await.map(drop) }).await?;
        Ok(manager)
    }

    /// Returns once the process is in `jobpen.slice/NAME.scope`, whose cgroup is delegated.
    pub async fn start_scope(&self, request: ScopeRequest) -> Result<(), ScopeError> {
        let unit = request.unit()?;
        let _permit = self.connections.acquire().await.context(|| "cannot queue for systemd")?;
        let started = with_timeout(async {
            tokio::select! {
                started = self.start_with_retries(&request, &unit) => started,
                () = wait_until_in_scope(request.pid, &unit) => Ok(StartResult::Done),
            }
        });
        match started.await.context(|| format!("cannot start {unit}"))? {
            StartResult::Done => Ok(()),
            StartResult::NameTaken => Err(ScopeError::NameTaken(unit)),
        }
    }

    /// Does not wait for the unit to stop. One that has gone is no error.
    pub async fn stop_unit(&self, unit: &str) -> Result<()> {
        let asked = with_timeout(async {
            match self.open().await?.call("StopUnit", &(unit, "fail")).await {
                Err(BusError::Refused { name, .. }) if name == NO_SUCH_UNIT => Ok(()),
                answer => answer.map(drop),
            }
        });
        asked.await.context(|| format!("cannot stop {}", plain(unit)))
    }

    /// Limits the memory of all jobs together until the next boot, or lifts that limit.
    pub async fn limit_slice(&self, memory: Option<Size>) -> Result<()> {
        let properties = [("MemoryMax", Value::from(memory.map_or(u64::MAX, |size| size.0)))];
        let limited = with_timeout(async {
            let mut connection = self.open().await?;
            connection.call("SetUnitProperties", &(SLICE, true, &properties[..])).await.map(drop)
        });
        limited.await.context(|| format!("cannot limit {SLICE}"))
    }

    /// Prefers the private socket, which spares a trip through the bus and works without one.
    async fn open(&self) -> Result<BusConnection, BusError> {
        loop {
            let direct = match BusConnection::direct(&self.private_socket).await {
                Ok(connection) => return Ok(connection),
                Err(error) => error,
            };
            match (direct, BusConnection::through_bus(&self.bus_socket).await) {
                (_, Ok(connection)) => return Ok(connection),
                (BusError::Disconnected, _) => sleep(RETRY_PAUSE).await,
                (error, Err(_)) => return Err(error),
            }
        }
    }

    async fn start_with_retries(
        &self,
        request: &ScopeRequest,
        unit: &str,
    ) -> Result<StartResult, BusError> {
        let mut asked_before = false;
        loop {
            match start_unit(&mut self.open().await?, request, unit).await {
                Err(BusError::Disconnected) => asked_before = true,
                // The unit may be ours, from a request whose answer was lost.
                Ok(StartResult::NameTaken) if asked_before => {
                    let arrived =
                        timeout(LOST_REPLY_TIMEOUT, wait_until_in_scope(request.pid, unit));
                    return Ok(arrived
                        .await
                        .map_or(StartResult::NameTaken, |()| StartResult::Done));
                }
                answer => return answer,
            }
            sleep(RETRY_PAUSE).await;
        }
    }
}

enum StartResult {
    Done,
    NameTaken,
}

async fn with_timeout<T>(work: impl Future<Output = Result<T, BusError>>) -> Result<T> {
    match timeout(REQUEST_TIMEOUT.duration(), work).await {
        Ok(result) => Ok(result?),
        Err(_) => {
            fail!(kind: ErrorKind::TimedOut, "systemd gave no answer within {REQUEST_TIMEOUT}")
        }
    }
}

async fn start_unit(
    connection: &mut BusConnection,
    request: &ScopeRequest,
    unit: &str,
) -> Result<StartResult, BusError> {
    let mut properties = request.properties();
    properties.push(("OOMPolicy", "continue".into()));
    let job: OwnedObjectPath = loop {
        let auxiliary_units: &[(&str, Vec<(&str, Value)>)] = &[];
        match connection
            .call("StartTransientUnit", &(unit, "fail", &properties, auxiliary_units))
            .await
        {
            Ok(reply) => break reply.body()?,
            Err(BusError::Refused { name, .. }) if name == UNIT_EXISTS => {
                return Ok(StartResult::NameTaken);
            }
            // Before systemd 253 a scope has no such setting, and outlives an OOM kill anyway.
            Err(BusError::Refused { name, .. })
                if name == PROPERTY_READ_ONLY
                    && properties.pop_if(|(name, _)| *name == "OOMPolicy").is_some() => {}
            Err(error) => return Err(error),
        }
    };
    let result = connection.job_result(&job).await?;
    if result == "done" && is_in_scope(request.pid, unit) {
        return Ok(StartResult::Done);
    }
    Err(BusError::Failed(Error::new(format!(
        "systemd did not move process {} there (result: {}); see `journalctl --unit {unit}`",
        request.pid,
        plain(result)
    ))))
}

/// Returns once the process is in the scope. This backs up systemd's `JobRemoved` signal, which is
/// lost if it is due while systemd re-executes.
async fn wait_until_in_scope(pid: Pid, unit: &str) {
    loop {
        sleep(CGROUP_POLL_INTERVAL).await;
        if is_in_scope(pid, unit) {
            return;
        }
    }
}

fn is_in_scope(pid: Pid, unit: &str) -> bool {
    procs::cgroup(pid).is_ok_and(|cgroup| cgroup.ends_with(Path::new(SLICE).join(unit)))
}
