//! A table's definition as Delta's `metaData` and `protocol` actions.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::Schema;
use deltalake_core::kernel::engine::arrow_conversion::{TryFromArrow, TryFromKernel};
use deltalake_core::kernel::{Metadata, StructType, contains_timestampntz};
use jiff::Timestamp;
use karez_core::{Error, Result, TableOptions, TableSchema};
use serde::{Deserialize, Serialize};
use serde_json::json;
use uuid::Uuid;

use crate::table::{Definition, Properties};

/// Set to `false`, it makes merges rewrite files, for readers that know no deletion vectors.
pub const VECTORS_PROPERTY: &str = "delta.enableDeletionVectors";
const KEY_PROPERTY: &str = "karez.key";
const LIFECYCLE_PROPERTY: &str = "karez.lifecycleDays";

const VECTORS: &str = "deletionVectors";
const WALL_CLOCKS: &str = "timestampNtz";
/// What writer version 2 implies.
const BASIC_FEATURES: [&str; 2] = ["appendOnly", "invariants"];
/// These ask nothing of a writer that doesn't use them.
const IDLE_FEATURES: [&str; 3] = ["domainMetadata", "vacuumProtocolCheck", "variantType"];

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Protocol {
    min_reader_version: u32,
    min_writer_version: u32,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    reader_features: BTreeSet<String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    writer_features: BTreeSet<String>,
}

impl Protocol {
    /// The lowest protocol, from this one up, that can describe the table: the lower, the more readers.
    pub fn raised_for(&self, metadata: &Metadata) -> Result<Self> {
        let mut raised = self.clone();
        raised.min_reader_version = self.min_reader_version.max(1);
        raised.min_writer_version = self.min_writer_version.max(2);
        let wall_clocks = contains_timestampntz(metadata.parse_schema().map_err(Error::invalid)?.fields());
        let vectors = property(Some(metadata), VECTORS_PROPERTY) == Some("true");
        for (feature, _) in [(WALL_CLOCKS, wall_clocks), (VECTORS, vectors)].into_iter().filter(|(_, used)| *used) {
            if raised.min_writer_version < 7 {
                raised.writer_features.extend(BASIC_FEATURES.map(String::from));
            }
            (raised.min_reader_version, raised.min_writer_version) = (3, 7);
            raised.reader_features.insert(feature.to_owned());
            raised.writer_features.insert(feature.to_owned());
        }
        Ok(raised)
    }

    pub fn check_readable(&self, metadata: Option<&Metadata>) -> Result<()> {
        let known = |feature: &&str| is_writable(feature) || ["v2Checkpoint", "columnMapping"].contains(feature);
        let mapped = property(metadata, "delta.columnMapping.mode").is_some_and(|mode| mode != "none");
        let unknown = self.reader_features.iter().map(String::as_str).find(|feature| !known(feature));
        refuse(
            "read",
            unknown
                .or(mapped.then_some("columnMapping"))
                .or((self.min_reader_version > 3).then_some("of a newer protocol")),
        )
    }

    pub fn check_writable(&self, metadata: Option<&Metadata>) -> Result<()> {
        let unknown = self.writer_features.iter().map(String::as_str).find(|feature| !is_writable(feature));
        let in_use = [
            ("appendOnly", property(metadata, "delta.appendOnly") == Some("true")),
            ("invariants", metadata.is_some_and(|it| it.schema_string().contains("\"delta.invariants\""))),
            ("set of writer versions 3 to 6", !matches!(self.min_writer_version, 0..=2 | 7)),
        ];
        refuse("write", unknown.or(in_use.into_iter().find(|(_, used)| *used).map(|(feature, _)| feature)))
    }
}

fn is_writable(feature: &str) -> bool {
    [VECTORS, WALL_CLOCKS].iter().chain(&BASIC_FEATURES).chain(&IDLE_FEATURES).any(|known| *known == feature)
}

fn refuse(verb: &str, feature: Option<&str>) -> Result<()> {
    feature.map_or(Ok(()), |feature| {
        Err(Error::invalid(format!(
            "another program switched on the Delta feature {feature}, which karez can't {verb}"
        )))
    })
}

fn property<'a>(metadata: Option<&'a Metadata>, name: &str) -> Option<&'a str> {
    metadata?.configuration().get(name).map(String::as_str)
}

/// Refuses properties that would promise other readers what karez doesn't do.
pub fn check_property(name: &str, value: &str) -> Result<()> {
    match name {
        VECTORS_PROPERTY if matches!(value, "true" | "false") => Ok(()),
        VECTORS_PROPERTY => Err(Error::invalid(format!("{name} must be true or false"))),
        _ if name.starts_with("delta.") || [KEY_PROPERTY, LIFECYCLE_PROPERTY].contains(&name) => {
            Err(Error::invalid(format!("the property {name} can't be set")))
        }
        _ => Ok(()),
    }
}

pub fn to_definition(metadata: &Metadata) -> Result<Definition> {
    let stored = Schema::try_from_kernel(&metadata.parse_schema().map_err(Error::storage)?)?;
    let partition_by = metadata.partition_columns().to_vec();
    let mut fields = stored.fields().to_vec();
    fields.sort_by_key(|field| partition_by.iter().position(|name| name == field.name()));
    let mut properties: Properties = metadata.configuration().clone().into_iter().collect();
    let key = properties.remove(KEY_PROPERTY).map(|key| serde_json::from_str(&key)).transpose()?.unwrap_or_default();
    let lifecycle_days = properties.remove(LIFECYCLE_PROPERTY).and_then(|days| days.parse().ok());
    let comment = metadata.description().map(str::to_owned);
    Ok(Definition {
        schema: TableSchema { columns: Arc::new(Schema::new(fields)), partition_by, key, comment },
        options: TableOptions { lifecycle_days, ..TableOptions::default() },
        properties,
    })
}

pub fn from_definition(definition: &Definition, old: Option<&Metadata>) -> Result<Metadata> {
    let Definition { schema, options, properties } = definition;
    let mut configuration = properties.clone();
    if !schema.key.is_empty() {
        configuration.insert(KEY_PROPERTY.into(), serde_json::to_string(&schema.key)?);
    }
    configuration.extend(options.lifecycle_days.map(|days| (LIFECYCLE_PROPERTY.into(), days.to_string())));
    // The library has no constructor that keeps a table's id.
    Ok(serde_json::from_value(json!({
        "id": old.map_or_else(|| Uuid::new_v4().to_string(), |old| old.id().to_owned()),
        "name": old.and_then(Metadata::name),
        "description": schema.comment,
        "format": {"provider": "parquet", "options": {}},
        "schemaString": serde_json::to_string(&StructType::try_from_arrow(schema.columns.as_ref())?)?,
        "partitionColumns": schema.partition_by,
        "createdTime": old.map_or(Some(Timestamp::now().as_millisecond()), Metadata::created_time),
        "configuration": configuration,
    }))?)
}
