//! `import`, `import-all-tables` and `create-hive-table`.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use karez_core::{
    Context, Cursor, CursorStart, DatabaseUrl, Error, Layout, Mode, Relation, Reshape, Result, Selection, TableSchema,
    Target, Transfer,
};
use karez_db::{quote_name, quote_table, quote_text};
use karez_sqoop::{Converter, Destination, Existing, Import, Mapping};
use karez_transfer::{Report, Run};
use karez_warehouse::Warehouse;

use super::place::Place;
use super::start::{Progress, Start};
use super::{Call, database};
use crate::import::show_progress;

pub struct Importer<'a> {
    call: &'a Call<'a>,
    url: DatabaseUrl,
    pub warehouse: Warehouse,
    run: Run,
}

/// An import, resolved against the database and the warehouse.
pub struct Resolved {
    pub place: Place,
    pub mapping: Mapping,
    pub source: TableSchema,
}

pub fn one(call: &Call, job: Option<&Progress>) -> Result<Report> {
    let import = Import::lower(&call.arguments, None, call.arguments.has("hive-import"))?;
    import.warnings.iter().for_each(|warning| call.log.warn(warning));
    let importer = Importer::connect(call)?;
    let report = importer.import(import, job)?;
    call.log.json(&report);
    Ok(report)
}

pub fn all(call: &Call) -> Result<()> {
    if call.arguments.has("hive-table") {
        return Err(Error::invalid("--hive-table would put every table in one").with_fix("use --hive-database"));
    }
    let (importer, excluded) = (Importer::connect(call)?, call.arguments.list("exclude-tables")?);
    let tables = importer.run.tables(&["*".into()], &[])?;
    for unknown in excluded.iter().filter(|name| !tables.iter().any(|table| table.trim_matches('"') == *name)) {
        call.log.warn(format_args!("--exclude-tables names {unknown}, which is not a table."));
    }
    let mut reports = Vec::new();
    for table in tables.iter().filter(|table| !excluded.iter().any(|name| name == table.trim_matches('"'))) {
        let import = Import::lower(&call.arguments, Some(table), call.arguments.has("hive-import"))?;
        import.warnings.iter().filter(|_| reports.is_empty()).for_each(|warning| call.log.warn(warning));
        reports.push(importer.import(import, None)?);
    }
    call.log.json(&reports);
    Ok(())
}

pub fn create_hive_table(call: &Call) -> Result<()> {
    let (import, importer) = (Import::lower(&call.arguments, None, true)?, Importer::connect(call)?);
    let Resolved { place, mapping, source } = importer.resolve(&import)?;
    if let (Target::Table(name), Existing::Nothing) = (&place.target, &place.existing) {
        let mut schema = mapping.schema(&source)?;
        schema.partition_by = place.partition.columns().map(str::to_owned).collect();
        let levels = schema.partition_by.iter().map(|name| Arc::new(Field::new(name, DataType::Utf8, true)));
        schema.columns =
            TableSchema::new(schema.columns.fields().iter().cloned().chain(levels).collect::<Vec<_>>()).columns;
        importer.warehouse.create_table(name, &schema, &place.options)?;
        call.log.info(format_args!("Created {name} in {}.", importer.warehouse.root().display()));
    } else {
        call.log.info(format_args!("{} already exists.", place.target));
    }
    call.log.json(&serde_json::json!({ "table": place.target.to_string() }));
    Ok(())
}

impl<'a> Importer<'a> {
    pub fn connect(call: &'a Call) -> Result<Self> {
        let (url, warehouse) = (database::url(call)?, call.context.warehouse()?);
        let run =
            Run::new(Import::source(&call.arguments, url.clone())?, warehouse.clone(), call.context.cancel().clone())?;
        Ok(Self { call, url, warehouse, run })
    }

    fn resolve(&self, import: &Import) -> Result<Resolved> {
        self.resolve_in(Place::find(&self.warehouse, import, self.call.log)?, import)
    }

    pub fn resolve_in(&self, mut place: Place, import: &Import) -> Result<Resolved> {
        let source = self.run.describe(&Selection { split_by: None, ..import.selection.clone() })?;
        let is_hive = matches!(import.destination, Destination::Hive { .. });
        let table_has_instants = matches!(&place.existing, Existing::Table(columns) if database::has_instants(columns));
        let needs_zone = table_has_instants || database::has_instants(&source.columns);
        let zone = || if needs_zone { self.run.with_connection(database::session_zone) } else { Ok(None) };
        let converter = Converter::new(&self.call.arguments, zone)?;
        if let Some(Layout::Text(text)) = place.options.format.as_mut().map(|format| &mut format.layout) {
            text.time_zone = converter.zone();
        }
        let mut mapping =
            Mapping::new(&self.call.arguments, &self.url, converter, place.format.layout.clone(), is_hive)?;
        mapping.existing = place.existing.clone();
        Ok(Resolved { place, mapping, source })
    }

    /// Sqoop imports only what lies between the bounds. It also drops the rows with NULL there, which karez keeps.
    fn apply_bounds(&self, import: &mut Import, source: &TableSchema) -> Result<()> {
        let Some(query) = self.call.arguments.filled("boundary-query")? else { return Ok(()) };
        let answer = self.run.execute(&Import::fill(query, "(1 = 1)")).at(|| "--boundary-query")?;
        let Some([low, high]) = answer.rows.first().and_then(|row| row.first_chunk()) else {
            return Err(Error::invalid("--boundary-query must give one row of two values"));
        };
        let column = match source.key.first() {
            Some(key) if !self.call.arguments.has("split-by") => quote_name(self.url.engine, key),
            _ => self.call.arguments.require("split-by")?.to_owned(),
        };
        let literal = |bound: &Option<String>| match bound {
            Some(number) if number.parse::<i128>().is_ok_and(|parsed| parsed.to_string() == *number) => number.clone(),
            Some(text) => quote_text(self.url.engine, text),
            None => "NULL".into(),
        };
        import.narrow(&format!("{column} BETWEEN {} AND {} OR {column} IS NULL", literal(low), literal(high)));
        Ok(())
    }

    fn import(&self, mut import: Import, job: Option<&Progress>) -> Result<Report> {
        let log = self.call.log;
        let Resolved { place, mapping, source } = self.resolve(&import)?;
        self.apply_bounds(&mut import, &source)?;
        let has_own_columns = import.selection.columns.is_empty();
        let all_columns = if has_own_columns {
            source
        } else {
            self.run.describe(&Selection::new(import.selection.relation.clone())).unwrap_or(source)
        };
        if let Some(split_by) = import.selection.split_by.take_if(|name| all_columns.position(name).is_none()) {
            log.warn(format_args!(
                "--split-by {split_by} is not a column of the result, so karez divides the work itself."
            ));
        }
        let zone = mapping.converter.zone();
        let mut transfer = Transfer {
            selection: import.selection,
            table_options: place.options.clone(),
            partition: place.partition.clone(),
            mode: Some(import.mode),
            key: import.key,
            reshape: Some(Arc::new(mapping)),
            ..Transfer::new(Relation::Table(String::new()), place.target.clone())
        };
        if let Some(incremental) = &import.incremental {
            let mut cursor =
                Cursor { column: incremental.column.clone(), lookback: None, start: CursorStart::Checkpoint };
            transfer.cursor = Some(cursor.clone());
            let column_type =
                all_columns.position(&cursor.column).map(|position| all_columns.columns.field(position).data_type());
            let value = incremental.last_value.as_deref();
            let start = Start { value, job, is_exclusive: incremental.is_append, column_type, zone };
            cursor.start = start.choose(import.mode, &self.run.saved_mark(&transfer)?, log);
            transfer.cursor = Some(cursor);
        }
        let report =
            show_progress(log.console, &self.run.progress(), || self.run.import(&transfer)).map_err(|error| {
                match import.mode {
                    Mode::Create if error.message.ends_with("already holds rows") => {
                        let message = format!("Output directory {} already exists, and holds rows", place.target);
                        Error { message, ..error }
                    }
                    _ => error,
                }
            })?;
        self.describe(&report, &place)?;
        if self.call.arguments.has("validate") {
            self.validate(&transfer.selection.relation, report.committed.rows)?;
        }
        if let Some((incremental, mark)) =
            import.incremental.zip(report.cursor.as_ref().and_then(|cursor| cursor.mark.as_ref()))
        {
            log.info("Incremental import complete! To run another incremental import of all data following this import, supply the following arguments:");
            log.info(format_args!(" --incremental {}", if incremental.is_append { "append" } else { "lastmodified" }));
            log.info(format_args!("  --check-column {}", incremental.column));
            log.info(format_args!("  --last-value {mark}"));
        }
        Ok(report)
    }

    fn describe(&self, report: &Report, place: &Place) -> Result<()> {
        let log = self.call.log;
        report.to_string().lines().for_each(|line| log.info(line.trim_start()));
        if self.call.arguments.has("verbose") {
            log.info(format_args!(
                "Read from {} in {} attempt(s); wrote {:?}.",
                self.url, report.attempts, place.format
            ));
        }
        log.from("mapreduce.ImportJobBase").info(format_args!("Retrieved {} records.", report.committed.rows));
        place.advice_on_nulls(&self.warehouse)?.inspect(|advice| log.info(advice));
        if let Target::Table(_) = place.target {
            log.from("hive.HiveImport")
                .info(format_args!("Hive import complete. The warehouse is {}.", self.warehouse.root().display()));
        }
        Ok(())
    }

    fn validate(&self, relation: &Relation, copied: u64) -> Result<()> {
        let sql = format!("SELECT COUNT(*) FROM {}", quote_table(self.url.engine, &relation.to_string()));
        let counted = self.run.with_connection(|connection| connection.value(&sql))?.unwrap_or_default();
        if counted != copied.to_string() {
            return Err(Error::data(format!(
                "Validation failed: {copied} rows were copied and published, and the table now has {counted}"
            ))
            .with_fix("the copy is of one moment, so this means that the table changed meanwhile"));
        }
        self.call.log.info("Data successfully validated");
        Ok(())
    }
}
