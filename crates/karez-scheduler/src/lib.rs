//! Date parameters, calendars, task graphs and run history. The clock and the task runner are passed in.

mod locate;
mod parameters;
pub mod time;

pub use locate::{PROJECT_FILE, find_project, project_warehouse, project_zone};
pub use parameters::Parameters;
