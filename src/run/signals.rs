//! The signals that `run` gets, from processes and from its terminal, and what each means.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;

use nix::sys::signal::{SigSet, SigmaskHow};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::getpgrp;

use crate::error::{Context, Result, fail};
use crate::job::{Invalid, Signal};
use crate::keeper::CallerState;
use crate::linux::sys::signals;

/// These vacate the job even without `--vacate-on`.
const VACATING: [Signal; 4] = [Signal::TERM, Signal::INT, Signal::HUP, Signal::QUIT];

/// Refuses a signal that `--vacate-on` cannot have.
pub fn check_vacate_signal(signal: Signal) -> Result<Signal, Invalid> {
    match signal {
        Signal::KILL | Signal::STOP => Err(Invalid(format!("no program can catch {signal}"))),
        Signal::CHLD | Signal::CONT => {
            Err(Invalid(format!("`jobpen run` needs {signal} for itself")))
        }
        _ => Ok(signal),
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SignalMeaning {
    Vacate(Signal),
    /// Ctrl-C or Ctrl-\, which the job got too.
    Key(Signal),
    Pause {
        is_from_terminal: bool,
    },
    Resume,
    PassOn(Signal),
    ChildEnded,
}

pub struct CallerSignals {
    fd: SignalFd,
    vacate_on: Vec<Signal>,
    callers_mask: SigSet,
    caller_ignores_sigchld: bool,
}

impl CallerSignals {
    /// From here on these signals wait to be read. One that the caller ignores stays ignored.
    pub fn catch(vacate_on: Vec<Signal>) -> Result<Self> {
        let caller_ignores_sigchld = signals::is_ignored(Signal::CHLD);
        if caller_ignores_sigchld {
            signals::set_ignored(Signal::CHLD, false);
        }
        let usual = VACATING.into_iter().chain([Signal::TSTP, Signal::USR1, Signal::USR2]);
        let usual = usual.filter(|signal| !signals::is_ignored(*signal));
        let set =
            signals::set_of(usual.chain([Signal::CONT, Signal::CHLD]).chain(vacate_on.clone()));
        let what = || "cannot catch signals";
        let callers_mask = set.thread_swap_mask(SigmaskHow::SIG_BLOCK).context(what)?;
        let fd = SignalFd::with_flags(&set, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC);
        Ok(Self { fd: fd.context(what)?, vacate_on, callers_mask, caller_ignores_sigchld })
    }

    pub fn has_terminal() -> bool {
        let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
        std::fs::File::options().read(true).custom_flags(flags).open("/dev/tty").is_ok()
    }

    pub fn caller_state(&self) -> CallerState {
        CallerState {
            mask: self.callers_mask,
            ignores_sigchld: self.caller_ignores_sigchld,
            group: Self::has_terminal().then(getpgrp),
        }
    }

    /// Fails if a signal that would vacate the job is waiting to be read.
    pub fn fail_if_cancelled(&self) -> Result<()> {
        match VACATING.iter().chain(&self.vacate_on).find(|signal| signals::is_pending(**signal)) {
            Some(signal) => fail!("{signal} cancelled the job before it started"),
            None => Ok(()),
        }
    }

    pub fn next(&self) -> Result<Option<SignalMeaning>> {
        let Some(info) = self.fd.read_signal().context(|| "cannot read signals")? else {
            return Ok(None);
        };
        let is_from_terminal = info.ssi_code == libc::SI_KERNEL;
        Ok(Signal::from_number(info.ssi_signo as i32).map(|signal| match signal {
            _ if self.vacate_on.contains(&signal) => SignalMeaning::Vacate(signal),
            Signal::INT | Signal::QUIT if is_from_terminal => SignalMeaning::Key(signal),
            Signal::TSTP => SignalMeaning::Pause { is_from_terminal },
            Signal::CONT => SignalMeaning::Resume,
            Signal::CHLD => SignalMeaning::ChildEnded,
            Signal::USR1 | Signal::USR2 => SignalMeaning::PassOn(signal),
            _ => SignalMeaning::Vacate(signal),
        }))
    }

    /// Stops this process until SIGCONT, so that its shell sees a stopped job.
    pub fn stop_self(&self) -> Result<()> {
        // Stopping would discard a SIGCONT that has already come.
        for signal in [Signal::TSTP, Signal::STOP] {
            // SIGSTOP follows, as the kernel drops SIGTSTP in an orphaned process group.
            if !signals::is_pending(Signal::CONT) {
                signals::raise_with_default_action(signal).context(|| "cannot stop")?;
            }
        }
        Ok(())
    }
}

impl AsFd for CallerSignals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn vacate_on_takes_only_signals_that_run_can_catch_and_does_not_need() {
        for signal in [Signal::KILL, Signal::STOP, Signal::CHLD, Signal::CONT] {
            assert!(check_vacate_signal(signal).is_err(), "{signal}");
        }
        assert_eq!(check_vacate_signal(Signal::USR1).ok(), Some(Signal::USR1));
    }
}
