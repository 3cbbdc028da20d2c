//! Rows in the binary form of PostgreSQL's COPY.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type,
    TimestampMicrosecondType,
};
use karez_core::{Error, Result};

use super::target::Column;
use crate::postgres::{EPOCH_DAY, EPOCH_MICROS};

pub const HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
pub const TRAILER: &[u8] = b"\xff\xff";
const NULL: [u8; 4] = [0xFF; 4];

/// Other types are kept as text, which only the server can read.
pub fn has_binary_form(column: &Column) -> bool {
    match column.data_type {
        DataType::Utf8 => {
            matches!(column.kind(), "text" | "character" | "bpchar" | "json") && !column.base.ends_with(']')
        }
        _ => column.kind() != "oid",
    }
}

type Writer<'a> = Box<dyn Fn(usize, &mut Vec<u8>) + 'a>;

pub fn encode(batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
    let count = i16::try_from(batch.num_columns()).map_err(Error::invalid)?.to_be_bytes();
    let columns = batch.columns().iter().map(|values| Ok((values.nulls(), writer(values)?)));
    let columns = columns.collect::<Result<Vec<_>>>()?;
    for row in 0..batch.num_rows() {
        out.extend_from_slice(&count);
        for (nulls, write) in &columns {
            if nulls.is_some_and(|nulls| nulls.is_null(row)) { out.extend_from_slice(&NULL) } else { write(row, out) }
        }
    }
    Ok(())
}

/// Arrow's own offsets keep a value's length within 31 bits.
#[inline(always)]
fn put(bytes: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(&(bytes.len() as u32).to_be_bytes());
    out.extend_from_slice(bytes);
}

fn writer(values: &ArrayRef) -> Result<Writer<'_>> {
    macro_rules! each {
        ($array:expr, |$value:ident| $bytes:expr) => {{
            let array = $array;
            Box::new(move |row, out| {
                let $value = array.value(row);
                put(&$bytes[..], out);
            })
        }};
    }
    Ok(match *values.data_type() {
        DataType::Boolean => each!(values.as_boolean(), |value| [u8::from(value)]),
        DataType::Int16 => each!(values.as_primitive::<Int16Type>(), |value| value.to_be_bytes()),
        DataType::Int32 => each!(values.as_primitive::<Int32Type>(), |value| value.to_be_bytes()),
        DataType::Int64 => each!(values.as_primitive::<Int64Type>(), |value| value.to_be_bytes()),
        DataType::Float32 => each!(values.as_primitive::<Float32Type>(), |value| value.to_be_bytes()),
        DataType::Float64 => each!(values.as_primitive::<Float64Type>(), |value| value.to_be_bytes()),
        DataType::Utf8 => each!(values.as_string::<i32>(), |value| value.as_bytes()),
        DataType::Binary => each!(values.as_binary::<i32>(), |value| value),
        // The column's limits keep these from overflowing.
        DataType::Date32 => each!(values.as_primitive::<Date32Type>(), |day| (day - EPOCH_DAY).to_be_bytes()),
        DataType::Timestamp(..) => {
            each!(values.as_primitive::<TimestampMicrosecondType>(), |micros| (micros - EPOCH_MICROS).to_be_bytes())
        }
        DataType::Decimal128(_, scale @ 0..) => {
            let array = values.as_primitive::<Decimal128Type>();
            Box::new(move |row, out| put_numeric(array.value(row), scale.unsigned_abs(), out))
        }
        ref other => return Err(Error::internal(format!("{other} has no binary form"))),
    })
}

/// Digits in base 10,000, after their count, the weight of the first, the sign and the scale.
fn put_numeric(value: i128, scale: u8, out: &mut Vec<u8>) {
    let (mut digits, mut count, mut rest) = ([0_u16; 12], 0_u16, value.unsigned_abs());
    // The last digit is filled up with zeros, so that the point falls between two.
    let mut base = [10_000, 10, 100, 1000][usize::from(scale % 4)];
    while rest > 0 {
        let (above, digit) = match u64::try_from(rest) {
            Ok(small) => (u128::from(small / u64::from(base)), (small % u64::from(base)) as u16),
            Err(_) => (rest / u128::from(base), (rest % u128::from(base)) as u16),
        };
        digits[usize::from(count)] = digit * (10_000 / base);
        (rest, base, count) = (above, 10_000_u16, count + 1);
    }
    let weight = count.wrapping_sub(u16::from(scale.div_ceil(4)) + 1);
    out.extend_from_slice(&(8 + 2 * u32::from(count)).to_be_bytes());
    let head = [count, weight, if value < 0 { 0x4000 } else { 0 }, scale.into()];
    head.iter().chain(digits[..count.into()].iter().rev()).for_each(|word| out.extend_from_slice(&word.to_be_bytes()));
}
