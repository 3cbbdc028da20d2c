//! MySQL's types, and rows of its binary protocol.

use arrow::datatypes::DataType;
use karez_core::{Error, Result, ZeroDates, instant_type, wall_clock_type};
use mysql_common::constants::{ColumnFlags, ColumnType::*};
use mysql_common::packets::Column;

use super::wire::{counted, length};
use crate::batch::ColumnBuilder;
use crate::connection::ResultColumn;
use crate::socket::{Fields, Row};
use crate::values::{MAX_PRECISION, MICROS_PER_DAY, MICROS_PER_SECOND, epoch_day, parse_decimal, parse_small_decimal};

const BINARY_CHARSET: u16 = 63;
const UNSIGNED_64: DataType = DataType::Decimal128(20, 0);
/// 0001-01-01.
const FIRST_DAY: i32 = -719_162;

fn is_unsigned(column: &Column) -> bool {
    column.flags().contains(ColumnFlags::UNSIGNED_FLAG)
}

pub fn result_column(column: &Column) -> ResultColumn {
    let unsigned = is_unsigned(column);
    let integer =
        |name: &str, narrow, wide| if unsigned { (format!("{name} unsigned"), wide) } else { (name.into(), narrow) };
    let mut read_as = None;
    let (declared, data_type) = match column.column_type() {
        MYSQL_TYPE_TINY if column.column_length() == 1 => integer("tinyint(1)", DataType::Int8, DataType::Int16),
        MYSQL_TYPE_TINY => integer("tinyint", DataType::Int8, DataType::Int16),
        MYSQL_TYPE_SHORT => integer("smallint", DataType::Int16, DataType::Int32),
        MYSQL_TYPE_INT24 => integer("mediumint", DataType::Int32, DataType::Int32),
        MYSQL_TYPE_LONG => integer("int", DataType::Int32, DataType::Int64),
        MYSQL_TYPE_LONGLONG => integer("bigint", DataType::Int64, UNSIGNED_64),
        MYSQL_TYPE_YEAR => ("year".into(), DataType::Int16),
        MYSQL_TYPE_FLOAT => ("float".into(), DataType::Float32),
        MYSQL_TYPE_DOUBLE => ("double".into(), DataType::Float64),
        MYSQL_TYPE_DECIMAL | MYSQL_TYPE_NEWDECIMAL => {
            let scale = column.decimals();
            let marks = u32::from(scale > 0) + u32::from(!unsigned);
            let precision = column.column_length().saturating_sub(marks).max(scale.into()).max(1);
            let data_type = match u8::try_from(precision) {
                Ok(precision @ ..=MAX_PRECISION) => DataType::Decimal128(precision, scale.cast_signed()),
                _ => DataType::Utf8,
            };
            (format!("decimal({precision},{scale})"), data_type)
        }
        MYSQL_TYPE_BIT => {
            // Uncast, it comes as bytes from a table and as digits from some expressions.
            read_as = Some("CAST({} AS UNSIGNED)");
            let data_type = match column.column_length() {
                1 => DataType::Boolean,
                ..64 => DataType::Int64,
                _ => UNSIGNED_64,
            };
            (format!("bit({})", column.column_length()), data_type)
        }
        MYSQL_TYPE_DATE | MYSQL_TYPE_NEWDATE => ("date".into(), DataType::Date32),
        MYSQL_TYPE_DATETIME => (format!("datetime({})", column.decimals().min(6)), wall_clock_type()),
        MYSQL_TYPE_TIMESTAMP => {
            // This gives the stored instant, while conditions keep the session's zone. For the zero date it gives
            // 0, except in MariaDB's subqueries.
            read_as = Some("IFNULL(UNIX_TIMESTAMP({}), 0 * ({} = 0))");
            (format!("timestamp({})", column.decimals().min(6)), instant_type())
        }
        MYSQL_TYPE_TIME => (format!("time({})", column.decimals().min(6)), DataType::Utf8),
        MYSQL_TYPE_JSON => ("json".into(), DataType::Utf8),
        MYSQL_TYPE_NULL => ("text".into(), DataType::Utf8),
        _ if column.character_set() == BINARY_CHARSET => ("blob".into(), DataType::Binary),
        _ => ("text".into(), DataType::Utf8),
    };
    ResultColumn { name: column.name_str().into_owned(), data_type, declared, read_as }
}

/// How one column's bytes become values.
#[derive(Clone, Copy)]
pub enum Decoder {
    Copy1,
    Copy2,
    Copy4,
    Copy8,
    Bytes,
    Decimal {
        scale: u8,
    },
    Date,
    DateTime,
    Time {
        digits: u8,
    },
    EpochDecimal,
    /// Any integer that changes its width.
    Integer {
        bytes: u8,
        signed: bool,
        to: Whole,
    },
}

#[derive(Clone, Copy)]
pub enum Whole {
    Boolean,
    Int8,
    Int16,
    Int32,
    Int64,
    Decimal,
    Epoch,
}

impl Decoder {
    pub fn new(column: &Column, target: &DataType) -> Result<Self> {
        let integer = |bytes: u8| {
            let signed = !is_unsigned(column);
            let to = match (target, bytes, signed) {
                (DataType::Int8, 1, true) => return Some(Self::Copy1),
                (DataType::Int16, 2, true) => return Some(Self::Copy2),
                (DataType::Int32, 4, true) => return Some(Self::Copy4),
                (DataType::Int64, 8, true) => return Some(Self::Copy8),
                (DataType::Boolean, ..) => Whole::Boolean,
                (DataType::Int8, ..) => Whole::Int8,
                (DataType::Int16, ..) => Whole::Int16,
                (DataType::Int32, ..) => Whole::Int32,
                (DataType::Int64, ..) => Whole::Int64,
                (DataType::Decimal128(_, 0), ..) => Whole::Decimal,
                (DataType::Timestamp(_, Some(_)), ..) => Whole::Epoch,
                _ => return None,
            };
            Some(Self::Integer { bytes, signed, to })
        };
        let decoder = match (column.column_type(), target) {
            (MYSQL_TYPE_TINY, _) => integer(1),
            (MYSQL_TYPE_SHORT | MYSQL_TYPE_YEAR, _) => integer(2),
            (MYSQL_TYPE_INT24 | MYSQL_TYPE_LONG, _) => integer(4),
            (MYSQL_TYPE_LONGLONG, _) => integer(8),
            (MYSQL_TYPE_FLOAT, DataType::Float32) => Some(Self::Copy4),
            (MYSQL_TYPE_DOUBLE, DataType::Float64) => Some(Self::Copy8),
            (MYSQL_TYPE_DECIMAL | MYSQL_TYPE_NEWDECIMAL, DataType::Decimal128(_, scale)) => {
                Some(Self::Decimal { scale: scale.unsigned_abs() })
            }
            (MYSQL_TYPE_NEWDECIMAL, DataType::Timestamp(_, Some(_))) => Some(Self::EpochDecimal),
            (MYSQL_TYPE_DATE | MYSQL_TYPE_NEWDATE, DataType::Date32) => Some(Self::Date),
            (MYSQL_TYPE_DATETIME, DataType::Timestamp(_, None)) => Some(Self::DateTime),
            (MYSQL_TYPE_TIME, DataType::Utf8) => Some(Self::Time { digits: column.decimals().min(6) }),
            (MYSQL_TYPE_NULL, _) => Some(Self::Bytes),
            (_, DataType::Utf8 | DataType::Binary) => {
                let sent = result_column(column).data_type;
                matches!(sent, DataType::Utf8 | DataType::Binary | DataType::Decimal128(..)).then_some(Self::Bytes)
            }
            _ => None,
        };
        decoder.ok_or_else(|| {
            Error::conflict(format!("{} arrives in another type than the server announced", column.name_str()))
                .with_fix("run it again, or give the column a type with CAST in --query")
        })
    }
}

pub fn decode_rows(
    rows: &mut [Row<'_>],
    decoders: &[Decoder],
    columns: &mut [ColumnBuilder],
    zero_dates: ZeroDates,
) -> Option<()> {
    // A zero byte, then a bit for each column's NULL that begins at the third.
    let head = 1 + (decoders.len() + 9) / 8;
    let heads = rows.iter_mut().map(|row| row.fields.bytes(head)).collect::<Option<Vec<_>>>()?;
    for (position, (decoder, column)) in decoders.iter().zip(columns).enumerate() {
        let values = Values { rows, heads: &heads, null_bit: position + 10, column };
        match *decoder {
            Decoder::Copy1 => values.each(|fields, column| fields.byte().map(|byte| column.push(byte))),
            Decoder::Copy2 => {
                values.each(|fields, column| fields.array().map(|bytes| column.push(u16::from_le_bytes(bytes))))
            }
            Decoder::Copy4 => {
                values.each(|fields, column| fields.array().map(|bytes| column.push(u32::from_le_bytes(bytes))))
            }
            Decoder::Copy8 => {
                values.each(|fields, column| fields.array().map(|bytes| column.push(u64::from_le_bytes(bytes))))
            }
            Decoder::Bytes => {
                values.each(|fields, column| length(fields).and_then(|length| column.push_from(fields, length)))
            }
            Decoder::Decimal { scale } => values.each(|fields, column| {
                let (length, rest) = (length(fields)?, fields.0);
                let text = fields.bytes(length)?;
                let value =
                    parse_small_decimal(rest, length, scale).map(i128::from).or_else(|| parse_decimal(text, scale));
                column.push_decimal(value, || text.escape_ascii().to_string());
                Some(())
            }),
            Decoder::Date => values.each(|fields, column| {
                Moment::read(counted(fields)?).map(|moment| moment.push_date(column, zero_dates))
            }),
            Decoder::DateTime => values.each(|fields, column| {
                Moment::read(counted(fields)?).map(|moment| moment.push_date_time(column, zero_dates))
            }),
            Decoder::Time { digits } => values.each(|fields, column| push_time(column, counted(fields)?, digits)),
            Decoder::EpochDecimal => values.each(|fields, column| {
                parse_decimal(counted(fields)?, 6)?.try_into().ok().map(|micros| push_epoch(column, micros, zero_dates))
            }),
            Decoder::Integer { bytes, signed, to } => values.each(|fields, column| {
                let wide =
                    fields.bytes(bytes.into())?.iter().fold(0, |wide: u64, &byte| wide >> 8 | u64::from(byte) << 56);
                let shift = 64 - 8 * bytes;
                let value: i128 = if signed { (wide.cast_signed() >> shift).into() } else { (wide >> shift).into() };
                push_whole(column, value, to, zero_dates).unwrap_or_else(|| column.push_unfit(value));
                Some(())
            }),
        }?;
    }
    Some(())
}

/// One column of a block of rows.
struct Values<'a, 'b> {
    rows: &'a mut [Row<'b>],
    heads: &'a [&'b [u8]],
    null_bit: usize,
    column: &'a mut ColumnBuilder,
}

impl<'b> Values<'_, 'b> {
    #[inline(never)]
    fn each(self, decode: impl Fn(&mut Fields<'b>, &mut ColumnBuilder) -> Option<()>) -> Option<()> {
        let (byte, mask) = (self.null_bit / 8, 1 << (self.null_bit % 8));
        for (row, head) in self.rows.iter_mut().zip(self.heads) {
            if head[byte] & mask == 0 { decode(&mut row.fields, self.column)? } else { self.column.push_null() }
        }
        Some(())
    }
}

#[inline]
pub fn push_whole(column: &mut ColumnBuilder, value: i128, to: Whole, zero_dates: ZeroDates) -> Option<()> {
    match to {
        Whole::Boolean => column.push(u8::try_from(value).ok().filter(|&bit| bit <= 1)?),
        Whole::Int8 => column.push(i8::try_from(value).ok()?),
        Whole::Int16 => column.push(i16::try_from(value).ok()?),
        Whole::Int32 => column.push(i32::try_from(value).ok()?),
        Whole::Int64 => column.push(i64::try_from(value).ok()?),
        Whole::Decimal => column.push_decimal(Some(value), || value.to_string()),
        Whole::Epoch => push_epoch(column, i64::try_from(value).ok()?.checked_mul(MICROS_PER_SECOND)?, zero_dates),
    }
    Some(())
}

/// A TIMESTAMP stores its zero date as the epoch.
#[inline]
pub fn push_epoch(column: &mut ColumnBuilder, micros: i64, zero_dates: ZeroDates) {
    if micros == 0 { Moment::default().push_odd(column, zero_dates, push_first_moment) } else { column.push(micros) }
}

fn push_first_moment(column: &mut ColumnBuilder) {
    column.push(i64::from(FIRST_DAY) * MICROS_PER_DAY);
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Moment {
    pub year: u16,
    pub month: u8,
    pub day_of_month: u8,
    /// Since midnight.
    pub micros: i64,
}

impl Moment {
    /// Trailing parts that are zero are left out.
    #[inline(always)]
    fn read(bytes: &[u8]) -> Option<Self> {
        let Some((&[low, high, month, day_of_month], clock)) = bytes.split_first_chunk() else {
            return bytes.is_empty().then(Self::default);
        };
        Some(Self { year: u16::from_le_bytes([low, high]), month, day_of_month, micros: clock_micros(clock)? })
    }

    #[inline(always)]
    fn day(self) -> Option<i32> {
        epoch_day(self.year, self.month, self.day_of_month)
    }

    #[inline(always)]
    pub fn push_date(self, column: &mut ColumnBuilder, zero_dates: ZeroDates) {
        match self.day() {
            Some(day) => column.push(day),
            None => self.push_odd(column, zero_dates, |column| column.push(FIRST_DAY)),
        }
    }

    #[inline(always)]
    pub fn push_date_time(self, column: &mut ColumnBuilder, zero_dates: ZeroDates) {
        match self.day() {
            Some(day) => column.push(i64::from(day) * MICROS_PER_DAY + self.micros),
            None => self.push_odd(column, zero_dates, push_first_moment),
        }
    }

    #[cold]
    fn push_odd(self, column: &mut ColumnBuilder, zero_dates: ZeroDates, push_rounded: fn(&mut ColumnBuilder)) {
        match zero_dates {
            ZeroDates::Null if self == Self::default() => column.push_nulled(),
            ZeroDates::Round if self == Self::default() => push_rounded(column),
            _ => column.push_unfit(format_args!("{:04}-{:02}-{:02}", self.year, self.month, self.day_of_month)),
        }
    }
}

#[inline(always)]
fn clock_micros(clock: &[u8]) -> Option<i64> {
    let Some((&[hour, minute, second], fraction)) = clock.split_first_chunk() else {
        return clock.is_empty().then_some(0);
    };
    let seconds = i64::from(hour) * 3600 + i64::from(minute) * 60 + i64::from(second);
    Some(seconds * MICROS_PER_SECOND + fraction.first_chunk().map_or(0, |&bytes| i64::from(u32::from_le_bytes(bytes))))
}

/// A TIME is a duration of up to 838 hours either way, so it is kept as MySQL spells it.
fn push_time(column: &mut ColumnBuilder, bytes: &[u8], digits: u8) -> Option<()> {
    use std::io::Write;
    let (&[negative, ref days @ ..], clock) = bytes.split_first_chunk().unwrap_or((&[0; 5], &[]));
    let micros = i64::from(u32::from_le_bytes(*days)).checked_mul(MICROS_PER_DAY)? + clock_micros(clock)?;
    let (seconds, fraction) = (micros / MICROS_PER_SECOND, micros % MICROS_PER_SECOND);
    let sign = if negative == 0 { "" } else { "-" };
    let mut text = std::io::Cursor::new([0; 32]);
    write!(text, "{sign}{:02}:{:02}:{:02}.{fraction:06}", seconds / 3600, seconds / 60 % 60, seconds % 60).ok()?;
    let unused = if digits == 0 { 7 } else { 6 - usize::from(digits) };
    column.push_bytes(&text.get_ref()[..usize::try_from(text.position()).ok()? - unused]);
    Some(())
}
