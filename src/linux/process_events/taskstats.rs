//! Taskstats: the name of each thread that ends badly, however short its life. Needs privilege.
//!
//! The kernel sends a thread's record before the connector's event for the same exit.

use std::collections::{HashMap, VecDeque};
use std::os::fd::{AsFd, BorrowedFd};

use nix::errno::Errno;

use super::bpf::{BpfProgram, FilterVerdict};
use super::name::ProcessName;
use crate::error::{Context, ErrorKind, Result, fail};
use crate::job::{Moment, Span};
use crate::linux::sys::netlink::{HEADER, MessageBatch, Socket, field};

const QUEUE_BYTES: usize = 32 << 20;
const MAX_RECORDS: usize = 32_768;
/// How long a record waits for its exit event, which may have been filtered out.
const RECORD_LIFE: Span = Span::from_secs(2);

const CMD_GET: u8 = 1;
const ATTR_REGISTER: u16 = 3;
const ATTR_DEREGISTER: u16 = 4;
const TYPE_PID: u16 = 1;
const TYPE_STATS: u16 = 3;
const TYPE_AGGR_PID: u16 = 4;

/// Where attributes begin, after `struct genlmsghdr`.
const BODY: usize = HEADER + 4;
/// Where `struct taskstats` begins, on machines that need no padding before it.
const STATS: usize = BODY + 16;
// Offsets in `struct taskstats`.
const EXIT_CODE: usize = 4;
const COMM: usize = 80;
const PID: usize = 128;
const PARENT: usize = 132;

struct ExitRecord {
    name: ProcessName,
    status: i32,
    read_at: Moment,
}

pub struct Taskstats {
    socket: Socket,
    family: u16,
    cpus: Vec<u8>,
    /// By thread id, oldest first.
    records: HashMap<i32, VecDeque<ExitRecord>>,
    record_count: usize,
    /// Where `struct taskstats` began in the last message.
    stats_offset: Option<usize>,
}

impl Taskstats {
    pub fn open() -> Result<Self> {
        let possible = "/sys/devices/system/cpu/possible";
        let cpus = std::fs::read(possible).context(|| format!("cannot read {possible}"))?;
        let cpus = [cpus.trim_ascii(), b"\0"].concat();
        let refused = || "the kernel refused taskstats";
        let socket = Socket::open(libc::NETLINK_GENERIC, 0).context(refused)?;
        socket.grow_queue(QUEUE_BYTES).context(refused)?;
        let family = match family(&socket) {
            Err(errno @ Errno::ENOENT) => {
                fail!(kind: ErrorKind::Os(errno), "the kernel was built without CONFIG_TASKSTATS")
            }
            family => family.context(refused)?,
        };
        socket.request(family, &command(CMD_GET, ATTR_REGISTER, &cpus)).context(refused)?;
        match answer(&socket, &mut MessageBatch::new()) {
            Err(errno @ Errno::EPERM) => {
                fail!(kind: ErrorKind::Os(errno), "taskstats needs root or CAP_NET_ADMIN")
            }
            answer => answer.context(refused)?,
        }
        Ok(Self {
            socket,
            family,
            cpus,
            records: HashMap::new(),
            record_count: 0,
            stats_offset: None,
        })
    }

    /// Reads what is queued. An error means that records were lost, which costs only their names.
    pub fn read(&mut self, now: Moment) {
        let mut batch = MessageBatch::new();
        for _ in 0..MAX_RECORDS / MessageBatch::MESSAGES {
            if self.socket.receive(&mut batch).is_err() {
                continue;
            }
            if batch.is_empty() {
                break;
            }
            for message in batch.messages() {
                self.keep(message, now);
            }
        }
    }

    fn keep(&mut self, message: &[u8], read_at: Moment) -> Option<()> {
        let thread = attribute(message.get(BODY..)?, TYPE_AGGR_PID)?;
        let tid = field(attribute(thread, TYPE_PID)?, 0)?;
        let stats = attribute(thread, TYPE_STATS)?;
        // Version 15 of the record has its fields elsewhere, and would give a wrong name.
        if field(stats, PID)? != tid {
            return None;
        }
        self.stats_offset = Some(stats.as_ptr().addr() - message.as_ptr().addr());
        let status = i32::from_ne_bytes(field(stats, EXIT_CODE)?);
        if status != 0 && self.record_count < MAX_RECORDS {
            let record = ExitRecord { name: ProcessName::new(stats.get(COMM..)?), status, read_at };
            self.records.entry(i32::from_ne_bytes(tid)).or_default().push_back(record);
            self.record_count += 1;
        }
        Some(())
    }

    /// Takes the oldest name of a thread with this id that ended with `status`.
    pub fn take(&mut self, tid: i32, status: i32) -> Option<ProcessName> {
        let records = self.records.get_mut(&tid)?;
        let record = records.remove(records.iter().position(|record| record.status == status)?)?;
        if records.is_empty() {
            self.records.remove(&tid);
        }
        self.record_count -= 1;
        Some(record.name)
    }

    /// Drops the records whose exit events never came.
    pub fn expire(&mut self, now: Moment) {
        self.records.retain(|_, records| {
            records.retain(|record| now - record.read_at < RECORD_LIFE);
            !records.is_empty()
        });
        self.record_count = self.records.values().map(VecDeque::len).sum();
    }

    pub fn clear(&mut self) {
        self.records.clear();
        self.record_count = 0;
    }

    /// Has the kernel drop clean exits, and those of the children of `muted_parents`.
    pub fn set_filter(&self, muted_parents: &[i32]) -> nix::Result<()> {
        let stats = self.stats_offset.unwrap_or(STATS);
        let program = BpfProgram::new()
            .when(stats + EXIT_CODE, &[0], FilterVerdict::Drop)
            .when(stats + PID, muted_parents, FilterVerdict::Keep)
            .when(stats + PARENT, muted_parents, FilterVerdict::Drop)
            .end(FilterVerdict::Keep);
        self.socket.set_filter(&program)
    }

    /// If this fails, the kernel drops the subscription when it next finds the socket closed.
    pub fn unsubscribe(&self) {
        self.socket.request(self.family, &command(CMD_GET, ATTR_DEREGISTER, &self.cpus)).ok();
    }
}

impl AsFd for Taskstats {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

fn family(socket: &Socket) -> nix::Result<u16> {
    let (get, name) = (libc::CTRL_CMD_GETFAMILY as u8, libc::CTRL_ATTR_FAMILY_NAME as u16);
    socket.request(libc::GENL_ID_CTRL as u16, &command(get, name, b"TASKSTATS\0"))?;
    let mut batch = MessageBatch::new();
    answer(socket, &mut batch)?;
    let id = |message: &[u8]| {
        field(attribute(message.get(BODY..)?, libc::CTRL_ATTR_FAMILY_ID as u16)?, 0)
    };
    batch.messages().find_map(id).map(u16::from_ne_bytes).ok_or(Errno::EPROTO)
}

/// Reads the answer to a request, and fails if it is a refusal.
fn answer(socket: &Socket, batch: &mut MessageBatch) -> nix::Result<()> {
    socket.receive(batch)?;
    let refusal = |message| {
        let is_error = u16::from_ne_bytes(field(message, 4)?) == libc::NLMSG_ERROR as u16;
        field(message, HEADER).map(i32::from_ne_bytes).filter(|_| is_error)
    };
    batch.messages().find_map(refusal).map_or(Ok(()), |code| Err(Errno::from_raw(-code)))
}

/// A generic netlink command with one attribute.
fn command(command: u8, attribute: u16, value: &[u8]) -> Vec<u8> {
    let mut bytes = vec![command, 1, 0, 0];
    bytes.extend([4 + value.len() as u16, attribute].map(u16::to_ne_bytes).concat());
    bytes.extend(value);
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

/// As much of an attribute's value as was read.
fn attribute(mut attributes: &[u8], wanted: u16) -> Option<&[u8]> {
    loop {
        let length = usize::from(u16::from_ne_bytes(field(attributes, 0)?)).max(4);
        if u16::from_ne_bytes(field(attributes, 2)?) & libc::NLA_TYPE_MASK as u16 == wanted {
            return attributes.get(4..length.min(attributes.len()));
        }
        attributes = attributes.get(length.next_multiple_of(4)..)?;
    }
}
