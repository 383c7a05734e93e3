//! The manager against a scripted peer. `tests/system` runs it against systemd.

use nix::errno::Errno;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use zbus::Message;
use zbus::message::Builder;
use zbus::names::UniqueName;
use zbus::zvariant::{ObjectPath, OwnedValue};

use super::message::IncomingMessage;
use super::{Manager, ScopeError, ScopeRequest};
use crate::error::Error;

const READ_ONLY: &str = "org.freedesktop.DBus.Error.PropertyReadOnly";

type Properties = Vec<(String, OwnedValue)>;

/// The other end of a connection. Like systemd's private socket, it gives a well-known name as
/// the sender.
struct Peer {
    stream: BufReader<UnixStream>,
    /// The serial number of the last call.
    serial: u32,
}

impl Peer {
    async fn accept(listener: UnixListener) -> Self {
        let mut stream = BufReader::new(listener.accept().await.unwrap().0);
        for _auth_and_begin in 0..2 {
            stream.read_until(b'\n', &mut Vec::new()).await.unwrap();
        }
        stream.write_all(b"OK 0123\r\n").await.unwrap();
        Self { stream, serial: 0 }
    }

    async fn expect(&mut self, method: &str) -> IncomingMessage {
        let mut start = [0; 12];
        self.stream.read_exact(&mut start).await.unwrap();
        self.serial = u32::from_ne_bytes(*start.last_chunk().unwrap());
        let call = IncomingMessage::read(&mut (&start[..]).chain(&mut self.stream)).await;
        let call = call.unwrap().unwrap();
        assert_eq!(call.member.as_deref(), Some(method));
        call
    }

    /// Takes a request for a scope, and says whether it sets `OOMPolicy`.
    async fn expect_start(&mut self) -> bool {
        let (_, _, properties, _): (String, String, Properties, Vec<(String, Properties)>) =
            self.expect("StartTransientUnit").await.body().unwrap();
        properties.iter().any(|(name, _)| name == "OOMPolicy")
    }

    fn reply(&self, error: Option<&'static str>) -> Builder<'static> {
        let call = Message::method_call("/", "Any").unwrap();
        let call = call.serial(self.serial.try_into().unwrap()).build(&()).unwrap();
        let reply = match error {
            Some(name) => Message::error(&call.header(), name),
            None => Message::method_return(&call.header()),
        };
        let sender = UniqueName::from_static_str_unchecked("org.freedesktop.systemd1");
        reply.unwrap().sender(sender).unwrap()
    }

    async fn send(&mut self, message: zbus::Result<Message>) {
        self.stream.write_all(message.unwrap().data()).await.unwrap();
    }

    async fn refuse(&mut self, name: &'static str, text: &str) {
        self.send(self.reply(Some(name)).build(&text)).await;
    }

    /// Queues a job, and ends another job and then that one.
    async fn end_job(&mut self, result: &str) {
        let path = ObjectPath::from_static_str_unchecked;
        self.send(self.reply(None).build(&path("/job/2"))).await;
        for (job, result) in [("/job/1", "done"), ("/job/2", result)] {
            let signal = Message::signal("/", "org.freedesktop.systemd1.Manager", "JobRemoved");
            self.send(signal.unwrap().build(&(0u32, path(job), "a.scope", result))).await;
        }
    }
}

/// Asks for a scope, with `script` behind the socket named `private` or `bus`.
async fn start_scope(socket: &str, script: impl AsyncFnOnce(&mut Peer)) -> ScopeError {
    let directory = tempfile::tempdir().unwrap();
    let listener = UnixListener::bind(directory.path().join(socket)).unwrap();
    let manager = Manager::at(directory.path().join("private"), directory.path().join("bus"));
    let peer = async { script(&mut Peer::accept(listener).await).await };
    tokio::join!(manager.start_scope(ScopeRequest::named("jobpen-1")), peer).0.unwrap_err()
}

#[tokio::test]
async fn a_missing_manager_is_named_at_once() {
    let empty = tempfile::tempdir().unwrap();
    let manager = Manager::at(empty.path().join("private"), empty.path().join("bus"));
    let error = manager.start_scope(ScopeRequest::named("jobpen-1")).await.unwrap_err();
    let error = Error::from(error);
    assert_eq!(error.errno(), Some(Errno::ENOENT));
    let error = error.to_string();
    assert!(error.starts_with("cannot start jobpen-1.scope: cannot reach systemd at"), "{error}");
}

#[tokio::test]
async fn a_systemd_without_oom_policy_is_asked_again_without_it() {
    let error = start_scope("private", async |peer| {
        assert!(peer.expect_start().await);
        peer.refuse(READ_ONLY, "in any words").await;
        assert!(!peer.expect_start().await);
        peer.refuse(READ_ONLY, "still unknown").await;
    });
    let expected = "cannot start jobpen-1.scope: systemd refused: still unknown";
    assert_eq!(error.await.to_string(), expected);
}

#[tokio::test]
async fn the_name_of_an_error_decides_and_its_text_does_not() {
    let error = start_scope("private", async |peer| {
        peer.expect_start().await;
        peer.refuse("org.freedesktop.systemd1.UnitExists", "OOMPolicy").await;
    });
    assert_eq!(error.await, ScopeError::NameTaken("jobpen-1.scope".into()));
}

#[tokio::test]
async fn without_the_private_socket_the_bus_tells_how_our_own_job_ended() {
    let error = start_scope("bus", async |peer| {
        for method in ["Hello", "AddMatch"] {
            peer.expect(method).await;
            peer.send(peer.reply(None).build(&())).await;
        }
        peer.expect_start().await;
        peer.end_job("failed").await;
    });
    let error = error.await.to_string();
    assert!(error.contains("(result: failed)"), "{error}");
}
