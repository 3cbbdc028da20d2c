//! A blocking client. Sessions can be shared between threads; a reader or writer belongs to one.

mod block;
mod client;
mod download;
mod instance;
mod record;
mod upload;

pub use block::{ArrowWriter, RecordWriter};
pub use download::{ArrowReader, DownloadSession};
pub use instance::Instance;
use karez_core::{PartitionSpec, Result, TableName};
pub use record::{Record, Value, from_batch, to_batch};
pub use upload::{UploadMode, UploadOptions, UploadSession};

use crate::wire::{Codec, Credentials, extension};
use client::{Client, Resource};

/// The way in to a Tunnel service.
#[derive(Clone)]
pub struct TableTunnel {
    client: Client,
}

impl TableTunnel {
    /// `endpoint` is a URL such as `http://127.0.0.1:8470`. Nothing is sent yet.
    pub fn new(endpoint: &str, credentials: Credentials) -> Result<Self> {
        Ok(Self { client: Client::new(endpoint, credentials)? })
    }

    /// The compression of rows. The default is zstd, and none on loopback, where it would only cost time.
    #[must_use]
    pub fn with_codec(mut self, codec: Option<Codec>) -> Self {
        self.client.codec = codec;
        self
    }

    pub fn create_upload_session(
        &self,
        table: &TableName,
        partition: &PartitionSpec,
        options: UploadOptions,
    ) -> Result<UploadSession> {
        UploadSession::create(self.table(table, partition), options)
    }

    /// Joins a session that another thread, process or machine created.
    pub fn upload_session(&self, table: &TableName, partition: &PartitionSpec, id: &str) -> Result<UploadSession> {
        UploadSession::open(self.table(table, partition), id)
    }

    /// Pins a table, or one partition of it, as it is now.
    pub fn create_download_session(&self, table: &TableName, partition: &PartitionSpec) -> Result<DownloadSession> {
        DownloadSession::create(self.table(table, partition), &[])
    }

    /// Pins all partitions that have the given values. [`DownloadSession::parts`] says which rows are whose.
    pub fn create_download_session_matching(&self, table: &TableName, spec: &PartitionSpec) -> Result<DownloadSession> {
        DownloadSession::create(self.table(table, spec), &[extension::MATCHING])
    }

    pub fn download_session(&self, table: &TableName, partition: &PartitionSpec, id: &str) -> Result<DownloadSession> {
        DownloadSession::open(self.table(table, partition), id)
    }

    /// Starts a script, with `project` as its current database.
    pub fn submit_sql(&self, project: &str, sql: &str) -> Result<Instance> {
        Instance::submit(&self.client, project, sql)
    }

    pub fn instance(&self, project: &str, id: &str) -> Instance {
        Instance::new(&self.client, project, id)
    }

    fn table(&self, table: &TableName, partition: &PartitionSpec) -> Resource {
        let resource = Resource::new(&self.client, &["projects", table.database(), "tables", table.table()]);
        if partition.is_empty() { resource } else { resource.with("partition", partition) }
    }
}
