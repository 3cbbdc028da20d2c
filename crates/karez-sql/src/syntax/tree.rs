//! The syntax tree. Names are in lower case.

use std::collections::BTreeMap;
use std::fmt;

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{JoinType, WindowFrame};
use karez_core::{PartitionSpec, TableName, TextFormat};

use crate::settings::{Change, Dialect};

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Position {
    pub line: usize,
    pub column: usize,
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}, column {}", self.line, self.column)
    }
}

/// A table or view as the script names it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Name {
    pub database: Option<String>,
    pub table: String,
    pub at: Position,
}

impl Name {
    pub fn from_text(text: &str, at: Position) -> Self {
        let (database, table) = text.split_once('.').map_or((None, text), |(database, table)| (Some(database), table));
        Self { database: database.map(str::to_lowercase), table: table.to_lowercase(), at }
    }

    pub fn resolve(&self, database: &str) -> karez_core::Result<TableName> {
        TableName::new(self.database.as_deref().unwrap_or(database), &self.table)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Expr {
    pub kind: ExprKind,
    pub at: Position,
    pub depth: usize,
}

#[derive(Clone, Debug)]
pub(crate) enum ExprKind {
    Literal(ScalarValue),
    Column(String),
    /// `a.b`: a table's column or a struct's field.
    Member(Box<Expr>, String),
    /// Operators are calls too, named by their symbol or keyword.
    Call(Call),
    Cast(Box<Expr>, DataType),
    Subquery(Box<Query>),
    Exists(Box<Query>),
    InQuery(Box<Expr>, Box<Query>),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Call {
    pub name: String,
    pub arguments: Vec<Expr>,
    pub distinct: bool,
    pub filter: Option<Box<Expr>>,
    pub within_group: Vec<SortKey>,
    pub over: Option<Box<Window>>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Window {
    /// A window of the `WINDOW` clause that this one builds on.
    pub base: Option<String>,
    pub partition_by: Vec<Expr>,
    pub order_by: Vec<SortKey>,
    pub frame: Option<WindowFrame>,
}

#[derive(Clone, Debug)]
pub(crate) struct SortKey {
    pub expr: Expr,
    pub ascending: bool,
    pub nulls_first: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Query {
    pub with: Vec<NamedQuery>,
    pub body: Body,
    pub order_by: Vec<SortKey>,
    pub offset: usize,
    pub limit: Option<usize>,
}

impl From<Body> for Query {
    fn from(body: Body) -> Self {
        Self { with: Vec::new(), body, order_by: Vec::new(), offset: 0, limit: None }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct NamedQuery {
    pub name: String,
    pub columns: Vec<String>,
    pub query: Query,
}

#[derive(Clone, Debug)]
pub(crate) enum Body {
    Select(Box<Select>),
    Values(Vec<Vec<Expr>>, Position),
    Nested(Box<Query>),
    Set { operator: SetOperator, parts: Vec<Query>, at: Position },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum SetOperator {
    UnionAll,
    Union,
    Intersect,
    Except,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Select {
    pub distinct: bool,
    pub items: Vec<Item>,
    pub from: Option<Source>,
    pub filter: Option<Expr>,
    pub group_by: Vec<Expr>,
    pub grouping_sets: Option<Vec<Vec<Expr>>>,
    pub having: Option<Expr>,
    pub windows: Vec<(String, Window)>,
    pub qualify: Option<Expr>,
}

#[derive(Clone, Debug)]
pub(crate) enum Item {
    All {
        table: Option<String>,
        except: Vec<String>,
        at: Position,
    },
    /// Only a table function has more than one alias.
    Expr {
        expr: Expr,
        aliases: Vec<String>,
    },
}

#[derive(Clone, Debug)]
pub(crate) enum Source {
    Table(Name),
    Query(Box<Query>),
    Alias { source: Box<Source>, alias: String, columns: Vec<String>, at: Position },
    Join { left: Box<Source>, right: Box<Source>, kind: JoinType, on: Option<Expr>, using: Vec<Expr> },
    Lateral { input: Box<Source>, view: LateralView },
}

#[derive(Clone, Debug)]
pub(crate) struct LateralView {
    pub function: Expr,
    pub outer: bool,
    pub alias: Option<String>,
    pub columns: Vec<String>,
}

/// One statement of a script.
#[derive(Clone, Debug)]
pub struct Statement {
    pub(crate) action: Action,
    pub(crate) at: Position,
    pub(crate) reads: Vec<Name>,
    /// The dialect that it was parsed in, and so runs in.
    pub(crate) dialect: Dialect,
    /// What in it has no effect.
    pub(crate) notices: Vec<String>,
}

#[derive(Clone, Debug)]
pub(crate) enum Action {
    Query(Query),
    Insert(Vec<Insert>),
    Explain {
        query: Query,
        analyze: bool,
    },
    Load {
        path: String,
        local: bool,
        overwrite: bool,
        table: Name,
        partition: PartitionSpec,
    },
    Use(String),
    Set(Change),
    /// Has no effect here; holds the notice that says so.
    Ignored(String),
    CreateDatabase {
        name: String,
        if_missing: bool,
        comment: Option<String>,
    },
    DropDatabase {
        name: String,
        if_exists: bool,
        cascade: bool,
    },
    CreateTable(Box<CreateTable>),
    CreateView(CreateView),
    Drop {
        name: Name,
        view: bool,
        if_exists: bool,
    },
    Alter(Name, Alteration),
    Show(Show),
}

#[derive(Clone, Debug)]
pub(crate) struct Insert {
    pub table: Name,
    pub overwrite: bool,
    /// A level without a value is dynamic.
    pub partition: Vec<(String, Option<String>)>,
    pub if_missing: bool,
    pub columns: Vec<String>,
    pub query: Query,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct CreateTable {
    pub name: Name,
    pub if_missing: bool,
    pub external: bool,
    pub temporary: bool,
    pub columns: Vec<Field>,
    pub partition_by: Vec<Field>,
    pub key: Vec<String>,
    pub comment: Option<String>,
    pub text: Option<TextFormat>,
    pub stored_as: Option<&'static str>,
    pub compression: Option<String>,
    pub location: Option<String>,
    pub lifecycle: Option<u32>,
    pub like: Option<Name>,
    pub query: Option<Query>,
    pub properties: BTreeMap<String, String>,
}

impl CreateTable {
    pub fn new(if_missing: bool, name: Name) -> Self {
        Self { name, if_missing, ..Self::default() }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct CreateView {
    pub name: Name,
    pub if_missing: bool,
    pub replace: bool,
    pub columns: Vec<String>,
    pub comment: Option<String>,
    pub text: String,
}

#[derive(Clone, Debug)]
pub(crate) enum Alteration {
    AddPartitions { partitions: Vec<(PartitionSpec, Option<String>)>, if_missing: bool },
    DropPartitions { conditions: Vec<Vec<Level>>, if_exists: bool },
    AddColumns(Vec<Field>),
    Rename(Name),
    Lifecycle(Option<u32>),
    Properties(Vec<(String, String)>),
    ColumnComment(String, String),
    Truncate(PartitionSpec),
    Repair,
}

/// A condition on one partition column, such as `dt < '2024'`.
#[derive(Clone, Debug)]
pub(crate) struct Level {
    pub column: String,
    pub comparison: &'static str,
    pub value: String,
}

#[derive(Clone, Debug)]
pub(crate) enum Show {
    Databases { pattern: Option<String> },
    Tables { database: Option<String>, pattern: Option<String>, only_views: bool },
    Functions { pattern: Option<String> },
    Partitions(Name, PartitionSpec),
    Columns(Name),
    CreateTable(Name),
    Describe { name: Name, detailed: bool, partition: PartitionSpec },
    Database(String),
    Settings(Option<String>),
}

impl Statement {
    pub fn line(&self) -> usize {
        self.at.line
    }

    /// Whether it changes only the session, so that a script that resumes must run it again.
    pub fn is_for_session(&self) -> bool {
        match &self.action {
            Action::CreateTable(create) => create.temporary,
            other => matches!(other, Action::Use(_) | Action::Set(_)),
        }
    }

    /// Whether it leaves the warehouse as it is.
    pub fn is_read_only(&self) -> bool {
        use Action::{Explain, Ignored, Query, Set, Show, Use};
        matches!(self.action, Query(_) | Explain { .. } | Use(_) | Set(_) | Ignored(_) | Show(_))
    }

    /// How many tables it gives rows to, each in a commit of its own.
    pub fn tables_filled(&self) -> usize {
        let fills = matches!(self.action, Action::Insert(_) | Action::CreateTable(_) | Action::Load { .. });
        let tables = self.writes().into_iter().filter(|_| fills).filter_map(|name| name.resolve("default").ok());
        tables.collect::<std::collections::BTreeSet<_>>().len()
    }

    /// The tables that it makes or gives rows to.
    pub(super) fn writes(&self) -> Vec<&Name> {
        match &self.action {
            Action::Insert(inserts) => inserts.iter().map(|insert| &insert.table).collect(),
            Action::CreateTable(create) if create.query.is_some() && !create.temporary => vec![&create.name],
            Action::Load { table: name, .. }
            | Action::CreateView(CreateView { name, .. })
            | Action::Alter(_, Alteration::Rename(name))
            | Action::Alter(name, Alteration::AddPartitions { .. } | Alteration::Repair) => vec![name],
            _ => Vec::new(),
        }
    }
}
