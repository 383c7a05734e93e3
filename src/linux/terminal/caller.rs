//! The terminal that this process was started at.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::rc::Rc;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::SigmaskHow;
use nix::sys::stat::{fstat, makedev};
use nix::sys::termios::{LocalFlags, SetArg, Termios, cfmakeraw, tcgetattr, tcgetsid, tcsetattr};
use nix::unistd::{getpgrp, getsid, tcgetpgrp};

use crate::error::{Context, Result};
use crate::job::Signal;
use crate::linux::sys::{descriptors, signals};
use crate::linux::{procs, readiness};

/// The device of every pseudo-terminal's master. Opening it again would make a new one.
const PTMX: libc::dev_t = makedev(5, 2);

fn is_slave(terminal: BorrowedFd) -> bool {
    fstat(terminal).is_ok_and(|stat| stat.st_rdev != PTMX)
}

/// Uses the terminal without being stopped for doing so from the background.
pub fn without_job_control<T>(work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let stops = signals::set_of([Signal::TTIN, Signal::TTOU]);
    let before = stops.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let result = work();
    before.thread_set_mask()?;
    result
}

/// It is opened anew, so that its reads and writes never block and those of others still do.
#[derive(Clone)]
pub struct Terminal {
    file: Rc<File>,
    is_controlling: bool,
    /// Set if it could not be opened anew. It is then used only when it is ready.
    is_shared: bool,
}

impl Terminal {
    fn open(path: impl AsRef<Path>, is_controlling: bool) -> io::Result<Self> {
        let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
        let file = File::options().read(true).write(true).custom_flags(flags).open(path)?;
        Ok(Self { file: Rc::new(file), is_controlling, is_shared: false })
    }

    pub fn controlling() -> Option<Self> {
        Self::open("/dev/tty", true).ok()
    }

    /// For a process with no controlling terminal, as after `setsid`: the first that it inherited.
    pub fn inherited() -> Result<Option<Self>> {
        let open = |fd| Self::open(format!("/proc/self/fd/{fd}"), false);
        let first = inherited_terminals(is_slave)?.first().copied();
        first.map(open).transpose().context(|| "cannot open the terminal")
    }

    /// The terminal that the first of the standard streams leads to, if any does.
    pub fn of_standard_streams() -> Result<Option<Self>> {
        let (input, output, error) = (io::stdin(), io::stdout(), io::stderr());
        let mut streams = [input.as_fd(), output.as_fd(), error.as_fd()].into_iter();
        let Some(stream) = streams.find(|fd| fd.is_terminal() && is_slave(*fd)) else {
            return Ok(None);
        };
        let is_controlling = tcgetsid(stream) == getsid(None);
        let path = match is_controlling {
            true => "/dev/tty".into(),
            false => procs::path_of_open(stream),
        };
        // After `su -c`, the terminal is still the first user's.
        let opened = Self::open(&path, is_controlling).or_else(|_| {
            let file = Rc::new(stream.try_clone_to_owned()?.into());
            io::Result::Ok(Self { file, is_controlling, is_shared: true })
        });
        opened.map(Some).context(|| "cannot open the terminal")
    }

    pub fn is_controlling(&self) -> bool {
        self.is_controlling
    }

    /// The inherited descriptors that lead to this terminal.
    pub fn descriptors(&self) -> Result<Vec<RawFd>> {
        let device = |fd: BorrowedFd| fstat(fd).map(|stat| stat.st_rdev);
        inherited_terminals(|fd| match self.is_controlling {
            // One terminal has several device numbers, such as those of /dev/tty and /dev/console.
            true => tcgetsid(fd) == getsid(None),
            false => device(fd) == device(self.as_fd()),
        })
    }

    /// Whether what is typed is meant for this process.
    pub fn is_foreground(&self) -> bool {
        !self.is_controlling || tcgetpgrp(self) == Ok(getpgrp())
    }

    /// Whether Ctrl-C sends this process a signal.
    pub fn would_interrupt(&self) -> bool {
        self.is_foreground()
            && self.modes().is_ok_and(|modes| modes.local_flags.contains(LocalFlags::ISIG))
    }

    pub fn is_hung_up(&self) -> bool {
        readiness::is_hung_up(self)
    }

    pub fn modes(&self) -> io::Result<Termios> {
        Ok(tcgetattr(self)?)
    }

    pub(super) fn set_modes(&self, modes: &Termios) -> io::Result<()> {
        without_job_control(|| Ok(tcsetattr(self, SetArg::TCSANOW, modes)?))
    }

    pub fn save_modes(&self) -> io::Result<SavedModes> {
        Ok(SavedModes { terminal: self.clone(), modes: self.modes()? })
    }

    fn require_ready(&self, events: PollFlags) -> io::Result<()> {
        let mut fds = [PollFd::new(self.as_fd(), events)];
        match self.is_shared && poll(&mut fds, PollTimeout::ZERO)? == 0 {
            true => Err(io::ErrorKind::WouldBlock.into()),
            false => Ok(()),
        }
    }

    pub(super) fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.require_ready(PollFlags::POLLIN)?;
        without_job_control(|| (&*self.file).read(buffer))
    }

    pub(super) fn write(&self, bytes: &[u8]) -> io::Result<usize> {
        self.require_ready(PollFlags::POLLOUT)?;
        without_job_control(|| (&*self.file).write(bytes))
    }
}

impl AsFd for Terminal {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

fn inherited_terminals(is_wanted: impl Fn(BorrowedFd) -> bool) -> Result<Vec<RawFd>> {
    let what = || "cannot list the inherited descriptors";
    let mut wanted = Vec::new();
    for fd in descriptors::inherited().context(what)? {
        let copy = descriptors::copy_inherited(fd).context(what)?;
        wanted.extend((copy.is_terminal() && is_wanted(copy.as_fd())).then_some(fd));
    }
    Ok(wanted)
}

/// A terminal's modes from before it was made raw.
pub struct SavedModes {
    terminal: Terminal,
    modes: Termios,
}

impl SavedModes {
    pub(super) fn modes(&self) -> &Termios {
        &self.modes
    }

    /// Only input is raw, so that the lines which other processes print still begin at the margin.
    fn raw(&self) -> Termios {
        let mut raw = self.modes.clone();
        cfmakeraw(&mut raw);
        (raw.output_flags, raw.control_flags) = (self.modes.output_flags, self.modes.control_flags);
        raw
    }

    pub(super) fn make_raw(&self) -> io::Result<()> {
        self.terminal.set_modes(&self.raw())
    }

    /// Leaves the modes alone if another program, such as the shell, has set its own since.
    pub fn restore(&self) -> Result<()> {
        let flags = |modes: Termios| (modes.input_flags, modes.local_flags);
        let restored =
            self.terminal.modes().and_then(|now| match flags(now) == flags(self.raw()) {
                true => self.terminal.set_modes(&self.modes),
                false => Ok(()),
            });
        match restored {
            Err(_) if self.terminal.is_hung_up() => Ok(()),
            restored => restored.context(|| "cannot restore the terminal's modes"),
        }
    }
}
