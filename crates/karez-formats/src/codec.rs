//! Whole-file compression of text, in the forms that Hadoop's codecs write.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;

use karez_core::{Compression, Result};

/// Hadoop's reader takes blocks of at most 256 KiB, compressed or not.
const SNAPPY_BLOCK_BYTES: usize = 128 << 10;
const LARGEST_SNAPPY_BLOCK_BYTES: usize = 256 << 20;

pub enum Compressor<W: Write> {
    None(W),
    Gzip(flate2::write::GzEncoder<W>),
    Deflate(flate2::write::ZlibEncoder<W>),
    Bzip2(bzip2::write::BzEncoder<W>),
    Snappy(W, Box<snap::raw::Encoder>),
    Zstd(zstd::Encoder<'static, W>),
}

impl<W: Write> Compressor<W> {
    pub fn new(sink: W, compression: Compression) -> io::Result<Self> {
        let level = flate2::Compression::new(3);
        Ok(match compression {
            Compression::None => Self::None(sink),
            Compression::Gzip => Self::Gzip(flate2::write::GzEncoder::new(sink, level)),
            Compression::Deflate => Self::Deflate(flate2::write::ZlibEncoder::new(sink, level)),
            Compression::Bzip2 => Self::Bzip2(bzip2::write::BzEncoder::new(sink, bzip2::Compression::default())),
            Compression::Snappy => Self::Snappy(sink, Box::new(snap::raw::Encoder::new())),
            Compression::Zstd => {
                let mut encoder = zstd::Encoder::new(sink, 1)?;
                encoder.include_checksum(true)?;
                Self::Zstd(encoder)
            }
        })
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::None(sink) => sink.write_all(bytes),
            Self::Gzip(encoder) => encoder.write_all(bytes),
            Self::Deflate(encoder) => encoder.write_all(bytes),
            Self::Bzip2(encoder) => encoder.write_all(bytes),
            Self::Zstd(encoder) => encoder.write_all(bytes),
            Self::Snappy(sink, encoder) => bytes.chunks(SNAPPY_BLOCK_BYTES).try_for_each(|block| {
                let packed = encoder.compress_vec(block)?;
                sink.write_all([block.len(), packed.len()].map(|length| (length as u32).to_be_bytes()).as_flattened())?;
                sink.write_all(&packed)
            }),
        }
    }

    pub fn finish(self) -> io::Result<W> {
        match self {
            Self::None(sink) | Self::Snappy(sink, _) => Ok(sink),
            Self::Gzip(encoder) => encoder.finish(),
            Self::Deflate(encoder) => encoder.finish(),
            Self::Bzip2(encoder) => encoder.finish(),
            Self::Zstd(encoder) => encoder.finish(),
        }
    }
}

/// Hadoop's framing: a block's length, then the length and bytes of each compressed piece of it.
struct SnappyBlocks {
    input: BufReader<File>,
    piece: io::Cursor<Vec<u8>>,
    left_in_block: usize,
}

impl SnappyBlocks {
    fn corrupt() -> io::Error {
        io::Error::new(io::ErrorKind::InvalidData, "this is not Hadoop's snappy block format")
    }

    fn length(&mut self) -> io::Result<usize> {
        let mut bytes = [0; 4];
        self.input.read_exact(&mut bytes)?;
        Some(u32::from_be_bytes(bytes) as usize)
            .filter(|length| *length <= LARGEST_SNAPPY_BLOCK_BYTES)
            .ok_or_else(Self::corrupt)
    }
}

impl Read for SnappyBlocks {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.piece.fill_buf()?.is_empty() {
            if self.left_in_block > 0 {
                let mut packed = vec![0; self.length()?];
                self.input.read_exact(&mut packed)?;
                let length = snap::raw::decompress_len(&packed)?;
                self.left_in_block = self.left_in_block.checked_sub(length).ok_or_else(Self::corrupt)?;
                self.piece = io::Cursor::new(snap::raw::Decoder::new().decompress_vec(&packed)?);
            } else if self.input.fill_buf()?.is_empty() {
                return Ok(0);
            } else {
                self.left_in_block = self.length()?;
            }
        }
        self.piece.read(buffer)
    }
}

/// Opens a text file through the codec that its name ends in.
pub fn open_text(path: &Path) -> Result<Box<dyn Read + Send>> {
    let file = File::open(path)?;
    let metadata = file.metadata()?;
    if metadata.is_file() && metadata.len() == 0 {
        return Ok(Box::new(file));
    }
    Ok(match Compression::of_file(&path.to_string_lossy()) {
        Compression::None => Box::new(file),
        Compression::Gzip => Box::new(flate2::read::MultiGzDecoder::new(file)),
        Compression::Deflate => Box::new(flate2::read::ZlibDecoder::new(file)),
        Compression::Bzip2 => Box::new(bzip2::read::MultiBzDecoder::new(file)),
        Compression::Snappy => {
            Box::new(SnappyBlocks { input: BufReader::new(file), piece: io::Cursor::default(), left_in_block: 0 })
        }
        Compression::Zstd => Box::new(zstd::Decoder::new(file)?),
    })
}
