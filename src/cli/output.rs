//! Results go to standard output, and notes to standard error.

use std::fmt::Display;
use std::io::{self, ErrorKind, IsTerminal, Write};

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Serialize;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::error::{Context, Result};
use crate::job::Signal;
use crate::linux::sys::signals;

/// Prints a line. When the reader has gone, as `head` does, this ends the program quietly.
pub fn say(text: impl Display) -> Result<()> {
    let written = io::stdout().write_all(format!("{text}\n").as_bytes());
    if written.as_ref().is_err_and(|error| error.kind() == ErrorKind::BrokenPipe) {
        signals::raise_with_default_action(Signal::PIPE).context(|| "cannot write the output")?;
    }
    written.context(|| "cannot write the output")
}

/// Prints a whole report. It is no failure if the reader closes the pipe early, as `head` does.
pub fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context(|| "cannot write the output"),
    }
}

pub fn say_json(value: &impl Serialize) -> Result<()> {
    say(serde_json::to_string(value).context(|| "cannot write JSON")?)
}

/// Prints a line on standard error. If that fails, there is nowhere left to report it.
pub fn note(text: impl Display) {
    io::stderr().write_all(format!("jobpen: {text}\n").as_bytes()).ok();
}

#[derive(Debug, Clone, Copy)]
pub enum Colour {
    Red = 31,
    Green = 32,
    Yellow = 33,
}

pub fn paint(text: &str, colour: Option<Colour>) -> String {
    let is_wanted = || {
        std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
            && io::stdout().is_terminal()
    };
    match colour.filter(|_| is_wanted()) {
        Some(colour) => format!("\x1b[{}m{text}\x1b[0m", colour as u8),
        None => text.to_owned(),
    }
}

/// Cuts `text` to at most `width` characters.
pub fn shorten(text: &str, width: usize) -> String {
    match text.char_indices().nth(width) {
        Some(_) => text.chars().take(width.saturating_sub(3)).chain("...".chars()).collect(),
        None => text.to_owned(),
    }
}

/// Cuts `text` to at most `width` cells of a terminal, and marks the cut.
pub fn fit(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.to_owned();
    }
    let mut used = 0;
    let fits = |c: &char| {
        // A character of no width can still widen the one before it.
        used += c.width().unwrap_or(0).max(1);
        used < width
    };
    text.chars().take_while(fits).chain((width > 0).then_some('…')).collect()
}

/// Aligned columns. The cells must be safe for a terminal.
pub fn table(rows: &[Vec<(String, Option<Colour>)>]) -> String {
    let columns = rows.iter().map(Vec::len).max().unwrap_or(0);
    let width = |column| {
        rows.iter().filter_map(|row| row.get(column)).map(|cell: &(String, _)| cell.0.width()).max()
    };
    let widths: Vec<usize> = (0..columns).map(|column| width(column).unwrap_or(0)).collect();
    let line = |row: &Vec<(String, Option<Colour>)>| {
        let cell = |((text, colour), width): (&(String, Option<Colour>), &usize)| {
            paint(text, *colour) + &" ".repeat(width + 2 - text.width())
        };
        row.iter().zip(&widths).map(cell).collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// Names and values, aligned.
pub fn fields(fields: impl IntoIterator<Item = (impl Display, String)>) -> String {
    let row = |(name, value)| vec![(format!("{name}"), None), (value, None)];
    table(&fields.into_iter().map(row).collect::<Vec<_>>())
}

pub fn local_time(time: Timestamp) -> String {
    time.to_zoned_datetime(TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S").to_string()
}
