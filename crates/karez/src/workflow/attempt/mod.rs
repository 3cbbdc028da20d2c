//! The process of one attempt: reads its job from standard input, does it, and reports how it went.

mod command;
mod database;
mod log;
mod script;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use karez_core::{Error, Result, TableName, Target};
use karez_scheduler::config::Action;
use karez_scheduler::time::parse_zone;
use karez_scheduler::{Job, Outcome, Summary};
use karez_transfer::counted;
use karez_warehouse::Warehouse;

use self::database::in_keys;
pub use self::database::{source, transfer};
use self::log::Log;
use super::processes::ReportLine;
use crate::context::Context;

#[derive(Args)]
pub struct Attempt {
    report: PathBuf,
}

struct Work<'a> {
    context: &'a Context,
    job: &'a Job,
    log: &'a Log,
    warehouse: Warehouse,
    /// Where a script notes which statements are done.
    journal: PathBuf,
}

impl Attempt {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        context.cancel();
        ReportLine::Process(rustix::process::getpid().as_raw_pid()).append_to(&self.report)?;
        // When memory runs out, the kernel should end this process and not the scheduler.
        let _ = std::fs::write("/proc/self/oom_score_adj", "500");
        let job: Job = serde_json::from_reader(std::io::stdin().lock())?;
        let zone = parse_zone(&job.zone)?;
        let log = Log::new(&job.secrets, zone.clone());
        let scheduled = job.scheduled.show(&zone);
        log.line(format_args!(
            "{}: business date {}, scheduled {scheduled}, project version {}",
            job.name, job.bizdate, job.version
        ));
        let journal = self.report.with_file_name(format!("{}.steps", job.label.rsplit(' ').next().unwrap_or_default()));
        let outcome = context
            .warehouse()
            .and_then(|warehouse| Work { context, job: &job, log: &log, warehouse, journal }.perform());
        let outcome = match outcome {
            Ok(Outcome::Done(summary)) => {
                log.line(format_args!("succeeded: {}", summary.message));
                Outcome::Done(Summary { message: log.redact(&summary.message), ..summary })
            }
            Ok(other) => other,
            Err(error) => {
                let error = if job.source.is_some() {
                    Error { fix: error.fix.as_deref().map(in_keys), ..error }
                } else {
                    error
                };
                log.line(format_args!("error: {error}"));
                let (message, fix) = (log.redact(&error.message), error.fix.map(|fix| log.redact(&fix)));
                Outcome::Failed(Error { kind: error.kind, message, fix })
            }
        };
        ReportLine::Outcome(outcome).append_to(&self.report)?;
        Ok(ExitCode::SUCCESS)
    }
}

impl Work<'_> {
    fn perform(&self) -> Result<Outcome> {
        let summary = match &self.job.action {
            Action::Sync(sync) => return self.sync(sync),
            Action::ListTables(patterns) => self.list_tables(patterns),
            Action::Sql { file, text } => self.script(file.as_deref(), text),
            Action::Export(export) => self.export(export),
            Action::Upload(upload) => self.upload(upload),
            Action::Verify(verify) => self.verify(verify),
            Action::Shell(command) => self.shell(command),
            Action::Upkeep => self.upkeep(),
        };
        summary.map(Outcome::Done)
    }

    /// The rows of the table's commit that has this label, if there is one.
    fn committed(&self, table: &TableName, label: &str) -> Result<Option<u64>> {
        let Some(table) = self.warehouse.table(&Target::Table(table.clone()))? else { return Ok(None) };
        Ok(table
            .history()?
            .into_iter()
            .filter(|commit| commit.label.as_deref() == Some(label))
            .map(|commit| commit.counts.rows)
            .max())
    }

    /// What an earlier attempt did, if it was cut off between its commit and its report.
    fn already_done(&self, table: &TableName) -> Result<Option<Summary>> {
        let rows = if self.job.resumed { self.committed(table, &self.job.label)? } else { None };
        Ok(rows.map(|rows| {
            summary(rows, format!("an earlier attempt had already committed {} to {table}", counted(rows, "row")))
        }))
    }

    /// One damaged table doesn't keep the others from their upkeep.
    fn upkeep(&self) -> Result<Summary> {
        let (mut expired, mut files, mut failure) = (0, 0, None);
        for table in self.warehouse.all_tables()? {
            self.context.cancel().check()?;
            match self.warehouse.upkeep(&Target::Table(table.clone())) {
                Ok(done) => {
                    done.expired
                        .iter()
                        .for_each(|partition| self.log.line(format_args!("{table}/{} expired", partition.spec)));
                    (expired, files) = (expired + done.expired.len() as u64, files + done.files);
                }
                Err(error) => {
                    self.log.line(format_args!("{table}: {error}"));
                    failure = Some(error.at(table));
                }
            }
        }
        let message = format!("{} expired, {} removed", counted(expired, "partition"), counted(files, "unused file"));
        failure.map_or(Ok(Summary { message, ..Summary::default() }), Err)
    }
}

fn summary(rows: u64, message: String) -> Summary {
    Summary { rows: Some(rows), message, ..Summary::default() }
}
