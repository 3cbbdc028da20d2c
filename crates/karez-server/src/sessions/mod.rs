//! Tunnel sessions on a warehouse, apart from HTTP: the service and the local `tunnel` command both use them.

mod download;
mod instance;
mod ledger;
mod snapshot;
mod upload;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use download::{Download, Source};
pub use instance::{Instance, Outcome, Scope};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use karez_core::{Context, Error, Result, TableName};
use karez_tunnel::wire::{Origin, Status, parse_zone};
use karez_warehouse::Warehouse;
use serde::{Deserialize, Serialize};
pub use snapshot::Snapshot;
pub use upload::{Upload, is_transactional, whole_partition};

use ledger::Ledger;

/// The property of a database that names its time zone.
pub const ZONE_PROPERTY: &str = "timezone";
const MAX_CACHED: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Upload,
    Upsert,
    Stream,
    Download,
    Sql,
}

impl Kind {
    /// How many may be open at once.
    fn limit(self) -> u32 {
        match self {
            Self::Upload | Self::Upsert | Self::Stream => 10_000,
            Self::Download => 200_000,
            Self::Sql => 64,
        }
    }
}

/// Who began a session, and the time zone that its project had then.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Opener {
    pub owner: String,
    pub project: String,
    pub zone: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Session<T> {
    pub id: String,
    pub kind: Kind,
    pub status: Status,
    pub opener: Opener,
    pub created: Timestamp,
    pub detail: T,
}

impl<T> Session<T> {
    pub fn zone(&self) -> Result<TimeZone> {
        parse_zone(&self.opener.zone)
    }

    pub fn origin(&self) -> Origin {
        let Opener { owner, zone, .. } = self.opener.clone();
        Origin { owner, initiated: self.created.strftime("%F %T").to_string(), time_zone: Some(zone) }
    }

    pub fn require_open(&self) -> Result<()> {
        let state = match self.status {
            Status::Normal => return Ok(()),
            Status::Closing | Status::Closed => "is committed",
            Status::Expired => "has expired",
            Status::Canceled | Status::Unknown => "was cancelled",
        };
        Err(Error::conflict(format!("the session {} {state}", self.id)).with_fix("begin a new one"))
    }
}

/// What a list of sessions shows of each.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Subject {
    pub table: Option<TableName>,
    pub partition: Option<karez_core::PartitionSpec>,
}

/// Things that are costly to open, by session. Losing one only costs time.
struct Cache<T>(Mutex<HashMap<String, Arc<T>>>);

impl<T> Cache<T> {
    fn entries(&self) -> MutexGuard<'_, HashMap<String, Arc<T>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn get_or_open(&self, id: &str, open: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        if let Some(found) = self.entries().get(id) {
            return Ok(Arc::clone(found));
        }
        let opened = Arc::new(open()?);
        let mut entries = self.entries();
        if entries.len() >= MAX_CACHED {
            entries.retain(|_, entry| Arc::strong_count(entry) > 1);
        }
        Ok(Arc::clone(entries.entry(id.to_owned()).or_insert(opened)))
    }
}

pub struct Sessions {
    warehouse: Warehouse,
    ledger: Ledger,
    results: PathBuf,
    loads: Cache<upload::OpenLoad>,
    snapshots: Cache<Snapshot>,
    scripts: Cache<karez_core::Cancel>,
}

impl Sessions {
    pub fn open(warehouse: Warehouse) -> Result<Self> {
        let folder = warehouse.state_dir().join("tunnel");
        let results = folder.join("results");
        std::fs::create_dir_all(&results).at(|| results.display())?;
        let ledger = Ledger::open(&folder.join("sessions.db"))?;
        let (loads, snapshots, scripts) = (Cache(Mutex::default()), Cache(Mutex::default()), Cache(Mutex::default()));
        Ok(Self { warehouse, ledger, results, loads, snapshots, scripts })
    }

    pub fn warehouse(&self) -> &Warehouse {
        &self.warehouse
    }

    /// The newest sessions first.
    pub fn list(&self, count: u32) -> Result<Vec<Session<Subject>>> {
        self.ledger.latest(count)
    }

    /// Frees what expired sessions hold.
    pub fn sweep(&self) -> Result<()> {
        for kind in [Kind::Upload, Kind::Upsert] {
            self.ledger.overdue(kind)?.iter().try_for_each(|session| self.drop_upload(session, Status::Expired))?;
        }
        self.sweep_results()?;
        self.ledger.forget_old()
    }
}

/// The time zone of a project. One that has none yet takes this machine's, for good.
pub fn project_zone(warehouse: &Warehouse, project: &str) -> Result<String> {
    let mut properties = warehouse.database(project)?.ok_or_else(|| {
        Error::not_found(format!("there is no project {project:?}"))
            .with_fix(format!("make it with `karez project {project}`"))
    })?;
    if let Some(zone) = properties.get(ZONE_PROPERTY) {
        return Ok(zone.clone());
    }
    let zone = machine_zone();
    properties.insert(ZONE_PROPERTY.into(), zone.clone());
    warehouse.put_database(project, &properties).map(|()| zone)
}

pub fn machine_zone() -> String {
    let zone = TimeZone::system();
    zone.iana_name().map_or_else(|| zone.to_offset(Timestamp::now()).to_string(), str::to_owned)
}
