//! Reads stored JSON, and tells what a newer release wrote from what is damaged.
//!
//! | the text has | the result |
//! |---|---|
//! | a field that this release does not know | it is read without the field |
//! | a `version` above ours, or a value of the right shape that is refused | `FromNewerRelease` |
//! | no JSON, a value of the wrong shape, or no value for a required field | `Damaged` |

mod mismatch;
mod reader;

use std::cell::RefCell;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::UnknownFields;
use crate::error::{Error, ErrorKind, Result, fail};
use reader::LenientReader;

/// Reads a value that is never stored again, so that its unknown fields do not matter.
pub fn parse<T: DeserializeOwned>(text: &[u8]) -> Result<T> {
    // serde_json is several times faster, but its errors have no kind that tells the two apart.
    serde_json::from_slice(text).or_else(|_| parse_with_unknown(text).map(|(value, _)| value))
}

/// Like [`parse`], for an object whose `version` this release reads up to `newest`.
pub(super) fn parse_versioned<T: DeserializeOwned>(
    text: &[u8],
    newest: u32,
    version_of: impl Fn(&T) -> u32,
) -> Result<T> {
    let parsed = parse(text);
    let version = parsed.as_ref().map_or_else(|_| version(text), version_of);
    check_version(version, newest).and(parsed)
}

/// Reads a value, and gives the fields that it has no place for too.
pub(super) fn parse_with_unknown<T: DeserializeOwned>(text: &[u8]) -> Result<(T, UnknownFields)> {
    let tree: Value =
        serde_json::from_slice(text).map_err(|error| Error::of(ErrorKind::Damaged, error))?;
    let unknown = RefCell::default();
    let value = T::deserialize(LenientReader::new(&tree, &unknown))?;
    Ok((value, unknown.into_inner()))
}

/// The reverse of [`parse_with_unknown`].
pub(super) fn write_with_unknown(
    value: &impl Serialize,
    unknown: &UnknownFields,
) -> Result<String> {
    let text = match unknown.is_empty() {
        true => serde_json::to_string(value),
        false => serde_json::to_value(value).map(|mut tree| {
            unknown.restore(&mut tree);
            tree.to_string()
        }),
    };
    text.map_err(Error::new)
}

/// The `version` of an object of any shape. 0 if it has none, which parsing then shows as damage.
pub(super) fn version(text: &[u8]) -> u32 {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    serde_json::from_slice(text).map_or(0, |Versioned { version }| version)
}

pub(super) fn check_version(version: u32, newest: u32) -> Result<()> {
    if version > newest {
        fail!(
            kind: ErrorKind::FromNewerRelease,
            "it has format {version}, from a newer jobpen; use that release"
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde_json::json;

    use super::*;
    use crate::job::{Cause, Death, Exit, Ladder};

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Sample {
        version: u32,
        causes: Vec<Cause>,
        exit: Option<Exit>,
        ladder: Ladder,
        pair: (u64, i32),
        by_number: BTreeMap<usize, Inner>,
        list: Vec<Inner>,
        flattened: Death,
    }

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Inner {
        size: f64,
    }

    fn sample() -> Value {
        json!({
            "version": 1, "causes": ["drain"], "exit": {"code": 3}, "ladder": "SIGTERM:1s",
            "pair": [u64::MAX, -1], "by_number": {"2": {"size": 0.5}}, "list": [{"size": 1.0}],
            "flattened": {"pid": 1, "command": null, "exit_code": 1, "signal": null},
        })
    }

    fn error_with(field: &str, value: Value) -> Error {
        let mut tree = sample();
        tree[field] = value;
        parse_versioned(tree.to_string().as_bytes(), 1, |it: &Sample| it.version).unwrap_err()
    }

    #[test]
    fn both_readers_agree() {
        let text = sample().to_string();
        let read = parse_with_unknown::<Sample>(text.as_bytes()).unwrap();
        assert_eq!(read, (serde_json::from_str(&text).unwrap(), UnknownFields::default()));
    }

    #[test]
    fn unknown_fields_are_found_at_any_depth_and_written_back() {
        let mut tree = sample();
        tree["top"] = json!({"a": [1, null]});
        tree["by_number"]["2"]["deep"] = json!(null);
        tree["list"][0]["listed"] = json!("x");
        let (value, unknown) = parse_with_unknown::<Sample>(tree.to_string().as_bytes()).unwrap();
        assert!(unknown.notice().unwrap().ends_with("its by_number.2.deep, list.0.listed, top"));
        assert_eq!(write_with_unknown(&value, &unknown), Ok(tree.to_string()));
    }

    #[test]
    fn a_value_of_the_right_shape_that_is_refused_is_from_a_newer_release() {
        for (field, value, detail) in [
            ("causes", json!(["drain", "disk\n"]), r"causes: 'disk\n' is unknown"),
            ("exit", json!({"core": {"at": 1}}), "exit: 'core' is unknown"),
            ("exit", json!({"signal": "SIGNEW"}), "exit.signal: 'SIGNEW' is not a signal"),
            ("ladder", json!("checkpoint"), "ladder: the step 'checkpoint'"),
            ("flattened", json!({"pid": 1, "signal": "SIGNEW"}), "flattened.signal: 'SIGNEW'"),
            ("version", json!(2), "format 2"),
        ] {
            let error = error_with(field, value);
            assert_eq!(error.kind(), ErrorKind::FromNewerRelease, "{error}");
            let message = error.to_string();
            assert!(message.contains(detail) && message.contains("newer jobpen"), "{message}");
        }
    }

    #[test]
    fn a_newer_version_may_have_any_shape() {
        let read = parse_versioned(br#"{"version":2,"pair":1}"#, 1, |it: &Sample| it.version);
        assert_eq!(read.unwrap_err().kind(), ErrorKind::FromNewerRelease);
    }

    #[test]
    fn a_wrong_shape_is_damage() {
        for (field, value) in [
            ("version", json!("2")),
            ("causes", json!([7])),
            ("exit", json!({"code": 256})),
            ("exit", json!({})),
            ("exit", json!({"code": 1, "signal": "SIGHUP"})),
            ("exit", json!("code")),
            ("ladder", json!(null)),
            ("pair", json!([1])),
            ("pair", json!([1, 2, 3])),
            ("by_number", json!({"two": {"size": 1}})),
            ("list", json!([{}])),
        ] {
            let error = error_with(field, value);
            assert_eq!(error.kind(), ErrorKind::Damaged, "{field}: {error}");
        }
        for text in ["", "junk", r#"{"version":1"#, "[]", "{}"] {
            assert_eq!(parse::<Sample>(text.as_bytes()).unwrap_err().kind(), ErrorKind::Damaged);
        }
    }
}
