//! PostgreSQL's types, and rows in their binary form. A type that no typed column holds exactly arrives as text.

use arrow::datatypes::DataType;
use karez_core::{Error, Result, instant_type, wall_clock_type};

use super::wire::Attribute;
use crate::batch::ColumnBuilder;
use crate::connection::ResultColumn;
use crate::socket::{Fields, Row};
use crate::values::{MAX_PRECISION, MICROS_PER_DAY, POWERS_OF_TEN};

/// PostgreSQL counts from 2000-01-01.
pub const EPOCH_DAY: i32 = 10_957;
pub const EPOCH_MICROS: i64 = EPOCH_DAY as i64 * MICROS_PER_DAY;

pub fn result_column(attribute: &Attribute) -> ResultColumn {
    let as_text = |declared: &str| (declared.to_owned(), DataType::Utf8, Some("{}::text"));
    let plain = |declared: &str, data_type| (declared.to_owned(), data_type, None);
    let (declared, data_type, read_as) = match attribute.type_id {
        16 => plain("boolean", DataType::Boolean),
        17 => plain("bytea", DataType::Binary),
        20 => plain("bigint", DataType::Int64),
        21 => plain("smallint", DataType::Int16),
        23 => plain("integer", DataType::Int32),
        26 => ("oid".to_owned(), DataType::Int64, Some("{}::bigint")),
        19 | 25 | 1042 | 1043 => plain("text", DataType::Utf8),
        114 => plain("json", DataType::Utf8),
        700 => plain("real", DataType::Float32),
        701 => plain("double precision", DataType::Float64),
        // Its own text depends on the server's locale.
        790 => ("money".to_owned(), DataType::Utf8, Some("{}::numeric::text")),
        1082 => plain("date", DataType::Date32),
        1083 => as_text("time without time zone"),
        1114 => plain("timestamp without time zone", wall_clock_type()),
        1184 => plain("timestamp with time zone", instant_type()),
        1700 => match numeric_bounds(attribute.modifier) {
            Some((precision, scale)) => {
                plain(&format!("numeric({precision},{scale})"), DataType::Decimal128(precision, scale))
            }
            None => as_text("numeric"),
        },
        2950 => as_text("uuid"),
        3802 => as_text("jsonb"),
        _ => as_text("text"),
    };
    ResultColumn { name: attribute.name.clone(), data_type, declared, read_as }
}

/// The narrowest decimal that holds every value of a `numeric(p,s)`, whose scale may be negative or above `p`.
fn numeric_bounds(modifier: i32) -> Option<(u8, i8)> {
    let packed = modifier.checked_sub(4).filter(|&packed| packed >= 0)?;
    let (precision, scale) = (packed >> 16, ((packed & 0x7FF) ^ 0x400) - 0x400);
    let precision =
        u8::try_from((precision - scale.min(0)).max(scale)).ok().filter(|&digits| digits <= MAX_PRECISION)?;
    Some((precision, scale.max(0).try_into().ok()?))
}

#[derive(Clone, Copy)]
pub enum Decoder {
    Copy1,
    Copy2,
    Copy4,
    Copy8,
    Bytes,
    Decimal { scale: i8 },
    Date,
    Timestamp,
}

impl Decoder {
    pub fn new(attribute: &Attribute, target: &DataType) -> Result<Self> {
        let sent = result_column(attribute);
        if sent.data_type != *target || sent.read_as.is_some() {
            return Err(Error::conflict(format!("the type of {} changed just as the copy began", sent.name)));
        }
        Ok(match target {
            DataType::Boolean => Self::Copy1,
            DataType::Int16 => Self::Copy2,
            DataType::Int32 | DataType::Float32 => Self::Copy4,
            DataType::Int64 | DataType::Float64 => Self::Copy8,
            DataType::Decimal128(_, scale) => Self::Decimal { scale: *scale },
            DataType::Date32 => Self::Date,
            DataType::Timestamp(..) => Self::Timestamp,
            _ => Self::Bytes,
        })
    }
}

pub fn decode_rows(rows: &mut [Row<'_>], decoders: &[Decoder], columns: &mut [ColumnBuilder]) -> Option<()> {
    rows.iter_mut().try_for_each(|row| row.fields.array::<2>().map(drop))?;
    for (decoder, column) in decoders.iter().zip(columns) {
        match *decoder {
            Decoder::Copy1 => each(rows, column, |fields, _, column| fields.byte().map(|byte| column.push(byte))),
            Decoder::Copy2 => each(rows, column, |fields, _, column| {
                fields.array().map(|bytes| column.push(u16::from_be_bytes(bytes)))
            }),
            Decoder::Copy4 => each(rows, column, |fields, _, column| {
                fields.array().map(|bytes| column.push(u32::from_be_bytes(bytes)))
            }),
            Decoder::Copy8 => each(rows, column, |fields, _, column| {
                fields.array().map(|bytes| column.push(u64::from_be_bytes(bytes)))
            }),
            Decoder::Bytes => each(rows, column, |fields, length, column| column.push_from(fields, length)),
            Decoder::Decimal { scale } => each(rows, column, |fields, length, column| {
                fields.bytes(length).map(|bytes| column.push_decimal(numeric(bytes, scale), || "NaN".to_owned()))
            }),
            Decoder::Date => each(rows, column, |fields, _, column| {
                fields.array().map(|bytes| match i32::from_be_bytes(bytes) {
                    i32::MIN => column.push_unfit("-infinity"),
                    day if let Some(day) = day.checked_add(EPOCH_DAY) => column.push(day),
                    _ => column.push_unfit("infinity"),
                })
            }),
            Decoder::Timestamp => each(rows, column, |fields, _, column| {
                fields.array().map(|bytes| match i64::from_be_bytes(bytes) {
                    i64::MIN => column.push_unfit("-infinity"),
                    i64::MAX => column.push_unfit("infinity"),
                    micros if let Some(micros) = micros.checked_add(EPOCH_MICROS) => column.push(micros),
                    _ => column.push_unfit("a time after the year 294,246"),
                })
            }),
        }?;
    }
    Some(())
}

/// Decodes one column of a block of rows; `decode` is told each value's length.
#[inline(never)]
fn each<'a>(
    rows: &mut [Row<'a>],
    column: &mut ColumnBuilder,
    decode: impl Fn(&mut Fields<'a>, usize, &mut ColumnBuilder) -> Option<()>,
) -> Option<()> {
    for Row { fields, .. } in rows {
        match usize::try_from(i32::from_be_bytes(fields.array()?)) {
            Ok(length) => decode(fields, length, column)?,
            Err(_) => column.push_null(),
        }
    }
    Some(())
}

/// Digits in base 10,000, the first of which counts `10,000^weight`, as a whole number of `10^-scale`.
#[inline(always)]
fn numeric(bytes: &[u8], scale: i8) -> Option<i128> {
    let (&[_, _, weight_high, weight_low, sign, _, _, _], digits) = bytes.split_first_chunk()?;
    let digits = digits.as_chunks::<2>().0;
    let digit = |pair: &[u8; 2]| u64::from(u16::from_be_bytes(*pair));
    let magnitude = match digits.split_last() {
        None => 0,
        Some((last, leading)) => {
            let weight = i32::from(i16::from_be_bytes([weight_high, weight_low]));
            // The last digit counts 10^exponent units, and may end in zeros that lie beyond the scale.
            let exponent = 4 * (weight - i32::try_from(leading.len()).ok()?) + i32::from(scale);
            let (last, kept) = match (digit(last), exponent) {
                (last, 0..) => (last, 10_000),
                (last, -1) if last % 10 == 0 => (last / 10, 1000),
                (last, -2) if last % 100 == 0 => (last / 100, 100),
                (last, -3) if last % 1000 == 0 => (last / 1000, 10),
                _ => return None,
            };
            let whole = if leading.len() < 4 {
                i128::from(leading.iter().fold(0, |sum, pair| sum * 10_000 + digit(pair)) * kept + last)
            } else {
                let leading = leading
                    .iter()
                    .try_fold(0i128, |sum, pair| sum.checked_mul(10_000)?.checked_add(digit(pair).into()));
                leading?.checked_mul(kept.into())?.checked_add(last.into())?
            };
            if exponent <= 0 {
                whole
            } else {
                whole.checked_mul(*POWERS_OF_TEN.get(usize::try_from(exponent).ok()?)?)?
            }
        }
    };
    match sign {
        0x00 => Some(magnitude),
        0x40 => Some(-magnitude),
        _ => None,
    }
}
