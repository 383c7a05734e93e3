//! The other end of a keeper's socket, for callers that may block.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use nix::poll::{PollFd, PollFlags, ppoll};

use crate::error::{Context, Result};
use crate::job::Span;
use crate::keeper::protocol::{Call, Message, Request};
use crate::linux::dirs;
use crate::store::spool::{self, Spool};

#[derive(Debug)]
pub struct Link(BufReader<UnixStream>);

/// Connects to a job's keeper. Gives `None` if none is listening.
pub fn connect(spool: &Spool) -> Result<Option<UnixStream>> {
    match dirs::with_socket_path(&spool.socket(), |path| UnixStream::connect(path)) {
        Err(error)
            if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) =>
        {
            Ok(None)
        }
        stream => stream.map(Some).context(|| format!("cannot reach the keeper of {spool}")),
    }
}

fn has_hung_up(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset)
}

impl Link {
    pub fn new(stream: UnixStream) -> Self {
        Self(BufReader::new(stream))
    }

    /// A keeper that has gone is no error here: [`Self::receive`] shows it.
    pub fn send(&mut self, id: Option<u64>, request: Request) -> Result<()> {
        match self.0.get_mut().write_all(&spool::line(&Call { id, request })) {
            Err(error) if has_hung_up(&error) => Ok(()),
            sent => sent.context(|| "cannot write to the job's keeper"),
        }
    }

    /// The next message, or `None` once the keeper has gone.
    pub fn receive(&mut self) -> Result<Option<Message>> {
        loop {
            let mut line = Vec::new();
            match self.0.read_until(b'\n', &mut line) {
                Err(error) if has_hung_up(&error) => return Ok(None),
                read => read.context(|| "cannot read from the job's keeper")?,
            };
            if !line.ends_with(b"\n") {
                return Ok(None);
            }
            // What we cannot read is from a later release, and not meant for us.
            if let Ok(message) = serde_json::from_slice(&line) {
                return Ok(Some(message));
            }
        }
    }

    pub fn is_readable_within(&self, span: Span) -> Result<bool> {
        let mut fds = [PollFd::new(self.as_fd(), PollFlags::POLLIN)];
        let ready = ppoll(&mut fds, Some(span.duration().into()), None);
        Ok(ready.context(|| "cannot wait for the job's keeper")? > 0 || self.has_buffered())
    }

    /// Whether [`Self::receive`] has input that polling would not show.
    pub fn has_buffered(&self) -> bool {
        !self.0.buffer().is_empty()
    }
}

impl AsFd for Link {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.get_ref().as_fd()
    }
}
