//! Whole files, in each format and codec.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{RecordBatch, StringArray};
use arrow::compute::concat_batches;
use arrow::datatypes::{Field, Schema};
use karez_core::{Compression, FileFormat, Layout, Result, TextFormat};
use karez_formats::{FileWriter, detect_layout, read_columns, read_file};

use crate::data::{Dice, batch};

fn formats() -> impl Iterator<Item = FileFormat> {
    let layouts = [Layout::Text(Box::new(TextFormat::mysql())), Layout::Parquet, Layout::Avro, Layout::Orc];
    let all = layouts
        .into_iter()
        .flat_map(|layout| Compression::ALL.map(|compression| FileFormat { layout: layout.clone(), compression }));
    all.filter(|format| format.compression != Compression::Bzip2 || format.as_text().is_some())
}

fn write(folder: &Path, format: &FileFormat, rows: &RecordBatch) -> PathBuf {
    let path = folder.join(format!("part{}", format.extension()));
    let mut writer = FileWriter::create(format, rows.schema(), File::create(&path).unwrap()).unwrap();
    let half = rows.num_rows() / 2;
    [rows.slice(0, half), rows.slice(half, rows.num_rows() - half)].iter().for_each(|part| writer.write(part).unwrap());
    writer.finish().unwrap();
    path
}

fn read(path: &Path, format: &FileFormat, like: &RecordBatch) -> Result<RecordBatch> {
    let batches = read_file(path, format, like.schema_ref())?.collect::<Result<Vec<_>>>()?;
    Ok(concat_batches(like.schema_ref(), &batches)?)
}

#[test]
fn every_format_keeps_every_value() {
    let (folder, mut dice) = (tempfile::tempdir().unwrap(), Dice::new(3));
    let names = Schema::new(
        ["unit price", "名称", "名字"].map(|name| Field::new(name, arrow::datatypes::DataType::Utf8, true)).to_vec(),
    );
    let oddly_named =
        RecordBatch::try_new(Arc::new(names), vec![dice.strings(9), dice.strings(9), dice.strings(9)]).unwrap();
    let marked = batch(vec![Arc::new(StringArray::from(vec!["\u{feff}a"]))]);
    for rows in [dice.flat(1500), dice.nested(500), dice.flat(0), oddly_named, marked] {
        for format in formats() {
            let path = write(folder.path(), &format, &rows);
            let found = read(&path, &format, &rows).unwrap_or_else(|error| panic!("{error} in {format:?}"));
            (0..rows.num_columns())
                .for_each(|at| assert!(found.column(at) == rows.column(at), "column {at} in {format:?}"));
            assert_eq!(
                detect_layout(&path).unwrap(),
                Some(format.layout.clone()).filter(|_| format.as_text().is_none())
            );
            for columns in [&[rows.num_columns() - 1][..], &[]] {
                let parts: Vec<_> =
                    read_columns(&path, &format, rows.schema_ref(), columns).unwrap().map(Result::unwrap).collect();
                let expected = rows.project(columns).unwrap();
                assert!(
                    concat_batches(expected.schema_ref(), &parts).unwrap() == expected,
                    "{columns:?} in {format:?}"
                );
            }
        }
    }
}

#[test]
fn a_file_that_is_cut_short_is_an_error() {
    let (folder, rows) = (tempfile::tempdir().unwrap(), Dice::new(4).flat(300));
    for format in formats().filter(|format| format.as_text().is_none() || format.compression != Compression::None) {
        let path = write(folder.path(), &format, &rows);
        let length = path.metadata().unwrap().len();
        for kept in [length - 3, length * 3 / 4] {
            File::options().write(true).open(&path).unwrap().set_len(kept).unwrap();
            assert!(read(&path, &format, &rows).is_err(), "{kept} of {length} bytes in {format:?}");
        }
    }
}

#[test]
fn another_delimiter_is_an_error_even_for_hive() {
    let (folder, rows) = (tempfile::tempdir().unwrap(), Dice::new(5).flat(20).project(&[0, 2]).unwrap());
    let path = write(folder.path(), &FileFormat::text(TextFormat::sqoop()), &rows);
    let error = read(&path, &FileFormat::text(TextFormat::hive()), &rows).unwrap_err();
    assert!(error.message.ends_with("the fields are separated by ',', but '\\001' is expected"), "{error}");
}
