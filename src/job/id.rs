use std::fmt;
use std::str::FromStr;

use super::{Invalid, plain, serde_as_text};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum JobId {
    /// Given by the agent: `17`.
    Agent(u64),
    /// Given by `jobpen run`: `r17`.
    Run(u64),
}

impl JobId {
    pub fn number(self) -> u64 {
        let (Self::Agent(number) | Self::Run(number)) = self;
        number
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Agent(number) => write!(f, "{number}"),
            Self::Run(number) => write!(f, "r{number}"),
        }
    }
}

fn looks_like_id(text: &str) -> bool {
    let digits = text.strip_prefix('r').unwrap_or(text);
    !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit())
}

impl FromStr for JobId {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let id = match text.strip_prefix('r') {
            Some(digits) => digits.parse().map(Self::Run),
            None => text.parse().map(Self::Agent),
        };
        id.ok()
            .filter(|_| looks_like_id(text))
            .ok_or_else(|| Invalid(format!("'{}' is not a job id such as 17 or r4", plain(text))))
    }
}
serde_as_text!(JobId);

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct JobName(String);

impl JobName {
    pub const MAX_BYTES: usize = 255;

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for JobName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl FromStr for JobName {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if text.is_empty() || text.len() > Self::MAX_BYTES {
            return Err(Invalid(format!(
                "a name has 1 to {} bytes, and this one has {}",
                Self::MAX_BYTES,
                text.len()
            )));
        }
        if looks_like_id(text) {
            return Err(Invalid(format!(
                "the name '{text}' looks like a job id; try 'job-{text}'"
            )));
        }
        Ok(Self(text.to_owned()))
    }
}
serde_as_text!(JobName);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_and_names_never_overlap() {
        assert_eq!("17".parse(), Ok(JobId::Agent(17)));
        assert_eq!("r4".parse(), Ok(JobId::Run(4)));
        for id in ["17", "r4", "99999999999999999999999"] {
            assert!(id.parse::<JobName>().is_err(), "{id}");
        }
        for name in ["r", "+5", "r+5", "run1", "1a"] {
            assert!(name.parse::<JobName>().is_ok(), "{name}");
            assert!(name.parse::<JobId>().is_err(), "{name}");
        }
    }
}
