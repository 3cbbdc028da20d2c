//! Avro container files.

use std::fs::File;
use std::io::{BufReader, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow_avro::compression::CompressionCodec;
use arrow_avro::reader::{Reader, ReaderBuilder};
use arrow_avro::writer::format::AvroOcfFormat;
use arrow_avro::writer::{Writer, WriterBuilder};
use karez_core::{Compression, Error, Result};

use crate::{BATCH_ROWS, Batches, cast_exactly, conform, relabel};

/// Avro's names are ASCII identifiers. Other characters are spelled as in Iceberg: a space is `_x20`.
pub fn avro_name(name: &str) -> String {
    let spell = |(index, character): (usize, char)| match character {
        '0'..='9' if index == 0 => format!("_{character}"),
        '0'..='9' | 'a'..='z' | 'A'..='Z' | '_' => character.to_string(),
        _ => format!("_x{:X}", u32::from(character)),
    };
    name.chars().enumerate().map(spell).collect()
}

fn failure(error: arrow_avro::errors::AvroError) -> Error {
    arrow::error::ArrowError::from(error).into()
}

pub struct AvroWriter<W: Write> {
    writer: Writer<W, AvroOcfFormat>,
    stored: SchemaRef,
}

impl<W: Write> AvroWriter<W> {
    pub fn new(sink: W, schema: &Schema, compression: Compression) -> Result<Self> {
        let codec = match compression {
            Compression::None => None,
            Compression::Gzip | Compression::Deflate => Some(CompressionCodec::Deflate),
            Compression::Snappy => Some(CompressionCodec::Snappy),
            Compression::Zstd => Some(CompressionCodec::ZStandard),
            Compression::Bzip2 => {
                return Err(Error::invalid("Avro can't be written with bzip2").with_fix("use deflate, snappy or zstd"));
            }
        };
        let stored = schema.fields().iter().map(|field| {
            let is_small = matches!(field.data_type(), DataType::Int8 | DataType::Int16);
            Field::new(
                avro_name(field.name()),
                if is_small { DataType::Int32 } else { field.data_type().clone() },
                true,
            )
        });
        let stored = Schema::new(stored.collect::<Vec<_>>());
        let writer = WriterBuilder::new(stored.clone()).with_compression(codec).build(sink).map_err(failure)?;
        Ok(Self { writer, stored: Arc::new(stored) })
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let columns = batch.columns().iter().zip(self.stored.fields());
        let columns = columns.map(|(column, field)| cast_exactly(column, field.data_type())).collect::<Result<_>>()?;
        self.writer.write(&RecordBatch::try_new(Arc::clone(&self.stored), columns)?).map_err(failure)
    }

    pub fn finish(mut self) -> Result<W> {
        self.writer.finish().map_err(failure)?;
        Ok(self.writer.into_inner())
    }
}

pub fn open(file: File) -> Result<Reader<BufReader<File>>> {
    let mut tail = [0; 16];
    file.read_exact_at(&mut tail, file.metadata()?.len().saturating_sub(16))?;
    let reader = ReaderBuilder::new().with_batch_size(BATCH_ROWS).build(BufReader::with_capacity(1 << 18, file))?;
    // The reader takes the end of the file inside a block for the end of the data.
    if reader.avro_header().sync() != tail {
        return Err(Error::data("the Avro file is cut short"));
    }
    Ok(reader)
}

pub fn read(file: File, schema: SchemaRef) -> Result<Batches> {
    let reader = open(file)?;
    let stored = reader.schema();
    let meaning = |name: &String| {
        let wanted = schema.fields().iter().find(|field| avro_name(field.name()).eq_ignore_ascii_case(name));
        wanted.filter(|wanted| stored.index_of(wanted.name()).is_err()).map_or(name, |wanted| wanted.name()).clone()
    };
    let names: Vec<String> = stored.fields().iter().map(|field| meaning(field.name())).collect();
    Ok(Box::new(reader.map(move |batch| conform(&relabel(&batch?, &names)?, &schema))))
}
