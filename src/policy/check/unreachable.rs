//! A knob that `WANT_SUSPEND` keeps from ever being consulted.

use super::finding::{Finding, place_of};
use crate::htcondor::classad::{BinaryOp, Expr, Kind, eval_alone};
use crate::htcondor::config::Config;
use crate::policy::explain::is_constant;
use crate::policy::rules::{Knob, Rulebook};

/// Whether `expr` has the value `truth`, whatever the attributes are.
fn is_always(expr: &Expr, truth: bool) -> bool {
    let expr = expr.ungrouped();
    let decisive = if truth { BinaryOp::Or } else { BinaryOp::And };
    match expr.kind() {
        _ if is_constant(expr) => eval_alone(expr, 0).truth() == Some(truth),
        Kind::Chain(_, rest) if rest[0].0 == decisive => {
            expr.children().into_iter().any(|part| is_always(part, truth))
        }
        _ => false,
    }
}

pub fn find(config: &Config, book: &Rulebook) -> Option<Finding> {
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
