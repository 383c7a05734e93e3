use crate::error::{Error, ErrorKind};

/// A value that was refused. The text names the cause and the cure.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

impl From<Invalid> for Error {
    fn from(invalid: Invalid) -> Self {
        Self::of(ErrorKind::Invalid, invalid)
    }
}
