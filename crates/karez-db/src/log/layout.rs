//! A table's definition as far as reading its log depends on it. It is kept with the position, since the log lags
//! behind the catalog.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    pub(super) schema: String,
    pub(super) table: String,
    pub(super) columns: Vec<LogColumn>,
    /// PostgreSQL logs no DDL, so marks from its catalog stand in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) marks: Option<Marks>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Marks {
    pub id: u32,
    /// Changes when the table loses a column or is published anew.
    pub identity: String,
    pub file: String,
    /// Changes when a column's definition is written.
    pub entries: String,
    /// Each partition's id and file, and whether it was made as a partition and so began empty.
    pub partitions: Vec<(String, bool)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogColumn {
    pub name: String,
    pub declared: String,
    /// MySQL's character set, or the ids of PostgreSQL's type and of the type below its domains.
    pub encoding: String,
    /// Of a column that was added with a value for the rows that were there.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_backfilled: bool,
}

impl LogColumn {
    fn is(&self, other: &Self) -> bool {
        (&self.name, &self.declared, &self.encoding) == (&other.name, &other.declared, &other.encoding)
    }
}

impl Layout {
    pub(super) fn column(&self, name: &str) -> Option<&LogColumn> {
        self.columns.iter().find(|column| column.name == name)
    }

    pub fn has_column(&self, name: &str) -> bool {
        self.column(name).is_some()
    }

    /// Why a table whose rows were read under `self` can't be carried on by the log, now that the catalog says `now`.
    pub fn break_to(&self, now: &Self) -> Option<String> {
        let mut kept = now.columns.iter().filter(|column| self.column(&column.name).is_some());
        if let Some(column) = self.columns.iter().find(|column| kept.next().is_none_or(|kept| !kept.is(column))) {
            return Some(format!("column {} was changed, moved or dropped", column.name));
        }
        if (&self.schema, &self.table) != (&now.schema, &now.table) {
            return Some(format!("the source was {}.{}", self.schema, self.table));
        }
        if let Some(column) = self.lacking(now).find(|column| column.is_backfilled) {
            return Some(format!("column {} was added with a value for every row", column.name));
        }
        let (before, after) = self.marks.as_ref().zip(now.marks.as_ref())?;
        let has = |marks: &Marks, id: &String| marks.partitions.iter().any(|(other, _)| other == id);
        let reason = match () {
            () if (before.id, &before.identity) != (after.id, &after.identity) => {
                "the table was made or published anew, or lost a column"
            }
            // Either alone is harmless: a VACUUM FULL, or a new default.
            () if before.file != after.file && before.entries != after.entries => "ALTER TABLE rewrote its rows",
            () if before.partitions.iter().any(|(id, _)| !has(after, id)) => "a partition was removed or rewritten",
            () if after.partitions.iter().any(|(id, is_new)| !is_new && !has(before, id)) => "a partition was attached",
            () => return None,
        };
        Some(reason.to_owned())
    }

    /// The columns of `now` that this has not.
    pub(super) fn lacking<'a>(&'a self, now: &'a Self) -> impl Iterator<Item = &'a LogColumn> {
        now.columns.iter().filter(|column| self.column(&column.name).is_none())
    }

    pub fn has_columns_of(&self, now: &Self) -> bool {
        self.lacking(now).next().is_none()
    }

    /// Whether the log itself says when the definition changes.
    pub fn is_logged(&self) -> bool {
        self.marks.is_none()
    }
}
