//! Rows into a database table, in one transaction.

mod convert;
mod copy;
mod create;
mod encode;
pub(crate) mod limits;
mod plan;
mod send;
mod stage;
mod target;

use std::ops::Range;

use arrow::compute::concat_batches;
use karez_core::{DatabaseUrl, Engine, Error, ErrorKind, Export, ExportMode, Result, TableSchema};
use serde::{Deserialize, Serialize};

pub use self::encode::{Chunk, Encoder as ChunkEncoder, RowNamer};
pub use self::send::LoadMethod;
use self::send::{Link, Sender};
use self::stage::{STAGE, Stage};
use self::target::TargetTable;
use crate::connection::{number, quote_table, quote_text, split_table_name};
use crate::scan::find_table;
use crate::{Interrupt, connect};

const SAVEPOINT: &str = "SAVEPOINT karez";
const LOCK_SECONDS: u32 = 600;
/// A lax mode would clamp values, and others change how text is read.
const MYSQL_MODE: &str = "sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION', sql_notes = 1";

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Counts {
    pub inserted: u64,
    /// The target's rows that matched, whether or not they differed.
    pub updated: u64,
    pub deleted: u64,
    /// The rows of an update that matched none of the target's.
    pub unmatched: u64,
}

/// A connection to the database that an export writes.
pub struct Loader {
    link: Link,
    url: DatabaseUrl,
    export: Export,
    /// MySQL commits DDL at once, so a new table is filled under this name and renamed.
    draft: Option<String>,
}

/// An export whose transaction is open.
pub struct Load<'a> {
    loader: &'a mut Loader,
    table: String,
    sender: Sender,
    stage: Option<Stage>,
    rows: u64,
    deleted: u64,
    pub is_created: bool,
    pub notes: Vec<String>,
}

impl Loader {
    pub fn connect(url: &DatabaseUrl, export: &Export) -> Result<Self> {
        plan::check_options(export)?;
        Ok(Self { link: Link::open(url, export.create)?, url: url.clone(), export: export.clone(), draft: None })
    }

    pub fn interrupt(&mut self) -> Interrupt {
        self.link.connection().interrupt()
    }

    /// `None` if the table is missing and may be created.
    fn find(&mut self) -> Result<Option<TargetTable>> {
        match find_table(self.link.connection(), &self.export.table) {
            Ok((name, _)) => TargetTable::describe(self.link.connection(), &name).map(Some),
            Err(error) if error.kind == ErrorKind::NotFound && self.export.create => Ok(None),
            Err(error) if error.kind == ErrorKind::NotFound => {
                Err(Error { message: "the database has no such table".into(), ..error })
            }
            Err(error) => Err(error),
        }
    }

    /// The columns that take values, as an import would type them.
    pub fn target_schema(&mut self) -> Result<Option<TableSchema>> {
        Ok(self.find()?.map(|target| {
            let fields = target.schema.columns.fields().iter().zip(&target.columns);
            let stored: Vec<_> =
                fields.filter(|(_, column)| !column.is_generated).map(|(field, _)| field.clone()).collect();
            TableSchema { columns: TableSchema::new(stored).columns, ..target.schema.clone() }
        }))
    }

    pub fn begin(&mut self, schema: &TableSchema) -> Result<(Load<'_>, ChunkEncoder)> {
        let (engine, mode) = (self.url.engine, self.export.mode);
        self.take_turn()?;
        let session = plan::session(self.link.connection())?;
        let found = self.find()?;
        let is_created = found.is_none();
        let target = found.map_or_else(|| self.create(schema), Ok)?;
        let (mut encoder, notes) = plan::encoder(engine, &self.export, schema, &target, &session)?;
        let table = quote_table(engine, &target.name);

        let matches = matches!(mode, ExportMode::Update | ExportMode::Upsert);
        encoder.is_numbered = matches || target.refers_to_itself;
        let stage =
            encoder.is_numbered.then(|| Stage::create(&mut self.link, &table, &encoder.mappings)).transpose()?;
        let stage = stage.map(|mut stage| {
            (stage.updates, stage.inserts) = (matches, mode != ExportMode::Update);
            stage.is_indivisible = target.refers_to_itself;
            stage
        });
        let mut deleted = 0;
        if engine == Engine::Mysql {
            // The user's condition is read under the session's own mode and zone.
            self.link.run("SET sql_mode = @karez_mode")?;
            self.link.run("BEGIN")?;
        }
        if mode == ExportMode::Replace {
            // TRUNCATE would show readers an empty table, or make them wait.
            deleted = self.link.run(&format!("DELETE FROM {table}{}", self.condition()))?.affected;
        }
        if engine == Engine::Mysql {
            // A fixed offset has no repeated hour, and leaves NOW() as it was for defaults and triggers.
            let offset = session.offset.as_ref().filter(|_| encoder.mappings.iter().any(encode::Mapping::is_instant));
            let zone = offset.map(|offset| format!(", time_zone = {}", quote_text(engine, offset)));
            self.link.run(&format!("SET {MYSQL_MODE}{}", zone.unwrap_or_default()))?;
        } else if encoder.mappings.iter().any(|mapping| engine == Engine::Postgres && mapping.column.base == "money") {
            self.link.run("SET LOCAL lc_monetary = 'C'")?;
        }
        let sender = Sender::new(&mut self.link, if stage.is_some() { STAGE } else { &table }, &encoder)?;
        Ok((Load { loader: self, table, sender, stage, rows: 0, deleted, is_created, notes }, encoder))
    }

    /// Two replaces at once would each keep the other's rows, so all exports to a table but inserts take turns.
    fn take_turn(&mut self) -> Result<()> {
        let must_wait = self.export.create || self.export.mode != ExportMode::Insert;
        let (engine, (schema, table)) = (self.url.engine, split_table_name(&self.export.table));
        let table = quote_text(engine, &table.to_lowercase());
        match engine {
            Engine::Mysql => {
                self.link.run(&format!("SET @karez_mode = @@sql_mode, @karez_zone = @@time_zone, {MYSQL_MODE}"))?;
                let schema = schema.map_or_else(|| "DATABASE()".to_owned(), |schema| quote_text(engine, schema));
                let lock = format!(
                    "SELECT GET_LOCK(CONCAT('karez', HEX(CRC32({schema})), HEX(CRC32({table}))), {LOCK_SECONDS})"
                );
                if must_wait && self.link.connection().value(&lock)?.as_deref() == Some("0") {
                    return Err(Error::conflict("another export to it has not ended").with_fix("run it again later"));
                }
            }
            Engine::Postgres => {
                self.link.run("BEGIN ISOLATION LEVEL READ COMMITTED")?;
                if must_wait {
                    self.link.run(&format!("SELECT pg_advisory_xact_lock(hashtext('karez'), hashtext({table}))"))?;
                }
            }
            Engine::Sqlite => {
                self.link.run("PRAGMA foreign_keys = ON")?;
                self.link.run("BEGIN IMMEDIATE")?;
            }
        }
        Ok(())
    }

    fn create(&mut self, schema: &TableSchema) -> Result<TargetTable> {
        let key = plan::key_of_new_table(&self.export, schema)?;
        let mut name = self.export.table.clone();
        if self.url.engine == Engine::Mysql {
            let (database, table) = split_table_name(&self.export.table);
            let sum = self.link.connection().value(&format!("SELECT CRC32({})", quote_text(Engine::Mysql, table)))?;
            let prefix = database.map(|database| format!("`{database}`."));
            name = format!("{}_karez_new_{}", prefix.unwrap_or_default(), sum.unwrap_or_default());
            // A killed run may have left it.
            self.link.run(&format!("DROP TABLE IF EXISTS {}", quote_table(Engine::Mysql, &name)))?;
            self.draft = Some(quote_table(Engine::Mysql, &name));
        }
        create::create_table(self.link.connection(), &name, schema, &key)?;
        TargetTable::describe(self.link.connection(), &name)
    }

    fn condition(&self) -> String {
        self.export.filter.as_ref().map(|filter| format!(" WHERE ({filter}\n)")).unwrap_or_default()
    }

    /// Undoes a load that was not committed. A server that can't be reached does the same by itself, but for a draft.
    pub fn abandon(mut self) {
        let has_ended = self.link.run("ROLLBACK").is_ok();
        if let Some(sql) = self.draft.map(|draft| format!("DROP TABLE IF EXISTS {draft}")) {
            let _ =
                if has_ended { self.link.run(&sql) } else { connect(&self.url).and_then(|mut other| other.run(&sql)) };
        }
    }
}

impl Load<'_> {
    pub fn method(&self) -> LoadMethod {
        self.sender.method
    }

    pub fn send(&mut self, mut chunk: Chunk, encoder: &ChunkEncoder, namer: RowNamer<'_>) -> Result<()> {
        let (link, sender) = (&mut self.loader.link, &self.sender);
        // PostgreSQL names the line itself, and many savepoints in one transaction slow its other sessions.
        let names_lines = self.loader.url.engine == Engine::Postgres;
        if !names_lines {
            link.run(SAVEPOINT)?;
        }
        self.rows += chunk.rows();
        let Err(error) = sender.send(link, &chunk.batches, std::mem::take(&mut chunk.bytes)) else {
            return if names_lines { Ok(()) } else { link.run(&format!("RELEASE {SAVEPOINT}")).map(drop) };
        };
        let found = if names_lines {
            copy_line(&error)
        } else {
            let rows = concat_batches(chunk.batches[0].schema_ref(), &chunk.batches)?;
            first_failure(link, &error, chunk.rows(), |link, range| {
                let (part, mut bytes) = (rows.slice(range.start as usize, range.count()), Vec::new());
                encoder.write(&part, &mut bytes)?;
                sender.send(link, &[part], bytes)
            })
        };
        Err(match found {
            Some((row, error)) => error.at(chunk.name_row(row as usize, namer)),
            None if is_about_rows(&error) => {
                error.at(format_args!("from {} to {}", namer(chunk.offset + 1), namer(self.rows)))
            }
            None => error,
        })
    }

    /// Does all but commit.
    pub fn finish(&mut self, namer: RowNamer<'_>) -> Result<Counts> {
        let counts = match &self.stage {
            Some(stage) => stage.apply(&mut self.loader.link, self.rows, namer)?,
            None => Counts { inserted: self.rows, ..Counts::default() },
        };
        if self.loader.export.filter.is_some() {
            if self.loader.url.engine == Engine::Mysql {
                self.loader.link.run("SET sql_mode = @karez_mode, time_zone = @karez_zone")?;
            }
            let sql = format!("SELECT COUNT(*) FROM {}{}", self.table, self.loader.condition());
            let [inside] = self.loader.link.connection().row(&sql)?;
            if let outside @ 1.. = self.rows.saturating_sub(number(&inside).unwrap_or_default()) {
                return Err(Error::data(format!(
                    "{outside} of the {} rows don't meet the condition of the replace, so a second run would double them",
                    self.rows
                ))
                .with_fix("export only the rows that --where covers, or widen it"));
            }
        }
        Ok(Counts { deleted: self.deleted, ..counts })
    }

    pub fn commit(self) -> Result<()> {
        let Loader { link, draft, export, url } = self.loader;
        link.run("COMMIT").map_err(|error| match error.kind {
            // Not transient: a blind retry could insert the rows twice.
            ErrorKind::Connection => Error::new(ErrorKind::Database, error.at("while committing").message)
                .with_fix("the table has either all of the rows or none; look before you run an insert again"),
            _ => error,
        })?;
        if let Some(name) = draft {
            link.run(&format!("RENAME TABLE {name} TO {}", quote_table(url.engine, &export.table)))?;
        }
        *draft = None;
        Ok(())
    }
}

fn is_about_rows(error: &Error) -> bool {
    matches!(error.kind, ErrorKind::Data | ErrorKind::Database)
}

/// Halves the rows of a statement that failed after [`SAVEPOINT`], until one row fails alone.
fn first_failure(
    link: &mut Link,
    error: &Error,
    rows: u64,
    mut attempt: impl FnMut(&mut Link, Range<u64>) -> Result<()>,
) -> Option<(u64, Error)> {
    let (mut suspects, undo) = (0..rows, format!("ROLLBACK TO {SAVEPOINT}"));
    is_about_rows(error).then(|| link.run(&undo).ok())??;
    while !suspects.is_empty() {
        let middle = suspects.start + (suspects.end - suspects.start).div_ceil(2);
        match attempt(link, suspects.start..middle) {
            Ok(()) => {
                suspects.start = middle;
                link.run(SAVEPOINT).ok()?;
            }
            Err(error) => {
                is_about_rows(&error).then(|| link.run(&undo).ok())??;
                if middle == suspects.start + 1 {
                    // MySQL counts the rows of the statement, which by now has one.
                    return Some((suspects.start, Error::data(error.message.replace(" at row 1 ", " "))));
                }
                suspects.end = middle;
            }
        }
    }
    None
}

/// Takes `COPY orders, line 7` out of an error, in any language.
fn copy_line(error: &Error) -> Option<(u64, Error)> {
    let start = error.message.rfind("COPY ")?;
    let (message, place) = error.message.split_at(start);
    let (_, place) = place.split_once(", ")?;
    let digits = place.trim_start_matches(|character: char| !character.is_ascii_digit());
    let (line, rest) = digits.split_at(digits.find(|character: char| !character.is_ascii_digit())?);
    let (column, code) = rest.rsplit_once(" (")?;
    let column = column.split(':').next().unwrap_or_default();
    let message = format!("{}{column} ({code}", message.trim_end_matches([';', ' ', '\n']));
    Some((line.parse::<u64>().ok()?.checked_sub(1)?, Error::data(message)))
}
