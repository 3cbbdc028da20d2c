//! A server's log of changes: MySQL's binlog, and PostgreSQL's WAL through a slot.

mod feed;
mod layout;
mod mysql;
mod position;
mod postgres;

use karez_core::{Cancel, DatabaseUrl, Engine, Error, Result};
use serde::{Deserialize, Serialize};

pub use self::feed::{Feed, Followed, Operation, Setback, Standing};
pub use self::layout::Layout;
pub use self::position::Position;
use crate::{Connection, Interrupt};

/// A PostgreSQL replication slot, and the publication of the same name.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Slot {
    pub name: String,
    /// The WAL that the server keeps for its sake.
    pub held_bytes: u64,
    pub is_active: bool,
    /// Tables of the publication that this run doesn't follow.
    pub other_tables: Vec<String>,
}

pub trait Log: Send {
    fn connection(&mut self) -> &mut dyn Connection;

    /// Fails with the statements that would make the server's settings and the user's rights fit.
    fn check_server(&mut self) -> Result<()>;

    /// What the catalog says now.
    fn layouts(&mut self, tables: &[&str]) -> Result<Vec<Layout>>;

    /// Fails if the log wouldn't show all that happens to the table.
    fn check_table(&mut self, table: &Followed, ignores_cascades: bool) -> Result<()>;

    /// Makes the server log the tables, and keep that log.
    fn publish(&mut self, _tables: &[&str]) -> Result<()> {
        Ok(())
    }

    /// A position from which the log holds all that a snapshot opened next will lack.
    fn before_snapshot(&mut self, table: &Followed, cancel: &Cancel) -> Result<Position>;

    /// Narrows that position. For a table without a key, the log then holds nothing that the snapshot has.
    fn in_snapshot(&mut self, reader: &mut dyn Connection, position: Position) -> Result<Position>;

    /// The end of the log.
    fn now(&mut self) -> Result<Position>;

    /// The bytes of log that follow each position, or why reading can't go on from it.
    fn backlogs(&mut self, positions: &[&Position]) -> Result<Vec<Result<u64>>>;

    /// Starts at the earliest of the positions.
    fn open(&mut self, positions: &[&Position]) -> Result<Box<dyn Stream>>;

    fn slot(&mut self, _tables: &[&str]) -> Result<Option<Slot>> {
        Ok(None)
    }

    fn drop_slot(&mut self) -> Result<()> {
        Err(Error::invalid("MySQL has no slots, and keeps no log for karez's sake"))
    }
}

pub trait Stream: Send {
    fn interrupt(&self) -> Interrupt;

    /// Feeds whole transactions up to the goal, or until `budget` rows are passed. Moves each feed's position, and
    /// returns whether the goal was reached.
    fn read(&mut self, feeds: &mut [Feed<'_>], goal: &Position, budget: u64) -> Result<bool>;

    /// Lets the server drop the log before the earliest of these committed positions.
    fn acknowledge(&mut self, _positions: &[&Position]) -> Result<()> {
        Ok(())
    }

    fn close(&mut self) -> Result<()> {
        Ok(())
    }
}

/// Only PostgreSQL uses `slot`.
pub fn connect(url: &DatabaseUrl, slot: &str) -> Result<Box<dyn Log>> {
    match url.engine {
        Engine::Mysql => Ok(Box::new(mysql::Binlog::connect(url)?)),
        Engine::Postgres => Ok(Box::new(postgres::Wal::connect(url, slot)?)),
        Engine::Sqlite => Err(Error::invalid("SQLite keeps no log of changes").with_fix("use --cursor")),
    }
}

pub const RELOAD: &str = "reload the table: run the same command once with --mode replace";

/// Each problem comes with the statement that mends it.
fn refuse(subject: &str, problems: Vec<(String, String)>) -> Result<()> {
    if problems.is_empty() {
        return Ok(());
    }
    let (problems, fixes): (Vec<_>, Vec<_>) = problems.into_iter().unzip();
    Err(Error::invalid(format!("{subject} is not ready for --log: {}", problems.join("; ")))
        .with_fix(format_args!("as an administrator, run\n    {}", fixes.join("\n    "))))
}

/// The rows of a query, with NULL as empty text.
fn rows<const N: usize>(connection: &mut (dyn Connection + '_), sql: &str) -> Result<Vec<[String; N]>> {
    let texts = |row: Vec<Option<String>>| row.into_iter().map(Option::unwrap_or_default).collect::<Vec<_>>();
    let rows = connection.run(sql)?.rows.into_iter();
    rows.map(|row| texts(row).try_into().map_err(|_| crate::socket::malformed())).collect()
}

/// `unique` holds the columns of each unique index that takes no NULL.
fn require_unique(table: &Followed, unique: &[Vec<String>]) -> Result<()> {
    let key = table.key_names();
    if key.is_empty() || unique.iter().any(|index| index.iter().all(|column| key.contains(&column.as_str()))) {
        return Ok(());
    }
    Err(Error::invalid(format!("no unique index keeps two rows from sharing the key {} at any moment", key.join(", ")))
        .with_fix("name with --key the columns of a unique index that are NOT NULL, and not DEFERRABLE"))
}

/// Groups `[index, column]` rows that are sorted by index.
fn by_index(rows: &[[String; 2]]) -> Vec<Vec<String>> {
    rows.chunk_by(|a, b| a[0] == b[0]).map(|index| index.iter().map(|[_, column]| column.clone()).collect()).collect()
}
