//! A job as a command reaches it with no agent: through its spool and its keeper.

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::unistd::geteuid;

use super::blocking::BlockingClient;
use super::deleted_spools::restore_deleted_files;
use super::follower::KeeperUpdate;
use super::fork::ForkedKeeper;
use super::lookup::{KeeperLookup, KeeperStatus, discard_unstarted};
use crate::error::{Context, Error, ErrorKind, Result, fail};
use crate::job::{Event, JobId, Moment, Record, Span};
use crate::keeper::protocol::Request;
use crate::linux::clock;
use crate::store::spool::{Header, JobAttempt, RunSpools, Spool};

/// How long a keeper has to appear, or to say its first word before a call.
pub(super) const KEEPER_TIMEOUT: Span = Span::from_secs(10);
/// How long to wait for that word when the spool will do. An outer job or a scheduler may have
/// frozen the keeper.
const GREETING_TIMEOUT: Span = Span::from_millis(200);
/// The pause between two looks for a keeper grows from the first of these to the second.
const LOOKUP_INTERVALS: (Span, Span) = (Span::from_millis(2), Span::from_millis(200));

pub struct SpooledJob {
    client: BlockingClient,
    /// Only the user who started a job gives it a new keeper: root does not trust another's spool.
    is_own: bool,
    header: Header,
    events: Vec<Event>,
    /// Counts only while no keeper is connected.
    search: KeeperSearch,
}

struct KeeperSearch {
    /// The pauses so far. Time in which the caller was stopped does not count against a keeper.
    waited: Span,
    next_lookup: Moment,
    may_replace: bool,
}

impl KeeperSearch {
    fn new(may_replace: bool) -> Self {
        Self { waited: Span::ZERO, next_lookup: clock::now(), may_replace }
    }

    /// Connects to the job's keeper, or starts one if it is dead. Gives the events that are new, or
    /// `None` if the job has not started.
    fn look_up(&mut self, client: &mut BlockingClient) -> Result<Option<Vec<Event>>> {
        let KeeperLookup { status, replay, stream, lock } =
            KeeperLookup::new(client.spool(), self.may_replace)?;
        let events = match replay? {
            Some(replay) => client.learn(replay),
            // A keeper listens before it writes the header.
            None if status == KeeperStatus::Listening => Vec::new(),
            None => return Ok(None),
        };
        stream.into_iter().for_each(|stream| client.connect(stream));
        let pause = Span::clamped(self.waited.seconds() / 4.0);
        let pause = pause.clamp(LOOKUP_INTERVALS.0, LOOKUP_INTERVALS.1);
        (self.waited, self.next_lookup) = (self.waited + pause, clock::now() + pause);
        let follower = client.follower();
        let is_keeperless = client.fd().is_none() && !follower.state().is_finished();
        let Some(id) = follower.header().map(|header| header.job.id).filter(|_| is_keeperless)
        else {
            return Ok(Some(events));
        };
        if let Some(writer) = lock {
            // The job of a `jobpen run` that has died has nobody left to run for.
            let resumption = follower.resumption(matches!(id, JobId::Run(_)), false);
            let forked = ForkedKeeper::detached(client.spool(), writer, resumption);
            forked.context(|| format!("cannot give job {id} a new keeper"))?;
            self.may_replace = false;
        }
        Ok(Some(events))
    }
}

fn no_keeper(id: JobId) -> Error {
    let why = format!("job {id} has no keeper; a jobpen command of its owner gives it a new one");
    Error::of(ErrorKind::TimedOut, why)
}

/// Finds the caller's jobs whose `jobpen run` and keeper are both dead. Each gets a new keeper, or
/// is cleared away if it never started.
pub fn replace_dead_keepers() -> Result<()> {
    // One spool that cannot be read must not leave the other jobs without a keeper.
    let mut result = restore_deleted_files();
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

impl SpooledJob {
    /// Like [`Self::open`], without waiting for the keeper. Until that is heard, the record is the
    /// spool's.
    pub fn reach(spool: Spool, is_own: bool) -> Result<Option<Self>> {
        let (mut client, mut search) = (BlockingClient::new(spool), KeeperSearch::new(is_own));
        let Some(mut events) = search.look_up(&mut client)? else { return Ok(None) };
        if client.follower().header().is_none() && client.is_readable_within(GREETING_TIMEOUT)? {
            let greeting = client.read()?;
            if let KeeperUpdate::Changed { events: new, .. } = client.hear(greeting) {
                events.extend(new);
            }
        }
        let header = client.follower().header().cloned();
        Ok(header.map(|header| Self { client, is_own, header, events, search }))
    }

    /// Returns when the job has a keeper or has finished. Gives `None` if there is no such job, or
    /// none yet.
    pub fn open(spool: Spool, is_own: bool) -> Result<Option<Self>> {
        let Some(mut job) = Self::reach(spool, is_own)? else { return Ok(None) };
        while !job.is_current() {
            if job.is_connected() && !job.client.is_readable_within(GREETING_TIMEOUT)? {
                break;
            }
            job.await_change()?;
        }
        Ok(Some(job))
    }

    /// Gives the keepers one short time, all together, to say their first word. A job that has no
    /// keeper that the caller could start, or that fails, is reported and keeps its spool's record.
    pub fn hear_all(jobs: &mut [Self], mut report: impl FnMut(Error)) -> Result<()> {
        let deadline = clock::now() + GREETING_TIMEOUT;
        let mut silent = Vec::from_iter(jobs.iter_mut().filter(|job| !job.is_current()));
        while !silent.is_empty() {
            let left = deadline - clock::now();
            let jobs = Vec::from_iter(silent.iter().map(|job| &**job));
            let mut ready = Self::which_are_ready(&jobs, left)?.into_iter();
            silent.retain_mut(|job| {
                ready.next() == Some(false)
                    || job.step().map_err(&mut report).is_ok() && !job.is_current()
            });
            if left == Span::ZERO {
                break;
            }
        }
        let keeperless = silent.iter().filter(|job| !job.is_connected() && !job.is_own);
        keeperless.for_each(|job| report(no_keeper(job.header.job.id)));
        Ok(())
    }

    /// Waits, for at most `longest`, until [`Self::step`] would not wait for one of `jobs`.
    pub(super) fn which_are_ready(jobs: &[&Self], longest: Span) -> Result<Vec<bool>> {
        let due_in = |job: &&Self| match job.is_connected() {
            true => job.client.has_buffered().then_some(Span::ZERO),
            false => Some(job.search.next_lookup - clock::now()),
        };
        let timeout = jobs.iter().filter_map(due_in).fold(longest, Span::min);
        let sockets = jobs.iter().filter_map(|job| job.client.fd());
        let mut fds = Vec::from_iter(sockets.map(|fd| PollFd::new(fd, PollFlags::POLLIN)));
        match ppoll(&mut fds, Some(timeout.duration().into()), None) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(errno) => return Err(errno).context(|| "cannot wait for the jobs' keepers"),
        }
        let mut has_input = fds.iter().map(|fd| fd.any().unwrap_or(true));
        let is_ready = |job: &&Self| {
            (job.is_connected() && has_input.next() == Some(true))
                || due_in(job) == Some(Span::ZERO)
        };
        Ok(jobs.iter().map(is_ready).collect())
    }

    pub(super) fn is_connected(&self) -> bool {
        self.client.fd().is_some()
    }

    pub(super) fn is_heard(&self) -> bool {
        self.client.follower().takes_calls()
    }

    /// Whether the record is known to be up to date.
    fn is_current(&self) -> bool {
        self.is_heard() || (self.is_finished() && !self.is_connected())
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
        let record = self.header.record_with_owner(self.client.follower().state());
        Record { keeper_fault: self.client.keeper_fault(), ..record }
    }

    /// Waits for the keeper's next message, and gives it if it answers a call. With no keeper, it
    /// looks for one once, and finds out what became of the job.
    pub(super) fn step(&mut self) -> Result<Option<Result<()>>> {
        if !self.is_connected() {
            if self.search.waited > KEEPER_TIMEOUT {
                return Err(no_keeper(self.header.job.id));
            }
            let Some(events) = self.search.look_up(&mut self.client)? else {
                fail!("the spool of job {} has gone", self.header.job.id)
            };
            self.events.extend(events);
            return Ok(None);
        }
        let (message, was_heard) = (self.client.read()?, self.is_heard());
        match self.client.hear(message) {
            KeeperUpdate::Answered((), answer) => return Ok(Some(answer)),
            KeeperUpdate::Changed { events, .. } => self.events.extend(events),
            KeeperUpdate::Gone(_) if was_heard => self.search = KeeperSearch::new(self.is_own),
            // A keeper that hangs up at once is not tried again without a pause, nor for ever.
            KeeperUpdate::Gone(_) => self.search.may_replace = self.is_own,
            KeeperUpdate::Drain | KeeperUpdate::ListProcesses | KeeperUpdate::Nothing => {}
        }
        self.client.flush().map(|()| None)
    }

    /// Waits until the job may have changed. It must not have finished.
    pub fn await_change(&mut self) -> Result<()> {
        if !self.is_connected() {
            std::thread::sleep((self.search.next_lookup - clock::now()).duration());
        }
        self.step().map(drop)
    }

    /// The call is sent once a keeper has been heard, and [`Self::step`] gives its answer.
    pub(super) fn ask(&mut self, request: Request) -> Result<()> {
        self.client.ask(request)
    }
}
