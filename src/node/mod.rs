//! Senses the machine.

mod host;

pub use host::host;
