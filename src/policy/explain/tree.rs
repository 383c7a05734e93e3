//! A whole expression, with the value of each part.

use super::{Explainer, enclosing, is_constant, shorten};
use crate::htcondor::classad::{Expr, Value};
use crate::htcondor::config::MacroUse;

const MAX_PARTS: usize = 2_000;
const MAX_LEVELS: usize = 100;
const MAX_TEXT_CHARS: usize = 100;

pub struct Part {
    /// The macros that it came from, outermost first.
    pub macros: Vec<String>,
    pub text: String,
    pub value: Value,
    pub parts: Vec<Part>,
}

impl Explainer<'_> {
    pub fn tree(mut self, expr: &Expr, macros: &[MacroUse]) -> Part {
        self.part(expr, macros, 0)
    }

    fn part(&mut self, expr: &Expr, mut macros: &[MacroUse], level: usize) -> Part {
        self.visits += 1;
        let (expr, mut names) = (expr.ungrouped(), Vec::new());
        while let Some(used) = enclosing(macros, expr) {
            names.push(used.name.clone());
            macros = &used.inner;
        }
        let (value, depth) = (self.value(expr), self.open.len());
        let (inside, macros) = match self.rule_named_by(expr) {
            Some(rule) => {
                self.open.push(rule.name.clone());
                (vec![&rule.expr], &rule.source.uses[..])
            }
            None if is_constant(expr) => (Vec::new(), macros),
            None => (expr.children(), macros),
        };
        let mut parts = Vec::new();
        for child in inside {
            let is_obvious = child.literal().is_some() && enclosing(macros, child).is_none();
            if !is_obvious && self.visits < MAX_PARTS && level < MAX_LEVELS && !self.is_spent() {
                parts.push(self.part(child, macros, level + 1));
            }
        }
        self.open.truncate(depth);
        let text = shorten(&expr.to_string(), MAX_TEXT_CHARS);
        Part { macros: names, text, value, parts }
    }
}
