//! Which jobs start, and which are suspended, stopped, held or run again. Pure: no clock, no I/O.
//!
//! A [`JobQueue`] has every unfinished job. It gives those that may start to its [`Scheduler`],
//! which applies a `Policy`. The agent and `policy simulate` drive the same ones.
//!
//! # Driving a queue
//!
//! Tell it what happened. Each of these is cheap.
//!
//! | what happened | call |
//! |---|---|
//! | jobs are submitted | make each `JobAd`, and let [`JobQueue::check`] refuse; once stored, [`JobQueue::enqueue`] |
//! | a queued job is read back after a restart | make a `JobAd`; [`JobQueue::enqueue`] |
//! | a running job is found after a restart | make a `JobAd`; [`JobQueue::adopt`], all before the first `enqueue` and `decide`, as are a stored drain and overrides |
//! | the users' recent use is read back | [`Scheduler::restore_use`], before any `adopt`; store the machine's `recent_use` when a job has ended |
//! | a job that kept a first place is read back | [`JobQueue::enqueue_first`], before any `enqueue`; store [`Scheduler::kept_first`] when it changes |
//! | a job is started | [`Scheduler::briefing`] has what to tell it |
//! | a started job changes | [`Scheduler::update`] with `Status::of`; it gets no order before the first |
//! | an attempt ends, or a queued job is withdrawn | [`JobQueue::conclude`]; if the job has finished, [`JobQueue::stored`] once that is durable |
//! | a start fails by a fault of the node | [`JobQueue::put_back`]; at [`Scheduler::paused_until`], [`Scheduler::end_pause`] |
//! | `hold`, `release`, `requeue` | [`JobQueue::order`] |
//! | `node set`, `node unset` | [`Scheduler::set`], [`Scheduler::unset`]; store the machine's `overrides` |
//! | `drain`, `drain --cancel` | [`Scheduler::drain`] |
//! | a resource is detected | [`Scheduler::set_inventory`] |
//! | the survey of the GPUs is old, or fresh again | [`Scheduler::set_gpus_stale`]; survey them if [`Scheduler::awaits_survey`] |
//! | reload | `Policy::compile`, [`Scheduler::reload`] |
//! | the probes are about to run, at the start or after a reload | [`Scheduler::expect_probes`]; for each run, [`Scheduler::take_probe_result`] |
//! | shutdown | [`Scheduler::close`]; the caller stops the jobs itself |
//!
//! After any of them, and when [`JobQueue::next_poll`] or [`JobQueue::next_wake`] comes:
//!
//! ```text
//! if queue.next_poll().is_some_and(|at| at <= now.moment) {
//!     queue.poll(sense(queue.scheduler().needs()), now);
//! }
//! for decision in queue.decide(now) { carry it out }
//! if queue.has_work(now) { serve clients, then come back }
//! ```
//!
//! `next_poll` is `None` while the passing of time can change nothing. When a job then arrives it
//! is overdue at once, so that no decision rests on old readings. The ends of retirement
//! and of grace are not here: they are timers of each job's life cycle.
//!
//! `policy::check` gives the findings to log when a configuration is loaded.
//!
//! On demand: [`JobQueue::why_waiting`], [`Scheduler::place`], and [`Scheduler::machine`] for the
//! node's attributes and what is free.
//!
//! # Its parts
//!
//! | part | owns |
//! |---|---|
//! | `deferred` | the queued jobs that the scheduler does not have: `holds`, `dependencies`, `batch_limits` or a back-off keep them |
//! | `retries` | what follows an attempt |
//! | `periodic` | when each job's `own_rules` are evaluated |
//! | `machine` | the rules in force, the readings, the `probe_results`, with `occupancy` the slots and free resources, with `pools` the declared resources and who holds which device, and with `recent_use` what each user has |
//! | `waiting` | the jobs that have not started; `order` and `user_queue` sort them, `first_places` has those that go first, `walk` decides which comes next, and `places` numbers the `counted` ones |
//! | `admission` | which of them start, in a `pass`; `slot_match`, `claims`, `promises`, `gap`, `preemption` and `node_fault` serve it |
//! | `running` | the jobs that have started, and which are due for `retirement` and `suspension` to review |
//! | `polling` | what must be sensed, and when |

mod admission;
mod back_off;
mod batch_limits;
mod briefing;
mod cap_reasons;
mod claims;
mod counted;
mod counts;
mod decision;
mod deferred;
mod dependencies;
#[cfg(test)]
mod device_properties;
mod device_set;
mod evaluator;
mod first_places;
#[cfg(test)]
mod fixtures;
mod flapping;
mod gap;
mod holds;
mod job_queue;
mod machine;
mod node_fault;
mod obstacle;
mod occupancy;
mod order;
mod overrides;
mod own_rules;
mod pass;
mod pass_result;
mod periodic;
mod places;
mod polling;
mod pool;
mod pools;
mod preemption;
mod probe_results;
mod progress;
mod promises;
#[cfg(test)]
mod properties;
mod rank;
mod recent_use;
mod requirements;
mod reservations;
mod resource_report;
mod retirement;
mod retries;
mod review;
mod running;
mod running_job;
mod scheduler;
mod shortage;
pub mod simulate;
mod slot_match;
mod submission;
mod suspension;
mod turns;
mod user_queue;
mod waiting;
mod walk;

pub use briefing::Briefing;
pub use decision::{Decision, JobChange, Sequel};
pub use dependencies::{Failure, Prerequisite};
pub use holds::{JobOrder, Requester};
pub use job_queue::JobQueue;
pub use probe_results::{ProbeResult, ProbeState, ProbeStatus};
pub use resource_report::{DeviceReport, ResourceReport};
pub use running_job::Adopted;
pub use scheduler::Scheduler;
pub use shortage::explain_undeclared;
pub use submission::largest_request;
