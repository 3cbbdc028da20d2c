//! Turns the project file into a [`Project`], or into every problem that it has.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::tz::TimeZone;
use karez_core::{Context, Error, Result};
use sha2::{Digest, Sha256};

use super::task::sample_times;
use super::{Deadline, Lineage, Project, SqlReader, Stamps, Task, Workflow, graph, validate};
use crate::config::{self, Action, Catchup, CheckSpec, ExportKind, Outline, ProjectFile, TaskSpec, WorkflowSpec};
use crate::time::parse_zone;
use crate::{Calendar, PROJECT_FILE};

const DAY: Duration = Duration::from_secs(86_400);
const LARGEST_FILE: u64 = 16 << 20;
const UPKEEP: &str = "upkeep";

/// Why a project can't be used, each with its file and line.
#[derive(Debug)]
pub struct Problems {
    pub errors: Vec<Error>,
    pub files: Stamps,
}

impl From<Problems> for Error {
    fn from(Problems { mut errors, .. }: Problems) -> Self {
        match errors.len() {
            1 => errors.remove(0),
            _ => Self::invalid(errors.iter().map(Self::to_string).collect::<Vec<_>>().join("\n")),
        }
    }
}

pub(super) struct Loader<'a> {
    folder: &'a Path,
    text: &'a str,
    read_sql: SqlReader,
    outline: OnceCell<Outline>,
    files: Stamps,
    digest: Sha256,
    errors: Vec<Error>,
    warnings: Vec<Error>,
}

impl Project {
    pub fn load(folder: &Path, read_sql: SqlReader) -> Result<Self, Problems> {
        let mut files = Stamps::default();
        match read(folder.join(PROJECT_FILE), &mut files) {
            Ok(text) => Self::build(folder, &text, files, read_sql),
            Err(error) => Err(Problems { errors: vec![error], files }),
        }
    }

    /// The project that the folder would hold if its file had this text.
    pub fn from_text(folder: &Path, text: &str, read_sql: SqlReader) -> Result<Self, Problems> {
        Self::build(folder, text, Stamps::default(), read_sql)
    }

    fn build(folder: &Path, text: &str, files: Stamps, read_sql: SqlReader) -> Result<Self, Problems> {
        let file = config::parse(text).map_err(|error| Problems { errors: vec![error], files: files.clone() })?;
        let (outline, digest) = (OnceCell::new(), Sha256::new_with_prefix(text));
        Loader { folder, text, read_sql, outline, files, digest, errors: Vec::new(), warnings: Vec::new() }
            .project(file)
    }
}

fn read(path: PathBuf, files: &mut Stamps) -> Result<String> {
    files.add(path.clone());
    if std::fs::metadata(&path).at(|| path.display())?.len() > LARGEST_FILE {
        return Err(Error::invalid("the file is larger than 16 MiB").at(path.display()));
    }
    let text = String::from_utf8(std::fs::read(&path).at(|| path.display())?)
        .map_err(|_| Error::invalid("the file is not UTF-8").with_fix("save it as UTF-8").at(path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

impl Loader<'_> {
    fn place(&self, path: &[&str]) -> String {
        let outline = self.outline.get_or_init(|| config::parse(self.text).unwrap_or_default());
        format!("{PROJECT_FILE}:{}", outline.line_of(path))
    }

    /// Keeps a failure, with the line of `path`.
    pub(super) fn note<T>(&mut self, path: &[&str], result: Result<T>) -> Option<T> {
        result.map_err(|error| self.errors.push(error.at(self.place(path)))).ok()
    }

    /// As [`Self::note`], for a key below a task.
    pub(super) fn note_task<T>(&mut self, task: &str, below: &[&str], result: Result<T>) -> Option<T> {
        let (workflow, own) = task.split_once('.').unwrap_or_default();
        self.note(&[&["workflows", workflow, "tasks", own], below].concat(), result.at(|| task))
    }

    fn zone(&mut self, path: &[&str], name: Option<&str>) -> Option<TimeZone> {
        self.note(path, parse_zone(name?))
    }

    fn project(mut self, file: ProjectFile) -> Result<Project, Problems> {
        if file.version.is_some_and(|version| version != 1) {
            let error = Error::invalid("this karez reads only version 1 of the file").with_fix("upgrade karez");
            self.note::<()>(&["version"], Err(error));
        }
        let zone = self.zone(&["timezone"], file.timezone.as_deref()).unwrap_or_else(TimeZone::system);
        for (name, source) in &file.sources.0 {
            self.note(&["sources", name], validate::name(name).and_then(|()| validate::source(source)));
        }
        let alerts = &file.alerts;
        let hidden = [&alerts.webhook_env, &alerts.secret_env, &alerts.heartbeat_env];
        self.note(&["alerts"], hidden.into_iter().flatten().try_for_each(|name| validate::variable(name)));
        let logins = file.sources.0.iter().flat_map(|(_, source)| [&source.url_env, &source.password_env]);
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let mut project = Project {
            folder: self.folder.to_owned(),
            warehouse: self.folder.join(file.warehouse.as_deref().unwrap_or(Path::new("warehouse"))),
            version: String::new(),
            zone,
            sql_dialect: file.sql_dialect,
            max_running: file.max_running.map_or(cores.max(4), usize::from),
            keep_history: file.keep_history.map_or(400 * DAY, |period| period.0),
            sources: file.sources.clone(),
            alerts: alerts.clone(),
            secrets: logins.chain(hidden).flatten().chain(&file.secrets.0).cloned().collect(),
            workflows: Vec::new(),
            tasks: Vec::new(),
            warnings: Vec::new(),
            files: Stamps::default(),
            positions: Default::default(),
        };
        let mut specs = Vec::new();
        for (name, workflow) in &file.workflows.0 {
            self.add_workflow(&mut project, name, workflow);
            for (own, spec) in &workflow.tasks.0 {
                self.note(&["workflows", name, "tasks", own], validate::name(own));
                if let Some(task) = self.task(&project, &file, workflow, format!("{name}.{own}"), spec) {
                    project.tasks.push(task);
                    specs.push(spec);
                }
            }
        }
        self.add_upkeep(&mut project, &file);
        project.positions = project.tasks.iter().enumerate().map(|(at, task)| (task.name.clone(), at)).collect();
        graph::link(&mut project, &specs, &mut self);
        if !self.errors.is_empty() {
            return Err(Problems { errors: self.errors, files: self.files });
        }
        let version = self.digest.finalize()[..4].iter().map(|byte| format!("{byte:02x}")).collect();
        Ok(Project { version, files: self.files, warnings: self.warnings, ..project })
    }

    fn calendar(&mut self, path: &[&str], schedule: Option<&str>, zone: TimeZone) -> Calendar {
        self.note(path, Calendar::new(schedule, zone.clone())).unwrap_or_else(|| Calendar::on_request(zone))
    }

    fn add_workflow(&mut self, project: &mut Project, name: &str, spec: &WorkflowSpec) {
        let reserved =
            || Error::invalid("karez has a workflow of its own called upkeep").with_fix("choose another name");
        self.note(&["workflows", name], if name == UPKEEP { Err(reserved()) } else { validate::name(name) });
        let zone = self.zone(&["workflows", name, "timezone"], spec.timezone.as_deref());
        let zone = zone.unwrap_or_else(|| project.zone.clone());
        project.workflows.push(Workflow {
            name: name.to_owned(),
            description: spec.description.clone(),
            calendar: self.calendar(&["workflows", name, "schedule"], spec.schedule.as_deref(), zone),
            catchup: spec.catchup,
            catchup_window: spec.catchup_window.map_or(7 * DAY, |period| period.0),
            overlap: spec.overlap,
        });
    }

    fn add_upkeep(&mut self, project: &mut Project, file: &ProjectFile) {
        let schedule = Some(file.upkeep.as_deref().unwrap_or("0 14 * * *")).filter(|schedule| *schedule != "off");
        project.workflows.push(Workflow {
            name: UPKEEP.to_owned(),
            description: Some("Removes expired partitions and unused files".to_owned()),
            calendar: self.calendar(&["upkeep"], schedule, project.zone.clone()),
            catchup: Catchup::Latest,
            catchup_window: 7 * DAY,
            overlap: false,
        });
        let (workflow, spec) = (WorkflowSpec::default(), TaskSpec::default());
        project.tasks.push(assemble(project, file, &workflow, format!("{UPKEEP}.tables"), &spec, Action::Upkeep));
    }

    fn action(&mut self, spec: &TaskSpec) -> Result<Action> {
        let sql = spec.sql.as_ref().map(|sql| -> Result<Action> {
            if sql.contains('\n') || !sql.to_lowercase().ends_with(".sql") {
                return Ok(Action::Sql { file: None, text: sql.clone() });
            }
            let text = read(self.folder.join(sql), &mut self.files)?;
            self.digest.update(&text);
            Ok(Action::Sql { file: Some(sql.clone()), text })
        });
        let actions = [
            spec.sync.clone().map(|sync| Action::Sync(Box::new(sync))),
            sql.transpose()?,
            spec.export.clone().map(Action::Export),
            spec.upload.clone().map(Action::Upload),
            spec.verify.clone().map(Action::Verify),
            spec.shell.clone().map(Action::Shell),
        ];
        let actions: Vec<Action> = actions.into_iter().flatten().collect();
        <[Action; 1]>::try_from(actions)
            .map(|[action]| action)
            .map_err(|_| Error::invalid("a task needs exactly one of sync, sql, export, upload, verify and shell"))
    }

    fn task(
        &mut self,
        project: &Project,
        file: &ProjectFile,
        workflow: &WorkflowSpec,
        name: String,
        spec: &TaskSpec,
    ) -> Option<Task> {
        let action = self.action(spec);
        let action = self.note_task(&name, &["sql"], action)?;
        let mut task = assemble(project, file, workflow, name, spec, action);
        let deadline = spec.deadline.as_deref().map(Deadline::parse).transpose();
        task.deadline = self.note_task(&task.name, &["deadline"], deadline).flatten();
        self.note_task(&task.name, &["checks"], validate::checks(&task));
        task.lineage = self.inspect(project, &task).unwrap_or_default();
        Some(task)
    }

    /// Renders the task for a sample date, to find its faults and its tables.
    fn inspect(&mut self, project: &Project, task: &Task) -> Option<Lineage> {
        let [time, _] = sample_times();
        let parameters = self.note_task(&task.name, &["params"], task.parameters(time, &BTreeMap::new()))?;
        let kind = task.action.kind();
        let overridden = task.sync().into_iter().flat_map(|sync| sync.overrides.keys());
        let mut lineage = Lineage::default();
        for part in task.first_parts().iter().take(1).chain(overridden) {
            let own = task.sync().is_some_and(|sync| sync.overrides.contains_key(part));
            let path = if own { vec![kind, "overrides", part] } else { vec![kind] };
            for (key, text) in task.unfilled(part).templates() {
                for warning in parameters.warnings(text) {
                    self.warnings.push(Error::invalid(warning).at(format_args!("{} {key}", task.name)));
                }
            }
            let found =
                task.fill(part, &parameters).and_then(|action| validate::action(project, &action, self.read_sql));
            lineage = match (found, &task.action) {
                (Ok(found), _) => found,
                (Err(error), Action::Sql { file: Some(file), .. }) => {
                    self.errors.push(in_file(file, error));
                    return None;
                }
                (Err(error), _) => {
                    let key = error.message.split(':').next().unwrap_or_default().to_owned();
                    return self.note_task(&task.name, &[&path[..], &[key.as_str()]].concat(), Err(error));
                }
            };
        }
        self.note_task(&task.name, &[kind], validate::tables(task, project.calendar_of(task)))?;
        Some(lineage)
    }
}

/// `line 3, column 7: …` becomes `file:3:7: …`, which editors can follow.
fn in_file(file: &str, mut error: Error) -> Error {
    let place = error.message.split_once(": ").and_then(|(place, problem)| {
        let place = place.strip_prefix("line ").map_or_else(
            || place.strip_prefix("column ").map(|c| format!("1:{c}")),
            |rest| Some(rest.replace(", column ", ":")),
        )?;
        Some(format!("{file}:{place}: {problem}"))
    });
    error.message = place.unwrap_or_else(|| format!("{file}: {}", error.message));
    error
}

/// A task of the workflow that was added last.
fn assemble(
    project: &Project,
    file: &ProjectFile,
    workflow: &WorkflowSpec,
    name: String,
    spec: &TaskSpec,
    action: Action,
) -> Task {
    let (near, far) = (workflow.defaults, file.defaults);
    let retries = spec.retries.or(near.retries).or(far.retries).unwrap_or(0);
    let params = [&file.params, &workflow.params, &spec.params].into_iter().flat_map(|params| &params.0);
    Task {
        name,
        description: spec.description.clone(),
        workflow: project.workflows.len() - 1,
        params: params.map(|(name, value)| (name.clone(), value.0.clone())).collect(),
        checks: spec.checks.iter().flat_map(CheckSpec::checks).collect(),
        retries,
        retry_delay: spec.retry_delay.or(near.retry_delay).or(far.retry_delay).map_or(Duration::from_secs(60), |p| p.0),
        timeout: spec.timeout.or(near.timeout).or(far.timeout).map(|period| period.0),
        deadline: None,
        // Commits to the warehouse are labelled, so a second attempt can tell that the first one landed.
        repeatable: spec.repeatable.unwrap_or(match &action {
            Action::Export(export) => export.mode != ExportKind::Insert,
            Action::Shell(_) => retries > 0,
            _ => true,
        }),
        after_previous: spec.after_previous,
        action,
        lineage: Lineage::default(),
        upstream: Vec::new(),
        downstream: Vec::new(),
        rank: 0,
        known_targets: Default::default(),
    }
}
