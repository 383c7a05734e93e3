//! One client: Varlink's framing, with a limit on every size and every wait.

use std::io::Write;
use std::ops::Range;
use std::os::fd::AsFd;
use std::rc::Rc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Interest};
use tokio::net::UnixStream;
use tokio::sync::SemaphorePermit;
use tokio::time::timeout;

use super::{Seat, Share};
use crate::agent::access::Caller;
use crate::agent::api::{Fault, INTERFACE, MAX_MESSAGE};
use crate::agent::{Agent, Answer, Denial, refuse};
use crate::job::{Moment, Span, plain};
use crate::linux::clock;
use crate::linux::sys::descriptors;

/// From a message's first byte to its last, and for a reply to be taken.
const PATIENCE: Span = Span::from_secs(10);
const LARGE_MESSAGE: usize = 64 << 10;

#[derive(Deserialize)]
pub struct Call<'a> {
    pub method: String,
    #[serde(borrow)]
    pub parameters: Option<&'a RawValue>,
    pub more: Option<bool>,
    oneway: Option<bool>,
}

/// Why a call has no ordinary reply.
pub enum Stop {
    /// An error's full name, and its parameters.
    Error(String, Value),
    HungUp,
}

impl From<Denial> for Stop {
    fn from(Denial(fault, message): Denial) -> Self {
        Self::Error(format!("{INTERFACE}.{fault:?}"), json!({"message": message}))
    }
}

fn frame(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = crate::store::spool::line(value);
    bytes.pop();
    bytes.push(0);
    bytes
}

/// The socket is new, so its buffer has room; and a client that has left needs no reason.
pub fn turn_away(stream: UnixStream, most: usize) {
    let message = format!(
        "you already have {most} connections to the agent (JOBPEN_MAX_CONNECTIONS_PER_USER); close some"
    );
    let reply =
        json!({"error": format!("{INTERFACE}.LimitExceeded"), "parameters": {"message": message}});
    drop(stream.into_std().and_then(|mut stream| stream.write_all(&frame(&reply))));
}

pub struct Connection {
    pub agent: Rc<Agent>,
    pub caller: Caller,
    pub share: Rc<Share>,
    /// From `Reserve`, for the next `Submit`, and until when.
    pub reserved: Option<(Range<u64>, Moment)>,
    stream: BufReader<UnixStream>,
    seat: Rc<Seat>,
    wants_reply: bool,
}

impl Connection {
    pub fn new(
        agent: Rc<Agent>,
        caller: Caller,
        stream: UnixStream,
        share: Rc<Share>,
        seat: Rc<Seat>,
    ) -> Self {
        Self {
            agent,
            caller,
            share,
            reserved: None,
            stream: BufReader::new(stream),
            seat,
            wants_reply: true,
        }
    }

    pub async fn serve(mut self) {
        let (seat, share) = (self.seat.clone(), self.share.clone());
        let last_word = loop {
            // A large message is in memory until it has been answered.
            let mut permit = None;
            self.wants_reply = true;
            seat.silent_since.set(Some(clock::now()));
            let message = tokio::select! {
                message = self.receive(&share, &mut permit) => message,
                () = seat.evicted.notified() => Err(Denial(Fault::LimitExceeded, "this connection was idle, and made way for another of yours".into())),
            };
            seat.silent_since.set(None);
            let message = match message {
                Ok(Some(message)) => message,
                Ok(None) => return,
                Err(denial) => break denial,
            };
            self.take_turn().await;
            let call: Call = match serde_json::from_slice(&message) {
                Ok(call) => call,
                Err(error) => {
                    break Denial(
                        Fault::BadMessage,
                        format!("that is not a Varlink call: {}", brief(error)),
                    );
                }
            };
            self.wants_reply = call.oneway != Some(true);
            if let Err(stop) = self.answer(&call).await
                && self.complain(stop).await.is_err()
            {
                return;
            }
        };
        drop(self.complain(last_word.into()).await);
    }

    /// Lets everyone else go first.
    pub async fn take_turn(&self) {
        let _turn = self.share.turn.lock().await;
        tokio::task::yield_now().await;
    }

    async fn receive<'a>(
        &mut self,
        share: &'a Share,
        permit: &mut Option<SemaphorePermit<'a>>,
    ) -> Answer<Option<Vec<u8>>> {
        if !matches!(self.stream.fill_buf().await, Ok([_, ..])) {
            return Ok(None);
        }
        match timeout(PATIENCE.duration(), self.receive_rest(share, permit)).await {
            Ok(message) => message.map(Some),
            Err(_) => refuse!(
                BadMessage,
                "the message was not complete after {PATIENCE}; end it with a NUL byte"
            ),
        }
    }

    async fn receive_rest<'a>(
        &mut self,
        share: &'a Share,
        permit: &mut Option<SemaphorePermit<'a>>,
    ) -> Answer<Vec<u8>> {
        let (mut message, mut first) = (Vec::new(), None);
        loop {
            let Ok(bytes @ [_, ..]) = self.stream.fill_buf().await else {
                refuse!(BadMessage, "the message was cut off; end it with a NUL byte")
            };
            let end = bytes.iter().position(|byte| *byte == 0);
            let part = &bytes[..end.unwrap_or(bytes.len())];
            first = first.or(part.trim_ascii_start().first().copied());
            message.extend(part);
            let taken = end.map_or(bytes.len(), |end| end + 1);
            self.stream.consume(taken);
            if message.len() as u64 > MAX_MESSAGE.0 {
                refuse!(LimitExceeded, "a message has at most {MAX_MESSAGE}");
            }
            if first.is_some_and(|first| first != b'{') {
                refuse!(
                    BadMessage,
                    "that is not a Varlink call, which is a JSON object and a NUL byte"
                );
            }
            if end.is_some() {
                return Ok(message);
            }
            if message.len() > LARGE_MESSAGE && permit.is_none() {
                *permit = share.large.acquire().await.ok();
            }
        }
    }

    async fn send(&mut self, reply: &impl Serialize) -> Result<(), Stop> {
        if !self.wants_reply {
            return Ok(());
        }
        match timeout(PATIENCE.duration(), self.stream.get_mut().write_all(&frame(reply))).await {
            Ok(Ok(())) => Ok(()),
            _ => Err(Stop::HungUp),
        }
    }

    async fn complain(&mut self, stop: Stop) -> Result<(), Stop> {
        let Stop::Error(error, parameters) = stop else { return Err(stop) };
        self.send(&json!({"error": error, "parameters": parameters})).await
    }

    pub async fn reply_with(
        &mut self,
        parameters: impl Serialize,
        continues: bool,
    ) -> Result<(), Stop> {
        #[derive(Serialize)]
        struct Reply<T> {
            parameters: T,
            #[serde(skip_serializing_if = "std::ops::Not::not")]
            continues: bool,
        }
        self.send(&Reply { parameters, continues }).await
    }

    /// Replies with one field.
    pub async fn reply(
        &mut self,
        field: &str,
        value: impl Serialize,
        continues: bool,
    ) -> Result<(), Stop> {
        self.reply_with(std::collections::BTreeMap::from([(field, value)]), continues).await
    }

    /// Awaits something that may take for ever, for as long as the client stays.
    pub async fn patiently<T>(&self, work: impl Future<Output = T>) -> Result<T, Stop> {
        // A client that has only closed its sending half still wants its answer. The socket is
        // watched through a copy, so that the readiness of its own registration stays true.
        let hang_up = async {
            let copy = descriptors::watch_copy(self.stream.get_ref().as_fd(), Interest::WRITABLE)?;
            loop {
                let mut guard = copy.writable().await?;
                if guard.ready().is_write_closed() {
                    return std::io::Result::Ok(());
                }
                guard.clear_ready();
            }
        };
        self.seat.is_patient.set(true);
        let result = tokio::select! {
            biased;
            done = work => Ok(done),
            _ = hang_up => Err(Stop::HungUp),
        };
        self.seat.is_patient.set(false);
        result
    }
}

/// A parser's complaint, which may quote the client at any length.
pub fn brief(error: impl ToString) -> String {
    plain(error.to_string().chars().take(400).collect::<String>()).to_string()
}
