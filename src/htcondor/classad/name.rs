//! The names of attributes, which ignore case, and maps by name.

use std::collections::HashMap;
use std::fmt;
use std::hash::{BuildHasherDefault, Hash, Hasher};
use std::sync::Arc;

/// An attribute's name. It keeps its spelling, and compares without ASCII case.
#[derive(Debug, Clone)]
pub struct Name {
    text: Arc<str>,
    hash: u64,
}

impl Name {
    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn is(&self, other: &str) -> bool {
        self.text.eq_ignore_ascii_case(other)
    }

    /// Whether an expression can use the name without quotes.
    pub fn is_plain(&self) -> bool {
        const KEYWORDS: [&str; 8] =
            ["true", "false", "undefined", "error", "is", "isnt", "my", "target"];
        self.text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
            && self.text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
            && !KEYWORDS.iter().any(|keyword| self.is(keyword))
    }
}

impl From<&str> for Name {
    fn from(text: &str) -> Self {
        // Taken once here, so that no look-up has to fold the case again.
        let mut hasher = fnv::FnvHasher::default();
        text.bytes().for_each(|byte| hasher.write_u8(byte.to_ascii_lowercase()));
        Self { text: text.into(), hash: hasher.finish() }
    }
}

impl PartialEq for Name {
    fn eq(&self, other: &Self) -> bool {
        self.hash == other.hash && (self.text == other.text || self.is(&other.text))
    }
}

impl Eq for Name {}

impl Hash for Name {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.is_plain() {
            true => f.write_str(&self.text),
            false => write!(f, "'{}'", self.text),
        }
    }
}

/// A map that uses the hash stored in each name. That hash has no secret key, so a user can make
/// names collide: limit the size of any map that is filled from a user's input.
pub type NameMap<T> = HashMap<Name, T, BuildHasherDefault<NameHasher>>;

#[derive(Default)]
pub struct NameHasher(u64);

impl Hasher for NameHasher {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|byte| self.write_u64(u64::from(*byte)));
    }

    fn write_u64(&mut self, hash: u64) {
        self.0 = self.0.rotate_left(8) ^ hash;
    }

    fn finish(&self) -> u64 {
        self.0
    }
}
