//! Every fork, exec and exit on the machine, as the kernel reports them. Nothing here blocks.
//!
//! The process-events connector gives the events in order. Taskstats, which needs privilege, adds
//! the name of each thread that ends badly.

mod bpf;
mod clock;
mod connector;
mod event;
mod filter;
mod name;
mod subscription;
mod taskstats;

pub use clock::EventClock;
pub use event::{Change, ProcessEvent, ThreadIds};
pub use filter::EventFilter;
pub use name::ProcessName;
pub use subscription::{EventBatch, Subscription};
