//! Finds `${...}`, `$[...]` and `$bizdate` in text, and puts their values in.

mod expression;

use std::collections::BTreeMap;

use jiff::ZonedDateTime;
use jiff::civil::Date;
use karez_core::{Error, Result, closest_name};

use self::expression::{Base, Expression, Fault};

/// Each name with the expression that it stands for.
const BUILT_IN: [(&str, &str); 6] = [
    ("bizdate", "yyyymmdd-1"),
    ("cyctime", "yyyymmddhh24miss"),
    ("gmtdate", "yyyymmdd"),
    ("bizmonth", "add_months(yyyymm,-1)"),
    ("bdp.system.bizdate", "yyyymmdd-1"),
    ("bdp.system.cyctime", "yyyymmddhh24miss"),
];

/// The values of one run, all fixed by its scheduled time.
#[derive(Clone, Debug)]
pub struct Parameters {
    scheduled: ZonedDateTime,
    named: BTreeMap<String, String>,
}

/// Whether `${NAME}` may belong to a shell.
#[derive(Clone, Copy, PartialEq)]
enum Unknown {
    Refuse,
    Keep,
}

impl Parameters {
    pub fn new(scheduled: ZonedDateTime) -> Self {
        Self { scheduled, named: BTreeMap::new() }
    }

    pub fn scheduled(&self) -> &ZonedDateTime {
        &self.scheduled
    }

    /// The business date: the day before the scheduled time.
    pub fn bizdate(&self) -> Date {
        self.scheduled.date().yesterday().unwrap_or(Date::MIN)
    }

    /// Gives `${name}` the value of `expression`, which may use the names defined before it.
    pub fn define(&mut self, name: &str, expression: &str) -> Result<()> {
        if name.is_empty() || !name.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '.')) {
            return Err(
                Error::invalid(format!("{name:?} can't name a parameter")).with_fix("use letters, digits and _")
            );
        }
        let value = self.expand(expression).map_err(|error| error.at(format_args!("parameter {name}")))?;
        self.named.insert(name.to_owned(), value);
        Ok(())
    }

    /// `bizdate`, `cyctime` and every defined name, with their values.
    pub fn values(&self) -> BTreeMap<String, String> {
        let mut values = self.named.clone();
        for name in ["bizdate", "cyctime"] {
            values.extend(self.lookup(name).map(|value| (name.to_owned(), value)));
        }
        values
    }

    pub fn expand(&self, text: &str) -> Result<String> {
        self.scan(text, Unknown::Refuse, &mut Vec::new())
    }

    /// As [`Self::expand`], but leaves the shell's own `${NAME}` in place.
    pub fn expand_shell(&self, text: &str) -> Result<String> {
        self.scan(text, Unknown::Keep, &mut Vec::new())
    }

    /// Expressions in `text` that are valid but seldom mean what their author thinks.
    pub fn warnings(&self, text: &str) -> Vec<String> {
        let mut warnings = Vec::new();
        let _ = self.scan(text, Unknown::Keep, &mut warnings);
        warnings
    }

    fn lookup(&self, name: &str) -> Option<String> {
        let name = name.strip_prefix("hivevar:").or_else(|| name.strip_prefix("hiveconf:")).unwrap_or(name);
        self.named.get(name).cloned().or_else(|| {
            let (_, body) = BUILT_IN.iter().find(|(known, _)| *known == name)?;
            Expression::parse(body, Base::Scheduled).ok()?.value(&self.scheduled).ok()
        })
    }

    fn scan(&self, text: &str, unknown: Unknown, warnings: &mut Vec<String>) -> Result<String> {
        let mut expanded = String::with_capacity(text.len());
        let mut done = 0;
        while let Some(found) = text[done..].find('$') {
            let start = done + found;
            expanded.push_str(&text[done..start]);
            let (length, value) =
                self.reference(&text[start..], unknown, warnings).map_err(|fault| located(text, start, fault))?;
            expanded.push_str(&value);
            done = start + length;
        }
        expanded.push_str(&text[done..]);
        Ok(expanded)
    }

    /// How many bytes the reference at the start of `text` takes, and what replaces them.
    fn reference(&self, text: &str, unknown: Unknown, warnings: &mut Vec<String>) -> Result<(usize, String), Fault> {
        let plain_dollar = || Ok((1, "$".to_owned()));
        let (base, closer) = match text.as_bytes() {
            [_, b'$', b'{' | b'[', ..] => return Ok((3, text[1..3].to_owned())),
            [_, b'{', ..] => (Base::Business, '}'),
            [_, b'[', ..] if !is_json_path(&text[2..]) => (Base::Scheduled, ']'),
            _ => {
                let name = text[1..].split(|c: char| !c.is_ascii_alphanumeric()).next().unwrap_or_default();
                let value = BUILT_IN.iter().find(|(known, _)| *known == name).and_then(|_| self.lookup(name));
                return value.map_or_else(plain_dollar, |value| Ok((1 + name.len(), value)));
            }
        };
        let Some(end) = text.find([closer, '\n']).filter(|&end| text[end..].starts_with(closer)) else {
            return Err(Fault::new(0, format!("{} is not closed by {closer}", &text[..2])));
        };
        let (written, body) = (&text[..=end], &text[2..end]);
        if let Some(value) = self.lookup(body.trim()).filter(|_| base == Base::Business) {
            return Ok((end + 1, value));
        }
        let within = |fault: Fault| fault.within(written, 2);
        let is_name = base == Base::Business && !body.is_empty() && !expression::starts_like_a_date(body);
        match Expression::parse(body, base) {
            Ok(expression) => {
                warnings.extend(expression.warning().map(|warning| format!("{written} {warning}")));
                Ok((end + 1, expression.value(&self.scheduled).map_err(within)?))
            }
            Err(_) if is_name && unknown == Unknown::Keep && !body.starts_with("bdp.") => plain_dollar(),
            Err(_) if is_name => Err(within(self.unknown_name(body))),
            Err(fault) => Err(within(fault)),
        }
    }

    fn unknown_name(&self, name: &str) -> Fault {
        let known = self.named.keys().map(String::as_str).chain(BUILT_IN.iter().map(|(name, _)| *name));
        Fault::new(0, "no parameter has this name").with_fix(closest_name(name, known).map_or_else(
            || "define it under params: or with --param NAME=VALUE; write $${ for a literal ${".to_owned(),
            |close| format!("did you mean ${{{close}}}?"),
        ))
    }
}

/// SQL's JSON functions take paths such as `$[0]`, `$[*]`, `$["key"]` and `$[last]`.
fn is_json_path(rest: &str) -> bool {
    rest.starts_with(|c: char| c.is_ascii_digit() || matches!(c, '*' | '"' | '\'' | '?' | '#'))
        || ["last]", "last-", "last "].iter().any(|word| rest.starts_with(word))
}

fn located(text: &str, start: usize, fault: Fault) -> Error {
    let before = &text[..start + fault.offset];
    let column = before.chars().rev().take_while(|&c| c != '\n').count() + 1;
    let place = if text.contains('\n') {
        format!("line {}, column {column}", before.matches('\n').count() + 1)
    } else {
        format!("column {column}")
    };
    Error { fix: fault.fix, ..Error::invalid(fault.problem).at(place) }
}
