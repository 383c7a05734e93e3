//! Mistakes in the names of macros and knobs.

use std::collections::HashSet;

use super::finding::{Finding, MAX_FINDINGS};
use super::ignored::is_execute_knob;
use crate::htcondor::config::{Budget, Config, closest, quoted};
use crate::job::is_separator;
use crate::policy::declared::DeclaredResources;
use crate::policy::rules::{Knob, Rulebook};
use crate::policy::user_cap::UserCap;
use crate::policy::{Policy, knob_names};

/// HTCondor's knobs that only look like misspellings of ours.
const OTHER_KNOBS: [&str; 5] =
    ["STARTD", "STARTER_ATTRS", "STARTER_EXPRS", "NUM_GPUS", "STARTD_ARGS"];

/// Each hint compares a name with every macro's.
const MAX_HINTS: usize = 20;

/// Looks only in the knobs that jobpen reads, as other daemons' knobs use macros that only HTCondor has.
pub fn undefined_macros(config: &Config, policy: &Policy, book: &Rulebook) -> Vec<Finding> {
    let listed = ["STARTD_ATTRS", "STARTD_EXPRS"].map(|list| config.get(list).ok().flatten());
    let listed = listed.iter().flatten().flat_map(|list| list.as_str().split(is_separator));
    let of_probes = Vec::from_iter(policy.probes.iter().flat_map(|probe| probe.knobs()));
    let names = knob_names().chain(listed).chain(of_probes.iter().map(String::as_str));
    let mut budget = Budget::default();
    let expand = |name| config.expand(config.definition(name)?, &mut budget).ok();
    let expansions = names.filter_map(expand);
    let mut findings = Vec::new();
    for missing in expansions.flat_map(|expansion| expansion.undefined).take(MAX_FINDINGS) {
        let name = &missing.name;
        let defined = config.definitions().map(|definition| definition.name.as_str());
        let is_attribute = book.supplied().names().any(|known| known.eq_ignore_ascii_case(name));
        let meant = if findings.len() < MAX_HINTS { closest(name, defined) } else { None };
        let advice = match meant {
            _ if is_attribute => format!("{name} is an attribute, so write it without $( )"),
            Some(meant) if !meant.eq_ignore_ascii_case(name) => format!("did you mean $({meant})?"),
            _ => format!("define it, or give a default as in $({name}:false)"),
        };
        let message = format!("$({name}) is not defined, and gives nothing; {advice}");
        findings.push(Finding::warning("undefined-macro", missing.place, message));
    }
    findings
}

/// The names, in upper case, that some definition refers to.
fn used_names(config: &Config) -> HashSet<String> {
    let references = config.definitions().flat_map(|it| it.raw.as_str().split('$').skip(1));
    let name = |reference: &str| {
        let inside = reference.split_once('(')?.1.trim_start();
        let name = inside.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next()?;
        Some(name.to_ascii_uppercase())
    };
    references.filter_map(name).collect()
}

fn meant_knob(name: &str) -> Option<&'static str> {
    let bare =
        |name: &str| name.trim_start_matches("JOBPEN_").replace('_', "").to_ascii_uppercase();
    knob_names().find(|known| bare(known) == bare(name)).or_else(|| closest(name, knob_names()))
}

/// Definitions that nothing reads, and that look as if they were meant for jobpen.
pub fn unknown_knobs(config: &Config, policy: &Policy) -> Vec<Finding> {
    let mut known = used_names(config);
    known.extend(knob_names().chain(OTHER_KNOBS).map(str::to_ascii_uppercase));
    known.extend(policy.settings.declared.knobs().map(|knob| knob.to_ascii_uppercase()));
    let probe_knobs = policy.probes.iter().flat_map(|probe| probe.knobs());
    let probe_knobs = Vec::from_iter(probe_knobs.map(|knob| knob.to_ascii_uppercase()));
    known.extend(probe_knobs.iter().cloned());
    known.extend(policy.rules.iter().map(|rule| rule.name.as_str().to_ascii_uppercase()));
    let mut findings = Vec::new();
    for definition in config.definitions().filter(|it| it.place.is_some() && !it.from_template) {
        let upper = definition.name.to_ascii_uppercase();
        let name = upper.strip_prefix("STARTD.").unwrap_or(&upper);
        // Nodes of a resource that is not declared have a finding of their own.
        let has_nodes = name.starts_with(DeclaredResources::NODES_PREFIX);
        if known.contains(name) || name.contains('.') || is_execute_knob(name) || has_nodes {
            continue;
        }
        let for_vanilla = name.strip_suffix("_VANILLA");
        let general = Knob::ALL.iter().map(|knob| knob.name()).find(|it| Some(*it) == for_vanilla);
        // Two probes' names may differ by a letter, so only the part after the name is compared.
        let of_probe = || {
            let stem = |knob: &str| knob.rsplit_once('_').map(|(stem, _)| stem.to_owned());
            let own = probe_knobs.iter().filter(|knob| stem(knob) == stem(name));
            closest(name, own.map(String::as_str)).filter(|_| name.starts_with("STARTD_CRON_"))
        };
        let advice = match (general, meant_knob(name).or_else(of_probe)) {
            (Some(knob), _) => format!("every job is a vanilla one here, so set {knob}"),
            (None, Some(meant)) => format!("did you mean {meant}?"),
            (None, None) if name.starts_with("JOBPEN_") => {
                "'jobpen policy show' lists the knobs".into()
            }
            (None, None) => continue,
        };
        let message = format!("{} is not a knob, and nothing uses it; {advice}", definition.name);
        findings.push(Finding::warning("unknown-knob", definition.place.clone(), message));
        if findings.len() == MAX_FINDINGS {
            break;
        }
    }
    findings
}

/// Caps on resources that the node does not have.
pub fn unknown_resources(config: &Config, policy: &Policy) -> Vec<Finding> {
    let (knob, settings) = (UserCap::KNOB, &policy.settings);
    let known = Vec::from_iter(settings.capacity.iter().map(|(name, _)| name.as_str())).join(", ");
    let finding = |name: &String| {
        let message =
            format!("{knob}: {} caps nothing, as the node's resources are {known}", quoted(name));
        let place = config.definition(knob).and_then(|definition| definition.place.clone());
        Finding::warning("configuration", place, message)
    };
    settings.user_cap.unknown_names().iter().map(finding).collect()
}
