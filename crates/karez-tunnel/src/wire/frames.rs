//! The checksummed chunks around an Arrow body: the chunk size, then each full chunk with its CRC32C, then a short
//! chunk with the CRC32C of the whole.

use std::io::{Read, Write};

use karez_core::Result;

use super::{Checksum, crc32c, malformed, read_error};

const CHUNK_BYTES: u32 = 65_536;
const MAX_CHUNK_BYTES: usize = 64 << 20;
const CRC_BYTES: usize = 4;

pub struct FrameWriter<W> {
    body: W,
    chunk: Checksum,
    filled: usize,
    whole: Checksum,
}

impl<W: Write> FrameWriter<W> {
    pub fn new(mut body: W) -> Result<Self> {
        body.write_all(&CHUNK_BYTES.to_be_bytes())?;
        Ok(Self { body, chunk: Checksum::new(), filled: 0, whole: Checksum::new() })
    }

    pub fn write(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let (part, rest) = bytes.split_at(bytes.len().min(CHUNK_BYTES as usize - self.filled));
            self.chunk.add(part);
            self.whole.add(part);
            self.body.write_all(part)?;
            self.filled = (self.filled + part.len()) % CHUNK_BYTES as usize;
            if self.filled == 0 {
                self.body.write_all(&self.chunk.take().to_be_bytes())?;
            }
            bytes = rest;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<W> {
        self.body.write_all(&self.whole.take().to_be_bytes())?;
        Ok(self.body)
    }
}

/// Hands out only bytes whose checksum has been seen to hold.
pub struct FrameReader<R> {
    body: R,
    /// Room for one chunk and its checksum; empty before the chunk size is known.
    frame: Vec<u8>,
    unread: std::ops::Range<usize>,
    whole: Checksum,
    ended: bool,
}

impl<R: Read> FrameReader<R> {
    pub fn new(body: R) -> Self {
        Self { body, frame: Vec::new(), unread: 0..0, whole: Checksum::new(), ended: false }
    }

    /// Passes on the next `count` bytes, and says whether there were so many.
    pub fn take(&mut self, mut count: usize, mut keep: impl FnMut(&[u8])) -> Result<bool> {
        while count > 0 {
            if self.at_end()? {
                return Ok(false);
            }
            let part = count.min(self.unread.len());
            keep(&self.frame[self.unread.start..][..part]);
            self.unread.start += part;
            count -= part;
        }
        Ok(true)
    }

    pub fn at_end(&mut self) -> Result<bool> {
        while self.unread.is_empty() && !self.ended {
            self.next_frame()?;
        }
        Ok(self.unread.is_empty())
    }

    fn next_frame(&mut self) -> Result<()> {
        let cut = || malformed("it ends without its checksum");
        if self.frame.is_empty() {
            let mut size = [0; 4];
            if fill(&mut self.body, &mut size)? < size.len() {
                return Err(cut());
            }
            // With no rows to send, the vendor's writers send only the checksum of nothing.
            match u32::from_be_bytes(size) as usize {
                0 if fill(&mut self.body, &mut size)? == 0 => {
                    self.ended = true;
                    return Ok(());
                }
                size @ 1..=MAX_CHUNK_BYTES => self.frame = vec![0; size + CRC_BYTES],
                size => return Err(malformed(format!("its chunk size is {size}"))),
            }
        }
        let length = fill(&mut self.body, &mut self.frame)?;
        let (chunk, sent) = self.frame[..length].split_last_chunk::<CRC_BYTES>().ok_or_else(cut)?;
        self.whole.add(chunk);
        self.ended = length < self.frame.len();
        let found = if self.ended { self.whole.take() } else { crc32c(chunk) };
        self.unread = 0..chunk.len();
        if found == u32::from_be_bytes(*sent) { Ok(()) } else { Err(malformed("a checksum doesn't match")) }
    }
}

/// Reads until `buffer` is full or the body ends.
fn fill(body: &mut impl Read, buffer: &mut [u8]) -> Result<usize> {
    let mut filled = 0;
    while filled < buffer.len() {
        match body.read(&mut buffer[filled..]).map_err(read_error)? {
            0 => break,
            count => filled += count,
        }
    }
    Ok(filled)
}
