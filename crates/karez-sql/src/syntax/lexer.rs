//! Text to tokens, by Hive's rules for quotes, escapes and names.

use super::Position;
use super::script::Expanded;
use crate::error::{Result, invalid};

/// Longest first.
const SYMBOLS: &[&str] = &[
    "<=>", "<=", ">=", "<>", "!=", "==", "||", "(", ")", "[", "]", ",", ".", ":", "=", "<", ">", "+", "-", "*", "/",
    "%", "&", "|", "^", "~", "!",
];

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Token {
    /// A keyword or a name, in lower case.
    Word(String),
    /// A name in backticks, as written.
    Quoted(String),
    Text(String),
    /// With its type suffix, in lower case.
    Number(String),
    Symbol(&'static str),
    /// Left for the parser to refuse, as the value of a `SET` may hold anything.
    Stray,
    End,
}

pub(super) struct Lexeme {
    pub token: Token,
    pub at: Position,
    pub range: std::ops::Range<usize>,
}

pub(super) enum Piece {
    Code,
    Quoted(char),
    Comment,
    End,
}

/// The kind and length of the stretch that `text` starts with.
pub(super) fn piece(text: &str) -> Result<(Piece, usize)> {
    let bytes = text.as_bytes();
    Ok(match bytes {
        [b';', ..] => (Piece::End, 1),
        [b'-', b'-', ..] => (Piece::Comment, text.find('\n').unwrap_or(text.len())),
        [b'/', b'*', ..] => {
            (Piece::Comment, text[2..].find("*/").ok_or_else(|| invalid("this comment never ends"))? + 4)
        }
        [quote @ (b'\'' | b'"' | b'`'), ..] => {
            let mut index = 1;
            loop {
                match &bytes[index.min(bytes.len())..] {
                    [] => return Err(invalid(format!("this {} is never closed", char::from(*quote)))),
                    [b'\\', ..] if *quote != b'`' => index += 2,
                    [b'`', b'`', ..] if *quote == b'`' => index += 2,
                    [byte, ..] if byte == quote => break (Piece::Quoted(char::from(*quote)), index + 1),
                    _ => index += 1,
                }
            }
        }
        _ => {
            let ends_code = |index: &usize| {
                matches!(&bytes[*index..], [b';' | b'\'' | b'"' | b'`', ..] | [b'-', b'-', ..] | [b'/', b'*', ..])
            };
            (Piece::Code, (1..bytes.len()).find(ends_code).unwrap_or(bytes.len()))
        }
    })
}

pub(super) fn after(at: Position, text: &str) -> Position {
    text.chars().fold(at, |at, c| match c {
        '\n' => Position { line: at.line + 1, column: 1 },
        _ => Position { column: at.column + 1, ..at },
    })
}

pub(super) fn tokenize(source: &Expanded) -> Result<Vec<Lexeme>> {
    let text = source.text.trim_end();
    let mut anchors = source.anchors.iter().peekable();
    let mut known = (0, Position { line: 1, column: 1 });
    let mut lexemes: Vec<Lexeme> = Vec::new();
    let mut start = 0;
    loop {
        start = text.len() - text[start..].trim_start().len();
        while let Some(anchor) = anchors.next_if(|(offset, _)| *offset <= start) {
            known = *anchor;
        }
        known = (start, after(known.1, &text[known.0..start]));
        let follows_name = lexemes.last().is_some_and(|last| {
            last.range.end == start
                && matches!(last.token, Token::Word(_) | Token::Quoted(_) | Token::Symbol(")" | "]"))
        });
        let (token, length) = next_token(&text[start..], follows_name).map_err(|fault| fault.near(known.1))?;
        lexemes.push(Lexeme { token, at: known.1, range: start..start + length });
        if length == 0 {
            return Ok(lexemes);
        }
        start += length;
    }
}

fn next_token(text: &str, follows_name: bool) -> Result<(Token, usize)> {
    let Some(first) = text.chars().next() else { return Ok((Token::End, 0)) };
    if matches!(first, '\'' | '"' | '`') {
        let (_, length) = piece(text)?;
        let inner = &text[1..length - 1];
        return Ok((
            if first == '`' { Token::Quoted(inner.replace("``", "`")) } else { Token::Text(unescape(inner)) },
            length,
        ));
    }
    if let Some(length) = number_length(text).filter(|_| !follows_name) {
        return Ok((Token::Number(text[..length].to_lowercase()), length));
    }
    if is_name_part(first) {
        let length = text.find(|c| !is_name_part(c)).unwrap_or(text.len());
        return Ok((Token::Word(text[..length].to_lowercase()), length));
    }
    let symbol = SYMBOLS.iter().find(|symbol| text.starts_with(**symbol));
    Ok(symbol.map_or((Token::Stray, first.len_utf8()), |symbol| (Token::Symbol(symbol), symbol.len())))
}

fn is_name_part(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// `None` also for a name that starts with digits, such as `7d_sale`.
fn number_length(text: &str) -> Option<usize> {
    let bytes = text.as_bytes();
    let digits = |from: usize| from + bytes[from..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    let whole = digits(0);
    let mut end = if bytes.get(whole) == Some(&b'.') { digits(whole + 1) } else { whole };
    if whole == 0 && end <= 1 {
        return None;
    }
    end = match &bytes[end..] {
        [b'e' | b'E', b'0'..=b'9', ..] => digits(end + 1),
        [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => digits(end + 2),
        _ => end,
    };
    let suffix = text[end..].split(|c| !is_name_part(c)).next()?;
    matches!(suffix.to_lowercase().as_str(), "" | "l" | "s" | "y" | "d" | "bd").then_some(end + suffix.len())
}

fn unescape(text: &str) -> String {
    let mut result = String::with_capacity(text.len());
    let mut rest = text;
    while let Some((plain, escape)) = rest.split_once('\\') {
        result.push_str(plain);
        let code = |digits: Option<&str>, radix| {
            let digits = digits.filter(|digits| digits.chars().all(|c| c.is_digit(radix)))?;
            char::from_u32(u32::from_str_radix(digits, radix).ok()?)
        };
        let Some(first) = escape.chars().next() else { return result };
        let (c, length) = match (first, code(escape.get(..3), 8), code(escape.get(1..5), 16)) {
            ('0' | '1', Some(octal), _) => (octal, 3),
            ('u', _, Some(unicode)) => (unicode, 5),
            ('0', ..) => ('\0', 1),
            ('b', ..) => ('\x08', 1),
            ('n', ..) => ('\n', 1),
            ('r', ..) => ('\r', 1),
            ('t', ..) => ('\t', 1),
            ('Z', ..) => ('\x1a', 1),
            // These keep their backslash, for LIKE.
            ('%' | '_', ..) => ('\\', 0),
            (other, ..) => (other, other.len_utf8()),
        };
        result.push(c);
        rest = &escape[length..];
    }
    result + rest
}
