//! `karez sql`: a script from an argument, a file or standard input, or a prompt.

mod print;
mod prompt;

use std::io::{IsTerminal, Read};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use karez_core::{Context as _, Error, Result};
use karez_scheduler::Parameters;
use karez_sql::{Dialect, Session, Settings, parse_memory_limit};

pub use self::print::{Output, Printer};
use crate::context::Context;
use crate::workflow::DateOptions;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run Hive or MaxCompute SQL on the warehouse
    Sql(Sql),
}

#[derive(Args)]
pub struct Sql {
    /// Run these statements [default: standard input, or a prompt]
    #[arg(short = 'e', long = "execute", value_name = "SQL", allow_hyphen_values = true)]
    text: Option<String>,
    /// Run the script in this file
    #[arg(short, long, conflicts_with = "text")]
    file: Option<PathBuf>,
    /// How to print rows
    #[arg(long, value_enum, default_value_t)]
    output: Output,
    /// The database of names that give none
    #[arg(long, value_name = "NAME")]
    database: Option<String>,
    /// hive or maxcompute
    #[arg(long, default_value = "hive")]
    dialect: Dialect,
    /// Memory for sorts, joins and aggregates; beyond it they spill to TMPDIR
    #[arg(long, value_name = "SIZE", default_value = "2GB", value_parser = parse_memory_limit)]
    memory_limit: usize,
    /// Only parse the script
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    dates: DateOptions,
}

impl Command {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        let Self::Sql(sql) = self;
        sql.run(context).map(|()| ExitCode::SUCCESS)
    }
}

impl Sql {
    /// `None` stands for the prompt.
    fn script(&self) -> Result<Option<String>> {
        let mut bytes = Vec::new();
        match (&self.text, &self.file) {
            (Some(text), _) => return Ok(Some(text.clone())),
            (_, Some(file)) => bytes = std::fs::read(file).at(|| file.display())?,
            _ if std::io::stdin().is_terminal() && !self.check => return Ok(None),
            _ => _ = std::io::stdin().read_to_end(&mut bytes)?,
        }
        String::from_utf8(bytes).map(Some).map_err(|error| {
            let line = error.as_bytes()[..error.utf8_error().valid_up_to()].split(|byte| *byte == b'\n').count();
            Error::invalid(format!("line {line} of the script is not UTF-8"))
                .with_fix("save it as UTF-8, or convert it: iconv -f gbk -t utf-8")
        })
    }

    fn run(self, context: &Context) -> Result<()> {
        let (script, parameters) = (self.script()?, self.dates.bind(context)?);
        let in_file = |error: Error| self.file.iter().fold(error, |error, file| error.at(file.display()));
        if let Some(text) = script.as_ref().filter(|_| self.check) {
            let count = karez_sql::parse_with(text, self.dialect, &|name| lookup(&parameters, name))
                .map_err(in_file)?
                .statements()
                .len();
            context.console.result(&serde_json::json!({ "statements": count }), || format!("{count} statements parse"));
            return Ok(());
        }
        let zone = parameters.scheduled().time_zone().clone();
        let settings = Settings { dialect: self.dialect, zone, memory_limit: self.memory_limit, ..Settings::default() };
        let warehouse = context.warehouse()?;
        let printer = Printer { console: context.console, output: self.output, warehouse: warehouse.root().into() };
        let mut session = Session::new(warehouse, settings, context.cancel().clone());
        if let Some(database) = &self.database {
            session.use_database(database)?;
        }
        match script {
            Some(text) => run_script(&mut session, &text, &parameters, &printer).map_err(in_file),
            None => prompt::run(&mut session, &parameters, &printer),
        }
    }
}

fn lookup(parameters: &Parameters, name: &str) -> Result<String> {
    parameters.expand(&format!("${{{name}}}"))
}

/// Parses all of the script, then runs and prints each statement. It stops at the first that fails.
pub fn run_script(session: &mut Session, text: &str, parameters: &Parameters, printer: &Printer) -> Result<()> {
    let script = session.parse(text, Some(&|name| lookup(parameters, name)))?;
    parameters.warnings(text).iter().for_each(|warning| printer.console.note(format_args!("warning: {warning}")));
    for statement in script.statements() {
        let outcome = session.execute(statement)?;
        printer.print(statement.line(), outcome, &session.settings.zone)?;
    }
    Ok(())
}
