//! Putting the fence around a job, and dealing with what a stray has opened beyond it.

use nix::errno::Errno;
use nix::unistd::{Pid, geteuid};

use super::job_cgroup::JobCgroup;
use super::journal::Journal;
use crate::error::{Context, Error, ErrorKind, Result, fail};
use crate::job::{Device, EventKind, GPUS, Signal};
use crate::linux::device_nodes::{self, DeviceNumber};
use crate::linux::fence::{DeviceRange, Fence};
use crate::linux::procs;
use crate::linux::sys::process::PidFd;
use crate::store::spool::Header;

/// Denies the job the devices of others, and notes that in `header`. `for_gpus` is the part for
/// the cards that the agent has found itself. Paths are looked up here, where a wait holds up one
/// job, and at each start, as a node's numbers can change when its driver is loaded.
pub fn attach(for_gpus: Option<&Fence>, header: &mut Header, cgroup: &JobCgroup) -> Result<()> {
    if (for_gpus.is_none() && header.resources.is_empty()) || !geteuid().is_root() {
        return Ok(());
    }
    let mut fence = for_gpus.cloned().unwrap_or_default();
    for (resource, grant) in &header.resources.0 {
        for device in &grant.assigned {
            fence.open.extend(numbers(resource, device)?);
        }
        for device in &grant.others {
            fence.closed.extend(numbers(resource, device)?.into_iter().map(DeviceRange::from));
        }
    }
    if !fence.closed.is_empty() {
        let Some(cgroup) = cgroup.get() else { fail!("the job has no cgroup") };
        fence.attach(cgroup)?;
        header.fence = Some(fence);
    }
    for (resource, grant) in &mut header.resources.0 {
        let has_nodes = grant.assigned.iter().all(|device| !device.nodes.is_empty());
        let is_found = resource == GPUS && for_gpus.is_some_and(|it| !it.open.is_empty());
        grant.fenced = !grant.assigned.is_empty() && (has_nodes || is_found);
    }
    Ok(())
}

fn numbers(resource: &str, device: &Device) -> Result<Vec<DeviceNumber>> {
    let id = &device.id;
    // A device is often taken offline because it has gone.
    let is_excused = |number: &Result<_>| {
        let is_missing = |error: &Error| error.kind() == ErrorKind::Os(Errno::ENOENT);
        device.is_offline && number.as_ref().is_err_and(is_missing)
    };
    let numbers = device.nodes.iter().map(|node| DeviceNumber::of(node.path()));
    let numbers: Result<_> = numbers.filter(|number| !is_excused(number)).collect();
    numbers.context(|| format!("cannot fence {id} of {resource}")).map_err(|error| {
        error.with_cure(format!(
            "mend JOBPEN_DEVICES_{resource} or load the driver, or list {id} in \
             OFFLINE_MACHINE_RESOURCE_{resource} while its node is missing"
        ))
    })
}

/// Kills a stray that holds a device which the fence denies, as the kernel asks only at an open.
/// Call it after the move back, when the stray can open no other.
pub fn kill_if_holding_denied_device(
    fence: &Fence,
    pid: Pid,
    process: &PidFd,
    journal: &mut Journal,
) {
    let Some(device) = device_nodes::held_by(pid).find(|device| fence.denies(*device)) else {
        return;
    };
    let what = format!("{} has opened {device}, which the job was not given", procs::named(pid));
    match process.send(Signal::KILL).context(|| format!("{what}, and cannot be killed")) {
        Ok(()) => journal.report(EventKind::Warning, &format!("{what}, and was killed")),
        Err(error) => journal.warn(error),
    }
}
