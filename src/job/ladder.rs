use std::fmt;
use std::str::FromStr;

use super::{Invalid, Span, StopSignal, plain, serde_as_text};

/// One signal, and how long the job has after it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Step {
    pub signal: StopSignal,
    pub grace: Span,
}

/// The steps that ask a job to stop. There is at least one, and `cgroup.kill` follows the last.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Ladder(Vec<Step>);

impl Ladder {
    pub const DEFAULT_GRACE: Span = Span::from_secs(30);
    pub const MAX_STEPS: usize = 256;

    pub fn single(signal: StopSignal, grace: Span) -> Self {
        Self(vec![Step { signal, grace }])
    }

    pub fn steps(&self) -> &[Step] {
        &self.0
    }

    pub fn total(&self) -> Span {
        self.0.iter().fold(Span::ZERO, |sum, step| sum + step.grace)
    }
}

impl Default for Ladder {
    fn default() -> Self {
        Self::single(StopSignal::TERM, Self::DEFAULT_GRACE)
    }
}

impl FromStr for Ladder {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if text.split(',').count() > Self::MAX_STEPS {
            return Err(Invalid(format!("a ladder has at most {} steps", Self::MAX_STEPS)));
        }
        let step = |step: &str| {
            let (signal, grace) = step.split_once(':').ok_or_else(|| {
                Invalid(format!(
                    "the step '{}' is not SIGNAL:TIME; a ladder looks like USR1:60s,TERM:30s",
                    plain(step)
                ))
            })?;
            Ok(Step { signal: signal.parse()?, grace: grace.parse()? })
        };
        text.split(',').map(step).collect::<Result<_, _>>().map(Self)
    }
}

impl fmt::Display for Ladder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, step) in self.0.iter().enumerate() {
            let comma = if index == 0 { "" } else { "," };
            write!(f, "{comma}{}:{}", step.signal, step.grace)?;
        }
        Ok(())
    }
}
serde_as_text!(Ladder);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ladder_reads_back_from_its_text() {
        let ladder: Ladder = "usr1:60s, TERM:00:00:30".parse().unwrap();
        assert_eq!(ladder.to_string(), "SIGUSR1:1m,SIGTERM:30s");
        assert_eq!(ladder.total(), Span::from_secs(90));
        assert_eq!(ladder.to_string().parse(), Ok(ladder));
    }

    #[test]
    fn bad_ladders_are_refused() {
        for text in ["", "TERM", "TERM:", ":3s", "TERM:3s,", "STOP:3s"] {
            assert!(text.parse::<Ladder>().is_err(), "{text}");
        }
    }
}
