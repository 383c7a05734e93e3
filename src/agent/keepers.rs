//! The agent's connections to keepers: the I/O that its attempts ask for.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::Pid;
use serde::Serialize;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::spawn_local;

use super::attempt::{Attempt, Input};
use super::jobs::AttemptId;
use super::mailbox::Mailbox;
use super::open_files::OpenFiles;
use super::scopes::Scopes;
use super::unspooled::{HeldSpools, find_cgroups};
use crate::error::{Error, Result};
use crate::job::InheritedLimits;
use crate::keeper::client::{
    AsyncConnection, ForkServerClient, KeeperLookup, KeeperProcess, KeeperStatus, ScopeMove,
    discard_unstarted,
};
use crate::keeper::fork_server::Work;
use crate::keeper::protocol::{Call, Message, Request};
use crate::keeper::{CgroupPlace, Launch, Resumption};
use crate::linux::placement::Parent;
use crate::linux::placement::scope::SLICE;
use crate::store::spool::{self, AgentSpools, Spool, Writer};

enum Completion {
    Forked(Result<(Pid, AsyncConnection)>),
    Input(Box<Input>),
}

impl From<Input> for Completion {
    fn from(input: Input) -> Self {
        Self::Input(Box::new(input))
    }
}

struct KeeperLink {
    /// Takes the lines for the keeper.
    lines: UnboundedSender<Vec<u8>>,
    pid: Option<i32>,
}

pub struct Keepers {
    spools: AgentSpools,
    /// Names this boot and this directory of spools, for claims.
    epoch: String,
    place: CgroupPlace,
    fork_server: Rc<ForkServerClient>,
    /// `None` with nested placement.
    scopes: Option<Rc<Scopes>>,
    connections: HashMap<AttemptId, KeeperLink>,
    /// The attempts whose first keepers are being forked.
    starting: HashSet<AttemptId>,
    /// Keepers whose spools have been deleted. Each is followed through the file that it has open.
    unspooled: HashMap<AttemptId, KeeperProcess>,
    completions: Mailbox<(AttemptId, Completion)>,
}

impl Keepers {
    pub fn new(
        spools: AgentSpools,
        place: CgroupPlace,
        fork_server: Rc<ForkServerClient>,
        scopes: Option<Rc<Scopes>>,
    ) -> Result<Self> {
        let epoch = spools.epoch()?;
        let (connections, starting, unspooled, completions) = Default::default();
        Ok(Self {
            spools,
            epoch,
            place,
            fork_server,
            scopes,
            connections,
            starting,
            unspooled,
            completions,
        })
    }

    pub fn epoch(&self) -> &str {
        &self.epoch
    }

    pub fn spools(&self) -> &AgentSpools {
        &self.spools
    }

    /// Makes the directory of spools again if it has been deleted, which begins another epoch.
    pub fn restore_directory(&mut self) -> Result<()> {
        self.spools.restore()?;
        self.spools.epoch().map(|epoch| self.epoch = epoch)
    }

    /// The cgroup that has the jobs' cgroups, or their scopes.
    pub fn cgroup_parent(&self) -> Result<Option<PathBuf>> {
        match &self.place {
            CgroupPlace::Nested(parent) => Ok(Some(parent.path().into())),
            CgroupPlace::Scope => {
                self.scopes.as_ref().map(|scopes| Ok(scopes.bus().top()?.join(SLICE))).transpose()
            }
        }
    }

    /// For an attempt whose spool cannot be read. What cannot be found out counts as running.
    pub fn may_still_run(&self, id: AttemptId) -> bool {
        let is_over = || -> Result<bool> {
            let spool = self.spool(id);
            let has_no_keeper = !spool.exists() || spool.take_over()?.is_some();
            let Some(parent) = self.cgroup_parent()? else { return Ok(has_no_keeper) };
            let cgroups = || find_cgroups(&parent, &HeldSpools::default(), |job| job == id.job);
            Ok(has_no_keeper && cgroups()?.is_empty())
        };
        is_over() != Ok(true)
    }

    /// The process at the other end of the connection, or else the keeper that last reported.
    pub fn process(&self, id: AttemptId, attempt: &Attempt) -> Option<KeeperProcess> {
        let connected = self.connections.get(&id).filter(|_| attempt.is_connected());
        let pid = connected.and_then(|link| link.pid).or(attempt.follower().state().keeper_pid)?;
        KeeperProcess::of(&self.spool(id), pid, attempt.follower().header())
    }

    /// The attempts that have a spool, oldest first.
    pub fn spooled(&self) -> Result<Vec<AttemptId>> {
        Ok(self
            .spools
            .attempts()?
            .into_iter()
            .map(|(job, number)| AttemptId { job, number })
            .collect())
    }

    pub fn spool(&self, id: AttemptId) -> Spool {
        self.spools.spool(id.job, id.number)
    }

    /// The next input for an attempt. Loses nothing if it is cancelled.
    pub async fn next(&mut self) -> (AttemptId, Input) {
        match self.completions.next().await {
            (id, Completion::Input(input)) => (id, *input),
            (id, Completion::Forked(forked)) => {
                self.starting.remove(&id);
                let connect = |(pid, connection): (Pid, _)| {
                    self.connect(id, connection, Some(pid.as_raw()));
                    pid
                };
                (id, Input::Forked(forked.map(connect)))
            }
        }
    }

    pub fn wake_after(&self, id: AttemptId, delay: Duration) {
        self.completions.send_after(delay, (id, Input::Woken.into()));
    }

    /// Fails if the node cannot run another job now.
    fn check_node(&self) -> Result<()> {
        let most = OpenFiles::now().running_jobs();
        if self.connections.len() + self.starting.len() >= most {
            let cause = format!("the agent's limit on open files allows only {most} running jobs");
            return Err(Error::new(cause).with_cure("raise it, as with LimitNOFILE in its unit"));
        }
        match &self.place {
            CgroupPlace::Nested(parent) => Parent::open(parent.path())?.check_thawed(),
            // The keeper would be frozen too, which is reported.
            CgroupPlace::Scope => Ok(()),
        }
    }

    /// Forks a job's first keeper while its claim is being stored, as each takes a while. The keeper
    /// does nothing until it is launched. `scope` is used if jobs have scopes.
    pub fn fork_to_start(
        &mut self,
        id: AttemptId,
        scope: Option<ScopeMove>,
        claim: impl Future<Output = Result<()>> + 'static,
    ) {
        let fork = self.check_node().map(|()| self.fork(scope));
        self.starting.extend(fork.is_ok().then_some(id));
        self.completions.spawn(async move {
            let forked = match fork {
                Ok(fork) => fork.await,
                Err(error) => Err(error),
            };
            (id, Completion::Forked(claim.await.and(forked)))
        });
    }

    pub fn fork_to_replace(&self, id: AttemptId) {
        let fork = self.fork(None);
        self.completions.spawn(async move { (id, Completion::Forked(fork.await)) });
    }

    fn fork(
        &self,
        scope: Option<ScopeMove>,
    ) -> impl Future<Output = Result<(Pid, AsyncConnection)>> + use<> {
        let (server, scope) = (self.fork_server.clone(), self.scopes.clone().zip(scope));
        async move {
            let (keeper, connection) = server.fork().await?;
            if let Some((scopes, scope)) = scope {
                // It is large, and each start would otherwise carry several copies of it.
                Box::pin(scopes.move_keeper(&scope, keeper)).await?;
            }
            Ok((keeper, connection))
        }
    }

    pub fn launch(&self, id: AttemptId, launch: Launch, inherited_limits: InheritedLimits) {
        let (spool, launch) = (self.spool(id), Box::new(launch));
        self.send(id, &Work::Start { spool, launch, inherited_limits });
    }

    pub fn resume(&self, id: AttemptId, resumption: Resumption) {
        self.send(id, &Work::Resume { spool: self.spool(id), resumption });
    }

    pub fn call(&self, id: AttemptId, call: &Call) {
        self.send(id, call);
    }

    /// If the keeper has gone, the attempt is told that in its turn.
    fn send(&self, id: AttemptId, line: &impl Serialize) {
        if let Some(link) = self.connections.get(&id) {
            drop(link.lines.send(spool::line(line)));
        }
    }

    /// Connects to the keeper if it listens. If it is dead, this also gives the spool's lock, to
    /// hold while the input's effects are carried out.
    pub fn look_up(&mut self, id: AttemptId, attempt: &Attempt) -> (Input, Option<Writer>) {
        let lookup = KeeperLookup::new(&self.spool(id), true).and_then(|mut lookup| {
            if let Some(stream) = lookup.stream {
                let peer = getsockopt(&stream, sockopt::PeerCredentials).ok();
                self.connect(id, AsyncConnection::new(stream)?, peer.map(|peer| peer.pid()));
                self.unspooled.remove(&id);
            } else if lookup.status != KeeperStatus::Unknown
                && let Some(keeper) =
                    self.unspooled.remove(&id).or_else(|| self.process(id, attempt))
                && let Some(held) = keeper.spool()
            {
                // Asked first, so that the spool of a keeper that has ended is read to its end.
                let has_ended = keeper.has_ended();
                lookup.replay = held.replay();
                if !has_ended {
                    keeper.ask_to_restore_files()?;
                    lookup.status = KeeperStatus::Unknown;
                    self.unspooled.insert(id, keeper);
                }
            }
            Ok((Input::LookedUp(lookup.status, lookup.replay), lookup.lock))
        });
        lookup.unwrap_or_else(|error| (Input::LookupFailed(error), None))
    }

    fn connect(&mut self, id: AttemptId, connection: AsyncConnection, pid: Option<i32>) {
        let (lines, outgoing) = mpsc::unbounded_channel();
        self.connections.insert(id, KeeperLink { lines, pid });
        let completions = self.completions.sender();
        let heard = move |message| drop(completions.send((id, Input::Heard(message, None).into())));
        spawn_local(async move {
            if let Err(error) = relay(connection, outgoing, &heard).await {
                tracing::warn!(job_id = %id.job, "job {}: {error}", id.job);
                heard(None);
            }
        });
    }

    /// A process that has not been given its work then ends.
    pub fn disconnect(&mut self, id: AttemptId) {
        self.connections.remove(&id);
        self.unspooled.remove(&id);
    }

    /// For an attempt whose keeper died before it wrote the spool's header.
    pub fn discard_unstarted(&self, id: AttemptId) {
        // The cgroup is named too, as the spool may be gone or may not list it.
        warn_if_failed(id, self.place.clear(id.job).and(discard_unstarted(&self.spool(id))));
    }

    /// The history has the attempt's end, so its keeper and its spool may go.
    pub fn release(&mut self, id: AttemptId, was_claimed: bool) {
        self.call(id, &Call { id: None, request: Request::Stored });
        self.disconnect(id);
        if was_claimed || self.spool(id).exists() {
            warn_if_failed(id, self.spool(id).remove());
        }
    }
}

pub fn warn_if_failed(id: AttemptId, result: Result<()>) {
    if let Err(error) = result {
        tracing::warn!(job_id = %id.job, "job {}: {error}", id.job);
    }
}

/// Runs until the keeper has gone, or `outgoing` is closed and all of it sent.
async fn relay(
    mut keeper: AsyncConnection,
    mut outgoing: UnboundedReceiver<Vec<u8>>,
    heard: impl Fn(Option<Message>),
) -> Result<()> {
    loop {
        tokio::select! {
            biased;
            message = keeper.receive() => {
                let message = message?;
                let is_last = matches!(message, None | Some(Message::Declined { .. }));
                heard(message);
                if is_last {
                    return Ok(());
                }
            }
            line = outgoing.recv() => match line {
                Some(line) => keeper.send(&line).await?,
                None => return Ok(()),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::os::unix::net::UnixListener;

    use super::*;
    use crate::agent::tests::on_loop;
    use crate::job::JobId;

    #[test]
    fn a_keeper_is_heard_and_is_told_before_its_spool_goes() {
        on_loop(|dir| async move {
            let spools = AgentSpools::make(&dir).unwrap();
            let mut keepers =
                Keepers::new(spools, CgroupPlace::Scope, Rc::default(), None).unwrap();
            let id = AttemptId { job: JobId::Agent(7), number: 2 };
            let spool = keepers.spool(id);
            let _lock = spool.create().unwrap();
            let listener = UnixListener::bind(spool.socket()).unwrap();
            let found = keepers.look_up(id, &Attempt::adopt(None, 0).0);
            assert!(matches!(found, (Input::LookedUp(KeeperStatus::Listening, _), None)));

            let mut keeper = listener.accept().unwrap().0;
            keeper.write_all(b"\"drain\"\n").unwrap();
            let (heard_id, input) = keepers.next().await;
            assert!(heard_id == id && matches!(input, Input::Heard(Some(Message::Drain), None)));

            keepers.release(id, true);
            assert!(!spool.exists());
            let read = move || BufReader::new(keeper).lines().next().unwrap().unwrap();
            let said = tokio::task::spawn_blocking(read).await.unwrap();
            assert_eq!(said, r#"{"id":null,"request":"stored"}"#);
        });
    }
}
