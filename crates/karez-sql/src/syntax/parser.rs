//! A cursor over one statement's tokens. The grammar is in the files beside this one.

use super::lexer::{Lexeme, Token, tokenize};
use super::script::Expanded;
use super::{Name, Position};
use crate::error::{Fault, Result, invalid, unsupported};
use crate::settings::Dialect;

/// How deep expressions, subqueries and chains of joins may nest.
pub(crate) const MAX_DEPTH: usize = 400;

/// Words that are no name unless in backticks. Hive reserves more; these are the ones that the grammar needs.
const RESERVED: &str = "all alter and as between by case create cross distinct drop else end exists from full group \
    having in inner insert intersect is join lateral like not null on or order outer select then union using when where with";
/// Words that may name a column, but end a clause where an alias could stand.
const NO_ALIAS: &str = "anti cluster distribute div except left limit minus natural qualify regexp right rlike semi \
    set sort tablesample use window";

fn listed(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

pub(super) struct Parser {
    text: String,
    lexemes: Vec<Lexeme>,
    pub index: usize,
    depth: usize,
    /// The names of the `WITH` queries in scope.
    pub named_queries: Vec<String>,
    pub reads: Vec<Name>,
    pub dialect: Dialect,
    pub notices: Vec<String>,
}

impl Parser {
    pub fn new(source: Expanded, dialect: Dialect) -> Result<Self> {
        let lexemes = tokenize(&source)?;
        let notices = Vec::from_iter(source.has_hint.then(|| "hints have no effect".into()));
        Ok(Self {
            text: source.text,
            lexemes,
            index: 0,
            depth: 0,
            named_queries: Vec::new(),
            reads: Vec::new(),
            dialect,
            notices,
        })
    }

    fn lexeme(&self, ahead: usize) -> &Lexeme {
        &self.lexemes[(self.index + ahead).min(self.lexemes.len() - 1)]
    }

    pub fn peek(&self, ahead: usize) -> &Token {
        &self.lexeme(ahead).token
    }

    pub fn at(&self) -> Position {
        self.lexeme(0).at
    }

    /// The next token in its own letter case.
    pub fn spelling(&self) -> &str {
        &self.text[self.lexeme(0).range.clone()]
    }

    /// The tokens from `start` up to the next one, in lower case and without spaces.
    pub fn spelled_since(&self, start: usize) -> String {
        self.lexemes[start..self.index].iter().map(|lexeme| self.text[lexeme.range.clone()].to_lowercase()).collect()
    }

    pub fn remaining_text(&self) -> &str {
        self.text[self.lexeme(0).range.start..].trim()
    }

    pub fn skip_to_end(&mut self) {
        self.index = self.lexemes.len();
    }

    /// Whether these words and symbols, divided by spaces, come next.
    pub fn sees(&self, phrase: &str) -> bool {
        phrase.split(' ').enumerate().all(|(ahead, wanted)| match self.peek(ahead) {
            Token::Word(word) => word == wanted,
            Token::Symbol(symbol) => *symbol == wanted,
            _ => false,
        })
    }

    pub fn takes(&mut self, phrase: &str) -> bool {
        let seen = self.sees(phrase);
        self.index += if seen { phrase.split(' ').count() } else { 0 };
        seen
    }

    pub fn takes_any(&mut self, phrases: &[&'static str]) -> Option<&'static str> {
        phrases.iter().copied().find(|phrase| self.takes(phrase))
    }

    pub fn expect(&mut self, phrase: &str) -> Result<()> {
        phrase
            .split(' ')
            .try_for_each(|word| if self.takes(word) { Ok(()) } else { Err(self.expected(&word.to_uppercase())) })
    }

    /// What `parse` reads after `phrase`, if that comes next.
    pub fn after<T>(&mut self, phrase: &str, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<Option<T>> {
        self.takes(phrase).then(|| parse(self)).transpose()
    }

    pub fn expected(&self, what: &str) -> Fault {
        let found = match self.peek(0) {
            Token::End => "the end of the statement".to_owned(),
            _ => self.spelling().chars().take(40).collect(),
        };
        let fault = invalid(format!("expected {what}, found {found}")).near(self.at());
        match self.peek(0) {
            Token::Word(word) if listed("alter create drop insert select set use", word) => {
                fault.with_fix("if a new statement starts here, end the one before with a semicolon")
            }
            Token::Word(word) if what.ends_with("name") => fault.with_fix(format!("write a reserved word as `{word}`")),
            _ if !found.is_ascii() && *self.peek(0) == Token::Stray => {
                fault.with_fix("use ASCII punctuation and quotes")
            }
            _ => fault,
        }
    }

    /// Fails, naming the phrase, if one of these comes next.
    pub fn refuse(&self, phrases: &[&str]) -> Result<()> {
        match phrases.iter().find(|phrase| self.sees(phrase)) {
            Some(phrase) => Err(unsupported(phrase.trim_end_matches(" (").to_uppercase()).near(self.at())),
            None => Ok(()),
        }
    }

    pub fn check_depth(&self, depth: usize) -> Result<()> {
        if self.depth + depth > MAX_DEPTH {
            return Err(invalid(format!("the statement nests more than {MAX_DEPTH} levels deep")).near(self.at()));
        }
        Ok(())
    }

    pub fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.check_depth(1)?;
        self.depth += 1;
        let result = parse(self);
        self.depth -= 1;
        result
    }

    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.takes(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub fn parenthesized<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.expect("(")?;
        let inner = self.nested(parse)?;
        self.expect(")")?;
        Ok(inner)
    }

    pub fn parenthesized_list<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.parenthesized(|parser| parser.list(item))
    }

    pub fn sees_identifier(&self) -> bool {
        matches!(self.peek(0), Token::Quoted(_)) || matches!(self.peek(0), Token::Word(word) if !listed(RESERVED, word))
    }

    pub fn identifier(&mut self) -> Result<String> {
        if self.sees_identifier() { self.word() } else { Err(self.expected("a name")) }
    }

    /// A name in a place where no keyword can stand.
    pub fn word(&mut self) -> Result<String> {
        let word = match self.peek(0) {
            Token::Word(word) | Token::Quoted(word) => word.to_lowercase(),
            // Such as `1d` or `30s`.
            Token::Number(word) if word.ends_with(char::is_alphabetic) => word.clone(),
            _ => return Err(self.expected("a name")),
        };
        self.index += 1;
        Ok(word)
    }

    /// `(a, b)`, if it comes next.
    pub fn column_names(&mut self) -> Result<Vec<String>> {
        if self.sees("(") { self.parenthesized_list(Self::word) } else { Ok(Vec::new()) }
    }

    pub fn alias(&mut self) -> Result<Option<String>> {
        let ends_clause = matches!(self.peek(0), Token::Word(word) if listed(NO_ALIAS, word));
        if self.takes("as") {
            return self.word().map(Some);
        }
        (self.sees_identifier() && !ends_clause).then(|| self.word()).transpose()
    }

    pub fn name(&mut self) -> Result<Name> {
        let at = self.at();
        let first = self.identifier()?;
        let (database, table) = match (self.after(".", Self::word)?, first.split_once('.')) {
            (Some(table), _) => (Some(first), table),
            (None, Some((database, table))) => (Some(database.to_owned()), table.to_owned()),
            (None, None) => (None, first),
        };
        let name = Name { database, table, at };
        name.resolve("default").map_err(|error| Fault::from(error).near(at))?;
        Ok(name)
    }

    pub fn sees_text(&self) -> bool {
        matches!(self.peek(0), Token::Text(_))
    }

    /// Strings side by side are one string.
    pub fn text(&mut self) -> Result<String> {
        if !self.sees_text() {
            return Err(self.expected("a string in quotes"));
        }
        let mut text = String::new();
        while let Token::Text(part) = self.peek(0) {
            text.push_str(part);
            self.index += 1;
        }
        Ok(text)
    }

    pub fn count<T: std::str::FromStr>(&mut self) -> Result<T> {
        let count = self.spelling().parse().map_err(|_| self.expected("a whole number"))?;
        self.index += 1;
        Ok(count)
    }
}
