//! System calls that no safe crate offers. This is the only place for `unsafe`.

pub mod descriptors;
mod entry;
pub mod netlink;
pub mod process;
pub mod shortcut;
pub mod signals;

/// SQLite's full-text search, which we never use, calls this. Left to the C library, it would make
/// every `jobpen run` load libm.
// SAFETY: this is the C function of that name, with its signature and its meaning.
#[cfg(target_env = "gnu")]
#[unsafe(no_mangle)]
extern "C" fn log(number: f64) -> f64 {
    libm::log(number)
}
