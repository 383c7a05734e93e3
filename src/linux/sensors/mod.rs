//! Senses the machine: its size, its load, and whether a person is using it.

mod census;
mod desktop;
mod host;
mod load;
mod terminals;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use nix::unistd::Pid;

use desktop::Desktop;
pub use host::host;
use load::{Load, LoadSensor};
use terminals::Terminals;

use crate::error::Result;
use crate::job::{JobId, Span, Usage};
use crate::linux::cgroup::{Cgroup, Pressure};
use crate::linux::clock;
use crate::policy::{JobReadings, Needs, Readings};

/// A job that has a keeper or a cgroup, so that what it does is not taken for someone else's.
#[derive(Debug, Clone)]
pub struct Tenant {
    pub id: JobId,
    /// Its directory in the cgroup2 mount.
    pub cgroup: Option<PathBuf>,
    pub keeper: Option<Pid>,
}

impl Tenant {
    /// `None` before the cgroup is known, and once it has been removed.
    fn open(&self) -> Option<Cgroup> {
        Cgroup::open(self.cgroup.as_ref()?).ok()
    }
}

/// Each sensor costs nothing until it is first asked.
pub struct Sensors {
    load: LoadSensor,
    remote: Terminals,
    consoles: Terminals,
    desktop: Desktop,
    /// Both count from boot.
    last_remote: Span,
    last_console: Span,
}

impl Sensors {
    pub fn new() -> Result<Self> {
        Ok(Self {
            load: LoadSensor::new()?,
            remote: Terminals::pseudo(),
            consoles: Terminals::consoles(),
            desktop: Desktop::new("/dev/input"),
            last_remote: Span::ZERO,
            last_console: Span::ZERO,
        })
    }

    /// Senses what a policy `needs`, and leaves the rest `None`. `tenants` are all the node's jobs.
    ///
    /// This reads `/proc` for every busy thread, so keep it off a loop that must answer promptly.
    pub fn sense(&mut self, needs: Needs, tenants: &[Tenant]) -> Result<Readings> {
        let mut readings = Readings::default();
        let load = needs.has(Needs::LOAD).then(|| self.load.sample(clock::since_boot(), tenants));
        let load = load.transpose()?;
        if let Some(Load { foreign, jobs }) = &load {
            let of_jobs = jobs.values().fold(0.0, |sum, load| sum + load);
            (readings.total_load, readings.jobs_load) = (Some(foreign + of_jobs), Some(of_jobs));
        }
        if needs.has(Needs::KEYBOARD) {
            self.sense_input(tenants, &mut readings)?;
        }
        if needs.has(Needs::PRESSURE) {
            let Pressure { cpu, memory, io } = Pressure::of_machine();
            [readings.cpu_pressure, readings.memory_pressure, readings.io_pressure] =
                [cpu, memory, io];
        }
        let needs_usage = needs.has(Needs::JOB_CPU) || needs.has(Needs::JOB_MEMORY);
        let of_job = |tenant: &Tenant| {
            let mut usage = Usage::default();
            if needs_usage {
                tenant.open()?.measure(&mut usage);
            }
            let load = load.as_ref().and_then(|load| load.jobs.get(&tenant.id).copied());
            let Usage { memory_bytes: memory, cpu_user_s, cpu_system_s, .. } = usage;
            Some((tenant.id, JobReadings { load, memory, cpu_user_s, cpu_system_s }))
        };
        if needs_usage || load.is_some() {
            readings.jobs = tenants.iter().filter_map(of_job).collect();
        }
        Ok(readings)
    }

    /// Until some input has been seen, the node has been idle since it booted.
    fn sense_input(&mut self, tenants: &[Tenant], readings: &mut Readings) -> Result<()> {
        let now = clock::since_boot();
        let moment = |ago: Option<Span>| ago.map_or(Span::ZERO, |ago| now - ago);
        self.last_console = self.last_console.max(moment(self.desktop.new_input()));
        self.last_console = self.last_console.max(moment(self.consoles.new_input(&[])?));
        self.last_remote = self.last_remote.max(moment(self.remote.new_input(tenants)?));
        readings.console_idle = Some(now - self.last_console);
        readings.keyboard_idle = Some(now - self.last_console.max(self.last_remote));
        Ok(())
    }

    /// What the sensors that have been asked cannot see, with the cure.
    pub fn blind_spots(&self) -> Vec<String> {
        let hidden = self.load.has_sampled() && !Path::new("/proc/1/stat").exists();
        let hidden = hidden.then(|| {
            "LoadAvg misses other users' processes, as /proc hides them; run the agent as root"
                .into()
        });
        self.desktop.blind_spot.clone().into_iter().chain(hidden).collect()
    }
}

fn time_since(moment: SystemTime) -> Span {
    Span::clamped(moment.elapsed().unwrap_or_default().as_secs_f64())
}
