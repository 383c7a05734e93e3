//! One pass of admission down the queue.
//!
//! It starts the jobs that fit, sets aside those that may not start, skips the users who are at
//! their cap, reserves resources for jobs that can preempt others, and stops at the first job that
//! can only wait. In the fair order, it then goes on to fill the gap before that job. A job that
//! waits for a declared resource does not stop it: see `claims`.

use super::claims::Supply;
use super::decision::Decision;
use super::evaluator::StepCounter;
use super::gap::{Gap, GapUse};
use super::machine::Machine;
use super::node_fault::NodeFault;
use super::order::QueuePosition;
use super::pass_result::{Handled, PassResult};
use super::preemption::{Candidates, Victims};
use super::rank::RankedJob;
use super::reservations::Reservations;
use super::running::RunningJobs;
use super::running_job::RunningJob;
use super::slot_match::{Obstacle, SlotMatch};
use super::turns::Turns;
use super::waiting::WaitingJobs;
use super::walk::{QueueWalk, Visit};
use crate::job::{Amount, CPUS, DeviceId, GPUS, JobId, Resources};
use crate::policy::{Now, OrderKind};

/// The most jobs that one pass tries in a gap and leaves waiting. The users of a rank share them.
const MAX_TRIED_IN_GAP: usize = 2000;
/// A job that is tried counts as one more for each so many steps of evaluation.
const STEPS_PER_TRY: u64 = 40;
/// What it costs to take a job out of line, and to find its user's next place.
const STEPS_PER_MOVE: u64 = 2 * StepCounter::PER_JOB;

pub struct AdmissionPass<'a> {
    machine: &'a mut Machine,
    waiting: &'a mut WaitingJobs,
    running: &'a mut RunningJobs,
    earlier: &'a Reservations,
    /// While there is one, a pass starts a single job.
    fault: Option<&'a mut NodeFault>,
    result: PassResult,
    /// Listed when a job first needs them, and again after a start.
    candidates: Option<Candidates>,
    turns: Turns,
    /// The requests of the jobs that wait only for a survey.
    kept_for_survey: Resources,
    tried_in_gap: usize,
    decisions: Vec<Decision>,
    now: Now,
}

impl<'a> AdmissionPass<'a> {
    pub fn new(
        machine: &'a mut Machine,
        waiting: &'a mut WaitingJobs,
        running: &'a mut RunningJobs,
        earlier: &'a Reservations,
        fault: Option<&'a mut NodeFault>,
        now: Now,
    ) -> Self {
        Self {
            machine,
            waiting,
            running,
            earlier,
            fault,
            result: PassResult::default(),
            candidates: None,
            turns: Turns::default(),
            kept_for_survey: Resources::default(),
            tried_in_gap: 0,
            decisions: Vec::new(),
            now,
        }
    }

    /// There is no result if the machine's step count reaches `step_limit` first.
    pub fn run(mut self, step_limit: u64) -> (Vec<Decision>, Option<PassResult>) {
        let is_complete = self.walk(step_limit);
        if self.is_fair() {
            let half_life = self.machine.settings().priority_half_life;
            self.turns.note_passed_over(
                self.waiting,
                &self.result.capped,
                half_life,
                self.now.moment,
            );
        }
        (self.decisions, is_complete.then_some(self.result))
    }

    fn is_fair(&self) -> bool {
        self.machine.settings().queue_order == OrderKind::Fair
    }

    fn walk(&mut self, step_limit: u64) -> bool {
        let (mut walk, now) = (QueueWalk::default(), self.now.moment);
        let is_fair = self.is_fair();
        while let Some(mut visit) = walk.next(self.waiting, self.machine, now) {
            let handled = match self.result.gaps.is_empty() {
                _ if self.result.capped.contains_key(&visit.uid) => Some(Handled::Capped),
                true => self.handle(visit),
                false if visit.index > MAX_TRIED_IN_GAP / walk.users_in_rank() => continue,
                false => self.try_in_gap(visit),
            };
            let handled = handled.unwrap_or(Handled::Blocks);
            if matches!(handled, Handled::LacksRoom | Handled::Blocks) {
                self.result.holds_back.get_or_insert(visit.entry.job);
            }
            match handled {
                Handled::Started if let Some(fault) = &mut self.fault => {
                    fault.begin_trial(visit.entry.job, now);
                    break;
                }
                // The next pass begins at the head of the queue again. It is sure to get further
                // only if this one is interrupted after a job has left the line.
                Handled::Started | Handled::SetAside => {
                    self.machine.steps().add(STEPS_PER_MOVE);
                    if self.machine.steps().total() >= step_limit {
                        return false;
                    }
                }
                Handled::Capped => {
                    self.result.capped.entry(visit.uid).or_insert(visit.entry.job);
                    if visit.is_kept {
                        self.waiting.first_places_mut().give_up(visit.entry.job);
                    }
                    continue;
                }
                Handled::CappedByLaterJobs => {
                    self.result.capped.entry(visit.uid).or_insert(visit.entry.job);
                    if is_fair {
                        self.waiting.keep_first_place(visit.entry.job);
                    }
                    continue;
                }
                Handled::WaitsForDevices { has_learnt } => {
                    if has_learnt && self.machine.steps().total() >= step_limit {
                        return false;
                    }
                    self.result.device_waiters.insert(visit.uid);
                    visit.index += 1;
                }
                Handled::PassedOver if visit.is_kept => self.add_gap(visit.entry.job),
                Handled::Reserved | Handled::PassedOver => visit.index += 1,
                Handled::LacksRoom if is_fair && self.open_gap(visit) => visit.index += 1,
                Handled::LacksRoom | Handled::Blocks => {
                    let position = QueuePosition::new(visit.rank, visit.entry.turn);
                    self.result.stopped_at = (!is_fair).then_some(position);
                    break;
                }
            }
            walk.resume(visit, self.waiting, self.machine, now);
        }
        true
    }

    /// Every job needs some CPU, so on a full node nothing has to be evaluated.
    fn is_full(&self) -> bool {
        self.machine.occupancy().free().amount(&CPUS) == Amount::ZERO
    }

    fn is_capped(&self, job: &RankedJob) -> bool {
        self.result.promised.is_capped(&job.ad, self.machine)
    }

    fn unreserved(&self) -> &Resources {
        self.result.unreserved.as_ref().unwrap_or(self.machine.occupancy().free())
    }

    /// While only jobs that wait for devices have room kept, others may start with the rest.
    fn note_reserved(&mut self) {
        if !self.result.kept_for.is_empty() {
            let free = self.machine.occupancy().free().minus(&self.kept_for_survey);
            let spare = self.candidates.as_ref().map(|all| free.at_most(all.spare()));
            self.result.unreserved = Some(spare.unwrap_or(free));
        }
    }

    /// An error says what became of a job that can neither start nor preempt.
    fn check_supply(&mut self, visit: Visit) -> Option<Result<Supply, Handled>> {
        let (job, steps) = (self.waiting.get(visit.entry.job)?, self.machine.steps().total());
        if job.ad.spec.request.is_empty() {
            return Some(Ok(Supply::Ready));
        }
        let supply = self.result.claims.supply(&job.ad, self.machine, self.unreserved());
        let waits = Handled::WaitsForDevices { has_learnt: self.machine.steps().total() > steps };
        if supply == Supply::Behind {
            return Some(Err(waits));
        }
        let promised = &self.result.promised;
        let by_device = self.machine.device_cap_passed_by(&job.ad, promised.get(visit.uid));
        let demands = self.machine.pools().demands(&job.ad);
        let pools = match by_device {
            Some((resource, _)) => {
                Vec::from_iter(demands.filter(|it| it.pool.name() == resource).map(|it| it.index))
            }
            // While it lacks its devices too, it holds back only the jobs that want those.
            None if supply != Supply::Ready
                && promised.is_capped_in_turn(job, self.machine, self.running) =>
            {
                demands.map(|it| it.index).collect()
            }
            None => return Some(Ok(supply)),
        };
        if let Some(set_aside) = self.set_aside_if_unable(visit.entry.job) {
            return Some(Err(set_aside));
        }
        let job = &self.waiting.get(visit.entry.job)?.ad;
        pools.into_iter().for_each(|pool| self.result.claims.cap(job, pool));
        self.waiting.first_places_mut().give_up(visit.entry.job);
        Some(Err(waits))
    }

    /// For a job that cannot start now, and is about to keep others waiting.
    fn set_aside_if_unable(&mut self, id: JobId) -> Option<Handled> {
        let job = self.waiting.get(id).filter(|_| !self.waiting.is_eligible(id))?;
        let in_slot = SlotMatch::new(self.machine, job, self.machine.free_slot(), self.now);
        let Some(obstacle) = in_slot.obstacle() else {
            self.waiting.mark_eligible(id);
            return None;
        };
        let flapping = in_slot.flapping(obstacle);
        Some(self.set_aside(id, obstacle, flapping))
    }

    /// For a job that may start, and whose supply is not ready.
    fn wait_for_devices(&mut self, id: JobId, supply: Supply, has_learnt: bool) -> Option<Handled> {
        let (job, free) = (self.waiting.get(id)?, self.unreserved().clone());
        self.result.promised.promise_devices(&job.ad);
        let keeps_idle = self.result.claims.claim(&job.ad, self.machine, &free);
        // If it could lose its place now, devices would have stood idle for nothing. But a first
        // place would put it before the jobs whose claims it is behind.
        if keeps_idle && supply == Supply::Busy && self.is_fair() {
            self.waiting.keep_first_place(id);
        }
        Some(Handled::WaitsForDevices { has_learnt })
    }

    /// For a job that may start, and has its devices, but would pass the cap.
    fn wait_for_cap(&mut self, id: JobId) -> Option<Handled> {
        let (job, free) = (self.waiting.get(id)?, self.unreserved().clone());
        if job.ad.spec.request.is_empty()
            || self.result.promised.is_capped_in_turn(job, self.machine, self.running)
        {
            return Some(Handled::Capped);
        }
        // Or its user's later jobs could fill the cap whenever its devices are free.
        self.result.claims.claim(&job.ad, self.machine, &free);
        Some(Handled::CappedByLaterJobs)
    }

    /// For a job that has its devices, or will have once its victims are gone.
    fn claim_chosen(&mut self, id: JobId, with_room: bool) {
        let Some(job) = self.waiting.get(id).map(|job| &job.ad) else { return };
        let is_gone = |job| self.candidates.as_ref().is_some_and(|all| all.is_gone(job));
        let choice = self.result.claims.choose(job, self.machine, is_gone);
        self.result.claims.claim_chosen(id, choice, self.machine);
        match with_room {
            true => self.result.promised.promise(job),
            false => self.result.promised.promise_devices(job),
        }
    }

    /// Keeps later jobs from what the job is to get.
    fn keep_for(&mut self, id: JobId, with_room: bool) {
        let Some(request) = self.waiting.get(id).map(|job| &job.ad.request) else { return };
        self.result
            .kept_for
            .push((id, if with_room { request.clone() } else { request.declared() }));
        self.note_reserved();
        self.claim_chosen(id, with_room);
    }

    /// `None` if the job is not waiting.
    fn handle(&mut self, visit: Visit) -> Option<Handled> {
        if self.is_full() && !self.running.any_ranks_below(visit.rank) {
            return Some(Handled::Blocks);
        }
        let supply = match self.check_supply(visit)? {
            Ok(supply) => supply,
            Err(handled) => return Some(handled),
        };
        let (id, free_slot) = (visit.entry.job, self.machine.free_slot());
        let (job, was_eligible) = (self.waiting.get(id)?, self.waiting.is_eligible(id));
        let fits = supply == Supply::Ready
            && self.result.holds_back.is_none()
            && self.unreserved().covers(&job.ad.request);
        let may_preempt = !fits && supply <= Supply::Busy && self.running.any_ranks_below(job.rank);
        let passes_cap = self.is_capped(job);
        // Of a job that lacks devices, `check_supply` has judged the cap.
        let is_capped = passes_cap && supply == Supply::Ready;
        let victims = may_preempt.then(|| {
            let all = self.candidates.get_or_insert_with(|| {
                let mut all = Candidates::new(self.running, self.machine.occupancy(), self.earlier);
                all.take(&self.kept_for_survey);
                all
            });
            let claims = &self.result.claims;
            let (needed, devices) =
                (claims.with_claimed(&job.ad.request), claims.needs(&job.ad, self.machine));
            match supply {
                Supply::Ready => all.choose(&needed, &devices, job.rank),
                _ => all.choose_for_devices(&needed, &devices, job, !passes_cap),
            }
        });
        let victims = victims.flatten();
        let slot = victims.as_ref().map_or(free_slot, |victims| victims.slot(free_slot));
        let starts = fits && !is_capped;
        let obstacle_of = |id| {
            let job = self.waiting.get(id).filter(|_| starts || !self.waiting.is_eligible(id))?;
            let in_slot = SlotMatch::new(self.machine, job, slot, self.now);
            let obstacle = in_slot.obstacle()?;
            Some((id, obstacle, in_slot.flapping(obstacle)))
        };
        // A job that may not start holds nobody back, so it has no turn to lend either.
        let lender = Some(visit.entry.lender).filter(|lender| *lender != id);
        let obstacle = obstacle_of(id).or_else(|| obstacle_of(lender?));
        if obstacle.is_none() && starts {
            return self.start(visit);
        }
        let with_room = victims.as_ref().is_some_and(Victims::make_room);
        let chosen = self.candidates.as_mut().zip(victims);
        if obstacle.is_none() && !is_capped {
            let confirmed = chosen.map(|(all, victims)| all.confirm(victims, &job.ad.request));
            self.waiting.mark_eligible(id);
            let victims = match (confirmed, supply) {
                (Some(victims), _) => victims,
                (None, Supply::Ready) => return Some(Handled::LacksRoom),
                (None, _) => return self.wait_for_devices(id, supply, !was_eligible),
            };
            if supply == Supply::Ready {
                self.result.holds_back.get_or_insert(id);
            } else {
                self.result.device_waiters.insert(visit.uid);
            }
            self.result.reservations.reserve(id, victims);
            self.keep_for(id, with_room);
            return Some(Handled::Reserved);
        }
        chosen.into_iter().for_each(|(all, victims)| all.put_back(victims));
        Some(match obstacle {
            Some((id, obstacle, flapping)) => self.set_aside(id, obstacle, flapping),
            None => {
                self.waiting.mark_eligible(id);
                self.wait_for_cap(id)?
            }
        })
    }

    fn set_aside(&mut self, id: JobId, obstacle: Obstacle, flapping: Option<String>) -> Handled {
        if obstacle == Obstacle::StartForAll {
            return Handled::Blocks;
        }
        if let Some(reason) = flapping {
            self.decisions.push(Decision::Flapping { job: id, reason });
            self.waiting.mark_flapping_reported(id);
        }
        self.waiting.set_aside(id);
        Handled::SetAside
    }

    fn start(&mut self, visit: Visit) -> Option<Handled> {
        let (id, slot, now) = (visit.entry.job, self.machine.free_slot(), self.now.moment);
        let job = self.waiting.get(id)?;
        if self.machine.gpu_state().is_stale && job.ad.spec.request.count(GPUS) > 0 {
            // If it lost its room meanwhile, the survey could be old again whenever it has some.
            self.kept_for_survey += &job.ad.request;
            self.candidates.iter_mut().for_each(|all| all.take(&job.ad.request));
            self.result.survey_waiters.insert(id);
            self.keep_for(id, true);
            return Some(Handled::WaitsForDevices { has_learnt: false });
        }
        let in_slot = SlotMatch::new(self.machine, job, slot, self.now);
        let (number, mut reason, rules) = (slot.number, in_slot.explain_start(), in_slot.rules());
        if let Some(gap) = self.result.gaps.first() {
            reason += &format!("; it cannot delay job {}", gap.first());
        }
        let job = self.waiting.take_turn(visit.entry)?;
        let choice = self.result.claims.choose(&job.ad, self.machine, |_| false);
        let resources = self.machine.pools().allocation(&job.ad, &choice);
        self.machine.hold_devices(id, &resources);
        self.result.claims.close_full_devices(self.machine);
        for (name, grant) in resources.0.iter().filter(|(_, it)| !it.assigned.is_empty()) {
            reason += &format!("; it gets the {name} {}", DeviceId::join(grant.ids()));
        }
        if visit.is_kept || self.result.gaps.is_empty() {
            // A start that passes its user's own wait for devices brings that no nearer.
            let has_passed =
                self.result.device_waiters.contains(&visit.uid) && job.ad.spec.request.is_empty();
            self.turns.add(visit.rank, (!has_passed).then_some(visit.uid));
        }
        // They are listed anew after a start, unless that would forget what is reserved.
        self.candidates.take_if(|_| self.result.reservations.is_empty());
        self.candidates.iter_mut().for_each(|all| all.take(&job.ad.request));
        self.machine.recent_use_mut().hold(visit.uid, &job.ad.request, now);
        let slot = self.machine.take_slot(number, &job.ad.request);
        self.running.insert(RunningJob::start(job, slot, rules.grace(), now));
        self.decisions.push(Decision::Start {
            job: id,
            slot: slot.number,
            rules,
            resources,
            reason,
        });
        self.note_reserved();
        Some(Handled::Started)
    }

    /// Says whether there is a gap before the job, which lacks room.
    fn open_gap(&mut self, visit: Visit) -> bool {
        // What is free may be kept for a job that preempts, or waits for a survey.
        let is_kept = self.result.kept_for.iter().any(|(_, kept)| kept.cpus() > 0.0);
        let is_open = !is_kept && !self.is_full();
        if is_open {
            // If it could lose its place now, the room would have been kept for nothing.
            self.waiting.keep_first_place(visit.entry.job);
            self.add_gap(visit.entry.job);
        }
        is_open
    }

    fn add_gap(&mut self, id: JobId) {
        let Some(job) = self.waiting.get(id) else { return };
        let mut gap = Gap::new(job, self.machine, self.running, self.now.moment);
        // The jobs that go before it may still be running when it starts.
        for ahead in self.result.gaps.iter().filter_map(|gap| self.waiting.get(gap.first())) {
            gap.take(&ahead.ad.request, GapUse::TakesSpare);
        }
        self.result.gaps.push(gap);
        self.claim_chosen(id, true);
    }

    /// `None` if the job is not waiting.
    fn try_in_gap(&mut self, visit: Visit) -> Option<Handled> {
        if self.is_full() || self.tried_in_gap >= MAX_TRIED_IN_GAP {
            return Some(Handled::Blocks);
        }
        let supply = match self.check_supply(visit)? {
            Ok(supply) => supply,
            Err(handled) => return Some(handled),
        };
        let (id, steps_before) = (visit.entry.job, self.machine.steps().total());
        let (job, slot) = (self.waiting.get(id)?, self.machine.free_slot());
        if supply != Supply::Ready {
            let has_learnt = !self.waiting.is_eligible(id);
            let set_aside = self.set_aside_if_unable(id);
            return set_aside.or_else(|| self.wait_for_devices(id, supply, has_learnt));
        }
        let is_capped = self.is_capped(job);
        // The first job's own user may have smaller jobs that leave it room under the cap.
        if is_capped && !self.result.promised.has_room_for(visit.uid) {
            return match job.ad.spec.request.is_empty() {
                true => Some(Handled::Capped),
                false => self.set_aside_if_unable(id).or_else(|| self.wait_for_cap(id)),
            };
        }
        let use_of = |gap: &Gap| gap.use_by(job, self.machine, self.now);
        let uses = || self.result.gaps.iter().map(use_of).collect::<Option<Vec<_>>>();
        let fits = self.unreserved().covers(&job.ad.request) && !is_capped;
        let Some(uses) = fits.then(uses).flatten() else {
            let steps = self.machine.steps().total() - steps_before;
            self.tried_in_gap += 1 + (steps / STEPS_PER_TRY) as usize;
            return Some(Handled::PassedOver);
        };
        let in_slot = SlotMatch::new(self.machine, job, slot, self.now);
        if let Some(obstacle) = in_slot.obstacle() {
            let flapping = in_slot.flapping(obstacle);
            return Some(self.set_aside(id, obstacle, flapping));
        }
        self.result.gaps.iter_mut().zip(uses).for_each(|(gap, how)| gap.take(&job.ad.request, how));
        self.start(visit)
    }
}
