//! A job's life cycle, as a pure state machine: `(state, input, now) -> (state, actions)`.
//!
//! The keeper drives it with the kernel, and tests and `policy simulate` with a virtual clock.
//! A driver carries out each [`Action`], answers those that ask for an [`Input`], and sends
//! [`Input::Tick`] at [`Lifecycle::deadline`].

mod copies;
mod inputs;
mod machine;
mod reasons;
mod rules;
mod staging;
mod staging_step;
#[cfg(test)]
mod staging_tests;
mod state;
mod task;
#[cfg(test)]
mod tests;
mod transitions;
mod verdict;

pub use inputs::{Action, Input, Order, Refusal};
pub use machine::Lifecycle;
pub use reasons::task_failure;
pub use rules::AttemptRules;
pub use task::{TaskEnd, TaskKind};
