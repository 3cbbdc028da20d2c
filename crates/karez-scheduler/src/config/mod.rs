//! The shape of `karez.yaml`. The comments on its fields are the help that editors show.

mod actions;
mod lines;
mod values;

use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;

use karez_core::Check;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::actions::*;
pub use self::lines::{Outline, parse};
pub use self::values::{List, Ordered, Percent, Period, Short, Text};

/// The JSON Schema of the project file.
pub fn editor_schema() -> serde_json::Value {
    schemars::generate::SchemaSettings::draft07().into_generator().into_root_schema_for::<ProjectFile>().to_value()
}

/// A karez project: sources, and the workflows that run on them.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[schemars(title = "karez.yaml")]
pub struct ProjectFile {
    /// The version of this file's format: 1.
    pub version: Option<u32>,
    /// The warehouse folder, relative to this file.
    pub warehouse: Option<PathBuf>,
    /// The zone of schedules and dates, such as Asia/Shanghai. The default is the system's.
    pub timezone: Option<String>,
    pub sql_dialect: Option<SqlDialect>,
    /// How many tasks run at once. The default is the number of cores, and at least 4.
    pub max_running: Option<NonZeroUsize>,
    /// When expired partitions and unused files are removed: a cron schedule, or off. The default is "0 14 * * *".
    pub upkeep: Option<String>,
    /// How long instances and their logs are kept. The default is 400d.
    pub keep_history: Option<Period>,
    /// More environment variables whose values are hidden in logs.
    pub secrets: List<String>,
    /// Values for ${NAME} in every workflow.
    pub params: Ordered<Text>,
    pub sources: Ordered<SourceSpec>,
    pub alerts: AlertSpec,
    pub defaults: Defaults,
    pub workflows: Ordered<WorkflowSpec>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SqlDialect {
    Hive,
    Maxcompute,
}

/// A database.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct SourceSpec {
    /// The URL, without a password.
    pub url: Option<String>,
    /// The environment variable that holds the URL.
    pub url_env: Option<String>,
    /// The environment variable that holds the password.
    pub password_env: Option<String>,
    /// The file that holds the password.
    pub password_file: Option<PathBuf>,
    /// The most connections that all tasks together may open.
    pub max_connections: Option<NonZeroUsize>,
    /// The most rows that one task reads in a second.
    pub max_rows_per_second: Option<NonZeroU64>,
    /// Syncs wait while this replica is further behind, or has not reached their scheduled time.
    pub max_replica_lag: Option<Period>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct AlertSpec {
    /// The environment variable that holds the webhook's URL.
    pub webhook_env: Option<String>,
    /// The default follows the URL's host, and is plain for any other host.
    pub format: Option<AlertFormat>,
    /// The environment variable that holds a DingTalk or Feishu robot's signing secret.
    pub secret_env: Option<String>,
    /// The environment variable that holds a URL, which the scheduler fetches while it is well.
    pub heartbeat_env: Option<String>,
    /// The default is 1m.
    pub heartbeat_every: Option<Period>,
    /// The address at which people reach the web pages, for links in alerts.
    pub link: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum AlertFormat {
    Plain,
    Dingtalk,
    Feishu,
    Wecom,
    Slack,
}

/// Settings for tasks that don't have their own.
#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Defaults {
    /// Further attempts after a failure that may pass. The default is 0.
    pub retries: Option<u16>,
    /// The wait before the first retry. It doubles each time, up to 30m. The default is 1m.
    pub retry_delay: Option<Period>,
    /// Stops an attempt that runs longer.
    pub timeout: Option<Period>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct WorkflowSpec {
    pub description: Option<String>,
    /// A cron schedule, such as "30 0 * * *". Without one, the workflow runs only on request.
    pub schedule: Option<String>,
    /// Overrides the project's zone.
    pub timezone: Option<String>,
    /// Which of the runs missed during downtime are made up. The default is all.
    pub catchup: Catchup,
    /// Runs older than this are not made up. The default is 7d.
    pub catchup_window: Option<Period>,
    /// Lets a run start while an earlier one is still going.
    pub overlap: bool,
    /// Values for ${NAME}, such as week_ago: "${yyyymmdd-6}".
    pub params: Ordered<Text>,
    pub defaults: Defaults,
    pub tasks: Ordered<TaskSpec>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Catchup {
    #[default]
    All,
    Latest,
    None,
}

/// One of sync, sql, export, upload, verify and shell, with its settings.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct TaskSpec {
    pub description: Option<String>,
    pub sync: Option<SyncSpec>,
    /// A file whose name ends in .sql, or the statements themselves.
    pub sql: Option<String>,
    pub export: Option<ExportSpec>,
    pub upload: Option<UploadSpec>,
    pub verify: Option<VerifySpec>,
    /// A command for sh, run in the project's folder.
    pub shell: Option<String>,
    /// Tasks to wait for, besides those that write the tables which this one reads.
    pub after: List<Short<AfterSpec>>,
    /// Waits for this task's own previous instance.
    pub after_previous: bool,
    /// Tables that this task reads without waiting for their writers.
    pub ignore_inputs: List<String>,
    /// Conditions that new rows must meet before they are published.
    pub checks: Vec<CheckSpec>,
    pub params: Ordered<Text>,
    /// Further attempts after a failure that may pass.
    pub retries: Option<u16>,
    pub retry_delay: Option<Period>,
    pub timeout: Option<Period>,
    /// Alerts if the task is not done by a time of day ("07:00"), or this long after its scheduled time (2h).
    pub deadline: Option<String>,
    /// Whether an attempt that was cut off, and may have done its work, can be run again.
    pub repeatable: Option<bool>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AfterSpec {
    /// TASK, WORKFLOW.TASK, or either followed by one of a sync's tables.
    pub task: String,
    /// Waits for every run after the start of the business date, up to and including its end.
    pub covering: Option<Covering>,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Covering {
    Bizdate,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct CheckSpec {
    /// The fewest rows to accept.
    pub min_rows: Option<u64>,
    /// Columns whose values together may not repeat.
    pub unique: List<String>,
    /// The largest change in row count against the last partition.
    pub max_row_change: Option<Percent>,
}

impl CheckSpec {
    pub fn checks(&self) -> impl Iterator<Item = Check> {
        let unique = (!self.unique.is_empty()).then(|| Check::Unique(self.unique.0.clone()));
        let change = self.max_row_change.map(|Percent(share)| Check::MaxRowChange(share));
        [self.min_rows.map(Check::MinRows), unique, change].into_iter().flatten()
    }
}
