//! The node as a policy sees it: the rules in force, the readings, and the slots.

use super::evaluator::{KnobEvaluator, KnobNotices, StepCounter};
use super::occupancy::Occupancy;
use super::overrides::Overrides;
use super::pools::Pools;
use super::probe_results::{ProbeResult, ProbeResults};
use super::rank::Rank;
use super::recent_use::RecentUse;
use crate::htcondor::classad::limits::MAX_STEPS;
use crate::htcondor::classad::{Expr, Found, Name, Side, Value};
use crate::job::{
    Allocation, Amount, Invalid, Inventory, JobId, Moment, ResourceName, Resources, Size,
};
use crate::policy::probes::Probe;
use crate::policy::slot::{Activity, Slot, SlotState, Timed};
use crate::policy::slot_ads::{NodeFacts, SlotAds};
use crate::policy::{JobAd, Knob, Needs, Now, Policy, Readings, Rulebook, Settings};

/// What the agent's surveys say of the GPUs, beside their inventory.
#[derive(Default)]
pub struct GpuState {
    /// No job gets a card before another survey.
    pub is_stale: bool,
    /// Why the node may offer fewer than it has.
    pub trouble: Option<String>,
}

pub struct Machine {
    policy: Policy,
    overrides: Overrides,
    probes: ProbeResults,
    /// The policy's rules, with the probes' attributes and the overrides on top.
    book: Rulebook,
    readings: Readings,
    is_draining: bool,
    occupancy: Occupancy,
    pools: Pools,
    gpu_state: GpuState,
    recent_use: RecentUse,
    /// These two are the same for every slot that has no job.
    idle_state: Timed<SlotState>,
    idle_cpu_busy: Timed<bool>,
    /// The load that is not the jobs'. It is an expression so that overrides apply to it.
    foreign_load: Expr,
    steps: StepCounter,
    notices: KnobNotices,
}

impl Machine {
    pub fn new(policy: Policy, now: Moment) -> Self {
        let mut machine = Self {
            pools: Pools::default(),
            gpu_state: GpuState::default(),
            book: Rulebook::new(&policy, []),
            occupancy: Occupancy::new(&policy.settings.capacity),
            recent_use: RecentUse::new(&policy.settings),
            policy,
            overrides: Overrides::default(),
            probes: ProbeResults::default(),
            readings: Readings::default(),
            is_draining: false,
            idle_state: Timed::new(SlotState::Unclaimed, now),
            idle_cpu_busy: Timed::new(false, now),
            foreign_load: "LoadAvg - CondorLoadAvg".parse().unwrap_or(Value::Error.into()),
            steps: StepCounter::default(),
            notices: KnobNotices::default(),
        };
        machine.pools.configure(&machine.policy.settings.declared);
        machine.update_capacity();
        machine
    }

    pub fn settings(&self) -> &Settings {
        &self.policy.settings
    }

    pub fn book(&self) -> &Rulebook {
        &self.book
    }

    pub fn has_rank(&self) -> bool {
        self.book.knob(Knob::Rank).is_some()
    }

    pub fn reload(&mut self, policy: Policy) {
        self.pools.configure(&policy.settings.declared);
        self.policy = policy;
        self.update_capacity();
        self.notices.reset();
        self.rebuild_book();
    }

    pub fn overrides(&self) -> &Overrides {
        &self.overrides
    }

    pub fn set(&mut self, attributes: &[(String, String)]) -> Result<(), Invalid> {
        self.overrides.set(attributes)?;
        self.rebuild_book();
        Ok(())
    }

    pub fn unset(&mut self, name: &str) -> bool {
        let was_set = self.overrides.unset(name);
        self.rebuild_book();
        was_set
    }

    fn rebuild_book(&mut self) {
        self.book = self.probes.book(&self.policy, self.overrides.rules().collect());
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    pub fn probes(&self) -> &ProbeResults {
        &self.probes
    }

    pub fn expect_probes(&mut self) {
        self.probes.expect(&self.policy.probes);
        self.rebuild_book();
    }

    /// Says whether a decision may now come out otherwise.
    pub fn take_probe_result(&mut self, probe: &Probe, result: ProbeResult) -> bool {
        let is_news = self.probes.record(probe, result, &self.book);
        self.rebuild_book();
        is_news
    }

    /// A probe whose first result the job's own expressions may need.
    pub fn probe_awaited_by(&self, job: &JobAd) -> Option<&str> {
        self.probes.awaited_by_job(job, &self.book)
    }

    /// Whether the probe's `CONDITION` is true. `None` while that depends on another's first result.
    pub fn meets_condition(&self, probe: &Probe, now: Now) -> Option<bool> {
        let knobs = self.knobs(self.free_slot(), None, now);
        let is_true = probe.condition().is_none_or(|it| knobs.eval(Side::My, it).is_true());
        (!self.probes.is_awaited_by_condition(probe, &self.book)).then_some(is_true)
    }

    pub fn set_readings(&mut self, readings: Readings) {
        readings.disk_space.inspect(|space| self.set_disk_space(*space));
        self.readings = readings;
    }

    pub fn set_disk_space(&mut self, space: Size) {
        self.policy.settings.set_disk_space(space, self.occupancy.last_slot() == 0);
        self.update_capacity();
    }

    fn update_capacity(&mut self) {
        let capacity = &mut self.policy.settings.capacity;
        let totals = self.pools.iter().map(|pool| (pool.name(), pool.total()));
        *capacity = totals.chain(capacity.iter()).collect();
        let in_effect = self.pools.iter().map(|pool| (pool.name(), pool.capacity()));
        self.occupancy.set_capacity(&in_effect.chain(capacity.iter()).collect());
    }

    pub fn pools(&self) -> &Pools {
        &self.pools
    }

    /// Says whether that changed anything.
    pub fn set_inventory(&mut self, resource: &str, inventory: Inventory) -> bool {
        let is_news = self.pools.report(resource, inventory);
        self.update_capacity();
        is_news
    }

    pub fn gpu_state(&self) -> &GpuState {
        &self.gpu_state
    }

    pub fn gpu_state_mut(&mut self) -> &mut GpuState {
        &mut self.gpu_state
    }

    pub fn hold_devices(&mut self, job: JobId, allocation: &Allocation) {
        if !allocation.is_empty() {
            self.pools.hold(job, allocation);
            self.update_capacity();
        }
    }

    pub fn release_devices(&mut self, job: JobId) {
        if self.pools.release(job) {
            self.update_capacity();
        }
    }

    pub fn set_draining(&mut self, is_draining: bool) {
        self.is_draining = is_draining;
    }

    pub fn is_draining(&self) -> bool {
        self.is_draining
    }

    pub fn occupancy(&self) -> &Occupancy {
        &self.occupancy
    }

    pub fn recent_use(&self) -> &RecentUse {
        &self.recent_use
    }

    pub fn recent_use_mut(&mut self) -> &mut RecentUse {
        &mut self.recent_use
    }

    /// Has recent use follow a reload, which knows no time.
    pub fn refresh_recent_use(&mut self, now: Moment) {
        self.recent_use.configure(&self.policy.settings, now);
    }

    /// The built-in resource of which the job's user would have too much if it started, and the
    /// cap on it. `promised` is what the user is about to get besides.
    pub fn cap_passed_by(
        &self,
        job: &JobAd,
        promised: Option<&Resources>,
    ) -> Option<(&ResourceName, Amount)> {
        self.first_cap_passed(job, promised, ResourceName::is_built_in)
    }

    /// The same for declared resources, whose caps hold back only the jobs that ask for them.
    pub fn device_cap_passed_by(
        &self,
        job: &JobAd,
        promised: Option<&Resources>,
    ) -> Option<(&ResourceName, Amount)> {
        self.first_cap_passed(job, promised, |resource| !resource.is_built_in())
    }

    fn first_cap_passed(
        &self,
        job: &JobAd,
        promised: Option<&Resources>,
        counts: fn(&ResourceName) -> bool,
    ) -> Option<(&ResourceName, Amount)> {
        let cap = Some(&self.settings().user_cap).filter(|cap| cap.is_set())?;
        let mut held = self.recent_use.held(job.owner.uid).clone();
        promised.into_iter().for_each(|more| held += more);
        cap.passed_by(&job.request, &held).find(|(resource, _)| counts(resource))
    }

    /// Takes the slot `wanted`, or another if that is in use. Gives it without its job.
    pub fn take_slot(&mut self, wanted: u32, request: &Resources) -> Slot<'_> {
        let number = self.occupancy.take(wanted, request);
        Slot { number, ..self.free_slot() }
    }

    pub fn release_slot(&mut self, number: u32, request: &Resources, now: Moment) {
        self.occupancy.release(number, request);
        self.idle_state.since = now;
    }

    /// The lowest slot that has no job, with all that is free.
    pub fn free_slot(&self) -> Slot<'_> {
        Slot {
            number: self.occupancy.lowest_free_slot(),
            resources: self.occupancy.free(),
            state: self.idle_state,
            activity: Timed::new(Activity::Idle, self.idle_state.since),
            cpu_busy: self.idle_cpu_busy,
            job: None,
        }
    }

    /// Brings `State` and `CpuIsBusy` of the slots with no job up to date.
    pub fn refresh_free_slot(&mut self, needs: Needs, now: Now) {
        let slot = self.free_slot();
        let is_busy = self.is_cpu_busy(slot, needs, now);
        let unclaimed = Slot { state: Timed::new(SlotState::Unclaimed, slot.state.since), ..slot };
        let state = match self.knobs(unclaimed, None, now).value(Knob::IsOwner).is_true() {
            _ if self.is_draining => SlotState::Drained,
            true => SlotState::Owner,
            false => SlotState::Unclaimed,
        };
        self.idle_cpu_busy.set(is_busy, now.moment);
        self.idle_state.set(state, now.moment);
    }

    /// It is worked out only if `needs` says that something reads it.
    pub fn is_cpu_busy(&self, slot: Slot, needs: Needs, now: Now) -> bool {
        needs.has(Needs::CPU_BUSY) && {
            let load = self.knobs(slot, None, now).eval(Side::My, &self.foreign_load);
            load.number().is_some_and(|load| load + 1e-9 >= self.settings().high_load)
        }
    }

    fn ads<'a>(&'a self, slot: Slot<'a>, job: Option<&'a JobAd>, now: Now) -> SlotAds<'a> {
        let node = NodeFacts {
            policy: &self.policy,
            book: &self.book,
            readings: &self.readings,
            draining: self.is_draining,
            last_slot: self.occupancy.last_slot(),
            held: self.pools.held(),
        };
        SlotAds::new(node, slot, job, now)
    }

    pub fn knobs<'a>(
        &'a self,
        slot: Slot<'a>,
        job: Option<&'a JobAd>,
        now: Now,
    ) -> KnobEvaluator<'a> {
        KnobEvaluator::new(self.ads(slot, job, now), &self.steps, &self.notices)
    }

    /// Every job is ranked in the same empty slot, so that equal jobs have equal ranks.
    fn knobs_for_rank<'a>(&'a self, job: &'a JobAd, now: Now) -> KnobEvaluator<'a> {
        let slot = Slot { number: 1, resources: &self.settings().capacity, ..self.free_slot() };
        self.knobs(slot, Some(job), now)
    }

    pub fn rank(&self, job: &JobAd, now: Now) -> Rank {
        Rank(self.knobs_for_rank(job, now).number(Knob::Rank).unwrap_or(0.0))
    }

    pub fn explain_rank(&self, job: &JobAd, now: Now) -> String {
        self.knobs_for_rank(job, now).because(Knob::Rank)
    }

    /// The machine ad of the lowest free slot, by name, as of the last poll. Together its attributes
    /// may take the steps of one evaluation, and the expressions after that are `error`.
    pub fn attributes(&self, now: Now) -> Vec<(Name, Value)> {
        let ads = self.ads(self.free_slot(), None, now);
        let context = ads.context();
        let mut names = context.my.names();
        names.sort_by_cached_key(|name| name.as_str().to_ascii_lowercase());
        let mut steps = 0;
        let valued = |name: Name| {
            let value = match context.my.find(&name)? {
                Found::Value(value) => value,
                Found::Expr(expr) if steps > MAX_STEPS => expr.literal().unwrap_or(Value::Error),
                Found::Expr(expr) => {
                    let evaluation = context.run(Side::My, expr);
                    steps += evaluation.cost;
                    evaluation.value
                }
            };
            (value != Value::Undefined || !self.probes.has_lapsed(&name)).then_some((name, value))
        };
        names.into_iter().filter_map(valued).collect()
    }

    pub fn steps(&self) -> &StepCounter {
        &self.steps
    }

    pub fn take_notices(&mut self) -> Vec<String> {
        self.notices.take()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::queue::fixtures::{at, job, job_with_tapes, policy, policy_with_tapes};

    fn attribute(machine: &Machine, name: &str) -> String {
        let all = machine.attributes(at(0));
        all.iter().find(|(it, _)| it.is(name)).unwrap().1.to_string()
    }

    #[test]
    fn every_resource_of_the_node_has_its_three_attributes() {
        let mut machine =
            Machine::new(policy_with_tapes("RANK = RequestTapes ?: -1", 3.0), at(0).moment);
        let reader = job_with_tapes(1, 2.0, &[]);
        machine.take_slot(1, &reader.request);
        let names = ["TotalTapes", "Tapes", "TotalCpus", "Cpus", "TotalMemory", "Memory"];
        assert_eq!(
            names.map(|name| attribute(&machine, name)),
            ["3", "1", "2", "1", "4096", "4096"]
        );
        assert_eq!(machine.rank(&reader, at(0)), Rank(2.0));
        assert_eq!(machine.rank(&job(2, &[]), at(0)), Rank(-1.0));
        let own = [("RequestTapes", "9")];
        assert_eq!(machine.rank(&job(3, &own), at(0)), Rank(9.0));
        assert_eq!(machine.rank(&job_with_tapes(4, 1.0, &own), at(0)), Rank(1.0));
    }

    #[test]
    fn the_attributes_share_the_steps_of_one_evaluation() {
        let mut machine = Machine::new(policy(""), at(0).moment);
        let double = |n: u32| (format!("A{n:02}"), format!("A{0:02} + A{0:02}", n - 1));
        let plain = [("A00", "1"), ("B", "1 + 1"), ("C", "3")].map(|(a, b)| (a.into(), b.into()));
        machine.set(&Vec::from_iter((1..20).map(double).chain(plain))).unwrap();
        assert_eq!(["A10", "B", "C"].map(|name| attribute(&machine, name)), ["1024", "error", "3"]);
    }

    #[test]
    fn the_state_of_a_free_slot_follows_is_owner_and_a_drain() {
        let mut machine = Machine::new(policy("IS_OWNER = Here =?= true"), at(0).moment);
        let state = |machine: &mut Machine| {
            machine.refresh_free_slot(Needs::NOTHING, at(0));
            machine.free_slot().state.value
        };
        assert_eq!(state(&mut machine), SlotState::Unclaimed);
        machine.set(&[("Here".into(), "true".into())]).unwrap();
        assert_eq!(state(&mut machine), SlotState::Owner);
        machine.set_draining(true);
        assert_eq!(state(&mut machine), SlotState::Drained);
    }

    #[test]
    fn a_knob_with_no_answer_gets_one_notice_for_each_configuration() {
        let mut machine = Machine::new(policy("RANK = Missing"), at(0).moment);
        let notices = |machine: &mut Machine| {
            machine.rank(&job(1, &[]), at(0));
            machine.take_notices().len()
        };
        assert_eq!([notices(&mut machine), notices(&mut machine)], [1, 0]);
        machine.reload(policy("RANK = Missing"));
        assert_eq!(notices(&mut machine), 1);
    }
}
