//! Cuts a script into statements and puts in its variables.

use std::collections::{BTreeSet, HashMap};

use karez_core::{Error, TableName};

use super::lexer::{self, Piece};
use super::parser::Parser;
use super::{Action, Alteration, Name, Position, Query, Statement};
use crate::engine::on_deep_stack;
use crate::error::{Fault, Result, invalid};
use crate::settings::{Change, Dialect};

const MAX_STATEMENT_BYTES: usize = 16 << 20;

/// Gives the value of a `${name}`.
pub type Lookup<'a> = &'a (dyn Fn(&str) -> karez_core::Result<String> + Sync);

/// A script that has been parsed in full.
#[derive(Clone, Debug)]
pub struct Script {
    statements: Vec<Statement>,
}

#[derive(Default)]
pub struct Effects {
    /// It adds rows to a table that it has not emptied first.
    pub adds_rows: bool,
    /// It replaces or drops a whole table, not just partitions of one.
    pub replaces_a_table: bool,
    /// For each statement, whether it changes only the session or its temporary tables.
    pub for_session: Vec<bool>,
}

impl Script {
    pub fn statements(&self) -> &[Statement] {
        &self.statements
    }

    /// The tables and views that it reads, but for those it has itself made by then.
    pub fn reads(&self, database: &str) -> BTreeSet<TableName> {
        let (mut made, mut reads) = (BTreeSet::new(), BTreeSet::new());
        self.walk(database, |statement, resolve| {
            reads.extend(statement.reads.iter().filter_map(resolve).filter(|name| !made.contains(name)));
            match &statement.action {
                Action::CreateTable(create) if !create.if_missing || create.temporary => {
                    made.extend(resolve(&create.name))
                }
                _ => {}
            }
        });
        reads
    }

    /// The tables and views that it fills and leaves behind.
    pub fn writes(&self, database: &str) -> BTreeSet<TableName> {
        let (mut temporary, mut writes) = (BTreeSet::new(), BTreeSet::new());
        self.walk(database, |statement, resolve| {
            writes.extend(statement.writes().into_iter().filter_map(resolve));
            match &statement.action {
                Action::CreateTable(create) if create.temporary => temporary.extend(resolve(&create.name)),
                Action::Drop { name, .. } => writes.retain(|table| resolve(name).as_ref() != Some(table)),
                _ => {}
            }
        });
        &writes - &temporary
    }

    /// What running it again, or for two dates at once, would do.
    pub fn effects(&self, database: &str) -> Effects {
        let (mut temporary, mut emptied, mut effects) = (BTreeSet::new(), BTreeSet::new(), Effects::default());
        self.walk(database, |statement, resolve| {
            // Each table with whether the statement discards rows of it, and whether all of them.
            let touched = match &statement.action {
                Action::Insert(all) => {
                    all.iter().map(|it| (&it.table, it.overwrite, it.partition.is_empty())).collect()
                }
                Action::Load { table, overwrite, partition, .. } => vec![(table, *overwrite, partition.is_empty())],
                Action::CreateTable(create) if create.temporary || !create.if_missing => {
                    temporary.extend(resolve(&create.name).filter(|_| create.temporary));
                    vec![(&create.name, true, true)]
                }
                Action::Drop { name, .. } => vec![(name, true, true)],
                Action::Alter(name, Alteration::Truncate(partition)) => vec![(name, true, partition.is_empty())],
                Action::Alter(name, Alteration::DropPartitions { .. }) => vec![(name, true, false)],
                _ => Vec::new(),
            };
            let mut lasting = touched.is_empty() && !statement.is_for_session();
            for (table, discards, whole) in touched.into_iter().map(|(name, all, whole)| (resolve(name), all, whole)) {
                let Some(table) = table.filter(|table| !temporary.contains(table)) else { continue };
                lasting = true;
                effects.adds_rows |= !discards && !emptied.contains(&table);
                effects.replaces_a_table |= discards && whole;
                emptied.extend(discards.then_some(table));
            }
            if let Action::Drop { name, .. } = &statement.action {
                temporary.retain(|table| resolve(name).as_ref() != Some(table));
            }
            effects.for_session.push(!lasting);
        });
        effects
    }

    fn walk<'a>(
        &'a self,
        mut database: &'a str,
        mut visit: impl FnMut(&Statement, &dyn Fn(&Name) -> Option<TableName>),
    ) {
        for statement in &self.statements {
            if let Action::Use(name) = &statement.action {
                database = name;
            }
            visit(statement, &|name| name.resolve(database).ok());
        }
    }
}

/// Parses a Hive script that sets all its own variables.
pub fn parse(text: &str) -> karez_core::Result<Script> {
    parse_with(text, Dialect::Hive, &no_variables)
}

pub(crate) fn no_variables(name: &str) -> karez_core::Result<String> {
    Err(Error::invalid(format!("the variable ${{{name}}} has no value"))
        .with_fix(format!("give it one first: SET hivevar:{name}=VALUE;")))
}

/// Parses a script, asking `lookup` for each `${name}` that the script doesn't set.
pub fn parse_with(text: &str, dialect: Dialect, lookup: Lookup) -> karez_core::Result<Script> {
    parse_from(text, dialect, &HashMap::new(), lookup)
}

pub(crate) fn parse_from(
    text: &str,
    dialect: Dialect,
    variables: &HashMap<String, String>,
    lookup: Lookup,
) -> karez_core::Result<Script> {
    Ok(on_deep_stack(|| {
        let mut reader = Reader::new(text.trim_start_matches('\u{feff}'), dialect, Some(lookup));
        reader.variables.clone_from(variables);
        let mut statements = Vec::new();
        while let Some(mut parser) = reader.next_statement()? {
            let statement = parser.statement()?;
            match &statement.action {
                Action::Set(Change::Variable(name, value)) => _ = reader.variables.insert(name.clone(), value.clone()),
                Action::Set(Change::Dialect(dialect)) => reader.dialect = *dialect,
                _ => {}
            }
            statements.push(statement);
        }
        Ok(Script { statements })
    })?)
}

/// A view is kept as a script: a `SET` of its dialect, then its query with the variables already put in.
pub(crate) fn parse_view(text: &str) -> Result<(Dialect, Query)> {
    let mut reader = Reader::new(text, Dialect::Hive, None);
    while let Some(mut parser) = reader.next_statement()? {
        match parser.statement()?.action {
            Action::Set(Change::Dialect(dialect)) => reader.dialect = dialect,
            Action::Query(query) => return Ok((reader.dialect, query)),
            _ => break,
        }
    }
    Err(invalid("the view holds no query"))
}

/// Whether the text ends with a whole statement, so that a prompt can run it.
pub fn is_complete(text: &str) -> bool {
    let (mut rest, mut complete) = (text, true);
    while !rest.is_empty() {
        let Ok((piece, length)) = lexer::piece(rest) else { return false };
        match piece {
            Piece::End => complete = true,
            Piece::Comment => {}
            _ => complete &= rest[..length].trim().is_empty(),
        }
        rest = &rest[length..];
    }
    complete
}

/// A statement's text after substitution.
#[derive(Default)]
pub(super) struct Expanded {
    pub text: String,
    pub has_hint: bool,
    /// Offsets in `text` at which it is back in step with the script, and where in the script that is.
    pub anchors: Vec<(usize, Position)>,
}

struct Reader<'a> {
    rest: &'a str,
    at: Position,
    variables: HashMap<String, String>,
    dialect: Dialect,
    lookup: Option<Lookup<'a>>,
}

impl<'a> Reader<'a> {
    fn new(text: &'a str, dialect: Dialect, lookup: Option<Lookup<'a>>) -> Self {
        Self { rest: text, at: Position { line: 1, column: 1 }, variables: HashMap::new(), dialect, lookup }
    }

    fn take(&mut self, length: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest;
        self.at = lexer::after(self.at, taken);
        taken
    }

    fn next_statement(&mut self) -> Result<Option<Parser>> {
        let mut expanded = Expanded { anchors: vec![(0, self.at)], ..Expanded::default() };
        while !self.rest.is_empty() {
            match lexer::piece(self.rest).map_err(|fault| fault.near(self.at))? {
                (Piece::End, length) => {
                    self.take(length);
                    if !expanded.text.trim().is_empty() {
                        break;
                    }
                    expanded.anchors.push((expanded.text.len(), self.at));
                }
                (Piece::Comment, length) => {
                    expanded.has_hint |= self.take(length).starts_with("/*+");
                    expanded.text.push(' ');
                    expanded.anchors.push((expanded.text.len(), self.at));
                }
                (Piece::Quoted(quote), length) => self.copy(length, Some(quote), &mut expanded)?,
                (Piece::Code, length) => self.copy(length, None, &mut expanded)?,
            }
        }
        if expanded.text.trim().is_empty() { Ok(None) } else { Parser::new(expanded, self.dialect).map(Some) }
    }

    fn copy(&mut self, length: usize, quote: Option<char>, into: &mut Expanded) -> Result<()> {
        let end = self.rest.len() - length;
        loop {
            let piece = &self.rest[..self.rest.len() - end];
            let variable = piece.find("${").and_then(|start| Some((start, piece[start..].find('}')? + 1)));
            let variable = variable.zip(self.lookup);
            into.text.push_str(self.take(variable.map_or(piece.len(), |((start, _), _)| start)));
            if into.text.len() > MAX_STATEMENT_BYTES {
                return Err(invalid("the statement is longer than 16 MiB").near(self.at));
            }
            let Some(((_, length), lookup)) = variable else { return Ok(()) };
            let at = self.at;
            let name = self.take(length)[2..length - 1].trim();
            let name = name.strip_prefix("hivevar:").or_else(|| name.strip_prefix("hiveconf:")).unwrap_or(name);
            match (self.variables.get(name), quote) {
                (Some(value), _) => into.text.push_str(value),
                (None, quote) => {
                    let value = lookup(name).map_err(|error| Fault::from(error).near(at))?;
                    // A value from outside can't end the string that it stands in.
                    into.text.push_str(&match quote {
                        Some('`') => value.replace('`', "``"),
                        Some(quote) => value.replace('\\', "\\\\").replace(quote, &format!("\\{quote}")),
                        None => value,
                    });
                }
            }
            into.anchors.push((into.text.len(), self.at));
        }
    }
}
