//! The wire format, against vectors taken from pyodps and under seeded damage.

mod samples;

use std::collections::BTreeMap;

use jiff::civil::{date, datetime};
use karez_core::Secret;
use karez_tunnel::wire::{ArrowTypes, Authorization, BodyFormat, Encoding, SignedParts, parse_zone};
use karez_tunnel::{Codec, Column, ColumnType, Credentials, Record, Result, Schema, Value, from_batch, to_batch};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

const ENCODINGS: [Encoding; 3] =
    [Encoding::Records, Encoding::Arrow(ArrowTypes::Native), Encoding::Arrow(ArrowTypes::Standard)];

fn format(types: &[&str], encoding: Encoding) -> BodyFormat {
    let columns = types.iter().enumerate().map(|(at, kind)| Column::new(&format!("c{at}"), kind.parse().unwrap()));
    let schema = Schema { columns: columns.collect(), partition_keys: Vec::new() };
    BodyFormat { schema, zone: parse_zone("+08:00").unwrap(), encoding, codec: None }
}

fn encode(format: &BodyFormat, records: &[Record]) -> Result<Vec<u8>> {
    let (mut writer, batch) = (format.write(Vec::new())?, to_batch(records, &format.schema)?);
    // Slices have offsets, which an encoder must honour.
    writer.write(&batch.slice(0, records.len() / 3))?;
    writer.write(&batch.slice(records.len() / 3, records.len() - records.len() / 3))?;
    writer.finish()
}

fn decode(format: &BodyFormat, body: &[u8]) -> Result<Vec<Record>> {
    Ok(format.read(body)?.map(|batch| from_batch(&batch?)).collect::<Result<Vec<_>>>()?.concat())
}

fn hex(text: &str) -> Vec<u8> {
    text.split(' ').map(|byte| u8::from_str_radix(byte, 16).unwrap()).collect()
}

#[test]
fn signatures_match_pyodps() {
    let headers = BTreeMap::from([("date".into(), "Sat, 02 Jan 2027 00:00:00 GMT".into())]);
    let query = BTreeMap::from([("curr_project".into(), "p".into())]);
    let request = SignedParts { method: "GET", headers: &headers, path: "/projects/p/tables/t", query: &query };
    let v2 = "ODPS id:zu+j2aHER88oXg9PC+oJUUWpMhM=";
    assert_eq!(Credentials::new("id", "sk").sign(&request).unwrap(), v2);
    for header in [v2, "ODPS id/20270102/r1/odps/aliyun_v4_request:wWT44mEd5IFcFDRSiFpmQ87QsZA="] {
        let authorization = Authorization::parse(header).unwrap();
        assert_eq!(authorization.id, "id");
        assert!(authorization.is_valid(&Secret::new("sk"), &request).unwrap());
        assert!(!authorization.is_valid(&Secret::new("other"), &request).unwrap());
    }
}

#[test]
fn records_match_pyodps() {
    let format = format(&["bigint", "string"], Encoding::Records);
    let record = vec![Value::Integer(1), Value::String("hi".into())];
    let start = "08 02 12 02 68 69 80 c0 ff 7f 9a a9 ee e9 04 f0 ff ff 7f 02 f8 ff ff 7f bc eb d7 c1";
    assert_eq!(decode(&format, &hex(&format!("{start} fc ff ff ff ff 01"))).unwrap(), std::slice::from_ref(&record));
    assert_eq!(encode(&format, &[record]).unwrap(), hex(&format!("{start} 0c")));
    assert_eq!(encode(&format, &[]).unwrap(), hex("f0 ff ff 7f 00 f8 ff ff 7f 00"));
}

#[test]
fn every_type_survives_every_encoding() {
    let mut random = StdRng::seed_from_u64(1);
    for encoding in ENCODINGS {
        for codec in Codec::ALL.map(Some).into_iter().chain([None]) {
            let format = BodyFormat { codec, ..format(&samples::TYPES, encoding) };
            for count in [0, 1, 700] {
                let records = samples::records(&format.schema, count, &mut random);
                assert_eq!(decode(&format, &encode(&format, &records).unwrap()).unwrap(), records);
            }
        }
    }
}

#[test]
fn a_cut_or_changed_body_never_gives_other_rows() {
    let mut random = StdRng::seed_from_u64(2);
    for encoding in ENCODINGS {
        for codec in [None, Some(Codec::Deflate), Some(Codec::Zstd), Some(Codec::Snappy), Some(Codec::Lz4)] {
            let format = BodyFormat { codec, ..format(&samples::TYPES, encoding) };
            let records = samples::records(&format.schema, 6, &mut random);
            let body = encode(&format, &records).unwrap();
            for length in (0..body.len()).filter(|length| length % 13 == 0 || body.len() - length < 30) {
                assert!(decode(&format, &body[..length]).ok().is_none_or(|rows| codec.is_some() && rows == records));
            }
            for _ in 0..200 {
                let mut changed = body.clone();
                changed[random.random_range(0..body.len())] ^= 1 << random.random_range(0..8);
                assert!(decode(&format, &changed).ok().is_none_or(|rows| rows == records));
            }
        }
    }
}

#[test]
fn noise_behind_good_checksums_is_read_or_refused_without_a_panic() {
    let mut random = StdRng::seed_from_u64(3);
    let format = format(&samples::TYPES, Encoding::Arrow(ArrowTypes::Standard));
    let body = encode(&format, &samples::records(&format.schema, 4, &mut random)).unwrap();
    let (mut refused, end) = (0, body.len() - 4);
    for _ in 0..6000 {
        let mut changed = body.clone();
        for _ in 0..random.random_range(1..4) {
            changed[random.random_range(4..end)] = [0, 1, 0x7f, 0xff, random.random()][random.random_range(0..5)];
        }
        let checksum = crc32c::crc32c(&changed[4..end]);
        changed[end..].copy_from_slice(&checksum.to_be_bytes());
        refused += usize::from(decode(&format, &changed).is_err());
    }
    assert!((1000..6000).contains(&refused), "{refused}");
}

#[test]
fn decimals_are_read_in_any_exact_spelling() {
    let (text, decimal) = (format(&["string"], Encoding::Records), format(&["decimal(6,2)"], Encoding::Records));
    let read = |spelling: &str| decode(&decimal, &encode(&text, &[vec![Value::String(spelling.into())]]).unwrap());
    let zeros = format!("1.5{}", "0".repeat(60));
    for (spelling, digits) in [("1E+3", 100_000), ("-.5", -50), ("0E-18", 0), (&zeros, 150), ("+9999.99", 999_999)] {
        assert_eq!(read(spelling).unwrap(), [[Value::Decimal { digits, scale: 2 }]]);
    }
    for spelling in ["1.005", "10000", "1E-3", "1E99999999999", "", ".", "NaN", "1.2.3", &"9".repeat(50)] {
        assert!(read(spelling).unwrap_err().message.contains("doesn't fit decimal(6,2)"), "{spelling}");
    }
}

#[test]
fn a_datetime_is_an_instant_on_the_wire_and_never_moves() {
    let zone = parse_zone("America/New_York").unwrap();
    let (times, millis) =
        (BodyFormat { zone, ..format(&["datetime"], Encoding::Records) }, format(&["bigint"], Encoding::Records));
    let send = |time| encode(&times, &[vec![Value::DateTime(time)]]);
    let receive = |instant| decode(&times, &encode(&millis, &[vec![Value::Integer(instant)]]).unwrap());
    for (time, instant) in [
        (datetime(2026, 11, 1, 1, 30, 0, 0), 1_793_511_000_000),
        (datetime(1969, 12, 31, 18, 59, 59, 999_000_000), -1),
        (datetime(9999, 12, 31, 23, 59, 59, 0), 253_402_318_799_000),
    ] {
        assert_eq!(decode(&millis, &send(time).unwrap()).unwrap(), [[Value::Integer(instant)]]);
        assert_eq!(receive(instant).unwrap(), [[Value::DateTime(time)]]);
    }
    assert!(receive(1_793_511_000_000 + 3_600_000).unwrap_err().message.contains("twice"));
    assert!(receive(i64::MIN).is_err() && receive(i64::MAX / 1000).is_err());
    assert!(send(date(2026, 3, 8).at(2, 30, 0, 0)).unwrap_err().message.contains("skipped"));
    assert!(send(date(2026, 1, 1).at(0, 0, 0, 1000)).unwrap_err().message.contains("finer"));
}

#[test]
fn type_names_read_back_and_nesting_is_limited() {
    for name in samples::TYPES {
        assert_eq!(name.parse::<ColumnType>().unwrap().to_string(), name);
    }
    let nested = |depth| format!("{}int{}", "array<".repeat(depth), ">".repeat(depth)).parse::<ColumnType>();
    assert!(nested(20).is_ok() && nested(21).is_err() && nested(100_000).is_err());
}
