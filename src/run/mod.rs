//! `jobpen run`: it forks a keeper for one job, and stands in for that job towards its caller.

mod files;
mod foreground;
mod shared;
mod signals;
mod start;

pub use files::Files;
pub use start::{Options, run};
