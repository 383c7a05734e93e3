//! A job's variables, from `getenv` and `environment`.

use std::collections::BTreeMap;

use glob::{MatchOptions, Pattern};

use super::commands::{ENVIRONMENT, GETENV};
use super::values::{CommandValue, CommandValues, ENTRY_BYTES};
use super::{Submitter, words};
use crate::htcondor::config::{Diagnostic, quoted};
use crate::job::{OsText, TextList, variables};

/// jobpen sets or removes these, whatever the file says.
const SET_AT_START: [&str; 15] = [
    "BATCH_SYSTEM",
    "JOBPEN_ATTEMPT",
    "JOBPEN_CGROUP_PARENT",
    "JOBPEN_CPUS",
    "JOBPEN_JOB_ID",
    "JOBPEN_SCRATCH",
    "JOBPEN_SLOT",
    "TEMP",
    "TMP",
    "TMPDIR",
    "_CONDOR_JOB_AD",
    "_CONDOR_JOB_IWD",
    "_CONDOR_MACHINE_AD",
    "_CONDOR_SCRATCH_DIR",
    "_CONDOR_SLOT",
];

/// The two lists are apart, as each is usually the same for all the jobs of a file. Each is in the
/// order of its names.
#[derive(Debug, Clone, Default)]
pub struct JobEnvironment {
    /// From `environment`. They take precedence.
    pub declared: TextList,
    /// From `getenv`.
    pub inherited: TextList,
}

impl JobEnvironment {
    /// In the order of the names.
    pub fn entries(&self) -> TextList {
        if self.declared.is_empty() || self.inherited.is_empty() {
            return variables::overlay(&self.declared, &self.inherited);
        }
        by_name(self.inherited.slices().chain(self.declared.slices()))
    }

    pub fn get(&self, name: &str) -> Option<OsText> {
        let mut entries = self.declared.slices().chain(self.inherited.slices());
        let entry = entries.find(|entry| variables::name(entry) == name.as_bytes())?;
        Some(entry.get(name.len() + 1..)?.to_vec().into())
    }

    pub fn size(&self) -> usize {
        self.declared.size() + self.inherited.size()
    }
}

/// Of two entries with one name, the last counts.
fn by_name<'a>(entries: impl Iterator<Item = &'a [u8]>) -> TextList {
    let sorted = BTreeMap::from_iter(entries.map(|entry| (variables::name(entry), entry)));
    TextList::from_slices(sorted.into_values())
}

/// A command's last value, with the variables that it gave.
#[derive(Default)]
struct LastList(String, TextList);

impl LastList {
    fn update(
        &mut self,
        set: Option<CommandValue>,
        make: impl FnOnce(&CommandValue) -> Result<TextList, Diagnostic>,
    ) -> Result<TextList, Diagnostic> {
        let Some(set) = set else { return Ok(TextList::default()) };
        if set.as_str() != self.0 {
            *self = Self(set.as_str().into(), make(&set)?);
        }
        Ok(self.1.clone())
    }
}

/// Makes each list again only when its command has changed.
#[derive(Default)]
pub struct EnvironmentReader {
    declared: LastList,
    inherited: LastList,
}

impl EnvironmentReader {
    pub fn read(
        &mut self,
        values: &mut CommandValues,
        submitter: &Submitter,
    ) -> Result<JobEnvironment, Diagnostic> {
        let inherited = self.inherited.update(values.get(GETENV)?, |set| {
            let is_wanted = inherited(set)?;
            let is_wanted =
                |entry: &&[u8]| is_wanted(&String::from_utf8_lossy(variables::name(entry)));
            values
                .spend(submitter.environment.len() * ENTRY_BYTES)
                .map_err(|why| set.failure(why))?;
            Ok(by_name(submitter.environment.iter().map(|entry| entry.bytes()).filter(is_wanted)))
        })?;
        let declared = self.declared.update(values.get(ENVIRONMENT)?, |set| {
            let pairs = words::environment(set.as_str()).map_err(|why| set.failure(why))?;
            values.spend(pairs.len() * ENTRY_BYTES).map_err(|why| set.failure(why))?;
            let lost = SET_AT_START.iter().filter(|ours| pairs.iter().any(|it| it.0 == **ours));
            lost.for_each(|name| values.warn_of_lost_variable(name, set));
            let entries: Vec<String> =
                pairs.into_iter().map(|(name, value)| name + "=" + &value).collect();
            Ok(by_name(entries.iter().map(String::as_bytes)))
        })?;
        Ok(JobEnvironment { declared, inherited })
    }
}

/// Reads `getenv`: true, false, or patterns for names, where `!` leaves names out.
fn inherited(set: &CommandValue) -> Result<impl Fn(&str) -> bool + use<>, Diagnostic> {
    let list = match set.truth() {
        Some(true) => "*",
        Some(false) => "!*",
        None => set.as_str().trim_matches('"'),
    };
    let (mut wanted, mut unwanted) = (Vec::new(), Vec::new());
    for word in list.split([',', ';', ' ', '\t', '\n']).filter(|word| !word.is_empty()) {
        let (patterns, word) = match word.strip_prefix('!') {
            Some(word) => (&mut unwanted, word),
            None if word.eq_ignore_ascii_case("true") => (&mut wanted, "*"),
            None => (&mut wanted, word),
        };
        let not_a_pattern = |_| set.error(format!("{} is not a name or a pattern", quoted(word)));
        patterns.push(Pattern::new(word).map_err(not_a_pattern)?);
    }
    let options = MatchOptions { case_sensitive: false, ..MatchOptions::new() };
    Ok(move |name: &str| {
        let any = |patterns: &[Pattern]| patterns.iter().any(|p| p.matches_with(name, options));
        (wanted.is_empty() || any(&wanted)) && !any(&unwanted)
    })
}
