//! Download sessions: the name of a snapshot, by which it can be opened again after a restart.

use std::sync::Arc;

use karez_core::{Error, PartitionSpec, Result, TableName, Target};
use karez_tunnel::wire::DownloadInfo;
use karez_warehouse::Table;
use serde::{Deserialize, Serialize};

use super::{Kind, Opener, Session, Sessions, Snapshot};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    Table {
        id: String,
        version: u64,
        rows: u64,
    },
    /// The result of this instance.
    Result(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Download {
    /// The table or view that was asked for, if one was.
    pub table: Option<TableName>,
    pub partition: PartitionSpec,
    pub source: Source,
    pub limit: Option<u64>,
}

impl Sessions {
    pub fn download_table(
        &self,
        opener: Opener,
        name: &TableName,
        table: Table,
        spec: PartitionSpec,
    ) -> Result<Session<Download>> {
        let (id, version) = (table.id().to_owned(), table.version());
        let snapshot = Snapshot::of_table(table, &spec)?;
        let source = Source::Table { id, version, rows: snapshot.rows() };
        let download = Download { table: Some(name.clone()), partition: spec, source, limit: None };
        let session = self.ledger.create(Kind::Download, opener, download)?;
        self.snapshots.get_or_open(&session.id, || Ok(snapshot))?;
        Ok(session)
    }

    pub fn download_result(
        &self,
        opener: Opener,
        view: Option<TableName>,
        instance: &str,
        limit: Option<u64>,
    ) -> Result<Session<Download>> {
        let source = Source::Result(instance.to_owned());
        self.ledger.create(
            Kind::Download,
            opener,
            Download { table: view, partition: PartitionSpec::default(), source, limit },
        )
    }

    pub fn download(&self, id: &str) -> Result<Session<Download>> {
        self.ledger.get(Kind::Download, id)
    }

    pub fn describe_download(&self, session: &Session<Download>) -> Result<DownloadInfo> {
        let snapshot = self.snapshot(session)?;
        let limit = session.detail.limit;
        Ok(DownloadInfo {
            id: session.id.clone(),
            status: session.status,
            schema: snapshot.schema.clone(),
            record_count: snapshot.rows().min(limit.unwrap_or(u64::MAX)),
            parts: if limit.is_none() { snapshot.parts.clone() } else { Vec::new() },
            origin: session.origin(),
        })
    }

    pub fn snapshot(&self, session: &Session<Download>) -> Result<Arc<Snapshot>> {
        session.require_open()?;
        self.snapshots.get_or_open(&session.id, || match (&session.detail.source, &session.detail.table) {
            (Source::Result(instance), _) => self.result(&self.instance(instance)?),
            (Source::Table { id, version, rows }, Some(name)) => {
                let mut table = self.warehouse.require(&Target::Table(name.clone()))?;
                // A directory table keeps no past versions.
                if table.id() == id && table.version() != *version && table.options().format.is_none() {
                    table = self.warehouse.table_at_version(name, *version)?;
                }
                let same = table.id() == id && table.version() == *version;
                let snapshot = same.then(|| Snapshot::of_table(table, &session.detail.partition)).transpose()?;
                snapshot.filter(|snapshot| snapshot.rows() == *rows).ok_or_else(|| {
                    Error::conflict(format!("{name} was replaced after the session began")).with_fix("begin a new one")
                })
            }
            (Source::Table { .. }, None) => Err(Error::internal("the session names no table")),
        })
    }
}
