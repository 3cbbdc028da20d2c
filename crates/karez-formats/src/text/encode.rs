//! Batches to records. What wouldn't read back as the same value is an error.

use arrow::array::RecordBatch;
use arrow::datatypes::{ArrowNativeType, Schema};
use encoding_rs::Encoding;
use karez_core::{Context, Error, Result, TextFormat};

use super::scan::{ByteSet, Positions, Scanner};
use super::spell::{Slices, Speller, Values, View};
use super::{Clash, charset, excerpt, is_string};

/// A short string is copied as this many bytes and then cut, which spares a call.
const SHORT: usize = 32;

pub struct Encoder {
    speller: Speller,
    encoding: &'static Encoding,
    /// A value without any of these bytes needs no quotes or escapes.
    marks: ByteSet<6>,
    always_quotes: bool,
}

struct Output<'a> {
    view: &'a View,
    marker: &'a [u8],
    /// NULL as it is written.
    null: Vec<u8>,
    care: Care<'a>,
    is_last: bool,
}

enum Care<'a> {
    /// No value can hold a mark or look like NULL.
    None,
    /// The column's bytes are searched in one pass. `next` is the first mark not yet passed.
    Search {
        slices: &'a Slices,
        marks: Positions<'a, 6>,
        next: usize,
    },
    EachValue,
}

impl Encoder {
    pub fn new(format: &TextFormat) -> Result<Self> {
        let speller = Speller::new(format)?;
        let syntax = &speller.syntax;
        for marker in format.non_string_null_marker.iter().chain([&format.null_marker]) {
            let (text, mut fields) = ([marker.as_bytes(), &syntax.record].concat(), 0);
            let record = Scanner::new(syntax, &text).record(|_| fields += 1);
            if fields != 1 || record.is_none_or(|record| record.end != marker.len()) {
                return Err(Error::invalid(format!(
                    "the null marker {marker:?} holds a delimiter or ends in the escape"
                )));
            }
        }
        let [field, record, quote, escape] = syntax.marks();
        let carriage_return =
            if syntax.crlf || syntax.escape.is_some_and(|escape| escape.letters) { b'\r' } else { field };
        let record_end =
            if syntax.record.starts_with(&syntax.field) { syntax.record[syntax.record.len() - 1] } else { field };
        Ok(Self {
            marks: ByteSet([field, record, quote, escape, carriage_return, record_end]),
            always_quotes: format.quote.is_some_and(|quote| quote.always),
            encoding: charset::named(format.charset.as_deref())?,
            speller,
        })
    }

    /// Appends a record of the column names.
    pub fn header(&self, schema: &Schema, out: &mut Vec<u8>) -> Result<()> {
        let start = out.len();
        for (position, field) in schema.fields().iter().enumerate() {
            let is_last = position + 1 == schema.fields().len();
            self.protect(field.name().as_bytes(), b"\n", is_last, out)
                .map_err(|clash| clash.error(format!("the column name {:?} {}", field.name(), clash.problem())))?;
            self.end_field(is_last, out);
        }
        charset::transcode(self.encoding, out, start)
    }

    /// Appends one record a row, or nothing if it fails.
    pub fn encode(&self, batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
        let start = out.len();
        let fields = batch.schema_ref().fields().iter().zip(batch.columns());
        let views = fields.map(|(field, array)| {
            let view = self.speller.view(array, 0).at(|| format!("column {}", field.name()))?;
            Ok(View { is_string: is_string(field), ..view })
        });
        let views = views.collect::<Result<Vec<_>>>()?;
        let mut outputs: Vec<Output> = views.iter().map(|view| self.output(view)).collect();
        outputs.iter_mut().rev().take(1).for_each(|output| output.is_last = true);
        let mut scratch = Vec::new();
        for row in 0..batch.num_rows() {
            for (position, output) in outputs.iter_mut().enumerate() {
                if let Err(clash) = self.write_field(output, row, &mut scratch, out) {
                    out.truncate(start);
                    return Err(self.explain(clash, batch.schema_ref(), &views, position, row));
                }
                self.end_field(output.is_last, out);
            }
        }
        charset::transcode(self.encoding, out, start)
    }

    fn output<'a>(&'a self, view: &'a View) -> Output<'a> {
        let marker = self.speller.null_marker(view);
        let is_spelled = |byte: &u8| byte.is_ascii_alphanumeric() || b"-+.: ".contains(byte);
        let is_spellable = matches!(marker, [b'-' | b'0'..=b'9', ..] | b"true" | b"false" | b"NaN" | b"Infinity");
        let care = match &view.values {
            _ if self.always_quotes => Care::EachValue,
            Values::Raw(slices) => {
                let end = slices.offsets.last().map_or(0, |end| end.as_usize());
                let mut marks = self.marks.positions(&slices.bytes[..end]);
                Care::Search { slices, next: marks.seek(slices.offsets[0].as_usize()).unwrap_or(usize::MAX), marks }
            }
            Values::Hex(_) | Values::Base64(_) | Values::Nested(_) => Care::EachValue,
            Values::Time { .. } if self.speller.format.time_pattern.is_some() => Care::EachValue,
            _ if is_spellable || self.marks.0.iter().any(is_spelled) => Care::EachValue,
            _ => Care::None,
        };
        let null = match self.speller.syntax.quote {
            Some(quote) if quote.always && !quote.doubled => [&[quote.mark], marker, &[quote.mark]].concat(),
            _ => marker.to_vec(),
        };
        Output { view, marker, null, care, is_last: false }
    }

    #[inline(always)]
    fn write_field(
        &self,
        output: &mut Output,
        row: usize,
        scratch: &mut Vec<u8>,
        out: &mut Vec<u8>,
    ) -> Result<(), Clash> {
        if output.view.is_null(row) {
            out.extend_from_slice(&output.null);
            return Ok(());
        }
        match &mut output.care {
            Care::None => self.speller.spell(output.view, row, out),
            Care::Search { slices, marks, next } => {
                let range = slices.range(row);
                let (value, short) = (&slices.bytes[range.clone()], slices.bytes[range.start..].first_chunk::<SHORT>());
                if *next < range.end {
                    *next = marks.seek(range.end).unwrap_or(usize::MAX);
                    return self.protect(value, output.marker, output.is_last, out);
                }
                if value.len() == output.marker.len() && value == output.marker {
                    return self.protect(value, output.marker, output.is_last, out);
                }
                match short.filter(|_| value.len() <= SHORT) {
                    Some(short) => {
                        out.extend_from_slice(short);
                        out.truncate(out.len() - SHORT + value.len());
                    }
                    None => out.extend_from_slice(value),
                }
                Ok(())
            }
            Care::EachValue => self.write_carefully(output, row, scratch, out),
        }
    }

    #[inline(never)]
    fn write_carefully(
        &self,
        output: &Output,
        row: usize,
        scratch: &mut Vec<u8>,
        out: &mut Vec<u8>,
    ) -> Result<(), Clash> {
        scratch.clear();
        self.speller.spell(output.view, row, scratch)?;
        if !output.view.is_delimited() {
            return self.protect(scratch, output.marker, output.is_last, out);
        }
        out.extend_from_slice(scratch);
        if scratch == output.marker { self.speller.lookalike() } else { Ok(()) }
    }

    #[inline(always)]
    fn end_field(&self, is_last: bool, out: &mut Vec<u8>) {
        match if is_last { &self.speller.syntax.record[..] } else { &self.speller.syntax.field[..] } {
            &[byte] => out.push(byte),
            delimiter => out.extend_from_slice(delimiter),
        }
    }

    /// Writes a value with the quotes and escapes that it needs.
    #[inline(never)]
    fn protect(&self, value: &[u8], marker: &[u8], is_last: bool, out: &mut Vec<u8>) -> Result<(), Clash> {
        let syntax = &self.speller.syntax;
        let (mark, escape) = (syntax.quote.map(|quote| quote.mark), syntax.escape.map(|escape| escape.mark));
        let is_csv = syntax.quote.is_some_and(|quote| quote.doubled);
        let has_letters = syntax.escape.is_some_and(|escape| escape.letters);
        let ends_in_return = is_last && syntax.crlf && value.ends_with(b"\r");
        let marks = self.marks.positions(value);
        let is_wrapped = self.always_quotes
            || match mark {
                Some(_) if is_csv => value == marker || marks.clone().next().is_some(),
                Some(_) => ends_in_return || self.collision(value, is_last).is_some(),
                None => false,
            };
        if escape.is_none() && !is_wrapped {
            let has_return = mark.is_none() && syntax.crlf && memchr::memchr(b'\r', value).is_some();
            let opens_quote = mark.is_some() && value.first().copied() == mark;
            let clash = self.collision(value, is_last).or(has_return.then_some(Clash::LineBreak));
            clash.or(opens_quote.then_some(Clash::Quote)).map_or(Ok(()), Err)?;
        }
        out.extend(mark.filter(|_| is_wrapped));
        let (start, mut copied) = (out.len(), 0);
        for at in marks {
            let byte = value[at];
            let is_escaped = match Some(byte) {
                this if this == mark => is_wrapped || escape.is_some(),
                this if this == escape => true,
                Some(b'\n' | b'\r') if has_letters => true,
                _ if mark.is_some() || escape.is_none() => false,
                // Sqoop leaves it bare, which is safe anywhere else. Hive's own text refuses it.
                Some(b'\r') if ![syntax.field[0], syntax.record[0]].contains(&byte) => {
                    (ends_in_return && at + 1 == value.len())
                        || self.speller.format.spelling == karez_core::Spelling::Hive
                }
                _ => true,
            };
            if is_escaped {
                out.extend_from_slice(&value[copied..at]);
                copied = at + 1;
                if is_csv && Some(byte) == mark {
                    out.extend_from_slice(&[byte, byte]);
                } else {
                    let clash = if Some(byte) == mark { Clash::Quote } else { Clash::LineBreak };
                    self.speller.write_escaped(byte, out).ok_or(clash)?;
                }
            }
        }
        out.extend_from_slice(&value[copied..]);
        if !(is_csv && is_wrapped) && &out[start..] == marker {
            self.speller.lookalike()?;
        }
        out.extend(mark.filter(|_| is_wrapped));
        Ok(())
    }

    /// Whether a reader would find a delimiter in the bare value, or one that begins or ends in it.
    fn collision(&self, value: &[u8], is_last: bool) -> Option<Clash> {
        let (field, record) = (&self.speller.syntax.field[..], &self.speller.syntax.record[..]);
        let next = if is_last { record } else { field };
        let starts_in = |delimiter: &[u8]| {
            memchr::memchr_iter(delimiter[0], value)
                .any(|at| value[at..].iter().chain(next).take(delimiter.len()).eq(delimiter))
        };
        let is_completed =
            record.strip_prefix(field).is_some_and(|rest| value.iter().chain(next).take(rest.len()).eq(rest));
        (starts_in(record) || is_completed)
            .then_some(Clash::LineBreak)
            .or_else(|| starts_in(field).then_some(Clash::Delimiter))
    }

    /// Batches come in no fixed order, so the row is named by its first column.
    #[cold]
    fn explain(&self, clash: Clash, schema: &Schema, views: &[View], position: usize, row: usize) -> Error {
        let shown = |position: usize| {
            let text = self.speller.text(&views[position], row).ok().filter(|_| !views[position].is_null(row));
            text.map(|text| excerpt(&text))
        };
        let value = shown(position).map_or("a value".into(), |value| format!("the value {value}"));
        let key = shown(0)
            .filter(|_| position > 0)
            .map(|key| format!(", in the row where {} is {key}", schema.field(0).name()));
        let place = format!("column {}{}", schema.field(position).name(), key.unwrap_or_default());
        clash.error(format!("{place}: {value} {}", clash.problem()))
    }
}
