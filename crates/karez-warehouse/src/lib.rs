//! The catalog and its tables. The only code that commits.
//!
//! A [`Table`] is an immutable snapshot of a managed (Delta) table or of a folder of plain files. Every write stages
//! its files out of sight, then describes itself as one `Change`, which is published in one step under the table's lock.

mod alter;
mod catalog;
mod change;
mod compact;
mod delta;
mod directory;
mod disk;
mod load;
mod merge;
mod partition;
mod read;
mod restore;
mod staging;
mod table;
mod vacuum;

pub use alter::Alter;
pub use catalog::{View, Warehouse};
pub use change::{Commit, Counts};
pub use compact::Compacted;
pub use disk::{names, put_json, read_json, remove_durably, resolve};
pub use load::{Committed, Keys, Load, LoadRequest, Staged, Writer};
pub use partition::NULL_PARTITION;
pub use read::Batches;
pub use restore::Restored;
pub use roaring::RoaringTreemap;
pub use table::{DataFile, Partition, Properties, Table};
pub use vacuum::Vacuumed;
