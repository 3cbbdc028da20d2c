//! The local warehouse and a server, behind the same calls.

use std::ops::Range;
use std::path::PathBuf;

use arrow::array::RecordBatch;
use karez_core::{Cancel, PartitionSpec, Result, TableName, Target};
use karez_server::sessions::{
    self, Kind, Opener, Outcome, Session, Sessions, Snapshot, Upload, ZONE_PROPERTY, machine_zone,
};
use karez_tunnel::wire::{Batches, Part, UploadInfo};
use karez_tunnel::{Codec, Credentials, DownloadSession, Schema, TableTunnel, UploadOptions, UploadSession};
use karez_warehouse::Warehouse;
use serde::{Deserialize, Serialize};

/// Where a command works, as the history records it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Place {
    Warehouse(PathBuf),
    Endpoint(String),
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Warehouse(root) => root.display().fmt(f),
            Self::Endpoint(url) => url.fmt(f),
        }
    }
}

pub enum Link {
    Local(Warehouse),
    Remote(TableTunnel),
}

fn opener(warehouse: &Warehouse, project: &str) -> Result<Opener> {
    let zone = warehouse.database(project)?.and_then(|mut properties| properties.remove(ZONE_PROPERTY));
    Ok(Opener { owner: "local".into(), project: project.into(), zone: zone.unwrap_or_else(machine_zone) })
}

impl Link {
    pub fn open(place: &Place, credentials: Option<&Credentials>, compress: Option<bool>) -> Result<Self> {
        Ok(match place {
            Place::Warehouse(root) => Self::Local(crate::context::open_warehouse(root)?),
            Place::Endpoint(url) => {
                let tunnel = TableTunnel::new(url, credentials.cloned().map_or_else(Credentials::from_env, Ok)?)?;
                Self::Remote(
                    compress.into_iter().fold(tunnel, |tunnel, on| tunnel.with_codec(on.then_some(Codec::Zstd))),
                )
            }
        })
    }

    /// Begins a session, or takes up the one with this id.
    pub fn sink(
        &self,
        table: &TableName,
        spec: &PartitionSpec,
        options: UploadOptions,
        id: Option<&str>,
    ) -> Result<Sink> {
        Ok(match (self, id) {
            (Self::Remote(tunnel), None) => Sink::Remote(tunnel.create_upload_session(table, spec, options)?.into()),
            (Self::Remote(tunnel), Some(id)) => Sink::Remote(tunnel.upload_session(table, spec, id)?.into()),
            (Self::Local(warehouse), _) => {
                let found = warehouse.require(&Target::Table(table.clone()))?;
                let sessions = Sessions::open(warehouse.clone())?;
                let session = match id {
                    Some(id) => sessions.upload(Kind::Upload, id)?,
                    None => {
                        sessions.sweep()?;
                        let upload = Upload::new(table, &found, spec, options)?;
                        sessions.create_upload(Kind::Upload, opener(warehouse, table.database())?, upload)?
                    }
                };
                Sink::Local(sessions.into(), session.into())
            }
        })
    }

    /// A view, or the partitions of a table that match `spec`.
    pub fn table_rows(&self, table: &TableName, spec: &PartitionSpec) -> Result<Rows> {
        let warehouse = match self {
            Self::Remote(tunnel) => {
                return Ok(Rows::Remote(tunnel.create_download_session_matching(table, spec)?.into()));
            }
            Self::Local(warehouse) => warehouse,
        };
        let opener = opener(warehouse, table.database())?;
        let snapshot = if warehouse.view(table)?.is_some() {
            let sessions = Sessions::open(warehouse.clone())?;
            sessions.result(&sessions.select_view(opener.clone(), table, spec, None)?)?
        } else {
            Snapshot::of_table(warehouse.require(&Target::Table(table.clone()))?, spec)?
        };
        Ok(Rows::Local(snapshot.into(), opener.zone))
    }

    /// Runs a script to its end here, or starts it there, and gives the instance's id.
    pub fn submit(&self, project: &str, sql: &str, cancel: &Cancel) -> Result<String> {
        match self {
            Self::Remote(tunnel) => Ok(tunnel.submit_sql(project, sql)?.id().to_owned()),
            Self::Local(warehouse) => {
                let sessions = Sessions::open(warehouse.clone())?;
                sessions.sweep()?;
                let script =
                    sessions::Instance { task: "odpscmd".into(), query: sql.into(), hints: [].into(), outcome: None };
                let session = sessions.create_instance(opener(warehouse, project)?, script)?;
                sessions.run(&session, None, cancel).map(|()| session.id)
            }
        }
    }

    /// None if the script didn't end in a query.
    pub fn instance_rows(&self, project: &str, id: &str) -> Result<Option<Rows>> {
        match self {
            Self::Remote(tunnel) => {
                Ok(tunnel.instance(project, id).wait()?.map(|session| Rows::Remote(session.into())))
            }
            Self::Local(warehouse) => {
                let sessions = Sessions::open(warehouse.clone())?;
                let session = sessions.instance(id)?;
                let has_rows = !matches!(session.detail.outcome, Some((_, Outcome::Done)));
                has_rows.then(|| Ok(Rows::Local(sessions.result(&session)?.into(), session.opener.zone))).transpose()
            }
        }
    }
}

pub type Take<'a> = &'a mut dyn FnMut(RecordBatch) -> Result<()>;

pub enum Sink {
    Local(Box<Sessions>, Box<Session<Upload>>),
    Remote(Box<UploadSession>),
}

impl Sink {
    pub fn describe(&self) -> Result<UploadInfo> {
        match self {
            Self::Local(sessions, session) => sessions.describe_upload(session),
            Self::Remote(session) => session.reload(),
        }
    }

    /// `fill` is called again if a connection breaks.
    pub fn write_block(&self, id: u32, mut fill: impl FnMut(Take) -> Result<()>) -> Result<()> {
        match self {
            Self::Local(sessions, session) => {
                sessions.write_block(session, Some(id), |writer| fill(&mut |rows| writer.write(rows)))
            }
            Self::Remote(session) => session.write_block(id, |writer| fill(&mut |rows| writer.write(&rows))),
        }
    }

    /// Gives the number of rows.
    pub fn commit(&self, blocks: &[u32]) -> Result<u64> {
        match self {
            Self::Local(sessions, session) => {
                sessions.commit(session)?;
                Ok(sessions.blocks(session)?.iter().map(|block| block.rows).sum())
            }
            Self::Remote(session) => session.commit(blocks),
        }
    }

    pub fn abort(&self) -> Result<()> {
        match self {
            Self::Local(sessions, session) => sessions.abort(session),
            Self::Remote(session) => session.abort(),
        }
    }
}

pub enum Rows {
    /// With the project's zone.
    Local(Box<Snapshot>, String),
    Remote(Box<DownloadSession>),
}

impl Rows {
    pub fn schema(&self) -> &Schema {
        match self {
            Self::Local(snapshot, _) => &snapshot.schema,
            Self::Remote(session) => session.schema(),
        }
    }

    pub fn zone(&self) -> Option<&str> {
        match self {
            Self::Local(_, zone) => Some(zone),
            Self::Remote(session) => session.origin().time_zone.as_deref(),
        }
    }

    pub fn parts(&self) -> Vec<Part> {
        match self {
            Self::Local(snapshot, _) => snapshot.parts.clone(),
            Self::Remote(session) if session.parts().is_empty() => {
                vec![Part { partition: Vec::new(), splits: vec![session.record_count()] }]
            }
            Self::Remote(session) => session.parts().to_vec(),
        }
    }

    pub fn read<'a>(&'a self, rows: Range<u64>, columns: &'a [usize]) -> Result<Batches<'a>> {
        match self {
            Self::Local(snapshot, _) => Ok(snapshot.read(rows, columns)),
            Self::Remote(session) => {
                let all = &session.schema().columns;
                let names: Vec<&str> = columns.iter().map(|at| all[*at].name.as_str()).collect();
                let is_whole = columns.iter().copied().eq(0..all.len());
                Ok(Box::new(session.open_arrow_reader(rows, if is_whole { &[] } else { &names })?))
            }
        }
    }
}
