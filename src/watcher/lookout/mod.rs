//! How a front hears of its job's crashes.
//!
//! The kernel offers every fork and exit to every listener, so each one slows the whole machine. A
//! front is the guest of the node's watcher, if there is one. Otherwise, while it is alone, it
//! listens for itself. When a second knocks at its door, it hands its listener to a process of its
//! own, and from then on all are that one's guests.

mod door;
mod host;
pub mod node;
mod shared;

use std::os::fd::{AsFd, BorrowedFd};

use nix::errno::Errno;
use nix::unistd::{Pid, getpid};

use self::door::{Address, Door, Heard, Line, NodeAddress, Wish, Word};
use crate::job::{Coverage, Moment, Span};
use crate::keeper::protocol::Request;
use crate::linux::sys::process::{self, PidFd};
use crate::linux::{clock, procs};
use crate::store::spool::{Runs, Spool, State};
use crate::watcher::{self, Deaths, Known, LAST_EXITS, Watcher};

/// How long to wait for a shared watcher, which someone may have stopped.
const PATIENCE: Span = Span::from_millis(250);
/// How long to wait before asking whether the front that opened the door is stopped.
const PROMPTLY: Span = Span::from_millis(5);
/// How often to look for one, as it may be just coming or going.
const KNOCKS: usize = 4;
/// How many processes of a running job fit in a message.
const MAX_ADOPTED: usize = 10_000;

/// Tells the jobs of one watcher apart.
type Key = u64;
/// The job of the front that opened the watcher.
const FIRST: Key = 0;

enum Post {
    Own(Box<Own>),
    Guest(Guest),
    /// The kernel refuses. The record says that its coverage is partial, and `doctor` says why.
    Blind,
}

struct Own {
    watcher: Watcher<Key>,
    door: Option<Door>,
    rest_until: Moment,
    /// Set while the keeper waits for the last findings.
    drain_by: Option<Moment>,
}

struct Guest {
    line: Line,
    is_of_node: bool,
    deaths: Deaths,
    coverage: Coverage,
    /// Whether the keeper waits for the last findings, and whether they have come.
    is_last_wanted: bool,
    is_last_here: bool,
}

pub struct WatcherClient {
    address: Option<Address>,
    post: Post,
    /// A watcher has died, and the keeper is yet to be told.
    has_gap: bool,
}

fn track(watcher: &mut Watcher<Key>, key: Key, keeper: i32, running: Option<&[i32]>) {
    match running {
        Some(pids) => watcher.adopt(key, keeper, pids),
        None => watcher.track(key, keeper),
    }
}

impl Guest {
    fn new(line: Line) -> Self {
        let (deaths, coverage) = (Deaths::default(), Coverage::Full);
        Self {
            line,
            is_of_node: false,
            deaths,
            coverage,
            is_last_wanted: false,
            is_last_here: false,
        }
    }

    /// Says whether there is news, or gives `None` if the watcher has died.
    fn look(&mut self) -> Option<bool> {
        match self.line.receive() {
            Heard::Gone => None,
            Heard::Message(Word::Report { deaths, coverage, is_last }) => {
                self.deaths.merge(deaths);
                self.coverage = coverage;
                self.is_last_here = is_last;
                if !(is_last && self.is_last_wanted) {
                    self.line.send(&Wish::More);
                }
                Some(true)
            }
            Heard::Nothing | Heard::Message(Word::Tracked | Word::Closing { .. }) => Some(false),
        }
    }
}

/// Asks the watcher at the other end to watch a job, and gives its answer.
fn ask(line: &Line, keeper: i32, running: Option<Vec<i32>>) -> Heard<Word> {
    line.send(&Wish::Track { front: getpid().as_raw(), keeper, running });
    let is_stopped = || line.peer_pid().map(Pid::from_raw).is_some_and(procs::is_stopped);
    match line.receive_within(PROMPTLY) {
        Heard::Nothing if !is_stopped() => line.receive_within(PATIENCE),
        answer => answer,
    }
}

impl Post {
    fn at_node(keeper: i32) -> Option<Self> {
        let line = NodeAddress::find().knock()?;
        let is_tracked = matches!(ask(&line, keeper, None), Heard::Message(Word::Tracked));
        is_tracked.then(|| Self::Guest(Guest { is_of_node: true, ..Guest::new(line) }))
    }

    fn take_up(address: Option<&Address>, keeper: i32, running: Option<Vec<i32>>) -> Self {
        let mut door = None;
        for address in address.into_iter().cycle().take(KNOCKS) {
            match address.occupy() {
                Err(Errno::EADDRINUSE) => {}
                occupied => {
                    door = occupied.ok();
                    break;
                }
            }
            let Some(line) = address.knock() else { continue };
            match ask(&line, keeper, running.clone()) {
                Heard::Message(Word::Tracked) => return Self::Guest(Guest::new(line)),
                Heard::Gone => {}
                Heard::Nothing | Heard::Message(_) => break,
            }
        }
        let Ok(mut watcher) = Watcher::open() else { return Self::Blind };
        track(&mut watcher, FIRST, keeper, running.as_deref());
        let rest_until = clock::now() + watcher.rest();
        Self::Own(Box::new(Own { watcher, door, rest_until, drain_by: None }))
    }
}

impl WatcherClient {
    /// Watches every descendant of `keeper`, which has none yet.
    pub fn open(runs: &Runs, keeper: Pid) -> Self {
        let (address, keeper) = (Address::of(runs), keeper.as_raw());
        let post =
            Post::at_node(keeper).unwrap_or_else(|| Post::take_up(address.as_ref(), keeper, None));
        Self { post, address, has_gap: false }
    }

    pub fn is_watching(&self) -> bool {
        !matches!(self.post, Post::Blind)
    }

    /// Call [`Self::look`] when one of these is readable, or at the deadline.
    pub fn interest(&self, now: Moment) -> (Vec<BorrowedFd<'_>>, Option<Moment>) {
        match &self.post {
            Post::Own(own) if own.drain_by.is_some() => (own.watcher.fds().collect(), own.drain_by),
            Post::Own(own) => {
                let is_resting = now < own.rest_until;
                let watched = own.watcher.fds().filter(|_| !is_resting);
                let fds = watched.chain(own.door.iter().map(AsFd::as_fd)).collect();
                (fds, is_resting.then_some(own.rest_until))
            }
            Post::Guest(guest) => (vec![guest.line.as_fd()], None),
            Post::Blind => (Vec::new(), None),
        }
    }

    /// Whether the keeper waits for the last findings.
    pub fn is_ending(&self) -> bool {
        match &self.post {
            Post::Own(own) => own.drain_by.is_some(),
            Post::Guest(guest) => guest.is_last_wanted,
            Post::Blind => false,
        }
    }

    /// The job has no processes left, and its keeper waits for the last findings.
    pub fn begin_ending(&mut self, state: &State) {
        match &mut self.post {
            Post::Own(own) => own.drain_by = Some(clock::now() + LAST_EXITS),
            Post::Guest(guest) => {
                guest.is_last_wanted = true;
                guest.line.send(&Wish::Last { main_pid: state.main.map(|main| main.pid) });
            }
            Post::Blind => {}
        }
    }

    /// The keeper that waited has died.
    pub fn cancel_ending(&mut self) {
        match &mut self.post {
            Post::Own(own) => own.drain_by = None,
            Post::Guest(guest) => guest.is_last_wanted = false,
            Post::Blind => {}
        }
    }

    /// Reads what has come, and says whether there is news of the job.
    pub fn look(&mut self, keeper: Pid, spool: &Spool, state: &State) -> bool {
        self.share();
        match &mut self.post {
            Post::Own(own) => {
                let has_news = !own.watcher.drain().is_empty();
                own.rest_until = clock::now() + own.watcher.rest();
                has_news
            }
            Post::Guest(guest) => guest.look().unwrap_or_else(|| {
                self.replace_watcher(keeper, spool, state);
                true
            }),
            Post::Blind => false,
        }
    }

    /// If another front has knocked, hands our listener to a process that serves both.
    fn share(&mut self) {
        let Post::Own(own) = &mut self.post else { return };
        let Own { watcher, door: Some(door), drain_by: None, .. } = &mut **own else { return };
        let Some(caller) = door.admit() else { return };
        let forked = Line::pair().and_then(|(ours, theirs)| {
            process::fork(|| shared::serve(watcher, door, theirs, caller)).map(|_| ours)
        });
        match forked {
            Ok(line) => {
                watcher.set_owned(false);
                self.post = Post::Guest(Guest::new(line));
            }
            // Each then listens for itself.
            Err(_) => own.door = None,
        }
    }

    fn replace_watcher(&mut self, keeper: Pid, spool: &Spool, state: &State) {
        // The job may be running before its keeper has told the front where. The spool knows first.
        let replay = spool.replay().ok().flatten();
        let cgroup = replay.and_then(|replay| replay.header.cgroup?.open().ok()?);
        let pids = cgroup.and_then(|cgroup| cgroup.processes().ok()).unwrap_or_default();
        let pids = pids.into_iter().map(Pid::as_raw).take(MAX_ADOPTED).collect();
        let was_ending = self.is_ending();
        self.post = Post::take_up(self.address.as_ref(), keeper.as_raw(), Some(pids));
        self.has_gap = true;
        if was_ending {
            self.begin_ending(state);
        }
    }

    /// What to tell the keeper after a look, if anything.
    pub fn findings(&mut self, state: &State, has_news: bool) -> Option<Request> {
        // A new watcher calls its own coverage partial, but only with its first news.
        let has_gap = std::mem::take(&mut self.has_gap);
        let (findings, coverage, last) = match &mut self.post {
            Post::Own(own) => {
                let Own { watcher, drain_by, .. } = &mut **own;
                return watcher::findings(watcher, FIRST, state, has_news, drain_by);
            }
            Post::Guest(guest) => {
                let last = std::mem::take(&mut guest.is_last_here)
                    && std::mem::take(&mut guest.is_last_wanted);
                let main_pid = state.main.map(|main| main.pid);
                let known = Known { main_pid, signals_sent: &state.sent };
                (has_news.then(|| guest.deaths.take(known))?, guest.coverage, last)
            }
            Post::Blind => (has_gap.then(Default::default)?, Coverage::Partial, true),
        };
        let coverage = if has_gap { Coverage::Partial } else { coverage };
        Some(Request::Findings { findings, coverage, last })
    }

    /// Call this before the front stops, or others would wait for it in vain.
    pub fn close_door(&mut self) {
        if let Post::Own(own) = &mut self.post {
            own.door = None;
        }
    }

    /// Closes a child's copies of the descriptors, and leaves the front's watch as it is.
    pub fn abandon(&mut self) {
        self.post = Post::Blind;
    }

    /// The last guest waits for a shared watcher to end, so that no process outlives the last `run`.
    pub fn leave(&mut self) {
        let post = std::mem::replace(&mut self.post, Post::Blind);
        let Post::Guest(Guest { line, is_of_node: false, .. }) = post else { return };
        line.fall_silent();
        while let Heard::Message(word) = line.receive_within(PATIENCE) {
            if let Word::Closing { pid } = word
                && let Ok(watcher) = PidFd::open(Pid::from_raw(pid))
            {
                door::is_readable_within(watcher.as_fd(), PATIENCE);
            }
        }
    }
}
