//! The commands that talk to a database.

mod command;
mod demo;
mod export;
mod log;
pub mod login;
pub mod options;
mod progress;
mod verify;

use std::process::ExitCode;

pub use export::export_table;
use karez_core::Result;
pub use progress::show_progress;

use crate::context::Context;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Try karez on a small news-site database, with no server
    Demo(demo::Demo),
    /// Copy tables or a query from MySQL, PostgreSQL or SQLite into the warehouse or a folder
    Import(Box<command::Import>),
    /// Write a table, a partition or a query to MySQL, PostgreSQL or SQLite: all rows or none
    Export(Box<export::ExportCommand>),
    /// Compare every value of a table with its source, under the import's own filter and columns
    Verify(Box<verify::Verify>),
}

impl Command {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        match self {
            Self::Demo(demo) => demo.run(context),
            Self::Import(import) => import.run(context),
            Self::Export(export) => export.run(context),
            Self::Verify(verify) => verify.run(context),
        }
    }
}
