//! The error that ends up before a person: one sentence, with the cause and if possible the cure.

use std::fmt::Display;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub String);

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl From<crate::job::Invalid> for Error {
    fn from(invalid: crate::job::Invalid) -> Self {
        Self(invalid.0)
    }
}

/// Returns an [`Error`] with a formatted message.
macro_rules! fail {
    ($($format:tt)+) => {
        return Err($crate::error::Error(format!($($format)+)))
    };
}
pub(crate) use fail;

pub trait Context<T> {
    /// Says what could not be done, in front of the cause.
    fn context<D: Display>(self, what: impl FnOnce() -> D) -> Result<T>;
}

impl<T, E: Display> Context<T> for Result<T, E> {
    fn context<D: Display>(self, what: impl FnOnce() -> D) -> Result<T> {
        self.map_err(|cause| Error(format!("{}: {}", what(), without_number(&cause))))
    }
}

/// Drops `(os error 2)` and `ENOENT: `, which only repeat the words beside them.
fn without_number(cause: &impl Display) -> String {
    let text = cause.to_string();
    let is_errno = |word: &str| {
        word.starts_with('E') && word.bytes().all(|b| b.is_ascii_uppercase() || b.is_ascii_digit())
    };
    match (text.split_once(": "), text.rsplit_once(" (os error ")) {
        (Some((name, words)), _) if is_errno(name) => words.to_owned(),
        (_, Some((words, _))) => words.to_owned(),
        _ => text,
    }
}
