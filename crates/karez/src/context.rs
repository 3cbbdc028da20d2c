//! What every command is given.

use std::path::PathBuf;
use std::sync::OnceLock;

use clap::Args;
use karez_core::{Cancel, Result};
use karez_warehouse::Warehouse;
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::console::Console;

#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub struct GlobalOptions {
    /// The warehouse folder [default: that of the nearest karez.yaml, else your default one]
    #[arg(long, global = true, env = "KAREZ_WAREHOUSE", value_name = "PATH")]
    warehouse: Option<PathBuf>,
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
}

pub struct Context {
    pub console: Console,
    /// The warehouse that the command line or the environment names.
    pub named_warehouse: Option<PathBuf>,
    cancel: OnceLock<Cancel>,
}

/// Its commits carry the label that a workflow gives to the task's process.
pub fn open_warehouse(root: &std::path::Path) -> Result<Warehouse> {
    Ok(std::env::var("KAREZ_RUN_LABEL").into_iter().fold(Warehouse::open(root)?, Warehouse::with_label))
}

impl Context {
    pub fn new(options: GlobalOptions) -> Self {
        Self { console: Console { json: options.json }, named_warehouse: options.warehouse, cancel: OnceLock::new() }
    }

    /// The same options, for a front end that finds more of them among its own arguments.
    pub fn fresh(&self) -> Self {
        Self { console: self.console, named_warehouse: self.named_warehouse.clone(), cancel: OnceLock::new() }
    }

    pub fn warehouse(&self) -> Result<Warehouse> {
        open_warehouse(&self.named_warehouse.clone().map_or_else(crate::table::find_warehouse, Ok)?)
    }

    /// From the first call on, Ctrl-C and SIGTERM set this token instead of ending the process; a second signal ends it.
    pub fn cancel(&self) -> &Cancel {
        self.cancel.get_or_init(|| {
            let cancel = Cancel::default();
            for signal in [SIGINT, SIGTERM] {
                // Registering fails only for signals that can't be caught.
                let _ = signal_hook::flag::register_conditional_default(signal, cancel.flag());
                let _ = signal_hook::flag::register(signal, cancel.flag());
            }
            cancel
        })
    }
}
