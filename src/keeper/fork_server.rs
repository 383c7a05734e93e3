//! The process from which the agent's keepers are forked.
//!
//! The agent has threads and a large heap, so it cannot fork them itself, and an `exec` for each
//! would cost more than a short job. The nursery is started once, holds nothing, and its children
//! share its pages. For each socket that it is sent, it forks a child, which says its pid and then
//! reads one [`Assignment`].

use std::io::{BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl;
use nix::sys::signal::SigSet;
use nix::sys::stat::{Mode, umask};
use nix::unistd::{alarm, chdir, dup2_stdin, getpid, setsid};
use serde::{Deserialize, Serialize};

use super::protocol::Message;
use super::{Handles, Launch, PROCESS_NAME, Resumption, StartMode};
use crate::error::{Context, Result};
use crate::job::{InheritedLimits, OsText, Signal, plain};
use crate::linux::sys::{descriptors, process, signals};
use crate::linux::users::Identity;
use crate::store::spool::{self, Spool};

/// The `argv[0]` that makes this program a nursery. Its keepers show it in `ps`.
pub const ARGV0: &str = "jobpen-keeper";
/// How long an append to a user's file may block.
const APPEND_SECONDS: u32 = 30;

#[derive(Debug, Serialize, Deserialize)]
pub enum Assignment {
    Start {
        spool: Spool,
        launch: Box<Launch>,
        inherited_limits: InheritedLimits,
    },
    Resume {
        spool: Spool,
        resumption: Resumption,
    },
    /// Answered with [`Message::Reply`].
    Append(Append),
}

/// Text for a file that a user named, and so is opened only as that user.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Append {
    pub path: OsText,
    pub identity: Option<Identity>,
    pub umask: u32,
    pub text: String,
}

/// Serves the socket on standard input until the agent closes it.
pub fn serve() -> Result<()> {
    let what = || "cannot set up the nursery";
    SigSet::all().thread_block().context(what)?;
    signals::reset_all();
    // The kernel then reaps our children.
    signals::set_ignored(Signal::CHLD, true);
    setsid().and(chdir("/")).and(prctl::set_name(c"jobpen-nursery")).context(what)?;
    drop(descriptors::take_inherited().context(what)?);
    let (agent, null) = (std::io::stdin(), std::io::stdout());
    while let Some(socket) =
        descriptors::receive(agent.as_fd()).context(|| "cannot hear the agent")?
    {
        let socket = UnixStream::from(socket);
        let forked = process::fork(|| {
            signals::set_ignored(Signal::CHLD, false);
            let apart = dup2_stdin(&null).and(setsid()).and(prctl::set_name(PROCESS_NAME));
            let done = apart.context(|| "cannot set up a keeper").and_then(|()| work(&socket));
            done.map_or_else(|error| decline(&socket, Some(error.to_string())), |()| 0)
        });
        if let Err(error) = forked.context(|| "cannot start a keeper") {
            decline(&socket, Some(error.to_string()));
        }
    }
    Ok(())
}

/// Gives an exit status. An agent that has gone cannot be told.
fn decline(mut agent: &UnixStream, error: Option<String>) -> u8 {
    agent.write_all(&spool::line(&Message::Declined { error })).map_or(2, |()| 1)
}

fn has_gone(agent: &UnixStream) -> bool {
    poll(&mut [PollFd::new(agent.as_fd(), PollFlags::empty())], PollTimeout::ZERO) != Ok(0)
}

fn work(mut agent: &UnixStream) -> Result<()> {
    let what = || "cannot hear the agent";
    agent.write_all(&spool::line(&Message::Born { pid: getpid().as_raw() })).context(what)?;
    // The agent says no more until we answer, so the buffer takes nothing else.
    let mut line = Vec::new();
    BufReader::with_capacity(4096, agent).read_until(b'\n', &mut line).context(what)?;
    let assignment = serde_json::from_slice(&line).context(what)?;
    drop(line);
    let first_peer = Some(agent.try_clone().context(what)?);
    match assignment {
        // An agent that died may have a successor, which has run the job and removed its spool.
        // The first check spares an empty spool; only the second, under the lock, is sure.
        Assignment::Start { .. } if has_gone(agent) => {}
        Assignment::Start { spool, launch, inherited_limits } => match spool.claim()? {
            Some(_) if has_gone(agent) => {}
            Some(mut writer) => {
                let post = Handles { spool: &spool, writer: &mut writer, first_peer };
                super::start(*launch, StartMode::Clean(inherited_limits), post)?;
            }
            None => drop(decline(agent, None)),
        },
        Assignment::Resume { spool, resumption } => match spool.take_over()? {
            Some(mut writer) => {
                super::resume(
                    &resumption,
                    Handles { spool: &spool, writer: &mut writer, first_peer },
                )?;
            }
            None => drop(decline(agent, None)),
        },
        Assignment::Append(append) => {
            let error = append.perform().err().map(|error| error.to_string());
            agent.write_all(&spool::line(&Message::Reply { id: 0, error })).context(what)?;
        }
    }
    Ok(())
}

impl Append {
    fn perform(&self) -> Result<()> {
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
