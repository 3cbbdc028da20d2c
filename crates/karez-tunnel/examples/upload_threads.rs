//! Uploads an Arrow block from each of many threads, to a table of a BIGINT and a STRING, and commits them at once.

use std::sync::Arc;

use arrow_array::{Int64Array, RecordBatch, StringArray};
use karez_tunnel::{Credentials, Error, PartitionSpec, Result, TableTunnel, UploadOptions, UploadSession};

const ROWS_IN_BLOCK: i64 = 10_000;
const USAGE: &str = "usage: upload_threads ENDPOINT PROJECT.TABLE[/PARTITION] THREADS";

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [endpoint, table, threads] = &arguments[..] else { return Err(Error::invalid(USAGE)) };
    let tunnel = TableTunnel::new(endpoint, Credentials::from_env()?)?;
    println!("{} rows", upload(&tunnel, table, threads.parse().map_err(Error::invalid)?)?);
    Ok(())
}

pub fn upload(tunnel: &TableTunnel, table: &str, threads: u32) -> Result<u64> {
    let (table, partition) = PartitionSpec::after_table(table)?;
    let options = UploadOptions { create_partition: true, ..UploadOptions::default() };
    let session = &tunnel.create_upload_session(&table, &partition, options)?;
    let blocks: Vec<u32> = (0..threads).collect();
    std::thread::scope(|scope| {
        let writers: Vec<_> = blocks.iter().map(|&block| scope.spawn(move || send(session, block))).collect();
        writers.into_iter().try_for_each(|writer| writer.join().expect("a writer panicked"))
    })?;
    session.commit(&blocks)
}

fn send(session: &UploadSession, block: u32) -> Result<()> {
    let first = i64::from(block) * ROWS_IN_BLOCK;
    let ids = first..first + ROWS_IN_BLOCK;
    let names = StringArray::from_iter_values(ids.clone().map(|id| format!("row {id}")));
    let columns = vec![Arc::new(Int64Array::from_iter_values(ids)) as _, Arc::new(names) as _];
    let batch = RecordBatch::try_new(session.schema().arrow(), columns)?;
    session.write_block(block, |writer| writer.write(&batch))
}
