//! The Rust SDK, by way of its examples, against a service in this process.

#![allow(dead_code, reason = "the examples' own `main` functions aren't called")]

#[path = "../../../karez-tunnel/examples/download.rs"]
mod download;
#[path = "../../../karez-tunnel/examples/download_threads.rs"]
mod download_threads;
#[path = "../../../karez-tunnel/examples/upload.rs"]
mod upload;
#[path = "../../../karez-tunnel/examples/upload_threads.rs"]
mod upload_threads;

use karez_core::{Cancel, ErrorKind, PartitionSpec};
use karez_server::sessions::Sessions;
use karez_server::tunnel::Service;
use karez_server::{Keys, Server};
use karez_tunnel::{Codec, Credentials, TableTunnel, UploadOptions, Value};
use karez_warehouse::Warehouse;
use tempfile::TempDir;

/// A client of a new service that has the table `t`.
fn serve() -> (TableTunnel, TempDir) {
    let (folder, key) = (TempDir::new().unwrap(), Credentials::new("id", "secret"));
    let warehouse = Warehouse::open(folder.path().join("warehouse")).unwrap();
    let (keys, sessions) = (Keys::new(&warehouse, Some(key.clone())), Sessions::open(warehouse).unwrap().into());
    let server = Server::bind("127.0.0.1:0", None).unwrap();
    let tunnel = TableTunnel::new(&server.url(), key).unwrap();
    std::thread::spawn(|| server.run(Service { sessions, keys, roots: Vec::new() }.routes(), &Cancel::default()));
    let create = "create table t (id bigint, name string) partitioned by (ds string)";
    assert!(tunnel.submit_sql("default", create).unwrap().wait().unwrap().is_none());
    (tunnel, folder)
}

#[test]
fn the_simple_examples_carry_a_file_there_and_back() {
    let (tunnel, folder) = serve();
    let file = folder.path().join("lines.txt");
    std::fs::write(&file, "a\n\n数\n").unwrap();
    assert_eq!(upload::upload(&tunnel, "t/ds=1", &file).unwrap(), 3);
    assert_eq!(download::download(&tunnel, "t/ds=1", &file).unwrap(), 3);
    let expected = "[Integer(1), String(\"a\")]\n[Integer(2), String(\"\")]\n[Integer(3), String(\"数\")]\n";
    assert_eq!(std::fs::read_to_string(&file).unwrap(), expected);
}

#[test]
fn the_threaded_examples_move_every_row_once() {
    let (tunnel, _folder) = serve();
    let tunnel = tunnel.with_codec(Some(Codec::Lz4));
    assert_eq!(upload_threads::upload(&tunnel, "t/ds=1", 6).unwrap(), 60_000);
    assert_eq!(download_threads::download(&tunnel, "t/ds=1", 7.try_into().unwrap()).unwrap(), 60_000);
    let query = tunnel.submit_sql("default", "select count(distinct id) from t where ds = '1' and id < 60000").unwrap();
    let mut rows = query.wait().unwrap().unwrap().open_record_reader(0..1, &[]).unwrap();
    assert_eq!(rows.next().unwrap().unwrap(), [Value::Integer(60_000)]);
}

#[test]
fn a_block_that_was_dropped_or_met_a_bad_value_is_not_committed() {
    let (tunnel, _folder) = serve();
    let (table, partition) = PartitionSpec::after_table("t/ds=1").unwrap();
    let options = UploadOptions { create_partition: true, ..UploadOptions::default() };
    let session = tunnel.create_upload_session(&table, &partition, options).unwrap();
    let record = || vec![Value::Integer(1), Value::String("x".repeat(1000))];
    let (mut dropped, mut spoiled) = (session.open_record_writer(0).unwrap(), session.open_record_writer(1).unwrap());
    (0..2000).try_for_each(|_| dropped.write(record())).unwrap();
    drop(dropped);
    spoiled.write(vec![Value::Double(1.0), Value::Null]).unwrap();
    assert!((0..1000).try_for_each(|_| spoiled.write(record())).is_err());
    assert_eq!(spoiled.close().unwrap_err().kind, ErrorKind::Data);
    assert!(session.commit(&[0, 1]).unwrap_err().message.contains("holds the blocks []"));
}
