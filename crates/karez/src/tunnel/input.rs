//! An upload's files, read in order and cut into blocks of whole records.

use std::fs;
use std::io::{Cursor, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use karez_core::{Context, Error, Result, TextFormat};
use karez_formats::open_text;
use karez_formats::text::{BadRecord, Chunk, Chunks, Decoder, Misfit, sniff};
use karez_tunnel::wire::MAX_FIELD_BYTES;
use serde::{Deserialize, Serialize};

use super::options::Options;
use super::text::{self, CHARSET_FIX, quoted};

const SAMPLE_BYTES: u64 = 64 << 10;
const STDIN: &str = "/dev/stdin";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InputFile {
    pub path: PathBuf,
    pub bytes: u64,
    /// Changes with every write, whatever is done to the file's dates. A pipe has none.
    pub stamp: Option<[i64; 4]>,
}

/// A file, or a folder's own files by name. Also gives what it passed over: folders and hidden files.
pub fn list(path: &Path) -> Result<(Vec<InputFile>, Vec<PathBuf>)> {
    let describe = |path: PathBuf| {
        let facts = fs::metadata(&path).at(|| path.display())?;
        let stamp = [facts.mtime(), facts.mtime_nsec(), facts.ctime(), facts.ctime_nsec()];
        Ok(InputFile {
            bytes: facts.len(),
            stamp: (facts.is_file() && path != Path::new(STDIN)).then_some(stamp),
            path,
        })
    };
    if !path.is_dir() {
        return Ok((vec![describe(path.to_owned())?], Vec::new()));
    }
    let entries = fs::read_dir(path)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>());
    let mut entries = entries.at(|| path.display())?;
    entries.sort();
    let is_hidden = |path: &Path| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    let (skipped, files): (Vec<_>, Vec<_>) = entries.into_iter().partition(|path| path.is_dir() || is_hidden(path));
    if files.is_empty() {
        return Err(Error::invalid(format!("{} holds no files of its own", path.display())));
    }
    Ok((files.into_iter().map(describe).collect::<Result<_>>()?, skipped))
}

pub fn absolute(operand: &str) -> Result<PathBuf> {
    Ok(std::path::absolute(if operand == "-" { STDIN } else { operand })?)
}

pub struct OpenFile {
    pub path: PathBuf,
    pub decoder: Decoder,
}

pub struct Block {
    pub id: u32,
    pub chunks: Vec<(Arc<OpenFile>, Chunk)>,
}

type FileChunks = Chunks<Box<dyn Read + Send>>;

/// The same files and size always give the same blocks, which is what `resume` rests on.
pub struct Blocks<'a> {
    files: std::slice::Iter<'a, InputFile>,
    current: Option<(Arc<OpenFile>, FileChunks)>,
    options: &'a Options,
    schema: SchemaRef,
    block_bytes: u64,
    pub count: u32,
    pub text_bytes: u64,
}

impl<'a> Blocks<'a> {
    pub fn new(files: &'a [InputFile], options: &'a Options, schema: SchemaRef, block_bytes: u64) -> Self {
        Self { files: files.iter(), current: None, options, schema, block_bytes, count: 0, text_bytes: 0 }
    }

    pub fn next_block(&mut self) -> Result<Option<Block>> {
        let (mut chunks, end) = (Vec::new(), self.text_bytes + self.block_bytes);
        while self.text_bytes < end {
            let Some((file, reader)) = &mut self.current else {
                let Some(next) = self.files.next() else { break };
                self.current = Some(self.open(&next.path).at(|| next.path.display())?);
                continue;
            };
            match reader.next().transpose().at(|| file.path.display())? {
                Some(chunk) => {
                    self.text_bytes += chunk.bytes.len() as u64;
                    chunks.push((Arc::clone(file), chunk));
                }
                None => self.current = None,
            }
        }
        self.count += u32::from(!chunks.is_empty());
        Ok((!chunks.is_empty()).then_some(Block { id: self.count, chunks }))
    }

    fn open(&self, path: &Path) -> Result<(Arc<OpenFile>, FileChunks)> {
        let (mut rest, mut sample) = (open_text(path)?, Vec::new());
        (&mut rest).take(SAMPLE_BYTES).read_to_end(&mut sample)?;
        let mut format = text::format(self.options)?;
        if self.options.text("rd").is_none() && self.has_line_breaks_in_values(&sample, &format) {
            format.record_delimiter = "\r\n".into();
        }
        if let Some(misfit) =
            sniff(&sample, &format, &self.schema).filter(|misfit| !self.is_meant(misfit, &sample, &format))
        {
            return Err(Error::data(&misfit).with_fix(advice(&misfit)));
        }
        if self.options.is_on("h") {
            self.check_header_order(&sample, &format)?;
        }
        let decoder = Decoder::new(&format, Arc::clone(&self.schema))?.with_max_field_bytes(MAX_FIELD_BYTES);
        let whole: Box<dyn Read + Send> = Box::new(Cursor::new(sample).chain(rest));
        Ok((Arc::new(OpenFile { path: path.to_owned(), decoder }), Chunks::new(whole, &format)?))
    }

    /// Fields load by position, so a header that names the table's columns in another order means swapped values.
    fn check_header_order(&self, sample: &[u8], format: &TextFormat) -> Result<()> {
        let columns = self.schema.fields();
        let as_text: Fields = columns.iter().map(|column| Field::new(column.name(), DataType::Utf8, true)).collect();
        let format = TextFormat { header_lines: 0, allow_ragged_records: true, ..format.clone() };
        let Some((lines, _)) = decode_sample(sample, &format, Schema::new(as_text).into()) else { return Ok(()) };
        for (position, (names, column)) in (1..).zip(lines.columns().iter().zip(columns)) {
            let name = names.as_string::<i32>().iter().next().flatten().unwrap_or_default().trim();
            if columns.iter().any(|other| other != column && other.name().eq_ignore_ascii_case(name)) {
                return Err(Error::data(format!(
                    "field {position} is headed {name:?}, but would go into the column {}",
                    column.name()
                ))
                .with_fix("put the fields in the table's order, or write -h 1 to skip the header unread"));
            }
        }
        Ok(())
    }

    /// Whether only `\r\n` ends a record, and a lone `\n` is part of a value.
    fn has_line_breaks_in_values(&self, sample: &[u8], format: &TextFormat) -> bool {
        let Some(last) = sample.windows(2).rposition(|pair| pair == b"\r\n") else { return false };
        let is_clean =
            |format: &TextFormat| self.bad_records(&sample[..last + 2], format).is_some_and(|bad| bad.is_empty());
        !is_clean(format) && is_clean(&TextFormat { record_delimiter: "\r\n".into(), ..format.clone() })
    }

    fn bad_records(&self, sample: &[u8], format: &TextFormat) -> Option<Vec<BadRecord>> {
        decode_sample(sample, format, Arc::clone(&self.schema)).map(|(_, bad)| bad)
    }

    /// Whether the options say that the file is to be read as it is, although it looks otherwise.
    fn is_meant(&self, misfit: &Misfit, sample: &[u8], format: &TextFormat) -> bool {
        let (options, discards) = (self.options, self.options.is_on("dbr"));
        match misfit {
            Misfit::Header { lines } => {
                let is_bad = |bad: Vec<BadRecord>| bad.iter().any(|record| record.line == u64::from(*lines));
                options.is_off("h") || discards && self.bad_records(sample, format).is_some_and(is_bad)
            }
            Misfit::Quoted => options.is_off("cf"),
            Misfit::Charset => discards && options.text("c").is_some(),
            Misfit::Delimiter(_) => options.is_off("ss") && options.text("fd").is_some(),
            Misfit::RecordDelimiter(_) | Misfit::NotText(_) => false,
        }
    }
}

/// The sample may end inside a character.
fn decode_sample(sample: &[u8], format: &TextFormat, schema: SchemaRef) -> Option<(RecordBatch, Vec<BadRecord>)> {
    let chunk =
        (0..4).find_map(|cut| Chunks::new(&sample[..sample.len().checked_sub(cut)?], format).ok()?.next()?.ok())?;
    Decoder::new(format, schema).ok()?.decode_discarding(&chunk).ok()
}

fn advice(misfit: &Misfit) -> String {
    match misfit {
        Misfit::Delimiter(found) => format!("add -fd {}", quoted(found)),
        Misfit::RecordDelimiter(found) => format!("add -rd {}", quoted(found)),
        Misfit::Header { lines: 1 } => "add -h true to skip it, or -h false to load it as a row".into(),
        Misfit::Header { lines } => format!("add -h {lines} to skip these lines"),
        Misfit::Quoted => "add -cf true to read it as CSV, or -cf false to keep the quotes in the values".into(),
        Misfit::Charset => CHARSET_FIX.into(),
        Misfit::NotText(_) => "save it as CSV; compressed text needs its usual ending, such as .gz".into(),
    }
}
