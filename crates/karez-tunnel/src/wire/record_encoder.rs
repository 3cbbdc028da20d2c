//! Batches to the record encoding: a tag and a value for each column that isn't NULL, with checksums over the values.

use std::io::Write;

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_buffer::NullBuffer;
use jiff::tz::TimeZone;
use karez_core::{Context, Error, Result};

use super::{BODY_CHECKSUM, BodyFormat, Checksum, ColumnType, END_OF_RECORD, RECORD_COUNT, crc32c, decimal, time};

const FLUSH_BYTES: usize = 64 << 10;

#[derive(Default)]
struct Output {
    bytes: Vec<u8>,
    /// What the current record's checksum covers.
    checked: Vec<u8>,
}

impl Output {
    fn varint(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.bytes.push(value.to_le_bytes()[0] | 0x80);
            value >>= 7;
        }
        self.bytes.push(value.to_le_bytes()[0]);
    }

    fn zigzag(&mut self, value: i64) {
        self.varint(((value << 1) ^ (value >> 63)).cast_unsigned());
    }

    fn integer(&mut self, value: i64) {
        self.zigzag(value);
        self.checked.extend_from_slice(&value.to_le_bytes());
    }

    fn fixed(&mut self, value: &[u8]) {
        self.bytes.extend_from_slice(value);
        self.checked.extend_from_slice(value);
    }

    fn sized(&mut self, value: &[u8]) {
        self.varint(value.len() as u64);
        self.fixed(value);
    }
}

type WriteValue<'a> = Box<dyn Fn(usize, &mut Output) -> Result<()> + 'a>;

/// One array, with its type looked up once.
struct Values<'a> {
    nulls: Option<&'a NullBuffer>,
    write: WriteValue<'a>,
}

impl<'a> Values<'a> {
    fn new(array: &'a ArrayRef, kind: &ColumnType, zone: &'a TimeZone) -> Result<Self> {
        let write = Self::writer(array, kind, zone);
        let write = write.ok_or_else(|| Error::invalid(format!("{} can't stand for {kind}", array.data_type())))?;
        Ok(Self { nulls: array.nulls(), write })
    }

    fn writer(array: &'a ArrayRef, kind: &ColumnType, zone: &'a TimeZone) -> Option<WriteValue<'a>> {
        fn plain<'a>(write: impl Fn(usize, &mut Output) + 'a) -> WriteValue<'a> {
            Box::new(move |row, out| {
                write(row, out);
                Ok(())
            })
        }
        fn each<'a, T: ArrowPrimitiveType>(
            array: &'a ArrayRef,
            write: impl Fn(T::Native, &mut Output) + 'a,
        ) -> Option<WriteValue<'a>> {
            let values = array.as_primitive_opt::<T>()?.values();
            Some(plain(move |row, out| write(values[row], out)))
        }
        let inner = |array, kind| Self::new(array, kind, zone).ok();
        match kind {
            ColumnType::Boolean => {
                let values = array.as_boolean_opt()?;
                Some(plain(|row, out| out.fixed(&[values.value(row).into()])))
            }
            ColumnType::TinyInt => each::<Int8Type>(array, |value, out| out.integer(value.into())),
            ColumnType::SmallInt => each::<Int16Type>(array, |value, out| out.integer(value.into())),
            ColumnType::Int => each::<Int32Type>(array, |value, out| out.integer(value.into())),
            ColumnType::BigInt => each::<Int64Type>(array, |value, out| out.integer(value)),
            ColumnType::Date => each::<Date32Type>(array, |value, out| out.integer(value.into())),
            ColumnType::Float => each::<Float32Type>(array, |value, out| out.fixed(&value.to_le_bytes())),
            ColumnType::Double => each::<Float64Type>(array, |value, out| out.fixed(&value.to_le_bytes())),
            &ColumnType::Decimal(_, scale) => each::<Decimal128Type>(array, move |value, out| {
                let start = out.checked.len();
                decimal::spell(value, scale, &mut out.checked);
                out.varint((out.checked.len() - start) as u64);
                out.bytes.extend_from_slice(&out.checked[start..]);
            }),
            ColumnType::String | ColumnType::Char(_) | ColumnType::Varchar(_) | ColumnType::Json => {
                let values = array.as_string_opt::<i32>()?;
                Some(plain(|row, out| out.sized(values.value(row).as_bytes())))
            }
            ColumnType::Binary => {
                let values = array.as_binary_opt::<i32>()?;
                Some(plain(|row, out| out.sized(values.value(row))))
            }
            ColumnType::DateTime => {
                let values = array.as_primitive_opt::<TimestampMicrosecondType>()?;
                Some(Box::new(|row, out| time::datetime_to_wire(values.value(row), zone).map(|ms| out.integer(ms))))
            }
            ColumnType::Timestamp | ColumnType::TimestampNtz => {
                each::<TimestampMicrosecondType>(array, |value, out| {
                    let (seconds, nanos) = time::seconds_and_nanos(value);
                    out.integer(seconds);
                    out.zigzag(nanos.into());
                    out.checked.extend_from_slice(&nanos.to_le_bytes());
                })
            }
            ColumnType::Array(item) => {
                let list = array.as_list_opt::<i32>()?;
                let items = inner(list.values(), item)?;
                Some(Box::new(move |row, out| items.write_run(list.value_offsets(), row, out)))
            }
            ColumnType::Map(key, value) => {
                let map = array.as_map_opt()?;
                let halves = [inner(map.keys(), key)?, inner(map.values(), value)?];
                Some(Box::new(move |row, out| {
                    halves.iter().try_for_each(|h| h.write_run(map.value_offsets(), row, out))
                }))
            }
            ColumnType::Struct(kinds) => {
                let parts = array.as_struct_opt()?.columns().iter().zip(kinds);
                let parts: Vec<Self> = parts.map(|(part, (_, kind))| inner(part, kind)).collect::<Option<_>>()?;
                Some(Box::new(move |row, out| parts.iter().try_for_each(|part| part.write_element(row, out))))
            }
        }
    }

    fn is_null(&self, row: usize) -> bool {
        self.nulls.is_some_and(|nulls| nulls.is_null(row))
    }

    fn write_element(&self, row: usize, out: &mut Output) -> Result<()> {
        out.bytes.push(self.is_null(row).into());
        if self.is_null(row) { Ok(()) } else { (self.write)(row, out) }
    }

    fn write_run(&self, offsets: &[i32], row: usize, out: &mut Output) -> Result<()> {
        let mut run = offsets[row].unsigned_abs() as usize..offsets[row + 1].unsigned_abs() as usize;
        out.varint(run.len() as u64);
        run.try_for_each(|element| self.write_element(element, out))
    }
}

pub struct Encoder<W> {
    body: W,
    format: BodyFormat,
    out: Output,
    records: i64,
    /// Over the checksums of all records.
    checksum: Checksum,
}

impl<W: Write> Encoder<W> {
    pub fn new(body: W, format: &BodyFormat) -> Self {
        Self { body, format: format.clone(), out: Output::default(), records: 0, checksum: Checksum::new() }
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let Self { body, format: BodyFormat { schema, zone, .. }, out, .. } = self;
        schema.check(batch)?;
        let columns = batch.columns().iter().zip(&schema.columns);
        let arrays: Vec<Values> = columns.map(|(array, c)| Values::new(array, &c.kind, zone)).collect::<Result<_>>()?;
        for row in 0..batch.num_rows() {
            out.checked.clear();
            for ((number, values), column) in (1_u32..).zip(&arrays).zip(&schema.columns) {
                if !values.is_null(row) {
                    out.varint(u64::from(number) << 3 | column.kind.wire_type());
                    out.checked.extend_from_slice(&number.to_le_bytes());
                    (values.write)(row, out).at(|| format!("column {}", column.name))?;
                }
            }
            let checksum = crc32c(&out.checked);
            out.varint(END_OF_RECORD << 3);
            out.varint(checksum.into());
            self.checksum.add(&checksum.to_le_bytes());
            self.records += 1;
            if out.bytes.len() >= FLUSH_BYTES {
                body.write_all(&out.bytes)?;
                out.bytes.clear();
            }
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<W> {
        self.out.varint(RECORD_COUNT << 3);
        self.out.zigzag(self.records);
        self.out.varint(BODY_CHECKSUM << 3);
        self.out.varint(self.checksum.take().into());
        self.body.write_all(&self.out.bytes)?;
        Ok(self.body)
    }
}
