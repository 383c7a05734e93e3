//! The values of expressions, and how they are printed.

use std::fmt;
use std::sync::Arc;

use serde_json::json;

use super::Name;

/// The result of an expression. `==` here is identity, not the language's `==`.
#[derive(Debug, Clone, PartialEq)]
pub enum Value {
    Undefined,
    Error,
    Bool(bool),
    Int(i64),
    Real(f64),
    Str(Arc<str>),
    List(Arc<[Value]>),
    Record(Arc<[(Name, Value)]>),
}

impl Value {
    /// The value as a condition: a boolean, or a number, which is true unless zero.
    pub fn truth(&self) -> Option<bool> {
        self.number().map(|number| number != 0.0)
    }

    pub fn is_true(&self) -> bool {
        self.truth() == Some(true)
    }

    /// A number, with booleans as 0 and 1.
    pub fn number(&self) -> Option<f64> {
        match self {
            Self::Real(real) => Some(*real),
            _ => self.integer().map(|integer| integer as f64),
        }
    }

    /// An integer, with booleans as 0 and 1. A real is not one.
    pub fn integer(&self) -> Option<i64> {
        match self {
            Self::Bool(truth) => Some((*truth).into()),
            Self::Int(integer) => Some(*integer),
            _ => None,
        }
    }

    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::Str(text) => Some(text),
            _ => None,
        }
    }

    /// What the language's `string()` makes of the value.
    pub fn to_text(&self) -> Option<Arc<str>> {
        Some(match self {
            Self::Undefined | Self::Error => return None,
            Self::Str(text) => text.clone(),
            Self::Real(real) if real.is_finite() && *real != 0.0 => {
                let text = format!("{real:.15E}");
                let (digits, exponent) = text.split_once('E')?;
                format!("{digits}E{:+03}", exponent.parse::<i32>().ok()?).into()
            }
            _ => self.to_string().into(),
        })
    }

    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Undefined => "undefined",
            Self::Error => "error",
            Self::Bool(_) => "boolean",
            Self::Int(_) => "integer",
            Self::Real(_) => "real",
            Self::Str(_) => "string",
            Self::List(_) => "list",
            Self::Record(_) => "record",
        }
    }

    /// `{"type": …, "value": …}`, with the same form for members and fields.
    pub fn to_json(&self) -> serde_json::Value {
        let value = match self {
            Self::Undefined | Self::Error => serde_json::Value::Null,
            Self::Bool(truth) => json!(truth),
            Self::Int(integer) => json!(integer),
            Self::Real(real) => non_finite(*real).map_or_else(|| json!(real), |word| json!(word)),
            Self::Str(text) => json!(text),
            Self::List(members) => members.iter().map(Self::to_json).collect(),
            Self::Record(fields) => {
                fields.iter().map(|(name, value)| (name.as_str(), value.to_json())).collect()
            }
        };
        json!({"type": self.type_name(), "value": value})
    }
}

fn non_finite(real: f64) -> Option<&'static str> {
    match real {
        f64::INFINITY => Some("INF"),
        f64::NEG_INFINITY => Some("-INF"),
        _ => real.is_nan().then_some("NaN"),
    }
}

pub(super) fn write_separated(
    f: &mut fmt::Formatter<'_>,
    [open, separator, close]: [&str; 3],
    items: impl Iterator<Item = impl fmt::Display>,
) -> fmt::Result {
    f.write_str(open)?;
    for (index, item) in items.enumerate() {
        write!(f, "{}{item}", if index == 0 { "" } else { separator })?;
    }
    f.write_str(close)
}

/// Writes an expression that has this value.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Undefined | Self::Error => f.write_str(self.type_name()),
            Self::Bool(truth) => write!(f, "{truth}"),
            Self::Int(integer) => write!(f, "{integer}"),
            Self::Real(real) => match non_finite(*real) {
                Some(word) => write!(f, "real(\"{word}\")"),
                None => write!(f, "{real:?}"),
            },
            Self::Str(text) => write!(f, "\"{}\"", text.replace('"', "\\\"")),
            Self::List(members) => write_separated(f, ["{", ", ", "}"], members.iter()),
            Self::Record(fields) => {
                let fields = fields.iter().map(|(name, value)| format!("{name} = {value}"));
                write_separated(f, ["[", "; ", "]"], fields)
            }
        }
    }
}

impl From<bool> for Value {
    fn from(truth: bool) -> Self {
        Self::Bool(truth)
    }
}

impl From<i64> for Value {
    fn from(integer: i64) -> Self {
        Self::Int(integer)
    }
}

impl From<f64> for Value {
    fn from(real: f64) -> Self {
        Self::Real(real)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Str(text.into())
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(known: Option<T>) -> Self {
        known.map_or(Self::Undefined, Into::into)
    }
}
