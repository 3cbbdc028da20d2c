//! Sends rows to their partitions in bounded memory, whatever their order and however many partitions there are.
//!
//! Rows gather until the writer's share is full, and are then sorted by partition. A partition that takes much of
//! such a run gets an open file. The rest is spooled, and the commit makes one file of all that a partition received.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, RecordBatch, UInt32Array};
use arrow::compute::{concat, concat_batches, take};
use arrow::datatypes::SchemaRef;
use arrow::row::{RowConverter, SortField};
use hashbrown::HashMap;
use karez_core::{Error, Result};
use karez_formats::conform;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::output::{Output, Series, Share, StagedFile};
use super::spool::{Segment, Spool};
use crate::partition::{self, Values};

/// A slip such as partitioning by id should fail at once, not fill the disk with folders.
const MAX_PARTITIONS: usize = 100_000;
const MAX_OPEN_FILES: usize = 4;
/// Spooled pieces are joined up to this size before they are encoded.
const JOINED_BYTES: usize = 2 << 20;

/// What a router leaves for the commit.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Routed {
    pub columns: SchemaRef,
    pub files: Vec<StagedFile>,
    pub spool: Option<String>,
    spooled: Vec<(Values, Vec<Segment>)>,
}

struct Lane {
    values: Values,
    series: Option<Series>,
    spooled: Vec<Segment>,
}

pub struct Router {
    static_values: Values,
    share: Share,
    lanes: Vec<Lane>,
    lane_by_values: HashMap<Vec<u8>, u32>,
    run: Vec<RecordBatch>,
    run_lanes: Vec<u32>,
    run_bytes: usize,
    spool: Spool,
    finished: Vec<StagedFile>,
}

impl Router {
    pub fn new(output: &Output, static_values: Values) -> Self {
        Self {
            static_values,
            share: output.share(),
            lanes: Vec::new(),
            lane_by_values: HashMap::new(),
            run: Vec::new(),
            run_lanes: Vec::new(),
            run_bytes: 0,
            spool: Spool::default(),
            finished: Vec::new(),
        }
    }

    /// `batch` holds the data columns, then the dynamic partition columns.
    pub fn write(&mut self, output: &Output, batch: &RecordBatch) -> Result<()> {
        let width = output.data_columns.fields().len();
        if batch.num_columns() == width {
            if self.lanes.is_empty() {
                self.lanes.push(Lane { values: self.static_values.clone(), series: None, spooled: Vec::new() });
            }
            return self.lanes[0].open(output, self.share.bytes() / 8).write(output, batch);
        }
        output.cancel.check()?;
        self.assign_lanes(output, batch, width)?;
        let data = RecordBatch::try_new(Arc::clone(&output.data_columns), batch.columns()[..width].to_vec())?;
        let sizes = data.columns().iter().map(|column| column.to_data().get_slice_memory_size());
        // A batch may keep far larger buffers alive than it shows.
        self.run_bytes += data.get_array_memory_size().min(2 * sizes.sum::<Result<usize, _>>()?) + 8 * data.num_rows();
        self.run.push(data);
        if self.run_bytes >= self.share.bytes() / 2 { self.end_run(output, true) } else { Ok(()) }
    }

    fn assign_lanes(&mut self, output: &Output, batch: &RecordBatch, width: usize) -> Result<()> {
        let (columns, fields) = (&batch.columns()[width..], &batch.schema_ref().fields()[width..]);
        let converter =
            RowConverter::new(fields.iter().map(|field| SortField::new(field.data_type().clone())).collect())?;
        for (row, bytes) in converter.convert_columns(columns)?.iter().enumerate() {
            let lane = match self.lane_by_values.get(bytes.data()) {
                Some(lane) => *lane,
                None if self.lanes.len() == MAX_PARTITIONS => return Err(too_many_partitions(output)),
                None => {
                    let spelled =
                        fields.iter().zip(columns).map(|(field, column)| partition::spell(field, column, row));
                    let values = self.static_values.iter().cloned().map(Ok).chain(spelled).collect::<Result<_>>()?;
                    let lane = u32::try_from(self.lanes.len()).map_err(Error::internal)?;
                    self.lanes.push(Lane { values, series: None, spooled: Vec::new() });
                    self.lane_by_values.insert(bytes.data().to_vec(), lane);
                    lane
                }
            };
            self.run_lanes.push(lane);
        }
        Ok(())
    }

    fn end_run(&mut self, output: &Output, is_full: bool) -> Result<()> {
        let mut counts = vec![0; self.lanes.len()];
        self.run_lanes.iter().for_each(|lane| counts[*lane as usize] += 1);
        let sorted = self.sorted_run(output, &counts)?;
        for (lane, _) in self.lanes.iter_mut().zip(&counts).filter(|(_, count)| **count == 0) {
            self.finished.extend(lane.series.take().map(Series::finish).transpose()?.into_iter().flatten());
        }
        let mut open = self.lanes.iter().filter(|lane| lane.series.is_some()).count();
        let mut start = 0;
        for (lane, count) in self.lanes.iter_mut().zip(counts).filter(|(_, count)| *count > 0) {
            let rows = sorted.slice(start, count);
            start += count;
            let opens = lane.series.is_none() && is_full && open < MAX_OPEN_FILES && count * 5 >= sorted.num_rows();
            open += usize::from(opens);
            if opens || lane.series.is_some() {
                lane.open(output, self.share.bytes() / 8).write(output, &rows)?;
            } else {
                lane.spooled.push(self.spool.push(&output.staging, &rows)?);
            }
        }
        Ok(())
    }

    /// Goes column by column, so that the random reads stay within the cache and the run is never held twice.
    fn sorted_run(&mut self, output: &Output, counts: &[usize]) -> Result<RecordBatch> {
        let order = (!self.run_lanes.is_sorted()).then(|| {
            let mut next: Vec<usize> =
                counts.iter().scan(0, |start, count| Some(std::mem::replace(start, *start + count))).collect();
            let mut order = vec![0; self.run_lanes.len()];
            for (row, lane) in (0..).zip(&self.run_lanes) {
                order[next[*lane as usize]] = row;
                next[*lane as usize] += 1;
            }
            UInt32Array::from(order)
        });
        (self.run_bytes, self.run_lanes) = (0, Vec::new());
        let mut batches: Vec<_> = self.run.drain(..).map(|batch| batch.into_parts().1.into_iter()).collect();
        let columns = output.data_columns.fields().iter().map(|_| {
            let pieces: Vec<_> = batches.iter_mut().filter_map(Iterator::next).collect();
            let joined = concat(&pieces.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>())?;
            drop(pieces);
            order.as_ref().map_or(Ok(Arc::clone(&joined)), |order| take(&joined, order, None))
        });
        Ok(RecordBatch::try_new(Arc::clone(&output.data_columns), columns.collect::<Result<_, _>>()?)?)
    }

    pub fn finish(mut self, output: &Output) -> Result<Routed> {
        if !self.run.is_empty() {
            self.end_run(output, false)?;
        }
        let mut spooled = Vec::new();
        for lane in self.lanes {
            self.finished.extend(lane.series.map(Series::finish).transpose()?.into_iter().flatten());
            spooled.extend((!lane.spooled.is_empty()).then_some((lane.values, lane.spooled)));
        }
        Ok(Routed {
            columns: Arc::clone(&output.data_columns),
            files: self.finished,
            spool: self.spool.finish()?,
            spooled,
        })
    }
}

impl Lane {
    fn open(&mut self, output: &Output, row_group_bytes: usize) -> &mut Series {
        self.series.get_or_insert_with(|| output.series(self.values.clone(), row_group_bytes))
    }
}

fn too_many_partitions(output: &Output) -> Error {
    Error::invalid(format!(
        "the rows fall into more than {MAX_PARTITIONS} partitions of {}",
        output.schema.partition_by.join(", ")
    ))
    .with_fix("partition by something coarser, such as the day of a time")
}

impl Routed {
    /// Encodes what was spooled, and returns all files.
    pub fn into_files(all: &[&Self], output: &Output) -> Result<Vec<StagedFile>> {
        let mut partitions: BTreeMap<&Values, Vec<(&Self, Segment)>> = BTreeMap::new();
        for routed in all {
            for (values, segments) in &routed.spooled {
                partitions.entry(values).or_default().extend(segments.iter().map(|segment| (*routed, *segment)));
            }
        }
        if partitions.len() > MAX_PARTITIONS {
            return Err(too_many_partitions(output));
        }
        let encode = |(values, segments): (&Values, Vec<(&Self, Segment)>)| {
            let share = output.share();
            let mut series = output.series(values.clone(), share.bytes() / 4);
            let (mut pieces, mut bytes) = (Vec::new(), 0);
            for (number, (routed, segment)) in segments.iter().enumerate() {
                let spool = output.staging.path(routed.spool.as_deref().unwrap_or_default());
                pieces.push(conform(&segment.read(&spool, &routed.columns, None)?, &output.data_columns)?);
                bytes += segment.bytes;
                if bytes >= JOINED_BYTES || number + 1 == segments.len() {
                    series.write(output, &concat_batches(&output.data_columns, &pieces)?)?;
                    (pieces, bytes) = (Vec::new(), 0);
                }
            }
            series.finish()
        };
        let mut files: Vec<StagedFile> = all.iter().flat_map(|routed| routed.files.iter().cloned()).collect();
        // Even an empty job would start the thread pool.
        if !partitions.is_empty() {
            files.extend(partitions.into_par_iter().map(encode).collect::<Result<Vec<_>>>()?.concat());
        }
        Ok(files)
    }
}
