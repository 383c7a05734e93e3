//! Conditionals: `if`, `elif`, `else` and `endif`.

use std::cmp::Ordering;

use super::syntax::is_name;
use super::{Diagnostic, Macros, Place, quoted, templates};
use crate::job::Invalid;

/// The release of HTCondor that `if version` compares with.
const VERSION: [u32; 3] = [25, 7, 2];

#[derive(Clone, Copy, PartialEq)]
enum Branch {
    Reading,
    /// No condition has been true yet.
    Waiting,
    /// An earlier branch was read, or the whole `if` is being skipped.
    Done,
}

struct OpenIf {
    place: Option<Place>,
    branch: Branch,
    had_else: bool,
}

/// The conditionals that are open in one file.
#[derive(Default)]
pub struct Conditionals(Vec<OpenIf>);

impl Conditionals {
    pub fn skipping(&self) -> bool {
        self.0.last().is_some_and(|open| open.branch != Branch::Reading)
    }

    /// Takes one `if`, `elif`, `else` or `endif` line. `test` is called only if its answer matters.
    pub fn step(
        &mut self,
        keyword: &str,
        place: Option<Place>,
        test: impl FnOnce() -> Result<bool, Diagnostic>,
    ) -> Result<(), Diagnostic> {
        if keyword == "if" {
            let branch = if self.skipping() { Branch::Done } else { Branch::Waiting };
            self.0.push(OpenIf { place: place.clone(), branch, had_else: false });
        }
        let Some(open) = self.0.last_mut() else {
            return Err(Diagnostic::new(place, format!("this '{keyword}' has no 'if' before it")));
        };
        if keyword == "endif" {
            self.0.pop();
            return Ok(());
        }
        if open.had_else {
            let why = format!("this '{keyword}' follows an 'else'; is an 'endif' missing?");
            return Err(Diagnostic::new(place, why));
        }
        open.had_else = keyword == "else";
        open.branch = match open.branch {
            Branch::Waiting if open.had_else || test()? => Branch::Reading,
            Branch::Waiting => Branch::Waiting,
            Branch::Reading | Branch::Done => Branch::Done,
        };
        Ok(())
    }

    pub fn finish(mut self) -> Result<(), Diagnostic> {
        match self.0.pop() {
            Some(open) => Err(Diagnostic::new(open.place, "this 'if' has no 'endif'")),
            None => Ok(()),
        }
    }
}

/// Decides an expanded condition.
pub fn decide(condition: &str, macros: &Macros) -> Result<bool, Invalid> {
    let (negated, text) = match condition.trim().strip_prefix('!') {
        Some(rest) => (true, rest.trim()),
        None => (false, condition.trim()),
    };
    let lower = text.to_ascii_lowercase();
    let (word, rest) =
        lower.split_at(lower.find(|c: char| !c.is_alphanumeric()).unwrap_or(lower.len()));
    let truth = match (word, rest.trim()) {
        ("true" | "yes", "") => Some(true),
        ("false" | "no" | "" | "defined", "") => Some(false),
        ("defined", name) if rest.starts_with(char::is_whitespace) => Some(defined(name, macros)),
        ("version", comparison) => version(comparison),
        _ => lower.parse::<f64>().ok().filter(|n| n.is_finite()).map(|n| n != 0.0),
    };
    truth.map(|truth| truth != negated).ok_or_else(|| {
        let cure = match is_name(text) {
            true => "for a macro's value write $(NAME), or ask 'defined NAME'",
            false => "write true, false, a number or 'defined NAME', or wrap it in $INT(...)",
        };
        Invalid(format!("{} is not a condition; {cure}", quoted(text)))
    })
}

fn defined(what: &str, macros: &Macros) -> bool {
    match what.strip_prefix("use ").and_then(|template| template.split_once(':')) {
        Some((category, name)) => category.trim() == "policy" && templates::exists(name.trim()),
        // Other text is what `defined $(X)` expanded to, so X has a value.
        None if !is_name(what) || what.parse::<f64>().is_ok() => true,
        None => {
            ["true", "false", "yes", "no"].contains(&what) || macros.get_nonempty(what).is_some()
        }
    }
}

fn version(comparison: &str) -> Option<bool> {
    let (operator, wanted) = comparison.split_at(comparison.find(|c: char| c.is_ascii_digit())?);
    let wanted: Vec<u32> =
        wanted.split('.').map(|part| part.parse().ok()).collect::<Option<_>>()?;
    let order: Ordering = VERSION.get(..wanted.len())?.cmp(&wanted[..]);
    Some(match operator.trim() {
        "==" => order.is_eq(),
        "!=" => order.is_ne(),
        ">=" => order.is_ge(),
        "<=" => order.is_le(),
        ">" => order.is_gt(),
        "<" => order.is_lt(),
        _ => return None,
    })
}
