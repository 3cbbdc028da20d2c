//! Reads a table or partition as Arrow batches, a range of rows to each of many threads.

use std::num::NonZero;
use std::ops::Range;

use karez_tunnel::{Credentials, DownloadSession, Error, PartitionSpec, Result, TableTunnel};

const USAGE: &str = "usage: download_threads ENDPOINT PROJECT.TABLE[/PARTITION] THREADS";

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [endpoint, table, threads] = &arguments[..] else { return Err(Error::invalid(USAGE)) };
    let tunnel = TableTunnel::new(endpoint, Credentials::from_env()?)?;
    println!("{} rows", download(&tunnel, table, threads.parse().map_err(Error::invalid)?)?);
    Ok(())
}

pub fn download(tunnel: &TableTunnel, table: &str, threads: NonZero<u64>) -> Result<usize> {
    let (table, partition) = PartitionSpec::after_table(table)?;
    let session = &tunnel.create_download_session(&table, &partition)?;
    let bound = |thread: u64| session.record_count() * thread / threads;
    std::thread::scope(|scope| {
        let ranges = (0..threads.get()).map(|thread| bound(thread)..bound(thread + 1));
        let readers: Vec<_> = ranges.map(|rows| scope.spawn(move || count(session, rows))).collect();
        readers.into_iter().map(|reader| reader.join().expect("a reader panicked")).sum()
    })
}

fn count(session: &DownloadSession, rows: Range<u64>) -> Result<usize> {
    session.open_arrow_reader(rows, &[])?.map(|batch| Ok(batch?.num_rows())).sum()
}
