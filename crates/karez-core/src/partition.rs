use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, Result, TableName};

/// Values for a table's first partition columns, such as `ds=20270101/region=north`. Empty means the whole table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PartitionSpec(pub Vec<(String, String)>);

impl PartitionSpec {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn columns(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(column, _)| column.as_str())
    }

    pub fn value(&self, column: &str) -> Option<&str> {
        self.0.iter().find(|(name, _)| name.eq_ignore_ascii_case(column)).map(|(_, value)| value.as_str())
    }

    /// Reads `DB.TABLE` or `DB.TABLE/ds=20270101`.
    pub fn after_table(text: &str) -> Result<(TableName, Self)> {
        let (table, partition) = text.split_once('/').unwrap_or((text, ""));
        Ok((table.parse()?, partition.parse()?))
    }
}

impl FromStr for PartitionSpec {
    type Err = Error;

    /// Levels are divided by `,` or `/`; a value that holds either is quoted.
    fn from_str(text: &str) -> Result<Self> {
        let bad = |problem: &str| {
            Error::invalid(format!("the partition {text:?} {problem}"))
                .with_fix("write it as ds=20270101 or ds=20270101,region=north, and quote a value that holds , or /")
        };
        let mut spec = Self::default();
        let mut rest = text.trim();
        while !rest.is_empty() {
            let (column, tail) = rest.split_once('=').ok_or_else(|| bad("has a level without ="))?;
            let (column, tail) = (column.trim().trim_matches('`'), tail.trim_start());
            let (value, tail) = match tail.chars().next() {
                Some(quote @ ('\'' | '"')) => tail[1..].split_once(quote).ok_or_else(|| bad("has an open quote"))?,
                _ => {
                    let (value, tail) = tail.split_at(tail.find([',', '/']).unwrap_or(tail.len()));
                    (value.trim_end(), tail)
                }
            };
            if column.is_empty() || column.contains([',', '/']) || value.is_empty() {
                return Err(bad("has a level without a name or a value"));
            }
            if spec.value(column).is_some() {
                return Err(bad("names a column twice"));
            }
            spec.0.push((column.to_owned(), value.to_owned()));
            rest = match tail.trim_start() {
                "" => "",
                tail => tail.strip_prefix([',', '/']).ok_or_else(|| bad("has text after a quoted value"))?.trim_start(),
            };
        }
        Ok(spec)
    }
}

impl fmt::Display for PartitionSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (level, (column, value)) in self.0.iter().enumerate() {
            let separator = if level == 0 { "" } else { "/" };
            let quote = if value.contains([',', '/']) { "'" } else { "" };
            write!(f, "{separator}{column}={quote}{value}{quote}")?;
        }
        Ok(())
    }
}
