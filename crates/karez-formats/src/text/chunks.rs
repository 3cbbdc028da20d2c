//! Cuts a stream into runs of whole records.

use std::io::Read;

use karez_core::{Error, Result, TextFormat};

use super::charset::Utf8Source;
use super::scan::{Scanner, Syntax};

pub const MAX_RECORD_BYTES: usize = 256 << 20;
const DEFAULT_CHUNK_BYTES: usize = 1 << 20;

/// Whole records in UTF-8.
#[derive(Clone, Debug)]
pub struct Chunk {
    pub bytes: Vec<u8>,
    /// Counts from 1. Where records don't end in a line break, it counts records.
    pub first_line: u64,
}

pub struct Chunks<R> {
    source: Utf8Source<R>,
    syntax: Syntax,
    size: usize,
    headers_left: u32,
    /// The start of a record whose end hasn't been read.
    rest: Vec<u8>,
    line: u64,
    has_failed: bool,
}

pub(super) fn count_lines(syntax: &Syntax, bytes: &[u8]) -> u64 {
    match syntax.record[..] {
        [end] | [.., end @ b'\n'] => memchr::memchr_iter(end, bytes).count() as u64,
        _ => memchr::memmem::find_iter(bytes, &syntax.record).count() as u64,
    }
}

impl<R: Read> Chunks<R> {
    pub fn new(input: R, format: &TextFormat) -> Result<Self> {
        Ok(Self {
            syntax: Syntax::new(format)?,
            source: Utf8Source::new(input, format.charset.as_deref())?,
            size: DEFAULT_CHUNK_BYTES,
            headers_left: format.header_lines,
            rest: Vec::new(),
            line: 1,
            has_failed: false,
        })
    }

    /// The same input and size always give the same chunks.
    #[must_use]
    pub fn with_size(self, bytes: usize) -> Self {
        Self { size: bytes.clamp(1, MAX_RECORD_BYTES), ..self }
    }

    /// How much of the input has been consumed, for showing progress.
    pub fn bytes_read(&self) -> u64 {
        self.source.bytes_read
    }

    fn whole_records(&mut self) -> Result<Vec<u8>> {
        let mut bytes = std::mem::take(&mut self.rest);
        let mut length = self.size;
        loop {
            if let Err(error) = self.source.fill(&mut bytes, length) {
                return Err(error.at(format_args!("line {}", self.line + count_lines(&self.syntax, &bytes))));
            }
            let whole = if self.source.is_finished { bytes.len() } else { self.syntax.whole_records(&bytes) };
            if whole > 0 || self.source.is_finished {
                self.rest = bytes.split_off(whole);
                return Ok(bytes);
            }
            if bytes.len() >= MAX_RECORD_BYTES {
                return Err(Error::data(format!("line {}: the record is longer than 256 MiB", self.line))
                    .with_fix("check the record delimiter, and look for a quote that never closes"));
            }
            length = (2 * bytes.len()).min(MAX_RECORD_BYTES);
        }
    }

    fn skip_headers(&mut self, bytes: &mut Vec<u8>) -> Result<()> {
        let mut scanner = Scanner::new(&self.syntax, bytes);
        let mut is_broken = false;
        while self.headers_left > 0 && scanner.record(|span| is_broken |= span.has(super::scan::Span::BROKEN)).is_some()
        {
            self.headers_left -= 1;
        }
        if is_broken {
            // Skipping it would skip the records that it swallowed.
            return Err(Error::data(format!("line {}: a quote in the header doesn't close", self.line)));
        }
        let length = scanner.position;
        self.line += count_lines(&self.syntax, &bytes[..length]);
        bytes.drain(..length);
        Ok(())
    }

    fn read(&mut self) -> Result<Option<Chunk>> {
        while !self.source.is_finished {
            let mut bytes = self.whole_records()?;
            if self.headers_left > 0 {
                self.skip_headers(&mut bytes)?;
            }
            if !bytes.is_empty() {
                let first_line = self.line;
                self.line += count_lines(&self.syntax, &bytes);
                return Ok(Some(Chunk { bytes, first_line }));
            }
        }
        Ok(None)
    }
}

impl<R: Read> Iterator for Chunks<R> {
    type Item = Result<Chunk>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.has_failed {
            return None;
        }
        self.read().inspect_err(|_| self.has_failed = true).transpose()
    }
}
