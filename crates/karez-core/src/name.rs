use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// Leaves room for the `.db` suffix within a file name's 255 bytes.
const MAX_NAME_BYTES: usize = 240;

/// A warehouse table. Both parts are lower case, as in Hive, and each is safe as a folder name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct TableName {
    database: String,
    table: String,
}

impl TableName {
    pub const DEFAULT_DATABASE: &str = "default";

    pub fn new(database: &str, table: &str) -> Result<Self> {
        Ok(Self { database: Self::part(database)?, table: Self::part(table)? })
    }

    /// Checks and folds one part: the name of a database or of a table.
    pub fn part(name: &str) -> Result<String> {
        let folded = name.to_lowercase();
        let problem = if folded.trim().is_empty() {
            "is empty"
        } else if folded.len() > MAX_NAME_BYTES {
            "is longer than 240 bytes"
        } else if folded.chars().any(|c| c.is_control() || matches!(c, '/' | '\\' | '.')) {
            "holds a dot, a slash or a control character"
        } else {
            return Ok(folded);
        };
        Err(Error::invalid(format!("the name {name:?} {problem}")).with_fix("name the table as DATABASE.TABLE"))
    }

    pub fn database(&self) -> &str {
        &self.database
    }

    pub fn table(&self) -> &str {
        &self.table
    }
}

impl FromStr for TableName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (database, table) = text.split_once('.').unwrap_or((Self::DEFAULT_DATABASE, text));
        Self::new(database.trim_matches('`'), table.trim_matches('`'))
    }
}

impl TryFrom<String> for TableName {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<TableName> for String {
    fn from(name: TableName) -> Self {
        name.to_string()
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.database, self.table)
    }
}
