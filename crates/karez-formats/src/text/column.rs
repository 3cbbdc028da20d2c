//! Builds one Arrow array from the text of its values.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, BooleanArray, BooleanBufferBuilder, PrimitiveArray, StringArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Field, Float32Type, Float64Type, Int8Type, Int16Type,
    Int32Type, Int64Type, TimeUnit, TimestampMicrosecondType, TimestampMillisecondType, TimestampNanosecondType,
    TimestampSecondType,
};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use karez_core::{Error, Nesting, Result, Spelling, TextFormat, type_name};

use super::number::{Excess, POWERS_OF_TEN, parse_boolean, parse_float, parse_scaled};
use super::scan::{Span, Syntax};
use super::time::{Clock, ticks_a_second};
use super::{Fault, is_string, nested};

/// All that columns need to know of a format.
pub struct Rules {
    pub syntax: Syntax,
    pub format: TextFormat,
    pub max_field_bytes: usize,
    clock: Clock,
}

impl Rules {
    pub fn new(format: &TextFormat) -> Result<Self> {
        let (syntax, clock) = (Syntax::new(format)?, Clock::new(format)?);
        Ok(Self { syntax, clock, format: format.clone(), max_field_bytes: usize::MAX })
    }

    pub fn field(&self, field: &Field) -> FieldRules<'_> {
        let (data_type, is_string) = (field.data_type(), is_string(field));
        let is_split = data_type.is_nested() && self.format.nesting != Nesting::Json;
        let other_marker = self.format.non_string_null_marker.as_ref().filter(|_| !is_string);
        FieldRules {
            rules: self,
            marker: other_marker.unwrap_or(&self.format.null_marker).as_bytes(),
            empty_is_null: !(is_string || is_split || data_type == &DataType::Binary),
            keeps_escapes: is_split,
            missing: (!field.is_nullable()).then_some(Fault::Null),
        }
    }
}

/// How a field's bytes become NULL or a value's text.
#[derive(Clone, Copy)]
pub struct FieldRules<'a> {
    rules: &'a Rules,
    marker: &'a [u8],
    empty_is_null: bool,
    /// The items of a delimited collection are split first and unescaped after.
    keeps_escapes: bool,
    /// What NULL amounts to, in a column that can't hold it.
    missing: Option<Fault>,
}

impl FieldRules<'_> {
    #[inline(always)]
    fn is_null(&self, text: &[u8]) -> bool {
        match text.first() {
            None => self.empty_is_null || self.marker.is_empty(),
            first => first == self.marker.first() && text == self.marker,
        }
    }

    /// Returns whether it added a value. For NULL it adds nothing.
    #[inline(always)]
    pub fn push_value<C>(&self, raw: &[u8], flags: u8, column: &mut C, scratch: &mut Vec<u8>) -> Result<bool, Fault>
    where
        C: Column + ?Sized,
    {
        let text = match flags {
            0 => Some(raw).filter(|raw| !self.is_null(raw)),
            _ => self.decorated(raw, flags, scratch),
        };
        let Some(text) = text else { return Ok(false) };
        match column.push(text) {
            Err(fault) if !self.forgives(fault) => Err(fault),
            result => Ok(result.is_ok()),
        }
    }

    /// Hive's reading of a bad value as NULL doesn't extend to text in another charset.
    fn forgives(&self, fault: Fault) -> bool {
        self.rules.format.bad_values_are_null && !matches!(fault, Fault::NotUtf8 | Fault::TooLong)
    }

    #[inline]
    fn decorated<'t>(&self, raw: &'t [u8], flags: u8, scratch: &'t mut Vec<u8>) -> Option<&'t [u8]> {
        if flags & (Span::ABSENT | Span::BROKEN) != 0 {
            return None;
        }
        let is_quoted = flags & Span::QUOTED != 0;
        let inner = if is_quoted { &raw[1..raw.len() - 1] } else { raw };
        let is_text = is_quoted && !self.empty_is_null && self.rules.syntax.quote.is_some_and(|quote| quote.doubled);
        if !is_text && self.is_null(inner) {
            return None;
        }
        if flags & Span::ESCAPED == 0 || self.keeps_escapes {
            return Some(inner);
        }
        scratch.clear();
        self.rules.syntax.unescape(inner, is_quoted, scratch);
        // Sqoop escapes its null marker.
        Some(scratch.as_slice()).filter(|text| !(self.empty_is_null && *text == self.marker))
    }
}

/// The fields of some records, one record after another.
pub struct Block<'a> {
    pub bytes: &'a [u8],
    pub spans: &'a [Span],
    pub width: usize,
}

pub trait Column {
    /// Adds nothing if it fails.
    fn push(&mut self, text: &[u8]) -> Result<(), Fault>;
    fn push_null(&mut self);
    fn truncate(&mut self, rows: usize);
    fn finish(self: Box<Self>) -> Result<ArrayRef>;

    /// Makes room for the rest of a chunk, of which `share` has been seen.
    fn reserve(&mut self, _share: f64) {}

    /// Adds a value or NULL for each record. Each type gets its own copy of this loop, with `push` inlined.
    fn fill(&mut self, block: &Block, position: usize, field: FieldRules, faults: &mut Vec<(usize, usize, Fault)>) {
        let mut scratch = Vec::new();
        for (row, spans) in block.spans.chunks_exact(block.width).enumerate() {
            let span = spans[position];
            let pushed = field.push_value(span.of(block.bytes), span.flags, self, &mut scratch);
            if pushed != Ok(true) {
                self.push_null();
                faults.extend(pushed.err().or(field.missing).map(|fault| (row, position, fault)));
            }
        }
    }
}

fn reserve<T>(values: &mut Vec<T>, share: f64) {
    values.reserve_exact((values.len() as f64 * (1.05 / share - 1.0)) as usize);
}

/// The rows that are NULL, in order.
#[derive(Default)]
pub struct NullRows(pub Vec<usize>);

impl NullRows {
    pub fn truncate(&mut self, rows: usize) {
        self.0.truncate(self.0.partition_point(|row| *row < rows));
    }

    pub fn finish(self, rows: usize) -> Option<NullBuffer> {
        self.0.first()?;
        let mut valid = BooleanBufferBuilder::new(rows);
        valid.append_n(rows, true);
        self.0.into_iter().for_each(|row| valid.set_bit(row, false));
        Some(valid.finish().into())
    }
}

/// Values of one width, which `parse` reads and `build` makes an array of.
struct Fixed<T, P, B> {
    values: Vec<T>,
    nulls: NullRows,
    parse: P,
    build: B,
}

impl<T, P, B> Column for Fixed<T, P, B>
where
    T: Default,
    P: Fn(&[u8]) -> Result<T, Fault>,
    B: FnOnce(Vec<T>, Option<NullBuffer>) -> ArrayRef,
{
    #[inline(always)]
    fn push(&mut self, text: &[u8]) -> Result<(), Fault> {
        self.values.push((self.parse)(text)?);
        Ok(())
    }

    fn push_null(&mut self) {
        self.nulls.0.push(self.values.len());
        self.values.push(T::default());
    }

    fn truncate(&mut self, rows: usize) {
        self.values.truncate(rows);
        self.nulls.truncate(rows);
    }

    fn reserve(&mut self, share: f64) {
        reserve(&mut self.values, share);
    }

    fn finish(self: Box<Self>) -> Result<ArrayRef> {
        let nulls = self.nulls.finish(self.values.len());
        Ok((self.build)(self.values, nulls))
    }
}

fn primitive<'a, T: ArrowPrimitiveType>(
    data_type: &'a DataType,
    parse: impl Fn(&[u8]) -> Result<T::Native, Fault> + 'a,
) -> Box<dyn Column + 'a> {
    let build = |values: Vec<T::Native>, nulls| -> ArrayRef {
        Arc::new(PrimitiveArray::<T>::new(values.into(), nulls).with_data_type(data_type.clone()))
    };
    Box::new(Fixed { values: Vec::new(), nulls: NullRows::default(), parse, build })
}

fn integer<T>(data_type: &DataType, excess: Excess) -> Box<dyn Column + '_>
where
    T: ArrowPrimitiveType<Native: TryFrom<i128>>,
{
    primitive::<T>(data_type, move |text| parse_scaled(text, 0, excess)?.try_into().map_err(|_| Fault::OutOfRange))
}

/// Strings, or binary values in the given spelling.
struct Bytes {
    values: Vec<u8>,
    offsets: Vec<i32>,
    nulls: NullRows,
    binary: Option<Spelling>,
    /// The whole chunk has been found to be UTF-8.
    is_checked: bool,
    max_bytes: usize,
}

impl Bytes {
    fn push_hex(&mut self, text: &[u8]) -> Option<()> {
        let digit = |byte: u8| u8::try_from(char::from(byte).to_digit(16)?).ok();
        for pair in text.split(|byte| *byte == b' ').flat_map(|word| word.chunks(2)) {
            self.values.push(digit(pair[0])? << 4 | digit(*pair.get(1)?)?);
        }
        Some(())
    }

    #[inline(always)]
    fn append(&mut self, text: &[u8]) -> Result<(), Fault> {
        match self.binary {
            None if !self.is_checked && simdutf8::basic::from_utf8(text).is_err() => return Err(Fault::NotUtf8),
            Some(Spelling::Java) => self.push_hex(text).ok_or(Fault::Malformed)?,
            // Hive takes what isn't Base64 as it is.
            Some(Spelling::Hive) => self.values.extend(BASE64_STANDARD.decode(text).as_deref().unwrap_or(text)),
            _ => self.values.extend_from_slice(text),
        }
        self.offsets.push(self.values.len().try_into().map_err(|_| Fault::TooLong)?);
        Ok(())
    }
}

impl Column for Bytes {
    #[inline(always)]
    fn push(&mut self, text: &[u8]) -> Result<(), Fault> {
        if text.len() > self.max_bytes {
            return Err(Fault::TooLong);
        }
        self.append(text).inspect_err(|_| self.truncate(self.offsets.len() - 1))
    }

    fn push_null(&mut self) {
        let rows = self.offsets.len() - 1;
        self.nulls.0.push(rows);
        self.offsets.push(self.offsets[rows]);
    }

    fn truncate(&mut self, rows: usize) {
        self.offsets.truncate(rows + 1);
        self.values.truncate(self.offsets[rows].unsigned_abs() as usize);
        self.nulls.truncate(rows);
    }

    fn reserve(&mut self, share: f64) {
        reserve(&mut self.values, share);
        reserve(&mut self.offsets, share);
    }

    fn finish(self: Box<Self>) -> Result<ArrayRef> {
        let nulls = self.nulls.finish(self.offsets.len() - 1);
        let array = BinaryArray::try_new(OffsetBuffer::new(self.offsets.into()), self.values.into(), nulls)?;
        Ok(if self.binary.is_some() { Arc::new(array) } else { Arc::new(into_strings(array)?) })
    }
}

pub fn into_strings(array: BinaryArray) -> Result<StringArray> {
    karez_core::into_strings(array).ok_or_else(|| Error::data("the text is not UTF-8").with_fix(Fault::CHARSET_FIX))
}

/// `level` counts the collection delimiters that enclosing types have used.
pub fn new_column<'a>(
    data_type: &'a DataType,
    rules: &'a Rules,
    is_checked: bool,
    level: usize,
) -> Result<Box<dyn Column + 'a>> {
    let (cut, round) =
        if rules.format.bad_values_are_null { (Excess::Cut, Excess::Round) } else { (Excess::Refuse, Excess::Refuse) };
    Ok(match data_type {
        DataType::Boolean => {
            let build = |values: Vec<bool>, nulls| -> ArrayRef { Arc::new(BooleanArray::new(values.into(), nulls)) };
            Box::new(Fixed { values: Vec::new(), nulls: NullRows::default(), parse: parse_boolean, build })
        }
        // Sqoop writes MySQL's TINYINT(1) as a boolean.
        DataType::Int8 if rules.format.spelling == Spelling::Java => primitive::<Int8Type>(data_type, move |text| {
            let number = parse_scaled(text, 0, cut).or_else(|fault| parse_boolean(text).map(i128::from).or(Err(fault)));
            number?.try_into().map_err(|_| Fault::OutOfRange)
        }),
        DataType::Int8 => integer::<Int8Type>(data_type, cut),
        DataType::Int16 => integer::<Int16Type>(data_type, cut),
        DataType::Int32 => integer::<Int32Type>(data_type, cut),
        DataType::Int64 => integer::<Int64Type>(data_type, cut),
        DataType::Float32 => primitive::<Float32Type>(data_type, parse_float),
        DataType::Float64 => primitive::<Float64Type>(data_type, parse_float),
        &DataType::Decimal128(precision @ ..=38, scale @ 0..=38) => {
            let (limit, scale) = (POWERS_OF_TEN[usize::from(precision)].unsigned_abs(), scale.unsigned_abs().into());
            primitive::<Decimal128Type>(data_type, move |text| {
                Some(parse_scaled(text, scale, round)?)
                    .filter(|value| value.unsigned_abs() < limit)
                    .ok_or(Fault::OutOfRange)
            })
        }
        DataType::Date32 => primitive::<Date32Type>(data_type, |text| rules.clock.parse_date(text)),
        DataType::Timestamp(unit, zone) => {
            let (ticks, is_instant) = (ticks_a_second(*unit), zone.is_some());
            let parse = move |text: &[u8]| rules.clock.parse_time(text, ticks, is_instant);
            match unit {
                TimeUnit::Second => primitive::<TimestampSecondType>(data_type, parse),
                TimeUnit::Millisecond => primitive::<TimestampMillisecondType>(data_type, parse),
                TimeUnit::Microsecond => primitive::<TimestampMicrosecondType>(data_type, parse),
                TimeUnit::Nanosecond => primitive::<TimestampNanosecondType>(data_type, parse),
            }
        }
        DataType::Utf8 | DataType::Binary => Box::new(Bytes {
            values: Vec::new(),
            offsets: vec![0],
            nulls: NullRows::default(),
            binary: (data_type == &DataType::Binary).then_some(rules.format.spelling),
            is_checked,
            max_bytes: rules.max_field_bytes,
        }),
        DataType::List(_) | DataType::Map(..) | DataType::Struct(_) => nested::new_column(data_type, rules, level)?,
        other => return Err(Error::invalid(format!("the type {} can't be read from text", type_name(other)))),
    })
}
