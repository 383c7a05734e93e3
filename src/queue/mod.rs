//! Which jobs start, and which are suspended, continued or stopped. Pure: no clock, no I/O.
//!
//! A [`Policy`] is compiled from a configuration, and a [`Scheduler`] applies it. The agent and
//! `policy simulate` drive the same one.
//!
//! # Driving a scheduler
//!
//! Tell it what happened. Each of these is cheap, and decides nothing by itself.
//!
//! | what happened | call |
//! |---|---|
//! | jobs are submitted | [`Job::new`] and [`Scheduler::check`] refuse; once stored, [`Scheduler::enqueue`] |
//! | a pending job is read back after a restart | [`Job::new`], [`Scheduler::enqueue`] |
//! | a running job is found after a restart | [`Job::new`], [`Scheduler::adopt`], all before the first `decide`, as are a stored drain and overrides |
//! | a started job changes | [`Scheduler::update`] with [`Status::of`]; it gets no order before the first |
//! | a job finishes, fails to start or is withdrawn | [`Scheduler::remove`], or [`Scheduler::requeue`] |
//! | `node set`, `node unset` | [`Scheduler::set`], [`Scheduler::unset`]; store [`Scheduler::overrides`] |
//! | `drain`, `drain --cancel` | [`Scheduler::drain`] |
//! | reload | [`Policy::compile`], [`Scheduler::reload`] |
//! | shutdown | [`Scheduler::close`]; the driver stops the jobs itself |
//!
//! After any of them, and when [`Scheduler::next_poll`] comes:
//!
//! ```text
//! if scheduler.next_poll().is_some_and(|at| at <= now.moment) {
//!     scheduler.poll(sense(scheduler.needs()), now);
//! }
//! for decision in scheduler.decide(now) { carry it out }
//! if scheduler.has_work() { serve clients, then come back }
//! ```
//!
//! `next_poll` is `None` while the passing of time can change nothing, and is overdue when work
//! arrives after such a spell, so that no decision rests on old readings. The ends of retirement
//! and of grace are not here: they are timers of each job's life cycle.
//!
//! [`check`] gives the findings to log when a configuration is loaded.
//!
//! On demand: [`Scheduler::why_waiting`], [`Scheduler::machine_attributes`], [`Scheduler::room`].

mod admission;
mod judge;
mod occupancy;
mod preemption;
mod review;
mod run;
pub mod simulate;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use crate::htcondor::classad::{Expr, Found, Name, Scope, Side, Value};
use crate::job::{Invalid, JobId, Moment, Resources, Span};
use crate::lifecycle::{Order, Rules};
use crate::policy::rules::{Knob, Rule, Rulebook};
use crate::policy::view::{Activity, Node, Slot, Timed, View};
use crate::policy::{Job, Needs, Now, Policy, Readings, Settings, Status};
use judge::{Judge, Ledger};
use occupancy::Occupancy;
use run::{Entry, Flaps, Rank, Retirement, Run};

#[derive(Debug, Clone, PartialEq)]
pub enum Decision {
    /// Its slot and room are taken until [`Scheduler::remove`] or [`Scheduler::requeue`].
    Start {
        job: JobId,
        slot: u32,
        rules: Rules,
        reason: String,
    },
    Order {
        job: JobId,
        order: Order,
    },
    /// Reclaim the memory of the job that the order before this one suspends.
    Reclaim {
        job: JobId,
    },
    /// An event for the job, at most once.
    Flapping {
        job: JobId,
        reason: String,
    },
    /// A line for the log, once for each knob and configuration.
    Notice(String),
}

/// A job that was started before this scheduler was.
#[derive(Debug, Clone, Copy)]
pub struct Adopted {
    pub slot: u32,
    pub status: Status,
    /// [`Rules::grace`] of the rules that it was started with.
    pub grace: Span,
    /// Since it last started, was suspended or continued, or changed its phase.
    pub unchanged_for: Span,
    /// Whether it has had its `flapping` event.
    pub flapped: bool,
}

/// A place in the queue: by rank, then by age.
type Turn = (Reverse<Rank>, JobId);

/// The steps of evaluation that each part of [`Scheduler::decide`] may take before it yields.
const STEPS_PER_TURN: u64 = 200_000;
const MAX_OVERRIDES: usize = 1024;
const MAX_OVERRIDE_BYTES: usize = 16 << 10;

/// What a rulebook reads, worked out when it changes.
#[derive(Default)]
struct Reads {
    all: Needs,
    rank: Needs,
    /// Whether any knob bears on a job that runs.
    running_jobs: bool,
}

pub struct Scheduler {
    node: Node,
    reads: Reads,
    overrides: BTreeMap<String, Arc<Rule>>,
    ledger: Ledger,
    /// `LoadAvg - CondorLoadAvg`.
    foreign_load: Expr,
    jobs: HashMap<JobId, Entry>,
    /// How many jobs have each set of needs in attributes of their own.
    job_needs: BTreeMap<Needs, usize>,
    pending_by_user: BTreeMap<u32, usize>,
    occupancy: Occupancy,
    /// Pending jobs are in one of these two. The barred ones may not start, as of this round.
    queue: BTreeSet<Turn>,
    barred: BTreeSet<Turn>,
    round: u64,
    /// The job at which admission last stopped. Those behind it cannot change anything.
    blocker: Option<Turn>,
    /// The waiting jobs for which room is kept, each with the jobs that it waits for.
    claims: BTreeMap<JobId, Vec<JobId>>,
    displaced: BTreeSet<JobId>,
    /// The state of a slot with no job.
    idle_state: Timed<&'static str>,
    idle_cpu_busy: Timed<bool>,
    is_closed: bool,
    last_poll: Option<Moment>,
    to_rank: Vec<JobId>,
    must_admit: bool,
    /// Whether the last turn ended before admission did.
    is_mid_round: bool,
    /// Costly jobs last.
    to_review: BTreeSet<(bool, JobId)>,
    to_review_after_plan: BTreeSet<JobId>,
    decisions: Vec<Decision>,
}

fn count<K: Ord>(counts: &mut BTreeMap<K, usize>, key: K, change: isize) {
    let count = counts.remove(&key).unwrap_or(0).saturating_add_signed(change);
    if count > 0 {
        counts.insert(key, count);
    }
}

impl Scheduler {
    pub fn new(policy: Policy, now: Now) -> Self {
        let book = Rulebook::new(&policy, []);
        let mut scheduler = Self {
            node: Node {
                policy,
                book,
                readings: Readings::default(),
                draining: false,
                last_slot: 0,
            },
            reads: Reads::default(),
            overrides: BTreeMap::new(),
            ledger: Ledger::default(),
            foreign_load: "LoadAvg - CondorLoadAvg".parse().unwrap_or(Value::Error.into()),
            jobs: HashMap::new(),
            job_needs: BTreeMap::new(),
            pending_by_user: BTreeMap::new(),
            occupancy: Occupancy::default(),
            queue: BTreeSet::new(),
            barred: BTreeSet::new(),
            round: 0,
            blocker: None,
            claims: BTreeMap::new(),
            displaced: BTreeSet::new(),
            idle_state: Timed::new("Unclaimed", now.moment),
            idle_cpu_busy: Timed::new(false, now.moment),
            is_closed: false,
            last_poll: None,
            to_rank: Vec::new(),
            must_admit: false,
            is_mid_round: false,
            to_review: BTreeSet::new(),
            to_review_after_plan: BTreeSet::new(),
            decisions: Vec::new(),
        };
        scheduler.rules_changed();
        scheduler
    }

    pub fn settings(&self) -> &Settings {
        &self.node.policy.settings
    }

    /// Running jobs keep their ladders, and their room even if the node now has less.
    pub fn reload(&mut self, policy: Policy) {
        self.node.policy = policy;
        self.ledger.forget_notices();
        self.rules_changed();
    }

    /// Sets machine attributes from their names and expressions: all of them, or none.
    pub fn set(&mut self, attributes: &[(String, String)]) -> Result<(), Invalid> {
        let mut overrides = self.overrides.clone();
        for (name, text) in attributes {
            if text.len() > MAX_OVERRIDE_BYTES {
                return Err(Invalid(format!(
                    "an attribute has at most {MAX_OVERRIDE_BYTES} bytes"
                )));
            }
            let rule = Rule::given(name, text)?;
            // `Memory` is an attribute as well as a knob.
            let is_it =
                |knob: &&&str| **knob != "MEMORY" && knob.eq_ignore_ascii_case(rule.name.as_str());
            if let Some(knob) = Settings::KNOBS.iter().find(is_it) {
                return Err(Invalid(format!(
                    "{knob} is a setting, not an attribute; change it in the configuration, and reload"
                )));
            }
            overrides.insert(rule.name.as_str().to_ascii_lowercase(), rule.into());
        }
        if overrides.len() > MAX_OVERRIDES {
            return Err(Invalid(format!("at most {MAX_OVERRIDES} attributes can be set")));
        }
        self.overrides = overrides;
        self.rules_changed();
        Ok(())
    }

    /// Whether the attribute was set.
    pub fn unset(&mut self, name: &str) -> bool {
        let was_set = self.overrides.remove(&name.to_ascii_lowercase()).is_some();
        self.rules_changed();
        was_set
    }

    /// What [`Self::set`] would need to bring the present overrides back.
    pub fn overrides(&self) -> Vec<(String, String)> {
        self.overrides.values().map(|rule| (rule.name.to_string(), rule.expr.to_string())).collect()
    }

    fn rules_changed(&mut self) {
        let book = Rulebook::new(&self.node.policy, self.overrides.values().cloned());
        let for_running = Knob::ALL.iter().filter(|it| !matches!(it, Knob::Start | Knob::IsOwner));
        let reads = Reads {
            all: book.needs(book.rules()),
            rank: book.needs(book.reachable(&[Knob::Rank])),
            running_jobs: for_running.into_iter().any(|knob| book.knob(*knob).is_some()),
        };
        if reads.all != self.reads.all {
            self.last_poll = None;
        }
        if book.knob(Knob::Rank).or(self.node.book.knob(Knob::Rank)).is_some() {
            self.to_rank = self.jobs.keys().copied().collect();
        }
        (self.node.book, self.reads) = (book, reads);
        for run in self.jobs.values_mut().filter_map(|entry| entry.run.as_mut()) {
            if let Retirement::Ordered(_, changed) = &mut run.retirement {
                *changed = None;
            }
        }
        self.start_round();
        self.review_all();
    }

    /// Starts a drain, or cancels it. Jobs that are still retiring then run on.
    pub fn drain(&mut self, draining: bool) {
        self.node.draining = draining;
        self.start_round();
        self.review_all();
    }

    pub fn is_draining(&self) -> bool {
        self.node.draining
    }

    /// Starts no more jobs, as the agent is shutting down.
    pub fn close(&mut self) {
        self.is_closed = true;
    }

    /// The job must have an id that the scheduler does not know.
    pub fn enqueue(&mut self, job: Job, now: Now) {
        let id = self.insert(job, now);
        self.join_queue(id);
    }

    pub fn adopt(&mut self, job: Job, adopted: Adopted, now: Now) {
        let Adopted { slot, status, grace, unchanged_for, flapped } = adopted;
        let id = self.insert(job, now);
        let Some(entry) = self.jobs.get_mut(&id) else { return };
        let slot = self.occupancy.enter(id, entry.rank, entry.job.request(), slot);
        self.node.last_slot = self.occupancy.last_slot();
        let began = now.ago(status.running_time + status.suspended_time);
        let mut run = Run::new(slot, grace, self.idle_cpu_busy, began);
        let entered = now.ago(unchanged_for).max(began);
        run.report(status, now.moment, entered);
        run.entered_activity(entered);

        (entry.run, entry.flaps.reported) = (Some(run.into()), flapped);
        self.to_review.insert((false, id));
        self.must_admit = true;
    }

    fn insert(&mut self, job: Job, now: Now) -> JobId {
        let id = job.id;
        self.remove(id, now);
        if !(self.needs() | Needs::CLOCK).has(job.needs) {
            self.last_poll = None;
        }
        count(&mut self.job_needs, job.needs, 1);
        let rank = self.rank(&job, now);
        self.jobs
            .insert(id, Entry { job, rank, flaps: Flaps::default(), cleared_in: None, run: None });
        id
    }

    fn join_queue(&mut self, id: JobId) {
        let Some(entry) = self.jobs.get(&id) else { return };
        let turn = (Reverse(entry.rank), id);
        count(&mut self.pending_by_user, entry.job.owner.uid, 1);
        self.queue.insert(turn);
        self.must_admit |= self.blocker.is_none_or(|blocker| turn < blocker);
    }

    pub fn update(&mut self, id: JobId, status: Status, now: Now) {
        let Some(run) = self.jobs.get_mut(&id).and_then(|entry| entry.run.as_mut()) else { return };
        let leaving = |status: Status| (status.is_stopping(), status.stuck);
        let has_rank = self.node.book.knob(Knob::Rank).is_some();
        self.must_admit |= has_rank && leaving(status) != leaving(run.status);
        run.report(status, now.moment, now.moment);
        self.to_review.insert((run.is_costly, id));
    }

    /// Forgets a job, pending or not.
    pub fn remove(&mut self, id: JobId, now: Now) {
        self.vacate_place(id, now);
        if let Some(entry) = self.jobs.remove(&id) {
            count(&mut self.job_needs, entry.job.needs, -1);
        }
    }

    /// Puts a job that has finished back at its old place in the queue, for another attempt.
    pub fn requeue(&mut self, id: JobId, now: Now) {
        let run = self.vacate_place(id, now);
        let Some(entry) = self.jobs.get_mut(&id) else { return };
        entry.job.attempt = entry.job.attempt.saturating_add(1);
        entry.cleared_in = None;
        if let Some((_, why)) = run.and_then(|run| run.evicted)
            && let Some(took) = entry.flaps.cycle(now.moment)
        {
            let (times, took) = (Flaps::CYCLES, took.rounded());
            let reason =
                format!("stopped {times} times in {took} ({why}), and START lets it in again");
            self.decisions.push(Decision::Flapping { job: id, reason });
        }
        self.join_queue(id);
    }

    /// Takes a job out of its slot, or out of the queue.
    fn vacate_place(&mut self, id: JobId, now: Now) -> Option<Box<Run>> {
        /// How many barred jobs get another look at once. The others wait for the next poll.
        const FEW: usize = 16;
        let entry = self.jobs.get_mut(&id)?;
        let Some(run) = entry.run.take() else {
            let turn = (Reverse(entry.rank), id);
            count(&mut self.pending_by_user, entry.job.owner.uid, -1);
            self.barred.remove(&turn);
            self.must_admit |= self.queue.remove(&turn) && self.blocker.is_none_or(|it| turn <= it);
            return None;
        };
        self.occupancy.leave(id, entry.rank, entry.job.request(), run.slot);
        self.node.last_slot = self.occupancy.last_slot();
        self.idle_state.since = now.moment;
        self.queue.extend(std::iter::from_fn(|| self.barred.pop_first()).take(FEW));
        self.must_admit = true;
        Some(run)
    }

    /// What [`Self::poll`] should be given.
    pub fn needs(&self) -> Needs {
        self.job_needs.keys().fold(self.reads.all, |all, more| all | *more)
    }

    fn watches_running_jobs(&self) -> bool {
        self.reads.running_jobs && self.needs() != Needs::NOTHING
    }

    pub fn next_poll(&self) -> Option<Moment> {
        let any_pending = self.admits() && !self.pending_by_user.is_empty();
        let any_watched = self.reads.running_jobs && !self.occupancy.jobs.is_empty();
        let next = self.last_poll.map(|last| last + self.settings().polling_interval);
        ((any_pending || any_watched) && self.needs() != Needs::NOTHING)
            .then(|| next.unwrap_or_default())
    }

    /// Takes in fresh readings. It may be called early, as for `jobpen node`.
    pub fn poll(&mut self, mut readings: Readings, now: Now) {
        for (id, readings) in readings.jobs.drain(..) {
            if let Some(run) = self.jobs.get_mut(&id).and_then(|entry| entry.run.as_mut()) {
                run.read(readings, now.moment);
            }
        }
        self.node.readings = readings;
        self.last_poll = Some(now.moment);
        // A round that is under way is finished first, or the end of a long queue would starve.
        if !self.is_mid_round {
            let rank_varies = self.reads.rank != Needs::NOTHING;
            if self.node.book.knob(Knob::Rank).is_some() {
                let varies = |entry: &&Entry| rank_varies || entry.job.needs != Needs::NOTHING;
                self.to_rank =
                    self.jobs.values().filter(varies).map(|entry| entry.job.id).collect();
            }
            self.start_round();
        }
        if self.reads.running_jobs {
            self.review_all();
        }
    }

    fn start_round(&mut self) {
        self.round += 1;
        self.queue.extend(std::mem::take(&mut self.barred));
        self.must_admit = true;
    }

    fn review_all(&mut self) {
        let runs = self.occupancy.jobs.iter().filter_map(|(_, id)| Some((self.run(*id)?, *id)));
        let all: Vec<_> = runs.map(|(run, id)| (run.is_costly, id)).collect();
        self.to_review.extend(all);
    }

    /// Whether [`Self::decide`] has more to do.
    pub fn has_work(&self) -> bool {
        self.must_admit
            || !(self.to_rank.is_empty() && self.to_review.is_empty() && self.decisions.is_empty())
    }

    /// Looks at what has changed, for a few milliseconds at most. Carry out the result in order.
    pub fn decide(&mut self, now: Now) -> Vec<Decision> {
        let until = self.ledger.spent() + STEPS_PER_TURN;
        while self.ledger.spent() < until
            && let Some(id) = self.to_rank.pop()
        {
            self.rank_again(id, now);
        }
        if self.must_admit && self.to_rank.is_empty() {
            self.admit(until, now);
        }
        self.is_mid_round = self.must_admit;
        let until = self.ledger.spent() + STEPS_PER_TURN;
        while self.ledger.spent() < until
            && let Some((_, id)) = self.to_review.pop_first()
        {
            self.review(id, now);
        }
        self.decisions.extend(self.ledger.take_notices().into_iter().map(Decision::Notice));
        std::mem::take(&mut self.decisions)
    }

    /// The room that no running job has.
    pub fn room(&self) -> Resources {
        self.settings().capacity - self.occupancy.used
    }

    /// The machine ad of the lowest free slot, by name. Poll first, for fresh readings.
    pub fn machine_attributes(&self, now: Now) -> Vec<(Name, Value)> {
        let view = View::new(&self.node, self.free_slot(self.room()), None, now);
        let mut names = view.machine.names();
        names.sort_by_cached_key(|name| name.as_str().to_ascii_lowercase());
        let valued = |name: Name| {
            let value = match view.machine.find(&name)? {
                Found::Value(value) => value,
                Found::Expr(expr) => view.context().eval(expr),
            };
            Some((name, value))
        };
        names.into_iter().filter_map(valued).collect()
    }

    fn run(&self, id: JobId) -> Option<&Run> {
        self.jobs.get(&id)?.run.as_deref()
    }

    fn judge<'a>(&'a self, slot: Slot, job: Option<&'a Job>, now: Now) -> Judge<'a> {
        Judge { view: View::new(&self.node, slot, job, now), ledger: &self.ledger }
    }

    fn free_slot(&self, room: Resources) -> Slot {
        Slot {
            number: self.occupancy.lowest_free_slot(),
            room,
            state: self.idle_state,
            activity: Timed::new(Activity::Idle, self.idle_state.since),
            cpu_busy: self.idle_cpu_busy,
            tenancy: None,
        }
    }

    /// A job's `Cpus` and `Memory`: what it asked for, and the node's memory if it named none.
    fn share(&self, job: &Job) -> Resources {
        let memory = job.spec.memory_requested().unwrap_or(self.settings().capacity.memory);
        Resources { memory, ..job.request() }
    }

    fn is_cpu_busy(&self, slot: Slot, now: Now) -> bool {
        self.needs().has(Needs::CPU_BUSY) && {
            let load = self.judge(slot, None, now).eval(Side::My, &self.foreign_load);
            load.number().is_some_and(|load| load + 1e-9 >= self.settings().high_load)
        }
    }
}
