//! Download sessions, previews and first rows over HTTP.

use std::ops::Range;

use arrow::ipc::writer::StreamWriter;
use karez_core::{Error, ErrorKind, Result, TableName};
use karez_tunnel::Codec;
use karez_tunnel::wire::{ArrowTypes, Encoding, extension, parse_zone, to_wire};

use super::Service;
use super::call::Call;
use super::instances::{TEXT_ROWS, as_csv};
use super::reply::{Answer, Coded, Reply};
use crate::sessions::{Download, Session, Snapshot, Source, whole_partition};

impl Service {
    pub(super) fn download_call(&self, call: &Call, name: &TableName) -> Answer {
        if call.has("downloadid") {
            return self.read_download(call, |session| session.detail.table.as_ref() == Some(name));
        }
        if call.method != "POST" {
            return Err(call.unsupported());
        }
        let (opener, mut spec) = (self.opener(call, name.database())?, call.partition()?);
        let matching = call.has(extension::MATCHING);
        if matching && self.sessions.warehouse().view(name)?.is_some() {
            let instance = self.sessions.select_view(opener.clone(), name, &spec, self.scope(call))?;
            return self.describe_download(
                call,
                &self.sessions.download_result(opener, Some(name.clone()), &instance.id, None)?,
            );
        }
        let table = self.table(name)?;
        if !matching {
            let code = if spec.is_empty() { "MissingPartitionSpec" } else { "InvalidPartitionSpec" };
            spec = whole_partition(&table, &spec).coded(ErrorKind::Invalid, code)?;
        }
        let session =
            self.sessions.download_table(opener, name, table, spec).coded(ErrorKind::NotFound, "NoSuchPartition")?;
        self.describe_download(call, &session)
    }

    pub(super) fn describe_download(&self, call: &Call, session: &Session<Download>) -> Answer {
        let mut info = self.sessions.describe_download(session)?;
        info.schema = call.schema_for_client(&info.schema);
        Ok(Reply::json(&info))
    }

    /// Answers a call that names a session, which must be one that `belongs` to the call's path.
    pub(super) fn read_download(&self, call: &Call, belongs: impl Fn(&Session<Download>) -> bool) -> Answer {
        let id = call.parameter("downloadid").unwrap_or_default();
        let session = self.sessions.download(id).coded(ErrorKind::NotFound, "NoSuchDownload")?;
        let is_result = matches!(session.detail.source, Source::Result(_));
        if !belongs(&session) {
            let error = Error::invalid(format!("the session {id} belongs to another table or instance"));
            return Err(error).coded(ErrorKind::Invalid, "InvalidResourceSpec");
        }
        if is_result {
            call.require_owner(&session)?;
        }
        if !call.has("data") {
            return self.describe_download(call, &session);
        }
        let snapshot = self.sessions.snapshot(&session)?;
        let total = snapshot.rows().min(session.detail.limit.unwrap_or(u64::MAX));
        let rows = row_range(call.parameter("rowrange"), total).coded(ErrorKind::Invalid, "InvalidRowRange")?;
        let mut columns = call.columns("columns", &snapshot.schema)?;
        let is_pyodps_arrow = call.has("arrow") && call.is_from_pyodps();
        if is_pyodps_arrow {
            // It expects the table's order, and sorts the columns itself.
            columns.sort_unstable();
            columns.dedup();
        }
        let codec = Codec::of_header(call.header("accept-encoding")).unwrap_or_default();
        let mut format = call.body_format(&session, &snapshot.schema.project(&columns), codec)?;
        if is_pyodps_arrow && is_result {
            format.encoding = Encoding::Arrow(ArrowTypes::SplitTimestamps);
        }
        let reply = Reply::rows(move |body| {
            let mut writer = format.write(body)?;
            snapshot.read(rows, &columns).try_for_each(|batch| writer.write(&format.schema.adopt(&batch?)?))?;
            writer.finish().map(drop)
        });
        Ok(codec.into_iter().fold(reply, |reply, codec| reply.with("content-encoding", codec.name())))
    }

    /// A plain Arrow stream, with its schema and with the partition columns.
    pub(super) fn preview(&self, call: &Call, name: &TableName) -> Answer {
        let zone = parse_zone(&self.opener(call, name.database())?.zone)?;
        let (snapshot, rows) = self.first_rows(call, name, "limit")?;
        let columns = call.columns("columns", &snapshot.schema)?;
        let schema = snapshot.schema.project(&columns);
        Ok(Reply::rows(move |body| {
            let mut writer = StreamWriter::try_new(body, &ArrowTypes::SplitTimestamps.schema(&schema))?;
            for batch in snapshot.read(rows, &columns) {
                writer.write(&to_wire(&batch?, &schema, ArrowTypes::SplitTimestamps, &zone)?)?;
            }
            Ok(writer.finish()?)
        }))
    }

    pub(super) fn head(&self, call: &Call, name: &TableName) -> Answer {
        let zone = self.opener(call, name.database())?.zone;
        let (snapshot, rows) = self.first_rows(call, name, "linenum")?;
        let columns = call.columns("cols", &snapshot.schema)?;
        Ok(Reply::text("text/csv", as_csv(&snapshot, rows, &columns, &zone)?))
    }

    fn first_rows(&self, call: &Call, name: &TableName, limit: &str) -> Answer<(Snapshot, Range<u64>)> {
        let limit = call.number::<i64>(limit)?.and_then(|limit| u64::try_from(limit).ok()).unwrap_or(TEXT_ROWS);
        let snapshot = Snapshot::of_table(self.table(name)?, &call.partition()?);
        let mut snapshot = snapshot.coded(ErrorKind::NotFound, "NoSuchPartition")?;
        snapshot.schema.columns.append(&mut snapshot.schema.partition_keys);
        let rows = 0..snapshot.rows().min(limit).min(TEXT_ROWS);
        Ok((snapshot, rows))
    }
}

/// Reads `(start,count)`. The count may reach past the end, but the start may not.
fn row_range(text: Option<&str>, total: u64) -> Result<Range<u64>> {
    let Some(text) = text else { return Ok(0..total) };
    let numbers = text.trim_matches(['(', ')']).split_once(',');
    match numbers.and_then(|(start, count)| start.trim().parse::<u64>().ok().zip(count.trim().parse().ok())) {
        Some((start, count)) if start <= total => Ok(start..start.saturating_add(count).min(total)),
        _ => Err(Error::invalid(format!("the row range {text} is not (start,count) within {total} rows"))),
    }
}
