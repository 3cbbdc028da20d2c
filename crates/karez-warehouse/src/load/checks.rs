//! Conditions that the new rows must meet before they are published.

use std::sync::Arc;

use arrow::array::RecordBatch;
use hashbrown::HashSet;
use karez_core::{Check, Error, Mode, Result};

use super::shape::Shape;
use super::{LoadRequest, Output};
use crate::change::Change;
use crate::disk;
use crate::merge::{Pass, digests, show_key};
use crate::partition::{self, Scope};
use crate::read::{ALL_ROWS, Reader};
use crate::table::{DataFile, Table};

pub fn run(
    request: &LoadRequest,
    table: Option<&Table>,
    shape: &Shape,
    output: &Output,
    change: &Change,
) -> Result<()> {
    let rows = change.commit.counts.rows;
    for check in &request.checks {
        let failure = match check {
            Check::MinRows(least) => {
                (rows < *least).then(|| format!("min_rows: the load has {rows} rows, fewer than {least}"))
            }
            Check::Unique(columns) => {
                repeated_key(columns, output, change)?.map(|key| format!("unique: {key} appears twice"))
            }
            Check::MaxRowChange(limit) => {
                table.map(|table| row_change(*limit, request, table, shape, change)).transpose()?.flatten()
            }
        };
        if let Some(failure) = failure {
            return Err(Error::data(format!("check failed, so nothing was published: {failure}")));
        }
    }
    Ok(())
}

fn repeated_key(columns: &[String], output: &Output, change: &Change) -> Result<Option<String>> {
    let columns = columns.iter().map(|name| output.schema.require(name)).collect::<Result<Vec<_>>>()?;
    for pass in Pass::all(change.add.iter().map(|file| file.rows).sum()) {
        let mut seen = HashSet::new();
        for staged in &change.add {
            let path = output.staging.path(&staged.name);
            let file = DataFile {
                modified: disk::modified(&std::fs::metadata(&path)?),
                path,
                bytes: staged.bytes,
                partition: staged.partition.clone(),
                format: Arc::new(output.format.clone()),
                stored_rows: Some(staged.rows),
                stored_columns: None,
                add: None,
            };
            for batch in Reader::open(&output.schema, &file)?.read(&columns, vec![ALL_ROWS])? {
                let batch: RecordBatch = batch?;
                if let Some(row) =
                    digests(batch.columns())?.into_iter().position(|key| pass.holds(key) && !seen.insert(key))
                {
                    return Ok(Some(show_key(&batch, row)));
                }
            }
        }
    }
    Ok(None)
}

/// A static partition is held against the last one before it that has rows; a whole table against itself.
fn row_change(
    limit: f64,
    request: &LoadRequest,
    table: &Table,
    shape: &Shape,
    change: &Change,
) -> Result<Option<String>> {
    let (schema, values) = (table.schema(), &shape.static_values);
    let counts = change.commit.counts;
    let held = table.count_in(&shape.scope)?;
    let after = if request.mode == Mode::Replace {
        counts.rows
    } else {
        (held + counts.inserted).saturating_sub(counts.deleted)
    };
    let (name, before) = if values.is_empty() {
        ("the table".to_owned(), held)
    } else {
        let order = |values: &[Option<String>]| -> Vec<_> {
            values.iter().map(|value| (value.as_ref().and_then(|it| it.parse::<i128>().ok()), value.clone())).collect()
        };
        let everything = Scope::default();
        let prefixes = table.files_in(&everything).map(|file| &file.partition[..values.len()]);
        let Some(last) = prefixes.filter(|it| order(it) < order(values)).max_by_key(|it| order(it)) else {
            return Ok(None);
        };
        let spec = partition::spec(schema, last);
        (spec.to_string(), table.count_in(&table.scope(&spec)?)?)
    };
    let moved = after.abs_diff(before) as f64 / before as f64;
    Ok((before > 0 && moved > limit).then(|| {
        format!(
            "max_row_change: {after} rows against {before} in {name} is a change of {:.0}%, over {:.0}%",
            moved * 100.0,
            limit * 100.0
        )
    }))
}
