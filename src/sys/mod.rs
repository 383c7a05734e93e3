//! System calls that no safe crate offers. This is the only place for `unsafe`.

pub mod descriptors;
pub mod netlink;
pub mod process;
pub mod signals;

/// Runs before Rust's runtime, which changes two things that a job must get as our caller left them.
#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_WHAT_WE_INHERITED: extern "C" fn() = {
    extern "C" fn note() {
        signals::note_sigpipe();
        descriptors::note_closed();
    }
    note
};
