//! Keys that the source holds to be equal though their bytes differ, such as `abc`, `ABC` and `abc `.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{ArrayRef, AsArray, BinaryBuilder, StringArray};
use karez_core::{Engine, KeyFold, Result};

use crate::connection::quote_text;
use crate::{Answer, Scan};

/// Under these, a text's weight is that of its characters in a row, so the server is asked once for each character.
const BY_CHARACTER: [&str; 7] = [
    "_general_ci",
    "_unicode_ci",
    "_unicode_520_ci",
    "mb4_0900_ai_ci",
    "_uca1400_ai_ci",
    "latin1_swedish_ci",
    "_chinese_ci",
];
const WEIGHTS_PER_QUERY: usize = 500;

type Ask = Box<dyn Fn(&str) -> Result<Answer> + Send + Sync>;

/// Maps the values of each key column to bytes that are equal when the source says so.
pub struct Collations {
    rules: Vec<Option<Rule>>,
    ask: Ask,
}

enum Rule {
    Lowercase,
    AsciiLowercase,
    TrimSpaces,
    Weights { collation: String, pads: bool, characters: Mutex<HashMap<char, Vec<u8>>> },
}

impl Collations {
    /// `None` if the key's bytes already decide. `ask` runs a query on the source.
    pub fn of_key(scan: &Scan, key: &[String], ask: Ask) -> Option<Self> {
        let rule = |name: &String| {
            let facts = scan.facts.columns.get(name)?;
            let collation = facts.collation.clone().unwrap_or_default().to_lowercase();
            let pads = !collation.contains("_0900_") && !collation.contains("_nopad");
            match (scan.engine, collation.as_str()) {
                (Engine::Postgres, _) => facts.declared.ends_with("citext").then_some(Rule::Lowercase),
                (Engine::Sqlite, "nocase") => Some(Rule::AsciiLowercase),
                (Engine::Sqlite, "rtrim") => Some(Rule::TrimSpaces),
                (Engine::Sqlite, _) | (Engine::Mysql, "") => None,
                (Engine::Mysql, name) if name.ends_with("_bin") => pads.then_some(Rule::TrimSpaces),
                (Engine::Mysql, _) => Some(Rule::Weights { collation, pads, characters: Mutex::default() }),
            }
        };
        let rules: Vec<Option<Rule>> = key.iter().map(rule).collect();
        rules.iter().any(Option::is_some).then_some(Self { rules, ask })
    }

    fn weights(&self, collation: &str, texts: &[&str]) -> Result<Vec<Vec<u8>>> {
        let charset = collation.split('_').next().unwrap_or_default();
        let weight = |text: &&str| {
            format!(
                "HEX(WEIGHT_STRING(CONVERT({} USING {charset}) COLLATE {collation}))",
                quote_text(Engine::Mysql, text)
            )
        };
        let mut weights = Vec::new();
        for part in texts.chunks(WEIGHTS_PER_QUERY) {
            let answer = (self.ask)(&format!("SELECT {}", part.iter().map(weight).collect::<Vec<_>>().join(", ")))?;
            weights.extend(answer.rows.into_iter().flatten().map(|hex| hex.unwrap_or_default().into_bytes()));
        }
        Ok(weights)
    }

    fn by_weight(
        &self,
        texts: &StringArray,
        collation: &str,
        pads: bool,
        known: &mut HashMap<char, Vec<u8>>,
    ) -> Result<ArrayRef> {
        let trimmed = || texts.iter().map(|text| text.map(|text| if pads { text.trim_end_matches(' ') } else { text }));
        let by_character = BY_CHARACTER.iter().any(|suffix| collation.ends_with(suffix));
        // Marks, and the vowels of Indic scripts, Thai and Tibetan, can join their neighbour in one weight.
        let joins =
            |c: char| matches!(c, '\u{B7}' | '\u{300}'..='\u{387}' | '\u{600}'..='\u{1DFF}' | '\u{3099}' | '\u{309A}');
        let is_whole = |text: &str| !by_character || (!text.is_ascii() && text.contains(joins));
        let (whole, simple): (Vec<&str>, Vec<&str>) = trimmed().flatten().partition(|text| is_whole(text));
        let unknown: BTreeSet<char> =
            simple.iter().flat_map(|text| text.chars()).filter(|c| !known.contains_key(c)).collect();
        let spelt: Vec<String> = unknown.iter().map(char::to_string).collect();
        known.extend(
            unknown.into_iter().zip(self.weights(collation, &spelt.iter().map(String::as_str).collect::<Vec<_>>())?),
        );
        let mut whole = self.weights(collation, &whole)?.into_iter();
        let (mut folded, mut weight) = (BinaryBuilder::new(), Vec::new());
        for text in trimmed() {
            weight.clear();
            match text {
                Some(text) if is_whole(text) => weight.extend(whole.next().unwrap_or_default()),
                _ => {
                    text.unwrap_or_default().chars().filter_map(|c| known.get(&c)).for_each(|part| weight.extend(part))
                }
            }
            folded.append_option(text.map(|_| &weight));
        }
        Ok(Arc::new(folded.finish()))
    }
}

impl KeyFold for Collations {
    fn fold(&self, key_position: usize, values: &ArrayRef) -> Result<ArrayRef> {
        let (Some(Some(rule)), Some(texts)) = (self.rules.get(key_position), values.as_string_opt::<i32>()) else {
            return Ok(Arc::clone(values));
        };
        let map = |fold: fn(&str) -> String| {
            Ok(Arc::new(texts.iter().map(|text| text.map(fold)).collect::<StringArray>()) as _)
        };
        match rule {
            Rule::Lowercase => map(str::to_lowercase),
            Rule::AsciiLowercase => map(str::to_ascii_lowercase),
            Rule::TrimSpaces => map(|text| text.trim_end_matches(' ').to_owned()),
            Rule::Weights { collation, pads, characters } => {
                self.by_weight(texts, collation, *pads, &mut characters.lock().unwrap_or_else(PoisonError::into_inner))
            }
        }
    }
}

impl fmt::Debug for Collations {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Collations").finish_non_exhaustive()
    }
}
