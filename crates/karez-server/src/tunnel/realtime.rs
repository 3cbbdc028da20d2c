//! Stream and upsert sessions. Each has one slot and one bucket, so the clients' hashing decides nothing.

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int8Type;
use karez_core::{Error, Result, TableName};
use karez_tunnel::wire::Status;
use karez_tunnel::{Column, ColumnType, Schema, UploadMode};
use karez_warehouse::Writer;
use serde_json::json;

use super::Service;
use super::call::Call;
use super::reply::{Answer, Reply};
use super::uploads::receive;
use crate::sessions::Kind;

/// Clients only pass a slot's address back in a header, but it must hold exactly one colon.
const SLOT_ADDRESS: &str = "karez:1";

impl Service {
    /// Each pack is a commit of its own.
    pub(super) fn stream_call(&self, call: &mut Call, name: &TableName) -> Answer {
        if call.has("dynamic_partition") || call.parameter("zorder_columns").is_some_and(|list| !list.is_empty()) {
            return Err(Error::invalid(
                "a stream session has one partition, and no dynamic_partition or zorder_columns",
            )
            .into());
        }
        let session = match call.has("uploadid") {
            true => self.find_upload(call, name, Kind::Stream, "uploadid")?,
            false if call.method == "POST" => self.create_upload(call, name, Kind::Stream, UploadMode::Append)?,
            false => return Err(call.unsupported()),
        };
        let schema = Schema::of(&session.detail.schema)?;
        match call.method.as_str() {
            "PUT" => {
                session.require_open()?;
                let fill = |writer: &mut Writer| receive(call, &session, &schema, |rows| writer.write(rows));
                self.sessions.write_through(&session.detail, &session.id, fill)?;
            }
            "POST" if call.has("uploadid") => self.sessions.abort(&session)?,
            _ => session.require_open()?,
        }
        let info = json!({
            "session_name": session.id, "schema": call.schema_for_client(&schema), "status": "normal",
            "schema_version": "1", "slots": [["0", SLOT_ADDRESS]],
        });
        Ok(Reply::json(&info).with("odps-tunnel-routed-server", SLOT_ADDRESS).with("odps-tunnel-slot-num", 1))
    }

    pub(super) fn upsert_call(&self, call: &mut Call, name: &TableName) -> Answer {
        let session = match (call.method.as_str(), call.has("upsertid")) {
            ("POST", false) => self.create_upload(call, name, Kind::Upsert, UploadMode::Upsert)?,
            ("GET" | "POST" | "DELETE", true) => self.settle(call, name, Kind::Upsert, "upsertid")?,
            ("PUT", true) => self.find_upload(call, name, Kind::Upsert, "upsertid")?,
            _ => return Err(call.unsupported()),
        };
        let table = &session.detail.schema;
        let schema = Schema::of(table)?;
        let key: Vec<&String> = table.key.iter().filter(|column| !table.partition_by.contains(column)).collect();
        if call.method == "PUT" {
            let (key, sent) = (schema.positions(&key)?, with_operations(&schema));
            let fill = |writer: &mut Writer| {
                receive(call, &session, &sent, |rows| apply(&rows, schema.columns.len(), &key, writer))
            };
            self.sessions.write_block(&session, None, fill)?;
            return Ok(Reply::empty());
        }
        let status = match session.status {
            Status::Normal => "normal",
            Status::Closing => "committing",
            Status::Closed => "committed",
            Status::Expired => "expired",
            Status::Canceled | Status::Unknown => "aborted",
        };
        Ok(Reply::json(&json!({
            "id": session.id, "schema": call.schema_for_client(&schema), "status": status, "hash_key": key, "hasher": "default",
            "enable_partial_update": false, "slots": [{"slot_id": "0", "worker_addr": SLOT_ADDRESS, "buckets": [0]}],
        })))
    }
}

/// The columns of an upsert body.
fn with_operations(schema: &Schema) -> Schema {
    let positions = ColumnType::Array(ColumnType::BigInt.into());
    let mut sent = schema.clone();
    sent.columns.extend([
        Column::new("__version", ColumnType::BigInt),
        Column::new("__app_version", ColumnType::BigInt),
        Column::new("__operation", ColumnType::TinyInt),
        Column::new("__key_cols", positions.clone()),
        Column::new("__value_cols", positions),
    ]);
    sent
}

/// Writes each run of upserts or deletes in turn, as their order counts.
fn apply(rows: &RecordBatch, width: usize, key: &[usize], writer: &mut Writer) -> Result<()> {
    if !rows.column(width + 4).as_list::<i32>().values().is_empty() {
        return Err(Error::invalid("an upsert of some columns only is not supported").with_fix("send whole rows"));
    }
    let (all, mut start): (Vec<usize>, _) = ((0..width).collect(), 0);
    for run in rows.column(width + 2).as_primitive::<Int8Type>().values().chunk_by(PartialEq::eq) {
        let part = rows.slice(start, run.len());
        start += run.len();
        match run[0].cast_unsigned() {
            b'U' => writer.write(part.project(&all)?)?,
            b'D' => writer.delete(part.project(key)?)?,
            _ => return Err(Error::data("a record's operation is neither U nor D")),
        }
    }
    Ok(())
}
