//! `STARTD_CRON_JOBLIST`, and the knobs of each probe in it.

use std::sync::Arc;

use crate::htcondor::classad::{Expr, Name};
use crate::htcondor::config::quoted;
use crate::htcondor::submit::words;
use crate::job::{Invalid, Span, without_prefix};
use crate::policy::knob_reader::KnobReader;

pub const LIST_KNOB: &str = "STARTD_CRON_JOBLIST";
pub const USER_KNOB: &str = "JOBPEN_PROBE_USER";
pub const TIMEOUT_KNOB_PREFIX: &str = "JOBPEN_PROBE_TIMEOUT_";

const SUFFIXES: &str =
    "EXECUTABLE ARGS ENV CWD PREFIX MODE PERIOD CONDITION KILL RECONFIG RECONFIG_RERUN";
const MAX_PROBES: usize = 64;
const MAX_NAME_BYTES: usize = 64;
const SHORTEST_PERIOD: Span = Span::from_millis(100);
/// Between two runs of a `WaitForExit` probe whose period is 0.
const DEFAULT_REST: Span = Span::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ProbeMode {
    /// From one start to the next.
    Periodic(Span),
    /// From an exit to the next start. Each ad counts as soon as it is printed.
    WaitForExit(Span),
    OneShot,
    /// HTCondor runs only its benchmarks on demand, and so never such a probe.
    OnDemand,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ProbeProgram {
    /// The executable and its arguments.
    pub command: Vec<String>,
    pub environment: Vec<(String, String)>,
    pub directory: String,
    /// `None` for the default.
    pub user: Option<String>,
    pub mode: ProbeMode,
    pub time_limit: Span,
    pub condition: Option<Expr>,
    /// `KILL`: a run may not outlast its period.
    pub ends_with_period: bool,
    /// `RECONFIG`.
    pub hangs_up_at_reload: bool,
    /// `RECONFIG_RERUN`.
    pub reruns_at_reload: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Probe {
    pub name: String,
    /// Goes before the name of each attribute that it prints.
    pub prefix: String,
    /// The resource whose inventory it prints, if it is for that.
    pub resource: Option<String>,
    /// A faulty definition makes a probe that has failed, as the first release loaded such files.
    pub program: Result<ProbeProgram, Invalid>,
}

pub fn has_prefix(name: &Name, prefix: &str) -> bool {
    without_prefix(name.as_str(), prefix).is_some()
}

impl Probe {
    /// Every knob that is read for it.
    pub fn knobs(&self) -> impl Iterator<Item = String> {
        let own = SUFFIXES.split(' ').filter(|_| self.resource.is_none());
        let own = own.map(|suffix| format!("STARTD_CRON_{}_{suffix}", self.name));
        own.chain([format!("{TIMEOUT_KNOB_PREFIX}{}", self.name)])
    }

    pub fn condition(&self) -> Option<&Expr> {
        self.program.as_ref().ok()?.condition.as_ref()
    }

    /// Whether it can ever print this attribute.
    pub fn may_supply(&self, name: &Name) -> bool {
        let runs = self.program.as_ref().ok().is_none_or(|it| it.mode != ProbeMode::OnDemand);
        runs && has_prefix(name, &self.prefix)
    }
}

impl ProbeProgram {
    /// One that runs at the start and at each reload.
    pub fn once(command: Vec<String>, user: Option<String>, time_limit: Span) -> Self {
        Self {
            command,
            environment: Vec::new(),
            directory: "/".into(),
            user,
            mode: ProbeMode::OneShot,
            time_limit,
            condition: None,
            ends_with_period: false,
            hangs_up_at_reload: false,
            reruns_at_reload: true,
        }
    }
}

pub fn read_user(reader: &mut KnobReader) -> Option<String> {
    reader.text(USER_KNOB).map(|text| text.as_str().trim().trim_matches('"').into())
}

pub fn read_time_limit(reader: &mut KnobReader, probe: &str) -> Option<Span> {
    reader.time(&format!("{TIMEOUT_KNOB_PREFIX}{probe}"), &(SHORTEST_PERIOD..=Span::MAX))
}

fn is_word(text: &str) -> bool {
    text.len() <= MAX_NAME_BYTES && text.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_')
}

/// The probes, in the order of the list. `reader` gets a fault for each mistake.
pub fn read_all(reader: &mut KnobReader, time_limit: Span) -> Vec<Arc<Probe>> {
    let mut probes: Vec<Arc<Probe>> = Vec::new();
    for name in reader.words(LIST_KNOB).unwrap_or_default() {
        let name = name.trim_matches('"').to_owned();
        if name.is_empty() || !is_word(&name) {
            let why = format!("use up to {MAX_NAME_BYTES} letters, digits and '_'");
            reader.refuse("bad-value", LIST_KNOB, format!("{} is no name; {why}", quoted(&name)));
            continue;
        }
        if probes.iter().any(|probe| probe.name.eq_ignore_ascii_case(&name)) {
            continue;
        }
        if probes.len() == MAX_PROBES {
            let why =
                format!("{name} and those after it are over the limit of {MAX_PROBES} probes");
            reader.refuse("bad-value", LIST_KNOB, why);
            break;
        }
        probes.push(ProbeKnobs { reader, name: &name }.read(time_limit).into());
    }
    probes
}

struct ProbeKnobs<'r, 'a> {
    reader: &'r mut KnobReader<'a>,
    name: &'r str,
}

impl ProbeKnobs<'_, '_> {
    fn knob(&self, suffix: &str) -> String {
        format!("STARTD_CRON_{}_{suffix}", self.name)
    }

    fn parsed<T>(
        &mut self,
        suffix: &str,
        parse: impl FnOnce(&str) -> Result<T, Invalid>,
    ) -> Option<T> {
        let knob = self.knob(suffix);
        let text = self.reader.text(&knob)?;
        parse(text.as_str().trim()).map_err(|why| self.reader.refuse("bad-value", &knob, why)).ok()
    }

    fn path(&mut self, suffix: &str) -> Option<String> {
        self.parsed(suffix, |text| match text.trim_matches('"') {
            path if path.contains(" #") => Err(Invalid("a comment needs a line of its own".into())),
            path if path.starts_with('/') => Ok(path.into()),
            path => Err(Invalid(format!("{} is not an absolute path", quoted(path)))),
        })
    }

    fn switch(&mut self, suffix: &str) -> bool {
        self.reader.switch(&self.knob(suffix), false)
    }

    /// For a knob that gave no value. It has no place of its own if it is not set.
    fn require(&mut self, suffix: &str, faults_before: usize) {
        if self.reader.faults.len() == faults_before {
            let why = format!("{} needs {}", self.name, self.knob(suffix));
            self.reader.refuse("bad-value", LIST_KNOB, why);
        }
    }

    fn period(&mut self, least: Span) -> Option<Span> {
        self.reader.time(&self.knob("PERIOD"), &(least..=Span::MAX))
    }

    fn mode(&mut self) -> ProbeMode {
        const MODES: [&str; 4] = ["Periodic", "WaitForExit", "OneShot", "OnDemand"];
        let before = self.reader.faults.len();
        let word = self.parsed("MODE", |text| {
            let known =
                MODES.into_iter().find(|it| it.eq_ignore_ascii_case(text.trim_matches('"')));
            known
                .ok_or_else(|| Invalid(format!("{} is none of {}", quoted(text), MODES.join(", "))))
        });
        match word {
            Some("OneShot") => ProbeMode::OneShot,
            Some("OnDemand") => ProbeMode::OnDemand,
            Some("WaitForExit") => {
                let rest = self.period(Span::ZERO).filter(|rest| *rest > Span::ZERO);
                ProbeMode::WaitForExit(rest.unwrap_or(DEFAULT_REST).max(SHORTEST_PERIOD))
            }
            _ => ProbeMode::Periodic(self.period(SHORTEST_PERIOD).unwrap_or_else(|| {
                self.require("PERIOD", before);
                Span::MAX
            })),
        }
    }

    fn read(mut self, time_limit: Span) -> Probe {
        let before = self.reader.faults.len();
        let executable = self.path("EXECUTABLE");
        if executable.is_none() {
            self.require("EXECUTABLE", before);
        }
        let prefix = self.parsed("PREFIX", |text| match text.trim_matches('"') {
            prefix if is_word(prefix) => Ok(prefix.to_owned()),
            prefix => Err(Invalid(format!("{} is not letters, digits and '_'", quoted(prefix)))),
        });
        let arguments = self.parsed("ARGS", words::arguments).unwrap_or_default();
        let own_limit = read_time_limit(self.reader, self.name);
        let condition = |text: &str| text.parse().map_err(|why| Invalid(format!("{why}")));
        let program = ProbeProgram {
            command: executable.into_iter().chain(arguments).collect(),
            environment: self.parsed("ENV", words::environment).unwrap_or_default(),
            directory: self.path("CWD").unwrap_or_else(|| "/".into()),
            user: read_user(self.reader),
            mode: self.mode(),
            time_limit: own_limit.unwrap_or(time_limit),
            condition: self.parsed("CONDITION", condition),
            ends_with_period: self.switch("KILL"),
            hangs_up_at_reload: self.switch("RECONFIG"),
            reruns_at_reload: self.switch("RECONFIG_RERUN"),
        };
        let program = match self.reader.faults.get(before) {
            Some(fault) => Err(Invalid(fault.diagnostic.message.clone())),
            None => Ok(program),
        };
        Probe {
            name: self.name.into(),
            prefix: prefix.unwrap_or_default(),
            resource: None,
            program,
        }
    }
}
