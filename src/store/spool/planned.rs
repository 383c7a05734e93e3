//! The directories that a keeper is about to make for a job: its cgroup and its `TMPDIR`.
//!
//! The header can describe them only once they exist. So their paths are its first field, which is
//! written ahead of the rest. If the keeper dies in between, that field says what to remove.

use std::path::PathBuf;

use serde::Deserialize;

use super::line;
use crate::job::OsText;

/// Their name in the header.
pub const FIELD: &str = "making";

fn opening() -> Vec<u8> {
    format!("{{\"{FIELD}\":").into_bytes()
}

/// The start of a header, up to the comma after this field.
pub fn header_start(directories: &[PathBuf]) -> Vec<u8> {
    let paths: Vec<OsText> = directories.iter().map(|path| path.as_path().into()).collect();
    [&opening(), line(&paths).trim_ascii_end(), b","].concat()
}

/// The directories that a spool's text lists. None was made if the list itself is cut short.
pub fn listed(spool: &[u8]) -> Vec<OsText> {
    let list = spool.strip_prefix(&opening()[..]).unwrap_or_default();
    Vec::deserialize(&mut serde_json::Deserializer::from_slice(list)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_list_is_read() {
        let start = header_start(&["/a".into(), "/b".into()]);
        assert_eq!(start, br#"{"making":["/a","/b"],"#);
        assert_eq!(listed(&start), ["/a".into(), "/b".into()]);
        for end in 0..start.len() - 1 {
            assert_eq!(listed(&start[..end]), []);
        }
    }
}
