//! What a table remembers of the import that fills it. It is committed with the rows.

use karez_core::{DatabaseUrl, Engine, Error, PartitionBy, PartitionSpec, Relation, Result, Selection, Transfer};
use karez_warehouse::Table;
use serde::{Deserialize, Serialize};

use crate::Run;
use crate::increment::CursorState;
use crate::log::LogState;

const FORMAT: u64 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    format: u64,
    /// Without user or password.
    pub source: String,
    pub selection: Selection,
    pub partition_by: Vec<PartitionBy>,
    /// Imports with different filters or queries have added rows, so no one of them describes the table.
    pub is_mixed: bool,
    pub cursor: Option<CursorState>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log: Option<LogState>,
}

impl Checkpoint {
    pub fn new(url: &DatabaseUrl, transfer: &Transfer) -> Self {
        let source = match (url.engine, &url.schema) {
            (Engine::Sqlite, _) => {
                format!("sqlite:{}", std::fs::canonicalize(&url.database).unwrap_or_default().display())
            }
            (engine, None) => format!("{engine}://{}:{}/{}", url.host, url.port, url.database),
            (engine, Some(schema)) => {
                format!("{engine}://{}:{}/{}?currentSchema={schema}", url.host, url.port, url.database)
            }
        };
        let selection = Selection { split_by: None, ..transfer.selection.clone() };
        Self {
            format: FORMAT,
            source,
            selection,
            partition_by: transfer.partition_by.clone(),
            is_mixed: false,
            cursor: None,
            log: None,
        }
    }

    pub fn of(table: Option<&Table>, partition: &PartitionSpec) -> Result<Option<Self>> {
        let Some(stored) = table.map_or(Ok(None), |table| table.checkpoint(partition))? else { return Ok(None) };
        if stored["format"].as_u64() != Some(FORMAT) {
            return Err(Error::invalid(format!("the table's checkpoint has format {}", stored["format"]))
                .with_fix("use the newer karez that wrote it"));
        }
        Ok(Some(serde_json::from_value(stored)?))
    }

    /// Whether there is nothing to remember: the table is a plain copy of a whole source table.
    pub fn is_plain(&self) -> bool {
        let is_whole = matches!(self.selection.relation, Relation::Table(_))
            && self.selection == Selection::new(self.selection.relation.clone());
        is_whole
            && !self.is_mixed
            && self.cursor.is_none()
            && self.log.is_none()
            && self.partition_by.iter().all(|level| level.expression.is_none())
    }

    /// The first way in which `next` reads other rows than this did.
    pub fn difference(&self, next: &Self) -> Option<String> {
        let parts = |of: &Self| {
            let (Relation::Table(relation) | Relation::Query(relation)) = &of.selection.relation;
            let text = |sql: &str| sql.split_whitespace().collect::<Vec<_>>().join(" ");
            [
                ("source", of.source.clone()),
                ("table or query", text(relation)),
                ("filter", text(of.selection.filter.as_deref().unwrap_or_default())),
            ]
        };
        let ((what, before), (_, after)) =
            parts(self).into_iter().zip(parts(next)).find(|(before, after)| before != after)?;
        Some(format!("the {what} was {before:?} and is now {after:?}"))
    }
}

/// What a target remembers of a transfer's cursor.
pub enum SavedMark {
    Nothing,
    /// The checkpoint is another import's, or the rows that it counted are gone.
    Foreign,
    /// The mark as users write it; `None` if no row has been seen.
    At(Option<String>),
}

impl Run {
    /// For front ends whose users name the start on every run.
    pub fn saved_mark(&self, transfer: &Transfer) -> Result<SavedMark> {
        let table = self.warehouse.table(&transfer.target)?;
        let saved = Checkpoint::of(table.as_ref(), &transfer.partition)?;
        let (Some(table), Some(saved), Some(cursor)) = (table, saved, &transfer.cursor) else {
            return Ok(SavedMark::Nothing);
        };
        let Some(state) = &saved.cursor else { return Ok(SavedMark::Nothing) };
        let is_ours = saved.difference(&Checkpoint::new(&self.source.url, transfer)).is_none()
            && state.column.eq_ignore_ascii_case(&cursor.column)
            && (state.seen.is_some() || transfer.mode == Some(karez_core::Mode::Merge))
            && !table.files(&transfer.partition)?.is_empty();
        Ok(if is_ours { SavedMark::At(state.at.clone()) } else { SavedMark::Foreign })
    }
}

/// A stored checkpoint in one line.
pub fn describe_checkpoint(stored: &serde_json::Value) -> String {
    let Ok(Checkpoint { source, selection, cursor, log, .. }) = Checkpoint::deserialize(stored) else {
        return stored.to_string();
    };
    let filter = selection.filter.map(|filter| format!(" where {filter}")).unwrap_or_default();
    let position = match cursor {
        Some(CursorState { column, at: Some(at), .. }) => format!(", {column} at {at}"),
        Some(CursorState { column, .. }) => format!(", {column} from the start"),
        None => log.map(|log| format!(", log at {}", log.position)).unwrap_or_default(),
    };
    format!("{} of {source}{filter}{position}", selection.relation)
}
