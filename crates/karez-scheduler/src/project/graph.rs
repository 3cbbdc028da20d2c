//! Edges between tasks, and the runs of the upstream task that each edge stands for.

use std::collections::HashMap;

use karez_core::{Error, Result, TableName};

use super::load::Loader;
use super::{Project, Task};
use crate::config::{Short, TaskSpec};
use crate::{Instance, Moment, Selector};

#[derive(Clone, Debug)]
pub struct Edge {
    pub task: usize,
    /// Stands for all the runs that cover the business date.
    pub covering: bool,
    /// The one table of a sync that `after` names.
    pub part: Option<String>,
    /// The table that the edge was inferred from.
    pub table: Option<TableName>,
}

impl Edge {
    /// Whether this instance of the upstream task is waited for.
    pub fn takes(&self, upstream: &Task, instance: &Instance) -> bool {
        instance.part.is_empty()
            || (self.part.as_ref().is_none_or(|part| *part == instance.part)
                && self.table.as_ref().is_none_or(|table| upstream.targets(&instance.part).contains(table)))
    }
}

impl Project {
    /// The scheduled times of the upstream runs that `task` at `scheduled` waits for.
    pub fn upstream_runs(&self, task: &Task, edge: &Edge, scheduled: Moment) -> Vec<Moment> {
        let upstream = &self.tasks[edge.task];
        if upstream.workflow == task.workflow {
            return vec![scheduled];
        }
        let (own, other) = (self.calendar_of(task), self.calendar_of(upstream));
        let bizdate = own.bizdate(scheduled);
        if edge.covering {
            return other.between(own.end_of(bizdate.yesterday().unwrap_or(bizdate)), own.end_of(bizdate)).collect();
        }
        let (ours, theirs) = (own.runs_for(bizdate), other.runs_for(bizdate));
        let paired = ours.iter().position(|&run| run == scheduled).filter(|_| ours.len() == theirs.len());
        let nearest = || theirs.iter().rposition(|&run| run <= scheduled).unwrap_or(0);
        theirs.get(paired.unwrap_or_else(nearest)).copied().into_iter().collect()
    }

    fn edge(&self, task: &Task, to: usize, covering: bool) -> Edge {
        let finer = self.calendar_of(&self.tasks[to]).is_sub_daily() && !self.calendar_of(task).is_sub_daily();
        Edge { task: to, covering: covering || finer, part: None, table: None }
    }

    fn named_edges(&self, task: &Task, name: &str, covering: bool) -> Result<Vec<Edge>> {
        let sibling = Selector::from(format!("{}.{name}", self.workflow_of(task).name));
        let is_sibling = self.task(sibling.head()).is_some();
        let names_workflow =
            self.workflows.iter().any(|workflow| Some(workflow.name.as_str()) == name.split('.').next());
        let selector = if is_sibling || !names_workflow { sibling } else { Selector::from(name.to_owned()) };
        let edge = |upstream: &Task| {
            if covering && upstream.workflow == task.workflow {
                return Err(Error::invalid("covering is for a task of another workflow"));
            }
            let part = selector.part().map(str::to_owned);
            Ok(Edge { part, ..self.edge(task, self.positions[&upstream.name], covering) })
        };
        self.select(&selector)?.into_iter().map(edge).collect()
    }

    /// Whether `from` waits for `to`, however indirectly.
    fn waits_for(&self, from: usize, to: usize) -> bool {
        let (mut seen, mut next) = (vec![false; self.tasks.len()], vec![from]);
        while let Some(task) = next.pop().filter(|_| !seen[to]) {
            for edge in &self.tasks[task].upstream {
                if !std::mem::replace(&mut seen[edge.task], true) {
                    next.push(edge.task);
                }
            }
        }
        seen[to]
    }
}

pub(super) fn link(project: &mut Project, specs: &[&TaskSpec], loader: &mut Loader) {
    for (position, spec) in specs.iter().enumerate() {
        for after in &spec.after.0 {
            let task = &project.tasks[position];
            let edges = match after {
                Short::Name(name) => project.named_edges(task, name, false),
                Short::Full(full) => project.named_edges(task, &full.task, full.covering.is_some()),
            };
            let edges = loader.note_task(&task.name, &["after"], edges).unwrap_or_default();
            project.tasks[position].upstream.extend(edges);
        }
    }
    for (position, edge) in infer(project, specs, loader) {
        project.tasks[position].upstream.push(edge);
    }
    for position in 0..project.tasks.len() {
        let mut upstream: Vec<usize> = project.tasks[position].upstream.iter().map(|edge| edge.task).collect();
        upstream.sort_unstable();
        upstream.dedup();
        upstream.into_iter().for_each(|task| project.tasks[task].downstream.push(position));
    }
    if let Some((task, error)) = rank(&mut project.tasks) {
        loader.note_task::<()>(&project.tasks[task].name, &["after"], Err(error));
    }
}

/// A reader waits for the writers of its tables, unless `after` puts the writer later.
fn infer(project: &Project, specs: &[&TaskSpec], loader: &mut Loader) -> Vec<(usize, Edge)> {
    let mut writers: HashMap<TableName, Vec<usize>> = HashMap::new();
    for (position, task) in project.tasks.iter().enumerate() {
        for table in task.first_parts().iter().flat_map(|part| task.targets(part)) {
            writers.entry(table).or_default().push(position);
        }
    }
    let patterns: Vec<usize> = (0..project.tasks.len()).filter(|&task| project.tasks[task].has_patterns()).collect();
    let mut edges = Vec::new();
    for (position, (task, spec)) in project.tasks.iter().zip(specs).enumerate() {
        let ignored = spec.ignore_inputs.0.iter().map(|table| table.parse()).collect::<Result<Vec<TableName>>>();
        let ignored = loader.note_task(&task.name, &["ignore_inputs"], ignored).unwrap_or_default();
        for table in task.lineage.reads.iter().filter(|table| !ignored.contains(table)) {
            let by_pattern = patterns.iter().filter(|&&writer| project.tasks[writer].may_write(table));
            for &writer in writers.get(table).into_iter().flatten().chain(by_pattern) {
                if writer != position && !project.waits_for(writer, position) {
                    edges.push((position, Edge { table: Some(table.clone()), ..project.edge(task, writer, false) }));
                }
            }
        }
    }
    edges
}

/// Ranks the tasks, or describes a cycle and names one of its tasks.
fn rank(tasks: &mut [Task]) -> Option<(usize, Error)> {
    let mut unranked = vec![0_usize; tasks.len()];
    tasks.iter().flat_map(|task| &task.downstream).for_each(|&task| unranked[task] += 1);
    let mut ready: Vec<usize> = (0..tasks.len()).filter(|&task| unranked[task] == 0).collect();
    while let Some(task) = ready.pop() {
        for next in tasks[task].downstream.clone() {
            tasks[next].rank = tasks[next].rank.max(tasks[task].rank + 1);
            unranked[next] -= 1;
            ready.extend((unranked[next] == 0).then_some(next));
        }
    }
    let mut walk: Vec<(usize, &Edge)> = Vec::new();
    let mut task = unranked.iter().position(|&count| count > 0)?;
    while walk.iter().all(|&(seen, _)| seen != task) {
        let edge = tasks[task].upstream.iter().find(|edge| unranked[edge.task] > 0)?;
        walk.push((task, edge));
        task = edge.task;
    }
    let steps = walk.iter().skip_while(|&&(seen, _)| seen != task).map(|(_, edge)| match &edge.table {
        Some(table) => format!("{} (which writes {table})", tasks[edge.task].name),
        None => tasks[edge.task].name.clone(),
    });
    let cycle = steps.collect::<Vec<_>>().join(", which waits for ");
    let error = Error::invalid(format!("a cycle: it waits for {cycle}"));
    Some((task, error.with_fix("take out an after, or list a table under ignore_inputs")))
}
