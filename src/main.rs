//! The entry point is in `sys/entry.rs`.

#![no_main]

use jobpen as _;
