//! Fills in `$(NAME)` and `$FUNCTION(...)`, and keeps track of what came from where.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use super::functions::Function;
use super::limits::{Budget, MAX_REFERENCE_DEPTH, MAX_VALUE};
use super::macros::is_name;
use super::{Definition, Diagnostic, Macros, Place, Text};

#[derive(Debug, Clone, Default)]
pub struct Expansion {
    /// `text.place_at(offset)` finds where any byte of it was written.
    pub text: Text,
    /// The outermost references, in order.
    pub uses: Vec<MacroUse>,
    /// References at any depth to a name that nothing defines, and that give no default.
    pub undefined: Vec<Undefined>,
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
pub struct Undefined {
    pub name: String,
    pub place: Option<Place>,
}

impl Expansion {
    pub fn as_str(&self) -> &str {
        self.text.as_str()
    }
}

/// The offset of the `)` that matches a `(` just before `text`.
pub(super) fn closing_parenthesis(text: &str) -> Option<usize> {
    outside_parentheses(text, b')')
}

/// The offset of the first `wanted` that no parenthesis of `text` encloses.
pub(super) fn outside_parentheses(text: &str, wanted: u8) -> Option<usize> {
    let mut depth = 0usize;
    text.bytes().position(|byte| {
        let found = byte == wanted && depth == 0;
        match byte {
            b'(' => depth += 1,
            b')' => depth = depth.saturating_sub(1),
            _ => {}
        }
        found
    })
}

pub(super) struct Expander<'a> {
    pub macros: &'a Macros,
    budget: &'a mut Budget,
    /// The definitions being expanded, outermost first.
    open: Vec<&'a Definition>,
    depth: usize,
    undefined: Vec<Undefined>,
}

/// A reference that is being filled in.
#[derive(Clone, Copy)]
pub(super) struct Site<'a> {
    pub within: &'a Text,
    /// The offset of its `$`.
    pub at: usize,
}

impl Site<'_> {
    pub fn error(self, message: impl Into<String>) -> Diagnostic {
        self.within.error_at(self.at, message)
    }

    fn place(self) -> Option<Place> {
        self.within.place_at(self.at)
    }
}

type Uses = Result<Vec<MacroUse>, Diagnostic>;

impl<'a> Expander<'a> {
    pub fn new(macros: &'a Macros, budget: &'a mut Budget) -> Self {
        Self { macros, budget, open: Vec::new(), depth: 0, undefined: Vec::new() }
    }

    pub fn definition(mut self, definition: &'a Definition) -> Result<Expansion, Diagnostic> {
        self.open.push(definition);
        self.text(&definition.raw)
    }

    pub fn text(mut self, raw: &Text) -> Result<Expansion, Diagnostic> {
        let mut text = Text::default();
        let uses = self.append(raw, raw.as_str(), &mut text).map_err(|mut error| {
            error.place = error.place.or_else(|| raw.place_at(0));
            error
        })?;
        Ok(Expansion { text, uses, undefined: self.undefined })
    }

    /// Expands `part`, a slice of the text that `site` is in.
    pub fn string(&mut self, site: Site, part: &str) -> Result<String, Diagnostic> {
        let mut out = Text::default();
        self.append(site.within, part, &mut out)?;
        Ok(out.as_str().to_owned())
    }

    /// The expanded value of the macro `name`, if it has one.
    pub fn value(&mut self, site: Site, name: &str) -> Result<Option<String>, Diagnostic> {
        let Some(definition) = self.macros.get(name) else { return Ok(None) };
        let mut out = Text::default();
        self.append_definition(site, definition, &mut out)?;
        Ok(Some(out.as_str().to_owned()))
    }

    pub fn note_undefined(&mut self, site: Site, name: &str) {
        self.undefined.push(Undefined { name: name.into(), place: site.place() });
    }

    pub fn spend(&mut self, site: Site, bytes: usize) -> Result<(), Diagnostic> {
        self.budget.spend(bytes).map_err(|why| site.error(why))
    }

    /// A number that depends only on the seed and on where the function stands.
    pub fn random(&self, site: Site) -> u64 {
        let mut hasher = DefaultHasher::new();
        (self.macros.seed, self.open.last().map(|open| &open.name), site.at).hash(&mut hasher);
        hasher.finish()
    }

    fn append(&mut self, within: &Text, part: &str, out: &mut Text) -> Uses {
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
            // `$$(X)` is for a later stage of HTCondor's.
            next = dollar + if after.starts_with('$') { 2 } else { 1 };
            let is_word = |c: char| c.is_ascii_alphabetic() || c == '_';
            let (word, rest) = after.split_at(after.find(|c| !is_word(c)).unwrap_or(after.len()));
            let Some(rest) = rest.strip_prefix('(') else { continue };
            let function = Function::named(word);
            if function.is_none() && !word.is_empty() {
                continue;
            }
            let end = closing_parenthesis(rest);
            self.spend(site, end.unwrap_or(rest.len()) + Budget::REFERENCE)?;
            let Some(body) = end.map(|end| &rest[..end]) else { continue };
            self.copy(whole, &part[copied..dollar], out)?;
            out.blame(site.place());
            let filled = match function {
                Some(function) => {
                    out.push_str(&function.call(self, site, body)?);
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

    fn append_definition(&mut self, site: Site, wanted: &'a Definition, out: &mut Text) -> Uses {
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
