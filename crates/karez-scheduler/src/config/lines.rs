//! Reads the YAML, and finds the line of any key in it.

use std::fmt;

use karez_core::{Error, Result, closest_name};
use serde::de::{DeserializeOwned, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_saphyr::{Spanned, UserMessageFormatter};

use crate::PROJECT_FILE;

pub fn parse<T: DeserializeOwned + Default>(text: &str) -> Result<T> {
    let mut options = serde_saphyr::Options::default();
    options.strict_booleans = true;
    serde_saphyr::from_str_with_options::<Option<T>>(text, options).map(Option::unwrap_or_default).map_err(explain)
}

/// Never quotes the file, where someone may have put a password.
fn explain(error: serde_saphyr::Error) -> Error {
    use serde_saphyr::MessageFormatter;
    let error = error.without_snippet();
    let explained = match error {
        serde_saphyr::Error::SerdeUnknownField { field, expected, .. } => Error::invalid(format!(
            "unknown key {field:?}"
        ))
        .with_fix(closest_name(field, expected.iter().copied()).map_or_else(
            || format!("the keys here are {}", expected.join(", ")),
            |close| format!("did you mean {close}?"),
        )),
        _ => Error::invalid(UserMessageFormatter.format_message(error)),
    };
    match error.location() {
        Some(place) => explained.at(format_args!("{PROJECT_FILE}:{}", place.line())),
        None => explained.at(PROJECT_FILE),
    }
}

/// The keys of a YAML document and their places, counted from 1.
#[derive(Default)]
pub struct Outline {
    pub line: usize,
    pub column: usize,
    pub children: Vec<(String, Outline)>,
}

impl Outline {
    pub fn child(&self, key: &str) -> Option<&Self> {
        self.children.iter().find(|(name, _)| name == key).map(|(_, child)| child)
    }

    /// The line of the deepest key of `path` that exists.
    pub fn line_of(&self, path: &[&str]) -> usize {
        let deeper = path.split_first().and_then(|(key, rest)| Some(self.child(key)?.line_of(rest)));
        deeper.unwrap_or(self.line.max(1))
    }
}

impl<'de> Deserialize<'de> for Outline {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

macro_rules! leaves {
    ($($method:ident $kind:ty),*) => { $(fn $method<E>(self, _: $kind) -> Result<Self, E> { Ok(self) })* };
}

impl<'de> Visitor<'de> for Outline {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("YAML")
    }

    leaves!(visit_bool bool, visit_i64 i64, visit_u64 u64, visit_f64 f64, visit_str &str);

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        while items.next_element::<Self>()?.is_some() {}
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((key, mut child)) = map.next_entry::<Spanned<String>, Self>()? {
            child.line = key.referenced.line().try_into().unwrap_or(0);
            child.column = key.referenced.column().try_into().unwrap_or(0);
            self.children.push((key.value, child));
        }
        Ok(self)
    }
}
