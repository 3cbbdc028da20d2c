//! `karez verify`.

use std::process::ExitCode;

use clap::Args;
use karez_core::Result;
use karez_transfer::{Verdict, counted};

use super::command::print_all;
use super::options::CopyOptions;
use super::show_progress;
use crate::context::Context;
use crate::workflow::DateOptions;

#[derive(Args)]
pub struct Verify {
    /// Mend what differs in one commit; rows that the source no longer has are deleted
    #[arg(long)]
    repair: bool,
    #[command(flatten)]
    copy: CopyOptions,
    #[command(flatten)]
    dates: DateOptions,
}

impl Verify {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        let dates = self.dates.bind(context)?;
        let run = self.copy.connect(context)?;
        let transfers = self.copy.transfers(&run, &dates, false)?;
        let verify_all = || transfers.iter().map(|transfer| run.verify(transfer, self.repair)).collect::<Vec<_>>();
        let verdicts = show_progress(context.console, &run.progress(), verify_all);
        let is_right = |verdict: &Verdict| verdict.equal || verdict.repaired.is_some();
        let all_are_right = verdicts.iter().flatten().all(is_right);
        let status = print_all(context, self.copy.names_many(), verdicts, Verdict::to_string, |verdicts| {
            format!(
                "{} of {} equal",
                verdicts.iter().filter(|verdict| verdict.equal).count(),
                counted(verdicts.len() as u64, "table")
            )
        })?;
        Ok(if all_are_right { status } else { ExitCode::FAILURE })
    }
}
