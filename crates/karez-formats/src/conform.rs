//! Fits columns to a schema without changing a value.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, new_null_array};
use arrow::compute::kernels::cmp::distinct;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Fields, SchemaRef};
use arrow::util::display::array_value_to_string;
use karez_core::{Context, Error, Result, type_name};

/// The batch under `schema`: columns match by name, and those that the batch lacks are NULL.
pub fn conform(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns =
        schema.fields().iter().map(|field| match position_by_name(batch.schema_ref().fields(), field.name()) {
            Some(at) => cast_exactly(batch.column(at), field.data_type()).at(|| format!("column {}", field.name())),
            None => Ok(new_null_array(field.data_type(), batch.num_rows())),
        });
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(Arc::clone(schema), columns.collect::<Result<_>>()?, &options)?)
}

pub(crate) fn position_by_name(fields: &Fields, name: &str) -> Option<usize> {
    fields.iter().position(|field| field.name() == name).or_else(|| {
        let folded = name.to_lowercase();
        fields.iter().position(|field| field.name().to_lowercase() == folded)
    })
}

/// Casts, and fails where that would round, cut or reinterpret a value.
pub fn cast_exactly(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let from = values.data_type();
    if from == to {
        return Ok(Arc::clone(values));
    }
    let misfit =
        |what: &str| Error::data(format!("{what} of type {} can't be kept as {}", type_name(from), type_name(to)));
    if (from.is_numeric() && to.is_temporal()) || (from.is_temporal() && to.is_numeric()) {
        return Err(misfit("values"));
    }
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    let cast = cast_with_options(values, to, &strict)
        .map_err(|error| Error::data(format!("{}: {error}", misfit("a value"))))?;
    let may_round = (from.is_numeric() || from.is_temporal()) && !to.is_string() && !widens(from, to);
    if may_round {
        let changed = distinct(values, &cast_with_options(&cast, from, &strict)?)?;
        if let Some(row) = changed.values().set_indices().next() {
            return Err(misfit(&format!("the value {}", array_value_to_string(values, row)?)));
        }
    }
    Ok(cast)
}

/// Whether `to` holds every value of `from`, with the same meaning.
pub fn widens(from: &DataType, to: &DataType) -> bool {
    use DataType::{Float32, Float64, Int8, Int16, Int32};
    match (digits(from), digits(to)) {
        _ if from == to => true,
        _ if from.is_signed_integer() && to.is_signed_integer() => from.primitive_width() <= to.primitive_width(),
        (Some((whole, scale)), Some((room, finer))) => !to.is_integer() && whole <= room && scale <= finer,
        _ => matches!((from, to), (Int8 | Int16 | Int32 | Float32, Float64) | (DataType::Null, _)),
    }
}

/// The digits that an exact number type needs before and after the point.
pub fn digits(data_type: &DataType) -> Option<(i16, i16)> {
    match *data_type {
        DataType::Int8 => Some((3, 0)),
        DataType::Int16 => Some((5, 0)),
        DataType::Int32 => Some((10, 0)),
        DataType::Int64 => Some((19, 0)),
        DataType::Decimal32(precision, scale)
        | DataType::Decimal64(precision, scale)
        | DataType::Decimal128(precision, scale) => Some((i16::from(precision) - i16::from(scale), scale.into())),
        _ => None,
    }
}
