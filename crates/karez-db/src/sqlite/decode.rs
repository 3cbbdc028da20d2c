//! SQLite's types. A declared type is only a habit there, so every value is checked against it.

use arrow::datatypes::DataType;
use karez_core::wall_clock_type;
use rusqlite::types::ValueRef;

use crate::batch::ColumnBuilder;
use crate::values::{MAX_PRECISION, MICROS_PER_DAY, MICROS_PER_SECOND, epoch_day, parse_decimal};

/// The type that a declaration settles, by SQLite's own rules of affinity; `None` leaves it to the values.
pub fn declared_type(declared: &str) -> Option<DataType> {
    let has = |words: &[&str]| words.iter().any(|word| declared.contains(word));
    match () {
        () if has(&["int"]) => Some(DataType::Int64),
        () if has(&["char", "clob", "text"]) => Some(DataType::Utf8),
        () if has(&["blob"]) => Some(DataType::Binary),
        () if has(&["real", "floa", "doub"]) => Some(DataType::Float64),
        () if has(&["bool"]) => Some(DataType::Boolean),
        () if has(&["dec", "numeric"]) => {
            let mut numbers =
                declared.split_once('(')?.1.split([',', ')']).map(|number| number.trim().parse::<u8>().ok());
            let (precision, scale) = (numbers.next()??, numbers.next().flatten().unwrap_or(0));
            ((1..=MAX_PRECISION).contains(&precision) && scale <= precision)
                .then(|| DataType::Decimal128(precision, scale.cast_signed()))
        }
        () => None,
    }
}

/// The kinds of value that a column has been seen to hold.
#[derive(Clone, Copy, Default)]
pub struct Kinds(u8);

impl Kinds {
    const INTEGER: u8 = 1;
    const REAL: u8 = 2;
    const DAY: u8 = 4;
    const MOMENT: u8 = 8;
    const TEXT: u8 = 16;
    const BLOB: u8 = 32;

    pub fn add(&mut self, value: ValueRef<'_>) {
        self.0 |= match value {
            ValueRef::Null => 0,
            ValueRef::Integer(_) => Self::INTEGER,
            ValueRef::Real(_) => Self::REAL,
            ValueRef::Text(text) if day(text).is_some() => Self::DAY,
            ValueRef::Text(text) if moment(text).is_some() => Self::MOMENT,
            ValueRef::Text(_) => Self::TEXT,
            ValueRef::Blob(_) => Self::BLOB,
        };
    }

    pub fn data_type(self, declared: &str) -> DataType {
        let only = |allowed: u8| self.0 & !allowed == 0;
        let is_temporal = declared.starts_with("date") || declared.starts_with("timestamp");
        match self.0 {
            _ if declared == "date" && only(Self::DAY) => DataType::Date32,
            _ if is_temporal && only(Self::DAY | Self::MOMENT) => wall_clock_type(),
            Self::INTEGER => DataType::Int64,
            1.. if only(Self::INTEGER | Self::REAL) => DataType::Float64,
            Self::BLOB.. => DataType::Binary,
            _ => DataType::Utf8,
        }
    }
}

/// Returns about the value's size.
#[inline]
pub fn push_value(column: &mut ColumnBuilder, data_type: &DataType, value: ValueRef<'_>) -> usize {
    if push_exactly(column, data_type, value).is_none() {
        column.push_unfit(spell(value).unwrap_or_default());
    }
    match value {
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => bytes.len(),
        _ => 8,
    }
}

#[inline]
fn push_exactly(column: &mut ColumnBuilder, data_type: &DataType, value: ValueRef<'_>) -> Option<()> {
    match (value, data_type) {
        (ValueRef::Null, _) => column.push_null(),
        (ValueRef::Integer(number), DataType::Int64) => column.push(number),
        (ValueRef::Real(number), DataType::Float64) => column.push(number),
        (ValueRef::Text(bytes) | ValueRef::Blob(bytes), DataType::Utf8 | DataType::Binary) => column.push_bytes(bytes),
        (_, DataType::Utf8 | DataType::Binary) => column.push_bytes(spell(value)?.as_bytes()),
        (ValueRef::Integer(number), DataType::Float64) if (number as f64) as i128 == number.into() => {
            column.push(number as f64)
        }
        (ValueRef::Integer(bit @ (0 | 1)), DataType::Boolean) => column.push(u8::from(bit == 1)),
        (_, DataType::Decimal128(_, scale)) => {
            let text = spell(value)?;
            column.push_decimal(parse_decimal(text.as_bytes(), scale.unsigned_abs()), || text);
        }
        (ValueRef::Text(text), DataType::Date32) => column.push(day(text)?),
        (ValueRef::Text(text), DataType::Timestamp(..)) => column.push(moment(text)?),
        _ => return None,
    }
    Some(())
}

fn number<T: TryFrom<u32>>(digits: &[u8]) -> Option<T> {
    digits.iter().try_fold(0, |sum, &byte| Some(sum * 10 + char::from(byte).to_digit(10)?))?.try_into().ok()
}

/// Exactly `YYYY-MM-DD`.
fn day(text: &[u8]) -> Option<i32> {
    let [_, _, _, _, b'-', _, _, b'-', _, _] = text else { return None };
    epoch_day(number(&text[..4])?, number(&text[5..7])?, number(&text[8..])?)
}

/// A day, or one with `HH:MM:SS` and up to six decimals. Text with a zone or finer digits can only stay text.
fn moment(text: &[u8]) -> Option<i64> {
    let (date, clock) = text.split_at_checked(10)?;
    let (seconds, fraction) = match clock {
        [] => (0, clock),
        [b' ' | b'T', _, _, b':', _, _, b':', _, _, fraction @ ..] => {
            let part = |at: usize, limit| number::<i64>(&clock[at..at + 2]).filter(|&part| part < limit);
            (part(1, 24)? * 3600 + part(4, 60)? * 60 + part(7, 60)?, fraction)
        }
        _ => return None,
    };
    let micros = match fraction {
        [] => 0,
        [b'.', digits @ ..] if digits.len() <= 6 => number::<i64>(digits)? * 10i64.pow(6 - digits.len() as u32),
        _ => return None,
    };
    Some(i64::from(day(date)?) * MICROS_PER_DAY + seconds * MICROS_PER_SECOND + micros)
}

pub fn spell(value: ValueRef<'_>) -> Option<String> {
    match value {
        ValueRef::Null => None,
        ValueRef::Integer(number) => Some(number.to_string()),
        ValueRef::Real(number) => Some(number.to_string()),
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => Some(String::from_utf8_lossy(bytes).into_owned()),
    }
}
