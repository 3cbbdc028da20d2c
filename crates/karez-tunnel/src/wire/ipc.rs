//! The Arrow encoding: IPC batch messages with no schema before them.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_buffer::{Buffer, MutableBuffer};
use arrow_ipc::writer::{IpcWriteOptions, StreamEncoder};
use arrow_ipc::{FieldNode, MetadataVersion};
use arrow_schema::{DataType, SchemaRef};
use karez_core::{Error, Result};

use super::convert::{from_wire, to_wire};
use super::frames::{FrameReader, FrameWriter};
use super::{ArrowTypes, BodyFormat, ColumnType, MAX_BATCH_BYTES, MAX_FIELD_BYTES, malformed};

const CONTINUATION: u32 = u32::MAX;
const MAX_HEADER_BYTES: usize = 16 << 20;
/// Memory is reserved on the sender's word only up to here.
const TRUSTED_BYTES: usize = 16 << 20;

pub struct Encoder<W> {
    frames: FrameWriter<W>,
    messages: StreamEncoder,
    format: BodyFormat,
    types: ArrowTypes,
}

impl<W: Write> Encoder<W> {
    pub fn new(body: W, format: &BodyFormat, types: ArrowTypes) -> Result<Self> {
        let schema = types.schema(&format.schema);
        let options = IpcWriteOptions::try_new(16, false, MetadataVersion::V5)?;
        let mut messages = StreamEncoder::try_new_with_options(&schema, options)?;
        // The library puts the schema before the first batch; this spends it.
        messages.encode(&RecordBatch::new_empty(schema))?;
        Ok(Self { frames: FrameWriter::new(body)?, messages, format: format.clone(), types })
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.format.schema.check(batch)?;
        // The Java SDK takes an empty batch for the end.
        if batch.num_rows() == 0 {
            return Ok(());
        }
        let batch = to_wire(batch, &self.format.schema, self.types, &self.format.zone)?;
        self.messages.encode(&batch)?.iter().try_for_each(|part| self.frames.write(part))
    }

    pub fn finish(self) -> Result<W> {
        self.frames.finish()
    }
}

pub struct Decoder<R> {
    frames: FrameReader<R>,
    sent_schema: SchemaRef,
    format: BodyFormat,
}

impl<R: Read> Decoder<R> {
    pub fn new(body: R, format: &BodyFormat, types: ArrowTypes) -> Self {
        let as_bytes =
            |kind: &ColumnType| if kind.arrow_type() == DataType::Utf8 { ColumnType::Binary } else { kind.clone() };
        let sent_schema = types.schema(&format.schema.map_types(&as_bytes));
        Self { frames: FrameReader::new(body), sent_schema, format: format.clone() }
    }

    pub fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        if self.frames.at_end()? {
            return Ok(None);
        }
        let header_bytes = match self.word()? {
            CONTINUATION => self.word()?,
            length => length,
        };
        if header_bytes == 0 {
            return if self.frames.at_end()? { Ok(None) } else { Err(malformed("data follows its end mark")) };
        }
        let header = self.bytes(header_bytes.into(), MAX_HEADER_BYTES)?;
        let message = arrow_ipc::root_as_message(&header).map_err(|_| malformed("a message can't be read"))?;
        let layout = message.header_as_record_batch().ok_or_else(|| malformed("a message is not a batch"))?;
        let body = self.bytes(message.bodyLength(), MAX_BATCH_BYTES)?;
        check_layout(layout, &body, &self.sent_schema)
            .ok_or_else(|| malformed("a batch doesn't have the table's columns, or is too large"))?;
        let schema = Arc::clone(&self.sent_schema);
        let batch =
            arrow_ipc::reader::read_record_batch(&body, layout, schema, &HashMap::new(), None, &message.version());
        let batch = batch.map_err(malformed)?;
        check_field_sizes(&batch)?;
        from_wire(&batch, &self.format.schema, &self.format.zone).map(Some)
    }

    fn word(&mut self) -> Result<u32> {
        Ok(self.bytes(4, 4)?.iter().rev().fold(0, |word, byte| word << 8 | u32::from(*byte)))
    }

    fn bytes(&mut self, count: i64, limit: usize) -> Result<Buffer> {
        let count = usize::try_from(count).ok().filter(|count| *count <= limit).ok_or_else(|| {
            Error::data(format!("a message of {count} bytes is beyond the limit of {limit}"))
                .with_fix("send smaller batches")
        })?;
        let mut bytes = MutableBuffer::with_capacity(count.min(TRUSTED_BYTES));
        let whole = self.frames.take(count, |part| bytes.extend_from_slice(part))?;
        if whole { Ok(bytes.into()) } else { Err(malformed("it ends inside a batch")) }
    }
}

fn check_field_sizes(batch: &RecordBatch) -> Result<()> {
    for (column, field) in batch.columns().iter().zip(batch.schema_ref().fields()) {
        let large = column.as_binary_opt::<i32>().filter(|bytes| bytes.values().len() > MAX_FIELD_BYTES);
        if let Some(length) = large.and_then(|bytes| bytes.offsets().lengths().max()) {
            super::check_field_size(length).map_err(|error| error.at(format!("column {}", field.name())))?;
        }
    }
    Ok(())
}

/// Arrow's reader panics or allocates without bound on some false sizes, so they are checked first.
fn check_layout(layout: arrow_ipc::RecordBatch, body: &[u8], schema: &SchemaRef) -> Option<()> {
    let size_of = |buffer: &arrow_ipc::Buffer| {
        let bytes =
            body.get(usize::try_from(buffer.offset()).ok()?..)?.get(..usize::try_from(buffer.length()).ok()?)?;
        if layout.compression().is_none() || bytes.is_empty() {
            return Some(bytes.len());
        }
        let (size, rest) = bytes.split_first_chunk()?;
        match i64::from_le_bytes(*size) {
            -1 => Some(rest.len()),
            size => usize::try_from(size).ok().filter(|size| *size <= MAX_BATCH_BYTES),
        }
    };
    let sizes: Vec<usize> = layout.buffers()?.iter().map(size_of).collect::<Option<_>>()?;
    (sizes.iter().sum::<usize>() <= MAX_BATCH_BYTES && layout.variadicBufferCounts().is_none_or(|c| c.is_empty()))
        .then_some(())?;
    let (mut nodes, mut sizes) = (layout.nodes()?.iter(), sizes.into_iter());
    schema.fields().iter().try_for_each(|field| check_array(field.data_type(), &mut nodes, &mut sizes))?;
    (nodes.next().is_none() && sizes.next().is_none()).then_some(())
}

fn check_array<'a>(
    data_type: &DataType,
    nodes: &mut impl Iterator<Item = &'a FieldNode>,
    sizes: &mut impl Iterator<Item = usize>,
) -> Option<()> {
    let node = nodes.next()?;
    let length = usize::try_from(node.length()).ok().filter(|length| *length <= MAX_FIELD_BYTES * 8)?;
    let nulls = usize::try_from(node.null_count()).ok()?;
    let mut buffer =
        |bytes: usize, unit: usize| (sizes.next().filter(|size| *size >= bytes && size % unit == 0)).map(drop);
    let offsets = if length == 0 { 0 } else { 4 * (length + 1) };
    buffer(if nulls == 0 { 0 } else { length.div_ceil(8) }, 1)?;
    match data_type {
        DataType::Boolean => buffer(length.div_ceil(8), 1),
        DataType::Binary => buffer(offsets, 4).and_then(|()| buffer(0, 1)),
        DataType::List(item) | DataType::Map(item, _) => {
            buffer(offsets, 4)?;
            check_array(item.data_type(), nodes, sizes)
        }
        DataType::Struct(fields) => fields.iter().try_for_each(|field| check_array(field.data_type(), nodes, sizes)),
        fixed => buffer(length * fixed.primitive_width()?, 1),
    }
}
