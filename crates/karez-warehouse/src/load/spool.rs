//! Batches that wait on disk for the commit, as Arrow IPC messages that can be read in any order.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::buffer::MutableBuffer;
use arrow::datatypes::SchemaRef;
use arrow::ipc::reader::FileDecoder;
use arrow::ipc::writer::{DictionaryTracker, IpcDataGenerator, IpcWriteContext, IpcWriteOptions, write_message};
use arrow::ipc::{Block, MetadataVersion};
use karez_core::{Context, Error, Result};
use serde::{Deserialize, Serialize};

use crate::staging::Staging;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Segment {
    offset: u64,
    header_bytes: usize,
    pub bytes: usize,
    pub rows: usize,
}

#[derive(Default)]
pub struct Spool {
    file: Option<(String, BufWriter<File>)>,
    length: u64,
    context: IpcWriteContext,
}

impl Spool {
    pub fn push(&mut self, staging: &Staging, batch: &RecordBatch) -> Result<Segment> {
        let (_, file) = match &mut self.file {
            Some(file) => file,
            none => {
                let name = staging.new_name()?;
                let file = File::create_new(staging.path(&name))?;
                none.insert((name, BufWriter::with_capacity(256 << 10, file)))
            }
        };
        let options = IpcWriteOptions::default();
        let (_, message) = IpcDataGenerator::default().encode(
            batch,
            &mut DictionaryTracker::new(false),
            &options,
            &mut self.context,
        )?;
        let (header_bytes, body_bytes) = write_message(file, message, &options)?;
        let segment =
            Segment { offset: self.length, header_bytes, bytes: header_bytes + body_bytes, rows: batch.num_rows() };
        self.length += segment.bytes as u64;
        Ok(segment)
    }

    /// The file's name in the staging folder, if anything was pushed.
    pub fn finish(self) -> Result<Option<String>> {
        self.file.map(|(name, mut file)| Ok(file.flush().map(|()| name)?)).transpose()
    }
}

impl Segment {
    pub fn read(self, spool: &Path, schema: &SchemaRef, columns: Option<&[usize]>) -> Result<RecordBatch> {
        let mut bytes = MutableBuffer::from_len_zeroed(self.bytes);
        File::open(spool).and_then(|file| file.read_exact_at(&mut bytes, self.offset)).at(|| spool.display())?;
        let mut decoder = FileDecoder::new(Arc::clone(schema), MetadataVersion::V5);
        if let Some(columns) = columns {
            decoder = decoder.with_projection(columns.to_vec());
        }
        let header = i32::try_from(self.header_bytes).map_err(Error::internal)?;
        let body = i64::try_from(self.bytes - self.header_bytes).map_err(Error::internal)?;
        let batch = decoder.read_record_batch(&Block::new(0, header, body), &bytes.into())?;
        batch.ok_or_else(|| Error::storage(format!("{} is damaged", spool.display())))
    }
}
