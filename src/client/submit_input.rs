//! The files, standard input and commands from which a submit file and its items are read.

use std::io;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;

use crate::error::{Context, ErrorKind, Result, fail};
use crate::htcondor::config::Source;
use crate::htcondor::submit::{ItemSource, PathKind, matching_paths};

/// Reads and runs with the rights of the user who submits.
pub struct LocalItems;

/// Reads a file, or standard input for `-`.
pub fn source(path: &Path) -> Result<Arc<Source>> {
    match path == Path::new("-") {
        true => Source::read_from(Path::new("<stdin>"), io::stdin().lock()),
        false => Source::read(path),
    }
    .context(|| format!("cannot read {}", path.display()))
}

impl ItemSource for LocalItems {
    fn read(&self, file: &str) -> Result<Arc<Source>> {
        source(Path::new(file))
    }

    fn output_of(&self, command: &[String]) -> Result<Arc<Source>> {
        let [program, arguments @ ..] = command else {
            fail!(kind: ErrorKind::Invalid, "no command stands before the '|'")
        };
        let cannot_run = || format!("cannot run {program}");
        let (reader, writer) = io::pipe().context(cannot_run)?;
        let child =
            Command::new(program).args(arguments).stdin(Stdio::null()).stdout(writer).spawn();
        let mut child = child.context(cannot_run)?;
        let rows = Source::read_from(Path::new(&format!("<output of {program}>")), reader);
        if rows.is_err() {
            child.kill().context(|| format!("cannot stop {program}"))?;
        }
        let status = child.wait().context(cannot_run)?;
        let rows = rows.context(|| format!("cannot read the output of {program}"))?;
        if !status.success() {
            fail!("{program} failed ({status}), so its rows may be incomplete");
        }
        Ok(rows)
    }

    fn matching(&self, pattern: &str, wanted: PathKind) -> Result<Vec<String>> {
        matching_paths(pattern, wanted)
    }
}
