use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Instance;

/// `WORKFLOW`, `WORKFLOW.TASK` or `WORKFLOW.TASK.TABLE`. Only the table may hold dots.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Selector(String);

impl From<String> for Selector {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl Selector {
    pub fn part(&self) -> Option<&str> {
        self.0.splitn(3, '.').nth(2)
    }

    /// The workflow's or the task's name.
    pub fn head(&self) -> &str {
        self.part().map_or(&self.0, |part| &self.0[..self.0.len() - part.len() - 1])
    }

    pub fn takes_task(&self, task: &str) -> bool {
        task.strip_prefix(self.head()).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    }

    pub fn takes(&self, instance: &Instance) -> bool {
        self.takes_task(&instance.task) && self.part().is_none_or(|part| part == instance.part)
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
