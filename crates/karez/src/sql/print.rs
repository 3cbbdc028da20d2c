//! What a statement gives: rows on stdout, notices and summaries on stderr.

use std::borrow::Cow;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use arrow::array::{Array, RecordBatch, StringArray};
use arrow::datatypes::Schema;
use comfy_table::{CellAlignment, Table, presets};
use jiff::tz::TimeZone;
use karez_core::{Error, Result, type_name};
use karez_sql::{Outcome, Rows, Style, Written, spell};
use serde_json::json;

use crate::console::Console;

/// A table is aligned one page at a time, so that its size doesn't matter.
const PAGE_ROWS: usize = 10_000;

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Output {
    /// Aligned columns
    #[default]
    Table,
    /// RFC 4180 with a header; NULL is an empty field and "" the empty string
    Csv,
    /// One object a line
    Json,
    /// Tabs and no header, as `hive -e` prints
    Tsv,
}

pub struct Printer {
    pub console: Console,
    pub output: Output,
    pub warehouse: PathBuf,
}

enum Stop {
    Query(Error),
    Output(io::Error),
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        Self::Output(error)
    }
}

impl Printer {
    pub fn print(&self, line: usize, outcome: Outcome, zone: &TimeZone) -> Result<()> {
        outcome.notices.iter().for_each(|notice| self.console.note(format_args!("notice: line {line}: {notice}")));
        for written in &outcome.written {
            self.console.note(self.summary(written));
            self.console.result(written, String::new);
        }
        match outcome.rows.map(|rows| self.rows(rows, zone, &mut BufWriter::new(io::stdout().lock()))) {
            Some(Err(Stop::Query(error))) => Err(error.at(format_args!("line {line}"))),
            Some(Err(Stop::Output(error))) if error.kind() != io::ErrorKind::BrokenPipe => {
                Err(Error::from(error).at("the output"))
            }
            _ => Ok(()),
        }
    }

    fn summary(&self, Written { table, committed, is_partitioned }: &Written) -> String {
        let partitions = match committed.partitions.as_slice() {
            _ if !is_partitioned => String::new(),
            [only] => format!(", partition {only}"),
            all => format!(", {} partitions", all.len()),
        };
        format!("{table}: {} rows{partitions} written in {}", committed.rows, self.warehouse.display())
    }

    fn rows(&self, rows: Rows, zone: &TimeZone, out: &mut impl Write) -> Result<(), Stop> {
        let (schema, output) = (rows.schema().clone(), Some(self.output).filter(|_| !self.console.json));
        let style = if matches!(output, None | Some(Output::Json)) { Style::Json } else { Style::Hive };
        let names: Vec<&str> = schema.fields().iter().map(|field| field.name().as_str()).collect();
        let keys: Vec<String> = unique(&names).iter().map(|name| json!(name).to_string()).collect();
        match output {
            Some(Output::Csv) => {
                writeln!(out, "{}", names.iter().map(|name| csv_field(name)).collect::<Vec<_>>().join(","))?
            }
            None => {
                let columns: Vec<_> = schema
                    .fields()
                    .iter()
                    .map(|field| json!({ "name": field.name(), "type": type_name(field.data_type()) }))
                    .collect();
                write!(out, r#"{{"columns":{},"rows":["#, json!(columns))?;
            }
            _ => {}
        }
        let (mut page, mut count) = (Vec::new(), 0_usize);
        let spelled = |batch: Result<RecordBatch>| {
            batch?.columns().iter().map(|column| spell(column, style, zone)).collect::<Result<Vec<StringArray>>>()
        };
        for columns in rows.map(spelled) {
            let columns = columns.map_err(Stop::Query)?;
            for row in 0..columns.first().map_or(0, Array::len) {
                let values = columns.iter().map(|column| column.is_valid(row).then(|| column.value(row)));
                match output {
                    Some(Output::Table) => {
                        page.push(values.map(|value| value.map_or("NULL".into(), visible)).collect())
                    }
                    Some(Output::Tsv) => {
                        write_joined(out, ["", "\t", "\n"], values.map(|value| value.unwrap_or("NULL").into()))?
                    }
                    Some(Output::Csv) => {
                        write_joined(out, ["", ",", "\n"], values.map(|value| value.map_or("".into(), csv_field)))?
                    }
                    Some(Output::Json) => write_joined(
                        out,
                        ["{", ",", "}\n"],
                        keys.iter().zip(values).map(|(key, value)| format!("{key}:{}", value.unwrap_or("null")).into()),
                    )?,
                    None => write_joined(
                        out,
                        [if count == 0 { "[" } else { ",[" }, ",", "]"],
                        values.map(|value| value.unwrap_or("null").into()),
                    )?,
                }
                count += 1;
                if page.len() == PAGE_ROWS {
                    writeln!(out, "{}", table(&schema, std::mem::take(&mut page)))?;
                }
            }
        }
        match output {
            Some(Output::Table) if count == 0 || !page.is_empty() => writeln!(out, "{}", table(&schema, page))?,
            None => writeln!(out, "]}}")?,
            _ => {}
        }
        Ok(out.flush()?)
    }
}

fn write_joined<'a>(
    out: &mut impl Write,
    [start, between, end]: [&str; 3],
    values: impl Iterator<Item = Cow<'a, str>>,
) -> io::Result<()> {
    for (position, value) in values.enumerate() {
        out.write_all(if position == 0 { start } else { between }.as_bytes())?;
        out.write_all(value.as_bytes())?;
    }
    out.write_all(end.as_bytes())
}

/// A repeated name gets a number, or readers of JSON would keep only one of the values.
fn unique(names: &[&str]) -> Vec<String> {
    names.iter().fold(Vec::new(), |mut taken, name| {
        let numbered =
            (2..).map(|number| format!("{name}_{number}")).filter(|numbered| !names.contains(&numbered.as_str()));
        taken.extend(std::iter::once((*name).to_owned()).chain(numbered).find(|candidate| !taken.contains(candidate)));
        taken
    })
}

fn csv_field(text: &str) -> Cow<'_, str> {
    if text.is_empty() || text.contains([',', '"', '\n', '\r']) {
        format!("\"{}\"", text.replace('"', "\"\"")).into()
    } else {
        text.into()
    }
}

/// Control characters in a value must not steer the terminal.
fn visible(text: &str) -> String {
    text.chars()
        .flat_map(|c| c.escape_default().filter(move |_| c.is_control()).chain((!c.is_control()).then_some(c)))
        .collect()
}

fn table(schema: &Schema, rows: Vec<Vec<String>>) -> String {
    let mut table = Table::new();
    table
        .load_preset(presets::NOTHING)
        .set_header(schema.fields().iter().map(|field| visible(field.name())))
        .add_rows(rows);
    for (column, field) in table.column_iter_mut().zip(schema.fields()) {
        column.set_padding((0, 2));
        column.set_cell_alignment(if field.data_type().is_numeric() {
            CellAlignment::Right
        } else {
            CellAlignment::Left
        });
    }
    table.trim_fmt()
}
