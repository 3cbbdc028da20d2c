//! What a statement in the binlog may have done to a table. When in doubt, the table is reloaded.

use std::fmt;

use crate::log::Layout;

/// A statement's first words say what it is; a long INSERT need not be read to its end.
const MAX_TOKENS: usize = 100_000;

#[derive(Clone, Debug, PartialEq)]
enum Token {
    /// In capitals, with its own spelling.
    Word(String, String),
    Name(String),
    Literal,
    Mark(char),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Control {
    Begin,
    Commit,
    Rollback,
    RollbackToSavepoint,
}

pub enum Effect {
    None,
    /// Columns that are NULL in every row.
    Adds(Vec<String>),
    Unknown,
    Writes,
}

pub struct Statement<'a> {
    text: &'a str,
    database: &'a str,
    tokens: Vec<Token>,
}

impl Token {
    fn word(&self) -> &str {
        if let Self::Word(word, _) = self { word } else { "" }
    }

    fn name(&self) -> Option<&str> {
        if let Self::Word(_, name) | Self::Name(name) = self { Some(name) } else { None }
    }

    /// A name in another character set than UTF-8 may be any that isn't ASCII.
    fn names(&self, name: &str) -> bool {
        self.name().is_some_and(|ours| {
            ours.to_lowercase() == name.to_lowercase() || (ours.contains('\u{FFFD}') && !name.is_ascii())
        })
    }
}

fn tokens(mut text: &str) -> Vec<Token> {
    let is_letter =
        |character: char| character.is_alphanumeric() || matches!(character, '_' | '$') || !character.is_ascii();
    let mut tokens = Vec::new();
    while let Some(first) = text.chars().next().filter(|_| tokens.len() < MAX_TOKENS) {
        let after = |end: &str| text.split_once(end).unwrap_or_default().1;
        text = match first {
            _ if first.is_ascii_whitespace() => &text[1..],
            // The server runs what such a comment holds.
            '/' if text.starts_with("/*!") || text.starts_with("/*M!") => {
                after("!").trim_start_matches(|c: char| c.is_ascii_digit())
            }
            '/' if text.starts_with("/*") => after("*/"),
            '*' if text.starts_with("*/") => &text[2..],
            '#' => after("\n"),
            '-' if text.strip_prefix("--").is_some_and(|rest| rest.starts_with(char::is_whitespace)) => after("\n"),
            '`' | '"' | '\'' => {
                let (mut inside, mut characters) = (String::new(), text[1..].chars());
                while let Some(character) = characters.next() {
                    match character {
                        '\\' if first != '`' => inside.extend(characters.next()),
                        _ if character != first => inside.push(character),
                        _ if characters.as_str().starts_with(first) => inside.extend(characters.next()),
                        _ => break,
                    }
                }
                tokens.push(if first == '\'' { Token::Literal } else { Token::Name(inside) });
                characters.as_str()
            }
            _ if is_letter(first) => {
                let (word, rest) = text.split_at(text.find(|character| !is_letter(character)).unwrap_or(text.len()));
                tokens.push(Token::Word(word.to_ascii_uppercase(), word.to_owned()));
                rest
            }
            _ => {
                tokens.push(Token::Mark(first));
                &text[1..]
            }
        };
    }
    tokens
}

/// Of a table's definition.
pub fn has_cascade(definition: &str) -> bool {
    tokens(definition)
        .windows(3)
        .any(|words| matches!([0, 1, 2].map(|at| words[at].word()), ["ON", "DELETE" | "UPDATE", "CASCADE" | "SET"]))
}

fn skip<'a>(tokens: &'a [Token], words: &[&str]) -> &'a [Token] {
    &tokens[tokens.iter().take_while(|token| words.contains(&token.word())).count()..]
}

fn until<'a>(tokens: &'a [Token], words: &[&str]) -> &'a [Token] {
    &tokens[..tokens.iter().take_while(|token| !words.contains(&token.word())).count()]
}

/// `table` or `database.table`, and what follows.
fn first_name(tokens: &[Token]) -> (&[Token], &[Token]) {
    tokens.split_at(tokens.len().min(if tokens.get(1) == Some(&Token::Mark('.')) { 3 } else { 1 }))
}

fn clauses(tokens: &[Token]) -> Vec<&[Token]> {
    let mut depth = 0;
    let divides = |token: &Token| {
        depth += i32::from(*token == Token::Mark('(')) - i32::from(*token == Token::Mark(')'));
        depth == 0 && *token == Token::Mark(',')
    };
    tokens.split(divides).collect()
}

impl<'a> Statement<'a> {
    pub fn parse(text: &'a str, database: &'a str) -> Self {
        let mut tokens = tokens(text);
        // MariaDB's SET STATEMENT name = value FOR statement.
        if tokens.get(1).is_some_and(|token| token.word() == "STATEMENT") {
            tokens.drain(..tokens.len().min(until(&tokens, &["FOR"]).len() + 1));
        }
        Self { text, database, tokens }
    }

    fn word(&self, position: usize) -> &str {
        self.tokens.get(position).map_or("", Token::word)
    }

    pub fn control(&self) -> Option<Control> {
        match (self.word(0), self.word(1)) {
            ("BEGIN", _) | ("XA", "START") => Some(Control::Begin),
            ("COMMIT", _) | ("XA", "COMMIT") => Some(Control::Commit),
            ("ROLLBACK", "TO") => Some(Control::RollbackToSavepoint),
            ("ROLLBACK", _) | ("XA", "ROLLBACK") => Some(Control::Rollback),
            // MySQL opens a transaction with a CREATE TABLE that rows follow.
            ("CREATE", _) if self.text.ends_with("START TRANSACTION") => Some(Control::Begin),
            _ => None,
        }
    }

    fn mentions(&self, tokens: &[Token], table: &Layout) -> bool {
        tokens.iter().enumerate().any(|(position, token)| {
            token.names(&table.table)
                && match &tokens[..position] {
                    [.., database, Token::Mark('.')] => database.names(&table.schema),
                    _ => self.database.to_lowercase() == table.schema.to_lowercase(),
                }
        })
    }

    pub fn effect(&self, table: &Layout) -> Effect {
        // Only reserved words, which no table can be named without quotes.
        const MODIFIERS: [&str; 10] =
            ["LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED", "IGNORE", "INTO", "OR", "REPLACE", "TABLE", "IF", "EXISTS"];
        let rest = self.tokens.get(1..).unwrap_or_default();
        let table_word = rest.iter().take(3).position(|token| matches!(token.word(), "TABLE" | "TABLES"));
        let (opening, named) = rest.split_at(table_word.filter(|&at| rest[at].word() == "TABLE").unwrap_or(0));
        let ((subject, after), is_about_tables) = (first_name(skip(named, &MODIFIERS)), table_word.is_some());
        let unknown_if = |is_so: bool| if is_so { Effect::Unknown } else { Effect::None };
        let written = match self.word(0) {
            "INSERT" | "REPLACE" => subject,
            "UPDATE" => until(rest, &["SET"]),
            "DELETE" => until(rest, &["WHERE"]),
            "LOAD" => first_name(skip(&rest[until(rest, &["INTO"]).len()..], &MODIFIERS)).0,
            "SELECT" | "DO" | "CALL" | "WITH" => rest,
            "DROP" | "CREATE"
                if matches!(subject.first().map(Token::word), Some("DATABASE" | "SCHEMA")) && !is_about_tables =>
            {
                let destroys = self.word(0) == "DROP" || self.word(1) == "OR";
                return unknown_if(destroys && after.iter().any(|token| token.names(&table.schema)));
            }
            _ if opening.iter().any(|token| token.word() == "TEMPORARY") => return Effect::None,
            "TRUNCATE" => return unknown_if(self.mentions(subject, table)),
            "CREATE" if is_about_tables => return unknown_if(self.mentions(subject, table)),
            "DROP" | "RENAME" | "REPAIR" if is_about_tables => return unknown_if(self.mentions(rest, table)),
            "ALTER" if is_about_tables && self.mentions(subject, table) => {
                let added: Option<Vec<_>> = clauses(after).into_iter().map(added_columns).collect();
                let deletes_rows = opening.iter().any(|token| token.word() == "IGNORE");
                return added.filter(|_| !deletes_rows).map_or(Effect::Unknown, |added| Effect::Adds(added.concat()));
            }
            "ALTER" if is_about_tables => {
                let moves_rows = &after[until(after, &["RENAME", "EXCHANGE", "CONVERT"]).len()..];
                return unknown_if(self.mentions(moves_rows, table));
            }
            _ => return Effect::None,
        };
        if self.mentions(written, table) {
            return Effect::Writes;
        }
        // A trigger or a function may have written it.
        let is_qualified = |pair: &[Token]| pair[1] == Token::Mark('.');
        let is_near = match written.windows(2).any(is_qualified) && written.len() == 3 {
            true => written[0].names(&table.schema),
            false => {
                self.database == table.schema
                    || written.windows(2).any(|pair| is_qualified(pair) && pair[0].names(&table.schema))
            }
        };
        unknown_if(is_near)
    }
}

/// The columns that one clause of an ALTER TABLE adds, or `None` if it may change a value.
fn added_columns(clause: &[Token]) -> Option<Vec<String>> {
    const INDEXES: [&str; 6] = ["INDEX", "KEY", "UNIQUE", "FULLTEXT", "SPATIAL", "CHECK"];
    const OPTIONS: [&str; 7] = ["ALGORITHM", "LOCK", "COMMENT", "AUTO_INCREMENT", "FORCE", "ENABLE", "DISABLE"];
    let word = |position: usize| clause.get(position).map_or("", Token::word);
    let has_partitions = clause.iter().any(|token| token.word().starts_with("PARTITION"));
    match (word(0), word(1)) {
        ("ADD", "PARTITION") => Some(Vec::new()),
        _ if has_partitions => None,
        ("ADD" | "DROP" | "RENAME", kind) if INDEXES.contains(&kind) => Some(Vec::new()),
        ("DROP", "FOREIGN") | ("ALTER", _) => Some(Vec::new()),
        ("ENGINE", _) if clause.len() <= 3 && clause.last()?.word() == "INNODB" => Some(Vec::new()),
        (option, _) if OPTIONS.contains(&option) => Some(Vec::new()),
        ("ADD", "CONSTRAINT" | "FOREIGN" | "PRIMARY" | "SYSTEM" | "PERIOD") => None,
        ("ADD", _) => match skip(&clause[1..], &["COLUMN", "IF", "NOT", "EXISTS"]) {
            [Token::Mark('('), inner @ .., Token::Mark(')')] => clauses(inner).into_iter().map(empty_column).collect(),
            definition => empty_column(definition).map(|name| vec![name]),
        },
        _ => None,
    }
}

/// The name, if the definition leaves the column NULL in the rows that are there.
fn empty_column(definition: &[Token]) -> Option<String> {
    const FILLING: [&str; 8] =
        ["NOT", "AS", "GENERATED", "AUTO_INCREMENT", "KEY", "SERIAL", "REFERENCES", "COMPRESSED"];
    let (name, rest) = definition.split_first()?;
    let words: Vec<&str> = rest.iter().map(Token::word).chain([""]).collect();
    let has_default = words.windows(2).any(|pair| pair[0] == "DEFAULT" && pair[1] != "NULL");
    // Unless it is declared NULL, an old server gives a TIMESTAMP the present time.
    let is_stamped = words[0] == "TIMESTAMP" && !words.contains(&"NULL");
    let is_filled = has_default || is_stamped || words.iter().any(|word| FILLING.contains(word));
    name.name().filter(|_| !is_filled).map(str::to_owned)
}

/// Only its first words, since values may be secret.
impl fmt::Display for Statement<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let start = self.text.split(['\'', '"', '(']).next().unwrap_or_default();
        let shown: String = start.split_whitespace().collect::<Vec<_>>().join(" ").chars().take(100).collect();
        write!(f, "{shown}{}", if shown.len() < self.text.trim().len() { " ..." } else { "" })
    }
}
