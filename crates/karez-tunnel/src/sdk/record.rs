//! Rows as plain values, for programs that don't hold their data in Arrow.

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, RecordBatch};
use arrow_schema::{DataType, TimeUnit};
use jiff::{SignedDuration, Timestamp, civil};
use karez_core::{Context, Error, Result};

use crate::wire::builder::Builder;
use crate::wire::{ColumnType, Schema, civil_of, decimal, micros_of, micros_of_civil};

const EPOCH: civil::Date = civil::date(1970, 1, 1);

/// A value for each column.
pub type Record = Vec<Value>;

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Null,
    Boolean(bool),
    /// Of any width.
    Integer(i64),
    Float(f32),
    Double(f64),
    /// `digits` divided by ten to the `scale`.
    Decimal {
        digits: i128,
        scale: i8,
    },
    /// Also CHAR, VARCHAR and JSON.
    String(String),
    Binary(Vec<u8>),
    Date(civil::Date),
    /// DATETIME or TIMESTAMP_NTZ, as the table holds it.
    DateTime(civil::DateTime),
    Timestamp(Timestamp),
    Array(Vec<Self>),
    Map(Vec<(Self, Self)>),
    Struct(Vec<Self>),
}

pub fn to_batch(records: &[Record], schema: &Schema) -> Result<RecordBatch> {
    let mut builders = Builder::for_columns(schema);
    for record in records {
        if record.len() != builders.len() {
            return Err(Error::data(format!("a record has {} values for {} columns", record.len(), builders.len())));
        }
        for ((value, column), builder) in record.iter().zip(&schema.columns).zip(&mut builders) {
            push(value, &column.kind, builder).at(|| format!("column {}", column.name))?;
        }
    }
    Builder::batch(builders, schema)
}

fn push(value: &Value, kind: &ColumnType, builder: &mut Builder) -> Result<()> {
    use ColumnType as T;
    match (value, kind) {
        (Value::Null, _) => builder.push_null(),
        (Value::Boolean(value), T::Boolean) => builder.push_integer((*value).into()),
        (Value::Integer(value), T::TinyInt | T::SmallInt | T::Int | T::BigInt) => builder.push_integer(*value),
        (Value::Float(value), T::Float) => builder.push_fixed(&value.to_le_bytes()),
        (Value::Double(value), T::Double) => builder.push_fixed(&value.to_le_bytes()),
        (&Value::Decimal { digits, scale: from }, &T::Decimal(precision, scale)) => {
            builder.push_fixed(&decimal::rescale(digits, from, precision, scale)?.to_le_bytes())
        }
        (Value::String(text), T::String | T::Char(_) | T::Varchar(_) | T::Json) => builder.push_bytes(text.as_bytes()),
        (Value::Binary(bytes), T::Binary) => builder.push_bytes(bytes),
        (Value::Date(date), T::Date) => builder.push_integer(date.duration_since(EPOCH).as_hours() / 24),
        (Value::DateTime(time), T::DateTime | T::TimestampNtz) => builder.push_integer(micros_of_civil(*time)?),
        (Value::Timestamp(time), T::Timestamp) => {
            builder.push_integer(micros_of(time.as_second(), time.subsec_nanosecond().into())?)
        }
        (Value::Array(items), T::Array(kind)) => {
            items.iter().try_for_each(|item| push(item, kind, builder.part(0)))?;
            builder.end_container()
        }
        (Value::Map(pairs), T::Map(key_kind, value_kind)) => {
            let entries = builder.part(0);
            for (key, value) in pairs {
                push(key, key_kind, entries.part(0))?;
                push(value, value_kind, entries.part(1))?;
                entries.end_container()?;
            }
            builder.end_container()
        }
        (Value::Struct(values), T::Struct(fields)) if values.len() == fields.len() => {
            for (position, (value, (_, kind))) in values.iter().zip(fields).enumerate() {
                push(value, kind, builder.part(position))?;
            }
            builder.end_container()
        }
        _ => Err(Error::data(format!("{value:?} is not a {kind}"))),
    }
}

/// The batch has the types of [`Schema::arrow`].
pub fn from_batch(batch: &RecordBatch) -> Result<Vec<Record>> {
    (0..batch.num_rows()).map(|row| batch.columns().iter().map(|column| value(column, row)).collect()).collect()
}

fn values(array: &dyn Array) -> Result<Vec<Value>> {
    (0..array.len()).map(|row| value(array, row)).collect()
}

fn value(array: &dyn Array, row: usize) -> Result<Value> {
    fn at<T: ArrowPrimitiveType>(array: &dyn Array, row: usize) -> T::Native {
        array.as_primitive::<T>().value(row)
    }
    Ok(match array.data_type() {
        _ if array.is_null(row) => Value::Null,
        DataType::Boolean => Value::Boolean(array.as_boolean().value(row)),
        DataType::Int8 => Value::Integer(at::<Int8Type>(array, row).into()),
        DataType::Int16 => Value::Integer(at::<Int16Type>(array, row).into()),
        DataType::Int32 => Value::Integer(at::<Int32Type>(array, row).into()),
        DataType::Int64 => Value::Integer(at::<Int64Type>(array, row)),
        DataType::Float32 => Value::Float(at::<Float32Type>(array, row)),
        DataType::Float64 => Value::Double(at::<Float64Type>(array, row)),
        &DataType::Decimal128(_, scale) => Value::Decimal { digits: at::<Decimal128Type>(array, row), scale },
        DataType::Utf8 => Value::String(array.as_string::<i32>().value(row).to_owned()),
        DataType::Binary => Value::Binary(array.as_binary::<i32>().value(row).to_vec()),
        DataType::Date32 => {
            let hours = SignedDuration::from_hours(i64::from(at::<Date32Type>(array, row)) * 24);
            Value::Date(EPOCH.checked_add(hours).map_err(Error::data)?)
        }
        DataType::Timestamp(TimeUnit::Microsecond, None) => {
            Value::DateTime(civil_of(at::<TimestampMicrosecondType>(array, row))?)
        }
        DataType::Timestamp(TimeUnit::Microsecond, _) => Value::Timestamp(
            Timestamp::from_microsecond(at::<TimestampMicrosecondType>(array, row)).map_err(Error::data)?,
        ),
        DataType::List(_) => Value::Array(values(&array.as_list::<i32>().value(row))?),
        DataType::Map(..) => {
            let entries = array.as_map().value(row);
            Value::Map(values(entries.column(0))?.into_iter().zip(values(entries.column(1))?).collect())
        }
        DataType::Struct(_) => {
            Value::Struct(array.as_struct().columns().iter().map(|part| value(part, row)).collect::<Result<_>>()?)
        }
        other => return Err(Error::internal(format!("{other} is not a Tunnel type"))),
    })
}
