//! Hive's date functions. They read and give wall-clock time in the session's zone.

use datafusion::arrow::datatypes::DataType::{Date32, Int32, Int64, Utf8View};
use datafusion::common::ScalarValue;
use jiff::Timestamp;
use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;
use karez_core::{instant_type, wall_clock_type};

use super::calendar::{self, DAY_SECONDS};
use super::pattern::{DatePattern, WEEKDAYS};
use super::rows::{Compiled, Day, Double, Int, Long, Text, Time, rows};
use super::{Call, Scalar, Table, cast, decimal, maxcompute, numbers};
use crate::error::{Result, invalid};
use crate::types::{self, TEXT};
use crate::value::Value;

const DEFAULT_PATTERN: &str = "yyyy-MM-dd HH:mm:ss";
/// The calendar repeats itself every 400 years.
const CYCLE_SECONDS: i64 = 146_097 * DAY_SECONDS;

pub(super) const FUNCTIONS: Table<Scalar> = &[
    ("date literal,timestamp literal", |call| {
        let text = call.constant_text(0)?;
        let time = calendar::parse_time(text, false).ok_or_else(|| {
            invalid(format!("{text:?} is no date or time")).with_fix("write it as 2027-01-31 or 2027-01-31 08:00:00")
        })?;
        let time = Value::literal(ScalarValue::TimestampMicrosecond(Some(calendar::micros(time)), None));
        if call.name == "date literal" { call.cast(time, &Date32) } else { Ok(time) }
    }),
    ("current_timestamp,now", now),
    ("current_date", |call| call.cast(now(call.clone())?, &Date32)),
    ("to_date", |call| match call.arguments.len() {
        2 => maxcompute::to_date(call),
        _ => Ok(call.coerced(&[Date32])?.remove(0)),
    }),
    ("date_add", |call| Ok(rows!(call, |date: Day, days: Long| -> Day { calendar::add_days(date, days) }))),
    ("date_sub", |call| {
        Ok(rows!(call, |date: Day, days: Long| -> Day { calendar::add_days(date, days.checked_neg()?) }))
    }),
    ("datediff", |call| match call.arguments.len() {
        3 => maxcompute::datediff(call),
        _ => Ok(rows!(call, |end: Day, start: Day| -> Int { Some(calendar::days(end) - calendar::days(start)) })),
    }),
    ("add_months", |call| {
        let shifted = rows!(call.clone(), |date: Day, months: Long| -> Day {
            calendar::add_months(date, months)
                .map(|shifted| if date == date.last_of_month() { shifted.last_of_month() } else { shifted })
        });
        call.cast(shifted, &TEXT)
    }),
    ("last_day", |call| call.cast(rows!(call.clone(), |date: Day| -> Day { Some(date.last_of_month()) }), &TEXT)),
    ("next_day", |call| {
        let next = rows!(call.clone(), |date: Day, name: Text| -> Day {
            let is_named =
                |full: &&str| [&full[..2], &full[..3], *full].iter().any(|known| known.eq_ignore_ascii_case(name));
            let wanted = i64::try_from(WEEKDAYS.iter().position(is_named)?).ok()?;
            calendar::add_days(date, (wanted - i64::from(date.weekday().to_sunday_zero_offset()) + 6) % 7 + 1)
        });
        call.cast(next, &TEXT)
    }),
    ("months_between", |call| {
        let months = rows!(call.clone(), |end: Time, start: Time| -> Double {
            let whole = (calendar::month_number(end.date()) - calendar::month_number(start.date())) as f64;
            let is_last = |time: DateTime| time.day() == time.days_in_month();
            let seconds =
                |time: DateTime| time.duration_since(calendar::midnight(time.date().first_of_month())).as_secs() as f64;
            let is_whole = end.day() == start.day() || (is_last(end) && is_last(start));
            Some(if is_whole { whole } else { whole + (seconds(end) - seconds(start)) / (31 * DAY_SECONDS) as f64 })
        });
        call.apply("round", [months, Value::literal(8)])
    }),
    ("trunc", |call| {
        if call.first_type().is_numeric() {
            return numbers::round(call, decimal::Rounding::TowardZero);
        }
        let first = rows!(call.clone(), |date: Day, unit: Text| -> Day {
            match unit {
                "MM" | "MON" | "MONTH" => Some(date.first_of_month()),
                "Q" | "QUARTER" => Date::new(date.year(), (date.month() - 1) / 3 * 3 + 1, 1).ok(),
                "YY" | "YYYY" | "YEAR" => Some(date.first_of_year()),
                _ => None,
            }
        });
        call.cast(first, &TEXT)
    }),
    ("year", |call| of_date(call, Date::year)),
    ("quarter", |call| of_date(call, |date| i16::from(date.month() + 2) / 3)),
    ("month", |call| of_date(call, |date| date.month().into())),
    ("day,dayofmonth", |call| of_date(call, |date| date.day().into())),
    ("dayofyear", |call| of_date(call, Date::day_of_year)),
    ("dayofweek", |call| of_date(call, |date| date.weekday().to_sunday_one_offset().into())),
    ("weekday", |call| of_date(call, |date| date.weekday().to_monday_zero_offset().into())),
    ("weekofyear", |call| of_date(call, |date| date.iso_week_date().week().into())),
    ("hour", |call| of_clock(call, jiff::civil::Time::hour)),
    ("minute", |call| of_clock(call, jiff::civil::Time::minute)),
    ("second", |call| of_clock(call, jiff::civil::Time::second)),
    ("date_format", |call| {
        if call.settings.is_maxcompute() {
            return call.apply("to_char", call.take::<2>()?);
        }
        let ([time, pattern], zone) = (call.take()?, call.settings.zone.clone());
        let time = match time.is_text() {
            true => rows!(Call { name: "time_or_date", ..call.with([time]) }, |text: Text| -> Time {
                calendar::parse_time(text, true).or_else(|| calendar::parse_date(text, true).map(calendar::midnight))
            }),
            false => time,
        };
        Ok(rows!(call.with([time, pattern]), |time: Time, pattern: Compiled<DatePattern>| -> Text {
            pattern.format(time, calendar::offset_at(&zone, calendar::instant(&zone, calendar::micros(time))?), 0)
        }))
    }),
    ("from_unixtime", from_unixtime),
    ("unix_timestamp,to_unix_timestamp", unix_timestamp),
    ("from_utc_timestamp", |call| in_zone(&call, calendar::wall_clock)),
    ("to_utc_timestamp", |call| in_zone(&call, calendar::instant)),
];

pub(super) fn now(call: Call) -> Result<Value> {
    let micros = call.settings.now.unwrap_or_else(Timestamp::now).as_millisecond() * 1000;
    call.take().map(|[]| Value::literal(ScalarValue::TimestampMicrosecond(Some(micros), Some("UTC".into()))))
}

fn of_date(call: Call, part: fn(Date) -> i16) -> Result<Value> {
    Ok(rows!(call, |date: Day| -> Int { Some(part(date)) }))
}

/// A date alone has no hour.
fn of_clock(call: Call, part: fn(jiff::civil::Time) -> i8) -> Result<Value> {
    Ok(match call.first_type() {
        Date32 => Value::null(&Int32)?,
        Utf8View => {
            rows!(call, |text: Text| -> Int { calendar::parse_clock(text.trim_ascii().rsplit(' ').next()?).map(part) })
        }
        _ => rows!(call, |time: Time| -> Int { Some(part(time.time())) }),
    })
}

fn from_unixtime(call: Call) -> Result<Value> {
    let zone = call.settings.zone.clone();
    if call.settings.is_maxcompute() && call.arguments.len() == 1 {
        return Ok(rows!(call, |seconds: Long| -> Time {
            calendar::time_of(calendar::wall_clock(&zone, seconds.checked_mul(1_000_000)?)?)
        }));
    }
    Ok(rows!(call.defaults(1, &[Value::text(DEFAULT_PATTERN)])?, |seconds: Long,
                                                                  pattern: Compiled<DatePattern>|
     -> Text {
        // Milliseconds given by mistake show as the years that Hive shows.
        let cycles = (seconds / CYCLE_SECONDS - 1).max(0);
        let instant = (seconds - cycles * CYCLE_SECONDS).checked_mul(1_000_000)?;
        pattern.format(
            calendar::time_of(calendar::wall_clock(&zone, instant)?)?,
            calendar::offset_at(&zone, instant),
            cycles * 400,
        )
    }))
}

fn unix_timestamp(call: Call) -> Result<Value> {
    let seconds = |time: Value| cast::to(call.cast(time, &instant_type())?, &Int64, call.settings);
    match call.arguments.first() {
        None => return seconds(now(call.clone())?),
        Some(time) if types::is_time(&time.data_type) => return seconds(time.clone()),
        Some(time) if call.settings.is_maxcompute() && call.arguments.len() == 1 => return seconds(time.clone()),
        _ => {}
    }
    let zone = call.settings.zone.clone();
    Ok(
        rows!(call.clone().defaults(1, &[Value::text(DEFAULT_PATTERN)])?, try |text: Text, pattern: Compiled<DatePattern>| -> Long {
            let instant = |(wall, offset): (i64, Option<_>)| calendar::instant(offset.map(TimeZone::fixed).as_ref().unwrap_or(&zone), wall);
            pattern.parse(text).map(|parsed| parsed.and_then(instant).map(|micros| micros.div_euclid(1_000_000))).transpose()
        }),
    )
}

fn in_zone(call: &Call, shift: fn(&TimeZone, i64) -> Option<i64>) -> Result<Value> {
    let [time, zone] = call.take()?;
    Ok(rows!(call.with([cast::to(time, &wall_clock_type(), call.settings)?, zone]), |time: Time,
                                                                                     zone: Compiled<TimeZone>|
     -> Time {
        calendar::time_of(shift(zone, calendar::micros(time))?)
    }))
}
