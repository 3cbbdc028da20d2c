//! Records, quotes, escapes and charsets.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, StringArray};
use arrow::compute::concat_batches;
use arrow::datatypes::DataType::{Date32, Int64, Utf8};
use karez_core::{Escape, Quote, TextFormat};
use karez_formats::text::{Chunks, Clash, Decoder, Misfit, sniff};
use rand::RngExt;

use crate::data::{Dice, batch, decode, encode, schema};

/// Each format, and whether it can hold every flat row.
fn formats() -> Vec<(TextFormat, bool)> {
    let escape = |letters| Some(Escape { mark: b'\\', letters });
    let quote = |always| Some(Quote { mark: b'\'', always, doubled: false });
    let sqoop = |quote, escape| TextFormat { quote, escape, null_marker: "\\N".into(), ..TextFormat::sqoop() };
    let delimited = |field: &str, record: &str, base| TextFormat {
        field_delimiter: field.into(),
        record_delimiter: record.into(),
        ..base
    };
    vec![
        (TextFormat::csv(), true),
        (
            TextFormat {
                quote: Some(Quote { always: true, ..Quote::CSV }),
                null_marker: "null".into(),
                ..TextFormat::csv()
            },
            true,
        ),
        (TextFormat { time_zone: Some("America/Chicago".into()), ..delimited("||", "\r\n", TextFormat::csv()) }, true),
        (TextFormat::mysql(), true),
        (TextFormat { escape: escape(true), ..TextFormat::hive() }, true),
        (sqoop(None, escape(false)), true),
        (sqoop(quote(false), escape(false)), true),
        (sqoop(quote(true), escape(false)), true),
        (delimited(" ", "\n", sqoop(None, escape(false))), true),
        (sqoop(quote(false), None), false),
        (sqoop(quote(true), None), false),
        (TextFormat { escape: escape(false), ..TextFormat::hive() }, false),
        (TextFormat::hive(), false),
        (TextFormat::sqoop(), false),
        (TextFormat::tunnel(), false),
        (delimited("||", "\r\n", TextFormat::tunnel()), false),
        (delimited("|", "|\n", TextFormat::tunnel()), false),
        (delimited("表", "\x02", TextFormat::tunnel()), false),
    ]
}

/// Returns how many rows the format took.
fn round_trip(format: &TextFormat, rows: &RecordBatch) -> usize {
    let each = (0..rows.num_rows()).map(|row| rows.slice(row, 1));
    let fits = |row: &RecordBatch| {
        encode(format, row).inspect_err(|error| assert!(Clash::of(error).is_some(), "{error}")).is_ok()
    };
    let kept = concat_batches(rows.schema_ref(), &each.filter(fits).collect::<Vec<_>>()).unwrap();
    let text = encode(format, &kept).unwrap();
    for chunk_bytes in [7, 1 << 20] {
        let read =
            decode(format, rows.schema_ref(), &text, chunk_bytes).unwrap_or_else(|error| panic!("{error}\n{format:?}"));
        assert_eq!(read.num_rows(), kept.num_rows(), "{format:?}");
        (0..kept.num_rows()).for_each(|row| assert_eq!(read.slice(row, 1), kept.slice(row, 1), "{format:?}"));
    }
    kept.num_rows()
}

#[test]
fn what_is_written_reads_back() {
    for (seed, (format, holds_all)) in (0..).zip(formats()) {
        let kept = round_trip(&format, &Dice::new(seed).flat(400));
        assert!(if holds_all { kept == 400 } else { kept > 20 }, "{kept} rows in {format:?}");
        assert!(round_trip(&format, &batch(vec![Dice::new(seed).strings(400)])) > 100);
    }
}

#[test]
fn collections_read_back() {
    let escaped = TextFormat { escape: Some(Escape { mark: b'\\', letters: true }), ..TextFormat::hive() };
    for (format, fewest) in
        [(TextFormat::csv(), 300), (TextFormat::mysql(), 300), (escaped, 300), (TextFormat::hive(), 50)]
    {
        assert!(round_trip(&format, &Dice::new(1).nested(300)) >= fewest, "{format:?}");
    }
}

#[test]
fn damaged_text_gives_the_same_rows_however_it_is_cut() {
    for (seed, (format, _)) in (0..).zip(formats()) {
        let mut dice = Dice::new(seed);
        for rows in [dice.flat(30), dice.nested(30)] {
            let Ok(decoder) = Decoder::new(&format, rows.schema()) else { continue };
            let whole: Vec<u8> =
                (0..30).filter_map(|row| encode(&format, &rows.slice(row, 1)).ok()).flatten().collect();
            for _ in 0..25 {
                let mut text = whole.clone();
                for _ in 0..10 {
                    let at = dice.0.random_range(0..=text.len());
                    text.splice(at..text.len().min(at + dice.0.random_range(0..3)), dice.text().bytes());
                }
                let read = |size| {
                    let chunks = Chunks::new(&text[..], &format).unwrap().with_size(size);
                    let (good, bad): (Vec<_>, Vec<_>) =
                        chunks.map(|chunk| decoder.decode_discarding(&chunk.unwrap()).unwrap()).unzip();
                    let bad: Vec<_> =
                        bad.concat().into_iter().map(|record| (record.text, record.error.message)).collect();
                    (concat_batches(rows.schema_ref(), &good).unwrap(), bad)
                };
                assert_eq!(read(11), read(1 << 20), "{format:?}");
            }
        }
    }
}

#[test]
fn a_bad_record_is_named_by_line_column_and_value() {
    let format = TextFormat { header_lines: 1, ..TextFormat::csv() };
    let text = b"\xef\xbb\xbfid,name\r\n1,\"two\r\nlines\"\r\n\r\nx,a\r\n3\r\n4,\"a\"b\r\n5,\xff\r\n6,last";
    let chunk = Chunks::new(&text[..], &format).unwrap().next().unwrap().unwrap();
    let (good, bad) = Decoder::new(&format, schema(&[Int64, Utf8])).unwrap().decode_discarding(&chunk).unwrap();
    assert_eq!(good.column(1).as_string::<i32>(), &StringArray::from(vec!["two\r\nlines", "last"]));
    assert_eq!(
        bad.iter().map(|record| record.error.message.as_str()).collect::<Vec<_>>(),
        [
            "line 5: column c0: \"x\" is not a valid bigint",
            "line 6: the record has 1 field, but there are 2 columns",
            "line 7: field 2 opens with a quote and doesn't end with one",
            "line 8: column c1: \"\u{fffd}\" is not UTF-8",
        ]
    );
    assert_eq!(bad[0].text, b"x,a");
}

#[test]
fn delimiters_are_matched_after_the_charset() {
    // The second byte of 亅 in GBK is a vertical bar.
    let rows = batch(vec![Arc::new(StringArray::from(vec!["亅数据"; 50])), Arc::new(StringArray::from(vec!["x"; 50]))]);
    for charset in ["gbk", "utf-16le", "utf-16be"] {
        let format = TextFormat { field_delimiter: "|".into(), charset: Some(charset.into()), ..TextFormat::tunnel() };
        let text = encode(&format, &rows).unwrap();
        assert_eq!(decode(&format, rows.schema_ref(), &text, 5).unwrap(), rows);
    }
    let gbk = TextFormat { charset: Some("gbk".into()), ..TextFormat::tunnel() };
    assert_eq!(encode(&gbk, &rows.slice(0, 1)).unwrap(), b"\x81|\xca\xfd\xbe\xdd,x\n");
    let error = encode(&gbk, &batch(vec![Arc::new(StringArray::from(vec!["a🦀"]))])).unwrap_err();
    assert_eq!(error.message, "the character '🦀' can't be written in GBK");
    let error = decode(&gbk, &schema(&[Utf8]), b"a\nb\n\x81\n", 100).unwrap_err();
    assert_eq!(error.message, "line 3: the text is not valid GBK");
}

#[test]
fn sniffing_names_the_cause() {
    let cases: [(&[u8], Option<Misfit>); 9] = [
        (b"1,a,2024-01-02\n2,5\" disk,2024-01-03\n", None),
        (b"x,a,2024-01-02\n2,b,2024-01-03\n", None),
        (b"1;a,b;2024-01-02\n2;c;2024-01-03\n", Some(Misfit::Delimiter(";".into()))),
        (b"C0,C1,C2\n1,a,2024-01-02\n", Some(Misfit::Header { lines: 1 })),
        (b"Report,,\n\nnumber,name,day\n1,a,2024-01-02\n", Some(Misfit::Header { lines: 3 })),
        (b"1,\"a,b\",2024-01-02\n", Some(Misfit::Quoted)),
        (b"1,\xca\xfd,2024-01-02\n", Some(Misfit::Charset)),
        (b"1,a,2024-01-02\r2,b,2024-01-03\r", Some(Misfit::RecordDelimiter("\r".into()))),
        (b"PK\x03\x04", Some(Misfit::NotText("an Excel workbook or a zip file"))),
    ];
    for (text, expected) in cases {
        assert_eq!(
            sniff(text, &TextFormat::tunnel(), &schema(&[Int64, Utf8, Date32])),
            expected,
            "{}",
            text.escape_ascii()
        );
    }
}
