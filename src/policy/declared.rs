//! The resources that a configuration declares, beside CPUs, memory and disk.

use std::collections::{BTreeMap, BTreeSet};

use super::assigned_variables::AssignedVariables;
use super::attributes::SuppliedAttributes;
use super::knob_reader::KnobReader;
use crate::htcondor::config::quoted;
use crate::job::{
    DeviceId, GPUS, Invalid, Inventory, OsText, ResourceName, ResourceRequests,
    check_resource_name, is_separator, without_prefix,
};

const FIXED: &str = "MACHINE_RESOURCE_";
const COMMAND: &str = "MACHINE_RESOURCE_INVENTORY_";
const OFFLINE: &str = "OFFLINE_MACHINE_RESOURCE_";
const NODES: &str = "JOBPEN_DEVICES_";
const MAX_NODES: usize = 4096;
/// The most ids that a warning lists.
const MAX_LISTED: usize = 8;

/// Where a resource's inventory comes from.
#[derive(Debug, Clone, PartialEq)]
pub enum InventorySource {
    Fixed(Inventory),
    /// The command line of `MACHINE_RESOURCE_INVENTORY_<name>`.
    Command(String),
    /// The agent looks for GPUs itself.
    Discovery,
}

impl InventorySource {
    /// False if only a later inventory can tell.
    fn lacks(&self, id: &str) -> bool {
        match self {
            Self::Fixed(Inventory::Count(_)) => true,
            Self::Fixed(Inventory::Devices(all)) => all.iter().all(|it| it.id.as_str() != id),
            Self::Command(_) | Self::Discovery => false,
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct DeclaredResource {
    pub name: ResourceName,
    pub source: InventorySource,
    pub offline: BTreeSet<String>,
    /// They are added to those that an inventory gives.
    pub nodes: BTreeMap<DeviceId, Vec<OsText>>,
    /// The least number of jobs that each device takes.
    pub jobs_per_device: u32,
    pub variables: AssignedVariables,
}

impl DeclaredResource {
    /// A warning for each knob that names ids which a detected inventory does not have.
    pub fn unknown_ids(&self, has: impl Fn(&str) -> bool) -> Vec<String> {
        let name = self.name.as_str();
        let warning = |prefix, ids: Vec<&str>, effect| {
            let mut unknown = ids.into_iter().filter(|id| !has(id)).map(quoted);
            let listed = Vec::from_iter(unknown.by_ref().take(MAX_LISTED)).join(", ");
            let more = if unknown.next().is_some() { ", ..." } else { "" };
            (!listed.is_empty()).then(|| {
                format!(
                    "{prefix}{name} names {listed}{more}, which the node's {name} do not include, so \
                     {effect}; give each whole id as `jobpen node` lists it"
                )
            })
        };
        let offline = self.offline.iter().map(String::as_str).collect();
        let with_nodes = self.nodes.keys().map(DeviceId::as_str).collect();
        let warnings = [
            warning(OFFLINE, offline, "that takes nothing offline"),
            warning(NODES, with_nodes, "no job is given those nodes"),
        ];
        warnings.into_iter().flatten().collect()
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct DeclaredResources {
    /// In the order of their names.
    all: Vec<DeclaredResource>,
    /// Without it, whatever else is said of GPUs is passed over.
    pub manages_gpus: bool,
    pub jobs_per_gpu: u32,
}

impl DeclaredResources {
    pub const NAMES_KNOB: &str = "MACHINE_RESOURCE_NAMES";
    pub const NODES_PREFIX: &str = NODES;
    pub const MANAGE_GPUS_KNOB: &str = "JOBPEN_MANAGE_GPUS";
    pub const JOBS_PER_GPU_KNOB: &str = "JOBPEN_JOBS_PER_GPU";
    /// A resource's name completes each of these.
    pub const KNOB_PREFIXES: [&str; 6] = [
        COMMAND,
        FIXED,
        OFFLINE,
        NODES,
        AssignedVariables::PREFIX,
        AssignedVariables::UNASSIGNED_PREFIX,
    ];
    const MAX_JOBS_PER_GPU: u32 = 1024;

    pub fn read(reader: &mut KnobReader) -> Self {
        let manages_gpus = reader.switch(Self::MANAGE_GPUS_KNOB, false);
        let jobs_per_gpu = reader.count(Self::JOBS_PER_GPU_KNOB, 1, 1);
        if jobs_per_gpu > Self::MAX_JOBS_PER_GPU {
            let why = format!("at most {} jobs can share a GPU", Self::MAX_JOBS_PER_GPU);
            reader.refuse("bad-value", Self::JOBS_PER_GPU_KNOB, why);
        }
        let jobs_per_gpu = jobs_per_gpu.min(Self::MAX_JOBS_PER_GPU);
        let mut all = Vec::new();
        for name in reader.leniently(|reader| names(reader, manages_gpus)) {
            let Some(source) = reader.leniently(|reader| source(reader, &name)) else { continue };
            all.push(DeclaredResource {
                offline: reader.leniently(|reader| offline(reader, &name, &source)),
                nodes: nodes(reader, &name, &source),
                jobs_per_device: if name == GPUS { jobs_per_gpu } else { 1 },
                variables: reader.leniently(|reader| AssignedVariables::read(reader, &name)),
                name: ResourceName::declared(&name),
                source,
            });
        }
        all.sort_by(|a, b| a.name.cmp(&b.name));
        let declared = Self { all, manages_gpus, jobs_per_gpu };
        declared.refuse_nodes_of_others(reader);
        declared
    }

    /// A resource whose own knob is bad is left out with a warning, which would open its nodes to
    /// every job.
    fn refuse_nodes_of_others(&self, reader: &mut KnobReader) {
        let knobs = reader.defined_names().map(|it| without_prefix(it, "STARTD.").unwrap_or(it));
        for knob in BTreeSet::from_iter(knobs) {
            let is_undeclared =
                |it: &&str| self.get(it).is_none() && !it.eq_ignore_ascii_case(GPUS);
            let name = without_prefix(knob, NODES).filter(is_undeclared);
            if let Some(name) = name.filter(|_| reader.text(knob).is_some()) {
                let cause = why_undeclared(reader, name);
                let why =
                    format!("every job could open these nodes, as {name} is not declared: {cause}");
                reader.refuse("bad-value", knob, why);
            }
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &DeclaredResource> {
        self.all.iter()
    }

    /// Letter case does not matter.
    pub fn get(&self, name: &str) -> Option<&DeclaredResource> {
        self.iter().find(|it| it.name.as_str().eq_ignore_ascii_case(name))
    }

    /// Every knob that is read for these resources.
    pub fn knobs(&self) -> impl Iterator<Item = String> {
        let of =
            |name: &ResourceName| Self::KNOB_PREFIXES.map(|it| format!("{it}{}", name.as_str()));
        self.iter().flat_map(move |resource| of(&resource.name))
    }
}

/// With the cure.
fn why_undeclared(reader: &mut KnobReader, name: &str) -> String {
    let knobs = [FIXED, COMMAND].map(|prefix| format!("{prefix}{name}"));
    let mut doubts = reader.doubts.iter().map(|doubt| &doubt.diagnostic.message);
    let is_own =
        |doubt: &&String| knobs.iter().any(|it| without_prefix(doubt, &format!("{it}:")).is_some());
    if let Some(doubt) = doubts.find(is_own) {
        return doubt.clone();
    }
    match reader.leniently(|reader| knobs.iter().any(|knob| reader.text(knob).is_some())) {
        true => format!("add it to {}", DeclaredResources::NAMES_KNOB),
        false => format!("list its ids in {FIXED}{name}, or remove this knob"),
    }
}

/// The resources that are declared, as they are spelt.
fn names(reader: &mut KnobReader, manages_gpus: bool) -> Vec<String> {
    let listed = reader.words(DeclaredResources::NAMES_KNOB);
    let listed = listed.map(|it| BTreeSet::from_iter(it.iter().map(|it| it.to_ascii_lowercase())));
    let mut knobs = Vec::from_iter(reader.defined_names());
    knobs.sort_unstable();
    let mut names = Vec::from_iter(manages_gpus.then(|| GPUS.to_owned()));
    for knob in knobs {
        let knob = without_prefix(knob, "STARTD.").unwrap_or(knob);
        let Some(name) = without_prefix(knob, COMMAND).or(without_prefix(knob, FIXED)) else {
            continue;
        };
        if knob.eq_ignore_ascii_case(DeclaredResources::NAMES_KNOB)
            || name.eq_ignore_ascii_case(GPUS)
            || names.iter().any(|known| known.eq_ignore_ascii_case(name))
            || listed.as_ref().is_some_and(|it| !it.contains(&name.to_ascii_lowercase()))
        {
            continue;
        }
        let is_taken =
            |prefix| SuppliedAttributes::built_in().has(&(*format!("{prefix}{name}")).into());
        if ["", "Total"].into_iter().any(is_taken) {
            reader.refuse("bad-value", knob, format!("jobpen has its own {name}; rename this one"));
        } else if let Err(why) = check_resource_name(name) {
            reader.refuse("bad-value", knob, why);
        } else if names.len() == ResourceRequests::MAX_NAMES {
            let why = format!("a node declares at most {} resources", ResourceRequests::MAX_NAMES);
            reader.refuse("bad-value", knob, why);
            break;
        } else {
            names.push(name.into());
        }
    }
    names
}

/// `None` if its knobs are empty or bad.
fn source(reader: &mut KnobReader, name: &str) -> Option<InventorySource> {
    let knob = format!("{FIXED}{name}");
    let fixed = reader.text(&knob).and_then(|text| {
        let inventory = inventory(text.as_str().trim(), reader);
        inventory.map_err(|why| reader.refuse("bad-value", &knob, why)).ok()
    });
    // The agent's own search takes the place of HTCondor's.
    let is_ours = |line: &str| name == GPUS && line.contains("condor_gpu_discovery");
    let command = || {
        let line = reader.text(&format!("{COMMAND}{name}"))?.as_str().trim().to_owned();
        (!is_ours(&line)).then_some(InventorySource::Command(line))
    };
    let discovery = (name == GPUS).then_some(InventorySource::Discovery);
    fixed.map(InventorySource::Fixed).or_else(command).or(discovery)
}

fn inventory(text: &str, reader: &KnobReader) -> Result<Inventory, Invalid> {
    let value = reader.constant(text);
    if text.contains('#') {
        return Err(Invalid("a comment needs a line of its own".into()));
    }
    match value.number() {
        None => Inventory::of_ids(value.as_str().unwrap_or(text)),
        Some(count) if (0.0..=Inventory::MAX_COUNT.into()).contains(&count) => {
            Ok(Inventory::Count(count as u32))
        }
        Some(_) => Err(Invalid(format!(
            "{} is neither a count from 0 to {} nor a list of ids",
            quoted(text),
            Inventory::MAX_COUNT
        ))),
    }
}

fn offline(reader: &mut KnobReader, name: &str, source: &InventorySource) -> BTreeSet<String> {
    let knob = format!("{OFFLINE}{name}");
    let list = reader.text(&knob);
    let ids = list.iter().flat_map(|list| list.as_str().split(is_separator));
    let ids = ids.map(|id| id.trim_matches('"').to_owned()).filter(|id| !id.is_empty());
    let ids = BTreeSet::from_iter(ids);
    if let Some(id) = ids.iter().find(|id| source.lacks(id)) {
        let why = format!("{} is not among the ids of {FIXED}{name}", quoted(id));
        reader.refuse("bad-value", &knob, why);
    }
    ids
}

/// A mistake here would leave a device open to every job, so it keeps the file from loading.
fn nodes(
    reader: &mut KnobReader,
    name: &str,
    source: &InventorySource,
) -> BTreeMap<DeviceId, Vec<OsText>> {
    let knob = format!("{NODES}{name}");
    let words = reader.words(&knob).unwrap_or_default();
    let parsed = parse_nodes(&words).and_then(|nodes| {
        match nodes.keys().find(|id| source.lacks(id.as_str())) {
            Some(id) => {
                Err(Invalid(format!("{id} is not among the ids of {FIXED}{name}; list it there")))
            }
            None => Ok(nodes),
        }
    });
    parsed.map_err(|why| reader.refuse("bad-value", &knob, why)).unwrap_or_default()
}

fn parse_nodes(words: &[String]) -> Result<BTreeMap<DeviceId, Vec<OsText>>, Invalid> {
    if words.len() > MAX_NODES {
        return Err(Invalid(format!("it lists more than the limit of {MAX_NODES} paths")));
    }
    // Blanks may stand around an equals sign.
    let text = words.join(" ").replace(" =", "=").replace("= ", "=");
    let (mut nodes, mut last) = (BTreeMap::<DeviceId, Vec<OsText>>::new(), None);
    for word in text.split_whitespace() {
        let path = match word.split_once('=').filter(|_| !word.starts_with('/')) {
            Some((id, path)) => {
                last = Some(id.parse()?);
                path
            }
            None => word,
        };
        let is_path = path.starts_with('/') && !path.contains(['\0', '=']) && path.len() < 4096;
        let Some(id) = last.clone().filter(|_| is_path) else {
            return Err(Invalid(format!(
                "{} is not ID=PATH with an absolute path; write a list such as \
                 left=/dev/fpga0, right=/dev/fpga1 /dev/fpga1-ctl",
                quoted(word)
            )));
        };
        nodes.entry(id).or_default().push(path.into());
    }
    Ok(nodes)
}
