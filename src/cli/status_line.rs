//! One line on standard error that is redrawn in place while a command waits on a terminal.

use std::io::{IsTerminal, Write, stderr, stdout};

use nix::unistd::{getpgrp, tcgetpgrp};
use ratatui::crossterm::terminal::window_size;
use unicode_width::UnicodeWidthStr;

use super::output::fit;
use crate::job::plain;

/// From the background, a line would be drawn over the shell's prompt.
pub fn is_in_foreground() -> bool {
    stderr().is_terminal() && tcgetpgrp(stderr()).ok().is_none_or(|group| group == getpgrp())
}

/// Whether a person is waiting for this command, as opposed to a script that reads from it.
pub fn is_interactive() -> bool {
    is_in_foreground() && stdout().is_terminal()
}

/// It is drawn with carriage returns and blanks alone. Every terminal knows those, and Ctrl-C then
/// leaves no mode set.
#[derive(Default)]
pub struct StatusLine {
    shown: String,
}

impl StatusLine {
    pub fn show(&mut self, text: &str) {
        let columns = window_size().map(|size| size.columns).ok().filter(|count| *count > 0);
        // A line that fills the last column may wrap.
        self.replace(fit(&plain(text).to_string(), usize::from(columns.unwrap_or(80)) - 1));
    }

    pub fn clear(&mut self) {
        self.replace(String::new());
    }

    fn replace(&mut self, text: String) {
        if text != self.shown && is_in_foreground() {
            let blanks = " ".repeat(self.shown.width());
            // Progress that cannot be shown is no reason to stop waiting.
            stderr().write_all(format!("\r{blanks}\r{text}").as_bytes()).ok();
        }
        self.shown = text;
    }
}

impl Drop for StatusLine {
    fn drop(&mut self) {
        self.clear();
    }
}
