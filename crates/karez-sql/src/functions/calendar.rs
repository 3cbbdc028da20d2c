//! Dates and times as Arrow stores them, as jiff works with them, and as Hive reads them from text.

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};

use super::rows::Compile;
use crate::error::{Result, invalid};

const EPOCH: Date = Date::constant(1970, 1, 1);
pub(super) const DAY_SECONDS: i64 = 86_400;

/// Java's short names for zones.
const ZONE_ALIASES: &[(&str, &str)] = &[
    ("PST", "America/Los_Angeles"),
    ("CST", "America/Chicago"),
    ("CTT", "Asia/Shanghai"),
    ("PRC", "Asia/Shanghai"),
    ("JST", "Asia/Tokyo"),
    ("IST", "Asia/Kolkata"),
];

pub(crate) fn date_of(days: i32) -> Option<Date> {
    add_days(EPOCH, days.into())
}

pub(crate) fn add_days(date: Date, days: i64) -> Option<Date> {
    date.checked_add(SignedDuration::from_secs(days.checked_mul(DAY_SECONDS)?)).ok()
}

/// A day that the month lacks becomes its last.
pub(crate) fn add_months(date: Date, months: i64) -> Option<Date> {
    let month = month_number(date).checked_add(months)?;
    let first = Date::new(month.div_euclid(12).try_into().ok()?, month.rem_euclid(12) as i8 + 1, 1).ok()?;
    Date::new(first.year(), first.month(), date.day().min(first.days_in_month())).ok()
}

pub(crate) fn month_number(date: Date) -> i64 {
    i64::from(date.year()) * 12 + i64::from(date.month()) - 1
}

pub(crate) fn days(date: Date) -> i32 {
    // Years end at 9999.
    (date.duration_since(EPOCH).as_secs() / DAY_SECONDS) as i32
}

pub(crate) fn midnight(date: Date) -> DateTime {
    date.to_datetime(Time::midnight())
}

pub(crate) fn time_of(micros: i64) -> Option<DateTime> {
    midnight(EPOCH).checked_add(SignedDuration::from_micros(micros)).ok()
}

pub(crate) fn micros(time: DateTime) -> i64 {
    let clock = time.time().duration_since(Time::midnight());
    (i64::from(days(time.date())) * DAY_SECONDS + clock.as_secs()) * 1_000_000 + i64::from(clock.subsec_micros())
}

/// jiff's instants end a day before its dates do, and 9999-12-31 is a common value.
fn nearest_instant(micros: i64) -> Timestamp {
    Timestamp::from_microsecond(micros).unwrap_or(if micros < 0 { Timestamp::MIN } else { Timestamp::MAX })
}

pub(crate) fn offset_at(zone: &TimeZone, instant: i64) -> Offset {
    zone.to_offset(nearest_instant(instant))
}

pub(crate) fn wall_clock(zone: &TimeZone, instant: i64) -> Option<i64> {
    instant.checked_add(i64::from(offset_at(zone, instant).seconds()) * 1_000_000)
}

/// As Java has it: a time that happens twice is the later one, and one that is skipped moves forward.
pub(crate) fn instant(zone: &TimeZone, wall_clock: i64) -> Option<i64> {
    use jiff::tz::AmbiguousOffset::{Fold, Gap, Unambiguous};
    let (Unambiguous { offset } | Gap { before: offset, .. } | Fold { after: offset, .. }) =
        zone.to_ambiguous_timestamp(time_of(wall_clock)?).offset();
    wall_clock.checked_sub(i64::from(offset.seconds()) * 1_000_000)
}

/// Takes up to `most` digits off the front.
pub(super) fn digits(text: &mut &str, most: usize) -> Option<i64> {
    let (number, rest) = text.split_at(text.bytes().take(most).take_while(u8::is_ascii_digit).count());
    *text = rest;
    number.parse().ok()
}

fn digits_after(text: &mut &str, mark: char) -> Option<i64> {
    *text = text.strip_prefix(mark)?;
    digits(text, 2)
}

/// The date that the text starts with, and the rest. If `lenient`, 30 February is a day in March, as in Hive 2.
fn leading_date(text: &str, lenient: bool) -> Option<(Date, &str)> {
    let mut rest = text.trim_ascii();
    let year = rest.get(4..5).filter(|mark| *mark == "-").and_then(|_| digits(&mut rest, 4))?;
    let (month, day) = (digits_after(&mut rest, '-')?, digits_after(&mut rest, '-')?);
    let first = Date::new(year.try_into().ok()?, month.try_into().ok()?, 1).ok()?;
    let last = if lenient { 31 } else { first.days_in_month().into() };
    let fits = (1..=last).contains(&day) && !rest.starts_with(|c: char| c.is_ascii_digit());
    Some((add_days(first, day - 1).filter(|_| fits)?, rest))
}

pub(crate) fn parse_date(text: &str, lenient: bool) -> Option<Date> {
    leading_date(text, lenient).map(|(date, _)| date)
}

pub(crate) fn parse_time(text: &str, lenient: bool) -> Option<DateTime> {
    match leading_date(text, lenient)? {
        (date, "") => Some(midnight(date)),
        (date, rest) => Some(date.to_datetime(parse_clock(rest.strip_prefix(' ')?)?)),
    }
}

pub(super) fn parse_clock(mut text: &str) -> Option<Time> {
    let (hour, minute, second) = (digits(&mut text, 2)?, digits_after(&mut text, ':')?, digits_after(&mut text, ':')?);
    let nanos = match text.strip_prefix('.') {
        Some(fraction) if fraction.len() <= 9 => {
            i64::from(fraction.parse::<u32>().ok()?) * 10_i64.pow(9 - fraction.len() as u32)
        }
        _ => text.is_empty().then_some(0)?,
    };
    Time::new(hour.try_into().ok()?, minute.try_into().ok()?, second.try_into().ok()?, nanos.try_into().ok()?).ok()
}

/// `+8`, `+08:00` or `-0530`, taken off the front.
pub(super) fn offset(text: &mut &str) -> Option<Offset> {
    let sign = if text.starts_with('-') { -1 } else { 1 };
    *text = text.strip_prefix(['+', '-'])?;
    let hours = digits(text, 2)?;
    *text = text.strip_prefix(':').unwrap_or(text);
    let minutes = digits(text, 2).unwrap_or(0);
    Offset::from_seconds((sign * (hours * 3600 + minutes * 60)).try_into().ok()?).ok()
}

/// Hive takes an unknown zone for UTC; here it is an error.
pub(crate) fn find_zone(name: &str) -> Result<TimeZone> {
    let mut rest = name.strip_prefix("GMT").or_else(|| name.strip_prefix("UTC")).unwrap_or(name);
    if let Some(offset) = offset(&mut rest).filter(|_| rest.is_empty()) {
        return Ok(TimeZone::fixed(offset));
    }
    let full = ZONE_ALIASES.iter().find(|(short, _)| *short == name).map_or(name, |(_, full)| full);
    TimeZone::get(full)
        .map_err(|_| invalid(format!("there is no time zone {name:?}")).with_fix("name it as Asia/Shanghai or GMT+8"))
}

impl Compile for TimeZone {
    fn compile(text: &str) -> Result<Self> {
        find_zone(text)
    }
}
