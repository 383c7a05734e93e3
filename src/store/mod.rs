//! What jobpen keeps on disk. Every later release must be able to open it.

pub mod history;
pub mod spool;
mod unknown;

pub use unknown::UnknownFields;
