use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Invalid, plain};

/// A length of time. In JSON it is a number of seconds. Arithmetic saturates.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "f64", into = "f64")]
pub struct Span(u64);

const MICROS: [(&str, u64); 5] = [
    ("d", 86_400_000_000),
    ("h", 3_600_000_000),
    ("m", 60_000_000),
    ("s", 1_000_000),
    ("ms", 1_000),
];

impl Span {
    pub const ZERO: Self = Self(0);
    /// Ten years.
    pub const MAX: Self = Self::from_secs(3650 * 86_400);

    pub const fn from_micros(micros: u64) -> Self {
        Self(if micros > Self::MAX.0 { Self::MAX.0 } else { micros })
    }

    pub const fn from_millis(millis: u64) -> Self {
        Self(millis.saturating_mul(1_000))
    }

    pub const fn from_secs(seconds: u64) -> Self {
        Self(seconds.saturating_mul(1_000_000))
    }

    /// The nearest span: anything negative is zero, and anything too long is [`Self::MAX`].
    pub fn clamped(seconds: f64) -> Self {
        Self::from_micros((seconds * 1e6).round() as u64)
    }

    pub fn micros(self) -> u64 {
        self.0
    }

    pub fn seconds(self) -> f64 {
        self.0 as f64 / 1e6
    }

    pub fn duration(self) -> Duration {
        Duration::from_micros(self.0)
    }

    /// Rounded for people: to 1 ms below a second, to 0.1 s below a minute, and then to 1 s.
    pub fn rounded(self) -> Self {
        let unit = match self.0 {
            ..1_000_000 => 1_000,
            1_000_000..60_000_000 => 100_000,
            _ => 1_000_000,
        };
        Self(self.0.saturating_add(unit / 2) / unit * unit)
    }
}

impl TryFrom<f64> for Span {
    type Error = Invalid;

    fn try_from(seconds: f64) -> Result<Self, Invalid> {
        if (0.0..=Self::MAX.seconds()).contains(&seconds) {
            Ok(Self::clamped(seconds))
        } else {
            Err(Invalid(format!("a time is from 0 to {}", Self::MAX)))
        }
    }
}

impl From<Span> for f64 {
    fn from(span: Span) -> f64 {
        span.seconds()
    }
}

/// Splits `1.5h30m` into 1.5 and `h30m`.
pub(super) fn leading_number(text: &str) -> Option<(f64, &str)> {
    let end = text.find(|c: char| !c.is_ascii_digit() && c != '.');
    let (number, rest) = text.split_at(end.unwrap_or(text.len()));
    Some((number.parse().ok()?, rest.trim_start()))
}

fn clock_seconds(text: &str) -> Option<f64> {
    let parts: Option<Vec<f64>> = text
        .split(':')
        .map(|part| leading_number(part).and_then(|(n, rest)| rest.is_empty().then_some(n)))
        .collect();
    match parts?[..] {
        [seconds] => Some(seconds),
        [hours, minutes, seconds] if minutes < 60.0 && seconds < 60.0 => {
            Some(hours * 3600.0 + minutes * 60.0 + seconds)
        }
        _ => None,
    }
}

fn unit_seconds(mut text: &str) -> Option<f64> {
    let mut total = 0.0;
    loop {
        let (number, rest) = leading_number(text)?;
        let end = rest.find(|c: char| !c.is_ascii_alphabetic());
        let (unit, rest) = rest.split_at(end.unwrap_or(rest.len()));
        let unit = match unit {
            "min" => "m",
            "sec" => "s",
            other => other,
        };
        let (_, micros) = MICROS.iter().find(|(name, _)| *name == unit)?;
        total += number * *micros as f64 / 1e6;
        text = rest.trim_start();
        if text.is_empty() {
            return Some(total);
        }
    }
}

impl FromStr for Span {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let lower = text.trim().to_ascii_lowercase();
        let seconds = clock_seconds(&lower).or_else(|| unit_seconds(&lower));
        let seconds = seconds.ok_or_else(|| {
            Invalid(format!(
                "'{}' is not a time; give one such as 90, 1.5s, 200ms, 2m, 1h30m, 1d or 01:30:00",
                plain(text)
            ))
        })?;
        seconds.try_into()
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if (1..1_000_000).contains(&self.0) {
            return write!(f, "{}ms", self.0 as f64 / 1e3);
        }
        let mut rest = self.0;
        for (unit, micros) in &MICROS[..3] {
            if rest >= *micros {
                write!(f, "{}{unit}", rest / micros)?;
                rest %= micros;
            }
        }
        if rest > 0 || self.0 == 0 {
            write!(f, "{}s", rest as f64 / 1e6)?;
        }
        Ok(())
    }
}

impl Add for Span {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self::from_micros(self.0.saturating_add(other.0))
    }
}

impl Sub for Span {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

/// A reading of a monotonic clock, real or virtual, in microseconds. Setting the wall clock does
/// not move it, and every process of one boot reads the same one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Moment(pub u64);

impl Add<Span> for Moment {
    type Output = Self;

    fn add(self, span: Span) -> Self {
        Self(self.0.saturating_add(span.0))
    }
}

impl Sub for Moment {
    type Output = Span;

    fn sub(self, earlier: Self) -> Span {
        Span::from_micros(self.0.saturating_sub(earlier.0))
    }
}

/// Writes a time with exactly three decimals, so that times sort as text.
pub(super) fn in_millis<S: serde::Serializer>(
    time: &(impl Copy + Into<Option<jiff::Timestamp>>),
    to: S,
) -> Result<S::Ok, S::Error> {
    match (*time).into() {
        Some(time) => to.collect_str(&format_args!("{time:.3}")),
        None => to.serialize_none(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_read_and_print() {
        for (text, millis, printed) in [
            ("90", 90_000, "1m30s"),
            ("0", 0, "0s"),
            ("1.5s", 1_500, "1.5s"),
            ("200ms", 200, "200ms"),
            ("2m", 120_000, "2m"),
            ("1h 30m", 5_400_000, "1h30m"),
            ("1d", 86_400_000, "1d"),
            ("01:30:00", 5_400_000, "1h30m"),
        ] {
            let span = Span::from_millis(millis);
            assert_eq!(text.parse(), Ok(span), "{text}");
            assert_eq!(span.to_string(), printed);
            assert_eq!(printed.parse(), Ok(span));
        }
    }

    #[test]
    fn bad_times_are_refused() {
        for text in ["", "-1", "s", "1x", "1h30", "1:30", "0:61:00", "inf", "1e3", "9999d", "1..2"]
        {
            assert!(text.parse::<Span>().is_err(), "{text}");
        }
    }
}
