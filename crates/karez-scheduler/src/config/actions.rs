//! What tasks do. A job holds the same structures, with their parameters filled in.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroUsize;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use wildmatch::WildMatch;

use super::{List, Period};

/// Copies tables, or a query's result, from a source into the warehouse.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct SyncSpec {
    /// The name of a source.
    pub from: Option<String>,
    /// Names and patterns, such as [orders, "pay_*", "!pay_tmp"]. Each table is an instance of its own.
    #[serde(alias = "table")]
    pub tables: List<String>,
    /// A query in the source's SQL, instead of tables.
    pub query: Option<String>,
    /// DATABASE.TABLE, in which {table} and {schema} stand for the source's names.
    pub to: Option<String>,
    /// The default is to merge or append under a cursor, and else to replace.
    pub mode: Option<SyncMode>,
    /// The partition to write, such as "ds=${bizdate}".
    pub partition: Option<String>,
    /// Columns, or NAME=EXPRESSION, whose values choose each row's partition.
    pub partition_by: List<String>,
    /// A condition in the source's SQL.
    #[serde(rename = "where")]
    pub filter: Option<String>,
    pub columns: List<String>,
    pub exclude_columns: List<String>,
    /// Overrides the source's primary key.
    pub key: List<String>,
    /// A column that rises with each new or changed row; only those are read.
    pub cursor: Option<String>,
    /// How far back a time cursor reads again.
    pub lookback: Option<Period>,
    /// How often rows that the source has deleted are removed from a merged table.
    pub reconcile_deletes: Option<Reconcile>,
    /// Partitions expire this long after their last change, such as 400d.
    pub lifecycle: Option<Period>,
    /// What a new column of the source does. Any other change stops the table.
    pub schema_change: Option<SchemaChange>,
    /// Connections that read at once.
    pub parallel: Option<NonZeroUsize>,
    pub split_by: Option<String>,
    /// Stores NULL for values that no typed column can hold, instead of stopping.
    pub null_unfit_values: Option<bool>,
    /// Other settings for single tables or patterns.
    pub overrides: BTreeMap<String, SyncSpec>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum SyncMode {
    Replace,
    ReplacePartitions,
    Append,
    Merge,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Reconcile {
    Always,
    Daily,
    Weekly,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SchemaChange {
    AddColumns,
    Stop,
}

pub fn is_pattern(table: &str) -> bool {
    table.contains(['*', '?']) || table.starts_with('!')
}

/// `schema.table` in its parts; the schema is empty if there is none.
pub(crate) fn split_schema(table: &str) -> (&str, &str) {
    let quoted = table.strip_prefix('"').and_then(|rest| rest.find('"')).unwrap_or(0);
    table[quoted..].find('.').map_or(("", table), |dot| (&table[..quoted + dot], &table[quoted + dot + 1..]))
}

/// In any letter case, and with or without the table's schema.
fn matches(pattern: &str, table: &str) -> bool {
    let pattern = WildMatch::new_case_insensitive(pattern);
    pattern.matches(table) || pattern.matches(split_schema(table).1)
}

impl SyncSpec {
    /// The settings of one table: patterns' overrides apply first, then its own.
    pub fn for_table(&self, table: &str) -> Self {
        let mut spec = Self { overrides: BTreeMap::new(), tables: List::default(), ..self.clone() };
        let matching = self.overrides.iter().filter(|(name, _)| !table.is_empty() && matches(name, table));
        let (patterns, own): (Vec<_>, Vec<_>) = matching.partition(|(name, _)| is_pattern(name));
        for (_, other) in patterns.into_iter().chain(own) {
            macro_rules! take {
                ($unset:ident: $($field:ident)*) => { $(if !other.$field.$unset() { spec.$field.clone_from(&other.$field); })* };
            }
            take!(is_none: to mode partition filter cursor lookback reconcile_deletes lifecycle schema_change);
            take!(is_none: parallel split_by null_unfit_values);
            take!(is_empty: partition_by columns exclude_columns key);
        }
        // An empty text in an override takes the task's setting away.
        for text in [&mut spec.partition, &mut spec.filter, &mut spec.cursor] {
            text.take_if(|text| text.is_empty());
        }
        spec.tables.0.extend((!table.is_empty()).then(|| table.to_owned()));
        spec
    }

    /// Whether the patterns take this table.
    pub fn selects(&self, table: &str) -> bool {
        let (mut taken, mut excluded) = (false, false);
        for pattern in &self.tables.0 {
            match pattern.strip_prefix('!') {
                Some(pattern) => excluded |= matches(pattern, table),
                None => taken |= pattern == table || (is_pattern(pattern) && matches(pattern, table)),
            }
        }
        taken && !excluded
    }
}

/// Writes a warehouse table or partition to a database, in one transaction.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ExportSpec {
    /// DATABASE.TABLE in the warehouse.
    pub from: String,
    pub partition: Option<String>,
    /// SOURCE.TABLE.
    pub to: String,
    pub mode: ExportKind,
    /// What update and upsert match on. The default is the target's primary key.
    #[serde(default)]
    pub key: List<String>,
    /// Bounds a replace, in the target's SQL.
    #[serde(rename = "where")]
    pub filter: Option<String>,
    /// Creates the table if it is missing.
    #[serde(default)]
    pub create: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ExportKind {
    Insert,
    Update,
    Upsert,
    Replace,
}

/// Loads a delimited file, or a folder of them, into an existing table.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct UploadSpec {
    /// Relative to the project's folder.
    pub file: String,
    /// DATABASE.TABLE.
    pub to: String,
    pub partition: Option<String>,
    /// Adds to the table or partition instead of replacing it.
    #[serde(default)]
    pub append: bool,
    /// The default is a comma.
    pub delimiter: Option<String>,
    /// The default is utf8.
    pub encoding: Option<String>,
    /// Skips the first line.
    #[serde(default)]
    pub header: bool,
    /// The text that stands for NULL.
    pub null_marker: Option<String>,
    /// How many rows that don't fit the table may be set aside.
    pub max_bad_rows: Option<u64>,
}

/// Compares a warehouse table with its source, and fails if they differ.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct VerifySpec {
    /// The name of a source.
    pub from: String,
    pub table: String,
    /// DATABASE.TABLE.
    pub to: String,
    pub partition: Option<String>,
    /// A condition in the source's SQL.
    #[serde(rename = "where")]
    pub filter: Option<String>,
    /// Mends the differences instead of failing.
    #[serde(default)]
    pub repair: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Sync(Box<SyncSpec>),
    /// Finds the tables that a sync's patterns take.
    ListTables(Vec<String>),
    Sql {
        file: Option<String>,
        text: String,
    },
    Export(ExportSpec),
    Upload(UploadSpec),
    Verify(VerifySpec),
    Shell(String),
    Upkeep,
}

/// A script as it is, and anything else as the settings that are given.
impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let settings = match self {
            Self::Sql { text, .. } | Self::Shell(text) => return f.write_str(text.trim_end()),
            Self::ListTables(patterns) => return write!(f, "list the tables that match {}", patterns.join(", ")),
            Self::Upkeep => return f.write_str("expire and vacuum every table"),
            other => serde_json::to_value(other).unwrap_or_default(),
        };
        let settings = settings[self.kind()].as_object().into_iter().flatten();
        let lines = settings.filter_map(|(key, value)| match value {
            Value::Null | Value::Object(_) | Value::Bool(false) => None,
            Value::Array(items) if items.is_empty() => None,
            Value::Array(items) => {
                Some(format!("{key}: {}", items.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(", ")))
            }
            Value::String(text) => Some(format!("{key}: {text}")),
            other => Some(format!("{key}: {other}")),
        });
        f.write_str(&lines.collect::<Vec<_>>().join("\n"))
    }
}

impl Action {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Sync(_) | Self::ListTables(_) => "sync",
            Self::Sql { .. } => "sql",
            Self::Export(_) => "export",
            Self::Upload(_) => "upload",
            Self::Verify(_) => "verify",
            Self::Shell(_) => "shell",
            Self::Upkeep => "upkeep",
        }
    }

    pub fn source(&self) -> Option<&str> {
        match self {
            Self::Sync(sync) => sync.from.as_deref(),
            Self::Export(export) => export.to.split_once('.').map(|(source, _)| source),
            Self::Verify(verify) => Some(&verify.from),
            _ => None,
        }
    }

    /// Every text that may hold parameters, under its key in the file.
    pub(crate) fn templates(&mut self) -> Vec<(&'static str, &mut String)> {
        let texts = match self {
            Self::Sync(sync) => vec![
                ("to", sync.to.as_mut()),
                ("query", sync.query.as_mut()),
                ("partition", sync.partition.as_mut()),
                ("where", sync.filter.as_mut()),
            ],
            Self::Export(export) => vec![
                ("from", Some(&mut export.from)),
                ("to", Some(&mut export.to)),
                ("partition", export.partition.as_mut()),
                ("where", export.filter.as_mut()),
            ],
            Self::Upload(upload) => vec![
                ("file", Some(&mut upload.file)),
                ("to", Some(&mut upload.to)),
                ("partition", upload.partition.as_mut()),
            ],
            Self::Verify(verify) => vec![
                ("table", Some(&mut verify.table)),
                ("to", Some(&mut verify.to)),
                ("partition", verify.partition.as_mut()),
                ("where", verify.filter.as_mut()),
            ],
            Self::Sql { text, .. } | Self::Shell(text) => vec![("", Some(text))],
            Self::ListTables(_) | Self::Upkeep => Vec::new(),
        };
        texts.into_iter().filter_map(|(key, text)| Some((key, text?))).collect()
    }

    pub fn partition(&self) -> Option<&str> {
        match self {
            Self::Sync(sync) => sync.partition.as_deref(),
            Self::Export(export) => export.partition.as_deref(),
            Self::Upload(upload) => upload.partition.as_deref(),
            Self::Verify(verify) => verify.partition.as_deref(),
            _ => None,
        }
    }
}
