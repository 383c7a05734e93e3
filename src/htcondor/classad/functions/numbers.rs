//! The functions on numbers, and the conversions to numbers.

use std::hash::{DefaultHasher, Hash, Hasher};

use crate::htcondor::classad::Value;
use crate::htcondor::classad::runtime::Runtime;

/// A number, or the one that a string spells.
pub fn numeral(value: &Value) -> Option<Value> {
    match value {
        Value::Str(text) => {
            let text = text.trim();
            text.parse().map(Value::Int).or_else(|_| text.parse().map(Value::Real)).ok()
        }
        _ => value.number().map(|_| value.clone()),
    }
}

pub fn real(value: &Value) -> Option<f64> {
    numeral(value)?.number()
}

pub fn whole(value: &Value, round: fn(f64) -> f64) -> Option<Value> {
    match numeral(value)? {
        Value::Real(real) => (real.abs() < i64::MAX as f64).then(|| (round(real) as i64).into()),
        other => other.integer().map(Value::Int),
    }
}

pub fn boolean(value: &Value) -> Option<Value> {
    match value {
        Value::Str(text) => Some(text.to_ascii_lowercase().parse::<bool>().ok().into()),
        _ => value.truth().map(Value::Bool),
    }
}

pub fn power(base: &Value, exponent: &Value) -> Option<Value> {
    match (base, exponent) {
        (Value::Int(base), Value::Int(exponent @ 0..)) => {
            base.checked_pow((*exponent).try_into().ok()?).map(Value::Int)
        }
        _ => Some(real(base)?.powf(real(exponent)?).into()),
    }
}

pub fn quantize(value: &Value, steps: &Value) -> Option<Value> {
    let number = real(value)?;
    let mut step = steps;
    if let Value::List(members) = steps {
        for member in members.iter() {
            if real(member)? >= number {
                return Some(member.clone());
            }
        }
        step = members.last().unwrap_or(&Value::Int(0));
    }
    match (value, step, real(step)?.abs()) {
        (.., 0.0) => Some(value.clone()),
        (Value::Int(value), Value::Int(step), _) => {
            let short = value.checked_neg()?.checked_rem_euclid(*step)?;
            value.checked_add(short).map(Value::Int)
        }
        (.., step) => Some(((number / step).ceil() * step).into()),
    }
}

pub fn random(runtime: &mut Runtime, values: &[Value]) -> Option<Value> {
    let mut hasher = DefaultHasher::new();
    (runtime.now, runtime.seed, runtime.steps()).hash(&mut hasher);
    let bits = hasher.finish() >> 11;
    match values.first().unwrap_or(&Value::Real(1.0)) {
        Value::Int(bound @ 1..) => Some((bits.cast_signed() % bound).into()),
        Value::Real(bound) if *bound > 0.0 => {
            Some((bits as f64 / (1u64 << 53) as f64 * bound).into())
        }
        _ => None,
    }
}
