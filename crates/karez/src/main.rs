//! The karez command: arguments, wiring and output.

mod console;
mod context;
mod import;
mod sql;
mod sqoop;
mod table;
mod tunnel;
mod workflow;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use karez_core::Result;

use crate::context::{Context, GlobalOptions};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Moves data between databases, files and a partitioned warehouse: exactly, once and on schedule.
#[derive(Parser)]
#[command(name = "karez", bin_name = "karez", version, max_term_width = 110)]
struct Cli {
    #[command(flatten)]
    options: GlobalOptions,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Import(Box<import::Command>),
    #[command(flatten)]
    Table(Box<table::Command>),
    #[command(flatten)]
    Sql(Box<sql::Command>),
    #[command(flatten)]
    Sqoop(Box<sqoop::Command>),
    #[command(flatten)]
    Tunnel(Box<tunnel::Command>),
    #[command(flatten)]
    Workflow(Box<workflow::Command>),
}

impl Command {
    fn run(self, context: &Context) -> Result<ExitCode> {
        match self {
            Self::Import(command) => command.run(context),
            Self::Table(command) => command.run(context),
            Self::Sql(command) => command.run(context),
            Self::Sqoop(command) => command.run(context),
            Self::Tunnel(command) => command.run(context),
            Self::Workflow(command) => command.run(context),
        }
    }
}

/// A link named `sqoop`, `sqoop-import`, `tunnel` or `odpscmd` stands for that subcommand.
fn arguments() -> Vec<OsString> {
    let mut arguments: Vec<OsString> = std::env::args_os().collect();
    let program = arguments.first().and_then(|path| Path::new(path).file_name()?.to_str()).unwrap_or_default();
    let implied: Vec<OsString> = match (program, program.strip_prefix("sqoop-")) {
        (_, Some(tool)) => vec!["sqoop".into(), tool.into()],
        ("sqoop" | "tunnel" | "odpscmd", _) => vec![program.into()],
        _ => return arguments,
    };
    arguments.splice(1..1, implied);
    arguments
}

fn main() -> ExitCode {
    // Two providers are linked in, and rustls won't choose between them.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let cli = Cli::parse_from(arguments());
    let context = Context::new(cli.options);
    cli.command.run(&context).unwrap_or_else(|error| context.console.fail(&error))
}
