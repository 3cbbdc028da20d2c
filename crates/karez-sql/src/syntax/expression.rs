//! The grammar of expressions and types.

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{WindowFrame, WindowFrameBound, WindowFrameUnits};
use karez_core::{instant_type, wall_clock_type};

use super::lexer::Token;
use super::parser::Parser;
use super::{Call, Expr, ExprKind, Name, Position, SortKey, Window};
use crate::error::{Result, invalid, unsupported};
use crate::settings::Dialect;
use crate::{functions, types};

pub(super) const COMPARISONS: &[&str] = &["=", "==", "<>", "!=", "<=", "<", ">=", ">", "<=>"];
/// Binary operators, loosest first.
const ARITHMETIC: &[&[&str]] = &[&["|"], &["&"], &["||"], &["+", "-"], &["*", "/", "%", "div"], &["^"]];

fn literal(value: impl Into<ScalarValue>, at: Position) -> Expr {
    Expr { kind: ExprKind::Literal(value.into()), at, depth: 0 }
}

fn text(value: String, at: Position) -> Expr {
    literal(ScalarValue::Utf8View(Some(value)), at)
}

impl Parser {
    pub fn expr(&mut self) -> Result<Expr> {
        self.nested(|parser| parser.chain("or", |parser| parser.chain("and", Self::negation)))
    }

    fn node(&self, kind: ExprKind, at: Position) -> Result<Expr> {
        let depth = 1 + match &kind {
            ExprKind::Call(call) => call.arguments.iter().map(|argument| argument.depth).max().unwrap_or(0),
            ExprKind::Member(inner, _) | ExprKind::Cast(inner, _) | ExprKind::InQuery(inner, _) => inner.depth,
            _ => 0,
        };
        self.check_depth(depth)?;
        Ok(Expr { kind, at, depth })
    }

    fn call(&self, name: &str, arguments: Vec<Expr>, at: Position) -> Result<Expr> {
        self.node(ExprKind::Call(Call { name: name.to_owned(), arguments, ..Call::default() }), at)
    }

    /// One call for the whole chain, so that a thousand ORs don't nest.
    fn chain(&mut self, operator: &str, mut operand: impl FnMut(&mut Self) -> Result<Expr>) -> Result<Expr> {
        let first = operand(self)?;
        if !self.sees(operator) {
            return Ok(first);
        }
        let (at, mut operands) = (self.at(), vec![first]);
        while self.takes(operator) {
            operands.push(operand(self)?);
        }
        self.call(operator, operands, at)
    }

    fn negation(&mut self) -> Result<Expr> {
        let at = self.at();
        if self.takes_any(&["not", "!"]).is_some() {
            let operand = self.nested(Self::negation)?;
            return self.call("not", vec![operand], at);
        }
        let mut left = self.arithmetic(0)?;
        loop {
            let at = self.at();
            if let Some(operator) = self.takes_any(COMPARISONS) {
                self.refuse(&["any (", "all (", "some ("])?;
                let right = self.arithmetic(0)?;
                left = self.call(operator, vec![left, right], at)?;
                continue;
            }
            let start = self.index;
            let is = self.takes("is");
            let mut negated = self.takes("not");
            let (name, operands) = if is {
                match self.takes_any(&["null", "true", "false", "distinct from"]) {
                    Some("null") => ("isnull", vec![left]),
                    Some("distinct from") => {
                        negated = !negated;
                        ("<=>", vec![left, self.arithmetic(0)?])
                    }
                    Some(truth) => ("<=>", vec![left, literal(truth == "true", at)]),
                    None => return Err(self.expected("NULL, TRUE, FALSE or DISTINCT FROM")),
                }
            } else if self.takes("between") {
                let low = self.arithmetic(0)?;
                self.expect("and")?;
                ("between", vec![left, low, self.arithmetic(0)?])
            } else if let Some(operator) = self.takes_any(&["like", "rlike", "regexp"]) {
                self.refuse(&["any (", "all ("])?;
                let pattern = self.arithmetic(0)?;
                self.refuse(&["escape"])?;
                (operator, vec![left, pattern])
            } else if self.takes("in") {
                if self.sees("( select") || self.sees("( with") {
                    let query = self.parenthesized(Self::query)?;
                    left = self.node(ExprKind::InQuery(Box::new(left), Box::new(query)), at)?;
                    left = if negated { self.call("not", vec![left], at)? } else { left };
                    continue;
                }
                ("in", std::iter::once(left).chain(self.parenthesized_list(Self::expr)?).collect())
            } else {
                self.index = start;
                return Ok(left);
            };
            left = self.call(name, operands, at)?;
            left = if negated { self.call("not", vec![left], at)? } else { left };
        }
    }

    fn arithmetic(&mut self, level: usize) -> Result<Expr> {
        let Some(operators) = ARITHMETIC.get(level) else { return self.signed() };
        let mut left = self.arithmetic(level + 1)?;
        loop {
            let at = self.at();
            let Some(operator) = self.takes_any(operators) else { return Ok(left) };
            let right = self.arithmetic(level + 1)?;
            left = self.call(operator, vec![left, right], at)?;
        }
    }

    fn signed(&mut self) -> Result<Expr> {
        let at = self.at();
        if let Some(sign) = self.takes_any(&["-", "+", "~"]) {
            if let ("-", Token::Number(digits)) = (sign, self.peek(0)) {
                return self.number(&format!("-{digits}"), at);
            }
            let operand = self.nested(Self::signed)?;
            let name = match sign {
                "-" => "negative",
                "+" => "positive",
                other => other,
            };
            return self.call(name, vec![operand], at);
        }
        let mut expr = self.atom()?;
        loop {
            let at = self.at();
            if self.takes("[") {
                let index = self.expr()?;
                self.expect("]")?;
                expr = self.call("[]", vec![expr, index], at)?;
            } else if let Some(member) = self.after(".", Self::word)? {
                let at = expr.at;
                expr = self.node(ExprKind::Member(Box::new(expr), member), at)?;
            } else {
                return Ok(expr);
            }
        }
    }

    fn number(&mut self, number: &str, at: Position) -> Result<Expr> {
        self.index += 1;
        let is_double =
            self.dialect == Dialect::MaxCompute && number.contains('.') && !number.ends_with(char::is_alphabetic);
        let value = types::number_literal(&if is_double { format!("{number}d") } else { number.into() })
            .ok_or_else(|| invalid(format!("{number} doesn't fit its type")).near(at))?;
        Ok(literal(value, at))
    }

    fn atom(&mut self) -> Result<Expr> {
        let at = self.at();
        match (self.peek(0).clone(), self.peek(1).clone()) {
            (Token::Number(number), _) => return self.number(&number, at),
            (Token::Text(_), _) => return Ok(text(self.text()?, at)),
            (Token::Word(word), Token::Text(_)) if matches!(word.as_str(), "date" | "timestamp" | "datetime") => {
                self.index += 1;
                let value = text(self.text()?, at);
                return self.call(if word == "date" { "date literal" } else { "timestamp literal" }, vec![value], at);
            }
            (Token::Word(word), Token::Text(_) | Token::Number(_) | Token::Symbol("(" | "-")) if word == "interval" => {
                self.index += 1;
                let amount = self.nested(Self::signed)?;
                let unit = text(self.word()?.trim_end_matches('s').to_owned(), at);
                self.refuse(&["to"]).map_err(|fault| fault.with_fix("add one interval for each unit"))?;
                return self.call("interval", vec![amount, unit], at);
            }
            _ => {}
        }
        if let Some(word) = self.takes_any(&["null", "true", "false"]) {
            return Ok(if word == "null" { literal(ScalarValue::Null, at) } else { literal(word == "true", at) });
        }
        if self.sees("( select") || self.sees("( with") {
            let query = self.parenthesized(Self::query)?;
            return self.node(ExprKind::Subquery(Box::new(query)), at);
        }
        if self.sees("(") {
            let mut items = self.parenthesized_list(Self::expr)?;
            return if items.len() == 1 { Ok(items.remove(0)) } else { self.call("struct", items, at) };
        }
        if let Some(query) = self.after("exists", |parser| parser.parenthesized(Self::query))? {
            return self.node(ExprKind::Exists(Box::new(query)), at);
        }
        if self.takes("case") {
            return self.case(at);
        }
        if self.takes("cast (") {
            return self.cast(at);
        }
        if let Some(unit) = self.after("extract (", Self::word)? {
            self.expect("from")?;
            let operand = self.expr()?;
            self.expect(")")?;
            return self.call(if unit == "week" { "weekofyear" } else { &unit }, vec![operand], at);
        }
        if !self.sees_identifier() {
            return Err(self.expected("an expression"));
        }
        let bare = matches!(self.peek(0), Token::Word(_));
        let name = self.word()?;
        if self.sees("(") {
            self.function(name, at)
        } else if bare && matches!(name.as_str(), "current_date" | "current_timestamp") {
            self.call(&name, Vec::new(), at)
        } else {
            self.node(ExprKind::Column(name), at)
        }
    }

    /// The arguments are conditions and results in turn, then the `ELSE`.
    fn case(&mut self, at: Position) -> Result<Expr> {
        let subject = if self.sees("when") { None } else { Some(self.expr()?) };
        let name = if subject.is_some() { "case" } else { "when" };
        let mut arguments = Vec::from_iter(subject);
        self.expect("when")?;
        loop {
            arguments.push(self.expr()?);
            self.expect("then")?;
            arguments.push(self.expr()?);
            if !self.takes("when") {
                break;
            }
        }
        arguments.extend(self.after("else", Self::expr)?);
        self.expect("end")?;
        self.call(name, arguments, at)
    }

    fn cast(&mut self, at: Position) -> Result<Expr> {
        let operand = self.expr()?;
        self.expect("as")?;
        self.refuse(&["char ("]).map_err(|fault| fault.with_fix("cast to VARCHAR(n) or STRING"))?;
        let length = self.after("varchar", |parser| parser.parenthesized(Self::count::<i32>))?;
        let target = match if length.is_some() { types::TEXT } else { self.data_type()? } {
            DataType::Timestamp(..) => wall_clock_type(),
            other => types::in_engine(&other),
        };
        self.expect(")")?;
        let cast = self.node(ExprKind::Cast(Box::new(operand), target), at)?;
        match length {
            Some(length) => self.call("substr", vec![cast, literal(1, at), literal(length, at)], at),
            None => Ok(cast),
        }
    }

    fn function(&mut self, name: String, at: Position) -> Result<Expr> {
        functions::check_exists(&name).map_err(|fault| fault.near(at))?;
        let mut call = Call { name, ..Call::default() };
        self.expect("(")?;
        call.distinct = self.takes_any(&["distinct", "all"]) == Some("distinct");
        if call.name == "count" && self.takes("*") {
            call.arguments.push(literal(1, at));
        } else if !self.sees(")") {
            self.refuse(&["*", "both", "leading", "trailing"])?;
            call.arguments = self.list(Self::expr)?;
            if call.name == "substring" && call.arguments.len() == 1 {
                call.arguments.extend(self.after("from", Self::expr)?);
                call.arguments.extend(self.after("for", Self::expr)?);
            }
        }
        let mut ignore_nulls = self.takes("ignore nulls");
        self.expect(")")?;
        ignore_nulls |= self.takes("ignore nulls");
        if ignore_nulls {
            if !matches!(call.name.as_str(), "first" | "last" | "first_value" | "last_value") {
                return Err(unsupported(format!("IGNORE NULLS with {}", call.name)).near(at));
            }
            call.arguments.push(literal(true, at));
        }
        if self.takes("within group ( order by") {
            call.within_group = self.list(Self::sort_key)?;
            self.expect(")")?;
        }
        if self.takes("filter ( where") {
            call.filter = Some(Box::new(self.expr()?));
            self.expect(")")?;
        }
        call.over = self.after("over", Self::window)?.map(Box::new);
        if let ("max_pt", [Expr { kind: ExprKind::Literal(ScalarValue::Utf8View(Some(table))), .. }]) =
            (call.name.as_str(), call.arguments.as_slice())
        {
            self.reads.push(Name::from_text(table, at));
        }
        self.node(ExprKind::Call(call), at)
    }

    pub fn sort_key(&mut self) -> Result<SortKey> {
        let expr = self.expr()?;
        let ascending = self.takes_any(&["asc", "desc"]) != Some("desc");
        let nulls_first =
            self.takes_any(&["nulls first", "nulls last"]).map_or(ascending, |nulls| nulls == "nulls first");
        Ok(SortKey { expr, ascending, nulls_first })
    }

    pub fn window(&mut self) -> Result<Window> {
        let mut window = Window::default();
        if !self.takes("(") {
            return Ok(Window { base: Some(self.identifier()?), ..window });
        }
        let clauses = ["partition by", "distribute by", "sort by", "cluster by", "rows", "range"];
        if self.sees_identifier() && !clauses.iter().any(|clause| self.sees(clause)) {
            window.base = Some(self.identifier()?);
        }
        self.refuse(&["cluster by"])?;
        if self.takes_any(&["partition by", "distribute by"]).is_some() {
            window.partition_by = self.list(Self::expr)?;
        }
        if self.takes_any(&["order by", "sort by"]).is_some() {
            window.order_by = self.list(Self::sort_key)?;
        }
        if let Some(units) = self.takes_any(&["rows", "range"]) {
            let (at, units) =
                (self.at(), if units == "rows" { WindowFrameUnits::Rows } else { WindowFrameUnits::Range });
            let between = self.takes("between");
            let start = self.frame_bound(units)?;
            let end = if between {
                self.expect("and").and_then(|()| self.frame_bound(units))?
            } else {
                WindowFrameBound::CurrentRow
            };
            if matches!(&start, WindowFrameBound::Following(bound) if bound.is_null())
                || matches!(&end, WindowFrameBound::Preceding(bound) if bound.is_null())
            {
                return Err(invalid("the window frame ends before it starts").near(at));
            }
            window.frame = Some(WindowFrame::new_bounds(units, start, end));
        }
        self.expect(")")?;
        Ok(window)
    }

    fn frame_bound(&mut self, units: WindowFrameUnits) -> Result<WindowFrameBound> {
        if self.takes("current row") {
            return Ok(WindowFrameBound::CurrentRow);
        }
        let distance = match if self.takes("unbounded") { None } else { Some(self.count::<u64>()?) } {
            // DataFusion reads a range as text, in the type of the sort key.
            Some(distance) if units == WindowFrameUnits::Range => ScalarValue::from(distance.to_string()),
            distance => ScalarValue::UInt64(distance),
        };
        match self.takes_any(&["preceding", "following"]) {
            Some("preceding") => Ok(WindowFrameBound::Preceding(distance)),
            Some(_) => Ok(WindowFrameBound::Following(distance)),
            None => Err(self.expected("PRECEDING or FOLLOWING")),
        }
    }

    /// A type as tables store it.
    pub fn data_type(&mut self) -> Result<DataType> {
        let at = self.at();
        let name = self.word().map_err(|_| self.expected("a type"))?;
        let numbers = if self.sees("(") { self.parenthesized_list(Self::count::<u16>)? } else { Vec::new() };
        Ok(match (name.as_str(), numbers.as_slice()) {
            ("boolean", []) => DataType::Boolean,
            ("tinyint", []) => DataType::Int8,
            ("smallint", []) => DataType::Int16,
            ("int" | "integer", []) => DataType::Int32,
            ("bigint" | "long", []) => DataType::Int64,
            ("float", []) => DataType::Float32,
            ("double", []) => {
                self.takes("precision");
                DataType::Float64
            }
            ("decimal", []) if self.dialect == Dialect::MaxCompute => DataType::Decimal128(38, 18),
            ("decimal" | "numeric", [] | [_] | [_, _]) => {
                let (precision, scale) = (numbers.first().copied().unwrap_or(10), numbers.get(1).copied().unwrap_or(0));
                match (u8::try_from(precision), i8::try_from(scale)) {
                    (Ok(digits @ 1..=38), Ok(places)) if scale <= precision => DataType::Decimal128(digits, places),
                    _ => return Err(invalid("a decimal has 1 to 38 digits, and no more places than digits").near(at)),
                }
            }
            ("string" | "json", []) | ("varchar" | "char", [_]) => DataType::Utf8,
            ("binary", []) => DataType::Binary,
            ("date", []) => DataType::Date32,
            ("datetime" | "timestamp_ntz", []) => wall_clock_type(),
            ("timestamp", []) => instant_type(),
            ("array" | "map" | "struct", []) => {
                self.expect("<")?;
                let nested = self.nested(|parser| parser.nested_type(&name))?;
                self.expect(">")?;
                nested
            }
            _ => {
                let fault = unsupported(format!(
                    "the type {}{}",
                    name.to_uppercase(),
                    if numbers.is_empty() { "" } else { "(n)" }
                ));
                return Err(fault.near(at).with_fix(
                    "use BOOLEAN, TINYINT, SMALLINT, INT, BIGINT, FLOAT, DOUBLE, DECIMAL(p,s), STRING, VARCHAR(n), \
                     BINARY, DATE, DATETIME, TIMESTAMP, ARRAY<>, MAP<> or STRUCT<>",
                ));
            }
        })
    }

    fn nested_type(&mut self, kind: &str) -> Result<DataType> {
        Ok(match kind {
            "array" => types::list_of(self.data_type()?),
            "map" => {
                let key = self.data_type()?;
                self.expect(",")?;
                types::map_of(key, self.data_type()?)
            }
            _ => DataType::Struct(
                self.list(|parser| {
                    let name = parser.word()?;
                    parser.takes(":");
                    let field = Field::new(name, parser.data_type()?, true);
                    parser.after("comment", Self::text)?;
                    Ok(field)
                })?
                .into(),
            ),
        })
    }
}
