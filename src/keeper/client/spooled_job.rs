//! A job as a command reaches it with no agent: through its spool and its keeper.

use nix::unistd::geteuid;

use super::blocking::BlockingClient;
use super::follower::KeeperUpdate;
use super::fork::ForkedKeeper;
use super::probe::{KeeperStatus, Probe, discard_unstarted};
use crate::error::{Context, ErrorKind, Result, fail};
use crate::job::{Event, JobId, Record, Span};
use crate::keeper::protocol::Request;
use crate::linux::clock;
use crate::store::spool::{Header, JobAttempt, RunSpools, Spool};

/// How long a keeper has to appear, or to say its first word before a call.
const KEEPER_TIMEOUT: Span = Span::from_secs(10);
/// How long to wait for that word when the spool will do. An outer job or a scheduler may have
/// frozen the keeper.
const GREETING_TIMEOUT: Span = Span::from_millis(200);
const PROBE_INTERVAL: Span = Span::from_millis(2);

pub struct SpooledJob {
    client: BlockingClient,
    /// Only the user who started a job gives it a new keeper: root does not trust another's spool.
    is_own: bool,
    header: Header,
    events: Vec<Event>,
}

/// Finds the caller's jobs whose `jobpen run` and keeper are both dead. Each gets a new keeper, or
/// is cleared away if it never started.
pub fn replace_dead_keepers() -> Result<()> {
    // One spool that cannot be read must not leave the other jobs without a keeper.
    let mut result = Ok(());
    for runs in RunSpools::readable().iter().filter(|runs| runs.uid == geteuid().as_raw()) {
        for spool in runs.ids()?.into_iter().map(|id| runs.spool(id)) {
            if spool.socket().exists() {
                result = result.and(replace_if_dead(spool));
            }
        }
    }
    result
}

fn replace_if_dead(spool: Spool) -> Result<()> {
    let Some(lock) = spool.take_over()? else { return Ok(()) };
    if spool.replay()?.is_none() {
        return discard_unstarted(&spool);
    }
    drop(lock);
    SpooledJob::open(spool, true).map(drop)
}

/// Returns when the job has a keeper or has finished, with the events that are new. Gives `None`
/// if it has not started.
fn find_keeper(client: &mut BlockingClient, is_own: bool) -> Result<Option<Vec<Event>>> {
    let (deadline, mut may_replace) = (clock::now() + KEEPER_TIMEOUT, is_own);
    let mut events = Vec::new();
    loop {
        let Probe { status, replay, stream, lock } = Probe::new(client.spool(), may_replace)?;
        match replay? {
            Some(replay) => events.extend(client.learn(replay)),
            // A keeper listens before it writes the header.
            None if status == KeeperStatus::Listening => {}
            None => return Ok(None),
        }
        if let Some(stream) = stream {
            client.connect(stream);
            if client.is_readable_within(GREETING_TIMEOUT)? {
                let greeting = client.read()?;
                if let KeeperUpdate::Changed { events: new, .. } = client.hear(greeting) {
                    events.extend(new);
                }
            }
        }
        let Some(id) = client.follower().header().map(|header| header.job.id) else {
            return Ok(None);
        };
        if client.fd().is_some() || client.follower().state().is_finished() {
            return Ok(Some(events));
        }
        if let Some(writer) = lock {
            // The job of a `jobpen run` that has died has nobody left to run for.
            let resumption = client.follower().resumption(matches!(id, JobId::Run(_)), false);
            let forked = ForkedKeeper::detached(client.spool(), writer, resumption);
            forked.context(|| format!("cannot give job {id} a new keeper"))?;
            may_replace = false;
        }
        if clock::now() > deadline {
            fail!(
                kind: ErrorKind::TimedOut,
                "job {id} has no keeper; a jobpen command of its owner gives it a new one"
            );
        }
        std::thread::sleep(PROBE_INTERVAL.duration());
    }
}

impl SpooledJob {
    /// Gives `None` if there is no such job, or none yet.
    pub fn open(spool: Spool, is_own: bool) -> Result<Option<Self>> {
        let mut client = BlockingClient::new(spool);
        let found = find_keeper(&mut client, is_own)?.zip(client.follower().header().cloned());
        Ok(found.map(|(events, header)| Self { client, is_own, header, events }))
    }

    /// Hangs up, so that a list of many jobs holds no descriptors.
    pub fn disconnected(mut self) -> Self {
        self.client.hang_up();
        self
    }

    pub fn spool(&self) -> &Spool {
        self.client.spool()
    }

    pub fn attempt(&self) -> &JobAttempt {
        &self.header.job
    }

    pub fn events(&self) -> &[Event] {
        &self.events
    }

    pub fn is_finished(&self) -> bool {
        self.client.follower().state().is_finished()
    }

    pub fn record(&self) -> Record {
        self.header.record_with_owner(self.client.follower().state())
    }

    /// Waits for the keeper's next message, and gives it if it answers a call. If the keeper goes,
    /// this finds out what became of the job.
    fn hear(&mut self) -> Result<Option<Result<()>>> {
        let message = self.client.read()?;
        match self.client.hear(message) {
            KeeperUpdate::Answered((), answer) => return Ok(Some(answer)),
            KeeperUpdate::Changed { events, .. } => self.events.extend(events),
            KeeperUpdate::Gone(_) if !self.is_finished() => {
                let Some(events) = find_keeper(&mut self.client, self.is_own)? else {
                    fail!("the spool of job {} has gone", self.header.job.id)
                };
                self.events.extend(events);
            }
            KeeperUpdate::Gone(_) | KeeperUpdate::Drain | KeeperUpdate::Nothing => {}
        }
        Ok(None)
    }

    /// Waits until the job changes. It must not have finished.
    pub fn await_change(&mut self) -> Result<()> {
        self.hear().map(drop)
    }

    /// Gives `false` if the job finished first.
    pub fn call(&mut self, request: Request) -> Result<bool> {
        if !self.client.follower().takes_calls()
            && !self.client.is_readable_within(KEEPER_TIMEOUT)?
        {
            fail!(
                kind: ErrorKind::TimedOut,
                "its keeper does not answer; is it stopped, or inside a job that is suspended?"
            );
        }
        if self.is_finished() {
            return Ok(false);
        }
        self.client.ask(request)?;
        while !self.is_finished() {
            if let Some(answer) = self.hear()? {
                return answer.map(|()| true);
            }
        }
        // The reply follows the entry, and a signal may be what ended the job.
        Ok(matches!(self.hear()?, Some(Ok(()))))
    }
}
