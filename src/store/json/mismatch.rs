//! Why JSON does not fit a type.

use std::fmt::{self, Display};

use serde::de::{self, Expected, Unexpected};

use crate::error::{Error, ErrorKind};
use crate::job::plain;

/// Serde calls a constructor of its own for each way in which a shape can be wrong. Any other
/// refusal is of a value that a newer release may well allow.
#[derive(Debug)]
pub struct Mismatch {
    kind: ErrorKind,
    detail: String,
    /// The innermost field that holds the value.
    path: Option<String>,
}

impl Mismatch {
    fn wrong_shape(detail: impl Display) -> Self {
        Self { kind: ErrorKind::Damaged, detail: detail.to_string(), path: None }
    }

    pub fn within(mut self, path: impl FnOnce() -> String) -> Self {
        self.path.get_or_insert_with(path);
        self
    }
}

impl de::Error for Mismatch {
    fn custom<T: Display>(detail: T) -> Self {
        Self { kind: ErrorKind::FromNewerRelease, detail: detail.to_string(), path: None }
    }

    fn unknown_variant(variant: &str, _: &[&str]) -> Self {
        Self::custom(format_args!("'{variant}' is unknown to this one"))
    }

    fn invalid_type(found: Unexpected, expected: &dyn Expected) -> Self {
        Self::wrong_shape(format_args!("expected {expected}, found {found}"))
    }

    fn invalid_value(found: Unexpected, expected: &dyn Expected) -> Self {
        Self::invalid_type(found, expected)
    }

    fn invalid_length(length: usize, expected: &dyn Expected) -> Self {
        Self::wrong_shape(format_args!("expected {expected}, found {length} items"))
    }

    fn missing_field(field: &'static str) -> Self {
        Self::wrong_shape(format_args!("'{field}' is missing"))
    }

    fn duplicate_field(field: &'static str) -> Self {
        Self::wrong_shape(format_args!("'{field}' is given twice"))
    }
}

impl Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.path {
            Some(path) => write!(f, "{}: {}", plain(path), plain(&self.detail)),
            None => plain(&self.detail).fmt(f),
        }
    }
}

impl std::error::Error for Mismatch {}

impl From<Mismatch> for Error {
    fn from(mismatch: Mismatch) -> Self {
        match mismatch.kind {
            kind @ ErrorKind::FromNewerRelease => Self::of(
                kind,
                format_args!("it is from a newer jobpen; use that release ({mismatch})"),
            ),
            kind => Self::of(kind, mismatch),
        }
    }
}
