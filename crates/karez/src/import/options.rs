//! What to read and where it goes: the options that `import` and `verify` share.

use std::collections::HashSet;
use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;

use clap::{Args, ValueEnum};
use karez_core::{
    Context as _, Error, PartitionBy, PartitionSpec, Relation, Result, Selection, Source, Target, Transfer, UnfitValues,
};
use karez_db::split_table_name;
use karez_scheduler::Parameters;
use karez_transfer::Run;

use super::login::LoginOptions;
use crate::context::Context;

const PLACEHOLDER: &str = "{table}";
const MAX_PARALLEL: usize = 256;

#[derive(Args)]
#[command(group = clap::ArgGroup::new("target").required(true))]
pub struct CopyOptions {
    /// mysql://USER@HOST/DATABASE, postgres://USER@HOST/DATABASE, sqlite:PATH, their jdbc: forms, or env:VARIABLE
    url: String,
    /// Tables, or patterns with * and ?
    #[arg(value_name = "TABLE", required_unless_present = "query")]
    tables: Vec<String>,
    /// Leave out the tables that match these names or patterns
    #[arg(long, value_name = "A,B", value_delimiter = ',', conflicts_with = "query")]
    exclude_tables: Vec<String>,
    /// Read the result of this query, in the source's SQL
    #[arg(long, value_name = "SQL", conflicts_with = "tables", allow_hyphen_values = true)]
    query: Option<String>,
    /// The warehouse table; {table} stands for each source table's name
    #[arg(long, value_name = "DB.TABLE", group = "target")]
    to: Option<String>,
    /// A folder of plain files instead; {table} stands for each source table's name
    #[arg(long, value_name = "PATH", group = "target")]
    to_dir: Option<String>,
    /// Only the rows that meet this condition, in the source's SQL
    #[arg(long = "where", value_name = "SQL", allow_hyphen_values = true)]
    filter: Option<String>,
    /// Only these columns, in this order
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    columns: Vec<String>,
    /// All columns but these
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    exclude_columns: Vec<String>,
    /// The columns that identify a row [default: the source's primary key]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    key: Vec<String>,
    /// Touch only this partition, such as ds=20270101 or ds='${bizdate}'
    #[arg(long, value_name = "COLUMN=VALUE")]
    partition: Vec<String>,
    /// Route rows by these columns, or by NAME=EXPRESSION in the source's SQL
    #[arg(long, value_name = "A,B")]
    partition_by: Vec<String>,
    /// What to do with a value that no typed column holds, such as 2021-00-09 or NaN in a decimal
    #[arg(long, value_enum, value_name = "RULE", default_value = "stop")]
    unfit_values: Unfit,
    /// Connections that read at once [default: the number of cores, at most 8]
    #[arg(long, value_name = "N", help_heading = "Load on the source")]
    parallel: Option<NonZeroUsize>,
    /// Divide the work by this column, which also lets a query be read in parallel
    #[arg(long, value_name = "COLUMN", help_heading = "Load on the source")]
    split_by: Option<String>,
    /// All connections at once [default: the readers and one more, which watches for DDL]
    #[arg(long, value_name = "N", help_heading = "Load on the source")]
    max_connections: Option<NonZeroUsize>,
    /// For all tables together
    #[arg(long, value_name = "N", help_heading = "Load on the source")]
    max_rows_per_second: Option<NonZeroU64>,
    #[command(flatten)]
    login: LoginOptions,
}

#[derive(Clone, Copy, ValueEnum)]
enum Unfit {
    Stop,
    /// Store NULL, and count it in the report
    Null,
}

impl CopyOptions {
    pub fn connect(&self, context: &Context) -> Result<Run> {
        let parallel = self.parallel.map(usize::from);
        if parallel > Some(MAX_PARALLEL) {
            return Err(Error::invalid(format!("--parallel is at most {MAX_PARALLEL}")));
        }
        if self.tables.iter().any(|table| table.contains("://")) {
            return Err(
                Error::invalid("a URL stands where a table's name belongs").with_fix("give one URL, then the tables")
            );
        }
        let source = Source {
            url: self.login.url(&self.url)?,
            parallel,
            max_connections: self.max_connections.map(usize::from),
            max_rows_per_second: self.max_rows_per_second.map(u64::from),
        };
        Run::new(source, context.warehouse()?, context.cancel().clone())
    }

    /// Whether the result is a list, which it is for a pattern even if that matches one table.
    pub fn names_many(&self) -> bool {
        self.tables.len() > 1 || self.tables.iter().any(|table| karez_transfer::is_pattern(table))
    }

    pub fn writes_folder(&self) -> bool {
        self.to_dir.is_some()
    }

    /// One for each table. Several may share a target only if `may_share` allows it.
    pub fn transfers(&self, run: &Run, dates: &Parameters, may_share: bool) -> Result<Vec<Transfer>> {
        let expand = |text: &String| dates.expand(text);
        let names =
            |list: &[String]| list.iter().map(|name| name.trim().to_owned()).filter(|name| !name.is_empty()).collect();
        let relations = match &self.query {
            Some(sql) => vec![Relation::Query(expand(sql)?)],
            None => {
                let patterns = self.tables.iter().map(expand).collect::<Result<Vec<_>>>()?;
                run.tables(&patterns, &self.exclude_tables)?.into_iter().map(Relation::Table).collect()
            }
        };
        let selection = Selection {
            filter: self.filter.as_ref().map(expand).transpose()?,
            columns: names(&self.columns),
            exclude_columns: names(&self.exclude_columns),
            split_by: self.split_by.clone(),
            unfit_values: if matches!(self.unfit_values, Unfit::Null) { UnfitValues::Null } else { UnfitValues::Stop },
            ..Selection::new(Relation::Query(String::new()))
        };
        if selection.filter.as_ref().is_some_and(|filter| filter.trim().is_empty()) {
            return Err(Error::invalid("--where is empty").with_fix("give a condition, or leave the option out"));
        }
        let partition_by = partition_levels(&expand(&self.partition_by.join(","))?)?;
        let partition: PartitionSpec = expand(&self.partition.join(","))?.parse()?;
        if partition.is_empty() && !self.partition.is_empty() {
            return Err(Error::invalid("--partition is empty").with_fix("write it as ds=20270101"));
        }
        let pattern = expand(self.to.as_ref().or(self.to_dir.as_ref()).unwrap_or(&String::new()))?;
        let mut taken = HashSet::new();
        let transfer = |relation: Relation| {
            let (target, below) = self.target(&pattern, &relation)?;
            if !below.is_empty() && !partition.is_empty() {
                return Err(Error::invalid("both --to and --partition name a partition").with_fix("keep one"));
            }
            if !taken.insert(target.to_string()) && !may_share {
                return Err(Error::invalid(format!("several tables would go to {target}")).with_fix(
                    "put {table} in the target's name, or gather them with --mode append or merge and no cursor",
                ));
            }
            Ok(Transfer {
                key: names(&self.key),
                partition: if below.is_empty() { partition.clone() } else { below },
                partition_by: partition_by.clone(),
                selection: Selection { relation: relation.clone(), ..selection.clone() },
                ..Transfer::new(relation, target)
            })
        };
        relations.into_iter().map(transfer).collect()
    }

    fn target(&self, pattern: &str, relation: &Relation) -> Result<(Target, PartitionSpec)> {
        let text = match relation {
            // A name in a path must stay one level of it.
            Relation::Table(name) => pattern.replace(PLACEHOLDER, &plain_name(split_table_name(name).1)),
            Relation::Query(_) if pattern.contains(PLACEHOLDER) => {
                return Err(Error::invalid("a query has no name to put in {table}").with_fix("name the target in full"));
            }
            Relation::Query(_) => pattern.to_owned(),
        };
        if self.writes_folder() {
            let path = std::path::absolute(PathBuf::from(text)).at(|| "--to-dir")?;
            return Ok((Target::Directory(path), PartitionSpec::default()));
        }
        PartitionSpec::after_table(&text).map(|(name, partition)| (Target::Table(name), partition)).at(|| "--to")
    }
}

fn plain_name(name: &str) -> String {
    name.replace(|c: char| !c.is_alphanumeric(), "_")
}

/// `province,day=DATE_FORMAT(created, '%Y%m%d')`: commas within brackets or quotes don't divide.
pub fn partition_levels(text: &str) -> Result<Vec<PartitionBy>> {
    let (mut depth, mut quote) = (0, None);
    let divides = |c: char| {
        match (c, quote) {
            (_, Some(open)) => quote = quote.filter(|_| c != open),
            ('\'' | '"' | '`', None) => quote = Some(c),
            ('(', None) => depth += 1,
            (')', None) => depth -= 1,
            _ => {}
        }
        c == ',' && depth == 0 && quote.is_none()
    };
    let is_name = |name: &str| !name.is_empty() && !name.contains(['(', '\'', ':', '=']);
    let level = |level: &str| match level.split_once('=').map(|(name, sql)| (name.trim(), sql.trim())) {
        Some((name, sql)) if is_name(name) && !sql.is_empty() => {
            Ok(PartitionBy { name: name.into(), expression: Some(sql.into()) })
        }
        None if is_name(level) => Ok(PartitionBy { name: level.into(), expression: None }),
        _ => Err(Error::invalid(format!("--partition-by {level:?} has no name"))
            .with_fix("name an expression, as in --partition-by 'day=DATE(created_at)'")),
    };
    text.split(divides).map(str::trim).filter(|level| !level.is_empty()).map(level).collect()
}
