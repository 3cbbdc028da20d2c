use karez_core::{Error, Result};
use ureq::http::Method;

use super::client::{Resource, with_retries};
use super::{ArrowWriter, RecordWriter};
use crate::wire::{Origin, Schema, Status, UploadInfo, extension};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UploadMode {
    #[default]
    Append,
    /// The commit replaces the table or partition.
    Overwrite,
    /// Rows replace those with the same primary key; among new rows, the last of the highest block wins.
    Upsert,
}

#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct UploadOptions {
    pub mode: UploadMode,
    /// A missing partition is made by the commit, instead of being an error.
    pub create_partition: bool,
}

/// Numbered blocks, which nobody sees until they are committed together.
#[derive(Clone)]
pub struct UploadSession {
    resource: Resource,
    info: UploadInfo,
}

impl UploadSession {
    pub(super) fn create(table: Resource, options: UploadOptions) -> Result<Self> {
        let flags = [
            ("overwrite", options.mode == UploadMode::Overwrite),
            (extension::MERGE, options.mode == UploadMode::Upsert),
            ("create_partition", options.create_partition),
        ];
        let set = flags.iter().filter(|(_, is_set)| *is_set);
        let request = set.fold(table.with("uploads", ""), |request, (name, _)| request.with(name, true));
        let info: UploadInfo = request.json(&Method::POST)?;
        if options.mode == UploadMode::Upsert && info.origin.time_zone.is_none() {
            return Err(Error::invalid(
                "this service is not karez, and would append the rows instead of upserting them",
            ));
        }
        Ok(Self { resource: table.with("uploadid", &info.id), info })
    }

    pub(super) fn open(table: Resource, id: &str) -> Result<Self> {
        let resource = table.with("uploadid", id);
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

    /// Asks the service for the session's status and complete blocks.
    pub fn reload(&self) -> Result<UploadInfo> {
        self.resource.json(&Method::GET)
    }

    /// Writing a block again replaces it.
    pub fn open_arrow_writer(&self, block: u32) -> Result<ArrowWriter> {
        self.open_writer(block, true)
    }

    pub fn open_record_writer(&self, block: u32) -> Result<RecordWriter> {
        Ok(RecordWriter::new(self.open_writer(block, false)?, self.schema().clone()))
    }

    /// Has `fill` write a block, and again from its start if the connection breaks.
    pub fn write_block(&self, block: u32, mut fill: impl FnMut(&mut ArrowWriter) -> Result<()>) -> Result<()> {
        with_retries(|| {
            let mut writer = self.open_arrow_writer(block)?;
            fill(&mut writer)?;
            writer.close()
        })
    }

    fn open_writer(&self, block: u32, arrow: bool) -> Result<ArrowWriter> {
        let block = self.resource.with("blockid", block);
        let (block, format) = block.for_rows(self.schema().clone(), self.origin(), arrow, "content-encoding")?;
        ArrowWriter::open(block, &format)
    }

    /// Publishes the session, provided that it holds just these blocks, and counts its rows. Repeating it adds nothing.
    pub fn commit(&self, blocks: &[u32]) -> Result<u64> {
        let held = self.reload()?.blocks;
        let mut ids = [held.iter().map(|block| block.id).collect(), blocks.to_vec()];
        ids.iter_mut().for_each(|ids| ids.sort_unstable());
        if let [held, named] = &ids
            && held != named
        {
            return Err(Error::invalid(format!("the session holds the blocks {held:?}, not {named:?}")));
        }
        match self.resource.json::<UploadInfo>(&Method::POST)?.status {
            Status::Closed => Ok(held.iter().map(|block| block.rows).sum()),
            status => Err(Error::conflict(format!("after its commit the session is {status:?}"))),
        }
    }

    /// Drops the blocks now, instead of when the session expires.
    pub fn abort(&self) -> Result<()> {
        self.resource.call(&Method::DELETE).map(drop)
    }
}
