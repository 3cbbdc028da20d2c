use std::fmt::{Display, Write};

use karez_core::Result;

use super::{last_success, status};
use crate::{History, Moment, Project, State};

/// The status in Prometheus's text format. Task and workflow names need no escaping.
pub fn metrics(project: &Project, history: &History, now: Moment) -> Result<String> {
    let status = status(project, history, now)?;
    let mut text = String::new();
    let mut gauge = |name: &str, help: &str, samples: Vec<(String, String)>| {
        let _ = writeln!(text, "# HELP karez_{name} {help}\n# TYPE karez_{name} gauge");
        samples.iter().for_each(|(labels, value)| _ = writeln!(text, "karez_{name}{labels} {value}"));
    };
    let one = |value: &dyn Display| vec![(String::new(), value.to_string())];
    let last_tick = status.server.as_ref().map_or(0, |server| server.last_tick.0.as_second());
    let failed: usize = status.failures.iter().map(|cause| cause.instances.len()).sum();
    gauge("healthy", "1 if nothing has failed or is late.", one(&u8::from(status.healthy)));
    gauge("scheduler_last_tick_timestamp_seconds", "When the scheduler last showed a sign of life.", one(&last_tick));
    gauge("running_instances", "Instances that are running.", one(&status.running.len()));
    gauge("failed_instances", "Failed, killed or missed instances that need attention.", one(&failed));
    gauge("failure_causes", "Their root causes.", one(&status.failures.len()));
    gauge("late_tasks", "Tasks past their deadlines.", one(&status.deadlines.iter().filter(|due| due.late).count()));
    gauge("replica_waiting_instances", "Syncs that wait for a replica.", one(&status.lagging.values().sum::<u64>()));
    gauge("undelivered_alerts", "Alerts that the webhook has not accepted.", one(&status.undelivered_alerts));
    let counts = status.workflows.iter().flat_map(|workflow| {
        State::ALL.map(|state| {
            let labels = format!("{{workflow=\"{}\",state=\"{}\"}}", workflow.name, state.name());
            (labels, workflow.counts.get(&state).unwrap_or(&0).to_string())
        })
    });
    gauge("latest_run_instances", "Instances of each workflow's latest run.", counts.collect());

    let (mut ends, mut times, mut rows) = (Vec::new(), Vec::new(), Vec::new());
    for task in &project.tasks {
        let run = last_success(history, &task.name)?;
        let Some(end) = run.iter().filter_map(|instance| instance.finished).max() else { continue };
        let start = run.iter().filter_map(|instance| instance.started).min().unwrap_or(end);
        let labels = format!("{{task=\"{}\"}}", task.name);
        ends.push((labels.clone(), end.0.as_second().to_string()));
        times.push((labels.clone(), end.since(start).as_secs_f64().to_string()));
        rows.push((labels, run.iter().filter_map(|instance| instance.rows).sum::<u64>().to_string()));
    }
    gauge("task_last_success_timestamp_seconds", "When the task's latest successful run ended.", ends);
    gauge("task_last_success_duration_seconds", "How long that run took.", times);
    gauge("task_last_success_rows", "The rows that it moved.", rows);
    Ok(text)
}
