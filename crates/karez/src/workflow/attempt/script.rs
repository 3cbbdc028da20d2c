//! SQL tasks. A retry goes on after the last statement that took effect, so an `INSERT INTO` never adds twice.

use std::fs::File;
use std::io::Write;

use arrow::array::{Array, StringArray};
use jiff::tz::TimeZone;
use karez_core::{Context as _, Error, Result, TableName};
use karez_scheduler::Summary;
use karez_scheduler::time::parse_zone;
use karez_sql::{Rows, Script, Session, Settings, Statement, Style, spell};
use karez_transfer::counted;

use super::{Work, summary};
use crate::workflow::project::{dialect, no_such_variable};

const ROWS_IN_LOG: usize = 100;

impl Work<'_> {
    pub(super) fn script(&self, file: Option<&str>, text: &str) -> Result<Summary> {
        let place = || file.unwrap_or("sql");
        let settings = Settings {
            dialect: dialect(self.job.sql_dialect),
            zone: parse_zone(&self.job.zone)?,
            ..Settings::default()
        };
        let mut session = Session::new(self.warehouse.clone(), settings, self.context.cancel().clone());
        let script = session.parse(text, Some(&no_such_variable)).at(place)?;
        let done = self.steps_done(&script, text)?;
        let for_session = script.effects(TableName::DEFAULT_DATABASE).for_session;
        // Checks are about the script's result, not about what it stages on the way.
        let mut steps = script.statements().iter().zip(&for_session);
        let last_write = steps.rposition(|(statement, temporary)| statement.tables_filled() > 0 && !temporary);
        let (mut rows, mut tables) = (0, Vec::new());
        for (step, statement) in script.statements().iter().enumerate() {
            if step < done && !for_session[step] {
                self.log.line(format_args!("line {}: done by an earlier attempt", statement.line()));
                continue;
            }
            session.set_warehouse(self.warehouse.clone().with_label(self.step_label(step)));
            session.checks = if Some(step) == last_write { self.job.checks.clone() } else { Vec::new() };
            let outcome = session.execute(statement).at(place)?;
            outcome.rows.map(|rows| self.show(rows, &session.settings.zone)).transpose().at(place)?;
            outcome
                .notices
                .iter()
                .for_each(|notice| self.log.line(format_args!("line {}: {notice}", statement.line())));
            for written in outcome.written {
                self.log.line(format_args!(
                    "line {}: {} -> {}",
                    statement.line(),
                    counted(written.committed.rows, "row"),
                    written.table
                ));
                rows += written.committed.rows;
                tables.extend(Some(written.table.to_string()).filter(|table| !tables.contains(table)));
            }
            if !statement.is_read_only() && step >= done {
                self.note_step(step + 1, &part_done(&script, text, step + 1))?;
            }
        }
        let _ = std::fs::remove_file(&self.journal);
        Ok(match tables.is_empty() {
            true => Summary { message: counted(script.statements().len() as u64, "statement"), ..Summary::default() },
            false => summary(rows, format!("{} -> {}", counted(rows, "row"), tables.join(", "))),
        })
    }

    fn step_label(&self, step: usize) -> String {
        format!("{} #{}", self.job.label, step + 1)
    }

    fn note_step(&self, done: usize, text: &str) -> Result<()> {
        let draft = self.journal.with_extension("new");
        let mut file = File::create(&draft)?;
        file.write_all(&serde_json::to_vec(&(done, text))?)?;
        file.sync_data()?;
        Ok(std::fs::rename(draft, &self.journal)?)
    }

    /// How many statements earlier attempts got through: as the journal says, or as a later commit's label shows.
    fn steps_done(&self, script: &Script, text: &str) -> Result<usize> {
        if !self.job.resumed {
            return Ok(0);
        }
        let noted = std::fs::read(&self.journal).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let (mut done, part): (usize, String) = noted.unwrap_or_default();
        if done > 0 && part != part_done(script, text, done) {
            let changed = "the part of the script that an earlier attempt ran has changed";
            if script.effects(TableName::DEFAULT_DATABASE).adds_rows {
                return Err(Error::data(changed)
                    .with_fix("undo what it added with karez table restore, and rerun with --add-again"));
            }
            self.log.line(format_args!("{changed}, so it starts from the top"));
            return Ok(0);
        }
        let tables = script.writes(TableName::DEFAULT_DATABASE);
        for (step, statement) in script.statements().iter().enumerate().skip(done) {
            let mut landed = 0;
            for table in &tables {
                landed += usize::from(self.committed(table, &self.step_label(step))?.is_some());
            }
            match statement.tables_filled() {
                _ if landed == 0 => {}
                wanted if landed >= wanted => done = step + 1,
                _ => {
                    let line = statement.line();
                    return Err(Error::data(format!("line {line} was cut off after writing only some of its tables"))
                        .with_fix("undo what it added with karez table restore, and rerun with --add-again"));
                }
            }
        }
        Ok(done)
    }

    fn show(&self, rows: Rows, zone: &TimeZone) -> Result<()> {
        self.log
            .output(&rows.schema().fields().iter().map(|field| field.name().as_str()).collect::<Vec<_>>().join("\t"));
        let mut count = 0;
        for batch in rows {
            let batch = batch?;
            let shown = batch.slice(0, batch.num_rows().min(ROWS_IN_LOG.saturating_sub(count)));
            let columns =
                shown.columns().iter().map(|column| spell(column, Style::Hive, zone)).collect::<Result<Vec<_>>>()?;
            for row in 0..shown.num_rows() {
                let value = |column: &StringArray| {
                    if column.is_null(row) { "NULL".to_owned() } else { column.value(row).to_owned() }
                };
                self.log.output(&columns.iter().map(value).collect::<Vec<_>>().join("\t"));
            }
            count += batch.num_rows();
        }
        self.log.line(format_args!("({})", counted(count as u64, "row")));
        Ok(())
    }
}

/// The lines that hold the first `done` statements.
fn part_done(script: &Script, text: &str, done: usize) -> String {
    let line = |step: usize| script.statements().get(step).map(Statement::line);
    let count = line(done).map_or(usize::MAX, |next| (next - 1).max(line(done - 1).unwrap_or(0)));
    text.lines().take(count).collect::<Vec<_>>().join("\n").trim_end().to_owned()
}
