//! Date parameters, workflows and their operation.

mod dates;

use std::process::ExitCode;

use karez_core::Result;

#[allow(unused_imports)]
pub use self::dates::DateOptions;
use crate::context::Context;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the value of a date expression
    Param(dates::Param),
}

impl Command {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        match self {
            Self::Param(command) => command.run(context),
        }
    }
}
