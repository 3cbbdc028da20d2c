//! A column chunk in memory: its compressed pages, and what the footer says about them.

use std::collections::VecDeque;
use std::io::{self, Read};

use arrow::array::Array;
use arrow::datatypes::ArrowNativeType;
use bytes::{Buf, Bytes};
use karez_core::{Error, Result};
use parquet::basic::{Encoding, Type};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, ColumnIndexBuilder, OffsetIndexBuilder};
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

use super::compress::Compressor;
use crate::parquet::failure;

/// Longer bounds would swell the footer, and nobody searches by them.
const MAX_BOUND_BYTES: usize = 128;
const MAX_HEADER_BYTES: usize = 64;

#[derive(Clone)]
pub enum Bounds {
    /// There are no values.
    Empty,
    Unknown,
    Numbers(i128, i128),
    Strings(Vec<u8>, Vec<u8>),
}

impl Bounds {
    pub fn of_strings<'a>(mut values: impl Iterator<Item = &'a [u8]>) -> Self {
        let Some(first) = values.next() else { return Self::Empty };
        let (min, max) = values.fold((first, first), |(min, max), value| {
            // The first byte settles nearly every value.
            if min.first() < value.first() && value.first() < max.first() {
                (min, max)
            } else {
                (min.min(value), max.max(value))
            }
        });
        if min.len().max(max.len()) > MAX_BOUND_BYTES {
            Self::Unknown
        } else {
            Self::Strings(min.to_vec(), max.to_vec())
        }
    }

    fn joined(self, other: Self) -> Self {
        match (self, other) {
            (Self::Empty, only) | (only, Self::Empty) => only,
            (Self::Numbers(min, max), Self::Numbers(low, high)) => Self::Numbers(min.min(low), max.max(high)),
            (Self::Strings(min, max), Self::Strings(low, high)) => Self::Strings(min.min(low), max.max(high)),
            _ => Self::Unknown,
        }
    }

    /// The numbers have been checked to fit the column's physical type.
    fn statistics(&self, column: &ColumnDescPtr, nulls: usize) -> Statistics {
        let nulls = Some(nulls as u64);
        let (low, high) = if let Self::Numbers(min, max) = self { (Some(*min), Some(*max)) } else { (None, None) };
        let fixed =
            |value: i128| value.to_be_bytes()[size_of::<i128>() - column.type_length().as_usize()..].to_vec().into();
        match (column.physical_type(), self) {
            (Type::INT32, _) => {
                Statistics::int32(low.map(|it| it as i32), high.map(|it| it as i32), None, nulls, false)
            }
            (Type::INT64, _) => {
                Statistics::int64(low.map(|it| it as i64), high.map(|it| it as i64), None, nulls, false)
            }
            (Type::FIXED_LEN_BYTE_ARRAY, _) => {
                Statistics::fixed_len_byte_array(low.map(fixed), high.map(fixed), None, nulls, false)
            }
            (Type::BOOLEAN, _) => Statistics::boolean(None, None, None, nulls, false),
            (Type::FLOAT, _) => Statistics::float(None, None, None, nulls, false),
            (Type::DOUBLE, _) => Statistics::double(None, None, None, nulls, false),
            (_, Self::Strings(min, max)) => {
                Statistics::byte_array(Some(min.clone().into()), Some(max.clone().into()), None, nulls, false)
            }
            _ => Statistics::byte_array(None, None, None, nulls, false),
        }
    }
}

pub struct Chunk {
    pub descriptor: ColumnDescPtr,
    /// The header, the body and the number of rows of each.
    pages: Vec<([Bytes; 2], usize)>,
    bytes: usize,
    uncompressed_bytes: usize,
    nulls: usize,
    encodings: Vec<Encoding>,
    bounds: Bounds,
    page_bounds: Option<ColumnIndexBuilder>,
}

impl Chunk {
    pub fn new(descriptor: ColumnDescPtr, searched: bool) -> Self {
        Self {
            page_bounds: searched.then(|| ColumnIndexBuilder::new(descriptor.physical_type())),
            descriptor,
            pages: Vec::new(),
            bytes: 0,
            uncompressed_bytes: 0,
            nulls: 0,
            encodings: vec![Encoding::RLE],
            bounds: Bounds::Empty,
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn is_searched(&self) -> bool {
        self.page_bounds.is_some()
    }

    pub fn add_page(
        &mut self,
        body: &[u8],
        encoding: Encoding,
        values: &dyn Array,
        bounds: Bounds,
        compressor: &Compressor,
    ) -> Result<()> {
        let page = Page::DataPage {
            buf: compressor.compress(body, Some((self.descriptor.name(), encoding)))?.into(),
            num_values: count(values.len())?,
            encoding,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        };
        let page = self.with_header(page, body.len())?;
        self.pages.push((page, values.len()));
        self.nulls += values.null_count();
        if matches!(bounds, Bounds::Unknown) {
            self.page_bounds = None;
        }
        if let Some(index) = &mut self.page_bounds {
            let statistics = bounds.statistics(&self.descriptor, 0);
            let [min, max] =
                [statistics.min_bytes_opt(), statistics.max_bytes_opt()].map(|it| it.unwrap_or_default().to_vec());
            index.append(matches!(bounds, Bounds::Empty), min, max, count(values.null_count())?);
        }
        self.bounds = std::mem::replace(&mut self.bounds, Bounds::Empty).joined(bounds);
        Ok(())
    }

    fn with_header(&mut self, page: Page, uncompressed_bytes: usize) -> Result<[Bytes; 2]> {
        let body = page.buffer().clone();
        count::<i32>(uncompressed_bytes.max(body.len()))?;
        if !self.encodings.contains(&page.encoding()) {
            self.encodings.push(page.encoding());
        }
        let mut sink = TrackedWrite::new(Start(Vec::new()));
        let page = CompressedPage::new(page, uncompressed_bytes);
        let written = SerializedPageWriter::new(&mut sink).write_page(page).map_err(failure)?;
        self.bytes += written.compressed_size;
        self.uncompressed_bytes += written.uncompressed_size;
        let Start(start) = sink.into_inner().map_err(failure)?;
        let header = start.get(..written.compressed_size - body.len());
        Ok([Bytes::copy_from_slice(header.ok_or_else(|| Error::internal("a page header is too long"))?), body])
    }

    pub fn finish(
        mut self,
        dictionary: Option<(&[u8], u32)>,
        compressor: &Compressor,
    ) -> Result<(Pages, ColumnCloseResult)> {
        let dictionary = dictionary.map(|(body, num_values)| {
            let buf = compressor.compress(body, None)?.into();
            self.with_header(
                Page::DictionaryPage { buf, num_values, encoding: Encoding::PLAIN, is_sorted: false },
                body.len(),
            )
        });
        let dictionary = dictionary.transpose()?;
        let first_data_page = dictionary.as_ref().map_or(0, length);
        let (mut offsets, mut offset, mut rows) = (OffsetIndexBuilder::new(), first_data_page, 0);
        for (page, page_rows) in &self.pages {
            offsets.append_row_count(count(*page_rows)?);
            offsets.append_offset_and_size(count(offset)?, count(length(page))?);
            (offset, rows) = (offset + length(page), rows + page_rows);
        }
        let metadata = ColumnChunkMetaData::builder(self.descriptor.clone())
            .set_compression(compressor.codec())
            .set_encodings(self.encodings)
            .set_num_values(count(rows)?)
            .set_total_compressed_size(count(self.bytes)?)
            .set_total_uncompressed_size(count(self.uncompressed_bytes)?)
            .set_dictionary_page_offset(dictionary.is_some().then_some(0))
            .set_data_page_offset(count(first_data_page)?)
            .set_statistics(self.bounds.statistics(&self.descriptor, self.nulls));
        let close = ColumnCloseResult {
            bytes_written: self.bytes as u64,
            rows_written: rows as u64,
            metadata: metadata.build().map_err(failure)?,
            bloom_filter: None,
            column_index: self.page_bounds.map(ColumnIndexBuilder::build).transpose().map_err(failure)?,
            offset_index: Some(offsets.build()),
        };
        Ok((
            Pages(dictionary.into_iter().chain(self.pages.into_iter().map(|(page, _)| page)).flatten().collect()),
            close,
        ))
    }
}

fn length([header, body]: &[Bytes; 2]) -> usize {
    header.len() + body.len()
}

/// Keeps the start of what is written to it. The library writes a header only together with its page.
struct Start(Vec<u8>);

impl io::Write for Start {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.extend(bytes.iter().take(MAX_HEADER_BYTES - self.0.len()));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn count<T: TryFrom<usize>>(count: usize) -> Result<T> {
    count.try_into().map_err(|_| Error::data("a value is too large for a Parquet page, which ends at 2 GB"))
}

/// A finished chunk, in the form in which the library copies it into the file.
#[derive(Clone)]
pub struct Pages(VecDeque<Bytes>);

impl Read for Pages {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.0.pop_front_if(|page| page.is_empty()).is_some() {}
        self.0.front_mut().map_or(Ok(0), |page| page.reader().read(buffer))
    }
}

impl Length for Pages {
    fn len(&self) -> u64 {
        self.0.iter().map(|page| page.len() as u64).sum()
    }
}

impl ChunkReader for Pages {
    type T = Self;

    fn get_read(&self, start: u64) -> Result<Self, ParquetError> {
        let mut pages = self.clone();
        io::copy(&mut pages.by_ref().take(start), &mut io::sink())?;
        Ok(pages)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        let mut bytes = vec![0; length];
        self.get_read(start)?.read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}
