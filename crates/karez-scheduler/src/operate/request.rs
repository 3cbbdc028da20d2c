//! What people ask for, the same from the command line, the web pages and the API.

use std::collections::BTreeMap;

use jiff::civil::Date;
use karez_core::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::{Moment, Selector, State};

const LAUNCH_OPTIONS: &str = "downstream failed skip-exports ignore-upstream from-current-source add-again param";

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verb {
    #[default]
    Run,
    Rerun,
    Backfill,
    Kill,
    MarkSuccess,
    Freeze,
    Unfreeze,
    Pause,
    Resume,
    Cancel,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Request {
    pub action: Verb,
    #[serde(default)]
    pub names: Vec<Selector>,
    pub bizdate: Option<Date>,
    /// One scheduled time, in the workflow's zone.
    pub at: Option<String>,
    pub from: Option<Date>,
    pub to: Option<Date>,
    #[serde(default)]
    pub downstream: bool,
    /// Only what has not succeeded.
    #[serde(default)]
    pub failed: bool,
    #[serde(default)]
    pub skip_exports: bool,
    #[serde(default)]
    pub ignore_upstream: bool,
    #[serde(default)]
    pub from_current_source: bool,
    #[serde(default)]
    pub add_again: bool,
    pub parallel: Option<usize>,
    #[serde(default)]
    pub descending: bool,
    #[serde(default)]
    pub restart: bool,
    #[serde(default)]
    pub params: BTreeMap<String, String>,
    pub reason: Option<String>,
    pub until: Option<String>,
    #[serde(default)]
    pub skip: bool,
    /// The number of a backfill.
    pub batch: Option<i64>,
    #[serde(default)]
    pub dry_run: bool,
}

impl Request {
    /// The options that are set, as the command line spells them.
    fn options(&self) -> Vec<(&'static str, Option<String>)> {
        let date = |date: Option<Date>| date.map(|date| date.to_string());
        let values = [
            ("bizdate", date(self.bizdate)),
            ("at", self.at.clone()),
            ("from", date(self.from)),
            ("to", date(self.to)),
            ("parallel", self.parallel.map(|dates| dates.to_string())),
            ("until", self.until.clone()),
            ("reason", self.reason.clone()),
        ];
        let flags = [
            ("downstream", self.downstream),
            ("failed", self.failed),
            ("skip-exports", self.skip_exports),
            ("ignore-upstream", self.ignore_upstream),
            ("from-current-source", self.from_current_source),
            ("add-again", self.add_again),
            ("descending", self.descending),
            ("restart", self.restart),
            ("skip", self.skip),
        ];
        let values = values.into_iter().filter(|(_, value)| value.is_some());
        let params = self.params.iter().map(|(name, value)| ("param", Some(format!("{name}={value}"))));
        values.chain(params).chain(flags.into_iter().filter(|(_, set)| *set).map(|(name, _)| (name, None))).collect()
    }

    /// The command's words, and the options that it takes.
    fn grammar(&self) -> (&'static str, &'static str) {
        match self.action {
            Verb::Run => ("run", "bizdate at"),
            Verb::Rerun => ("rerun", "bizdate at"),
            Verb::Backfill => ("backfill", "from to parallel descending restart"),
            Verb::Kill => ("kill", "bizdate at"),
            Verb::MarkSuccess => ("mark-success", "bizdate at reason"),
            Verb::Freeze => ("freeze", "bizdate until reason skip"),
            Verb::Unfreeze => ("unfreeze", "bizdate"),
            Verb::Pause => ("backfill --pause", ""),
            Verb::Resume => ("backfill --resume", "parallel"),
            Verb::Cancel => ("backfill --cancel", ""),
        }
    }

    pub(super) fn validate(&self) -> Result<()> {
        let (words, taken) = self.grammar();
        let launches = matches!(self.action, Verb::Run | Verb::Rerun | Verb::Backfill);
        let taken = if launches { &format!("{taken} {LAUNCH_OPTIONS}") } else { taken };
        let by_number = matches!(self.action, Verb::Pause | Verb::Resume | Verb::Cancel);
        let needs_reason = matches!(self.action, Verb::MarkSuccess | Verb::Freeze);
        let problem = match self.options().iter().find(|(name, _)| taken.split(' ').all(|known| known != *name)) {
            Some((name, _)) => format!("doesn't take --{name}"),
            None if by_number && (self.batch.is_none() || !self.names.is_empty()) => {
                "takes a backfill's number, and no names".into()
            }
            None if !by_number && (self.names.is_empty() || self.batch.is_some()) => {
                "takes the names of workflows or tasks".into()
            }
            None if self.bizdate.is_some() && self.at.is_some() => "takes --bizdate or --at, not both".into(),
            None if needs_reason && self.reason.as_ref().is_none_or(|reason| reason.trim().is_empty()) => {
                "needs a --reason".into()
            }
            None if self.parallel.is_some_and(|dates| !(1..=100).contains(&dates)) => {
                "takes --parallel from 1 to 100".into()
            }
            None => return Ok(()),
        };
        Err(Error::invalid(format!("karez {words} {problem}")))
    }

    /// The command line that asks for the same.
    pub fn command(&self) -> String {
        let quote = |word: &str| shlex::try_quote(word).map_or_else(|_| format!("{word:?}"), String::from);
        let mut words = vec![format!("karez {}", self.grammar().0)];
        words.extend(self.batch.map(|batch| batch.to_string()));
        words.extend(self.names.iter().map(|name| quote(&name.to_string())));
        for (name, value) in self.options() {
            words.push(value.map_or_else(|| format!("--{name}"), |value| format!("--{name} {}", quote(&value))));
        }
        words.join(" ")
    }
}

/// What a request did, or with `dry_run` would do.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Plan {
    pub command: String,
    /// The run or backfill that it started or went on with.
    pub batch: Option<i64>,
    pub instances: Vec<Planned>,
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Planned {
    pub name: String,
    pub bizdate: Date,
    pub scheduled: Moment,
    /// Its state before, if it existed.
    pub was: Option<State>,
    /// The table and partition that it will write.
    pub writes: String,
}
