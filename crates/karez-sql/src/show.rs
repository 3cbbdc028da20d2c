//! `SHOW` and `DESCRIBE`.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::arrow::datatypes::Field;
use karez_core::{COMMENT_KEY, Compression, Error, Layout, Nesting, PartitionSpec, TableName, TextFormat, type_name};
use karez_warehouse::Table;

use crate::engine::Rows;
use crate::error::{Result, invalid};
use crate::functions::{self, regex::Pattern};
use crate::session::{Step, result_schema};
use crate::syntax::{Name, Show};

pub(crate) fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Result<Rows> {
    let rows: Vec<[String; N]> = rows.into_iter().collect();
    let column =
        |position: usize| Arc::new(StringArray::from_iter_values(rows.iter().map(|row| &row[position]))) as ArrayRef;
    Ok(Rows::of(RecordBatch::try_from_iter(header.into_iter().zip((0..N).map(column)))?))
}

/// In a pattern, `*` and `%` are any text and `|` divides choices.
fn names(header: &str, mut names: Vec<String>, pattern: Option<&String>) -> Result<Rows> {
    let pattern = pattern.map_or("*", String::as_str).replace(".*", "*").replace(['*', '%'], ".*");
    let pattern = Pattern::new(&format!("(?i)^(?:{pattern})$"))?;
    names.sort_unstable();
    names.dedup();
    let kept = names.into_iter().map(|name| Ok(pattern.finds(&name)?.then_some([name])));
    table([header], kept.collect::<Result<Vec<_>>>()?.into_iter().flatten())
}

fn column_row(field: &Arc<Field>) -> [String; 3] {
    [field.name().clone(), type_name(field.data_type()), field.metadata().get(COMMENT_KEY).cloned().unwrap_or_default()]
}

impl Step<'_> {
    pub fn show(&self, what: &Show, variables: &HashMap<String, String>) -> Result<Rows> {
        match what {
            Show::Databases { pattern } => {
                let databases = self
                    .catalog
                    .warehouse
                    .databases()?
                    .into_iter()
                    .filter(|database| self.catalog.open(database, false).is_ok());
                names("database_name", databases.collect(), pattern.as_ref())
            }
            Show::Tables { database, pattern, only_views } => {
                let database = database.as_ref().unwrap_or(&self.settings.database);
                let warehouse = self.catalog.require_database(database, false)?;
                let mut found = warehouse.views(database)?;
                for warehouse in std::iter::once(warehouse).chain(self.catalog.temporary()).filter(|_| !only_views) {
                    found.extend(warehouse.tables(database)?);
                }
                names("tab_name", found.iter().map(|name| name.table().to_owned()).collect(), pattern.as_ref())
            }
            Show::Functions { pattern } => {
                names("function", functions::names().map(str::to_owned).collect(), pattern.as_ref())
            }
            Show::Partitions(name, spec) => {
                let found = self.binder().snapshot(name)?;
                if found.schema().partition_by.is_empty() {
                    return Err(invalid(format!("{} has no partition columns", found.target())));
                }
                let mut specs: Vec<String> =
                    found.partitions_in(spec)?.iter().map(|partition| partition.spec.to_string()).collect();
                specs.sort_unstable();
                table(["partition"], specs.into_iter().map(|spec| [spec]))
            }
            Show::Columns(name) => {
                table(["field"], self.binder().named(name)?.columns.into_iter().map(|column| [column.name]))
            }
            Show::Describe { name, detailed, partition } => self.describe(name, *detailed, partition),
            Show::CreateTable(name) => {
                let full = name.resolve(&self.settings.database)?;
                let text = match self.catalog.view(&full)? {
                    Some(view) => format!(
                        "CREATE VIEW {} ({}) AS\n{}",
                        quote_table(&full),
                        view.columns.iter().map(|name| quote_name(name)).collect::<Vec<_>>().join(", "),
                        view.sql
                    ),
                    None => definition(&full, &self.binder().snapshot(name)?),
                };
                table(["createtab_stmt"], text.lines().map(|line| [line.to_owned()]))
            }
            Show::Database(name) => {
                let properties = self.catalog.require_database(name, false)?.database(name)?.unwrap_or_default();
                table(["db_name", "comment"], [[name.clone(), properties.get("comment").cloned().unwrap_or_default()]])
            }
            Show::Settings(key) => {
                let settings = self.settings.list().into_iter().map(|(key, value)| [key.to_owned(), value]);
                let mut all: Vec<_> =
                    settings.chain(variables.iter().map(|(name, value)| [name.clone(), value.clone()])).collect();
                all.retain(|[name, _]| key.as_ref().is_none_or(|key| key.trim_start_matches("hivevar:") == name));
                all.sort_unstable();
                table(["key", "value"], all)
            }
        }
    }

    fn describe(&self, name: &Name, detailed: bool, partition: &PartitionSpec) -> Result<Rows> {
        let header = ["col_name", "data_type", "comment"];
        if self.catalog.view(&name.resolve(&self.settings.database)?)?.is_some() {
            return table(header, result_schema(&self.binder().named(name)?).fields().iter().map(column_row));
        }
        let found = self.binder().snapshot(name)?;
        let (schema, partitions) = (found.schema(), found.partitions_in(partition)?);
        if partitions.is_empty() && !partition.is_empty() {
            return Err(Error::not_found(format!("there is no partition {}/{partition}", found.target())).into());
        }
        let fact = |name: &str, value: String| [name.to_owned(), value, String::new()];
        let mut rows: Vec<_> = schema.columns.fields().iter().map(column_row).collect();
        if !schema.partition_by.is_empty() {
            rows.push(fact("# Partition Information", String::new()));
            rows.extend(schema.partition_columns().iter().map(column_row));
        }
        if detailed || !partition.is_empty() {
            let (options, count) =
                (found.options(), partitions.iter().map(|partition| partition.rows).sum::<Option<u64>>());
            rows.extend([
                fact("# Detailed Information", String::new()),
                fact("Location", found.location().display().to_string()),
                fact("Table Type", if options.external { "EXTERNAL_TABLE" } else { "MANAGED_TABLE" }.into()),
                fact("Format", options.format.as_ref().map_or("delta", |format| format.layout.name()).into()),
                fact("Files", partitions.iter().map(|partition| partition.files).sum::<usize>().to_string()),
                fact("Bytes", partitions.iter().map(|partition| partition.bytes).sum::<u64>().to_string()),
            ]);
            rows.extend(count.map(|count| fact("Rows", count.to_string())));
            rows.extend(schema.comment.clone().map(|comment| fact("Comment", comment)));
            rows.extend(options.lifecycle_days.map(|days| fact("Lifecycle", days.to_string())));
            rows.extend(found.properties().iter().map(|(key, value)| fact(key, value.clone())));
        }
        table(header, rows)
    }
}

fn quote_name(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

fn quote_table(name: &TableName) -> String {
    format!("{}.{}", quote_name(name.database()), quote_name(name.table()))
}

fn quote(text: &str) -> String {
    let escape = |c: char| match c {
        '\'' | '\\' => format!("\\{c}"),
        _ if c.is_ascii_control() => format!("\\{:03o}", u32::from(c)),
        _ => c.into(),
    };
    // The backslash keeps it from being read as a variable.
    format!("'{}'", text.chars().map(escape).collect::<String>().replace("${", "$\\{"))
}

fn definition(name: &TableName, table: &Table) -> String {
    let (schema, options) = (table.schema(), table.options());
    let column = |field: &Arc<Field>| match column_row(field) {
        [name, data_type, comment] if comment.is_empty() => format!("  {} {data_type}", quote_name(&name)),
        [name, data_type, comment] => format!("  {} {data_type} COMMENT {}", quote_name(&name), quote(&comment)),
    };
    let mut columns: Vec<String> = schema.data_columns().fields().iter().map(column).collect();
    columns.extend((!schema.key.is_empty()).then(|| {
        format!("  PRIMARY KEY ({})", schema.key.iter().map(|key| quote_name(key)).collect::<Vec<_>>().join(", "))
    }));
    let mut lines = vec![format!(
        "CREATE {}TABLE {} (\n{})",
        if options.external { "EXTERNAL " } else { "" },
        quote_table(name),
        columns.join(",\n")
    )];
    lines.extend(schema.comment.iter().map(|comment| format!("COMMENT {}", quote(comment))));
    if !schema.partition_by.is_empty() {
        lines.push(format!(
            "PARTITIONED BY (\n{})",
            schema.partition_columns().iter().map(column).collect::<Vec<_>>().join(",\n")
        ));
    }
    let mut properties: Vec<(&str, String)> =
        table.properties().iter().map(|(key, value)| (key.as_str(), value.clone())).collect();
    if let Some(format) = &options.format {
        lines.push(format!(
            "STORED AS {}",
            if let Layout::Text(_) = format.layout { "TEXTFILE".into() } else { format.layout.name().to_uppercase() }
        ));
        properties.extend(format.as_text().into_iter().flat_map(text_properties));
        properties.extend(
            (format.compression != Compression::None).then(|| ("compression", format.compression.name().to_owned())),
        );
    }
    lines.extend(options.location.iter().map(|location| format!("LOCATION {}", quote(&location.to_string_lossy()))));
    if !properties.is_empty() {
        let pairs: Vec<String> =
            properties.iter().map(|(key, value)| format!("  {} = {}", quote(key), quote(value))).collect();
        lines.push(format!("TBLPROPERTIES (\n{})", pairs.join(",\n")));
    }
    lines.extend(options.lifecycle_days.map(|days| format!("LIFECYCLE {days}")));
    lines.join("\n")
}

/// Those that differ from Hive's defaults.
fn text_properties<'a>(format: &TextFormat) -> Vec<(&'a str, String)> {
    let all = |format: &TextFormat| {
        let text = |byte: u8| char::from(byte).to_string();
        let nesting =
            if let Nesting::Delimited { items, map_keys } = format.nesting { Some((items, map_keys)) } else { None };
        [
            ("field.delim", Some(format.field_delimiter.clone())),
            ("line.delim", Some(format.record_delimiter.clone())),
            ("collection.delim", nesting.map(|(items, _)| text(items))),
            ("mapkey.delim", nesting.map(|(_, keys)| text(keys))),
            ("escape.delim", format.escape.map(|escape| text(escape.mark))),
            ("quoteChar", format.quote.map(|quote| text(quote.mark))),
            ("serialization.null.format", Some(format.null_marker.clone())),
            ("serialization.encoding", format.charset.clone()),
            ("skip.header.line.count", Some(format.header_lines.to_string())),
        ]
    };
    all(format)
        .into_iter()
        .zip(all(&TextFormat::hive()))
        .filter(|(own, usual)| own != usual)
        .filter_map(|((key, value), _)| Some((key, value?)))
        .collect()
}
