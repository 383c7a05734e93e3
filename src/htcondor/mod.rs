//! HTCondor's languages and formats. The only I/O here is reading the files that they name, and
//! looking for a job's program.

pub mod classad;
pub mod config;
pub mod cron_output;
pub mod event_log;
pub mod submit;
