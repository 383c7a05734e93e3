//! Transient scopes from systemd.

mod connection;
mod manager;
mod message;
mod request;
#[cfg(test)]
mod tests;

pub use manager::{Bus, Manager, ScopeError, start_scope_blocking};
pub use request::{SLICE, ScopeRequest};
