//! Upload sessions: a load whose staging is kept open, with a record of which staged rows each block is.

use std::sync::{Mutex, PoisonError};

use karez_core::{Error, ErrorKind, Mode, PartitionSpec, Result, TableName, TableSchema, Target};
use karez_tunnel::wire::{BlockInfo, MAX_FIELD_BYTES, Status, UploadInfo};
use karez_tunnel::{Schema, UploadMode, UploadOptions};
use karez_warehouse::{Alter, Committed, Keys, Load, LoadRequest, Table, Writer};
use serde::{Deserialize, Serialize};

use super::{Kind, Opener, Session, Sessions};

/// How often a commit that lost a race to another writer is tried.
const COMMIT_ATTEMPTS: usize = 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Upload {
    pub table: TableName,
    table_id: String,
    pub partition: PartitionSpec,
    /// The table's when the session began.
    pub schema: TableSchema,
    pub options: UploadOptions,
}

pub(super) struct OpenLoad {
    load: Load,
    committing: Mutex<()>,
}

impl Upload {
    pub fn new(name: &TableName, table: &Table, partition: &PartitionSpec, mut options: UploadOptions) -> Result<Self> {
        let (schema, partition) = (table.schema().clone(), whole_partition(table, partition)?);
        Schema::of(&schema)?;
        if !options.create_partition {
            require_partition(table, &partition).map_err(|error| {
                error.with_fix("add it first, or have it made: -acp true, or create_partition in an SDK")
            })?;
        }
        if options.mode == UploadMode::Append && is_transactional(table) {
            options.mode = UploadMode::Upsert;
        }
        if options.mode == UploadMode::Upsert && schema.key.is_empty() {
            return Err(Error::invalid(format!("{name} has no primary key to upsert by"))
                .with_fix("upload instead, or create the table with PRIMARY KEY (...)"));
        }
        Ok(Self { table: name.clone(), table_id: table.id().to_owned(), partition, schema, options })
    }

    fn target(&self) -> Target {
        Target::Table(self.table.clone())
    }
}

/// Such a table has one row for each key, so that adding to it is an upsert, as in SQL.
pub fn is_transactional(table: &Table) -> bool {
    !table.schema().key.is_empty() && table.properties().get("transactional").is_some_and(|on| on == "true")
}

/// The spec in the table's order and spelling, if it names every partition column.
pub fn whole_partition(table: &Table, spec: &PartitionSpec) -> Result<PartitionSpec> {
    let columns = &table.schema().partition_by;
    let levels = columns.iter().map(|column| Some((column.clone(), spec.value(column)?.to_owned())));
    levels.collect::<Option<Vec<_>>>().filter(|levels| levels.len() == spec.0.len()).map(PartitionSpec).ok_or_else(
        || {
            let name = table.target();
            let example: Vec<String> = columns.iter().map(|column| format!("{column}=VALUE")).collect();
            match columns.is_empty() {
                true => Error::invalid(format!("{name} has no partitions")).with_fix(format!("leave out {spec}")),
                false => {
                    Error::invalid(format!("{name} is partitioned by {}, and each needs a value", columns.join(", ")))
                        .with_fix(format!("name the partition as {name}/{}", example.join(",")))
                }
            }
        },
    )
}

pub fn require_partition(table: &Table, spec: &PartitionSpec) -> Result<()> {
    if spec.is_empty() || !table.partitions_in(spec)?.is_empty() {
        return Ok(());
    }
    Err(Error::not_found(format!("{} has no partition {spec}", table.target())))
}

impl Sessions {
    pub fn create_upload(&self, kind: Kind, opener: Opener, upload: Upload) -> Result<Session<Upload>> {
        // Whatever the warehouse would refuse is refused before any rows are sent.
        self.begin(&upload, None)?;
        self.ledger.create(kind, opener, upload)
    }

    pub fn upload(&self, kind: Kind, id: &str) -> Result<Session<Upload>> {
        self.ledger.get(kind, id)
    }

    pub fn describe_upload(&self, session: &Session<Upload>) -> Result<UploadInfo> {
        Ok(UploadInfo {
            id: session.id.clone(),
            status: session.status,
            schema: Schema::of(&session.detail.schema)?,
            blocks: self.blocks(session)?,
            max_field_size: MAX_FIELD_BYTES,
            is_overwrite: session.detail.options.mode == UploadMode::Overwrite,
            origin: session.origin(),
        })
    }

    pub fn blocks(&self, session: &Session<Upload>) -> Result<Vec<BlockInfo>> {
        self.ledger.blocks(&session.id)
    }

    /// Once `fill` has succeeded, its rows replace the block's earlier ones. Without an id, they follow all others.
    pub fn write_block(
        &self,
        session: &Session<Upload>,
        block: Option<u32>,
        fill: impl FnOnce(&mut Writer) -> Result<()>,
    ) -> Result<()> {
        session.require_open()?;
        let mut writer = self.open_load(session)?.load.writer();
        let stored = fill(&mut writer).and_then(|()| writer.finish()).and_then(|staged| {
            self.ledger.put_block(&session.id, block, staged.rows(), &serde_json::to_string(&staged)?)
        });
        if !matches!(stored, Ok(true)) {
            self.upload(session.kind, &session.id)?.require_open()?;
        }
        stored.map(drop)
    }

    /// Publishes all complete blocks. After a crash or a lost answer it can be called again, and adds nothing twice.
    pub fn commit(&self, session: &Session<Upload>) -> Result<()> {
        match session.status {
            Status::Closed => return Ok(()),
            Status::Closing => {}
            _ => session.require_open()?,
        }
        let open = self.open_load(session)?;
        let _alone = open.committing.lock().unwrap_or_else(PoisonError::into_inner);
        self.ledger.advance(&session.id, Status::Normal, Status::Closing)?;
        let session = &self.upload(session.kind, &session.id)?;
        if session.status != Status::Closing {
            return if session.status == Status::Closed { Ok(()) } else { session.require_open() };
        }
        let committed = self.publish(&session.detail, &session.id, &self.ledger.staged(&session.id)?)?;
        let Upload { partition, options, .. } = &session.detail;
        if committed.rows == 0 && options.create_partition && !partition.is_empty() {
            let add = Alter::AddPartition { spec: partition.clone(), location: None };
            self.warehouse.alter(&session.detail.target(), add)?;
        }
        self.ledger.advance(&session.id, Status::Closing, Status::Closed)?;
        self.loads.entries().remove(&session.id);
        Ok(())
    }

    fn publish(&self, upload: &Upload, load: &str, staged: &[String]) -> Result<Committed> {
        let attempt = || {
            let staged = staged.iter().map(|text| serde_json::from_str(text)).collect::<Result<_, _>>()?;
            // Begun anew, so that an overwrite replaces what is there now.
            self.begin(upload, Some(load))?.commit(staged, None)
        };
        let is_settled = |outcome: &Result<_>| !outcome.as_ref().is_err_and(|error| error.kind == ErrorKind::Conflict);
        (1..COMMIT_ATTEMPTS).map(|_| attempt()).find(is_settled).unwrap_or_else(attempt)
    }

    /// Publishes the rows of `fill` at once, as a stream session does with each pack.
    pub fn write_through(
        &self,
        upload: &Upload,
        session: &str,
        fill: impl FnOnce(&mut Writer) -> Result<()>,
    ) -> Result<()> {
        self.ledger.renew(session)?;
        let name = format!("{session}-{:x}", rand::random::<u64>());
        let load = self.begin(upload, Some(&name))?;
        let mut writer = load.writer();
        let staged = fill(&mut writer).and_then(|()| Ok(serde_json::to_string(&writer.finish()?)?));
        staged.and_then(|staged| self.publish(upload, &name, &[staged])).map(drop).inspect_err(|_| drop(load.abort()))
    }

    pub fn abort(&self, session: &Session<Upload>) -> Result<()> {
        self.drop_upload(session, Status::Canceled)?;
        let after = self.upload(session.kind, &session.id)?;
        if after.status == Status::Canceled { Ok(()) } else { after.require_open() }
    }

    pub(super) fn drop_upload(&self, session: &Session<Upload>, end: Status) -> Result<()> {
        if self.ledger.advance(&session.id, Status::Normal, end)? {
            self.loads.entries().remove(&session.id);
            self.warehouse.abort_session(&session.detail.target(), &session.id)?;
        }
        Ok(())
    }

    /// All writers of a session share one load, and with it one memory budget.
    fn open_load(&self, session: &Session<Upload>) -> Result<std::sync::Arc<OpenLoad>> {
        let open =
            || Ok(OpenLoad { load: self.begin(&session.detail, Some(&session.id))?, committing: Mutex::new(()) });
        self.loads.get_or_open(&session.id, open)
    }

    fn begin(&self, upload: &Upload, session: Option<&str>) -> Result<Load> {
        let mode = match upload.options.mode {
            UploadMode::Append => Mode::Append,
            UploadMode::Overwrite => Mode::Replace,
            UploadMode::Upsert => Mode::Merge,
        };
        let mut request = LoadRequest::new(upload.target(), upload.schema.clone(), mode);
        request.partition = upload.partition.clone();
        request.operation = "tunnel".into();
        request.keys = Keys::LastWins;
        request.session = session.map(str::to_owned);
        let load = self.warehouse.begin(request)?;
        if load.base().is_none_or(|table| table.id() != upload.table_id) {
            return Err(Error::invalid(format!("{} was dropped after the session began", upload.table)));
        }
        Ok(load)
    }
}
