//! System calls that no safe crate offers. This is the only place for `unsafe`.

pub mod netlink;
