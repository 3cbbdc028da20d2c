//! Saved jobs. A job's progress serves a target without a checkpoint of its own, such as each day's new partition.

use std::fs::{self, File};
use std::path::PathBuf;

use karez_core::{Context, Error, Result, closest_name};
use karez_sqoop::{Arguments, Import, Tool, find_tool, without_password};
use karez_warehouse::{names, put_json, read_json, remove_durably};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use super::log::Log;
use super::start::Progress;
use super::{Call, import};

#[derive(Serialize, Deserialize)]
struct Job {
    tool: String,
    arguments: Arguments,
    /// Where it was created, and so where its relative paths start.
    folder: PathBuf,
    /// The password that it was created with was left out.
    needs_password: bool,
    progress: Progress,
}

/// Records of one kind, each in a file of the warehouse.
pub struct Shelf(PathBuf);

impl Shelf {
    pub fn open(call: &Call, kind: &str) -> Result<Self> {
        Ok(Self(call.context.warehouse()?.state_dir().join("sqoop").join(kind)))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        const UNSAFE: &percent_encoding::AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-');
        self.0.join(format!("{}.json", utf8_percent_encode(name, UNSAFE)))
    }

    fn names(&self) -> Result<Vec<String>> {
        let decode =
            |file: &String| Some(percent_decode_str(file.strip_suffix(".json")?).decode_utf8_lossy().into_owned());
        Ok(names(&self.0)?.iter().filter_map(decode).collect())
    }

    /// Waits until no one else is using the name.
    fn lock(&self, name: &str, log: Log) -> Result<File> {
        let path = self.path(name).with_extension("lock");
        let file = fs::create_dir_all(&self.0).and_then(|()| File::create(&path)).at(|| path.display())?;
        if file.try_lock().is_err() {
            log.info(format_args!("Waiting for the run of {name} that is under way."));
            file.lock().at(|| path.display())?;
        }
        Ok(file)
    }

    fn job(&self, name: &str) -> Result<Job> {
        let known = self.names()?;
        read_json(&self.path(name))?.ok_or_else(|| {
            let close = closest_name(name, known.iter().map(String::as_str));
            Error::not_found(format!("No such job: {name}, in {}", self.0.display())).with_fix(
                close.map_or("see 'sqoop job --list', and check KAREZ_WAREHOUSE".into(), |close| {
                    format!("did you mean {close}?")
                }),
            )
        })
    }
}

pub fn run(call: &Call) -> Result<()> {
    let (shelf, log) = (Shelf::open(call, "jobs")?, call.log);
    let action = call.arguments.one_of(&["create", "exec", "show", "delete", "list"])?;
    match action.ok_or_else(|| {
        Error::invalid("No job operation specified").with_fix("use --create, --exec, --show, --delete or --list")
    })? {
        "list" => {
            let names = shelf.names()?;
            log.console.result(&names, || {
                names.iter().fold("Available jobs:".to_owned(), |list, name| format!("{list}\n  {name}"))
            });
            Ok(())
        }
        "create" => create(call, &shelf, call.arguments.require("create")?),
        "exec" => execute(call, &shelf, call.arguments.require("exec")?),
        "show" => show(log, &shelf, call.arguments.require("show")?),
        _ => {
            let name = call.arguments.require("delete")?;
            let _lock = shelf.lock(name, log)?;
            // Scripts delete a job before they create it.
            if !remove_durably(&shelf.path(name))? {
                log.warn(format_args!("No such job: {name}"));
            }
            Ok(())
        }
    }
}

/// The inner command takes the `-D` properties of `sqoop job` itself.
fn inner(call: &Call, tool: Tool, words: &[String]) -> Result<Arguments> {
    Ok(Arguments::parse(tool, words)?
        .over(Arguments { properties: call.arguments.properties.clone(), ..Arguments::default() }))
}

fn create(call: &Call, shelf: &Shelf, name: &str) -> Result<()> {
    let missing = || {
        Error::invalid("the job has no command")
            .with_fix("write it after a lone --, as in: --create NAME -- import --connect ...")
    };
    let (tool, words) = call.arguments.rest.split_first().ok_or_else(missing)?;
    let tool = find_tool(tool)?;
    if matches!(tool, Tool::Job | Tool::Help | Tool::Version) {
        return Err(Error::invalid(format!("{tool} can't be a job")));
    }
    let (arguments, needs_password) = without_password(inner(call, tool, words)?);
    let _lock = shelf.lock(name, call.log)?;
    if shelf.path(name).exists() {
        return Err(
            Error::invalid(format!("Job {name} already exists")).with_fix("delete it first with 'sqoop job --delete'")
        );
    }
    if tool == Tool::Import {
        Import::lower(&arguments, None, arguments.has("hive-import"))?;
    }
    if needs_password {
        call.log.warn(
            "The password is not saved. Give it to each run in KAREZ_PASSWORD, or create the job with --password-file.",
        );
    }
    let job = Job {
        tool: tool.to_string(),
        arguments,
        folder: std::env::current_dir()?,
        needs_password,
        progress: Progress::default(),
    };
    put_json(&shelf.path(name), &job)
}

fn execute(call: &Call, shelf: &Shelf, name: &str) -> Result<()> {
    shelf.job(name)?;
    let _lock = shelf.lock(name, call.log)?;
    let mut job = shelf.job(name)?;
    let tool = find_tool(&job.tool)?;
    let overrides = inner(call, tool, &call.arguments.rest)?;
    let progress = if overrides.has("last-value") { Progress::default() } else { job.progress.clone() };
    let mut saved = job.arguments.clone();
    const LOGINS: [&str; 3] = ["password", "P", "password-file"];
    if LOGINS.iter().any(|flag| overrides.has(flag)) {
        saved.flags.retain(|(flag, _)| !LOGINS.contains(&flag.as_str()));
    }
    for (flag, value) in &mut saved.flags {
        if (flag.ends_with("-dir") || flag.ends_with("-file") || ["new-data", "onto"].contains(&flag.as_str()))
            && !value.contains(":/")
            && !value.is_empty()
        {
            *value = job.folder.join(&*value).display().to_string();
        }
    }
    let mut arguments = overrides.over(saved);
    if !["target-dir", "warehouse-dir", "hive-import"].iter().any(|flag| arguments.has(flag)) {
        arguments.flags.push(("warehouse-dir".into(), job.folder.display().to_string()));
    }
    let has_login = LOGINS.iter().any(|flag| arguments.has(flag))
        || ["KAREZ_PASSWORD", "MYSQL_PWD", "PGPASSWORD"].iter().any(|name| std::env::var_os(name).is_some());
    if job.needs_password && !has_login && !call.arguments.rest.iter().any(|word| word.contains("connect")) {
        arguments.flags.push(("P".into(), String::new()));
    }
    let inner = Call { context: call.context, log: Log::new(call.log.console, tool), arguments };
    if tool != Tool::Import {
        return inner.run(tool);
    }
    inner.check(tool)?;
    let Some(cursor) = import::one(&inner, Some(&progress))?.cursor else {
        return Ok(());
    };
    job.progress = Progress { last_value: cursor.mark, state: cursor.state };
    put_json(&shelf.path(name), &job).at(|| "the rows are loaded, but the job was not updated")?;
    inner.log.info(format_args!("Updated data for job: {name}"));
    Ok(())
}

fn show(log: Log, shelf: &Shelf, name: &str) -> Result<()> {
    let job = shelf.job(name)?;
    let key = |flag: &str| match flag {
        "connect" => "db.connect.string".into(),
        "username" | "table" | "query" => format!("db.{flag}"),
        "where" => "db.where.clause".into(),
        "split-by" => "db.split.column".into(),
        "target-dir" | "warehouse-dir" => format!("hdfs.{}", flag.replace('-', ".")),
        "check-column" => "incremental.col".into(),
        "merge-key" => "merge.key.col".into(),
        "last-value" => "incremental.last.value".into(),
        "incremental" => "incremental.mode".into(),
        _ => flag.replace('-', "."),
    };
    let mut options = serde_json::Map::new();
    let kept = job.progress.last_value.iter().map(|value| ("last-value", value.as_str()));
    for (flag, value) in kept.chain(job.arguments.flags.iter().map(|(flag, value)| (flag.as_str(), value.as_str()))) {
        let value = match (flag, value) {
            ("incremental", "append") => "AppendRows",
            ("incremental", _) => "DateLastModified",
            (_, "") if !flag.contains("null") && !flag.contains("replacement") => "true",
            _ => value,
        };
        options.entry::<String>(key(flag)).or_insert(value.into());
    }
    options.extend(job.arguments.properties.iter().map(|(name, value)| (name.clone(), value.as_str().into())));
    log.console.result(&serde_json::json!({ "job": name, "tool": job.tool, "options": options }), || {
        let lines = options.iter().map(|(key, value)| format!("\n{key} = {}", value.as_str().unwrap_or_default()));
        format!("Job: {name}\nTool: {}\nOptions:\n{}{}", job.tool, "-".repeat(28), lines.collect::<String>())
    });
    Ok(())
}
