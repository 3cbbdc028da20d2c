//! SQLite's types. A declared type is only a habit there, so every value is checked against it.

use arrow::datatypes::DataType;
use jiff::civil::{Date, DateTime};
use karez_core::wall_clock_type;
use rusqlite::types::ValueRef;

use crate::batch::ColumnBuilder;
use crate::values::{MAX_PRECISION, MICROS_PER_DAY, epoch_day, parse_decimal};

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

/// SQL that lists the kinds of value in a column, for [`found_type`].
pub fn kinds_sql(column: &str) -> String {
    format!(
        "group_concat(DISTINCT CASE WHEN typeof({column}) <> 'text' THEN nullif(typeof({column}), 'null') \
           WHEN {column} IS date({column}, '+0 days') THEN 'day' \
           WHEN replace(substr({column}, 1, 19), 'T', ' ') IS datetime(substr({column}, 1, 19), '+0 days') \
             AND (length({column}) = 19 OR length({column}) <= 26 AND substr({column}, 20) GLOB '.[0-9]*' \
               AND substr({column}, 21) NOT GLOB '*[^0-9]*') THEN 'moment' ELSE 'text' END)"
    )
}

pub fn found_type(declared: &str, kinds: &str) -> DataType {
    let only = |allowed: &[&str]| kinds.split_terminator(',').all(|kind| allowed.contains(&kind));
    match () {
        () if declared == "date" && only(&["day"]) => DataType::Date32,
        () if (declared.starts_with("date") || declared.starts_with("timestamp")) && only(&["day", "moment"]) => {
            wall_clock_type()
        }
        () if kinds == "integer" => DataType::Int64,
        () if !kinds.is_empty() && only(&["integer", "real"]) => DataType::Float64,
        () if kinds.contains("blob") => DataType::Binary,
        () => DataType::Utf8,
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
        (ValueRef::Text(text), DataType::Date32) if text.len() == 10 => {
            column.push(day(str::from_utf8(text).ok()?.parse().ok()?)?)
        }
        (ValueRef::Text(text), DataType::Timestamp(..)) => {
            let moment: DateTime = str::from_utf8(text).ok()?.parse().ok()?;
            let clock = moment.time().duration_since(jiff::civil::Time::midnight());
            column.push(i64::from(day(moment.date())?) * MICROS_PER_DAY + i64::try_from(clock.as_micros()).ok()?);
        }
        _ => return None,
    }
    Some(())
}

fn day(date: Date) -> Option<i32> {
    epoch_day(date.year().try_into().ok()?, date.month().unsigned_abs(), date.day().unsigned_abs())
}

pub fn spell(value: ValueRef<'_>) -> Option<String> {
    match value {
        ValueRef::Null => None,
        ValueRef::Integer(number) => Some(number.to_string()),
        ValueRef::Real(number) => Some(number.to_string()),
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => Some(String::from_utf8_lossy(bytes).into_owned()),
    }
}
