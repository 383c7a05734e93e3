//! `jobpen run` and the job commands, on real cgroups and with no agent.

#[path = "../support/mod.rs"]
pub mod support;

mod sandbox;
