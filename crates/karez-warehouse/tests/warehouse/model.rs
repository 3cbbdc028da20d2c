//! Random histories, held against a list of rows.

use std::time::Duration;

use karez_core::{Compression, Layout};
use karez_warehouse::{Alter, Keys};
use rand::prelude::*;
use serde_json::json;

use crate::*;

const REGIONS: [Option<&str>; 4] = [Some("north"), Some("a/b=c%20:d"), Some("华东 1"), None];

fn random_rows(random: &mut StdRng, region: Option<&str>) -> Vec<Row> {
    let row = |random: &mut StdRng| {
        let region = region.or(*REGIONS.choose(random).unwrap()).map(String::from);
        (random.random_range(-20..40), random.random_range(0..2).to_string(), region)
    };
    (0..random.random_range(0..25)).map(|_| row(random)).collect()
}

fn load_at_random(fixture: &Fixture, random: &mut StdRng, model: &mut Vec<Row>) {
    let modes = [Mode::Merge, Mode::Merge, Mode::Merge, Mode::Append, Mode::Replace, Mode::ReplacePartitions];
    let (mode, region) = (*modes.choose(random).unwrap(), random.random_bool(0.3).then_some("north"));
    let mut request = fixture.request(mode);
    request.keys = Keys::LastWins;
    request.partition = spec(if region.is_some() { "region=north" } else { "" });
    let load = fixture.warehouse.begin(request).unwrap();
    let in_scope = |row: &Row| region.is_none() || row.2.as_deref() == region;
    let (before, mut staged, mut added) = (model.len() as u64, Vec::new(), Vec::new());
    for _ in 0..random.random_range(0..3) {
        let mut writer = load.writer();
        for _ in 0..3 {
            let (rows, deletes) = (random_rows(random, region), mode == Mode::Merge && random.random_bool(0.25));
            match (deletes, region) {
                (true, _) => writer.delete(batch(&rows).project(&[0]).unwrap()).unwrap(),
                (false, Some(_)) => writer.write(batch(&rows).project(&[0, 1]).unwrap()).unwrap(),
                (false, None) => writer.write(batch(&rows)).unwrap(),
            }
            for row in rows {
                if mode == Mode::Merge {
                    model.retain(|old| !(in_scope(old) && old.0 == row.0));
                    model.extend((!deletes).then_some(row));
                } else {
                    added.push(row);
                }
            }
        }
        staged.push(writer.finish().unwrap());
    }
    match mode {
        Mode::ReplacePartitions if region.is_none() => model.retain(|old| added.iter().all(|new| new.2 != old.2)),
        Mode::Replace | Mode::ReplacePartitions => model.retain(|old| !in_scope(old)),
        _ => {}
    }
    model.extend(added);
    let committed = load.commit(staged, None).unwrap();
    assert_eq!(before + committed.inserted - committed.deleted, model.len() as u64, "{mode:?} {committed:?}");
    assert!(committed.warnings.is_empty(), "{committed:?}");
}

fn follows_the_model(format: Option<FileFormat>, steps: u64) {
    let fixture = Fixture::new(format);
    let (warehouse, everything) = (&fixture.warehouse, PartitionSpec::default());
    let (mut random, mut model) = (StdRng::seed_from_u64(steps), Vec::new());
    let mut versions: Vec<(u64, Vec<Row>)> = Vec::new();
    fixture.load(Mode::Create, &[]).unwrap();
    for step in 0..steps {
        match random.random_range(0..20) {
            0 => _ = warehouse.compact(&fixture.target, &everything).unwrap(),
            1 => {
                warehouse.vacuum(&fixture.target, Duration::ZERO, false).unwrap();
                versions.clear();
            }
            2 => {
                warehouse.alter(&fixture.target, Alter::DropPartitions(vec![spec("region=north")])).unwrap();
                model.retain(|row: &Row| row.2.as_deref() != Some("north"));
            }
            3 | 4 if fixture.format.is_none() && !versions.is_empty() => {
                let (version, old) = versions.choose(&mut random).unwrap();
                let whole = random.random_bool(0.5);
                let restored = |row: &Row| whole || row.2.as_deref() == Some("north");
                warehouse
                    .restore(&fixture.name, &spec(if whole { "" } else { "region=north" }), Some(*version))
                    .unwrap();
                model.retain(|row| !restored(row));
                model.extend(old.iter().filter(|row| restored(row)).cloned());
            }
            _ => load_at_random(&fixture, &mut random, &mut model),
        }
        model.sort();
        assert_eq!(fixture.rows(), model, "step {step}");
        assert_eq!(fixture.table().rows(), Some(model.len() as u64));
        versions.push((fixture.table().version(), model.clone()));
    }
}

#[test]
fn managed_table_follows_the_model() {
    follows_the_model(None, 250);
}

#[test]
fn directory_tables_follow_the_model() {
    follows_the_model(Some(FileFormat::text(TextFormat::hive())), 60);
    for layout in [Layout::Parquet, Layout::Avro, Layout::Orc] {
        follows_the_model(Some(FileFormat { layout, compression: Compression::Snappy }), 40);
    }
}

#[test]
fn ranges_count_live_rows() {
    let fixture = Fixture::new(None);
    fixture.load(Mode::Create, &Vec::from_iter((0..100).map(|id| row(id, "old", "n")))).unwrap();
    fixture.load(Mode::Merge, &[0, 1, 7, 8, 50, 99].map(|id| row(id, "new", "n"))).unwrap();
    let table = fixture.table();
    let file = &table.files(&spec("")).unwrap()[0];
    let live: Vec<i64> = (0..100).filter(|id| ![0, 1, 7, 8, 50, 99].contains(id)).collect();
    for (start, end) in [(0, 94), (0, 0), (4, 6), (5, 47), (93, 94)] {
        let batches = table.read_range(file, Some(&[0]), start..end).unwrap();
        let ids = batches.flat_map(|batch| batch.unwrap().column(0).as_primitive::<Int64Type>().values().to_vec());
        assert_eq!(Vec::from_iter(ids), live[start as usize..end as usize]);
    }
}

#[test]
fn small_merges_keep_the_files_few_and_the_checkpoint_alive() {
    let fixture = Fixture::new(None);
    fixture.load(Mode::Create, &Vec::from_iter((0..300).map(|id| row(id, "old", "n")))).unwrap();
    for id in 0..120 {
        let load = fixture.begin(Mode::Merge);
        load.commit(vec![stage(&load, &[row(id, "new", "n")])], (id < 10).then(|| json!(id))).unwrap();
        assert!(fixture.table().files(&spec("")).unwrap().len() < 9);
    }
    fixture.warehouse.vacuum(&fixture.target, Duration::ZERO, false).unwrap();
    assert!(fixture.table().location().join("_delta_log/00000000000000000100.checkpoint.parquet").exists());
    assert_eq!(fixture.table().checkpoint(&spec("")).unwrap(), Some(json!(9)));
    assert_eq!(fixture.rows().iter().filter(|row| row.1 == "new").count(), 120);
}

#[test]
fn a_merge_of_more_keys_than_one_pass_holds() {
    let fixture = Fixture::new(None);
    fixture
        .load(Mode::Create, &Vec::from_iter((0..1000).map(|id| row(id * 1000, ["old", "new"][id as usize % 2], "n"))))
        .unwrap();
    let mut request = fixture.request(Mode::Merge);
    request.partition = spec("region=n");
    let load = fixture.warehouse.begin(request).unwrap();
    let (mut writer, notes) = (load.writer(), Arc::new(StringArray::from(vec!["new"; 10_000])) as ArrayRef);
    for first in (0..1_750_000).step_by(10_000) {
        let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(first..first + 10_000));
        writer.write(RecordBatch::try_from_iter([("id", ids), ("note", notes.clone())]).unwrap()).unwrap();
    }
    let committed = load.commit(vec![writer.finish().unwrap()], None).unwrap();
    assert_eq!((committed.inserted, committed.updated, committed.unchanged), (1_749_000, 500, 500));
    assert_eq!(fixture.table().rows(), Some(1_750_000));
}
