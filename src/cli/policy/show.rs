//! `jobpen policy show`.

use super::common::{CommonArgs, print_json};
use crate::cli::output::print;
use crate::error::Result;
use crate::htcondor::config::Config;
use crate::job::plain;
use crate::linux::sensors;
use crate::policy::{Knob, Policy, knob_names};

#[derive(clap::Args)]
pub struct ShowArgs {
    /// Knobs or macros; by default, every knob and every attribute in STARTD_ATTRS
    #[arg(value_name = "KNOB")]
    knobs: Vec<String>,
}

pub fn run(common: &CommonArgs, args: &ShowArgs) -> Result<()> {
    let host = sensors::host()?;
    let config = Config::load(common.config.as_deref(), &host)?;
    // What is wrong with one knob must not hide the others, nor that knob's own text.
    let (policy, _) = Policy::compile_what_is_good(&config, &host);
    let mut names: Vec<&str> = args.knobs.iter().map(String::as_str).collect();
    if names.is_empty() {
        names.extend(knob_names());
        names.extend(policy.attribute_names());
    }
    let mut texts = Vec::new();
    for name in &names {
        texts.push(config.get(name)?.map(|text| text.as_str().trim().to_owned()));
    }
    if common.json {
        let entries = names.into_iter().zip(texts).map(|(name, text)| (name.into(), text.into()));
        return print_json(&entries.collect::<serde_json::Map<_, _>>());
    }
    print(|out| {
        for (name, text) in names.into_iter().zip(texts) {
            let place = config.definition(name).and_then(|definition| definition.place.as_ref());
            match (text, default(&policy, name)) {
                (Some(text), _) => {
                    let from = place.map(|it| format!("  ({}:{})", it.file().display(), it.line()));
                    writeln!(
                        out,
                        "{}",
                        plain(format!("{name} = {text}{}", from.unwrap_or_default()))
                    )?;
                }
                (None, Some(default)) => writeln!(out, "{} = {default}  (default)", plain(name))?,
                (None, None) => writeln!(out, "{} is not set", plain(name))?,
            }
        }
        Ok(())
    })
}

fn default(policy: &Policy, name: &str) -> Option<String> {
    match Knob::ALL.iter().find(|knob| knob.name().eq_ignore_ascii_case(name)) {
        // Unset, these do not act as any one value does.
        Some(Knob::WantSuspend | Knob::WantHoldReason | Knob::WantHoldSubcode) => None,
        Some(knob) => Some(knob.default().to_string()),
        None => policy.settings.show(&name.to_ascii_uppercase()),
    }
}
