//! Turns a flat column's arrays into pages, choosing each page's encoding.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::compute::{concat, filter};
use arrow::datatypes::{ArrowNativeType, DataType, Decimal128Type, TimeUnit};
use karez_core::{Error, Result};
use parquet::basic::{Encoding, Type};
use parquet::column::writer::ColumnCloseResult;
use parquet::schema::types::ColumnDescPtr;

use super::chunk::{Bounds, Chunk, Pages};
use super::compress::Compressor;
use super::dictionary::Dictionary;
use super::encoding;

/// Arrays wait for a page until they reach either size. Larger ones are cut, so that the work stays in the cache.
const MIN_PAGE_ROWS: usize = 4096;
const MIN_PAGE_BYTES: usize = 256 << 10;
const MAX_PAGE_ROWS: usize = 16_384;
const MAX_PAGE_BYTES: usize = 2 << 20;

pub struct FlatColumn {
    chunk: Chunk,
    delta_encoding: bool,
    dictionary: Dictionary,
    waiting: Vec<ArrayRef>,
    waiting_rows: usize,
    waiting_bytes: usize,
}

impl FlatColumn {
    pub fn supports(data_type: &DataType) -> bool {
        use DataType as T;
        data_type.is_signed_integer()
            || matches!(
                data_type,
                T::Boolean | T::Float32 | T::Float64 | T::Date32 | T::Decimal128(..) | T::Utf8 | T::Binary
            )
            || matches!(data_type, T::Timestamp(unit, _) if *unit != TimeUnit::Second)
    }

    pub fn new(descriptor: ColumnDescPtr, searched: bool, delta_encoding: bool) -> Self {
        Self {
            chunk: Chunk::new(descriptor, searched),
            delta_encoding,
            dictionary: Dictionary::default(),
            waiting: Vec::new(),
            waiting_rows: 0,
            waiting_bytes: 0,
        }
    }

    pub fn encoded_bytes(&self) -> usize {
        self.chunk.bytes() + self.dictionary.memory_bytes()
    }

    pub fn push(&mut self, values: &ArrayRef, compressor: &Compressor) -> Result<()> {
        let bytes =
            byte_strings(values).map_or(0, |(offsets, _)| offsets[values.len()].as_usize() - offsets[0].as_usize());
        let pages = values.len().div_ceil(MAX_PAGE_ROWS).max(bytes.div_ceil(MAX_PAGE_BYTES));
        let page_rows = values.len().div_ceil(pages);
        for start in (0..values.len()).step_by(page_rows) {
            let rows = page_rows.min(values.len() - start);
            self.waiting.push(values.slice(start, rows));
            self.waiting_rows += rows;
            self.waiting_bytes += bytes / pages;
            if self.waiting_rows >= MIN_PAGE_ROWS || self.waiting_bytes >= MIN_PAGE_BYTES {
                self.end_page(compressor)?;
            }
        }
        Ok(())
    }

    pub fn finish(mut self, compressor: &Compressor) -> Result<(Pages, ColumnCloseResult)> {
        self.end_page(compressor)?;
        self.chunk.finish(self.dictionary.page(), compressor)
    }

    fn end_page(&mut self, compressor: &Compressor) -> Result<()> {
        let values = match std::mem::take(&mut self.waiting).as_slice() {
            [] => return Ok(()),
            [only] => only.clone(),
            many => concat(&many.iter().map(AsRef::as_ref).collect::<Vec<_>>())?,
        };
        let mut page = Vec::with_capacity(self.waiting_bytes + 9 * self.waiting_rows + 128);
        (self.waiting_rows, self.waiting_bytes) = (0, 0);
        if self.chunk.descriptor.max_def_level() > 0 {
            encoding::definition_levels(values.len(), values.nulls(), &mut page);
        } else if values.null_count() > 0 {
            return Err(Error::data("it may not hold NULL"));
        }
        let (encoding, bounds) = self.encode(&values, &mut page)?;
        self.chunk.add_page(&page, encoding, values.as_ref(), bounds, compressor)
    }

    fn encode(&mut self, values: &ArrayRef, page: &mut Vec<u8>) -> Result<(Encoding, Bounds)> {
        let nulls = values.nulls().filter(|nulls| nulls.null_count() > 0);
        if let Some((offsets, bytes)) = byte_strings(values) {
            let range = |row: usize| offsets[row].as_usize()..offsets[row + 1].as_usize();
            let ranges: Vec<_> = match nulls {
                Some(nulls) => nulls.valid_indices().map(range).collect(),
                None => offsets.windows(2).map(|pair| pair[0].as_usize()..pair[1].as_usize()).collect(),
            };
            return Ok(self.encode_strings(&ranges, bytes, page));
        }
        let values = match nulls {
            Some(nulls) => filter(values, &BooleanArray::new(nulls.inner().clone(), None))?,
            None => values.clone(),
        };
        let data = values.to_data();
        let integers = match (self.chunk.descriptor.physical_type(), values.data_type().primitive_width()) {
            (Type::BOOLEAN, _) => {
                page.extend_from_slice(&values.as_boolean().values().sliced()[..values.len().div_ceil(8)]);
                return Ok((Encoding::PLAIN, Bounds::Unknown));
            }
            // Floats get no bounds: readers disagree on what they say about NaN.
            (Type::FLOAT | Type::DOUBLE, Some(width)) => {
                page.extend_from_slice(&data.buffers()[0][data.offset() * width..][..values.len() * width]);
                return Ok((Encoding::PLAIN, Bounds::Unknown));
            }
            (Type::FIXED_LEN_BYTE_ARRAY, _) => {
                return self.encode_wide_decimals(values.as_primitive::<Decimal128Type>().values(), page);
            }
            (_, Some(1)) => widened(&data.buffer::<i8>(0)[..values.len()]),
            (_, Some(2)) => widened(&data.buffer::<i16>(0)[..values.len()]),
            (_, Some(4)) => widened(&data.buffer::<i32>(0)[..values.len()]),
            (_, Some(8)) => return self.encode_integers(&data.buffer::<i64>(0)[..values.len()], page),
            _ => narrowed(values.as_primitive::<Decimal128Type>().values())?,
        };
        self.encode_integers(&integers, page)
    }

    fn encode_integers(&mut self, values: &[i64], page: &mut Vec<u8>) -> Result<(Encoding, Bounds)> {
        let Some(&first) = values.first() else { return Ok((Encoding::PLAIN, Bounds::Empty)) };
        let (min, max) = values.iter().fold((first, first), |(min, max), value| (min.min(*value), max.max(*value)));
        // Differences are kept to sizes that can't overflow, and that every reader unpacks.
        let (width, max_span) =
            if self.chunk.descriptor.physical_type() == Type::INT32 { (4, 1 << 30) } else { (8, 1 << 54) };
        if width == 4 && (i32::try_from(min).is_err() || i32::try_from(max).is_err()) {
            return Err(too_many_digits());
        }
        let encoding = if self.dictionary.encode_integers(values, width, page) {
            Encoding::RLE_DICTIONARY
        } else if self.delta_encoding && max.abs_diff(min) < max_span {
            encoding::differences(values, page);
            Encoding::DELTA_BINARY_PACKED
        } else {
            match width {
                4 => page.extend(values.iter().flat_map(|value| (*value as i32).to_le_bytes())),
                _ => page.extend(values.iter().flat_map(|value| value.to_le_bytes())),
            }
            Encoding::PLAIN
        };
        Ok((encoding, Bounds::Numbers(min.into(), max.into())))
    }

    fn encode_wide_decimals(&self, values: &[i128], page: &mut Vec<u8>) -> Result<(Encoding, Bounds)> {
        let Some((&min, &max)) = values.iter().min().zip(values.iter().max()) else {
            return Ok((Encoding::PLAIN, Bounds::Empty));
        };
        let spare_bytes = size_of::<i128>() - self.chunk.descriptor.type_length().as_usize();
        if [min, max].iter().any(|value| value << (8 * spare_bytes) >> (8 * spare_bytes) != *value) {
            return Err(too_many_digits());
        }
        values.iter().for_each(|value| page.extend_from_slice(&value.to_be_bytes()[spare_bytes..]));
        Ok((Encoding::PLAIN, Bounds::Numbers(min, max)))
    }

    fn encode_strings(&mut self, ranges: &[Range<usize>], bytes: &[u8], page: &mut Vec<u8>) -> (Encoding, Bounds) {
        let values = ranges.iter().map(|range| &bytes[range.clone()]);
        let known = self.dictionary.page_bytes();
        if !ranges.is_empty() && self.dictionary.encode_strings(ranges, bytes, page) {
            // Without an index of pages only the chunk's bounds matter, and known values can't move those.
            let bounds = match self.chunk.is_searched() {
                true => Bounds::of_strings(values),
                false => Bounds::of_strings(self.dictionary.strings_from(known)),
            };
            return (Encoding::RLE_DICTIONARY, bounds);
        }
        encoding::plain_strings(ranges, bytes, page);
        (Encoding::PLAIN, Bounds::of_strings(values))
    }
}

fn byte_strings(values: &ArrayRef) -> Option<(&[i32], &[u8])> {
    let text = values.as_string_opt::<i32>().map(|text| (text.value_offsets(), text.value_data()));
    text.or_else(|| values.as_binary_opt::<i32>().map(|binary| (binary.value_offsets(), binary.value_data())))
}

fn widened<T: Copy + Into<i64>>(values: &[T]) -> Vec<i64> {
    values.iter().map(|value| (*value).into()).collect()
}

fn narrowed(values: &[i128]) -> Result<Vec<i64>> {
    let mut lost_bits = 0;
    let narrow = values.iter().map(|value| {
        lost_bits |= i128::from(*value as i64) ^ value;
        *value as i64
    });
    Some(narrow.collect()).filter(|_| lost_bits == 0).ok_or_else(too_many_digits)
}

fn too_many_digits() -> Error {
    Error::data("a value has more digits than its decimal type")
}
