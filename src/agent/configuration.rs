//! Reads the agent's configuration, at its start and at each reload.

use std::path::Path;

use crate::error::Result;
use crate::htcondor::config::Config;
use crate::job::plain;
use crate::linux::mounts::flaw_of_mount_point;
use crate::linux::sensors;
use crate::policy::{self, Policy};

/// Gives with it what `policy check` finds.
pub fn load_policy(named: Option<&Path>) -> Result<(Policy, Vec<String>)> {
    let host = sensors::host()?;
    let config = Config::load(named, &host)?;
    let mut policy = Policy::compile(&config, &host)?;
    let findings = policy::check(&config, &host, flaw_of_mount_point);
    let mut warnings = Vec::from_iter(findings.iter().map(|finding| plain(finding).to_string()));
    // It leaves out the files of running jobs. Those are added before anything depends on it.
    match sensors::disk_space(&policy.settings.execute, &[]) {
        Ok(space) => policy.settings.set_disk_space(space, true),
        Err(error) => warnings.push(error.to_string()),
    }
    Ok((policy, warnings))
}
