//! The program's entry point. Rust's own reads `/proc/self/maps` at every start, and forgets two
//! things that a job must get as our caller left them: SIGPIPE, and closed standard descriptors.

use std::ffi::{CStr, OsStr, OsString, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;

use super::{descriptors, signals};

// SAFETY: `main.rs` defines no `main`, and test harnesses, which do, get another name.
#[cfg_attr(not(any(test, fuzzing)), unsafe(no_mangle))]
#[cfg_attr(any(test, fuzzing), expect(dead_code))]
extern "C" fn main(count: c_int, words: *const *const c_char) -> c_int {
    signals::ignore_sigpipe();
    if descriptors::fill_closed().is_err() {
        return 125;
    }
    let word = |index| {
        // SAFETY: the C runtime passes `count` strings, which last as long as the process.
        let word = unsafe { CStr::from_ptr(*words.offset(index)) };
        OsStr::from_bytes(word.to_bytes()).to_owned()
    };
    let words: Vec<OsString> = (0..count as isize).map(word).collect();
    let status = crate::cli::main(&words);
    // An `ExitCode` can only be compared. Unlike a return, `exit` flushes standard output.
    let number = (0..=u8::MAX).find(|number| ExitCode::from(*number) == status);
    std::process::exit(number.map_or(1, i32::from))
}
