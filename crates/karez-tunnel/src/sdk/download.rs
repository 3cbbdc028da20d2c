use std::io::{self, Read};
use std::ops::Range;

use arrow_array::RecordBatch;
use karez_core::{Error, ErrorKind, Result};
use ureq::http::Method;

use super::client::{Resource, with_retries};
use super::record::{Record, from_batch};
use crate::wire::{Batches, BodyFormat, Codec, DownloadInfo, Origin, Part, Schema};

/// Rows whose values and order stay the same, whatever happens to their table.
#[derive(Clone)]
pub struct DownloadSession {
    resource: Resource,
    info: DownloadInfo,
}

impl DownloadSession {
    pub(super) fn create(source: Resource, flags: &[&str]) -> Result<Self> {
        let request = flags.iter().fold(source.with("downloads", ""), |request, flag| request.with(flag, ""));
        let info: DownloadInfo = request.json(&Method::POST)?;
        Ok(Self { resource: source.with("downloadid", &info.id), info })
    }

    pub(super) fn open(source: Resource, id: &str) -> Result<Self> {
        let resource = source.with("downloadid", id);
        Ok(Self { info: resource.json(&Method::GET)?, resource })
    }

    pub fn id(&self) -> &str {
        &self.info.id
    }

    pub fn schema(&self) -> &Schema {
        &self.info.schema
    }

    pub fn origin(&self) -> &Origin {
        &self.info.origin
    }

    pub fn record_count(&self) -> u64 {
        self.info.record_count
    }

    pub fn parts(&self) -> &[Part] {
        &self.info.parts
    }

    /// `columns` are names in the order wanted; none means all.
    pub fn open_arrow_reader(&self, rows: Range<u64>, columns: &[&str]) -> Result<ArrowReader> {
        self.open_reader(rows, columns, true)
    }

    pub fn open_record_reader(
        &self,
        rows: Range<u64>,
        columns: &[&str],
    ) -> Result<impl Iterator<Item = Result<Record>> + Send + use<>> {
        Ok(self.open_reader(rows, columns, false)?.flat_map(|batch| match batch.and_then(|batch| from_batch(&batch)) {
            Ok(records) => records.into_iter().map(Ok).collect(),
            Err(error) => vec![Err(error)],
        }))
    }

    fn open_reader(&self, rows: Range<u64>, columns: &[&str], arrow: bool) -> Result<ArrowReader> {
        let (data, all) = (self.resource.with("data", ""), self.schema());
        let (data, schema) = match columns {
            [] => (data, all.clone()),
            // A JSON list keeps names that hold commas apart.
            names if names.iter().any(|name| name.contains([',', '['])) => {
                (data.with("columns", serde_json::to_string(names)?), all.project(&all.positions(names)?))
            }
            names => (data.with("columns", names.join(",")), all.project(&all.positions(names)?)),
        };
        let (data, format) = data.for_rows(schema, self.origin(), arrow, "accept-encoding")?;
        Ok(ArrowReader { data, format, rows, body: None, ended: false })
    }
}

/// Batches of a row range. If the connection breaks, it carries on from the next row.
pub struct ArrowReader {
    data: Resource,
    format: BodyFormat,
    /// Those still to come.
    rows: Range<u64>,
    body: Option<Batches<'static>>,
    ended: bool,
}

impl ArrowReader {
    fn attempt(&mut self) -> Result<Option<RecordBatch>> {
        let mut body = match self.body.take() {
            Some(body) => body,
            None if self.rows.is_empty() => return Ok(None),
            None => {
                let range = format!("({},{})", self.rows.start, self.rows.end - self.rows.start);
                let response = self.data.with("rowrange", range).send(&Method::GET, ())?;
                let codec = response.headers().get("content-encoding").and_then(|name| name.to_str().ok());
                let format = BodyFormat { codec: Codec::of_header(codec)?, ..self.format.clone() };
                format.read(Connection(response.into_body().into_reader()))?
            }
        };
        let Some(batch) = body.next().transpose()? else {
            let missing = self.rows.end.abs_diff(self.rows.start);
            return if missing == 0 { Ok(None) } else { Err(Error::data(format!("the rows are off by {missing}"))) };
        };
        self.rows.start += batch.num_rows() as u64;
        self.body = Some(body);
        Ok(Some(batch))
    }
}

impl Iterator for ArrowReader {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let item = if self.ended { None } else { with_retries(|| self.attempt()).transpose() };
        self.ended = !matches!(item, Some(Ok(_)));
        item
    }
}

/// Marks failures of the transport, so that they aren't taken for damaged data.
struct Connection<R>(R);

impl<R: Read> Read for Connection<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| {
            io::Error::other(Error::new(ErrorKind::Connection, format!("the download broke off: {error}")))
        })
    }
}
