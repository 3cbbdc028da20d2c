//! What travels between a Tunnel client and the service.
//!
//! Both encodings read and write Arrow batches in the types of [`ColumnType::arrow_type`], and refuse a value that
//! they would have to change.

pub(crate) mod builder;
mod codec;
mod convert;
pub(crate) mod decimal;
mod frames;
mod ipc;
mod messages;
mod record_decoder;
mod record_encoder;
mod schema;
mod signature;
mod time;
mod types;

use std::io::{Read, Write};

use arrow_array::RecordBatch;
pub use codec::{Codec, Compressor};
pub use convert::{ArrowTypes, to_wire};
use crc_fast::{CrcAlgorithm, Digest, crc32_iscsi as crc32c};
use jiff::tz::TimeZone;
use karez_core::{Error, Result};
pub use messages::*;
pub use schema::{Column, Schema};
pub use signature::{Authorization, Credentials, SignedParts, http_date, parse_http_date};
pub(crate) use time::{civil_of, micros_of, micros_of_civil};
pub use time::{parse_zone, shift_wall_clocks};
pub use types::ColumnType;

pub const MAX_FIELD_BYTES: usize = 64 << 20;
pub const MAX_RECORD_BYTES: usize = 200 << 20;
/// The largest Arrow batch on the wire.
pub const MAX_BATCH_BYTES: usize = 1 << 30;
pub const MAX_NESTING: usize = 20;
pub const MAX_BLOCK_ID: u32 = 19_999;

/// Field numbers that end a record and a body.
const END_OF_RECORD: u64 = 33_553_408;
const RECORD_COUNT: u64 = 33_554_430;
const BODY_CHECKSUM: u64 = 33_554_431;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Records,
    Arrow(ArrowTypes),
}

/// All that is needed to read or write a body.
#[derive(Clone, Debug)]
pub struct BodyFormat {
    pub schema: Schema,
    /// The project's zone, in which a DATETIME's instant is read off the wall clock.
    pub zone: TimeZone,
    pub encoding: Encoding,
    pub codec: Option<Codec>,
}

/// Batches that end in an error unless the body had its proper ending.
pub type Batches<'a> = Box<dyn Iterator<Item = Result<RecordBatch>> + Send + 'a>;

impl BodyFormat {
    pub fn read<'a>(&self, body: impl Read + Send + 'a) -> Result<Batches<'a>> {
        let body = codec::decompress(self.codec, body)?;
        Ok(match self.encoding {
            Encoding::Records => {
                let mut decoder = record_decoder::Decoder::new(body, self);
                until_end(move || decoder.next_batch())
            }
            Encoding::Arrow(types) => {
                let mut decoder = ipc::Decoder::new(body, self, types);
                until_end(move || decoder.next_batch())
            }
        })
    }

    pub fn write<W: Write>(&self, body: W) -> Result<BodyWriter<W>> {
        let body = Compressor::new(self.codec, body)?;
        Ok(BodyWriter(match self.encoding {
            Encoding::Records => Encoder::Records(Box::new(record_encoder::Encoder::new(body, self))),
            Encoding::Arrow(types) => Encoder::Arrow(Box::new(ipc::Encoder::new(body, self, types)?)),
        }))
    }
}

fn until_end<'a>(mut next: impl FnMut() -> Result<Option<RecordBatch>> + Send + 'a) -> Batches<'a> {
    let mut ended = false;
    Box::new(std::iter::from_fn(move || {
        let item = if ended { None } else { next().transpose() };
        ended = !matches!(item, Some(Ok(_)));
        item
    }))
}

/// A body that is dropped unfinished has no ending, so no reader accepts it.
pub struct BodyWriter<W: Write>(Encoder<W>);

enum Encoder<W: Write> {
    Records(Box<record_encoder::Encoder<Compressor<W>>>),
    Arrow(Box<ipc::Encoder<Compressor<W>>>),
}

impl<W: Write> BodyWriter<W> {
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        match &mut self.0 {
            Encoder::Records(encoder) => encoder.write(batch),
            Encoder::Arrow(encoder) => encoder.write(batch),
        }
    }

    pub fn finish(self) -> Result<W> {
        match self.0 {
            Encoder::Records(encoder) => encoder.finish()?.finish(),
            Encoder::Arrow(encoder) => encoder.finish()?.finish(),
        }
    }
}

/// A CRC32C over bytes that come in parts.
struct Checksum(Digest);

impl Checksum {
    fn new() -> Self {
        Self(Digest::new(CrcAlgorithm::Crc32Iscsi))
    }

    fn add(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    /// The sum so far, after which it starts again.
    fn take(&mut self) -> u32 {
        u32::try_from(self.0.finalize_reset()).unwrap_or_default()
    }
}

fn malformed(problem: impl std::fmt::Display) -> Error {
    Error::data(format!("the data stream is damaged: {problem}")).with_fix("send the block again")
}

/// A decompressor reports damage as an I/O error; the transport's own errors pass through it unchanged.
fn read_error(error: std::io::Error) -> Error {
    error.downcast::<Error>().unwrap_or_else(malformed)
}

fn check_field_size(size: usize) -> Result<()> {
    match size {
        ..=MAX_FIELD_BYTES => Ok(()),
        _ => Err(Error::data(format!("a value of size {size} is beyond the limit of {MAX_FIELD_BYTES}"))),
    }
}
