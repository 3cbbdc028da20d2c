//! The catalog is the warehouse's folder:
//!
//! ```text
//! DB.db/                 a database, with its properties in .database.json
//! DB.db/NAME/            a managed table, or the default folder of a directory table
//! DB.db/NAME.table.json  a directory table
//! DB.db/NAME.view.json   a view
//! ```

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use karez_core::{Context, Error, FileFormat, Result, TableName, TableOptions, TableSchema, Target, closest_name};
use serde::{Deserialize, Serialize};

use crate::change::{Change, Place};
use crate::delta;
use crate::directory::{self, DefinedBy, Entry};
use crate::disk::{self, Unsynced};
use crate::load::{Budget, shape};
use crate::staging::Staging;
use crate::table::{Definition, Properties, Table};

const DATABASE_ENDING: &str = ".db";
const DATABASE_FILE: &str = ".database.json";
const ENTRY_ENDING: &str = ".table.json";
const VIEW_ENDING: &str = ".view.json";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct View {
    pub sql: String,
    /// The current database when the view was made.
    pub database: String,
    pub columns: Vec<String>,
    pub comment: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct DatabaseFile {
    properties: Properties,
}

#[derive(Clone, Debug)]
pub struct Warehouse {
    root: Arc<Path>,
    pub(crate) label: Option<String>,
    pub(crate) budget: Arc<Budget>,
}

impl Warehouse {
    /// Creates nothing until the first write.
    pub fn open(root: impl AsRef<Path>) -> Result<Self> {
        let root = disk::resolve(root.as_ref()).at(|| "the warehouse")?;
        if root.is_file() {
            return Err(Error::invalid(format!("the warehouse {} is a file", root.display())).with_fix("name a folder"));
        }
        Ok(Self { root: root.into(), label: None, budget: Arc::default() })
    }

    /// Its commits carry this label in their tables' histories.
    #[must_use]
    pub fn with_label(self, label: String) -> Self {
        Self { label: Some(label), ..self }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// A folder for the state of services. It may not exist yet.
    pub fn state_dir(&self) -> PathBuf {
        self.root.join("_karez")
    }

    fn database_path(&self, database: &str) -> PathBuf {
        self.root.join(format!("{database}{DATABASE_ENDING}"))
    }

    fn path(&self, name: &TableName, ending: &str) -> PathBuf {
        self.database_path(name.database()).join(format!("{}{ending}", name.table()))
    }

    pub(crate) fn entry_path(&self, name: &TableName) -> PathBuf {
        self.path(name, ENTRY_ENDING)
    }

    pub fn databases(&self) -> Result<Vec<String>> {
        let database = |name: &String| {
            let database = name.strip_suffix(DATABASE_ENDING).filter(|_| self.root.join(name).is_dir())?;
            TableName::part(database).ok().filter(|folded| folded == database)
        };
        let mut databases: Vec<String> = disk::names(&self.root)?.iter().filter_map(database).collect();
        databases.push(TableName::DEFAULT_DATABASE.into());
        databases.sort_unstable();
        databases.dedup();
        Ok(databases)
    }

    pub fn database(&self, name: &str) -> Result<Option<Properties>> {
        let name = TableName::part(name)?;
        let folder = self.database_path(&name);
        let file: Option<DatabaseFile> = disk::read_json(&folder.join(DATABASE_FILE))?;
        let exists = name == TableName::DEFAULT_DATABASE || folder.is_dir();
        Ok(exists.then(|| file.map(|file| file.properties).unwrap_or_default()))
    }

    /// Creates the database, or replaces its properties.
    pub fn put_database(&self, name: &str, properties: &Properties) -> Result<()> {
        let path = self.database_path(&TableName::part(name)?).join(DATABASE_FILE);
        disk::put_json(&path, &DatabaseFile { properties: properties.clone() })
    }

    /// Folders that belong to no table stay, and with them the database's own.
    pub fn drop_database(&self, name: &str, cascade: bool) -> Result<()> {
        let name = TableName::part(name)?;
        self.database(&name)?.ok_or_else(|| Error::not_found(format!("there is no database {name}")))?;
        if name == TableName::DEFAULT_DATABASE {
            return Err(Error::invalid("the default database can't be dropped"));
        }
        let (tables, views) = (self.tables(&name)?, self.views(&name)?);
        if let Some(held) = tables.iter().chain(&views).next().filter(|_| !cascade) {
            return Err(Error::invalid(format!("database {name} still holds {held}")).with_fix("drop it with CASCADE"));
        }
        views.iter().try_for_each(|view| self.drop_view(view).map(drop))?;
        tables.iter().try_for_each(|table| self.drop_table(table).map(drop))?;
        let folder = self.database_path(&name);
        disk::remove_durably(&folder.join(DATABASE_FILE))?;
        for name in disk::names(&folder)? {
            let _ = fs::remove_dir(folder.join(name));
        }
        match disk::names(&folder)?.first() {
            Some(kept) => Err(Error::invalid(format!(
                "the tables of {name} were dropped, but {} is not karez's to delete",
                folder.join(kept).display()
            ))
            .with_fix("move or delete it, then drop the database again")),
            None => fs::remove_dir(&folder).at(|| folder.display()).and_then(|()| disk::sync(&self.root)),
        }
    }

    pub fn tables(&self, database: &str) -> Result<Vec<TableName>> {
        let mut tables = self.named(database, ENTRY_ENDING)?;
        for table in self.named(database, "")? {
            if self.path(&table, "").is_dir() && delta::exists(&self.path(&table, ""))? {
                tables.push(table);
            }
        }
        tables.sort_unstable();
        tables.dedup();
        Ok(tables)
    }

    pub fn all_tables(&self) -> Result<Vec<TableName>> {
        Ok(self.databases()?.iter().map(|database| self.tables(database)).collect::<Result<Vec<_>>>()?.concat())
    }

    pub fn views(&self, database: &str) -> Result<Vec<TableName>> {
        self.named(database, VIEW_ENDING)
    }

    fn named(&self, database: &str, ending: &str) -> Result<Vec<TableName>> {
        let names = disk::names(&self.database_path(&TableName::part(database)?))?;
        let stems = names.iter().filter_map(|name| name.strip_suffix(ending));
        Ok(stems.filter_map(|stem| TableName::new(database, stem).ok().filter(|name| name.table() == stem)).collect())
    }

    pub fn view(&self, name: &TableName) -> Result<Option<View>> {
        disk::read_json(&self.path(name, VIEW_ENDING))
    }

    pub fn put_view(&self, name: &TableName, view: &View) -> Result<()> {
        if self.table(&Target::Table(name.clone()))?.is_some() {
            return Err(Error::invalid(format!("{name} is a table")).with_fix("give the view another name"));
        }
        disk::put_json(&self.path(name, VIEW_ENDING), view)
    }

    pub fn drop_view(&self, name: &TableName) -> Result<bool> {
        disk::remove_durably(&self.path(name, VIEW_ENDING))
    }

    /// A folder is a table once karez has loaded it.
    pub fn table(&self, target: &Target) -> Result<Option<Table>> {
        match target {
            Target::Directory(path) => directory::open(target, &disk::resolve(path)?, DefinedBy::Record),
            Target::Table(name) => match disk::read_json::<Entry>(&self.entry_path(name))? {
                Some(entry) => {
                    directory::open(target, &self.folder_of(name, &entry.definition.options)?, DefinedBy::Entry(&entry))
                }
                None => delta::open(target, &self.path(name, ""), None),
            },
        }
    }

    pub fn require(&self, target: &Target) -> Result<Table> {
        match (self.table(target)?, target) {
            (Some(table), _) => Ok(table),
            (None, Target::Directory(_)) => Err(Error::not_found(format!("karez has not loaded the folder {target}"))),
            (None, Target::Table(name)) => {
                let known: Vec<String> = self.all_tables()?.iter().map(TableName::to_string).collect();
                let fix = match closest_name(&name.to_string(), known.iter().map(String::as_str)) {
                    Some(close) => format!("did you mean {close}?"),
                    None => "`karez table list` shows the tables, and --warehouse chooses another warehouse".into(),
                };
                Err(Error::not_found(format!("there is no table {name} in {}", self.root.display())).with_fix(fix))
            }
        }
    }

    pub fn table_at_version(&self, name: &TableName, version: u64) -> Result<Table> {
        let target = Target::Table(name.clone());
        match delta::open(&target, &self.path(name, ""), Some(version))? {
            Some(table) => Ok(table),
            None => Some(self.require(&target)?).filter(|table| table.version() == version).ok_or_else(|| {
                Error::not_found(format!("{name} is a directory table, which keeps no earlier versions"))
            }),
        }
    }

    /// The directory table whose files lie in this folder.
    pub fn table_over(&self, folder: &Path) -> Result<Option<TableName>> {
        let folder = disk::resolve(folder)?;
        for database in self.databases()? {
            for name in self.named(&database, ENTRY_ENDING)? {
                if let Some(entry) = disk::read_json::<Entry>(&self.entry_path(&name))?
                    && self.folder_of(&name, &entry.definition.options)? == folder
                {
                    return Ok(Some(name));
                }
            }
        }
        Ok(None)
    }

    /// Reads a folder under the caller's schema. `format` is for the files that karez didn't write.
    pub fn folder(&self, target: &Target, schema: &TableSchema, format: &FileFormat) -> Result<Table> {
        let Target::Directory(path) = target else { return self.require(target) };
        let options = TableOptions { format: Some(format.clone()), ..TableOptions::default() };
        let definition = Definition { schema: schema.clone(), options, properties: Properties::new() };
        let table = directory::open(target, &disk::resolve(path)?, DefinedBy::Caller(&definition))?;
        table.filter(|_| path.is_dir()).ok_or_else(|| Error::not_found(format!("there is no folder {target}")))
    }

    fn folder_of(&self, name: &TableName, options: &TableOptions) -> Result<PathBuf> {
        disk::resolve(&options.location.clone().unwrap_or_else(|| self.path(name, "")))
    }

    /// Where a table that doesn't exist yet would lie.
    pub(crate) fn new_place(&self, target: &Target, options: &TableOptions) -> Result<Place> {
        let (folder, managed) = match target {
            Target::Directory(path) => (disk::resolve(path)?, false),
            Target::Table(name) if self.view(name)?.is_some() => {
                return Err(Error::invalid(format!("{name} is a view")));
            }
            Target::Table(name) if options.format.is_some() => (self.folder_of(name, options)?, false),
            Target::Table(_) if options.location.is_some() || options.external => {
                return Err(Error::invalid("a table with a location of its own needs a file format"));
            }
            Target::Table(name) => (self.path(name, ""), true),
        };
        if !managed {
            folder.ancestors().try_for_each(directory::refuse_managed)?;
        }
        if managed && directory::has_record(&folder) {
            return Err(Error::invalid(format!("{} already holds the plain files of another load", folder.display()))
                .with_fix("move the folder away, or choose another name"));
        }
        if !managed
            && (self.root.starts_with(&folder)
                || disk::parent(&folder) == &*self.root && folder.extension() == Some("db".as_ref()))
        {
            return Err(Error::invalid(format!("{} holds the warehouse or one of its databases", folder.display()))
                .with_fix("give the table a folder of its own"));
        }
        Ok(Place { target: target.clone(), folder, managed })
    }

    pub(crate) fn staging(&self, place: &Place, session: Option<&str>) -> Staging {
        let inside = place.folder.starts_with(&self.root) && !self.database_is_elsewhere(place);
        Staging::new(if inside { &self.root } else { disk::parent(&place.folder) }, session)
    }

    /// Links can't cross disks, and a database's folder may lead to another.
    fn database_is_elsewhere(&self, place: &Place) -> bool {
        use std::os::unix::fs::MetadataExt;
        let device = |path: &Path| fs::metadata(path).ok().map(|metadata| metadata.dev());
        device(disk::parent(&place.folder)).is_some_and(|own| Some(own) != device(&self.root))
    }

    pub fn create_table(&self, name: &TableName, schema: &TableSchema, options: &TableOptions) -> Result<Table> {
        let target = Target::Table(name.clone());
        let taken = || Error::conflict(format!("table {name} already exists"));
        if self.table(&target)?.is_some() {
            return Err(taken());
        }
        let definition = shape::new_definition(schema, options).at(|| name)?;
        let place = self.new_place(&target, options)?;
        if !place.managed {
            directory::open(&target, &place.folder, DefinedBy::Caller(&definition))?;
        }
        let staging = self.staging(&place, None);
        let mut turn = self.turn(&place)?;
        if turn.latest(None)?.is_some() {
            return Err(taken());
        }
        turn.publish(None, Change { definition: Some(definition), ..Change::new("CREATE TABLE") }, &staging)?;
        self.require(&target)
    }

    /// Returns whether there was such a table. It deletes only a folder that karez chose and owns.
    pub fn drop_table(&self, name: &TableName) -> Result<bool> {
        let entry: Option<Entry> = disk::read_json(&self.entry_path(name))?;
        let folder = self.path(name, "");
        if entry.is_none() && !delta::exists(&folder)? {
            return Ok(false);
        }
        if entry.is_none_or(|entry| owns_folder(&entry.definition.options)) {
            let place = Place { target: Target::Table(name.clone()), folder, managed: true };
            let staging = self.staging(&place, None);
            let _turn = self.turn(&place)?;
            // The table is gone in one step; deleting its files may then take its time.
            fs::rename(&place.folder, staging.new_path()?).at(|| place.folder.display())?;
            disk::sync(disk::parent(&place.folder))?;
        }
        disk::remove_durably(&self.entry_path(name)).map(|_| true)
    }

    pub fn rename_table(&self, from: &TableName, to: &TableName) -> Result<()> {
        let table = self.require(&Target::Table(from.clone()))?;
        let target = Target::Table(to.clone());
        if self.table(&target)?.is_some() || self.view(to)?.is_some() {
            return Err(Error::conflict(format!("{to} already exists")));
        }
        let place = Place::of(&table);
        let _turn = self.turn(&place)?;
        let mut unsynced = Unsynced::default();
        unsynced.create_folder(&self.database_path(to.database()))?;
        if let Some(mut entry) = directory::state(&table).and_then(|state| state.entry.clone()) {
            if entry.definition.options.external {
                entry.definition.options.location = Some(place.folder.clone());
            }
            // Both names exist for a moment, so that a crash leaves the files under one of them.
            disk::put_json(&self.entry_path(to), &entry)?;
        }
        if owns_folder(table.options()) {
            let moved =
                fs::rename(self.path(from, ""), self.path(to, "")).at(|| self.path(to, "").display().to_string());
            moved.inspect_err(|_| _ = fs::remove_file(self.entry_path(to)))?;
        }
        [from, to].iter().for_each(|name| unsynced.add(&self.database_path(name.database())));
        unsynced.sync()?;
        disk::remove_durably(&self.entry_path(from)).map(drop)
    }
}

fn owns_folder(options: &TableOptions) -> bool {
    !options.external && options.location.is_none()
}
