//! What a session can be told, and what each `SET` does to it.

use std::str::FromStr;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use karez_core::{Error, TableName, closest_name};

use crate::error::{Result, invalid, unsupported};
use crate::functions::calendar::find_zone;

const MIN_MEMORY: usize = 32 << 20;
const DEFAULT_MEMORY: usize = 2 << 30;

/// Keys that change answers in ways that karez doesn't follow, with the one value that it has.
const FIXED: &[(&str, &str)] = &[
    ("hive.exec.default.partition.name", karez_warehouse::NULL_PARTITION),
    ("hive.default.nulls.last", "false"),
    ("hive.orderby.position.alias", "true"),
    ("hive.groupby.position.alias", "true"),
    ("hive.groupby.orderby.position.alias", "true"),
    ("hive.compat", "latest"),
    ("hive.variable.substitute", "true"),
    ("hive.lazysimple.extended_boolean_literal", "false"),
    ("spark.sql.ansi.enabled", "false"),
    ("spark.sql.casesensitive", "false"),
    ("spark.sql.legacy.sizeofnull", "true"),
    ("spark.sql.parser.escapedstringliterals", "false"),
    ("spark.sql.sources.partitionoverwritemode", "dynamic"),
    ("spark.sql.decimaloperations.allowprecisionloss", "true"),
];

/// Families of keys that steer a cluster's speed, resources, logging or safety checks, and no answer.
const TUNING: &str = "mapred. mapreduce. tez. yarn. dfs. io. fs. parquet. orc. spark.executor. spark.driver. spark.yarn. \
    spark.app. spark.shuffle. spark.dynamicallocation. spark.memory. spark.default. spark.speculation spark.network. \
    spark.sql.adaptive. spark.sql.shuffle. spark.sql.files. spark.sql.autobroadcast spark.sql.broadcast spark.sql.crossjoin. \
    spark.sql.hive. spark.sql.parquet.compression hive.exec. hive.execution. hive.auto. hive.merge. hive.optimize. \
    hive.vectorized. hive.map. hive.mapjoin. hive.mapred. hive.groupby. hive.skewjoin. hive.smbjoin. hive.join. hive.cbo. \
    hive.stats. hive.compute. hive.tez. hive.spark. hive.llap. hive.input. hive.fetch. hive.cli. hive.resultset. hive.strict. \
    hive.enforce. hive.limit. hive.ignore. hive.hadoop. hive.msck. hive.new.job. hive.support.concurrency hive.txn. \
    hive.query.name hive.default.fileformat hive.intermediate. odps.stage. odps.instance. odps.task. odps.optimizer. \
    odps.merge. odps.service. odps.mcqa. odps.sql.mapper. odps.sql.reducer. odps.sql.joiner. odps.sql.mapjoin. \
    odps.sql.skew odps.sql.groupby.skew odps.sql.reshuffle. odps.sql.udf.jvm. odps.sql.udf.timeout odps.sql.executionengine. \
    odps.sql.type.system.odps2 odps.sql.decimal.odps2 odps.sql.validate. odps.sql.allow.cartesian odps.sql.submit. \
    odps.sql.groupby.position.alias odps.sql.orderby.position.alias";

const ENGINES: &[&str] = &["hive.", "odps.", "spark.", "karez."];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Dialect {
    #[default]
    Hive,
    MaxCompute,
}

impl Dialect {
    pub fn name(self) -> &'static str {
        if self == Self::Hive { "hive" } else { "maxcompute" }
    }
}

impl FromStr for Dialect {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.to_lowercase().as_str() {
            "hive" => Ok(Self::Hive),
            "maxcompute" | "odps" => Ok(Self::MaxCompute),
            _ => Err(Error::invalid(format!("there is no dialect {text:?}")).with_fix("use hive or maxcompute")),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Settings {
    /// The dialect in which the session parses its next script.
    pub dialect: Dialect,
    pub database: String,
    pub zone: TimeZone,
    /// What `current_timestamp` gives. The default is the start of each statement.
    pub now: Option<Timestamp>,
    /// Bytes for sorts, joins and aggregates, beyond which they spill to disk.
    pub memory_limit: usize,
    /// Starts with joins that can spill, instead of falling back to them.
    pub merge_joins: bool,
    /// An `INSERT` stops at a value that its column can't hold, where Hive writes NULL.
    pub strict_insert: bool,
    /// MaxCompute only: bad input to a cast or a date function is an error instead of NULL.
    pub strict_functions: bool,
    /// MaxCompute only: be as lenient as Hive.
    pub hive_compatible: bool,
    /// Whether a partitioned table can be read without a condition on a partition column. Hive's default is yes.
    pub full_scans: Option<bool>,
    pub fail_on_empty_insert: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            dialect: Dialect::Hive,
            database: TableName::DEFAULT_DATABASE.into(),
            zone: TimeZone::system(),
            now: None,
            memory_limit: DEFAULT_MEMORY,
            merge_joins: false,
            strict_insert: true,
            strict_functions: true,
            hive_compatible: false,
            full_scans: None,
            fail_on_empty_insert: false,
        }
    }
}

/// Reads `512MB` or `4g`, in powers of 1,024.
pub fn parse_memory_limit(text: &str) -> Result<usize, Error> {
    let lower = text.trim().to_lowercase();
    let number = lower.trim_end_matches(char::is_alphabetic);
    let shift = match lower[number.len()..].trim_end_matches(['i', 'b']) {
        "m" => Some(20),
        "g" => Some(30),
        _ => None,
    };
    let bytes = shift.and_then(|shift| number.trim().parse::<usize>().ok()?.checked_mul(1 << shift));
    bytes.filter(|bytes| *bytes >= MIN_MEMORY).ok_or_else(|| {
        Error::invalid(format!("{text:?} is no memory limit")).with_fix("give at least 32MB, such as 512MB or 4GB")
    })
}

/// One `SET`, checked while parsing.
#[derive(Clone, Debug)]
pub(crate) enum Change {
    Variable(String, String),
    Dialect(Dialect),
    Zone(TimeZone),
    MemoryLimit(usize),
    Switch(fn(&mut Settings, bool), bool),
    /// Regular expressions in backticks need no switch here.
    Nothing,
    Tuning(String),
}

impl Change {
    pub fn parse(key: &str, value: &str) -> Result<Self> {
        if let Some(name) = key.strip_prefix("hivevar:") {
            return Ok(Self::Variable(name.into(), value.into()));
        }
        let name = key.strip_prefix("hiveconf:").unwrap_or(key);
        let (key, plain) = (name.to_lowercase(), value.trim_matches(['\'', '"']));
        let switch = |set| match plain.to_lowercase().parse() {
            Ok(on) => Ok(Self::Switch(set, on)),
            Err(_) => Err(invalid(format!("{key} is true or false, not {value:?}"))),
        };
        match key.as_str() {
            "karez.dialect" => Ok(Self::Dialect(plain.parse()?)),
            "karez.memory.limit" => Ok(Self::MemoryLimit(parse_memory_limit(plain)?)),
            "karez.timezone" | "hive.local.time.zone" | "odps.sql.timezone" | "spark.sql.session.timezone" => {
                Ok(Self::Zone(find_zone(plain)?))
            }
            "karez.join.merge" => switch(|settings, on| settings.merge_joins = on),
            "karez.insert.strict" => switch(|settings, on| settings.strict_insert = on),
            "odps.sql.udf.strict.mode" | "odps.function.strictmode" => {
                switch(|settings, on| settings.strict_functions = on)
            }
            "odps.sql.hive.compatible" => switch(|settings, on| settings.hive_compatible = on),
            "odps.sql.allow.fullscan" => switch(|settings, on| settings.full_scans = Some(on)),
            "hive.error.on.empty.partition" => switch(|settings, on| settings.fail_on_empty_insert = on),
            "hive.support.quoted.identifiers" | "spark.sql.parser.quotedregexcolumnnames" => Ok(Self::Nothing),
            _ => match FIXED.iter().find(|(fixed, _)| *fixed == key) {
                Some((_, only)) if only.eq_ignore_ascii_case(plain) => Ok(Self::Nothing),
                Some((_, only)) => {
                    Err(unsupported(format!("{key}={value}")).with_fix(format!("karez works as with {only}")))
                }
                None if TUNING.split(' ').any(|family| key.starts_with(family)) => Ok(Self::Tuning(key)),
                None if ENGINES.iter().any(|engine| key.starts_with(engine)) => {
                    let known = Settings::default().list();
                    let fix = match closest_name(&key, known.iter().map(|(key, _)| *key)) {
                        Some(close) => format!("did you mean {close}?"),
                        None => "remove the line if the answers don't depend on it".into(),
                    };
                    Err(unsupported(format!("the setting {key}")).with_fix(fix))
                }
                None => Ok(Self::Variable(name.into(), value.into())),
            },
        }
    }
}

impl Settings {
    pub(crate) fn list(&self) -> Vec<(&'static str, String)> {
        vec![
            ("hive.error.on.empty.partition", self.fail_on_empty_insert.to_string()),
            ("karez.dialect", self.dialect.name().into()),
            ("karez.insert.strict", self.strict_insert.to_string()),
            ("karez.join.merge", self.merge_joins.to_string()),
            ("karez.memory.limit", format!("{}MB", self.memory_limit >> 20)),
            ("karez.timezone", self.zone_name()),
            ("odps.sql.allow.fullscan", self.allows_full_scans().to_string()),
            ("odps.sql.hive.compatible", self.hive_compatible.to_string()),
            ("odps.sql.udf.strict.mode", self.strict_functions.to_string()),
        ]
    }

    pub(crate) fn zone_name(&self) -> String {
        self.zone.iana_name().map_or_else(|| self.zone.to_offset(Timestamp::now()).to_string(), str::to_owned)
    }

    pub(crate) fn allows_full_scans(&self) -> bool {
        self.full_scans.unwrap_or(self.dialect == Dialect::Hive)
    }

    /// Whether MaxCompute's own rules hold where they differ from Hive's.
    pub(crate) fn is_maxcompute(&self) -> bool {
        self.dialect == Dialect::MaxCompute && !self.hive_compatible
    }

    pub(crate) fn is_strict(&self) -> bool {
        self.is_maxcompute() && self.strict_functions
    }
}
