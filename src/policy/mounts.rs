//! The knobs for private mounts. Earlier releases ignored them, so no value is an error.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use super::knob_reader::KnobReader;
use crate::htcondor::classad::{Expr, Kind, eval_alone};
use crate::htcondor::config::{Host, quoted};
use crate::job::{PrivateMounts, is_separator};

pub const UNDER_SCRATCH: &str = "MOUNT_UNDER_SCRATCH";
pub const DEV_SHM: &str = "MOUNT_PRIVATE_DEV_SHM";
const NOT_ROOT: &str = "only root can make private mounts, so the jobs of this user's agent go \
                        without; run the agent as root, or unset this";
/// A job's first process holds two descriptors for each, within its submitter's limit.
const MAX_DIRECTORIES: usize = 32;

/// HTCondor takes an expression that gives a string, and before that took the bare list.
fn list_in(text: &str, now: i64) -> Result<String, String> {
    if text.contains('#') {
        return Err("a comment needs a line of its own".into());
    }
    let Ok(expr) = text.parse::<Expr>() else { return Ok(text.into()) };
    let mut reads_ad = false;
    expr.walk(&mut |part| reads_ad |= matches!(part.kind(), Kind::Attribute(..) | Kind::Ad(_)));
    let list = eval_alone(&expr, now).as_str().filter(|_| !reads_ad).map(String::from);
    list.ok_or_else(|| {
        format!("{} is not a fixed list of directories, such as /tmp, /var/tmp", quoted(text))
    })
}

fn directory(word: &str) -> Option<PathBuf> {
    let path = Path::new(word);
    let is_plain = !word.contains('\0') && path.components().all(|it| it != Component::ParentDir);
    (is_plain && path.is_absolute() && path.parent().is_some()).then(|| path.components().collect())
}

fn directories(reader: &mut KnobReader, now: i64) -> BTreeSet<PathBuf> {
    let mut found = BTreeSet::new();
    let Some(text) = reader.text(UNDER_SCRATCH) else { return found };
    let mut doubt = |why: String| reader.refuse("bad-value", UNDER_SCRATCH, why);
    // `$(LOCAL_DIR)/tmp` must not come to mean `/tmp`.
    let list = match text.undefined.is_empty() {
        true => list_in(text.as_str().trim(), now),
        false => Err("it needs a macro that is not defined".into()),
    };
    let list = list.map_err(&mut doubt).unwrap_or_default();
    let words = list.split(is_separator).map(|word| word.trim_matches('"'));
    for word in words.filter(|word| !word.is_empty()) {
        if found.len() == MAX_DIRECTORIES {
            doubt(format!(
                "the list goes on after {MAX_DIRECTORIES} directories, which is the most"
            ));
            break;
        }
        match directory(word) {
            Some(path) => drop(found.insert(path)),
            None => doubt(format!(
                "{} is not the absolute path of a directory below /, such as /tmp",
                quoted(word)
            )),
        }
    }
    found
}

pub fn read(reader: &mut KnobReader, host: &Host) -> PrivateMounts {
    reader.leniently(|reader| {
        let dev_shm = reader.switch(DEV_SHM, false);
        let mut directories = directories(reader, host.now);
        directories.retain(|path| !(dev_shm && path.starts_with(PrivateMounts::DEV_SHM)));
        let directories = directories.iter().map(|path| path.as_path().into()).collect();
        PrivateMounts { directories, dev_shm }
    })
}

/// Why jobs will not get what a knob says, with that knob. `flaw` says why a directory cannot be hidden.
pub fn obstacles(
    mounts: &PrivateMounts,
    host: &Host,
    flaw: impl Fn(&Path) -> Option<&'static str>,
) -> Vec<(&'static str, String)> {
    let directories = mounts.directories.iter().map(|it| (UNDER_SCRATCH, it.path()));
    let shm = mounts.dev_shm.then_some((DEV_SHM, Path::new(PrivateMounts::DEV_SHM)));
    let obstacle = |(knob, path): (&'static str, &Path)| {
        let why = match host.is_root {
            true => format!("{} is skipped, as {}", quoted(&path.to_string_lossy()), flaw(path)?),
            false => NOT_ROOT.into(),
        };
        Some((knob, format!("{knob}: {why}")))
    };
    directories.chain(shm).filter_map(obstacle).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::htcondor::config::Config;
    use crate::policy::Policy;

    /// The directories, and the doubts. The configuration must load.
    fn outcome(text: &str) -> (String, Vec<String>) {
        let host =
            Host { is_root: true, cpus: 1, memory: crate::job::Size(1 << 30), ..Host::default() };
        let config = Config::parse("test", text, &host).unwrap();
        let Policy { settings, doubts, .. } = Policy::compile(&config, &host).unwrap();
        (settings.mounts.list(), doubts.into_iter().map(|doubt| doubt.message).collect())
    }

    #[test]
    fn every_spelling_of_a_list_gives_the_same() {
        for list in [
            "/tmp,/var/tmp",
            "/var/tmp/  /tmp, /tmp",
            r#""/tmp,/var/tmp""#,
            r#""/tmp", "/var/tmp""#,
            r#"strcat("/tmp,", "/var/tmp")"#,
        ] {
            let found = outcome(&format!("{UNDER_SCRATCH} = {list}"));
            assert_eq!(found, ("/tmp,/var/tmp".into(), vec![]), "{list}");
        }
        assert_eq!(outcome("MOUNT_UNDER_SCRATCH = \"\""), (String::new(), vec![]));
    }

    #[test]
    fn a_bad_value_is_one_doubt_and_never_an_error() {
        for (text, used, doubt) in [
            ("MOUNT_UNDER_SCRATCH = /tmp, var/tmp", "/tmp", "absolute path"),
            ("MOUNT_UNDER_SCRATCH = /", "", "absolute path"),
            ("MOUNT_UNDER_SCRATCH = /tmp/..", "", "absolute path"),
            ("MOUNT_UNDER_SCRATCH = true", "", "not a fixed list"),
            ("MOUNT_UNDER_SCRATCH = /tmp # not /home", "", "a line of its own"),
            ("MOUNT_UNDER_SCRATCH = $(LOCAL_DIR)/tmp", "", "not defined"),
            (r#"MOUNT_UNDER_SCRATCH = ifThenElse(Owner =?= "a", "/tmp", "")"#, "", "fixed list"),
            ("A = $(B)\nB = $(A)\nMOUNT_UNDER_SCRATCH = $(A)", "", ""),
            ("MOUNT_PRIVATE_DEV_SHM = perhaps", "", "true or false"),
        ] {
            let (list, doubts) = outcome(text);
            assert_eq!((list.as_str(), doubts.len()), (used, 1), "{text}: {doubts:?}");
            assert!(doubts[0].contains(doubt), "{doubts:?}");
        }
    }
}
