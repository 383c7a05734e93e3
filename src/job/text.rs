//! Text that comes from users: stored exactly, and shown with control characters escaped.

use std::convert::Infallible;
use std::ffi::{OsStr, OsString};
use std::fmt::{self, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// An argument, variable or path, which need not be UTF-8.
///
/// It is shown with `\xNN` for such a byte. In JSON that byte is a NUL and two hex digits. That
/// cannot be mistaken, as the kernel allows no NUL in an argument, variable or path.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct OsText(Vec<u8>);

impl OsText {
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.0))
    }

    fn escaped(&self, marker: &str) -> String {
        let mut text = String::with_capacity(self.0.len());
        for chunk in self.0.utf8_chunks() {
            text.push_str(chunk.valid());
            text.extend(chunk.invalid().iter().map(|byte| format!("{marker}{byte:02x}")));
        }
        text
    }
}

impl From<Vec<u8>> for OsText {
    fn from(bytes: Vec<u8>) -> Self {
        Self(bytes)
    }
}

impl From<OsString> for OsText {
    fn from(text: OsString) -> Self {
        Self(text.into_vec())
    }
}

impl From<&Path> for OsText {
    fn from(path: &Path) -> Self {
        Self(path.as_os_str().as_bytes().to_vec())
    }
}

impl From<&str> for OsText {
    fn from(text: &str) -> Self {
        Self(text.as_bytes().to_vec())
    }
}

impl FromStr for OsText {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(text.into())
    }
}

impl From<OsText> for String {
    fn from(text: OsText) -> Self {
        text.escaped("\0")
    }
}

impl TryFrom<String> for OsText {
    type Error = &'static str;

    fn try_from(stored: String) -> Result<Self, Self::Error> {
        let mut parts = stored.split('\0');
        let mut bytes = parts.next().unwrap_or_default().as_bytes().to_vec();
        for part in parts {
            let decoded = part.split_at_checked(2).and_then(|(hex, rest)| {
                let byte = u8::from_str_radix(hex, 16).ok()?;
                (!byte.is_ascii()).then_some((byte, rest))
            });
            let (byte, rest) = decoded.ok_or("an argument, variable or path cannot hold NUL")?;
            bytes.push(byte);
            bytes.extend(rest.as_bytes());
        }
        Ok(Self(bytes))
    }
}

impl fmt::Display for OsText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.escaped("\\x"))
    }
}

/// Shows `text` on one line, with nothing in it that a terminal or a log would act on.
pub fn plain(text: impl fmt::Display) -> impl fmt::Display {
    fmt::from_fn(move |f| {
        text.to_string().chars().try_for_each(|c| match c {
            '\n' => f.write_str("\\n"),
            '\r' => f.write_str("\\r"),
            '\t' => f.write_str("\\t"),
            _ if c.is_ascii_control() => write!(f, "\\x{:02x}", c as u32),
            // C1 controls, line separators, and the marks that reorder what follows them.
            '\u{80}'..='\u{9f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                write!(f, "{}", c.escape_unicode())
            }
            _ => f.write_char(c),
        })
    })
}

/// A command line for people to read, quoted where a shell would need it.
pub fn shell_words(words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let bare = |c: char| c.is_alphanumeric() || "_-+=/.,:@%".contains(c);
    let quoted: Vec<String> = words
        .into_iter()
        .map(|word| match word.as_ref() {
            word if !word.is_empty() && word.chars().all(bare) => word.to_owned(),
            word => format!("'{}'", plain(word.replace('\'', r"'\''"))),
        })
        .collect();
    quoted.join(" ")
}

/// Between the words of a list, as HTCondor's files write one.
pub fn is_separator(c: char) -> bool {
    c == ',' || c.is_whitespace()
}

/// The prefix may be in either case.
pub fn without_prefix<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    let (start, rest) = text.split_at_checked(prefix.len())?;
    start.eq_ignore_ascii_case(prefix).then_some(rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_survive_json_and_show_as_hex() {
        let text = OsText::from(b"caf\xe9 \\xe9 \xc3\xa9\xff12".to_vec());
        let json = serde_json::to_string(&text).unwrap();
        assert_eq!(serde_json::from_str::<OsText>(&json).unwrap(), text);
        assert_eq!(text.to_string(), "caf\\xe9 \\xe9 é\\xff12");
        assert!(serde_json::from_str::<OsText>(r#""a\u000000""#).is_err());
    }

    #[test]
    fn control_characters_become_text() {
        assert_eq!(plain("a\x1b[2J\n\u{9b}\u{202e}é").to_string(), "a\\x1b[2J\\n\\u{9b}\\u{202e}é");
    }
}
