//! The record encoding to batches.

use std::io::Read;

use arrow_array::RecordBatch;
use karez_core::{Context, Error, Result};

use super::builder::Builder;
use super::{
    BODY_CHECKSUM, BodyFormat, Checksum, ColumnType, END_OF_RECORD, MAX_RECORD_BYTES, RECORD_COUNT, check_field_size,
    crc32c, decimal, malformed, read_error, time,
};

const BUFFER_BYTES: usize = 128 << 10;
const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: usize = 4 << 20;
/// The field in which the vendor's service may report its timings, and the one that ends them.
const METRICS: u64 = 1;
const END_OF_METRICS: u64 = 33_554_176;

struct Input<R> {
    body: R,
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    /// Bytes of the body that lie before the buffer.
    passed: usize,
    record_start: usize,
    /// What the current record's checksum covers.
    checked: Vec<u8>,
}

impl<R: Read> Input<R> {
    fn position(&self) -> usize {
        self.passed + self.start
    }

    /// Says whether the body has `count` more bytes.
    #[cold]
    fn fill(&mut self, count: usize) -> Result<bool> {
        if self.position() + count - self.record_start > MAX_RECORD_BYTES {
            return Err(Error::data(format!("the record is larger than the limit of {MAX_RECORD_BYTES} bytes")));
        }
        self.buffer.copy_within(self.start..self.end, 0);
        (self.passed, self.end, self.start) = (self.position(), self.end - self.start, 0);
        self.buffer.resize(self.buffer.len().max(count), 0);
        while self.end < count {
            match self.body.read(&mut self.buffer[self.end..]).map_err(read_error)? {
                0 => return Ok(false),
                read => self.end += read,
            }
        }
        Ok(true)
    }

    #[inline]
    fn take(&mut self, count: usize) -> Result<&[u8]> {
        if self.end - self.start < count && !self.fill(count)? {
            return Err(malformed("it ends without its checksum"));
        }
        self.start += count;
        Ok(&self.buffer[self.start - count..self.start])
    }

    #[inline]
    fn varint(&mut self) -> Result<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.take(1)?[0];
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(malformed("a number is too long"))
    }

    fn zigzag(&mut self) -> Result<i64> {
        self.varint().map(|value| (value >> 1).cast_signed() ^ -(value & 1).cast_signed())
    }

    /// pyodps extends the sign of a checksum, so only the low half counts.
    fn expect_checksum(&mut self, found: u32) -> Result<()> {
        let sent = self.varint()? & u64::from(u32::MAX);
        if sent == u64::from(found) { Ok(()) } else { Err(malformed("a checksum doesn't match")) }
    }

    fn flag(&mut self) -> Result<bool> {
        match self.take(1)?[0] {
            byte @ (0 | 1) => Ok(byte == 1),
            _ => Err(malformed("a flag is neither 0 nor 1")),
        }
    }

    fn integer(&mut self) -> Result<i64> {
        let value = self.zigzag()?;
        self.checked.extend_from_slice(&value.to_le_bytes());
        Ok(value)
    }

    fn fixed<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        bytes.copy_from_slice(self.take(N)?);
        self.checked.extend_from_slice(&bytes);
        Ok(bytes)
    }

    fn count(&mut self) -> Result<usize> {
        let count = usize::try_from(self.varint()?).unwrap_or(usize::MAX);
        check_field_size(count).map(|()| count)
    }

    fn sized(&mut self) -> Result<&[u8]> {
        let count = self.count()?;
        self.take(count)?;
        let bytes = &self.buffer[self.start - count..self.start];
        self.checked.extend_from_slice(bytes);
        Ok(bytes)
    }

    fn value(&mut self, kind: &ColumnType, builder: &mut Builder, format: &BodyFormat) -> Result<()> {
        match kind {
            ColumnType::Boolean => {
                let value = self.flag()?;
                self.checked.push(value.into());
                builder.push_integer(value.into())
            }
            ColumnType::TinyInt | ColumnType::SmallInt | ColumnType::Int | ColumnType::BigInt | ColumnType::Date => {
                builder.push_integer(self.integer()?)
            }
            ColumnType::Float => builder.push_fixed(&self.fixed::<4>()?),
            ColumnType::Double => builder.push_fixed(&self.fixed::<8>()?),
            &ColumnType::Decimal(precision, scale) => {
                builder.push_fixed(&decimal::parse(self.sized()?, precision, scale)?.to_le_bytes())
            }
            ColumnType::String
            | ColumnType::Char(_)
            | ColumnType::Varchar(_)
            | ColumnType::Json
            | ColumnType::Binary => builder.push_bytes(self.sized()?),
            ColumnType::DateTime => builder.push_integer(time::datetime_from_wire(self.integer()?, &format.zone)?),
            ColumnType::Timestamp | ColumnType::TimestampNtz => {
                let seconds = self.integer()?;
                let nanos = i32::try_from(self.zigzag()?).map_err(malformed)?;
                self.checked.extend_from_slice(&nanos.to_le_bytes());
                builder.push_integer(time::micros_of(seconds, nanos.into())?)
            }
            ColumnType::Array(item) => {
                self.run(item, builder.part(0), format)?;
                builder.end_container()
            }
            ColumnType::Map(key, value) => {
                let entries = builder.part(0);
                let count = self.run(key, entries.part(0), format)?;
                if self.run(value, entries.part(1), format)? != count {
                    return Err(malformed("a map's keys and values differ in number"));
                }
                (0..count).try_for_each(|_| entries.end_container())?;
                builder.end_container()
            }
            ColumnType::Struct(fields) => {
                for (position, (_, kind)) in fields.iter().enumerate() {
                    self.element(kind, builder.part(position), format)?;
                }
                builder.end_container()
            }
        }
    }

    fn element(&mut self, kind: &ColumnType, builder: &mut Builder, format: &BodyFormat) -> Result<()> {
        if self.flag()? { builder.push_null() } else { self.value(kind, builder, format) }
    }

    fn run(&mut self, kind: &ColumnType, builder: &mut Builder, format: &BodyFormat) -> Result<usize> {
        let count = self.count()?;
        (0..count).try_for_each(|_| self.element(kind, builder, format)).map(|()| count)
    }
}

pub struct Decoder<R> {
    input: Input<R>,
    format: BodyFormat,
    records: i64,
    /// Over the checksums of all records.
    checksum: Checksum,
    ended: bool,
}

impl<R: Read> Decoder<R> {
    pub fn new(body: R, format: &BodyFormat) -> Self {
        let buffer = vec![0; BUFFER_BYTES];
        let input = Input { body, buffer, start: 0, end: 0, passed: 0, record_start: 0, checked: Vec::new() };
        Self { input, format: format.clone(), records: 0, checksum: Checksum::new(), ended: false }
    }

    pub fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let mut builders = Builder::for_columns(&self.format.schema);
        let (mut rows, start) = (0, self.input.position());
        while !self.ended && rows < BATCH_ROWS && self.input.position() - start < BATCH_BYTES {
            let number = self.records + 1;
            self.record(&mut builders).at(|| format!("record {number}"))?;
            rows += usize::from(!self.ended);
        }
        (rows > 0).then(|| Builder::batch(builders, &self.format.schema)).transpose()
    }

    fn record(&mut self, builders: &mut [Builder]) -> Result<()> {
        let Self { input, format, .. } = self;
        input.record_start = input.position();
        input.checked.clear();
        let mut tag = input.varint()?;
        if tag == RECORD_COUNT << 3 {
            return self.trailer();
        }
        for ((number, column), builder) in (1_u32..).zip(&format.schema.columns).zip(builders) {
            if tag == u64::from(number) << 3 | column.kind.wire_type() {
                input.checked.extend_from_slice(&number.to_le_bytes());
                input.value(&column.kind, builder, format).at(|| format!("column {}", column.name))?;
                tag = input.varint()?;
            } else {
                builder.push_null()?;
            }
        }
        if tag != END_OF_RECORD << 3 {
            return Err(malformed(format!("field {} doesn't fit the table's columns", tag >> 3)));
        }
        let checksum = crc32c(&input.checked);
        self.checksum.add(&checksum.to_le_bytes());
        self.records += 1;
        input.expect_checksum(checksum)
    }

    fn trailer(&mut self) -> Result<()> {
        let input = &mut self.input;
        if input.zigzag()? != self.records {
            return Err(malformed("its count of records is wrong"));
        }
        let mut tag = input.varint()?;
        if tag >> 3 == METRICS {
            input.sized()?;
            let (end, _checksum) = (input.varint()?, input.varint()?);
            tag = if end >> 3 == END_OF_METRICS { input.varint()? } else { end };
        }
        if tag != BODY_CHECKSUM << 3 {
            return Err(malformed("its checksum is missing"));
        }
        input.expect_checksum(self.checksum.take())?;
        self.ended = true;
        if input.fill(1)? { Err(malformed("data follows its checksum")) } else { Ok(()) }
    }
}
