//! What the flags of an import ask for.

use std::path::PathBuf;

use karez_core::{Context, DatabaseUrl, Error, Mode, PartitionSpec, Relation, Result, Selection, Source, TableName};

use crate::{Arguments, FormatFlags};

const CONDITIONS: &str = "$CONDITIONS";
const DEFAULT_MAPPERS: usize = 4;

pub enum Destination {
    Folder(PathBuf),
    Hive { name: TableName, partition: PartitionSpec, location: Option<PathBuf>, is_external: bool, must_be_new: bool },
}

pub struct Incremental {
    /// `append` rather than `lastmodified`.
    pub is_append: bool,
    pub column: String,
    pub last_value: Option<String>,
}

pub struct Import {
    pub selection: Selection,
    pub destination: Destination,
    pub format: FormatFlags,
    pub mode: Mode,
    pub key: Vec<String>,
    pub incremental: Option<Incremental>,
    pub base_name: Option<String>,
    pub warnings: Vec<String>,
    /// The query with `$CONDITIONS` still in it.
    template: Option<String>,
}

/// The column in `t.id`, as a query's result names it.
fn bare_column(name: &str) -> String {
    name.rsplit('.').next().unwrap_or(name).trim_matches(['`', '"']).to_owned()
}

impl Import {
    /// `table` stands in for `--table`.
    pub fn lower(arguments: &Arguments, table: Option<&str>, is_hive: bool) -> Result<Self> {
        arguments.one_of(&["table", "query"])?;
        arguments.one_of(&["target-dir", "warehouse-dir"])?;
        arguments.one_of(&["delete-target-dir", "append"])?;
        arguments.one_of(&["delete-target-dir", "incremental"])?;
        for flag in ["query", "where", "incremental", "boundary-query"] {
            arguments.one_of(&["validate", flag])?;
        }
        let template = arguments.filled("query")?.map(str::to_owned);
        let relation = match (&template, table) {
            (Some(query), _) if query.contains(CONDITIONS) => Relation::Query(Self::fill(query, "(1 = 1)")),
            (Some(_), _) => {
                return Err(Error::invalid("the query must contain $CONDITIONS in its WHERE clause")
                    .with_fix(r"between double quotes the shell removes it; write \$CONDITIONS there"));
            }
            (None, Some(table)) => Relation::Table(table.to_owned()),
            (None, None) => Relation::Table(arguments.require("table")?.to_owned()),
        };
        let format = FormatFlags::output(arguments)?;
        let mut import = Self {
            destination: if is_hive { hive(arguments, &relation)? } else { folder(arguments, &relation)? },
            selection: Selection {
                filter: arguments.filled("where")?.filter(|_| template.is_none()).map(str::to_owned),
                columns: arguments.list("columns")?,
                split_by: arguments.filled("split-by")?.map(bare_column),
                ..Selection::new(relation)
            },
            incremental: incremental(arguments)?,
            base_name: arguments
                .property(&["mapreduce.output.basename"])
                .map(|name| file_name(name).map(str::to_owned))
                .transpose()?,
            warnings: format.warnings.clone(),
            mode: Mode::Create,
            key: Vec::new(),
            format,
            template,
        };
        import.choose_mode(arguments)?;
        import.note_idle_flags(arguments);
        Ok(import)
    }

    fn choose_mode(&mut self, arguments: &Arguments) -> Result<()> {
        let appends =
            arguments.has("append") || self.incremental.as_ref().is_some_and(|incremental| incremental.is_append);
        let merges = self.incremental.is_some() && !appends && arguments.has("merge-key");
        self.mode = match self.destination {
            Destination::Hive { .. } if merges && arguments.has("hive-overwrite") => {
                return Err(Error::invalid("--hive-overwrite with --merge-key would drop the rows that didn't change")
                    .with_fix("remove --hive-overwrite"));
            }
            _ if merges => Mode::Merge,
            Destination::Hive { .. } if arguments.has("hive-overwrite") => Mode::Replace,
            Destination::Hive { must_be_new: true, .. } => Mode::Create,
            Destination::Hive { .. } => Mode::Append,
            Destination::Folder(_) if appends => Mode::Append,
            Destination::Folder(_) if arguments.has("delete-target-dir") => Mode::Replace,
            Destination::Folder(_) => Mode::Create,
        };
        if merges {
            self.key = arguments.list("merge-key")?;
        }
        Ok(())
    }

    fn note_idle_flags(&mut self, arguments: &Arguments) {
        let is_hive = matches!(self.destination, Destination::Hive { .. });
        let hive_only = [
            "hive-table",
            "hive-database",
            "hive-overwrite",
            "create-hive-table",
            "hive-partition-key",
            "map-column-hive",
        ];
        let rules: [(bool, &[&str], &str); 5] = [
            (!is_hive, &hive_only, "without --hive-import"),
            (is_hive, &["target-dir", "delete-target-dir"], "with --hive-import, which needs no staging folder"),
            (self.mode != Mode::Merge, &["merge-key"], "unless with --incremental lastmodified and without --append"),
            (self.incremental.is_none(), &["last-value"], "without --incremental"),
            (self.template.is_some(), &["where"], "with --query"),
        ];
        for (_, flags, reason) in rules.into_iter().filter(|(applies, ..)| *applies) {
            let given: Vec<&str> = flags.iter().copied().filter(|flag| arguments.has(flag)).collect();
            self.warnings.extend((!given.is_empty()).then(|| format!("No effect {reason}: --{}.", given.join(", --"))));
        }
    }

    pub fn fill(query: &str, condition: &str) -> String {
        query.replace(r"\$CONDITIONS", CONDITIONS).replace(CONDITIONS, condition)
    }

    /// Keeps only the rows that meet the condition, which speaks of the query's own tables.
    pub fn narrow(&mut self, condition: &str) {
        match (&self.template, &self.selection.filter) {
            (Some(query), _) => self.selection.relation = Relation::Query(Self::fill(query, &format!("({condition})"))),
            (None, Some(filter)) => self.selection.filter = Some(format!("({filter}\n) AND ({condition})")),
            (None, None) => self.selection.filter = Some(condition.to_owned()),
        }
    }

    pub fn source(arguments: &Arguments, url: DatabaseUrl) -> Result<Source> {
        let bad = || Error::invalid("-m must be a whole number above 0");
        let count = |text: &str| text.parse().ok().filter(|count| *count > 0).ok_or_else(bad);
        let parallel = arguments.filled("num-mappers")?.map(count).transpose()?;
        // One more connection opens the snapshot.
        Ok(Source { parallel, max_connections: parallel.is_none().then_some(DEFAULT_MAPPERS + 1), ..Source::new(url) })
    }
}

fn incremental(arguments: &Arguments) -> Result<Option<Incremental>> {
    if !arguments.has("incremental") && !arguments.has("check-column") {
        return Ok(None);
    }
    let is_append = match arguments.require("incremental")? {
        "append" => true,
        "lastmodified" => false,
        other => {
            return Err(
                Error::invalid(format!("--incremental can't be {other:?}")).with_fix("use append or lastmodified")
            );
        }
    };
    let last_value = arguments.filled("last-value")?.map(|value| value.trim_matches('\'').to_owned());
    Ok(Some(Incremental { is_append, column: bare_column(arguments.require("check-column")?), last_value }))
}

/// A name that can't lead out of its folder, or be hidden from readers in it.
fn file_name(name: &str) -> Result<&str> {
    let is_safe = !name.is_empty() && !name.starts_with('.') && !name.contains('/');
    is_safe.then_some(name).ok_or_else(|| Error::invalid(format!("{name:?} can't name a file or a folder")))
}

fn folder(arguments: &Arguments, relation: &Relation) -> Result<Destination> {
    if arguments.has("external-table-dir") {
        return Err(Error::invalid("--external-table-dir needs --hive-import"));
    }
    Ok(Destination::Folder(match relation {
        Relation::Table(table) if !arguments.has("target-dir") => {
            arguments.path("warehouse-dir")?.unwrap_or_default().join(file_name(table)?)
        }
        _ => arguments.require_path("target-dir")?,
    }))
}

fn hive(arguments: &Arguments, relation: &Relation) -> Result<Destination> {
    let table = match relation {
        Relation::Table(table) if !arguments.has("hive-table") => table,
        _ => arguments.require("hive-table")?,
    };
    let mut name: TableName = table.parse().at(|| "--hive-table")?;
    if let Some(database) = arguments.filled("hive-database")? {
        if arguments.get("hive-table").is_some_and(|table| table.contains('.'))
            && TableName::part(database)? != name.database()
        {
            return Err(Error::invalid(format!(
                "--hive-table {table} and --hive-database {database} name different databases"
            )));
        }
        name = TableName::new(database, name.table())?;
    }
    let keys = arguments.list("hive-partition-key")?;
    let values = match keys.len() {
        1 => vec![arguments.require("hive-partition-value")?.to_owned()],
        _ => arguments.list("hive-partition-value")?,
    };
    if keys.len() != values.len() {
        return Err(Error::invalid("--hive-partition-key and --hive-partition-value must list as many keys as values"));
    }
    let external = arguments.path("external-table-dir")?;
    Ok(Destination::Hive {
        is_external: external.is_some(),
        location: external.or(arguments.path("warehouse-dir")?.map(|parent| parent.join(name.table()))),
        partition: PartitionSpec(keys.into_iter().zip(values).collect()),
        must_be_new: arguments.has("create-hive-table"),
        name,
    })
}
