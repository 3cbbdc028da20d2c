//! Date parameters, calendars, task graphs and run history. The clock and the task runner are passed in.

pub mod alerts;
mod calendar;
pub mod config;
mod engine;
mod history;
mod home;
mod incidents;
mod instance;
mod job;
mod locate;
mod moment;
mod operate;
mod parameters;
mod project;
pub mod report;
mod selector;
pub mod time;
mod upstream;

pub use calendar::Calendar;
pub use engine::{Engine, Role, ServerNote, Tick};
pub use history::{History, Phase, Transaction};
pub use home::{Home, Presence, is_locked};
pub use incidents::Incident;
pub use instance::*;
pub use job::{Job, Outcome, Runner, Summary};
pub use locate::{PROJECT_FILE, find_project, project_warehouse, project_zone};
pub use moment::Moment;
pub use operate::{Caller, Plan, Planned, Request, Verb, find_instances, no_instance, operate};
pub use parameters::Parameters;
pub use project::{Deadline, Edge, Lineage, Problems, Project, SqlReader, Stamps, Task, Workflow};
pub use selector::Selector;
pub use upstream::{Neighbours, runs_for};
