//! MySQL, PostgreSQL and SQLite as sources and targets: one type mapping each, splits, snapshots and watermarks.

mod batch;
mod collation;
mod connection;
mod cursor;
mod load;
pub mod log;
mod mysql;
mod postgres;
mod scan;
mod snapshot;
mod socket;
mod split;
mod sqlite;
mod tls;
mod values;
mod writers;

pub use batch::{BatchSink, NulledValues};
pub use collation::Collations;
pub use connection::{
    Answer, Connection, Interrupt, TableFacts, connect, quote_name, quote_table, quote_text, split_table_name,
};
pub use cursor::{Clock, CursorColumn, CursorKind};
pub use load::{Chunk, ChunkEncoder, Counts, Load, LoadMethod, Loader, RowNamer};
pub use scan::Scan;
pub use snapshot::{SnapshotMethod, is_blocking_writers, open_snapshot};
pub use split::Splits;
pub use writers::{OpenWriter, open_writers};
