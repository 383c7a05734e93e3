//! One waiting job against one slot: whether it may start there, and under which rules.

use super::evaluator::KnobEvaluator;
use super::machine::Machine;
use super::probe_results;
use super::progress::JobProgress;
use super::rank::RankedJob;
use super::shortage::Shortage;
use super::submission::never_fits;
use crate::htcondor::classad::{Side, Value};
use crate::job::{Ladder, Resources, Span, plain};
use crate::lifecycle::AttemptRules;
use crate::policy::slot::Slot;
use crate::policy::{Knob, Now, brief};

/// What keeps a job from starting, however much is free.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Obstacle {
    TooLarge,
    Shortage,
    /// `START`, which did not look at the job, and so refuses every other job too.
    StartForAll,
    Start,
    Requirements,
    /// Its own expressions may read what a probe has yet to say.
    Probe,
    /// It was requeued, and `PREEMPT` would stop it again at once.
    Preempt,
}

pub struct SlotMatch<'a> {
    machine: &'a Machine,
    job: &'a RankedJob,
    slot: Slot<'a>,
    /// What the slot will have once there is room for the job, if there is none yet. Without it,
    /// `Memory >= RequestMemory` would cost a large job its place.
    room: Option<Resources>,
    now: Now,
}

impl<'a> SlotMatch<'a> {
    pub fn new(machine: &'a Machine, job: &'a RankedJob, slot: Slot<'a>, now: Now) -> Self {
        let (free, request) = (slot.resources, &job.ad.request);
        // A listing matches every job of a long queue, and most have nothing that could read it.
        let may_be_read =
            machine.book().knob(Knob::Start).is_some() || job.ad.spec.attrs.iter().len() > 0;
        let room = (may_be_read && !free.covers(request)).then(|| free.at_least(request));
        Self { machine, job, slot, room, now }
    }

    fn knobs(&self) -> KnobEvaluator<'_> {
        let resources = self.room.as_ref().unwrap_or(self.slot.resources);
        self.machine.knobs(Slot { resources, ..self.slot }, Some(&self.job.ad), self.now)
    }

    /// What the knobs would say just after the job started.
    fn knobs_once_started(&self) -> KnobEvaluator<'a> {
        let (job, now) = (self.job, self.now.moment);
        let slot = JobProgress::new(self.slot, now).slot(&job.ad.request, job.rank, now);
        self.machine.knobs(slot, Some(&job.ad), self.now)
    }

    pub fn obstacle(&self) -> Option<Obstacle> {
        if never_fits(&self.job.ad.request, self.machine.settings()).is_some() {
            return Some(Obstacle::TooLarge);
        }
        if self.machine.probe_awaited_by(&self.job.ad).is_some() {
            return Some(Obstacle::Probe);
        }
        if Shortage::of(&self.job.ad, self.machine).is_some() {
            return Some(Obstacle::Shortage);
        }
        let knobs = self.knobs();
        if !knobs.is_true(Knob::Start) {
            return Some(if knobs.ads().job_was_read() {
                Obstacle::Start
            } else {
                Obstacle::StartForAll
            });
        }
        let requirements = knobs.job_attribute("Requirements");
        if requirements.is_some_and(|expr| !knobs.eval(Side::Target, expr).is_true()) {
            return Some(Obstacle::Requirements);
        }
        (self.job.ad.attempt > 1 && self.knobs_once_started().preempts())
            .then_some(Obstacle::Preempt)
    }

    /// The obstacle in words, if there is one.
    pub fn explain_obstacle(&self) -> Option<String> {
        let knobs = self.knobs();
        let shown = |value: &Value| plain(brief(value)).to_string();
        Some(match self.obstacle()? {
            Obstacle::TooLarge => never_fits(&self.job.ad.request, self.machine.settings())?,
            Obstacle::Shortage => Shortage::of(&self.job.ad, self.machine)?.into_reason(),
            Obstacle::Start | Obstacle::StartForAll => {
                let value = shown(&knobs.value(Knob::Start));
                format!("START is {value}: {}", knobs.because(Knob::Start))
            }
            Obstacle::Requirements => {
                let expr = knobs.job_attribute("Requirements")?;
                let evaluation = knobs.ads().context().run(Side::Target, expr);
                let why = match evaluation.exceeded {
                    Some(limit) => limit.to_string(),
                    None => knobs.explain(Side::Target, expr, &[]),
                };
                format!("Requirements is {}: {why}", shown(&evaluation.value))
            }
            Obstacle::Probe => {
                probe_results::why_waiting(self.machine.probe_awaited_by(&self.job.ad)?)
            }
            Obstacle::Preempt => {
                let why = self.knobs_once_started().reason(Knob::Preempt);
                format!("it would be stopped again at once ({why})")
            }
        })
    }

    /// The reason of a `flapping` event, if `obstacle` calls for the job's first.
    pub fn flapping(&self, obstacle: Obstacle) -> Option<String> {
        let flaps = obstacle == Obstacle::Preempt && !self.job.flapping.is_reported();
        flaps.then(|| self.explain_flapping())
    }

    fn explain_flapping(&self) -> String {
        let start = self.knobs().reason(Knob::Start);
        let preempt = self.knobs_once_started().reason(Knob::Preempt);
        format!("it may start ({start}) but would be stopped at once ({preempt}), so it waits")
    }

    pub fn explain_start(&self) -> String {
        let (knobs, number) = (self.knobs(), self.slot.number);
        match knobs.is_set(Knob::Start) {
            true => format!("slot {number}; {}", knobs.reason(Knob::Start)),
            false => format!("slot {number} has room for {}", self.job.ad.request),
        }
    }

    /// `MachineMaxVacateTime` caps every grace. It is also the grace of a job that names none, if
    /// the knob is set or the job comes from a submit file.
    pub fn rules(&self) -> AttemptRules {
        let (knobs, knob) = (self.knobs_once_started(), Knob::MachineMaxVacateTime);
        let (spec, settings) = (&self.job.ad.spec, self.machine.settings());
        let set = knobs.is_set(knob).then(|| knobs.number(knob)).flatten();
        let cap = set.or(knob.default().number()).map(Span::clamped);
        let takes_cap = set.is_some() || spec.process.is_some();
        let grace = cap.filter(|_| takes_cap).unwrap_or(Ladder::DEFAULT_GRACE);
        AttemptRules {
            grace_cap: cap,
            killing_timeout: settings.killing_timeout,
            hooks: settings.hooks.clone(),
            nice_increment: knobs.number(Knob::ReniceIncrement).unwrap_or(0.0).clamp(0.0, 19.0)
                as u8,
            ..AttemptRules::new(spec, spec.ladder_or(settings.kill_signal, grace))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::JobAd;
    use crate::queue::fixtures::{at, job, machine, ranked};

    #[test]
    fn each_obstacle_is_told_from_the_others() {
        for (text, attempt, attrs, expected) in [
            ("NUM_CPUS = 0.5", 1, &[][..], Some(Obstacle::TooLarge)),
            ("START = Draining", 1, &[], Some(Obstacle::StartForAll)),
            ("START = Owner == \"eve\"", 1, &[], Some(Obstacle::Start)),
            ("", 1, &[("Requirements", "Cpus > 2")], Some(Obstacle::Requirements)),
            ("PREEMPT = Cpus == 1 && Memory == TotalMemory", 2, &[], Some(Obstacle::Preempt)),
            ("PREEMPT = true", 1, &[], None),
        ] {
            let (machine, job) = (machine(text), ranked(JobAd { attempt, ..job(1, attrs) }, 0.0));
            let in_slot = SlotMatch::new(&machine, &job, machine.free_slot(), at(0));
            assert_eq!(in_slot.obstacle(), expected, "{text}");
            assert_eq!(in_slot.explain_obstacle().is_some(), expected.is_some(), "{text}");
        }
    }
}
