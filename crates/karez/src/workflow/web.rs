//! What the web pages need from the rest of the binary, and `karez user`.

use std::io::IsTerminal;
use std::process::ExitCode;
use std::sync::{Mutex, PoisonError};

use arrow::array::RecordBatch;
use clap::{Args, Subcommand};
use karez_core::{Cancel, Context as _, Error, Relation, Result, SOURCE_TYPE_KEY, Selection, Source, type_name};
use karez_scheduler::config::Action;
use karez_scheduler::{Job, Project};
use karez_server::web::{Logins, Role, Sources};
use karez_transfer::Run;
use karez_warehouse::Warehouse;
use serde_json::{Value, json};

use super::ProjectOptions;
use super::attempt::{source, transfer};
use super::discover::propose;
use crate::console::columns;
use crate::context::Context;

/// Reaches a project's sources on one connection at a time.
pub struct ProjectSources(pub Warehouse);

impl ProjectSources {
    fn connect(&self, project: &Project, name: &str, cancel: Cancel) -> Result<Run> {
        Run::new(
            Source { parallel: Some(1), ..source(project.source(name)?, &project.folder)? },
            self.0.clone(),
            cancel,
        )
    }
}

impl Sources for ProjectSources {
    fn tables(&self, project: &Project, source: &str) -> Result<Vec<String>> {
        self.connect(project, source, Cancel::default())?.tables(&["*".to_owned()], &[])
    }

    fn describe(&self, project: &Project, source: &str, table: &str) -> Result<Value> {
        let run = self.connect(project, source, Cancel::default())?;
        let schema = run.describe(&Selection::new(Relation::Table(table.to_owned())))?;
        let columns = schema.columns.fields().iter().map(|field| {
            let declared = field.metadata().get(SOURCE_TYPE_KEY).and_then(|declared| declared.split_once(':'));
            json!({ "name": field.name(), "source_type": declared.map_or("", |(_, name)| name), "type": type_name(field.data_type()) })
        });
        let mut described = json!(run.with_connection(|connection| propose(connection, table))?);
        described["columns"] = columns.collect();
        Ok(described)
    }

    fn try_sync(&self, project: &Project, job: &Job, rows: usize) -> Result<(Value, Vec<RecordBatch>)> {
        let Action::Sync(sync) = &job.action else { return Err(Error::internal("not a sync")) };
        let (transfer, enough) = (transfer(sync)?, Cancel::default());
        let run = self.connect(project, sync.from.as_deref().unwrap_or_default(), enough.clone())?;
        let (plan, batches) = (run.plan(&transfer)?, Mutex::new(Vec::new()));
        let read = run.scan(&transfer.selection, &|batch| {
            let mut batches = batches.lock().unwrap_or_else(PoisonError::into_inner);
            batches.push(batch);
            if batches.iter().map(RecordBatch::num_rows).sum::<usize>() >= rows {
                enough.cancel();
            }
            enough.check()
        });
        if !enough.is_cancelled() {
            read?;
        }
        Ok((json!(plan), batches.into_inner().unwrap_or_else(PoisonError::into_inner)))
    }
}

#[derive(Args)]
pub struct User {
    #[command(subcommand)]
    action: UserAction,
    #[command(flatten)]
    project: ProjectOptions,
}

#[derive(Subcommand)]
enum UserAction {
    /// Add a user; the password comes from a prompt, or from the first line of standard input
    Add {
        name: String,
        /// viewer, who can look and query, or operator, who can also act
        #[arg(long, default_value = "viewer")]
        role: Role,
    },
    /// List the users
    List,
    /// Set a new password, and end the user's sessions and tokens
    Password { name: String },
    /// Print a new token for the API and /metrics, which acts as the user and doesn't expire
    Token { name: String },
    /// Remove a user, with their sessions and tokens
    Remove { name: String },
}

fn ask_password() -> Result<String> {
    if !std::io::stdin().is_terminal() {
        return Ok(std::io::stdin().lines().next().transpose()?.unwrap_or_default());
    }
    let ask = |prompt| rpassword::prompt_password(prompt).at(|| "can't ask for the password");
    let password = ask("Password: ")?;
    if password == ask("The same again: ")? { Ok(password) } else { Err(Error::invalid("the two passwords differ")) }
}

impl User {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        let warehouse = self.project.warehouse(context)?;
        let (logins, console) = (Logins::open(&warehouse)?, context.console);
        let done = |name: &str, what: &str| {
            console.result(&json!({ "name": name }), || format!("{what} {name} in {}", warehouse.root().display()))
        };
        match self.action {
            UserAction::Add { name, role } => logins.add(&name, role, &ask_password()?).map(|()| done(&name, "Added")),
            UserAction::Password { name } => {
                logins.set_password(&name, &ask_password()?).map(|()| done(&name, "Changed the password of"))
            }
            UserAction::Remove { name } => logins.remove(&name).map(|()| done(&name, "Removed")),
            UserAction::Token { name } => {
                logins.issue(&name, None).map(|token| console.result(&json!({ "token": token }), || &token))
            }
            UserAction::List => logins.users().map(|users| {
                let rows = users.iter().map(|user| [user.name.clone(), format!("{:?}", user.role).to_lowercase()]);
                console.result(&users, || columns(["USER", "ROLE"], rows));
            }),
        }?;
        Ok(ExitCode::SUCCESS)
    }
}
