//! One number for all of a row's values. Checkpoints store these, so the recipe is part of their format.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use karez_core::{Error, Result, type_name};
use xxhash_rust::xxh3::xxh3_64_with_seed as hash;

pub fn hash_rows<'a>(rows: usize, columns: impl IntoIterator<Item = &'a ArrayRef>) -> Result<Vec<u64>> {
    let mut hashes = vec![0; rows];
    columns.into_iter().try_for_each(|column| add_column(&mut hashes, column))?;
    Ok(hashes)
}

fn add_column(hashes: &mut [u64], column: &dyn Array) -> Result<()> {
    match (column.data_type(), column.data_type().primitive_width()) {
        (DataType::Utf8, _) => {
            add_values(hashes, column, column.as_string::<i32>().iter().map(|text| text.unwrap_or_default().as_bytes()))
        }
        (DataType::Binary, _) => {
            add_values(hashes, column, column.as_binary::<i32>().iter().map(Option::unwrap_or_default))
        }
        (DataType::Boolean, _) => add_column(hashes, &cast(column, &DataType::Int8)?)?,
        (_, Some(1)) => add_fixed::<1>(hashes, column),
        (_, Some(2)) => add_fixed::<2>(hashes, column),
        (_, Some(4)) => add_fixed::<4>(hashes, column),
        (_, Some(8)) => add_fixed::<8>(hashes, column),
        (_, Some(16)) => add_fixed::<16>(hashes, column),
        (other, _) => return Err(Error::invalid(format!("values of type {} can't be compared", type_name(other)))),
    }
    Ok(())
}

fn add_fixed<const WIDTH: usize>(hashes: &mut [u64], column: &dyn Array) {
    let data = column.to_data();
    let values = data.buffers()[0][data.offset() * WIDTH..].as_chunks::<WIDTH>().0;
    add_values(hashes, column, values.iter().map(|value| &value[..]));
}

#[inline(always)]
fn add_values<'a>(hashes: &mut [u64], column: &dyn Array, values: impl Iterator<Item = &'a [u8]>) {
    let pairs = hashes.iter_mut().zip(values);
    match column.nulls() {
        None => pairs.for_each(|(so_far, value)| *so_far = hash(value, *so_far)),
        Some(nulls) => pairs.zip(nulls).for_each(|((so_far, value), is_valid)| {
            *so_far = if is_valid { hash(value, *so_far) } else { hash(b"NULL", !*so_far) };
        }),
    }
}
