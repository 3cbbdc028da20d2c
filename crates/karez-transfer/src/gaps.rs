//! Ids that were missing below a mark. A transaction may still commit them, so later runs ask again.

use karez_core::{Error, Result};
use serde::{Deserialize, Serialize};

pub const MAX_GAPS: usize = 100_000;
/// How many ranges one statement names.
const MAX_ASKED: usize = 200;

/// The first and last id, and the Unix time at which they were first missed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gap(pub i128, pub i128, pub i64);

/// Ranges in rising order. A merge may read rows twice, so its list is fused when it grows long; an append's can't be.
pub struct Gaps {
    ranges: Vec<Gap>,
    is_exact: bool,
    is_overfull: bool,
}

impl Gaps {
    pub fn new(is_exact: bool) -> Self {
        Self { ranges: Vec::new(), is_exact, is_overfull: false }
    }

    pub fn push(&mut self, gap: Gap) {
        match self.ranges.last_mut() {
            _ if gap.0 > gap.1 || self.is_overfull => {}
            Some(last) if gap.0 <= last.1 + 1 && gap.2 == last.2 => last.1 = gap.1,
            _ => self.ranges.push(gap),
        }
        if self.ranges.len() > MAX_GAPS {
            self.is_overfull = self.is_exact;
            self.ranges = cover(&self.ranges, MAX_GAPS / 2);
        }
    }

    pub fn finish(self) -> Result<Vec<Gap>> {
        if self.is_overfull {
            return Err(Error::invalid(format!(
                "the cursor's ids have over {MAX_GAPS} gaps that a late commit could still fill"
            ))
            .with_fix(
                "merge on a key with --key, or let karez see open writers: read the primary, with PROCESS on MySQL",
            ));
        }
        Ok(self.ranges)
    }
}

/// Few ranges that hold all of these.
pub fn covering(ranges: &[Gap]) -> Vec<Gap> {
    cover(ranges, MAX_ASKED)
}

/// Keeps the widest distances between ranges, and fuses across the others.
fn cover(ranges: &[Gap], most: usize) -> Vec<Gap> {
    let mut starts: Vec<usize> = (1..ranges.len()).collect();
    starts.sort_by_key(|&next| (ranges[next - 1].1 - ranges[next].0, usize::MAX - next));
    starts.truncate(most - 1);
    starts.extend([0, ranges.len()]);
    starts.sort_unstable();
    let groups = starts.windows(2).map(|pair| &ranges[pair[0]..pair[1]]);
    groups
        .filter_map(|group| Some(Gap(group.first()?.0, group.last()?.1, group.iter().map(|gap| gap.2).max()?)))
        .collect()
}

pub fn contains(ranges: &[Gap], id: i128) -> bool {
    ranges.get(ranges.partition_point(|gap| gap.1 < id)).is_some_and(|gap| gap.0 <= id)
}

/// Divides ranges into the ids that turn up, in rising order, and those that stay missing.
pub struct Sieve {
    /// Highest first.
    left: Vec<Gap>,
    pub found: Gaps,
    pub missing: Gaps,
}

impl Sieve {
    pub fn new(ranges: &[Gap], is_exact: bool) -> Self {
        Self { left: ranges.iter().rev().copied().collect(), found: Gaps::new(is_exact), missing: Gaps::new(is_exact) }
    }

    pub fn see(&mut self, id: i128, is_late: bool) {
        self.pass(id);
        if let Some(gap) = self.left.last_mut().filter(|gap| gap.0 <= id) {
            self.missing.push(Gap(gap.0, id - 1, gap.2));
            if is_late {
                self.found.push(Gap(id, id, 0));
            }
            gap.0 = id + 1;
        }
    }

    /// No more ids below this one will turn up.
    pub fn pass(&mut self, id: i128) {
        while let Some(gap) = self.left.pop_if(|gap| gap.1 < id) {
            self.missing.push(gap);
        }
    }
}
