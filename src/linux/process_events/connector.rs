//! The process-events connector: every fork, exec and exit on the machine, in order.

use std::os::fd::{AsFd, BorrowedFd};

use nix::errno::Errno;

use super::bpf::{BpfProgram, FilterVerdict};
use super::clock::EventClock;
use super::event::{Change, ProcessEvent, ThreadIds};
use super::filter::EventFilter;
use super::name::ProcessName;
use crate::error::{Context, Error, ErrorKind, Result, fail};
use crate::job::Moment;
use crate::linux::clock;
use crate::linux::sys::netlink::{HEADER, MessageBatch, Socket, field};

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
/// The offset of a 32-bit field of the event's data.
const fn data(index: usize) -> usize {
    WHAT + 16 + 4 * index
}

const ACK: u32 = 0;
const FORK: u32 = 1;
const EXEC: u32 = 2;
const COMM: u32 = 0x200;
const COREDUMP: u32 = 0x4000_0000;
const EXIT: u32 = 0x8000_0000;

/// Gives `None` for the kinds of event that we have no use for.
pub fn parse_event(message: &[u8]) -> Option<ProcessEvent> {
    let number = |index| field(message, data(index)).map(i32::from_ne_bytes);
    let first = ThreadIds { tid: number(0)?, pid: number(1)? };
    let (thread, change) = match u32::from_ne_bytes(field(message, WHAT)?) {
        FORK => (ThreadIds { tid: number(2)?, pid: number(3)? }, Change::Forked { parent: first }),
        EXEC => (first, Change::Exec),
        COMM => (first, Change::Renamed(ProcessName::new(&field::<16>(message, data(2))?))),
        EXIT => (first, Change::Exited(number(2)?)),
        _ => return None,
    };
    Some(ProcessEvent { at: timestamp(message)?, thread, change })
}

fn timestamp(message: &[u8]) -> Option<Moment> {
    field(message, TIMESTAMP).map(|nanos| Moment(u64::from_ne_bytes(nanos) / 1000))
}

pub struct Connector {
    socket: Socket,
    clock: EventClock,
    capacity: usize,
}

impl Connector {
    pub fn open() -> Result<Self> {
        let socket = Socket::open(libc::NETLINK_CONNECTOR, PROC).map_err(refusal)?;
        let capacity = socket.grow_queue(QUEUE_BYTES).map_err(refusal)? / EVENT_BYTES;
        let before = clock::now();
        // Every subscriber gets every acknowledgement, so ours needs a number of its own.
        let token = (before.0 as u32) ^ std::process::id().rotate_left(16);
        control(&socket, LISTEN, token).map_err(refusal)?;
        let after = clock::now();
        let stamp = acknowledgement(&socket, token, capacity)?;
        Ok(Self { socket, clock: EventClock::calibrate(stamp, before, after), capacity })
    }

    pub fn clock(&self) -> EventClock {
        self.clock
    }

    /// How many events the queue holds.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn receive(&self, batch: &mut MessageBatch) -> nix::Result<()> {
        self.socket.receive(batch)
    }

    /// Has the kernel drop the kinds of event that we have no use for, and all that `filter` names.
    pub fn set_filter(&self, filter: &EventFilter) -> nix::Result<()> {
        let parents = &filter.muted_parents;
        let fork =
            BpfProgram::new().when(data(1), parents, FilterVerdict::Drop).end(FilterVerdict::Keep);
        let exit = BpfProgram::new()
            .when(data(1), parents, FilterVerdict::Keep)
            .when(data(5), parents, FilterVerdict::Drop)
            .end(FilterVerdict::Keep);
        let exec = match &filter.execs_only_of {
            Some(pids) => {
                BpfProgram::new().when(data(1), pids, FilterVerdict::Keep).end(FilterVerdict::Drop)
            }
            None => BpfProgram::new().end(FilterVerdict::Keep),
        };
        let program = BpfProgram::new()
            .case(WHAT, FORK, &fork)
            .case(WHAT, EXIT, &exit)
            .case(WHAT, EXEC, &exec)
            // A core dump is a last chance to read a name, so it is worth waking for.
            .when(WHAT, &[COMM as i32, COREDUMP as i32], FilterVerdict::Keep)
            .end(FilterVerdict::Drop);
        self.socket.set_filter(&program)
    }

    /// If the socket is only closed, the kernel goes on building events for nobody. That is also
    /// all that a failure here costs.
    pub fn unsubscribe(&self) {
        control(&self.socket, IGNORE, 0).ok();
    }
}

impl AsFd for Connector {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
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
    let mut batch = MessageBatch::new();
    for _ in 0..=capacity / MessageBatch::MESSAGES * 2 {
        socket.receive(&mut batch).context(|| "cannot read process events")?;
        if batch.is_empty() {
            break;
        }
        for message in batch.messages() {
            let number = |offset| field(message, offset).map(u32::from_ne_bytes);
            if number(WHAT) == Some(ACK) && number(ACK_NUMBER) == Some(token.wrapping_add(1)) {
                return match (number(data(0)), timestamp(message)) {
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
    Error::of(ErrorKind::Os(errno), format!("the kernel refused process events: {why}"))
}
