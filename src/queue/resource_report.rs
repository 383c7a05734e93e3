//! What `jobpen node` says of each declared resource.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::machine::Machine;
use super::pool::Pool;
use crate::htcondor::classad::{Expr, Value, eval_alone};
use crate::job::{Device, DeviceId, JobId, OsText};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ResourceReport {
    /// Of what is online. A device counts once for each job that may share it.
    pub total: u64,
    pub free: u64,
    /// False until the first inventory has come.
    pub known: bool,
    pub devices: Vec<DeviceReport>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DeviceReport {
    pub id: DeviceId,
    pub online: bool,
    pub jobs: Vec<JobId>,
    /// These hold a device that may be this one under another name, so it is not given out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kept_back_for: Vec<JobId>,
    pub max_jobs: u32,
    pub nodes: Vec<OsText>,
    pub properties: BTreeMap<String, serde_json::Value>,
}

impl DeviceReport {
    fn new(device: &Device, online: bool, jobs: &[JobId]) -> Self {
        let value = |text: &str| text.parse::<Expr>().map_or(Value::Error, |it| eval_alone(&it, 0));
        let properties = device.properties.iter();
        Self {
            id: device.id.clone(),
            online,
            jobs: jobs.into(),
            kept_back_for: Vec::new(),
            max_jobs: device.max_jobs,
            nodes: device.nodes.clone(),
            properties: properties
                .map(|(name, it)| (name.into(), value(it).to_json()["value"].take()))
                .collect(),
        }
    }
}

impl ResourceReport {
    /// One for each declared resource, by name.
    pub fn all(machine: &Machine) -> BTreeMap<String, Self> {
        let named = |pool: &Pool| (pool.name().as_str().into(), Self::new(pool, machine));
        machine.pools().iter().map(named).collect()
    }

    fn new(pool: &Pool, machine: &Machine) -> Self {
        let listed = pool.devices().iter().enumerate().map(|(index, device)| {
            let withheld = pool.withheld().iter().filter(|it| it.devices.contains(index));
            let mut report = DeviceReport::new(device, !device.is_offline, pool.holders(index));
            report.kept_back_for = withheld.map(|it| it.job).collect();
            report.kept_back_for.dedup();
            report
        });
        let mut unlisted = BTreeMap::new();
        for (job, device) in pool.unlisted() {
            let report =
                unlisted.entry(&device.id).or_insert_with(|| DeviceReport::new(device, false, &[]));
            report.jobs.push(*job);
        }
        Self {
            total: pool.total().count() as u64,
            free: machine.occupancy().free().amount(pool.name()).count() as u64,
            known: pool.has_inventory(),
            devices: listed.chain(unlisted.into_values()).collect(),
        }
    }
}
