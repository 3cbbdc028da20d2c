//! `karez sqoop`: Sqoop's tools, run on karez's transfers.

mod database;
mod export;
mod files;
mod import;
mod job;
mod log;
mod merge;
mod place;
mod start;

use std::process::ExitCode;

use karez_core::{Error, Result};
use karez_sqoop::{Arguments, Tool, expand_options_files, find_tool, help, in_sqoop_terms};

use self::log::Log;
use crate::context::Context;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run a Sqoop 1.4.7 command as it is, without Hadoop
    #[command(disable_help_flag = true)]
    Sqoop {
        /// The tool and its flags; see `karez sqoop help`
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        words: Vec<String>,
    },
}

/// One tool's run.
struct Call<'a> {
    context: &'a Context,
    log: Log,
    arguments: Arguments,
}

impl Command {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        let Self::Sqoop { words } = self;
        let mut log = Log::new(context.console, Tool::Help);
        let outcome = expand_options_files(words).and_then(|words| {
            let (name, words) =
                words.split_first().ok_or_else(|| Error::invalid("no tool is named").with_fix("see 'sqoop help'"))?;
            let tool =
                find_tool(name.strip_prefix("--").filter(|name| matches!(*name, "help" | "version")).unwrap_or(name))?;
            log = Log::new(context.console, tool);
            match (tool, words.first().map(String::as_str)) {
                (Tool::Help, None) => log.print(&help::overview()),
                (Tool::Help, Some("markdown")) => log.print(&help::markdown()),
                (Tool::Help, Some(name)) => log.print(&help::usage(find_tool(name)?)),
                (Tool::Version, _) => {
                    log.print(&format!("Sqoop 1.4.7\nas provided by karez {}", env!("CARGO_PKG_VERSION")))
                }
                _ => return Call { context, log, arguments: Arguments::parse(tool, words)? }.run(tool),
            }
            Ok(())
        });
        Ok(outcome.map_or_else(|error| log.fail(&in_sqoop_terms(error)), |()| ExitCode::SUCCESS))
    }
}

impl Call<'_> {
    fn run(&self, tool: Tool) -> Result<()> {
        if self.arguments.has("help") {
            self.log.print(&help::usage(tool));
            return Ok(());
        }
        self.check(tool)?;
        match tool {
            Tool::Import => import::one(self, None).map(drop),
            Tool::ImportAllTables => import::all(self),
            Tool::CreateHiveTable => import::create_hive_table(self),
            Tool::Export => export::run(self),
            Tool::Codegen => merge::record_class(self),
            Tool::Merge => merge::run(self),
            Tool::Job => job::run(self),
            Tool::Eval => database::eval(self),
            Tool::ListDatabases | Tool::ListTables => database::list(self, tool),
            Tool::Help | Tool::Version => Err(Error::invalid(format!("{tool} can't be a job"))),
        }
    }

    fn check(&self, tool: Tool) -> Result<()> {
        self.arguments.without_effect(tool).iter().for_each(|line| self.log.warn(line));
        self.arguments.check_file_system()
    }
}
