//! What the scheduler is told of a job that has started.

use crate::job::{EventKind, Phase, Span};
use crate::lifecycle::Lifecycle;
use crate::linux::clock;
use crate::policy::Status;
use crate::queue::Adopted;
use crate::store::history::Unfinished;
use crate::store::spool::Replay;

/// A job whose outputs are being copied, or that is being cleaned up, counts as being killed, as
/// policy has nothing left to ask of it.
pub fn status_of(life: &Lifecycle) -> Status {
    let status = Status::of(life, clock::now());
    let phase = if life.is_over() { status.phase.max(Phase::Killing) } else { status.phase };
    Status { phase, ..status }
}

/// A job of a newer release keeps its resources, takes no orders, and cannot be preempted.
pub fn set_aside_status() -> Status {
    Status { phase: Phase::Killing, stuck: true, ..status_of(&Lifecycle::new(clock::now())) }
}

/// For a job that the last agent started.
pub fn adopted(row: &Unfinished, spool: Option<&Replay>) -> Adopted {
    let unknown = Lifecycle::new(clock::now());
    let status = status_of(spool.map_or(&unknown, |spool| &spool.state.life));
    let events = spool.map_or(&[][..], |spool| &spool.events);
    let is_change = |kind| {
        use EventKind::{Crashed, Flapping, MainExited, Reclaimed, Signaled, Warning};
        !matches!(kind, Signaled | Crashed | Warning | Flapping | Reclaimed | MainExited)
    };
    // A keeper of an earlier release has only the dates of its events.
    let by_dates = || {
        let last_change = events.iter().rfind(|event| is_change(event.event))?;
        Some(Span::clamped(clock::wall().duration_since(last_change.time).as_secs_f64()))
    };
    let changed_at = spool.and_then(|spool| spool.state.changed_at);
    Adopted {
        slot: row.job.claim.as_ref().map_or(0, |claim| claim.slot),
        resources: match (spool, &row.job.claim) {
            (Some(spool), _) => spool.header.resources.held(),
            (None, claim) => claim.as_ref().map(|it| it.resources.clone()).unwrap_or_default(),
        },
        // If it has finished, its attempt says so next, as for any job.
        status: Status { phase: status.phase.min(Phase::Killing), ..status },
        grace: spool.map_or(Span::ZERO, |spool| spool.header.job.rules.grace()),
        unchanged_for: changed_at.map(|at| clock::now() - at).or_else(by_dates).unwrap_or_default(),
        flapped: events.iter().any(|event| event.event == EventKind::Flapping),
    }
}
