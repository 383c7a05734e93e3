//! From nothing to a serving agent, and back.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::SigSet;
use nix::sys::stat::{Mode, umask};
use sd_notify::NotifyState;
use tokio::task::{LocalSet, spawn_local};

use super::server::Server;
use super::stopping::{Signals, notify};
use super::{Agent, deciding, logging};
use crate::error::{Context, Result, fail};
use crate::htcondor::config::Config;
use crate::job::plain;
use crate::linux::cgroup::Controller;
use crate::linux::placement::scope::Manager;
use crate::linux::placement::{Choice, Leaf, Placement};
use crate::linux::sys::descriptors;
use crate::linux::{dirs, sensors};
use crate::policy::{self, Policy};
use crate::queue::Scheduler;
use crate::store::history::{Database, History};
use crate::store::spool::AgentSpools;
use crate::watcher::Watcher;

pub struct Options {
    pub config: Option<PathBuf>,
    pub placement: Choice,
    pub cgroup_parent: Option<PathBuf>,
}

/// Reads the configuration, and gives with it what `policy check` finds.
pub fn load_policy(named: Option<&Path>) -> Result<(Policy, Vec<String>)> {
    let host = sensors::host()?;
    let config = Config::load(named, &host)?;
    let policy = Policy::compile(&config, &host)?;
    Ok((
        policy,
        policy::check(&config, &host).iter().map(|finding| plain(finding).to_string()).collect(),
    ))
}

/// Held for as long as the agent lives.
fn lock(dir: &Path, name: &str, mode: u32) -> Result<File> {
    match dirs::lock(&dir.join(name), mode)? {
        Some(file) => Ok(file),
        None => fail!(
            "another agent is already using {}; stop it, or give this one its own \
             JOBPEN_RUNTIME_DIR and JOBPEN_STATE_DIR",
            plain(dir.display())
        ),
    }
}

/// The socket that systemd passed, if it did. Every other inherited descriptor is closed.
fn activated_socket() -> Result<Option<UnixListener>> {
    let is_for_us =
        std::env::var("LISTEN_PID").is_ok_and(|pid| pid == std::process::id().to_string());
    let inherited = descriptors::take_inherited().context(|| "cannot list our descriptors")?;
    let socket = inherited.into_iter().find(|fd| is_for_us && fd.as_raw_fd() == 3);
    // The copy closes at `exec`.
    let copy = socket.map(|socket| socket.try_clone()).transpose();
    Ok(copy.context(|| "cannot take the socket from systemd")?.map(UnixListener::from))
}

fn bind(path: &Path) -> Result<UnixListener> {
    let shown = plain(path.display());
    if dirs::with_socket_path(path, |path| UnixStream::connect(path)).is_ok() {
        fail!(
            "something is already listening on {shown}; if that is systemd, use `systemctl start jobpen`"
        );
    }
    dirs::publish_socket(path, |path| UnixListener::bind(path))
}

/// The controllers that jobs will have, and the leaf that we moved to for that.
fn prepare(placement: &Placement) -> Result<(BTreeSet<Controller>, Option<Leaf>)> {
    let available = placement.controllers()?;
    let Placement::Nested(parent) = placement else { return Ok((available, None)) };
    parent.check_thawed()?;
    let leaf = parent.hand_down(&available).unwrap_or_else(|error| {
        tracing::warn!("not every limit can be enforced: {error}");
        None
    });
    Ok((parent.cgroup().handed_down()?, leaf))
}

pub fn run(options: Options) -> Result<()> {
    // Until its loop hears them, a signal must not end the agent.
    Signals::set().thread_block().context(|| "cannot block signals")?;
    // Other users must be able to enter a runtime directory that we make. Jobs bring their own.
    umask(Mode::from_bits_truncate(0o022));
    let activated = activated_socket()?;
    let (runtime, state) = (dirs::runtime()?, dirs::state()?);
    let _locks = (lock(&runtime, "agent.lock", 0o755)?, lock(&state, "history.lock", 0o700)?);
    let config = options
        .config
        .as_deref()
        .map(std::path::absolute)
        .transpose()
        .context(|| "cannot find the configuration")?;
    let (policy, findings) = load_policy(config.as_deref())?;
    let placement = Placement::choose(options.placement, options.cgroup_parent, true)?;
    // This forks, which only a process with one thread may.
    let swept = crate::keeper::client::kept::sweep();
    let mut log = logging::start()?;
    swept
        .err()
        .map(|error| error.to_string())
        .into_iter()
        .chain(findings)
        .for_each(|line| tracing::warn!("{line}"));

    let served = prepare(&placement).and_then(|(controllers, leaf)| {
        let parts = Parts { config, policy, placement, controllers, runtime, state, activated };
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let executor = builder.enable_all().build().context(|| "cannot start the agent's loop")?;
        let served = LocalSet::new().block_on(&executor, serve(parts));
        // A thread that waits on a name service must not hold up the exit.
        executor.shutdown_background();
        match (served?, leaf) {
            (JobsRemain(false), Some(leaf)) => leaf.leave(),
            _ => Ok(()),
        }
    });
    served.and(log.flush().context(|| "cannot write the log"))
}

struct Parts {
    config: Option<PathBuf>,
    policy: Policy,
    placement: Placement,
    controllers: BTreeSet<Controller>,
    runtime: PathBuf,
    state: PathBuf,
    activated: Option<UnixListener>,
}

struct JobsRemain(bool);

async fn serve(parts: Parts) -> Result<JobsRemain> {
    // Each running job takes a descriptor.
    let raised = getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most));
    raised.and(nix::sys::prctl::set_child_subreaper(true)).context(|| "cannot set up the agent")?;
    let signals = Signals::catch()?;
    SigSet::empty().thread_set_mask().context(|| "cannot unblock signals")?;
    let spools = AgentSpools::make(&parts.runtime)?;
    let agent = Rc::new(Agent {
        jobs: Default::default(),
        last_id: Default::default(),
        scheduler: Scheduler::new(parts.policy, deciding::now()).into(),
        has_work: Default::default(),
        attempt_ended: Default::default(),
        history: History::serve(Database::open(&parts.state)?)?,
        epoch: spools.epoch()?,
        spools,
        manager: match parts.placement {
            Placement::Scope(bus) => Some(Manager::connect(bus).await?),
            Placement::Nested(_) => None,
        },
        scope_failed: Default::default(),
        placement: parts.placement,
        controllers: parts.controllers,
        nursery: Default::default(),
        watcher: Watcher::open()
            .inspect_err(|why| tracing::warn!("crashes beneath wrappers go unseen: {why}"))
            .into(),
        sensing: Default::default(),
        logged: super::logged::Logged::open(&parts.runtime)?,
        logs: Default::default(),
        backlog: Default::default(),
        rations: Default::default(),
        pruning: Default::default(),
        events: tokio::sync::broadcast::Sender::new(4096),
        outcomes: Default::default(),
        standing_order: Default::default(),
    });
    let socket = parts.runtime.join(dirs::AGENT_SOCKET);
    let is_bound = parts.activated.is_none();
    let listener = parts.activated.map_or_else(|| bind(&socket), Ok)?;
    // A directory needs no free block on the file systems that hold /run.
    let mark = parts.runtime.join(dirs::AGENT_HAS_JOBS);
    dirs::make(&mark, 0o755).unwrap_or_else(|error| tracing::warn!("{error}"));
    agent.recover().await?;
    agent.prune();
    agent.keep_memory_back().await;
    spawn_local(agent.clone().watch_for_crashes());
    spawn_local(agent.clone().keep_deciding());
    spawn_local(agent.clone().stop_empty_scopes());
    spawn_local(pet_watchdog());
    let server = Server::start(&agent, listener)?;
    let capacity = agent.scheduler.borrow().settings().capacity.to_owned();
    tracing::info!(
        "jobpen {} is ready on {}: {capacity}; placement {}; {} jobs taken over",
        env!("CARGO_PKG_VERSION"),
        plain(socket.display()),
        agent.placement,
        agent.jobs.borrow().len()
    );
    notify(&[NotifyState::Ready]);

    agent.obey_signals(signals, parts.config).await;
    if is_bound {
        dirs::remove_file(&socket)?;
    }
    server.stop().await;
    agent.await_all_event_logs().await;
    agent.history.settle().await?;
    if agent.jobs.borrow().is_empty()
        && let Err(error) = std::fs::remove_dir(&mark)
    {
        tracing::warn!("cannot remove {}: {error}", plain(mark.display()));
    }
    Ok(JobsRemain(agent.has_attempts()))
}

async fn pet_watchdog() {
    while let Some(limit) = sd_notify::watchdog_enabled() {
        notify(&[NotifyState::Watchdog]);
        tokio::time::sleep(limit / 3).await;
    }
}
