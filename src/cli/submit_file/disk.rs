//! What a submit file needs from the file system, looked up as the user.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use glob::{MatchOptions, Pattern};
use nix::unistd::{AccessFlags, access};

use crate::error::{Context, Error, Result, fail};
use crate::htcondor::config::{Diagnostic, Source};
use crate::htcondor::submit::{Need, Surroundings, Use, Wanted};

/// How many paths one pattern may fit, at any of its levels.
const MAX_MATCHES: usize = 1_000_000;

pub struct Disk;

/// Reads a file, or standard input for `-`.
pub fn source(path: &Path) -> Result<Arc<Source>> {
    match path == Path::new("-") {
        true => Source::read_from(Path::new("<stdin>"), io::stdin().lock()),
        false => Source::read(path),
    }
    .context(|| format!("cannot read {}", path.display()))
}

impl Surroundings for Disk {
    fn read(&self, file: &str) -> Result<Arc<Source>> {
        source(Path::new(file))
    }

    fn output_of(&self, command: &[String]) -> Result<Arc<Source>> {
        let [program, arguments @ ..] = command else { fail!("no command stands before the '|'") };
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

    fn matching(&self, pattern: &str, wanted: Wanted) -> Result<Vec<String>> {
        let mut paths = vec![PathBuf::new()];
        for level in Path::new(pattern).iter().filter_map(|level| level.to_str()) {
            let mut deeper = Vec::new();
            for directory in &paths {
                deeper.extend(fitting(directory, level)?);
                if deeper.len() > MAX_MATCHES {
                    fail!("this pattern fits more than the limit of {MAX_MATCHES} paths");
                }
            }
            paths = deeper;
        }
        let wanted = if pattern.ends_with('/') { Wanted::Directories } else { wanted };
        let is_wanted = |path: &PathBuf| match wanted {
            Wanted::Files => path.exists() && !path.is_dir(),
            Wanted::Directories => path.is_dir(),
            Wanted::Any => path.exists(),
        };
        let text = |path: PathBuf| {
            let not_text =
                |name| Error::new(format!("the name {name:?} is not UTF-8; rename the file"));
            path.into_os_string().into_string().map_err(not_text)
        };
        paths.into_iter().filter(is_wanted).map(text).collect()
    }
}

/// The entries of `directory` that fit one level of a pattern. `glob::glob` would skip a name that
/// is not UTF-8 without a word, and so lose a job.
fn fitting(directory: &Path, level: &str) -> Result<Vec<PathBuf>> {
    if !level.contains(['*', '?', '[']) {
        return Ok(vec![directory.join(level)]);
    }
    let pattern =
        Pattern::new(level).map_err(|why| Error::new(format!("bad pattern: {}", why.msg)))?;
    let options = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
    let listed = Path::new(".").join(directory);
    let cannot_list = || format!("cannot list {}", listed.display());
    let entries = match listed.read_dir() {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(Vec::new());
        }
        entries => entries.context(cannot_list)?,
    };
    let mut paths = Vec::new();
    for entry in entries {
        let name = entry.context(cannot_list)?.file_name();
        if pattern.matches_with(&name.to_string_lossy(), options) {
            paths.push(directory.join(name));
        }
    }
    paths.sort();
    Ok(paths)
}

/// Refuses a path that is unfit for its use. A program that only lacks the permission to run gives
/// a warning, as HTCondor accepts it too.
pub fn check(need: &Need) -> Result<Option<Diagnostic>, Diagnostic> {
    let (path, shown) = (need.path.as_path(), need.path.display());
    let about =
        |why: String| Diagnostic::new(need.place.clone(), format!("{}: {why}", need.command));
    let allowed = |path: &Path, verb: &str, flags| {
        access(path, flags)
            .context(|| format!("cannot {verb} {}", path.display()))
            .map_err(|e| about(e.to_string()))
    };
    let parent = path.parent().unwrap_or(path);
    match need.usage {
        Use::Enter if path.exists() && !path.is_dir() => {
            return Err(about(format!("{shown} is not a directory")));
        }
        Use::Enter => allowed(path, "enter", AccessFlags::X_OK)?,
        _ if path.is_dir() => return Err(about(format!("{shown} is a directory; name a file"))),
        Use::Run => {
            allowed(path, "find", AccessFlags::F_OK).map_err(|mut error| {
                error.message += "; the path counts from this directory, and PATH is not searched";
                error
            })?;
            let warning = || about(format!("{shown} will not start until you make it executable"));
            return Ok(access(path, AccessFlags::X_OK).is_err().then(warning));
        }
        Use::Read => allowed(path, "read", AccessFlags::R_OK)?,
        Use::Write if path.exists() => allowed(path, "write", AccessFlags::W_OK)?,
        Use::Write if !parent.is_dir() => {
            return Err(about(format!(
                "there is no directory {}; create it first",
                parent.display()
            )));
        }
        Use::Write => allowed(parent, "write in", AccessFlags::W_OK | AccessFlags::X_OK)?,
    }
    Ok(None)
}
