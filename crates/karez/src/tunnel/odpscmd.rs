//! MaxCompute's console: scripts of SQL and `tunnel` statements, on the server of `odps_config.ini` or else locally.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use comfy_table::Table;
use karez_core::{Context as _, Result, Spelling, TableName, TextFormat};
use karez_formats::text::Speller;
use karez_tunnel::Credentials;
use serde_json::json;

use super::Shell;
use super::link::{Link, Rows};
use super::options::Options;
use super::script::{Statement, split};
use crate::context::Context;

const CONFIG_FILE: &str = "odps_config.ini";
const SHOWN_ROWS: u64 = 10_000;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("script").required(true))]
pub struct Arguments {
    /// Statements, divided by semicolons
    #[arg(short = 'e', value_name = "STATEMENTS", group = "script", allow_hyphen_values = true)]
    execute: Option<String>,
    /// A file of statements
    #[arg(short = 'f', value_name = "FILE", group = "script")]
    file: Option<PathBuf>,
    /// [default: odps_config.ini in ../conf beside the link, in this folder or in ~/.odpscmd]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Replaces project_name
    #[arg(long, value_name = "NAME")]
    project: Option<String>,
    /// Replaces end_point and tunnel_endpoint
    #[arg(long, value_name = "URL")]
    endpoint: Option<String>,
    /// Replaces access_id
    #[arg(short = 'u', value_name = "ID")]
    access_id: Option<String>,
    /// Replaces access_key
    #[arg(short = 'p', value_name = "KEY")]
    access_key: Option<String>,
}

fn read_text(path: &Path) -> Result<String> {
    Ok(std::fs::read_to_string(path).at(|| path.display())?.trim_start_matches('\u{feff}').to_owned())
}

fn read_config(named: Option<PathBuf>) -> Result<BTreeMap<String, String>> {
    let link = std::env::args_os().next().map(PathBuf::from);
    let beside_link = link.and_then(|link| Some(link.parent()?.join("../conf")));
    let folders = [beside_link, Some(PathBuf::new()), dirs::home_dir().map(|home| home.join(".odpscmd"))];
    let found = || folders.iter().flatten().map(|folder| folder.join(CONFIG_FILE)).find(|path| path.is_file());
    let text = named.or_else(found).map(|path| read_text(&path)).transpose()?.unwrap_or_default();
    let pairs =
        text.lines().filter(|line| !line.trim_start().starts_with(['#', ';'])).filter_map(|line| line.split_once('='));
    Ok(pairs
        .map(|(key, value)| (key.trim().to_owned(), value.trim().to_owned()))
        .filter(|(_, value)| !value.is_empty())
        .collect())
}

pub fn run(context: &Context, arguments: Arguments) -> Result<()> {
    let mut config = read_config(arguments.config)?;
    if arguments.endpoint.is_some() {
        config.remove("tunnel_endpoint");
    }
    let mut setting = |given: Option<String>, key| given.or(config.remove(key));
    let credentials = setting(arguments.access_id, "access_id").zip(setting(arguments.access_key, "access_key"));
    let project = setting(arguments.project, "project_name").unwrap_or(TableName::DEFAULT_DATABASE.into());
    let endpoint = setting(arguments.endpoint, "end_point").or_else(|| config.get("tunnel_endpoint").cloned());
    let credentials = credentials.map(|(id, key)| Credentials::new(id, key));
    let mut shell = Shell { context, project: TableName::part(&project)?, endpoint, credentials, defaults: config };

    let text = arguments.file.map_or(Ok(arguments.execute.unwrap_or_default()), |path| read_text(&path))?;
    let statements = split(&text)?;
    for (line, statement) in &statements {
        if let Statement::Tunnel(words) = statement {
            Options::parse(words, &shell.defaults).at(|| format!("line {line}"))?;
        }
    }
    // Each statement is an instance of its own, so the earlier SETs go with it.
    let mut settings = String::new();
    for (line, statement) in &statements {
        context.cancel().check()?;
        let outcome = match statement {
            Statement::Tunnel(words) => shell.run(words),
            Statement::Use(project) => TableName::part(project).map(|project| shell.project = project),
            Statement::Set(sql) => {
                settings.extend([sql, "; "]);
                execute(&shell, &settings)
            }
            Statement::Sql(sql) => execute(&shell, &format!("{settings}{sql}")),
        };
        outcome.at(|| format!("the statement on line {line}"))?;
    }
    Ok(())
}

fn execute(shell: &Shell, sql: &str) -> Result<()> {
    let console = shell.context.console;
    let link = Link::open(&shell.default_place()?, shell.credentials.as_ref(), None)?;
    let id = link.submit(&shell.project, sql, shell.context.cancel())?;
    console.note(format_args!("ID = {id}"));
    if let Some(rows) = link.instance_rows(&shell.project, &id)? {
        let total: u64 = rows.parts().iter().flat_map(|part| &part.splits).sum();
        let names: Vec<&String> = rows.schema().columns.iter().map(|column| &column.name).collect();
        let cells = spell(&rows, total.min(SHOWN_ROWS))?;
        console.result(&json!({"id": id, "columns": names, "rows": cells, "total": total}), || {
            let mut table = Table::new();
            let row = |cells: &Vec<Option<String>>| {
                cells.iter().map(|cell| cell.clone().unwrap_or("NULL".into())).collect::<Vec<_>>()
            };
            table.load_preset("||--+-++|    ++++++").set_header(&names).add_rows(cells.iter().map(row));
            table
        });
        if total > SHOWN_ROWS {
            console.note(format_args!(
                "These are {SHOWN_ROWS} of {total} rows; for all, run `tunnel download instance://{id} FILE`"
            ));
        }
    }
    console.note("OK");
    Ok(())
}

fn spell(rows: &Rows, count: u64) -> Result<Vec<Vec<Option<String>>>> {
    let format = TextFormat { time_zone: rows.zone().map(Into::into), spelling: Spelling::Hive, ..TextFormat::csv() };
    let (speller, mut cells) = (Speller::new(&format)?, Vec::new());
    let columns: Vec<usize> = (0..rows.schema().columns.len()).collect();
    for batch in rows.read(0..count, &columns)? {
        let batch = batch?;
        let texts = batch.columns().iter().map(|column| speller.to_strings(column)).collect::<Result<Vec<_>>>()?;
        let mut texts: Vec<_> = texts.iter().map(|column| column.iter()).collect();
        cells.extend(
            (0..batch.num_rows()).map(|_| texts.iter_mut().map(|column| column.next()?.map(Into::into)).collect()),
        );
    }
    Ok(cells)
}
