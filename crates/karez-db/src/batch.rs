//! Arrow batches built straight from wire bytes, with no allocation for a row or a value.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;

use arrow::array::{ArrayData, ArrayRef, BinaryArray, BooleanArray, RecordBatch, StringArray, make_array};
use arrow::buffer::{BooleanBuffer, Buffer, MutableBuffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::{ArrowNativeType, DataType, ToByteSlice};
use arrow::util::{bit_util, display::array_value_to_string};
use karez_core::{Error, Result, UnfitValues, type_name};

use crate::Scan;
use crate::socket::{Fields, Row, malformed};
use crate::values::POWERS_OF_TEN;

/// A batch ends at either limit, so that it is still in the processor's cache when it is encoded.
const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: usize = 1 << 20;
const SHORT_BYTES: usize = 64;

pub type BatchSink<'a> = &'a mut dyn FnMut(RecordBatch) -> Result<()>;

/// How many values of each column became NULL because no typed column can hold them.
pub type NulledValues = BTreeMap<String, u64>;

pub struct ColumnBuilder {
    /// Bytes a value, or zero for text and binary. A boolean takes one until the batch ends.
    width: usize,
    values: MutableBuffer,
    ends: Vec<i32>,
    null_rows: Vec<usize>,
    /// The first decimal that has too many digits.
    decimal_limit: u128,
    nulled: u64,
    unfit_values: UnfitValues,
    /// The row and spelling of the first value that stops the run.
    refused: Option<(usize, String)>,
}

impl ColumnBuilder {
    fn new(data_type: &DataType, unfit_values: UnfitValues) -> Self {
        let decimal_limit = match data_type {
            DataType::Decimal128(precision, _) => POWERS_OF_TEN[usize::from(*precision)].unsigned_abs(),
            _ => 0,
        };
        Self {
            width: data_type.primitive_width().unwrap_or(usize::from(*data_type == DataType::Boolean)),
            values: MutableBuffer::new(0),
            ends: vec![0],
            null_rows: Vec::new(),
            decimal_limit,
            nulled: 0,
            unfit_values,
            refused: None,
        }
    }

    fn len(&self) -> usize {
        self.values.len().checked_div(self.width).unwrap_or(self.ends.len() - 1)
    }

    #[inline(always)]
    pub fn push<T: ArrowNativeType + ToByteSlice>(&mut self, value: T) {
        self.values.push(value);
    }

    #[inline(always)]
    pub fn push_bytes(&mut self, bytes: &[u8]) {
        self.values.extend_from_slice(bytes);
        // No server sends a value over 1 GiB, and a batch ends with the row that fills it.
        self.ends.push(self.values.len() as i32);
    }

    /// Takes `length` bytes. A short value is copied with what follows it and then cut, which needs no call or branch.
    #[inline(always)]
    pub fn push_from(&mut self, fields: &mut Fields<'_>, length: usize) -> Option<()> {
        let (window, end) = (fields.0.first_chunk::<SHORT_BYTES>(), self.values.len() + length);
        let bytes = fields.bytes(length)?;
        match window {
            Some(window) if length <= SHORT_BYTES => self.values.extend_from_slice(window),
            _ => self.values.extend_from_slice(bytes),
        }
        self.values.truncate(end);
        self.ends.push(end as i32);
        Some(())
    }

    #[inline(always)]
    pub fn push_decimal(&mut self, value: Option<i128>, spelling: impl FnOnce() -> String) {
        match value {
            Some(value) if value.unsigned_abs() < self.decimal_limit => self.push(value),
            _ => self.push_unfit(spelling()),
        }
    }

    #[inline]
    pub fn push_null(&mut self) {
        if self.width == 0 {
            self.null_rows.push(self.ends.len() - 1);
            self.push_bytes(&[]);
        } else {
            self.null_rows.push(self.values.len() >> self.width.trailing_zeros());
            self.values.extend_zeros(self.width);
        }
    }

    /// A NULL in place of a value, which the report counts.
    pub fn push_nulled(&mut self) {
        self.nulled += 1;
        self.push_null();
    }

    #[cold]
    pub fn push_unfit(&mut self, spelling: impl Display) {
        if self.unfit_values == UnfitValues::Stop && self.refused.is_none() {
            self.refused = Some((self.len(), spelling.to_string()));
        }
        self.push_nulled();
    }

    fn finish(&mut self, data_type: &DataType) -> Result<ArrayRef> {
        let rows = self.len();
        let room = MutableBuffer::new(if self.width == 0 {
            self.values.len() * 9 / 8 + SHORT_BYTES
        } else {
            self.values.len()
        });
        let values = Buffer::from(std::mem::replace(&mut self.values, room));
        let nulls = (!self.null_rows.is_empty()).then(|| {
            let mut valid = vec![u8::MAX; rows.div_ceil(8)];
            self.null_rows.drain(..).for_each(|row| bit_util::unset_bit(&mut valid, row));
            NullBuffer::new(BooleanBuffer::new(valid.into(), 0, rows))
        });
        if *data_type == DataType::Boolean {
            return Ok(Arc::new(BooleanArray::new(BooleanBuffer::collect_bool(rows, |row| values[row] != 0), nulls)));
        }
        if self.width > 0 {
            return Ok(make_array(
                ArrayData::builder(data_type.clone()).len(rows).add_buffer(values).nulls(nulls).build()?,
            ));
        }
        let ends = std::mem::replace(&mut self.ends, Vec::with_capacity(rows + 1));
        self.ends.push(0);
        let bytes = BinaryArray::try_new(OffsetBuffer::new(ends.into()), values, nulls)?;
        if *data_type == DataType::Binary { Ok(Arc::new(bytes)) } else { self.as_text(bytes) }
    }

    fn as_text(&mut self, bytes: BinaryArray) -> Result<ArrayRef> {
        let is_whole = |text: &str| bytes.offsets().iter().all(|&end| text.is_char_boundary(end.as_usize()));
        if simdutf8::basic::from_utf8(bytes.values()).is_ok_and(is_whole) {
            let (ends, values, nulls) = bytes.into_parts();
            // SAFETY: the line above is Arrow's own check, at ten times its speed on Chinese text.
            #[allow(unsafe_code)]
            return Ok(Arc::new(unsafe { StringArray::new_unchecked(ends, values, nulls) }));
        }
        let mut text = Self::new(&DataType::Utf8, self.unfit_values);
        for value in &bytes {
            match value {
                None => text.push_null(),
                Some(value) if std::str::from_utf8(value).is_ok() => text.push_bytes(value),
                Some(value) => text.push_unfit(format_args!("{}, which is not UTF-8,", value.escape_ascii())),
            }
        }
        self.nulled += text.nulled;
        self.refused = text.refused.take();
        text.finish(&DataType::Utf8)
    }
}

pub struct BatchBuilder<'a> {
    pub columns: Vec<ColumnBuilder>,
    scan: &'a Scan,
    sink: BatchSink<'a>,
    rows: usize,
    bytes: usize,
    rows_before: usize,
}

impl<'a> BatchBuilder<'a> {
    pub fn new(scan: &'a Scan, sink: BatchSink<'a>) -> Self {
        let fields = scan.schema.columns.fields();
        let columns = fields.iter().map(|field| ColumnBuilder::new(field.data_type(), scan.unfit_values)).collect();
        Self { columns, scan, sink, rows: 0, bytes: 0, rows_before: 0 }
    }

    /// Call it when every column has its value; `bytes` is about the row's size.
    #[inline]
    pub fn end_row(&mut self, bytes: usize) -> Result<()> {
        self.rows += 1;
        self.bytes += bytes;
        if self.rows >= BATCH_ROWS || self.bytes >= BATCH_BYTES { self.flush() } else { Ok(()) }
    }

    /// `decode` goes a column at a time, so that it chooses how to decode once for many values.
    pub fn add_rows(
        &mut self,
        rows: &mut [Row<'_>],
        decode: impl FnOnce(&mut [Row<'_>], &mut [ColumnBuilder]) -> Option<()>,
    ) -> Result<()> {
        let bytes = rows.iter().map(|row| row.len().unsigned_abs()).sum();
        decode(rows, &mut self.columns).filter(|()| rows.iter().all(|row| row.len() == 0)).ok_or_else(malformed)?;
        self.rows += rows.len() - 1;
        self.end_row(bytes)
    }

    pub fn finish(mut self) -> Result<NulledValues> {
        if self.rows > 0 {
            self.flush()?;
        }
        let counts =
            self.scan.schema.columns.fields().iter().zip(&self.columns).filter(|(_, column)| column.nulled > 0);
        Ok(counts.map(|(field, column)| (field.name().clone(), column.nulled)).collect())
    }

    fn flush(&mut self) -> Result<()> {
        let schema = &self.scan.schema.columns;
        let arrays =
            self.columns.iter_mut().zip(schema.fields()).map(|(column, field)| column.finish(field.data_type()));
        let batch = RecordBatch::try_new(Arc::clone(schema), arrays.collect::<Result<_>>()?)?;
        for (column, field) in self.columns.iter().zip(schema.fields()) {
            if let Some((row, spelling)) = &column.refused {
                let (name, kind) = (field.name(), type_name(field.data_type()));
                let spelling: String = spelling.chars().take(200).collect();
                return Err(Error::data(format!(
                    "column {name}, {}: {spelling} can't be kept as {kind}",
                    self.name_row(&batch, *row)
                ))
                .with_fix(
                    "mend the value, cast the column in --query, or pass --unfit-values null to store NULL for it",
                ));
            }
        }
        self.rows_before += std::mem::take(&mut self.rows);
        self.bytes = 0;
        (self.sink)(batch)
    }

    fn name_row(&self, batch: &RecordBatch, row: usize) -> String {
        let key = self.scan.schema.key.iter().filter_map(|name| {
            Some(format!("{name} = {}", array_value_to_string(batch.column_by_name(name)?, row).ok()?))
        });
        match key.collect::<Vec<_>>().join(", ") {
            key if key.is_empty() => format!("row {} of those read on one connection", self.rows_before + row + 1),
            key => format!("the row with {key}"),
        }
    }
}
