//! Starts the agent, puts its parts together, and exits.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Write;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::SigSet;
use nix::sys::stat::{Mode, umask};
use sd_notify::NotifyState;
use tokio::task::{LocalSet, spawn_local};

use super::handle::AgentHandle;
use super::intake::Intake;
use super::jobs::{Announcer, Archive, EventLogs, Jobs, LogMarks};
use super::keepers::Keepers;
use super::main_loop::Agent;
use super::runner::Runner;
use super::scopes::{Scopes, reserve_memory};
use super::sensing::now;
use super::server::Server;
use super::signals::{self, AgentSignals, load_policy};
use super::systemd::{activated_socket, feed_watchdog, notify};
use super::{logging, recovery};
use crate::error::{Context, Result, fail};
use crate::job::plain;
use crate::keeper::CgroupPlace;
use crate::keeper::client::{ForkServerClient, replace_dead_keepers};
use crate::linux::cgroup::Controller;
use crate::linux::dirs;
use crate::linux::placement::{Leaf, Placement, PlacementMode};
use crate::policy::Policy;
use crate::queue::Scheduler;
use crate::store::history::{Database, History};
use crate::store::spool::AgentSpools;

pub struct AgentOptions {
    pub config: Option<PathBuf>,
    pub placement: PlacementMode,
    pub cgroup_parent: Option<PathBuf>,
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
    let leaf = parent.enable_controllers(&available).unwrap_or_else(|error| {
        tracing::warn!("not every limit can be enforced: {error}");
        None
    });
    Ok((parent.cgroup().enabled_for_children()?, leaf))
}

pub fn run(options: AgentOptions) -> Result<()> {
    // Until its loop hears them, a signal must not end the agent.
    AgentSignals::set().thread_block().context(|| "cannot block signals")?;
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
    let replaced = replace_dead_keepers();
    let mut log = logging::start()?;
    replaced
        .err()
        .map(|error| error.to_string())
        .into_iter()
        .chain(findings)
        .for_each(|line| tracing::warn!("{line}"));

    let served = prepare(&placement).and_then(|(controllers, leaf)| {
        let setup = Setup { config, policy, placement, controllers, runtime, state, activated };
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let executor = builder.enable_all().build().context(|| "cannot start the agent's loop")?;
        let served = LocalSet::new().block_on(&executor, serve(setup));
        // A thread that waits on a name service must not hold up the exit.
        executor.shutdown_background();
        match (served?, leaf) {
            (JobsRemain(false), Some(leaf)) => leaf.leave(),
            _ => Ok(()),
        }
    });
    served.and(log.flush().context(|| "cannot write the log"))
}

struct Setup {
    config: Option<PathBuf>,
    policy: Policy,
    placement: Placement,
    controllers: BTreeSet<Controller>,
    runtime: PathBuf,
    state: PathBuf,
    activated: Option<UnixListener>,
}

struct JobsRemain(bool);

async fn serve(setup: Setup) -> Result<JobsRemain> {
    // Each running job takes a descriptor.
    let raised = getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most));
    raised.and(nix::sys::prctl::set_child_subreaper(true)).context(|| "cannot set up the agent")?;
    let signals = AgentSignals::catch()?;
    SigSet::empty().thread_set_mask().context(|| "cannot unblock signals")?;
    let spools = AgentSpools::make(&setup.runtime)?;
    let history = History::serve(Database::open(&setup.state)?)?;
    let scopes = match setup.placement {
        Placement::Scope(bus) => Some(Rc::new(Scopes::connect(bus).await?)),
        Placement::Nested(_) => None,
    };
    let fork_server = Rc::new(ForkServerClient::default());
    let place = CgroupPlace::of(&setup.placement);
    let keepers = Keepers::new(spools, place, fork_server.clone(), scopes.clone())?;
    let event_logs = EventLogs::new(move |append| {
        let fork_server = fork_server.clone();
        async move { fork_server.append(append).await }
    });
    let announcer = Announcer::new(LogMarks::open(&setup.runtime)?, event_logs.clone());
    let jobs = Jobs::new(announcer, Archive::new(history.clone()));

    let socket = setup.runtime.join(dirs::AGENT_SOCKET);
    let is_bound = setup.activated.is_none();
    let listener = setup.activated.map_or_else(|| bind(&socket), Ok)?;
    // This is a directory, as that needs no free block on the file systems that hold /run.
    let has_jobs = setup.runtime.join(dirs::AGENT_HAS_JOBS);
    dirs::make(&has_jobs, 0o755).unwrap_or_else(|error| tracing::warn!("{error}"));

    let recovered = recovery::read(&history, &keepers).await?;
    let (placement, scheduler) = (Rc::new(setup.placement), Scheduler::new(setup.policy, now()));
    let runner = Runner::new(jobs, keepers, placement.clone(), scheduler.settings().clone());
    let mut agent =
        Agent::new(Intake::new(placement.clone(), setup.controllers), scheduler, runner);
    agent.recover(recovered);
    reserve_memory(scopes.as_deref(), agent.settings()).await;
    let ready = format!(
        "jobpen {} is ready on {}: {}; placement {placement}; {} jobs taken over",
        env!("CARGO_PKG_VERSION"),
        plain(socket.display()),
        agent.settings().capacity,
        agent.jobs().iter().len()
    );
    let agent = AgentHandle::spawn(agent, history);
    if let Some(scopes) = &scopes {
        spawn_local(scopes.clone().keep_stopping_empty());
    }
    spawn_local(feed_watchdog());
    let server = Server::start(&agent, listener)?;
    tracing::info!("{ready}");
    notify(&[NotifyState::Ready]);

    signals::obey(signals, &agent, setup.config, scopes).await;
    if is_bound {
        dirs::remove_file(&socket)?;
    }
    server.stop().await;
    // The history counts a queued entry as written, so the next agent would not write it.
    event_logs.written(None).await;
    agent.history().sync().await?;
    let (is_empty, is_busy) =
        agent.with(|agent| (agent.jobs().is_empty(), agent.jobs().is_busy())).await;
    if is_empty && let Err(error) = std::fs::remove_dir(&has_jobs) {
        tracing::warn!("cannot remove {}: {error}", plain(has_jobs.display()));
    }
    Ok(JobsRemain(is_busy))
}
