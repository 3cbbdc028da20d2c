//! The grammar of queries.

use datafusion::logical_expr::JoinType;

use super::lexer::Token;
use super::parser::Parser;
use super::{Body, Expr, Item, LateralView, NamedQuery, Query, Select, SetOperator, SortKey, Source};
use crate::error::{Result, invalid};

/// A cube over more columns has over 4,096 groupings.
const MAX_CUBE_COLUMNS: usize = 12;

const JOINS: &[(&str, JoinType)] = &[
    (",", JoinType::Inner),
    ("join", JoinType::Inner),
    ("inner join", JoinType::Inner),
    ("cross join", JoinType::Inner),
    ("left join", JoinType::Left),
    ("left outer join", JoinType::Left),
    ("right join", JoinType::Right),
    ("right outer join", JoinType::Right),
    ("full join", JoinType::Full),
    ("full outer join", JoinType::Full),
    ("left semi join", JoinType::LeftSemi),
    ("left anti join", JoinType::LeftAnti),
];

impl Parser {
    pub fn query(&mut self) -> Result<Query> {
        let outer_names = self.named_queries.len();
        let with = self.with_clause()?;
        let query = self.query_after(with);
        self.named_queries.truncate(outer_names);
        query
    }

    pub fn with_clause(&mut self) -> Result<Vec<NamedQuery>> {
        self.refuse(&["with recursive"])?;
        let named = |parser: &mut Self| {
            let (name, columns) = (parser.identifier()?, parser.column_names()?);
            parser.expect("as")?;
            let query = parser.parenthesized(Self::query)?;
            parser.named_queries.push(name.clone());
            Ok(NamedQuery { name, columns, query })
        };
        Ok(self.after("with", |parser| parser.list(named))?.unwrap_or_default())
    }

    pub fn query_after(&mut self, with: Vec<NamedQuery>) -> Result<Query> {
        let mut body = self.query_term()?;
        // Hive gives all set operators the same precedence.
        let mut depth = 0;
        loop {
            let at = self.at();
            self.refuse(&["intersect all", "except all", "minus all"])?;
            let operator = match self.takes_any(&["union all", "union", "intersect", "except", "minus"]) {
                Some("union all") => SetOperator::UnionAll,
                Some("union") => SetOperator::Union,
                Some("intersect") => SetOperator::Intersect,
                Some(_) => SetOperator::Except,
                None => return self.ordered(Query { with, ..body.into() }),
            };
            self.takes("distinct");
            let right = Query::from(self.query_term()?);
            match &mut body {
                Body::Set { operator: same, parts, .. } if *same == operator => parts.push(right),
                _ => {
                    depth += 1;
                    self.check_depth(depth)?;
                    body = Body::Set { operator, parts: vec![body.into(), right], at };
                }
            }
        }
    }

    /// With one reducer, `SORT BY` is `ORDER BY` and `DISTRIBUTE BY` does nothing.
    pub fn ordered(&mut self, mut query: Query) -> Result<Query> {
        if let Some(keys) = self.after("cluster by", |parser| parser.list(Self::expr))? {
            query.order_by =
                keys.into_iter().map(|expr| SortKey { expr, ascending: true, nulls_first: true }).collect();
        }
        self.after("distribute by", |parser| parser.list(Self::expr))?;
        if self.takes_any(&["order by", "sort by"]).is_some() {
            query.order_by = self.list(Self::sort_key)?;
        }
        if let Some(first) = self.after("limit", Self::count)? {
            (query.offset, query.limit) = match self.after(",", Self::count)? {
                Some(second) => (first, Some(second)),
                None => (self.after("offset", Self::count)?.unwrap_or(0), Some(first)),
            };
        }
        Ok(query)
    }

    fn query_term(&mut self) -> Result<Body> {
        let at = self.at();
        if self.sees("(") {
            return Ok(Body::Nested(Box::new(self.parenthesized(Self::query)?)));
        }
        if self.takes("values") {
            return Ok(Body::Values(self.list(|parser| parser.parenthesized_list(Self::expr))?, at));
        }
        let from = self.after("from", Self::source)?;
        self.select(from)
    }

    /// `from` is the source of a statement that starts with `FROM`.
    pub fn select(&mut self, from: Option<Source>) -> Result<Body> {
        self.expect("select")?;
        self.refuse(&["transform ("])?;
        let distinct = self.takes_any(&["distinct", "all"]) == Some("distinct");
        let mut select = Select { distinct, items: self.list(Self::item)?, ..Select::default() };
        select.from = match from {
            Some(shared) => Some(self.lateral_views(shared, &mut 0)?),
            None => self.after("from", Self::source)?,
        };
        select.filter = self.after("where", Self::expr)?;
        if self.takes("group by") {
            self.grouping(&mut select)?;
        }
        select.having = self.after("having", Self::expr)?;
        let named_window = |parser: &mut Self| {
            let name = parser.identifier()?;
            parser.expect("as")?;
            Ok((name, parser.window()?))
        };
        select.windows = self.after("window", |parser| parser.list(named_window))?.unwrap_or_default();
        select.qualify = self.after("qualify", Self::expr)?;
        Ok(Body::Select(Box::new(select)))
    }

    fn item(&mut self) -> Result<Item> {
        let at = self.at();
        let is_star = |ahead| (self.peek(ahead), self.peek(ahead + 1)) == (&Token::Symbol("."), &Token::Symbol("*"));
        if self.sees("*") || is_star(1) || (*self.peek(1) == Token::Symbol(".") && is_star(3)) {
            let mut table = None;
            while !self.takes("*") {
                table = Some(self.word()?);
                self.expect(".")?;
            }
            let excepts = self.sees("except (") && !self.sees("except ( select") && self.takes("except");
            return Ok(Item::All { table, except: if excepts { self.column_names()? } else { Vec::new() }, at });
        }
        let expr = self.expr()?;
        let aliases =
            if self.sees("as (") && self.takes("as") { self.column_names()? } else { Vec::from_iter(self.alias()?) };
        Ok(Item::Expr { expr, aliases })
    }

    fn grouping(&mut self, select: &mut Select) -> Result<()> {
        let at = self.at();
        // The groupings are the product of what each element offers.
        let mut sets: Vec<Vec<Expr>> = vec![Vec::new()];
        loop {
            let offered = if self.sees("rollup (") || self.sees("cube (") {
                let cube = self.word()? == "cube";
                let keys = self.parenthesized_list(Self::expr)?;
                self.subsets(&keys, cube)?
            } else if self.takes("grouping sets") {
                self.grouping_sets()?
            } else {
                vec![vec![self.expr()?]]
            };
            if sets.len() * offered.len() > 1 << MAX_CUBE_COLUMNS {
                return Err(invalid("GROUP BY has more than 4,096 groupings").near(at));
            }
            select.group_by.extend(offered.iter().flatten().cloned());
            sets = sets.iter().flat_map(|set| offered.iter().map(move |more| [&set[..], more].concat())).collect();
            if !self.takes(",") {
                break;
            }
        }
        select.grouping_sets = match self.takes_any(&["with rollup", "with cube", "grouping sets"]) {
            Some("grouping sets") => Some(self.grouping_sets()?),
            Some(kind) => Some(self.subsets(&select.group_by, kind == "with cube")?),
            None => (sets.len() > 1).then_some(sets),
        };
        Ok(())
    }

    fn subsets(&self, keys: &[Expr], cube: bool) -> Result<Vec<Vec<Expr>>> {
        if !cube {
            return Ok((0..=keys.len()).rev().map(|length| keys[..length].to_vec()).collect());
        }
        if keys.len() > MAX_CUBE_COLUMNS {
            return Err(invalid(format!("a cube has at most {MAX_CUBE_COLUMNS} columns")).near(self.at()));
        }
        let subset = |left_out: usize| keys.iter().enumerate().filter(move |(bit, _)| left_out >> bit & 1 == 0);
        Ok((0..1 << keys.len()).map(|left_out| subset(left_out).map(|(_, key)| key.clone()).collect()).collect())
    }

    fn grouping_sets(&mut self) -> Result<Vec<Vec<Expr>>> {
        self.parenthesized_list(|parser| match (parser.takes("( )"), parser.sees("(")) {
            (true, _) => Ok(Vec::new()),
            (_, true) => parser.parenthesized_list(Self::expr),
            _ => Ok(vec![parser.expr()?]),
        })
    }

    pub fn source(&mut self) -> Result<Source> {
        let mut depth = 0;
        let mut left = self.table()?;
        loop {
            left = self.lateral_views(left, &mut depth)?;
            self.refuse(&["natural"])?;
            let Some(&(_, kind)) = JOINS.iter().find(|(phrase, _)| self.takes(phrase)) else { return Ok(left) };
            depth += 1;
            self.check_depth(depth)?;
            let right = self.table()?;
            let right = self.lateral_views(right, &mut depth)?;
            let on = self.after("on", Self::expr)?;
            let using = self.after("using", |parser| parser.parenthesized_list(Self::expr))?.unwrap_or_default();
            left = Source::Join { left: Box::new(left), right: Box::new(right), kind, on, using };
        }
    }

    fn lateral_views(&mut self, mut input: Source, depth: &mut usize) -> Result<Source> {
        while self.takes("lateral view") {
            *depth += 1;
            self.check_depth(*depth)?;
            let (outer, function) = (self.takes("outer"), self.expr()?);
            let alias = if self.sees("as") { None } else { self.alias()? };
            let columns = self.after("as", |parser| parser.list(Self::word))?.unwrap_or_default();
            input = Source::Lateral { input: Box::new(input), view: LateralView { function, outer, alias, columns } };
        }
        Ok(input)
    }

    fn table(&mut self) -> Result<Source> {
        let at = self.at();
        let source = if self.sees("values (") {
            Source::Query(Box::new(self.query_term()?.into()))
        } else if self.opens_query() {
            Source::Query(Box::new(self.parenthesized(Self::query)?))
        } else if self.sees("(") {
            self.parenthesized(Self::source)?
        } else {
            let name = self.name()?;
            if name.database.is_some() || !self.named_queries.contains(&name.table) {
                self.reads.push(name.clone());
            }
            Source::Table(name)
        };
        self.refuse(&["tablesample"])?;
        let Some(alias) = self.alias()? else { return Ok(source) };
        Ok(Source::Alias { source: Box::new(source), alias, columns: self.column_names()?, at })
    }

    /// Tells `((SELECT ..) UNION ..)` from the join `((SELECT ..) a JOIN ..)`.
    fn opens_query(&self) -> bool {
        let is_word =
            |ahead, words: &[&str]| matches!(self.peek(ahead), Token::Word(word) if words.contains(&word.as_str()));
        let opening = (0..).take_while(|ahead| *self.peek(*ahead) == Token::Symbol("(")).count();
        if opening == 0 || !is_word(opening, &["select", "with", "from", "values"]) {
            return false;
        }
        let (mut open, mut ahead) = (opening, opening);
        let mut innermost = opening;
        while innermost > 1 {
            match self.peek(ahead) {
                Token::Symbol("(") => open += 1,
                Token::Symbol(")") => open -= 1,
                Token::End => return true,
                _ => {}
            }
            ahead += 1;
            if open < innermost {
                innermost = open;
                let continues = is_word(ahead, &["union", "intersect", "except", "minus", "order", "limit"]);
                if !continues && *self.peek(ahead) != Token::Symbol(")") {
                    return false;
                }
            }
        }
        true
    }
}
