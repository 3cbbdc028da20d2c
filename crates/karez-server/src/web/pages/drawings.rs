//! The graph around an instance, and the timeline of a business date.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use karez_core::Result;
use karez_scheduler::report::blocking_path;
use karez_scheduler::{History, Instance, Moment, Neighbours, Phase, Project, find_instances};
use serde::Serialize;
use serde_json::{Value, json};

use crate::web::Visit;
use crate::web::call::Reply;

/// How far the graph reaches upstream (downstream it is one less), besides the blocking path, and how many nodes a column holds.
const REACH: usize = 3;
const COLUMN_SIZE: usize = 7;
const LONGEST_PATH: usize = 12;
const MOST_BARS: usize = 3000;

#[derive(Serialize)]
struct Node {
    instance: Instance,
    column: usize,
    /// Counted in half rows, so that short columns are centred.
    row: usize,
    lit: bool,
}

#[derive(Default)]
struct Column {
    instances: Vec<Instance>,
    left_out: usize,
}

/// `path` starts with the instance in the middle. Upstream is to the left.
pub fn neighbourhood(project: &Project, history: &History, path: &[Instance]) -> Result<Value> {
    let path = &path[..path.len().min(LONGEST_PATH)];
    let mut neighbours = Neighbours::new(project, history);
    let mut seen: Vec<i64> = path.iter().map(|instance| instance.id).collect();
    let mut edges: Vec<(i64, i64)> = path.windows(2).map(|pair| (pair[1].id, pair[0].id)).collect();
    let mut fill = |first: Option<&Instance>, mut found: Vec<Instance>| {
        found.sort_by_key(|instance| (instance.state, instance.name(), std::cmp::Reverse(instance.scheduled)));
        found.dedup_by_key(|instance| instance.id);
        found.retain(|instance| !seen.contains(&instance.id) && !instance.listed);
        let left_out = found.split_off(found.len().min(COLUMN_SIZE)).len();
        seen.extend(found.iter().map(|instance| instance.id));
        Column { instances: first.cloned().into_iter().chain(found).collect(), left_out }
    };
    let mut columns = vec![fill(path.first(), Vec::new())];
    for depth in 1..path.len().max(REACH + 1) {
        let mut found = Vec::new();
        for instance in columns[0].instances.iter().filter(|_| depth <= REACH) {
            neighbours.upstream(instance, |other| {
                edges.push((other.id, instance.id));
                found.push(other.clone());
            })?;
        }
        columns.insert(0, fill(path.get(depth), found));
    }
    for _ in 1..REACH {
        let mut found = Vec::new();
        for instance in columns.last().iter().flat_map(|column| &column.instances) {
            let (runs, own) = neighbours.downstream(instance)?;
            let mut next = Vec::from_iter(own);
            for (task, run) in runs {
                next.extend(history.run_of(&task.name, run)?);
            }
            edges.extend(next.iter().map(|other| (instance.id, other.id)));
            found.extend(next);
        }
        columns.push(fill(None, found));
    }
    columns.retain(|column| !column.instances.is_empty());

    let rows = columns.iter().map(|column| column.instances.len()).max().unwrap_or(0);
    let left_out: Vec<usize> = columns.iter().map(|column| column.left_out).collect();
    let is_lit = |id: i64| path.len() > 1 && path.iter().any(|instance| instance.id == id);
    let mut nodes = Vec::new();
    for (column, Column { instances, .. }) in columns.into_iter().enumerate() {
        let top = rows - instances.len();
        nodes.extend(instances.into_iter().enumerate().map(|(at, instance)| Node {
            lit: is_lit(instance.id),
            instance,
            column,
            row: top + 2 * at,
        }));
    }
    let places: HashMap<i64, usize> = nodes.iter().enumerate().map(|(place, node)| (node.instance.id, place)).collect();
    edges.sort_unstable();
    edges.dedup();
    let edges = edges.into_iter().filter_map(|(from, to)| {
        let lit = path.windows(2).any(|pair| (pair[1].id, pair[0].id) == (from, to));
        let (from, to) = (*places.get(&from)?, *places.get(&to)?);
        (nodes[from].column + 1 == nodes[to].column).then(|| json!({ "from": from, "to": to, "lit": lit }))
    });
    Ok(
        json!({ "centre": path.first().map(|instance| instance.id), "edges": edges.collect::<Vec<_>>(), "nodes": nodes, "rows": rows, "left_out": left_out }),
    )
}

/// Without an id, it shows what is stuck furthest downstream, or else the last task of the latest run.
pub fn graph(visit: &Visit) -> Result<Reply> {
    let (project, history) = visit.open()?;
    let centre = if visit.subject.is_empty() {
        let rank = |instance: &Instance| project.task(&instance.task).map_or(0, |task| task.rank);
        let mut candidates = history.in_phase(Phase::Stuck)?;
        for workflow in &project.workflows {
            if candidates.is_empty() || Phase::of(&candidates[0]) != Phase::Stuck {
                candidates.extend(
                    find_instances(project, &history, &workflow.name.clone().into(), None, None).unwrap_or_default(),
                );
            }
        }
        candidates
            .into_iter()
            .filter(|instance| !instance.listed)
            .max_by_key(|instance| (rank(instance).min(1), instance.bizdate, rank(instance)))
    } else {
        Some(history.instance(visit.id()?)?)
    };
    let path = centre.map(|centre| blocking_path(project, &history, centre)).transpose()?.unwrap_or_default();
    Ok(Reply::Data(json!({ "graph": neighbourhood(project, &history, &path)?, "path": path })))
}

pub fn timeline(visit: &Visit) -> Result<Reply> {
    let ((project, history), now) = (visit.open()?, Moment::now());
    let size = |position: usize| project.tasks.iter().filter(|task| task.workflow == position).count();
    let largest = (0..project.workflows.len()).rev().max_by_key(|&position| size(position)).unwrap_or(0);
    let workflow = visit.call.text("workflow").unwrap_or(&project.workflows[largest].name);
    let name = workflow.to_owned().into();
    let latest = || {
        find_instances(project, &history, &name, None, None)
            .map(|found| found.iter().map(|instance| instance.bizdate).max())
    };
    let bizdate = visit.call.date("bizdate")?.map_or_else(latest, |date| Ok(Some(date)))?;
    let mut instances = find_instances(project, &history, &name, bizdate, None)?;
    instances.retain(|instance| instance.started.is_some());
    instances.sort_by_key(|instance| instance.started);
    instances.truncate(MOST_BARS);

    let times = |instance: &Instance| {
        let started = instance.started.unwrap_or(now);
        [instance.ready.unwrap_or(started), started, instance.finished.unwrap_or(now)]
    };
    let start = instances.iter().map(|instance| times(instance)[0]).min().unwrap_or(now);
    let span = instances
        .iter()
        .map(|instance| times(instance)[2].since(start))
        .max()
        .unwrap_or_default()
        .max(Duration::from_millis(10));
    let mut rows: BTreeMap<String, (usize, Vec<Value>)> = BTreeMap::new();
    for (order, instance) in instances.iter().enumerate() {
        let [ready, started, finished] = times(instance);
        let percent =
            [ready, started, finished].map(|time| (time.since(start).div_duration_f64(span) * 1e4).round() / 100.0);
        let bar = json!({ "id": instance.id, "state": instance.state, "ready": ready, "started": started, "finished": finished, "percent": percent });
        rows.entry(instance.name()).or_insert((order, Vec::new())).1.push(bar);
    }
    let mut rows = Vec::from_iter(rows);
    rows.sort_by_key(|(_, (order, _))| *order);
    Ok(Reply::Data(json!({
        "workflow": workflow,
        "workflows": project.workflows.iter().map(|workflow| &workflow.name).collect::<Vec<_>>(),
        "bizdate": bizdate,
        "ticks": (0..=4).map(|quarter| start + span * quarter / 4).collect::<Vec<_>>(),
        "rows": rows.into_iter().map(|(name, (_, bars))| json!({ "name": name, "bars": bars })).collect::<Vec<_>>(),
    })))
}
