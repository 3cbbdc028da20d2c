//! A temporary table, from which whole sets of rows are matched with the target's.

use std::ops::Range;

use karez_core::{Engine, Error, Result};

use super::encode::{Mapping, RowNamer};
use super::send::{Link, skipped};
use super::{Counts, SAVEPOINT, first_failure};
use crate::connection::{number, quote_name};

pub const ROW_NUMBER: &str = "_karez_row";
pub const STAGE: &str = "_karez_stage";

pub struct Stage {
    engine: Engine,
    /// All names are quoted.
    target: String,
    columns: Vec<String>,
    key: Vec<String>,
    pub updates: bool,
    pub inserts: bool,
    /// The statements check references only at their end, so a part of the rows may fail where all would not.
    pub is_indivisible: bool,
}

impl Stage {
    pub fn create(link: &mut Link, target: &str, mappings: &[Mapping]) -> Result<Self> {
        let engine = link.connection().engine();
        let name = |mapping: &Mapping| quote_name(engine, &mapping.column.name);
        let mut parts = Vec::new();
        for mapping in mappings {
            let collation = mapping.column.collation.iter().map(|collation| format!(" COLLATE {collation}"));
            // Outside a STRICT table, SQLite's ANY would prefer numbers.
            let declared = if mapping.column.base == "any" { "" } else { &mapping.column.declared };
            parts.push(format!("{} {declared}{} NULL", name(mapping), collation.collect::<String>()));
        }
        parts.push(format!("{ROW_NUMBER} bigint{}", if engine == Engine::Mysql { " PRIMARY KEY" } else { "" }));
        let keys = || mappings.iter().filter(|mapping| mapping.is_key);
        if engine == Engine::Mysql && keys().next().is_some() {
            // Without it, a key that the target doesn't index would cost a scan for each row.
            let indexed = keys().take(4).map(|mapping| {
                let column = &mapping.column;
                let is_long =
                    column.kind().ends_with("text") || column.kind().ends_with("blob") || column.size(0) > Some(128);
                format!("{}{}", name(mapping), if is_long { "(128)" } else { "" })
            });
            parts.push(format!("INDEX ({})", indexed.collect::<Vec<_>>().join(", ")));
        }
        let options = if engine == Engine::Mysql { " ENGINE = InnoDB" } else { "" };
        link.run(&format!("CREATE TEMPORARY TABLE {STAGE} ({}){options}", parts.join(", ")))
            .map_err(|error| error.at("can't make a temporary table for the rows"))?;
        let (columns, key) = (mappings.iter().map(name).collect(), keys().map(name).collect());
        Ok(Self {
            engine,
            target: target.to_owned(),
            columns,
            key,
            updates: false,
            inserts: true,
            is_indivisible: false,
        })
    }

    pub fn apply(&self, link: &mut Link, rows: u64, namer: RowNamer<'_>) -> Result<Counts> {
        if self.engine == Engine::Postgres {
            link.run(&format!("ANALYZE {STAGE}"))?;
        }
        if !self.key.is_empty() {
            self.refuse_repeated_keys(link, namer)?;
        }
        link.run(SAVEPOINT)?;
        self.apply_range(link, 0..rows).map_err(|error| {
            if self.is_indivisible {
                return error;
            }
            match first_failure(link, &error, rows, |link, range| self.apply_range(link, range).map(drop)) {
                Some((row, error)) => error.at(self.name_row(link, row + 1, namer)),
                None => error,
            }
        })
    }

    fn refuse_repeated_keys(&self, link: &mut Link, namer: RowNamer<'_>) -> Result<()> {
        let key = self.key.join(", ");
        let sql = format!(
            "SELECT MIN({ROW_NUMBER}), MAX({ROW_NUMBER}) FROM {STAGE} GROUP BY {key} HAVING COUNT(*) > 1 LIMIT 1"
        );
        let [first, last] = link.connection().row(&sql)?;
        let Some((first, last)) = number(&first).zip(number(&last)) else { return Ok(()) };
        Err(Error::data(format!("{} has the same key as {}", self.name_row(link, last, namer), namer(first)))
            .with_fix("export one row for each key, or add a column to --key"))
    }

    fn name_row(&self, link: &mut Link, row: u64, namer: RowNamer<'_>) -> String {
        let answer = link.run(&format!("SELECT {} FROM {STAGE} WHERE {ROW_NUMBER} = {row}", self.key.join(", ")));
        let answer = answer.unwrap_or_default();
        let values = answer.columns.iter().zip(answer.rows.concat());
        let values: Vec<_> = values.map(|(name, value)| format!("{name} = {}", value.unwrap_or_default())).collect();
        if values.is_empty() { namer(row) } else { format!("{} ({})", namer(row), values.join(", ")) }
    }

    /// Rows count from 0 here.
    fn apply_range(&self, link: &mut Link, range: Range<u64>) -> Result<Counts> {
        let Self { target, engine, .. } = self;
        let joined = |names: &[String], spell: &dyn Fn(&String) -> String, between: &str| {
            names.iter().map(spell).collect::<Vec<_>>().join(between)
        };
        let within = format!("s.{ROW_NUMBER} > {} AND s.{ROW_NUMBER} <= {}", range.start, range.end);
        let on = joined(&self.key, &|name| format!("t.{name} = s.{name}"), " AND ");
        let or_abort = if *engine == Engine::Sqlite { " OR ABORT" } else { "" };
        let others: Vec<String> = self.columns.iter().filter(|name| !self.key.contains(name)).cloned().collect();
        let mut counts = Counts::default();
        let mut unmatched = format!("FROM {STAGE} s WHERE {within}");
        if self.updates {
            let owner = if *engine == Engine::Mysql { "t." } else { "" };
            let set = joined(&others, &|name| format!("{owner}{name} = s.{name}"), ", ");
            counts.updated = link.write(&match engine {
                _ if others.is_empty() => format!("SELECT 1 FROM {STAGE} WHERE 1 = 0"),
                Engine::Mysql => format!("UPDATE {target} t JOIN {STAGE} s ON {on} SET {set} WHERE {within}"),
                _ => format!("UPDATE{or_abort} {target} AS t SET {set} FROM {STAGE} s WHERE {on} AND {within}"),
            })?;
            unmatched =
                format!("FROM {STAGE} s LEFT JOIN {target} t ON {on} WHERE t.{} IS NULL AND {within}", self.key[0]);
        }
        let rest = if self.inserts {
            let (list, values) = (self.columns.join(", "), joined(&self.columns, &|name| format!("s.{name}"), ", "));
            let identities = if *engine == Engine::Postgres { " OVERRIDING SYSTEM VALUE" } else { "" };
            let order = format!("ORDER BY s.{ROW_NUMBER}");
            counts.inserted = link.write(&format!(
                "INSERT{or_abort} INTO {target} ({list}){identities} SELECT {values} {unmatched} {order}"
            ))?;
            counts.inserted
        } else {
            let [count] = link.connection().row(&format!("SELECT COUNT(*) {unmatched}"))?;
            counts.unmatched = number(&count).unwrap_or_default();
            counts.unmatched
        };
        if !others.is_empty() && counts.updated + rest < range.end - range.start {
            return Err(skipped());
        }
        Ok(counts)
    }
}
