//! Expands knobs, and converts them to the values that they stand for.

use std::fmt::Display;
use std::ops::RangeInclusive;

use crate::htcondor::classad::{Expr, Value, eval_alone};
use crate::htcondor::config::{Budget, Config, Diagnostic, Expansion, quoted};
use crate::job::{Size, Span, StopSignal, is_separator};

/// Of the values of all knobs together. Most of them are parsed, and kept.
const MAX_TEXT: Size = Size::from_mib(2);

/// What is wrong with a knob, under the code that `policy check` gives it.
pub struct KnobFault {
    pub code: &'static str,
    pub diagnostic: Diagnostic,
}

/// Reads knobs, and goes on after a bad one so that `policy check` can list them all.
pub struct KnobReader<'a> {
    config: &'a Config,
    now: i64,
    /// All the knobs share it, or many that refer to one large macro would each have a budget.
    budget: Budget,
    /// The bytes of the values so far.
    text_read: usize,
    pub faults: Vec<KnobFault>,
    /// Faults that do not keep the configuration from loading.
    pub doubts: Vec<KnobFault>,
}

impl<'a> KnobReader<'a> {
    pub fn new(config: &'a Config, now: i64) -> Self {
        Self {
            config,
            now,
            budget: Budget::default(),
            text_read: 0,
            faults: Vec::new(),
            doubts: Vec::new(),
        }
    }

    /// For knobs that earlier releases ignored, so that a file that loaded then still does.
    pub fn leniently<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> T {
        let before = self.faults.len();
        let value = read(self);
        self.doubts.extend(self.faults.drain(before..));
        value
    }

    /// Whether the configuration makes this macro an attribute of the machine.
    pub fn is_attribute(&self, name: &str) -> bool {
        let list = |knob| self.config.get(knob).ok().flatten();
        let has = |list: Expansion| {
            list.as_str().split(is_separator).any(|word| word.eq_ignore_ascii_case(name))
        };
        self.config.definition(name).is_some()
            && ["STARTD_ATTRS", "STARTD_EXPRS"].into_iter().filter_map(list).any(has)
    }

    pub fn text(&mut self, knob: &str) -> Option<Expansion> {
        let text = self.config.get_within(knob, &mut self.budget).unwrap_or_else(|diagnostic| {
            self.faults.push(KnobFault { code: "syntax", diagnostic });
            None
        })?;
        if (self.text_read + text.as_str().len()) as u64 > MAX_TEXT.0 {
            let why = format!("with it, the knobs expand to more than the limit of {MAX_TEXT}");
            self.refuse("bad-value", knob, why);
            return None;
        }
        self.text_read += text.as_str().len();
        Some(text)
    }

    pub fn refuse(&mut self, code: &'static str, knob: &str, why: impl Display) {
        let place = self.config.definition(knob).and_then(|definition| definition.place.clone());
        let diagnostic = Diagnostic::new(place, format!("{knob}: {why}"));
        self.faults.push(KnobFault { code, diagnostic });
    }

    /// Every name that has a definition, as it is spelt there.
    pub fn defined_names(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.config.definitions().map(|definition| definition.name.as_str())
    }

    pub fn constant(&self, text: &str) -> Value {
        text.parse::<Expr>().map_or(Value::Error, |expr| eval_alone(&expr, self.now))
    }

    fn value<T>(
        &mut self,
        knob: &str,
        wanted: impl Display,
        convert: impl FnOnce(&str, Value) -> Option<T>,
    ) -> Option<T> {
        let text = self.text(knob)?;
        let text = text.as_str().trim();
        let value = convert(text, self.constant(text));
        if value.is_none() {
            let hint = if text.contains('#') { "; a comment needs a line of its own" } else { "" };
            self.refuse("bad-value", knob, format!("{} is not {wanted}{hint}", quoted(text)));
        }
        value
    }

    pub fn any_number(&self, name: &str) -> Option<f64> {
        self.constant(self.config.get(name).ok()??.as_str()).number()
    }

    pub fn number(&mut self, knob: &str, range: RangeInclusive<f64>) -> Option<f64> {
        let wanted = format!("a number from {} to {}", range.start(), range.end());
        self.value(knob, wanted, |_, value| quantity(&value).filter(|it| range.contains(it)))
    }

    pub fn count(&mut self, knob: &str, least: u32, default: u32) -> u32 {
        let wanted = format!("a whole number from {least} to {}", u32::MAX);
        let convert = |_: &str, value| match value {
            Value::Int(count) => u32::try_from(count).ok().filter(|count| *count >= least),
            _ => None,
        };
        self.value(knob, wanted, convert).unwrap_or(default)
    }

    pub fn size(&mut self, knob: &str, range: RangeInclusive<Size>) -> Option<Size> {
        let wanted = format!("a number of MiB from {} to {}", range.start(), range.end());
        self.value(knob, wanted, |text, value| {
            let mib = quantity(&value).map(|mib| Size::from_mib(mib as u64));
            mib.or_else(|| text.parse().ok()).filter(|size| range.contains(size))
        })
    }

    pub fn size_in_kib(&mut self, knob: &str) -> Option<Size> {
        self.value(knob, "a number of KiB, or a size such as 100G", |text, value| {
            let kib = quantity(&value).map(|kib| Size((kib as u64).saturating_mul(1 << 10)));
            kib.or_else(|| text.parse().ok()).filter(|size| *size <= Size::MAX)
        })
    }

    pub fn time(&mut self, knob: &str, range: &RangeInclusive<Span>) -> Option<Span> {
        let wanted = format!("a number of seconds from {} to {}", range.start(), range.end());
        self.value(knob, wanted, |text, value| {
            let seconds = quantity(&value).map(Span::clamped);
            seconds.or_else(|| text.parse().ok()).filter(|span| range.contains(span))
        })
    }

    pub fn switch(&mut self, knob: &str, default: bool) -> bool {
        let convert = |text: &str, value: Value| match text.to_ascii_lowercase().as_str() {
            "yes" => Some(true),
            "no" => Some(false),
            _ => value.truth(),
        };
        self.value(knob, "true or false", convert).unwrap_or(default)
    }

    pub fn signal(&mut self, knob: &str) -> Option<StopSignal> {
        let signal = self.text(knob)?.as_str().trim().trim_matches('"').parse();
        signal.map_err(|why| self.refuse("bad-signal", knob, why)).ok()
    }

    /// A list of uids, and of ranges such as `1000-1999`.
    pub fn uids(&mut self, knob: &str) -> Vec<RangeInclusive<u32>> {
        let range = |word: &str| {
            let (first, last) = word.split_once('-').unwrap_or((word, word));
            Some(first.parse().ok()?..=last.parse().ok()?).filter(|range| !range.is_empty())
        };
        let words = self.words(knob).unwrap_or_default();
        if let Some(bad) = words.iter().find(|word| range(word).is_none()) {
            let why = format!("{} is not a uid, or a range such as 2000-2999", quoted(bad));
            self.refuse("bad-value", knob, why);
        }
        words.iter().filter_map(|word| range(word)).collect()
    }

    pub fn words(&mut self, knob: &str) -> Option<Vec<String>> {
        let text = self.text(knob)?;
        if text.as_str().contains('#') {
            self.refuse("bad-value", knob, "a comment needs a line of its own");
            return None;
        }
        let words = text.as_str().split(is_separator);
        Some(words.filter(|word| !word.is_empty()).map(String::from).collect())
    }
}

/// A number that is not negative. ClassAds count a boolean as a number, but a setting does not.
fn quantity(value: &Value) -> Option<f64> {
    value.number().filter(|number| *number >= 0.0 && !matches!(value, Value::Bool(_)))
}
