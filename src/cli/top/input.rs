//! What the other threads of `top` send to its loop.

use ratatui::crossterm::event::Event;

use crate::client::Snapshot;
use crate::error::{Error, Result};
use crate::job::{JobAction, JobId, Signal};

pub enum TopInput {
    /// A key, a paste or a change of size.
    Terminal(Event),
    Signal(Signal),
    Refreshed(Box<CommandResult<Snapshot>>),
    Acted(JobId, JobAction, CommandResult<()>),
    /// The keyboard or the signals can no longer be read.
    Failed(Error),
}

/// How a `jobpen` command that `top` ran has ended.
pub struct CommandResult<T> {
    pub result: Result<T>,
    /// What a command that succeeded said on standard error.
    pub note: Option<String>,
}

impl<T> CommandResult<T> {
    pub fn failure(error: Error) -> Self {
        Self { result: Err(error), note: None }
    }
}
