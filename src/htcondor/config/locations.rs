//! Which files make up the configuration.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::Environment;
use crate::error::{Context, Result};

/// How the copies that editors, administrators and package managers leave beside a file are named.
const BACKUP_ENDINGS: &[&str] =
    &["~", ".bak", ".orig", ".old", ".rej", ".save", ".swp", ".tmp", ".disabled"];
const PACKAGE_EXTENSIONS: &[&str] = &["dpkg-", "ucf-", "rpm"];

/// The files to read, in order: the named one alone, or else those that exist in the default place.
pub fn files(named: Option<&Path>, environment: &Environment, root: bool) -> Result<Vec<PathBuf>> {
    let variable = |name| environment.get(name).filter(|value| !value.is_empty()).map(Path::new);
    if let Some(path) = named.or_else(|| variable("JOBPEN_CONFIG")) {
        return Ok(vec![path.into()]);
    }
    let absolute = |name| variable(name).filter(|path| path.is_absolute());
    let base = match root {
        true => Some(PathBuf::from("/etc")),
        false => absolute("XDG_CONFIG_HOME")
            .map(PathBuf::from)
            .or_else(|| absolute("HOME").map(|home| home.join(".config"))),
    };
    base.map_or(Ok(Vec::new()), |base| files_in(&base.join("jobpen")))
}

fn files_in(directory: &Path) -> Result<Vec<PathBuf>> {
    let (main, extras) = (directory.join("jobpen.conf"), directory.join("conf.d"));
    let cannot_read = |path: &Path| format!("cannot read {}", path.display());
    // A dangling link is not a missing file: reading it fails, and says so.
    let has_main =
        unless_missing(main.symlink_metadata()).context(|| cannot_read(&main))?.is_some();
    let entries = unless_missing(extras.read_dir()).context(|| cannot_read(&extras))?;
    let mut files = Vec::new();
    for entry in entries.into_iter().flatten() {
        let entry = entry.context(|| cannot_read(&extras))?;
        let is_special = entry.path().metadata().is_ok_and(|found| !found.is_file());
        if !is_special && !is_backup(&entry.file_name().to_string_lossy()) {
            files.push(entry.path());
        }
    }
    files.sort();
    Ok(has_main.then_some(main).into_iter().chain(files).collect())
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

fn is_backup(name: &str) -> bool {
    let extension = name.rsplit_once('.').map_or("", |(_, extension)| extension);
    name.starts_with(['.', '#'])
        || BACKUP_ENDINGS.iter().any(|ending| name.ends_with(ending))
        || PACKAGE_EXTENSIONS.iter().any(|kind| extension.starts_with(kind))
}
