//! The changes that a server would make to a value without a word, found before it is sent.

use std::ops::RangeInclusive;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Date32Type, Decimal128Type, Float64Type, TimestampMicrosecondType};
use karez_core::{Engine, Result};

use super::target::Column;
use crate::values::MICROS_PER_DAY;

/// The years 0 to 9999, and 4714 BC to 294,246.
const MYSQL_DAYS: RangeInclusive<i64> = -719_528..=2_932_896;
const POSTGRES_DAYS: RangeInclusive<i64> = -2_440_588..=2_145_042_905;

#[derive(Clone, Debug)]
pub enum Limit {
    Characters(usize),
    Bytes(usize),
    ExactBytes(usize),
    NoTrailingSpace,
    NoNul,
    Members {
        members: Vec<String>,
        is_set: bool,
    },
    /// Of each number in a text.
    Decimals(usize),
    NoExponent,
    EndsInZeros(u32),
    Duration,
    JsonNumbers,
    /// SQLite turns text that looks like a number into one.
    NumberLookalike,
    Unsigned,
    Year,
    Finite,
    NotNan,
    FloatDecimals(usize),
    SecondDecimals(u32),
    Days(RangeInclusive<i64>),
}

/// `is_padded` says that the source's trailing spaces are padding too.
pub fn limits(engine: Engine, column: &Column, sent: &DataType, is_padded: bool) -> Vec<Limit> {
    let (size, scale) = (column.size(0), column.size(1));
    let mut limits = Vec::new();
    match (engine, column.kind(), sent) {
        (Engine::Sqlite, _, DataType::Float32 | DataType::Float64) => limits.push(Limit::NotNan),
        (Engine::Sqlite, _, DataType::Utf8 | DataType::Decimal128(..)) if has_numeric_affinity(column) => {
            limits.push(Limit::NumberLookalike);
        }
        (Engine::Sqlite, ..) => {}
        (_, _, DataType::Date32 | DataType::Timestamp(..)) => {
            limits.push(Limit::Days(if engine == Engine::Mysql { MYSQL_DAYS } else { POSTGRES_DAYS }));
            let digits = size.or((engine == Engine::Mysql).then_some(0)).and_then(|size| u32::try_from(size).ok());
            limits.extend(digits.filter(|&digits| digits < 6 && *sent != DataType::Date32).map(Limit::SecondDecimals));
        }
        (_, "decimal" | "numeric", DataType::Utf8) => {
            limits.extend(scale.into_iter().flat_map(|scale| [Limit::NoExponent, Limit::Decimals(scale)]));
        }
        (Engine::Postgres, "numeric", _) if let Some((_, zeros)) = column.base.split_once(",-") => {
            limits.extend(zeros.trim_end_matches(')').parse().map(Limit::EndsInZeros));
        }
        (Engine::Mysql, _, DataType::Float32 | DataType::Float64) => {
            limits.push(Limit::Finite);
            limits.extend(scale.map(Limit::FloatDecimals));
        }
        (Engine::Mysql, "char", _) if !is_padded => limits.push(Limit::NoTrailingSpace),
        (Engine::Mysql, "varchar", _) => limits.extend(size.map(Limit::Characters)),
        (Engine::Mysql, "binary", _) => limits.extend(size.map(Limit::ExactBytes)),
        // The catalog shows a character of four bytes as a question mark.
        (Engine::Mysql, kind @ ("enum" | "set"), _) if !column.base.contains('?') => {
            limits.push(Limit::Members { members: members(&column.base), is_set: kind == "set" });
        }
        (Engine::Mysql, "time", _) => limits.extend([Limit::Duration, Limit::Decimals(size.unwrap_or(0))]),
        (Engine::Mysql, "year", _) => limits.push(Limit::Year),
        (Engine::Mysql, "json", _) => limits.push(Limit::JsonNumbers),
        (Engine::Mysql, "bit", DataType::Int64 | DataType::Decimal128(..)) => limits.push(Limit::Unsigned),
        (Engine::Postgres, "oid", DataType::Int64) => limits.push(Limit::Unsigned),
        (Engine::Postgres, "character", _) if !column.base.ends_with(']') => limits.extend(size.map(Limit::Characters)),
        (Engine::Postgres, "name", _) if !column.base.ends_with(']') => limits.push(Limit::Bytes(63)),
        (Engine::Postgres, "\"char\"", _) if !column.base.ends_with(']') => limits.push(Limit::Bytes(1)),
        (Engine::Postgres, "time" | "timestamp" | "interval", _) => limits.push(Limit::Decimals(size.unwrap_or(6))),
        _ => {}
    }
    limits.extend((engine == Engine::Postgres && *sent == DataType::Utf8).then_some(Limit::NoNul));
    limits
}

pub fn has_numeric_affinity(column: &Column) -> bool {
    let other = ["char", "clob", "text", "blob", "real", "floa", "doub"];
    !matches!(column.base.as_str(), "" | "any") && !other.iter().any(|word| column.base.contains(word))
}

/// The values of `enum('a','it''s')`.
pub fn members(declared: &str) -> Vec<String> {
    let (mut members, mut characters) = (Vec::new(), declared.chars().peekable());
    while characters.any(|character| character == '\'') {
        let mut member = String::new();
        while let Some(character) = characters.next() {
            member.push(match character {
                '\'' if characters.next_if_eq(&'\'').is_none() => break,
                '\\' => match characters.next() {
                    Some('n') => '\n',
                    Some('r') => '\r',
                    Some('0') => '\0',
                    other => other.unwrap_or('\\'),
                },
                _ => character,
            });
        }
        members.push(member);
    }
    members
}

impl Limit {
    /// The first row that breaks the limit.
    pub fn first_breach(&self, values: &ArrayRef) -> Result<Option<usize>> {
        fn first<T>(values: impl IntoIterator<Item = Option<T>>, fits: impl Fn(T) -> bool) -> Result<Option<usize>> {
            Ok(values.into_iter().position(|value| value.is_some_and(|value| !fits(value))))
        }
        let text = |fits: &dyn Fn(&str) -> bool| first(cast(values, &DataType::Utf8)?.as_string::<i32>(), fits);
        let floats =
            |fits: &dyn Fn(f64) -> bool| first(cast(values, &DataType::Float64)?.as_primitive::<Float64Type>(), fits);
        let whole = |fits: &dyn Fn(i128) -> bool| {
            first(cast(values, &DataType::Decimal128(38, 0))?.as_primitive::<Decimal128Type>(), fits)
        };
        match self {
            Self::Characters(most) => text(&|text| text.len() <= *most || text.chars().count() <= *most),
            Self::Bytes(most) => text(&|text| text.len() <= *most),
            Self::ExactBytes(count) => first(values.as_binary::<i32>(), |bytes| bytes.len() == *count),
            Self::NoTrailingSpace => text(&|text| !text.ends_with(' ')),
            Self::NoNul if memchr::memchr(0, values.as_string::<i32>().values()).is_none() => Ok(None),
            Self::NoNul => text(&|text| !text.contains('\0')),
            Self::Members { members, is_set } => {
                let is_member = |text: &str| members.iter().any(|member| member == text);
                text(&|text| if *is_set { text.is_empty() || text.split(',').all(is_member) } else { is_member(text) })
            }
            Self::Decimals(most) => text(&|text| {
                let is_short = |rest: &str| rest.bytes().take_while(u8::is_ascii_digit).skip(*most).all(|d| d == b'0');
                text.split('.').skip(1).all(is_short)
            }),
            Self::NoExponent => text(&|text| !text.contains(['e', 'E'])),
            Self::Duration => text(&|text| {
                text.contains(':') && text.trim_start_matches('-').bytes().all(|byte| b"0123456789:.".contains(&byte))
            }),
            Self::JsonNumbers => text(&json_numbers_survive),
            Self::NumberLookalike => text(&|text| match sqlite_number(text) {
                None => true,
                Some(_)
                    if !matches!(
                        text.trim_start_matches('-').as_bytes(),
                        [b'1'..=b'9', ..] | [b'0'] | [b'0', b'.', ..]
                    ) =>
                {
                    false
                }
                Some(Number::Whole(_)) => true,
                Some(Number::Real(number)) => survives(text, number),
            }),
            Self::EndsInZeros(zeros) => whole(&|value| value % 10_i128.saturating_pow(*zeros) == 0),
            Self::Unsigned => whole(&|value| value >= 0),
            Self::Year => whole(&|year| matches!(year, 0 | 1901..=2155)),
            Self::Finite => floats(&f64::is_finite),
            Self::NotNan => floats(&|value| !value.is_nan()),
            Self::FloatDecimals(most) if *values.data_type() == DataType::Float32 => {
                floats(&|value| format!("{value:.most$}").parse::<f32>().map(f64::from) == Ok(value))
            }
            Self::FloatDecimals(most) => floats(&|value| format!("{value:.most$}").parse() == Ok(value)),
            Self::SecondDecimals(digits) => {
                let step = 10_i64.pow(6 - digits);
                first(values.as_primitive::<TimestampMicrosecondType>(), |micros| micros % step == 0)
            }
            Self::Days(days) => match values.as_primitive_opt::<Date32Type>() {
                Some(dates) => first(dates, |day| days.contains(&day.into())),
                None => first(values.as_primitive::<TimestampMicrosecondType>(), |micros| {
                    days.contains(&micros.div_euclid(MICROS_PER_DAY))
                }),
            },
        }
    }

    /// Follows the value and precedes the column's type.
    pub fn problem(&self) -> &'static str {
        match self {
            Self::Characters(_) | Self::Bytes(_) => "is too long for",
            Self::ExactBytes(_) => "would be padded or cut by",
            Self::NoTrailingSpace => "would lose its trailing spaces in",
            Self::NoNul => "holds a NUL character, which can't be kept in",
            Self::Members { .. } => "is not among the values of",
            Self::Decimals(_) | Self::EndsInZeros(_) | Self::FloatDecimals(_) | Self::SecondDecimals(_) => {
                "would be rounded by"
            }
            Self::NoExponent => "must be written without an exponent for",
            Self::Duration => "is not written as HH:MM:SS for",
            Self::JsonNumbers => "holds a number that would be rounded by",
            Self::NumberLookalike => "would be changed into another number by",
            Self::Unsigned | Self::Year | Self::Days(_) => "is out of range for",
            Self::Finite | Self::NotNan => "can't be kept in",
        }
    }
}

pub enum Number {
    Whole(i64),
    Real(f64),
}

pub fn sqlite_number(text: &str) -> Option<Number> {
    let text = Some(text.trim_ascii()).filter(|text| text.bytes().all(|byte| b"0123456789+-.eE".contains(&byte)))?;
    let whole = text.split_once('.').filter(|(_, rest)| rest.bytes().all(|digit| digit == b'0'));
    let whole = whole.map_or(text, |(whole, _)| whole).parse().map(Number::Whole);
    whole.ok().or_else(|| text.parse().ok().map(Number::Real))
}

/// Whether the float that was read from the text gives all its digits back.
pub fn survives<T: std::fmt::LowerExp + Into<f64> + Copy>(text: &str, value: T) -> bool {
    fn digits(text: &str) -> String {
        let mantissa = text.split(['e', 'E']).next().unwrap_or_default();
        mantissa.replace(|character: char| !character.is_ascii_digit(), "").trim_matches('0').to_owned()
    }
    let given = digits(text);
    let decimals = given.len().saturating_sub(1).min(1000);
    given == digits(&format!("{value:e}")) || given == digits(&format!("{:.decimals$e}", value.into()))
}

/// MySQL keeps a JSON number as a 64-bit integer or a double.
fn json_numbers_survive(document: &str) -> bool {
    let (mut is_quoted, mut is_escaped) = (false, false);
    let divides = |character: char| {
        is_quoted ^= character == '"' && !is_escaped;
        is_escaped = character == '\\' && !is_escaped;
        is_quoted || !matches!(character, '0'..='9' | '-' | '+' | '.' | 'e' | 'E')
    };
    document.split(divides).filter(|number| number.len() > 15).all(|number| {
        let is_whole = number.parse::<i64>().is_ok() || number.parse::<u64>().is_ok();
        is_whole || number.parse().map_or(true, |value: f64| survives(number, value))
    })
}
