//! One column's streams within a stripe, in ORC's DIRECT encoding.

use arrow::array::{Array, AsArray, BooleanArray, BooleanBufferBuilder, UInt32Array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{cast, filter, take};
use arrow::datatypes::{
    DataType, Decimal128Type, FieldRef, Float32Type, Float64Type, Int8Type, Int64Type, TimeUnit,
    TimestampMicrosecondType,
};
use karez_core::{Error, Result, type_name};
use orc_rust::proto::r#type::Kind;
use orc_rust::proto::{self, stream};

/// 2015-01-01, from which ORC counts seconds.
const EPOCH_SECONDS: i64 = 1_420_070_400;

/// Streams hold only the values that are present.
pub struct Column {
    kind: Kind,
    pub children: Vec<Column>,
    present: BooleanBufferBuilder,
    booleans: BooleanBufferBuilder,
    data: Vec<u8>,
    /// Lengths, a timestamp's nanoseconds or a decimal's scales.
    second: Vec<u8>,
}

impl Column {
    /// Adds the column's types to the file's list, parents first.
    pub fn new(data_type: &DataType, types: &mut Vec<proto::Type>) -> Result<Self> {
        let (kind, fields): (Kind, &[FieldRef]) = match data_type {
            DataType::Boolean => (Kind::Boolean, &[]),
            DataType::Int8 => (Kind::Byte, &[]),
            DataType::Int16 => (Kind::Short, &[]),
            DataType::Int32 => (Kind::Int, &[]),
            DataType::Int64 => (Kind::Long, &[]),
            DataType::Float32 => (Kind::Float, &[]),
            DataType::Float64 => (Kind::Double, &[]),
            DataType::Decimal128(_, 0..) => (Kind::Decimal, &[]),
            DataType::Utf8 => (Kind::String, &[]),
            DataType::Binary => (Kind::Binary, &[]),
            DataType::Date32 => (Kind::Date, &[]),
            DataType::Timestamp(TimeUnit::Microsecond, None) => (Kind::Timestamp, &[]),
            DataType::Timestamp(TimeUnit::Microsecond, Some(_)) => (Kind::TimestampInstant, &[]),
            DataType::List(item) => (Kind::List, std::slice::from_ref(item)),
            DataType::Map(entries, _) if let DataType::Struct(pair) = entries.data_type() => (Kind::Map, pair),
            DataType::Struct(fields) => (Kind::Struct, fields),
            other => return Err(Error::invalid(format!("the type {} can't be written to ORC", type_name(other)))),
        };
        let id = types.len();
        types.push(proto::Type { kind: Some(kind.into()), ..proto::Type::default() });
        if let DataType::Decimal128(precision, scale) = *data_type {
            (types[id].precision, types[id].scale) = (Some(precision.into()), Some(scale.unsigned_abs().into()));
        }
        let mut children = Vec::new();
        for field in fields {
            let child = types.len().try_into().map_err(Error::invalid)?;
            types[id].subtypes.push(child);
            types[id].field_names.extend((kind == Kind::Struct).then(|| field.name().clone()));
            children.push(Self::new(field.data_type(), types)?);
        }
        let bits = || BooleanBufferBuilder::new(0);
        Ok(Self { kind, children, present: bits(), booleans: bits(), data: Vec::new(), second: Vec::new() })
    }

    pub fn bytes(&self) -> usize {
        let own = (self.present.len() + self.booleans.len()) / 8 + self.data.len() + self.second.len();
        own + self.children.iter().map(Self::bytes).sum::<usize>()
    }

    pub fn append(&mut self, array: &dyn Array) -> Result<()> {
        let Some(nulls) = array.nulls().filter(|nulls| nulls.null_count() > 0) else {
            self.present.append_n(array.len(), true);
            return self.append_values(array);
        };
        self.present.append_buffer(nulls.inner());
        self.append_values(&filter(array, &BooleanArray::new(nulls.inner().clone(), None))?)
    }

    fn append_values(&mut self, array: &dyn Array) -> Result<()> {
        let data = &mut self.data;
        match array.data_type() {
            DataType::Boolean => self.booleans.append_buffer(array.as_boolean().values()),
            DataType::Int8 => write_bytes(array.as_primitive::<Int8Type>().values().inner(), data),
            DataType::Float32 => {
                data.extend(array.as_primitive::<Float32Type>().values().iter().flat_map(|v| v.to_le_bytes()))
            }
            DataType::Float64 => {
                data.extend(array.as_primitive::<Float64Type>().values().iter().flat_map(|v| v.to_le_bytes()))
            }
            DataType::Decimal128(_, scale) => {
                array
                    .as_primitive::<Decimal128Type>()
                    .values()
                    .iter()
                    .for_each(|&value| write_varint(zigzag(value), data));
                write_integers(&vec![(*scale).into(); array.len()], true, &mut self.second);
            }
            DataType::Timestamp(..) => {
                let values = array.as_primitive::<TimestampMicrosecondType>().values().iter().copied();
                let (seconds, nanos): (Vec<i64>, Vec<i64>) = values.map(split_timestamp).collect::<Result<_>>()?;
                write_integers(&seconds, true, data);
                write_integers(&nanos, false, &mut self.second);
            }
            DataType::Utf8 | DataType::Binary => {
                let binary = cast(array, &DataType::Binary)?;
                let range = self.write_lengths(binary.as_binary().offsets());
                self.data
                    .extend_from_slice(&binary.as_binary::<i32>().values()[range.start as usize..range.end as usize]);
            }
            DataType::List(_) => {
                let rows = UInt32Array::from_iter_values(self.write_lengths(array.as_list().offsets()));
                self.children[0].append(&take(array.as_list::<i32>().values(), &rows, None)?)?;
            }
            DataType::Map(..) => {
                let rows = UInt32Array::from_iter_values(self.write_lengths(array.as_map().offsets()));
                self.append_values(&take(array.as_map().entries(), &rows, None)?)?;
            }
            DataType::Struct(_) => {
                self.children
                    .iter_mut()
                    .zip(array.as_struct().columns())
                    .try_for_each(|(child, values)| child.append(values))?;
            }
            _ => write_integers(cast(array, &DataType::Int64)?.as_primitive::<Int64Type>().values(), true, data),
        }
        Ok(())
    }

    /// Returns the range that the offsets cover.
    fn write_lengths(&mut self, offsets: &OffsetBuffer<i32>) -> std::ops::Range<u32> {
        let lengths: Vec<i64> = offsets.windows(2).map(|pair| (pair[1] - pair[0]).into()).collect();
        write_integers(&lengths, false, &mut self.second);
        offsets[0].unsigned_abs()..offsets[offsets.len() - 1].unsigned_abs()
    }

    /// Empties this column and those below it into `columns`, in the order of the file's types.
    pub fn take_streams(&mut self, columns: &mut Vec<Vec<(stream::Kind, Vec<u8>)>>) {
        let pack = |bits: &arrow::buffer::BooleanBuffer| {
            let mut packed = Vec::new();
            write_bytes(&bits.values().iter().map(|byte| byte.reverse_bits()).collect::<Vec<_>>(), &mut packed);
            packed
        };
        let (present, data, second) =
            (self.present.finish(), std::mem::take(&mut self.data), std::mem::take(&mut self.second));
        let mut streams = Vec::new();
        if present.count_set_bits() < present.len() {
            streams.push((stream::Kind::Present, pack(&present)));
        }
        match self.kind {
            Kind::Struct => {}
            Kind::List | Kind::Map => streams.push((stream::Kind::Length, second)),
            Kind::Boolean => streams.push((stream::Kind::Data, pack(&self.booleans.finish()))),
            Kind::String | Kind::Binary => streams.extend([(stream::Kind::Data, data), (stream::Kind::Length, second)]),
            Kind::Decimal | Kind::Timestamp | Kind::TimestampInstant => {
                streams.extend([(stream::Kind::Data, data), (stream::Kind::Secondary, second)]);
            }
            _ => streams.push((stream::Kind::Data, data)),
        }
        columns.push(streams);
        self.children.iter_mut().for_each(|child| child.take_streams(columns));
    }
}

/// The stored seconds, and the nanoseconds with their count of trailing zeros in the low three bits.
fn split_timestamp(micros: i64) -> Result<(i64, i64)> {
    let (seconds, fraction) = (micros.div_euclid(1_000_000), micros.rem_euclid(1_000_000));
    // Readers take a second off what lies before 1970 and has milliseconds, because Java's writer rounded towards zero.
    let is_rounded = seconds < 0 && fraction >= 1000;
    if is_rounded && seconds == -1 {
        return Err(Error::data("ORC can't hold a time within the last second of 1969").with_fix("use Parquet"));
    }
    Ok((seconds + i64::from(is_rounded) - EPOCH_SECONDS, if fraction == 0 { 0 } else { fraction << 3 | 2 }))
}

fn zigzag(value: i128) -> u128 {
    ((value << 1) ^ (value >> 127)).cast_unsigned()
}

fn write_varint(mut value: u128, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

/// ORC's first run-length encoding: 3 to 130 values that `step` joins, or up to 128 as they are.
fn write_runs<T: Copy>(
    mut values: &[T],
    step: impl Fn(T, T) -> Option<i8>,
    write: impl Fn(T, Option<i8>, &mut Vec<u8>),
    out: &mut Vec<u8>,
) {
    let starts_run =
        |three: &[T]| step(three[0], three[1]).is_some_and(|first| step(three[1], three[2]) == Some(first));
    while !values.is_empty() {
        let mut count = values.windows(3).take(128).position(starts_run).unwrap_or(values.len().min(128));
        if count > 0 {
            out.push((count as u8).wrapping_neg());
            values[..count].iter().for_each(|&value| write(value, None, out));
        } else {
            let first = step(values[0], values[1]);
            count = 1 + values.windows(2).take(129).take_while(|pair| step(pair[0], pair[1]) == first).count();
            out.push((count - 3) as u8);
            write(values[0], first, out);
        }
        values = &values[count..];
    }
}

fn write_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    write_runs(bytes, |first, second| (first == second).then_some(0), |byte, _, out| out.push(byte), out);
}

fn write_integers(values: &[i64], is_signed: bool, out: &mut Vec<u8>) {
    let write = |value: i64, step: Option<i8>, out: &mut Vec<u8>| {
        out.extend(step.map(i8::cast_unsigned));
        write_varint(if is_signed { zigzag(value.into()) } else { value.unsigned_abs().into() }, out);
    };
    write_runs(values, |first, second| second.checked_sub(first)?.try_into().ok(), write, out);
}
