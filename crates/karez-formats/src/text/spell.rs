//! The text of one value, before any quoting.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, StringArray};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer, ScalarBuffer};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{ArrowNativeType, DataType, Fields};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use karez_core::{Error, Result, Spelling, TextFormat};

use super::Clash;
use super::column::into_strings;
use super::nested::delimiter;
use super::number::{write_decimal, write_float, write_integer};
use super::scan::Syntax;
use super::time::{Clock, ticks_a_second, write_date};

/// An array, unwrapped once so that a value costs one jump.
pub(super) struct View {
    pub values: Values,
    pub nulls: Option<NullBuffer>,
    pub is_string: bool,
}

pub(super) enum Values {
    Boolean(BooleanBuffer),
    Int32(ScalarBuffer<i32>),
    Int64(ScalarBuffer<i64>),
    Float32(ScalarBuffer<f32>),
    Float64(ScalarBuffer<f64>),
    Decimal(ScalarBuffer<i128>, usize),
    Date(ScalarBuffer<i32>),
    Time {
        values: ScalarBuffer<i64>,
        ticks: i64,
        is_instant: bool,
    },
    /// Strings, and binary that is written as it is.
    Raw(Slices),
    Hex(Slices),
    Base64(Slices),
    Nested(Box<Collection>),
}

pub(super) struct Slices {
    pub offsets: ScalarBuffer<i32>,
    pub bytes: ScalarBuffer<u8>,
}

impl Slices {
    #[inline(always)]
    pub fn range(&self, row: usize) -> std::ops::Range<usize> {
        self.offsets[row].as_usize()..self.offsets[row + 1].as_usize()
    }
}

pub(super) struct Collection {
    shape: Shape,
    children: Vec<View>,
    /// Hive's delimiters, from the outermost level down to this one. JSON has none.
    delimiters: Vec<u8>,
}

enum Shape {
    List(ScalarBuffer<i32>),
    Map(ScalarBuffer<i32>),
    Struct(Fields),
}

impl View {
    #[inline(always)]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    pub fn is_delimited(&self) -> bool {
        matches!(&self.values, Values::Nested(collection) if !collection.delimiters.is_empty())
    }
}

pub struct Speller {
    pub(super) format: TextFormat,
    pub(super) syntax: Syntax,
    clock: Clock,
}

fn buffer<T: ArrowNativeType>(array: &dyn Array) -> ScalarBuffer<T> {
    let data = array.to_data();
    ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
}

impl Speller {
    pub fn new(format: &TextFormat) -> Result<Self> {
        Ok(Self { format: format.clone(), syntax: Syntax::new(format)?, clock: Clock::new(format)? })
    }

    /// NULL stays NULL. Raw binary that isn't UTF-8 is an error.
    pub fn to_strings(&self, array: &dyn Array) -> Result<StringArray> {
        let view = self.view(array, 0)?;
        let (mut text, mut offsets) = (Vec::with_capacity(16 * array.len()), Vec::with_capacity(array.len() + 1));
        let unfit = |clash: Clash| clash.error(format!("a value {}", clash.problem()));
        offsets.push(0);
        for row in 0..array.len() {
            if !view.is_null(row) {
                self.spell(&view, row, &mut text).map_err(unfit)?;
            }
            offsets.push(i32::try_from(text.len()).map_err(|_| Error::data("a batch's text is longer than 2 GiB"))?);
        }
        into_strings(BinaryArray::try_new(OffsetBuffer::new(offsets.into()), text.into(), view.nulls)?)
            .map_err(|_| unfit(Clash::Charset))
    }

    pub(super) fn null_marker(&self, view: &View) -> &[u8] {
        let other = self.format.non_string_null_marker.as_ref().filter(|_| !view.is_string);
        other.unwrap_or(&self.format.null_marker).as_bytes()
    }

    pub(super) fn view(&self, array: &dyn Array, level: usize) -> Result<View> {
        let slices = |offsets: &ScalarBuffer<i32>, bytes: &arrow::buffer::Buffer| Slices {
            offsets: offsets.clone(),
            bytes: bytes.clone().into(),
        };
        let values = match array.data_type() {
            DataType::Boolean => Values::Boolean(array.as_boolean().values().clone()),
            DataType::Int32 => Values::Int32(buffer(array)),
            DataType::Int64 => Values::Int64(buffer(array)),
            DataType::Float32 => Values::Float32(buffer(array)),
            DataType::Float64 => Values::Float64(buffer(array)),
            DataType::Decimal128(_, scale @ 0..) => Values::Decimal(buffer(array), scale.unsigned_abs().into()),
            DataType::Date32 => Values::Date(buffer(array)),
            DataType::Timestamp(unit, zone) => {
                Values::Time { values: buffer(array), ticks: ticks_a_second(*unit), is_instant: zone.is_some() }
            }
            DataType::Utf8 => {
                Values::Raw(slices(array.as_string().offsets().inner(), array.as_string::<i32>().values()))
            }
            DataType::Binary => {
                let slices = slices(array.as_binary().offsets().inner(), array.as_binary::<i32>().values());
                match self.format.spelling {
                    Spelling::Java => Values::Hex(slices),
                    Spelling::Hive => Values::Base64(slices),
                    _ => Values::Raw(slices),
                }
            }
            DataType::List(_) => {
                let list = array.as_list::<i32>();
                self.collection(Shape::List(list.offsets().inner().clone()), &[list.values().clone()], level)?
            }
            DataType::Map(..) => {
                let map = array.as_map();
                self.collection(Shape::Map(map.offsets().inner().clone()), map.entries().columns(), level + 1)?
            }
            DataType::Struct(fields) => {
                self.collection(Shape::Struct(fields.clone()), array.as_struct().columns(), level)?
            }
            _ => return self.view(&canonical(array)?, level),
        };
        let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0).cloned();
        Ok(View { values, nulls, is_string: array.data_type() == &DataType::Utf8 })
    }

    fn collection(&self, shape: Shape, children: &[ArrayRef], last_level: usize) -> Result<Values> {
        let delimiters = (0..=last_level).filter_map(|level| delimiter(&self.format, level).transpose());
        let children = children.iter().map(|child| self.view(child, last_level + 1)).collect::<Result<_>>()?;
        Ok(Values::Nested(Box::new(Collection { shape, children, delimiters: delimiters.collect::<Result<_>>()? })))
    }

    /// The row must not be NULL. Only a collection can fail.
    #[inline(always)]
    pub(super) fn spell(&self, view: &View, row: usize, out: &mut Vec<u8>) -> Result<(), Clash> {
        let spelling = self.format.spelling;
        match &view.values {
            Values::Boolean(values) if spelling == Spelling::MySql => out.push(b'0' + u8::from(values.value(row))),
            Values::Boolean(values) => out.extend_from_slice(if values.value(row) { b"true" } else { b"false" }),
            Values::Int32(values) => write_integer(values[row].into(), out),
            Values::Int64(values) => write_integer(values[row], out),
            // MySQL reads a double and rounds it again, which the shortest digits of a float don't always survive.
            Values::Float32(values) if spelling == Spelling::MySql => write_float(f64::from(values[row]), true, out),
            Values::Float32(values) => write_float(values[row], true, out),
            Values::Float64(values) => write_float(values[row], spelling != Spelling::Plain, out),
            Values::Decimal(values, scale) => write_decimal(values[row], *scale, out),
            Values::Date(values) => write_date(values[row].into(), out),
            Values::Time { values, ticks, is_instant } => self.clock.write_time(values[row], *ticks, *is_instant, out),
            Values::Raw(slices) => out.extend_from_slice(&slices.bytes[slices.range(row)]),
            Values::Hex(slices) => write_hex(&slices.bytes[slices.range(row)], out),
            Values::Base64(slices) => out.extend(BASE64_STANDARD.encode(&slices.bytes[slices.range(row)]).bytes()),
            Values::Nested(collection) if collection.delimiters.is_empty() => self.write_json(collection, row, out)?,
            Values::Nested(collection) => self.write_delimited(collection, row, out)?,
        }
        Ok(())
    }

    #[inline(never)]
    pub(super) fn text(&self, view: &View, row: usize) -> Result<Vec<u8>, Clash> {
        let mut text = Vec::new();
        self.spell(view, row, &mut text).map(|()| text)
    }

    #[inline(never)]
    fn write_json(&self, collection: &Collection, row: usize, out: &mut Vec<u8>) -> Result<(), Clash> {
        let quoted = |text: &[u8], out: &mut Vec<u8>| {
            serde_json::to_writer(out, str::from_utf8(text).map_err(|_| Clash::Charset)?).map_err(|_| Clash::Charset)
        };
        let is_list = matches!(collection.shape, Shape::List(_));
        out.push(if is_list { b'[' } else { b'{' });
        for (index, (child, row)) in collection.members(row).enumerate() {
            out.extend((index > 0).then_some(b','));
            match &collection.shape {
                Shape::List(_) => {}
                Shape::Map(_) => quoted(&self.text(&collection.children[0], row)?, out)?,
                Shape::Struct(fields) => quoted(fields[index].name().as_bytes(), out)?,
            }
            out.extend((!is_list).then_some(b':'));
            match &child.values {
                _ if child.is_null(row) => out.extend_from_slice(b"null"),
                Values::Nested(inner) => self.write_json(inner, row, out)?,
                _ => quoted(&self.text(child, row)?, out)?,
            }
        }
        out.push(if is_list { b']' } else { b'}' });
        Ok(())
    }

    /// Escapes as it goes, because a reader splits before it unescapes.
    #[inline(never)]
    fn write_delimited(&self, collection: &Collection, row: usize, out: &mut Vec<u8>) -> Result<(), Clash> {
        let (start, delimiters) = (out.len(), &collection.delimiters[..]);
        let is_map = matches!(collection.shape, Shape::Map(_));
        for (index, (child, row)) in collection.members(row).enumerate() {
            out.extend((index > 0).then(|| delimiters[delimiters.len() - 1 - usize::from(is_map)]));
            if is_map {
                self.write_item(&collection.children[0], row, delimiters, out)?;
                out.extend(delimiters.last());
            }
            self.write_item(child, row, delimiters, out)?;
        }
        let looks_empty = out.len() == start && !matches!(collection.shape, Shape::Struct(_));
        if looks_empty && collection.members(row).next().is_some() { self.lookalike() } else { Ok(()) }
    }

    fn write_item(&self, view: &View, row: usize, delimiters: &[u8], out: &mut Vec<u8>) -> Result<(), Clash> {
        let (start, syntax) = (out.len(), &self.syntax);
        if view.is_null(row) {
            out.extend_from_slice(self.null_marker(view));
            return Ok(());
        }
        let text = self.text(view, row)?;
        for byte in text {
            let is_break = byte == syntax.record[0] || (byte == b'\r' && syntax.crlf);
            if !view.is_delimited() && (is_break || syntax.marks().contains(&byte) || delimiters.contains(&byte)) {
                self.write_escaped(byte, out).ok_or(if is_break { Clash::LineBreak } else { Clash::Delimiter })?;
            } else {
                out.push(byte);
            }
        }
        if &out[start..] == self.null_marker(view) { self.lookalike() } else { Ok(()) }
    }

    pub(super) fn lookalike(&self) -> Result<(), Clash> {
        if self.format.allow_null_lookalikes { Ok(()) } else { Err(Clash::NullMarker) }
    }

    #[inline]
    pub(super) fn write_escaped(&self, byte: u8, out: &mut Vec<u8>) -> Option<()> {
        let escape = self.syntax.escape?;
        let shown = match byte {
            b'\n' if escape.letters => b'n',
            b'\r' if escape.letters => b'r',
            // Hive cuts lines before it looks at escapes.
            b'\n' | b'\r' if self.format.spelling == Spelling::Hive => return None,
            _ => byte,
        };
        out.extend_from_slice(&[escape.mark, shown]);
        Some(())
    }
}

impl Collection {
    /// The array and row of each item, map value or field.
    fn members(&self, row: usize) -> impl Iterator<Item = (&View, usize)> {
        let (children, rows) = match &self.shape {
            Shape::Struct(_) => (&self.children[..], row..row + 1),
            Shape::List(offsets) | Shape::Map(offsets) => {
                (&self.children[self.children.len() - 1..], offsets[row].as_usize()..offsets[row + 1].as_usize())
            }
        };
        children.iter().flat_map(move |child| rows.clone().map(move |row| (child, row)))
    }
}

fn write_hex(bytes: &[u8], out: &mut Vec<u8>) {
    let digit = |nibble: u8| b"0123456789abcdef"[usize::from(nibble)];
    out.extend(bytes.iter().flat_map(|byte| [b' ', digit(byte >> 4), digit(byte & 15)]).skip(1));
}

/// The same values, in a type that has a spelling.
fn canonical(array: &dyn Array) -> Result<ArrayRef> {
    let data_type = match array.data_type() {
        DataType::Int8 | DataType::Int16 | DataType::UInt8 | DataType::UInt16 => DataType::Int32,
        DataType::UInt32 => DataType::Int64,
        DataType::UInt64 => DataType::Decimal128(20, 0),
        DataType::Float16 => DataType::Float32,
        DataType::Decimal32(precision, scale) | DataType::Decimal64(precision, scale) => {
            DataType::Decimal128(*precision, *scale)
        }
        DataType::Date64 => DataType::Date32,
        DataType::LargeBinary | DataType::BinaryView | DataType::FixedSizeBinary(_) => DataType::Binary,
        DataType::LargeList(item) | DataType::FixedSizeList(item, _) => DataType::List(Arc::clone(item)),
        DataType::Dictionary(_, values) => values.as_ref().clone(),
        _ => DataType::Utf8,
    };
    Ok(cast_with_options(array, &data_type, &CastOptions { safe: false, ..CastOptions::default() })?)
}
