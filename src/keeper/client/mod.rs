//! The one client of keepers.

pub mod kept;
pub mod link;
