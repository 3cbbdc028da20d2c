//! What the history holds. An instance is one task, or one of its tables, at one scheduled time.

use std::collections::BTreeMap;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use karez_core::Error;
use serde::{Deserialize, Serialize};

use crate::{Job, Moment, Project, Selector, Task};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    // From the most to the least in need of attention: a group is shown as its first.
    Failed,
    Killed,
    Running,
    Retrying,
    #[default]
    Waiting,
    /// Fell due during downtime, and was not made up.
    Missed,
    Succeeded,
    /// Left out on purpose. What waits for it goes on.
    Skipped,
}

impl State {
    pub const ALL: [Self; 8] = [
        Self::Failed,
        Self::Killed,
        Self::Running,
        Self::Retrying,
        Self::Waiting,
        Self::Missed,
        Self::Succeeded,
        Self::Skipped,
    ];

    pub fn name(self) -> &'static str {
        ["failed", "killed", "running", "retrying", "waiting", "missed", "succeeded", "skipped"][self as usize]
    }

    pub fn is_pending(self) -> bool {
        matches!(self, Self::Waiting | Self::Retrying)
    }

    pub fn is_trouble(self) -> bool {
        matches!(self, Self::Failed | Self::Killed | Self::Missed)
    }
}

/// Names another instance.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Link {
    pub id: i64,
    pub name: String,
    pub bizdate: Date,
    pub scheduled: Moment,
}

/// Why an instance is not running.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "for", rename_all = "snake_case")]
pub enum Wait {
    /// An upstream run that is not due yet.
    Time {
        task: String,
        at: Moment,
    },
    Upstream(Link),
    /// The root cause: an instance that won't succeed unless someone acts.
    Blocked(Link),
    Frozen {
        reason: String,
    },
    EarlierRun {
        scheduled: Moment,
    },
    Slot,
    Connections {
        source: String,
    },
    Writer {
        table: String,
        by: Link,
    },
    Replica {
        source: String,
        reason: String,
    },
    Retry {
        at: Moment,
    },
    /// Its backfill is at other dates.
    Turn,
    Paused,
}

impl Wait {
    /// Whether only a person can end it.
    pub fn is_stuck(&self) -> bool {
        matches!(self, Self::Blocked(_) | Self::Frozen { .. } | Self::Paused)
    }

    pub fn describe(&self, zone: &TimeZone) -> String {
        match self {
            Self::Time { task, at } => format!("waits for {task}, which is due at {}", at.show(zone)),
            Self::Upstream(other) => format!("waits for {} of {}", other.name, other.bizdate),
            Self::Blocked(root) => format!("blocked by {} of {}", root.name, root.bizdate),
            Self::Frozen { reason } => format!("frozen: {reason}"),
            Self::EarlierRun { scheduled } => {
                format!("waits for the workflow's run of {} to end", scheduled.show(zone))
            }
            Self::Slot => "waits for a free slot (max_running)".to_owned(),
            Self::Connections { source } => format!("waits for a free connection to {source} (max_connections)"),
            Self::Writer { table, by } => format!("waits for {}, which is writing {table}", by.name),
            Self::Replica { source, reason } => format!("waits for the replica {source}: {reason}"),
            Self::Retry { at } => format!("will be tried again at {}", at.show(zone)),
            Self::Turn => "waits for its backfill to reach this date".to_owned(),
            Self::Paused => "its backfill is paused".to_owned(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    Kill {
        by: String,
    },
    Timeout,
    /// An upstream task is being run again, so this attempt's work is out of date.
    Restart,
}

/// The attempt that is under way.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Running {
    pub attempt: i64,
    /// The process that watches it.
    pub supervisor: String,
    pub connections: usize,
    pub stop: Option<(Stop, Moment)>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Instance {
    pub id: i64,
    pub task: String,
    /// The source table, for a sync.
    #[serde(skip_serializing_if = "is_default")]
    pub part: String,
    pub scheduled: Moment,
    pub bizdate: Date,
    pub state: State,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait: Option<Wait>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub running: Option<Running>,
    /// The run, rerun or backfill that it belongs to, unless the schedule made it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch: Option<i64>,
    /// Labels its commits. Retries share it; a rerun has a new one.
    pub token: String,
    /// Attempts under this token, and how many of them failed.
    pub tries: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub failures: u32,
    /// When all that it depends on was done. From then until `started` it queued.
    pub ready: Option<Moment>,
    pub started: Option<Moment>,
    pub finished: Option<Moment>,
    pub rows: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Error>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Moment>,
    #[serde(skip_serializing_if = "is_default")]
    pub late: bool,
    /// The open alert that it is part of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub incident: Option<String>,
    /// A person said that it succeeded.
    #[serde(skip_serializing_if = "is_default")]
    pub marked: bool,
    /// An upstream task has been run again since.
    #[serde(skip_serializing_if = "is_default")]
    pub stale: bool,
    /// The later run that did this one's work too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub covered_by: Option<Moment>,
    /// It found a pattern's tables, whose own instances now stand for it.
    #[serde(skip_serializing_if = "is_default")]
    pub listed: bool,
    /// What it was before its batch took it, for as long as the batch hasn't started it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before: Option<Box<Instance>>,
}

impl Instance {
    pub(crate) fn new(project: &Project, task: &Task, part: String, scheduled: Moment) -> Self {
        let bizdate = project.calendar_of(task).bizdate(scheduled);
        Self { task: task.name.clone(), part, scheduled, bizdate, ..Self::default() }.afresh(None)
    }

    /// The same instance, waiting to run from the start.
    pub(crate) fn afresh(&self, batch: Option<i64>) -> Self {
        Self {
            id: self.id,
            task: self.task.clone(),
            part: self.part.clone(),
            scheduled: self.scheduled,
            bizdate: self.bizdate,
            batch,
            token: uuid::Uuid::new_v4().simple().to_string(),
            deadline: self.deadline.filter(|_| !self.is_satisfied()),
            late: self.late && !self.is_satisfied(),
            incident: self.incident.clone(),
            ..Self::default()
        }
    }

    /// As [`Self::afresh`], but under the same token, so that what earlier attempts committed is not done twice.
    pub(crate) fn resumed(&self, batch: i64) -> Self {
        Self { token: self.token.clone(), tries: self.tries.min(1), ..self.afresh(Some(batch)) }
    }

    pub(crate) fn end(&mut self, state: State, now: Moment, message: impl ToString) {
        (self.state, self.finished, self.message) = (state, Some(now), message.to_string());
        (self.wait, self.running, self.before) = (None, None, None);
    }

    pub fn name(&self) -> String {
        if self.part.is_empty() { self.task.clone() } else { format!("{}.{}", self.task, self.part) }
    }

    pub fn workflow(&self) -> &str {
        self.task.split('.').next().unwrap_or_default()
    }

    pub fn link(&self) -> Link {
        Link { id: self.id, name: self.name(), bizdate: self.bizdate, scheduled: self.scheduled }
    }

    /// Whether what waits for it may go on.
    pub fn is_satisfied(&self) -> bool {
        matches!(self.state, State::Succeeded | State::Skipped) || self.covered_by.is_some()
    }

    /// The instance that a person must attend to before this one can succeed.
    pub fn root_cause(&self) -> Option<Link> {
        match &self.wait {
            Some(Wait::Blocked(root)) => Some(root.clone()),
            Some(wait) if wait.is_stuck() => Some(self.link()),
            _ => (self.state.is_trouble() && !self.is_satisfied()).then(|| self.link()),
        }
    }

    /// One line on where it stands.
    pub fn describe(&self, zone: &TimeZone) -> String {
        match (&self.wait, self.covered_by, self.state) {
            (Some(wait), _, State::Retrying) => format!("{}; {}", self.message, wait.describe(zone)),
            (Some(wait), ..) => wait.describe(zone),
            (_, Some(run), _) => format!("{}; the run of {} made up for it", self.message, run.show(zone)),
            (_, _, State::Waiting) => "waits for a scheduler to pick it up".to_owned(),
            (_, _, State::Running) => format!("since {}", self.started.unwrap_or_default().show(zone)),
            _ => self.message.clone(),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Attempt {
    pub id: i64,
    pub instance: i64,
    /// `schedule`, `run`, `rerun` or `backfill`.
    pub trigger: String,
    pub started: Moment,
    pub finished: Option<Moment>,
    pub state: State,
    pub rows: Option<u64>,
    pub message: String,
    /// What it ran, unless that could not be rendered.
    pub job: Option<Job>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BatchKind {
    #[default]
    Run,
    Rerun,
    Backfill,
}

impl BatchKind {
    pub fn name(self) -> &'static str {
        ["run", "rerun", "backfill"][self as usize]
    }
}

/// The instances that one request started.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Batch {
    pub id: i64,
    pub kind: BatchKind,
    pub command: String,
    pub actor: String,
    pub created: Moment,
    /// The command that runs it. Without one, or once that is gone, the server does.
    pub driver: Option<String>,
    /// How many business dates are open at once.
    pub parallel: usize,
    pub descending: bool,
    pub ignore_upstream: bool,
    pub params: BTreeMap<String, String>,
    pub paused: bool,
    pub cancelled: bool,
    /// Some of its dates still wait for their turn.
    pub admitting: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Freeze {
    pub selector: Selector,
    /// Without one, every date.
    pub bizdate: Option<Date>,
    pub until: Option<Moment>,
    /// Skips the instances, so that what waits for them goes on.
    pub skip: bool,
    pub reason: String,
    pub actor: String,
}

impl Freeze {
    pub fn holds(&self, instance: &Instance) -> bool {
        self.selector.takes(instance) && self.bizdate.is_none_or(|date| date == instance.bizdate)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AuditEntry {
    pub at: Moment,
    pub actor: String,
    pub command: String,
    pub instances: usize,
}
