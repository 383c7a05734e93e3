//! Controllers, and the files that carry a job's limits.

use std::collections::BTreeSet;
use std::fmt;

use serde_json::{Value, json};

use super::Cgroup;
use crate::error::{Context, Result, fail};
use crate::job::{CpuList, Limits};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Controller {
    Cpu,
    Cpuset,
    Memory,
    Pids,
}

impl Controller {
    pub const ALL: [Self; 4] = [Self::Cpu, Self::Cpuset, Self::Memory, Self::Pids];

    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Cpuset => "cpuset",
            Self::Memory => "memory",
            Self::Pids => "pids",
        }
    }
}

impl fmt::Display for Controller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// One limit, as the record names it and as the kernel takes it.
#[derive(Debug, Clone)]
pub struct Setting {
    pub name: &'static str,
    pub value: Value,
    pub controller: Controller,
    file: &'static str,
    text: String,
}

impl Setting {
    pub fn option(&self) -> String {
        format!("--{}", self.name.replace('_', "-"))
    }
}

pub fn settings(limits: &Limits) -> Vec<Setting> {
    const PERIOD_MICROS: u64 = 100_000;
    let number = |name, controller, file, value: Option<u64>| {
        value.map(|n| Setting { name, value: json!(n), controller, file, text: n.to_string() })
    };
    let all = [
        number("memory", Controller::Memory, "memory.max", limits.memory.map(|s| s.0)),
        number("memory_high", Controller::Memory, "memory.high", limits.memory_high.map(|s| s.0)),
        number("swap", Controller::Memory, "memory.swap.max", limits.swap.map(|s| s.0)),
        limits.cpus.map(|cpus| Setting {
            name: "cpus",
            value: json!(cpus),
            controller: Controller::Cpu,
            file: "cpu.max",
            text: format!("{} {PERIOD_MICROS}", cpus.thousandths() * PERIOD_MICROS / 1000),
        }),
        number("cpu_weight", Controller::Cpu, "cpu.weight", limits.cpu_weight.map(u64::from)),
        limits.cpuset.as_ref().map(|list| Setting {
            name: "cpuset",
            value: json!(list),
            controller: Controller::Cpuset,
            file: "cpuset.cpus",
            text: list.to_string(),
        }),
        number("pids", Controller::Pids, "pids.max", limits.pids.map(u64::from)),
    ];
    all.into_iter().flatten().collect()
}

impl Cgroup {
    fn controllers_in(&self, file: &str) -> Result<BTreeSet<Controller>> {
        let text = self.read(file).context(|| format!("cannot read {self}/{file}"))?;
        let listed =
            |wanted: &Controller| text.split_whitespace().any(|name| name == wanted.name());
        Ok(Controller::ALL.into_iter().filter(listed).collect())
    }

    /// The controllers that act on this cgroup, and that it could hand down.
    pub fn controllers(&self) -> Result<BTreeSet<Controller>> {
        self.controllers_in("cgroup.controllers")
    }

    /// The controllers that act on its children.
    pub fn handed_down(&self) -> Result<BTreeSet<Controller>> {
        self.controllers_in("cgroup.subtree_control")
    }

    pub fn hand_down(&self, controllers: &BTreeSet<Controller>, enabled: bool) -> Result<()> {
        let sign = if enabled { '+' } else { '-' };
        let words: Vec<String> = controllers.iter().map(|name| format!("{sign}{name}")).collect();
        self.write("cgroup.subtree_control", &words.join(" "))
    }

    pub fn apply(&self, setting: &Setting) -> Result<()> {
        self.write(setting.file, &setting.text)?;
        if setting.controller != Controller::Cpuset {
            return Ok(());
        }
        // The kernel accepts CPUs that the parent lacks, and quietly gives others.
        let given = self.read("cpuset.cpus.effective").context(|| format!("cannot read {self}"))?;
        let asked: CpuList = setting.text.parse()?;
        if !given.trim().parse().is_ok_and(|given| asked.is_within(&given)) {
            fail!("CPUs {asked} are not all available here; the job would get {}", given.trim());
        }
        Ok(())
    }
}
