//! Transient scopes from systemd.

mod connection;
mod manager;
mod message;
mod request;
#[cfg(test)]
mod tests;

pub use manager::{Bus, Manager, ScopeError};
pub use request::{SLICE, ScopeRequest};
