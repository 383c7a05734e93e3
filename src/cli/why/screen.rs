//! [`Why`] as text for a terminal.

use std::fmt::{self, Formatter};

use unicode_width::UnicodeWidthStr;

use super::phrases::clock;
use super::{FIRST_EVENTS, Why};
use crate::job::{plain, shell_words};

const WIDTH: usize = 80;
/// The most characters that are shown of a command, a timeline's reason, and anything else.
const COMMAND_LENGTH: usize = 60;
const REASON_LENGTH: usize = 200;
const TEXT_LENGTH: usize = 800;

impl fmt::Display for Why {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "Job {}", self.job)?;
        if let Some(name) = &self.name {
            write!(f, " ({})", clipped(name.as_str(), COMMAND_LENGTH))?;
        }
        writeln!(f, ": {}\n", clipped(&shell_words(&self.command), COMMAND_LENGTH))?;
        paragraph(f, "", &clipped(&self.verdict, TEXT_LENGTH))?;
        bullets(f, &self.details)?;
        if !self.timeline.is_empty() {
            writeln!(f, "\nTimeline")?;
            self.write_timeline(f)?;
        }
        if !self.next_steps.is_empty() {
            writeln!(f, "\nWhat next")?;
            bullets(f, &self.next_steps)?;
        }
        Ok(())
    }
}

impl Why {
    fn write_timeline(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let kinds = self.timeline.iter().map(|event| event.event.word().len());
        let kind_width = kinds.max().unwrap_or_default();
        let mut day = self.zone.to_datetime(self.now).date();
        for (index, event) in self.timeline.iter().enumerate() {
            if index == FIRST_EVENTS && self.timeline_omitted > 0 {
                let (count, id) = (self.timeline_omitted, self.job);
                writeln!(f, "  ... {count} more, which `jobpen events {id}` shows")?;
            }
            let date = self.zone.to_datetime(event.time).date();
            if std::mem::replace(&mut day, date) != date {
                writeln!(f, "  {date}")?;
            }
            let time = clock(event.time, event.time, &self.zone);
            let lead = format!("  {time}  {:kind_width$}  ", event.event);
            paragraph(f, &lead, &clipped(&event.reason, REASON_LENGTH))?;
        }
        Ok(())
    }
}

fn bullets(f: &mut Formatter<'_>, items: &[String]) -> fmt::Result {
    items.iter().try_for_each(|item| paragraph(f, "  - ", &clipped(item, TEXT_LENGTH)))
}

/// Harmless text of at most `length` characters.
fn clipped(text: &str, length: usize) -> String {
    let mut text = plain(text).to_string();
    if text.chars().nth(length).is_some() {
        text = text.chars().take(length - 3).chain("...".chars()).collect();
    }
    text
}

/// Writes `text` after `lead`, and lines up beneath its start what does not fit.
fn paragraph(f: &mut Formatter<'_>, lead: &str, text: &str) -> fmt::Result {
    let mut line = lead.to_owned();
    for word in words(text) {
        if line.len() > lead.len() {
            if line.width() + 1 + word.width() > WIDTH {
                writeln!(f, "{}", line.trim_end())?;
                line = " ".repeat(lead.len());
            } else {
                line.push(' ');
            }
        }
        line.push_str(word);
    }
    writeln!(f, "{}", line.trim_end())
}

/// A command in backquotes counts as one word, so that it can be copied.
fn words(text: &str) -> impl Iterator<Item = &str> {
    let is_paired = text.matches('`').count().is_multiple_of(2);
    let mut is_quoted = false;
    text.split_terminator(move |c| {
        is_quoted ^= c == '`' && is_paired;
        c == ' ' && !is_quoted
    })
}
