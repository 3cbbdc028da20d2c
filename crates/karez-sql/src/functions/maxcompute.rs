//! MaxCompute's own functions. Hive has none by these names, so they work in both dialects.

use jiff::civil::{Date, DateTime};
use karez_core::{Error, wall_clock_type};

use super::calendar::{self, DAY_SECONDS};
use super::pattern::{DatePattern, MaxComputePattern};
use super::rows::{Compile, Compiled, Flag, Long, Text, Time, rows};
use super::{Call, Scalar, Table, cast, dates};
use crate::error::{Result, invalid};
use crate::settings::Dialect;
use crate::types::TEXT;
use crate::value::Value;

pub(super) const FUNCTIONS: Table<Scalar> = &[
    ("getdate", |call| call.cast(dates::now(call.clone())?, &wall_clock_type())),
    ("dateadd", |call| {
        keeping_dates(
            &call,
            rows!(call.clone(), |time: Time, count: Long, unit: Compiled<Unit>| -> Time {
                match *unit {
                    Unit::Months(size) => {
                        Some(calendar::add_months(time.date(), count.checked_mul(size)?)?.to_datetime(time.time()))
                    }
                    Unit::Micros(size) => {
                        calendar::time_of(calendar::micros(time).checked_add(count.checked_mul(size)?)?)
                    }
                }
            }),
        )
    }),
    ("datetrunc", |call| {
        keeping_dates(
            &call,
            rows!(call.clone(), |time: Time, unit: Compiled<Unit>| -> Time {
                match *unit {
                    Unit::Months(size) => {
                        calendar::add_months(Date::constant(0, 1, 1), unit.count(time) * size).map(calendar::midnight)
                    }
                    Unit::Micros(size) => calendar::time_of(unit.count(time) * size),
                }
            }),
        )
    }),
    ("datepart", |call| {
        Ok(rows!(call, |time: Time, unit: Compiled<Unit>| -> Long {
            Some(match *unit {
                Unit::Months(12) => time.year().into(),
                Unit::Months(size) => unit.count(time) % (12 / size) + 1,
                Unit::Micros(DAY) => time.day().into(),
                Unit::Micros(HOUR) => time.hour().into(),
                Unit::Micros(1000) => time.millisecond().into(),
                Unit::Micros(_) => unit.count(time).rem_euclid(60),
            })
        }))
    }),
    ("lastday", |call| Ok(rows!(call, |time: Time| -> Time { Some(calendar::midnight(time.date().last_of_month())) }))),
    ("to_char", |call| match call.arguments.as_slice() {
        [value] => cast::explicit(value.clone(), &TEXT, call.settings),
        _ => Ok(rows!(call, |time: Time, pattern: Compiled<MaxComputePattern>| -> Text {
            pattern.0.format(time, jiff::tz::Offset::UTC, 0)
        })),
    }),
    ("isdate", |call| {
        Ok(rows!(call, |text: Text, pattern: Compiled<MaxComputePattern>| -> Flag {
            Some(read_exactly(text, &pattern.0).is_some())
        }))
    }),
    ("keyvalue", |call| {
        let call = match call.arguments.as_slice() {
            [text, key] => call.with([text.clone(), Value::text(";"), Value::text(":"), key.clone()]),
            _ => call,
        };
        Ok(rows!(call, |text: Text, between: Text, within: Text, key: Text| -> Text {
            text.split(between)
                .filter_map(|pair| pair.split_once(within))
                .find(|(own, _)| *own == key)
                .map(|(_, value)| value)
        }))
    }),
];

const HOUR: i64 = 3_600_000_000;
const DAY: i64 = DAY_SECONDS * 1_000_000;

#[derive(Clone, Copy)]
enum Unit {
    Months(i64),
    Micros(i64),
}

impl Compile for Unit {
    fn compile(text: &str) -> Result<Self> {
        Ok(match text.to_lowercase().as_str() {
            "yyyy" | "year" => Self::Months(12),
            "q" | "quarter" => Self::Months(3),
            "mm" | "mon" | "month" => Self::Months(1),
            "dd" | "day" => Self::Micros(DAY),
            "hh" | "hour" => Self::Micros(HOUR),
            "mi" | "minute" => Self::Micros(60_000_000),
            "ss" | "second" => Self::Micros(1_000_000),
            "ff3" => Self::Micros(1000),
            _ => {
                return Err(invalid(format!("{text:?} is no part of a date"))
                    .with_fix("use yyyy, q, mm, dd, hh, mi, ss or ff3"));
            }
        })
    }
}

impl Unit {
    /// How many boundaries lie between a fixed start and the time.
    fn count(self, time: DateTime) -> i64 {
        match self {
            Self::Months(size) => calendar::month_number(time.date()).div_euclid(size),
            Self::Micros(size) => calendar::micros(time).div_euclid(size),
        }
    }
}

fn keeping_dates(call: &Call, result: Value) -> Result<Value> {
    let date = datafusion::arrow::datatypes::DataType::Date32;
    if *call.first_type() == date { call.cast(result, &date) } else { Ok(result) }
}

pub(super) fn datediff(call: Call) -> Result<Value> {
    Ok(rows!(call, |end: Time, start: Time, unit: Compiled<Unit>| -> Long {
        Some(unit.count(end) - unit.count(start))
    }))
}

/// The text must be just what the pattern makes of the time.
fn read_exactly(text: &str, pattern: &DatePattern) -> Option<DateTime> {
    let (wall, offset) = pattern.parse(text).ok()??;
    calendar::time_of(wall)
        .filter(|time| pattern.format(*time, offset.unwrap_or(jiff::tz::Offset::UTC), 0).as_deref() == Some(text))
}

pub(super) fn to_date(call: Call) -> Result<Value> {
    // Spark has a `to_date` with Java's patterns, which gives a date. Only its scripts write the month as MM.
    let pattern = call.constant_text(1).unwrap_or_default();
    if call.settings.dialect == Dialect::Hive && pattern.contains("MM") && !pattern.contains("mi") {
        return call
            .apply("to_date", [call.apply("from_unixtime", [call.apply("unix_timestamp", call.take::<2>()?)?])?]);
    }
    let is_strict = call.settings.is_strict();
    Ok(rows!(call, try |text: Text, pattern: Compiled<MaxComputePattern>| -> Time {
        let misfit = || Error::data(format!("to_date: {text:?} doesn't fit the pattern")).with_fix("test it with isdate first, or SET odps.sql.udf.strict.mode=false;");
        read_exactly(text, &pattern.0).map(Ok).or_else(|| is_strict.then(|| Err(misfit().into())))
    }))
}
