//! Keys and rows are compared by 128-bit digests, so that memory depends on neither their width nor their number.

use std::sync::LazyLock;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Int32Type, Int64Type};
use arrow::row::{RowConverter, SortField};
use arrow::util::display::array_value_to_string;
use karez_core::Result;
use xxhash_rust::xxh3::xxh3_128_with_seed;

/// Just fits a hash table of two million slots.
const KEYS_PER_PASS: u64 = 1_700_000;

/// Unknown to whoever chose the values.
static SEED: LazyLock<u64> = LazyLock::new(|| uuid::Uuid::new_v4().as_u64_pair().1);

/// One for each row. Only digests of columns of the same types may be compared.
pub fn digests(columns: &[ArrayRef]) -> Result<Vec<u128>> {
    if let Some(packed) = packed_integers(columns) {
        return Ok(packed);
    }
    let converter =
        RowConverter::new(columns.iter().map(|column| SortField::new(column.data_type().clone())).collect())?;
    let seed = *SEED;
    Ok(converter.convert_columns(columns)?.iter().map(|row| xxh3_128_with_seed(row.data(), seed)).collect())
}

/// The usual key, a few integers, is its own digest: its bits, with one more for each column's NULL.
fn packed_integers(columns: &[ArrayRef]) -> Option<Vec<u128>> {
    let bits = |column: &ArrayRef| match column.data_type() {
        DataType::Int32 => Some(33),
        DataType::Int64 => Some(65),
        _ => None,
    };
    columns.iter().map(bits).sum::<Option<u32>>().filter(|bits| *bits <= u128::BITS)?;
    let mut packed = vec![0; columns.first()?.len()];
    for column in columns {
        let shift = bits(column)?;
        let push = |(packed, value): (&mut u128, Option<u64>)| {
            *packed = *packed << shift | value.map_or(0, |value| u128::from(value) + 1);
        };
        match column.as_primitive_opt::<Int32Type>() {
            Some(values) => {
                packed.iter_mut().zip(values.iter().map(|it| it.map(|it| it.cast_unsigned().into()))).for_each(push)
            }
            None => packed
                .iter_mut()
                .zip(column.as_primitive::<Int64Type>().iter().map(|it| it.map(i64::cast_unsigned)))
                .for_each(push),
        }
    }
    Some(packed)
}

/// A part of all keys that fits in memory.
#[derive(Clone, Copy)]
pub struct Pass {
    number: u64,
    of: u64,
}

impl Pass {
    pub fn all(keys: u64) -> impl Iterator<Item = Self> {
        let of = keys.div_ceil(KEYS_PER_PASS);
        (0..of).map(move |number| Self { number, of })
    }

    pub fn holds(self, digest: u128) -> bool {
        self.of == 1 || xxhash_rust::xxh3::xxh3_64(&digest.to_le_bytes()) % self.of == self.number
    }

    pub fn expected_keys(self, keys: usize) -> usize {
        keys / self.of as usize
    }
}

pub fn show_key(keys: &RecordBatch, row: usize) -> String {
    let columns = keys.schema_ref().fields().iter().zip(keys.columns());
    let shown = columns
        .map(|(field, values)| format!("{}={}", field.name(), array_value_to_string(values, row).unwrap_or_default()));
    shown.collect::<Vec<_>>().join(", ")
}
