//! The process that watches for several fronts, until the last of them has gone.
//!
//! It is a copy of the first front, so it has that front's sockets and all that was known of its
//! job, and no event falls between the two. No front can make it wait.

use std::collections::BTreeMap;
use std::os::fd::AsFd;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::prctl;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::SigSet;
use nix::unistd::{chdir, dup2_stderr, dup2_stdin, dup2_stdout, getpid, setsid};

use super::door::{Door, Heard, Line, Wish, Word};
use super::{FIRST, Key};
use crate::clock;
use crate::job::{Coverage, Moment};
use crate::keeper::LAST_EXITS;
use crate::sys::descriptors;
use crate::watch::Watcher;

/// For its own sockets, and for reading `/proc`.
const SPARE_DESCRIPTORS: u64 = 16;

struct Guest {
    line: Line,
    has_news: bool,
    /// A front that does not read gets one report. The rest waits with the watcher, in bounded lists.
    wants_more: bool,
    /// The main process, and how long to wait for the ends of the others.
    ending: Option<(Option<i32>, Moment)>,
}

struct Host<'a> {
    watcher: &'a mut Watcher<Key>,
    door: &'a Door,
    guests: BTreeMap<Key, Guest>,
    last_key: Key,
    most_guests: u64,
    rest_until: Moment,
}

/// `founder` leads to the front that this process is a copy of, and `caller` to the one that
/// knocked. After a failure they find their lines gone, and report partial coverage.
pub fn serve(watcher: &mut Watcher<Key>, door: &Door, founder: Line, caller: Line) -> u8 {
    let kept = [door.as_fd(), founder.as_fd(), caller.as_fd()].into_iter().chain(watcher.fds());
    descriptors::close_others_in_child(&kept.collect::<Vec<_>>());
    let Ok(descriptors) = stand_apart() else { return 1 };
    watcher.set_owned(true);
    let mut host = Host {
        watcher,
        door,
        guests: BTreeMap::new(),
        last_key: FIRST,
        most_guests: descriptors.saturating_sub(SPARE_DESCRIPTORS),
        rest_until: Moment::default(),
    };
    host.guests.insert(FIRST, Guest { has_news: true, ..Guest::new(founder) });
    host.welcome(caller);
    let served = host.run();
    host.watcher.unsubscribe();
    served.map_or(1, |last| {
        last.send(&Word::Closing { pid: getpid().as_raw() });
        0
    })
}

/// Keeps nothing of the first front's caller. Gives the number of descriptors that it may have.
fn stand_apart() -> std::io::Result<u64> {
    // Whoever signals every process still wants to hear how the jobs ended.
    SigSet::all().thread_block()?;
    setsid().and(chdir("/")).and(prctl::set_name(c"jobpen-watcher"))?;
    let null = std::fs::File::options().read(true).write(true).open("/dev/null")?;
    dup2_stdin(&null).and(dup2_stdout(&null)).and(dup2_stderr(&null))?;
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    Ok(setrlimit(Resource::RLIMIT_NOFILE, hard, hard).map_or(soft, |()| hard))
}

impl Guest {
    fn new(line: Line) -> Self {
        Self { line, has_news: false, wants_more: true, ending: None }
    }
}

impl Host<'_> {
    /// One that finds no room listens for itself.
    fn welcome(&mut self, line: Line) {
        if (self.guests.len() as u64) < self.most_guests {
            self.last_key += 1;
            self.guests.insert(self.last_key, Guest::new(line));
        }
    }

    /// Gives the line of the last front to leave.
    fn run(&mut self) -> nix::Result<Line> {
        loop {
            self.report();
            let (is_knocking, speaking, has_events) = self.wait()?;
            if is_knocking && let Some(line) = self.door.admit() {
                self.welcome(line);
            }
            for key in speaking {
                if let Some(line) = self.hear(key).filter(|_| self.guests.is_empty()) {
                    return Ok(line);
                }
            }
            if has_events || self.ending_by().is_some() {
                for key in self.watcher.drain() {
                    self.guests.entry(key).and_modify(|guest| guest.has_news = true);
                }
                self.rest_until = clock::now() + self.watcher.rest();
            }
        }
    }

    fn ending_by(&self) -> Option<Moment> {
        self.guests.values().filter_map(|guest| Some(guest.ending?.1)).min()
    }

    /// Says whether someone is at the door, which guests have spoken, and whether the kernel has.
    fn wait(&self) -> nix::Result<(bool, Vec<Key>, bool)> {
        let (now, ending_by) = (clock::now(), self.ending_by());
        let is_resting = ending_by.is_none() && now < self.rest_until;
        let deadline = ending_by.or(is_resting.then_some(self.rest_until));
        let lines = self.guests.values().map(|guest| guest.line.as_fd());
        let watched = self.watcher.fds().filter(|_| !is_resting);
        let fds = [self.door.as_fd()].into_iter().chain(lines).chain(watched);
        let mut fds: Vec<PollFd> = fds.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        match ppoll(&mut fds, deadline.map(|at| (at - now).duration().into()), None) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(errno) => return Err(errno),
        }
        let mut ready = fds.iter().map(|fd| fd.any().unwrap_or(true));
        let is_knocking = ready.next() == Some(true);
        let speaking = self.guests.keys().copied().filter(|_| ready.next() == Some(true)).collect();
        Ok((is_knocking, speaking, ready.any(|is_ready| is_ready)))
    }

    /// Gives the guest's line if it has left.
    fn hear(&mut self, key: Key) -> Option<Line> {
        let guest = self.guests.get_mut(&key)?;
        match guest.line.receive() {
            Heard::Nothing => {}
            // In another pid namespace its numbers are not ours, and if it has tired of waiting they
            // may be stale. A process belongs to one job here, so a run within a job is refused.
            Heard::Message(Wish::Track { front, keeper, running })
                if guest.line.peer_pid() == Some(front)
                    && !guest.line.is_hung_up()
                    && !self.watcher.is_in_a_job(front) =>
            {
                super::track(self.watcher, key, keeper, running.as_deref());
                guest.line.send(&Word::Tracked);
                self.rest_until = Moment::default();
            }
            Heard::Message(Wish::More) => guest.wants_more = true,
            Heard::Message(Wish::Last { main_pid }) => {
                guest.ending = Some((main_pid, clock::now() + LAST_EXITS));
            }
            Heard::Message(Wish::Track { .. }) | Heard::Gone => {
                self.watcher.forget(key);
                return self.guests.remove(&key).map(|guest| guest.line);
            }
        }
        None
    }

    fn report(&mut self) {
        for (&key, guest) in &mut self.guests {
            let is_incomplete =
                guest.ending.is_some_and(|(main_pid, _)| self.watcher.awaits_exits(key, main_pid));
            let is_last =
                guest.ending.take_if(|(_, by)| !is_incomplete || clock::now() >= *by).is_some();
            if is_last || (guest.has_news && guest.wants_more) {
                (guest.has_news, guest.wants_more) = (false, false);
                let (deaths, heard) = self.watcher.hand_over(key);
                let coverage = if is_last && is_incomplete { Coverage::Partial } else { heard };
                guest.line.send(&Word::Report { deaths, coverage, is_last });
            }
        }
    }
}
