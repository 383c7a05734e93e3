//! An error that a person will read: one sentence with the cause and, if possible, the cure. Code
//! that must tell errors apart asks for the [`ErrorKind`], and never reads the sentence.

use std::fmt::Display;
use std::io;

use nix::errno::Errno;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorKind {
    /// A user or a file gave a value that is not allowed.
    Invalid,
    /// A system call failed.
    Os(Errno),
    /// A stored file, or a row of one, cannot be read as its format.
    Damaged,
    /// It was stored by a later release, and must be left as it is.
    FromNewerRelease,
    /// Another process did not answer in time.
    TimedOut,
    /// The agent closed the connection before it answered.
    Disconnected,
    Other,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub fn new(message: impl Display) -> Self {
        Self::of(ErrorKind::Other, message)
    }

    pub fn of(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub fn errno(&self) -> Option<Errno> {
        match self.kind() {
            ErrorKind::Os(errno) => Some(errno),
            _ => None,
        }
    }

    /// Keeps the kind of `cause`, and drops `(os error 2)` or `ENOENT: `, which only repeat the
    /// words beside them.
    fn caused_by(cause: &(dyn std::error::Error + 'static)) -> Self {
        if let Some(ours) = cause.downcast_ref::<Self>() {
            return ours.clone();
        }
        if let Some(errno) = cause.downcast_ref::<Errno>() {
            return Self::of(ErrorKind::Os(*errno), errno.desc());
        }
        let text = cause.to_string();
        match cause.downcast_ref::<io::Error>().and_then(io::Error::raw_os_error) {
            Some(number) => {
                let words = text.trim_end_matches(&format!(" (os error {number})"));
                Self::of(ErrorKind::Os(Errno::from_raw(number)), words)
            }
            None => match cause.source().map(Self::caused_by) {
                Some(source) => Self::of(source.kind, text),
                None => Self::new(text),
            },
        }
    }
}

/// Returns an [`Error`] with a formatted message, and a kind if one comes first:
/// `fail!(kind: ErrorKind::Invalid, "...")`.
macro_rules! fail {
    (kind: $kind:expr, $($format:tt)+) => {
        return Err($crate::error::Error::of($kind, format!($($format)+)))
    };
    ($($format:tt)+) => {
        return Err($crate::error::Error::new(format!($($format)+)))
    };
}
pub(crate) use fail;

pub trait Context<T> {
    /// Says what could not be done, in front of the cause. The cause's kind is kept.
    fn context<D: Display>(self, what: impl FnOnce() -> D) -> Result<T>;
}

impl<T, E: std::error::Error + 'static> Context<T> for Result<T, E> {
    fn context<D: Display>(self, what: impl FnOnce() -> D) -> Result<T> {
        self.map_err(|cause| {
            let Error { kind, message } = Error::caused_by(&cause);
            Error::of(kind, format_args!("{}: {message}", what()))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_errno_outlasts_any_number_of_contexts() {
        let error = std::fs::read("/no/such/file").context(|| "inner").context(|| "outer");
        let error = error.unwrap_err();
        assert_eq!(error.to_string(), "outer: inner: No such file or directory");
        assert_eq!(error.errno(), Some(Errno::ENOENT));

        let error = Err::<(), _>(Errno::EBUSY).context(|| "cannot").unwrap_err();
        assert_eq!(error.to_string(), "cannot: Device or resource busy");
        assert_eq!(error.kind(), ErrorKind::Os(Errno::EBUSY));
    }

    #[test]
    fn text_that_looks_like_an_errno_is_left_alone() {
        let cause = Error::of(ErrorKind::Invalid, "EXECUTE: bad (os error 2)");
        let error = Err::<(), _>(cause).context(|| "line 3").unwrap_err();
        assert_eq!(error.to_string(), "line 3: EXECUTE: bad (os error 2)");
        assert_eq!((error.kind(), error.errno()), (ErrorKind::Invalid, None));
    }
}
