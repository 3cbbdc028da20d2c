//! Upload sessions over HTTP.

use arrow::array::RecordBatch;
use karez_core::{Error, ErrorKind, Result, TableName};
use karez_tunnel::wire::{MAX_BLOCK_ID, extension};
use karez_tunnel::{Codec, Schema, UploadMode, UploadOptions};

use super::Service;
use super::call::Call;
use super::reply::{Answer, Coded, Reply};
use crate::sessions::{Kind, Session, Upload};

impl Service {
    pub(super) fn upload_call(&self, call: &mut Call, name: &TableName) -> Answer {
        let session = match (call.method.as_str(), call.has("uploadid")) {
            ("POST", false) => {
                let mode = match (call.has(extension::MERGE), call.has("overwrite")) {
                    (true, _) => UploadMode::Upsert,
                    (_, true) => UploadMode::Overwrite,
                    _ => UploadMode::Append,
                };
                self.create_upload(call, name, Kind::Upload, mode)?
            }
            ("PUT", true) => return self.put_block(call, name),
            ("GET" | "POST" | "DELETE", true) => self.settle(call, name, Kind::Upload, "uploadid")?,
            _ => return Err(call.unsupported()),
        };
        let mut info = self.sessions.describe_upload(&session)?;
        info.schema = call.schema_for_client(&info.schema);
        Ok(Reply::json(&info))
    }

    fn put_block(&self, call: &mut Call, name: &TableName) -> Answer {
        let session = self.find_upload(call, name, Kind::Upload, "uploadid")?;
        let block = call.number("blockid").ok().flatten().filter(|block| *block <= MAX_BLOCK_ID);
        let block = block.ok_or_else(|| Error::invalid(format!("blockid is a number from 0 to {MAX_BLOCK_ID}")));
        let block = block.coded(ErrorKind::Invalid, "InvalidBlockID")?;
        let schema = Schema::of(&session.detail.schema)?;
        self.sessions
            .write_block(&session, Some(block), |writer| receive(call, &session, &schema, |rows| writer.write(rows)))?;
        Ok(Reply::empty())
    }

    pub(super) fn create_upload(
        &self,
        call: &Call,
        name: &TableName,
        kind: Kind,
        mode: UploadMode,
    ) -> Answer<Session<Upload>> {
        call.rights.check(name.database(), true)?;
        let (opener, table) = (self.opener(call, name.database())?, self.table(name)?);
        let options = UploadOptions { mode, create_partition: call.has("create_partition") };
        let upload =
            Upload::new(name, &table, &call.partition()?, options).coded(ErrorKind::NotFound, "NoSuchPartition")?;
        Ok(self.sessions.create_upload(kind, opener, upload)?)
    }

    /// The session that `parameter` names, if it belongs to this table and partition.
    pub(super) fn find_upload(
        &self,
        call: &Call,
        name: &TableName,
        kind: Kind,
        parameter: &str,
    ) -> Answer<Session<Upload>> {
        call.rights.check(name.database(), true)?;
        let id = call.parameter(parameter).unwrap_or_default();
        let session = self.sessions.upload(kind, id).coded(ErrorKind::NotFound, "NoSuchUpload")?;
        let (named, own) = (call.partition()?, &session.detail);
        if own.table != *name || named.0.iter().any(|(column, value)| own.partition.value(column) != Some(value)) {
            let error = Error::invalid(format!("the session {id} belongs to another table or partition"));
            return Err(error).coded(ErrorKind::Invalid, "InvalidResourceSpec");
        }
        Ok(session)
    }

    /// POST commits, DELETE aborts and GET only looks. Gives the session as it is afterwards.
    pub(super) fn settle(&self, call: &Call, name: &TableName, kind: Kind, parameter: &str) -> Answer<Session<Upload>> {
        let session = self.find_upload(call, name, kind, parameter)?;
        match call.method.as_str() {
            "POST" => self.sessions.commit(&session)?,
            "DELETE" => self.sessions.abort(&session)?,
            _ => return Ok(session),
        }
        Ok(self.sessions.upload(kind, &session.id)?)
    }
}

/// Passes on the body's batches. Only if this succeeds was the body whole.
pub(super) fn receive(
    call: &mut Call,
    session: &Session<Upload>,
    schema: &Schema,
    mut take: impl FnMut(RecordBatch) -> Result<()>,
) -> Result<()> {
    let format = call.body_format(session, schema, Codec::of_header(call.header("content-encoding"))?)?;
    let is_adapted = format.schema != *schema;
    format.read(&mut call.body)?.try_for_each(|batch| take(if is_adapted { schema.adopt(&batch?)? } else { batch? }))
}
