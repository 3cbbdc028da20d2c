//! Results go to stdout, as text or as JSON; progress and logs go to stderr.

use std::fmt::Display;
use std::io::Write;
use std::process::ExitCode;

use comfy_table::{Table, presets};
use karez_core::{Error, ErrorKind};
use serde::Serialize;

/// What a shell reports for Ctrl-C.
pub const CANCELLED_STATUS: u8 = 130;

#[derive(Clone, Copy)]
pub struct Console {
    pub json: bool,
}

impl Console {
    /// Prints a command's result. A closed pipe is no failure: the work is done.
    pub fn result<T: Display>(self, value: &impl Serialize, text: impl FnOnce() -> T) {
        let line = if self.json { serde_json::json!(value).to_string() } else { text().to_string() };
        if !line.is_empty() {
            let _ = writeln!(std::io::stdout(), "{line}");
        }
    }

    pub fn note(self, message: impl Display) {
        let _ = writeln!(std::io::stderr(), "{message}");
    }

    pub fn fail(self, error: &Error) -> ExitCode {
        self.note(format_args!("error: {error}"));
        self.result(&serde_json::json!({ "error": error }), String::new);
        if error.kind == ErrorKind::Cancelled { CANCELLED_STATUS.into() } else { ExitCode::FAILURE }
    }
}

/// Aligned columns under a header, with no rules.
pub fn columns<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(header).add_rows(rows);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}
