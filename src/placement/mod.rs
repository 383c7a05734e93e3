//! Where a job's cgroup goes.

pub mod scope;
