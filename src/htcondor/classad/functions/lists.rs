//! The functions on lists, and on strings that hold a list of words.

use std::cmp::Ordering;

use super::numbers;
use crate::htcondor::classad::limits::BYTES_PER_STEP;
use crate::htcondor::classad::runtime::Runtime;
use crate::htcondor::classad::{BinaryOp, Value, operators};

type WordsEqual = fn(&str, &str) -> bool;

pub fn members(value: &Value) -> Option<&[Value]> {
    match value {
        Value::List(members) => Some(members),
        _ => None,
    }
}

fn defined(members: &[Value]) -> impl Iterator<Item = &Value> {
    members.iter().filter(|member| **member != Value::Undefined)
}

pub fn size(value: &Value) -> Option<Value> {
    let size = match value {
        Value::Str(text) => text.len(),
        Value::List(members) => members.len(),
        Value::Record(fields) => fields.len(),
        _ => return None,
    };
    Some((size as i64).into())
}

pub fn sum(members: &[Value]) -> Option<Value> {
    let add = |sum, member| operators::binary(BinaryOp::Add, &sum, member);
    Some(defined(members).fold(Value::Int(0), add))
}

pub fn average(members: &[Value]) -> Option<Value> {
    Some((sum(members)?.number()? / defined(members).count().max(1) as f64).into())
}

pub fn extreme(members: &[Value], wanted: Ordering) -> Option<Value> {
    let least = wanted == Ordering::Less;
    if let Some(integers) = defined(members).map(Value::integer).collect::<Option<Vec<_>>>() {
        return Some(integers.into_iter().reduce(if least { i64::min } else { i64::max }).into());
    }
    let reals = defined(members).map(Value::number).collect::<Option<Vec<_>>>()?;
    Some(reals.into_iter().reduce(if least { f64::min } else { f64::max }).into())
}

pub fn member(_: &mut Runtime, values: &[Value]) -> Option<Value> {
    if matches!(values[0], Value::List(_) | Value::Record(_)) {
        return None;
    }
    let equal = |member| operators::binary(BinaryOp::Equal, &values[0], member).is_true();
    Some(members(&values[1])?.iter().any(equal).into())
}

pub fn identical_member(_: &mut Runtime, values: &[Value]) -> Option<Value> {
    match values {
        [_, Value::Undefined] => Some(Value::Undefined),
        [Value::List(_) | Value::Record(_), _] => None,
        _ => Some(members(&values[1])?.contains(&values[0]).into()),
    }
}

/// `anyCompare` stops at the first comparison that is true, and `allCompare` at the first that
/// is not.
pub fn compare_each(_: &mut Runtime, values: &[Value], stop_at: bool) -> Option<Value> {
    if values[..2].contains(&Value::Undefined) {
        return Some(Value::Undefined);
    }
    let op = BinaryOp::from_symbol(values[0].as_str()?).filter(|op| op.compares())?;
    for member in members(&values[1])? {
        match operators::binary(op, member, &values[2]) {
            Value::Error => return None,
            result if result.is_true() == stop_at => return Some(stop_at.into()),
            _ => {}
        }
    }
    Some((!stop_at).into())
}

pub fn words<'a>(
    runtime: &mut Runtime,
    list: &'a Value,
    separators: Option<&Value>,
) -> Option<Vec<&'a str>> {
    let list = list.as_str()?;
    let separators = separators.map_or(Some(", \t\r\n"), Value::as_str)?;
    runtime.spend(list.len().saturating_mul(4 + separators.len() / 8) / BYTES_PER_STEP)?;
    let words = list.split(|c| separators.contains(c)).map(str::trim);
    Some(words.filter(|word| !word.is_empty()).collect())
}

pub fn split(runtime: &mut Runtime, values: &[Value]) -> Option<Value> {
    let words = words(runtime, &values[0], values.get(1))?;
    runtime.spend(words.len())?;
    Some(Value::List(words.into_iter().map(Value::from).collect()))
}

pub fn numerals(runtime: &mut Runtime, values: &[Value]) -> Option<Vec<Value>> {
    members(&split(runtime, values)?)?.iter().map(numbers::numeral).collect()
}

pub fn has_word(runtime: &mut Runtime, values: &[Value], same: WordsEqual) -> Option<Value> {
    match &values[..2] {
        [Value::Undefined, Value::Undefined] => Some(Value::Undefined),
        [Value::Undefined, Value::Str(_)] | [Value::Str(_), Value::Undefined] => Some(false.into()),
        _ => {
            let wanted = values[0].as_str()?;
            let words = words(runtime, &values[1], values.get(2))?;
            Some(words.iter().any(|word| same(word, wanted)).into())
        }
    }
}

/// For each word of the first list, whether the second has it.
fn shared(runtime: &mut Runtime, values: &[Value], same: WordsEqual) -> Option<Vec<bool>> {
    let first = words(runtime, &values[0], values.get(2))?;
    let second = words(runtime, &values[1], values.get(2))?;
    runtime.spend(first.len().saturating_mul(values[1].as_str()?.len()) / BYTES_PER_STEP)?;
    Some(first.iter().map(|word| second.iter().any(|other| same(word, other))).collect())
}

pub fn intersect(runtime: &mut Runtime, values: &[Value]) -> Option<Value> {
    Some(shared(runtime, values, str::eq)?.contains(&true).into())
}

pub fn subset(runtime: &mut Runtime, values: &[Value], same: WordsEqual) -> Option<Value> {
    Some((!shared(runtime, values, same)?.contains(&false)).into())
}
