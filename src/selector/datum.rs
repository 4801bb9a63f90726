//! The values that a selector computes with, and Java's rules for numbers.

use std::cmp::Ordering;
use std::ops::{Add, Div, Mul, Rem, Sub};

use crate::message::Value;

/// Longer text is never read as a number, so converting a large property costs nothing.
const MAX_NUMBER_BYTES: usize = 64;

#[derive(Clone, Copy, Debug)]
pub enum Datum<'a> {
    /// An absent value, and the truth value "unknown".
    Null,
    Bool(bool),
    Number(Number),
    Text(&'a str),
    /// Present, but of a type that selectors lack.
    Other,
}

impl<'a> From<Value<'a>> for Datum<'a> {
    fn from(value: Value<'a>) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(value) => Self::Bool(value),
            Value::Byte(value) => Self::Number(Number::Int(value.into())),
            Value::Short(value) => Self::Number(Number::Int(value.into())),
            Value::Int(value) => Self::Number(Number::Int(value)),
            Value::Long(value) => Self::Number(Number::Long(value)),
            Value::Float(value) => Self::Number(Number::Float(value)),
            Value::Double(value) => Self::Number(Number::Double(value)),
            Value::Text(text) => Self::Text(text),
            Value::Char(_) | Value::Bytes(_) | Value::Map(_) | Value::List(_) => Self::Other,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

impl Comparison {
    pub fn needs_numbers(self) -> bool {
        !matches!(self, Self::Equal | Self::NotEqual)
    }

    /// `ordering` is `None` if a side is NaN.
    pub fn accepts(self, ordering: Option<Ordering>) -> bool {
        ordering.map_or(self == Self::NotEqual, |ordering| match self {
            Self::Equal => ordering.is_eq(),
            Self::NotEqual => ordering.is_ne(),
            Self::Less => ordering.is_lt(),
            Self::LessOrEqual => ordering.is_le(),
            Self::Greater => ordering.is_gt(),
            Self::GreaterOrEqual => ordering.is_ge(),
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl Operator {
    fn apply<T>(self, left: T, right: T) -> T
    where
        T: Add<Output = T> + Sub<Output = T> + Mul<Output = T> + Div<Output = T> + Rem<Output = T>,
    {
        match self {
            Self::Add => left + right,
            Self::Subtract => left - right,
            Self::Multiply => left * right,
            Self::Divide => left / right,
            Self::Remainder => left % right,
        }
    }

    /// Overflow wraps. `None` for a division by zero.
    fn apply_whole(self, left: i64, right: i64) -> Option<i64> {
        let is_undefined = right == 0 && matches!(self, Self::Divide | Self::Remainder);
        (!is_undefined).then(|| self.apply(i128::from(left), i128::from(right)) as i64)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Int(i32),
    Long(i64),
    Float(f32),
    Double(f64),
}

/// Two numbers after Java's binary numeric promotion.
enum Promoted {
    Ints(i32, i32),
    Longs(i64, i64),
    Floats(f32, f32),
    Doubles(f64, f64),
}

impl Number {
    pub fn from_text(text: &str) -> Option<Self> {
        let text = (text.len() <= MAX_NUMBER_BYTES).then_some(text)?.trim();
        let fractional = || text.parse().ok().filter(|value: &f64| value.is_finite());
        (text.parse().ok().map(Self::Long)).or_else(|| fractional().map(Self::Double))
    }

    pub fn negated(self) -> Self {
        match self {
            Self::Int(value) => Self::Int(value.wrapping_neg()),
            Self::Long(value) => Self::Long(value.wrapping_neg()),
            Self::Float(value) => Self::Float(-value),
            Self::Double(value) => Self::Double(-value),
        }
    }

    pub fn compare(self, other: Self) -> Option<Ordering> {
        match self.promote(other) {
            Promoted::Ints(left, right) => left.partial_cmp(&right),
            Promoted::Longs(left, right) => left.partial_cmp(&right),
            Promoted::Floats(left, right) => left.partial_cmp(&right),
            Promoted::Doubles(left, right) => left.partial_cmp(&right),
        }
    }

    /// `None` where Java would throw.
    pub fn apply(self, operator: Operator, other: Self) -> Option<Self> {
        Some(match self.promote(other) {
            Promoted::Ints(left, right) => {
                Self::Int(operator.apply_whole(left.into(), right.into())? as i32)
            }
            Promoted::Longs(left, right) => Self::Long(operator.apply_whole(left, right)?),
            Promoted::Floats(left, right) => Self::Float(operator.apply(left, right)),
            Promoted::Doubles(left, right) => Self::Double(operator.apply(left, right)),
        })
    }

    fn promote(self, other: Self) -> Promoted {
        use Number::{Double, Float, Int, Long};
        match (self, other) {
            (Int(left), Int(right)) => Promoted::Ints(left, right),
            (Int(left), Long(right)) => Promoted::Longs(left.into(), right),
            (Long(left), Int(right)) => Promoted::Longs(left, right.into()),
            (Long(left), Long(right)) => Promoted::Longs(left, right),
            (Double(_), _) | (_, Double(_)) => Promoted::Doubles(self.double(), other.double()),
            (Float(_), _) | (_, Float(_)) => Promoted::Floats(self.float(), other.float()),
        }
    }

    fn float(self) -> f32 {
        match self {
            Self::Long(value) => value as f32,
            other => other.double() as f32,
        }
    }

    pub fn double(self) -> f64 {
        match self {
            Self::Int(value) => value.into(),
            Self::Long(value) => value as f64,
            Self::Float(value) => value.into(),
            Self::Double(value) => value,
        }
    }
}
