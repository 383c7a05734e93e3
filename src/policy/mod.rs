//! Which jobs start, and which are suspended, continued or stopped. Pure: no clock, no I/O.
//!
//! A [`Policy`] is compiled from a configuration, and a [`Scheduler`] applies it. The agent and
//! `policy simulate` drive the same one.
//!
//! # Driving a scheduler
//!
//! Tell it what happened. Each of these is cheap, and decides nothing by itself.
//!
//! | what happened | call |
//! |---|---|
//! | jobs are submitted | [`Job::new`] and [`Scheduler::check`] refuse; once stored, [`Scheduler::enqueue`] |
//! | a pending job is read back after a restart | [`Job::new`], [`Scheduler::enqueue`] |
//! | a running job is found after a restart | [`Job::new`], [`Scheduler::adopt`], all before the first `decide`, as are a stored drain and overrides |
//! | a started job changes | [`Scheduler::update`] with [`Status::of`]; it gets no order before the first |
//! | a job finishes, fails to start or is withdrawn | [`Scheduler::remove`], or [`Scheduler::requeue`] |
//! | `node set`, `node unset` | [`Scheduler::set`], [`Scheduler::unset`]; store [`Scheduler::overrides`] |
//! | `drain`, `drain --cancel` | [`Scheduler::drain`] |
//! | reload | [`Policy::compile`], [`Scheduler::reload`] |
//! | shutdown | [`Scheduler::close`]; the driver stops the jobs itself |
//!
//! After any of them, and when [`Scheduler::next_poll`] comes:
//!
//! ```text
//! if scheduler.next_poll().is_some_and(|at| at <= now.moment) {
//!     scheduler.poll(sense(scheduler.needs()), now);
//! }
//! for decision in scheduler.decide(now) { carry it out }
//! if scheduler.has_work() { serve clients, then come back }
//! ```
//!
//! `next_poll` is `None` while the passing of time can change nothing, and is overdue when work
//! arrives after such a spell, so that no decision rests on old readings. The ends of retirement
//! and of grace are not here: they are timers of each job's life cycle.
//!
//! [`check`] gives the findings to log when a configuration is loaded.
//!
//! On demand: [`Scheduler::why_waiting`], [`Scheduler::machine_attributes`], [`Scheduler::room`].

mod attributes;
mod check;
mod explain;
mod facts;
mod job;
mod rules;
mod scheduler;
mod settings;
mod simulate;
mod view;

pub use attributes::Needs;
pub use check::{Finding, Severity, check};
pub use explain::{Explainer, Part, brief};
pub use facts::{JobReadings, Now, Readings, Room, Status};
pub use job::{Job, parse_attribute};
pub use rules::{Knob, Policy, Rule, Rulebook, knob_names};
pub use scheduler::{Adopted, Decision, Scheduler};
pub use settings::Settings;
pub use simulate::{Line, Scenario, assignment, simulate};
