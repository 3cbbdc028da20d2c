use karez_core::Result;
use serde::Serialize;

use crate::{History, Instance, Neighbours, Project, State, Wait};

/// The medians of the last successful runs.
#[derive(Clone, Copy, Serialize)]
pub struct Usual {
    pub millis: u64,
    pub rows: Option<u64>,
}

pub fn usual(history: &History, instance: &Instance) -> Result<Option<Usual>> {
    fn median(values: impl Iterator<Item = u64>) -> Option<u64> {
        let mut values: Vec<u64> = values.collect();
        values.sort_unstable();
        values.get(values.len() / 2).copied()
    }
    let mut earlier = history.earlier(&instance.task, &instance.part, instance.scheduled, 9)?;
    earlier.retain(|run| run.state == State::Succeeded && !run.marked);
    let times = earlier.iter().filter_map(|run| run.finished?.since(run.started?).as_millis().try_into().ok());
    Ok(median(times).map(|millis| Usual { millis, rows: median(earlier.iter().filter_map(|run| run.rows)) }))
}

/// The instance, what it waits for, what that waits for, and so on to the root.
pub fn blocking_path(project: &Project, history: &History, instance: Instance) -> Result<Vec<Instance>> {
    let mut neighbours = Neighbours::new(project, history);
    let mut path = vec![instance];
    while let Some(last) = path.last().filter(|last| last.state.is_pending()) {
        let mut next = None;
        match &last.wait {
            Some(Wait::Upstream(other)) => next = history.instance(other.id).ok(),
            Some(Wait::Blocked(root)) => {
                neighbours.upstream(last, |other| {
                    if next.is_none() && other.root_cause().is_some_and(|cause| cause.id == root.id) {
                        next = Some(other.clone());
                    }
                })?;
                next = next.or_else(|| history.instance(root.id).ok());
            }
            _ => {}
        }
        let Some(next) = next.filter(|next| path.iter().all(|seen| seen.id != next.id)) else { break };
        path.push(next);
    }
    Ok(path)
}
