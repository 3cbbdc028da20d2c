//! Uploads the lines of a file, with their numbers, to a table of a BIGINT and a STRING.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use karez_tunnel::{Credentials, Error, PartitionSpec, Result, TableTunnel, UploadOptions, Value};

const USAGE: &str = "usage: upload ENDPOINT PROJECT.TABLE[/PARTITION] FILE";

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [endpoint, table, file] = &arguments[..] else { return Err(Error::invalid(USAGE)) };
    let tunnel = TableTunnel::new(endpoint, Credentials::from_env()?)?;
    println!("{} rows", upload(&tunnel, table, file.as_ref())?);
    Ok(())
}

pub fn upload(tunnel: &TableTunnel, table: &str, file: &Path) -> Result<u64> {
    let (table, partition) = PartitionSpec::after_table(table)?;
    let options = UploadOptions { create_partition: true, ..UploadOptions::default() };
    let session = tunnel.create_upload_session(&table, &partition, options)?;
    let mut writer = session.open_record_writer(0)?;
    for (number, line) in (1..).zip(BufReader::new(File::open(file)?).lines()) {
        writer.write(vec![Value::Integer(number), Value::String(line?)])?;
    }
    writer.close()?;
    session.commit(&[0])
}
