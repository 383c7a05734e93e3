//! `MACHINE_RESOURCE_INVENTORY_<name>`: a probe that says what the node has of a resource.

use std::sync::Arc;

use super::definition::{Probe, ProbeProgram, read_time_limit, read_user};
use crate::htcondor::classad::{Expr, Kind, Name, Value, eval_alone};
use crate::htcondor::config::quoted;
use crate::htcondor::cron_output::Attributes;
use crate::htcondor::submit::words;
use crate::job::{Invalid, Inventory, is_separator};
use crate::policy::declared::InventorySource;
use crate::policy::knob_reader::KnobReader;
use crate::policy::settings::Settings;

fn command(line: &str) -> Result<Vec<String>, Invalid> {
    // HTCondor's own examples end the line with the bar of a pipe.
    match words::arguments(line.trim_end_matches('|').trim_end())? {
        words if words.first().is_some_and(|program| program.starts_with('/')) => Ok(words),
        _ => Err(Invalid(format!("{} does not begin with an absolute path", quoted(line)))),
    }
}

/// One for each resource that has such a command.
pub fn read_inventories(reader: &mut KnobReader, settings: &Settings) -> Vec<Arc<Probe>> {
    let mut probes = Vec::new();
    for resource in settings.declared.iter() {
        let InventorySource::Command(line) = &resource.source else { continue };
        let (resource, name) =
            (resource.name.as_str(), format!("inventory_{}", resource.name.as_str()));
        let knob = format!("MACHINE_RESOURCE_INVENTORY_{resource}");
        let limit = read_time_limit(reader, &name).unwrap_or(settings.hook_timeout);
        let program = match command(line) {
            Ok(words) => Ok(ProbeProgram::once(words, read_user(reader), limit)),
            Err(why) => {
                reader.refuse("bad-value", &knob, &why);
                Err(Invalid(format!("{knob}: {why}")))
            }
        };
        let resource = Some(resource.to_owned());
        probes.push(Probe { name, prefix: String::new(), resource, program }.into());
    }
    probes
}

fn ids(value: &Value) -> Option<String> {
    match value {
        Value::List(all) => {
            Some(all.iter().map(Value::as_str).collect::<Option<Vec<_>>>()?.join(","))
        }
        other => other.as_str().map(String::from),
    }
}

fn take(printed: &mut Attributes, wanted: &str) -> Option<Expr> {
    printed.extract_if(.., |(name, _)| name.is(wanted)).last().map(|(_, expr)| expr)
}

/// The fields of the nested ad called `wanted`.
fn fields<'a>(printed: &'a Attributes, wanted: &str) -> &'a [(Name, Expr)] {
    match printed.iter().rfind(|(name, _)| name.is(wanted)).map(|(_, expr)| expr.kind()) {
        Some(Kind::Record(fields)) => fields,
        _ => &[],
    }
}

/// Takes the inventory out of what its command printed. The rest describes the node.
pub fn take_inventory(resource: &str, printed: &mut Attributes) -> Result<Inventory, Invalid> {
    let detected = take(printed, &format!("Detected{resource}")).map(|it| eval_alone(&it, 0));
    let offline = take(printed, &format!("Offline{resource}")).map(|it| eval_alone(&it, 0));
    let mut inventory = match (&detected, detected.as_ref().and_then(ids)) {
        (_, Some(list)) => Inventory::of_ids(&list)?,
        (Some(Value::Int(count)), _) if let Ok(count) = u32::try_from(*count) => {
            Inventory::Count(count)
        }
        _ => {
            return Err(Invalid(format!(
                "it must print Detected{resource} = COUNT, or Detected{resource} = \"ID, ID\""
            )));
        }
    };
    let offline = offline.as_ref().and_then(ids).unwrap_or_default();
    if let Inventory::Devices(devices) = &mut inventory {
        for device in devices {
            device.is_offline = offline.split(is_separator).any(|id| id == device.id.as_str());
            // A name cannot hold all that an id can.
            let own = device.id.as_str().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            let (common, own) = (fields(printed, "Common"), fields(printed, &own));
            let common = common.iter().filter(|(name, _)| own.iter().all(|it| it.0 != *name));
            let texts = common.chain(own).map(|(name, expr)| (name.to_string(), expr.to_string()));
            device.properties = texts.collect();
        }
    }
    printed.retain(|(_, expr)| !matches!(expr.kind(), Kind::Record(_)));
    inventory.check().map(|()| inventory)
}
