//! Finds records and fields. This is the only place that knows where a quote or an escape reaches.

use karez_core::{Error, Escape, Quote, Result, Spelling, TextFormat};

const BLOCK: usize = 64;

/// A few byte values, looked for in 64 bytes at once. The loops are shaped so that the compiler vectorises them.
#[derive(Clone, Copy)]
pub struct ByteSet<const N: usize>(pub [u8; N]);

impl<const N: usize> ByteSet<N> {
    #[inline(always)]
    pub fn has(self, byte: u8) -> bool {
        self.0.iter().fold(false, |found, &member| found | (member == byte))
    }

    #[inline(always)]
    fn mask(self, block: &[u8; BLOCK]) -> u64 {
        let mut flags = [0; BLOCK];
        for (flag, &byte) in flags.iter_mut().zip(block) {
            *flag = u8::from(self.has(byte));
        }
        // The product gathers the low bit of each of eight bytes in its top byte.
        let gather = |eight: &[u8; 8]| u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080) >> 56;
        flags.as_chunks().0.iter().enumerate().fold(0, |mask, (index, eight)| mask | gather(eight) << (8 * index))
    }

    /// One bit for each member among the first 64 bytes.
    #[inline(always)]
    fn leading_mask(self, bytes: &[u8]) -> u64 {
        match bytes.first_chunk() {
            Some(block) => self.mask(block),
            None => self.tail_mask(bytes),
        }
    }

    #[inline(never)]
    fn tail_mask(self, bytes: &[u8]) -> u64 {
        let mut block = [0; BLOCK];
        block[..bytes.len()].copy_from_slice(bytes);
        self.mask(&block) & ((1 << bytes.len()) - 1)
    }

    #[inline]
    pub fn positions(self, bytes: &[u8]) -> Positions<'_, N> {
        Positions { set: self, bytes, block: 0, mask: self.leading_mask(bytes) }
    }
}

#[derive(Clone, Copy)]
pub struct Positions<'a, const N: usize> {
    set: ByteSet<N>,
    bytes: &'a [u8],
    block: usize,
    mask: u64,
}

impl<const N: usize> Positions<'_, N> {
    /// Moves from an opening quote past the closing one. Gives the field's flags and the position there, or 0 if it has none.
    #[inline(always)]
    fn pass_quoted(&mut self, quote: Quote) -> (u8, usize) {
        let (bytes, mut flags) = (self.bytes, Span::QUOTED);
        while let Some(at) = self.next() {
            if bytes[at] != quote.mark {
            } else if quote.doubled && bytes.get(at + 1) == Some(&quote.mark) {
                flags |= Span::ESCAPED;
                self.next();
            } else {
                return (flags, at + 1);
            }
        }
        (flags, 0)
    }

    /// The first position at or after `from`.
    pub fn seek(&mut self, from: usize) -> Option<usize> {
        self.block = from;
        self.mask = self.set.leading_mask(self.bytes.get(from..)?);
        self.next()
    }
}

impl<const N: usize> Iterator for Positions<'_, N> {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        while self.mask == 0 {
            self.block += BLOCK;
            self.mask = self.set.leading_mask(self.bytes.get(self.block..)?);
        }
        let position = self.block + self.mask.trailing_zeros() as usize;
        self.mask &= self.mask - 1;
        Some(position)
    }
}

/// The checked punctuation of a format.
#[derive(Clone)]
pub struct Syntax {
    pub field: Vec<u8>,
    pub record: Vec<u8>,
    pub crlf: bool,
    pub quote: Option<Quote>,
    pub escape: Option<Escape>,
    mysql_letters: bool,
}

impl Syntax {
    pub fn new(format: &TextFormat) -> Result<Self> {
        let (field, record) = (&format.field_delimiter, &format.record_delimiter);
        let (quote, escape) = (format.quote.map(|quote| quote.mark), format.escape.map(|escape| escape.mark));
        let is_taken = |mark: u8| !mark.is_ascii() || field.bytes().chain(record.bytes()).any(|byte| byte == mark);
        let problem = if field.is_empty() || record.is_empty() {
            "a delimiter is empty"
        } else if field.contains(record.as_str()) {
            "the field delimiter holds the record delimiter"
        } else if quote.into_iter().chain(escape).any(is_taken) {
            "the quote and the escape must be ASCII characters that are in no delimiter"
        } else if quote.is_some() && quote == escape {
            "the quote and the escape are the same character"
        } else {
            return Ok(Self {
                field: field.clone().into(),
                record: record.clone().into(),
                crlf: format.accept_crlf && record == "\n" && !field.ends_with('\r'),
                quote: format.quote,
                escape: format.escape,
                mysql_letters: format.spelling == Spelling::MySql,
            });
        };
        Err(Error::invalid(format!("the text format can't be read back: {problem}")))
    }

    /// The bytes at which something other than a value's own text can begin.
    pub fn marks(&self) -> [u8; 4] {
        let field = self.field[0];
        let (quote, escape) = (self.quote.map(|quote| quote.mark), self.escape.map(|escape| escape.mark));
        [field, self.record[0], quote.unwrap_or(field), escape.unwrap_or(field)]
    }

    fn is_simple_in(&self, bytes: &[u8]) -> bool {
        self.field.len() + self.record.len() == 2
            && self.escape.is_none_or(|escape| memchr::memchr(escape.mark, bytes).is_none())
    }

    /// The length of the whole records at the front of `bytes`.
    pub fn whole_records(&self, bytes: &[u8]) -> usize {
        let is_absent = |mark: u8| memchr::memchr(mark, bytes).is_none();
        if let [end] = self.record[..]
            && self.quote.is_none_or(|quote| is_absent(quote.mark))
            && self.escape.is_none_or(|escape| is_absent(escape.mark))
        {
            return memchr::memrchr(end, bytes).map_or(0, |at| at + 1);
        }
        if let Some(quote) = self.quote.filter(|_| self.is_simple_in(bytes)) {
            // Field delimiters are most of the marks, and matter only in front of a quote.
            let (mut marks, mut length) = (ByteSet([quote.mark, self.record[0]]).positions(bytes), 0);
            while let Some(at) = marks.next() {
                if bytes[at] != quote.mark {
                    length = at + 1;
                } else if at == length || bytes[at - 1] == self.field[0] {
                    marks.pass_quoted(quote);
                }
            }
            return length;
        }
        let (mut scanner, mut length) = (Scanner::new(self, bytes), 0);
        while scanner.record(|_| ()).is_some_and(|record| record.terminated) {
            length = scanner.position;
        }
        length
    }

    /// Appends the text that `raw` stands for. `quoted` says that it stood between quotes.
    pub fn unescape(&self, raw: &[u8], quoted: bool, out: &mut Vec<u8>) {
        let doubled = self.quote.filter(|quote| quote.doubled && quoted).map(|quote| quote.mark);
        let escape = self.escape.map(|escape| escape.mark);
        let mut rest = raw;
        if let (Some(first), Some(second)) = (escape.or(doubled), doubled.or(escape)) {
            while let Some(at) = memchr::memchr2(first, second, rest).filter(|at| at + 1 < rest.len()) {
                let letters = self.escape.is_some_and(|escape| escape.letters && escape.mark == rest[at]);
                out.extend_from_slice(&rest[..at]);
                out.push(if letters { self.letter_meaning(rest[at + 1]) } else { rest[at + 1] });
                rest = &rest[at + 2..];
            }
        }
        out.extend_from_slice(rest);
    }

    fn letter_meaning(&self, letter: u8) -> u8 {
        match (letter, self.mysql_letters) {
            (b'n', _) => b'\n',
            (b'r', _) => b'\r',
            (b't', true) => b'\t',
            (b'b', true) => 8,
            (b'0', true) => 0,
            (b'Z', true) => 26,
            _ => letter,
        }
    }
}

/// Where a field lies, with its quotes. Offsets fit 32 bits because the size of a chunk is bounded.
#[derive(Clone, Copy)]
pub struct Span {
    start: u32,
    end: u32,
    pub flags: u8,
}

impl Span {
    pub const QUOTED: u8 = 1;
    pub const ESCAPED: u8 = 2;
    /// A quote opens the field and doesn't close at its end.
    pub const BROKEN: u8 = 4;
    /// The record ended before this field.
    pub const ABSENT: u8 = 8;
    pub const MISSING: Self = Self { start: 0, end: 0, flags: Self::ABSENT };

    #[inline(always)]
    fn new(start: usize, end: usize, flags: u8) -> Self {
        Self { start: start as u32, end: end as u32, flags }
    }

    /// A quoted field must end where its closing quote does.
    #[inline(always)]
    fn checked(start: usize, end: usize, flags: u8, after_quote: usize) -> Self {
        let is_broken = flags & Self::QUOTED != 0 && after_quote != end;
        Self::new(start, end, if is_broken { flags | Self::BROKEN } else { flags })
    }

    #[inline(always)]
    pub fn of(self, bytes: &[u8]) -> &[u8] {
        &bytes[self.start as usize..self.end as usize]
    }

    pub fn has(self, flag: u8) -> bool {
        self.flags & flag != 0
    }
}

/// Where a record lies, without its delimiter.
#[derive(Clone, Copy)]
pub struct Record {
    pub start: usize,
    pub end: usize,
    pub terminated: bool,
}

pub struct Scanner<'a> {
    syntax: &'a Syntax,
    bytes: &'a [u8],
    marks: Positions<'a, 4>,
    is_simple: bool,
    /// Where the next record starts.
    pub position: usize,
}

impl<'a> Scanner<'a> {
    pub fn new(syntax: &'a Syntax, bytes: &'a [u8]) -> Self {
        let is_simple = syntax.is_simple_in(bytes);
        Self { syntax, bytes, marks: ByteSet(syntax.marks()).positions(bytes), is_simple, position: 0 }
    }

    /// Passes on each field of the next record.
    #[inline]
    pub fn record(&mut self, field: impl FnMut(Span)) -> Option<Record> {
        if self.position >= self.bytes.len() {
            return None;
        }
        let start = self.position;
        let (end, next) = if self.is_simple { self.simple_record(field) } else { self.any_record(field) };
        self.position = next.unwrap_or(self.bytes.len());
        Some(Record { start, end, terminated: next.is_some() })
    }

    /// For delimiters of one byte and no escapes. Returns where the record ends, and where the next one starts.
    #[inline(always)]
    fn simple_record(&mut self, mut field: impl FnMut(Span)) -> (usize, Option<usize>) {
        let (bytes, separator, terminator) = (self.bytes, self.syntax.field[0], self.syntax.record[0]);
        // A copy stays in registers.
        let (mut marks, mut start) = (self.marks, self.position);
        let (mut flags, mut after_quote) = (0, 0);
        while let Some(at) = marks.next() {
            if bytes[at] == separator {
                field(Span::checked(start, at, flags, after_quote));
                (start, flags) = (at + 1, 0);
            } else if bytes[at] == terminator {
                let end = at - usize::from(self.syntax.crlf && at > start && bytes[at - 1] == b'\r');
                field(Span::checked(start, end, flags, after_quote));
                self.marks = marks;
                return (end, Some(at + 1));
            } else if let Some(quote) = self.syntax.quote.filter(|_| at == start) {
                (flags, after_quote) = marks.pass_quoted(quote);
            }
        }
        field(Span::checked(start, bytes.len(), flags, after_quote));
        (bytes.len(), None)
    }

    fn any_record(&mut self, mut field: impl FnMut(Span)) -> (usize, Option<usize>) {
        let (bytes, syntax) = (self.bytes, self.syntax);
        let (quote, escape) = (syntax.quote.map(|quote| quote.mark), syntax.escape.map(|escape| escape.mark));
        let doubled = syntax.quote.is_some_and(|quote| quote.doubled);
        let is_at = |at: usize, delimiter: &[u8]| {
            bytes[at] == delimiter[0] && (delimiter.len() == 1 || bytes[at..].starts_with(delimiter))
        };
        // Marks before `resume` are part of something already understood.
        let (mut marks, mut start, mut resume) = (self.marks, self.position, self.position);
        let (mut flags, mut in_quotes, mut after_quote) = (0, false, 0);
        while let Some(at) = marks.next() {
            let byte = Some(bytes[at]);
            if at < resume {
            } else if byte == escape || (in_quotes && doubled && byte == quote && bytes.get(at + 1).copied() == quote) {
                (flags, resume) = (flags | Span::ESCAPED, at + 2);
            } else if in_quotes {
                if byte == quote {
                    (in_quotes, after_quote) = (false, at + 1);
                }
            } else if is_at(at, &syntax.record) {
                let end = at - usize::from(syntax.crlf && at > resume && bytes[at - 1] == b'\r');
                field(Span::checked(start, end, flags, after_quote));
                self.marks = marks;
                return (end, Some(at + syntax.record.len()));
            } else if is_at(at, &syntax.field) {
                field(Span::checked(start, at, flags, after_quote));
                start = at + syntax.field.len();
                (flags, resume) = (0, start);
            } else if byte == quote && at == start {
                (flags, in_quotes) = (Span::QUOTED, true);
            }
        }
        field(Span::checked(start, bytes.len(), flags, after_quote));
        (bytes.len(), None)
    }
}
