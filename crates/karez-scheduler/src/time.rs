//! Dates, times, zones and durations as people write them.

use std::time::Duration;

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::{Offset, TimeZone};
use jiff::{Span, SpanRelativeTo, Timestamp, ZonedDateTime};
use karez_core::{Error, Result};

/// Keeps every sum of a time and a duration in range.
const LONGEST_DURATION: Duration = Duration::from_secs(100 * 366 * 86_400);

/// Reads `2027-01-03`, `20270103`, `2027/1/3` or `2027.01.03`.
pub fn parse_date(text: &str) -> Result<Date> {
    let text = text.trim();
    let parts: Vec<&str> = match (text.get(..4), text.get(4..6), text.get(6..)) {
        (Some(year), Some(month), Some(day)) if text.len() == 8 && text.bytes().all(|b| b.is_ascii_digit()) => {
            vec![year, month, day]
        }
        _ => text.split(['-', '/', '.']).collect(),
    };
    let date = match parts[..] {
        [year, month, day] if year.len() == 4 => {
            (|| Date::new(year.parse().ok()?, month.parse().ok()?, day.parse().ok()?).ok())()
        }
        _ => None,
    };
    date.filter(|date| (1000..9999).contains(&date.year()))
        .ok_or_else(|| Error::invalid(format!("{text:?} is not a date")).with_fix("write it as 2027-01-03 or 20270103"))
}

/// Reads `07:00`, `7:00` or `07:00:30`.
pub fn parse_time_of_day(text: &str) -> Result<Time> {
    let parts: Option<Vec<i8>> = text.trim().split(':').map(|part| part.parse().ok()).collect();
    let time = match parts.as_deref() {
        Some(&[hour, minute]) => Time::new(hour, minute, 0, 0).ok(),
        Some(&[hour, minute, second]) => Time::new(hour, minute, second, 0).ok(),
        _ => None,
    };
    time.ok_or_else(|| Error::invalid(format!("{text:?} is not a time of day")).with_fix("write it as 07:00"))
}

/// Reads a date with an optional time as wall-clock time in `zone`. An offset, as in `01:30-05:00`, names an instant.
pub fn parse_time(text: &str, zone: &TimeZone) -> Result<ZonedDateTime> {
    let text = text.trim();
    if let Ok(instant) = text.parse::<Timestamp>() {
        return Ok(instant.to_zoned_datetime(zone.clone()));
    }
    let (date, time) = text.split_once([' ', 'T']).unwrap_or((text, "00:00"));
    let wall_clock = DateTime::strptime("%Y%m%d%H%M%S", text)
        .ok()
        .filter(|_| text.len() == 14)
        .or_else(|| Some(parse_date(date).ok()?.to_datetime(parse_time_of_day(time).ok()?)))
        .ok_or_else(|| {
            Error::invalid(format!("{text:?} is not a time")).with_fix("write it as '2027-01-02 00:30:00'")
        })?;
    zone.to_zoned_datetime(wall_clock).map_err(Error::invalid)
}

/// Reads an IANA name such as `Asia/Shanghai`, or a fixed offset such as `+08:00`.
pub fn parse_zone(text: &str) -> Result<TimeZone> {
    let fixed = || {
        let time = parse_time_of_day(text.strip_prefix(['+', '-'])?).ok()?;
        let seconds = i32::from(time.hour()) * 3600 + i32::from(time.minute()) * 60;
        Offset::from_seconds(if text.starts_with('-') { -seconds } else { seconds }).ok().map(TimeZone::fixed)
    };
    fixed().or_else(|| TimeZone::get(text).ok().filter(|zone| !zone.is_unknown())).ok_or_else(|| {
        Error::invalid(format!("{text:?} is not a time zone")).with_fix("name one such as Asia/Shanghai or UTC")
    })
}

/// Reads `90s`, `10m`, `1h30m` or `3d`. A day is 24 hours.
pub fn parse_duration(text: &str) -> Result<Duration> {
    let span = text.trim().parse::<Span>().ok();
    span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok())
        .and_then(|duration| Duration::try_from(duration).ok())
        .filter(|duration| *duration <= LONGEST_DURATION)
        .ok_or_else(|| Error::invalid(format!("{text:?} is not a duration")).with_fix("write it as 30s, 10m, 2h or 3d"))
}

/// The two largest units, as in `1h 30m`.
pub fn show_duration(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let ((large, large_unit), (small, small_unit)) = match seconds {
        0 => return format!("{}ms", duration.as_millis()),
        1..60 => return format!("{seconds}s"),
        60..3600 => ((seconds / 60, 'm'), (seconds % 60, 's')),
        3600..86_400 => ((seconds / 3600, 'h'), (seconds / 60 % 60, 'm')),
        _ => ((seconds / 86_400, 'd'), (seconds / 3600 % 24, 'h')),
    };
    if small == 0 { format!("{large}{large_unit}") } else { format!("{large}{large_unit} {small}{small_unit}") }
}

/// Wall-clock time with the zone's abbreviation, which tells the two passes of a repeated hour apart.
pub fn show_time(instant: Timestamp, zone: &TimeZone) -> String {
    instant.to_zoned_datetime(zone.clone()).strftime("%Y-%m-%d %H:%M:%S %Z").to_string()
}
