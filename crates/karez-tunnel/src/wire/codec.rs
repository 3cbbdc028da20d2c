//! Compression of a whole body.

use std::io::{self, Read, Write};

use karez_core::{Error, Result};
use lz4_flex::frame as lz4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    Deflate,
    Zstd,
    Snappy,
    Lz4,
    /// The same as `Lz4`, under the name that clients use with Arrow.
    ArrowLz4,
}

impl Codec {
    pub const ALL: [Self; 5] = [Self::Deflate, Self::Zstd, Self::Snappy, Self::Lz4, Self::ArrowLz4];

    /// The name in `Content-Encoding` and `Accept-Encoding`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Deflate => "deflate",
            Self::Zstd => "zstd",
            Self::Snappy => "x-snappy-framed",
            Self::Lz4 => "x-lz4-frame",
            Self::ArrowLz4 => "x-odps-lz4-frame",
        }
    }

    /// The codec that a `Content-Encoding` header names.
    pub fn of_header(header: Option<&str>) -> Result<Option<Self>> {
        let Some(name) = header.filter(|name| !matches!(*name, "" | "identity")) else { return Ok(None) };
        Self::ALL.into_iter().find(|codec| codec.name().eq_ignore_ascii_case(name)).map(Some).ok_or_else(|| {
            Error::invalid(format!("the compression {name:?} is not supported"))
                .with_fix(format!("use one of {}", Self::ALL.map(Self::name).join(", ")))
        })
    }
}

pub(super) fn decompress<'a>(codec: Option<Codec>, body: impl Read + Send + 'a) -> Result<Box<dyn Read + Send + 'a>> {
    Ok(match codec {
        None => Box::new(body),
        Some(Codec::Deflate) => Box::new(flate2::read::ZlibDecoder::new(body)),
        Some(Codec::Zstd) => Box::new(zstd::Decoder::new(body)?),
        Some(Codec::Snappy) => Box::new(snap::read::FrameDecoder::new(body)),
        Some(Codec::Lz4 | Codec::ArrowLz4) => Box::new(lz4::FrameDecoder::new(body)),
    })
}

pub enum Compressor<W: Write> {
    None(W),
    Deflate(flate2::write::ZlibEncoder<W>),
    Zstd(zstd::Encoder<'static, W>),
    Snappy(Box<snap::write::FrameEncoder<W>>),
    Lz4(Box<lz4::FrameEncoder<W>>),
}

impl<W: Write> Compressor<W> {
    pub fn new(codec: Option<Codec>, body: W) -> Result<Self> {
        Ok(match codec {
            None => Self::None(body),
            Some(Codec::Deflate) => Self::Deflate(flate2::write::ZlibEncoder::new(body, flate2::Compression::fast())),
            Some(Codec::Zstd) => Self::Zstd(zstd::Encoder::new(body, 1)?),
            Some(Codec::Snappy) => Self::Snappy(Box::new(snap::write::FrameEncoder::new(body))),
            Some(Codec::Lz4 | Codec::ArrowLz4) => Self::Lz4(Box::new(lz4::FrameEncoder::new(body))),
        })
    }

    pub fn finish(self) -> Result<W> {
        Ok(match self {
            Self::None(body) => body,
            Self::Deflate(encoder) => encoder.finish()?,
            Self::Zstd(encoder) => encoder.finish()?,
            Self::Snappy(encoder) => encoder.into_inner().map_err(|error| error.into_error())?,
            Self::Lz4(encoder) => encoder.finish().map_err(io::Error::from)?,
        })
    }

    fn inner(&mut self) -> &mut dyn Write {
        match self {
            Self::None(body) => body,
            Self::Deflate(encoder) => encoder,
            Self::Zstd(encoder) => encoder,
            Self::Snappy(encoder) => encoder,
            Self::Lz4(encoder) => encoder,
        }
    }
}

impl<W: Write> Write for Compressor<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.inner().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner().flush()
    }
}
