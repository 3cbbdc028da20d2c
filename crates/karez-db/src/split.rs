//! Conditions that divide a scan among readers. Each row meets exactly one, whatever the key, its collation or its NULLs.
//!
//! There are several for each reader, taken as readers come free, so a poor estimate costs little.

use std::collections::VecDeque;
use std::sync::{Mutex, PoisonError};

use arrow::datatypes::DataType;
use karez_core::{Engine, Result};

use crate::connection::{number, quote_name, quote_text};
use crate::{Connection, Scan, postgres};

const SPLITS_PER_READER: usize = 8;
/// Each hashed split makes the server scan the whole table.
const MAX_HASHED_SPLITS: usize = 4;
const HASHED_COLUMNS: usize = 4;

pub struct Splits {
    /// How the work is divided, for the report.
    pub method: String,
    /// How many readers it can keep busy.
    pub readers: usize,
    queue: Mutex<Queue>,
}

struct Queue {
    ready: VecDeque<Option<String>>,
    walk: Option<Walk>,
}

impl Splits {
    pub fn whole() -> Self {
        Self::new("one query".into(), 1, [None].into(), None)
    }

    fn new(method: String, readers: usize, ready: VecDeque<Option<String>>, walk: Option<Walk>) -> Self {
        let readers = if walk.is_some() { readers } else { readers.min(ready.len()) };
        Self { method, readers, queue: Mutex::new(Queue { ready, walk }) }
    }

    /// `rows` is the estimate for the whole scan.
    pub fn plan(connection: &mut (dyn Connection + '_), scan: &Scan, readers: usize, rows: u64) -> Result<Self> {
        let is_divisible = scan.facts.is_transactional || (scan.table.is_none() && scan.split_by.is_some());
        if readers < 2 || scan.engine == Engine::Sqlite || !is_divisible {
            return Ok(Self::whole());
        }
        let count = readers * SPLITS_PER_READER;
        let key = match (&scan.table, &scan.split_by) {
            (Some(table), None) if reads_page_ranges(connection.product()) => {
                let pages = postgres::pages(connection, table)?;
                let mut bounds: Vec<u64> =
                    (1..count as u64).map(|n| pages * n / count as u64).filter(|&page| page > 0).collect();
                bounds.dedup();
                let ranges = ranges("ctid", bounds.iter().map(|page| format!("'({page},0)'")));
                return Ok(Self::new("ranges of pages".into(), readers, ranges, None));
            }
            (_, None) => scan.facts.key.clone(),
            (Some(table), Some(column)) if connection.indexed_columns(table)?.contains(column) => vec![column.clone()],
            (_, Some(_)) => Vec::new(),
        };
        let parts: Vec<KeyPart> = key.iter().map_while(|name| KeyPart::new(scan, name)).collect();
        let Some(lead) = parts.first() else { return Ok(Self::hashed(scan, readers)) };
        let nulls = (!scan.facts.key.contains(&key[0])).then(|| Some(format!("{} IS NULL", lead.column)));
        if lead.is_integer {
            let (bounds, largest_share) = integer_bounds(connection, scan, &lead.column, count)?;
            if parts.len() == 1 || largest_share <= 1.0 / readers as f64 {
                let mut ready = ranges(&lead.column, bounds.iter().map(i128::to_string));
                ready.extend(nulls.filter(|_| !bounds.is_empty()));
                return Ok(Self::new(format!("ranges of {}", key[0]), readers, ready, None));
            }
        }
        let method = format!("ranges of {}", key[..parts.len()].join(", "));
        let walk = Walk { parts, step: (rows / count as u64).max(1), last: None };
        Ok(Self::new(method, readers, nulls.into_iter().collect(), Some(walk)))
    }

    fn hashed(scan: &Scan, readers: usize) -> Self {
        let stored = scan
            .schema
            .columns
            .fields()
            .iter()
            .map(|field| field.name())
            .filter(|name| scan.facts.columns.contains_key(*name));
        let names: Vec<&str> = match &scan.split_by {
            Some(column) => vec![column],
            None => stored.take(HASHED_COLUMNS).map(String::as_str).collect(),
        };
        let terms = names.iter().map(|name| match (scan.engine, quote_name(scan.engine, name)) {
            (Engine::Postgres, column) => format!("coalesce(hashtext({column}::text)::bigint & 65535, 0)"),
            (_, column) => format!("COALESCE(CRC32({column}) DIV 256, 0)"),
        });
        let (hash, count) = (terms.collect::<Vec<_>>().join(" + "), readers.min(MAX_HASHED_SPLITS));
        let ready = (0..count).map(|remainder| Some(format!("({hash}) % {count} = {remainder}"))).collect();
        Self::new(format!("a hash of {}", names.join(", ")), readers, ready, None)
    }

    /// The next split's condition, which is `None` for the whole scan.
    pub fn next(&self, connection: &mut (dyn Connection + '_), scan: &Scan) -> Result<Option<Option<String>>> {
        let mut queue = self.queue.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(condition) = queue.ready.pop_front() {
            return Ok(Some(condition));
        }
        let Some(mut walk) = queue.walk.take() else { return Ok(None) };
        let condition = walk.advance(connection, scan)?;
        queue.walk = walk.last.is_some().then_some(walk);
        Ok(Some(Some(condition)))
    }
}

/// Before version 14, a condition on `ctid` scans the whole table.
fn reads_page_ranges(product: &str) -> bool {
    let major =
        product.strip_prefix("PostgreSQL ").and_then(|version| version.split(|c: char| !c.is_ascii_digit()).next());
    major.and_then(|major| major.parse::<u32>().ok()).is_some_and(|major| major >= 14)
}

/// The first and last are open, so rows that arrive between planning and the snapshot are covered.
fn ranges(column: &str, bounds: impl Iterator<Item = String>) -> VecDeque<Option<String>> {
    let bounds: Vec<Option<String>> = [None].into_iter().chain(bounds.map(Some)).chain([None]).collect();
    let range = |pair: &[Option<String>]| match (&pair[0], &pair[1]) {
        (Some(low), Some(high)) => Some(format!("{column} >= {low} AND {column} < {high}")),
        (Some(low), None) => Some(format!("{column} >= {low}")),
        (None, Some(high)) => Some(format!("{column} < {high}")),
        (None, None) => None,
    };
    bounds.windows(2).map(range).collect()
}

/// Halves the fullest range until there are enough, skipping the gaps of a sparse key; it reads no rows.
/// Also returns the share of the rows that the fullest range holds.
fn integer_bounds(
    connection: &mut (dyn Connection + '_),
    scan: &Scan,
    column: &str,
    count: usize,
) -> Result<(Vec<i128>, f64)> {
    let mut measure = |within: String| -> Result<Option<(u64, i128, i128)>> {
        let [low, high] =
            connection.row(&format!("SELECT MIN({column}), MAX({column}) FROM {} WHERE {within}", scan.from))?;
        let Some((low, high)) = number::<i128>(&low).zip(number::<i128>(&high)) else { return Ok(None) };
        let rows = connection.estimate_rows(&scan.select("*", Some(&format!("{column} BETWEEN {low} AND {high}"))))?;
        Ok(Some((rows.max(1), low, high)))
    };
    let mut found: Vec<(u64, i128, i128)> = measure("1 = 1".into())?.into_iter().collect();
    for _ in 0..2 * count {
        let total: u64 = found.iter().map(|range| range.0).sum();
        let fullest = (0..found.len()).filter(|&n| found[n].1 < found[n].2).max_by_key(|&n| found[n].0);
        let Some(fullest) = fullest.filter(|&n| found[n].0 * count as u64 > total * 3 / 2) else { break };
        let (_, low, high) = found.swap_remove(fullest);
        let middle = (low + high).div_euclid(2);
        found.extend(measure(format!("{column} BETWEEN {low} AND {middle}"))?);
        found.extend(measure(format!("{column} BETWEEN {} AND {high}", middle + 1))?);
    }
    found.sort_by_key(|range| range.1);
    let sizes = || found.iter().map(|range| range.0 as f64);
    Ok((
        found.iter().skip(1).map(|range| range.1).collect(),
        sizes().fold(0.0, f64::max) / sizes().sum::<f64>().max(1.0),
    ))
}

/// A key column whose values can be written back as literals that compare equal.
struct KeyPart {
    column: String,
    is_integer: bool,
    /// What goes before and after the selected text, if that is not a plain string.
    around: Option<(String, String)>,
    select: String,
}

impl KeyPart {
    fn new(scan: &Scan, name: &str) -> Option<Self> {
        let (data_type, facts) = (&scan.source_column(name)?.data_type, scan.facts.columns.get(name)?);
        let column = quote_name(scan.engine, name);
        let kind = facts.declared.split(['(', ' ']).next().unwrap_or_default();
        let hex = |before: String, after: String| (format!("HEX({column})"), Some((before, after)));
        let (select, around) = match (scan.engine, kind, &facts.collation) {
            (Engine::Postgres, ..) => (column.clone(), None),
            (_, "tinyint" | "smallint" | "mediumint" | "int" | "bigint" | "decimal", _) => {
                (format!("{column} + 0"), Some(Default::default()))
            }
            (_, "date" | "datetime" | "time" | "uuid" | "inet6", _) => (column.clone(), None),
            (_, "binary" | "varbinary", _) => hex("X'".into(), "'".into()),
            (_, "char" | "varchar", Some(collation)) => {
                hex(format!("_{} X'", collation.split('_').next()?), format!("' COLLATE {collation}"))
            }
            // ENUM sorts and compares in different orders; TIMESTAMP's text is ambiguous in a repeated hour.
            _ => return None,
        };
        let is_integer = kind.contains("int") && (data_type.is_integer() || *data_type == DataType::Decimal128(20, 0));
        Some(Self { column, is_integer, around, select })
    }
}

/// Steps along the key's index, so that the server alone decides the order. Each bound is found just before its
/// rows are read, while they are still in the server's cache.
struct Walk {
    parts: Vec<KeyPart>,
    step: u64,
    last: Option<Vec<String>>,
}

impl Walk {
    fn advance(&mut self, connection: &mut (dyn Connection + '_), scan: &Scan) -> Result<String> {
        let after = match self.last.take() {
            Some(last) => self.compare(&last, ">", ">"),
            None => format!("{} IS NOT NULL", self.parts[0].column),
        };
        let list = |text: fn(&KeyPart) -> &str| self.parts.iter().map(text).collect::<Vec<_>>().join(", ");
        let (values, order) = (list(|part| &part.select), list(|part| &part.column));
        let sql = format!("{} ORDER BY {order} LIMIT 1 OFFSET {}", scan.select(&values, Some(&after)), self.step - 1);
        let Some(row) = connection.run(&sql)?.rows.pop() else { return Ok(after) };
        let literals =
            self.parts.iter().zip(row).map(|(part, value)| match (&part.around, value.unwrap_or_default()) {
                (Some((before, after)), value) => format!("{before}{value}{after}"),
                (None, value) => quote_text(scan.engine, &value),
            });
        let bound: Vec<String> = literals.collect();
        let condition = format!("{after} AND {}", self.compare(&bound, "<", "<="));
        self.last = Some(bound);
        Ok(condition)
    }

    /// Spelt out, because MySQL uses no index for a comparison of rows.
    fn compare(&self, bound: &[String], leading: &str, last: &str) -> String {
        self.parts.iter().zip(bound).rev().fold(String::new(), |rest, (KeyPart { column, .. }, value)| {
            match rest.as_str() {
                "" => format!("{column} {last} {value}"),
                rest => format!("({column} {leading} {value} OR {column} = {value} AND {rest})"),
            }
        })
    }
}
