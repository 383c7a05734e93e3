//! The process-events connector: every fork, exec and exit on the machine, in order.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use nix::errno::Errno;
use nix::time::ClockId;

use super::filter::{Program, Then};
use super::name::Name;
use super::noise::Mute;
use crate::error::{Context, Error, Result, fail};
use crate::job::{Moment, Span};
use crate::linux::sys::netlink::{Batch, HEADER, Socket, field};

const QUEUE_BYTES: usize = 32 << 20;
/// What the kernel charges the queue for one event.
const EVENT_BYTES: usize = 1024;

/// `CN_IDX_PROC` and `CN_VAL_PROC`.
const PROC: u32 = 1;
const LISTEN: u32 = 1;
const IGNORE: u32 = 2;

// Offsets in a message: `struct cn_msg`, then `struct proc_event`.
const ACK_NUMBER: usize = HEADER + 12;
const WHAT: usize = HEADER + 20;
const TIMESTAMP: usize = WHAT + 8;
const fn word(index: usize) -> usize {
    WHAT + 16 + 4 * index
}

const ACK: u32 = 0;
const FORK: u32 = 1;
const EXEC: u32 = 2;
const COMM: u32 = 0x200;
const COREDUMP: u32 = 0x4000_0000;
const EXIT: u32 = 0x8000_0000;

/// A thread, and the process that it is part of.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Task {
    pub tid: i32,
    pub pid: i32,
}

impl Task {
    pub fn is_main_thread(self) -> bool {
        self.tid == self.pid
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Change {
    /// For a new thread, and under `CLONE_PARENT`, `parent` is the parent of whoever asked.
    Born {
        parent: Task,
    },
    Exec,
    Renamed(Name),
    /// With a status as `wait(2)` gives it.
    Exited(i32),
}

#[derive(Debug, Clone, Copy)]
pub struct Event {
    pub at: Moment,
    pub task: Task,
    pub change: Change,
}

impl Event {
    pub fn parse(message: &[u8]) -> Option<Self> {
        let number = |index| field(message, word(index)).map(i32::from_ne_bytes);
        let first = Task { tid: number(0)?, pid: number(1)? };
        let (task, change) = match u32::from_ne_bytes(field(message, WHAT)?) {
            FORK => (Task { tid: number(2)?, pid: number(3)? }, Change::Born { parent: first }),
            EXEC => (first, Change::Exec),
            COMM => (first, Change::Renamed(Name::new(&field::<16>(message, word(2))?))),
            EXIT => (first, Change::Exited(number(2)?)),
            _ => return None,
        };
        Some(Self { at: timestamp(message)?, task, change })
    }
}

fn timestamp(message: &[u8]) -> Option<Moment> {
    field(message, TIMESTAMP).map(|nanos| Moment(u64::from_ne_bytes(nanos) / 1000))
}

/// The clock that events are stamped by. In a time namespace ours is set off from it.
#[derive(Debug, Clone, Copy, Default)]
pub struct Clock {
    offset_micros: i64,
}

impl Clock {
    pub fn now(self) -> Moment {
        // Reading this clock cannot fail on Linux.
        let now = ClockId::CLOCK_MONOTONIC.now().map(Duration::from).unwrap_or_default();
        Moment((now.as_micros() as u64).saturating_add_signed(self.offset_micros))
    }
}

pub struct Connector {
    socket: Socket,
    pub clock: Clock,
    /// How many events the queue holds.
    pub capacity: usize,
    /// A copy in a forked child must not end its parent's subscription.
    pub subscriber: Option<u32>,
}

impl Connector {
    pub fn open() -> Result<Self> {
        let socket = Socket::open(libc::NETLINK_CONNECTOR, PROC).map_err(refusal)?;
        let capacity = socket.grow_queue(QUEUE_BYTES).map_err(refusal)? / EVENT_BYTES;
        let before = Clock::default().now();
        // Every listener hears every acknowledgement, so ours needs a number of its own.
        let token = (before.0 as u32) ^ std::process::id().rotate_left(16);
        control(&socket, LISTEN, token).map_err(refusal)?;
        let after = Clock::default().now();
        let stamped = acknowledgement(&socket, token, capacity)?;
        let offset_micros = stamped.0 as i64 - stamped.clamp(before, after).0 as i64;
        let clock = Clock { offset_micros };
        Ok(Self { socket, clock, capacity, subscriber: Some(std::process::id()) })
    }

    pub fn receive(&self, batch: &mut Batch) -> nix::Result<()> {
        self.socket.receive(batch)
    }

    /// The longest that the queue may go unread while 200,000 events come a second.
    pub fn patience(&self) -> Span {
        Span::from_micros(self.capacity as u64 * 5)
    }

    /// Has the kernel drop the kinds of event that tell us nothing, and all that `mute` names.
    pub fn filter(&self, mute: &Mute) -> nix::Result<()> {
        let parents = &mute.parents;
        let fork = Program::new().when(word(1), parents, Then::Drop).end(Then::Keep);
        let exit = Program::new()
            .when(word(1), parents, Then::Keep)
            .when(word(5), parents, Then::Drop)
            .end(Then::Keep);
        let exec = match &mute.execs_except {
            Some(ours) => Program::new().when(word(1), ours, Then::Keep).end(Then::Drop),
            None => Program::new().end(Then::Keep),
        };
        let program = Program::new()
            .case(WHAT, FORK, &fork)
            .case(WHAT, EXIT, &exit)
            .case(WHAT, EXEC, &exec)
            // A core dump is a last chance to read a name, so it is worth waking for.
            .when(WHAT, &[COMM as i32, COREDUMP as i32], Then::Keep)
            .end(Then::Drop);
        self.socket.filter(&program)
    }

    /// Closing alone leaves the kernel building events for nobody, which is all that a failure
    /// here would cost.
    pub fn unsubscribe(&mut self) {
        if self.subscriber.take() == Some(std::process::id()) {
            control(&self.socket, IGNORE, 0).ok();
        }
    }
}

impl AsFd for Connector {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Drop for Connector {
    fn drop(&mut self) {
        self.unsubscribe();
    }
}

fn control(socket: &Socket, operation: u32, token: u32) -> nix::Result<()> {
    let mut request = [PROC, PROC, 0, token].map(u32::to_ne_bytes).concat();
    request.extend([size_of_val(&operation) as u16, 0].map(u16::to_ne_bytes).concat());
    request.extend(operation.to_ne_bytes());
    socket.request(libc::NLMSG_DONE as u16, &request)
}

/// When the kernel accepted the request. It answers before `send` returns, or never.
fn acknowledgement(socket: &Socket, token: u32, capacity: usize) -> Result<Moment> {
    let mut batch = Batch::new();
    for _ in 0..=capacity / Batch::MESSAGES * 2 {
        socket.receive(&mut batch).context(|| "cannot read process events")?;
        if batch.is_empty() {
            break;
        }
        for message in batch.messages() {
            let number = |offset| field(message, offset).map(u32::from_ne_bytes);
            if number(WHAT) == Some(ACK) && number(ACK_NUMBER) == Some(token.wrapping_add(1)) {
                return match (number(word(0)), timestamp(message)) {
                    (Some(0), Some(at)) => Ok(at),
                    (errno, _) => Err(refusal(Errno::from_raw(errno.unwrap_or(0) as i32))),
                };
            }
        }
    }
    fail!(
        "the kernel ignored the request for process events, as it does inside a pid or user \
         namespace (a container), or when built without CONFIG_PROC_EVENTS"
    )
}

fn refusal(errno: Errno) -> Error {
    let why = match errno {
        Errno::EPERM | Errno::EACCES => {
            "here they need root or CAP_NET_ADMIN, outside any user namespace"
        }
        Errno::ECONNREFUSED => "it gives none inside a network namespace (a container)",
        Errno::EPROTONOSUPPORT => "it was built without CONFIG_CONNECTOR",
        other => other.desc(),
    };
    Error::new(format!("the kernel refused process events: {why}"))
}
