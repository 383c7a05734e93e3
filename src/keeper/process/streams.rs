//! Closing what came from `run`'s caller, so that only the job keeps it in use.

use nix::unistd::{chdir, dup2_stdin, dup2_stdout};

use crate::error::{Context, Result};
use crate::job::Span;
use crate::linux::sys::descriptors;

/// When to [`release_streams`]. A job that is over by then is spared that work.
pub const RELEASE_STREAMS_AFTER: Span = Span::from_millis(20);

/// Closes all that this process inherited but standard error.
pub fn release_streams() -> Result<()> {
    let release = || -> std::io::Result<()> {
        drop(descriptors::take_inherited()?);
        let null = std::fs::File::options().read(true).write(true).open("/dev/null")?;
        Ok(dup2_stdin(&null).and(dup2_stdout(&null))?)
    };
    release().context(|| "cannot close the job's descriptors")
}

pub fn release_streams_and_directory() -> Result<()> {
    release_streams().and(chdir("/").context(|| "cannot leave the directory"))
}
