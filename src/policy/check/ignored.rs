//! What a configuration asks of HTCondor's execute node, and jobpen does not do.

use super::execute_knobs::{GPUS, IGNORED, IGNORED_FEATURES, QUIET_FEATURES};
use super::finding::{Finding, MAX_FINDINGS};
use crate::htcondor::classad::{Expr, Value, eval_alone};
use crate::htcondor::config::{
    Budget, Config, Definition, FeatureUse, closest, obeyed_features, quoted,
};
use crate::job::is_separator;
use crate::policy::{Policy, knob_names};

const CODE: &str = "ignored-knob";
/// From here on, `SLOTS_CONNECTED_TO_KEYBOARD` means all of them.
const MANY_SLOTS: f64 = 1024.0;

/// Whether a name in upper case fits a pattern of [`IGNORED`], which has at most one `*`.
fn fits(name: &str, pattern: &str) -> bool {
    if let Some((before, after)) = pattern.split_once('#') {
        let Some(rest) = name.strip_prefix(before) else { return false };
        let tail = rest.trim_start_matches(|c: char| c.is_ascii_digit());
        return tail.len() < rest.len() && fits(tail, after);
    }
    match pattern.split_once('*') {
        Some((before, after)) => name.strip_prefix(before).is_some_and(|it| it.ends_with(after)),
        None => name == pattern,
    }
}

/// Whether HTCondor has this knob, so that it is no misspelling of one of ours.
pub fn is_execute_knob(name: &str) -> bool {
    IGNORED.iter().flat_map(|row| row.names.split(' ')).any(|pattern| fits(name, pattern))
}

fn constant(text: &str) -> Value {
    text.parse::<Expr>().map_or(Value::Error, |expr| eval_alone(&expr, 0))
}

/// In lower case and without quotes, and `true` or `false` if it can be read as that.
fn normal(text: &str) -> String {
    let text = text.trim().trim_matches('"').to_ascii_lowercase();
    match (text.as_str(), constant(&text).number()) {
        ("yes" | "t", _) | (_, Some(1.0)) => "true".into(),
        ("no" | "f", _) | (_, Some(0.0)) => "false".into(),
        _ => text,
    }
}

/// Whether a slot's allocation, such as `cpus=100%, auto`, is all of the node.
fn is_whole_node(allocation: &str) -> bool {
    let is_all = |share: &str| {
        let amount = share.rsplit('=').next().unwrap_or_default().trim();
        ["", "100%", "auto", "1/1"].iter().any(|all| all.eq_ignore_ascii_case(amount))
    };
    allocation.split([',', '\n']).all(is_all)
}

struct Review<'a> {
    config: &'a Config,
    policy: &'a Policy,
    budget: Budget,
}

impl Review<'_> {
    /// A knob that cannot be expanded counts as it is written.
    fn text(&mut self, definition: &Definition) -> String {
        let expanded = self.config.expand(definition, &mut self.budget);
        expanded.as_ref().map_or(definition.raw.as_str(), |it| it.as_str()).trim().to_owned()
    }

    fn is_true(&mut self, knob: &str) -> bool {
        self.config.definition(knob).is_some_and(|it| normal(&self.text(it)) == "true")
    }

    /// One partitionable slot that has everything is what a node is here.
    fn agrees_on_slots(&mut self, name: &str, text: &str) -> bool {
        let kind = name.rsplit('_').next().filter(|_| name != "NUM_SLOTS").unwrap_or("1");
        let is_whole =
            if name.starts_with("NUM_") { normal(text) == "true" } else { is_whole_node(text) };
        is_whole && self.is_true(&format!("SLOT_TYPE_{kind}_PARTITIONABLE"))
    }

    /// What jobpen does in place of a knob, if that is not what the knob says.
    fn instead(&mut self, definition: &Definition) -> Option<&'static str> {
        let upper = definition.name.to_ascii_uppercase();
        let for_starter = upper.strip_prefix("STARTER.");
        let name = for_starter.or(upper.strip_prefix("STARTD.")).unwrap_or(&upper);
        let in_force = self.config.definition(&definition.name)?;
        let text = Some(self.text(definition)).filter(|text| !text.is_empty())?;
        let manages_gpus = self.policy.settings.declared.manages_gpus;
        let has_name = |names: &str| names.split(' ').any(|pattern| fits(name, pattern));
        if in_force.name != definition.name {
            return None;
        } else if for_starter.is_some() && knob_names().any(|it| it.eq_ignore_ascii_case(name)) {
            return Some("knobs are read as the startd reads them; write it without STARTER.");
        } else if has_name(
            "MACHINE_RESOURCE_GPUS MACHINE_RESOURCE_INVENTORY_GPUS STARTD_DETECT_GPUS \
             JOBPEN_DEVICES_GPUS",
        ) {
            let wants_gpus = normal(&text) != "false";
            return (wants_gpus && !manages_gpus).then_some(GPUS);
        }
        let row = IGNORED.iter().find(|row| has_name(row.names))?;
        let agrees = if has_name("SLOT_TYPE_# NUM_SLOTS NUM_SLOTS_TYPE_#") {
            self.agrees_on_slots(name, &text)
        } else if has_name("SLOTS_CONNECTED_TO_*") {
            let enough = self.policy.settings.capacity.cpus().min(MANY_SLOTS);
            constant(&text).number().is_some_and(|count| count >= enough)
        } else {
            row.agreeing.contains(&normal(&text).as_str())
        };
        (!agrees).then_some(row.instead)
    }

    fn feature(&self, used: &FeatureUse) -> Option<String> {
        let is_used = |name: &str| name.eq_ignore_ascii_case(&used.name);
        let quiet = || QUIET_FEATURES.into_iter().chain(obeyed_features());
        let allocation = used.arguments.split_once(',').map_or("", |(_, rest)| rest);
        let instead = match IGNORED_FEATURES.into_iter().find(|(name, _)| is_used(name)) {
            Some((_, GPUS)) if self.policy.settings.declared.manages_gpus => return None,
            Some(("PartitionableSlot", _)) if is_whole_node(allocation) => return None,
            Some((_, instead)) => instead.to_owned(),
            None if quiet().any(is_used) => return None,
            None => {
                let meant = closest(&used.name, quiet().chain(IGNORED_FEATURES.map(|it| it.0)));
                let hint = meant.map(|meant| format!("; did you mean {meant}?"));
                format!("jobpen knows no such template{}", hint.unwrap_or_default())
            }
        };
        Some(format!(
            "use FEATURE : {} is ignored: {instead}",
            quoted(&used.name).trim_matches('\'')
        ))
    }

    /// The probes that have an executable, and are not in the list.
    fn unlisted_probe(
        &mut self,
        definition: &Definition,
        listed: &[String],
    ) -> Option<&'static str> {
        let upper = definition.name.to_ascii_uppercase();
        let name = upper.strip_prefix("STARTD_CRON_")?.strip_suffix("_EXECUTABLE")?;
        let is_listed = listed.iter().any(|it| it.trim_matches('"').eq_ignore_ascii_case(name));
        (!is_listed && !self.text(definition).is_empty())
            .then_some("a probe runs only if STARTD_CRON_JOBLIST names it")
    }
}

pub fn find(config: &Config, policy: &Policy) -> Vec<Finding> {
    let mut review = Review { config, policy, budget: Budget::default() };
    let list = config.definition("STARTD_CRON_JOBLIST").map(|it| review.text(it));
    let listed =
        Vec::from_iter(list.iter().flat_map(|it| it.split(is_separator)).map(String::from));
    let features = config
        .features()
        .iter()
        .filter_map(|used| Some(Finding::warning(CODE, used.place.clone(), review.feature(used)?)));
    let mut findings = Vec::from_iter(features.take(MAX_FINDINGS));
    let written = config.definitions().filter(|it| it.place.is_some() && !it.from_template);
    let knobs = written.filter_map(|definition| {
        let instead =
            review.instead(definition).or_else(|| review.unlisted_probe(definition, &listed))?;
        let message = format!("{} is ignored: {instead}", definition.name);
        Some(Finding::warning(CODE, definition.place.clone(), message))
    });
    findings.extend(knobs.take(MAX_FINDINGS));
    findings
}
