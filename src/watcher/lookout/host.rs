//! One listener that serves several fronts, its guests. It never waits for one of them.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::Pid;

use super::door::{Door, Heard, Line, Wish, Word};
use super::{FIRST, Key};
use crate::job::{Coverage, Moment};
use crate::linux::{clock, procs};
use crate::watcher::{LAST_EXITS, Watcher};

/// For its own sockets, and for reading `/proc`.
const SPARE_DESCRIPTORS: u64 = 16;
/// Of the descriptors, one user may take this part where others are served too.
const SHARES: u64 = 8;
/// Each wake-up costs time for every guest.
const MAX_GUESTS_PER_USER: u64 = 4096;
/// Callers that are let in at one wake-up.
const CALLERS_AT_ONCE: usize = 64;

struct Guest {
    line: Line,
    uid: Option<u32>,
    has_news: bool,
    /// A front that does not read gets one report. The rest waits with the watcher, in bounded lists.
    wants_more: bool,
    /// The main process, and how long to wait for the ends of the others.
    ending: Option<(Option<i32>, Moment)>,
}

pub struct Host<'a> {
    watcher: &'a mut Watcher<Key>,
    door: &'a Door,
    /// Readable when it is time to stop.
    stop: Option<BorrowedFd<'a>>,
    guests: BTreeMap<Key, Guest>,
    last_key: Key,
    most_guests: u64,
    rest_until: Moment,
}

/// What has ended a wait.
struct Ready {
    is_stopped: bool,
    is_knocking: bool,
    speaking: Vec<Key>,
    has_events: bool,
}

impl Guest {
    fn new(line: Line) -> Self {
        Self { uid: line.peer_uid(), line, has_news: false, wants_more: true, ending: None }
    }

    /// Without this, a user could hear of another's processes, or take them from their job. The
    /// user is checked too, as a line can outlive the process whose pid it bears.
    fn is_parent_of(&self, front: i32, keeper: i32) -> bool {
        let number = |pid, key, column| {
            let row = procs::status(Pid::from_raw(pid), key)?;
            row.split_whitespace().nth(column)?.parse::<u32>().ok()
        };
        number(keeper, "PPid", 0) == Some(front.cast_unsigned())
            && number(front, "Uid", 1).is_some_and(|effective| self.uid == Some(effective))
    }
}

impl<'a> Host<'a> {
    pub fn new(
        watcher: &'a mut Watcher<Key>,
        door: &'a Door,
        stop: Option<BorrowedFd<'a>>,
    ) -> nix::Result<Self> {
        let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
        let descriptors = setrlimit(Resource::RLIMIT_NOFILE, hard, hard).map_or(soft, |()| hard);
        Ok(Self {
            watcher,
            door,
            stop,
            guests: BTreeMap::new(),
            last_key: FIRST,
            most_guests: descriptors.saturating_sub(SPARE_DESCRIPTORS),
            rest_until: Moment::default(),
        })
    }

    /// For the front whose job the watcher knows already.
    pub fn welcome_founder(&mut self, line: Line) {
        self.guests.insert(FIRST, Guest { has_news: true, ..Guest::new(line) });
    }

    /// One that finds no room listens for itself.
    pub fn welcome(&mut self, line: Line) {
        let has_share = || {
            let uid = line.peer_uid();
            let taken = self.guests.values().filter(|guest| guest.uid == uid).count();
            (taken as u64) < (self.most_guests / SHARES).min(MAX_GUESTS_PER_USER)
        };
        if (self.guests.len() as u64) < self.most_guests && (!self.door.is_public() || has_share())
        {
            self.last_key += 1;
            self.guests.insert(self.last_key, Guest::new(line));
        }
    }

    /// Serves until no guest is left, and gives the line of the last, or until it is stopped.
    pub fn run(&mut self) -> nix::Result<Option<Line>> {
        while !self.guests.is_empty() {
            self.report();
            let Ready { is_stopped, is_knocking, speaking, has_events } = self.wait()?;
            if is_stopped {
                break;
            }
            if is_knocking {
                let door = self.door;
                let callers = std::iter::from_fn(|| door.admit()).take(CALLERS_AT_ONCE);
                callers.for_each(|line| self.welcome(line));
            }
            for key in speaking {
                if let Some(line) = self.hear(key).filter(|_| self.guests.is_empty()) {
                    return Ok(Some(line));
                }
            }
            if has_events || self.ending_by().is_some() {
                for key in self.watcher.drain() {
                    self.guests.entry(key).and_modify(|guest| guest.has_news = true);
                }
                self.rest_until = clock::now() + self.watcher.rest();
            }
        }
        Ok(None)
    }

    fn ending_by(&self) -> Option<Moment> {
        self.guests.values().filter_map(|guest| Some(guest.ending?.1)).min()
    }

    fn wait(&self) -> nix::Result<Ready> {
        let (now, ending_by) = (clock::now(), self.ending_by());
        let is_resting = ending_by.is_none() && now < self.rest_until;
        let deadline = ending_by.or(is_resting.then_some(self.rest_until));
        let lines = self.guests.values().map(|guest| guest.line.as_fd());
        let watched = self.watcher.fds().filter(|_| !is_resting);
        let fds = self.stop.into_iter().chain([self.door.as_fd()]).chain(lines).chain(watched);
        let mut fds: Vec<PollFd> = fds.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        match ppoll(&mut fds, deadline.map(|at| (at - now).duration().into()), None) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(errno) => return Err(errno),
        }
        let mut ready = fds.iter().map(|fd| fd.any().unwrap_or(true));
        let is_stopped = self.stop.is_some() && ready.next() == Some(true);
        let is_knocking = ready.next() == Some(true);
        let speaking = self.guests.keys().copied().filter(|_| ready.next() == Some(true)).collect();
        Ok(Ready { is_stopped, is_knocking, speaking, has_events: ready.any(|is_ready| is_ready) })
    }

    /// Gives the guest's line if it has left.
    fn hear(&mut self, key: Key) -> Option<Line> {
        let guest = self.guests.get_mut(&key)?;
        let stays = match guest.line.receive() {
            Heard::Nothing => true,
            Heard::Message(Wish::Track { front, keeper, running }) => {
                self.track(key, front, keeper, running.as_deref())
            }
            Heard::Message(Wish::More) => {
                guest.wants_more = true;
                true
            }
            Heard::Message(Wish::Last { main_pid }) => {
                guest.ending.get_or_insert((main_pid, clock::now() + LAST_EXITS));
                true
            }
            Heard::Gone => false,
        };
        if stays {
            return None;
        }
        self.watcher.forget(key);
        self.guests.remove(&key).map(|guest| guest.line)
    }

    /// Says whether the guest's job is now watched.
    fn track(&mut self, key: Key, front: i32, keeper: i32, running: Option<&[i32]>) -> bool {
        let Some(guest) = self.guests.get(&key) else { return false };
        // In another pid namespace its numbers are not ours, and if it has tired of waiting they
        // may be stale. A process belongs to one job here, so a run within a job is refused.
        let may_ask = guest.line.peer_pid() == Some(front)
            && !guest.line.is_hung_up()
            && !self.watcher.is_in_a_job(front)
            && (!self.door.is_public()
                || (running.is_none()
                    && guest.is_parent_of(front, keeper)
                    && !self.watcher.is_in_a_job(keeper)));
        if !may_ask {
            return false;
        }
        super::track(self.watcher, key, keeper, running);
        if !self.watcher.confirm_front(key, front) {
            return false;
        }
        guest.line.send(&Word::Tracked);
        self.rest_until = Moment::default();
        true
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
