//! Hive's JSON paths. Values are never built: only the text along the path is taken apart.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::rows::{Compile, Compiled, Text, rows};
use super::{Call, Scalar, Table};
use crate::error::Result;
use crate::value::Value;

pub(super) const FUNCTIONS: Table<Scalar> = &[("get_json_object", |call| {
    Ok(rows!(call, |json: Text, path: Compiled<Path>| -> Text {
        path.0.as_ref().and_then(|steps| follow(json, steps))
    }))
})];

/// One column of `json_tuple`.
pub(super) fn member_text(call: Call) -> Result<Value> {
    Ok(rows!(call, |json: Text, key: Text| -> Text { text_of(member(json, key)?) }))
}

enum Step {
    Key(String),
    Index(usize),
    All,
}

/// A faulty path finds nothing.
struct Path(Option<Vec<Step>>);

impl Compile for Path {
    fn compile(text: &str) -> Result<Self> {
        Ok(Self(steps(text)))
    }
}

fn steps(path: &str) -> Option<Vec<Step>> {
    let (mut rest, mut steps) = (path.strip_prefix('$')?, Vec::new());
    while !rest.is_empty() {
        if let Some(bracket) = rest.strip_prefix('[') {
            let (inner, after) = bracket.split_once(']')?;
            steps.push(match inner.strip_prefix('\'') {
                Some(key) => Step::Key(key.strip_suffix('\'')?.into()),
                None if inner == "*" => Step::All,
                None => Step::Index(inner.parse().ok()?),
            });
            rest = after;
        } else {
            let dotted = rest.strip_prefix('.')?;
            let (key, after) = dotted.split_at(dotted.find(['.', '[']).unwrap_or(dotted.len()));
            steps.extend((!key.is_empty()).then(|| Step::Key(key.into())));
            rest = after;
        }
    }
    Some(steps)
}

struct Member<'k>(&'k str);

#[derive(serde::Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a> Visitor<'a> for Member<'_> {
    type Value = Option<&'a RawValue>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<Self::Value, M::Error> {
        let mut found = None;
        while let Some(Key(key)) = map.next_key()? {
            if key == self.0 { found = Some(map.next_value()?) } else { _ = map.next_value::<IgnoredAny>()? }
        }
        Ok(found)
    }
}

fn member<'a>(json: &'a str, key: &str) -> Option<&'a str> {
    serde_json::Deserializer::from_str(json).deserialize_map(Member(key)).ok()?.map(RawValue::get)
}

fn items(json: &str) -> Option<Vec<&str>> {
    let is_array = json.trim_ascii_start().starts_with('[');
    Some(is_array.then(|| serde_json::from_str::<Vec<&RawValue>>(json).ok())??.into_iter().map(RawValue::get).collect())
}

/// A key asked of an array is asked of each of its items.
fn follow<'a>(json: &'a str, steps: &[Step]) -> Option<Cow<'a, str>> {
    let (mut found, mut is_list) = (vec![json], false);
    for step in steps {
        let spread = |value: &'a str| items(value).unwrap_or_else(|| vec![value]);
        found = match step {
            Step::Key(key) => {
                is_list |= found.iter().any(|value| value.trim_ascii_start().starts_with('['));
                found
                    .into_iter()
                    .flat_map(spread)
                    .filter_map(|value| member(value, key))
                    .filter(|value| *value != "null")
                    .collect()
            }
            Step::Index(index) => found.into_iter().filter_map(|value| items(value)?.get(*index).copied()).collect(),
            Step::All => found.into_iter().filter_map(items).flatten().collect(),
        };
        is_list &= matches!(step, Step::Key(_));
    }
    match found.as_slice() {
        [] => None,
        [only] if !is_list => text_of(serde_json::from_str::<&RawValue>(only).ok()?.get()),
        many => Some(compact(&format!("[{}]", many.join(","))).into()),
    }
}

fn text_of(json: &str) -> Option<Cow<'_, str>> {
    match json.as_bytes().first()? {
        b'n' => None,
        b'"' => serde_json::from_str::<Key>(json).ok().map(|Key(text)| text),
        b'{' | b'[' => Some(compact(json).into()),
        b't' | b'f' => Some(json.into()),
        _ if json.contains(['.', 'e', 'E']) => Some(java_double(json.parse().ok()?)?.into()),
        _ => Some(json.into()),
    }
}

/// Hive reads a number with a fraction as a double, and prints that.
fn java_double(value: f64) -> Option<String> {
    if value == 0.0 || (1e-3..1e7).contains(&value.abs()) {
        return Some(format!("{value:?}"));
    }
    let text = format!("{value:E}");
    let (mantissa, exponent) = text.split_once('E')?;
    Some(format!("{mantissa}{}E{exponent}", if mantissa.contains('.') { "" } else { ".0" }))
}

/// Without the space between tokens.
fn compact(json: &str) -> String {
    let (mut in_string, mut escaped) = (false, false);
    let keeps = |c: &char| {
        in_string ^= *c == '"' && !escaped;
        escaped = *c == '\\' && !escaped;
        in_string || !c.is_ascii_whitespace()
    };
    json.chars().filter(keeps).collect()
}
