//! The entry point. Rust's own would ignore SIGPIPE and open `/dev/null` on closed standard
//! descriptors without recording how it found them, and a job must get both as our caller left them.

#![no_main]
#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr, OsString, c_char, c_int};
use std::os::unix::ffi::OsStrExt;

// SAFETY: with `no_main`, nothing else defines this symbol.
#[unsafe(no_mangle)]
extern "C" fn main(argc: c_int, argv: *const *const c_char) -> c_int {
    let argument = |index| {
        // SAFETY: the C runtime passes `argc` strings, which last as long as the process.
        let argument = unsafe { CStr::from_ptr(*argv.offset(index)) };
        OsStr::from_bytes(argument.to_bytes()).to_owned()
    };
    let arguments: Vec<OsString> = (0..argc as isize).map(argument).collect();
    // Unlike a return, this flushes standard output.
    std::process::exit(jobpen::main(&arguments).into())
}
