//! Fills in `$(NAME)` and `$FUNCTION(...)`, and keeps track of what came from where.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use super::functions::{CallSite, MacroFunction};
use super::limits::{Budget, MAX_REFERENCE_DEPTH, MAX_VALUE};
use super::syntax::{closing_parenthesis, is_name, outside_parentheses};
use super::{Definition, Diagnostic, Macros, Place, Text};

#[derive(Debug, Clone, Default)]
pub struct Expansion {
    /// `text.place_at(offset)` finds where any byte of it was written.
    pub text: Text,
    /// The outermost references, in order.
    pub uses: Vec<MacroUse>,
    /// References at any depth to a name that nothing defines, and that give no default.
    pub undefined: Vec<UndefinedMacro>,
}

/// The part of an expansion that one macro gave.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MacroUse {
    /// As the reference spells it.
    pub name: String,
    /// Bytes of the whole expansion.
    pub range: Range<usize>,
    /// The references in that macro's own value.
    pub inner: Vec<MacroUse>,
}

#[derive(Debug, Clone)]
pub struct UndefinedMacro {
    pub name: String,
    pub place: Option<Place>,
}

impl Expansion {
    pub fn as_str(&self) -> &str {
        self.text.as_str()
    }
}

/// One expansion of a definition or a text.
pub struct Expander<'a> {
    macros: &'a Macros,
    budget: &'a mut Budget,
    /// The definitions being expanded, outermost first.
    open: Vec<&'a Definition>,
    depth: usize,
    undefined: Vec<UndefinedMacro>,
}

/// The position of a reference that is being filled in.
#[derive(Clone, Copy)]
struct Site<'a> {
    within: &'a Text,
    /// The offset of its `$`.
    at: usize,
}

impl Site<'_> {
    fn error(self, message: impl Into<String>) -> Diagnostic {
        self.within.error_at(self.at, message)
    }

    fn place(self) -> Option<Place> {
        self.within.place_at(self.at)
    }
}

type MacroUses = Result<Vec<MacroUse>, Diagnostic>;

impl<'a> Expander<'a> {
    pub fn new(macros: &'a Macros, budget: &'a mut Budget) -> Self {
        Self { macros, budget, open: Vec::new(), depth: 0, undefined: Vec::new() }
    }

    /// The value of a definition, with its references filled in.
    pub fn definition(mut self, definition: &'a Definition) -> Result<Expansion, Diagnostic> {
        self.open.push(definition);
        self.text(&definition.raw)
    }

    /// Any text, with its references filled in.
    pub fn text(mut self, raw: &Text) -> Result<Expansion, Diagnostic> {
        let mut text = Text::default();
        let uses = self.append(raw, raw.as_str(), &mut text).map_err(|mut error| {
            error.place = error.place.or_else(|| raw.place_at(0));
            error
        })?;
        Ok(Expansion { text, uses, undefined: self.undefined })
    }

    /// Expands `part`, a slice of the text that `site` is in.
    fn string(&mut self, site: Site, part: &str) -> Result<String, Diagnostic> {
        let mut out = Text::default();
        self.append(site.within, part, &mut out)?;
        Ok(out.as_str().to_owned())
    }

    fn note_undefined(&mut self, site: Site, name: &str) {
        self.undefined.push(UndefinedMacro { name: name.into(), place: site.place() });
    }

    fn spend(&mut self, site: Site, bytes: usize) -> Result<(), Diagnostic> {
        self.budget.spend(bytes).map_err(|why| Diagnostic::caused_by(site.place(), why))
    }

    fn append(&mut self, within: &Text, part: &str, out: &mut Text) -> MacroUses {
        let whole = Site { within, at: within.offset_of(part) };
        if self.depth > MAX_REFERENCE_DEPTH {
            let why = format!("references nest deeper than the limit of {MAX_REFERENCE_DEPTH}");
            return Err(whole.error(why));
        }
        self.depth += 1;
        self.spend(whole, part.len())?;
        let (mut uses, mut copied, mut next) = (Vec::new(), 0, 0);
        while let Some(dollar) = part[next..].find('$').map(|found| next + found) {
            let site = Site { within, at: whole.at + dollar };
            let after = &part[dollar + 1..];
            // HTCondor fills in `$$(X)` only when it matches a job, so it is left as it is.
            next = dollar + if after.starts_with('$') { 2 } else { 1 };
            let is_word = |c: char| c.is_ascii_alphabetic() || c == '_';
            let (word, rest) = after.split_at(after.find(|c| !is_word(c)).unwrap_or(after.len()));
            let Some(rest) = rest.strip_prefix('(') else { continue };
            let function = MacroFunction::named(word);
            if function.is_none() && !word.is_empty() {
                continue;
            }
            let end = closing_parenthesis(rest);
            self.spend(site, end.unwrap_or(rest.len()) + Budget::REFERENCE)?;
            let Some(body) = end.map(|end| &rest[..end]) else { continue };
            self.copy(whole, &part[copied..dollar], out)?;
            out.attribute_to(site.place());
            let filled = match function {
                Some(function) => {
                    let body = self.string(site, body)?;
                    let mut call = FunctionCall { expander: self, site };
                    out.push_str(&function.call(&mut call, &body)?);
                    true
                }
                None => self.reference(site, body, out, &mut uses)?,
            };
            if filled {
                next = within.range_of(body).end + 1 - whole.at;
            }
            copied = if filled { next } else { dollar };
        }
        self.copy(whole, &part[copied..], out)?;
        self.depth -= 1;
        Ok(uses)
    }

    fn copy(&mut self, site: Site, part: &str, out: &mut Text) -> Result<(), Diagnostic> {
        let marks = out.push_range(site.within, site.within.range_of(part));
        if out.as_str().len() as u64 > MAX_VALUE.0 {
            return Err(site.error(format!("this expands to more than the limit of {MAX_VALUE}")));
        }
        self.spend(site, marks * size_of::<Place>())
    }

    /// Returns false if `body` is not `NAME` or `NAME:default`, so that it is ordinary text.
    fn reference(
        &mut self,
        site: Site,
        body: &str,
        out: &mut Text,
        uses: &mut Vec<MacroUse>,
    ) -> Result<bool, Diagnostic> {
        let (name, default) = match outside_parentheses(body, b':') {
            Some(colon) => (&body[..colon], Some(&body[colon + 1..])),
            None => (body, None),
        };
        let name = if name.contains('$') { self.string(site, name)? } else { name.to_owned() };
        if !is_name(&name) {
            return Ok(false);
        }
        if name.eq_ignore_ascii_case("DOLLAR") {
            out.push_str("$");
        } else if let Some(definition) = self.macros.get_nonempty(&name) {
            let start = out.as_str().len();
            let inner = self.append_definition(site, definition, out)?;
            uses.push(MacroUse { name, range: start..out.as_str().len(), inner });
        } else if let Some(default) = default {
            uses.extend(self.append(site.within, default, out)?);
        } else if self.macros.get(&name).is_none() {
            self.note_undefined(site, &name);
        }
        Ok(true)
    }

    fn append_definition(
        &mut self,
        site: Site,
        wanted: &'a Definition,
        out: &mut Text,
    ) -> MacroUses {
        if let Some(first) = self.open.iter().position(|open| std::ptr::eq(*open, wanted)) {
            let names: Vec<&str> = self.open[first..].iter().map(|open| &*open.name).collect();
            return Err(site.error(format!(
                "macros refer to each other in a loop: {} -> {}",
                names.join(" -> "),
                wanted.name
            )));
        }
        self.open.push(wanted);
        let uses = self.append(&wanted.raw, wanted.raw.as_str(), out);
        self.open.pop();
        uses
    }
}

struct FunctionCall<'a, 'b> {
    expander: &'a mut Expander<'b>,
    site: Site<'a>,
}

impl CallSite for FunctionCall<'_, '_> {
    fn value(&mut self, name: &str) -> Result<Option<String>, Diagnostic> {
        let Some(definition) = self.expander.macros.get(name) else { return Ok(None) };
        let mut out = Text::default();
        self.expander.append_definition(self.site, definition, &mut out)?;
        Ok(Some(out.as_str().to_owned()))
    }

    fn note_undefined(&mut self, name: &str) {
        self.expander.note_undefined(self.site, name);
    }

    fn variable(&self, name: &str) -> Option<&str> {
        self.expander.macros.environment.get(name).map(String::as_str)
    }

    fn now(&self) -> i64 {
        self.expander.macros.now
    }

    /// It depends only on the seed, the macro that holds the call, and the call's offset there.
    fn random(&self) -> u64 {
        let Expander { macros, open, .. } = &self.expander;
        let mut hasher = DefaultHasher::new();
        (macros.seed, open.last().map(|open| &open.name), self.site.at).hash(&mut hasher);
        hasher.finish()
    }

    fn spend(&mut self, bytes: usize) -> Result<(), Diagnostic> {
        self.expander.spend(self.site, bytes)
    }

    fn error(&self, message: String) -> Diagnostic {
        self.site.error(message)
    }
}
