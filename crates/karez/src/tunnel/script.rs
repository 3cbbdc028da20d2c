//! Cuts a console script at its semicolons. A `tunnel` statement is words, not SQL: in it `--` begins an option.

use karez_core::{Error, Result};

pub enum Statement {
    /// The words after `tunnel`.
    Tunnel(Vec<String>),
    Use(String),
    Set(String),
    Sql(String),
}

/// Each statement with the line on which it begins.
pub fn split(script: &str) -> Result<Vec<(usize, Statement)>> {
    let (mut statements, mut rest, mut line) = (Vec::new(), script, 1);
    loop {
        let start = skip_blanks(rest);
        line += rest[..rest.len() - start.len()].matches('\n').count();
        let keyword = start.split(|c: char| !c.is_alphabetic()).next().unwrap_or_default().to_ascii_lowercase();
        if start.is_empty() || keyword == "quit" {
            return Ok(statements);
        }
        let unclosed = || Error::invalid(format!("line {line}: a quote or a comment doesn't close"));
        let (text, after) = start.split_at(statement_length(start, keyword != "tunnel").ok_or_else(unclosed)?);
        let statement = match keyword.as_str() {
            "tunnel" => Statement::Tunnel(words(&text[keyword.len()..])),
            "use" => Statement::Use(text[keyword.len()..].trim().trim_matches('`').to_owned()),
            "set" if text.contains('=') => Statement::Set(text.to_owned()),
            _ => Statement::Sql(text.to_owned()),
        };
        statements.push((line, statement));
        (line, rest) = (line + text.matches('\n').count(), after);
    }
}

/// Passes over white space, comments and empty statements.
fn skip_blanks(mut text: &str) -> &str {
    loop {
        text = text.trim_start_matches(|c: char| c.is_whitespace() || c == ';');
        text = match text.get(..2) {
            Some("--") => text.split_once('\n').map_or("", |(_, rest)| rest),
            Some("/*") if text.contains("*/") => text.split_once("*/").map_or("", |(_, rest)| rest),
            _ => return text,
        };
    }
}

fn statement_length(text: &str, is_sql: bool) -> Option<usize> {
    let (bytes, mut at) = (text.as_bytes(), 0);
    while at < bytes.len() {
        at += match bytes[at..] {
            [b';', ..] => break,
            [b'-', b'-', ..] if is_sql => text[at..].find('\n').unwrap_or(text.len() - at),
            [b'/', b'*', ..] if is_sql => text[at + 2..].find("*/")? + 4,
            [quote @ (b'\'' | b'"' | b'`'), ..] => {
                let mut length = 1;
                while *bytes.get(at + length)? != quote {
                    length += if is_sql && quote != b'`' && bytes[at + length] == b'\\' { 2 } else { 1 };
                }
                length + 1
            }
            _ => 1,
        };
    }
    Some(at)
}

/// Quotes join words and are dropped. Backslashes stay, for `-fd` to read.
fn words(text: &str) -> Vec<String> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<String>, None);
    for character in text.chars() {
        match (quote, character) {
            (None, '\'' | '"') => (quote, _) = (Some(character), word.get_or_insert_default()),
            (Some(open), _) if open == character => quote = None,
            (None, _) if character.is_whitespace() => words.extend(word.take()),
            _ => word.get_or_insert_default().push(character),
        }
    }
    words.into_iter().chain(word).collect()
}
