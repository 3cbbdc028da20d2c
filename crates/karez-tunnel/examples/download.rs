//! Writes the records of a table or partition to a file.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use karez_tunnel::{Credentials, Error, PartitionSpec, Result, TableTunnel};

const USAGE: &str = "usage: download ENDPOINT PROJECT.TABLE[/PARTITION] FILE";

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [endpoint, table, file] = &arguments[..] else { return Err(Error::invalid(USAGE)) };
    let tunnel = TableTunnel::new(endpoint, Credentials::from_env()?)?;
    println!("{} rows", download(&tunnel, table, file.as_ref())?);
    Ok(())
}

pub fn download(tunnel: &TableTunnel, table: &str, file: &Path) -> Result<u64> {
    let (table, partition) = PartitionSpec::after_table(table)?;
    let session = tunnel.create_download_session(&table, &partition)?;
    let mut out = BufWriter::new(File::create(file)?);
    for record in session.open_record_reader(0..session.record_count(), &[])? {
        writeln!(out, "{:?}", record?)?;
    }
    out.flush()?;
    Ok(session.record_count())
}
