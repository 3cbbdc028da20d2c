use std::collections::BTreeMap;

use jiff::civil::Date;
use karez_core::Result;
use serde::Serialize;

use super::state_named;
use crate::{History, State};

#[derive(Serialize)]
pub struct GridRow {
    pub task: String,
    pub part: String,
    /// One for each date.
    pub cells: Vec<Option<Cell>>,
}

/// The instances of one name and business date, shown as the one that most needs attention.
#[derive(Clone, Copy, Serialize)]
pub struct Cell {
    pub instance: i64,
    pub state: State,
    pub count: u32,
    /// It waits for something that only a person can mend.
    pub stuck: bool,
    pub marked: bool,
    pub stale: bool,
}

/// Reads only an index, so its cost follows the dates shown.
pub fn grid(history: &History, dates: &[Date]) -> Result<Vec<GridRow>> {
    let mut rows: BTreeMap<(String, String), Vec<Option<Cell>>> = BTreeMap::new();
    let sql = "SELECT task, part, id, state, phase, flags FROM instances WHERE bizdate = ? AND flags NOT LIKE '%l%'";
    for (column, date) in dates.iter().enumerate() {
        history.rows(sql, [date.to_string()], |row| {
            let text = |at| row.get_ref(at).and_then(|value| Ok(value.as_str()?));
            let (state, phase, flags) = (state_named(text(3)?), text(4)?, text(5)?);
            let cell = Cell {
                instance: row.get(2)?,
                // A later run has made up for it.
                state: if phase == "done" && state.is_trouble() { State::Skipped } else { state },
                count: 1,
                stuck: phase == "stuck",
                marked: flags.contains('m'),
                stale: flags.contains('s'),
            };
            let slot = &mut rows.entry((row.get(0)?, row.get(1)?)).or_insert_with(|| vec![None; dates.len()])[column];
            *slot = Some(slot.map_or(cell, |known| Cell {
                count: known.count + 1,
                ..if known.state < cell.state { known } else { cell }
            }));
            Ok(())
        })?;
    }
    Ok(rows.into_iter().map(|((task, part), cells)| GridRow { task, part, cells }).collect())
}
