//! Whole files, in any of the four formats.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use karez_core::{Context, Error, FileFormat, Layout, Result, TextFormat};
use rayon::iter::{IntoParallelIterator, ParallelIterator};

use crate::Batches;
use crate::avro::{self, AvroWriter};
use crate::codec::{Compressor, open_text};
use crate::orc::{self, OrcWriter};
use crate::parquet::{ParquetFile, ParquetWriter};
use crate::text::{Chunks, Decoder, Encoder, Misfit, UTF8_BOM, show_delimiter, sniff};

/// Text is encoded in slices of about this size, so that it is still in cache when it is written.
const TEXT_SLICE_BYTES: usize = 256 << 10;
const SAMPLE_BYTES: u64 = 1 << 16;

pub struct FileWriter<W: Write + Send>(Format<W>);

enum Format<W: Write + Send> {
    Text(Box<TextWriter<W>>),
    Parquet(Box<ParquetWriter<W>>),
    Avro(Box<AvroWriter<W>>),
    Orc(Box<OrcWriter<W>>),
}

struct TextWriter<W: Write> {
    encoder: Encoder,
    sink: Compressor<W>,
    buffer: Vec<u8>,
    is_at_start: bool,
}

impl<W: Write> TextWriter<W> {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let (mut done, mut rows) = (0, 256);
        while done < batch.num_rows() {
            let slice = batch.slice(done, rows.min(batch.num_rows() - done));
            self.buffer.clear();
            self.encoder.encode(&slice, &mut self.buffer)?;
            // Readers drop one byte order mark, so a first value that starts with one needs another.
            if std::mem::take(&mut self.is_at_start) && self.buffer.starts_with(UTF8_BOM) {
                self.sink.write(UTF8_BOM)?;
            }
            self.sink.write(&self.buffer)?;
            done += slice.num_rows();
            rows = 1 + slice.num_rows() * TEXT_SLICE_BYTES / self.buffer.len().max(1);
        }
        Ok(())
    }
}

impl<W: Write + Send> FileWriter<W> {
    pub fn create(format: &FileFormat, schema: SchemaRef, sink: W) -> Result<Self> {
        Ok(Self(match &format.layout {
            Layout::Parquet => Format::Parquet(Box::new(ParquetWriter::new(sink, schema, format.compression)?)),
            Layout::Avro => Format::Avro(Box::new(AvroWriter::new(sink, &schema, format.compression)?)),
            Layout::Orc => Format::Orc(Box::new(OrcWriter::new(sink, schema, format.compression)?)),
            Layout::Text(text) => {
                let (encoder, mut sink) = (Encoder::new(text)?, Compressor::new(sink, format.compression)?);
                // Readers skip these, so rows must not stand there.
                let mut buffer = Vec::new();
                (0..text.header_lines).try_for_each(|_| encoder.header(&schema, &mut buffer))?;
                sink.write(&buffer)?;
                Format::Text(Box::new(TextWriter { encoder, sink, is_at_start: buffer.is_empty(), buffer }))
            }
        }))
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        match &mut self.0 {
            _ if batch.num_rows() == 0 => Ok(()),
            Format::Text(writer) => writer.write(batch),
            Format::Parquet(writer) => writer.write(batch),
            Format::Avro(writer) => writer.write(batch),
            Format::Orc(writer) => writer.write(batch),
        }
    }

    pub fn finish(self) -> Result<W> {
        match self.0 {
            Format::Text(writer) => Ok(writer.sink.finish()?),
            Format::Parquet(writer) => Ok(writer.finish()?.0),
            Format::Avro(writer) => writer.finish(),
            Format::Orc(writer) => writer.finish(),
        }
    }
}

/// The layout that a file's first and last bytes announce. Text announces nothing.
pub fn detect_layout(path: &Path) -> Result<Option<Layout>> {
    let file = File::open(path)?;
    let Some(tail_start) = file.metadata()?.len().checked_sub(4) else { return Ok(None) };
    let (mut head, mut tail) = ([0; 4], [0; 4]);
    file.read_exact_at(&mut head, 0)?;
    file.read_exact_at(&mut tail, tail_start)?;
    Ok(match (&head, &tail) {
        (b"PAR1", b"PAR1") => Some(Layout::Parquet),
        (b"Obj\x01", _) => Some(Layout::Avro),
        ([b'O', b'R', b'C', _], [b'O', b'R', b'C', _]) => Some(Layout::Orc),
        _ => None,
    })
}

/// The columns that a file declares.
pub fn file_schema(path: &Path, layout: &Layout) -> Result<SchemaRef> {
    let read = || match layout {
        Layout::Parquet => Ok(Arc::clone(ParquetFile::open(File::open(path)?)?.schema())),
        Layout::Avro => Ok(avro::open(File::open(path)?)?.schema()),
        Layout::Orc => Ok(orc::open(File::open(path)?)?.schema()),
        Layout::Text(_) => Err(Error::invalid("a text file declares no columns")),
    };
    read().at(|| path.display())
}

/// Text is matched to `schema` by position and the other formats by name, with NULL for a column that is missing.
pub fn read_file(path: &Path, format: &FileFormat, schema: &SchemaRef) -> Result<Batches> {
    read_columns(path, format, schema, &(0..schema.fields().len()).collect::<Vec<_>>())
}

pub fn read_columns(path: &Path, format: &FileFormat, schema: &SchemaRef, columns: &[usize]) -> Result<Batches> {
    let wanted = Arc::new(schema.project(columns)?);
    let open = || -> Result<Batches> {
        match &format.layout {
            Layout::Text(text) => read_text(path, text, schema, columns),
            // Hadoop's jobs leave empty files behind.
            _ if path.metadata()?.len() == 0 => Ok(Box::new(std::iter::empty())),
            Layout::Parquet => Ok(Box::new(ParquetFile::open(File::open(path)?)?.read(&wanted, None)?)),
            Layout::Avro => avro::read(File::open(path)?, wanted),
            Layout::Orc => orc::read(File::open(path)?, schema, wanted),
        }
    };
    let place = path.display().to_string();
    Ok(Box::new(open().at(|| &place)?.map(move |batch| batch.at(|| &place))))
}

fn read_text(path: &Path, format: &TextFormat, schema: &SchemaRef, columns: &[usize]) -> Result<Batches> {
    if let Some(layout) = detect_layout(path)? {
        return Err(Error::data(format!("this is a file of {}, not text", layout.name())).with_fix("name its format"));
    }
    let (mut input, mut sample) = (open_text(path)?, Vec::new());
    input.by_ref().take(SAMPLE_BYTES).read_to_end(&mut sample)?;
    match sniff(&sample, format, schema) {
        Some(misfit @ Misfit::Delimiter(_)) => {
            let expected = show_delimiter(&format.field_delimiter);
            return Err(
                Error::data(format!("{misfit}, but {expected} is expected")).with_fix("name the file's delimiter")
            );
        }
        Some(misfit @ Misfit::NotText(_)) => return Err(Error::data(misfit)),
        _ => {}
    }
    let decoder = Decoder::new(format, Arc::clone(schema))?.with_projection(columns)?;
    let mut chunks = Chunks::new(std::io::Cursor::new(sample).chain(input), format)?;
    let rounds = std::iter::from_fn(move || {
        let round: Vec<_> = chunks.by_ref().take(2 * rayon::current_num_threads().min(8)).collect();
        (!round.is_empty()).then(|| round.into_par_iter().map(|chunk| decoder.decode(&chunk?)).collect::<Vec<_>>())
    });
    Ok(Box::new(rounds.flatten()))
}
