//! Writers of one block, which is sent while it is written.

use std::io::{self, Cursor, Read, Write};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::JoinHandle;

use arrow_array::RecordBatch;
use karez_core::{Error, Result};
use ureq::SendBody;
use ureq::http::Method;

use super::client::Resource;
use super::record::{Record, to_batch};
use crate::wire::{BodyFormat, BodyWriter, Schema};

const PIECE_BYTES: usize = 256 << 10;
const PIECES_IN_FLIGHT: usize = 8;
const RECORDS_IN_BATCH: usize = 256;

/// The writing end of a request's body. An empty piece ends the body.
struct Outlet {
    piece: Vec<u8>,
    pieces: SyncSender<Vec<u8>>,
    request: Option<JoinHandle<Result<()>>>,
}

impl Outlet {
    fn send(&mut self) -> Result<()> {
        let piece = std::mem::replace(&mut self.piece, Vec::with_capacity(PIECE_BYTES));
        self.pieces.send(piece).or_else(|_| self.answer().and(Err(Error::connection("the server stopped reading"))))
    }

    fn answer(&mut self) -> Result<()> {
        let request = self.request.take().ok_or_else(|| Error::invalid("the block has already failed"))?;
        request.join().map_err(|_| Error::internal("the sending thread failed"))?
    }
}

impl Write for Outlet {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.piece.len() + bytes.len() > PIECE_BYTES {
            self.flush()?;
        }
        self.piece.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        if self.piece.is_empty() { Ok(()) } else { self.send().map_err(io::Error::other) }
    }
}

struct Inlet {
    piece: Cursor<Vec<u8>>,
    /// None after the end.
    pieces: Option<Receiver<Vec<u8>>>,
}

impl Read for Inlet {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let Some(pieces) = &self.pieces
            && self.piece.position() == self.piece.get_ref().len() as u64
        {
            self.piece = Cursor::new(pieces.recv().map_err(|_| io::Error::other("the writer was dropped"))?);
            self.pieces.take_if(|_| self.piece.get_ref().is_empty());
        }
        self.piece.read(buffer)
    }
}

/// The block counts once [`Self::close`] has succeeded; dropping the writer abandons it.
pub struct ArrowWriter(BodyWriter<Outlet>);

impl ArrowWriter {
    pub(super) fn open(block: Resource, format: &BodyFormat) -> Result<Self> {
        let (pieces, received) = sync_channel(PIECES_IN_FLIGHT);
        let request = std::thread::Builder::new().spawn(move || {
            let inlet = Inlet { piece: Cursor::default(), pieces: Some(received) };
            block.send(&Method::PUT, SendBody::from_owned_reader(inlet)).map(drop)
        })?;
        format.write(Outlet { piece: Vec::new(), pieces, request: Some(request) }).map(Self)
    }

    /// The batch has the types of [`Schema::arrow`].
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.0.write(batch)
    }

    pub fn close(self) -> Result<()> {
        let mut outlet = self.0.finish()?;
        outlet.flush()?;
        outlet.send()?;
        outlet.answer()
    }
}

/// As [`ArrowWriter`], a record at a time. A bad value may be reported by a later call, and fails the block.
pub struct RecordWriter {
    /// An error once a write has failed, as records were then lost.
    writer: Result<ArrowWriter>,
    schema: Schema,
    pending: Vec<Record>,
}

impl RecordWriter {
    pub(super) fn new(writer: ArrowWriter, schema: Schema) -> Self {
        Self { writer: Ok(writer), schema, pending: Vec::new() }
    }

    pub fn write(&mut self, record: Record) -> Result<()> {
        self.pending.push(record);
        if self.pending.len() < RECORDS_IN_BATCH { Ok(()) } else { self.flush() }
    }

    fn flush(&mut self) -> Result<()> {
        let records = std::mem::take(&mut self.pending);
        let writer = self.writer.as_mut().map_err(|error| error.clone())?;
        let outcome = to_batch(&records, &self.schema).and_then(|batch| writer.write(&batch));
        outcome.inspect_err(|error| self.writer = Err(error.clone()))
    }

    pub fn close(mut self) -> Result<()> {
        self.flush()?;
        self.writer?.close()
    }
}
