//! The values of a submit file's commands, for one job.

use std::collections::BTreeMap;

use super::Outcome;
use super::commands::{self, Command};
use crate::htcondor::classad::{Expr, SyntaxError};
use crate::htcondor::config::{
    Budget, Definition, Diagnostic, Macros, Place, Text, closest, quoted,
};

/// A command's value, expanded and not empty.
pub struct Setting {
    pub name: String,
    text: Text,
}

impl Setting {
    pub fn as_str(&self) -> &str {
        self.text.as_str()
    }

    pub fn place(&self) -> Option<Place> {
        self.text.place_at(0)
    }

    pub fn error(&self, why: impl std::fmt::Display) -> Diagnostic {
        self.text.error_at(0, format!("{}: {why}", self.name))
    }

    pub fn expression(&self) -> Outcome<Expr> {
        self.as_str().parse().map_err(|error: SyntaxError| {
            let why =
                format!("{}: {} is not an expression: {error}", self.name, quoted(self.as_str()));
            self.text.error_at(error.span.start.min(self.as_str().len() - 1), why)
        })
    }

    pub fn truth(&self) -> Option<bool> {
        match self.as_str().to_ascii_lowercase().as_str() {
            "true" | "t" | "yes" | "1" => Some(true),
            "false" | "f" | "no" | "0" => Some(false),
            _ => None,
        }
    }
}

/// What was noticed on the way, each thing once however many jobs it concerns.
#[derive(Default)]
pub struct Notes {
    warnings: BTreeMap<String, Diagnostic>,
    passed_over: BTreeMap<&'static str, Option<Place>>,
}

impl Notes {
    pub fn warn(&mut self, subject: &str, warning: impl FnOnce() -> Diagnostic) {
        self.warnings.entry(subject.to_ascii_lowercase()).or_insert_with(warning);
    }

    pub fn into_warnings(self) -> impl Iterator<Item = Diagnostic> {
        let names: Vec<&str> = self.passed_over.keys().copied().collect();
        let first = self.passed_over.into_values().flatten().min_by_key(Place::line);
        let why = format!("jobpen ignores {}, which HTCondor would act on", names.join(", "));
        self.warnings.into_values().chain((!names.is_empty()).then(|| Diagnostic::new(first, why)))
    }
}

pub struct Settings<'a> {
    pub macros: &'a Macros,
    pub budget: &'a mut Budget,
    pub notes: &'a mut Notes,
}

impl Settings<'_> {
    pub fn get(&mut self, command: Command) -> Outcome<Option<Setting>> {
        let macros = self.macros;
        let defined = command.iter().filter_map(|name| macros.get(name));
        defined.map(|definition| self.expand(definition)).find_map(Result::transpose).transpose()
    }

    /// The `+Name` and `MY.Name` lines, each with the bare name.
    pub fn attributes(&mut self) -> Outcome<Vec<(String, Setting)>> {
        let mut attributes = Vec::new();
        for definition in self.macros.starting_with("MY.") {
            let name = definition.name.strip_prefix('+').unwrap_or_else(|| &definition.name[3..]);
            if name.contains('.') || !name.starts_with(|c: char| c.is_alphabetic() || c == '_') {
                let why = "an attribute's name is a letter, then letters, digits and underscores";
                return Err(Diagnostic::new(definition.place.clone(), why));
            }
            attributes.extend(self.expand(definition)?.map(|value| (name.to_owned(), value)));
        }
        Ok(attributes)
    }

    pub fn note_passed_over(&mut self) -> Outcome<()> {
        for (name, definition) in commands::passed_over(self.macros) {
            if commands::matters(name, self.macros.expand(definition, self.budget)?.as_str().trim())
            {
                self.notes.passed_over.entry(name).or_insert_with(|| definition.place.clone());
            }
        }
        Ok(())
    }

    fn expand(&mut self, definition: &Definition) -> Outcome<Option<Setting>> {
        let expansion = self.macros.expand(definition, self.budget)?;
        for undefined in &expansion.undefined {
            self.notes.warn(&undefined.name, || {
                let meant = closest(&undefined.name, self.macros.iter().map(|known| &*known.name));
                let hint = meant.map(|meant| format!("; did you mean $({meant})?"));
                let why = format!("$({}) is not defined, and gives nothing", undefined.name);
                Diagnostic::new(undefined.place.clone(), why + &hint.unwrap_or_default())
            });
        }
        if let Some(at) = expansion.as_str().find("$$(") {
            let why = "jobpen does not fill in $$(...) from the machine; it stays as it is";
            self.notes.warn("$$", || expansion.text.error_at(at, why));
        }
        let text = expansion.text.part(expansion.as_str().trim());
        Ok((!text.as_str().is_empty()).then(|| Setting { name: definition.name.clone(), text }))
    }
}
