//! Chunks to batches. It scans a block of records, then fills one column at a time while the block is in cache.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions, StringArray};
use arrow::compute::filter;
use arrow::datatypes::{DataType, Field, SchemaRef};
use karez_core::{Context, Error, Result, TextFormat, type_name};

use super::chunks::{Chunk, count_lines};
use super::column::{Block, Column, FieldRules, Rules, new_column};
use super::excerpt;
use super::scan::{Record, Scanner, Span};

const FIELDS_A_BLOCK: usize = 2048;

/// Why a field is not a value of its column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Malformed,
    OutOfRange,
    TooPrecise,
    TooLong,
    NotUtf8,
    Null,
    /// An offset from UTC, in a column of wall-clock times.
    Zoned,
    /// A time that the zone's clocks never showed.
    Skipped,
}

impl Fault {
    /// The fixes that a front end may want to replace with the names of its own options.
    pub const CHARSET_FIX: &str = "name the charset that the file is saved in";
    pub const TIME_FIX: &str = "write it as 2027-01-31 08:30:00, or give the pattern that the file uses";

    fn error(self, text: &[u8], data_type: &DataType) -> Error {
        let (value, name) = (excerpt(text), type_name(data_type));
        let error = |problem: &str| Error::data(format!("{value} {problem}"));
        match (self, data_type) {
            (Self::Malformed, DataType::Timestamp(..)) => error(&format!("is not a {name}")).with_fix(Self::TIME_FIX),
            (Self::Malformed, DataType::Date32) => error("is not a date").with_fix("write it as 2027-01-31"),
            (Self::Malformed, _) => error(&format!("is not a valid {name}")),
            (Self::OutOfRange, _) => error(&format!("is out of range for {name}")).with_fix("use a wider type"),
            (Self::TooPrecise, _) => error(&format!("is more precise than {name} can hold"))
                .with_fix("round it in the file, or use a type that holds it"),
            (Self::TooLong, _) => error(&format!("is too long, at {} bytes", text.len())),
            (Self::NotUtf8, _) => error("is not UTF-8").with_fix(Self::CHARSET_FIX),
            (Self::Null, _) => error("is NULL, which the column can't hold"),
            (Self::Zoned, _) => error("has an offset from UTC, and a datetime has no zone")
                .with_fix("name the time zone to convert it to, or use a timestamp column"),
            (Self::Skipped, _) => error("is a time that the zone's clocks skipped").with_fix("check the time zone"),
        }
    }
}

#[derive(Clone, Debug)]
pub struct BadRecord {
    pub line: u64,
    /// As it stood in the file, without its delimiter.
    pub text: Vec<u8>,
    /// Names the line, the column and the value.
    pub error: Error,
}

pub struct Decoder {
    rules: Rules,
    schema: SchemaRef,
    projection: Vec<usize>,
    projected: SchemaRef,
}

/// A record that is left out: its row among those of the chunk, and the reason.
struct Reject {
    row: usize,
    record: Record,
    error: Error,
}

impl Decoder {
    /// `schema` has one column for each field of a record.
    pub fn new(format: &TextFormat, schema: SchemaRef) -> Result<Self> {
        let rules = Rules::new(format)?;
        if schema.fields().is_empty() {
            return Err(Error::invalid("text can't be read into a table without columns"));
        }
        for field in schema.fields() {
            new_column(field.data_type(), &rules, false, 0).at(|| format!("column {}", field.name()))?;
        }
        Ok(Self { rules, projection: (0..schema.fields().len()).collect(), projected: schema.clone(), schema })
    }

    /// Parses and returns only these columns.
    pub fn with_projection(self, columns: &[usize]) -> Result<Self> {
        Ok(Self { projected: Arc::new(self.schema.project(columns)?), projection: columns.to_vec(), ..self })
    }

    #[must_use]
    pub fn with_max_field_bytes(mut self, bytes: usize) -> Self {
        self.rules.max_field_bytes = bytes;
        self
    }

    /// Fails at the first bad record.
    pub fn decode(&self, chunk: &Chunk) -> Result<RecordBatch> {
        self.decode_records(chunk, false).map(|(batch, _)| batch)
    }

    pub fn decode_discarding(&self, chunk: &Chunk) -> Result<(RecordBatch, Vec<BadRecord>)> {
        self.decode_records(chunk, true)
    }

    fn decode_records(&self, chunk: &Chunk, discard: bool) -> Result<(RecordBatch, Vec<BadRecord>)> {
        let (bytes, width) = (chunk.bytes.as_slice(), self.schema.fields().len());
        if bytes.len() > i32::MAX as usize {
            return Err(Error::invalid("a chunk of text is longer than 2 GiB"));
        }
        let is_checked = simdutf8::basic::from_utf8(bytes).is_ok();
        let start =
            |field| Ok((new_column(Field::data_type(field), &self.rules, is_checked, 0)?, self.rules.field(field)));
        let mut columns: Vec<(Box<dyn Column>, FieldRules)> =
            self.projected.fields().iter().map(|field| start(field.as_ref())).collect::<Result<_>>()?;
        let mut scanner = Scanner::new(&self.rules.syntax, bytes);
        let (mut spans, mut records, mut faults, mut rejects) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let mut rows = 0;
        while scanner.position < bytes.len() && (discard || rejects.is_empty()) {
            self.scan_block(&mut scanner, &mut spans, &mut records, rows, &mut rejects);
            let block = Block { bytes, spans: &spans, width };
            for ((column, field), &position) in columns.iter_mut().zip(&self.projection) {
                column.fill(&block, position, *field, &mut faults);
                if rows == 0 {
                    column.reserve(scanner.position as f64 / bytes.len() as f64);
                }
            }
            rejects.extend(faults.drain(..).map(|(row, position, fault)| {
                let field = self.schema.field(position);
                let error = fault.error(spans[row * width + position].of(bytes), field.data_type());
                Reject {
                    row: rows + row,
                    record: records[row],
                    error: error.at(format_args!("column {}", field.name())),
                }
            }));
            rows += records.len();
        }
        rejects.sort_by_key(|reject| reject.row);
        rejects.dedup_by_key(|reject| reject.row);
        let bad = self.locate(chunk, &rejects);
        if let Some(first) = bad.first().filter(|_| !discard) {
            return Err(first.error.clone());
        }
        let mut arrays = columns.into_iter().map(|(column, _)| column.finish()).collect::<Result<Vec<_>>>()?;
        if !rejects.is_empty() {
            let mut kept = vec![true; rows];
            rejects.iter().for_each(|reject| kept[reject.row] = false);
            let kept = BooleanArray::from(kept);
            arrays = arrays.iter().map(|array| filter(array, &kept)).collect::<Result<_, _>>()?;
        }
        let options = RecordBatchOptions::new().with_row_count(Some(rows - rejects.len()));
        Ok((RecordBatch::try_new_with_options(self.projected.clone(), arrays, &options)?, bad))
    }

    /// Leaves exactly one span a column for each record.
    fn scan_block(
        &self,
        scanner: &mut Scanner,
        spans: &mut Vec<Span>,
        records: &mut Vec<Record>,
        first_row: usize,
        rejects: &mut Vec<Reject>,
    ) {
        let (format, width) = (&self.rules.format, self.schema.fields().len());
        spans.clear();
        records.clear();
        while spans.len() < FIELDS_A_BLOCK {
            let (first, mut flags) = (spans.len(), 0);
            let Some(record) = scanner.record(|span| {
                flags |= span.flags;
                spans.push(span);
            }) else {
                return;
            };
            let count = spans.len() - first;
            if count != width || flags & Span::BROKEN != 0 {
                if record.start == record.end && format.skip_empty_lines {
                    spans.truncate(first);
                    continue;
                }
                let error = match spans[first..].iter().position(|span| span.has(Span::BROKEN)) {
                    Some(position) => Some(
                        Error::data(format!("field {} opens with a quote and doesn't end with one", position + 1))
                            .with_fix("close the quote, and double or escape quotes inside the value"),
                    ),
                    None => (!format.allow_ragged_records).then(|| {
                        let noun = if count == 1 { "field" } else { "fields" };
                        Error::data(format!("the record has {count} {noun}, but there are {width} columns"))
                            .with_fix("check the delimiter, and whether a value holds it or a line break")
                    }),
                };
                rejects.extend(error.map(|error| Reject { row: first_row + records.len(), record, error }));
                spans.resize(first + width, Span::MISSING);
            }
            records.push(record);
        }
    }

    fn locate(&self, chunk: &Chunk, rejects: &[Reject]) -> Vec<BadRecord> {
        let (mut line, mut counted) = (chunk.first_line, 0);
        let describe = |Reject { record, error, .. }: &Reject| {
            line += count_lines(&self.rules.syntax, &chunk.bytes[counted..record.start]);
            counted = record.start;
            let error = error.clone().at(format_args!("line {line}"));
            BadRecord { line, text: chunk.bytes[record.start..record.end].to_vec(), error }
        };
        rejects.iter().map(describe).collect()
    }
}

/// Reads each string as one value. Null markers, quotes and escapes play no part.
pub fn parse_strings(strings: &StringArray, data_type: &DataType, format: &TextFormat) -> Result<ArrayRef> {
    let rules = Rules::new(format)?;
    let mut column = new_column(data_type, &rules, true, 0)?;
    for text in strings.iter().map(|text| text.map(str::as_bytes)) {
        match text.map(|text| (text, column.push(text))) {
            Some((_, Ok(()))) => {}
            Some((text, Err(fault))) if !format.bad_values_are_null => return Err(fault.error(text, data_type)),
            _ => column.push_null(),
        }
    }
    column.finish()
}
