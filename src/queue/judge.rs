//! Asks the knobs about one slot, and keeps account of the cost and of knobs that give no answer.

use std::cell::{Cell, RefCell};

use crate::htcondor::classad::{Expr, Kind, Name, Side, Value};
use crate::htcondor::config::{MacroUse, closest};
use crate::policy::attributes::known_names;
use crate::policy::explain::{Explainer, brief};
use crate::policy::rules::{Knob, Rule};
use crate::policy::view::View;

#[derive(Default)]
pub struct Ledger {
    /// Steps of evaluation, ever.
    spent: Cell<u64>,
    /// One bit for each knob that has had its notice.
    noticed: Cell<u32>,
    notices: RefCell<Vec<String>>,
}

impl Ledger {
    pub fn spent(&self) -> u64 {
        self.spent.get()
    }

    pub fn spend(&self, steps: u64) {
        self.spent.set(self.spent() + steps);
    }

    pub fn take_notices(&mut self) -> Vec<String> {
        self.notices.take()
    }

    pub fn forget_notices(&mut self) {
        self.noticed.set(0);
    }
}

pub struct Judge<'a> {
    pub view: View<'a>,
    pub ledger: &'a Ledger,
}

impl<'a> Judge<'a> {
    fn rule(&self, knob: Knob) -> Option<&'a Rule> {
        self.view.machine.node.book.knob(knob)
    }

    pub fn is_set(&self, knob: Knob) -> bool {
        self.rule(knob).is_some()
    }

    pub fn eval(&self, side: Side, expr: &Expr) -> Value {
        let evaluation = self.view.context().run(side, expr);
        self.ledger.spend(evaluation.cost);
        evaluation.value
    }

    pub fn value(&self, knob: Knob) -> Value {
        self.rule(knob).map_or_else(|| knob.default(), |rule| self.eval(Side::My, &rule.expr))
    }

    /// The first time that a knob gives no number or boolean, the log says why.
    pub fn number(&self, knob: Knob) -> Option<f64> {
        let value = self.value(knob);
        let number = value.number().filter(|number| !number.is_nan());
        let (noticed, bit) = (self.ledger.noticed.get(), 1 << knob as u32);
        if number.is_none() && noticed & bit == 0 {
            self.ledger.noticed.set(noticed | bit);
            self.ledger.notices.borrow_mut().extend(self.notice(knob, &value));
        }
        number
    }

    pub fn fires(&self, knob: Knob) -> bool {
        self.number(knob).is_some_and(|number| number != 0.0)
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
        let mut explainer = Explainer::new(self.view.context(), &self.view.machine.node.book, side);
        let reason = explainer.reason(expr, macros);
        self.ledger.spend(WORDING + explainer.steps());
        reason
    }

    /// One of the job's own attributes.
    pub fn job_attribute(&self, name: &str) -> Option<&'a Expr> {
        self.view.job()?.attributes.get(&Name::from(name))
    }

    fn notice(&self, knob: Knob, value: &Value) -> Option<String> {
        let (rule, context) = (self.rule(knob)?, self.view.context());
        let effect = match knob {
            Knob::Rank | Knob::MaxJobRetirementTime => "0",
            Knob::MachineMaxVacateTime => "unset",
            Knob::WantVacate => "true",
            _ => "false",
        };
        let place =
            rule.source.text.place_at(0).map(|place| format!("{place}: ")).unwrap_or_default();
        let job = self.view.job().map(|job| format!(" for job {}", job.id)).unwrap_or_default();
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
                hint = match closest(name.as_str(), known_names()) {
                    _ if name.is("time") => Some("time()"),
                    meant => meant.filter(|meant| !name.is(meant)),
                };
            }
        });
        let hint = hint.map(|meant| format!("; did you mean {meant}?")).unwrap_or_default();
        let (name, value) = (knob.name(), crate::job::plain(brief(value)));
        Some(format!("{place}{name} is {value}{job}, and counts as {effect}: {why}{hint}"))
    }
}
