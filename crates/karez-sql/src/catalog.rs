//! The warehouse as one session sees it: with its temporary tables, and within its rights.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use karez_core::{Context, Error, ErrorKind, TableName, Target};
use karez_warehouse::{Table, View, Warehouse};
use tempfile::TempDir;

use crate::error::{Result, unsupported};

/// Is given a database and whether it is to be changed.
type Access = Arc<dyn Fn(&str, bool) -> karez_core::Result<()> + Send + Sync>;

/// Limits for SQL that comes over the network.
#[derive(Clone)]
pub struct Confinement {
    /// `LOCATION` and `LOAD DATA` reach only below these folders, and never into the warehouse.
    pub roots: Vec<PathBuf>,
    /// Asked about every database that a statement touches.
    pub access: Access,
}

pub(crate) struct Catalog {
    pub warehouse: Warehouse,
    pub confinement: Option<Confinement>,
    temporary: Option<(Warehouse, TempDir)>,
}

impl Catalog {
    pub fn new(warehouse: Warehouse) -> Self {
        Self { warehouse, confinement: None, temporary: None }
    }

    pub fn open(&self, database: &str, to_change: bool) -> Result<&Warehouse> {
        self.confinement.iter().try_for_each(|confinement| (confinement.access)(database, to_change))?;
        Ok(&self.warehouse)
    }

    pub fn require_database(&self, database: &str, to_change: bool) -> Result<&Warehouse> {
        let warehouse = self.open(database, to_change)?;
        let missing = || {
            Error::not_found(format!("there is no database {database}"))
                .with_fix(format!("CREATE DATABASE {database};"))
        };
        Ok(warehouse.database(database)?.map(|_| warehouse).ok_or_else(missing)?)
    }

    pub fn temporary(&self) -> Option<&Warehouse> {
        self.temporary.as_ref().map(|(warehouse, _)| warehouse)
    }

    pub fn make_temporary(&mut self) -> Result<Warehouse> {
        if let Some(warehouse) = self.temporary() {
            return Ok(warehouse.clone());
        }
        let folder = TempDir::with_prefix("karez-tables-")?;
        Ok(self.temporary.insert((Warehouse::open(folder.path())?, folder)).0.clone())
    }

    /// A temporary table hides a lasting one of its name.
    pub fn home(&self, name: &TableName, to_change: bool) -> Result<&Warehouse> {
        match self.temporary() {
            Some(temporary) if temporary.table(&Target::Table(name.clone()))?.is_some() => Ok(temporary),
            _ => self.open(name.database(), to_change),
        }
    }

    pub fn view(&self, name: &TableName) -> Result<Option<View>> {
        Ok(self.home(name, false)?.view(name)?)
    }

    pub fn require(&self, name: &TableName) -> Result<Table> {
        if self.view(name)?.is_some() {
            return Err(Error::invalid(format!("{name} is a view, not a table")).into());
        }
        let found = self.home(name, false)?.require(&Target::Table(name.clone()));
        // The usual hint could name a table that this caller may not know of.
        Ok(found.map_err(|error| match (error.kind, &self.confinement) {
            (ErrorKind::NotFound, Some(_)) => Error::not_found(format!("there is no table {name}")),
            _ => error,
        })?)
    }

    /// The local path that a `LOCATION` or an `INPATH` names.
    pub fn path(&self, text: &str) -> Result<PathBuf> {
        let local = text.strip_prefix("file://").or_else(|| text.strip_prefix("file:")).unwrap_or(text);
        if let Some((scheme, _)) = local.split_once("://") {
            return Err(unsupported(format!("a location on {scheme}://")).with_fix("name a local or mounted folder"));
        }
        let path = std::path::absolute(local).at(|| format!("the location {text:?}"))?;
        self.check_path(&path)?;
        Ok(path)
    }

    pub fn check_path(&self, path: &Path) -> Result<()> {
        let Some(confinement) = &self.confinement else { return Ok(()) };
        let is_inside = |real: PathBuf| {
            let overlaps = real.starts_with(self.warehouse.root()) || self.warehouse.root().starts_with(&real);
            !overlaps
                && confinement.roots.iter().any(|root| root.canonicalize().is_ok_and(|root| real.starts_with(root)))
        };
        if real_path(path).is_some_and(is_inside) {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::Denied,
            format!("{} is outside the folders that this server opens to SQL", path.display()),
        )
        .into())
    }
}

/// With links followed, for a path whose end may not exist yet.
fn real_path(path: &Path) -> Option<PathBuf> {
    if path.symlink_metadata().is_ok() {
        path.canonicalize().ok()
    } else {
        Some(real_path(path.parent()?)?.join(path.file_name()?))
    }
}
