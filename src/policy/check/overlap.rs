//! Looks for attributes under which `SUSPEND` and `CONTINUE` are both true.
//!
//! The search gives an attribute a value only when evaluation reads it, so `&&` and `||` prune it.
//! What it finds is real. It can miss an overlap in a very large policy, or one that depends on
//! arithmetic between several attributes.

use std::cell::Cell;
use std::collections::BTreeMap;

use super::finding::{Finding, place_of};
use super::variables::{Variable, variables};
use crate::htcondor::classad::{Context, Found, Name, NameMap, Scope, Side, Value};
use crate::htcondor::config::Config;
use crate::policy::Policy;
use crate::policy::explain::Explainer;
use crate::policy::rules::{Knob, Rulebook};

/// A search that runs out of steps starts again in another order, up to this many times in all.
const ATTEMPTS: u64 = 8;
const STEPS_PER_ATTEMPT: u64 = 400_000;

struct OverlapSearch<'a> {
    book: &'a Rulebook,
    policy: &'a Policy,
    variables: Vec<Variable>,
    index: NameMap<usize>,
    chosen: Vec<Option<Value>>,
    /// The first attribute with no value that was read.
    wanted: Cell<Option<usize>>,
    steps: Cell<u64>,
}

/// The machine's or the job's ad, with the values that the search has chosen so far.
struct TrialAd<'a> {
    search: &'a OverlapSearch<'a>,
    side: Side,
    /// Just after the job was continued.
    is_resumed: bool,
}

impl Scope for TrialAd<'_> {
    fn find(&self, name: &Name) -> Option<Found<'_>> {
        let search = self.search;
        if let Some(found) = search.book.find(name).filter(|_| self.side == Side::My) {
            return Some(found);
        }
        let at = *search.index.get(name).filter(|at| search.variables[**at].side == self.side)?;
        let now = search.policy.host.now;
        Some(Found::Value(match &search.chosen[at] {
            _ if self.is_resumed && name.is("Activity") => "Busy".into(),
            _ if self.is_resumed && name.is("EnteredCurrentActivity") => now.into(),
            Some(Value::Int(ago)) if search.variables[at].is_timestamp() => (now - ago).into(),
            Some(value) => value.clone(),
            None => {
                search.wanted.set(search.wanted.get().or(Some(at)));
                Value::Undefined
            }
        }))
    }

    fn names(&self) -> Vec<Name> {
        Vec::new()
    }
}

impl OverlapSearch<'_> {
    fn with_context<T>(&self, is_resumed: bool, then: impl FnOnce(Context) -> T) -> T {
        let ad = |side| TrialAd { search: self, side, is_resumed };
        then(Context::new(&ad(Side::My), &ad(Side::Target), self.policy.host.now))
    }

    fn fires(&self, knob: Knob, is_resumed: bool) -> bool {
        self.book.knob(knob).is_none_or(|rule| {
            let run = self.with_context(is_resumed, |context| context.run(Side::My, &rule.expr));
            self.steps.set(self.steps.get() + run.cost);
            run.value.is_true() && self.wanted.get().is_none()
        })
    }

    fn number(&self, name: &str) -> Option<f64> {
        let at = self.variables.iter().position(|variable| variable.name.is(name))?;
        self.chosen[at].as_ref()?.number()
    }

    /// Whether a real machine can have the values so far.
    fn is_possible(&self) -> bool {
        let less = |all, part| Some(self.number(all)? - self.number(part).unwrap_or(0.0));
        let foreign = self.number("CondorLoadAvg").and(less("LoadAvg", "CondorLoadAvg"));
        let all_foreign = less("TotalLoadAvg", "TotalCondorLoadAvg");
        let is_busy = foreign.map(|load| f64::from(load + 1e-9 >= self.policy.settings.high_load));
        let in_order = [
            (Some(0.0), foreign),
            (Some(0.0), all_foreign),
            (foreign, all_foreign),
            (self.number("KeyboardIdle"), self.number("ConsoleIdle")),
            (self.number("EnteredCurrentActivity"), self.number("JobStart")),
        ];
        let flags = [is_busy, self.number("CpuBusyValue"), self.number("CpuIsBusy")];
        in_order.into_iter().all(|(low, high)| low.zip(high).is_none_or(|(low, high)| low <= high))
            && !(flags.contains(&Some(0.0)) && flags.contains(&Some(1.0)))
    }

    /// Extends the choice to one with both knobs true. `None` when the steps have run out.
    fn extend(&mut self, attempt: u64) -> Option<bool> {
        self.steps.set(self.steps.get() + 20);
        if self.steps.get() > STEPS_PER_ATTEMPT {
            return None;
        }
        if !self.is_possible() {
            return Some(false);
        }
        self.wanted.set(None);
        let mut goals = [
            (Knob::Continue, false),
            (Knob::Suspend, false),
            (Knob::Suspend, true),
            (Knob::WantSuspend, true),
        ];
        goals.swap(0, attempt as usize % 2);
        if goals.iter().all(|(knob, is_resumed)| self.fires(*knob, *is_resumed)) {
            return Some(true);
        }
        let Some(at) = self.wanted.get() else { return Some(false) };
        let count = self.variables[at].values.len();
        let first = (attempt / 2 * (self.steps.get() % 1009)) as usize;
        for tried in 0..count {
            self.chosen[at] = Some(self.variables[at].values[(first + tried) % count].clone());
            if self.extend(attempt)? {
                return Some(true);
            }
        }
        self.chosen[at] = None;
        Some(false)
    }

    fn witness(&self) -> BTreeMap<String, String> {
        let entry = |(variable, value): (&Variable, &Option<Value>)| {
            let prefix = if variable.side == Side::Target { "TARGET." } else { "" };
            let before = if variable.is_timestamp() { "time() - " } else { "" };
            Some((format!("{prefix}{}", variable.name), format!("{before}{}", value.as_ref()?)))
        };
        self.variables.iter().zip(&self.chosen).filter_map(entry).collect()
    }
}

pub fn find(config: &Config, policy: &Policy, book: &Rulebook) -> Option<Finding> {
    // With CONTINUE unset, a job continues when SUSPEND turns false.
    let (suspend, resume) = book.knob(Knob::Suspend).zip(book.knob(Knob::Continue))?;
    let variables =
        variables(&book.reachable(&[Knob::Suspend, Knob::Continue, Knob::WantSuspend]), book);

    let index = variables.iter().enumerate().map(|(at, it)| (it.name.clone(), at)).collect();
    let (wanted, steps) = (Cell::new(None), Cell::new(0));
    let mut search =
        OverlapSearch { book, policy, variables, index, chosen: Vec::new(), wanted, steps };
    let found = (0..ATTEMPTS).find_map(|attempt| {
        search.chosen = vec![None; search.variables.len()];
        search.steps.set(0);
        search.extend(attempt)
    });
    found.filter(|found| *found)?;
    let [why_suspend, why_continue] = [suspend, resume].map(|rule| {
        search.with_context(false, |context| {
            Explainer::new(context, book, Side::My).reason(&rule.expr, &rule.source.uses)
        })
    });
    let message = format!(
        "SUSPEND and CONTINUE can both be true, and a job then stays suspended. \
         SUSPEND: {why_suspend}. CONTINUE: {why_continue}"
    );
    let place = place_of(config, Knob::Continue);
    let witness = Some(search.witness());
    Some(Finding { witness, ..Finding::warning("suspend-continue-overlap", place, message) })
}
