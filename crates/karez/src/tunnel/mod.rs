//! `karez tunnel`, `odpscmd`, and the server that they and the vendor's SDKs talk to.

mod access;
mod download;
mod history;
mod input;
mod link;
mod odpscmd;
mod options;
mod output;
mod script;
mod serve;
mod shell;
mod text;
mod upload;

use std::process::ExitCode;

use indicatif::{ProgressBar, ProgressStyle};
use karez_core::{Error, PartitionSpec, Result, TableName};

use self::shell::{Report, Shell};
use crate::context::Context;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Upload files to tables and download them, as MaxCompute's `tunnel` does
    #[command(disable_help_flag = true)]
    Tunnel {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Run SQL and `tunnel` statements, as MaxCompute's console does
    Odpscmd(odpscmd::Arguments),
    /// Serve the Tunnel API, the scheduler and the web UI on one port
    Serve(serve::Arguments),
    /// Make, list and revoke the server's access keys
    #[command(subcommand)]
    Key(access::KeyCommand),
    /// Make a project, which is a database with a time zone, or show or change its zone
    Project(access::ProjectArguments),
}

impl Command {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        match self {
            Self::Tunnel { arguments } => return Ok(shell::run_alone(context, arguments)),
            Self::Odpscmd(arguments) => odpscmd::run(context, arguments)?,
            Self::Serve(arguments) => serve::run(context, arguments)?,
            Self::Key(command) => command.run(context)?,
            Self::Project(arguments) => arguments.run(context)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn in_parallel<T: Send>(threads: usize, work: impl Fn() -> T + Sync) -> Result<Vec<T>> {
    std::thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(&work)).collect();
        workers.into_iter().map(|worker| worker.join().map_err(|_| Error::internal("a thread failed"))).collect()
    })
}

/// Shown only on a terminal.
fn progress_bar(length: u64, amount: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(&format!("[{{wide_bar}}] {amount}, {{eta}} left"));
    ProgressBar::new(length).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("=> "))
}

fn table_text(table: &TableName, partition: &PartitionSpec) -> String {
    if partition.is_empty() { table.to_string() } else { format!("{table}/{partition}") }
}
