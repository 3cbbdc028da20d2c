//! Sqoop's command line, in all its spellings.

use karez_core::{Context, Error, Result, closest_name};
use serde::{Deserialize, Serialize};

use crate::flags::{Flag, PROPERTIES, TOOLS, Tool, Treatment};

/// Dashes that word processors and blogs put in place of hyphens.
const FALSE_HYPHENS: [char; 6] = ['\u{2013}', '\u{2014}', '\u{2212}', '\u{2010}', '\u{2011}', '\u{ff0d}'];

/// A tool's flags. It holds passwords, so it has no `Debug`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Arguments {
    /// By long name. A flag without a value has an empty one, and the first of a name counts.
    pub flags: Vec<(String, String)>,
    /// The last of a name counts.
    pub properties: Vec<(String, String)>,
    /// What follows a lone `--`.
    pub rest: Vec<String>,
}

pub fn find_tool(name: &str) -> Result<Tool> {
    if let Some((tool, ..)) = TOOLS.iter().find(|(_, known, _)| *known == name) {
        return Ok(*tool);
    }
    let fix = match (name, closest_name(name, TOOLS.iter().map(|(_, name, _)| *name))) {
        ("metastore", _) => "karez keeps saved jobs in its warehouse, and needs no server for them".into(),
        ("import-mainframe", _) => "karez doesn't read mainframe data sets".into(),
        (_, Some(close)) => format!("did you mean {close}?"),
        _ => "see 'sqoop help'".into(),
    };
    let shown = name.split('=').next().unwrap_or_default();
    Err(Error::invalid(format!("No such sqoop tool: {shown}")).with_fix(fix))
}

/// Replaces each `--options-file F` with the arguments in F.
pub fn expand_options_files(words: Vec<String>) -> Result<Vec<String>> {
    let (mut expanded, mut words) = (Vec::new(), words.into_iter());
    while let Some(word) = words.next() {
        let path = match word.strip_prefix("--options-file") {
            Some("") => words.next().ok_or_else(|| Error::invalid("--options-file needs a file"))?,
            Some(rest) if let Some(path) = rest.strip_prefix('=') => path.to_owned(),
            _ => {
                expanded.push(word);
                continue;
            }
        };
        let text = std::fs::read_to_string(&path).map_err(Error::from);
        expanded.extend(text.and_then(|text| options_in(&text)).at(|| format!("--options-file {path}"))?);
    }
    Ok(expanded)
}

fn options_in(text: &str) -> Result<Vec<String>> {
    let (mut words, mut joined) = (Vec::new(), String::new());
    for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim)) {
        let quote = line.chars().next().filter(|first| joined.is_empty() && matches!(first, '\'' | '"'));
        if line.is_empty() || line.starts_with('#') {
        } else if let Some(quote) = quote {
            let open = || Error::invalid(format!("line {number} opens a quote and doesn't end with it"));
            words.push(line[1..].strip_suffix(quote).ok_or_else(open)?.to_owned());
        } else if let Some(start) = line.strip_suffix('\\') {
            joined += start;
        } else {
            words.push(std::mem::take(&mut joined) + line);
        }
    }
    if joined.is_empty() { Ok(words) } else { Err(Error::invalid("the last line ends in a backslash")) }
}

/// The flag that a word names, and any value attached to it.
fn recognise(tool: Tool, word: &str) -> Option<(Flag, Option<&str>)> {
    let bare = word.strip_prefix("--").or(word.strip_prefix('-'))?;
    let named = |name: &str| tool.flags().find(|flag| flag.name == name || flag.short == Some(name));
    let with_equals = || bare.split_once('=').and_then(|(name, value)| Some((named(name)?, Some(value))));
    let joined = || {
        let (letter, value) = word[1..].split_at_checked(1)?;
        let fits = letter == "D" || (letter == "m" && value.bytes().all(|byte| byte.is_ascii_digit()));
        Some((named(letter).filter(|_| fits)?, Some(value)))
    };
    named(bare).map(|flag| (flag, None)).or_else(with_equals).or_else(joined)
}

/// A value is never repeated in an error, as it may be part of a password.
fn unrecognised(tool: Tool, word: &str, next: Option<&str>, after: Option<Flag>) -> Error {
    let place = after.map(|flag| format!(" after {flag}")).unwrap_or_default();
    let name = word.split(['=', ' ']).next().unwrap_or_default();
    let (problem, fix) = if word.ends_with('\r') {
        (format!("there is a carriage return{place}"), "save the script with Unix line endings".into())
    } else if word.starts_with(char::is_whitespace) || word == "\\" {
        (
            format!("there is a space after the backslash{place}"),
            "end the line with the backslash, and move any comment to a line of its own".into(),
        )
    } else if word.trim_start_matches('-').starts_with(FALSE_HYPHENS) {
        let plain = name.trim_start_matches(|character| character == '-' || FALSE_HYPHENS.contains(&character));
        (
            format!("{name} starts with an en dash or another typographic dash"),
            format!("type it with two hyphens: --{plain}"),
        )
    } else if !word.starts_with('-') || after.is_some_and(|flag| flag.name == "password") && !word.starts_with("--") {
        (
            format!("Unrecognized argument{place}"),
            "put quotes around a value that holds spaces, and check for a missing flag".into(),
        )
    } else {
        let bare = name.trim_start_matches('-');
        let two_words =
            next.map(|next| format!("{bare}-{next}")).filter(|whole| tool.flags().any(|flag| flag.name == whole));
        let elsewhere = [tool, Tool::Import]
            .into_iter()
            .chain(TOOLS.map(|(other, ..)| other))
            .find(|other| other.flags().any(|flag| flag.name == bare));
        let fix = match (two_words.as_deref(), elsewhere, closest_name(bare, tool.flags().map(|flag| flag.name))) {
            (None, Some(other), _) if other == tool => "pass the flag and its value as two arguments".into(),
            (None, Some(other), _) => format!("it belongs to sqoop {other}, not to sqoop {tool}"),
            (Some(close), ..) | (_, _, Some(close)) => format!("did you mean --{close}?"),
            _ => format!("see 'sqoop help {tool}'"),
        };
        (format!("Unrecognized argument: {name}"), fix)
    };
    Error::invalid(problem).with_fix(fix)
}

impl Arguments {
    pub fn parse(tool: Tool, words: &[String]) -> Result<Self> {
        let (mut parsed, mut last) = (Self::default(), None);
        let mut words = words.iter().map(String::as_str).peekable();
        while let Some(word) = words.next() {
            if word == "--" {
                parsed.rest.extend(words.by_ref().map(str::to_owned));
            }
            if word == "--" || (word.is_empty() && words.peek().is_none()) {
                break;
            }
            let (flag, attached) =
                recognise(tool, word).ok_or_else(|| unrecognised(tool, word, words.peek().copied(), last))?;
            if flag.row.treatment == Treatment::Refused {
                return Err(Error::invalid(format!("{flag} is not supported")).with_fix(flag.row.text));
            }
            let value = match (flag.takes_value, attached) {
                (true, Some(value)) => value,
                (true, None) => words
                    .next_if(|value| {
                        recognise(tool, value)
                            .is_none_or(|(_, attached)| attached.is_some() && !value.starts_with("--"))
                    })
                    .ok_or_else(|| {
                        Error::invalid(format!("Missing argument for option: {flag}"))
                            .with_fix("check for an empty shell variable")
                    })?,
                (false, None) => "",
                (false, Some(_)) => return Err(Error::invalid(format!("{flag} takes no value"))),
            };
            let unquoted =
                value.strip_prefix('"').and_then(|inner| inner.strip_suffix('"')).filter(|inner| !inner.contains('"'));
            let value = unquoted.unwrap_or(value);
            if flag.name == "D" {
                let (name, value) = value.split_once('=').ok_or_else(|| Error::invalid("-D needs name=value"))?;
                parsed.properties.push((name.trim().to_owned(), value.to_owned()));
            } else {
                parsed.flags.push((flag.name.to_owned(), value.to_owned()));
            }
            last = Some(flag);
        }
        Ok(parsed)
    }

    pub fn get(&self, flag: &str) -> Option<&str> {
        self.flags.iter().find(|(name, _)| name == flag).map(|(_, value)| value.as_str())
    }

    pub fn has(&self, flag: &str) -> bool {
        self.get(flag).is_some()
    }

    /// A value that can't be blank, as an unset shell variable would leave it.
    pub fn filled(&self, flag: &str) -> Result<Option<&str>> {
        match self.get(flag).map(str::trim) {
            Some("") => Err(Error::invalid(format!("--{flag} is empty")).with_fix("check for an empty shell variable")),
            value => Ok(value),
        }
    }

    pub fn require(&self, flag: &str) -> Result<&str> {
        self.filled(flag)?.ok_or_else(|| {
            Error::invalid(format!("--{flag} is required"))
                .with_fix("if it is there, check that the line before it ends in a backslash")
        })
    }

    /// Names divided by commas, without their quotes.
    pub fn list(&self, flag: &str) -> Result<Vec<String>> {
        let names = self.filled(flag)?.into_iter().flat_map(|list| list.split(','));
        Ok(names.map(|name| name.trim().trim_matches(['`', '"']).to_owned()).filter(|name| !name.is_empty()).collect())
    }

    /// Fails if more than one of the flags is given.
    pub fn one_of<'a>(&self, flags: &[&'a str]) -> Result<Option<&'a str>> {
        let mut given = flags.iter().copied().filter(|flag| self.has(flag));
        match (given.next(), given.next()) {
            (Some(first), Some(second)) => {
                Err(Error::invalid(format!("--{first} and --{second} can't be used together")))
            }
            (first, _) => Ok(first),
        }
    }

    /// The last value given for any of the names.
    pub fn property(&self, names: &[&str]) -> Option<&str> {
        self.properties.iter().rev().find(|(name, _)| names.contains(&name.as_str())).map(|(_, value)| value.trim())
    }

    pub fn is_on(&self, names: &[&str]) -> Result<bool> {
        let bad = |_| Error::invalid(format!("-D {} must be true or false", names[0]));
        self.property(names).map_or(Ok(false), |value| value.to_lowercase().parse().map_err(bad))
    }

    /// These flags win over those of `saved`.
    #[must_use]
    pub fn over(mut self, saved: Self) -> Self {
        self.flags.extend(saved.flags);
        self.properties.splice(0..0, saved.properties);
        if self.rest.is_empty() {
            self.rest = saved.rest;
        }
        self
    }

    /// One line for each reason why something given has no effect.
    pub fn without_effect(&self, tool: Tool) -> Vec<String> {
        let mut lines = Vec::new();
        for row in tool.groups().flat_map(|group| group.rows).filter(|row| row.treatment == Treatment::NoEffect) {
            let given: Vec<String> =
                row.each().filter(|flag| self.has(flag.name)).map(|flag| flag.to_string()).collect();
            lines.extend((!given.is_empty()).then(|| format!("No effect: {}. {}.", given.join(", "), row.text)));
        }
        let is_known = |name: &&str| PROPERTIES.iter().any(|(names, _)| names.split(' ').any(|known| known == *name));
        let unknown: Vec<&str> =
            self.properties.iter().map(|(name, _)| name.as_str()).filter(|name| !is_known(name)).collect();
        lines.extend((!unknown.is_empty()).then(|| format!("No effect: -D {}.", unknown.join(", -D "))));
        lines
    }
}
