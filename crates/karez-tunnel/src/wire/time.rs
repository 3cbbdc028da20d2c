//! Times between a table's microseconds and the wire's units.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use arrow_array::{ArrayRef, RecordBatch, make_array};
use jiff::civil::DateTime;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};
use karez_core::{Error, Result};

use super::convert::{map_batch, map_values};
use super::{ColumnType, Schema};

const EPOCH: DateTime = jiff::civil::datetime(1970, 1, 1, 0, 0, 0, 0);
const MICROS: i64 = 1_000_000;
const OTHER_TYPE: &str = "use a TIMESTAMP or TIMESTAMP_NTZ column, or give the project a zone without daylight saving";

/// Reads `Asia/Shanghai`, `UTC`, `GMT+8` or `+08:00`.
pub fn parse_zone(name: &str) -> Result<TimeZone> {
    let offset = name.trim_start_matches("GMT").trim_start_matches("UTC");
    let fixed = || {
        let (sign, digits) = (if offset.starts_with('-') { -1 } else { 1 }, offset.strip_prefix(['+', '-'])?);
        let (hours, minutes) = match digits.split_once(':') {
            None if digits.len() == 4 => digits.split_at_checked(2)?,
            parts => parts.unwrap_or((digits, "0")),
        };
        let (hours, minutes) = (i32::from(hours.parse::<u8>().ok()?), i32::from(minutes.parse::<u8>().ok()?));
        Offset::from_seconds(sign * (hours * 3600 + minutes * 60)).ok().filter(|_| minutes < 60).map(TimeZone::fixed)
    };
    fixed().or_else(|| TimeZone::get(name).ok()).ok_or_else(|| {
        Error::invalid(format!("{name:?} is not a time zone")).with_fix("write it as Asia/Shanghai, UTC or +08:00")
    })
}

/// Not by way of `Timestamp`, which ends before the much-used 9999-12-31.
pub(crate) fn civil_of(wall: i64) -> Result<DateTime> {
    EPOCH.checked_add(SignedDuration::from_micros(wall)).map_err(|_| out_of_range())
}

pub(crate) fn micros_of_civil(time: DateTime) -> Result<i64> {
    let since = time.duration_since(EPOCH);
    micros_of(since.as_secs(), since.subsec_nanos().into())
}

fn out_of_range() -> Error {
    Error::data("a time lies beyond the year 9999")
}

fn wall_text(micros: i64) -> String {
    civil_of(micros).map_or_else(|_| micros.to_string(), |time| time.to_string())
}

/// The first instant at which the zone's clocks show `wall`.
fn instant_of(wall: i64, zone: &TimeZone) -> Result<i64> {
    match zone.to_ambiguous_timestamp(civil_of(wall)?).offset() {
        AmbiguousOffset::Unambiguous { offset } | AmbiguousOffset::Fold { before: offset, .. } => {
            Ok(wall - i64::from(offset.seconds()) * MICROS)
        }
        AmbiguousOffset::Gap { .. } => {
            let name = zone.iana_name().unwrap_or("the zone");
            Err(Error::data(format!("the clocks of {name} skipped {}", wall_text(wall))).with_fix(OTHER_TYPE))
        }
    }
}

/// Refuses the second pass through a repeated hour, which would come back as the first.
fn wall_of(instant: i64, zone: &TimeZone) -> Result<i64> {
    let second = Timestamp::from_second(instant.div_euclid(MICROS)).unwrap_or(Timestamp::MAX);
    let wall = instant.saturating_add(i64::from(zone.to_offset(second).seconds()) * MICROS);
    if instant_of(wall, zone)? == instant {
        return Ok(wall);
    }
    let (name, wall) = (zone.iana_name().unwrap_or("the zone"), wall_text(wall));
    Err(Error::data(format!("the clocks of {name} showed {wall} twice, and a DATETIME can't keep the second"))
        .with_fix(OTHER_TYPE))
}

pub(super) fn datetime_to_wire(wall: i64, zone: &TimeZone) -> Result<i64> {
    if wall % 1000 != 0 {
        return Err(Error::data(format!("{} is finer than the milliseconds of a DATETIME", wall_text(wall)))
            .with_fix("read it with `karez tunnel`, or as the result of a SELECT, which sends it as TIMESTAMP_NTZ"));
    }
    Ok(instant_of(wall, zone)? / 1000)
}

pub(super) fn datetime_from_wire(millis: i64, zone: &TimeZone) -> Result<i64> {
    wall_of(millis.checked_mul(1000).ok_or_else(out_of_range)?, zone)
}

pub(super) fn seconds_and_nanos(micros: i64) -> (i64, i32) {
    (micros.div_euclid(MICROS), i32::try_from(micros.rem_euclid(MICROS) * 1000).unwrap_or_default())
}

pub(crate) fn micros_of(seconds: i64, nanos: i64) -> Result<i64> {
    let micros = seconds.checked_mul(MICROS).and_then(|whole| whole.checked_add(nanos.div_euclid(1000)));
    let micros = micros.ok_or_else(out_of_range)?;
    match nanos.rem_euclid(1000) {
        0 => Ok(micros),
        rest => Err(Error::data(format!("{} and {rest} ns is finer than a table's microseconds", wall_text(micros)))
            .with_fix("round it to microseconds, or keep it in a BIGINT or STRING column")),
    }
}

pub(super) fn nanos_of(micros: i64) -> Result<i64> {
    micros.checked_mul(1000).ok_or_else(|| {
        Error::data(format!("{} lies outside the years 1677 to 2262 of Arrow's nanoseconds", wall_text(micros)))
            .with_fix("read it with a record reader")
    })
}

/// Sets the DATETIME values of `batch`, read off the clocks of one zone, to what those of another show.
pub fn shift_wall_clocks(batch: &RecordBatch, schema: &Schema, from: &TimeZone, to: &TimeZone) -> Result<RecordBatch> {
    map_batch(batch, schema, Arc::clone(batch.schema_ref()), &|array, kind, target| match kind {
        ColumnType::DateTime => map_values(array, target, |wall| wall_of(instant_of(wall, from)?, to)),
        _ => Ok(Arc::clone(array)),
    })
}

impl Schema {
    /// Makes each DATETIME column that holds finer values than milliseconds a TIMESTAMP_NTZ, which keeps them.
    pub fn widen_datetimes_for(&mut self, batch: &RecordBatch) {
        let widen =
            |kind: &ColumnType| if *kind == ColumnType::DateTime { ColumnType::TimestampNtz } else { kind.clone() };
        for (column, array) in self.columns.iter_mut().zip(batch.columns()) {
            if holds_microseconds(array) {
                column.kind = column.kind.map_leaves(&widen);
            }
        }
    }
}

fn holds_microseconds(array: &ArrayRef) -> bool {
    match array.as_primitive_opt::<TimestampMicrosecondType>() {
        Some(times) => times.timezone().is_none() && times.iter().flatten().any(|micros| micros % 1000 != 0),
        None => array.to_data().child_data().iter().any(|part| holds_microseconds(&make_array(part.clone()))),
    }
}
