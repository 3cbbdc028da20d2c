//! Help, and the manual's tables, made from the flag table.

use std::fmt::Write;

use crate::flags::{Flag, GROUPS, PROPERTIES, Row, TOOLS, Tool, Treatment};

impl std::fmt::Display for Flag {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let is_hadoop = matches!(self.name, "D" | "P" | "fs" | "conf" | "jt" | "files" | "libjars" | "archives");
        write!(f, "{}{}", if is_hadoop { "-" } else { "--" }, self.name)
    }
}

fn names(row: &'static Row, quote: &str) -> String {
    let name = |flag: Flag| {
        let short = flag.short.map(|short| format!(" ({quote}-{short}{quote})"));
        format!("{quote}{flag}{quote}{}", short.unwrap_or_default())
    };
    row.each().map(name).collect::<Vec<_>>().join(", ")
}

fn verdict(treatment: Treatment) -> &'static str {
    match treatment {
        Treatment::Honoured => "",
        Treatment::NoEffect => "No effect. ",
        Treatment::Refused => "Refused. ",
    }
}

pub fn overview() -> String {
    let tools: String = TOOLS.iter().map(|(_, name, text)| format!("  {name:<19}{text}\n")).collect();
    format!(
        "usage: sqoop COMMAND [ARGS]\n\nAvailable commands:\n{tools}\nSee 'sqoop help COMMAND' for the flags of one."
    )
}

pub fn usage(tool: Tool) -> String {
    let mut text = format!("usage: sqoop {tool} [GENERIC-ARGS] [TOOL-ARGS]");
    for group in tool.groups() {
        let _ = write!(text, "\n\n{}:", group.title);
        for row in group.rows {
            let _ = write!(text, "\n  {}\n      {}{}", names(row, ""), verdict(row.treatment), row.text);
        }
    }
    text
}

/// The page docs/sqoop-flags.md.
pub fn markdown() -> String {
    let mut page = String::from(
        "# Sqoop's flags\n\nEvery flag of Sqoop 1.4.7, and what karez does with it. [sqoop.md](sqoop.md) lists the \
         differences in behaviour.\n`karez sqoop help markdown` writes this page from the table that the parser uses.\n",
    );
    for group in GROUPS {
        let tools: Vec<String> = group.tools.iter().map(|tool| format!("`{tool}`")).collect();
        let _ = write!(page, "\n## {}\n\nFor {}.\n\n| Flags | In karez |\n|---|---|\n", group.title, tools.join(", "));
        for row in group.rows {
            let _ = writeln!(page, "| {} | {}{} |", names(row, "`"), verdict(row.treatment), row.text);
        }
    }
    page += "\n## Properties\n\nSet with `-D name=value`. Any other property has no effect, and the log says so.\n\n";
    page += "| Properties | In karez |\n|---|---|";
    for (names, text) in PROPERTIES {
        let _ = write!(page, "\n| `{}` | {text} |", names.replace(' ', "`, `"));
    }
    page
}
