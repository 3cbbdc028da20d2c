//! The grammar of statements, but for the table definition.

use karez_core::PartitionSpec;

use super::expression::COMPARISONS;
use super::lexer::Token;
use super::parser::Parser;
use super::{Action, Alteration, CreateView, Insert, Level, NamedQuery, Query, Show, Source, Statement};
use crate::error::{Result, invalid, unsupported};
use crate::settings::{Change, Dialect};

const REFUSED: &[&str] = &[
    "add jar",
    "add file",
    "add archive",
    "create function",
    "create temporary function",
    "create temporary macro",
    "create index",
    "create materialized view",
    "create temporary view",
    "create role",
    "drop function",
    "drop temporary function",
    "alter database",
    "update",
    "delete",
    "merge",
    "grant",
    "revoke",
    "import",
    "export",
    "lock",
    "unlock",
    "dfs",
    "source",
    "cache",
    "begin",
    "commit",
    "rollback",
    "start transaction",
    "reset",
];

impl Parser {
    pub fn statement(&mut self) -> Result<Statement> {
        let at = self.at();
        let action = self.action()?;
        if *self.peek(0) != Token::End {
            return Err(self.expected("the end of the statement"));
        }
        Ok(Statement {
            action,
            at,
            reads: std::mem::take(&mut self.reads),
            dialect: self.dialect,
            notices: std::mem::take(&mut self.notices),
        })
    }

    fn action(&mut self) -> Result<Action> {
        self.refuse(REFUSED)?;
        let keywords = [
            "create",
            "drop",
            "alter",
            "truncate",
            "msck",
            "load data",
            "use",
            "set",
            "show",
            "describe",
            "desc",
            "explain",
            "analyze table",
            "refresh table",
        ];
        Ok(match self.takes_any(&keywords) {
            Some("create") => self.create()?,
            Some("drop") => self.drop()?,
            Some("alter") => self.alter()?,
            Some("truncate") => {
                self.takes("table");
                Action::Alter(self.name()?, Alteration::Truncate(self.static_partition()?))
            }
            Some("msck") => {
                self.expect("repair table")?;
                let name = self.name()?;
                self.takes_any(&["add partitions", "drop partitions", "sync partitions"]);
                Action::Alter(name, Alteration::Repair)
            }
            Some("load data") => {
                let local = self.takes("local");
                self.expect("inpath")?;
                let (path, overwrite) = (self.text()?, self.takes("overwrite"));
                self.expect("into table")?;
                Action::Load { path, local, overwrite, table: self.name()?, partition: self.static_partition()? }
            }
            Some("use") => Action::Use(self.word()?),
            Some("set") => self.set()?,
            Some("show") => Action::Show(self.show()?),
            Some("describe" | "desc") => Action::Show(self.describe()?),
            Some("explain") => self.explain()?,
            Some(other) => {
                self.skip_to_end();
                Action::Ignored(format!(
                    "{} has no effect: every write keeps files and statistics current",
                    other.to_uppercase()
                ))
            }
            None => self.query_or_insert()?,
        })
    }

    fn set(&mut self) -> Result<Action> {
        let (at, text) = (self.at(), self.remaining_text().to_owned());
        self.skip_to_end();
        match text.split_once('=') {
            Some((key, value)) => {
                Change::parse(key.trim(), value.trim()).map(Action::Set).map_err(|fault| fault.near(at))
            }
            None => Ok(Action::Show(Show::Settings(Some(text).filter(|key| !key.is_empty() && key != "-v")))),
        }
    }

    fn explain(&mut self) -> Result<Action> {
        let analyze = self.takes_any(&["analyze", "extended", "formatted"]) == Some("analyze");
        let at = self.at();
        match self.query_or_insert()? {
            Action::Query(query) => Ok(Action::Explain { query, analyze }),
            Action::Insert(mut inserts) if inserts.len() == 1 => {
                Ok(Action::Explain { query: inserts.remove(0).query, analyze })
            }
            _ => Err(unsupported("EXPLAIN of a multi-insert").near(at)),
        }
    }

    fn query_or_insert(&mut self) -> Result<Action> {
        if !["with", "select", "from", "insert", "values", "("].iter().any(|word| self.sees(word)) {
            return Err(self.expected("a statement"));
        }
        let with = self.with_clause()?;
        let start = self.index;
        let from = self.after("from", Self::source)?;
        if !self.sees("insert") {
            self.index = start;
            return self.query_after(with).map(Action::Query);
        }
        let mut inserts = vec![self.insert(&with, from.as_ref())?];
        while from.is_some() && self.sees("insert") {
            inserts.push(self.insert(&with, from.as_ref())?);
        }
        Ok(Action::Insert(inserts))
    }

    fn insert(&mut self, with: &[NamedQuery], from: Option<&Source>) -> Result<Insert> {
        self.refuse(&["insert overwrite directory", "insert overwrite local directory"])
            .map_err(|fault| fault.with_fix("insert into an external table with that LOCATION"))?;
        self.expect("insert")?;
        let overwrite =
            self.takes_any(&["overwrite", "into"]).ok_or_else(|| self.expected("INTO or OVERWRITE"))? == "overwrite";
        self.takes("table");
        let table = self.name()?;
        let level = |parser: &mut Self| Ok((parser.word()?, parser.after("=", Self::partition_value)?));
        let partition = self.after("partition", |parser| parser.parenthesized_list(level))?.unwrap_or_default();
        let if_missing = self.takes("if not exists");
        let opens_query = self.sees("( select") || self.sees("( with") || self.sees("( (");
        let columns = if opens_query { Vec::new() } else { self.column_names()? };
        let query = match from {
            Some(from) => self.select(Some(from.clone())).and_then(|body| self.ordered(body.into()))?,
            None => self.query()?,
        };
        let query = Query { with: [with, &query.with].concat(), ..query };
        Ok(Insert { table, overwrite, partition, if_missing, columns, query })
    }

    fn partition_value(&mut self) -> Result<String> {
        let at = self.at();
        self.takes("date");
        let sign = if self.takes("-") { "-" } else { "" };
        let value = match self.peek(0).clone() {
            Token::Number(number) => {
                self.index += 1;
                format!("{sign}{}", number.trim_end_matches(char::is_alphabetic))
            }
            Token::Word(word) if word == "true" || word == "false" => self.word()?,
            _ => self.text()?,
        };
        if self.sees("-") {
            return Err(self.expected(")").with_fix("put the date in quotes"));
        }
        if value.is_empty() { Err(invalid("a partition value can't be empty").near(at)) } else { Ok(value) }
    }

    fn static_partition(&mut self) -> Result<PartitionSpec> {
        let level = |parser: &mut Self| {
            let column = parser.word()?;
            parser.expect("=")?;
            Ok((column, parser.partition_value()?))
        };
        Ok(PartitionSpec(self.after("partition", |parser| parser.parenthesized_list(level))?.unwrap_or_default()))
    }

    fn create(&mut self) -> Result<Action> {
        if self.takes_any(&["database", "schema"]).is_some() {
            let (if_missing, name) = (self.takes("if not exists"), self.word()?);
            let comment = self.after("comment", Self::text)?;
            self.refuse(&["location"]).map_err(|fault| fault.with_fix("give each table its own LOCATION"))?;
            self.after("with dbproperties", Self::properties)?;
            return Ok(Action::CreateDatabase { name, if_missing, comment });
        }
        let replace = self.takes("or replace");
        if replace || self.sees("view") {
            self.expect("view")?;
            return self.view(replace);
        }
        Ok(Action::CreateTable(Box::new(self.table_definition()?)))
    }

    fn view(&mut self, replace: bool) -> Result<Action> {
        let (if_missing, name) = (self.takes("if not exists"), self.name()?);
        let column =
            |parser: &mut Self| parser.word().and_then(|name| parser.after("comment", Self::text).map(|_| name));
        let columns = if self.sees("(") { self.parenthesized_list(column)? } else { Vec::new() };
        let comment = self.after("comment", Self::text)?;
        self.after("tblproperties", Self::properties)?;
        self.expect("as")?;
        let text = match self.dialect {
            Dialect::Hive => self.remaining_text().to_owned(),
            other => format!("SET karez.dialect={};\n{}", other.name(), self.remaining_text()),
        };
        self.query()?;
        Ok(Action::CreateView(CreateView { name, if_missing, replace, columns, comment, text }))
    }

    fn drop(&mut self) -> Result<Action> {
        let kind = self.takes_any(&["table", "view", "database", "schema"]);
        let kind = kind.ok_or_else(|| self.expected("TABLE, VIEW or DATABASE"))?;
        let if_exists = self.takes("if exists");
        if matches!(kind, "database" | "schema") {
            let name = self.word()?;
            return Ok(Action::DropDatabase {
                name,
                if_exists,
                cascade: self.takes_any(&["cascade", "restrict"]) == Some("cascade"),
            });
        }
        let name = self.name()?;
        self.takes("purge");
        Ok(Action::Drop { name, view: kind == "view", if_exists })
    }

    fn alter(&mut self) -> Result<Action> {
        let view = self.takes_any(&["table", "view"]).ok_or_else(|| self.expected("TABLE or VIEW"))? == "view";
        if view {
            return self.view(true);
        }
        let name = self.name()?;
        let alteration = if self.takes("rename to") {
            Alteration::Rename(self.name()?)
        } else if self.takes("add columns") {
            let columns = self.parenthesized_list(Self::column)?;
            self.takes_any(&["cascade", "restrict"]);
            Alteration::AddColumns(columns)
        } else if self.takes("add") {
            let if_missing = self.takes("if not exists");
            let mut partitions = Vec::new();
            while partitions.is_empty() || self.sees("partition") {
                if !self.sees("partition") {
                    return Err(self.expected("PARTITION or COLUMNS"));
                }
                partitions.push((self.static_partition()?, self.after("location", Self::text)?));
                self.takes(",");
            }
            Alteration::AddPartitions { partitions, if_missing }
        } else if self.sees("drop partition") || self.sees("drop if") {
            self.expect("drop")?;
            let if_exists = self.takes("if exists");
            let conditions =
                self.list(|parser| parser.expect("partition").and_then(|()| parser.parenthesized_list(Self::level)))?;
            self.takes("purge");
            Alteration::DropPartitions { conditions, if_exists }
        } else if let Some(days) = self.after("set lifecycle", Self::lifecycle)? {
            Alteration::Lifecycle(Some(days))
        } else if self.takes("disable lifecycle") {
            Alteration::Lifecycle(None)
        } else if self.takes_any(&["set tblproperties", "set serdeproperties"]).is_some() {
            Alteration::Properties(self.properties()?)
        } else if let Some(comment) = self.after("set comment", Self::text)? {
            Alteration::Properties(vec![("comment".into(), comment)])
        } else if self.sees("change column") && *self.peek(3) == Token::Word("comment".into()) {
            self.expect("change column")?;
            Alteration::ColumnComment(self.word()?, self.expect("comment").and_then(|()| self.text())?)
        } else if self.takes("recover partitions") {
            Alteration::Repair
        } else {
            let words: Vec<&str> =
                self.remaining_text().split([' ', '(', '\n']).take(if self.sees("set") { 2 } else { 1 }).collect();
            return Err(unsupported(format!("ALTER TABLE {}", words.join(" ").to_uppercase()))
                .near(self.at())
                .with_fix("use ADD PARTITION, DROP PARTITION, ADD COLUMNS, RENAME TO or SET LIFECYCLE"));
        };
        Ok(Action::Alter(name, alteration))
    }

    fn level(&mut self) -> Result<Level> {
        let column = self.word()?;
        let comparison = self.takes_any(COMPARISONS).ok_or_else(|| self.expected("a comparison"))?;
        Ok(Level { column, comparison, value: self.partition_value()? })
    }

    fn show(&mut self) -> Result<Show> {
        let kinds = ["databases", "schemas", "tables", "views", "functions", "partitions", "columns", "create table"];
        Ok(match self.takes_any(&kinds) {
            Some("databases" | "schemas") => Show::Databases { pattern: self.pattern()? },
            Some("functions") => Show::Functions { pattern: self.pattern()? },
            Some("partitions") => Show::Partitions(self.name()?, self.static_partition()?),
            Some("create table") => Show::CreateTable(self.name()?),
            Some("columns") => {
                self.takes_any(&["in", "from"]);
                Show::Columns(self.name()?)
            }
            Some(kind) => {
                let database = self.takes_any(&["in", "from"]).map(|_| self.word()).transpose()?;
                Show::Tables { database, pattern: self.pattern()?, only_views: kind == "views" }
            }
            None => return Err(unsupported(format!("SHOW {}", self.spelling().to_uppercase())).near(self.at())),
        })
    }

    fn pattern(&mut self) -> Result<Option<String>> {
        (self.takes("like") || self.sees_text()).then(|| self.text()).transpose()
    }

    fn describe(&mut self) -> Result<Show> {
        self.refuse(&["function"])?;
        if self.takes_any(&["database", "schema"]).is_some() {
            self.takes("extended");
            return Ok(Show::Database(self.word()?));
        }
        let detailed = self.takes_any(&["formatted", "extended"]).is_some();
        self.takes("table");
        Ok(Show::Describe { name: self.name()?, detailed, partition: self.static_partition()? })
    }
}
