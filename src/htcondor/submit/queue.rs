//! The `queue` statement: its count, its variables and its items.

use std::collections::HashSet;
use std::rc::Rc;

use super::matching::MAX_MATCHES;
use super::values::ENTRY_BYTES;
use super::{ItemSource, PathKind, words};
use crate::error::Error;
use crate::htcondor::classad::{Expr, eval_alone};
use crate::htcondor::config::{Definition, Diagnostic, Lines, Place, Reader, Text, quoted};
use crate::job::{Invalid, is_separator};

/// The most jobs that one file may queue.
pub const MAX_JOBS: usize = 10_000;

pub struct QueueStatement {
    pub place: Option<Place>,
    /// Jobs for each item.
    pub count: usize,
    pub variables: Vec<String>,
    /// Each with its index before any slice. A `queue` without items has one empty one.
    pub items: Vec<(usize, Text)>,
}

#[derive(Clone, Copy, PartialEq)]
enum ItemForm {
    In,
    From,
    Matching,
}

fn words_of(text: &str) -> impl DoubleEndedIterator<Item = &str> {
    text.split(is_separator).filter(|word| !word.is_empty())
}

fn is_variable(word: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '.')
}

impl QueueStatement {
    /// Reads the statement that begins with `line`, and any further lines that it has.
    pub fn read(
        line: &Text,
        reader: &mut Reader,
        item_source: &dyn ItemSource,
    ) -> Result<Self, Diagnostic> {
        let place = line.place_at(0);
        let line = reader.expand_text(line)?.text;
        let all = line.as_str().get("queue".len()..).unwrap_or_default();
        let keyword =
            all.split(|c: char| c.is_whitespace() || c == '(' || c == '[').find_map(|word| {
                let form = match word.to_ascii_lowercase().as_str() {
                    "in" => ItemForm::In,
                    "from" => ItemForm::From,
                    "matching" => ItemForm::Matching,
                    _ => return None,
                };
                Some((form, line.range_of(word)))
            });
        let Some((form, keyword)) = keyword else {
            let (count, items) = (count(&line, all)?, vec![(0, Text::default())]);
            return Ok(Self { place, count, variables: Vec::new(), items });
        };
        let (head, tail) =
            (&line.as_str()["queue".len()..keyword.start], &line.as_str()[keyword.end..]);
        let mut names: Vec<&str> =
            words_of(head).rev().take_while(|word| is_variable(word)).collect();
        names.reverse();
        let count_end = names.first().map_or(keyword.start, |first| line.offset_of(first));
        let count = count(&line, &line.as_str()["queue".len()..count_end])?;
        if names.is_empty() {
            names.push("Item");
        }
        let mut items = items(form, &line, tail.trim(), reader, item_source)?;
        // Only items that make jobs are bounded by the limit on jobs.
        if count == 0 {
            items = Vec::new();
        }
        reader.spend(names.len() * ENTRY_BYTES).map_err(|why| line.locate(head, why))?;
        Ok(Self { place, count, variables: names.into_iter().map(String::from).collect(), items })
    }

    pub fn jobs(&self) -> usize {
        self.count.saturating_mul(self.items.len())
    }

    /// The variables' values for one item. The last one takes the rest of it.
    pub fn definitions(&self, item: &Text) -> Vec<Definition> {
        let mut rest = item.as_str();
        let define = |(index, name): (usize, &String)| {
            let end = rest.find(is_separator).filter(|_| index + 1 < self.variables.len());
            let (value, after) = rest.split_at(end.unwrap_or(rest.len()));
            let after = after.trim_start();
            rest = after.strip_prefix(',').unwrap_or(after).trim_start();
            let (raw, place) = (item.part(value), item.place_at(item.offset_of(value)));
            Definition { name: name.clone(), raw, place, from_template: false }
        };
        self.variables.iter().enumerate().map(define).collect()
    }
}

fn count(line: &Text, text: &str) -> Result<usize, Diagnostic> {
    let text = text.trim();
    if text.is_empty() {
        return Ok(1);
    }
    let number = match text.bytes().all(|byte| byte.is_ascii_digit()) {
        true => text.parse().ok(),
        false => text.parse::<Expr>().ok().and_then(|expr| eval_alone(&expr, 0).number()),
    };
    let whole = number.filter(|number| *number >= 0.0 && number.fract() == 0.0);
    whole.map(|number| number as usize).ok_or_else(|| {
        let why = format!(
            "{} is not a number of jobs; write 'queue N', or \
             'queue [N] [NAME] in|from|matching ...'",
            quoted(text)
        );
        line.error_at(line.offset_of(text), why)
    })
}

fn items(
    form: ItemForm,
    line: &Text,
    tail: &str,
    reader: &mut Reader,
    item_source: &dyn ItemSource,
) -> Result<Vec<(usize, Text)>, Diagnostic> {
    let first = tail.split(|c: char| c.is_whitespace() || c == '(').next().unwrap_or_default();
    let wanted = match first.to_ascii_lowercase().as_str() {
        _ if form != ItemForm::Matching => None,
        "files" | "file" => Some(PathKind::Files),
        "dirs" | "dir" => Some(PathKind::Directories),
        "any" => Some(PathKind::Any),
        _ => None,
    };
    let tail = if wanted.is_some() { tail[first.len()..].trim_start() } else { tail };
    let (slice, tail) = Slice::leading(tail).map_err(|why| line.locate(tail, why))?;
    let rows = match tail.strip_prefix('(') {
        Some(inside) => parenthesised(line, inside, reader)?,
        None if tail.is_empty() && form == ItemForm::From => {
            let why = "name a file, or list the rows between ( and )";
            return Err(line.error_at(line.offset_of(tail), why));
        }
        None if form == ItemForm::From => {
            let source = match tail.strip_suffix('|') {
                Some(command) => words::arguments(command.trim())
                    .map_err(Error::from)
                    .and_then(|words| item_source.output_of(&words)),
                None => item_source.read(tail),
            };
            let source = source.map_err(|error| line.locate(tail, error))?;
            reader.spend(source.text().len()).map_err(|why| line.locate(tail, why))?;
            Rows { first: None, lines: Some(Lines::new(source)), count: usize::MAX }
        }
        None => Rows { first: Some(line.part(tail)), lines: None, count: 0 },
    };
    let words = || rows.iter().flat_map(owned_words);
    Ok(match form {
        ItemForm::From => slice.choose(|| rows.iter()),
        ItemForm::In => slice.choose(words),
        ItemForm::Matching => {
            let found = matches(words(), wanted.unwrap_or(PathKind::Any), item_source)?;
            // A file's name is not a macro, whatever it looks like.
            let item = |(name, place): &(Rc<str>, Option<Place>)| {
                Text::made_at(place.clone(), &name.replace('$', "$(DOLLAR)"))
            };
            slice.choose(|| found.iter().map(item))
        }
    })
}

/// The rows of a list. They are read each time they are wanted, as a row that is kept takes a
/// hundred bytes, and there may be millions.
struct Rows {
    first: Option<Text>,
    /// The others are the first `count` of these.
    lines: Option<Lines>,
    count: usize,
}

impl Rows {
    fn iter(&self) -> impl Iterator<Item = Text> + use<> {
        self.first
            .clone()
            .into_iter()
            .chain(self.lines.clone().into_iter().flatten().take(self.count))
    }
}

fn owned_words(row: Text) -> impl Iterator<Item = Text> {
    let mut next = 0;
    std::iter::from_fn(move || {
        let word = words_of(&row.as_str()[next..]).next()?;
        next = row.range_of(word).end;
        Some(row.part(word))
    })
}

/// The rows between `(` and `)`: the rest of this line, or the lines until one begins with `)`.
fn parenthesised(line: &Text, inside: &str, reader: &mut Reader) -> Result<Rows, Diagnostic> {
    let closed = inside.strip_suffix(')');
    let first = closed.unwrap_or(inside).trim();
    let first = (!first.is_empty()).then(|| line.part(first));
    let mut rows = Rows { first, lines: reader.lines_ahead(), count: 0 };
    if closed.is_some() {
        return Ok(rows);
    }
    while let Some(row) = reader.line() {
        if row.as_str().starts_with(')') {
            return Ok(rows);
        }
        rows.count += 1;
    }
    let why = "this list does not end; close it with ')' on a line of its own";
    Err(line.error_at(line.offset_of(inside) - 1, why))
}

/// A path, with the place of the first pattern that it fits.
type Match = (Rc<str>, Option<Place>);

/// Each path once.
fn matches(
    patterns: impl Iterator<Item = Text>,
    wanted: PathKind,
    item_source: &dyn ItemSource,
) -> Result<Vec<Match>, Diagnostic> {
    let (mut seen, mut names) = (HashSet::new(), Vec::new());
    for pattern in patterns {
        let found = item_source.matching(pattern.as_str(), wanted);
        let found = found.map_err(|error| pattern.locate(pattern.as_str(), error))?;
        let new = found.into_iter().map(Rc::<str>::from).filter(|name| seen.insert(name.clone()));
        names.extend(new.map(|name| (name, pattern.place_at(0))));
        if names.len() > MAX_MATCHES {
            let why = format!("these patterns fit more than the limit of {MAX_MATCHES} paths");
            return Err(pattern.error_at(0, why));
        }
    }
    Ok(names)
}

/// `[start:end:step]`, as in Python, with a positive step.
#[derive(Default)]
struct Slice {
    start: Option<i64>,
    end: Option<i64>,
    step: Option<i64>,
}

impl Slice {
    /// Takes a slice off the start of `text`. Other brackets are part of a pattern or a name.
    fn leading(text: &str) -> Result<(Self, &str), Invalid> {
        let is_slice = |(inside, rest): &(&str, &str)| {
            let stands_apart = rest.starts_with(|c: char| c.is_whitespace() || c == '(');
            (inside.contains(':') || stands_apart)
                && inside.chars().all(|c| c.is_ascii_digit() || ":- ".contains(c))
        };
        let bracketed = text.strip_prefix('[').and_then(|rest| rest.split_once(']'));
        let Some((inside, rest)) = bracketed.filter(is_slice) else {
            return Ok((Self::default(), text));
        };
        let bound = |part: &str| match part.trim() {
            "" => Some(None),
            number => number.parse().ok().map(Some),
        };
        let slice = match inside.split(':').map(bound).collect::<Option<Vec<_>>>().as_deref() {
            Some(&[start @ Some(_)]) => Self { start, ..Self::default() },
            Some(&[start, end]) => Self { start, end, step: None },
            Some(&[start, end, step @ (None | Some(1..))]) => Self { start, end, step },
            _ => {
                let why = "a slice is [start:end] or [start:end:step], with a step above 0";
                return Err(Invalid(why.into()));
            }
        };
        Ok((slice, rest.trim_start()))
    }

    /// The items in the slice, with their indices. It stops when there are too many for one file.
    fn choose<I: Iterator<Item = Text>>(&self, items: impl Fn() -> I) -> Vec<(usize, Text)> {
        let counts_from_end = [self.start, self.end].into_iter().flatten().any(|bound| bound < 0);
        let total = if counts_from_end { items().count() } else { i64::MAX as usize };
        let chosen = items().enumerate().filter(|(index, _)| self.has(*index, total));
        chosen.take(MAX_JOBS + 1).collect()
    }

    fn has(&self, index: usize, total: usize) -> bool {
        let (index, total) = (index as i64, total as i64);
        let resolved = |bound: i64| if bound < 0 { (total + bound).max(0) } else { bound };
        let start = self.start.map_or(0, resolved);
        (start..self.end.map_or(total, resolved)).contains(&index)
            && (index - start) % self.step.unwrap_or(1) == 0
    }
}
