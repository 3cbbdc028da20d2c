//! Text to syntax tree, with no I/O. The grammar is Hive's, with MaxCompute's additions.

mod definition;
mod expression;
mod lexer;
mod parser;
mod query;
mod script;
mod statement;
mod tree;

pub(crate) use parser::MAX_DEPTH;
pub use script::{Lookup, Script, is_complete, parse, parse_with};
pub(crate) use script::{no_variables, parse_from, parse_view};
pub use tree::Statement;
pub(crate) use tree::*;
