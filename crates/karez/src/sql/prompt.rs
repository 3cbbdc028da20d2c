//! The interactive prompt.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::sync::atomic::Ordering;

use karez_core::{Error, Result};
use karez_scheduler::Parameters;
use karez_sql::{Session, is_complete};
use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;

use super::{Printer, run_script};

pub fn run(session: &mut Session, parameters: &Parameters, printer: &Printer) -> Result<()> {
    let mut editor = DefaultEditor::new().map_err(Error::storage)?;
    let folder = dirs::data_dir().map(|folder| folder.join("karez"));
    // A prompt without its history is still of use.
    let history = folder
        .filter(|folder| DirBuilder::new().recursive(true).mode(0o700).create(folder).is_ok())
        .map(|folder| folder.join("sql_history"));
    history.iter().for_each(|file| _ = editor.load_history(file));
    printer
        .console
        .note(format_args!("Warehouse {}. End a statement with ; and leave with Ctrl-D.", printer.warehouse.display()));
    let mut text = String::new();
    loop {
        let database = &session.settings.database;
        match editor.readline(&if text.is_empty() {
            format!("{database}> ")
        } else {
            format!("{:>1$} ", ">", database.len() + 1)
        }) {
            Ok(line) if text.is_empty() && matches!(line.trim().trim_end_matches(';'), "quit" | "exit") => {
                return Ok(());
            }
            Ok(line) => text += &format!("{line}\n"),
            Err(ReadlineError::Interrupted) => text.clear(),
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(Error::storage(error)),
        }
        if is_complete(&text) {
            let statements = std::mem::take(&mut text);
            let _ = editor.add_history_entry(statements.trim());
            history.iter().for_each(|file| _ = editor.append_history(file));
            if let Err(error) = run_script(session, &statements, parameters, printer) {
                printer.console.fail(&error);
            }
            // Ctrl-C stops the statement, not the session.
            session.cancel.flag().store(false, Ordering::Relaxed);
        }
    }
}
