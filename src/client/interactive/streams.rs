//! The streams that the client gives its job: a new terminal in place of each that is a terminal,
//! and the pipes and files as they are.

use std::io::{IsTerminal, stderr, stdin, stdout};
use std::os::fd::{AsFd, BorrowedFd};

use nix::poll::{PollFd, PollFlags};

use crate::error::Result;
use crate::linux::readiness;
use crate::linux::sys::process::PidFd;
use crate::linux::terminal::{StreamsRequest, Terminal};
use crate::run::OwnTerminal;

/// What the client keeps of a job that has its streams.
pub struct Attached {
    /// `None` if none of the client's streams is a terminal.
    pub terminal: Option<OwnTerminal>,
    main: MainProcess,
}

enum MainProcess {
    Running(PidFd),
    /// It is outside the client's pid namespace.
    Unseen,
    Ended,
    EndedAndShown,
}

impl Attached {
    /// `owner` is the job's user. Gives `None` if the job no longer waits for its streams.
    pub fn answer(
        request: &StreamsRequest,
        callers: Option<&Terminal>,
        owner: u32,
    ) -> Result<Option<Self>> {
        let open = |callers: &Terminal| OwnTerminal::open_in_foreground(callers.clone(), owner);
        let mut terminal = callers.map(open).transpose()?;
        // What is typed from now on must be echoed by the job's terminal alone.
        terminal.as_mut().map(|it| it.share_input(false)).transpose()?;
        let main = PidFd::open(request.pid).map_or(MainProcess::Unseen, MainProcess::Running);
        let slave = terminal.as_ref().map(|it| it.for_job().slave);
        let (input, output, error) = (stdin(), stdout(), stderr());
        let streams = [input.as_fd(), output.as_fd(), error.as_fd()].map(|own: BorrowedFd| {
            slave.as_ref().filter(|_| own.is_terminal()).map_or(own, |slave| slave.as_fd())
        });
        let answered = request.answer(streams);
        if answered != Ok(true) {
            terminal.as_mut().map(OwnTerminal::release_input).transpose()?;
        }
        Ok(answered?.then_some(Self { terminal, main }))
    }

    pub fn poll_fds(&self) -> impl Iterator<Item = PollFd<'_>> {
        let main = match &self.main {
            MainProcess::Running(main) => Some(PollFd::new(main.as_fd(), PollFlags::POLLIN)),
            MainProcess::Unseen | MainProcess::Ended | MainProcess::EndedAndShown => None,
        };
        self.terminal.iter().flat_map(OwnTerminal::poll_fds).chain(main)
    }

    /// Whether the main process has ended, and all that it printed has been shown. Only a terminal
    /// that is still raw shows that unchanged.
    pub fn is_command_over(&mut self) -> bool {
        if let MainProcess::Running(main) = &self.main
            && readiness::is_readable(main)
        {
            self.main = MainProcess::Ended;
        }
        if matches!(self.main, MainProcess::Ended)
            && !self.terminal.as_ref().is_some_and(OwnTerminal::has_output)
        {
            self.main = MainProcess::EndedAndShown;
        }
        matches!(self.main, MainProcess::EndedAndShown)
    }
}
