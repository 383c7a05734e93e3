//! The `queue` statement: its count, its variables and its items.

use std::collections::HashSet;

use super::{ItemSource, PathKind, words};
use crate::error::Error;
use crate::htcondor::classad::{Expr, eval_alone};
use crate::htcondor::config::{Definition, Diagnostic, Lines, Place, Reader, Text, quoted};
use crate::job::Invalid;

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

fn is_separator(c: char) -> bool {
    c == ',' || c.is_whitespace()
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
        let items = items(form, &line, tail.trim(), reader, item_source)?;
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
            Lines::new(source.map_err(|error| line.locate(tail, error))?).collect()
        }
        None => vec![line.part(tail)],
    };
    let each_word =
        || rows.iter().flat_map(|row| words_of(row.as_str()).map(|word| row.part(word)));
    let all = match form {
        ItemForm::From => rows,
        ItemForm::In => each_word().collect(),
        ItemForm::Matching => matches(each_word(), wanted.unwrap_or(PathKind::Any), item_source)?,
    };
    let total = all.len();
    let chosen = all.into_iter().enumerate().filter(|(index, _)| slice.has(*index, total));
    Ok(chosen.take(MAX_JOBS + 1).collect())
}

/// The rows between `(` and `)`: the rest of this line, or the lines until one begins with `)`.
fn parenthesised(line: &Text, inside: &str, reader: &mut Reader) -> Result<Vec<Text>, Diagnostic> {
    let closed = inside.strip_suffix(')');
    let first = closed.unwrap_or(inside).trim();
    let mut rows = Vec::from_iter((!first.is_empty()).then(|| line.part(first)));
    if closed.is_some() {
        return Ok(rows);
    }
    while let Some(row) = reader.line() {
        if row.as_str().starts_with(')') {
            return Ok(rows);
        }
        rows.push(row);
    }
    let why = "this list does not end; close it with ')' on a line of its own";
    Err(line.error_at(line.offset_of(inside) - 1, why))
}

fn matches(
    patterns: impl Iterator<Item = Text>,
    wanted: PathKind,
    item_source: &dyn ItemSource,
) -> Result<Vec<Text>, Diagnostic> {
    let (mut seen, mut names) = (HashSet::new(), Vec::new());
    for pattern in patterns {
        let found = item_source.matching(pattern.as_str(), wanted);
        for name in found.map_err(|error| pattern.locate(pattern.as_str(), error))? {
            // A file's name is not a macro, whatever it looks like.
            let literal = name.replace('$', "$(DOLLAR)");
            if seen.insert(name) {
                names.push(Text::made_at(pattern.place_at(0), &literal));
            }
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

    fn has(&self, index: usize, total: usize) -> bool {
        let (index, total) = (index as i64, total as i64);
        let resolved = |bound: i64| if bound < 0 { (total + bound).max(0) } else { bound };
        let start = self.start.map_or(0, resolved);
        (start..self.end.map_or(total, resolved)).contains(&index)
            && (index - start) % self.step.unwrap_or(1) == 0
    }
}
