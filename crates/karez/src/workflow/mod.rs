//! Date parameters, workflows and their operation.

mod attempt;
mod check;
mod courier;
mod dates;
mod discover;
mod drive;
mod inspect;
mod processes;
mod project;
mod requests;
mod scheduler;
mod status;
mod web;

use std::process::ExitCode;

use karez_core::Result;
use karez_scheduler::Verb;

pub use self::dates::DateOptions;
pub use self::project::{ProjectOptions, read_sql};
pub use self::scheduler::Scheduler;
pub use self::web::ProjectSources;
use crate::context::Context;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the value of a date expression
    Param(dates::Param),
    /// Find the faults of karez.yaml and its SQL, with file and line
    Check(check::Check),
    /// Show a task's final SQL and settings for a date
    Render(check::Render),
    /// Propose a key, cursor and mode for each table of a source
    Discover(discover::Discover),
    /// Run workflows or tasks for one business date, and wait for the end
    Run(requests::Run),
    /// Run workflows or tasks for a range of business dates
    Backfill(requests::Backfill),
    /// Run instances again, by default the latest
    Rerun(requests::Run),
    /// Stop running and waiting instances
    Kill(requests::Kill),
    /// Show what runs, what failed and what is late; fails if anything has or is
    Status(status::Status),
    /// Say why a task has not succeeded
    Why(inspect::Why),
    /// Print an instance's log
    Logs(inspect::Logs),
    /// Keep workflows or tasks from starting
    Freeze(requests::Freeze),
    /// End a freeze
    Unfreeze(requests::Unfreeze),
    /// Count instances as succeeded, so that what waits for them goes on
    MarkSuccess(requests::MarkSuccess),
    /// Manage the logins of the web pages and the API
    User(web::User),
    /// One attempt of a task; the scheduler starts it
    #[command(hide = true)]
    Attempt(attempt::Attempt),
}

impl Command {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        match self {
            Self::Param(command) => command.run(context),
            Self::Check(command) => command.run(context),
            Self::Render(command) => command.run(context),
            Self::Discover(command) => command.run(context),
            Self::Run(command) => command.run(context, Verb::Run),
            Self::Backfill(command) => command.run(context),
            Self::Rerun(command) => command.run(context, Verb::Rerun),
            Self::Kill(command) => command.run(context),
            Self::Status(command) => command.run(context),
            Self::Why(command) => command.run(context),
            Self::Logs(command) => command.run(context),
            Self::Freeze(command) => command.run(context),
            Self::Unfreeze(command) => command.run(context),
            Self::MarkSuccess(command) => command.run(context),
            Self::User(command) => command.run(context),
            Self::Attempt(command) => command.run(context),
        }
    }
}
