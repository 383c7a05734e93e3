//! Where cgroup v2 is mounted, and where this process is in it.

use std::ffi::OsString;
use std::io::Read;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use crate::error::{Context, Error, Result};
use crate::job::plain;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mount {
    pub point: PathBuf,
    /// This process's cgroup, as a directory beneath `point`.
    pub own: PathBuf,
    /// Whether v1 hierarchies are mounted too. They hold the controllers that v2 then lacks.
    pub hybrid: bool,
}

fn read(path: &str) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(8192);
    let read =
        std::fs::File::open(path).and_then(|file| file.take(u64::MAX).read_to_end(&mut bytes));
    read.map(|_| bytes).context(|| format!("cannot read {path}; is /proc mounted?"))
}

/// Undoes the `\040` that `mountinfo` writes for a space.
fn unescaped(mut field: &[u8]) -> PathBuf {
    let mut bytes = Vec::new();
    while let [first, rest @ ..] = field {
        let octal = rest.get(..3).filter(|_| *first == b'\\');
        let escaped =
            octal.and_then(|digits| u8::from_str_radix(str::from_utf8(digits).ok()?, 8).ok());
        bytes.push(escaped.unwrap_or(*first));
        field = &rest[if escaped.is_some() { 3 } else { 0 }..];
    }
    OsString::from_vec(bytes).into()
}

impl Mount {
    pub fn find() -> Result<Self> {
        Self::from_text(&read("/proc/self/mountinfo")?, &read("/proc/self/cgroup")?)
    }

    fn from_text(mountinfo: &[u8], cgroups: &[u8]) -> Result<Self> {
        let own = cgroups.split(|byte| *byte == b'\n').find_map(|line| line.strip_prefix(b"0::"));
        let own = PathBuf::from(OsString::from_vec(own.unwrap_or(b"/").to_vec()));
        let (mut hybrid, mut mounts) = (false, Vec::new());
        for line in mountinfo.split(|byte| *byte == b'\n') {
            let mut fields = line.split(|byte| *byte == b' ').skip(3);
            let (root, point) = (fields.next(), fields.next());
            match (root, point, fields.skip_while(|field| *field != b"-").nth(1)) {
                (Some(root), Some(point), Some(b"cgroup2")) => {
                    mounts.push((unescaped(root), unescaped(point)));
                }
                (_, _, Some(b"cgroup")) => hybrid = true,
                _ => {}
            }
        }
        if mounts.is_empty() {
            return Err(Error::new(
                "cgroup v2 is not mounted, so no job can be contained; boot with \
                 systemd.unified_cgroup_hierarchy=1, or as root: mount -t cgroup2 none DIRECTORY",
            ));
        }
        // The usual place goes first: other mounts are often someone's private or read-only view.
        mounts.sort_by_key(|(_, point)| !point.starts_with("/sys/fs/cgroup"));
        let reaching = mounts.into_iter().find_map(|(root, point)| {
            let below = own.strip_prefix(root).ok().filter(|below| !below.starts_with(".."))?;
            Some(Self {
                own: point.components().chain(below.components()).collect(),
                point,
                hybrid,
            })
        });
        reaching.ok_or_else(|| {
            Error::new(format!(
                "no cgroup v2 mount reaches this process's cgroup, {}; mount cgroup2 inside this \
                 container, or name a cgroup with --cgroup-parent",
                plain(own.display())
            ))
        })
    }

    pub fn is_cgroup2(path: &Path) -> nix::Result<bool> {
        use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, statfs};
        Ok(statfs(path)?.filesystem_type() == CGROUP2_SUPER_MAGIC)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const V1: &str = "30 25 0:26 / /sys/fs/cgroup/cpu rw shared:9 - cgroup cgroup rw,cpu\n";

    fn find(mountinfo: &str, own: &str) -> Result<Mount> {
        Mount::from_text(mountinfo.as_bytes(), format!("1:cpu:/x\n0::{own}\n").as_bytes())
    }

    #[test]
    fn a_hybrid_host_uses_its_unified_mount() {
        let text = format!("{V1}31 25 0:27 / /sys/fs/cgroup/unified rw - cgroup2 none rw\n");
        let mount = find(&text, "/a.slice/b").unwrap();
        assert_eq!(mount.own, Path::new("/sys/fs/cgroup/unified/a.slice/b"));
        assert!(mount.hybrid);
    }

    #[test]
    fn a_mount_of_a_subtree_reaches_only_that_subtree() {
        let text = "31 25 0:27 /outer /my\\040cgroups rw shared:1 master:2 - cgroup2 none rw\n";
        assert_eq!(find(text, "/outer/job").unwrap().own, Path::new("/my cgroups/job"));
        assert!(find(text, "/other").unwrap_err().to_string().contains("--cgroup-parent"));
    }

    #[test]
    fn v1_alone_is_refused_with_the_cure() {
        assert!(find(V1, "/").unwrap_err().to_string().contains("mount -t cgroup2"));
    }
}
