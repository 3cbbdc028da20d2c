//! The `tunnel` command line. One table feeds the parser and the help.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use karez_core::{Error, Result, closest_name};
use serde::{Deserialize, Serialize};

use crate::console::columns;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verb {
    Upload,
    Upsert,
    Download,
    Resume,
    Show,
    Purge,
    Help,
}

use Verb::{Download, Help, Purge, Resume, Show, Upload, Upsert};

/// Name, short name, operands, how many of them, and purpose.
type Usage = (Verb, &'static str, &'static str, &'static str, RangeInclusive<usize>, &'static str);

#[rustfmt::skip]
const VERBS: [Usage; 7] = [
    (Upload, "upload", "u", "PATH [PROJECT.]TABLE[/PARTITION]", 2..=2, "Load a file, a folder's files or stdin (-)"),
    (Upsert, "upsert", "us", "PATH [PROJECT.]TABLE[/PARTITION]", 2..=2, "Load, replacing rows with the same primary key"),
    (Download, "download", "d", "([PROJECT.]TABLE[/PARTITION] | instance://[PROJECT/]ID) PATH", 2..=2, "Write a table, view or query result to a file or stdout (-)"),
    (Resume, "resume", "r", "[ID]", 0..=1, "Finish an interrupted upload"),
    (Show, "show", "s", "history | log [ID] | bad [ID]", 1..=2, "List past commands, or show one's log or discarded records"),
    (Purge, "purge", "p", "[DAYS]", 0..=1, "Delete history older than so many days [3]"),
    (Help, "help", "h", "[SUBCOMMAND]", 0..=1, "Show a subcommand's options"),
];

#[derive(Clone, Copy)]
enum Takes {
    Nothing,
    Switch,
    Text,
    Number(u64, u64),
    /// A switch, or one of these words.
    SwitchOr(&'static [&'static str]),
    SwitchOrCount,
}

use Takes::{Nothing, Number, Switch, SwitchOr, SwitchOrCount, Text};

struct Flag {
    short: &'static str,
    long: &'static str,
    takes: Takes,
    verbs: &'static [Verb],
    help: &'static str,
}

const fn flag(
    short: &'static str,
    long: &'static str,
    takes: Takes,
    verbs: &'static [Verb],
    help: &'static str,
) -> Flag {
    Flag { short, long, takes, verbs, help }
}

const IN: &[Verb] = &[Upload, Upsert];
const OUT: &[Verb] = &[Download];
const BOTH: &[Verb] = &[Upload, Upsert, Download];

#[rustfmt::skip]
const FLAGS: &[Flag] = &[
    flag("fd", "field-delimiter", Text, BOTH, r"Of any length, with \t, \r, \n and \uXXXX [,]"),
    flag("rd", "record-delimiter", Text, BOTH, r"Likewise [\n; an upload also takes \r\n]"),
    flag("cf", "csv-format", Switch, BOTH, "Quoted CSV, which can hold any value [false]"),
    flag("h", "header", SwitchOrCount, BOTH, "Column names come first; a number skips so many lines [false]"),
    flag("c", "charset", Text, BOTH, "Such as gbk; a byte order mark overrides it [utf-8]"),
    flag("ni", "null-indicator", Text, BOTH, "What stands for NULL [nothing]"),
    flag("dfp", "date-format-pattern", Text, BOTH, "A Java pattern for times [yyyy-MM-dd HH:mm:ss, with any fraction]"),
    flag("tz", "time-zone", Text, BOTH, "The file's zone [this machine's for TIMESTAMP; DATETIME stays as written]"),
    flag("t", "threads", Number(1, 256), BOTH, "[all cores]; a download with several writes a file for each"),
    flag("te", "tunnel_endpoint", Text, BOTH, "The URL of a karez server [the local warehouse]"),
    flag("cp", "compress", Switch, BOTH, "Compress on the network [true, except on loopback]"),
    flag("time", "time", Switch, BOTH, "Report the time and speed [false]"),
    flag("qn", "quota_name", Text, BOTH, "Has no effect"),
    flag("sd", "session-dir", Text, &[Upload, Upsert, Download, Resume, Show, Purge], "Where history is kept [your data folder]"),
    flag("s", "scan", SwitchOr(&["only"]), IN, "only: check the file and load nothing. Every upload is checked [true]"),
    flag("dbr", "discard-bad-records", Switch, IN, "Set bad records aside instead of stopping [false]"),
    flag("mbr", "max-bad-records", Number(0, u32::MAX as u64), IN, "How many, for each 100 MiB or -bs of input [1000]"),
    flag("ss", "strict-schema", Switch, IN, "false: drop extra fields, and take missing ones for NULL [true]"),
    flag("bs", "block-size", Number(1, 4096), IN, "MiB that each thread holds, and that resume can skip [up to 48]"),
    flag("acp", "auto-create-partition", Switch, IN, "Make the partition if it is missing [false]"),
    flag("ow", "overwrite", Switch, &[Upload], "Replace the table or partition [false]"),
    flag("limit", "limit", Number(1, u64::MAX), OUT, "At most so many rows"),
    flag("cn", "columns-name", Text, OUT, "These columns, as a,b"),
    flag("ci", "columns-index", Text, OUT, "These columns, counted from 0"),
    flag("e", "exponential", Switch, OUT, "Write very small and large doubles as 1.0E-25 [false]"),
    flag("wp", "with-partition", Switch, OUT, "Add the partition's values to each record [false]"),
    flag("f", "force", Nothing, &[Resume], "Has no effect"),
    flag("n", "number", Number(1, u64::MAX), &[Show], "How many commands of the history [20]"),
];

impl Flag {
    /// The value as [`Options`] holds it.
    fn check(&self, value: &str) -> Result<String> {
        let word = value.trim().to_lowercase();
        let is_switch = matches!(word.as_str(), "true" | "false");
        let (fits, wanted) = match self.takes {
            Nothing | Text => return Ok(value.to_owned()),
            Switch => (is_switch, "true or false".into()),
            SwitchOr(words) => {
                (is_switch || words.contains(&word.as_str()), format!("true, false or {}", words.join(", ")))
            }
            SwitchOrCount => (is_switch || word.parse::<u16>().is_ok(), "true, false or a number of lines".into()),
            Number(least, most) => (
                word.parse().is_ok_and(|number| (least..=most).contains(&number)),
                format!("a number from {least} to {most}"),
            ),
        };
        if fits { Ok(word) } else { Err(Error::invalid(format!("-{} takes {wanted}, not {value:?}", self.short))) }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Options {
    pub verb: Verb,
    pub operands: Vec<String>,
    /// By short name.
    values: BTreeMap<String, String>,
}

fn usage(name: &str) -> Result<Usage> {
    let found =
        VERBS.into_iter().find(|(_, long, short, ..)| [long, short].iter().any(|own| own.eq_ignore_ascii_case(name)));
    found.ok_or_else(|| Error::invalid(format!("tunnel has no subcommand {name:?}")).with_fix("see `tunnel help`"))
}

impl Options {
    /// `defaults` are a configuration file's, by long name.
    pub fn parse(arguments: &[String], defaults: &BTreeMap<String, String>) -> Result<Self> {
        let help_on = |topic: Option<&str>| Self {
            verb: Help,
            operands: topic.into_iter().map(Into::into).collect(),
            values: BTreeMap::new(),
        };
        let Some((name, rest)) = arguments.split_first().filter(|(name, _)| !matches!(name.as_str(), "-h" | "--help"))
        else {
            return Ok(help_on(None));
        };
        let (verb, name, _, operands_usage, operand_count, _) = usage(name)?;
        let own = || FLAGS.iter().filter(|flag| flag.verbs.contains(&verb));
        let (mut values, mut operands) = (BTreeMap::new(), Vec::new());
        for (flag, value) in own().filter_map(|flag| Some((flag, defaults.get(flag.long)?))) {
            values.insert(flag.short.to_owned(), flag.check(value)?);
        }
        let mut rest = rest.iter();
        while let Some(argument) = rest.next() {
            let given = argument.trim_start_matches('-');
            if given.is_empty() || given == argument {
                operands.push(argument.clone());
                continue;
            }
            let (given, attached) = given.split_once('=').map_or((given, None), |(name, value)| (name, Some(value)));
            if given == "help" {
                return Ok(help_on(Some(name)));
            }
            let is_named = |flag: &&Flag| flag.short == given || flag.long.replace('_', "-") == given.replace('_', "-");
            let flag = own().find(is_named).ok_or_else(|| {
                let close = closest_name(given, own().flat_map(|flag| [flag.short, flag.long]));
                Error::invalid(format!("tunnel {name} has no option -{given}")).with_fix(
                    close.map_or(format!("see `tunnel help {name}`"), |close| format!("did you mean -{close}?")),
                )
            })?;
            let value = if matches!(flag.takes, Nothing) {
                Some("")
            } else {
                attached.or_else(|| rest.next().map(String::as_str))
            };
            let value = value.ok_or_else(|| {
                Error::invalid(format!("-{given} needs a value")).with_fix(format!("see `tunnel help {name}`"))
            })?;
            values.insert(flag.short.to_owned(), flag.check(value)?);
        }
        if !operand_count.contains(&operands.len()) {
            return Err(Error::invalid(format!("tunnel {name} was given {operands:?}"))
                .with_fix(format!("write tunnel {name} {operands_usage}")));
        }
        Ok(Self { verb, operands, values })
    }

    pub fn text(&self, short: &str) -> Option<&str> {
        self.values.get(short).map(String::as_str)
    }

    pub fn is_on(&self, short: &str) -> bool {
        self.text(short) == Some("true")
    }

    /// Given as false, which says more than leaving it out.
    pub fn is_off(&self, short: &str) -> bool {
        self.text(short) == Some("false")
    }

    pub fn number(&self, short: &str) -> Option<u64> {
        self.text(short)?.parse().ok()
    }

    pub fn threads(&self) -> usize {
        let asked = self.number("t").and_then(|threads| usize::try_from(threads).ok());
        asked.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from))
    }
}

pub fn help(topic: Option<&String>) -> Result<String> {
    let Some(topic) = topic else {
        let rows = VERBS.map(|(_, name, short, _, _, purpose)| [format!("{name}, {short}"), purpose.to_owned()]);
        return Ok(format!("Usage: tunnel SUBCOMMAND [OPTIONS]\n\n{}", columns(["Subcommand", ""], rows)));
    };
    let (verb, name, _, operands, _, purpose) = usage(topic)?;
    let flags = FLAGS.iter().filter(|flag| flag.verbs.contains(&verb));
    let rows = flags.map(|flag| [format!("-{}", flag.short), format!("--{}", flag.long), flag.help.to_owned()]);
    Ok(format!(
        "{purpose}\n\nUsage: tunnel {name} {operands}\n\n{}",
        columns(["Option", "", "Meaning [default]"], rows)
    ))
}
