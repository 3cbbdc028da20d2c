//! Projects, tables and partitions as the REST calls describe them: XML, with JSON inside.

use jiff::Timestamp;
use karez_core::{Error, Result, TableName, Target};
use karez_tunnel::wire::http_date;
use karez_tunnel::{Column, ColumnType, Schema};
use karez_warehouse::{Partition, Table};
use serde_json::{Value, json};

use super::Service;
use super::call::Call;
use super::reply::{Answer, Reply, Xml};
use crate::sessions::{is_transactional, project_zone};

const OWNER: &str = "karez";
const SCHEMA: &str = r#"Schema format="Json""#;

fn with_times(reply: Reply, created: Timestamp, modified: Timestamp) -> Reply {
    reply
        .with("x-odps-owner", OWNER)
        .with("x-odps-creation-time", http_date(created))
        .with("last-modified", http_date(modified))
}

fn columns(columns: &[Column]) -> Vec<Value> {
    let describe = |c: &Column| json!({"name": c.name, "type": c.kind, "comment": c.comment, "isNullable": c.nullable, "label": ""});
    columns.iter().map(describe).collect()
}

/// Clients take -1 for unknown.
fn or_unknown(number: Option<impl Into<Value>>) -> Value {
    number.map_or(json!(-1), Into::into)
}

fn table_xml(project: &str, name: &str, id: &str, kind: &str, more: impl IntoIterator<Item = Xml>) -> Xml {
    let fields = [("Name", name), ("Project", project), ("TableId", id), ("Owner", OWNER), ("Type", kind)];
    Xml::node("Table", fields.map(|(tag, text)| Xml::leaf(tag, text)).into_iter().chain(more))
}

fn table_json(table: &Table) -> Result<Value> {
    let (declared, schema) = (table.schema(), Schema::of(table.schema())?);
    let reserved = json!({"Transactional": is_transactional(table).to_string(), "PrimaryKey": declared.key, "schema_version": "1"});
    Ok(json!({
        "columns": columns(&schema.columns), "partitionKeys": columns(&schema.partition_keys),
        "comment": declared.comment.as_deref().unwrap_or_default(), "owner": OWNER, "isVirtualView": false,
        "createTime": table.created().as_second(), "lastDDLTime": table.modified().as_second(),
        "lastModifiedTime": table.modified().as_second(), "lifecycle": or_unknown(table.options().lifecycle_days),
        "size": table.bytes(), "recordNum": or_unknown(table.rows()), "PhysicalSize": table.bytes(),
        "FileNum": table.files(&Default::default())?.len(), "Reserved": reserved.to_string(),
    }))
}

/// Clients tell an empty partition by its size, so the file that only marks one doesn't count.
fn size(partition: &Partition) -> u64 {
    if partition.rows == Some(0) { 0 } else { partition.bytes }
}

fn partition_json(partition: &Partition) -> Value {
    let time = partition.modified.as_second();
    json!({
        "createTime": time, "lastDDLTime": time, "lastModifiedTime": time, "partitionSize": size(partition),
        "partitionRecordNum": or_unknown(partition.rows), "FileNum": partition.files, "PhysicalSize": size(partition),
    })
}

impl Service {
    pub(super) fn project(&self, project: &str) -> Answer {
        let zone = project_zone(self.sessions.warehouse(), project)?;
        let properties = [
            ("odps.sql.timezone", zone.as_str()),
            ("odps.sql.type.system.odps2", "true"),
            ("odps.sql.decimal.odps2", "true"),
        ];
        let properties =
            properties.map(|(name, value)| Xml::node("Property", [Xml::leaf("Name", name), Xml::leaf("Value", value)]));
        let fields = [
            Xml::leaf("Name", project),
            Xml::leaf("Owner", OWNER),
            Xml::leaf("State", "AVAILABLE"),
            Xml::node("Properties", properties),
        ];
        Ok(with_times(Reply::xml(Xml::node("Project", fields)), Timestamp::UNIX_EPOCH, Timestamp::UNIX_EPOCH))
    }

    /// All in one page.
    pub(super) fn list_tables(&self, call: &Call, project: &str) -> Answer {
        let warehouse = self.sessions.warehouse();
        project_zone(warehouse, project)?;
        let tables = warehouse.tables(project)?.into_iter().map(|name| (name, "MANAGED_TABLE"));
        let mut all: Vec<_> =
            tables.chain(warehouse.views(project)?.into_iter().map(|name| (name, "VIRTUAL_VIEW"))).collect();
        let prefix = call.parameter("name").unwrap_or_default().to_lowercase();
        all.retain(|(name, kind)| {
            name.table().starts_with(&prefix)
                && call.parameter("type").is_none_or(|wanted| wanted.eq_ignore_ascii_case(kind))
        });
        all.sort();
        let entries = all.iter().map(|(name, kind)| table_xml(project, name.table(), "", kind, []));
        Ok(Reply::xml(Xml::node("Tables", [Xml::leaf("Marker", "")].into_iter().chain(entries))))
    }

    /// A table, a view or a partition.
    pub(super) fn describe(&self, call: &Call, name: &TableName) -> Answer {
        let warehouse = self.sessions.warehouse();
        if let Some(view) = warehouse.view(name)? {
            let untyped: Vec<Column> = view.columns.iter().map(|name| Column::new(name, ColumnType::String)).collect();
            let schema =
                json!({"columns": columns(&untyped), "partitionKeys": [], "isVirtualView": true, "viewText": view.sql});
            return Ok(Reply::xml(table_xml(
                name.database(),
                name.table(),
                "",
                "VIRTUAL_VIEW",
                [Xml::leaf(SCHEMA, schema)],
            )));
        }
        let (table, spec) = (warehouse.require(&Target::Table(name.clone()))?, call.partition()?);
        let description = if spec.is_empty() {
            let comment = Xml::leaf("Comment", table.schema().comment.as_deref().unwrap_or_default());
            table_xml(
                name.database(),
                name.table(),
                table.id(),
                "MANAGED_TABLE",
                [comment, Xml::leaf(SCHEMA, table_json(&table)?)],
            )
        } else {
            let found = table.partitions_in(&spec)?.pop().filter(|found| found.spec.0.len() == spec.0.len());
            let found = found.ok_or_else(|| Error::not_found(format!("{name} has no partition {spec}")))?;
            Xml::node("Partition", [Xml::leaf(SCHEMA, partition_json(&found))])
        };
        Ok(with_times(Reply::xml(description), table.created(), table.modified()))
    }

    /// All in one page.
    pub(super) fn list_partitions(&self, call: &Call, name: &TableName) -> Answer {
        let mut partitions = self.table(name)?.partitions_in(&call.partition()?)?;
        if call.has("reverse") {
            partitions.reverse();
        }
        let entries = partitions.iter().map(|partition| {
            let (levels, time) = (&partition.spec.0, partition.modified.as_second());
            let quoted: Vec<String> = levels.iter().map(|(column, value)| format!("{column}='{value}'")).collect();
            let facts = [
                Xml::leaf("Name", quoted.join("/")),
                Xml::leaf("CreationTime", time),
                Xml::leaf("LastDDLTime", time),
                Xml::leaf("LastModifiedTime", time),
                Xml::leaf("PartitionSize", size(partition)),
                Xml::leaf("PartitionRecordCount", or_unknown(partition.rows)),
            ];
            Xml::node(
                "Partition",
                levels.iter().map(|(column, value)| Xml::partition_column(column, value)).chain(facts),
            )
        });
        Ok(Reply::xml(Xml::node("Partitions", [Xml::leaf("Marker", "")].into_iter().chain(entries))))
    }
}
