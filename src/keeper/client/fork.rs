//! Starts a keeper as a copy of this process, which must have one thread.

use std::io::Read;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;

use nix::unistd::{Pid, dup2_stderr};

use crate::error::{Context, Result};
use crate::keeper::assignment::{Assignment, become_keeper};
use crate::keeper::launch::Resumption;
use crate::keeper::process::{Handles, JobEnd};
use crate::linux::sys::{descriptors, process};
use crate::store::spool::{Spool, Writer};

pub struct ForkedKeeper {
    pub pid: Pid,
    /// The keeper vacates the job of a `run` when this is closed.
    pub stream: UnixStream,
}

impl ForkedKeeper {
    /// A keeper that shares the caller's lock on the spool and reports to the caller. One that is
    /// to start its job in a scope first waits for a byte, which says that it has been moved there.
    ///
    /// Both closures run in the keeper: `before` it does anything, and `after` its work, to give
    /// its exit status.
    pub fn attended(
        spool: &Spool,
        writer: &mut Writer,
        assignment: Assignment,
        before: impl FnOnce(),
        after: impl FnOnce(Result<Option<JobEnd>>) -> u8,
    ) -> Result<Self> {
        let (stream, mut theirs) = UnixStream::pair().context(|| "cannot make a socket pair")?;
        let keep = || {
            become_keeper(assignment.needs_callers_session())?;
            if assignment.needs_scope() && !matches!(theirs.read(&mut [0]), Ok(1)) {
                return Ok(None);
            }
            assignment.carry_out(Handles { spool, writer, first_peer: Some(theirs) }).map(Some)
        };
        let pid = process::fork(|| {
            descriptors::close_in_child(&[stream.as_raw_fd()]);
            before();
            after(keep())
        });
        Ok(Self { pid: pid.context(|| "cannot start the job's keeper")?, stream })
    }

    /// A replacement that holds nothing of the caller's, and outlives it.
    pub fn detached(spool: &Spool, mut writer: Writer, resumption: Resumption) -> Result<()> {
        let keep = || {
            descriptors::close_others_in_child(&[writer.as_fd()]);
            let null = std::fs::File::options().write(true).open("/dev/null");
            null.and_then(|null| Ok(dup2_stderr(null)?)).context(|| "cannot open /dev/null")?;
            become_keeper(false)?;
            let handles = Handles { spool, writer: &mut writer, first_peer: None };
            Assignment::Resume(resumption).carry_out(handles)
        };
        process::fork(|| u8::from(keep().is_err())).map(drop).context(|| "cannot start a keeper")
    }
}
