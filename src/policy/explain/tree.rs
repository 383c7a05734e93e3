//! A whole expression, with the value of each part.

use super::text::shorten;
use super::walker::{RuleWalker, enclosing_macro, is_constant};
use crate::htcondor::classad::{Context, Expr, Side, Value};
use crate::htcondor::config::MacroUse;
use crate::policy::rules::{Rule, Rulebook};

const MAX_PARTS: usize = 2_000;
const MAX_LEVELS: usize = 100;
const MAX_TEXT_CHARS: usize = 100;

pub struct ValueTree {
    /// The macros that it came from, outermost first.
    pub macros: Vec<String>,
    pub text: String,
    pub value: Value,
    pub parts: Vec<ValueTree>,
}

impl ValueTree {
    pub fn of(rule: &Rule, context: Context, book: &Rulebook) -> Self {
        Self::build(&mut RuleWalker::new(context, book, Side::My), &rule.expr, &rule.source.uses, 0)
    }

    fn build(walker: &mut RuleWalker, expr: &Expr, mut macros: &[MacroUse], level: usize) -> Self {
        walker.count_visit();
        let (expr, mut names) = (expr.ungrouped(), Vec::new());
        while let Some(used) = enclosing_macro(macros, expr) {
            names.push(used.name.clone());
            macros = &used.inner;
        }
        let (value, rule) = (walker.value(expr), walker.rule_named_by(expr));
        let (children, macros) = match rule {
            Some(rule) => {
                walker.enter(rule);
                (vec![&rule.expr], &rule.source.uses[..])
            }
            None if is_constant(expr) => (Vec::new(), macros),
            None => (expr.children(), macros),
        };
        let mut parts = Vec::new();
        for child in children {
            let is_obvious = child.literal().is_some() && enclosing_macro(macros, child).is_none();
            let is_too_large = walker.visits() >= MAX_PARTS || level >= MAX_LEVELS;
            if !is_obvious && !is_too_large && !walker.is_over_budget() {
                parts.push(Self::build(walker, child, macros, level + 1));
            }
        }
        if rule.is_some() {
            walker.leave();
        }
        let text = shorten(&expr.to_string(), MAX_TEXT_CHARS);
        Self { macros: names, text, value, parts }
    }
}
