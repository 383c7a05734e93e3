//! Reads what the last agent left, from its history and its keepers' spools.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use nix::unistd::geteuid;

use super::jobs::AttemptId;
use super::keepers::Keepers;
use super::unspooled::{FoundCgroup, HeldSpools, find_cgroups};
use crate::error::{Error, ErrorKind, Result};
use crate::job::{JobId, JobSpec, Moment, Owner, Span, Standing};
use crate::keeper::client::{KeeperLookup, KeeperStatus};
use crate::linux::clock;
use crate::policy::Settings;
use crate::store::history::{Claim, Database, History, NodeState, QueuedJob, Unfinished};
use crate::store::spool::{JobAttempt, Replay};

/// Keepers that the last agent started may be about to write their headers. They have this long,
/// all together. One that takes longer is followed through its socket.
const HEADER_TIMEOUT: Span = Span::from_secs(2);
const HEADER_INTERVAL: Duration = Duration::from_millis(10);

pub struct Recovered {
    pub last_id: u64,
    pub highest_pruned: u64,
    pub node: NodeState,
    /// The jobs that have a spool or processes, oldest first.
    pub started: Vec<(Unfinished, Trace)>,
    pub waiting: Vec<Unspooled>,
}

/// What was found of a job that has started.
pub enum Trace {
    Spool(Box<Replay>),
    /// Its spool is gone or damaged.
    Cgroup(FoundCgroup),
    /// Its spool cannot be read, and its keeper may know more.
    Unreadable,
    FromNewerRelease,
}

impl Trace {
    pub fn into_replay(self, row: &Unfinished, settings: &Settings) -> Option<Replay> {
        match self {
            Self::Spool(replay) => Some(*replay),
            Self::Cgroup(cgroup) => Some(cgroup.into_replay(row, settings)),
            Self::Unreadable | Self::FromNewerRelease => None,
        }
    }
}

/// A job with no spool. Its claim has been taken out of `row`.
pub struct Unspooled {
    pub row: Unfinished,
    pub was_claimed: bool,
    /// Set, to the reason, if the job may have run.
    pub lost: Option<&'static str>,
}

/// A job that the history has lost. It can run on, but not start again.
fn lost_row(id: AttemptId, spec: JobSpec, owner: Owner, submitted_at: Timestamp) -> Unfinished {
    let queued = QueuedJob {
        id: id.job,
        attempt: id.number,
        spec: Arc::new(JobSpec { log: None, ..spec }),
        owner,
        submitted_at,
        identity: None,
        inherited_limits: Arc::default(),
        cluster: id.job,
        may_requeue: false,
        is_dismissed: false,
        standing: Standing::fresh(),
        claim: None,
        logged: 0,
        unknown: Default::default(),
    };
    Unfinished { job: queued, events: Vec::new(), environment: None }
}

fn from_spool(job: &JobAttempt) -> Unfinished {
    let id = AttemptId { job: job.id, number: job.attempt };
    let mut row = lost_row(id, job.spec.clone(), job.owner.clone(), job.submitted_at);
    row.job.unknown = job.unknown.clone();
    row
}

/// Neither the history nor its spool says whose it is or what it runs, and it can still be stopped.
fn unknown_job(id: AttemptId, epoch: &str) -> Unfinished {
    let spec = JobSpec { command: ["unknown".into()].into(), ..JobSpec::default() };
    let owner = Owner { name: "unknown".into(), uid: geteuid().as_raw() };
    let mut row = lost_row(id, spec, owner, clock::wall());
    row.job.claim = Some(Claim { epoch: epoch.into(), has_started: true, ..Claim::default() });
    row
}

/// Gives `None` if the job never had a process, and then removes the spool. The inner error says why the
/// spool cannot be read.
async fn read_spool(
    keepers: &Keepers,
    id: AttemptId,
    deadline: Moment,
) -> Result<Option<Result<Replay>>> {
    let spool = keepers.spool(id);
    let error = loop {
        let KeeperLookup { status, replay, lock, .. } = KeeperLookup::by_lock(&spool)?;
        match (replay.transpose(), status) {
            (Some(Ok(replay)), _) => return Ok(Some(Ok(replay))),
            (Some(Err(error)), _) => break error,
            (None, KeeperStatus::Dead | KeeperStatus::NoSpool) => {
                keepers.discard_unstarted(id);
                drop(lock);
                return Ok(None);
            }
            (None, _) if spool.was_emptied() => {
                break Error::of(ErrorKind::Damaged, format!("{spool} has been emptied"));
            }
            (None, _) if clock::now() > deadline => {
                break Error::of(ErrorKind::TimedOut, format!("{spool} has no header yet"));
            }
            (None, _) => tokio::time::sleep(HEADER_INTERVAL).await,
        }
    };
    tracing::error!("{error}");
    Ok(Some(Err(error)))
}

fn is_newer(error: &Error) -> bool {
    error.kind() == ErrorKind::FromNewerRelease
}

pub async fn read(history: &History, keepers: &Keepers) -> Result<Recovered> {
    let stored =
        history.read(|history| Ok((history.last_job()?, history.node()?, history.unfinished()?)));
    let (mut last_id, node, unfinished) = stored.await?;
    let mut rows: BTreeMap<JobId, Unfinished> =
        unfinished.into_iter().map(|row| (row.job.id, row)).collect();
    let mut started = BTreeMap::new();
    let boot = clock::boot_id()?;
    let may_run = |row: &Unfinished| {
        row.job.claim.as_ref().is_some_and(|claim| claim.epoch.starts_with(&boot))
    };
    // Always searched, as a job may have lost both its spool and its row.
    let mut held = HeldSpools::find(keepers.spools(), &rows)?;
    let mut deleted = std::mem::take(&mut held.ours);
    // Listed afterwards, as a keeper may have made its spool again before it was looked at.
    let attempts =
        BTreeSet::from_iter(keepers.spooled()?.into_iter().chain(deleted.keys().copied()));
    let deadline = clock::now() + HEADER_TIMEOUT;
    // Newest first, as only a job's last attempt can still be running.
    for attempt in attempts.into_iter().rev() {
        let (id, spool) = (attempt.job, keepers.spool(attempt));
        last_id = last_id.max(id.number());
        let replay = match deleted.remove(&attempt) {
            Some(replay) => Some(Ok(replay)),
            None => read_spool(keepers, attempt, deadline).await?,
        };
        let Some(replay) = replay else { continue };
        let row = match rows.get(&id) {
            Some(row) if row.job.attempt == attempt.number => rows.remove(&id),
            None if !started.contains_key(&id) => {
                match (history.read(move |history| history.finished(id)).await, &replay) {
                    // Both the row and the spool are the newer release's to deal with.
                    (Err(error), _) if is_newer(&error) => continue,
                    (Err(error), _) => return Err(error),
                    (Ok(Some(_)), _) => None,
                    (Ok(None), Ok(replay)) => Some(from_spool(&replay.header.job)),
                    (Ok(None), Err(error)) => (!is_newer(error) && keepers.may_still_run(attempt))
                        .then(|| unknown_job(attempt, keepers.epoch())),
                }
            }
            _ => None,
        };
        let is_over =
            replay.as_ref().map_or_else(|error| !is_newer(error), |it| it.state.is_finished());
        let trace = match replay {
            Ok(replay) => Trace::Spool(Box::new(replay)),
            Err(error) if is_newer(&error) => Trace::FromNewerRelease,
            Err(_) => Trace::Unreadable,
        };
        match row {
            Some(row) => drop(started.insert(id, (row, trace))),
            // The last agent stored its end, and died before it removed the spool.
            None if is_over => spool.remove()?,
            None => {
                tracing::warn!(job_id = %id, "{spool} belongs to no job of this history, and is left alone");
            }
        }
    }
    let unreadable = started.values().filter(|(_, trace)| matches!(trace, Trace::Unreadable));
    let missing = unreadable.map(|(row, _)| row).chain(rows.values()).filter(|row| may_run(row));
    let missing = missing.map(|row| row.job.id).collect();
    for (id, cgroup) in find_by_cgroup(keepers, &held, &missing)? {
        tracing::warn!(job_id = %id, "job {id} has no usable spool, and was found by its cgroup");
        let row = rows.remove(&id).or_else(|| Some(started.remove(&id)?.0));
        started.extend(row.map(|row| (id, (row, Trace::Cgroup(cgroup)))));
    }
    for row in rows.values().filter(|row| may_run(row) && had_process(row)) {
        // It had a process, so its empty cgroup may be left.
        keepers.discard_unstarted(attempt_of(row));
    }
    let waiting = rows.into_values().map(|row| unspooled(row, keepers.epoch())).collect();
    let highest_pruned = history.read(Database::highest_pruned).await?;
    Ok(Recovered {
        last_id,
        highest_pruned,
        node,
        started: started.into_values().collect(),
        waiting,
    })
}

/// The first release erased a job's environment once the job had a process.
fn had_process(row: &Unfinished) -> bool {
    row.job.claim.as_ref().is_some_and(|claim| claim.has_started) || row.environment.is_none()
}

fn attempt_of(row: &Unfinished) -> AttemptId {
    AttemptId { job: row.job.id, number: row.job.attempt }
}

fn find_by_cgroup(
    keepers: &Keepers,
    held: &HeldSpools,
    missing: &BTreeSet<JobId>,
) -> Result<HashMap<JobId, FoundCgroup>> {
    let Some(parent) = keepers.cgroup_parent()?.filter(|_| !missing.is_empty()) else {
        return Ok(HashMap::new());
    };
    find_cgroups(&parent, held, |id| missing.contains(&id))
}

fn unspooled(mut row: Unfinished, epoch: &str) -> Unspooled {
    let (had_process, claim) = (had_process(&row), row.job.claim.take());
    let lost = match &claim {
        Some(claim) if claim.epoch != epoch => {
            Some("the machine was restarted, or the runtime directory emptied, while the job ran")
        }
        Some(_) if had_process => Some("its keeper and its spool are gone"),
        _ => None,
    };
    Unspooled { row, was_claimed: claim.is_some(), lost }
}
