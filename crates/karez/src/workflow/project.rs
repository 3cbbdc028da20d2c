//! Finds and loads the project that a command works on.

use std::path::PathBuf;
use std::sync::Arc;

use clap::Args;
use karez_core::{Context as _, Error, Result, TableName};
use karez_scheduler::config::SqlDialect;
use karez_scheduler::{Engine, Lineage, Moment, PROJECT_FILE, Phase, Project, Role, find_project, project_warehouse};
use karez_sql::Dialect;
use karez_warehouse::Warehouse;

use super::processes::Processes;
use crate::context::Context;

#[derive(Args, Clone, Default)]
pub struct ProjectOptions {
    /// The folder of karez.yaml [default: the nearest]
    #[arg(long, env = "KAREZ_PROJECT", value_name = "FOLDER", help_heading = "Global options")]
    project: Option<PathBuf>,
}

impl ProjectOptions {
    pub fn find(&self) -> Result<Option<PathBuf>> {
        let file = match &self.project {
            Some(path) if path.ends_with(PROJECT_FILE) => Some(path.clone()),
            Some(folder) => Some(folder.join(PROJECT_FILE)),
            None => find_project(&std::env::current_dir().at(|| "the current folder")?),
        };
        let Some(file) = file else { return Ok(None) };
        std::fs::metadata(&file).at(|| file.display())?;
        Ok(std::path::absolute(file)?.parent().map(PathBuf::from))
    }

    pub fn folder(&self) -> Result<PathBuf> {
        self.find()?.ok_or_else(|| {
            Error::not_found(format!("there is no {PROJECT_FILE} in this folder or above it"))
                .with_fix("make one with karez init, or name its folder with --project")
        })
    }

    pub fn open(&self, context: &Context, role: Role) -> Result<(Engine, Processes)> {
        open(context, Project::load(&self.folder()?, read_sql)?, role)
    }

    /// The named warehouse, else that of the named project, else the usual one.
    pub fn warehouse(&self, context: &Context) -> Result<Warehouse> {
        match self.find()?.filter(|_| context.named_warehouse.is_none()) {
            Some(folder) => Warehouse::open(project_warehouse(&folder.join(PROJECT_FILE))?),
            None => context.warehouse(),
        }
    }

    /// For commands that only look.
    pub fn observe(&self, context: &Context) -> Result<(Engine, Processes)> {
        observe(context, Project::load(&self.folder()?, read_sql)?)
    }
}

pub fn warehouse_of(context: &Context, project: &Project) -> Result<PathBuf> {
    Ok(std::path::absolute(context.named_warehouse.as_ref().unwrap_or(&project.warehouse))?)
}

pub fn open(context: &Context, project: Project, role: Role) -> Result<(Engine, Processes)> {
    let engine = Engine::new(Arc::new(project), role)?;
    let processes =
        Processes::new(&engine.project, warehouse_of(context, &engine.project)?, engine.history.home.clone())?;
    Ok((engine, processes))
}

/// First records the ends of attempts that nobody watches, so that nothing shows as running that isn't.
pub fn observe(context: &Context, project: Project) -> Result<(Engine, Processes)> {
    let (mut engine, mut processes) = open(context, project, Role::Observer)?;
    if !engine.history.in_phase(Phase::Running)?.is_empty() {
        engine.tick(Moment::now(), &mut processes)?;
    }
    Ok((engine, processes))
}

pub fn dialect(named: Option<SqlDialect>) -> Dialect {
    if named == Some(SqlDialect::Maxcompute) { Dialect::MaxCompute } else { Dialect::Hive }
}

/// For a `${name}` that is neither a parameter nor set by the script.
pub fn no_such_variable(name: &str) -> Result<String> {
    Err(Error::invalid(format!("no parameter has the name ${{{name}}}"))
        .with_fix("correct it, define it under params:, or set it in the script with SET hivevar:NAME=VALUE"))
}

pub fn read_sql(text: &str, named: Option<SqlDialect>) -> Result<Lineage> {
    let script = karez_sql::parse_with(text, dialect(named), &no_such_variable)?;
    if script.statements().is_empty() {
        return Err(Error::invalid("the script has no statement"));
    }
    let database = TableName::DEFAULT_DATABASE;
    let (reads, writes) = (Vec::from_iter(script.reads(database)), Vec::from_iter(script.writes(database)));
    let effects = script.effects(database);
    Ok(Lineage { reads, writes, adds_rows: effects.adds_rows, replaces_a_table: effects.replaces_a_table })
}
