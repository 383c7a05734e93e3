//! The operators: their symbols, their precedence, and their results.

use std::cmp::Ordering;

use super::Value;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum UnaryOp {
    Minus,
    Plus,
    Not,
    Complement,
}

impl UnaryOp {
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Minus => "-",
            Self::Plus => "+",
            Self::Not => "!",
            Self::Complement => "~",
        }
    }
}

macro_rules! binary_operators {
    ($($variant:ident $symbol:literal $level:literal,)+) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum BinaryOp {
            $($variant,)+
        }

        impl BinaryOp {
            pub fn symbol(self) -> &'static str {
                match self {
                    $(Self::$variant => $symbol,)+
                }
            }

            /// A higher level binds tighter.
            pub fn level(self) -> u8 {
                match self {
                    $(Self::$variant => $level,)+
                }
            }

            pub(super) fn from_symbol(symbol: &str) -> Option<Self> {
                match symbol {
                    $($symbol => Some(Self::$variant),)+
                    _ if symbol.eq_ignore_ascii_case("is") => Some(Self::Is),
                    _ if symbol.eq_ignore_ascii_case("isnt") => Some(Self::Isnt),
                    _ => None,
                }
            }
        }
    };
}

binary_operators! {
    Or "||" 1,
    And "&&" 2,
    BitOr "|" 3,
    BitXor "^" 4,
    BitAnd "&" 5,
    Equal "==" 6, NotEqual "!=" 6, Is "=?=" 6, Isnt "=!=" 6,
    Less "<" 7, LessOrEqual "<=" 7, Greater ">" 7, GreaterOrEqual ">=" 7,
    ShiftLeft "<<" 8, ShiftRight ">>" 8, ShiftRightUnsigned ">>>" 8,
    Add "+" 9, Subtract "-" 9,
    Multiply "*" 10, Divide "/" 10, Remainder "%" 10,
    Elvis "?:" 11,
}

impl BinaryOp {
    pub fn compares(self) -> bool {
        self.level() == Self::Equal.level() || self.level() == Self::Less.level()
    }
}

pub fn unary(op: UnaryOp, value: &Value) -> Value {
    match (op, value) {
        (_, Value::Undefined) => Value::Undefined,
        (UnaryOp::Not, _) => value.truth().map_or(Value::Error, |truth| (!truth).into()),
        (UnaryOp::Minus, Value::Int(integer)) => integer.wrapping_neg().into(),
        (UnaryOp::Minus, Value::Real(real)) => (-real).into(),
        (UnaryOp::Plus, Value::Int(_) | Value::Real(_)) => value.clone(),
        (UnaryOp::Complement, Value::Int(integer)) => (!integer).into(),
        _ => Value::Error,
    }
}

/// The result, if the left side alone decides it.
pub fn short_circuit(op: BinaryOp, left: &Value) -> Option<Value> {
    match (op, left) {
        (_, Value::Undefined) => None,
        (BinaryOp::Elvis, _) => Some(left.clone()),
        (BinaryOp::And | BinaryOp::Or, _) => match left.truth() {
            Some(truth) => (truth == (op == BinaryOp::Or)).then_some(truth.into()),
            None => Some(Value::Error),
        },
        _ => None,
    }
}

/// The result, where [`short_circuit`] gave none.
pub fn binary(op: BinaryOp, left: &Value, right: &Value) -> Value {
    use BinaryOp::*;
    match (op, left, right) {
        (Elvis, ..) => right.clone(),
        (And | Or, ..) => short_circuit(op, right).unwrap_or_else(|| {
            left.truth().and(right.truth()).map_or(Value::Undefined, Value::Bool)
        }),
        (Is, ..) => (left == right).into(),
        (Isnt, ..) => (left != right).into(),
        (_, Value::Error, _) | (_, _, Value::Error) => Value::Error,
        (_, Value::Undefined, _) | (_, _, Value::Undefined) => Value::Undefined,
        _ if op.compares() => compare(op, left, right).unwrap_or(Value::Error),
        (Add | Subtract | Multiply | Divide | Remainder, ..) => {
            arithmetic(op, left, right).unwrap_or(Value::Error)
        }
        (BitOr, Value::Int(a), Value::Int(b)) => (a | b).into(),
        (BitXor, Value::Int(a), Value::Int(b)) => (a ^ b).into(),
        (BitAnd, Value::Int(a), Value::Int(b)) => (a & b).into(),
        (ShiftLeft, Value::Int(a), Value::Int(b)) => a.wrapping_shl(*b as u32).into(),
        (ShiftRight, Value::Int(a), Value::Int(b)) => a.wrapping_shr(*b as u32).into(),
        (ShiftRightUnsigned, Value::Int(a), Value::Int(b)) => {
            a.cast_unsigned().wrapping_shr(*b as u32).cast_signed().into()
        }
        _ => Value::Error,
    }
}

pub fn order_without_case(left: &str, right: &str) -> Ordering {
    let lower = |byte: u8| byte.to_ascii_lowercase();
    left.bytes().map(lower).cmp(right.bytes().map(lower))
}

fn compare(op: BinaryOp, left: &Value, right: &Value) -> Option<Value> {
    let order = match (left, right, left.integer().zip(right.integer())) {
        (Value::Str(a), Value::Str(b), _) => Some(order_without_case(a, b)),
        (.., Some((a, b))) => Some(a.cmp(&b)),
        _ => left.number()?.partial_cmp(&right.number()?),
    };
    Some(Value::Bool(order.map_or(op == BinaryOp::NotEqual, |order| match op {
        BinaryOp::Less => order.is_lt(),
        BinaryOp::LessOrEqual => order.is_le(),
        BinaryOp::Greater => order.is_gt(),
        BinaryOp::GreaterOrEqual => order.is_ge(),
        BinaryOp::NotEqual => order.is_ne(),
        _ => order.is_eq(),
    })))
}

fn arithmetic(op: BinaryOp, left: &Value, right: &Value) -> Option<Value> {
    if let Some((a, b)) = left.integer().zip(right.integer()) {
        return Some(Value::Int(match op {
            BinaryOp::Add => a.wrapping_add(b),
            BinaryOp::Subtract => a.wrapping_sub(b),
            BinaryOp::Multiply => a.wrapping_mul(b),
            BinaryOp::Divide => a.checked_div(b)?,
            _ => a.checked_rem(b)?,
        }));
    }
    let (a, b) = (left.number()?, right.number()?);
    let real = match op {
        BinaryOp::Add => a + b,
        BinaryOp::Subtract => a - b,
        BinaryOp::Multiply => a * b,
        BinaryOp::Divide => a / b,
        _ => return None,
    };
    real.is_finite().then_some(real.into())
}
