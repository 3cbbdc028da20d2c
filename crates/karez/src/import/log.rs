//! `karez import --log`.

use std::process::ExitCode;
use std::time::Duration;

use clap::Args;
use karez_core::{Engine, Error, Result, Transfer};
use karez_scheduler::time::parse_duration;
use karez_transfer::{Capture, CaptureReport, Run, TableCapture};

use super::show_progress;
use crate::context::Context;

const DEFAULT_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Args)]
#[command(next_help_heading = "Change capture")]
pub struct LogOptions {
    /// Take a snapshot once, and from then on apply the binlog or WAL up to now: inserts, updates and deletes
    #[arg(long, conflicts_with_all = ["cursor", "query", "dry_run"])]
    pub log: bool,
    /// Keep applying the log until Ctrl-C or SIGTERM
    #[arg(long, requires = "log")]
    follow: bool,
    /// How often to commit while following [default: 10s]
    #[arg(long, value_name = "TIME", requires = "follow", value_parser = parse_duration)]
    interval: Option<Duration>,
    /// PostgreSQL's replication slot and publication [default: the tables' own, or a name made from the target]
    #[arg(long, value_name = "NAME", requires = "log")]
    slot: Option<String>,
    /// Accept a MySQL table whose foreign keys cascade, although the binlog leaves those changes out
    #[arg(long, requires = "log")]
    ignore_cascades: bool,
    /// Only show how far the tables are behind, and the log that the slot holds back
    #[arg(long, requires = "log", conflicts_with_all = ["follow", "mode"])]
    status: bool,
    /// Only drop the slot and its publication, so that the server keeps no more log for these tables
    #[arg(long, requires = "log", conflicts_with_all = ["follow", "mode", "status"])]
    drop_slot: bool,
}

impl LogOptions {
    pub fn run(&self, context: &Context, run: &Run, transfers: &[Transfer]) -> Result<ExitCode> {
        let console = context.console;
        if self.slot.is_some() && run.with_connection(|connection| Ok(connection.engine()))? != Engine::Postgres {
            return Err(Error::invalid("only PostgreSQL has slots").with_fix("leave out --slot"));
        }
        if self.interval.is_some_and(|interval| interval.is_zero()) {
            return Err(Error::invalid("--interval is zero").with_fix("give one such as 1s"));
        }
        let follow = self.follow.then(|| self.interval.unwrap_or(DEFAULT_INTERVAL));
        let capture = Capture { slot: self.slot.clone(), follow, ignores_cascades: self.ignore_cascades };
        let exit = |has_failed: bool| Ok(if has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS });
        if self.status {
            let status = run.capture_status(transfers, &capture)?;
            console.result(&status, || &status);
            return exit(status.tables.iter().any(|table| table.error.is_some()));
        }
        if self.drop_slot {
            let name = run.drop_slot(transfers, &capture)?;
            console.result(&serde_json::json!({ "dropped": name }), || format!("the slot {name} is gone"));
            return exit(false);
        }
        let report = match follow {
            Some(_) => follow_aloud(context, run, transfers, &capture),
            None => show_progress(console, &run.progress(), || run.capture(transfers, &capture, &mut |_| {})),
        }?;
        console.result(&report, || &report);
        report.warning().iter().for_each(|warning| console.note(warning));
        report.errors.iter().for_each(|error| console.note(format_args!("error: {error}")));
        exit(!report.errors.is_empty())
    }
}

/// Logs a line for each commit that has changes, in place of a bar that would never end.
fn follow_aloud(context: &Context, run: &Run, transfers: &[Transfer], capture: &Capture) -> Result<CaptureReport> {
    let say = |line: &dyn std::fmt::Display| context.console.note(format_args!("{:.0} {line}", jiff::Timestamp::now()));
    let (mut before, mut warned): (Vec<TableCapture>, _) = (Vec::new(), None);
    let mut on_commit = |report: &CaptureReport| {
        for table in &report.tables {
            let earlier = before.iter().find(|earlier| earlier.target == table.target);
            if earlier.is_none_or(|earlier| (earlier.changes, &earlier.notes) != (table.changes, &table.notes)) {
                say(&table.since(earlier));
            }
        }
        before.clone_from(&report.tables);
        if std::mem::replace(&mut warned, report.warning()) != warned {
            warned.iter().for_each(|warning| say(warning));
        }
    };
    let (working, done) = std::sync::mpsc::channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            while done.recv_timeout(Duration::from_millis(200)) == Err(std::sync::mpsc::RecvTimeoutError::Timeout) {
                run.progress().take_notes().iter().for_each(|note| say(note));
            }
        });
        let report = run.capture(transfers, capture, &mut on_commit);
        drop(working);
        report
    })
}
