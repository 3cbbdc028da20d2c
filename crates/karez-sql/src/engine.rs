//! Runs logical plans on DataFusion, within a memory limit, behind a blocking interface.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread;
use std::time::Duration;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SendableRecordBatchStream, SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::display::DisplayableExecutionPlan;
use datafusion::physical_plan::{ExecutionPlan, execute_stream, execute_stream_partitioned};
use datafusion::prelude::SessionConfig;
use futures::StreamExt;
use karez_core::{Cancel, Error, ErrorKind};
use tokio::runtime::Runtime;

use crate::error::{Fault, Result};
use crate::functions::cast;

/// Plans are walked by recursion. Only the pages that are used cost memory.
const STACK_BYTES: usize = 256 << 20;
const CANCEL_POLL: Duration = Duration::from_millis(50);
/// Less than this for each thread leaves a sort no room to merge its spills.
const MEMORY_PER_THREAD: usize = 48 << 20;

/// Unbounded, one sort's merge of its spills takes the memory that the other sorts need.
const MERGED_AT_ONCE: usize = 8;

fn deep_thread() -> thread::Builder {
    thread::Builder::new().stack_size(STACK_BYTES)
}

fn join<T>(handle: thread::ScopedJoinHandle<Result<T>>) -> Result<T> {
    handle.join().unwrap_or_else(|_| Err(Error::internal("the SQL engine failed; please report the statement").into()))
}

pub(crate) fn on_deep_stack<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| join(deep_thread().spawn_scoped(scope, work)?))
}

fn runtime() -> Result<&'static Runtime> {
    static RUNTIME: OnceLock<std::io::Result<Runtime>> = OnceLock::new();
    let start = || tokio::runtime::Builder::new_multi_thread().thread_stack_size(STACK_BYTES).enable_time().build();
    RUNTIME.get_or_init(start).as_ref().map_err(|error| Error::internal(error).into())
}

/// Ways to run a plan, fastest first. The next is tried when one runs out of memory.
#[derive(Clone, Copy, PartialEq)]
enum Strategy {
    HashJoins,
    /// Hash joins can't spill; these can.
    MergeJoins,
    SmallBatches,
}

pub(crate) struct Stream<'a> {
    batches: SendableRecordBatchStream,
    runtime: &'a Runtime,
    cancel: &'a Cancel,
}

impl Iterator for Stream<'_> {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        self.runtime.block_on(async {
            loop {
                if let Err(error) = self.cancel.check() {
                    return Some(Err(error.into()));
                }
                if let Ok(batch) = tokio::time::timeout(CANCEL_POLL, self.batches.next()).await {
                    return batch.map(|batch| batch.map_err(Fault::from));
                }
            }
        })
    }
}

#[derive(Clone)]
pub(crate) struct Engine {
    pub memory_limit: usize,
    pub merge_joins: bool,
    pub cancel: Cancel,
}

impl Engine {
    fn prepare(&self, plan: &LogicalPlan, strategy: Strategy) -> Result<(SessionState, Arc<dyn ExecutionPlan>)> {
        let mut config = SessionConfig::new().with_create_default_catalog_and_schema(false);
        let threads = config.target_partitions().min(self.memory_limit / MEMORY_PER_THREAD).max(1);
        // DataFusion plans a merge join only for two partitions or more.
        config = match strategy {
            Strategy::SmallBatches => config.with_target_partitions(2).with_batch_size(512),
            Strategy::HashJoins if !self.merge_joins => config.with_target_partitions(threads),
            _ => config.with_target_partitions(threads.max(2)),
        };
        let options = config.options_mut();
        options.optimizer.prefer_hash_join = strategy == Strategy::HashJoins && !self.merge_joins;
        options.execution.sort_spill_reservation_bytes =
            options.execution.sort_spill_reservation_bytes.min(self.memory_limit / 32);
        options.execution.skip_physical_aggregate_schema_check = true;
        // DataFusion's limits suit a cluster. On one machine it pays to share a join's table, and to index it by key.
        options.optimizer.hash_join_single_partition_threshold = (self.memory_limit / 64).min(32 << 20);
        options.optimizer.hash_join_single_partition_threshold_rows =
            options.optimizer.hash_join_single_partition_threshold / 32;
        options.execution.perfect_hash_join_min_key_density = 0.02;
        let environment = RuntimeEnvBuilder::new()
            .with_memory_pool(Arc::new(FairSpillPool::new(self.memory_limit)))
            .with_max_temp_directory_size(u64::MAX)
            .with_max_spill_merge_fan_in(MERGED_AT_ONCE);
        let state = SessionStateBuilder::new()
            .with_optimizer_rules(crate::optimizer::rules())
            .with_config(config)
            .with_runtime_env(environment.build_arc()?)
            .build();
        let physical = runtime()?.block_on(state.create_physical_plan(plan))?;
        Ok((state, crate::optimizer::finish(physical)?))
    }

    /// Hands each of the plan's streams to `consume` on a thread of its own, or all as one if `as_one`.
    /// If memory runs out, it drops what was consumed and starts again in a thriftier way.
    pub fn run<T: Send>(
        &self,
        plan: &LogicalPlan,
        as_one: bool,
        consume: impl Fn(Stream) -> Result<T> + Sync,
    ) -> Result<(Vec<T>, Arc<dyn ExecutionPlan>)> {
        let attempt = |strategy| {
            let (runtime, cancel) = (runtime()?, self.cancel.child());
            let (state, physical) = self.prepare(plan, strategy)?;
            let streams = {
                let (_inside, physical, task) = (runtime.enter(), Arc::clone(&physical), state.task_ctx());
                if as_one { vec![execute_stream(physical, task)?] } else { execute_stream_partitioned(physical, task)? }
            };
            let drain =
                |batches| consume(Stream { batches, runtime, cancel: &cancel }).inspect_err(|_| cancel.cancel());
            let mut results: Vec<Result<T>> = thread::scope(|scope| {
                let threads: Vec<_> =
                    streams.into_iter().map(|batches| deep_thread().spawn_scoped(scope, || drain(batches))).collect();
                threads.into_iter().map(|thread| join(thread?)).collect()
            });
            // The stream that failed stopped the others.
            results.sort_by_key(|result| result.as_ref().is_err_and(|fault| fault.kind() == ErrorKind::Cancelled));
            Ok((results.into_iter().collect::<Result<Vec<T>>>()?, physical))
        };
        let again = |fault: Fault, strategy| if fault.out_of_memory { attempt(strategy) } else { Err(fault) };
        attempt(Strategy::HashJoins)
            .or_else(|fault| again(fault, Strategy::MergeJoins))
            .or_else(|fault| again(fault, Strategy::SmallBatches))
    }

    pub fn explain(&self, plan: &LogicalPlan, analyze: bool) -> Result<String> {
        if !analyze {
            return Ok(DisplayableExecutionPlan::new(self.prepare(plan, Strategy::HashJoins)?.1.as_ref())
                .indent(true)
                .to_string());
        }
        let (_, physical) = self.run(plan, true, |mut stream| stream.try_for_each(|batch| batch.map(drop)))?;
        Ok(DisplayableExecutionPlan::with_metrics(physical.as_ref()).indent(true).to_string())
    }

    /// Waits for the first batch, so that most failures come before any output.
    pub fn rows(&self, plan: LogicalPlan, schema: SchemaRef) -> Result<Rows> {
        let (sender, receiver) = mpsc::sync_channel(2);
        let engine = Self { cancel: self.cancel.child(), ..self.clone() };
        let (stop, wanted) = (engine.cancel.clone(), Arc::clone(&schema));
        deep_thread().spawn(move || {
            let has_sent = AtomicBool::new(false);
            let forward = |stream: Stream| {
                for batch in stream {
                    // Rows that are out can't be taken back for another attempt.
                    let batch = batch.map_err(|fault| {
                        if has_sent.load(Ordering::Relaxed) { Error::from(fault).into() } else { fault }
                    })?;
                    if batch.num_rows() > 0 {
                        has_sent.store(true, Ordering::Relaxed);
                        sender
                            .send(Ok(Some(cast::batch(&batch, &wanted)?)))
                            .map_err(|_| Error::new(ErrorKind::Cancelled, "cancelled"))?;
                    }
                }
                Ok(())
            };
            let _ = sender.send(engine.run(&plan, true, forward).map(|_| None).map_err(Error::from));
        })?;
        let mut rows = Rows { schema, first: None, rest: Some(receiver), stop };
        rows.first = rows.next().transpose()?;
        Ok(rows)
    }
}

/// A result, made as it is read. Dropping it stops the query.
pub struct Rows {
    schema: SchemaRef,
    first: Option<RecordBatch>,
    /// `None` is sent at the end, which tells it from a thread that died.
    rest: Option<mpsc::Receiver<karez_core::Result<Option<RecordBatch>>>>,
    stop: Cancel,
}

impl Rows {
    pub(crate) fn of(batch: RecordBatch) -> Self {
        Self { schema: batch.schema(), first: Some(batch), rest: None, stop: Cancel::default() }
    }

    /// In the types that tables store. Names may repeat.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }
}

impl Iterator for Rows {
    type Item = karez_core::Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        self.first.take().map(Ok).or_else(|| {
            let receiver = self.rest.take()?;
            let next = receiver
                .recv()
                .unwrap_or_else(|_| Err(Error::internal("the SQL engine failed; please report the statement")));
            self.rest = matches!(next, Ok(Some(_))).then_some(receiver);
            next.transpose()
        })
    }
}

impl Drop for Rows {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}
