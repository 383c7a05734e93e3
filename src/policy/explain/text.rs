//! Short forms of values and expressions, for messages.

use crate::htcondor::classad::Value;

const MAX_VALUE_CHARS: usize = 60;

/// A value for people: short, and without the noise in a real's last digits.
pub fn brief(value: &Value) -> String {
    match value {
        Value::Real(real) if (1e-3..1e9).contains(&real.abs()) => {
            format!("{:?}", (real * 1e6).round() / 1e6)
        }
        _ => shorten(&value.to_string(), MAX_VALUE_CHARS),
    }
}

pub fn shorten(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.into(),
    }
}
