//! `karez key` and `karez project`: what a client needs before its first call.

use karez_core::{Result, TableName};
use karez_server::sessions::{ZONE_PROPERTY, project_zone};
use karez_server::{Key, Keys, Rights};
use karez_tunnel::wire::parse_zone;
use serde_json::json;

use crate::console::columns;
use crate::context::Context;

#[derive(clap::Subcommand)]
pub enum KeyCommand {
    /// Make a key, and show its secret this once
    Create {
        /// Limit the key to this project; can be repeated [default: all]
        #[arg(long, value_name = "NAME")]
        project: Vec<String>,
        /// The key can download and query, but change nothing
        #[arg(long)]
        read_only: bool,
        /// Who or what the key is for
        #[arg(long, default_value = "", hide_default_value = true)]
        note: String,
    },
    /// List the keys, without their secrets
    List,
    /// Refuse this key from now on, also in a running server
    Revoke { id: String },
}

impl KeyCommand {
    pub fn run(self, context: &Context) -> Result<()> {
        let (keys, console) = (Keys::new(&context.warehouse()?, None), context.console);
        match self {
            Self::Create { project, read_only, note } => {
                let (Key { id, .. }, secret) = keys.create(Rights { projects: project, read_only }, note)?;
                let secret = secret.expose();
                console.result(&json!({"id": id, "key": secret}), || {
                    format!("KAREZ_ACCESS_ID={id}\nKAREZ_ACCESS_KEY={secret}")
                });
            }
            Self::List => {
                let keys = keys.list()?;
                let row = |Key { id, rights, note, created }: &Key| {
                    let projects = if rights.projects.is_empty() { "all".into() } else { rights.projects.join(",") };
                    let access = if rights.read_only { "read-only" } else { "read-write" };
                    [id.clone(), projects, access.into(), created.strftime("%F").to_string(), note.clone()]
                };
                console
                    .result(&keys, || columns(["Id", "Projects", "Access", "Created", "Note"], keys.iter().map(row)));
            }
            Self::Revoke { id } => {
                keys.revoke(&id)?;
                console.result(&json!({"revoked": id}), || format!("Revoked {id}"));
            }
        }
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct ProjectArguments {
    name: String,
    /// The zone whose wall clock DATETIME columns hold; stored values stay as they are [default: this machine's]
    #[arg(long, value_name = "ZONE")]
    timezone: Option<String>,
}

impl ProjectArguments {
    pub fn run(self, context: &Context) -> Result<()> {
        let (warehouse, name) = (context.warehouse()?, TableName::part(&self.name)?);
        let mut properties = warehouse.database(&name)?.unwrap_or_default();
        if let Some(zone) = self.timezone {
            parse_zone(&zone)?;
            properties.insert(ZONE_PROPERTY.into(), zone);
        }
        warehouse.put_database(&name, &properties)?;
        let (zone, root) = (project_zone(&warehouse, &name)?, warehouse.root().display());
        context.console.result(&json!({"project": name, "timezone": zone}), || {
            format!("Project {name} in {root} has the time zone {zone}")
        });
        Ok(())
    }
}
