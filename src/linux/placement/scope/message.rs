//! A D-Bus message that was received.
//!
//! zbus decodes the values. Its `Message` is not used for this: making one from bytes is `unsafe`,
//! and it rejects the well-known name that systemd gives as the sender on its private socket.

use std::io;

use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt};
use zbus::message::{EndianSig, PrimaryHeader};
use zbus::zvariant::serialized::{Context, Data};
use zbus::zvariant::{self, Signature, Type, Value};

/// The start of a header, which gives the lengths of its fields and of the body.
const FIXED_BYTES: usize = 16;
/// The limit in the D-Bus specification.
const MAX_BYTES: u64 = 128 << 20;

// The codes of the header's fields.
const MEMBER: u8 = 3;
const ERROR_NAME: u8 = 4;
const REPLY_SERIAL: u8 = 5;
const SIGNATURE: u8 = 8;

pub struct IncomingMessage {
    /// The name of the signal or method.
    pub member: Option<String>,
    /// Only an error has one.
    pub error_name: Option<String>,
    /// The serial number of the call that it answers.
    pub reply_serial: Option<u32>,
    signature: Signature,
    body: Data<'static, 'static>,
}

fn context(first_byte: u8) -> zbus::Result<Context> {
    Ok(Context::new_dbus(EndianSig::try_from(first_byte)?.into(), 0))
}

impl IncomingMessage {
    /// The outer error is the stream's, and the inner one says that the message is malformed.
    pub async fn read(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<zbus::Result<Self>> {
        let mut fixed = [0; FIXED_BYTES];
        stream.read_exact(&mut fixed).await?;
        let (header_bytes, body_bytes) = match lengths(&fixed) {
            Ok(lengths) => lengths,
            Err(error) => return Ok(Err(error)),
        };
        let (mut header, mut body) = (fixed.to_vec(), vec![0; body_bytes]);
        header.resize(header_bytes, 0);
        stream.read_exact(&mut header[FIXED_BYTES..]).await?;
        stream.read_exact(&mut body).await?;
        Ok(context(fixed[0]).and_then(|context| Self::decode(&header, Data::new(body, context))))
    }

    fn decode(header: &[u8], body: Data<'static, 'static>) -> zbus::Result<Self> {
        let header = Data::new(header, body.context());
        let ((_, fields), _): ((PrimaryHeader, Vec<(u8, Value)>), _) = header.deserialize()?;
        let signature = Signature::Unit;
        let mut message =
            Self { member: None, error_name: None, reply_serial: None, signature, body };
        for field in fields {
            match field {
                (MEMBER, Value::Str(name)) => message.member = Some(name.into()),
                (ERROR_NAME, Value::Str(name)) => message.error_name = Some(name.into()),
                (REPLY_SERIAL, Value::U32(serial)) => message.reply_serial = Some(serial),
                (SIGNATURE, Value::Signature(signature)) => message.signature = signature,
                _ => {}
            }
        }
        Ok(message)
    }

    pub fn body<T: DeserializeOwned + Type>(&self) -> zbus::Result<T> {
        if self.signature != *T::SIGNATURE {
            let expected = T::SIGNATURE.to_string();
            return Err(zvariant::Error::SignatureMismatch(self.signature.clone(), expected).into());
        }
        Ok(self.body.deserialize()?.0)
    }
}

/// The bytes of the whole header with its padding, and those of the body.
fn lengths(fixed: &[u8; FIXED_BYTES]) -> zbus::Result<(usize, usize)> {
    let fixed = Data::new(&fixed[..], context(fixed[0])?);
    let ((primary, fields), _): ((PrimaryHeader, u32), _) = fixed.deserialize()?;
    let header = (FIXED_BYTES as u64 + u64::from(fields)).next_multiple_of(8);
    let body = u64::from(primary.body_len());
    match header + body {
        ..=MAX_BYTES => Ok((header as usize, body as usize)),
        _ => Err(zbus::Error::ExcessData),
    }
}

#[cfg(test)]
mod tests {
    use zbus::Message;
    use zbus::zvariant::Endian;

    use super::*;

    fn signal(endian: Endian) -> Vec<u8> {
        let signal = Message::signal("/a", "a.b", "Changed").unwrap().endian(endian);
        signal.build(&(7u32, "text")).unwrap().data().to_vec()
    }

    #[tokio::test]
    async fn messages_are_read_one_by_one_in_either_byte_order() {
        let bytes = [signal(Endian::Little), signal(Endian::Big)].concat();
        let mut stream = &bytes[..];
        for _ in 0..2 {
            let message = IncomingMessage::read(&mut stream).await.unwrap().unwrap();
            assert_eq!(message.member.as_deref(), Some("Changed"));
            assert_eq!(message.body::<(u32, String)>().unwrap(), (7, "text".into()));
            assert!(message.body::<u32>().is_err());
        }
        assert!(stream.is_empty());
    }

    #[tokio::test]
    async fn a_message_that_is_cut_or_damaged_causes_no_panic() {
        let whole = signal(Endian::Little);
        for at in 0..whole.len() {
            let cut = IncomingMessage::read(&mut &whole[..at]).await.err().unwrap();
            assert_eq!(cut.kind(), io::ErrorKind::UnexpectedEof);
            for byte in [0, 1, b'v', 0xff] {
                let mut damaged = whole.clone();
                damaged[at] = byte;
                if let Ok(Ok(message)) = IncomingMessage::read(&mut &damaged[..]).await {
                    drop(message.body::<(u32, String)>());
                }
            }
        }
    }
}
