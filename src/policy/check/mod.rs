//! Finds the mistakes in a policy before they reach a job.

mod domains;
mod execute_knobs;
mod expressions;
mod finding;
mod ignored;
mod knobs;
mod never_true;
mod overlap;
mod start;
mod unreachable;
mod variables;

use std::collections::HashSet;
use std::path::Path;

use finding::MAX_FINDINGS;
pub use finding::{Finding, Severity};

use super::hooks::WRAPPER;
use super::rules::{Policy, Rulebook};
use super::{execute, mounts};
use crate::htcondor::config::{Config, Host};

/// Everything that is wrong or doubtful, with the configuration's own warnings, by file and line.
/// `flaw` says why one of this machine's directories cannot be made private.
pub fn check(
    config: &Config,
    host: &Host,
    flaw: impl Fn(&Path) -> Option<&'static str>,
) -> Vec<Finding> {
    let (policy, faults) = Policy::compile_what_is_good(config, host);
    let book = Rulebook::new(&policy, []);
    let mut findings = knobs::undefined_macros(config, &policy, &book);
    let is_complete = faults.is_empty();
    findings.extend(faults.into_iter().map(|fault| Finding::error(fault.code, fault.diagnostic)));
    findings.extend(config.warnings().iter().take(MAX_FINDINGS).map(|warning| {
        Finding::warning("configuration", warning.place.clone(), warning.message.clone())
    }));
    findings.extend(policy.doubts.iter().map(|doubt| {
        // A bad wrapper stays in force, and its own message says what follows from that.
        let effect = if doubt.message.starts_with(WRAPPER) { "" } else { "; it is ignored" };
        Finding::warning("bad-value", doubt.place.clone(), format!("{}{effect}", doubt.message))
    }));
    findings.extend(knobs::unknown_knobs(config, &policy));
    findings.extend(ignored::find(config, &policy));
    findings.extend(knobs::unknown_resources(config, &policy));
    findings.extend(execute::doubt(config, host).map(|doubt| {
        let place = config.definition(execute::KNOB).and_then(|it| it.place.clone());
        Finding::warning("configuration", place, doubt)
    }));
    for (knob, obstacle) in mounts::obstacles(&policy.settings.mounts, host, flaw) {
        let place = config.definition(knob).and_then(|it| it.place.clone());
        findings.push(Finding::warning("configuration", place, obstacle));
    }
    findings.extend(expressions::mistakes(config, &book, &policy));
    findings.extend(start::undefined_attributes(&book));
    // A faulty knob counts as unset, which would mislead these checks.
    if is_complete {
        // A misspelt attribute has a better finding already.
        let place = |finding: &Finding| finding.diagnostic.place.as_ref().map(ToString::to_string);
        let never_true = never_true::find(&policy, &book);
        findings.extend(never_true.filter(|new| findings.iter().all(|it| place(it) != place(new))));
        findings.extend(unreachable::find(config, &book));
        findings.extend(overlap::find(config, &policy, &book));
    }
    // A mistake in a macro is found again at each use of the macro.
    let mut seen = HashSet::new();
    findings.retain(|finding| seen.insert(finding.to_string()));
    findings.sort_by_key(|finding| {
        finding.diagnostic.place.as_ref().map(|place| (place.file().to_owned(), place.line()))
    });
    findings
}
