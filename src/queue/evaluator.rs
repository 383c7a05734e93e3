//! Evaluates the knobs for one slot. It counts the cost, and notes knobs that give no answer.

use std::cell::{Cell, RefCell};

use crate::htcondor::classad::{Expr, Kind, Name, Side, Value};
use crate::htcondor::config::{MacroUse, closest};
use crate::job::plain;
use crate::policy::slot::Activity;
use crate::policy::slot_ads::SlotAds;
use crate::policy::{Explainer, Knob, Rule, brief};

/// Counts steps of evaluation. The scheduler has no clock, so it measures its work in these.
#[derive(Default)]
pub struct StepCounter(Cell<u64>);

impl StepCounter {
    /// Charged for each job that is looked at, so that work counts where nothing is evaluated.
    pub const PER_JOB: u64 = 50;

    pub fn total(&self) -> u64 {
        self.0.get()
    }

    pub fn add(&self, steps: u64) {
        self.0.set(self.total() + steps);
    }
}

/// Lines for the log about knobs that gave no number or boolean, one for each knob.
#[derive(Default)]
pub struct KnobNotices {
    /// One bit for each knob that has had its line.
    given: Cell<u32>,
    lines: RefCell<Vec<String>>,
}

impl KnobNotices {
    fn add_once(&self, knob: Knob, line: impl FnOnce() -> Option<String>) {
        let bit = 1 << knob as u32;
        if self.given.replace(self.given.get() | bit) & bit == 0 {
            self.lines.borrow_mut().extend(line());
        }
    }

    pub fn take(&mut self) -> Vec<String> {
        self.lines.take()
    }

    /// Lets each knob have another line.
    pub fn reset(&mut self) {
        self.given.set(0);
    }
}

pub struct KnobEvaluator<'a> {
    ads: SlotAds<'a>,
    steps: &'a StepCounter,
    notices: &'a KnobNotices,
}

impl<'a> KnobEvaluator<'a> {
    pub fn new(ads: SlotAds<'a>, steps: &'a StepCounter, notices: &'a KnobNotices) -> Self {
        Self { ads, steps, notices }
    }

    pub fn ads(&self) -> &SlotAds<'a> {
        &self.ads
    }

    fn rule(&self, knob: Knob) -> Option<&'a Rule> {
        self.ads.book().knob(knob)
    }

    pub fn is_set(&self, knob: Knob) -> bool {
        self.rule(knob).is_some()
    }

    pub fn eval(&self, side: Side, expr: &Expr) -> Value {
        let evaluation = self.ads.context().run(side, expr);
        self.steps.add(evaluation.cost);
        evaluation.value
    }

    pub fn value(&self, knob: Knob) -> Value {
        self.rule(knob).map_or_else(|| knob.default(), |rule| self.eval(Side::My, &rule.expr))
    }

    /// The first time that a knob gives no number or boolean, the log says why.
    pub fn number(&self, knob: Knob) -> Option<f64> {
        let value = self.value(knob);
        let number = value.number().filter(|number| !number.is_nan());
        if number.is_none() {
            self.notices.add_once(knob, || self.notice(knob, &value));
        }
        number
    }

    pub fn is_true(&self, knob: Knob) -> bool {
        self.number(knob).is_some_and(|number| number != 0.0)
    }

    /// `PREEMPT`, which counts only if the job is suspended already or `WANT_SUSPEND` is not true.
    pub fn preempts(&self) -> bool {
        let is_suspended = self.ads.slot().activity.value == Activity::Suspended;
        self.is_true(Knob::Preempt) && (is_suspended || !self.is_true(Knob::WantSuspend))
    }

    /// `SUSPEND`, unless `WANT_SUSPEND` is set and is not true.
    pub fn suspends(&self) -> bool {
        self.is_true(Knob::Suspend)
            && (!self.is_set(Knob::WantSuspend) || self.is_true(Knob::WantSuspend))
    }

    /// The clauses that decide a knob.
    pub fn because(&self, knob: Knob) -> String {
        match self.rule(knob) {
            Some(rule) => self.explain(Side::My, &rule.expr, &rule.source.uses),
            None => "it is not set".into(),
        }
    }

    /// `KNOB: clauses`.
    pub fn reason(&self, knob: Knob) -> String {
        format!("{}: {}", knob.name(), self.because(knob))
    }

    pub fn explain(&self, side: Side, expr: &Expr, macros: &[MacroUse]) -> String {
        /// Writing the text takes about as long as this many steps.
        const WORDING: u64 = 200;
        let mut explainer = Explainer::new(self.ads.context(), self.ads.book(), side);
        let reason = explainer.reason(expr, macros);
        self.steps.add(WORDING + explainer.steps());
        reason
    }

    /// One of the job's own attributes.
    pub fn job_attribute(&self, name: &str) -> Option<&'a Expr> {
        self.ads.job()?.attributes.get(&Name::from(name))
    }

    fn notice(&self, knob: Knob, value: &Value) -> Option<String> {
        let (rule, context) = (self.rule(knob)?, self.ads.context());
        let effect = match knob {
            Knob::Rank | Knob::MaxJobRetirementTime => "0",
            Knob::MachineMaxVacateTime => "unset",
            Knob::WantVacate => "true",
            _ => "false",
        };
        let place =
            rule.source.text.place_at(0).map(|place| format!("{place}: ")).unwrap_or_default();
        let job = self.ads.job().map(|job| format!(" for job {}", job.id)).unwrap_or_default();
        let why = match context.run(Side::My, &rule.expr).exceeded {
            Some(limit) => limit.to_string(),
            None => self.because(knob),
        };
        let mut hint = None;
        rule.expr.walk(&mut |node| {
            if let Kind::Attribute(prefix, name) = node.kind()
                && hint.is_none()
                && context.resolve(Side::My, *prefix, name).is_none()
            {
                hint = match closest(name.as_str(), self.ads.book().supplied().names()) {
                    _ if name.is("time") => Some("time()"),
                    meant => meant.filter(|meant| !name.is(meant)),
                };
            }
        });
        let hint = hint.map(|meant| format!("; did you mean {meant}?")).unwrap_or_default();
        let (name, value) = (knob.name(), plain(brief(value)));
        Some(format!("{place}{name} is {value}{job}, and counts as {effect}: {why}{hint}"))
    }
}
