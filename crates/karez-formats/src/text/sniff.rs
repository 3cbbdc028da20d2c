//! Says why a file doesn't fit the format that it is about to be read in. It never changes how a file is read.

use std::fmt;

use arrow::datatypes::{DataType, Schema};
use karez_core::{Quote, TextFormat};

use super::column::{Rules, new_column};
use super::scan::{Scanner, Span, Syntax};
use super::{Chunks, Fault};

const SAMPLE_BYTES: usize = 1 << 16;
const SAMPLE_RECORDS: usize = 200;
const DELIMITERS: [&str; 9] = [",", "\t", ";", "||", "|", "\x01", "，", "\x1f", "^"];
/// How far down a header is looked for, below a title.
const TITLE_LINES: usize = 10;
const SIGNATURES: [(&[u8], &str); 6] = [
    (b"PAR1\x15", "a Parquet file"),
    (b"Obj\x01", "an Avro file"),
    (b"SEQ\x06", "a Hadoop SequenceFile"),
    (b"\x1f\x8b", "a gzip file"),
    (b"PK\x03\x04", "an Excel workbook or a zip file"),
    (b"\xd0\xcf\x11\xe0", "an Excel workbook"),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Misfit {
    Delimiter(String),
    RecordDelimiter(String),
    /// The column names stand in record number `lines`, counted from the top of the file.
    Header {
        lines: u32,
    },
    Quoted,
    Charset,
    NotText(&'static str),
}

/// A delimiter as people write it in Hive and Sqoop.
pub fn show_delimiter(delimiter: &str) -> String {
    let show = |character: char| match character {
        '\t' | '\n' | '\r' => character.escape_default().to_string(),
        _ if character.is_ascii_control() => format!("\\{:03o}", u32::from(character)),
        _ => character.to_string(),
    };
    format!("'{}'", delimiter.chars().map(show).collect::<String>())
}

impl fmt::Display for Misfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Delimiter(found) => write!(f, "the fields are separated by {}", show_delimiter(found)),
            Self::RecordDelimiter(found) => write!(f, "the records end in {}", show_delimiter(found)),
            Self::Header { lines: 1 } => f.write_str("the first line is a header"),
            Self::Header { lines } => write!(f, "line {lines} is a header, with other lines above it"),
            Self::Quoted => f.write_str("the fields are in double quotes"),
            Self::Charset => f.write_str("the text is in another charset"),
            Self::NotText(kind) => write!(f, "this is {kind}, not text"),
        }
    }
}

/// The first records. The last one is left out if the sample may have cut it.
fn records(text: &[u8], format: &TextFormat) -> Vec<Vec<Span>> {
    let Ok(syntax) = Syntax::new(format) else { return Vec::new() };
    let (mut scanner, mut records) = (Scanner::new(&syntax, text), Vec::new());
    while records.len() < SAMPLE_RECORDS {
        let mut spans = Vec::new();
        match scanner.record(|span| spans.push(span)) {
            Some(record) if record.terminated || records.is_empty() => records.push(spans),
            _ => break,
        }
    }
    records
}

/// `sample` is the start of the file as it is stored, 64 KiB or more if there is that much.
pub fn sniff(sample: &[u8], format: &TextFormat, schema: &Schema) -> Option<Misfit> {
    if let Some((_, kind)) = SIGNATURES.iter().find(|(signature, _)| sample.starts_with(signature)) {
        return Some(Misfit::NotText(kind));
    }
    let whole = TextFormat { header_lines: 0, ..format.clone() };
    // The sample may end inside a character.
    let decoded = (0..4).find_map(|cut| {
        let part = &sample[..sample.len().min(SAMPLE_BYTES).checked_sub(cut)?];
        Chunks::new(part, &whole).ok()?.next()?.ok()
    });
    let Some(text) = decoded.map(|chunk| chunk.bytes) else {
        return (sample.len() > 4 && Chunks::new(sample, &whole).is_ok()).then_some(Misfit::Charset);
    };
    let has_binary = schema.fields().iter().any(|field| field.data_type() == &DataType::Binary);
    let is_garbled = simdutf8::compat::from_utf8(&text).is_err_and(|error| error.error_len().is_some());
    let is_wide = text.len() >= 4 && 3 * memchr::memchr_iter(0, &text).count() > text.len();
    if !has_binary && (is_garbled || is_wide) {
        return Some(Misfit::Charset);
    }
    record_delimiter(&text, format)
        .or_else(|| field_delimiter(&text, format, schema.fields().len()))
        .or_else(|| header(&text, format, schema))
        .or_else(|| is_quoted(&text, format).then_some(Misfit::Quoted))
}

fn record_delimiter(text: &[u8], format: &TextFormat) -> Option<Misfit> {
    let occurs = |delimiter: &str| memchr::memmem::find(text, delimiter.as_bytes()).is_some();
    let found = ["\r\n", "\n", "\r"].into_iter().find(|delimiter| occurs(delimiter))?;
    (!occurs(&format.record_delimiter)).then(|| Misfit::RecordDelimiter(found.into()))
}

fn field_delimiter(text: &[u8], format: &TextFormat, columns: usize) -> Option<Misfit> {
    let widths = |format: &TextFormat| -> Vec<usize> {
        let filled = |spans: &&Vec<Span>| spans.len() > 1 || !spans[0].of(text).is_empty();
        records(text, format).iter().filter(filled).map(Vec::len).collect()
    };
    let share = |widths: &[usize], fits: &dyn Fn(usize) -> bool| {
        2 * widths.iter().filter(|width| fits(**width)).count() > widths.len()
    };
    let current = widths(format);
    if columns == 1 || share(&current, &|width| width == columns) {
        return None;
    }
    let never_splits = current.iter().all(|width| *width == 1);
    let with = |delimiter: &str, quote| TextFormat { field_delimiter: delimiter.into(), quote, ..format.clone() };
    let others = || DELIMITERS.into_iter().filter(|delimiter| *delimiter != format.field_delimiter);
    let fitting = |fits: &dyn Fn(usize) -> bool| {
        let quotes = [format.quote, Some(Quote::CSV)];
        others().find(|delimiter| quotes.iter().any(|quote| share(&widths(&with(delimiter, *quote)), fits)))
    };
    let found = fitting(&|width| width == columns).or_else(|| fitting(&|width| never_splits && width > 1));
    found.map(|delimiter| Misfit::Delimiter(delimiter.into()))
}

fn header(text: &[u8], format: &TextFormat, schema: &Schema) -> Option<Misfit> {
    let fold = |name: &str| name.to_lowercase().replace(|character: char| !character.is_alphanumeric(), "");
    let rules = Rules::new(&TextFormat { bad_values_are_null: false, ..format.clone() }).ok()?;
    let records = records(text, format);
    let fields = |spans: &[Span]| -> Vec<_> { schema.fields().iter().zip(spans.to_vec()).collect() };
    let is_names = |spans: &[Span]| {
        let is_name = |span: &&Span| {
            let word = fold(&String::from_utf8_lossy(span.of(text)));
            !word.is_empty() && schema.fields().iter().any(|field| fold(field.name()) == word)
        };
        2 * spans.iter().filter(is_name).count() > schema.fields().len()
    };
    // For each column that isn't text, whether its field is a word that doesn't parse.
    let misfits = |spans: &[Span]| -> Vec<bool> {
        let typed = fields(spans).into_iter().filter(|(field, _)| field.data_type().is_primitive());
        let fails = |(field, span): (&arrow::datatypes::FieldRef, Span)| {
            let mut column = new_column(field.data_type(), &rules, false, 0).ok()?;
            let pushed = rules.field(field).push_value(span.of(text), span.flags, column.as_mut(), &mut Vec::new());
            Some(pushed == Err(Fault::Malformed) && !span.of(text).iter().any(u8::is_ascii_digit))
        };
        typed.filter_map(fails).collect()
    };
    let is_labels = |index: usize| {
        let (here, below) = (misfits(&records[index]), records.get(index + 1).map(|spans| misfits(spans)));
        let is_full = records[index].len() == schema.fields().len();
        is_full && here.len() > 1 && !here.contains(&false) && below.is_some_and(|below| !below.contains(&true))
    };
    let first = format.header_lines as usize;
    let is_data = |index: usize| {
        records[index].len() == schema.fields().len() && records[index].iter().all(|span| !span.of(text).is_empty())
    };
    for (index, spans) in records.iter().enumerate().skip(first).take(TITLE_LINES) {
        if is_names(spans) || is_labels(index) {
            return Some(Misfit::Header { lines: u32::try_from(index + 1).ok()? });
        }
        if is_data(index) {
            break;
        }
    }
    None
}

/// Whether the text is valid CSV in which quotes do what CSV writers use them for.
fn is_quoted(text: &[u8], format: &TextFormat) -> bool {
    let as_csv = records(text, &TextFormat { quote: Some(Quote::CSV), ..format.clone() });
    let spans = || as_csv.iter().flatten();
    format.quote.is_none() && spans().any(|span| span.has(Span::QUOTED)) && !spans().any(|span| span.has(Span::BROKEN))
}
