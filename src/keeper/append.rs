//! Writing to a job event log. A child of the fork server does it, as it must become the job's
//! user and may block.

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;

use nix::sys::signal::SigSet;
use nix::sys::stat::{Mode, umask};
use nix::unistd::alarm;
use serde::{Deserialize, Serialize};

use crate::error::{Context, Result};
use crate::job::{OsText, plain};
use crate::linux::users::Identity;

/// How long an append to a user's file may block.
const APPEND_SECONDS: u32 = 30;

/// Text for a file that a user named, and so is opened only as that user.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Append {
    pub path: OsText,
    pub identity: Option<Identity>,
    pub umask: u32,
    pub text: String,
}

impl Append {
    /// Changes this process for good, and has it killed if the write takes too long.
    pub(super) fn perform(&self) -> Result<()> {
        let what = || format!("cannot write the job event log {}", plain(&self.path));
        SigSet::empty().thread_set_mask().context(what)?;
        alarm::set(APPEND_SECONDS);
        self.identity.as_ref().map_or(Ok(()), Identity::assume)?;
        umask(Mode::from_bits_truncate(self.umask));
        let mut options = std::fs::File::options();
        options.append(true).create(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY);
        options
            .open(self.path.path())
            .and_then(|mut file| file.write_all(self.text.as_bytes()))
            .context(what)
    }
}
