//! The form that builds a sync task. Each step sends the whole form; the file is touched only to save.

use std::io::Write;
use std::time::{Duration, Instant};

use karez_core::{Context, Error, Result};
use karez_scheduler::{AuditEntry, Job, Moment, PROJECT_FILE, Project};
use serde_json::{Value, json};

use super::insert::{insert, scalar};
use super::query::sheet;
use crate::web::Visit;
use crate::web::call::Reply;
use crate::web::logins::locked;

const TRIAL_ROWS: usize = 1000;
const SHOWN_ROWS: usize = 10;
const RELOAD_WAIT: Duration = Duration::from_secs(5);

struct Draft {
    name: String,
    /// The task alone, and the file with it.
    lines: Vec<String>,
    text: String,
    project: Project,
    job: Job,
}

pub fn build(visit: &Visit) -> Result<Reply> {
    let (project, call) = (visit.project()?, visit.call);
    let workflows = &project.workflows[..project.workflows.len() - 1];
    let mut data = json!({
        "sources": project.sources.names().collect::<Vec<_>>(),
        "workflows": workflows.iter().map(|it| json!({ "name": it.name, "schedule": it.calendar.schedule() })).collect::<Vec<_>>(),
    });
    // A link from elsewhere must not be able to send SQL to a source.
    match if call.is_post { advance(visit, project, &mut data) } else { Ok(()) } {
        Err(error) if call.is_api() => return Err(error),
        Err(error) => data["error"] = json!(error),
        Ok(()) => {}
    }
    Ok(Reply::Data(data))
}

/// Fills in as much as the form's fields allow.
fn advance(visit: &Visit, project: &Project, data: &mut Value) -> Result<()> {
    let (call, sources) = (visit.call, &visit.site.web.sources);
    let Some(source) = call.text("source") else { return Ok(()) };
    let step = call.text("step").unwrap_or("preview");
    if !matches!(step, "choose" | "preview" | "test" | "save") {
        return Err(Error::invalid("the steps are choose, preview, test and save"));
    }
    let tables = sources.tables(project, source)?;
    data["tables"] = json!(tables);
    let chosen = call.all("table").next().filter(|table| !table.is_empty());
    let Some(table) = chosen.filter(|table| step != "choose" || tables.iter().any(|known| known == table)) else {
        return Ok(());
    };
    let described = sources.describe(project, source, table)?;
    let fields = Fields { visit, described: &described, proposed: step == "choose" };
    data["fields"] = ["to", "partition", "where", "cursor", "workflow", "schedule", "task"]
        .iter()
        .map(|&name| (name, fields.get(name)))
        .collect();
    data["excluded"] = json!(fields.excluded());
    data["table"] = described.clone();

    let _editing = (step == "save").then(|| locked(&visit.site.editing));
    let draft = fields.draft(project, source, table)?;
    let calendar = draft.project.calendar_of(
        &draft.project.tasks[draft.project.tasks.iter().position(|task| task.name == draft.name).unwrap_or(0)],
    );
    data["preview"] = json!({
        "name": draft.name,
        "yaml": draft.lines.join("\n"),
        "bizdate": draft.job.bizdate,
        "sync": json!(draft.job.action)["sync"],
        "next": std::iter::successors(calendar.next(Moment::now()), |&run| calendar.next(run)).take(3).collect::<Vec<_>>(),
    });
    if step == "test" {
        let (plan, batches) = sources.try_sync(&draft.project, &draft.job, TRIAL_ROWS)?;
        let count = batches.iter().map(|batch| batch.num_rows()).sum::<usize>().min(TRIAL_ROWS);
        let sample = batches
            .first()
            .map(|first| sheet(&first.schema(), batches.iter().cloned().map(Ok), SHOWN_ROWS, &project.zone));
        data["trial"] = json!({ "plan": plan, "rows": count, "sample": sample.transpose()? });
    } else if step == "save" {
        save(visit, project, &draft)?;
        data["saved"] = json!(draft.name);
    }
    Ok(())
}

struct Fields<'a> {
    visit: &'a Visit<'a>,
    described: &'a Value,
    /// A table has just been chosen, so the form takes proposed values.
    proposed: bool,
}

impl Fields<'_> {
    fn get(&self, name: &str) -> String {
        let given = self.visit.call.text(name).unwrap_or_default().to_owned();
        let table = self.described["table"].as_str().unwrap_or_default().to_lowercase();
        let table = table.replace(|c: char| !c.is_alphanumeric(), "_").trim_matches('_').to_owned();
        match name {
            _ if !self.proposed => given,
            "to" => format!("ods.{table}"),
            "task" => format!("sync_{table}"),
            "partition" => "ds=${bizdate}".to_owned(),
            "workflow" if given.is_empty() => "nightly".to_owned(),
            "schedule" if given.is_empty() => "30 0 * * *".to_owned(),
            "where" | "cursor" => String::new(),
            _ => given,
        }
    }

    /// Checkboxes send what is kept. The file lists what is not, so that new columns come along.
    fn excluded(&self) -> Vec<&str> {
        let kept: Vec<&str> = self.visit.call.all("columns").collect();
        let all =
            self.described["columns"].as_array().into_iter().flatten().filter_map(|column| column["name"].as_str());
        let takes_all = self.proposed || (kept.is_empty() && self.visit.call.is_api());
        all.filter(|name| !takes_all && !kept.contains(name)).collect()
    }

    fn draft(&self, project: &Project, source: &str, table: &str) -> Result<Draft> {
        let (workflow, task) = (self.get("workflow"), self.get("task"));
        let name = format!("{workflow}.{task}");
        if workflow.is_empty() || task.is_empty() {
            return Err(Error::invalid("name the workflow and the task"));
        }
        let mut lines =
            vec![format!("{}:", scalar(&task)), "  sync:".to_owned(), format!("    from: {}", scalar(source))];
        lines.push(format!("    tables: [{}]", scalar(table)));
        for key in ["to", "partition", "where", "cursor"] {
            lines.extend(
                Some(self.get(key))
                    .filter(|value| !value.is_empty())
                    .map(|value| format!("    {key}: {}", scalar(&value))),
            );
        }
        let excluded: Vec<String> = self.excluded().into_iter().map(scalar).collect();
        if Some(excluded.len()) == self.described["columns"].as_array().map(Vec::len) {
            return Err(Error::invalid("keep at least one column"));
        }
        lines.extend((!excluded.is_empty()).then(|| format!("    exclude_columns: [{}]", excluded.join(", "))));

        // The file as it is now, not as the scheduler last read it.
        let (file, read_sql) = (project.folder.join(PROJECT_FILE), self.visit.site.web.read_sql);
        let whole = std::fs::read_to_string(&file).at(|| file.display())?;
        let old_text = whole.trim_start_matches('\u{feff}');
        let old = Project::from_text(&project.folder, old_text, read_sql)?;
        if old.task(&name).is_some() {
            return Err(Error::conflict(format!("the task {name} exists")).with_fix("choose another name"));
        }
        let schedule = Some(self.get("schedule")).filter(|schedule| !schedule.is_empty());
        let schedule = Vec::from_iter(schedule.map(|schedule| format!("schedule: {}", scalar(&schedule))));
        let text =
            insert(old_text, &[("workflows", Vec::new()), (&workflow, schedule), ("tasks", Vec::new())], &lines)?;
        let new = Project::from_text(&project.folder, &text, read_sql)?;
        let added = new.task(&name).filter(|_| new.tasks.len() == old.tasks.len() + 1);
        let added =
            added.ok_or_else(|| Error::invalid("the task can't be placed in this file").with_fix("add it by hand"))?;
        let calendar = new.calendar_of(added);
        let bizdate = self.visit.call.date("bizdate")?.unwrap_or_else(|| calendar.bizdate(Moment::now()));
        let job = Job::preview(&new, added, table, calendar.first_run_for(bizdate), &Default::default())?;
        Ok(Draft { name, lines, text: format!("{}{text}", &whole[..whole.len() - old_text.len()]), project: new, job })
    }
}

fn save(visit: &Visit, project: &Project, draft: &Draft) -> Result<()> {
    let file = project.folder.join(PROJECT_FILE).canonicalize()?;
    let mut new = tempfile::NamedTempFile::new_in(file.parent().unwrap_or(&project.folder))?;
    new.write_all(draft.text.as_bytes())?;
    new.as_file().set_permissions(std::fs::metadata(&file)?.permissions())?;
    new.as_file().sync_all()?;
    new.persist(&file).map_err(|error| error.error).at(|| file.display())?;
    let command = format!("# added to {PROJECT_FILE}: {}\n{}", draft.name, draft.lines[1..].join("\n"));
    visit.open()?.1.record(&AuditEntry {
        at: Moment::now(),
        actor: visit.actor().to_owned(),
        command,
        instances: 0,
    })?;
    // The next page offers to run the task, which the scheduler must know by then.
    let began = Instant::now();
    while visit.site.current_project().is_some_and(|now| now.task(&draft.name).is_none())
        && began.elapsed() < RELOAD_WAIT
    {
        std::thread::sleep(Duration::from_millis(50));
    }
    Ok(())
}
