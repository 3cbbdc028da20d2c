//! Log lines in the shape of Sqoop's, which scripts search.

use std::fmt::Display;
use std::process::ExitCode;

use karez_core::Error;
use karez_sqoop::Tool;

use crate::console::Console;

#[derive(Clone, Copy)]
pub struct Log {
    pub console: Console,
    source: &'static str,
}

impl Log {
    pub fn new(console: Console, tool: Tool) -> Self {
        let source = match tool {
            Tool::Import => "tool.ImportTool",
            Tool::ImportAllTables => "tool.ImportAllTablesTool",
            Tool::Export => "tool.ExportTool",
            Tool::Eval => "tool.EvalSqlTool",
            Tool::Job => "tool.JobTool",
            Tool::Merge => "tool.MergeTool",
            _ => "tool.BaseSqoopTool",
        };
        Self { console, source }
    }

    #[must_use]
    pub fn from(self, source: &'static str) -> Self {
        Self { source, ..self }
    }

    fn line(self, level: &str, message: impl Display) {
        let now = jiff::ZonedDateTime::now();
        self.console.note(format_args!("{} {level} {}: {message}", now.strftime("%y/%m/%d %H:%M:%S"), self.source));
    }

    pub fn info(self, message: impl Display) {
        self.line("INFO", message);
    }

    pub fn warn(self, message: impl Display) {
        self.line("WARN", message);
    }

    pub fn print(self, text: &str) {
        self.console.result(&text, || text);
    }

    /// Prints a result that only `--json` asks for.
    pub fn json(self, value: &impl serde::Serialize) {
        self.console.result(value, String::new);
    }

    pub fn fail(self, error: &Error) -> ExitCode {
        self.line("ERROR", error);
        self.json(&serde_json::json!({ "error": error }));
        ExitCode::FAILURE
    }
}
