//! The kernel and systemd, with one module for each interface.

pub mod birth;
pub mod cgroup;
pub mod client_process;
pub mod clock;
pub mod copy;
pub mod descendants;
pub mod device_nodes;
pub mod dirs;
pub mod disk_use;
pub mod disks;
pub mod fence;
pub mod gpus;
pub mod kernel;
pub mod lock;
pub mod mounts;
pub mod placement;
pub mod process_events;
pub mod process_table;
pub mod procs;
pub mod readiness;
pub mod script;
pub mod search_path;
pub mod sensors;
pub mod socket_files;
pub mod stamp;
pub mod stopped;
#[allow(unsafe_code)]
pub mod sys;
pub mod terminal;
pub mod tree;
pub mod trust;
pub mod users;
