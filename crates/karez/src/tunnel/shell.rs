//! Runs one `tunnel` command, and keeps its history.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::Instant;

use indicatif::HumanBytes;
use karez_core::{Error, ErrorKind, PartitionSpec, Result, TableName};
use karez_tunnel::Credentials;
use serde_json::json;

use super::history::{Entry, History, Status};
use super::link::{Link, Place};
use super::options::{self, Options, Verb};
use super::{download, upload};
use crate::console::{Console, columns};
use crate::context::Context;

/// What a transfer did.
pub struct Report {
    pub status: Status,
    pub summary: String,
    /// An object.
    pub facts: serde_json::Value,
    pub bytes: u64,
    /// The rows went there, so the report can't.
    pub is_on_stdout: bool,
}

/// What a command's own words leave open: `odpscmd` fills it from its configuration.
pub struct Shell<'a> {
    pub context: &'a Context,
    pub project: String,
    pub endpoint: Option<String>,
    pub credentials: Option<Credentials>,
    /// By the options' long names.
    pub defaults: BTreeMap<String, String>,
}

/// karez's own `--json` and `--warehouse` may stand among the vendor's options, where clap doesn't look.
pub fn run_alone(outer: &Context, arguments: Vec<String>) -> ExitCode {
    let (mut context, mut own, mut arguments) = (outer.fresh(), Vec::new(), arguments.into_iter());
    while let Some(argument) = arguments.next() {
        match (argument.as_str(), argument.strip_prefix("--warehouse=")) {
            ("--json", _) => context.console.json = true,
            ("--warehouse", _) if arguments.len() > 0 => context.named_warehouse = arguments.next().map(Into::into),
            (_, Some(path)) => context.named_warehouse = Some(path.into()),
            _ => own.push(argument),
        }
    }
    let project = TableName::DEFAULT_DATABASE.into();
    let shell = Shell { context: &context, project, endpoint: None, credentials: None, defaults: BTreeMap::new() };
    shell.run(&own).map_or_else(|error| context.console.fail(&error), |()| ExitCode::SUCCESS)
}

impl Shell<'_> {
    /// Reads `[PROJECT.]TABLE[/PARTITION]`. The vendor's schema level may be there, if it is `default`.
    pub fn table(&self, operand: &str) -> Result<(TableName, PartitionSpec)> {
        let (name, partition) = operand.split_once('/').unwrap_or((operand, ""));
        let table = match name.split('.').map(|part| part.trim_matches('`')).collect::<Vec<_>>()[..] {
            [table] => TableName::new(&self.project, table),
            [project, "default", table] => TableName::new(project, table),
            _ => name.parse(),
        };
        Ok((table?, partition.parse()?))
    }

    pub fn default_place(&self) -> Result<Place> {
        match &self.endpoint {
            Some(url) => Ok(Place::Endpoint(url.clone())),
            None => Ok(Place::Warehouse(self.context.warehouse()?.root().to_owned())),
        }
    }

    pub fn place(&self, options: &Options) -> Result<Place> {
        options.text("te").map_or_else(|| self.default_place(), |url| Ok(Place::Endpoint(url.into())))
    }

    pub fn link(&self, place: &Place, options: &Options) -> Result<Link> {
        Link::open(place, self.credentials.as_ref(), options.text("cp").map(|_| options.is_on("cp")))
    }

    pub fn run(&self, arguments: &[String]) -> Result<()> {
        let (options, console) = (&Options::parse(arguments, &self.defaults)?, self.context.console);
        let (history, first) = (|| History::new(options), options.operands.first());
        let begin = || {
            history()?.begin(format!(
                "tunnel {}",
                shlex::try_join(arguments.iter().map(String::as_str)).map_err(Error::invalid)?
            ))
        };
        match options.verb {
            Verb::Help => options::help(first).map(|help| console.result(&help, || &help)),
            Verb::Upload | Verb::Upsert => self.record(begin()?, options, |entry| upload::start(self, options, entry)),
            Verb::Download => self.record(begin()?, options, |_| download::run(self, options)),
            Verb::Resume => {
                let mut entry = history()?.find(first, "upload to resume", |state| state.status == Status::Resume)?;
                let (id, status) = (&entry.state.id, json!(entry.state.status));
                let plan = entry
                    .state
                    .plan
                    .clone()
                    .ok_or_else(|| Error::invalid(format!("{id} can't be resumed: its status is {status}")))?;
                entry.take_over()?;
                self.record(entry, options, |entry| upload::run(self, plan, entry))
            }
            Verb::Show => show(console, &history()?, options),
            Verb::Purge => {
                let days = first.map_or(Ok(3), |days| {
                    days.parse().map_err(|_| Error::invalid(format!("{days:?} is not a number of days")))
                })?;
                let count = history()?.purge(days)?;
                console.result(&json!({"purged": count}), || format!("Deleted the history of {count} commands"));
                Ok(())
            }
        }
    }

    fn record(
        &self,
        mut entry: Entry,
        options: &Options,
        work: impl FnOnce(&mut Entry) -> Result<Report>,
    ) -> Result<()> {
        let (start, console, id) = (Instant::now(), self.context.console, entry.state.id.clone());
        let Report { status, summary, mut facts, bytes, is_on_stdout } = match work(&mut entry) {
            Ok(report) => report,
            Err(error) => {
                let can_resume = entry.state.plan.is_some() && error.kind != ErrorKind::NotFound;
                let _ = entry.end(if can_resume { Status::Resume } else { Status::Failed }, &error);
                let needs_advice = can_resume && error.kind != ErrorKind::Denied;
                return Err(if needs_advice {
                    error.with_fix(format!("when you are ready, go on with `tunnel resume {id}`"))
                } else {
                    error
                });
            }
        };
        entry.state.plan = None;
        // The work is done, and reporting a failure now would have it done twice.
        let _ = entry.end(status, &summary);
        let seconds = start.elapsed().as_secs_f64();
        if options.is_on("time") {
            console.note(format_args!(
                "{} of text in {seconds:.3} s, {}/s",
                HumanBytes(bytes),
                HumanBytes((bytes as f64 / seconds) as u64)
            ));
        }
        (facts["id"], facts["bytes"], facts["seconds"]) = (json!(id), json!(bytes), json!(seconds));
        if is_on_stdout {
            console.note(summary)
        } else {
            console.result(&facts, || summary)
        }
        Ok(())
    }
}

fn show(console: Console, history: &History, options: &Options) -> Result<()> {
    let entry = || history.find(options.operands.get(1), "commands", |_| true);
    match options.operands[0].as_str() {
        "history" | "h" => {
            let count = options.number("n").map_or(20, |count| usize::try_from(count).unwrap_or(usize::MAX));
            let states = history.entries()?.take(count).map(|entry| entry.state);
            let listed: Vec<_> =
                states.map(|state| json!({"id": state.id, "status": state.status, "command": state.command})).collect();
            let cells = |entry: &serde_json::Value| {
                ["id", "status", "command"].map(|key| entry[key].as_str().unwrap_or_default().to_owned())
            };
            console.result(&listed, || columns(["Id", "Status", "Command"], listed.iter().map(cells)));
        }
        "log" | "l" => {
            let log = entry()?.read_log()?;
            console.result(&log.lines().collect::<Vec<_>>(), || log.trim_end());
        }
        "bad" | "b" => {
            let discards = entry()?.discards(|_| true)?;
            let lines = discards.iter().map(|bad| format!("{}: {}\n  {}", bad.file.display(), bad.error, bad.record));
            console.result(&discards, || lines.collect::<Vec<_>>().join("\n"));
        }
        other => {
            return Err(Error::invalid(format!("tunnel can't show {other:?}")).with_fix("show history, log or bad"));
        }
    }
    Ok(())
}
