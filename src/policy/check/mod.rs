//! Finds the mistakes in a policy before they reach a job.

mod expressions;
mod knobs;
mod overlap;
mod variables;

use std::collections::{BTreeMap, HashSet};
use std::fmt;

use super::rules::{Knob, Rulebook};
use super::{Policy, explain};
use crate::htcondor::classad::{BinaryOp, Expr, Kind};
use crate::htcondor::config::{Config, Diagnostic, Host, Place};

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// The agent refuses the configuration.
    Error,
    Warning,
}

/// `Display` gives one line, for logs.
#[derive(Debug, Clone)]
pub struct Finding {
    pub code: &'static str,
    pub severity: Severity,
    pub diagnostic: Diagnostic,
    /// Attributes under which it happens, as `eval --machine` takes them.
    pub witness: Option<BTreeMap<String, String>>,
}

impl Finding {
    pub fn error(code: &'static str, diagnostic: Diagnostic) -> Self {
        Self { code, severity: Severity::Error, diagnostic, witness: None }
    }

    fn warning(code: &'static str, place: Option<Place>, message: String) -> Self {
        Self { severity: Severity::Warning, ..Self::error(code, Diagnostic::new(place, message)) }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} [{}]", self.diagnostic, self.code)
    }
}

/// Everything that is wrong or doubtful, with the configuration's own warnings, by file and line.
pub fn check(config: &Config, host: &Host) -> Vec<Finding> {
    let (policy, faults) = Policy::compile_what_is_good(config, host);
    let book = Rulebook::new(&policy, []);
    let mut findings = knobs::undefined_macros(config);
    let is_whole = faults.is_empty();
    findings.extend(faults.into_iter().map(|fault| Finding::error(fault.code, fault.diagnostic)));
    findings.extend(config.warnings().iter().map(|warning| {
        Finding::warning("configuration", warning.place.clone(), warning.message.clone())
    }));
    findings.extend(knobs::unknown_knobs(config, &policy));
    for rule in &policy.rules {
        findings.extend(expressions::slips(config, &book, rule));
    }
    // With a knob missing, these two would judge a policy that nobody wrote.
    if is_whole {
        findings.extend(unreachable_knob(config, &book));
        findings.extend(overlap::find(config, &policy, &book));
    }
    // A macro with a slip in it is met once for each use.
    let mut seen = HashSet::new();
    findings.retain(|finding| seen.insert(finding.to_string()));
    findings.sort_by_key(|finding| {
        finding.diagnostic.place.as_ref().map(|place| (place.file().to_owned(), place.line()))
    });
    findings
}

fn place_of(config: &Config, knob: Knob) -> Option<Place> {
    config.definition(knob.name())?.place.clone()
}

/// Whether `expr` is this, whatever the attributes are.
fn is_always(expr: &Expr, truth: bool) -> bool {
    let expr = expr.ungrouped();
    let decisive = if truth { BinaryOp::Or } else { BinaryOp::And };
    match expr.kind() {
        _ if explain::is_constant(expr) => expr.eval_alone(0).truth() == Some(truth),
        Kind::Chain(_, rest) if rest[0].0 == decisive => {
            expr.children().into_iter().any(|part| is_always(part, truth))
        }
        _ => false,
    }
}

fn unreachable_knob(config: &Config, book: &Rulebook) -> Option<Finding> {
    let want = &book.knob(Knob::WantSuspend)?.expr;
    let can_fire = |knob| book.knob(knob).is_some_and(|rule| !is_always(&rule.expr, false));
    let (knob, why) = if can_fire(Knob::Suspend) && is_always(want, false) {
        (
            Knob::Suspend,
            "WANT_SUSPEND is never true; set WANT_SUSPEND = true, above any Preempt_If or Hold_If template",
        )
    } else if can_fire(Knob::Preempt) && !can_fire(Knob::Suspend) && is_always(want, true) {
        (
            Knob::Preempt,
            "WANT_SUSPEND is always true and nothing suspends a job; remove WANT_SUSPEND",
        )
    } else {
        return None;
    };
    let message = format!("{} is never consulted, as {why}", knob.name());
    Some(Finding::warning("never-consulted", place_of(config, knob), message))
}
