//! Hive and MaxCompute SQL. The dialect is ours, from text to logical plan; DataFusion optimises and runs the plan.

mod bind;
mod catalog;
mod define;
mod engine;
mod error;
mod functions;
mod insert;
mod optimizer;
mod scan;
mod session;
mod settings;
mod show;
mod spell;
mod syntax;
mod types;
mod value;

pub use catalog::Confinement;
pub use engine::Rows;
pub use session::{Outcome, Session, Written};
pub use settings::{Dialect, Settings, parse_memory_limit};
pub use spell::{Style, spell};
pub use syntax::{Lookup, Script, Statement, is_complete, parse, parse_with};
