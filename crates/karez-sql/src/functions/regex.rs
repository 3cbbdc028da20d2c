//! `LIKE`, and regular expressions in Java's syntax.

use std::borrow::Cow;

use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr::Like;
use fancy_regex::{Captures, Regex};
use karez_core::Error;

use super::rows::{Compile, Compiled, Flag, Long, Text, Texts, rows};
use super::{Scalar, Table};
use crate::error::{Fault, Result, invalid};
use crate::types::TEXT;
use crate::value::Value;

/// Java's classes hold ASCII only.
const CLASSES: &[(&str, &str)] = &[
    ("d", "[0-9]"),
    ("D", "[^0-9]"),
    ("w", "[0-9A-Za-z_]"),
    ("W", "[^0-9A-Za-z_]"),
    ("s", r"[ \t\n\x0B\x0C\r]"),
    ("S", r"[^ \t\n\x0B\x0C\r]"),
    ("p{Alpha}", "[A-Za-z]"),
    ("p{Alnum}", "[0-9A-Za-z]"),
    ("p{Digit}", "[0-9]"),
    ("p{Lower}", "[a-z]"),
    ("p{Upper}", "[A-Z]"),
    ("p{Punct}", r"[!-/:-@\[-`{-~]"),
    ("p{Space}", r"[ \t\n\x0B\x0C\r]"),
    ("p{Cntrl}", r"[\x00-\x1F\x7F]"),
    ("p{Print}", "[ -~]"),
];

pub(super) const FUNCTIONS: Table<Scalar> = &[
    ("like", |call| {
        let [text, pattern] = call.with(call.coerced(&[TEXT, TEXT])?).take()?;
        // Hive's backslash escapes only `%` and `_`.
        let pattern = rows!(call.with([pattern]), |pattern: Text| -> Text {
            Some(pattern.replace('\\', r"\\").replace(r"\\%", r"\%").replace(r"\\_", r"\_"))
        });
        Ok(Value::boolean(Expr::Like(Like::new(false, Box::new(text.expr), Box::new(pattern.expr), None, false))))
    }),
    ("rlike,regexp", |call| {
        Ok(
            rows!(call, try |text: Text, pattern: Compiled<Pattern>| -> Flag { Some(if pattern.is_empty { Ok(false) } else { pattern.finds(text) }) }),
        )
    }),
    ("regexp_extract", |call| {
        Ok(
            rows!(call.defaults(2, &[Value::literal(1)])?, try |text: Text, pattern: Compiled<Pattern>, group: Long| -> Text {
                pattern.regex.captures(text).map_err(failure).and_then(|found| found.map_or(Ok(Some("")), |found| captured(&found, group))).transpose()
            }),
        )
    }),
    ("regexp_replace", |call| {
        let mark = if call.settings.is_maxcompute() { '\\' } else { '$' };
        Ok(
            rows!(call, try |text: Text, pattern: Compiled<Pattern>, new: Text| -> Text { Some(pattern.replace(text, new, mark)) }),
        )
    }),
    ("split", |call| {
        Ok(rows!(call, try |text: Text, pattern: Compiled<Pattern>| -> Texts { Some(pattern.split(text, usize::MAX)) }))
    }),
];

fn failure(error: fancy_regex::Error) -> Fault {
    Error::data(format!("a regular expression failed: {error}")).with_fix("simplify it").into()
}

fn captured<'a>(found: &Captures<'a>, group: i64) -> Result<Option<&'a str>> {
    let known = usize::try_from(group).ok().filter(|group| *group < found.len());
    Ok(found
        .get(known.ok_or_else(|| invalid(format!("the regular expression has no group {group}")))?)
        .map(|part| part.as_str()))
}

pub(crate) struct Pattern {
    regex: Regex,
    is_empty: bool,
}

impl Compile for Pattern {
    fn compile(text: &str) -> Result<Self> {
        Self::new(text)
    }
}

impl Pattern {
    pub fn new(java: &str) -> Result<Self> {
        let regex = Regex::new(&translate(java))
            .map_err(|error| invalid(format!("the regular expression {java:?} is faulty: {error}")))?;
        Ok(Self { regex, is_empty: java.is_empty() })
    }

    pub fn finds(&self, text: &str) -> Result<bool> {
        self.regex.is_match(text).map_err(failure)
    }

    /// Java, unlike Rust, also finds an empty match right after another match.
    fn each_match(&self, text: &str, mut visit: impl FnMut(std::ops::Range<usize>) -> Result<bool>) -> Result<()> {
        let mut from = 0;
        while from <= text.len()
            && let Some(found) = self.regex.find_from_pos(text, from).map_err(failure)?
            && visit(found.range())?
        {
            from = found.end()
                + if found.range().is_empty() {
                    text[found.end()..].chars().next().map_or(1, char::len_utf8)
                } else {
                    0
                };
        }
        Ok(())
    }

    pub fn split<'a>(&self, text: &'a str, most: usize) -> Result<Vec<&'a str>> {
        let (mut parts, mut start) = (Vec::new(), 0);
        self.each_match(text, |found| {
            if found.end > 0 {
                parts.push(&text[std::mem::replace(&mut start, found.end)..found.start]);
            }
            Ok(parts.len() + 1 < most)
        })?;
        parts.push(&text[start..]);
        Ok(parts)
    }

    /// `mark` and a digit stand for a group.
    fn replace<'a>(&self, text: &'a str, new: &str, mark: char) -> Result<Cow<'a, str>> {
        let (mut result, mut copied) = (String::new(), 0);
        self.each_match(text, |found| {
            result.push_str(&text[std::mem::replace(&mut copied, found.end)..found.start]);
            let (mut characters, mut groups) = (new.chars().peekable(), None);
            while let Some(c) = characters.next() {
                match characters.peek().and_then(|next| next.to_digit(10)).filter(|_| c == mark) {
                    Some(digit) => {
                        characters.next();
                        if groups.is_none() {
                            groups = self.regex.captures_from_pos(text, found.start).map_err(failure)?;
                        }
                        let longer = |next: &char| {
                            next.to_digit(10)
                                .map(|next| digit * 10 + next)
                                .filter(|group| (*group as usize) < self.regex.captures_len())
                        };
                        let group = characters
                            .next_if(|next| longer(next).is_some())
                            .as_ref()
                            .and_then(longer)
                            .unwrap_or(digit);
                        result.extend(
                            groups.as_ref().map(|groups| captured(groups, group.into())).transpose()?.flatten(),
                        );
                    }
                    None if c == '\\' => result.extend(characters.next()),
                    None if c == mark => {
                        return Err(invalid("a $ in a replacement needs a group's number")
                            .with_fix(r"write a dollar sign as '\\$'"));
                    }
                    None => result.push(c),
                }
            }
            Ok(true)
        })?;
        Ok(if copied == 0 && result.is_empty() { text.into() } else { (result + &text[copied..]).into() })
    }
}

fn translate(java: &str) -> String {
    let literal = |c: char| format!("\\x{{{:x}}}", u32::from(c));
    let (mut result, mut rest, mut classes) = (String::new(), java, 0_usize);
    let has_flag = |flag| {
        java.split("(?").skip(1).any(|group| group.chars().take_while(char::is_ascii_alphabetic).any(|c| c == flag))
    };
    while let Some(c) = rest.chars().next() {
        rest = &rest[c.len_utf8()..];
        let class = CLASSES.iter().find(|(name, _)| c == '\\' && rest.starts_with(name));
        match (c, rest.chars().next(), class) {
            (_, _, Some((name, class))) => {
                result += class;
                rest = &rest[name.len()..];
            }
            ('\\', Some('Q'), _) => {
                let (quoted, after) = rest[1..].split_once("\\E").unwrap_or((&rest[1..], ""));
                result.extend(quoted.chars().map(literal));
                rest = after;
            }
            ('\\', Some('0'), _) => {
                let (octal, after) =
                    rest.split_at(rest.bytes().take(4).take_while(|byte| matches!(byte, b'0'..=b'7')).count());
                result.extend(u32::from_str_radix(octal, 8).ok().and_then(char::from_u32).map(literal));
                rest = after;
            }
            ('\\', Some(next), _) => {
                result += &if next.is_ascii_alphanumeric() { format!("\\{next}") } else { literal(next) };
                rest = &rest[next.len_utf8()..];
            }
            // In Java a dot stops at every kind of line end.
            ('.', ..) if classes == 0 && !has_flag('s') => result += r"[^\n\r\x{85}\x{2028}\x{2029}]",
            _ => {
                classes = if c == '[' { classes + 1 } else { classes.saturating_sub(usize::from(c == ']')) };
                result.push(c);
            }
        }
    }
    result
}
