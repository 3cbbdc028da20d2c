//! Sqoop's command line, lowered to transfers.

mod arguments;
mod convert;
mod flags;
mod format;
pub mod help;
mod import;
mod login;
mod types;
mod values;

pub use arguments::{Arguments, expand_options_files, find_tool};
pub use convert::Converter;
pub use flags::Tool;
pub use format::{FormatFlags, in_sqoop_terms};
pub use import::{Destination, Import, Incremental};
pub use login::{database_url, without_password};
pub use types::{Existing, Mapping, java_identifier};
pub use values::local_path;
