//! Starts the agent, puts its parts together, and exits.

use std::collections::BTreeSet;
use std::io::Write;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::rc::Rc;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::SigSet;
use nix::sys::stat::{Mode, umask};
use sd_notify::NotifyState;
use tokio::task::{LocalSet, spawn_local};

use super::configuration::load_policy;
use super::directories::JobDirectories;
use super::handle::AgentHandle;
use super::intake::Intake;
use super::interactive::Clients;
use super::jobs::{Announcer, Archive, EventLogs, Jobs, LogMarks, keep_summarising};
use super::keepers::Keepers;
use super::main_loop::Agent;
use super::presence::Presence;
use super::probes::{ProbeSite, Probes};
use super::restore::store_after_repairs;
use super::runner::Runner;
use super::scopes::{Scopes, reserve_memory};
use super::sensing::now;
use super::server::Server;
use super::signals::{self, AgentSignals};
use super::systemd::{activated_socket, feed_watchdog, notify};
use super::{logging, recovery};
use crate::error::{Context, Result};
use crate::job::plain;
use crate::keeper::CgroupPlace;
use crate::keeper::client::{ForkServerClient, replace_dead_keepers};
use crate::linux::cgroup::Controller;
use crate::linux::clock;
use crate::linux::lock::DirectoryLock;
use crate::linux::placement::{Leaf, Placement, PlacementMode};
use crate::linux::sys::heap;
use crate::policy::Policy;
use crate::queue::Scheduler;
use crate::store::history::{Database, History};
use crate::store::spool::AgentSpools;

pub struct AgentOptions {
    pub config: Option<PathBuf>,
    pub placement: PlacementMode,
    pub cgroup_parent: Option<PathBuf>,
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
    let (presence, history_lock) = Presence::claim()?;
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
        let setup =
            Setup { config, policy, placement, controllers, presence, history_lock, activated };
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
    presence: Presence,
    history_lock: DirectoryLock,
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
    let mut presence = setup.presence;
    let spools = AgentSpools::make(presence.runtime())?;
    let history = History::serve(Database::open(presence.state())?.holding(setup.history_lock))?;
    let scopes = match setup.placement {
        Placement::Scope(bus) => Some(Rc::new(Scopes::connect(bus).await?)),
        Placement::Nested(_) => None,
    };
    let fork_server = Rc::new(ForkServerClient::default());
    let place = CgroupPlace::of(&setup.placement);
    let probe_site = ProbeSite {
        fork_server: fork_server.clone(),
        scopes: scopes.clone(),
        place: place.clone(),
        runtime: presence.runtime().into(),
    };
    let keepers = Keepers::new(spools, place, fork_server.clone(), scopes.clone())?;
    let event_logs = EventLogs::new(move |append| {
        let fork_server = fork_server.clone();
        async move { fork_server.append(append).await }
    });
    let announcer = Announcer::new(LogMarks::open(presence.runtime())?, event_logs.clone());
    let jobs = Jobs::new(announcer, Archive::new(history.clone()));

    let is_activated = setup.activated.is_some();
    let listener = setup.activated.map_or_else(|| presence.bind(), Ok)?;
    presence.mark_jobs().unwrap_or_else(|error| tracing::warn!("{error}"));

    let recovered = recovery::read(&history, &keepers).await?;
    let (placement, scheduler) = (Rc::new(setup.placement), Scheduler::new(setup.policy, now()));
    let directories = JobDirectories::new(presence.state());
    let runner =
        Runner::new(jobs, keepers, directories, placement.clone(), scheduler.settings().clone());
    let intake = Intake::new(placement.clone(), setup.controllers);
    let mut agent = Agent::new(intake, scheduler, runner, history.clone(), clock::boot_id()?);
    agent.recover(recovered);
    let clients = Clients::recover(&mut agent);
    // The rows of a long queue took tens of megabytes on their way to the parts.
    heap::release_free_pages();
    reserve_memory(scopes.as_deref(), agent.settings()).await;
    let ready = format!(
        "jobpen {} is ready on {}: {}; placement {placement}; {} jobs taken over",
        env!("CARGO_PKG_VERSION"),
        plain(presence.socket().display()),
        agent.settings().capacity,
        agent.jobs().iter().len()
    );
    let agent = AgentHandle::spawn(agent, history);
    clients.watch(&agent);
    let mut probes = Probes::start(&agent, probe_site).await;
    if let Some(scopes) = &scopes {
        spawn_local(scopes.clone().keep_stopping_empty());
    }
    spawn_local(feed_watchdog());
    spawn_local(keep_summarising(agent.history().clone()));
    spawn_local(store_after_repairs(agent.clone()));
    let mut server = Server::start(&agent, listener, is_activated)?;
    tracing::info!("{ready}");
    notify(&[NotifyState::Ready]);

    tokio::select! {
        () = signals::obey(signals, &agent, setup.config, scopes, &mut probes) => {}
        never = presence.keep_mending(&agent, &mut server) => match never {},
    }
    presence.unbind()?;
    server.stop().await;
    probes.stop().await;
    // The history counts a queued entry as written, so the next agent would not write it.
    event_logs.written(None).await;
    agent.history().sync().await?;
    let (is_empty, is_busy) =
        agent.with(|agent| (agent.jobs().is_empty(), agent.jobs().is_busy())).await;
    let marked = if is_empty { presence.mark_no_jobs() } else { presence.mark_jobs() };
    marked.unwrap_or_else(|error| tracing::warn!("{error}"));
    Ok(JobsRemain(is_busy))
}
