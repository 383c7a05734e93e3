//! Which waiting jobs start, and why the others wait.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::judge::Judge;
use super::preemption::Candidates;
use super::run::{Entry, Rank, Run};
use super::{Decision, Scheduler, Turn, count};
use crate::htcondor::classad::Side;
use crate::job::{Invalid, JobId, Ladder, Resources, Span};
use crate::lifecycle::Rules;
use crate::policy::explain::brief;
use crate::policy::rules::Knob;
use crate::policy::view::{Slot, Timed};
use crate::policy::{Job, Now};

/// What keeps a job from starting, however much room there is.
#[derive(Clone, Copy, PartialEq)]
enum Bar {
    TooLarge,
    /// `START`, which did not look at the job.
    StartForAll,
    Start,
    Requirements,
    /// It was requeued, and `PREEMPT` would stop it again at once.
    Preempt,
}

/// Counted for each job that is looked at, so that a turn ends even where nothing is evaluated.
const STEPS_PER_JOB: u64 = 50;

impl Scheduler {
    /// Refuses jobs of one user that could never start, or that are too many.
    pub fn check(&self, jobs: &[Job]) -> Result<(), Invalid> {
        let settings = self.settings();
        let too_many_pids = |job: &Job| {
            let most = settings.job_pids;
            let pids = job.spec.limits.pids.filter(|pids| *pids > most)?;
            Some(format!("--pids {pids} is above this node's limit of {most} (JOBPEN_JOB_PIDS)"))
        };
        for (place, job) in (1..).zip(jobs) {
            match (self.too_large(job).or_else(|| too_many_pids(job)), jobs.len()) {
                (None, _) => {}
                (Some(why), 1) => return Err(Invalid(why)),
                (Some(why), count) => {
                    return Err(Invalid(format!("job {place} of {count}: {why}")));
                }
            }
        }
        let Some(owner) = jobs.first().map(|job| &job.owner) else { return Ok(()) };
        let (waiting, most) =
            (self.pending_by_user.get(&owner.uid).unwrap_or(&0), settings.max_pending_per_user);
        if waiting + jobs.len() > most {
            return Err(Invalid(format!(
                "{} has {waiting} jobs waiting, and {} more would pass the limit of {most} \
                 (JOBPEN_MAX_PENDING_PER_USER); submit them when some have started",
                crate::job::plain(&owner.name),
                jobs.len()
            )));
        }
        Ok(())
    }

    fn too_large(&self, job: &Job) -> Option<String> {
        let (request, capacity) = (job.request(), self.settings().capacity);
        let (asked, has, knob) = if request.millicpus > capacity.millicpus {
            (
                Resources { memory: <_>::default(), ..request }.to_string(),
                capacity.cpus().to_string(),
                "NUM_CPUS",
            )
        } else if request.memory > capacity.memory {
            let has = format!("{} MiB", capacity.memory.mib());
            (format!("{} MiB of memory", request.memory.mib()), has, "MEMORY less RESERVED_MEMORY")
        } else {
            return None;
        };
        Some(format!(
            "the job can never fit: it asks for {asked}, and this node has {has} ({knob})"
        ))
    }

    pub(super) fn admits(&self) -> bool {
        !self.node.draining && !self.is_closed
    }

    /// Every job is ranked in the same empty slot, so that like jobs have like ranks.
    fn rank_judge<'a>(&'a self, job: &'a Job, now: Now) -> Judge<'a> {
        self.judge(Slot { number: 1, ..self.free_slot(self.settings().capacity) }, Some(job), now)
    }

    pub(super) fn rank(&self, job: &Job, now: Now) -> Rank {
        Rank(self.rank_judge(job, now).number(Knob::Rank).unwrap_or(0.0))
    }

    pub(super) fn rank_again(&mut self, id: JobId, now: Now) {
        self.ledger.spend(STEPS_PER_JOB);
        let Some(rank) = self.jobs.get(&id).map(|entry| self.rank(&entry.job, now)) else { return };
        let Some(entry) = self.jobs.get_mut(&id).filter(|entry| entry.rank != rank) else { return };
        let old = std::mem::replace(&mut entry.rank, rank);
        if self.occupancy.jobs.remove(&(old, id)) {
            self.occupancy.jobs.insert((rank, id));
        } else {
            self.barred.remove(&(Reverse(old), id));
            self.queue.remove(&(Reverse(old), id));
            self.queue.insert((Reverse(rank), id));
        }
    }

    pub(super) fn why_displaced(&self, entry: &Entry, by: JobId, now: Now) -> Option<String> {
        let other = self.jobs.get(&by)?;
        let because = self.rank_judge(&other.job, now).because(Knob::Rank);
        let (high, low) = (other.rank.0, entry.rank.0);
        Some(format!("RANK: job {by} ranks {high} ({because}) and this job {low}"))
    }

    fn bar(&self, entry: &Entry, slot: Slot, now: Now) -> Option<Bar> {
        if !self.settings().capacity.holds(entry.job.request()) {
            return Some(Bar::TooLarge);
        }
        let judge = self.judge(slot, Some(&entry.job), now);
        if !judge.fires(Knob::Start) {
            return Some(if judge.view.job_was_read() { Bar::Start } else { Bar::StartForAll });
        }
        let requirements = judge.job_attribute("Requirements");
        if requirements.is_some_and(|expr| !judge.eval(Side::Target, expr).is_true()) {
            return Some(Bar::Requirements);
        }
        (entry.job.attempt > 1 && self.once_started(entry, slot, now).preempts())
            .then_some(Bar::Preempt)
    }

    fn once_started<'a>(&'a self, entry: &'a Entry, slot: Slot, now: Now) -> Judge<'a> {
        let run = Run::new(slot.number, Span::ZERO, slot.cpu_busy, now.moment);
        self.judge(run.slot(self.share(&entry.job), entry.rank, now.moment), Some(&entry.job), now)
    }

    fn refresh_idle_slot(&mut self, now: Now) {
        let slot = self.free_slot(self.room());
        let is_busy = self.is_cpu_busy(slot, now);
        self.idle_cpu_busy.set(is_busy, now.moment);
        let unclaimed = Slot { state: Timed { value: "Unclaimed", ..slot.state }, ..slot };
        let state = match self.judge(unclaimed, None, now).value(Knob::IsOwner).is_true() {
            _ if self.node.draining => "Drained",
            true => "Owner",
            false => "Unclaimed",
        };
        self.idle_state.set(state, now.moment);
    }

    /// Goes down the queue as far as there is room, or room can be made.
    pub(super) fn admit(&mut self, until: u64, now: Now) {
        self.refresh_idle_slot(now);
        let mut claims = BTreeMap::new();
        let mut candidates: Option<Candidates> = None;
        let mut last: Option<Turn> = None;
        self.blocker = None;
        while self.admits() {
            let after = last.map_or(std::ops::Bound::Unbounded, std::ops::Bound::Excluded);
            let Some(&turn) = self.queue.range((after, std::ops::Bound::Unbounded)).next() else {
                break;
            };
            let Some(entry) = self.jobs.get(&turn.1) else { break };
            last = Some(turn);
            let (id, request) = (turn.1, entry.job.request());
            let starts = claims.is_empty() && self.room().holds(request);
            let outranks = self.occupancy.jobs.first().is_some_and(|(low, _)| *low < entry.rank);
            let offer = match starts || !outranks {
                true => None,
                false => {
                    candidates.get_or_insert_with(|| self.candidates()).offer(request, entry.rank)
                }
            };
            if !starts && offer.is_none() && self.room().millicpus == 0 && !outranks {
                self.blocker = Some(turn);
                break;
            }
            let mut slot = self.free_slot(offer.as_ref().map_or(self.room(), |offer| offer.room));
            slot.number = offer.iter().flat_map(|it| it.lowest_slot()).fold(slot.number, u32::min);
            let is_cleared = !starts && entry.cleared_in == Some(self.round);
            match if is_cleared { None } else { self.bar(entry, slot, now) } {
                Some(Bar::StartForAll) => {
                    self.blocker = Some(turn);
                    break;
                }
                Some(bar) => {
                    self.set_aside(turn, bar, slot, now);
                    candidates.iter_mut().zip(offer).for_each(|(all, offer)| all.decline(offer));
                }
                None if starts => {
                    self.start(turn, slot, now);
                    candidates = None;
                }
                None => {
                    self.jobs.entry(id).and_modify(|entry| entry.cleared_in = Some(self.round));
                    let Some((all, offer)) = candidates.as_mut().zip(offer) else {
                        self.blocker = Some(turn);
                        break;
                    };
                    claims.insert(id, all.accept(offer, request));
                    continue;
                }
            }
            // Only here, after a job has left the queue, so that each turn gets further.
            self.ledger.spend(STEPS_PER_JOB);
            if self.ledger.spent() >= until {
                return;
            }
        }
        self.must_admit = false;
        self.displace(claims);
    }

    fn set_aside(&mut self, turn: Turn, bar: Bar, slot: Slot, now: Now) {
        self.queue.remove(&turn);
        self.barred.insert(turn);
        let job = turn.1;
        let Some(entry) = self.jobs.get(&job) else { return };
        if bar == Bar::Preempt && !entry.flaps.reported {
            let start = self.judge(slot, Some(&entry.job), now).reason(Knob::Start);
            let preempt = self.once_started(entry, slot, now).reason(Knob::Preempt);
            let reason = format!(
                "it may start ({start}) but would be stopped at once ({preempt}), so it waits"
            );
            self.decisions.push(Decision::Flapping { job, reason });
            self.jobs.entry(job).and_modify(|entry| entry.flaps.reported = true);
        }
    }

    fn start(&mut self, turn: Turn, slot: Slot, now: Now) {
        let id = turn.1;
        let Some(entry) = self.jobs.get(&id) else { return };
        let judge = self.judge(slot, Some(&entry.job), now);
        let reason = match judge.is_set(Knob::Start) {
            true => format!("slot {}; {}", slot.number, judge.reason(Knob::Start)),
            false => format!("slot {} has room for {}", slot.number, entry.job.request()),
        };
        let rules = self.rules_for(&entry.job, &self.once_started(entry, slot, now));
        let Some(entry) = self.jobs.get_mut(&id) else { return };
        self.queue.remove(&turn);
        count(&mut self.pending_by_user, entry.job.owner.uid, -1);
        let number = self.occupancy.enter(id, entry.rank, entry.job.request(), slot.number);
        self.node.last_slot = self.occupancy.last_slot();
        entry.run = Some(Run::new(number, rules.grace(), slot.cpu_busy, now.moment).into());
        self.decisions.push(Decision::Start { job: id, slot: number, rules, reason });
    }

    fn rules_for(&self, job: &Job, judge: &Judge) -> Rules {
        let knob = Knob::MachineMaxVacateTime;
        let set = judge.is_set(knob).then(|| judge.number(knob)).flatten();
        let cap = set.or(knob.default().number()).map(Span::clamped);
        let takes_cap = set.is_some() || job.spec.process.is_some();
        let grace = cap.filter(|_| takes_cap).unwrap_or(Ladder::DEFAULT_GRACE);
        Rules {
            grace_cap: cap,
            killing_timeout: self.settings().killing_timeout,
            ..Rules::new(&job.spec, job.spec.ladder_or(self.settings().kill_signal, grace))
        }
    }

    /// Why a job is still pending, or `None` if it is not.
    pub fn why_waiting(&self, id: JobId, now: Now) -> Option<String> {
        let entry = self.jobs.get(&id).filter(|entry| entry.run.is_none())?;
        if self.is_closed {
            return Some("the agent is shutting down".into());
        }
        if self.node.draining {
            return Some("the node is draining".into());
        }
        if let Some(leaving) = self.claims.get(&id).filter(|leaving| !leaving.is_empty()) {
            let named: Vec<String> = leaving.iter().take(8).map(ToString::to_string).collect();
            let more = if leaving.len() > named.len() { ", ..." } else { "" };
            let plural = if leaving.len() > 1 { "s" } else { "" };
            return Some(format!(
                "waiting for job{plural} {}{more} to make room",
                named.join(", ")
            ));
        }
        let (slot, request) = (self.free_slot(self.room()), entry.job.request());
        let judge = self.judge(slot, Some(&entry.job), now);
        Some(match self.bar(entry, slot, now) {
            Some(Bar::TooLarge) => self.too_large(&entry.job)?,
            Some(Bar::Start | Bar::StartForAll) => {
                format!(
                    "START is {}: {}",
                    shown(&judge.value(Knob::Start)),
                    judge.because(Knob::Start)
                )
            }
            Some(Bar::Requirements) => {
                let expr = judge.job_attribute("Requirements")?;
                let evaluation = judge.view.context().run(Side::Target, expr);
                let why = match evaluation.exceeded {
                    Some(limit) => limit.to_string(),
                    None => judge.explain(Side::Target, expr, &[]),
                };
                format!("Requirements is {}: {why}", shown(&evaluation.value))
            }
            Some(Bar::Preempt) => {
                let why = self.once_started(entry, slot, now).reason(Knob::Preempt);
                format!("it would be stopped again at once ({why})")
            }
            None if !self.room().holds(request) => {
                let memory = if request.memory.0 > 0 { self.room().memory } else { request.memory };
                format!(
                    "waiting for {request}; the node has {} free",
                    Resources { memory, ..self.room() }
                )
            }
            None => match self.queue.first().filter(|first| first.1 != id) {
                Some((_, first)) => {
                    format!("waiting behind job {first}, which needs the room first")
                }
                None => "about to start".into(),
            },
        })
    }
}

fn shown(value: &crate::htcondor::classad::Value) -> String {
    crate::job::plain(brief(value)).to_string()
}
