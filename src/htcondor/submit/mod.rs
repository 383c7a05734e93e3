//! HTCondor's submit files, for the vanilla universe.
//!
//! Apart from `include`, all that a file needs from outside comes through [`Surroundings`]. Whether
//! its paths exist is for the caller to check, from each job's [`Need`]s.

mod commands;
mod job;
mod queue;
mod settings;
#[cfg(test)]
mod tests;
mod words;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use jiff::ZonedDateTime;

pub use job::{Job, Need, Use};
use queue::Queue;
use settings::{Notes, Settings};

use crate::error::Result;
use crate::htcondor::config::{
    Budget, Definition, Diagnostic, Dialect, Macros, Reader, Source, Statement,
};
use crate::job::{OsText, Size};

pub const MAX_JOBS: usize = 10_000;
/// The text that making all of a file's jobs may take, their environments included.
const MAX_TEXT: Size = Size::from_mib(256);

type Outcome<T> = Result<T, Diagnostic>;

/// Where and when a file is submitted.
pub struct Submitter {
    /// Absolute.
    pub directory: PathBuf,
    /// `NAME=value` entries.
    pub environment: Vec<OsText>,
    pub now: ZonedDateTime,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Wanted {
    Files,
    Directories,
    Any,
}

/// Where `queue from` and `queue matching` get their items.
pub trait Surroundings {
    fn read(&self, file: &str) -> Result<Arc<Source>>;
    fn output_of(&self, command: &[String]) -> Result<Arc<Source>>;
    /// The paths that fit a pattern of the shell's kind, in order.
    fn matching(&self, pattern: &str, wanted: Wanted) -> Result<Vec<String>>;
}

enum Step {
    Define(Arc<Definition>),
    Queue(Queue),
}

/// A file that has been read. Its jobs are made later, as they may depend on their ids.
pub struct SubmitFile {
    submitter: Submitter,
    predefined: Macros,
    steps: Vec<Step>,
    warnings: Vec<Diagnostic>,
}

impl SubmitFile {
    pub fn read(
        source: Arc<Source>,
        submitter: Submitter,
        around: &dyn Surroundings,
    ) -> Outcome<Self> {
        let predefined = predefined(&source, &submitter);
        let mut reader = Reader::new(predefined.clone());
        reader.open(Arc::clone(&source))?;
        let (mut steps, mut count) = (Vec::new(), 0usize);
        let mut referred_to = BTreeSet::from_iter(commands::names_referred_to(source.text()));
        while let Some(statement) = reader.statement()? {
            match statement {
                Statement::Defined(definition) => steps.push(Step::Define(definition)),
                Statement::Queue(line) => {
                    let queue = Queue::read(&line, &mut reader, around)?;
                    count = count.saturating_add(queue.jobs());
                    if count > MAX_JOBS {
                        let why = format!("a file may queue at most {MAX_JOBS} jobs; split it");
                        return Err(line.error_at(0, why));
                    }
                    if queue.jobs() == 0 {
                        reader.warnings.push(line.error_at(0, "this line queues no job"));
                    }
                    steps.push(Step::Queue(queue));
                }
            }
        }
        if !steps.iter().any(|step| matches!(step, Step::Queue(_))) {
            let end = source.place(source.text().trim_end().len());
            return Err(Diagnostic::new(
                end,
                "this file queues nothing; end it with a line 'queue'",
            ));
        }
        let Reader { macros, mut warnings, .. } = reader;
        referred_to
            .extend(macros.iter().flat_map(|set| commands::names_referred_to(set.raw.as_str())));
        for (meant, warning) in commands::misspelt(macros.iter(), &referred_to) {
            if meant == commands::EXECUTABLE[0] && macros.get(meant).is_none() {
                return Err(warning);
            }
            warnings.push(warning);
        }
        let too_late = steps.iter().rev().map_while(|step| match step {
            Step::Define(definition) => Some(definition),
            Step::Queue(_) => None,
        });
        warnings.extend(too_late.last().map(|first| {
            Diagnostic::new(first.place.clone(), "this follows the last 'queue', and has no effect")
        }));
        Ok(Self { submitter, predefined, steps, warnings })
    }

    /// The jobs in order, and the warnings about the file.
    pub fn jobs(&self, cluster: u64) -> Outcome<(Vec<Job>, Vec<Diagnostic>)> {
        let mut macros = self.predefined.clone();
        let (mut jobs, mut notes, mut budget) =
            (Vec::new(), Notes::default(), Budget::new(MAX_TEXT));
        for step in &self.steps {
            let queue = match step {
                Step::Queue(queue) => queue,
                Step::Define(definition) => {
                    macros.insert(Arc::clone(definition));
                    continue;
                }
            };
            let each = |item| (0..queue.count).map(move |step| (item, step));
            for ((index, item), step) in queue.items.iter().flat_map(each) {
                let process = jobs.len() as u32;
                let mut own = numbers(cluster, process, *index, step);
                own.extend(queue.definitions(item));
                macros.seed = self.predefined.seed.wrapping_add(process.into());
                jobs.push(with_definitions(&mut macros, own, |macros| {
                    let settings = Settings { macros, budget: &mut budget, notes: &mut notes };
                    job::build(settings, &self.submitter, process, queue.place.as_ref())
                })?);
            }
        }
        Ok((jobs, self.warnings.iter().cloned().chain(notes.into_warnings()).collect()))
    }
}

/// Calls `work` with `definitions` in force, and then puts back what they hid.
fn with_definitions<T>(
    macros: &mut Macros,
    definitions: Vec<Definition>,
    work: impl FnOnce(&Macros) -> T,
) -> T {
    let hide = |new: Definition| (new.name.clone(), macros.insert(new));
    let hidden: Vec<_> = definitions.into_iter().map(hide).collect();
    let result = work(macros);
    for (name, earlier) in hidden.into_iter().rev() {
        match earlier {
            Some(earlier) => drop(macros.insert(earlier)),
            None => macros.remove(&name),
        }
    }
    result
}

fn numbers(cluster: u64, process: u32, item: usize, step: usize) -> Vec<Definition> {
    let values: [(&[&str], String); 5] = [
        (&["Cluster", "ClusterId"], cluster.to_string()),
        (&["Process", "ProcId"], process.to_string()),
        (&["JobId"], format!("{cluster}.{process}")),
        (&["ItemIndex", "Row"], item.to_string()),
        (&["Step"], step.to_string()),
    ];
    let each = values.iter().flat_map(|(names, value)| names.iter().map(move |name| (name, value)));
    each.map(|(name, value)| Definition::built_in(name, value)).collect()
}

fn predefined(source: &Source, submitter: &Submitter) -> Macros {
    let variable = |entry: &OsText| {
        let entry = String::from_utf8_lossy(entry.bytes());
        entry.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned()))
    };
    let environment = submitter.environment.iter().filter_map(variable).collect();
    let now = &submitter.now;
    let mut macros = Macros::new(Dialect::Submit, environment, now.timestamp().as_second());
    for (name, value) in [
        ("SUBMIT_FILE", source.path().display().to_string()),
        ("SUBMIT_DIR", submitter.directory.display().to_string()),
        ("SUBMIT_TIME", now.timestamp().as_second().to_string()),
        ("YEAR", now.year().to_string()),
        ("MONTH", format!("{:02}", now.month())),
        ("DAY", format!("{:02}", now.day())),
        ("ARCH", crate::htcondor::config::architecture().into()),
        ("OPSYS", "LINUX".into()),
        ("IsLinux", "true".into()),
        ("IsWindows", "false".into()),
    ] {
        macros.insert(Definition::built_in(name, &value.replace('$', "$(DOLLAR)")));
    }
    macros
}
