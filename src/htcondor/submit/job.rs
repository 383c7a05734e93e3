//! Makes one job from the settings in force.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};

use super::commands::*;
use super::settings::{Setting, Settings};
use super::{Outcome, Submitter, words};
use crate::htcondor::classad::{Ad, Context, Expr, Value};
use crate::htcondor::config::{Diagnostic, Place, quoted};
use crate::job::{Cpus, JobSpec, OsText, Size, Span, Submission};

/// What a job does with a path.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Use {
    Enter,
    Run,
    Read,
    Write,
}

/// A path that must be fit for its use.
#[derive(Debug)]
pub struct Need {
    pub path: PathBuf,
    pub usage: Use,
    pub command: &'static str,
    pub place: Option<Place>,
}

#[derive(Debug)]
pub struct Job {
    pub submission: Submission,
    pub needs: Vec<Need>,
    /// The job as HTCondor would store it, without its arguments and environment. The name of a
    /// custom attribute begins with `+`.
    pub ad: Vec<(String, Expr)>,
}

const NO_FILE: &str = "/dev/null";
/// What expressions see as `RequestMemory`, in MiB, when the file asks for none.
const USUAL_MEMORY: i64 = 128;

struct Builder<'a> {
    settings: Settings<'a>,
    submitter: &'a Submitter,
    spec: JobSpec,
    needs: Vec<Need>,
    ad: Vec<(String, Expr)>,
    /// What the expression of a request or a time may refer to.
    known: Ad,
}

pub fn build(
    settings: Settings,
    submitter: &Submitter,
    process: u32,
    queue: Option<&Place>,
) -> Outcome<Job> {
    let spec = JobSpec { process: Some(process), ..JobSpec::default() };
    let (needs, ad, known) = Default::default();
    let mut job = Builder { settings, submitter, spec, needs, ad, known };
    job.universe()?;
    job.command(queue)?;
    job.files()?;
    job.attributes()?;
    job.requests()?;
    job.stopping()?;
    job.name()?;
    job.settings.note_passed_over()?;
    let environment = job.environment()?;
    let refuse = |why| Diagnostic::new(queue.cloned(), why);
    job.spec.check().map_err(|invalid| refuse(invalid.0))?;
    let bytes = environment.iter().map(|entry| entry.bytes().len()).sum();
    job.settings.budget.spend(bytes).map_err(refuse)?;
    Ok(Job { submission: Submission { spec: job.spec, environment }, needs: job.needs, ad: job.ad })
}

impl Builder<'_> {
    fn show(&mut self, name: &str, value: impl Into<Expr>) {
        self.ad.push((name.into(), value.into()));
    }

    fn show_path(&mut self, name: &str, path: &Path) {
        self.show(name, OsText::from(path).to_string().as_str());
    }

    fn need(&mut self, base: &Path, setting: &Setting, command: Command, usage: Use) -> PathBuf {
        let path: PathBuf = base.join(setting.as_str()).components().collect();
        let (command, place) = (command[0], setting.place());
        self.needs.push(Need { path: path.clone(), usage, command, place });
        path
    }

    fn universe(&mut self) -> Outcome<()> {
        let is_vanilla = |name: &str| name.eq_ignore_ascii_case("vanilla") || name == "5";
        if let Some(other) = self.settings.get(UNIVERSE)?.filter(|set| !is_vanilla(set.as_str())) {
            let name = quoted(other.as_str());
            return Err(other.error(format!("jobpen runs only vanilla jobs, not {name}")));
        }
        match self.settings.get(IMAGE)? {
            Some(image) => Err(image.error(
                "jobpen runs only vanilla jobs; make the container's runtime the executable",
            )),
            None => Ok(()),
        }
    }

    fn command(&mut self, queue: Option<&Place>) -> Outcome<()> {
        let (program, arguments) = match (self.settings.get(EXECUTABLE)?, self.settings.get(SHELL)?)
        {
            (Some(executable), _) => {
                let split =
                    |set: Setting| words::arguments(set.as_str()).map_err(|why| set.error(why));
                let arguments = self.settings.get(ARGUMENTS)?.map(split).transpose()?;
                let program =
                    self.need(&self.submitter.directory, &executable, EXECUTABLE, Use::Run);
                (program, arguments.unwrap_or_default())
            }
            (None, Some(line)) => ("/bin/sh".into(), vec!["-c".into(), line.as_str().into()]),
            (None, None) => {
                let why = "this job has no program; put 'executable = FILE' above this line";
                return Err(Diagnostic::new(queue.cloned(), why));
            }
        };
        self.show_path("Cmd", &program);
        self.spec.command.push(program.as_path().into());
        self.spec.command.extend(arguments.iter().map(|argument| OsText::from(argument.as_str())));
        Ok(())
    }

    fn files(&mut self) -> Outcome<()> {
        let directory = match self.settings.get(INITIALDIR)? {
            Some(set) => self.need(&self.submitter.directory, &set, INITIALDIR, Use::Enter),
            None => self.submitter.directory.clone(),
        };
        self.show_path("Iwd", &directory);
        let mut stream = |name, command, usage| -> Outcome<Option<OsText>> {
            let set = self.settings.get(command)?;
            self.show(name, set.as_ref().map_or(NO_FILE, Setting::as_str));
            let path = set.map(|set| self.need(&directory, &set, command, usage));
            Ok(Some(path.as_deref().unwrap_or(Path::new(NO_FILE)).into()))
        };
        let (input, output) = (stream("In", INPUT, Use::Read)?, stream("Out", OUTPUT, Use::Write)?);
        let error = stream("Err", ERROR, Use::Write)?;
        (self.spec.input, self.spec.output, self.spec.error) = (input, output, error);
        if let Some(set) = self.settings.get(LOG)? {
            let log = self.need(&directory, &set, LOG, Use::Write);
            self.show_path("UserLog", &log);
            self.spec.log = Some(log.as_path().into());
        }
        self.spec.directory = Some(directory.as_path().into());
        Ok(())
    }

    fn attributes(&mut self) -> Outcome<()> {
        for (name, command) in
            [("Requirements", REQUIREMENTS), ("MaxJobRetirementTime", RETIREMENT_TIME)]
        {
            if let Some(set) = self.settings.get(command)? {
                self.show(name, set.expression()?);
                self.spec.attrs.insert(name.into(), set.as_str().into());
            }
        }
        for (name, set) in self.settings.attributes()? {
            let expression = set.expression()?;
            self.known.insert(name.as_str(), expression.clone());
            self.show(&format!("+{name}"), expression);
            self.spec.attrs.retain(|other, _| !other.eq_ignore_ascii_case(&name));
            // These have fields of their own, which the agent shows to policy.
            let is_alias = |command: &Command| command[1].eq_ignore_ascii_case(&name);
            if ![REQUEST_CPUS, REQUEST_MEMORY, KILL_SIG, VACATE_TIME].iter().any(is_alias) {
                self.spec.attrs.insert(name, set.as_str().into());
            }
        }
        Ok(())
    }

    /// The number that an expression comes to now. Plain `undefined` asks for the default.
    fn number(&self, set: &Setting, expression: &Expr, unit: &str) -> Outcome<Option<f64>> {
        if expression.literal() == Some(Value::Undefined) {
            return Ok(None);
        }
        let now = self.submitter.now.timestamp().as_second();
        let value = Context::new(&self.known, &Ad::default(), now).eval(expression);
        value.number().filter(|number| *number >= 0.0).map(Some).ok_or_else(|| {
            set.error(format!(
                "{} comes to {}, not to a number of {unit}; \
                 it is worked out now, from the job's own attributes",
                quoted(set.as_str()),
                quoted(&value.to_string())
            ))
        })
    }

    fn requests(&mut self) -> Outcome<()> {
        let cpus = self.settings.get(REQUEST_CPUS)?.map(|set| Ok((set.expression()?, set)));
        let memory = self.settings.get(REQUEST_MEMORY)?.map(|set| Ok((memory(&set)?, set)));
        let (cpus, memory): (Outcome<_>, Outcome<_>) = (cpus.transpose(), memory.transpose());
        let (cpus, memory) = (cpus?, memory?);
        for (name, given, usual) in
            [("RequestMemory", &memory, USUAL_MEMORY), ("RequestCpus", &cpus, 1)]
        {
            let given = given.as_ref().map(|(expression, _)| expression.clone());
            self.known.insert(name, given.clone().unwrap_or(usual.into()));
            self.ad.extend(given.map(|expression| (name.into(), expression)));
        }
        if let Some((expression, set)) = cpus {
            let count = self.number(&set, &expression, "CPUs")?.map(Cpus::try_from);
            self.spec.request_cpus = count.transpose().map_err(|why| set.error(why))?;
        }
        if let Some((expression, set)) = memory {
            let mib = self.number(&set, &expression, "MiB")?.filter(|mib| *mib > 0.0);
            self.spec.request_memory = mib.map(|mib| Size::from_mib(mib.ceil() as u64));
            if self.spec.request_memory > Some(Size::MAX) {
                return Err(set.error("that is more than any machine has; a bare number is in MiB"));
            }
        }
        Ok(())
    }

    fn time(&mut self, command: Command, name: &str) -> Outcome<Option<Span>> {
        let Some(set) = self.settings.get(command)? else { return Ok(None) };
        let expression = set.expression().map_err(|mut error| {
            error.message += "; give a number of seconds";
            error
        })?;
        let seconds = self.number(&set, &expression, "seconds")?;
        self.show(name, expression);
        Ok(seconds.map(Span::clamped))
    }

    fn stopping(&mut self) -> Outcome<()> {
        if let Some(set) = self.settings.get(KILL_SIG)? {
            let signal = set.as_str().trim_matches('"').parse().map_err(|why| set.error(why))?;
            self.spec.signal = Some(signal);
            self.show("KillSig", signal.to_string().as_str());
        }
        self.spec.grace = self.time(VACATE_TIME, "JobMaxVacateTime")?;
        let limit = self.time(TIME_LIMIT, "AllowedExecuteDuration")?;
        self.spec.time_limit = limit.filter(|limit| *limit > Span::ZERO);
        if let Some(set) = self.settings.get(REQUEUE)? {
            self.spec.requeue = set.truth().ok_or_else(|| set.error("write true or false"))?;
        }
        Ok(())
    }

    fn name(&mut self) -> Outcome<()> {
        let Some(set) = self.settings.get(BATCH_NAME)? else { return Ok(()) };
        let name = set.as_str().trim_matches('"');
        self.show("JobBatchName", name);
        match name.parse() {
            Ok(name) => self.spec.name = Some(name),
            Err(why) => {
                self.settings.notes.warn(&set.name, || set.error(format!("is ignored: {why}")));
            }
        }
        Ok(())
    }

    fn environment(&mut self) -> Outcome<Vec<OsText>> {
        let mut variables = BTreeMap::new();
        if let Some(set) = self.settings.get(GETENV)? {
            let is_wanted = inherited(&set)?;
            let entries = self.submitter.environment.iter().map(|entry| (name_of(entry), entry));
            let wanted = entries.filter(|(name, _)| is_wanted(&String::from_utf8_lossy(name)));
            variables.extend(wanted.map(|(name, entry)| (name.to_vec(), entry.clone())));
        }
        if let Some(set) = self.settings.get(ENVIRONMENT)? {
            for (name, value) in words::environment(set.as_str()).map_err(|why| set.error(why))? {
                let entry = format!("{name}={value}").into_bytes();
                variables.insert(name.into_bytes(), entry.into());
            }
        }
        Ok(variables.into_values().collect())
    }
}

fn name_of(entry: &OsText) -> &[u8] {
    entry.bytes().split(|byte| *byte == b'=').next().unwrap_or_default()
}

/// `request_memory` in MiB: a number with a unit is converted, and the rest is an expression.
fn memory(set: &Setting) -> Outcome<Expr> {
    let text = set.as_str();
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    if unit.len() == text.len() || !unit.trim_start().chars().all(char::is_alphabetic) {
        return set.expression();
    }
    let size = if unit.is_empty() { format!("{text}M").parse() } else { text.parse::<Size>() };
    Ok((size.map_err(|why| set.error(why))?.mib() as i64).into())
}

/// Reads `getenv`: true, false, or patterns for names, where `!` leaves names out.
fn inherited(set: &Setting) -> Outcome<impl Fn(&str) -> bool + use<>> {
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
