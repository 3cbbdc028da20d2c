//! `karez export`.

use std::process::ExitCode;

use clap::{Args, ValueEnum};
use karez_core::{Context as _, DatabaseUrl, Error, Export, ExportMode, PartitionSpec, Result, TableSchema, Target};
use karez_formats::Batches;
use karez_sql::{Session, Settings};
use karez_transfer::{ExportReport, Exporter, row_number};
use karez_warehouse::Table;

use super::login::LoginOptions;
use super::show_progress;
use crate::context::Context;
use crate::workflow::DateOptions;

#[derive(Args)]
#[command(allow_missing_positional = true)]
pub struct ExportCommand {
    /// A table of the warehouse, or a partition such as shop.orders/ds=20270101
    #[arg(value_name = "DB.TABLE", required_unless_present = "query")]
    table: Option<String>,
    /// mysql://USER@HOST/DATABASE, postgres://USER@HOST/DATABASE, sqlite:PATH, their jdbc: forms, or env:VARIABLE
    url: String,
    /// Export the result of this query, in the warehouse's SQL
    #[arg(long, value_name = "SQL", allow_hyphen_values = true, conflicts_with_all = ["table", "columns", "exclude_columns"])]
    query: Option<String>,
    /// The database's table
    #[arg(long, value_name = "TABLE")]
    to: String,
    #[arg(long, value_enum, default_value = "insert")]
    mode: ModeName,
    /// The columns that update and upsert match on [default: the target's primary key]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    key: Vec<String>,
    /// Replace only the rows that meet this condition, in the database's SQL
    #[arg(long = "where", value_name = "SQL", allow_hyphen_values = true)]
    filter: Option<String>,
    /// Create the table if it is missing
    #[arg(long)]
    create: bool,
    /// Only these columns; the target's others take their defaults
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    columns: Vec<String>,
    /// All columns but these
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    exclude_columns: Vec<String>,
    #[command(flatten)]
    login: LoginOptions,
    #[command(flatten)]
    dates: DateOptions,
}

#[derive(Clone, Copy, ValueEnum)]
enum ModeName {
    /// Add the rows; one whose key is taken is an error
    Insert,
    /// Change the rows that have the same key, and add none
    Update,
    /// Change the rows that have the same key, and add the others
    Upsert,
    /// Put the rows in the place of all that are there, or of those that --where chooses
    Replace,
}

impl ExportCommand {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        let dates = self.dates.bind(context)?;
        let names = |list: &[String]| list.iter().map(|name| name.trim().to_owned()).collect::<Vec<_>>();
        let export = Export {
            table: dates.expand(&self.to)?,
            mode: match self.mode {
                ModeName::Insert => ExportMode::Insert,
                ModeName::Update => ExportMode::Update,
                ModeName::Upsert => ExportMode::Upsert,
                ModeName::Replace => ExportMode::Replace,
            },
            key: names(&self.key),
            filter: self.filter.as_ref().map(|filter| dates.expand(filter)).transpose()?,
            create: self.create,
        };
        // The text is not shown, since it may hold a password.
        if self.table.as_ref().is_some_and(|table| table.contains("://") || table.starts_with("sqlite:")) {
            return Err(Error::invalid("the URL stands where the warehouse's table should")
                .with_fix("write karez export DB.TABLE URL --to TABLE"));
        }
        let (url, warehouse) = (self.login.url(&self.url)?, context.warehouse()?);
        let report = match &self.query {
            Some(sql) => {
                let exporter = Exporter::connect(&url, &export, context.cancel())?;
                let settings = Settings { zone: dates.scheduled().time_zone().clone(), ..Settings::default() };
                let mut session = Session::new(warehouse, settings, context.cancel().clone());
                let rows = session.query(&dates.expand(sql)?).at(|| "--query")?;
                send(context, exporter, &TableSchema::new(rows.schema().fields().clone()), Box::new(rows), 0)
            }
            None => {
                let (name, partition) = PartitionSpec::after_table(&dates.expand(&self.table.unwrap_or_default())?)?;
                let table = warehouse.require(&Target::Table(name))?;
                export_columns(
                    context,
                    &url,
                    &table,
                    &partition,
                    &export,
                    (&names(&self.columns), &names(&self.exclude_columns)),
                )
            }
        }?;
        context.console.result(&report, || &report);
        Ok(ExitCode::SUCCESS)
    }
}

/// A column that `partition` gives a value to is left out if the target lacks it.
pub fn export_table(
    context: &Context,
    url: &DatabaseUrl,
    table: &Table,
    partition: &PartitionSpec,
    export: &Export,
) -> Result<ExportReport> {
    export_columns(context, url, table, partition, export, (&[], &[]))
}

fn export_columns(
    context: &Context,
    url: &DatabaseUrl,
    table: &Table,
    partition: &PartitionSpec,
    export: &Export,
    (chosen, excluded): (&[String], &[String]),
) -> Result<ExportReport> {
    // A replace from a partition that is yet to be loaded would empty the target.
    if !partition.is_empty() && table.partitions_in(partition)?.is_empty() {
        return Err(Error::not_found(format!("{} has no partition {partition}", table.target()))
            .with_fix(format_args!("`karez table show {}` lists its partitions", table.target())));
    }
    let whole = table.schema();
    let positions = |names: &[String]| names.iter().map(|name| whole.require(name)).collect::<Result<Vec<_>>>();
    let (chosen, excluded) = (positions(chosen).at(|| "--columns")?, positions(excluded).at(|| "--exclude-columns")?);
    let mut exporter = Exporter::connect(url, export, context.cancel())?;
    let target = exporter.target_schema()?;
    let is_sent = |position: &usize| {
        let name = whole.columns.field(*position).name();
        let is_unwanted =
            partition.value(name).is_some() && target.as_ref().is_some_and(|t| t.position(name).is_none());
        !excluded.contains(position) && if chosen.is_empty() { !is_unwanted } else { chosen.contains(position) }
    };
    let columns: Vec<usize> = (0..whole.columns.fields().len()).filter(is_sent).collect();
    let mut schema = TableSchema { columns: whole.columns.project(&columns)?.into(), ..whole.clone() };
    let is_kept = |name: &String| whole.position(name).is_some_and(|position| columns.contains(&position));
    schema.partition_by.retain(is_kept);
    if !schema.key.iter().all(is_kept) {
        schema.key.clear();
    }
    let expected_rows = table.files(partition)?.iter().filter_map(|file| file.rows()).sum();
    send(context, exporter, &schema, table.scan(partition, Some(&columns))?, expected_rows)
}

fn send(
    context: &Context,
    exporter: Exporter,
    schema: &TableSchema,
    rows: Batches,
    expected: u64,
) -> Result<ExportReport> {
    show_progress(context.console, &exporter.progress(expected), || exporter.run(schema, rows, &row_number))
}
