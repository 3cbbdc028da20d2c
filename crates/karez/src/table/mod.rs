//! `karez init` and `karez table`.

mod init;
mod show;
mod upkeep;

use std::process::ExitCode;
use std::str::FromStr;

pub use init::find_warehouse;
use karez_core::{Error, PartitionSpec, Result, Target};

use crate::context::Context;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Start a project: a karez.yaml and a warehouse
    Init(init::Init),
    /// Look at tables, go back to an earlier version, and keep them tidy
    #[command(subcommand)]
    Table(TableCommand),
}

#[derive(clap::Subcommand)]
pub enum TableCommand {
    /// List the tables, with their rows and sizes
    List {
        /// Only those of this database
        database: Option<String>,
    },
    /// Show a table's columns, partitions and checkpoints
    Show {
        #[arg(value_name = SUBJECT)]
        table: Subject,
    },
    /// List a table's versions, newest first
    History {
        #[arg(value_name = "DB.TABLE")]
        table: Subject,
        /// Show only this many
        #[arg(long, value_name = "N")]
        limit: Option<usize>,
    },
    /// Bring back an earlier version of a table or a partition, with its checkpoint
    Restore {
        #[arg(value_name = SUBJECT)]
        table: Subject,
        /// The version to bring back, from `karez table history`
        #[arg(long, value_name = "N", required_unless_present = "previous", conflicts_with = "previous")]
        version: Option<u64>,
        /// Undo the last change to its rows
        #[arg(long)]
        previous: bool,
    },
    /// Forget how far --cursor or --log has come, so that the next run reads everything
    ResetCheckpoint {
        #[arg(value_name = SUBJECT)]
        table: Subject,
    },
    /// Join small files and rewrite those that have deleted rows
    Compact(upkeep::Compact),
    /// Drop expired partitions, and delete the files that no recent version needs
    Vacuum(upkeep::Vacuum),
}

const SUBJECT: &str = "DB.TABLE[/PARTITION]";

/// A table, some of its partitions, or a folder, which starts with `/` or `.`.
#[derive(Clone)]
pub struct Subject {
    target: Target,
    partition: PartitionSpec,
}

impl FromStr for Subject {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.starts_with(['/', '.']) {
            return Ok(Self { target: Target::Directory(text.into()), partition: PartitionSpec::default() });
        }
        PartitionSpec::after_table(text).map(|(name, partition)| Self { target: Target::Table(name), partition })
    }
}

impl std::fmt::Display for Subject {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{}{}", self.target, if self.partition.is_empty() { "" } else { "/" }, self.partition)
    }
}

impl Command {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        match self {
            Self::Init(init) => init.run(context),
            Self::Table(TableCommand::List { database }) => return show::list(context, database.as_deref()),
            Self::Table(TableCommand::Show { table }) => show::show(context, &table),
            Self::Table(TableCommand::History { table, limit }) => show::history(context, &table, limit),
            Self::Table(TableCommand::Restore { table, version, .. }) => upkeep::restore(context, &table, version),
            Self::Table(TableCommand::ResetCheckpoint { table }) => upkeep::reset_checkpoint(context, &table),
            Self::Table(TableCommand::Compact(compact)) => return compact.run(context),
            Self::Table(TableCommand::Vacuum(vacuum)) => return vacuum.run(context),
        }
        .map(|()| ExitCode::SUCCESS)
    }
}

/// Works on each table. One that fails doesn't stop the others, but fails the command.
fn each<T: serde::Serialize>(
    context: &Context,
    tables: Vec<Subject>,
    work: impl Fn(&Subject) -> Result<T>,
    text: impl FnOnce(&[(Subject, T)]) -> String,
) -> ExitCode {
    let (mut done, mut results, mut status) = (Vec::new(), Vec::new(), ExitCode::SUCCESS);
    for table in tables {
        let mut result = match work(&table) {
            Ok(result) => serde_json::json!(done.push_mut((table.clone(), result)).1),
            Err(error) => {
                context.console.note(format_args!("error: {error}"));
                status = ExitCode::FAILURE;
                serde_json::json!({ "error": error })
            }
        };
        result["table"] = table.to_string().into();
        results.push(result);
    }
    context.console.result(&results, || text(&done));
    status
}

fn whole(names: Vec<karez_core::TableName>) -> Vec<Subject> {
    names.into_iter().map(|name| Subject { target: Target::Table(name), partition: PartitionSpec::default() }).collect()
}
