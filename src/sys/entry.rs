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
    // An `ExitCode` can only be compared.
    let number = (0..=u8::MAX).find(|number| ExitCode::from(*number) == status);
    let number = number.map_or(1, i32::from);
    if words.get(1).is_some_and(|command| command == "run") {
        // SAFETY: `_exit` may be called at any time. `run` prints only whole lines, so it has
        // nothing to flush, and is spared the page faults of the C library's last chores.
        unsafe { libc::_exit(number) }
    }
    // Unlike a return, this flushes standard output.
    std::process::exit(number)
}
