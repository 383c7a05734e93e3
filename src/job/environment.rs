//! An environment, as a list of `NAME=value` entries.

use std::os::unix::ffi::OsStrExt;

use super::OsText;

fn entry(name: &[u8], value: &[u8]) -> OsText {
    [name, b"=", value].concat().into()
}

fn value_of<'a>(entry: &'a OsText, name: &str) -> Option<&'a [u8]> {
    entry.bytes().strip_prefix(name.as_bytes())?.strip_prefix(b"=")
}

pub fn current_environment() -> Vec<OsText> {
    std::env::vars_os().map(|(name, value)| entry(name.as_bytes(), value.as_bytes())).collect()
}

pub fn variable<'a>(environment: &'a [OsText], name: &str) -> Option<&'a [u8]> {
    environment.iter().find_map(|entry| value_of(entry, name))
}

/// `None` removes the variable.
pub fn set_variable(environment: &mut Vec<OsText>, name: &str, value: Option<&[u8]>) {
    environment.retain(|entry| value_of(entry, name).is_none());
    environment.extend(value.map(|value| entry(name.as_bytes(), value)));
}
