//! Netlink sockets that talk to the kernel alone, and never block.

use std::mem::zeroed;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use nix::errno::Errno;
use nix::sys::socket::{self, MsgFlags, NetlinkAddr, sockopt};

/// The size of `struct nlmsghdr`.
pub const HEADER: usize = 16;

pub struct Socket(OwnedFd);

impl Socket {
    /// Opens a socket that also receives the multicast `groups`.
    pub fn open(protocol: i32, groups: u32) -> nix::Result<Self> {
        let kind = libc::SOCK_DGRAM | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
        // SAFETY: the call takes only numbers. nix has no name for the connector's protocol.
        let fd = Errno::result(unsafe { libc::socket(libc::AF_NETLINK, kind, protocol) })?;
        // SAFETY: the descriptor is new, so nothing else owns it.
        let fd = unsafe { OwnedFd::from_raw_fd(fd) };
        socket::bind(fd.as_raw_fd(), &NetlinkAddr::new(0, groups))?;
        Ok(Self(fd))
    }

    /// Asks for a queue of `bytes`, and returns what was granted. Only root may pass `rmem_max`.
    pub fn grow_queue(&self, bytes: usize) -> nix::Result<usize> {
        // The kernel doubles what it is asked for.
        socket::setsockopt(&self.0, sockopt::RcvBufForce, &(bytes / 2))
            .or_else(|_| socket::setsockopt(&self.0, sockopt::RcvBuf, &(bytes / 2)))?;
        socket::getsockopt(&self.0, sockopt::RcvBuf)
    }

    /// Sends one request. The kernel has queued its answer by the time this returns.
    pub fn request(&self, kind: u16, payload: &[u8]) -> nix::Result<()> {
        let mut message = Vec::with_capacity(HEADER + payload.len());
        message.extend(((HEADER + payload.len()) as u32).to_ne_bytes());
        message.extend(kind.to_ne_bytes());
        message.extend((libc::NLM_F_REQUEST as u16).to_ne_bytes());
        message.resize(HEADER, 0);
        message.extend(payload);
        socket::send(self.0.as_raw_fd(), &message, MsgFlags::empty()).map(drop)
    }

    /// Replaces the classic BPF program that decides which messages are queued.
    pub fn set_filter(&self, program: &[libc::sock_filter]) -> nix::Result<()> {
        let program = libc::sock_fprog {
            len: program.len().try_into().map_err(|_| Errno::E2BIG)?,
            filter: program.as_ptr().cast_mut(),
        };
        // SAFETY: `program` describes a live slice, which the kernel only copies.
        let result = unsafe {
            libc::setsockopt(
                self.0.as_raw_fd(),
                libc::SOL_SOCKET,
                libc::SO_ATTACH_FILTER,
                (&raw const program).cast(),
                size_of_val(&program) as libc::socklen_t,
            )
        };
        Errno::result(result).map(drop)
    }

    /// Fills `batch` with queued messages. `ENOBUFS` says that the queue has overflowed: what it
    /// still holds came before the loss.
    pub fn receive(&self, batch: &mut MessageBatch) -> nix::Result<()> {
        batch.count = 0;
        // SAFETY: these C structures hold only numbers and raw pointers, so zero is valid.
        let (mut headers, mut senders, mut vectors): (
            [libc::mmsghdr; MessageBatch::MESSAGES],
            [libc::sockaddr_nl; MessageBatch::MESSAGES],
            [libc::iovec; MessageBatch::MESSAGES],
        ) = unsafe { zeroed() };
        let parts = headers.iter_mut().zip(&mut senders).zip(&mut vectors).zip(&mut batch.slots);
        for (((header, sender), vector), slot) in parts {
            *vector = libc::iovec { iov_base: slot.as_mut_ptr().cast(), iov_len: slot.len() };
            header.msg_hdr.msg_name = std::ptr::from_mut(sender).cast();
            header.msg_hdr.msg_namelen = size_of::<libc::sockaddr_nl>() as libc::socklen_t;
            header.msg_hdr.msg_iov = vector;
            header.msg_hdr.msg_iovlen = 1;
        }
        // SAFETY: each header points to an address and a buffer of the stated sizes, and all of
        // them outlive the call.
        let count = unsafe {
            let (fd, most) = (self.0.as_raw_fd(), MessageBatch::MESSAGES as _);
            libc::recvmmsg(fd, headers.as_mut_ptr(), most, 0, std::ptr::null_mut())
        };
        batch.count = match Errno::result(count) {
            Err(Errno::EAGAIN) => 0,
            count => count? as usize,
        };
        for ((length, header), sender) in batch.lengths.iter_mut().zip(&headers).zip(&senders) {
            let from_kernel = sender.nl_pid == 0;
            *length =
                if from_kernel { MessageBatch::BYTES.min(header.msg_len as usize) } else { 0 };
        }
        Ok(())
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Space for the messages of one read. Only the start of a long message is kept.
pub struct MessageBatch {
    slots: [[u8; Self::BYTES]; Self::MESSAGES],
    lengths: [usize; Self::MESSAGES],
    count: usize,
}

impl MessageBatch {
    /// A batch lives on the stack, so a larger one costs every `jobpen run` more page faults.
    pub const MESSAGES: usize = 8;
    const BYTES: usize = 192;

    pub fn new() -> Self {
        Self { slots: [[0; _]; _], lengths: [0; _], count: 0 }
    }

    /// Whether the read found nothing at all. A batch that is not full does not prove the queue
    /// empty: the kernel also stops early when it has an error to give at the next read.
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The messages that the kernel sent, each with its header.
    pub fn messages(&self) -> impl Iterator<Item = &[u8]> {
        let messages = self.slots.iter().zip(self.lengths).map(|(slot, length)| &slot[..length]);
        messages.take(self.count).filter(|message| !message.is_empty())
    }
}

/// The `N` bytes at `offset`, if the message is that long.
pub fn field<const N: usize>(message: &[u8], offset: usize) -> Option<[u8; N]> {
    message.get(offset..)?.first_chunk().copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_from_another_process_is_left_out() {
        let open = || Socket::open(libc::NETLINK_USERSOCK, 0).unwrap();
        let (listener, sender) = (open(), open());
        let address: NetlinkAddr = socket::getsockname(listener.0.as_raw_fd()).unwrap();
        socket::sendto(sender.0.as_raw_fd(), &[1; 76], &address, MsgFlags::empty()).unwrap();
        let mut batch = MessageBatch::new();
        listener.receive(&mut batch).unwrap();
        assert!(!batch.is_empty());
        assert_eq!(batch.messages().count(), 0);
    }
}
