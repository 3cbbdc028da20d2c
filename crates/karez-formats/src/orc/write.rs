//! Stripes, footers and compression.

use std::io::Write;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, SchemaRef};
use karez_core::{Compression, Context, Error, Result};
use orc_rust::proto::{self, CompressionKind};
use prost::Message;

use super::column::Column;
use crate::cast_exactly;

const MAGIC: &str = "ORC";
const STRIPE_BYTES: usize = 32 << 20;
const BLOCK_BYTES: usize = 256 << 10;
/// Tells readers that the faults of early writers are absent.
const WRITER_VERSION: u32 = 6;
/// Not one of the registered implementations.
const WRITER: u32 = u32::MAX;

pub struct OrcWriter<W> {
    sink: W,
    schema: SchemaRef,
    codec: CompressionKind,
    root: Column,
    footer: proto::Footer,
    offset: u64,
    stripe_rows: u64,
}

impl<W: Write> OrcWriter<W> {
    pub fn new(mut sink: W, schema: SchemaRef, compression: Compression) -> Result<Self> {
        let codec = match compression {
            Compression::None => CompressionKind::None,
            Compression::Gzip | Compression::Deflate => CompressionKind::Zlib,
            Compression::Snappy => CompressionKind::Snappy,
            Compression::Zstd => CompressionKind::Zstd,
            Compression::Bzip2 => {
                return Err(Error::invalid("ORC has no bzip2 codec").with_fix("use zstd, snappy or gzip"));
            }
        };
        let mut footer = proto::Footer::default();
        let root = Column::new(&DataType::Struct(schema.fields().clone()), &mut footer.types)?;
        sink.write_all(MAGIC.as_bytes())?;
        Ok(Self { sink, schema, codec, root, footer, offset: MAGIC.len() as u64, stripe_rows: 0 })
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        for ((column, values), field) in self.root.children.iter_mut().zip(batch.columns()).zip(self.schema.fields()) {
            let appended = cast_exactly(values, field.data_type()).and_then(|values| column.append(&values));
            appended.at(|| format!("column {}", field.name()))?;
        }
        self.stripe_rows += batch.num_rows() as u64;
        if self.buffered_bytes() >= STRIPE_BYTES { self.end_stripe() } else { Ok(()) }
    }

    pub fn buffered_bytes(&self) -> usize {
        self.root.bytes()
    }

    /// Returns the stored length.
    fn write_compressed(&mut self, bytes: &[u8]) -> Result<u64> {
        let start = self.offset;
        for block in bytes.chunks(BLOCK_BYTES) {
            let packed = match self.codec {
                CompressionKind::Snappy => {
                    Some(snap::raw::Encoder::new().compress_vec(block).map_err(Error::internal)?)
                }
                CompressionKind::Zstd => Some(zstd::bulk::compress(block, 1)?),
                CompressionKind::Zlib => {
                    let mut encoder = flate2::write::DeflateEncoder::new(Vec::new(), flate2::Compression::new(3));
                    encoder.write_all(block)?;
                    Some(encoder.finish()?)
                }
                _ => None,
            };
            let smaller = packed.as_deref().filter(|packed| packed.len() < block.len());
            let stored = smaller.unwrap_or(block);
            let header = (stored.len() << 1 | usize::from(smaller.is_none())).to_le_bytes();
            for part in [&header[..if packed.is_some() { 3 } else { 0 }], stored] {
                self.sink.write_all(part)?;
                self.offset += part.len() as u64;
            }
        }
        Ok(self.offset - start)
    }

    fn end_stripe(&mut self) -> Result<()> {
        let (offset, mut columns) = (self.offset, Vec::new());
        self.root.take_streams(&mut columns);
        let mut footer = proto::StripeFooter { writer_timezone: Some("UTC".into()), ..Default::default() };
        for (column, streams) in (0..).zip(columns) {
            let kind = Some(proto::column_encoding::Kind::Direct.into());
            footer.columns.push(proto::ColumnEncoding { kind, ..Default::default() });
            for (kind, bytes) in streams {
                let length = Some(self.write_compressed(&bytes)?);
                footer.streams.push(proto::Stream { kind: Some(kind.into()), column: Some(column), length });
            }
        }
        let stripe = proto::StripeInformation {
            offset: Some(offset),
            index_length: Some(0),
            data_length: Some(self.offset - offset),
            footer_length: Some(self.write_compressed(&footer.encode_to_vec())?),
            number_of_rows: Some(std::mem::take(&mut self.stripe_rows)),
            ..Default::default()
        };
        self.footer.stripes.push(stripe);
        Ok(())
    }

    pub fn finish(mut self) -> Result<W> {
        if self.stripe_rows > 0 {
            self.end_stripe()?;
        }
        let footer = proto::Footer {
            header_length: Some(MAGIC.len() as u64),
            content_length: Some(self.offset),
            number_of_rows: Some(self.footer.stripes.iter().map(proto::StripeInformation::number_of_rows).sum()),
            row_index_stride: Some(0),
            writer: Some(WRITER),
            calendar: Some(proto::CalendarKind::ProlepticGregorian.into()),
            ..std::mem::take(&mut self.footer)
        };
        let mut postscript = proto::PostScript {
            footer_length: Some(self.write_compressed(&footer.encode_to_vec())?),
            compression: Some(self.codec.into()),
            compression_block_size: Some(BLOCK_BYTES as u64),
            version: vec![0, 12],
            metadata_length: Some(0),
            writer_version: Some(WRITER_VERSION),
            magic: Some(MAGIC.into()),
            ..Default::default()
        }
        .encode_to_vec();
        postscript.push(postscript.len().try_into().map_err(Error::internal)?);
        self.sink.write_all(&postscript)?;
        Ok(self.sink)
    }
}
