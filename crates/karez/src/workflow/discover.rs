//! `karez discover`: a first draft of a source's syncs. It reads the catalog, and no rows.

use std::process::ExitCode;

use arrow::datatypes::{DataType, Field};
use clap::Args;
use karez_core::{Relation, Result, SOURCE_TYPE_KEY, Selection, Source};
use karez_db::{Connection, CursorColumn, Scan};
use karez_scheduler::Project;
use karez_transfer::Run;
use karez_warehouse::Warehouse;
use serde::Serialize;
use serde_json::json;

use super::ProjectOptions;
use super::attempt::source;
use super::project::read_sql;
use crate::console::columns;
use crate::context::Context;
use crate::import::login::resolve_url;

/// Parts of the names that people give to a row's time of last change.
const CHANGE_WORDS: [&str; 7] = ["updat", "modif", "changed", "mtime", "edited", "更新", "修改"];

#[derive(Args)]
pub struct Discover {
    /// A source of karez.yaml, or a URL
    source: String,
    /// Tables, or patterns with * and ?
    #[arg(value_name = "TABLE", default_value = "*")]
    tables: Vec<String>,
    /// Print only the workflows, to add to karez.yaml
    #[arg(long)]
    yaml: bool,
    #[command(flatten)]
    project: ProjectOptions,
}

#[derive(Default, Serialize)]
pub struct Proposal {
    pub table: String,
    pub estimated_rows: u64,
    pub key: Vec<String>,
    pub cursor: Option<String>,
    /// `merge`, `replace`, or empty if the table can't be read.
    pub mode: &'static str,
    pub notes: Vec<String>,
}

impl Discover {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        let (name, source) = if self.source.contains(':') {
            ("source", Source::new(resolve_url(&self.source)?))
        } else {
            let project = Project::load(&self.project.folder()?, read_sql)?;
            (self.source.as_str(), source(project.source(&self.source)?, &project.folder)?)
        };
        let run = Run::new(source, Warehouse::open(".")?, context.cancel().clone())?;
        let mut proposals = Vec::new();
        for table in run.tables(&self.tables, &[])? {
            context.cancel().check()?;
            let proposal = run.with_connection(|connection| propose(connection, &table));
            proposals.push(proposal.unwrap_or_else(|error| Proposal {
                table,
                notes: vec![error.message],
                ..Proposal::default()
            }));
        }
        let yaml = workflows(name, &proposals);
        context.console.result(&json!({ "tables": proposals, "yaml": yaml }), || {
            let rows = proposals.iter().map(|it| {
                let cursor = it.cursor.clone().unwrap_or_default();
                [
                    it.table.clone(),
                    it.estimated_rows.to_string(),
                    it.key.join(", "),
                    cursor,
                    it.mode.to_owned(),
                    it.notes.join("\n"),
                ]
            });
            if self.yaml {
                yaml.clone()
            } else {
                format!("{}\n\n{yaml}", columns(["TABLE", "ROWS", "KEY", "CURSOR", "MODE", "NOTES"], rows))
            }
        });
        Ok(ExitCode::SUCCESS)
    }
}

pub fn propose(connection: &mut dyn Connection, table: &str) -> Result<Proposal> {
    let scan = Scan::plan(connection, &Selection::new(Relation::Table(table.to_owned())), &[], None)?;
    let (fields, key) = (scan.schema.columns.fields(), scan.schema.key.clone());
    let declared = |field: &Field| {
        field.metadata().get(SOURCE_TYPE_KEY).map(|declared| declared.to_lowercase()).unwrap_or_default()
    };
    let stamped = fields
        .iter()
        .find(|field| CursorColumn::new(&scan, field.name()).is_ok_and(|column| column.is_stamped_on_update(&scan)));
    let named = fields.iter().find(|field| {
        let is_time = matches!(field.data_type(), DataType::Timestamp(..)) || declared(field).contains("datetime");
        is_time && CHANGE_WORDS.iter().any(|word| field.name().to_lowercase().contains(word))
    });
    let changed = stamped.or(named).map(|field| field.name().clone());
    let mut notes = Vec::new();
    match (&changed, &key[..]) {
        (Some(_), []) => notes.push("it has no primary key; with key: it could be merged".to_owned()),
        (Some(cursor), _) => {
            if !connection.indexed_columns(table)?.iter().any(|column| column.eq_ignore_ascii_case(cursor)) {
                notes.push(format!("{cursor} has no index, so each run scans the table"));
            }
            notes.extend(
                stamped
                    .is_none()
                    .then(|| format!("{cursor} is chosen by its name; make sure that every change sets it")),
            );
        }
        (None, [id]) if fields.find(id).is_some_and(|(_, field)| field.data_type().is_integer()) => {
            notes.push(format!("if rows never change, cursor: {id} would read only the new ones"));
        }
        _ => {}
    }
    for field in fields.iter().filter(|field| *field.data_type() == DataType::Utf8) {
        if ["decimal", "numeric"].iter().any(|number| declared(field).contains(number)) {
            notes.push(format!("{} may have more than 38 digits, and is kept as text", field.name()));
        }
    }
    let cursor = changed.filter(|_| !key.is_empty());
    let everything = format!("SELECT * FROM {}", karez_db::quote_table(connection.engine(), table));
    let (estimated_rows, mode) =
        (connection.estimate_rows(&everything)?, if cursor.is_some() { "merge" } else { "replace" });
    Ok(Proposal { table: table.to_owned(), estimated_rows, key, cursor, mode, notes })
}

/// JSON's strings and lists are YAML too, whatever a name holds.
fn workflows(source: &str, proposals: &[Proposal]) -> String {
    let tables = |mode: &str| {
        proposals.iter().filter(|it| it.mode == mode).map(|it| json!(it.table).to_string()).collect::<Vec<_>>()
    };
    let mut lines = vec![format!("workflows:\n  {source}_daily:\n    schedule: \"30 0 * * *\"\n    tasks:")];
    for (task, mode) in [("snapshots", "replace"), ("increments", "merge")] {
        if tables(mode).is_empty() {
            continue;
        }
        lines.push(format!(
            "      {task}:\n        sync:\n          from: {source}\n          tables: [{}]",
            tables(mode).join(", ")
        ));
        lines.push("          to: \"ods.{table}\"".to_owned());
        if mode == "replace" {
            lines.push("          partition: \"ds=${bizdate}\"".to_owned());
            continue;
        }
        lines.push("          mode: merge\n          reconcile_deletes: weekly\n          overrides:".to_owned());
        let merged = proposals.iter().filter(|it| it.mode == mode);
        lines.extend(merged.map(|it| format!("            {}: {{cursor: {}}}", json!(it.table), json!(it.cursor))));
    }
    lines.join("\n")
}
