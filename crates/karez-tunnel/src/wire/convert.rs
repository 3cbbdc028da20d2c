//! Arrow batches between a table's types and the ones that each client expects.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Int64Type};
use arrow_array::{
    Array, ArrayRef, BinaryArray, Int32Array, Int64Array, ListArray, MapArray, RecordBatch, StringArray, StructArray,
    make_array,
};
use arrow_schema::{DataType, Field, Fields, SchemaRef, TimeUnit};
use jiff::tz::TimeZone;
use karez_core::{Context, Error, Result, into_strings};

use super::{ColumnType, Schema, decimal, time};

/// An Arrow body carries no schema, so both sides must agree on the types.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ArrowTypes {
    /// The table's own types, unconverted. Only karez speaks this.
    Native,
    /// DATETIME is an instant in milliseconds, and timestamps are in nanoseconds.
    Standard,
    /// As `Standard`, with a timestamp column as a struct of seconds and nanoseconds.
    SplitTimestamps,
}

fn split_fields() -> Fields {
    vec![Field::new("sec", DataType::Int64, true), Field::new("nano", DataType::Int32, true)].into()
}

impl ArrowTypes {
    fn of(self, kind: &ColumnType) -> DataType {
        let is_timestamp = |kind: &ColumnType| matches!(kind, ColumnType::Timestamp | ColumnType::TimestampNtz);
        match self {
            Self::Native => kind.arrow_type(),
            Self::SplitTimestamps if is_timestamp(kind) => DataType::Struct(split_fields()),
            _ => kind.arrow_type_with(&|kind| match kind {
                ColumnType::DateTime => Some(DataType::Timestamp(TimeUnit::Millisecond, None)),
                _ => is_timestamp(kind).then_some(DataType::Timestamp(TimeUnit::Nanosecond, None)),
            }),
        }
    }

    pub fn schema(self, schema: &Schema) -> SchemaRef {
        let fields = schema.columns.iter().map(|column| Field::new(&column.name, self.of(&column.kind), true));
        Arc::new(arrow_schema::Schema::new(fields.collect::<Fields>()))
    }
}

/// Turns an array that is no container into the given Arrow type.
type Leaf<'a> = dyn Fn(&ArrayRef, &ColumnType, &DataType) -> Result<ArrayRef> + 'a;

pub fn to_wire(batch: &RecordBatch, schema: &Schema, types: ArrowTypes, zone: &TimeZone) -> Result<RecordBatch> {
    map_batch(batch, schema, types.schema(schema), &|array, kind, target| match (kind, target) {
        _ if array.data_type() == target => Ok(Arc::clone(array)),
        (ColumnType::DateTime, _) => map_values(array, target, |wall| time::datetime_to_wire(wall, zone)),
        (_, DataType::Timestamp(..)) => map_values(array, target, time::nanos_of),
        (_, DataType::Struct(_)) => {
            let micros = as_integers(array)?;
            let seconds: Int64Array = micros.unary(|micros| time::seconds_and_nanos(micros).0);
            let nanos: Int32Array = micros.unary(|micros| time::seconds_and_nanos(micros).1);
            let parts: Vec<ArrayRef> = vec![Arc::new(seconds), Arc::new(nanos)];
            Ok(Arc::new(StructArray::try_new(split_fields(), parts, array.nulls().cloned())?))
        }
        _ => rescale(array, target),
    })
}

/// Strings come as bytes, because Arrow's reader would be slow to check them.
pub(super) fn from_wire(batch: &RecordBatch, schema: &Schema, zone: &TimeZone) -> Result<RecordBatch> {
    map_batch(batch, schema, schema.arrow(), &|array, kind, target| match (kind, target) {
        (ColumnType::Decimal(..), _) => rescale(array, target),
        (_, DataType::Utf8) => Ok(Arc::new(as_text(array.to_data().into())?)),
        _ if array.data_type() == target => Ok(Arc::clone(array)),
        (ColumnType::DateTime, _) => map_values(array, target, |millis| time::datetime_from_wire(millis, zone)),
        _ => map_values(array, target, |nanos| time::micros_of(0, nanos)),
    })
}

impl Schema {
    /// Gives a batch of the same shape these names and types. Only the digits of its decimals may differ.
    pub fn adopt(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        map_batch(batch, self, self.arrow(), &|array, _, target| {
            if array.data_type() == target { Ok(Arc::clone(array)) } else { rescale(array, target) }
        })
    }
}

/// Also checks the precision, which Arrow leaves to the sender.
fn rescale(array: &ArrayRef, target: &DataType) -> Result<ArrayRef> {
    let (Some(values), &DataType::Decimal128(precision, scale)) = (array.as_primitive_opt::<Decimal128Type>(), target)
    else {
        return Err(mismatch(array, target));
    };
    if array.data_type() == target && values.validate_decimal_precision(precision).is_ok() {
        return Ok(Arc::clone(array));
    }
    let from = values.scale();
    let values = values.try_unary::<_, Decimal128Type, _>(|value| decimal::rescale(value, from, precision, scale))?;
    Ok(Arc::new(values.with_data_type(target.clone())))
}

pub(super) fn as_text(bytes: BinaryArray) -> Result<StringArray> {
    into_strings(bytes)
        .ok_or_else(|| Error::data("a string is not UTF-8").with_fix("decode it first, or use a BINARY column"))
}

fn mismatch(array: &ArrayRef, target: &DataType) -> Error {
    Error::invalid(format!("an array of {} can't stand for {target}", array.data_type()))
}

fn as_integers(array: &ArrayRef) -> Result<Int64Array> {
    match array.data_type() {
        DataType::Timestamp(..) => Ok(array.to_data().into_builder().data_type(DataType::Int64).build()?.into()),
        _ => Err(mismatch(array, &DataType::Int64)),
    }
}

pub(super) fn map_values(array: &ArrayRef, target: &DataType, change: impl Fn(i64) -> Result<i64>) -> Result<ArrayRef> {
    let values = as_integers(array)?.try_unary::<_, Int64Type, _>(change)?;
    Ok(make_array(values.into_data().into_builder().data_type(target.clone()).build()?))
}

pub(super) fn map_batch(batch: &RecordBatch, schema: &Schema, target: SchemaRef, leaf: &Leaf) -> Result<RecordBatch> {
    let columns = batch.columns().iter().zip(&schema.columns).zip(target.fields()).map(|((array, column), field)| {
        map_array(array, &column.kind, field.data_type(), leaf).at(|| format!("column {}", column.name))
    });
    let columns = columns.collect::<Result<_>>()?;
    Ok(RecordBatch::try_new(target, columns)?)
}

fn map_array(array: &ArrayRef, kind: &ColumnType, target: &DataType, leaf: &Leaf) -> Result<ArrayRef> {
    let wrong = || mismatch(array, target);
    let nulls = array.nulls().cloned();
    Ok(match (kind, target) {
        (ColumnType::Array(item), DataType::List(field)) => {
            let list = array.as_list_opt::<i32>().ok_or_else(wrong)?;
            let values = map_array(list.values(), item, field.data_type(), leaf)?;
            Arc::new(ListArray::try_new(Arc::clone(field), list.offsets().clone(), values, nulls)?)
        }
        (ColumnType::Map(key, value), DataType::Map(field, sorted)) => {
            let (Some(map), DataType::Struct(pair)) = (array.as_map_opt(), field.data_type()) else {
                return Err(wrong());
            };
            let entries = map_struct(map.entries(), [&**key, &**value], pair, leaf)?;
            Arc::new(MapArray::try_new(Arc::clone(field), map.offsets().clone(), entries, nulls, *sorted)?)
        }
        (ColumnType::Struct(kinds), DataType::Struct(fields)) => {
            let kinds = kinds.iter().map(|(_, kind)| kind);
            Arc::new(map_struct(array.as_struct_opt().ok_or_else(wrong)?, kinds, fields, leaf)?)
        }
        _ => leaf(array, kind, target)?,
    })
}

fn map_struct<'a>(
    array: &StructArray,
    kinds: impl IntoIterator<Item = &'a ColumnType>,
    fields: &Fields,
    leaf: &Leaf,
) -> Result<StructArray> {
    let parts = array.columns().iter().zip(kinds).zip(fields);
    let parts = parts.map(|((part, kind), field)| map_array(part, kind, field.data_type(), leaf));
    Ok(StructArray::try_new(fields.clone(), parts.collect::<Result<_>>()?, array.nulls().cloned())?)
}
